"""This module defines the replies about jobs, tasks and quotas. `--json` prints them as they are."""

from copy import deepcopy
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from batch_backend.model.base import Model
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, EventType, Flag, Level, Outcome, Reason, State, Verdict
from batch_backend.model.usage import JobUsage, Measurement, Suggestion


class Holder(Model):
    """A `Holder` is a job whose running tasks hold some of a quota."""

    job: str
    name: str
    amount: float
    tasks: int
    since: datetime
    freed_by: datetime | None = None
    """All of it should be back by this time, if time limits or finished siblings tell."""


class Shortfall(Model):
    """A `Shortfall` is a quota that has too little free for a job to start."""

    quota: str
    limit: float
    usage: float
    wanted: float
    reserved: float = 0
    holders: list[Holder]


class Why(Model):
    """A `Why` explains the state of a job or task."""

    reason: Reason
    text: str
    """This is one line: the cause, the numbers, who is in the way, and what to do."""
    note: str
    """This is a few words, for a table cell."""
    expected_start: datetime | None = None
    shortfalls: list[Shortfall] = Field(default_factory=list)


class JobRow(Model):
    """A `JobRow` is a job as a table shows it. `counts` has its tasks by state."""

    id: str
    name: str
    state: State
    counts: dict[State, int]
    why: str | None
    """This is None if the job succeeded, or runs with nothing waiting."""
    reason: Reason
    note: str
    task_count: int
    priority: int
    create_time: datetime
    start_time: datetime | None = None
    end_time: datetime | None = None
    running_seconds: float | None = None
    """This is the time in which any of its tasks ran, over all retries, and without pauses."""
    rate: float | None = None
    """While it runs, this is how many tasks have lately finished in a second."""
    remaining_seconds: float | None = None
    """This is how long it is expected to go on running."""
    flags: dict[Flag, int] = Field(default_factory=dict)
    """This counts its running tasks that have each flag."""
    paused: bool = False
    """This is whether it, or any of its tasks, is paused. Then there is something to resume."""
    parent: str | None = None
    """This is the DAG that it is a node of."""
    node_count: int = 0
    """This is above 0 for a DAG, whose `counts` are of nodes."""

    @property
    def key(self) -> str:
        """Return what names the row as a query's `anchor`."""
        return self.id


class Counters(Model):
    """`Counters` say how often a task was sent to run, really started, and was interrupted."""

    dispatches: int = 0
    launches: int = 0
    exceptions: int = 0
    reconnects: int = 0
    checkpoint_resumes: int = 0


class TaskRow(Model):
    """A `TaskRow` is one task or, in a folded table, `count` neighbours in one state or a failure group."""

    index: int
    state: State
    exit_code: int | None = None
    why: str | None = None
    reason: Reason
    note: str = ""
    counters: Counters = Field(default_factory=Counters)
    tries: int = 0
    """This counts the attempts so far. For a row of several tasks, it is 0 only if none has run."""
    max_tries: int = 1
    seconds: float | None = None
    percent: int | None = None
    usage: Measurement | None = None
    """This is set for a running task, once it has been measured."""
    flags: list[Flag] = Field(default_factory=list)
    count: int = 1
    failure: int | None = None
    """This is the id of the failure group that the row stands for."""
    params: dict[str, str] = Field(default_factory=dict)
    """These are the task's parameters, exactly as given. To show them, use `text.format_params`.

    A failure group has its `Failure.common` here, and any other row of several tasks has nothing.
    """

    @property
    def key(self) -> str:
        """Return what names the row as a query's `anchor`."""
        return str(self.index) if self.failure is None else f"failure-{self.failure}"


class ResultRow(Model):
    """A `ResultRow` is what went into one task and what came out of it."""

    index: int
    state: State
    exit_code: int | None = None
    params: dict[str, str] = Field(default_factory=dict)
    seconds: float | None = None
    peak_memory_mib: float | None = None
    cpu_efficiency: float | None = None
    """On a cluster, this is the CPU time as a share of what its CPUs could have done, as `seff` has it."""
    memory_efficiency: float | None = None
    """On a cluster, this is the peak memory as a share of what it was given."""
    metrics: dict[str, float | None] = Field(default_factory=dict)
    """A metric is None if the task has not printed it, or last printed it as NaN or infinite."""

    @property
    def key(self) -> str:
        """Return what names the row as a query's `anchor`."""
        return str(self.index)


Row = TypeVar("Row", bound=JobRow | TaskRow | ResultRow)


_AnyRow = TypeVar("_AnyRow")
"""This has no bound, as pydantic would build every model of one as soon as a page's type is named."""


class Page(Model, Generic[_AnyRow]):
    """A `Page` is the rows of a table from `offset` on. The whole table has `total` rows."""

    rows: list[_AnyRow]
    offset: int
    total: int
    anchor: int | None = None
    """This is the row number of the anchor that was asked for, if it is still in the table."""


class Event(Model):
    """An `Event` is an entry in a job's or task's history. One that repeats is listed once, with a count."""

    time: datetime
    type: EventType
    description: str
    count: int = 1
    last_time: datetime
    level: Level = Level.INFO


class PastReason(Model):
    """A `PastReason` is something that a job has waited for, now or earlier."""

    reason: Reason
    text: str
    since: datetime
    seconds: float
    """This is the total, over `count` periods of waiting."""
    count: int
    current: bool


class Failure(Model):
    """A `Failure` is a group of tasks that failed alike.

    They have the same exit, and the same error line but for its numbers and paths.
    """

    id: int
    exit_code: int | None
    cause: str
    line: str | None
    count: int
    tasks: list[int]
    common: dict[str, str] = Field(default_factory=dict)
    """These are the values that set the group apart from the tasks that succeeded, if that is not chance."""
    distinction: str = ""
    """This says so in words: "all have model=cnn; no task with model=cnn succeeded"."""
    examples: list[dict[str, str]] = Field(default_factory=list)
    """These are the parameters of its first few tasks."""


class NodeRow(Model):
    """A `NodeRow` is one node of a DAG. `job` is the id of the node's own job."""

    name: str
    job: str
    state: State
    tries: int


class JobDetail(JobRow):
    """A `JobDetail` is all that `describe` shows of a job."""

    uid: str
    spec: JobSpec
    needs: dict[str, float]
    """This is what each task is given, defaults included."""
    time_limit: float | None = None
    """A remote engine gives this. It is the spec's `timeout`, or the limit that a native file asked for."""
    inherits: bool = True
    """This is the same as `EngineInfo.inherits`."""
    captured_variables: int
    has_items: bool
    param_names: list[str] = Field(default_factory=list)
    """These are the keys of its tasks' `params`, in order."""
    events: list[Event]
    reasons: list[PastReason]
    failures: list[Failure]
    nodes: list[NodeRow] = Field(default_factory=list)
    log_bytes: int
    usage: JobUsage | None = None
    """This is None if nothing was measured."""
    advice: list[str] = Field(default_factory=list)
    """These are the texts of `suggestions`."""
    suggestions: list[Suggestion] = Field(default_factory=list)
    facts: dict[str, str] = Field(default_factory=dict)
    """These are what else its engine tells of it, such as its partition, by their labels."""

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
    """A `GraphNode` is a job, with the ids of those that it comes after."""

    after: list[str]
    after_each: str | None = None
    """This is the one of `after` that it follows task by task."""
    blocks: bool
    """Others wait for it, or were skipped because of it, and it waits for no other job itself."""


class Graph(Model):
    """A `Graph` is jobs that dependencies tie together, or the nodes of a DAG."""

    nodes: list[GraphNode]
    left_out: int = 0
    """A large graph is cut down to the jobs nearest to the one that was asked about."""


class AttemptRow(Model):
    """An `AttemptRow` is one run of a task. Attempts are numbered from 0."""

    index: int
    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    granted_memory_mib: float | None = None
    """This is the memory that it was given, where that is known. It may differ from what the job asks now."""
    granted_cpus: float | None = None
    """A cluster tells the same of its CPUs."""
    gpus: list[str] = Field(default_factory=list)
    summary: str
    """This says how it ended, in words."""


class TaskDetail(TaskRow):
    """A `TaskDetail` is all that `describe` shows of a task."""

    job: str
    name: str
    item: str | None = None
    needs: dict[str, float]
    events: list[Event]
    attempts: list[AttemptRow]
    facts: dict[str, str] = Field(default_factory=dict)
    """These are what else its engine tells of it, such as its partition, by their labels."""


class Usage(Model):
    """A `Usage` is what running tasks are measured to use now. See `EngineInfo.measures_usage`."""

    cpu_seconds: float
    memory_mib: float
    tasks: int


class Waiter(Model):
    """A `Waiter` is a job that waits for some of a quota."""

    job: str
    name: str
    wanted: float
    short: float
    reserved: float = 0
    never_fits: bool = False
    expected_start: datetime | None = None


class Quota(Model):
    """A `Quota` is a named limit, with the jobs that hold it and those that wait for it."""

    name: str
    limit: float | None
    """None means unlimited."""
    usage: float
    """This is what running tasks have reserved."""
    measured: float | None = None
    """This is what they really use, in the quota's unit, if that can be measured."""
    holders: list[Holder]
    waiters: list[Waiter]
    """These are the first few, in the order in which they would start."""
    more_waiters: bool = False
    default: bool
    """This is whether the limit is simply what the machine has."""


class EngineInfo(Model):
    """An `EngineInfo` declares what an engine is, and what it can do."""

    name: str
    kind: str = "local"
    host: str
    """For a cloud, this is its project and location."""
    actions: list[Action]
    sets_limits: bool = True
    measures_usage: bool = True
    """This is whether `Usage` is measured. If not, its figures are zeros and must not be shown."""
    inherits: bool = True
    """This is whether tasks get the folder and the environment of whoever submits them."""
    kill_grace: float
    job_folders: str | None = None
    """A client may put files for a job's tasks into a subfolder of this that is named after its request id.

    They are deleted with the job. This is None if tasks cannot read this machine's files.
    """

    @property
    def is_cluster(self) -> bool:
        return self.kind in ("slurm", "htcondor")

    @field_validator("actions", mode="before")
    @classmethod
    def _ignore_unknown_actions(cls, actions: Any) -> Any:
        """Drop the actions that only a newer daemon knows."""
        if not isinstance(actions, list):
            return actions
        return [action for action in actions if action in list(Action)]


class Stale(Model):
    """A `Stale` says that the engine does not answer, so that replies are as things stood at `since`."""

    since: datetime
    error: str


class Overview(Model):
    """An `Overview` is what the dashboard's header shows. `counts` has the jobs by state."""

    engine: EngineInfo
    counts: dict[State, int]
    quotas: list[Quota]
    alert: str | None = None
    """This is why nothing at all can start."""
    paused: bool = False
    """This is whether the whole engine is paused."""
    flags: dict[Flag, int] = Field(default_factory=dict)
    """This counts the running tasks of all jobs that have each flag."""
    settings_error: str | None = None
    """This says what is wrong with the settings file, and where. The last good settings stay in force."""
    stale: Stale | None = None


class Target(Model):
    """A `Target` is a `JOB[.TASK]` that has been looked up."""

    job: str
    name: str
    task_count: int
    tasks: list[tuple[int, int]] | None = None
    """This has the first and last index of each range. None means the whole job."""


class Submitted(Model):
    """A `Submitted` names a new job, with any notes for whoever submitted it."""

    id: str
    name: str
    notes: list[str]


class DryRun(Model):
    """A `DryRun` says what would become of a submission. Any problem would refuse it."""

    verdict: Verdict
    task_count: int
    needs: dict[str, float]
    problems: list[str]
    notes: list[str]
    why: Why | None = None
    script: str | None = None
    """This is what a cluster would be given."""
    commands: list[str] = Field(default_factory=list)
    """These are what its first few tasks would run, with their parameters filled in."""


class ActionResult(Model):
    """An `ActionResult` says what an action did to one target or, in a preview, would do."""

    target: str
    job: str | None = None
    """This is None if the target names nothing."""
    name: str = ""
    applied: bool
    message: str
    """This is a whole sentence that names the target and says what became of it."""
    detail: str = ""
    """This is why it did not apply, in words that follow a count of targets: "had already finished"."""
    stopped: int = 0
    """This counts the running tasks that are stopped."""
    tasks: int = 0
    """This counts the other tasks that are dropped, rerun, held, released, paused or resumed."""
    kept: int = 0
    """This counts the finished tasks, which stay as they are."""
    frees: dict[str, float] = Field(default_factory=dict)
    dependents: list[str] = Field(default_factory=list)
    """These jobs are skipped, or brought back, as a result."""
    caveat: str = ""
    """This says how this engine's way of doing it differs."""
    examples: list[dict[str, str]] = Field(default_factory=list)
    """In a preview, these are the parameters of the first few tasks that it applies to."""
    command_draft: str | None = None
    """If a preview of a retry was refused for want of a `command`, this is what is known of that."""


class Reproduction(Model):
    """A `Reproduction` says how to run one task again by hand."""

    command: str
    """This is what the task runs, for people to read."""
    folder: str
    script: str
    """This is the path of a bash script that sets the task's environment and runs its command.

    Given `--shell`, it opens the user's shell instead. The captured environment is in that private file, so
    that no reply holds it. The script removes itself when it starts.
    """


class Storage(Model):
    """A `Storage` is the space that an engine's records take, and what is free on their disk."""

    jobs: int
    log_bytes: int
    database_bytes: int
    free_bytes: int


class Pruned(Model):
    """A `Pruned` says how many jobs a prune forgot, and how many bytes of logs that freed."""

    jobs: int
    log_bytes: int
    storage: Storage


class DaemonStatus(Model):
    """A `DaemonStatus` says whether the daemon and the runner are running."""

    running: bool
    pid: int | None = None
    runner_pid: int | None = None
    version: str
    home: str
    storage: Storage | None = None
    problem: str | None = None
    """This says that the daemon does not answer, and what to do."""
    runner_problem: str | None = None
    """This says the same of the runner."""
    settings_error: str | None = None
    """This is as in `Overview`."""
    runner_is_outdated: bool = False
    """This is whether the runner lacks features of this version. It is replaced when it is idle."""
    warning: str | None = None
    """This says that tasks would not outlive a logout here, and how to fix that."""


class Ending(Model):
    """An `Ending` says that a job has just finished."""

    id: str
    name: str
    state: State


class Change(Model):
    """A `Change` is one line of the event stream. It tells a client to read again what it shows."""

    revision: int
    ended: list[Ending] = Field(default_factory=list)
    stopping: bool = False
    """The daemon was asked to stop. One that dies sends no such line."""
