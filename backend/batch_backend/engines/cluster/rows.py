"""What a cluster's queue says, in terms that fit both clusters."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import EventType, Level, Reason, State


class Row(NamedTuple):
    """Neighbouring tasks, as one line of the queue or the history has them."""

    wave: str
    """The cluster's id for the job. A job of ours has one more for each `retry`."""
    tasks: range
    state: State
    why: views.Why | None = None
    """With the reason QUOTA, it waits for room, and the numbers are added later."""
    runs: int = 0
    """How often it has started."""
    start: float | None = None
    end: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cause: str | None = None
    advice: str = ""
    host: str = ""
    logs: tuple[str, str] = ("", "")
    """The files of stdout and stderr."""
    handle: str = ""
    """What the cluster's tools call it, if it is a single task."""
    remote_output: bool = False
    """Its files stay on the worker until it ends."""
    counters: views.Counters | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None


class Listing(NamedTuple):
    """One job."""

    id: str
    request: str | None
    spec: JobSpec
    created: float
    needs: dict[str, float]
    rows: Sequence[Row]
    size: int = 0
    """How many tasks it was submitted with, if the cluster says."""
    pool: str = ""
    """The partitions that it may use."""
    asked: float = float("inf")
    """When the queue was."""
    memo: Mapping[str, object] = {}
    unborn: Mapping[str, Row] = {}
    """By wave, what is true of tasks that the cluster has not made yet, and so does not list."""


class Order(NamedTuple):
    """What we asked for. It tells what became of a task that is not listed, and task.sh obeys it."""

    verb: str
    wave: str
    first: int
    last: int
    number: int = 0


def moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def event(when: datetime, text: str, level: Level = Level.INFO) -> views.Event:
    return views.Event(
        time=when, last_time=when, type=EventType.STATUS_CHANGED, description=text, level=level
    )


def make_why(reason: Reason, text: str, note: str, start: float | None = None) -> views.Why:
    return views.Why(reason=reason, text=text, note=note, expected_start=moment(start))
