"""This module lets a client look at, and end, a daemon or a runner that does not answer.

It imports psutil only then, as that would slow the start of every command.
"""

import os
import socket
from contextlib import suppress

from batch_backend.home import Lock


def is_suspended(pid: int) -> bool:
    """Return whether a signal such as SIGSTOP, or a debugger, has stopped the process."""
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def kill_owner(lock: Lock) -> None:
    """Kill the process that signed the lock, if it is on this host and really has the lock's file open."""
    import psutil

    owner = lock.owner()
    if owner and owner.host == socket.gethostname():
        with suppress(psutil.Error):
            process = psutil.Process(owner.pid)
            if os.path.realpath(lock.path) in [file.path for file in process.open_files()]:
                process.kill()
