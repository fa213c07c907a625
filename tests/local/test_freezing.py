"""A real runner is told to freeze and thaw attempts and to change their time limits, mostly by hand."""

import signal
import socket
from pathlib import Path

import psutil
import pytest

import batch_backend
from batch_backend.home import Home
from batch_backend.model.states import TIME_LIMIT_EXIT
from tests.local.test_upgrade import FutureDaemon, runner_from
from tests.sandbox import alive, gate, until

LIMIT = 4
"""A time limit of so many seconds leaves a busy machine the time to start a task and to send it an order."""


@pytest.fixture
def daemon(tmp_path):
    with runner_from(Path(batch_backend.__file__).parents[1], tmp_path) as daemon:
        yield daemon


def process_in(file):
    return psutil.Process(int(until(lambda: file.exists() and file.read_text())))


def is_frozen(process):
    """Return whether it is stopped. One inside vfork shows as waiting, for a child that is stopped."""
    stopped = [member.status() == psutil.STATUS_STOPPED for member in (process, *process.children())]
    return stopped[0] or (process.status() == psutil.STATUS_DISK_SLEEP and any(stopped))


def let_a_limit_pass(daemon, attempt_id):
    """Wait until a limit of `LIMIT`, begun now, has run out in the runner."""
    daemon.send(daemon.start_order(attempt_id, "sleep 600", timeout=LIMIT + 0.2))
    assert daemon.result_of(attempt_id)["exit_code"] == TIME_LIMIT_EXIT


def test_the_whole_tree_is_frozen_and_thawed_however_often_the_orders_come(daemon, tmp_path):
    waits = "sh -c 'echo $$ > {}; " + gate() + "'"
    line = (
        f"{waits.format('child')} & setsid {waits.format('apart')} & timeout 99 {waits.format('group')}; wait"
    )
    daemon.send(daemon.start_order(1, f"echo $$ > leader; {line}"))
    tree = [process_in(tmp_path / name) for name in ("leader", "child", "apart", "group")]
    for op in ("thaw", "freeze", "freeze"):
        daemon.send({"op": op, "ids": [1, 77]})
    until(lambda: all(map(is_frozen, tree)), "every process to be stopped")
    (tmp_path / "go").touch()
    for _ in range(2):
        daemon.send({"op": "thaw", "ids": [1]})
    assert daemon.result_of(1)["outcome"] == "SUCCEEDED"


def test_no_limit_runs_out_while_an_attempt_is_frozen(daemon, tmp_path):
    order = daemon.start_order(1, f"echo $$ > pid; {gate()}", timeout=LIMIT, stall_timeout=LIMIT - 0.1)
    order["plan"]["steps"][0]["timeout"] = LIMIT
    daemon.send(order)
    task = process_in(tmp_path / "pid")
    daemon.send({"op": "freeze", "ids": [1]})
    let_a_limit_pass(daemon, 2)
    assert is_frozen(task)
    (tmp_path / "go").touch()
    daemon.send({"op": "thaw", "ids": [1]})
    assert daemon.result_of(1)["outcome"] == "SUCCEEDED"


def test_a_limit_runs_on_after_a_thaw(daemon, tmp_path):
    daemon.send(daemon.start_order(1, "sleep 600", timeout=0.5))
    daemon.next_of("spawned", 1)
    daemon.send({"op": "freeze", "ids": [1]})
    daemon.send({"op": "thaw", "ids": [1]})
    assert daemon.result_of(1)["exit_code"] == TIME_LIMIT_EXIT


def test_a_frozen_attempt_that_is_stopped_gets_to_handle_its_term(daemon, tmp_path):
    daemon.send(daemon.start_order(1, f"trap 'exit 5' TERM; echo $$ > pid; {gate()}"))
    task = process_in(tmp_path / "pid")
    daemon.send({"op": "freeze", "ids": [1]})
    until(lambda: is_frozen(task))
    daemon.send({"op": "stop", "ids": [1]})
    result = daemon.result_of(1)
    assert result["outcome"] == "CANCELLED"
    assert result["exit_code"] == 5


def test_a_frozen_attempt_ends_when_someone_kills_it(daemon, tmp_path):
    daemon.send(daemon.start_order(1, "echo $$ > pid; exec sleep 600"))
    task = process_in(tmp_path / "pid")
    daemon.send({"op": "freeze", "ids": [1]})
    until(lambda: is_frozen(task))
    task.kill()
    assert daemon.result_of(1)["signal"] == signal.SIGKILL


@pytest.mark.parametrize(("op", "outcome"), [("thaw", "SUCCEEDED"), ("stop", "CANCELLED")])
def test_an_attempt_that_is_frozen_before_it_begins_runs_nothing(daemon, tmp_path, op, outcome):
    daemon.send(daemon.start_order(1, "touch ran") | {"mode": "standby"})
    daemon.send({"op": "freeze", "ids": [1]})
    daemon.send({"op": "promote", "ids": [1]})
    daemon.send(daemon.start_order(2, "sleep 0.1"))
    daemon.result_of(2)
    assert not (tmp_path / "ran").exists()
    daemon.send({"op": op, "ids": [1]})
    assert daemon.result_of(1)["outcome"] == outcome


def test_a_time_limit_can_be_lifted_and_set_and_is_in_force_from_standby(daemon, tmp_path):
    daemon.send(daemon.start_order(1, "echo $$ > pid; sleep 600", timeout=LIMIT))
    process_in(tmp_path / "pid")
    daemon.send({"op": "limit", "ids": [1], "seconds": None})
    let_a_limit_pass(daemon, 2)
    daemon.send({"op": "limit", "ids": [1], "seconds": 0.2})
    assert daemon.result_of(1)["detail"] == "ran over its time limit of 0.2s"

    daemon.send(daemon.start_order(3, "sleep 600") | {"mode": "standby"})
    daemon.send({"op": "limit", "ids": [3], "seconds": 0.1})
    daemon.send({"op": "promote", "ids": [3]})
    assert daemon.result_of(3)["exit_code"] == TIME_LIMIT_EXIT


def test_a_new_daemon_puts_right_a_runner_that_missed_its_orders(box):
    box.run("echo $$ > resumed; exec sleep 600")
    paused_job = box.run("echo $$ > paused; exec sleep 600")
    limited_job = box.run("echo $$ > limited; exec sleep 600", timeout=2)
    resumed, paused, _ = (process_in(box.folder / name) for name in ("resumed", "paused", "limited"))
    box.client.pause(paused_job)
    until(lambda: is_frozen(paused))
    box.kill("daemon")

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(Home(box.home).runner_socket)
        undoing = FutureDaemon(connection, box.folder)
        undoing.send({"op": "limit", "ids": [3], "seconds": None})
        undoing.send({"op": "thaw", "ids": [2]})
        undoing.send({"op": "freeze", "ids": [1]})
        until(lambda: is_frozen(resumed))
        undoing.close()
    assert not is_frozen(paused)

    box.ends(limited_job, "FAILED")
    until(lambda: is_frozen(paused), "the paused task to be frozen again")
    until(lambda: not is_frozen(resumed), "the other to be thawed")
    box.kill("runner")
    until(lambda: not alive(paused.pid), "the frozen task of a dead runner to be ended")
