"""Runs one task of a submit file: sends its inputs, runs it with its streams, and fetches its outputs.

A process of its own, so that copying a large file stalls nothing else. It ends as the program did.
"""

import errno
import json
import os
import resource
import select
import signal
import sys
import time
from typing import NoReturn

from batch_backend.runner.protocol import SubmitFileRun
from batch_backend.runner.transfer import Held, Scratch

_LAST_WORDS = 1.0
"""How long processes that the program left behind may go on printing."""
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def _open(path: str | None, flags: int) -> int:
    try:
        return os.open(path or os.devnull, flags, 0o666)
    except OSError as error:
        raise Held(f"cannot open {path}: {error.strerror}") from None


def _why_not(program: str, error: OSError) -> str:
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
        raise Held(f"cannot execute {arguments[0]}: {_why_not(arguments[0], error)}") from None


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _attend(pid: int, alarm: int, copies: dict[int, tuple[int, int]]) -> tuple[int, str | None]:
    """Pass on what it prints, to the runner and to its files. Return its status, and any failure to write."""
    status: int | None = None
    deadline, trouble = 0.0, None
    while status is None or (copies and time.monotonic() < deadline):
        patience = None if status is None else max(0, deadline - time.monotonic())
        for ready in select.select([alarm, *copies], [], [], patience)[0]:
            data = os.read(ready, 2**16)
            if ready == alarm:
                if status is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    status, deadline = os.waitstatus_to_exitcode(ended[1]), time.monotonic() + _LAST_WORDS
            elif not data:
                del copies[ready]
            else:
                _write(copies[ready][0], data)
                try:
                    _write(copies[ready][1], data)
                except OSError as error:
                    trouble = error.strerror
    return status, trouble


def _run(launch: SubmitFileRun, arguments: list[str], environment: dict[str, str], scratch: Scratch) -> int:
    stops: list[int] = []
    resumed = scratch.prepare()
    os.chdir(scratch.path if launch["transfer"] else launch["folder"])
    # Appending lets output and error, or several tasks, share a file.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if resumed else os.O_TRUNC)
    stdin = _open(launch["stdin"], os.O_RDONLY)
    files = [_open(launch["stdout"], flags), _open(launch["stderr"], flags)]
    alarm, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in _STOPS:  # the program is in our group, so it gets these too
        signal.signal(number, lambda number, _: stops.append(number))
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    pid = _spawn(arguments, environment, [stdin, *writers])
    if stops:
        os.kill(pid, stops[0])
    for writer in writers:
        os.close(writer)
    status, trouble = _attend(pid, alarm, dict(zip(readers, enumerate(files, 1), strict=True)))
    if status == launch["checkpoint_exit"] or (stops and status and resumed):
        scratch.keep()
    elif not (stops and status):
        scratch.fetch(status)
        if trouble:
            raise Held(f"output could not be written to its file: {trouble}", status)
    return status


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    with open(sys.argv[2]) as file:
        launch, arguments, environment = json.load(file)
    os.unlink(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    scratch = Scratch(launch)
    try:
        status = _run(launch, arguments, environment, scratch)
    except (Held, OSError, ValueError) as error:
        held = error if isinstance(error, Held) else Held(f"it could not be started: {error}")
        with open(f"{scratch.path}.held", "w") as file:
            json.dump([held.status, held.reason], file)
        status = 1
    finally:
        scratch.clear()
    _end_as(status)
