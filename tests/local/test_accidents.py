"""An accident in the state folder harms at most the job that it belongs to, and never cancels one."""

import logging
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from batch_backend.model.errors import BatchError
from batch_backend.model.spec import Runnable
from batch_backend.server.diagnostics import FoldRepeats
from tests.sandbox import gate, until


def test_a_log_that_cannot_be_read_stops_neither_its_job_nor_others(box):
    job = box.run(f"echo oops >&2; {gate()}; exit 3")
    box.prints(job, "oops")
    folder = box.home / "logs" / "0" / job
    shutil.rmtree(folder)
    folder.touch()  # even root cannot read through this
    assert box.client.job(job).state == "RUNNING"
    box.open()
    assert "exit 3: its output is lost, or cannot be read" in box.ends(job, "FAILED").why
    box.ends(box.run("true"))
    with pytest.raises(BatchError, match=r"the log of task 1\.0 cannot be read: .*Not a directory"):
        box.output(job)


def test_a_message_that_repeats_is_written_seldom_and_with_a_count():
    fold = FoldRepeats()
    records = [logging.makeLogRecord({"msg": "no %s", "args": ("luck",), "created": at}) for at in range(200)]
    records.append(logging.makeLogRecord({"msg": "other", "created": 200}))
    assert [record.getMessage() for record in records if fold.filter(record)] == [
        "no luck",
        "no luck (59 more times since it was last written)",
        "no luck (119 more times since it was last written)",
        "other",
    ]


@pytest.mark.parametrize("pattern", ["daemon.lock", "daemon.*k", "state.db*", "state.db-wal"])
def test_a_file_that_is_removed_under_the_daemon_is_put_back(box, pattern):
    running = box.run(gate())
    held = box.run("true", hold=True)
    box.reaches(running, "RUNNING")
    pid = box.client.daemon_status().pid
    removed = list(box.home.glob(pattern))
    for path in removed:
        path.unlink()
    later = box.cli("run", "--hold", "--", "true").stdout.strip()
    until(lambda: all(path.exists() for path in removed), "the files to be put back")
    assert box.json("daemon", "status")["pid"] == pid

    box.kill("daemon")
    assert [box.client.job(job).state for job in (running, held, later)] == ["RUNNING", "HELD", "HELD"]
    assert "was removed" in (box.home / "daemon.log").read_text()


def test_a_database_that_is_replaced_just_before_a_stop_loses_neither_file(box):
    held = box.run("true", hold=True)
    (box.home / "other").write_text("a backup")
    (box.home / "other").replace(box.home / "state.db")
    box.client.stop_daemon()
    assert (box.home / "daemon.stopped").exists()
    assert box.client.job(held).state == "HELD"
    assert not (box.home / "daemon.stopped").exists()
    assert [path.read_text() for path in box.home.glob("state.db.found-*")] == ["a backup"]


def test_the_daemon_has_its_own_name_and_takes_nothing_from_the_shell_that_starts_it(box):
    first_cpu = min(os.sched_getaffinity(0))
    line = f"ulimit -St 500; ulimit -Sn 64; trap '' USR1; taskset -c {first_cpu} batch-tui daemon start"
    subprocess.run(["bash", "-c", line], env=box.environment, check=True, capture_output=True)
    daemon = psutil.Process(box.client.daemon_status().pid)
    assert daemon.name() == "batch-daemon"
    assert daemon.rlimit(psutil.RLIMIT_CPU)[0] == psutil.RLIM_INFINITY
    assert daemon.rlimit(psutil.RLIMIT_NOFILE)[0] >= 1024
    assert set(daemon.cpu_affinity()) >= os.sched_getaffinity(0)
    ignored = re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]
    assert not int(ignored, 16) & (1 << (signal.SIGUSR1 - 1))


def test_extreme_sizes_give_short_and_true_messages(box):
    huge = box.submission("")
    huge.spec.runnables = [Runnable(command=["x" * 1_000_000])]
    submitted = box.client.submit(huge)
    assert len("".join(submitted.notes)) < 2000
    assert len(box.ends(submitted.id, "FAILED").why) < 2000
    labelled = box.run("true", hold=True, labels={"note": "x" * 1_000_000})
    assert len(box.cli("describe", labelled).stdout) < 10_000
    box.client.set_limit("SEATS", 0)
    with pytest.raises(BatchError, match=r"wants 0\.001 SEATS at once, but the limit is 0\."):
        box.run("true", needs={"SEATS": 1e-320})


def test_a_runner_that_does_not_answer_is_the_reason_until_it_does(box):
    running = box.run(f"echo hello; {gate()}")
    box.prints(running, "hello")
    runner = psutil.Process(box.client.daemon_status().runner_pid)
    runner.suspend()
    try:
        new = box.run("true")
        until(lambda: box.client.overview().alert, "the silence to be noticed")
        for why in (box.client.why(running), box.client.why(new), box.client.why(new, 0)):
            assert f"The runner (pid {runner.pid}) has not answered" in why.text
            assert f"kill -CONT {runner.pid}" in why.text
    finally:
        runner.resume()
    box.ends(new)
    assert box.client.why(running).reason == "RUNNING"

    box.open()
    box.ends(running)
    shutil.rmtree(box.home / "logs")
    assert "its log has been removed" in box.output(running, streams=["system"])
