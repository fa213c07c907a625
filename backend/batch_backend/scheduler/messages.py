"""This module defines the events that the scheduler receives and the decisions that it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, Reason, State
from batch_backend.model.steering import JobChange
from batch_backend.scheduler.entities import Attempt, AttemptResult, Decider, Job, Shortage, Task
from batch_backend.scheduler.phases import Phase


class Archive(Protocol):
    """An `Archive` has everything that earlier decisions stored. The scheduler only reads it."""

    def job(self, job_id: int) -> Job | None: ...
    def task(self, job_id: int, index: int) -> Task | None: ...
    def dependents(self, job_id: int) -> Sequence[int]:
        """Return the ids of the jobs that come after this one."""

    def line(self, dag: int) -> Sequence[int]:
        """Return the ids of the DAG's dormant nodes that wait only for their turn, by priority."""

    def earlier_runs(self, job_id: int) -> Sequence[tuple[int, int]]:
        """Return the last runs of the deleted job that this one follows task by task."""


class Capacity(NamedTuple):
    """A `Capacity` is what the machine could really supply at the moment of an event."""

    memory_mib: float
    free_disk_gb: Callable[[str], float | None]
    """This returns the free space in a folder, or None if the folder does not answer."""
    gpus: Sequence[str] = ()
    slots: int = 2**31
    """This is how many attempts the runner has file descriptors for."""
    halt: Reason | None = None
    """If this is set, it is why nothing at all may start."""
    total_memory_mib: float = math.inf
    """This is all the memory that the machine, or our control group, has."""


# Events from people, and from the node loader


class StoredNodes(NamedTuple):
    """`StoredNodes` are those of a new DAG or SUBDAG. They are in the archive already, all dormant."""

    first: int
    """Their ids run from this one on."""
    done: list[range]
    """These have succeeded from the start, as by a rescue file."""


class JobSubmitted(NamedTuple):
    """This event adds a job under the given id."""

    job: int
    spec: JobSpec
    held: bool = False
    nodes: StoredNodes | None = None
    """This is set for a DAG."""
    visible_gpus: list[str] | None = None


class Prepared(NamedTuple):
    """This event brings what a DAG's node waits for: its script's spec, or its own from its file."""

    node: int
    spec: JobSpec | None
    number: int = 0
    """This is the script's job id, or the try's cluster."""
    held: bool = False
    nodes: StoredNodes | None = None
    """This is set for a SUBDAG."""
    fault: str = ""
    """This says why there is no spec."""


class ActionRequested(NamedTuple):
    """This event asks for an action, such as a cancel, on a job or some of its tasks."""

    action: Action
    job: int
    tasks: Sequence[range] | None = None
    """None means the whole job."""
    force: bool = False
    """A retry also takes the tasks that succeeded, and runs them even if their outputs exist."""
    change: JobChange | None = None
    """An edit or a retry changes this in the job's spec."""


class EverythingPaused(NamedTuple):
    """This event pauses every job, and those to come. With `paused` false, it resumes all that is paused."""

    paused: bool


class LimitChanged(NamedTuple):
    """This event sets a quota's limit, or with None removes it."""

    name: str
    limit: float | None


# Events from the runner


class Began(NamedTuple):
    """This event says that an attempt has begun, or may have. It counts as a launch."""

    attempt: int
    time: float


class Spawned(NamedTuple):
    """This event names a process of an attempt, by its pid and start time."""

    attempt: int
    process: tuple[int, int | None]


class Resumed(NamedTuple):
    """This event says that an attempt was started again after it exited to save a checkpoint."""

    attempt: int


class Reconnected(NamedTuple):
    """This event says that a new daemon found the attempt still running."""

    attempt: int


class Ended(NamedTuple):
    """This event says that an attempt has no process left."""

    attempt: int
    time: float
    result: AttemptResult
    successor: int | None = None
    """This is the standby attempt that the runner started in its place."""


class Withdrawn(NamedTuple):
    """This event says that an attempt certainly never began, and never will."""

    attempt: int


class AwaitsOutput(NamedTuple):
    """This event says that an attempt cannot begin while another is writing one of its outputs."""

    attempt: int
    path: str


class OutputsFound(NamedTuple):
    """This event says that an attempt was not begun, because all that its task creates is there."""

    attempt: int
    successor: int | None = None
    """This is the standby attempt that the runner started in its place."""


AttemptEvent = Began | Spawned | Resumed | Reconnected | Ended | Withdrawn | AwaitsOutput | OutputsFound
Event = JobSubmitted | Prepared | ActionRequested | EverythingPaused | LimitChanged | AttemptEvent


# Orders for the runner


StartMode = Literal["now", "gang", "standby"]
"""Attempts start each by itself, all together, or each when a sibling ends."""
ControlOp = Literal["promote", "withdraw", "stop", "freeze", "thaw"]
"""`promote` starts a standby attempt now, `withdraw` asks for one back, and `stop` ends any attempt.

`freeze` and `thaw` are for any attempt too. One that is frozen before it has begun starts frozen.
"""


class NewAttempt(NamedTuple):
    """A `NewAttempt` is a new attempt, with the retries that its task has left."""

    attempt: Attempt
    retries_left: int


class StartOrder(NamedTuple):
    """This order hands new attempts of one job to the runner."""

    job: Job
    mode: StartMode
    attempts: list[NewAttempt]


class ControlOrder(NamedTuple):
    """This order acts on attempts that the runner already has, by their ids."""

    op: ControlOp
    attempts: list[int]


class TimeLimitOrder(NamedTuple):
    """This order gives attempts a new time limit, which counts from their starts. None is no limit."""

    attempts: list[int]
    seconds: float | None


Order = StartOrder | ControlOrder | TimeLimitOrder


# Explanations


class QuotaShortfall(NamedTuple):
    """A `QuotaShortfall` is a quota with too little room for a job. Its amounts are not millionths."""

    quota: str
    limit: float
    usage: float
    wanted: float
    reserved: float = 0
    """This much is kept free for another job."""


@dataclass(frozen=True, slots=True)
class Wait:
    """A `Wait` says why something is not running. Which fields are set depends on the reason."""

    reason: Reason
    shortfalls: Sequence[QuotaShortfall] = ()
    jobs: Sequence[int] = ()
    """These are the jobs that it comes after, or the one that has the reservation."""
    task: Task | None = None
    """This is the task that is held, or backing off."""
    shortage: Shortage | None = None
    until: float | None = None
    is_resuming: bool = False
    """What waits has been resumed, and stays frozen until the CPUs that it lent are free."""


# Notices, from which the history and HTCondor's event logs are written


class StateChanged(NamedTuple):
    """This notice says that a job has a new state."""

    job: Job
    old: State
    new: State


class ReasonChanged(NamedTuple):
    """This notice says that a job waits for a new reason or, with None, no longer waits."""

    job: Job
    wait: Wait | None


class StockedOut(NamedTuple):
    """This notice says that the machine could not supply a start. If that is `fatal`, the job fails."""

    job: Job
    shortage: Shortage
    fatal: bool


class TaskHeld(NamedTuple):
    """This notice says that a task was held, for the cause in `task.hold`."""

    job: Job
    task: Task


class Enqueued(NamedTuple):
    """This notice says that tasks enter the job's event log, as submitted."""

    job: Job
    tasks: range


class Moved(NamedTuple):
    """This notice says that tasks which are in the job's event log have changed phase."""

    job: Job
    tasks: range
    old: Phase
    new: Phase


class PostEnded(NamedTuple):
    """This notice says that a node's POST script has ended."""

    job: Job
    cluster: int | None
    returned: int


class TryEnded(NamedTuple):
    """This notice says that a node's try has failed, and whether the node is tried `again`."""

    job: Job
    number: int
    result: int
    decided_by: Decider
    again: bool


class DagEnded(NamedTuple):
    """This notice says that a DAG has ended, with the ids of the nodes that its rescue file lists."""

    job: Job
    done: list[int] | None
    """This is None if nothing is left to rescue."""
    failed: list[int]


Notice = (
    StateChanged | ReasonChanged | StockedOut | TaskHeld | Enqueued | Moved | PostEnded | TryEnded | DagEnded
)


# The result of a decision


class RunChange(NamedTuple):
    """A `RunChange` says that the run of a job's tasks from index `first` on has a new phase."""

    job: int
    first: int
    phase: Phase | None
    """This is None if no run starts there any more."""


@dataclass(slots=True)
class Effect:
    """An `Effect` is what a request did, or would do, in numbers of tasks."""

    stopped: int = 0
    """These tasks were under way, and are being stopped."""
    moved: int = 0
    """These tasks were cancelled before they started, or retried, held, released, paused or resumed."""
    applied: bool = False
    """The request changed something, if only the job's hold."""


@dataclass(slots=True)
class Decisions:
    """A `Decisions` holds everything that one call of `Scheduler.decide` changed.

    It must be stored in one transaction. Only then may its orders be sent, in the order given.
    """

    orders: list[Order] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    """There is one for each `ActionRequested` and `EverythingPaused`."""
    jobs: dict[int, Job] = field(default_factory=dict)
    edited: dict[int, Job] = field(default_factory=dict)
    """These jobs have a new spec."""
    dormant: dict[int, int | None] = field(default_factory=dict)
    """These nodes leave memory. Each has its priority if it waits only for its turn, and otherwise None."""
    swept: list[Job] = field(default_factory=list)
    """These jobs were paused or resumed along with everything."""
    runs: list[RunChange] = field(default_factory=list)
    tasks: dict[tuple[int, int], Task] = field(default_factory=dict)
    """These are the changed tasks, by job id and index."""
    attempts: dict[int, Attempt] = field(default_factory=dict)
    withdrawn: list[Attempt] = field(default_factory=list)
    failed: list[Attempt] = field(default_factory=list)
    """These are the last attempts of the tasks that are now FAILED."""
    cleared_failures: list[tuple[int, range]] = field(default_factory=list)
    """Each is a job's id, and tasks of it that are no longer FAILED."""
