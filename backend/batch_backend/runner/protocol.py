"""What daemon and runner say to each other: one JSON object a line.

A runner outlives upgrades of the daemon, so fields may be added here but none may change its meaning.
"""

import json
from typing import Literal, NotRequired, TypedDict

MARKER = "BATCH_TUI_ATTEMPT"
"""A variable in each task's environment that tells its processes from all others."""


class ContainerStep(TypedDict):
    runtime: str
    podman: bool
    environment: dict[str, str]
    """Of the runtime's command, not of the container."""
    flags: list[str]
    variables: dict[str, str]
    secrets: list[str]
    """Names in `environment` that the container is given too."""
    gpus: str
    """The devices that it gets if the attempt was granted none."""
    in_folder: bool


class Step(TypedDict):
    label: str
    kind: Literal["command", "shell", "script", "script_path", "container", "barrier"]
    words: list[str]
    """The argument list of a command, or a container's image and arguments; for other kinds, their text."""
    container: NotRequired[ContainerStep]
    variables: dict[str, str]
    ignore_exit_status: bool
    background: bool
    always_run: bool
    timeout: float | None


class Transfer(TypedDict):
    executable: str | None
    inputs: list[str]
    outputs: list[str] | None
    """None is every new or changed file at the top of the scratch folder."""
    remaps: dict[str, str]
    preserve_paths: bool
    only_on_success: bool


class SubmitFileRun(TypedDict):
    """How a task of a submit file is run. With no `transfer`, it runs in `folder`, else in `scratch`."""

    cluster: int
    folder: str
    scratch: str
    stdin: str | None
    stdout: str | None
    stderr: str | None
    transfer: Transfer | None
    checkpoint_exit: int | None


class Plan(TypedDict):
    """What all attempts of one job have in common."""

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
    """Put before the arguments of every step that is not a container."""
    export: NotRequired[list[str]]
    """Run when the steps are over, with the further arguments that `logs.export` describes."""
    files: NotRequired[dict[str, str]]
    """Texts by path, to be there before the first step."""
    launch: NotRequired[SubmitFileRun]


class Grant(TypedDict):
    id: int
    """Rises with every grant. The runner ignores one that is not above all it has seen."""
    task: int
    attempt: int
    variables: dict[str, str]
    item: str | None
    plan: NotRequired[Plan]
    """In place of the job's, where each task has its own."""
    refusal: NotRequired[str]
    """Why it cannot be started."""


class Start(TypedDict):
    op: Literal["start"]
    mode: Literal["now", "gang", "standby"]
    """A standby attempt starts when another of its job ends, in that one's place."""
    plan: Plan
    grants: list[Grant]


class Direct(TypedDict):
    """`promote` starts, and `withdraw` drops, attempts that are still on standby. `stop` ends any."""

    op: Literal["promote", "withdraw", "stop"]
    ids: list[int]


class Acknowledge(TypedDict):
    """Records up to `seq` are in the database, so the journal may forget them."""

    op: Literal["ack"]
    seq: int


Order = Start | Direct | Acknowledge

Ending = Literal["SUCCEEDED", "FAILED", "CANCELLED", "HELD", "LOST"]


class Result(TypedDict):
    outcome: Ending
    exit_code: int | None
    signal: int | None
    detail: str | None
    """The cause in words, where the runner knows better than the task's own output."""
    seconds: float
    cpu_seconds: float
    peak_memory_mib: float
    log_bytes: int


class Record(TypedDict):
    """One thing that happened to one attempt.

    `starting` is on disk before anything is spawned. `ended` and `withdrawn` are final.
    """

    seq: int
    time: float
    id: int
    type: Literal["starting", "spawned", "resumed", "note", "ended", "withdrawn"]
    process: NotRequired[tuple[int, int | None]]
    """Pid and start time of a new process group's leader."""
    note: NotRequired[tuple[str, str]]
    """Level and text."""
    result: NotRequired[Result]
    successor: NotRequired[int]
    """The standby attempt that takes over what the ended one held."""


class Hello(TypedDict):
    """The runner's first line. An open attempt that is in neither list never reached it."""

    pid: int
    highest_id: int
    live: list[int]
    records: list[Record]


_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def encode(message: Order | Record | Hello) -> bytes:
    return _JSON.encode(message).encode() + b"\n"


class Lines:
    """Puts lines back together from the pieces in which a socket delivers them."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        whole, newline, rest = data.rpartition(b"\n")
        lines = (bytes(self._partial) + whole).split(b"\n") if newline else []
        if newline:
            self._partial.clear()
        self._partial += rest
        return lines
