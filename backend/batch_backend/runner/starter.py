"""The starter runs one task of a submit file: it copies inputs in, runs the program and copies outputs back.

It is a process of its own, so that copying a large file stalls nothing else. It exits as the program did.
An older runner that is still alive calls `main` in these files, so its arguments must not change.
"""

import errno
import json
import os
import resource
import select
import signal
import sys
import time
from typing import NamedTuple, NoReturn

from batch_backend.runner.protocol import SubmitFileRun
from batch_backend.runner.transfer import Held, Scratch

_LINGER = 1.0
"""How long processes that the program left behind may go on printing."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class _Destinations(NamedTuple):
    """A stream of the program goes to these two descriptors: the runner's pipe and the user's file."""

    runner: int
    file: int


def _open(path: str | None, flags: int) -> int:
    try:
        return os.open(path or os.devnull, flags, 0o666)
    except OSError as error:
        raise Held("cannot-open", f"cannot open {path}: {error.strerror}") from None


def _why_not_executable(program: str, error: OSError) -> str:
    if error.errno == errno.ENOEXEC:
        return "it has no #! line"
    if error.errno == errno.ENOENT and os.path.exists(program):
        return "the interpreter on its #! line is missing, or the line ends in CRLF"
    if error.errno == errno.EACCES and os.path.isfile(program):
        return "it is not executable (chmod +x)"
    return str(error.strerror)


def _spawn(arguments: list[str], environment: dict[str, str], streams: list[int]) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    try:
        reset = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawn(arguments[0], arguments, environment, file_actions=actions, setsigdef=reset)
    except OSError as error:
        raise Held(
            "cannot-execute", f"cannot execute {arguments[0]}: {_why_not_executable(arguments[0], error)}"
        ) from None


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _copy_output(pid: int, wakeup: int, copies: dict[int, _Destinations]) -> tuple[int, str | None]:
    """Copy each pipe to its destinations until the program has exited.

    Return the program's status, and the last error in writing one of its files.
    """
    status: int | None = None
    deadline = 0.0
    write_error = None
    while status is None or (copies and time.monotonic() < deadline):
        timeout = None if status is None else max(0, deadline - time.monotonic())
        readable, _, _ = select.select([wakeup, *copies], [], [], timeout)
        for pipe in readable:
            data = os.read(pipe, 2**16)
            if pipe == wakeup:
                if status is None:
                    status = _status_if_exited(pid)
                    deadline = time.monotonic() + _LINGER
            elif not data:
                del copies[pipe]
            else:
                _write(copies[pipe].runner, data)
                try:
                    _write(copies[pipe].file, data)
                except OSError as error:
                    write_error = error.strerror
    return status, write_error


def _status_if_exited(pid: int) -> int | None:
    reaped, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if reaped else None


def _run_task(run: SubmitFileRun, arguments: list[str], environment: dict[str, str], scratch: Scratch) -> int:
    stop_signals: list[int] = []
    resumed = scratch.prepare()
    os.chdir(scratch.path if run["transfer"] else run["folder"])
    # Appending lets output and error, or several tasks, share a file.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    if not resumed:
        flags |= os.O_TRUNC
    stdin = _open(run["stdin"], os.O_RDONLY)
    stdout = _Destinations(runner=1, file=_open(run["stdout"], flags))
    stderr = _Destinations(runner=2, file=_open(run["stderr"], flags))
    wakeup, wakeup_sink = os.pipe()
    os.set_blocking(wakeup_sink, False)
    signal.set_wakeup_fd(wakeup_sink, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in _STOP_SIGNALS:  # the program is in our group, so it gets these too
        signal.signal(number, lambda number, _: stop_signals.append(number))
    stdout_reader, stdout_writer = os.pipe()
    stderr_reader, stderr_writer = os.pipe()
    pid = _spawn(arguments, environment, [stdin, stdout_writer, stderr_writer])
    if stop_signals:
        os.kill(pid, stop_signals[0])
    os.close(stdout_writer)
    os.close(stderr_writer)
    status, write_error = _copy_output(pid, wakeup, {stdout_reader: stdout, stderr_reader: stderr})
    was_stopped = bool(stop_signals) and status != 0
    if status == run["checkpoint_exit"] or (was_stopped and resumed):
        scratch.keep()
    elif not was_stopped:
        scratch.fetch(status)
        if write_error:
            raise Held("output-transfer", f"output could not be written to its file: {write_error}", status)
    return status


def _exit_with(status: int) -> NoReturn:
    """Exit with the program's code, or die of the signal that it died of."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    with open(sys.argv[2]) as file:
        run, arguments, environment = json.load(file)
    os.unlink(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    scratch = Scratch(run)
    try:
        status = _run_task(run, arguments, environment, scratch)
    except (Held, OSError, ValueError) as error:
        held = error if isinstance(error, Held) else Held(None, f"it could not be started: {error}")
        with open(f"{scratch.path}.held", "w") as file:
            code = [held.code] if "--with-code" in sys.argv[3:] else []  # a 0.1.0 runner takes just two
            json.dump([held.status, held.reason, *code], file)
        status = 1
    finally:
        scratch.clear()
    _exit_with(status)
