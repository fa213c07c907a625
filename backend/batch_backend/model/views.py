"""Replies about jobs, tasks and quotas. These are the shapes that `--json` prints."""

from copy import deepcopy
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from batch_backend.model.base import Model
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, EventType, Level, Outcome, Reason, State, Verdict


class Holder(Model):
    job: str
    name: str
    amount: float
    tasks: int
    since: datetime
    freed_by: datetime | None = None
    """When the last of it should be back, if time limits or finished siblings say."""


class Shortfall(Model):
    quota: str
    limit: float
    usage: float
    wanted: float
    reserved: float = 0
    holders: list[Holder]


class Why(Model):
    reason: Reason
    text: str
    """One line: the cause, the numbers, who is in the way, and what to do."""
    note: str
    """A few words, for a table cell."""
    expected_start: datetime | None = None
    shortfalls: list[Shortfall] = Field(default_factory=list)


class JobRow(Model):
    id: str
    name: str
    state: State
    counts: dict[State, int]
    why: str | None
    """None if the job succeeded, or runs with nothing waiting."""
    reason: Reason
    note: str
    task_count: int
    priority: int
    create_time: datetime
    start_time: datetime | None = None
    end_time: datetime | None = None
    remaining_seconds: float | None = None
    parent: str | None = None
    """The DAG that it is a node of."""
    node_count: int = 0
    """Above 0 for a DAG, whose `counts` are of nodes."""

    @property
    def key(self) -> str:
        return self.id


class Counters(Model):
    dispatches: int = 0
    launches: int = 0
    exceptions: int = 0
    reconnects: int = 0
    checkpoint_resumes: int = 0


class TaskRow(Model):
    """One task; or, in a folded table, `count` neighbours in one state or the tasks of one failure."""

    index: int
    state: State
    exit_code: int | None = None
    why: str | None = None
    reason: Reason
    note: str = ""
    counters: Counters = Field(default_factory=Counters)
    tries: int = 0
    """Attempts so far. For a row of several tasks, 0 only if none of them has run."""
    max_tries: int = 1
    seconds: float | None = None
    percent: int | None = None
    count: int = 1
    failure: int | None = None
    """The id of the failure group that the row stands for."""

    @property
    def key(self) -> str:
        return str(self.index) if self.failure is None else f"failure-{self.failure}"


Row = TypeVar("Row", bound=JobRow | TaskRow)


class Page(Model, Generic[Row]):
    rows: list[Row]
    offset: int
    total: int
    anchor: int | None = None
    """The row number of the anchor that was asked for, if it is still in the table."""


class Event(Model):
    time: datetime
    type: EventType
    description: str
    count: int = 1
    last_time: datetime
    level: Level = Level.INFO


class PastReason(Model):
    reason: Reason
    text: str
    since: datetime
    seconds: float
    """In all, over `count` spells."""
    count: int
    current: bool


class Failure(Model):
    """Tasks that failed alike: the same exit, and the same error line but for its numbers and paths."""

    id: int
    exit_code: int | None
    cause: str
    line: str | None
    count: int
    tasks: list[int]


class NodeRow(Model):
    name: str
    job: str
    state: State
    tries: int


class JobDetail(JobRow):
    uid: str
    spec: JobSpec
    needs: dict[str, float]
    """What each task is given, defaults included."""
    inherits: bool = True
    """As in `EngineInfo`."""
    captured_variables: int
    has_items: bool
    events: list[Event]
    reasons: list[PastReason]
    failures: list[Failure]
    nodes: list[NodeRow] = Field(default_factory=list)
    log_bytes: int

    @field_validator("spec", mode="wrap")
    @classmethod
    def _ignore_unknown_keys(cls, spec: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Drop the keys, at any depth, that only a newer daemon knows. A submission refuses them."""
        try:
            return validate(spec)
        except ValidationError as error:
            unknown = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        spec = deepcopy(spec)
        for *path, key in unknown:
            holder = spec
            for step in path:
                holder = holder[step]
            del holder[key]
        return validate(spec)


class GraphNode(JobRow):
    after: list[str]
    blocks: bool
    """Others wait for it, or were skipped because of it, and it waits for no other job itself."""


class Graph(Model):
    nodes: list[GraphNode]
    left_out: int = 0
    """A large graph is cut down to the jobs nearest to the one that was asked about."""


class AttemptRow(Model):
    index: int
    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    gpus: list[str] = Field(default_factory=list)
    summary: str
    """How it ended, in words."""


class TaskDetail(TaskRow):
    job: str
    name: str
    item: str | None = None
    needs: dict[str, float]
    events: list[Event]
    attempts: list[AttemptRow]


class Usage(Model):
    """What running tasks are measured to use at this moment."""

    cpu_seconds: float
    memory_mib: float
    tasks: int


class Waiter(Model):
    job: str
    name: str
    wanted: float
    short: float
    reserved: float = 0
    never_fits: bool = False
    expected_start: datetime | None = None


class Quota(Model):
    name: str
    limit: float | None
    """None is unlimited."""
    usage: float
    holders: list[Holder]
    waiters: list[Waiter]
    """The first few, in the order in which they would start."""
    more_waiters: bool = False
    default: bool
    """Whether the limit is simply what the machine has."""


class EngineInfo(Model):
    """What an engine can do, declared once."""

    name: str
    kind: str = "local"
    host: str
    """Or, for a cloud, its project and location."""
    actions: list[Action]
    sets_limits: bool = True
    measures_usage: bool = True
    """Whether `Usage` is measured. If not, its figures are zeros and must not be shown."""
    inherits: bool = True
    """Whether tasks get the folder and the environment of whoever submits them."""
    kill_grace: float

    @field_validator("actions", mode="before")
    @classmethod
    def _ignore_unknown_actions(cls, actions: Any) -> Any:
        """Drop the actions that only a newer daemon knows."""
        if not isinstance(actions, list):
            return actions
        return [action for action in actions if action in list(Action)]


class Stale(Model):
    """The engine does not answer, so what is served is as it stood at `since`."""

    since: datetime
    error: str


class Overview(Model):
    engine: EngineInfo
    counts: dict[State, int]
    quotas: list[Quota]
    alert: str | None = None
    """Why nothing at all can start."""
    stale: Stale | None = None


class Target(Model):
    """A `JOB[.TASK]`, looked up."""

    job: str
    name: str
    task_count: int
    tasks: list[tuple[int, int]] | None = None
    """First and last index of each range."""


class Submitted(Model):
    id: str
    name: str
    notes: list[str]


class DryRun(Model):
    verdict: Verdict
    task_count: int
    needs: dict[str, float]
    problems: list[str]
    notes: list[str]
    why: Why | None = None
    script: str | None = None
    """What a cluster would be given."""


class ActionResult(Model):
    target: str
    job: str | None = None
    """None if the target names nothing."""
    name: str = ""
    applied: bool
    message: str
    """A whole sentence that names the target and says what became of it."""
    detail: str = ""
    """Why it did not apply, in words that follow a count of targets: "had already finished"."""
    stopped: int = 0
    """Running tasks that are stopped."""
    tasks: int = 0
    """Other tasks that are dropped, rerun, held or released."""
    kept: int = 0
    """Finished tasks, which stay as they are."""
    frees: dict[str, float] = Field(default_factory=dict)
    dependents: list[str] = Field(default_factory=list)
    """Jobs that are skipped, or brought back, as a result."""
    caveat: str = ""
    """How this engine's way of doing it differs."""


class Storage(Model):
    jobs: int
    log_bytes: int
    database_bytes: int
    free_bytes: int


class Pruned(Model):
    jobs: int
    log_bytes: int
    storage: Storage


class DaemonStatus(Model):
    running: bool
    pid: int | None = None
    runner_pid: int | None = None
    version: str
    home: str
    storage: Storage | None = None
    warning: str | None = None
    """That tasks would not outlive a logout here, and the fix."""


class Ending(Model):
    id: str
    name: str
    state: State


class Change(Model):
    """One line of the event stream: something has changed, so read again what you show."""

    revision: int
    ended: list[Ending] = Field(default_factory=list)
    stopping: bool = False
    """The daemon was asked to stop, as against having died."""
