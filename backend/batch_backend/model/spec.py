"""This module defines what a job is. A command line and a job file both become a `JobSpec`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, field_serializer, model_validator

from batch_backend.model.base import Request
from batch_backend.model.fields import (
    Amount,
    Count,
    ExitCode,
    JobName,
    Pattern,
    QuotaName,
    Seconds,
    SiteOptions,
    Text,
    Values,
    Variables,
)
from batch_backend.model.htcondor import Dag, Description, Node, dump_nodes
from batch_backend.model.inputs import TaskInput
from batch_backend.model.limits import MAX_NODES, MAX_SECONDS, MAX_TASKS
from batch_backend.model.params import Axis, TaskParams, check_axes, combinations
from batch_backend.model.plain import new_request_id
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.quotas import GPUS, SKIP_QUOTA_LABEL
from batch_backend.model.runnables import Container, NativeFile, Runnable, Secret, Secrets, Volume
from batch_backend.model.text import name_from

__all__ = [
    "Container",
    "Dependency",
    "JobSpec",
    "NativeFile",
    "Runnable",
    "Secret",
    "Secrets",
    "SiteOptions",
    "Submission",
    "Variables",
    "Volume",
    "name_from",
]


class Dependency(Request):
    """A `Dependency` makes a job wait for the end of another."""

    job: str
    """An id or a name when submitted; always an id once stored."""
    when: Literal["success", "any", "failure"] = "success"
    """How the other job must end. If it ends otherwise, the waiting job is skipped."""


class JobSpec(Request):
    """A `JobSpec` describes a job: an array of tasks that each run the same runnables, in order.

    It holds everything about the job that is safe to show; a `Submission` carries the rest. Needs and limits
    are for each task, and durations are in seconds.
    """

    name: JobName
    runnables: Annotated[list[Runnable], Field(min_length=1)]
    folder: Text
    """The absolute path of the folder in which tasks run."""
    task_folder: Text | None = None
    """If set, each task runs in this folder instead, which is made if need be.

    It holds placeholders, and a relative path starts from `folder`.
    """
    variables: Variables = Field(default_factory=dict)
    """Variables that the job states for every step. Those captured from the submitter are not in the spec."""
    secrets: Secrets = Field(default_factory=dict)
    """Secrets, by the variable in which a task gets each."""
    volumes: list[Volume] = Field(default_factory=list)
    logs_path: Text | None = None
    """Where a copy of each attempt's output goes: a folder if it ends in `/`, else one file."""
    hosts_file: bool = False
    """Whether tasks get `BATCH_HOSTS_FILE`, a file with a line for each of the job's VMs."""
    tasks_per_node: Count | None = None
    """How many tasks share one of Google's VMs. If absent, it is 1."""

    task_count: int = 1
    params: Annotated[list[Axis], Field(max_length=100)] = Field(default_factory=list)
    """The job has a task for each combination of these. They set `task_count`, if it is not given."""
    creates: list[Annotated[Text, Field(min_length=1)]] = Field(default_factory=list)
    """The files that each task writes, with placeholders. A relative path starts from the task's folder.

    A task whose files all exist when its turn comes succeeds with no attempt. An attempt that exits with 0
    without them fails. What an unsuccessful attempt wrote there is renamed to `PATH.incomplete`.
    """
    parallelism: Count | None = None
    """The most tasks that run at once. If absent, as many run as fit."""
    in_order: bool = False
    """Whether tasks run one at a time, by index."""
    gang: bool = False
    """Whether all tasks start together, and are stopped and retried together. A barrier sets this."""
    fail_fast: bool = False
    """Whether the first task that fails for good cancels the others."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31)] = 0
    """A job with a higher priority goes first."""
    after: list[Dependency] = Field(default_factory=list)
    """The jobs that must end first, all of them."""
    after_each: str | None = None
    """The job has a task for each of this job's, which has its parameters and starts when it has succeeded.

    It is an id or a name when submitted, and always an id once stored.
    """
    not_before: AwareDatetime | None = None
    """No task starts before this moment."""
    notify: Annotated[Text, Field(min_length=1)] | None = None
    """A shell line to run when the job ends, in place of the setting `on_finish`."""

    needs: dict[QuotaName, Amount] = Field(default_factory=dict)
    """Amounts by quota name. With no CPUS here, the scheduler chooses: 1, or less to fit."""
    disk_gb: Amount = 0
    """Space that must really be free under `folder` for a task to start."""
    on_stockout: Literal["wait", "fail"] = "wait"
    """What to do when quota allows a task but the machine lacks the memory, disk or GPU for it."""

    timeout: Seconds | None = None
    """The time limit of an attempt."""
    stall_timeout: Seconds | None = None
    """An attempt that has used no CPU and printed nothing for this long is stopped, and has failed."""
    enforce_memory: bool = False
    """Whether an attempt is stopped, and has failed, when its processes pass the memory that it needs."""
    grow: Annotated[float, Field(gt=1, le=1000)] | None = None
    """A retry after running out of memory or time gets this many times more of it."""
    fail_on: Pattern | None = None
    """An attempt that prints a line with a match of this regular expression is stopped, and has failed."""
    retries: Annotated[int, Field(ge=0, le=2**31)] = 0
    """How many more attempts a task gets after failures."""
    retry_delay: Annotated[float, Field(ge=0, le=MAX_SECONDS)] = 0
    """The pause before the first retry. It doubles for later ones, up to a cap."""
    unless_exit: list[ExitCode] = Field(default_factory=list)
    """Exit codes that are never retried."""
    only_exit: list[ExitCode] | None = None
    """If given, the only exit codes that are retried."""
    success_exit: Annotated[int, Field(ge=0, le=255)] = 0
    """The exit code that counts as success."""
    max_launches: Count | None = None
    """The most times that a task may be started, counting lost attempts. It is held rather than pass this."""
    checkpoint_exit: Annotated[int, Field(ge=1, le=255)] | None = None
    """The exit code with which a program asks to be started again. That spends no retry."""

    dag: Dag | None = None
    """It is set if the job is a DAG, whose tasks stand for its nodes."""
    node: Node | None = None
    """It is set if the job is a node of a DAG. A SUBDAG has both this and `dag`."""

    pack: Count | None = None
    """On a cluster, each allocation runs this many tasks, one after another."""
    site: SiteOptions = Field(default_factory=dict)
    """For a cluster: options of sbatch, or commands of a submit file."""
    labels: dict[str, str] = Field(default_factory=dict)
    kept: dict[str, Any] = Field(default_factory=dict)
    """Job-file fields that mean nothing on the local engine, by their path in the file."""
    hardware: dict[str, Any] = Field(default_factory=dict)
    """The job-file fields from which the needs for GPUs and disks were worked out, by their path in the file.
    """

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.params:
            self._check_params()
        if not 1 <= self.task_count <= MAX_TASKS:
            raise ValueError(f"a job has 1 to {MAX_TASKS:,} tasks, not {self.task_count:,}")
        if not self.folder.startswith("/"):
            raise ValueError("the folder must be an absolute path")
        if len(self.runnables) > 1 and any(step.htcondor or step.native for step in self.runnables):
            raise ValueError("a submit file is a job's only runnable")
        self.gang = self.gang or any(step.barrier is not None for step in self.runnables)
        if self.in_order and (self.parallelism or 1) > 1:
            raise ValueError("tasks that run in order run one at a time; set parallelism to 1")
        if self.gang and self.width < self.task_count:
            raise ValueError(
                f"a gang or a barrier needs all {self.task_count} tasks at once, "
                f"but only {self.width} may run at a time; drop the limit on parallelism"
            )
        gpus = self.needs.get(GPUS, 0)
        if gpus > 1 and gpus % 1:
            raise ValueError(f"{gpus:g} GPUs: ask for a whole number, or for a fraction of one")
        return self

    def _check_params(self) -> None:
        check_axes(self.params)
        count = combinations(self.params)
        if "task_count" in self.model_fields_set and self.task_count != count:
            raise ValueError(f"the parameters make {count:,} tasks, not {self.task_count:,}")
        self.task_count = count

    @property
    def native(self) -> NativeFile | None:
        """Return the file that a cluster reads for itself, if the job is one."""
        return self.runnables[0].native

    @property
    def submit_file(self) -> Description | None:
        """Return the HTCondor submit file that the local engine runs, if the job is one."""
        return self.runnables[0].htcondor

    @property
    def width(self) -> int:
        """Return the most tasks that may run at once."""
        return 1 if self.in_order else min(self.parallelism or self.task_count, self.task_count)

    @property
    def skips_quota(self) -> bool:
        """Return whether the job has Google's label for starting without a wait for quota."""
        return self.labels.get(SKIP_QUOTA_LABEL, "false").lower() != "false"

    def may_retry(self, exit_code: int | None) -> bool:
        """Return whether a failure with this exit code may be retried, if the task has retries left."""
        return exit_code not in self.unless_exit and (self.only_exit is None or exit_code in self.only_exit)


class Submission(Request):
    """A `Submission` is a request to run a job: its spec, and what goes with it but is not shown as part of
    it.
    """

    spec: JobSpec
    environment: Variables = Field(default_factory=dict)
    """The submitter's variables, which tasks start with.

    If it is left out, `Client.submit` sends those of its own process.
    """
    named_variables: list[str] = Field(default_factory=list)
    """The names in `environment` that were set with `--env`.

    An engine that does not send the whole environment still sends these.
    """
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022
    """The umask that tasks run with."""
    process: ProcessAttributes | None = None
    """The limits, niceness, CPUs and ignored signals that tasks get on the local engine."""
    items: Values | None = None
    """A line for each task, from `--each`."""
    param_values: dict[str, Values] = Field(default_factory=dict)
    """The values of each parameter of `spec.params`, one for each row of its axis. A range needs none."""
    task_variables: list[Variables] | None = None
    """Variables for each task, from `taskEnvironments`."""
    nodes: Annotated[list[Node], Field(max_length=MAX_NODES)] | None = None
    """For a DAG, the node that each task stands for."""
    copy_of: str | None = None
    """The job from which to take the environment, the umask and the tasks' inputs, as `resubmit` does."""

    mounts: dict[Text, Text] = Field(default_factory=dict)
    """The local folder to use for each bucket, NFS export or disk. These override the settings."""
    secret_sources: dict[Text, Text] = Field(default_factory=dict)
    """For each secret, the submitter's variable that holds its value. These override the settings."""

    hold: bool = False
    """Whether the job is held until someone releases it."""
    fit: bool = False
    """Whether a job that wants more than a limit allows is shrunk to fit, instead of being refused."""
    notes: list[str] = Field(default_factory=list)
    """Remarks on the job file, to show to the submitter."""
    kept_note: str | None = None
    """The one of `notes` that lists the fields of `spec.kept`. Google honours those, and so leaves it out."""
    problems: list[str] = Field(default_factory=list)
    """What a job file asks for that cannot be done. Any entry refuses the job."""
    request_id: Annotated[str, Field(max_length=64)] = Field(default_factory=new_request_id)
    """It identifies the request, so that sending the same submission twice makes one job."""

    @model_validator(mode="after")
    def _check_input_count(self) -> Self:
        if self.items is not None and self.task_variables is not None:
            raise ValueError("give items or taskVariables, not both")
        for inputs in (self.items, self.task_variables, self.nodes):
            if inputs is not None and len(inputs) != self.spec.task_count:
                raise ValueError(f"there are {len(inputs)} inputs for {self.spec.task_count} tasks")
        return self

    @model_validator(mode="after")
    def _check_param_values(self) -> Self:
        if self.items is not None and (self.spec.params or self.spec.after_each):
            raise ValueError("with other parameters, give the items as an axis of params")
        counts = {name: axis.count for axis in self.spec.params if not axis.numbers for name in axis.names}
        if self.copy_of and not self.param_values:
            return self  # it takes the original's
        for name in counts.keys() | self.param_values.keys():
            given = len(self.param_values.get(name, ()))
            if given != counts.get(name, 0):
                raise ValueError(f"the parameter '{name}' has {given} values for {counts.get(name, 0)} rows")
        return self

    @property
    def task_params(self) -> TaskParams:
        """Return each task's parameters. The items of `--each` count as the parameter `item`."""
        if self.items:
            return TaskParams.of_items(self.items)
        return TaskParams(self.spec.params, self.param_values)

    @property
    def inputs(self) -> Sequence[TaskInput]:
        """Return what sets each task apart, in the order of the tasks. It is empty if nothing does."""
        return self.items or self.task_variables or []

    @field_serializer("nodes")
    def _dump_nodes_without_defaults(self, nodes: list[Node] | None) -> list[dict[str, Any]] | None:
        return None if nodes is None else dump_nodes(nodes)

    @model_validator(mode="after")
    def _check_dag(self) -> Self:
        dag = self.spec.dag
        nodes = self.nodes
        if (dag is None) != (nodes is None) and not (dag and self.copy_of):
            raise ValueError("give both dag and nodes, or neither")
        if dag and nodes:
            indexes = (*dag.extras, *(parent for node in nodes for parent in node.parents))
            if max(indexes, default=0) >= len(nodes):
                raise ValueError("the DAG names a node that it does not have")
        return self
