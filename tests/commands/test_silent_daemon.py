"""These tests stop the daemon with a signal, or take its socket away, and see what the commands say."""

import os
import signal
import socket
from contextlib import closing

import pytest

from batch_backend import connection, transport
from batch_backend.client import Client
from batch_backend.home import Home, Lock, listen
from batch_backend.model.errors import NoAnswer
from tests.commands.in_process import run_cli, run_json
from tests.sandbox import alive, gate


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(transport, "SLOW_REPLY", 0.1)
    monkeypatch.setattr(connection, "SLOW_REPLY", 0.1)
    monkeypatch.setattr(connection, "_PING_TIMEOUT", 0.1)


def test_a_suspended_daemon_is_named_and_a_submission_that_gave_up_is_never_made(box):
    pid = box.client.daemon_status().pid
    os.kill(pid, signal.SIGSTOP)
    try:
        for command in (["jobs"], ["run", "--", "true"]):
            assert f"the daemon (pid {pid}) does not answer" in run_cli(box, *command, status=3).stderr
        status = run_json(box, "daemon", "status", status=3)
        assert status["running"]
        assert status["pid"] == pid
        checks = {check.name: check for check in box.client.doctor()}
        assert f"kill -CONT {pid}" in checks["daemon"].text
    finally:
        os.kill(pid, signal.SIGCONT)
    assert list(box.client.jobs()) == []


def test_daemon_stop_ends_a_suspended_daemon_and_its_tasks_go_on(box):
    job = box.run(gate())
    box.reaches(job, "RUNNING")
    pid = Home(box.home).daemon_lock.owner().pid
    os.kill(pid, signal.SIGSTOP)
    assert run_cli(box, "daemon", "stop").stdout == "The daemon has stopped.\n"
    assert not alive(pid)
    box.open()
    box.ends(job)
    assert box.task(job).counters.launches == 1


def test_a_daemon_that_is_only_busy_is_named_once_and_waited_for(tmp_path):
    home = Home(tmp_path)
    lock = home.daemon_lock.acquire()
    Lock.sign(lock)
    said = []
    with closing(listen(home.daemon_socket)), Client(tmp_path, timeout=1) as client:
        client.on_silence = said.append
        with pytest.raises(NoAnswer, match=rf"pid {os.getpid()}\) does not answer"):
            client.overview()
    os.close(lock)
    assert len(said) == 1
    assert "`batch-tui daemon stop` ends it" in said[0]


def test_a_daemon_that_does_not_listen_is_not_said_to_have_stopped(tmp_path):
    lock = Home(tmp_path).daemon_lock.acquire()
    Lock.sign(lock)
    with Client(tmp_path) as client:
        status = client.daemon_status()
    os.close(lock)
    assert status.running
    assert f"pid {os.getpid()} on {socket.gethostname()}" in status.problem


def test_a_stop_just_after_the_daemon_died_keeps_the_runner_from_reviving_it(box):
    box.reaches(box.run(gate()), "RUNNING")
    box.kill("daemon")
    marker = Home(box.home).stop_marker
    runner = Home(box.home).runner_lock.owner().pid
    os.kill(runner, signal.SIGSTOP)
    try:
        marker.unlink()
        assert run_cli(box, "daemon", "stop").stdout == "The daemon was not running.\n"
        assert marker.exists()
    finally:
        os.kill(runner, signal.SIGCONT)
