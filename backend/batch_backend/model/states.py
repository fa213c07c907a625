"""This module defines the states, reasons, actions and orders of rows that every engine and client shares."""

from enum import StrEnum
from typing import Literal

JobOrder = Literal["newest", "oldest", "name", "state", "longest"]
TaskOrder = Literal["index", "state", "slowest", "cpu", "memory"]
"""By `cpu` or `memory`, the running tasks that use most come first."""


class State(StrEnum):
    """A `State` is where a job or a task stands.

    Two states have two names: a job is QUEUED or SCHEDULED where a task is PENDING or ASSIGNED.
    """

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

    @property
    def for_task(self) -> "State":
        """Return this state by the name that it has for a task."""
        return _TASK_STATE_OF_JOB.get(self, self)

    @property
    def for_job(self) -> "State":
        """Return this state by the name that it has for a job."""
        return _JOB_STATE_OF_TASK.get(self, self)


_TASK_STATE_OF_JOB = {State.QUEUED: State.PENDING, State.SCHEDULED: State.ASSIGNED}
_JOB_STATE_OF_TASK = {task: job for job, task in _TASK_STATE_OF_JOB.items()}

FINISHED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN})
PROBLEMS = frozenset({State.FAILED, State.HELD, State.SKIPPED, State.UNKNOWN})

JOBS_BY_URGENCY = (
    State.RUNNING,
    State.CANCELLING,
    State.SCHEDULED,
    State.HELD,
    State.QUEUED,
    State.FAILED,
    State.UNKNOWN,
    State.SKIPPED,
    State.CANCELLED,
    State.SUCCEEDED,
)
"""Jobs sorted by state come in this order. Unfinished ones lead, as old failures pile up in the list."""

TASKS_BY_URGENCY = (
    State.FAILED,
    State.UNKNOWN,
    State.HELD,
    State.CANCELLING,
    State.RUNNING,
    State.ASSIGNED,
    State.PENDING,
    State.SKIPPED,
    State.CANCELLED,
    State.SUCCEEDED,
)
"""The tasks of a job, sorted by state, come in this order. Those that need a person lead."""


def satisfies(state: State, when: str) -> bool:
    """Return whether a job in `state` meets a dependency on its "success", its "failure" or "any" end."""
    wanted = {"success": State.SUCCEEDED, "failure": State.FAILED}.get(when, state)
    return state.finished and state == wanted


class Outcome(StrEnum):
    """An `Outcome` is how an attempt ended."""

    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    """The program reported a failure, or ran out of time. Only this outcome uses up a retry."""
    CANCELLED = "CANCELLED"
    """We stopped it: a person asked, or another task failed."""
    HELD = "HELD"
    """It could not be started."""
    LOST = "LOST"
    """Its runner or the machine died."""


class EventType(StrEnum):
    """An `EventType` is the kind of an event in the history of a job. The names are Google Batch's."""

    STATUS_CHANGED = "STATUS_CHANGED"
    SCHEDULING_INFO = "SCHEDULING_INFO"
    OPERATIONAL_INFO = "OPERATIONAL_INFO"


class Reason(StrEnum):
    """A `Reason` is why a job or a task is in its state."""

    QUOTA = "QUOTA"
    RESERVED = "RESERVED"
    NEVER_FITS = "NEVER_FITS"
    STOCKOUT = "STOCKOUT"
    DEPENDENCY = "DEPENDENCY"
    PARALLELISM = "PARALLELISM"
    BACKOFF = "BACKOFF"
    NOT_BEFORE = "NOT_BEFORE"
    PAUSED = "PAUSED"
    DISK_FULL = "DISK_FULL"
    RECOVERING = "RECOVERING"
    RUNNER_SILENT = "RUNNER_SILENT"
    """Its attempts are with a runner that does not answer."""
    QUEUED = "QUEUED"
    """A remote engine has queued it, and gives no closer reason."""
    UNKNOWN = "UNKNOWN"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    HELD = "HELD"
    CANCELLING = "CANCELLING"
    CANCELLED = "CANCELLED"
    SKIPPED = "SKIPPED"
    FAILED = "FAILED"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    """It failed, and there is evidence that it ran out of memory."""
    STALLED = "STALLED"
    """It failed because it was stopped for using no CPU and printing nothing."""
    SUCCEEDED = "SUCCEEDED"


class Flag(StrEnum):
    """A `Flag` marks a running task that may need a person's attention."""

    SILENT = "SILENT"
    SLOW = "SLOW"
    """It has run far longer than its siblings did."""
    OVER_MEMORY = "OVER_MEMORY"
    """It uses more memory than it asked for."""
    BLOCKED = "BLOCKED"
    """It waits for a path that does not answer, or has stopped itself."""


class Verdict(StrEnum):
    """A `Verdict` is what a dry run expects to become of a job."""

    STARTS_NOW = "STARTS_NOW"
    WOULD_WAIT = "WOULD_WAIT"
    CANNOT_RUN = "CANNOT_RUN"


class Action(StrEnum):
    """An `Action` is something that can be done to a job, or to some of its tasks."""

    CANCEL = "cancel"
    RETRY = "retry"
    HOLD = "hold"
    RELEASE = "release"
    DELETE = "delete"
    EDIT = "edit"
    PAUSE = "pause"
    RESUME = "resume"


class Stream(StrEnum):
    """A `Stream` is one part of an attempt's log. The engine, not the task, writes SYSTEM."""

    STDOUT = "stdout"
    STDERR = "stderr"
    SYSTEM = "system"


class Level(StrEnum):
    """A `Level` is how severe a line of output is, judged from its text."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        """Return a number that rises with severity."""
        return _RANKS[self]


_RANKS = {level: rank for rank, level in enumerate(Level)}

TIME_LIMIT_EXIT = 50005
"""This is Google Batch's exit code for a task or runnable that ran out of time."""
