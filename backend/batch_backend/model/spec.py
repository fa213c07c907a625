"""What a job is. A command line and a job file both become a `JobSpec`."""

import re
import shlex
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_serializer, model_validator

from batch_backend.model.base import Request
from batch_backend.model.htcondor import Dag, Description, Node
from batch_backend.model.inputs import TaskInput
from batch_backend.model.limits import MAX_AMOUNT, MAX_NAME_LENGTH, MAX_NODES, MAX_SECONDS, MAX_TASKS
from batch_backend.model.quotas import GPUS, SKIP_QUOTA_LABEL, quota_name

_HALF_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
"""The surrogates in between stand for bytes that are not UTF-8."""


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL byte, which no program can be given")
    if not text.isascii() and _HALF_CHARACTER.search(text):
        raise ValueError("holds half of a surrogate pair, which no program can be given")
    return text


def _variable_name(text: str) -> str:
    if not text or "=" in text:
        raise ValueError("a variable's name cannot be empty or hold '='")
    return _passable(text)


def _job_name(text: str) -> str:
    if not text.strip() or not text.isprintable() or len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"a name is 1 to {MAX_NAME_LENGTH} printable characters")
    if re.fullmatch(r"\d+(\.[\d,-]+)?", text):
        raise ValueError(f"'{text}' would be taken for an id; put a letter in the name")
    return text


def name_from(hint: str) -> str:
    """Make a valid job name out of a program's or a file's name."""
    name = "".join(filter(str.isprintable, hint)).strip()[: MAX_NAME_LENGTH - 4] or "job"
    return f"job-{name}" if re.fullmatch(r"[\d.,-]+", name) else name


Text = Annotated[str, AfterValidator(_passable)]
Variables = dict[Annotated[str, AfterValidator(_variable_name)], Text]
QuotaName = Annotated[str, AfterValidator(quota_name)]
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, Field(ge=1, le=2**31)]
ExitCode = Annotated[int, Field(ge=0, le=2**31)]


def image_name(text: str) -> str:
    if not text or text.startswith("-") or len(text.split()) > 1:
        raise ValueError("name an image, such as docker.io/library/busybox")
    return text


class Container(Request):
    """Run by docker or podman. It sees the job's stated variables and ours, never the submitter's."""

    image: Annotated[Text, AfterValidator(image_name)]
    entrypoint: Text | None = None
    arguments: list[Text] = Field(default_factory=list)
    """In place of the image's CMD."""
    options: list[Text] = Field(default_factory=list)
    """Flags of `docker run`."""
    volumes: list[Text] = Field(default_factory=list)
    """Each is `HOST:INSIDE[:ro]`. With none, it has every volume of the job, at that volume's path."""
    block_network: bool = False
    in_folder: bool = False
    """It also has the task's folder, at the same path, and starts there as the submitting user."""


class Volume(Request):
    """Remote storage that a task expects at `path`."""

    kind: Literal["gcs", "nfs", "disk"]
    remote: Text
    """`BUCKET/PATH`, `SERVER:/PATH` or a device's name."""
    path: Text
    options: list[Text] = Field(default_factory=list)
    folder: Text | None = None
    """The local folder that stands in for it. The local engine fills this in."""

    @property
    def label(self) -> str:
        return f"gs://{self.remote}" if self.kind == "gcs" else self.remote

    @property
    def read_only(self) -> bool:
        return "ro" in re.split(r"[\s,]+", " ".join(self.options))


class Secret(Request):
    name: Text
    """As Secret Manager knows it."""
    source: Text | None = None
    """The submitter's variable that stands in for it. The local engine fills this in."""


Secrets = dict[Annotated[str, AfterValidator(_variable_name)], Secret]


def _site_option(text: str) -> str:
    if not re.fullmatch(r"\+?[A-Za-z][\w.-]*", text, re.ASCII):
        raise ValueError("name an option as sbatch does, without its dashes, or as a submit file does")
    return text


def _site_value(text: str) -> str:
    if not text.isprintable() or text.endswith("\\"):
        raise ValueError("an option's value is one line")
    return text


SiteOptions = dict[Annotated[str, AfterValidator(_site_option)], Annotated[str, AfterValidator(_site_value)]]


class NativeFile(Request):
    """A file of a cluster's own kind, which only that cluster reads."""

    kind: Literal["slurm", "submit", "dag"]
    path: Text
    """From the job's folder. Empty if the cluster does not say."""
    summary: str
    text: Text | None = None
    """Set if it came from no file."""
    force: bool = False


class Runnable(Request):
    """One step of an attempt. Exactly one of the first six fields is set, `htcondor` or `native`."""

    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """An argument list, run as it is."""
    shell: Text | None = None
    """A line for `bash -c`."""
    script: Text | None = None
    """A script's text. Its first line may name an interpreter; otherwise `/bin/sh` runs it."""
    script_path: Text | None = None
    container: Container | None = None
    barrier: str | None = None
    """Waits until every task of the job has come this far. The text is only a label."""
    htcondor: Description | None = None
    """A submit file. If it names an image, `container` is set too."""
    native: NativeFile | None = None

    name: str | None = None
    variables: Variables = Field(default_factory=dict)
    secrets: Secrets = Field(default_factory=dict)
    ignore_exit_status: bool = False
    background: bool = False
    always_run: bool = False
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = (
            self.command,
            self.shell,
            self.script,
            self.script_path,
            self.htcondor or self.container,
            self.barrier,
            self.native,
        )
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("give exactly one of command, shell, script, scriptPath, container and barrier")
        return self

    @property
    def summary(self) -> str:
        if file := self.htcondor or self.native:
            return file.summary
        if self.command:
            return shlex.join(self.command)
        if inside := self.container:
            return shlex.join([inside.image, *filter(None, [inside.entrypoint]), *inside.arguments])
        if self.barrier is not None:
            return f"barrier {self.barrier}".strip()
        return (self.shell or self.script or self.script_path or "").strip()


class Dependency(Request):
    job: str
    """An id or a name when submitted; always an id once stored."""
    when: Literal["success", "any", "failure"] = "success"


class JobSpec(Request):
    """Everything about a job that is safe to show. Needs and limits are for each task."""

    name: Annotated[str, AfterValidator(_job_name)]
    runnables: Annotated[list[Runnable], Field(min_length=1)]
    folder: Text
    variables: Variables = Field(default_factory=dict)
    """Stated in the job file. What was captured from the submitter is not part of the spec."""
    secrets: Secrets = Field(default_factory=dict)
    volumes: list[Volume] = Field(default_factory=list)
    logs_path: Text | None = None
    """Where a copy of each attempt's output goes: a folder if it ends in `/`, else one file."""
    hosts_file: bool = False
    tasks_per_node: Count | None = None

    task_count: int = 1
    parallelism: Count | None = None
    in_order: bool = False
    gang: bool = False
    fail_fast: bool = False
    priority: Annotated[int, Field(ge=-(2**31), le=2**31)] = 0
    after: list[Dependency] = Field(default_factory=list)

    needs: dict[QuotaName, Amount] = Field(default_factory=dict)
    """Amounts by quota name. With no CPUS here, the scheduler chooses: 1, or less to fit."""
    disk_gb: Amount = 0
    """Space that must really be free under `folder` for a task to start."""
    on_stockout: Literal["wait", "fail"] = "wait"

    timeout: Seconds | None = None
    retries: Annotated[int, Field(ge=0, le=2**31)] = 0
    retry_delay: Annotated[float, Field(ge=0, le=MAX_SECONDS)] = 0
    unless_exit: list[ExitCode] = Field(default_factory=list)
    """Exit codes that are never retried."""
    only_exit: list[ExitCode] | None = None
    """If given, the only exit codes that are retried."""
    success_exit: Annotated[int, Field(ge=0, le=255)] = 0
    max_launches: Count | None = None
    checkpoint_exit: Annotated[int, Field(ge=1, le=255)] | None = None

    dag: Dag | None = None
    node: Node | None = None
    """Set for a node of a DAG. A SUBDAG has both."""

    site: SiteOptions = Field(default_factory=dict)
    """For a cluster: options of sbatch, or commands of a submit file."""
    labels: dict[str, str] = Field(default_factory=dict)
    kept: dict[str, Any] = Field(default_factory=dict)
    """Job-file fields that mean nothing on the local engine, by their path in the file."""
    hardware: dict[str, Any] = Field(default_factory=dict)
    """Likewise, the fields from which the needs for GPUs and disks were worked out."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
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
        """The most tasks that may run at once."""
        return 1 if self.in_order else min(self.parallelism or self.task_count, self.task_count)

    @property
    def skips_quota(self) -> bool:
        return self.labels.get(SKIP_QUOTA_LABEL, "false").lower() != "false"

    def may_retry(self, exit_code: int | None) -> bool:
        return exit_code not in self.unless_exit and (self.only_exit is None or exit_code in self.only_exit)


class Submission(Request):
    """A spec, with what goes along with it but is never shown again."""

    spec: JobSpec
    environment: Variables = Field(default_factory=dict)
    """The submitter's variables."""
    named_variables: list[str] = Field(default_factory=list)
    """Those of them that were set with `--env`. An engine that takes no environment along takes these."""
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022
    items: list[Text] | None = None
    """A line for each task, from `--each`."""
    task_variables: list[Variables] | None = None
    """Variables for each task, from `taskEnvironments`."""
    nodes: Annotated[list[Node], Field(max_length=MAX_NODES)] | None = None
    """One for each task of a DAG."""
    copy_of: str | None = None
    """Take the fields above from this job."""

    mounts: dict[Text, Text] = Field(default_factory=dict)
    """Local folders by the remote storage that they stand in for. These overrule the settings."""
    secret_sources: dict[Text, Text] = Field(default_factory=dict)
    """Likewise, the submitter's variables by secret."""

    hold: bool = False
    fit: bool = False
    notes: list[str] = Field(default_factory=list)
    """What the reader of a job file wants said."""
    problems: list[str] = Field(default_factory=list)
    """What a job file asks for that cannot be done. Any entry refuses the job."""
    request_id: Annotated[str, Field(max_length=64)] = Field(default_factory=lambda: uuid.uuid4().hex)
    """Sending the same submission twice makes one job."""

    @model_validator(mode="after")
    def _an_input_for_each_task(self) -> Self:
        if self.items is not None and self.task_variables is not None:
            raise ValueError("give items or taskVariables, not both")
        for inputs in (self.items, self.task_variables, self.nodes):
            if inputs is not None and len(inputs) != self.spec.task_count:
                raise ValueError(f"there are {len(inputs)} inputs for {self.spec.task_count} tasks")
        return self

    @property
    def inputs(self) -> Sequence[TaskInput]:
        """Return what sets each task apart, in the order of the tasks. It is empty if nothing does."""
        return self.items or self.task_variables or []

    @field_serializer("nodes")
    def _briefly(self, nodes: list[Node] | None) -> list[dict[str, Any]] | None:
        return None if nodes is None else [node.model_dump(exclude_defaults=True) for node in nodes]

    @model_validator(mode="after")
    def _a_whole_dag(self) -> Self:
        dag, nodes = self.spec.dag, self.nodes
        if (dag is None) != (nodes is None) and not (dag and self.copy_of):
            raise ValueError("give both dag and nodes, or neither")
        if dag and nodes:
            places = (*dag.extras, *(parent for node in nodes for parent in node.parents))
            if max(places, default=0) >= len(nodes):
                raise ValueError("the DAG names a node that it does not have")
        return self
