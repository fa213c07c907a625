"""This module identifies, signals and reaps processes."""

import ctypes
import os
import resource
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_SESSIONS_FRESH_FOR = 0.05
_START_TIME_FIELD = 19
_OOM_SCORE_OF_TASKS = 100
"""The kernel takes a task to be larger than the runner by this many thousandths of all memory."""
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGES_PER_MIB = 2**20 // resource.getpagesize()
_MAXRSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10

DESCRIPTORS_PER_ATTEMPT = 8
SPARE_DESCRIPTORS = 64


class Exit(NamedTuple):
    """This is a child that has been reaped, with what it used."""

    pid: int
    session: int | None
    status: int
    """The exit code, or minus the signal."""
    cpu_seconds: float
    peak_memory_mib: float


class Status(NamedTuple):
    """This is what /proc/PID/stat says about a live process."""

    state: bytes
    """This is one letter, such as T if a signal has stopped it, or Z for a zombie."""
    parent: int
    session: int
    start_time: int
    faults: int
    cpu_seconds: float
    """This includes the children that it has waited for."""
    virtual_bytes: int
    resident_mib: float


def _read(path: str) -> bytes:
    """Return the start of a file of /proc."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1024)
    finally:
        os.close(descriptor)


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    except OSError:
        return []


def start_time(pid: int) -> int | None:
    """Return when the process began, in ticks since boot. This tells it from a later one with its pid."""
    fields = _stat(pid)
    return int(fields[_START_TIME_FIELD]) if fields else None


class StartTimes:
    """This gives the `start_time` of each new child, where it can without /proc, which waits for an exec.

    A child that was spawned between two readings of the clock in the same tick began in that tick.
    """

    def __init__(self) -> None:
        self._last_tick = -1
        self._clock_agrees = False
        """Whether /proc has been seen to count as the clock does. In some sandboxes it does not."""

    def of_new_child(self, pid: int) -> int | None:
        """Return the start time of a child that was spawned since the last call."""
        if sys.platform != "linux":
            return start_time(pid)
        tick = time.clock_gettime_ns(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND // 10**9
        is_same_tick = tick == self._last_tick
        self._last_tick = tick
        if is_same_tick and self._clock_agrees:
            return tick
        began = start_time(pid)
        if is_same_tick:
            self._clock_agrees = began == tick
        return began


def read_status(pid: int) -> Status | None:
    """Return the status of the process, or None if it is gone."""
    if not (fields := _stat(pid)):
        return None
    return Status(
        state=fields[0],
        parent=int(fields[1]),
        session=int(fields[3]),
        start_time=int(fields[_START_TIME_FIELD]),
        faults=int(fields[7]) + int(fields[9]),
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        virtual_bytes=int(fields[20]),
        resident_mib=int(fields[21]) / _PAGES_PER_MIB,
    )


def anonymous_mib(pid: int) -> float:
    """Return the process's resident memory that no file or shared segment backs, or 0 if it is gone."""
    try:
        _, resident, backed, *_ = _read(f"/proc/{pid}/statm").split()
    except (OSError, ValueError):
        return 0.0
    return (int(resident) - int(backed)) / _PAGES_PER_MIB


def proportional_mib(pid: int) -> float | None:
    """Return the process's resident memory, with each page divided among those that share it.

    Return None if the kernel will not say, as for another user's process or before Linux 4.14.
    """
    try:
        return int(_read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split(None, 1)[0]) / 1024
    except (ProcessLookupError, IndexError):  # it has exited
        return 0.0
    except OSError:
        return None if os.path.exists(f"/proc/{pid}") else 0.0


def arguments_of_parent(pid: int) -> bytes:
    """Return the command line of the process's parent, or nothing if it cannot be read."""
    if status := read_status(pid):
        with suppress(OSError), open(f"/proc/{status.parent}/cmdline", "rb") as file:
            return file.read()
    return b""


def adopt_orphans() -> None:
    """Become the parent of orphaned grandchildren, to count their CPU time and to reap them at once."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reset_signals() -> None:
    """Undo any signal that the daemon's first shell ignored or blocked, as tasks would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def leave_the_runner(outputs: tuple[int, int], keep: int) -> None:
    """Give a forked child its own session, default signals, these outputs and no other descriptor but one."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for target, pipe in enumerate(outputs, 1):
        os.dup2(pipe, target)
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))


class OomScore:
    """Children that start inside this context are the out-of-memory killer's choice before the runner.

    Lowering the runner's score would take privilege. Raising it for a moment, for them to inherit, does not.
    """

    def __init__(self) -> None:
        self._file: int | None = None
        with suppress(OSError):
            self._own = int(_read("/proc/self/oom_score_adj"))
            self._file = os.open("/proc/self/oom_score_adj", os.O_WRONLY)

    def __enter__(self) -> None:
        self._set(_OOM_SCORE_OF_TASKS)

    def __exit__(self, *_: object) -> None:
        self._set(0)

    def _set(self, above_own: int) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.write(self._file, b"%d" % min(1000, self._own + above_own))


class FileLimit:
    """This keeps the runner's limit on open files as it was, but for as long as many attempts need more.

    Tasks start fastest while the runner's limits are those of an ordinary shell.
    """

    def __init__(self) -> None:
        self._usual, self._hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._soft = self._usual

    def fit(self, attempts: int) -> bool:
        """Make room for so many attempts, and return whether the limit changed."""
        needed = attempts * DESCRIPTORS_PER_ATTEMPT + SPARE_DESCRIPTORS
        wanted = self._usual if attempts == 1 else self._soft
        if 0 <= wanted < needed:
            wanted = 2 * needed if self._hard == resource.RLIM_INFINITY else min(2 * needed, self._hard)
        if wanted == self._soft:
            return False
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, self._hard))
        self._soft = wanted
        return True


def reap(is_leader: Callable[[int], bool]) -> Iterator[Exit]:
    """Collect every child that has exited."""
    with suppress(ChildProcessError):
        while exited := _next_exited(is_leader):
            pid, session, status, usage = exited
            yield Exit(
                pid=pid,
                session=session,
                status=os.waitstatus_to_exitcode(status),
                cpu_seconds=usage.ru_utime + usage.ru_stime,
                peak_memory_mib=usage.ru_maxrss / _MAXRSS_PER_MIB,
            )


def _next_exited(
    is_leader: Callable[[int], bool],
) -> tuple[int, int | None, int, resource.struct_rusage] | None:
    """Reap one child, and return its pid, its session, its status and its usage."""
    if not hasattr(os, "waitid"):  # macOS before Python 3.13, where no orphan comes to us anyway
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        return (pid, pid, status, usage) if pid else None
    # Look before reaping, as only a zombie can still be asked which session it was in.
    if not (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        return None
    pid = child.si_pid
    session = pid if is_leader(pid) else _session_of(pid)
    _, status, usage = os.wait4(pid, 0)
    return pid, session, status, usage


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def signal_group(group: int, number: int) -> bool:
    """Signal the group, and return whether it has a member that we may signal. Signal 0 only asks."""
    try:
        os.killpg(group, number)
        if number == signal.SIGTERM:
            os.killpg(group, signal.SIGCONT)  # a stopped process would never see the TERM
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Sessions:
    """This finds the process groups that programs such as `timeout` and `setsid` make under a task.

    A session counts as under it only while a parent there lives, so a true daemon is left alone.
    """

    def __init__(self) -> None:
        self._groups: dict[int, set[int]] = {}
        self._children: dict[int | None, set[int]] = {}
        self._scanned = -1.0

    def groups_in(self, session: int) -> set[int]:
        """Return the process groups of the session, and of every session under it."""
        # One scan serves all the tasks of a mass cancel.
        if time.monotonic() - self._scanned > _SESSIONS_FRESH_FOR:
            self._scan()
        sessions = [session]
        for member in sessions:  # the list grows while it is walked
            sessions += self._children.get(member, set()).difference(sessions)
        return {group for member in sessions for group in self._groups.get(member, ())}

    def _scan(self) -> None:
        self._groups = defaultdict(set)
        self._children = defaultdict(set)
        names = os.listdir("/proc") if os.path.isdir("/proc") else []
        for name in names:
            if name.isdigit() and (fields := _stat(int(name))):
                parent, group, session = map(int, fields[1:4])
                self._groups[session].add(group)
                if session == int(name) and parent:
                    self._children[_session_of(parent)].add(session)
        self._scanned = time.monotonic()
