"""This module defines the phases of a task, and the one table of how it may move between them."""

from enum import IntEnum

from batch_backend.model.states import State


class Phase(IntEnum):
    """A `Phase` is where a task stands, in finer steps than the public `State`. The numbers are stored."""

    READY = 0
    BACKOFF = 1
    """It waits out a retry delay, or waits for the rest of its gang to stop."""
    STANDBY = 2
    """The runner has it, and starts it when a sibling ends. It holds no quota yet."""
    ASSIGNED = 3
    """It holds quota, but the runner has not yet reported that it began."""
    RUNNING = 4
    CANCELLING = 5
    HELD = 6
    SUCCEEDED = 7
    FAILED = 8
    CANCELLED = 9
    SKIPPED = 10
    BLOCKED = 11
    """It waits for the task that it follows, in the job of `after_each`."""
    PAUSED = 12
    """It was paused by itself while it waited. A task that is paused while it runs stays RUNNING."""

    @property
    def state(self) -> State:
        """Return the public state of a task in this phase."""
        return State.PENDING if self in _PENDING else State[self.name]


P = Phase
_PENDING = (P.READY, P.BACKOFF, P.STANDBY, P.BLOCKED, P.PAUSED)
UNFINISHED = (*_PENDING, P.ASSIGNED, P.RUNNING, P.CANCELLING, P.HELD)
UNSUCCESSFUL = (P.FAILED, P.CANCELLED, P.SKIPPED)
LIVE = (P.ASSIGNED, P.RUNNING, P.CANCELLING)
"""In these phases a task may have processes."""
WAITING = (P.READY, P.BACKOFF, P.HELD, P.BLOCKED, P.PAUSED)
"""In these phases a task is unfinished, and unknown to the runner."""

_AFTER_AN_ATTEMPT = {P.READY, P.BACKOFF, P.HELD, P.PAUSED, P.SUCCEEDED, P.FAILED, P.CANCELLED}

TRANSITIONS: dict[Phase, set[Phase]] = {
    P.READY: {P.STANDBY, P.ASSIGNED, P.HELD, P.CANCELLED, P.SKIPPED, P.FAILED, P.BLOCKED, P.PAUSED},
    P.BLOCKED: {P.READY, P.HELD, P.CANCELLED, P.SKIPPED, P.FAILED, P.PAUSED},
    P.PAUSED: {P.READY, P.BACKOFF, P.HELD, P.CANCELLED, P.SKIPPED, P.FAILED},
    P.BACKOFF: {P.READY, P.HELD, P.CANCELLED, P.FAILED, P.PAUSED},
    P.STANDBY: {P.ASSIGNED, P.CANCELLING, P.READY, P.HELD, P.PAUSED},
    P.ASSIGNED: {P.RUNNING, P.CANCELLING, *_AFTER_AN_ATTEMPT},
    P.RUNNING: {P.CANCELLING, *_AFTER_AN_ATTEMPT},
    P.CANCELLING: {P.CANCELLED, P.SUCCEEDED},
    P.HELD: {P.READY, P.CANCELLED, P.SKIPPED, P.FAILED},
    P.SUCCEEDED: {P.READY, P.HELD},  # a forced retry, or a gang, which reruns whole
    P.FAILED: {P.READY, P.HELD},
    P.CANCELLED: {P.READY, P.HELD},
    P.SKIPPED: {P.READY, P.HELD, P.BLOCKED, P.CANCELLED},
}


class InvalidTransition(Exception):
    """This error means that the scheduler tried a move which `TRANSITIONS` does not list."""
