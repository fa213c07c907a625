"""An upgrade breaks no program and no running task. The older side is the real 0.1.0, from git."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import batch_backend
from batch_backend.home import Home, listen
from batch_backend.runner.features import FEATURES, features_of, restrict
from batch_backend.runner.protocol import encode
from tests.sandbox import TIMEOUT, alive, gate, skip_or_fail, until

RELEASE_0_1_0 = "302acbc"


@pytest.fixture
def old_release(tmp_path, pytestconfig):
    """A folder with the `backend` and `tui` of 0.1.0."""
    archive = tmp_path / "0.1.0.tar"
    command = ["git", "archive", "--output", archive, RELEASE_0_1_0, "backend", "tui", "examples"]
    if subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True).returncode:
        skip_or_fail(f"this checkout's history does not hold release 0.1.0 ({RELEASE_0_1_0})")
    (tmp_path / "installed").mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path / "installed"], check=True)
    return tmp_path / "installed"


def upgrade_in_place(installed):
    """Replace the files under the running processes, as pip does."""
    (installed / "backend").rename(installed / "replaced")
    (installed / "backend").symlink_to(Path(batch_backend.__file__).parents[1])


def test_every_command_flag_route_key_and_python_name_of_0_1_0_is_still_there(box, old_release, pytestconfig):
    def offered(**variables):
        command = [sys.executable, "-P", pytestconfig.rootpath / "tests" / "offered.py"]
        return {*subprocess.check_output(command, env=box.environment | variables, text=True).splitlines()}

    old = offered(PYTHONPATH=f"{old_release}/backend:{old_release}/tui")
    new = offered()
    assert "flag batch-tui run --each" in old
    assert "flag batch-tui run --param" in new - old
    assert sorted(old - new) == []


def test_a_0_1_0_runner_keeps_its_task_serves_the_new_daemon_and_is_replaced_once_idle(box, old_release):
    old_path = f"{old_release}/backend:{old_release}/tui"
    as_0_1_0 = {"env": box.environment | {"PYTHONPATH": old_path}, "prepare": False}
    box.cli("run", "--shell", f"echo $$ >> ran; echo before; {gate()}; echo after; exit 7", **as_0_1_0)
    until((box.folder / "ran").exists)
    old = box.json("daemon", "status", **as_0_1_0)
    assert old["version"] == "0.1.0"

    upgrade_in_place(old_release)
    box.prints("1", "before")
    new = box.client.daemon_status()
    assert new.version == batch_backend.__version__
    assert new.runner_pid == old["runnerPid"]
    assert box.task("1").counters.reconnects == 1

    # The old runner does new work meanwhile: an array with standby attempts, a stop, and a submit file,
    # for which it runs the new starter.
    box.ends(box.run("true", task_count=60))
    stopped = box.run("echo up; sleep 600")
    box.prints(stopped, "up")
    box.client.act("cancel", stopped)
    box.ends(stopped, "CANCELLED")
    (box.folder / "job.sub").write_text("executable = /bin/echo\narguments = hello\noutput = out\nqueue\n")
    box.cli("submit", "job.sub", "--wait")
    assert (box.folder / "out").read_text() == "hello\n"
    assert box.client.daemon_status().runner_pid == old["runnerPid"]

    # It runs a job that asks for memory, and one whose time grows. What it cannot do is refused.
    growing = box.run(
        "[ $BATCH_TASK_RETRY_ATTEMPT = 1 ] && sleep 0.3 || sleep 600",
        timeout=0.2,
        grow=500,
        retries=1,
        needs={"MEMORY_MIB": 50},
    )
    box.ends(growing)
    guarded = box.run("true", stall_timeout=60)
    assert "older batch-tui" in box.reaches(guarded, "HELD").why
    for (refused,) in (box.client.pause("1"), box.client.edit("1", timeout=600)):
        assert not refused.applied
        assert "older batch-tui" in refused.message
    assert box.task("1").usage is None
    assert {quota.measured for quota in box.client.quotas()} == {None}

    box.open()
    box.ends("1", "FAILED")
    assert [attempt.exit_code for attempt in box.task("1").attempts] == [7]
    assert box.output("1") == "before\nafter\n"
    until(lambda: box.client.daemon_status().runner_pid not in (None, old["runnerPid"]), "a new runner")
    until(lambda: not alive(old["runnerPid"]), "the old runner to exit")
    box.ends(box.run("true"))
    assert "WARNING" not in Home(box.home).diagnostics.read_text()


class FutureDaemon:
    """This speaks to a real runner as a daemon would that has more ops and keys than today's."""

    def __init__(self, connection, folder):
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._folder = str(folder)
        self.hello = json.loads(self._lines.readline())

    def start_order(self, attempt_id, line, **more_plan_keys):
        step = {
            "label": "runnable 0",
            "kind": "shell",
            "words": [line],
            "variables": {},
            "ignore_exit_status": False,
            "background": False,
            "always_run": False,
            "timeout": TIMEOUT,
        }
        plan = {
            "job": attempt_id,
            "steps": [step],
            "folder": self._folder,
            "umask": 0o022,
            "environment": {"PATH": os.environ["PATH"]},
            "timeout": None,
            "checkpoint_exit": None,
            "kill_grace": 1,
            "logs": f"{self._folder}/logs",
            "log_cap": 2**20,
            **more_plan_keys,
        }
        grant = {"id": attempt_id, "task": 0, "attempt": 0, "variables": {}, "item": None}
        return {"op": "start", "mode": "now", "plan": plan, "grants": [grant]}

    def send(self, order):
        self._connection.sendall(encode(order))

    def next_of(self, kind, attempt_id=None):
        """Skip to the next message of this type, about this attempt if one is named."""
        for line in self._lines:
            message = json.loads(line)
            if message["type"] == kind and message.get("id") == attempt_id:
                return message
        raise AssertionError("the runner has gone")

    def result_of(self, attempt_id):
        return self.next_of("ended", attempt_id)["result"]

    def close(self):
        self._lines.close()
        self._connection.close()


@contextmanager
def runner_from(backend, folder, wrapper=()):
    """Start the runner whose source is in `backend`, and yield a daemon that is connected to it."""
    home = Home(folder)
    lock = home.runner_lock.acquire()
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    with listen(home.runner_socket) as listener, home.diagnostics.open("w") as diagnostics:
        connection.connect(home.runner_socket)
        descriptors = [lock, listener.fileno()]
        runner = subprocess.Popen(
            [*wrapper, sys.executable, "-m", "batch_backend.runner", folder, *map(str, descriptors)],
            pass_fds=descriptors,
            env=os.environ | {"PYTHONPATH": str(backend)},
            stderr=diagnostics,
        )
    os.close(lock)
    daemon = FutureDaemon(connection, folder)
    try:
        yield daemon
    finally:
        daemon.close()
        runner.terminate()
        runner.wait()


def test_a_0_1_0_runner_is_sent_no_op_or_key_that_it_does_not_know(old_release, tmp_path):
    with runner_from(old_release / "backend", tmp_path) as daemon:
        features = features_of(daemon.hello)
        assert "features" not in daemon.hello
        assert features < FEATURES

        ordinary = daemon.start_order(1, gate())
        assert restrict(ordinary, features) is ordinary
        daemon.send(ordinary)

        assert restrict({"op": "teleport", "to": "the cloud"}, features) is None

        too_new = restrict(daemon.start_order(2, "touch ran", sandbox="strict"), features)
        assert "sandbox" not in too_new["plan"]
        daemon.send(too_new)
        refused = daemon.result_of(2)
        assert refused["outcome"] == "HELD"
        assert "the runner of an older batch-tui" in refused["detail"]
        assert not (tmp_path / "ran").exists()

        (tmp_path / "go").touch()
        assert daemon.result_of(1)["outcome"] == "SUCCEEDED"


@pytest.mark.parametrize("unknown", [{"op": "teleport"}, {"op": "teleport", "ids": [1, 2]}])
def test_the_runner_logs_and_skips_an_unknown_op(tmp_path, unknown):
    with runner_from(Path(batch_backend.__file__).parents[1], tmp_path) as daemon:
        assert features_of(daemon.hello) == FEATURES
        daemon.send(daemon.start_order(1, gate()))
        daemon.send(daemon.start_order(2, "true") | {"mode": "standby"})
        daemon.send(unknown)
        daemon.send({"op": "promote", "ids": [2]})
        assert daemon.result_of(2)["outcome"] == "SUCCEEDED"
        (tmp_path / "go").touch()
        assert daemon.result_of(1)["outcome"] == "SUCCEEDED"
    assert "skipped an order that it does not know: 'teleport'" in Home(tmp_path).diagnostics.read_text()
