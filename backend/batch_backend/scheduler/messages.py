"""What the scheduler is told, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, Reason, State
from batch_backend.scheduler.entities import Attempt, AttemptResult, Decider, Job, Shortage, Task
from batch_backend.scheduler.phases import Phase


class Archive(Protocol):
    """Everything that earlier decisions stored. The scheduler only reads it."""

    def job(self, job_id: int) -> Job | None: ...
    def task(self, job_id: int, index: int) -> Task | None: ...
    def dependents(self, job_id: int) -> Sequence[int]: ...


class Capacity(NamedTuple):
    """Capacity: what could really be supplied at the moment of an event."""

    memory_mib: float
    free_disk_gb: Callable[[str], float]
    """By folder."""
    gpus: Sequence[str] = ()
    slots: int = 2**31
    """How many attempts the runner has descriptors for."""
    halt: Reason | None = None
    """Why nothing at all may start."""


# Events


class JobSubmitted(NamedTuple):
    job: int
    spec: JobSpec
    held: bool = False
    nodes: Sequence[JobSpec] = ()
    """Of a DAG. They take the ids after its own."""


class Prepared(NamedTuple):
    """What a node waited for: its script's spec, or its own as its file now has it."""

    node: int
    spec: JobSpec | None
    number: int = 0
    """The script's job id, the try's cluster, or the id of a SUBDAG's first node."""
    held: bool = False
    nodes: Sequence[JobSpec] = ()
    fault: str = ""
    """Why there is no spec."""


class ActionRequested(NamedTuple):
    action: Action
    job: int
    tasks: Sequence[range] | None = None
    """None is the whole job."""


class LimitChanged(NamedTuple):
    name: str
    limit: float | None


class Began(NamedTuple):
    attempt: int
    time: float


class Spawned(NamedTuple):
    attempt: int
    process: tuple[int, int | None]


class Resumed(NamedTuple):
    attempt: int


class Reconnected(NamedTuple):
    attempt: int


class Ended(NamedTuple):
    attempt: int
    time: float
    result: AttemptResult
    successor: int | None = None


class Withdrawn(NamedTuple):
    """The attempt certainly never began, and never will."""

    attempt: int


AttemptEvent = Began | Spawned | Resumed | Reconnected | Ended | Withdrawn
Event = JobSubmitted | Prepared | ActionRequested | LimitChanged | AttemptEvent


# Orders for the runner


class StartOrder(NamedTuple):
    job: Job
    mode: Literal["now", "gang", "standby"]
    attempts: list[tuple[Attempt, int]]
    """Each with the retries that its task has left."""


class ControlOrder(NamedTuple):
    op: Literal["promote", "withdraw", "stop"]
    attempts: list[int]


# Explanations


class QuotaShortfall(NamedTuple):
    quota: str
    limit: float
    usage: float
    wanted: float
    reserved: float = 0
    """Kept free for another job."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Why something is not running. Which fields are set depends on the reason."""

    reason: Reason
    shortfalls: Sequence[QuotaShortfall] = ()
    jobs: Sequence[int] = ()
    """The jobs that it comes after, or the one that has the reservation."""
    task: Task | None = None
    """The task that is held, or backing off."""
    shortage: Shortage | None = None
    until: float | None = None


class StateChanged(NamedTuple):
    job: Job
    old: State
    new: State


class ReasonChanged(NamedTuple):
    job: Job
    wait: Wait | None


class StockedOut(NamedTuple):
    job: Job
    shortage: Shortage
    fatal: bool


class TaskHeld(NamedTuple):
    job: Job
    task: Task


class Enqueued(NamedTuple):
    job: Job
    tasks: range


class Moved(NamedTuple):
    job: Job
    tasks: range
    old: Phase
    new: Phase


class PostEnded(NamedTuple):
    job: Job
    cluster: int | None
    returned: int


class TryEnded(NamedTuple):
    """A node's try has failed."""

    job: Job
    number: int
    result: int
    decided_by: Decider
    again: bool


class DagEnded(NamedTuple):
    job: Job
    done: list[int] | None
    """None if nothing is left to rescue."""
    failed: list[int]


Notice = (
    StateChanged | ReasonChanged | StockedOut | TaskHeld | Enqueued | Moved | PostEnded | TryEnded | DagEnded
)


@dataclass(slots=True)
class Effect:
    """What a request did, or would do, in numbers of tasks."""

    stopped: int = 0
    moved: int = 0
    """Dropped, rerun, held or released, as the action has it."""
    applied: bool = False


@dataclass(slots=True)
class Decisions:
    """To be stored in one transaction. Only then may the orders be sent, in this order."""

    orders: list[StartOrder | ControlOrder] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    """One for each `ActionRequested`."""
    jobs: dict[int, Job] = field(default_factory=dict)
    runs: list[tuple[int, int, int | None]] = field(default_factory=list)
    """Job, first task, and phase or None for a run that is gone."""
    tasks: dict[tuple[int, int], Task] = field(default_factory=dict)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    withdrawn: list[Attempt] = field(default_factory=list)
    failed: list[Attempt] = field(default_factory=list)
    """Last attempts of the tasks that are now FAILED."""
    cleared_failures: list[tuple[int, range]] = field(default_factory=list)
    """Tasks that are FAILED no longer."""
