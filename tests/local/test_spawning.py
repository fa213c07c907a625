"""A task starts alike on every build of Python, and whatever signals the daemon's starter had set aside."""

import signal
import subprocess

import pytest

from batch_backend.runner.processes import StartTimes, start_time

WITHOUT_SETSID = """
import os

real = os.posix_spawn

def posix_spawn(*arguments, **options):
    if options.get("setsid"):
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
    return real(*arguments, **options)

os.posix_spawn = posix_spawn
"""


def reset_signals():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def set_signals_aside():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])


@pytest.mark.parametrize("build", ["", WITHOUT_SETSID], ids=["distribution", "conda"])
def test_a_task_has_its_own_session_clean_signals_and_its_true_exit_code(box, build):
    (box.folder / "sitecustomize.py").write_text(build)
    environment = box.environment | {"PYTHONPATH": str(box.folder)}
    box.cli("daemon", "start", prepare=False, env=environment, preexec_fn=set_signals_aside)

    def printed(*command):
        return box.output(box.cli("run", "--wait", "--", *command, preexec_fn=reset_signals).stdout.strip())

    status = dict(line.split(":", 1) for line in printed("cat", "/proc/self/status").splitlines())
    assert status["NSsid"] == status["NSpid"]
    standard_signals = 2**31 - 1
    assert [int(status[name], 16) & standard_signals for name in ("SigIgn", "SigBlk")] == [0, 0]
    assert printed("ls", "/proc/self/fd").split() == ["0", "1", "2", "3"]

    (box.folder / "plain").write_text("echo no first line")
    (box.folder / "plain").chmod(0o755)
    assert printed("./plain") == "no first line\n"

    job = box.ends(box.run("exit $BATCH_TASK_INDEX", task_count=20), "FAILED")
    assert [task["exitCode"] for task in box.json("tasks", job.id)] == list(range(20))


def test_a_start_time_from_the_clock_is_the_one_that_the_kernel_gives():
    start_times = StartTimes()
    for _ in range(200):
        with subprocess.Popen(["true"]) as child:  # until it is reaped, the kernel still has it
            assert start_times.of_new_child(child.pid) == start_time(child.pid)
