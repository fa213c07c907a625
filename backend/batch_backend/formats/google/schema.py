"""This module defines the fields of a Google Batch v1 Job, and those that we add to it.

docs/job-files.md says what each does. A `FieldMark`, such as KEPT, says what becomes of a field's value.
"""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from batch_backend.formats.google.allocation import AllocationPolicy
from batch_backend.formats.google.values import (
    KEPT,
    LITERAL,
    OUTPUT_ONLY,
    AmountText,
    Duration,
    Enum,
    Flag,
    KeptFlag,
    KeptText,
    Map,
    Message,
    OptionalList,
    ParamValues,
    RequiredList,
    WholeNumber,
    one_of,
    scalar,
    whole_number,
)
from batch_backend.formats.google.wire import JOB_STATES, MESSAGE_TYPES, TASK_STATES
from batch_backend.formats.parsing import PLACEHOLDER
from batch_backend.model.fields import Text, Variables
from batch_backend.model.limits import MAX_TASKS
from batch_backend.model.quotas import quota_name
from batch_backend.model.runnables import image_name
from batch_backend.model.units import parse_amount

WITHHELD = "(withheld)"
"""This replaces a password that was written out in the file, since a spec is shown."""

LiteralText = Annotated[Text, LITERAL]


class Encrypted(Message):
    """This holds variables that are encrypted with a Cloud KMS key."""

    key_name: str = ""
    cipher_text: str = ""


class Environment(Message):
    """An `Environment` holds the variables of a task or of one runnable."""

    variables: Variables = Field(default_factory=dict)
    secret_variables: Annotated[Variables, LITERAL] = Field(default_factory=dict)
    encrypted_variables: Annotated[Encrypted | None, KEPT] = None


class TaskEnvironment(Environment):
    """This is one entry of `taskEnvironments`. Its secrets have no effect here."""

    secret_variables: Annotated[Variables, KEPT] = Field(default_factory=dict)


class GoogleScript(Message):
    """This is a runnable's script, given as text or by its path."""

    text: Text = ""
    path: LiteralText = ""

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if bool(self.text) == bool(self.path):
            raise ValueError("give exactly one of text and path")
        return self


class GoogleContainer(Message):
    """This is a runnable's container."""

    image_uri: LiteralText
    entrypoint: Text = ""
    commands: OptionalList[Text]
    options: Text = ""
    volumes: Annotated[OptionalList[Text], LITERAL]
    block_external_network: Flag = False
    username: KeptText = ""
    password: KeptText = ""
    enable_image_streaming: KeptFlag = False

    @field_validator("image_uri")
    @classmethod
    def _check_image(cls, text: str) -> str:
        if len(text.split()) > 1:
            scalar(text, "an image")
        return image_name(text.strip())

    @field_validator("options")
    @classmethod
    def _check_quotes(cls, text: str) -> str:
        try:
            shlex.split(text)
        except ValueError:
            raise ValueError("a quote is not closed; these are read as a shell reads them") from None
        return text

    @field_validator("password")
    @classmethod
    def _withhold_password(cls, text: str) -> str:
        return text if not text or text.startswith("projects/") else WITHHELD

    @model_validator(mode="after")
    def _check_one_network(self) -> Self:
        names = {word.partition("=")[0] for word in shlex.split(self.options)}
        if self.block_external_network and names & {"--net", "--network"}:
            raise ValueError("blockExternalNetwork does not go with a --network in options; keep one")
        return self


class Barrier(Message):
    """A `Barrier` makes a task wait until all the others have reached it."""

    name: str = ""


class GoogleRunnable(Message):
    """This is one step of a task: a script, a container or a barrier."""

    script: GoogleScript | None = None
    container: GoogleContainer | None = None
    barrier: Barrier | None = None
    display_name: str = ""
    environment: Environment | None = None
    ignore_exit_status: Flag = False
    background: Flag = False
    always_run: Flag = False
    timeout: Duration = 0
    labels: Annotated[Map[str], KEPT]

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.script, self.container, self.barrier)) != 1:
            raise ValueError("give exactly one of script, container and barrier; each step is its own entry")
        return self


class ComputeResource(Message):
    """This says how much CPU, memory and extra boot disk each task needs."""

    cpu_milli: WholeNumber = 0
    memory_mib: WholeNumber = 0
    boot_disk_mib: WholeNumber = 0


class ActionCondition(Message):
    """This lists the exit codes to which a lifecycle policy applies."""

    exit_codes: RequiredList[WholeNumber]


class LifecyclePolicy(Message):
    """A `LifecyclePolicy` says whether a task is retried after certain exit codes."""

    action: Annotated[str, one_of("RETRY_TASK", "FAIL_TASK", unspecified="ACTION_UNSPECIFIED")]
    action_condition: ActionCondition


class Bucket(Message):
    """A `Bucket` names a Cloud Storage bucket, or a folder in one."""

    remote_path: Annotated[LiteralText, Field(min_length=1)]


class Nfs(Bucket):
    """This names an NFS export."""

    server: Annotated[LiteralText, Field(min_length=1)]


class GoogleVolume(Message):
    """This is a bucket, an NFS export or a disk, with the path at which tasks see it."""

    gcs: Bucket | None = None
    nfs: Nfs | None = None
    device_name: LiteralText = ""
    mount_path: LiteralText
    mount_options: OptionalList[Text]

    @field_validator("mount_path")
    @classmethod
    def _check_absolute(cls, path: str) -> str:
        if not (path.startswith("/") and path.strip("/.")) and not PLACEHOLDER.match(path):
            raise ValueError("should be the absolute path of a folder, such as /mnt/disks/share")
        return path

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if sum(map(bool, (self.gcs, self.nfs, self.device_name))) != 1:
            raise ValueError("give exactly one of gcs, nfs and deviceName")
        return self


class TaskSpec(Message):
    """A `TaskSpec` says what each task runs and needs."""

    runnables: RequiredList[GoogleRunnable]
    compute_resource: ComputeResource = Field(default_factory=ComputeResource)
    environment: Environment | None = None
    environments: Variables = Field(default_factory=dict)
    max_retry_count: WholeNumber = 0
    max_run_duration: Duration = 0
    lifecycle_policies: OptionalList[LifecyclePolicy]
    volumes: OptionalList[GoogleVolume]

    # These are our own fields.
    retry_delay: Duration = 0
    max_launches: Annotated[int, whole_number(1)] | None = None
    checkpoint_exit_code: Annotated[int, whole_number(1, 255)] | None = None
    needs: Map[AmountText]

    @field_validator("needs")
    @classmethod
    def _check_amounts(cls, needs: dict[str, str]) -> dict[str, str]:
        named = {quota_name(name): text for name, text in needs.items()}
        if len(named) < len(needs):
            raise ValueError("two names differ only in case, and so are the same quota; keep one")
        for name, text in named.items():
            parse_amount(name, text)
        return named


class TaskGroup(Message):
    """A `TaskGroup` says how many tasks there are, and how they are scheduled."""

    task_spec: TaskSpec
    task_count: Annotated[int, whole_number(0, MAX_TASKS)] | None = None
    parallelism: WholeNumber = 0
    scheduling_policy: Annotated[
        Enum, one_of("AS_SOON_AS_POSSIBLE", "IN_ORDER", unspecified="SCHEDULING_POLICY_UNSPECIFIED")
    ] = None
    task_environments: OptionalList[TaskEnvironment]
    task_count_per_node: WholeNumber = 0
    require_hosts_file: Flag = False
    permissive_ssh: KeptFlag = False
    run_as_non_root: KeptFlag = False
    name: Annotated[str, OUTPUT_ONLY] = ""

    # These are our own fields.
    gang: Flag = False
    fail_fast: Flag = False
    params: Map[ParamValues]
    table: Text = ""
    creates: OptionalList[Annotated[Text, Field(min_length=1)]]
    fail_on: Text = ""

    @field_validator("fail_on")
    @classmethod
    def _check_pattern(cls, text: str) -> str:
        try:
            re.compile(text)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return text


class CloudLoggingOption(Message):
    """This holds the options for logs that go to Cloud Logging."""

    use_generic_task_monitored_resource: Flag = False


class LogsPolicy(Message):
    """A `LogsPolicy` says where the tasks' output goes."""

    destination: Annotated[Enum, one_of("CLOUD_LOGGING", "PATH", unspecified="DESTINATION_UNSPECIFIED")] = (
        None
    )
    logs_path: Text = ""
    cloud_logging_option: CloudLoggingOption | None = None

    @model_validator(mode="after")
    def _check_has_path(self) -> Self:
        if self.destination == "PATH" and not self.logs_path:
            raise ValueError("a destination of PATH needs a logsPath")
        return self


class NotificationMessage(Message):
    """This says which changes of state are announced."""

    type: Annotated[Enum, one_of(*MESSAGE_TYPES, unspecified="TYPE_UNSPECIFIED")] = None
    new_job_state: Annotated[Enum, one_of(*JOB_STATES, unspecified="STATE_UNSPECIFIED")] = None
    new_task_state: Annotated[Enum, one_of(*TASK_STATES, unspecified="STATE_UNSPECIFIED")] = None


class Notification(Message):
    """A `Notification` asks for changes of state to be announced on a Pub/Sub topic."""

    pubsub_topic: str = ""
    message: NotificationMessage | None = None


class Dependencies(Message):
    """This gives the state in which each of some other jobs must end. It comes from Google's v1alpha."""

    items: Map[Annotated[str, one_of("SUCCEEDED", "FAILED", "FINISHED", unspecified="TYPE_UNSPECIFIED")]]


class After(Message):
    """`After` is our own way to write a dependency. The job's name alone will do too."""

    job: Annotated[Text, Field(min_length=1)]
    when: Annotated[Literal["success", "any", "failure"], one_of("success", "any", "failure")] = "success"


_OR_ITS_NAME = BeforeValidator(lambda job: {"job": job} if isinstance(job, str) else job, After | str)


class GoogleJob(Message):
    """This is the whole of a job file."""

    task_groups: RequiredList[TaskGroup]
    allocation_policy: AllocationPolicy | None = None
    labels: Map[str]
    name: str = ""
    priority: Annotated[int, whole_number(-(2**31))] = 0
    dependencies: OptionalList[Dependencies]
    logs_policy: Annotated[LogsPolicy | None, KEPT] = None
    notifications: Annotated[OptionalList[Notification], KEPT]
    uid: Annotated[Any, OUTPUT_ONLY] = None
    status: Annotated[Any, OUTPUT_ONLY] = None
    create_time: Annotated[Any, OUTPUT_ONLY] = None
    update_time: Annotated[Any, OUTPUT_ONLY] = None

    # These are our own fields.
    after: OptionalList[Annotated[After, _OR_ITS_NAME]]
    on_stockout: Annotated[Literal["wait", "fail"], one_of("wait", "fail")] = "wait"
