"""Jobs, tasks and attempts as the scheduler holds them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.scheduler.task_phases import TaskPhases

ONE = 1_000_000
"""Amounts are whole millionths, so that thirds of a CPU add up and cancel exactly."""

Amounts = dict[str, int]


def millionths(amount: float) -> int:
    return max(round(amount * ONE), 1 if amount else 0)


class Shortage(NamedTuple):
    """Something that quota allows and the machine cannot supply."""

    resource: Literal["memory", "disk", "gpu", "slots"]
    wanted: float
    available: float


class Hold(NamedTuple):
    """Why a task was held, other than at a person's request."""

    kind: Literal["launch-limit", "lost-too-often", "cannot-start", "no-output"]
    detail: str = ""


class GangFailure(NamedTuple):
    """The first thing to go wrong in a gang's attempt. It decides for all members."""

    task: int
    then: Literal["retry", "again", "fail"]
    """`again` spends no retry: the member was lost, or never began."""


@dataclass(slots=True)
class AttemptResult:
    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None
    detail: str | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    log_bytes: int = 0


@dataclass(slots=True)
class Attempt:
    id: int
    job: int
    task: int
    index: int
    granted: float
    needs: Amounts | None = None
    """What it holds. None while it is on standby."""
    gpus: tuple[str, ...] = ()
    began: float | None = None
    ended: float | None = None
    processes: list[tuple[int, int | None]] = field(default_factory=list)
    recalled: bool = False
    """The runner has been asked to give back this standby attempt. It may start all the same."""
    held: bool = False
    """If it does come back unstarted, its task is to be held."""
    stopping: bool = False
    result: AttemptResult | None = None


@dataclass(slots=True)
class Task:
    """Exists only for a task that something has happened to."""

    index: int
    attempts: int = 0
    failures: int = 0
    """Retries spent since it was submitted, or last retried by hand."""
    lost_in_a_row: int = 0
    launch_allowance: int = 0
    """Replaces the job's launch limit once a person has released the task past it."""
    not_before: float | None = None
    hold: Hold | None = None
    dispatches: int = 0
    launches: int = 0
    exceptions: int = 0
    reconnects: int = 0
    checkpoint_resumes: int = 0

    @property
    def open(self) -> bool:
        """Whether it carries anything that a cancel or release must reset."""
        return bool(self.failures or self.lost_in_a_row or self.hold or self.not_before)


Stage = Literal["waiting", "pre", "reading", "job", "post", "ended"]
Decider = Literal["pre", "job", "post", "pre-skip", "noop", "done"]


@dataclass(slots=True)
class NodeProgress:
    """Where a DAG's node stands. Its tasks say so only at the `job` stage."""

    dag: int
    index: int
    stage: Stage = "waiting"
    admitted: bool = False
    """It has had its turn under the limit on this stage."""
    cancelled: bool = False
    tries: int = 0
    retry: int = 0
    """Retries spent since it was submitted, or last retried by hand."""
    readings: int = 0
    cluster: int | None = None
    """The number that this try has in event logs, once it is queued."""
    last_cluster: int | None = None
    """The same, but kept when the next try begins: the last one's events are worded after that."""
    script: int | None = None
    """The job that runs this stage's script."""
    script_held: bool = False
    scripts: dict[str, int] = field(default_factory=dict)
    """The latest for each stage."""
    pre_returned: int | None = None
    result: int | None = None
    decided_by: Decider | None = None
    verdict: State | None = None


@dataclass(slots=True)
class Progress:
    """What the scheduler remembers about a job, besides the phases of its tasks."""

    created: float
    state: State = State.QUEUED
    started: float | None = None
    ended: float | None = None
    reason: Reason | None = None
    """The last one put on record."""
    round: int = 0
    """How often a person has retried or released it. Events fold only within a round."""

    held: bool = False
    stopped_by: Literal["user", "fail-fast", "stockout"] | None = None
    waiting_on: list[tuple[int, str]] = field(default_factory=list)
    skipped_by: int | None = None

    not_before: float | None = None
    shortage: Shortage | None = None
    stockouts: int = 0
    reserving: list[str] = field(default_factory=list)
    """Every quota that it has been short of since it last started a task. Keeping them all stops
    other jobs from taking each in turn while it waits for the next."""

    setback: GangFailure | None = None
    gang_failures: int = 0

    node: NodeProgress | None = None
    script_of: int | None = None
    returned: int | None = None
    """Of a node or script: the first exit code other than 0, or minus the signal. Of a DAG: its abort's."""
    first_node: int | None = None
    """A DAG's nodes have the ids from this one on."""
    aborted_by: int | None = None
    announced_below: int = 0
    """Tasks below this index have been submitted, as far as the job's event log knows."""

    recorded_below: int = 0
    """No task from this index up has a `Task`."""
    successes: int = 0
    success_seconds: float = 0
    recent_seconds: float | None = None
    retried_successes: int = 0
    log_bytes: int = 0


@dataclass(slots=True, eq=False)
class Job:
    id: int
    spec: JobSpec
    phases: TaskPhases
    progress: Progress
    tasks: dict[int, Task] = field(default_factory=dict)
    """Those that are open, or changed by the current decision. The rest are in the archive."""
    holders: dict[int, Attempt] = field(default_factory=dict)
    standby: dict[int, Attempt] = field(default_factory=dict)
    demand: Amounts = field(default_factory=dict)
    """What one task wants under the present limits."""

    @property
    def is_part(self) -> bool:
        """Whether it belongs to a DAG, as a node or a script."""
        return bool(self.progress.node or self.progress.script_of)

    @property
    def runs_tasks(self) -> bool:
        """Not so for a DAG, nor for a node before and after its job."""
        return not self.spec.dag and (not self.progress.node or self.progress.node.stage == "job")

    @property
    def node_retries_left(self) -> int:
        return (
            self.spec.node.retries - self.progress.node.retry if self.spec.node and self.progress.node else 0
        )

    @property
    def unit(self) -> int:
        """How many tasks start together."""
        return self.spec.task_count if self.spec.gang else 1

    @property
    def wants(self) -> Amounts:
        return {name: amount * self.unit for name, amount in self.demand.items()}

    @property
    def typical_seconds(self) -> float | None:
        done = self.progress.successes
        return self.progress.success_seconds / done if done else None
