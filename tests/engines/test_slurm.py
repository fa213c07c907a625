"""These tests check Slurm's own jobs, and its traps."""

from datetime import timedelta

import pytest

from batch_backend.engines.cluster.jobs import reconcile
from batch_backend.engines.remote.progress import Progress
from batch_backend.engines.slurm import queue, reasons, sacct
from batch_backend.model.spec import Dependency
from tests.rigs.clusters import until_tool_says
from tests.sandbox import until


@pytest.fixture
def on(on_slurm):
    return on_slurm


def sbatch(on, *arguments):
    return on.listed(on.tool("sbatch", "--parsable", *arguments)).id


def test_an_array_from_sbatch_is_one_job_with_the_right_log_for_each_task(on, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "short")  # it would hide the job
    line = (
        f"echo task $SLURM_ARRAY_TASK_ID; {on.gate()}; case $SLURM_ARRAY_TASK_ID in 3) exit 3;; "
        "5) kill $$;; esac"
    )
    job = sbatch(on, "--array=1-5:2%1", "--job-name=a|b\x1f\nc", "--wrap", line)
    on.become(job, "RUNNING", "PENDING", "PENDING")
    on.says(job, "as many tasks as it may", task=5)
    on.prints(job, "task 1", task=1)
    on.open()
    assert on.ends(job, "FAILED").name == "a|bc"
    assert [(task["index"], task["exitCode"]) for task in on.json("tasks", job)] == [(1, 0), (3, 3), (5, 143)]
    assert [on.output(job, task) for task in (1, 3, 5)] == ["task 1\n", "task 3\n", "task 5\n"]


def test_log_patterns_are_expanded_and_a_missing_folder_is_explained(on):
    patterns = ["-o", "%x-%3a-%N-%u-100%%.out", "-e", "%A.%j.err"]
    job = sbatch(on, "--array=0-1", "-Jn", *patterns, "--wrap", "echo out $SLURM_ARRAY_TASK_ID; echo err >&2")
    broken = sbatch(on, "-o", "nowhere/log", "--wrap", "true")
    on.ends(job)
    assert [on.output(job, task, streams=["stdout"]) for task in (0, 1)] == ["out 0\n", "out 1\n"]
    assert on.output(job, 0, streams=["stderr"]) == "err\n"
    assert "folder of its log file" in on.ends(broken, "FAILED").why
    said = on.cli("logs", broken).stderr
    assert said.startswith("No output was found.")
    assert f"cannot read {on.folder}/nowhere/log" in said


def test_a_script_goes_to_slurm_untouched_and_a_retry_requeues_it(on):
    text = (
        "#!/bin/sh\n#SBATCH -J own --array=2-3 -p short --comment=mine\necho run "
        "${SLURM_RESTART_COUNT:-0}\n[ -e fixed ]\n"
    )
    on.write("job.sh", text)
    job = on.cli("submit", "job.sh").stdout.strip()
    assert on.ends(job, "FAILED").name == "own"
    assert on.output(job, 2) == "run 0\n"
    assert set(on.tool("squeue", "-h", "-t", "all", "-o", "%P %k").splitlines()) == {"short mine"}
    on.open("fixed")
    on.cli("retry", f"{job}.2")
    on.become(job, "SUCCEEDED", "FAILED")
    assert on.output(job, 2, attempt=0) == "run 0\n"  # from our copy, as Slurm wrote over the file
    assert on.output(job, 2, attempt=1) == "run 1\n"
    assert on.ends(on.cli("resubmit", job).stdout.strip()).counts == {"SUCCEEDED": 2}
    assert on.ends(on.submit(text, "--name", "piped")).name == "piped"
    for spoilt, cause in [
        (text.replace("\n", "\r\n"), "DOS line breaks"),
        (f"\ufeff{text}", "byte order mark"),
    ]:
        on.write("spoilt.sh", spoilt)
        assert cause in on.cli("submit", "spoilt.sh", status=2).stderr
    fixed = sbatch(on, "--no-requeue", "--wrap", "false")
    on.ends(fixed, "FAILED")
    assert f"`batch-tui resubmit {fixed} --on slurm`" in on.cli("retry", fixed, status=1).stderr


def test_a_job_that_is_meant_for_another_cluster_is_refused(on):
    script = "#!/bin/sh\n#SBATCH -t 1 -M gpu\ntrue\n"
    assert "--clusters names gpu" in on.cli("submit", "-", input=script, status=2).stderr
    refusal = on.cli("run", "--", "true", env=on.environment | {"SLURM_CLUSTERS": "gpu"}, status=2).stderr
    assert "SLURM_CLUSTERS names gpu, and this engine follows only the cluster test" in refusal
    on.cli("run", "--hold", "--", "true", env=on.environment | {"SLURM_CLUSTERS": "test"})
    assert len(on.json("jobs")) == 1


def test_pending_reasons_in_plain_words(on):
    failed = sbatch(on, "--wrap", "false")
    on.ends(failed, "FAILED")
    holder = on.reaches(sbatch(on, "-c4", "-t30", "--wrap", on.gate()), "RUNNING")
    waiting = sbatch(on, "-c2", "--wrap", "true")
    for options, words in {
        ("-c99", "--mem=1"): "Wants 99 cpu on one machine, and the most that any in main has is 4 cpu",
        ("-pshort", "-t10"): "time limit is over that of short",
        (f"-dafterok:{failed}",): "will never start",
        (f"-dafterany:{waiting}",): f"Waits for {waiting} wrap to end",
        ("--begin=now+1hour",): "begin time",
        ("-H",): "Held by request",
    }.items():
        on.says(sbatch(on, *options, "--wrap", "true"), words)
    estimate = on.says(waiting, "expects it to start by").expected_start
    assert estimate > holder.start_time + timedelta(minutes=25)
    on.tool("scontrol", "hold", waiting)
    on.says(waiting, "administrator")


def test_site_options_resources_and_what_slurm_would_never_start(on):
    on.options(site='{partition = "short", account = "lab"}')
    on.start("--hold", "--cpus", 1.5, "--memory", "300M", "--timeout", "100s", "--retries", 1, "--", "true")
    on.start("--hold", "--site", "partition=main", "--priority", -5, "--", "true")
    assert on.tool("squeue", "-h", "-Si", "-o", "%P %a %c %m %l %y").splitlines() == [
        "short lab 2 300M 4:00 0",
        "main lab 1 100M 1:00:00 5",
    ]
    for options, words in {
        ("--timeout", "6m"): "the partition short allows 5m",
        ("--cpus", 99): "the most that any in short has is 4 cpu",
        ("--site", "partition=none"): "nvalid partition",
        ("--tasks", 2000, "--pack", 1): "MaxArraySize",
        ("--need", "matlab=1"): "Slurm licence",
        ("--priority", 1): "priority: ",
    }.items():
        assert words in on.cli("run", *options, "--", "true", status=2).stderr
    assert len(on.json("jobs")) == 2


@pytest.mark.cluster_settings("MinJobAge=2")
def test_the_record_outlasts_slurms_memory_and_a_job_that_vanished_is_unknown(on):
    seen = sbatch(on, "--wrap", "echo kept")
    killed = on.run("read -r _ _ _ script _ < /proc/$PPID/stat; kill -9 $script")
    on.ends(seen)
    on.ends(killed, "FAILED")
    scripted = on.start("--tasks", 2, "--shell", f"{on.gate()}; echo ours; exit $BATCH_TASK_INDEX")
    native = sbatch(on, "--wrap", on.gate())
    on.reaches(native, "RUNNING")
    late = sbatch(on, f"-dafterok:{native}", "-o", "late-%j", "--wrap", "echo late")
    on.client.stop_daemon()
    on.open()
    until_tool_says(lambda: not on.tool("squeue", "-h", "-t", "all"), "Slurm to forget")
    assert {row["id"]: row["state"] for row in on.json("jobs")} == {
        seen: "SUCCEEDED",
        killed: "FAILED",
        scripted: "FAILED",
        native: "UNKNOWN",
        late: "UNKNOWN",
    }
    assert on.output(seen) == "kept\n"
    assert on.task(killed).exit_code == 137
    assert on.output(scripted, 1) == "ours\n"
    assert on.states(scripted) == ["SUCCEEDED", "FAILED"]
    assert on.output(late) == "late\n"
    # Slurm would count a dependency on an id that it does not know as met.
    assert "ended unknown" in on.cli("run", "--after", native, "--", "true", status=2).stderr
    assert "no longer has it" in on.cli("retry", native, status=1).stderr
    on.cli("retry", scripted)
    until(lambda: len(on.task(scripted, 1).attempts) == 2)


def test_tasks_that_are_cancelled_while_they_share_a_row_stay_listed(on):
    job = sbatch(on, "-H", "--array=0-199", "--wrap", "true")
    every_third = ",".join(map(str, range(0, 190, 3)))
    on.cli("cancel", f"{job}.{every_third}")  # the list of those left is too long for squeue's default
    assert on.client.job(job).counts == {"CANCELLED": 64, "HELD": 136}
    on.tool("scancel", f"{job}_199")
    until(lambda: on.client.job(job).counts == {"CANCELLED": 64, "HELD": 135, "UNKNOWN": 1})


def test_holding_some_tasks_of_an_array_leaves_the_others_waiting(on):
    job = sbatch(on, "--array=0-4%1", "--wrap", on.gate())
    on.says(job, "as many tasks as it may", task=4)
    on.cli("hold", f"{job}.3-4")
    on.become(job, "RUNNING", "PENDING", "PENDING", "HELD", "HELD")
    on.cli("hold", job)
    on.cli("release", f"{job}.3")
    on.become(job, "RUNNING", "HELD", "HELD", "PENDING", "HELD")


def test_a_job_that_slurm_skipped_runs_if_the_one_before_it_succeeded_after_all(on):
    """Slurm fails a job if any process of it ran out of memory. That needs cgroups, so we fail it."""
    restore = on.replace_tool(
        "sbatch", '[[ $1 == --test-only ]] && { real "$@"; exit; }; real "${@:1:$#-1}" --wrap "${!#}; exit 1"'
    )
    parent = on.run(on.gate())
    restore()
    child = on.start("--after", parent, "--", "true")
    grandchild = on.start("--after", child, "--", "true")
    on.open()
    on.ends(parent)
    on.reaches(grandchild, "SUCCEEDED")
    assert on.tool("squeue", "-h", "-t", "all", "-j", child, "-o%T") == "CANCELLED"
    assert len(on.task(child).attempts) == 1


def test_accounts_that_the_test_cluster_does_not_give():
    """Running out of memory needs cgroups, and a heterogeneous job needs two nodes."""
    rest = "None|0:125|1000|1010|1100|main|lab|normal|01:00:00|cpu=1,mem=1G|1|node1|01:02:03||root|/w|big|"
    output = f"72+0|72||OUT_OF_MEMORY|{rest}\n72+1|73||RUNNING|{rest}\n".replace("|", queue.GAP)
    (account,) = sacct.accounts(output, sample_seconds=30)
    listing = queue.listing([account])
    assert listing.id == "72"
    assert listing.rows[0].reason == "OUT_OF_MEMORY"
    assert listing.rows[0].cpu_seconds is None


def test_the_placeholder_of_a_very_short_task_is_no_job():
    """This is what sacct printed for task 22_1, a second before it had the task's name and array."""
    record = "23|23||COMPLETED|None|0:0|1000|1001|1001||lab||||1|node1|00:00:00||root||allocation|\n"
    assert sacct.accounts(record.replace("|", queue.GAP), sample_seconds=30) == []
    real = record.replace("|root||", "|root|/w|")
    assert len(sacct.accounts(real.replace("|", queue.GAP), sample_seconds=30)) == 1


def test_a_high_exit_code_that_squeue_told_outlasts_what_sacct_makes_of_it():
    line = queue.SqueueLine(
        arrayjobid="7", jobid="7", arraytaskid=queue.NO_INDEX, state="FAILED", exit_code="139:0", name="n"
    )._replace(submittime="1000", starttime="1010", endtime="1100", batchhost="node1")
    seen = reconcile(queue.listing([queue.GAP.join(line)]), None, "key", None)
    accounted = queue.listing([queue.Account(line._replace(exit_code="11:0"))])
    (tasks,) = reconcile(accounted, seen, "key", None).tasks
    assert (tasks.exit_code, tasks.advice) == (139, "")


@pytest.mark.parametrize(
    ("text", "meant"), [("768", (3, None)), ("15", (143, 15)), ("3:0", (3, None)), ("0:9", (137, 9))]
)
def test_exit_codes_of_every_release(text, meant):
    assert queue.exit_code_and_signal(text) == meant


def row(**fields):
    """Return the row for a line of squeue that has these fields."""
    line = queue.SqueueLine(
        arrayjobid="6",
        jobid="7",
        arraytaskid="0",
        workdir="/w",
        name="n",
        batchhost="h",
        starttime="5",
        endtime="9",
    )
    return queue.listing([queue.GAP.join(line._replace(**fields))]).rows[0]


def test_what_newer_releases_print():
    assert row(state="COMPLETED", stdout="/w/out", stderr="(null)").logs == ("/w/out", "/w/out")
    assert row(state="COMPLETED", stdout="(null)", stderr="N/A").logs == ("/w/slurm-6_0.out",) * 2
    assert row(state="COMPLETED", stdout="%b-%r", arraytaskid="13", restartcnt="2").logs[0] == "/w/3-2"
    assert row(state="EXPEDITING", reason="None").state == "PENDING"


def test_rows_that_the_test_cluster_does_not_give():
    assert row(state="COMPLETED", stdout="/w/%a", stderr="").logs == ("/w/0", "/w/0")
    assert row(state="COMPLETED", stdout="/w/\\%a").logs[0] == "/w/%a"
    assert row(state="TIMEOUT", exit_code="15").exit_code == 50005
    assert row(state="TIMEOUT").cause == "Slurm's time limit"
    assert row(state="TIMEOUT", timelimit="1:30:00").cause == "Slurm's time limit of 1h30m"
    assert row(state="NODE_FAIL", exit_code="0").state == "FAILED"
    assert row(state="A_NEW_STATE", exit_code="0").state == "UNKNOWN"
    assert row(state="PENDING", reason="NonZeroExitCode", restartcnt="1").why.note == "requeued"
    assert row(state="PENDING", reason="job requeued in held state").state == "HELD"
    assert "limit of your account" in reasons.why_waiting("AssocGrpCpuLimit", "", "main", None).text


@pytest.mark.parametrize(
    ("text", "gpus"),
    [("gpu:a100:4(S:0-1),gpu:t4:1", 5), ("gres/gpu", 1), ("(null)", 0), ("gpu:2(IDX:0,2),mps:9", 2)],
)
def test_gpus_in_each_notation(text, gpus):
    assert queue.gpus_in(text) == gpus


def test_tasks_that_wait_for_their_own_job_do_not_make_a_dry_run_wait(on):
    job = on.run(on.gate(), task_count=9, parallelism=1, timeout=1800)
    on.says(job, "as many tasks as it may", task=8)
    assert on.json("run", "--dry-run", "--shell", "true")["verdict"] == "STARTS_NOW"
    on.reaches(job, "RUNNING")
    until(lambda: "Time left" in on.task(job).facts)


def test_a_job_comes_back_if_slurm_counts_as_failed_what_it_comes_after_which_succeeded(on):
    """Slurm does so once any process was killed for memory. With no cgroups here, an exit code stands in."""
    restore = on.replace_tool("sbatch", 'real "${@:1:$#-1}" --wrap="${!#}; exit 1"')
    parent = on.run(on.gate())
    restore()
    child = on.run("true", after=[Dependency(job=parent)])
    on.open()
    on.ends(parent)
    assert on.tool("squeue", "-h", "-t", "all", "-j", parent, "-o%T") == "FAILED"
    on.reaches(child, "SUCCEEDED")
    assert any("after all" in event.description for event in on.client.describe_job(child).events)


def test_less_memory_is_not_advised_to_a_job_that_ran_out_between_two_samples():
    def advice(last_state):
        line = queue.SqueueLine(arrayjobid="7", exit_code="0:0", name="n", tres_alloc="cpu=1,mem=4G")
        line = line._replace(submittime="1000", starttime="1010", endtime="1100", batchhost="node1")
        accounts = [
            queue.Account(line._replace(jobid=f"1{index}", arraytaskid=str(index), state=state), "", 80, 100)
            for index, state in enumerate(["COMPLETED"] * 3 + [last_state])
        ]
        job = reconcile(queue.listing(accounts), None, "key", None)
        return [suggestion.text for suggestion in Progress(job, 2000).suggestions()]

    assert advice("FAILED") == ["Asked 4G of memory, used at most 100M; 128M would be enough."]
    assert advice("OUT_OF_MEMORY") == []
