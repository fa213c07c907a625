"""This module reads and sets what a process inherits besides its variables, its folder and its umask.

A client reads these attributes at submit, and the runner gives them to each task. So it uses only the
standard library.
"""

import os
import resource
import signal
from contextlib import suppress
from typing import TypedDict

_LIMITS = {
    name.removeprefix("RLIMIT_"): getattr(resource, name)
    for name in dir(resource)
    if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"  # an old name of NOFILE
}
_PASSED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
"""Python hides what became of PIPE and XFSZ, TERM is how a task is stopped, and a task has no terminal."""


class Attributes(TypedDict):
    """These are the attributes of a process."""

    limits: dict[str, tuple[int, int]]
    """Each is a soft and a hard limit, by its name without `RLIMIT_`. No limit is -1."""
    niceness: int
    cpus: list[int]
    """It may run on these. The list is empty where the system has no affinity."""
    ignored_signals: list[str]


def _own_limits() -> dict[str, tuple[int, int]]:
    return {name: resource.getrlimit(number) for name, number in _LIMITS.items()}


def own_attributes() -> Attributes:
    return Attributes(
        limits=_own_limits(),
        niceness=os.getpriority(os.PRIO_PROCESS, 0),
        cpus=sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
        ignored_signals=[
            name for name in _PASSED_SIGNALS if signal.getsignal(signal.Signals[name]) == signal.SIG_IGN
        ],
    )


def ignored_signals(attributes: Attributes) -> list[signal.Signals]:
    return [signal.Signals[name] for name in _PASSED_SIGNALS if name in attributes["ignored_signals"]]


def _is_above(limit: int, ceiling: int) -> bool:
    return ceiling != resource.RLIM_INFINITY and (limit == resource.RLIM_INFINITY or limit > ceiling)


def differ(wanted: Attributes) -> bool:
    """Return whether this process has other limits, niceness or CPUs than these."""
    own = own_attributes()
    limits = {name: tuple(pair) for name, pair in wanted["limits"].items()}
    return limits != own["limits"] or wanted["niceness"] != own["niceness"] or wanted["cpus"] != own["cpus"]


def out_of_reach(wanted: Attributes) -> list[str]:
    """Return what a child of this process would get in place of each attribute that takes privilege."""
    own = own_attributes()
    missed = [
        f"a {name} limit of {hard:,}"
        for name, (_, hard) in own["limits"].items()
        if name in wanted["limits"] and _is_above(wanted["limits"][name][0], hard)
    ]
    if wanted["niceness"] < own["niceness"] and os.geteuid():
        missed.append(f"a niceness of {own['niceness']}")
    return missed


def adopt(wanted: Attributes) -> None:
    """Give this process the attributes, or the nearest that it may have."""
    for number in ignored_signals(wanted):
        signal.signal(number, signal.SIG_IGN)
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, wanted["niceness"])
    if wanted["cpus"]:
        with suppress(OSError):  # none of them is in our cpuset
            os.sched_setaffinity(0, wanted["cpus"])
    for name, (_, own_hard) in _own_limits().items():
        if name in wanted["limits"]:
            soft, hard = wanted["limits"][name]
            try:
                resource.setrlimit(_LIMITS[name], (soft, hard))
            except (ValueError, OSError):
                resource.setrlimit(_LIMITS[name], (own_hard if _is_above(soft, own_hard) else soft, own_hard))
