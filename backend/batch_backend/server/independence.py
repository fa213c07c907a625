"""This module rids the daemon of what it would inherit from the shell that happened to start it.

The runner, and through it every task, would inherit the same.
"""

import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

PROCESS_NAME = "batch-daemon"

_UNLIMITED = resource.RLIM_INFINITY
_USUAL_LIMITS = {
    resource.RLIMIT_CPU: _UNLIMITED,
    resource.RLIMIT_FSIZE: _UNLIMITED,
    resource.RLIMIT_DATA: _UNLIMITED,
    resource.RLIMIT_AS: _UNLIMITED,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_STACK: 8 * 2**20,
}
"""No limit is raised past these, as a task starts fastest if its submitter's limits are the runner's."""
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_MAX_CPUS = 8192


def _is_below(limit: int, other: int) -> bool:
    return limit != _UNLIMITED and (other == _UNLIMITED or limit < other)


def _raise_limit(kind: int, usual: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if not _is_below(soft, usual):
        return
    if not _is_below(hard, usual):
        resource.setrlimit(kind, (usual, hard))
        return
    resource.setrlimit(kind, (hard, hard))
    with suppress(ValueError, OSError):  # only a privileged process may raise a hard limit
        resource.setrlimit(kind, (usual, usual))


def become_independent() -> None:
    """Take a name of our own, and the usual limits, CPUs, niceness and signals, as far as that is allowed."""
    with suppress(OSError):  # only Linux has this file
        Path("/proc/self/comm").write_text(PROCESS_NAME)
    for kind, usual in _USUAL_LIMITS.items():
        _raise_limit(kind, usual)
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, range(_MAX_CPUS))  # the kernel keeps those that our control group has
    with suppress(OSError):  # only a privileged process may become less nice
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals().difference(_IGNORED_BY_PYTHON):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
