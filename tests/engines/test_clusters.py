"""These tests check what holds on both clusters, beyond the contract of every engine."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from batch_backend.client import Client
from tests.engines.rig import INTERRUPT
from tests.sandbox import until

LIST = {"htcondor": "condor_q", "slurm": "squeue"}
SUBMIT = {"htcondor": "condor_submit", "slurm": "sbatch"}
CANCEL = {"htcondor": "condor_rm", "slurm": "scancel"}


@pytest.fixture
def on(on_cluster):
    return on_cluster


def test_a_controller_that_is_stopped_mid_run(on):
    job = on.start("--shell", f"echo before; {on.gate()}; echo after; touch ended")
    on.prints(job, "before")
    on.cluster.stop_controller()

    def error_of_listing():
        stale = on.client.overview().stale
        return stale.error if stale and LIST[on.engine] in stale.error else None

    assert until(error_of_listing).startswith(f"`{LIST[on.engine]} ")
    done = on.cli("jobs", "--json", status=3)
    assert [row["state"] for row in json.loads(done.stdout)] == ["RUNNING"]
    assert "stale" in done.stderr
    on.box.ends(on.box.run("true"))
    on.open()
    on.prints(job, "after")
    on.cluster.start_controller()
    on.ends(job)
    assert on.client.overview().stale is None
    assert on.task(job).counters.launches == 1


def test_a_query_that_fails_hangs_or_prints_nonsense_is_never_an_empty_list(on):
    for script, timeout, complaint in [
        ("echo no >&2; exit 1", 30, "failed: no"),
        ("echo JOBID NAME", 30, "JOBID NAME"),
        ("sleep 600", 1, "within 1s"),
    ]:
        on.options(timeout=timeout)
        restore = on.replace_tool(LIST[on.engine], script)
        done = on.cli("jobs", status=3)
        assert done.stdout == ""
        assert f"`{LIST[on.engine]} " in done.stderr
        assert complaint in done.stderr
        restore()
        on.client.stop_daemon()


@pytest.mark.parametrize("when", ["before", "after"])
def test_our_daemon_is_killed_between_submitting_and_recording(on, when):
    """The tool is kept waiting before or after it reaches the cluster, and the command asks a new daemon."""
    pause = f"touch {on.folder}/paused; {on.gate()}"
    steps = [pause, 'real "$@"'] if when == "before" else ['said=$(real "$@")', pause, 'echo "$said"']
    on.replace_tool(SUBMIT[on.engine], "\n".join(['[[ $* == *test-only* ]] && { real "$@"; exit; }', *steps]))
    command = [sys.executable, "-m", "batch_tui", "run", "--on", on.engine, "--shell", "echo x >> ran"]
    with subprocess.Popen(
        command, cwd=on.folder, env=on.environment, stdout=subprocess.PIPE, text=True
    ) as run:
        until((on.folder / "paused").exists)
        on.kill("daemon")
        polls = on.cluster.calls().count(LIST[on.engine])
        until(lambda: on.cluster.calls().count(LIST[on.engine]) > polls, "the next daemon")
        on.open()
        job = run.communicate(timeout=60)[0].strip()
    on.ends(job)
    assert [row["name"] for row in on.json("jobs")] == ["echo"]
    assert on.lines("ran") == ["x"]


def test_one_query_an_interval_however_many_look(on):
    """test_poller.py checks the pace of polls, and that they stop when nobody looks."""
    on.options(interval="1h")
    for _ in range(3):
        on.run("true", hold=True, task_count=20)

    def look(_):
        with Client(on.home, on.engine) as client:
            client.start_daemon()
            for _ in islice(client.changes(0.05), 3):
                for job in client.jobs():
                    client.describe_job(job.id)
                    client.why(job.id)
                    client.quotas()

    on.client.stop_daemon()
    look(0)  # the first poll that lists a job asks more about it
    on.client.stop_daemon()
    before = Counter(on.cluster.calls())
    on.box.ends(on.box.run("true"))  # the daemon is busy, but nobody asks about the cluster
    assert Counter(on.cluster.calls()) == before
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(look, range(4)))
    calls = Counter(on.cluster.calls()) - before
    assert set(calls.values()) == {1}, calls


def test_gauges_name_the_holders_and_a_waiting_job_gives_the_numbers(on):
    on.settings("")
    assert on.engine in [engine.name for engine in on.client.engines()]
    on.options()
    line = f"echo $CUDA_VISIBLE_DEVICES; {on.gate()}"
    holder = on.start("--name", "holder", "--cpus", 2, "--memory", 512, "--gpus", 2, "--shell", line)
    on.prints(holder, ",")
    until(lambda: all(quota.holders for quota in on.client.quotas()), "a poll that lists it as running")
    quotas = {quota["name"]: quota for quota in on.json("quota")}
    limits = {"htcondor": [8, 8192, 2], "slurm": [4, 2000, 2]}[on.engine]
    assert [quota["limit"] for quota in quotas.values()] == limits
    assert [quota["usage"] for quota in quotas.values()] == [2, 512, 2]
    assert [(share["job"], share["amount"]) for share in quotas["GPUS"]["holders"]] == [(holder, 2)]
    waiter = on.start("--gpus", 1, "--", "true")
    why = on.says(waiter, f"by {holder} holder (2)")
    assert why.reason == "QUOTA"
    assert [(short.quota, short.wanted, short.usage) for short in why.shortfalls] == [("GPUS", 1, 2)]
    assert on.json("run", "--dry-run", "--gpus", 1, "--shell", "true")["verdict"] == "WOULD_WAIT"
    on.open()
    on.ends(waiter)


def test_what_cannot_be_honoured_is_refused_by_name_and_a_dry_run_shows_the_script(on):
    flags = ["--gang", "--fit", "--on-stockout", "fail", "--gpus", 0.5, "--site", "output=x"]
    refusal = on.cli("run", *flags, "--", "true", status=2).stderr
    for name in ("gang", "--fit", "onStockout", "gpus", "site option output"):
        assert f"{name}: " in refusal
    task = {
        "runnables": [{"container": {"imageUri": "busybox"}}],
        "volumes": [{"gcs": {"remotePath": "b"}, "mountPath": "/m"}],
    }
    refusal = on.cli("submit", "-", input=json.dumps({"taskGroups": [{"taskSpec": task}]}), status=2).stderr
    assert "container: " in refusal
    assert "volumes: " in refusal
    assert "one line" in on.cli("run", "--site", "a=1\nqueue 9", "--", "true", status=2).stderr
    other = {"slurm": "executable = /bin/true\nqueue\n", "htcondor": "#!/bin/sh\n#SBATCH -t 1\n"}[on.engine]
    assert "cannot run" in on.cli("submit", "-", input=other, status=2).stderr

    shown = on.cli("run", "--dry-run", "--env", "TOKEN=hunter2", "--retries", 2, "--", "echo", "a b").stdout
    for text in (SUBMIT[on.engine], "#!/bin/bash", "echo 'a b'", "retries=2"):
        assert text in shown
    assert "hunter2" not in shown
    assert on.json("jobs") == []
    assert not (on.home / "engines" / on.engine / "jobs").exists()


def test_a_task_has_the_submitters_environment_and_delete_removes_its_files(on, monkeypatch):
    shared = on.folder / "100%j 'shared'"
    on.options(folder=str(shared))
    monkeypatch.setenv("OF_THE_DAEMON", "leaked")
    on.client.start_daemon()
    odd = {
        "BASH_FUNC_greet%%": "() { echo hello; }",
        "here": "mine",
        "attempt": "9",
        "SLURM_ARRAY_TASK_ID": "7",
    }
    line = (
        'greet; echo "$here $attempt $BATCH_TASK_INDEX ${OF_THE_DAEMON-} $PWD $(umask)"; cat; no-such-program'
    )
    job = on.start("--shell", line, env=on.environment | odd, umask=0o027)
    on.ends(job, "FAILED")
    assert on.output(job, streams=["stdout"]) == f"hello\nmine 9 0  {on.folder} 0027\n"
    assert on.task(job).exit_code == 127
    (folder,) = shared.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    on.cli("delete", job)
    on.client.stop_daemon()
    assert list(shared.iterdir()) == []
    assert on.json("jobs") == []


def test_a_job_is_submitted_with_the_variables_by_which_the_queue_is_read(on, monkeypatch):
    name = {"slurm": "SLURM_SACK_SOCKET", "htcondor": "_CONDOR_A_SETTING"}[on.engine]
    monkeypatch.setenv(name, "of-the-site")
    on.replace_tool(SUBMIT[on.engine], f'echo "${name}" > {on.folder}/seen; real "$@"')
    on.run("true", hold=True)
    assert on.lines("seen") == ["of-the-site"]
    (environment,) = on.home.glob("engines/*/jobs/*/environment")
    assert name not in environment.read_text()

    address = {"slurm": "SLURM_CONF_SERVER", "htcondor": "_CONDOR_SCHEDD_HOST"}[on.engine]
    refusal = on.cli("run", "--", "true", env=on.environment | {address: "127.0.0.1"}, status=2).stderr
    assert f"your {address} is not the one" in refusal


def test_a_task_whose_folder_is_gone_is_held(on):
    job = on.start("--folder", "later", "--", "pwd")
    why = on.says(job, "cannot enter the folder")
    (on.folder / "later").mkdir()
    on.follow(why.text)
    on.ends(job)
    assert on.output(job) == f"{on.folder}/later\n"
    assert on.task(job).counters.launches == 1


def test_retry_keeps_the_id_and_the_logs_and_revives_what_was_skipped(on):
    line = f"{on.gate()}; echo try $BATCH_TASK_RETRY_ATTEMPT; [ $BATCH_TASK_INDEX = 0 -o -e fixed ]"
    first = on.start("--tasks", 2, "--shell", line)
    second = on.start("--after", first, "--tasks", 3, "--parallel", 1, "--", "true")
    on.open()
    assert first in on.ends(second, "SKIPPED").why
    assert "would never start" in on.cli("run", "--after", first, "--", "true", status=2).stderr
    on.open("fixed")
    assert f"so will {second}" in on.cli("retry", first).stdout
    assert on.ends(second).counts == {"SUCCEEDED": 3}
    assert [on.output(first, 1, attempt=attempt) for attempt in (0, 1)] == ["try 0\n", "try 1\n"]
    assert [row["id"] for row in on.json("jobs")] == [second, first]


def test_what_waits_for_a_job_goes_on_waiting_when_part_of_that_is_retried(on):
    first = on.start(
        "--tasks",
        2,
        "--shell",
        f"if [ $BATCH_TASK_INDEX = 0 ]; then {on.gate()}; else [ -e fixed ]; fi; s=$?; "
        f"{on.gate('start')}; exit $s",
    )
    second = on.start("--after", first, "--", "true")
    on.open("start")
    on.become(first, "RUNNING", "FAILED")
    on.open("fixed")
    on.cli("retry", f"{first}.1")
    on.become(first, "RUNNING", "SUCCEEDED")
    assert on.client.job(second).state == "QUEUED"
    on.open()
    on.ends(second)


def test_a_task_that_the_cluster_interrupts_is_lost_and_never_passes_its_launch_limit(on):
    once = on.start("--max-launches", 1, "--shell", f"echo x >> once; {on.gate()}")
    again = on.start("--shell", f"echo $BATCH_TASK_RETRY_ATTEMPT >> again; {on.gate()}")
    until(lambda: on.lines("once") and on.lines("again"))
    on.tool(*INTERRUPT[on.engine], once, again)
    on.says(once, "launch limit")
    until(lambda: len(on.lines("again")) == 2)
    on.open()
    on.ends(again)
    assert [attempt.outcome for attempt in on.task(again).attempts] == ["LOST", "SUCCEEDED"]
    assert on.lines("once") == ["x"]
    assert on.lines("again") == ["0", "1"]
    assert on.task(once).counters.exceptions == 1


def test_a_marked_set_takes_one_call_and_an_action_that_did_not_take_says_so(on):
    jobs = [on.run("true", hold=True, task_count=4) for _ in range(3)]
    restore = on.replace_tool(CANCEL[on.engine], "exit 0")
    assert "not cancelled: 4 tasks still held" in on.cli("cancel", jobs[0], status=1).stderr
    restore()
    on.cli("cancel", f"{jobs[1]}.1-2", jobs[2])
    assert on.cluster.calls().count(CANCEL[on.engine]) == 1
    on.become(jobs[1], "HELD", "CANCELLED", "CANCELLED", "HELD")
    on.ends(jobs[2], "CANCELLED")
    on.cli("release", f"{jobs[1]}.3", jobs[0])
    on.become(jobs[1], "HELD", "CANCELLED", "CANCELLED", "SUCCEEDED")
    on.ends(jobs[0])


def test_a_job_with_a_cancelled_task_has_not_succeeded_for_what_comes_after(on):
    first = on.start("--tasks", 3, "--parallel", 1, "--shell", on.gate())
    second = on.start("--after", first, "--", "true")
    on.become(first, "RUNNING", "PENDING", "PENDING")
    on.cli("cancel", f"{first}.1")
    on.open()
    assert f"job {first} did not end" in on.ends(second, "SKIPPED").why


def test_the_list_of_jobs_says_why_one_failed(on):
    on.start("--", "no-such-program")
    row = until(lambda: next((job for job in on.client.jobs() if job.state == "FAILED"), None))
    assert row.why == "Failed with exit 127: no such command: no-such-program."


def test_results_have_the_metrics_of_an_attempt_that_ran_since_they_were_last_read(on):
    job = on.run("[ -e ran ] && echo score=2 || echo score=1; touch ran")
    on.ends(job)
    assert on.client.results(job, metrics=["score"])[0]["score"] == 1
    on.cli("retry", job, "--force", "--wait")
    assert on.client.results(job, metrics=["score"])[0]["score"] == 2
