"""`python -m batch_backend.server HOME [--cancel-all]` sees that a daemon serves HOME, and then exits.

The exit status is 0 when one is answering, whoever started it. Otherwise the reason is on stdout.
"""

import gc
import logging
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from batch_backend.home import Home, Lock, Tenancy
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.server.diagnostics import FoldRepeats
from batch_backend.server.independence import become_independent

_LOCK_TIMEOUT = 60.0
_SIGNING_TIMEOUT = 1.0
_MAX_DIAGNOSTICS_BYTES = 2**20


def _answers(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(address) == 0


def _check_host(home: Home, lock: Lock) -> None:
    """Raise if the lock is held on another host, which shares the home over a network file system."""
    owner = lock.owner()
    if owner and owner.host != socket.gethostname() and lock.is_held():
        raise Unreachable(
            f"{home.path} is in use on the host {owner.host}. Run batch-tui there, "
            "or give this host a folder of its own with BATCH_TUI_HOME."
        )


def _try_to_occupy(home: Home) -> Tenancy | None:
    """Take the folder and then the lock file, or neither."""
    folder = home.occupy()
    if folder is None:
        return None
    lock = home.daemon_lock.acquire()
    if lock is None:
        os.close(folder)
        return None
    return Tenancy(folder=folder, lock=lock)


def _occupy(home: Home) -> Tenancy | None:
    """Take the home, or return None if another daemon answers. Wait for one that starts or stops."""
    began = time.monotonic()
    while (tenancy := _try_to_occupy(home)) is None:
        if _answers(home.daemon_socket):
            return None
        if time.monotonic() - began > _SIGNING_TIMEOUT:  # by now a new owner has signed
            _check_host(home, home.daemon_lock)
        if time.monotonic() - began > _LOCK_TIMEOUT:
            raise Unreachable(f"a daemon holds {home.daemon_lock.path} but does not answer")
        time.sleep(0.02)
    _check_host(home, home.runner_lock)
    return tenancy


def _detach(home: Home) -> None:
    """Leave the caller's session and folder, and send all output to the diagnostics file."""
    os.setsid()
    os.chdir("/")
    os.umask(0o077)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    if home.diagnostics.exists() and home.diagnostics.stat().st_size > _MAX_DIAGNOSTICS_BYTES:
        flags |= os.O_TRUNC
    log = os.open(home.diagnostics, flags, 0o600)
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
        os.dup2(source, target)
    handler = logging.StreamHandler()
    handler.addFilter(FoldRepeats())
    line_format = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    logging.basicConfig(level=logging.WARNING, format=line_format, handlers=[handler])


def _run_daemon(home: Home, tenancy: Tenancy, pipe: int) -> NoReturn:
    """Be the daemon. The parent reads the pipe: one digit, which is its exit status, and then a message."""

    def report(status: int, message: str = "") -> None:
        nonlocal pipe
        with suppress(OSError):  # whoever started us may be gone
            os.write(pipe, f"{status}{message}".encode(errors="replace"))
        with suppress(OSError):
            os.close(pipe)
        pipe = -1

    try:
        become_independent()
        _detach(home)
        Lock.sign(tenancy.lock)
        gc.disable()  # until `serve` has loaded everything, little of which is garbage
        import asyncio

        from batch_backend.server.daemon import serve

        asyncio.run(serve(home, tenancy, "--cancel-all" in sys.argv[2:], lambda: report(0)))
    except BatchError as error:
        report(error.exit_status, str(error))
        os._exit(1)  # with the error alive, so that a refused database is never closed
    except BaseException as error:
        logging.exception("the daemon failed")
        report(Unreachable.exit_status, f"the daemon could not start: {error}. See {home.diagnostics}")
        os._exit(1)
    os._exit(0)


def main() -> int:
    home = Home(Path(sys.argv[1]))
    try:
        tenancy = _occupy(home)
    except (BatchError, OSError) as error:
        print(error)
        return Unreachable.exit_status
    if tenancy is None:
        return 0
    read_end, write_end = os.pipe()
    if os.fork() == 0:
        _run_daemon(home, tenancy, write_end)
    os.close(write_end)
    os.close(tenancy.lock)
    os.close(tenancy.folder)
    with open(read_end, errors="replace") as pipe:
        report = pipe.read()
    if not report:
        print(f"the daemon died as it started. See {home.diagnostics}")
        return 1
    print(report[1:])
    return int(report[0])


if __name__ == "__main__":
    sys.exit(main())
