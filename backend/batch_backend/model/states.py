"""The words of the public contract."""

from enum import StrEnum


class State(StrEnum):
    """Where a job or task stands. Jobs are QUEUED and SCHEDULED where tasks are PENDING and ASSIGNED."""

    QUEUED = "QUEUED"
    PENDING = "PENDING"
    SCHEDULED = "SCHEDULED"
    ASSIGNED = "ASSIGNED"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLING = "CANCELLING"
    CANCELLED = "CANCELLED"
    HELD = "HELD"
    SKIPPED = "SKIPPED"
    UNKNOWN = "UNKNOWN"

    @property
    def finished(self) -> bool:
        return self in FINISHED


FINISHED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN})
PROBLEMS = frozenset({State.FAILED, State.HELD, State.SKIPPED, State.UNKNOWN})


def satisfies(state: State, when: str) -> bool:
    """Return whether a job in `state` meets a dependency on its "success", its "failure" or "any" end."""
    wanted = {"success": State.SUCCEEDED, "failure": State.FAILED}.get(when, state)
    return state.finished and state == wanted


class Outcome(StrEnum):
    """How an attempt ended."""

    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    """The program said so, or ran out of time. Only this spends a retry."""
    CANCELLED = "CANCELLED"
    """We stopped it: a person asked, or another task failed."""
    HELD = "HELD"
    """It could not be started."""
    LOST = "LOST"
    """Its runner or the machine died."""


class EventType(StrEnum):
    STATUS_CHANGED = "STATUS_CHANGED"
    SCHEDULING_INFO = "SCHEDULING_INFO"
    OPERATIONAL_INFO = "OPERATIONAL_INFO"


class Reason(StrEnum):
    """Why a job or task is where it is."""

    QUOTA = "QUOTA"
    RESERVED = "RESERVED"
    NEVER_FITS = "NEVER_FITS"
    STOCKOUT = "STOCKOUT"
    DEPENDENCY = "DEPENDENCY"
    PARALLELISM = "PARALLELISM"
    BACKOFF = "BACKOFF"
    DISK_FULL = "DISK_FULL"
    RECOVERING = "RECOVERING"
    QUEUED = "QUEUED"
    """A remote engine says no more than that."""
    UNKNOWN = "UNKNOWN"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    HELD = "HELD"
    CANCELLING = "CANCELLING"
    CANCELLED = "CANCELLED"
    SKIPPED = "SKIPPED"
    FAILED = "FAILED"
    SUCCEEDED = "SUCCEEDED"


class Verdict(StrEnum):
    STARTS_NOW = "STARTS_NOW"
    WOULD_WAIT = "WOULD_WAIT"
    CANNOT_RUN = "CANNOT_RUN"


class Action(StrEnum):
    """What can be done to a job or some of its tasks."""

    CANCEL = "cancel"
    RETRY = "retry"
    HOLD = "hold"
    RELEASE = "release"
    DELETE = "delete"


class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"
    SYSTEM = "system"


class Level(StrEnum):
    """How bad a line of output is, judged from what it says."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {level: rank for rank, level in enumerate(Level)}

TIME_LIMIT_EXIT = 50005
"""Google Batch's exit code for a task or runnable that ran out of time."""
