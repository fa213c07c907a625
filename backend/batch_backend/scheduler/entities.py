"""This module defines jobs, tasks and attempts as the scheduler holds them.

`Progress`, `NodeProgress`, `Errand` and `Attempt` are stored as JSON by field name, and a renamed field would
silently load as its default. `Shortage`, `GangFailure`, `Growth` and `Pace` are stored by position.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from batch_backend.model.cause_codes import CauseCode
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, Outcome, Reason, State
from batch_backend.scheduler import edges
from batch_backend.scheduler.task_phases import TaskPhases

ONE = 1_000_000
"""Amounts are whole millionths, so that thirds of a CPU add up and cancel exactly. This is one unit."""

Amounts = dict[str, int]
"""These are millionths, by the name of their quota."""


def millionths(amount: float) -> int:
    """Return the amount in millionths. An amount above zero never rounds down to nothing."""
    return max(round(amount * ONE), 1 if amount else 0)


class Shortage(NamedTuple):
    """A `Shortage` is something that quota allows but the machine cannot supply: a stock-out's cause."""

    resource: Literal["memory", "disk", "silent-disk", "gpu", "slots"]
    wanted: float
    available: float


class Hold(NamedTuple):
    """A `Hold` says why a task was held, when no person asked for that."""

    kind: Literal["launch-limit", "lost-too-often", "cannot-start", "no-output"]
    detail: str = ""
    code: CauseCode | None = None


class GangFailure(NamedTuple):
    """A `GangFailure` is the first thing to go wrong in a gang's attempt. It decides for all members."""

    task: int
    then: Literal["retry", "again", "fail"]
    """This is what becomes of the gang. `again` spends no retry: the member was lost, or never began."""


class Growth(NamedTuple):
    """A `Growth` is the memory or time that a task gets after running out, while its job asks the same."""

    asked: float
    given: float


class Pace(NamedTuple):
    """A `Pace` says how many of a job's tasks had finished when it had run for so long."""

    seconds: float
    finishes: int


@dataclass(slots=True)
class AttemptResult:
    """An `AttemptResult` says how an attempt ended and what it used. None means not known."""

    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None
    detail: str | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    log_bytes: int = 0
    code: CauseCode | None = None
    """This says what kind of cause `detail` describes."""


@dataclass(slots=True)
class Attempt:
    """An `Attempt` is one execution of a task, from when the scheduler grants it until it has ended.

    It is a *holder* while it holds quota. It is on *standby* while it holds none, and waits at the runner to
    take the place of a sibling that ends.
    """

    id: int
    """This is unique across all jobs. The runner knows the attempt by it."""
    job: int
    task: int
    index: int
    """This counts the attempts of its task, from 0."""
    granted: float
    """This is when it was handed to the runner."""
    needs: Amounts | None = None
    """This is the quota that it holds, or None while it is on standby."""
    gpus: tuple[str, ...] = ()
    began: float | None = None
    ended: float | None = None
    processes: list[tuple[int, int | None]] = field(default_factory=list)
    """Each is a pid and its start time, as a pid alone may be reused."""
    recalled: bool = False
    """The runner has been asked to give back this standby attempt. It may start all the same."""
    held: bool = False
    """If it does come back unstarted, its task is to be held."""
    stopping: bool = False
    """The runner has been told to stop it."""
    result: AttemptResult | None = None
    awaited_output: str | None = None
    """Until it begins, it waits for another attempt that is writing this path."""
    timeout: float | None = None
    """This is its time limit as it is now, which may have been grown or edited."""
    memory_mib: float | None = None
    """This is the memory that it was granted, if any."""
    paused: bool = False
    """A person wants it frozen. Once resumed, it stays frozen until the CPUs that it lent are free."""
    paused_since: float | None = None
    """This is set for as long as the runner must keep it frozen."""
    paused_seconds: float = 0
    """This is the length of its pauses that are over."""
    lent_cpus: int = 0
    """These millionths of a CPU are left out of its `needs` while it is frozen."""

    @property
    def is_frozen(self) -> bool:
        return self.paused_since is not None

    def seconds(self, now: float) -> float:
        """Return how long it has run, without its pauses."""
        if self.began is None:
            return 0
        return max(0, (self.paused_since or now) - self.began - self.paused_seconds)


@dataclass(slots=True)
class Task:
    """A `Task` holds the counters of one element of a job's array, across all its attempts.

    It exists only once something has happened to the task. The task's phase is in `Job.phases`.
    """

    index: int
    attempts: int = 0
    failures: int = 0
    """This counts the retries spent since it was submitted, or last retried by hand."""
    lost_in_a_row: int = 0
    launch_allowance: int = 0
    """This replaces the job's launch limit once a person has released the task past it."""
    not_before: float | None = None
    """This is when its retry delay ends."""
    hold: Hold | None = None
    dispatches: int = 0
    """This counts the attempts that were given quota, whether or not they began."""
    launches: int = 0
    """This counts the attempts that began, or may have."""
    exceptions: int = 0
    """This counts the attempts that were lost."""
    reconnects: int = 0
    checkpoint_resumes: int = 0
    more_memory: Growth | None = None
    """This and `more_time` come from the job's `grow`. A gang keeps them in its first task."""
    more_time: Growth | None = None

    @property
    def open(self) -> bool:
        """Return whether it carries anything that a cancel or release must reset."""
        return bool(self.failures or self.lost_in_a_row or self.hold or self.not_before)


Stage = Literal["waiting", "pre", "reading", "job", "post", "ended"]
"""A node's stage is the step of its try that it is at. At `reading`, its file is yet to be read."""
Decider = Literal["pre", "job", "post", "pre-skip", "noop", "done"]
"""This names what decided a node's result."""


@dataclass(slots=True)
class NodeProgress:
    """A `NodeProgress` says where a DAG's node stands.

    Each *try* of a node is its PRE script, its job and its POST script. The phases of its tasks show where it
    stands only at the `job` stage.
    """

    dag: int
    """This is the id of its DAG's job, in which task `index` shows this node."""
    index: int
    stage: Stage = "waiting"
    admitted: bool = False
    """The throttle on this stage has let it in."""
    cancelled: bool = False
    tries: int = 0
    retry: int = 0
    """This counts the retries spent since it was submitted, or last retried by hand."""
    readings: int = 0
    """This counts how often its file has been read into a spec."""
    cluster: int | None = None
    """This is the number that this try has in event logs, once it is queued."""
    last_cluster: int | None = None
    """This is `cluster`, but kept when the next try begins, as the old try's events are written later."""
    script: int | None = None
    """This is the id of the job that runs this stage's script."""
    script_held: bool = False
    scripts: dict[str, int] = field(default_factory=dict)
    """These are the ids of the latest script jobs, by stage."""
    pre_returned: int | None = None
    result: int | None = None
    """This is the exit code that decided its last try."""
    decided_by: Decider | None = None
    verdict: State | None = None
    """This is the state that it ended in, or None until it has."""


@dataclass(slots=True)
class Errand:
    """An `Errand` is a request about a DAG that has yet to reach some of its nodes."""

    action: Action
    left: edges.Edges = field(default_factory=list)
    """These are the indexes of those nodes."""
    rise: int = 0
    """An edit raises their priority by this much."""
    spares_final: bool = False
    """A cancel lets the FINAL node run."""


@dataclass(slots=True)
class Progress:
    """A `Progress` is what the scheduler remembers about a job, besides its tasks and attempts."""

    created: float
    state: State = State.QUEUED
    started: float | None = None
    ended: float | None = None
    reason: Reason | None = None
    """This is the reason for waiting that was last put on record."""
    round: int = 0
    """This counts how often a person has retried or released it. Events fold only within a round."""

    held: bool = False
    paused: bool = False
    """The whole job is paused. Tasks that are paused one by one say so in their phase or their attempt."""
    starts_at: float | None = None
    """This is the spec's `not_before`, until that moment has come."""
    default_cpus: int | None = None
    """These millionths of a CPU are a task's share, if the spec names none (rule 5)."""
    visible_gpus: list[str] | None = None
    """If this is set, its tasks, or those of its nodes, get no GPU but these."""
    stopped_by: Literal["user", "fail-fast", "stockout"] | None = None
    waiting_on: list[tuple[int, str]] = field(default_factory=list)
    """Each unmet dependency is a job's id, and how that job must end."""
    skipped_by: int | None = None
    """This is the job whose end made a dependency impossible to meet."""
    followers: list[int] = field(default_factory=list)
    """These jobs follow this one task by task, with `after_each`. Some may have been deleted."""
    forced: edges.Edges = field(default_factory=list)
    """These tasks run even if their outputs exist."""

    not_before: float | None = None
    """This is when the whole job's back-off ends, after a stock-out or a gang's failure."""
    shortage: Shortage | None = None
    stockouts: int = 0
    reserving: list[str] = field(default_factory=list)
    """These are all the quotas that it has been short of since it last started a task.

    Reserving them all stops other jobs from taking each in turn while it waits for the next.
    """

    setback: GangFailure | None = None
    """This is set from when a member of its gang fails until the gang starts over."""
    gang_failures: int = 0

    node: NodeProgress | None = None
    script_of: int | None = None
    """If the job is a PRE or POST script, this is the id of its node."""
    returned: int | None = None
    """For a node or script, this is the first exit code other than 0, or minus the signal.

    For a DAG, it is the code that it was aborted with.
    """
    first_node: int | None = None
    """A DAG's nodes have the ids from this one on."""
    aborted_by: int | None = None
    """This is the id of the node that aborted the DAG."""
    errands: list[Errand] = field(default_factory=list)
    """These, oldest first, and `to_review` are a DAG's backlog."""
    to_review: edges.Edges = field(default_factory=list)
    """The nodes at these indexes have yet to look at what has changed around them, such as their parents."""
    announced_below: int = 0
    """Tasks below this index have been submitted, as far as the job's event log knows."""

    recorded_below: int = 0
    """No task from this index up has a `Task`."""
    successes: int = 0
    success_seconds: float = 0
    recent_seconds: float | None = None
    """This is a moving average of how long its attempts took."""
    retried_successes: int = 0
    found_done: int = 0
    """This counts the tasks that succeeded with no attempt, as their outputs were there."""
    running_seconds: float | None = None
    """This is the time in which any of its tasks ran, up to `running_since` if that is set."""
    running_since: float | None = None
    finishes: int = 0
    """This counts how often a task of it has succeeded or failed for good."""
    paces: list[Pace] = field(default_factory=list)
    """Its rate is measured from the first of these, which the second replaces in time."""
    log_bytes: int = 0


@dataclass(slots=True, eq=False)
class Job:
    """A `Job` is an array of tasks that share one spec, with all that the scheduler knows about them.

    A DAG is a job too, whose tasks never run. So is each of its nodes, and each of their scripts.
    """

    id: int
    spec: JobSpec
    phases: TaskPhases
    progress: Progress
    tasks: dict[int, Task] = field(default_factory=dict)
    """These are the tasks that are open, under way or changed by this decision. The rest are archived."""
    holders: dict[int, Attempt] = field(default_factory=dict)
    """These are the attempts that hold quota, by id."""
    standby: dict[int, Attempt] = field(default_factory=dict)
    """These are the attempts on standby, by id."""
    demand: Amounts = field(default_factory=dict)
    """This is what its next task wants under the present limits."""
    time_limit: float | None = None
    """This is the time that its next task gets."""
    line: deque[int] | None = None
    """These dormant nodes of a DAG wait only for their turn, and are yet to be put at their throttles."""

    @property
    def has_backlog(self) -> bool:
        return bool(self.progress.errands or self.progress.to_review)

    @property
    def belongs_to_dag(self) -> bool:
        """Return whether it belongs to a DAG, as a node or a script."""
        return bool(self.progress.node or self.progress.script_of)

    @property
    def runs_tasks(self) -> bool:
        """Return whether its tasks may start. A DAG's never do, and a node's only at the `job` stage."""
        return not self.spec.dag and (not self.progress.node or self.progress.node.stage == "job")

    @property
    def has_ended(self) -> bool:
        """Return whether nothing is left of it to run, even if its recorded state does not say so yet."""
        if self.progress.node:
            return self.progress.node.stage == "ended"
        return not self.phases.unfinished and not self.has_backlog

    def is_forced(self, index: int) -> bool:
        """Return whether the task is to run even if its outputs exist."""
        return edges.contains(self.progress.forced, index)

    @property
    def node_retries_left(self) -> int:
        if self.spec.node and self.progress.node:
            return self.spec.node.retries - self.progress.node.retry
        return 0

    @property
    def tasks_per_start(self) -> int:
        """Return how many tasks start together: all of a gang, or else one."""
        return self.spec.task_count if self.spec.gang else 1

    @property
    def wants(self) -> Amounts:
        """Return the quota that its next start needs."""
        return {name: amount * self.tasks_per_start for name, amount in self.demand.items()}

    @property
    def typical_seconds(self) -> float | None:
        """Return the mean duration of its successful attempts, if there are any."""
        done = self.progress.successes
        return self.progress.success_seconds / done if done else None
