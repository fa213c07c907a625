"""These tests wait for jobs and follow them, as a script or a Makefile does."""

import gzip
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.commands.in_process import run_cli, run_json
from tests.sandbox import TIMEOUT, gate


def start(box, *arguments):
    box.prepare()
    command = [sys.executable, "-m", "batch_tui", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=box.folder, env=box.environment, text=True, **pipes)


def test_wait_takes_several_jobs_or_all(box):
    good = box.run("true", "good")
    bad = box.run("exit 3", "bad")
    assert [job["state"] for job in run_json(box, "wait", good, bad, status=1)] == ["SUCCEEDED", "FAILED"]
    assert run_json(box, "wait", good)["id"] == good

    slow = box.run(gate(), "slow")
    assert "slow is still" in run_cli(box, "wait", good, slow, "--timeout", "0.1", status=124).stderr
    run_cli(box, "wait", "--all", "--timeout", "0.1", status=124)
    box.open()
    assert "includes 1 job that had already ended" in run_cli(box, "wait", "--all", status=1).stderr
    for arguments in ([], [good, "--all"], [good, "--since", "1h"]):
        run_cli(box, "wait", *arguments, status=2)


def test_wait_for_all_includes_what_is_submitted_meanwhile(box):
    box.run(f"{gate()}; batch-tui run --name child -- false")
    with start(box, "wait", "--all", "--json") as waiting:
        box.open()
        stdout, _ = waiting.communicate(timeout=TIMEOUT)
    assert [job["state"] for job in json.loads(stdout)] == ["SUCCEEDED", "FAILED"]
    assert waiting.returncode == 1


def test_follow_gives_a_lone_tasks_exact_streams_and_exit_code(box):
    done = box.cli("run", "--follow", "--shell", "echo hi | gzip; echo oh >&2; exit 7", status=7, text=False)
    assert gzip.decompress(done.stdout) == b"hi\n"
    assert done.stderr.splitlines()[:2] == [b"1", b"oh"]
    assert b"exit 7" in done.stderr


def test_follow_tags_every_line_of_every_attempt(box):
    line = 'echo "a $BATCH_TASK_RETRY_ATTEMPT"; printf b; [ {n} != 2 ]'
    done = box.cli("run", "--follow", "--param", "n=1..30", "--retries", 1, "--shell", line, status=1)
    expected = [f"1.{n - 1} n={n}\t{text}" for n in range(1, 31) for text in ("a 0", "b")]
    assert sorted(done.stdout.splitlines()) == sorted([*expected, "1.1 n=2\ta 1", "1.1 n=2\tb"])


def test_follow_prints_at_once_and_an_interrupt_says_that_the_job_goes_on(box):
    with start(box, "run", "--follow", "--shell", f"echo ready; {gate()}") as following:
        assert following.stdout.readline() == "ready\n"
        following.send_signal(signal.SIGINT)
        _, stderr = following.communicate(timeout=TIMEOUT)
    assert following.returncode == 130
    assert "Job 1 goes on. `batch-tui cancel 1` cancels it." in stderr
    assert box.client.job("1").state == "RUNNING"


def test_following_a_silent_log_ends_when_its_reader_has_gone(box):
    job = box.run(f"echo ready; {gate()}")
    with start(box, "logs", "--follow", job) as following:
        assert following.stdout.readline() == "ready\n"
        following.stdout.close()
        assert following.wait(TIMEOUT) == 0
    assert box.client.job(job).state == "RUNNING"


def test_a_time_in_a_sentence_is_on_the_readers_clock(box):
    job = box.run("true", hold=True)
    run_cli(box, "cancel", job)
    ended = box.ends(job, "CANCELLED").end_time
    for name, zone in {"UTC": UTC, "XYZ-9:30": timezone(timedelta(hours=9.5))}.items():
        said = box.cli("why", job, env=box.environment | {"TZ": name}).stdout
        assert f"{datetime.astimezone(ended, zone):%H:%M}" in said


@pytest.mark.parametrize(
    ("typed", "meant"), [("ls", "jobs"), ("status", "jobs"), ("kill", "cancel"), ("puase", "pause")]
)
def test_a_word_of_another_tool_leads_to_ours(box, typed, meant):
    assert f"Did you mean '{meant}'?" in box.cli(typed, status=2, prepare=False).stderr
