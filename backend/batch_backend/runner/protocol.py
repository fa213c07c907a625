"""This module defines what the daemon and the runner send each other: one JSON object a line.

The runner opens with `Hello`. After that the daemon sends orders, and the runner sends records and news.
A runner outlives upgrades of the daemon, so a field may be added here but none may change its meaning.
`features` keeps what was added from reaching an older runner.
"""

import json
from typing import Literal, NotRequired, TypedDict

from batch_backend.attributes import Attributes
from batch_backend.model.cause_codes import CauseCode

MARKER = "BATCH_TUI_ATTEMPT"
"""This variable in a task's environment tells the attempt's processes from all others."""
DEVICES = "CUDA_VISIBLE_DEVICES"
"""This variable of a grant lists the attempt's GPUs."""
DEVICE_ORDER = "CUDA_DEVICE_ORDER"


class ContainerStep(TypedDict):
    """This says how a step is run in a container."""

    runtime: str
    podman: bool
    environment: dict[str, str]
    """The environment of the docker or podman command, not of the container."""
    flags: list[str]
    variables: dict[str, str]
    secrets: list[str]
    """Names in `environment` that the container is given too."""
    gpus: str
    """The devices that it gets if the attempt was granted none."""
    in_folder: bool


class Variable(TypedDict):
    """In a template, this stands for the value of one of the grant's variables."""

    variable: str


class Step(TypedDict):
    """A step is one of a job's runnables, in the form that the runner needs."""

    label: str
    kind: Literal["command", "shell", "script", "script_path", "container", "barrier"]
    words: list[str]
    """The argument list of a command, or a container's image and arguments; for other kinds, their text."""
    templates: NotRequired[list[list[str | Variable]]]
    """If the words differ from task to task, each is made by joining the pieces of one of these."""
    container: NotRequired[ContainerStep]
    variables: dict[str, str]
    ignore_exit_status: bool
    background: bool
    always_run: bool
    timeout: float | None


class Transfer(TypedDict):
    """This lists the files that are copied into a scratch folder, and those that are copied back."""

    executable: str | None
    inputs: list[str]
    outputs: list[str] | None
    """None is every new or changed file at the top of the scratch folder."""
    remaps: dict[str, str]
    preserve_paths: bool
    only_on_success: bool


class SubmitFileRun(TypedDict):
    """This says how a task of a submit file is run: in `scratch` if it has a `transfer`, else in `folder`."""

    cluster: int
    folder: str
    scratch: str
    stdin: str | None
    stdout: str | None
    stderr: str | None
    transfer: Transfer | None
    checkpoint_exit: int | None


class Plan(TypedDict):
    """A plan is what all attempts of one job have in common."""

    job: int
    steps: list[Step]
    folder: str
    umask: int
    environment: dict[str, str]
    timeout: float | None
    checkpoint_exit: int | None
    kill_grace: float
    logs: str
    log_cap: int
    wrapper: NotRequired[list[str]]
    """These words are put before the arguments of every step that is not a container."""
    export: NotRequired[list[str]]
    """This command runs when the steps are over, with the further arguments that `logs.export` describes."""
    files: NotRequired[dict[str, str]]
    """These files are written before the first step. Each key is a path, and its value the text."""
    launch: NotRequired[SubmitFileRun]
    fail_on: NotRequired[str]
    """An attempt that prints a line with a match of this regular expression is stopped, and has failed."""
    success_exit: NotRequired[int]
    """Outputs are kept after this exit code, in place of 0."""
    attributes: NotRequired[Attributes]
    """These are the submitter's. Without them, an attempt has the runner's."""
    cpus: NotRequired[float]
    """This is what each attempt asked for. It only goes into the history of its use."""
    memory_mib: NotRequired[float]
    enforce_memory: NotRequired[bool]
    """An attempt whose processes together pass `memory_mib` is killed, and has failed."""
    stall_timeout: NotRequired[float]
    """An attempt that uses no CPU and prints nothing for this long is stopped, and has failed."""


class Grant(TypedDict):
    """A grant is the permission to run one attempt, with what sets that attempt apart."""

    id: int
    """The id rises with every grant. The runner ignores a grant whose id is not the highest so far."""
    task: int
    attempt: int
    variables: dict[str, str]
    item: str | None
    """This is always None. A 0.1.0 runner needs the key, and would put its text in the place of `{}`."""
    folder: NotRequired[str]
    """The attempt runs in this folder and not in the plan's. It is made if need be."""
    creates: NotRequired[list[str]]
    """These are the absolute paths of its outputs. If all are finished, it is not started."""
    force: NotRequired[bool]
    """It is started even if its outputs are finished."""
    timeout: NotRequired[float | None]
    """This replaces the plan's, as when it has grown after a failure."""
    memory_mib: NotRequired[float]
    """This replaces the plan's likewise."""
    plan: NotRequired[Plan]
    """This replaces the job's plan, where each task has its own."""
    refusal: NotRequired[str]
    """If this is set, the attempt is not started, and its task is held with this text as the reason."""


class Start(TypedDict):
    """This order hands the runner attempts of one job."""

    op: Literal["start"]
    mode: Literal["now", "gang", "standby"]
    """A standby attempt starts when another of its job ends, in that one's place."""
    plan: Plan
    grants: list[Grant]


ControlOp = Literal["promote", "withdraw", "stop", "freeze", "thaw"]


class Control(TypedDict):
    """This order acts on attempts that the runner already has.

    `promote` starts, and `withdraw` drops, attempts that are still on standby. `stop` ends any attempt.
    `freeze` stops an attempt's processes and its clock until `thaw`; one that has not begun begins frozen.
    Repeating an order does no harm.
    """

    op: ControlOp
    ids: list[int]


class Limit(TypedDict):
    """This order replaces the time limit of attempts. It counts from their start, and None is no limit."""

    op: Literal["limit"]
    ids: list[int]
    seconds: float | None


class Subscribe(TypedDict):
    """This order asks for `Readings` and `Blocked`, now and whenever they change."""

    op: Literal["subscribe"]


class Ping(TypedDict):
    """This order asks for a `Pong`."""

    op: Literal["ping"]


class Acknowledge(TypedDict):
    """This order says that the records up to `seq` are in the database and may be forgotten."""

    op: Literal["ack"]
    seq: int


Order = Start | Control | Limit | Subscribe | Ping | Acknowledge
Op = Literal["start", ControlOp, "limit", "subscribe", "ping", "ack"]

OutcomeName = Literal["SUCCEEDED", "FAILED", "CANCELLED", "HELD", "LOST"]


class Result(TypedDict):
    """A result says how an attempt ended and what it used."""

    outcome: OutcomeName
    exit_code: int | None
    signal: int | None
    detail: str | None
    """The cause in words, where the runner knows better than the task's own output."""
    seconds: float
    """This leaves out the time for which it was frozen."""
    cpu_seconds: float
    peak_memory_mib: float
    log_bytes: int
    code: NotRequired[CauseCode]
    """This says what kind of cause `detail` describes."""


RecordType = Literal["starting", "spawned", "resumed", "note", "ended", "withdrawn", "awaits", "needless"]


class Record(TypedDict):
    """A record is one thing that happened to one attempt.

    `starting` is on disk before anything is spawned. `ended` and `withdrawn` are final, and so is `needless`,
    which says that the attempt was not started because its outputs exist.
    """

    seq: int
    time: float
    id: int
    type: RecordType
    process: NotRequired[tuple[int, int | None]]
    """The pid and the start time of a new process group's leader."""
    note: NotRequired[tuple[str, str]]
    """The level and the text of a line for the attempt's system log."""
    path: NotRequired[str]
    """The output that it `awaits`, because another attempt is writing it."""
    result: NotRequired[Result]
    successor: NotRequired[int]
    """The standby attempt that takes over what the ended one held."""


class Reading(TypedDict):
    """A reading is what all the processes of one running attempt were measured to use."""

    id: int
    cpu_percent: float
    """This is the mean since the reading before. One busy core is 100."""
    cpu_seconds: float
    memory_mib: float
    peak_memory_mib: float
    gpu_percent: float | None
    gpu_memory_mib: float | None
    silent_seconds: float
    """It has printed nothing for this long, not counting time for which it was frozen."""


class Readings(TypedDict):
    """These are the readings of one pass. They replace all earlier ones, and are not journalled."""

    type: Literal["readings"]
    time: float
    cpu_percent: float
    """This is of all attempts together, with those that were too short to get a reading."""
    attempts: list[Reading]


class Blocked(TypedDict):
    """This lists all attempts that have been waiting for something, such as a mount that hangs."""

    type: Literal["blocked"]
    attempts: list[tuple[int, str]]
    """Each is an attempt's id, and words that follow "waiting for"."""


class Pong(TypedDict):
    """This shows that the runner's loop is turning."""

    type: Literal["pong"]


News = Readings | Blocked | Pong
"""News says how things stand, and so is never journalled."""


class Hello(TypedDict):
    """This is the runner's first line. An open attempt that is in neither list never reached it."""

    pid: int
    highest_id: int
    live: list[int]
    records: list[Record]
    features: NotRequired[list[str]]


_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def encode(message: Order | Record | News | Hello) -> bytes:
    return _JSON.encode(message).encode() + b"\n"


class LineBuffer:
    """This puts lines back together from the pieces in which a socket delivers them."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Take the next piece, and return the lines that it completes."""
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._partial += rest
            return []
        lines = (bytes(self._partial) + whole).split(b"\n")
        self._partial = bytearray(rest)
        return lines
