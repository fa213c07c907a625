"""These tests check HTCondor's own jobs, and its traps."""

import re
import shutil
import subprocess
import sys
import time
import uuid

import pytest

from batch_backend.engines.htcondor import ads, reasons
from tests.rigs.clusters import until_tool_says
from tests.sandbox import until


@pytest.fixture
def on(on_pool):
    return on_pool


def submit(on, text, script=None):
    """Submit with condor_submit, and return the id once we list the job. `script` is its executable."""
    if script:
        name = f"{uuid.uuid4().hex}.sh"
        on.write(name, f"#!/bin/sh\n{script}\n")
        text = f"executable = {name}\n{text}"
    return on.listed(on.tool("condor_submit", "-terse", input=text).partition(".")[0]).id


def await_empty_queue(on):
    until_tool_says(lambda: not on.tool("condor_q", "-af", "ClusterId"), "the queue to empty")


def die_while_submitting(on, sign):
    """Submit `echo kept`, and kill the command and the daemon once the file `sign` exists."""
    command = [sys.executable, "-m", "batch_tui", "run", "--on", "htcondor", "--", "echo", "kept"]
    with subprocess.Popen(command, cwd=on.folder, env=on.environment) as run:
        until((on.folder / sign).exists)
        run.kill()
    on.kill("daemon")


def test_a_cluster_from_condor_submit_is_one_job_and_outlasts_the_queue(on):
    assert on.json("jobs") == []  # condor_q prints nothing at all
    text = (
        "arguments = $(Process)\noutput = $(Process).out\nerror = $(Process).err\nbatch_name = mine\nqueue 3"
    )
    job = submit(
        on, text, f"echo task $1; {on.gate()}; [ $1 = 2 ] && kill -9 $$; echo Error: $1 >&2; exit $1"
    )
    on.prints(job, "task 1", task=1)
    assert "condor_tail" not in on.cluster.calls()  # it would hang
    on.client.stop_daemon()
    unseen = on.tool(
        "condor_submit",
        "-terse",
        input="executable = /bin/true\nsuccess_exit_code = 1\nmax_retries = 1\nqueue",
    )
    on.open()
    assert on.ends(job, "FAILED").name == "mine"
    assert [task["exitCode"] for task in on.json("tasks", job)] == [0, 1, 137]
    assert "exit 1: Error: 1" in on.client.why(job, 1).text
    unseen = on.listed(unseen.partition(".")[0]).id
    on.ends(unseen, "FAILED")
    assert on.task(unseen).counters.launches == 2
    assert "resubmit" in on.cli("retry", job, status=1).stderr
    on.client.stop_daemon()
    on.cluster.clear_history()
    assert len(on.json("jobs")) == 2
    assert on.output(job, 0, streams=["stdout"]) == "task 0\n"


@pytest.mark.cluster_settings("HISTORY =")
def test_with_no_history_a_job_that_left_is_unknown_unless_it_kept_a_journal(on):
    scripted = on.start("--shell", on.gate())
    native = submit(on, "queue", on.gate())
    on.client.stop_daemon()  # or a poll might catch the job in the moment that the queue lists it as ended
    on.open()
    await_empty_queue(on)
    on.ends(native, "UNKNOWN")
    on.ends(scripted)


@pytest.mark.cluster_settings("HISTORY =")
def test_a_job_that_nobody_lived_to_record_is_found_after_the_pool_has_forgotten_it(on):
    on.replace_tool("condor_submit", f'real "$@"; touch {on.folder}/sent; {on.gate()}')
    die_while_submitting(on, "sent")
    on.open()
    await_empty_queue(on)
    assert [row["state"] for row in on.json("jobs")] == ["SUCCEEDED"]
    assert on.output("echo") == "kept\n"


@pytest.mark.cluster_settings("HISTORY =")
def test_a_job_whose_receipt_shows_up_after_the_first_poll_is_found_too(on):
    late = f'touch {on.folder}/asked; {on.gate("send")}; id=$(real "$@"); touch {on.folder}/sent; {on.gate()}'
    on.replace_tool("condor_submit", f'{late}; echo "$id"')
    die_while_submitting(on, "asked")
    on.open("send")
    until((on.folder / "sent").exists)
    await_empty_queue(on)
    assert on.json("jobs") == []
    on.open()
    until(lambda: [job.state for job in on.client.jobs()] == ["SUCCEEDED"])


def test_output_that_is_still_on_the_worker_is_followed(on):
    text = "should_transfer_files = YES\noutput = out\nerror = err\nqueue"
    job = submit(on, text, f"echo one; echo warning: two >&2; {on.gate()}; echo three")
    on.prints(job, "one", streams=["stdout"])
    on.prints(job, "two", streams=["stderr"])
    on.open()
    on.ends(job)
    assert on.output(job, streams=["stdout"]) == "one\nthree\n"


def test_why_a_job_is_held_or_idle(on):
    (on.folder / "plain").write_text("echo no first line")
    (on.folder / "plain").chmod(0o755)
    sent = "should_transfer_files = YES\nerror = err\n"
    expected = {
        submit(on, "executable = plain\nqueue"): "cannot be executed",
        submit(on, "output = nowhere/out\nqueue", "true"): "Make the folder",
        submit(
            on, f"{sent}transfer_output_files = result\nqueue", "echo no disk >&2; exit 3"
        ): "stderr ends: no disk",
        submit(on, "hold = true\nqueue", "true"): "Held by request",
        submit(on, "periodic_hold = true\nqueue", on.gate()): "own policy",
        submit(
            on, "request_cpus = 99\nqueue", "true"
        ): "Wants 99 cpu on one machine, and the most that any has is 8 cpu",
        submit(on, 'requirements = OpSys == "PLAN9"\nqueue', "true"): 'requirement OpSys == "PLAN9"',
        submit(on, "request_memroy = 1000\nqueue", "true"): "memroy",
    }
    for job, words in expected.items():
        on.says(job, words)
        assert words in on.client.job(job).why


def test_the_counters_of_starts_and_reconnects(on):
    job = submit(on, "output = out\nqueue", f"echo x >> ran; echo run $(wc -l < ran); {on.gate()}")
    on.prints(job, "run 1")
    until(lambda: on.task(job).counters.launches == 1)
    on.tool("condor_vacate_job", job)
    until(lambda: on.task(job).counters.launches == 2)
    on.prints(job, "run 2")
    assert [attempt.outcome for attempt in on.task(job).attempts] == ["LOST", "RUNNING"]
    assert on.output(job, attempt=0).startswith("run 1\n")
    on.cluster.stop_controller()
    for shadow in on.cluster.processes("condor_shadow"):
        shadow.kill()
    on.cluster.start_controller()
    until(lambda: on.task(job).counters.reconnects == 1)
    assert on.task(job).counters.launches == 2
    assert len(on.lines("ran")) == 2


def test_a_submit_file_goes_to_htcondor_untouched(on):
    text = (
        "executable = /bin/echo\narguments = $$(OpSys) $(x)\noutput = $(x).out\nouptut = y\n"
        "max_materialize = 1\nqueue x in (a b c)\n"
    )
    on.write("echo.sub", text)
    forecast = on.json("submit", "echo.sub", "--dry-run")
    assert forecast["taskCount"] == 3
    assert "ouptut" in forecast["notes"][0]
    job = on.cli("submit", "echo.sub").stdout.strip()
    assert on.ends(job).name == "echo"
    assert on.output(job, 2) == "LINUX c\n"
    assert on.ends(on.cli("resubmit", job).stdout.strip()).counts == {"SUCCEEDED": 3}
    held = on.submit("executable = /bin/true\nqueue 2\n", "--hold", "--name", "piped")
    assert on.reaches(held, "HELD").name == "piped"
    assert "missing" in on.cli("submit", "-", input="executable = missing\nqueue\n", status=2).stderr
    assert "after: " in on.cli("submit", "echo.sub", "--after", held, status=2).stderr


def test_site_commands_and_resources_reach_the_job(on):
    on.options(site='{"+Project" = "\\"lab\\"", requirements = "Memory > 1"}')
    resources = ["--cpus", 2, "--memory", "1G", "--need", "matlab=2"]
    on.start("--hold", *resources, "--priority", 4, "--site", "+Queue=7", "--", "true")
    attributes = ["Project", "Queue", "RequestCpus", "RequestMemory", "ConcurrencyLimits", "JobPrio"]
    assert on.tool("condor_q", "-af", *attributes) == "lab 7 2 1024 matlab:2 4"
    assert "Memory > 1" in on.tool("condor_q", "-af:r", "Requirements")


def test_tasks_that_were_never_made_end_with_their_job(on):
    job = submit(on, "max_materialize = 1\nqueue 50", on.gate())
    until(lambda: on.client.job(job).counts == {"RUNNING": 1, "PENDING": 49})
    assert "1 task still pending" in on.cli("cancel", f"{job}.7", status=1).stderr  # it is not there yet
    assert "still pending" in on.cli("hold", job, status=1).stderr
    on.tool("condor_rm", job)
    assert on.ends(job, "CANCELLED").counts == {"CANCELLED": 50}


def test_ads_that_the_test_pool_does_not_give():
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 5, "HoldReasonCode": 34, "ResidentSetSize": 3 * 2**20}
    assert "peak was 3G" in ads.row(ad).why.text
    assert ads.needs({"RequestCpus": 1, "RequestMemory": "/Expr(ifthenelse(a, b, c))/"}) == {"CPUS": 1}
    claimed = ads.machine({"State": "Claimed", "SlotType": "Static", "Cpus": 1, "Memory": 9})
    assert claimed.total == (1, 9, 0)
    assert claimed.free == (0, 0, 0)
    report = (
        "The Requirements expression for job 7.000 is\n[0]  5  A\n  3 reject your job because of "
        "their own requirements\n"
    )
    assert reasons.analyses(report)["7"].reason == "STOCKOUT"


def test_what_newer_releases_print():
    def reason(*lines):
        report = "The Requirements expression for job 7.000 is\n" + "".join(
            f"      {line}\n" for line in lines
        )
        why = reasons.analyses(report).get("7")
        return why and why.reason

    rejected = "6 are rejected by your job's requirements"
    assert reason(rejected, "4 are willing to run your job") == "QUOTA"
    assert reason(rejected, "4 are in a state that has no name yet") is None
    assert reason(rejected, "0 are willing to run your job") == "NEVER_FITS"
    held = reasons.why_held(34, "over a limit", subcode=104, exit_code=None, stderr="", peak_mib=5)
    assert held.note == "out of disk"
    assert "peak" not in held.text


def test_a_job_whose_submit_file_is_not_told_cannot_be_resubmitted_and_says_so(on):
    job = on.tool("condor_submit", "-terse", input="executable = /bin/true\nqueue\n").partition(".")[0]
    on.listed(job)
    assert on.ends(job).name == "true"
    assert "does not tell from which file" in on.cli("resubmit", job, status=2).stderr


def test_an_id_or_a_time_finds_a_job_that_ended_more_than_a_week_ago(on):
    on.write("node.sub", "executable = /bin/true\nqueue\n")
    on.write("old.dag", "JOB only node.sub\n")
    dag = re.search(r"cluster (\d+)", on.tool("condor_submit_dag", "old.dag"))[1]
    await_empty_queue(on)
    by_id, by_time = (submit(on, "queue 2", f"exit {code}") for code in (3, 0))
    await_empty_queue(on)
    on.client.stop_daemon()
    shutil.rmtree(on.home / "engines", ignore_errors=True)
    history = on.cluster.folder / "spool" / "history"
    until(lambda: len(on.tool("condor_history", "-af", "ClusterId").split()) == 6)
    month_ago = str(round(time.time() - 30 * 86400))
    history.write_text(re.sub(r"(?<=CompletionDate = )[1-9]\d+", month_ago, history.read_text()))

    assert on.json("jobs") == []
    assert [task["exitCode"] for task in on.json("tasks", by_id)] == [3, 3]
    assert on.client.job(dag).counts == {"SUCCEEDED": 1}
    assert "no job" in on.cli("why", "999", status=2).stderr
    assert by_time not in [row["id"] for row in on.json("jobs", "--since", "20d")]
    assert {by_id, by_time, dag} <= {row["id"] for row in on.json("jobs", "--since", "40d")}
