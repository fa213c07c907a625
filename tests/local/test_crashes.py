"""Whatever is killed, nothing is lost and nothing runs that must not."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import batch_backend
from batch_backend.home import Home
from tests.sandbox import Sandbox, alive, gate, until

ONCE = f"echo $$ >> ran; echo before; {gate()}; echo after; exit 7"


def runs(box):
    return (box.folder / "ran").read_text().split()


def edit_database(box, statement, *values):
    with closing(sqlite3.connect(box.home / "state.db")) as database, database:
        return database.execute(statement, values).fetchall()


def test_a_task_that_ends_with_no_daemon_keeps_its_exit_code_and_log(box):
    job = box.run(ONCE)
    box.prints(job, "before")
    follower = box.run("true", after=[{"job": job, "when": "any"}])
    box.kill("daemon")
    assert box.json("daemon", "status").items() >= {"running": False, "pid": None}.items()
    box.open()
    until(lambda: not box.processes(), "the idle runner to leave")
    box.ends(follower)
    assert box.task(job).exit_code == 7
    assert box.output(job) == "before\nafter\n"
    assert len(runs(box)) == 1


def test_a_new_daemon_finds_a_task_running_and_can_cancel_it(box):
    job = box.run(ONCE, needs={"CPUS": 3})
    box.prints(job, "before")
    for _ in range(2):
        box.kill("daemon")
        assert box.client.quotas()[0].usage == 3
    assert box.task(job).counters.model_dump() == {
        "dispatches": 1,
        "launches": 1,
        "exceptions": 0,
        "reconnects": 2,
        "checkpointResumes": 0,
    }
    box.client.act("cancel", job)
    box.ends(job, "CANCELLED")


def test_a_time_limit_is_kept_with_no_daemon(box):
    job = box.run(ONCE, timeout=2)
    box.reaches(job, "RUNNING")
    box.client.stop_daemon()
    until(lambda: not box.processes())
    assert box.task(job).exit_code == 50005


def test_stop_leaves_tasks_alone_and_cancel_all_does_not(box):
    job = box.run(ONCE, needs={"CPUS": 4})
    box.prints(job, "before")
    queued = box.run("touch started")
    box.cli("daemon", "stop")
    assert alive(*runs(box))
    box.cli("daemon", "stop", "--cancel-all")
    until(lambda: not box.processes())
    assert [box.client.job(cancelled).state for cancelled in (job, queued)] == ["CANCELLED", "CANCELLED"]
    assert not (box.folder / "started").exists()


def test_when_the_runner_dies_its_task_is_ended_and_run_again_without_spending_a_retry(box):
    job = box.run(f"echo left $BATCH_TASK_RETRIES_LEFT; {ONCE}", retries=1, unless_exit=[7])
    box.prints(job, "before")
    box.kill("runner")
    until(lambda: len(runs(box)) == 2)
    assert not alive(runs(box)[0])
    box.open()
    box.ends(job, "FAILED")
    task = box.task(job)
    assert [(attempt.outcome, attempt.exit_code) for attempt in task.attempts] == [
        ("LOST", None),
        ("FAILED", 7),
    ]
    assert task.counters.launches == 2
    assert task.counters.exceptions == 1
    assert box.output(job, attempt=0) == "left 1\nbefore\n"
    assert box.output(job).startswith("left 1\n")


def test_a_shutdown_or_logout_makes_attempts_lost_and_not_failed(box):
    job = box.run(ONCE, max_launches=1)
    box.prints(job, "before")
    status = box.client.daemon_status()
    others = [process for process in box.processes() if process.pid not in (status.pid, status.runner_pid)]
    os.kill(status.pid, signal.SIGTERM)
    os.kill(status.runner_pid, signal.SIGSTOP)  # so that it meets its TERM and its task's death together
    os.kill(status.runner_pid, signal.SIGTERM)
    next(process for process in others if str(process.pid) in runs(box)).terminate()
    until(lambda: not alive(*runs(box)))
    os.kill(status.runner_pid, signal.SIGCONT)
    until(lambda: not box.processes())
    box.reaches(job, "HELD")
    assert [attempt.outcome for attempt in box.task(job).attempts] == ["LOST"]


def lose_everything(box):
    box.kill("daemon")
    box.kill("runner")
    os.killpg(int(*runs(box)), signal.SIGKILL)
    until(lambda: not box.processes())


def test_after_a_reboot_a_limited_task_is_held_even_if_the_journal_is_gone(box):
    job = box.run(ONCE, max_launches=1)
    box.prints(job, "before")
    lose_everything(box)
    edit_database(box, "UPDATE meta SET value = 'an earlier boot' WHERE key = 'runner_boot'")
    edit_database(box, "UPDATE open_attempts SET body = json_remove(body, '$.began')")
    Home(box.home).journal.write_bytes(b"\0" * 100)
    box.reaches(job, "HELD")
    assert box.task(job).attempts[0].summary == "lost: the machine restarted"
    assert len(runs(box)) == 1


def test_a_pid_that_is_in_new_use_is_not_signalled(box):
    job = box.run(ONCE, max_launches=1)
    box.prints(job, "before")
    lose_everything(box)
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as bystander:
        try:
            reused = json.dumps([[bystander.pid, 1]])
            edit_database(
                box, "UPDATE open_attempts SET body = json_set(body, '$.processes', json(?))", reused
            )
            for lock in (Home(box.home).daemon_lock, Home(box.home).runner_lock):
                lock.path.write_text(json.dumps([lock.owner().host, bystander.pid]))
            box.reaches(job, "HELD")
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_clients_that_start_at_once_get_one_daemon(box):
    with ThreadPoolExecutor(4) as pool:
        ids = pool.map(lambda _: box.cli("run", "--hold", "--", "true", prepare=False).stdout, range(4))
        assert sorted(map(int, ids)) == [1, 2, 3, 4]
    assert len(box.processes()) == 2


def test_a_home_with_a_long_odd_path(tmp_path):
    box = Sandbox(tmp_path, tmp_path / ("deep " * 40) / "é?#%20")
    try:
        job = box.run(ONCE)
        box.prints(job, "before")
        box.kill("daemon")
        box.open()
        box.cli("wait", job, status=1)
        assert box.cli("logs", job).stdout == "before\nafter\n"
    finally:
        box.close()


def test_an_older_daemon_is_replaced_and_its_tasks_go_on(box, tmp_path):
    old = shutil.copytree(Path(batch_backend.__file__).parent, tmp_path / "old" / "batch_backend")
    (old / "__init__.py").write_text('__version__ = "0.0.1"')
    as_before = {"env": box.environment | {"PYTHONPATH": str(old.parent)}, "prepare": False}
    box.cli("run", "--shell", ONCE, **as_before)
    before = box.json("daemon", "status", prepare=False)
    assert before["version"] == "0.0.1"
    box.prints("1", "before")
    after = box.json("daemon", "status")
    assert after["version"] == batch_backend.__version__
    assert after["runnerPid"] == before["runnerPid"]
    box.open()
    box.ends("1", "FAILED")
    assert len(runs(box)) == 1


def test_a_home_in_use_on_another_host_is_refused_with_its_name(box):
    lock = Home(box.home).daemon_lock
    held = lock.acquire()
    lock.path.write_text('["node17", 1]')
    assert "in use on the host node17" in box.cli("jobs", prepare=False, status=3).stderr
    os.close(held)


def test_removing_the_home_ends_its_tasks_and_daemon(box):
    box.prints(box.run(ONCE), "before")
    shutil.rmtree(box.home)
    until(lambda: not box.processes())


@pytest.mark.thorough
@pytest.mark.timeout(300)
def test_a_short_run_of_the_chaos_script(pytestconfig):
    command = [
        sys.executable,
        pytestconfig.rootpath / "benchmarks" / "chaos.py",
        "--kills",
        "20",
        "--seed",
        "7",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Faults in 200 tasks" in done.stdout
