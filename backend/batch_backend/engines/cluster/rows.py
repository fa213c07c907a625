"""This module defines what a cluster's queue says, in terms that fit both clusters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster.memos import JobMemo
from batch_backend.engines.common.wording import to_datetime
from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Outcome, Reason, State

OUTCOMES = {
    State.RUNNING: Outcome.RUNNING,
    State.CANCELLING: Outcome.RUNNING,
    State.SUCCEEDED: Outcome.SUCCEEDED,
    State.FAILED: Outcome.FAILED,
    State.CANCELLED: Outcome.CANCELLED,
}
"""The outcome of the last attempt of a task in each state. In any other state, that attempt was lost."""


class Row(NamedTuple):
    """A `Row` is neighbouring tasks, as one line of the queue or the history has them."""

    submit_id: str
    tasks: range
    state: State
    why: views.Why | None = None
    """With the reason QUOTA it waits for room, and `explain` adds the numbers later."""
    runs: int = 0
    """How often it has started."""
    may_have_run_more: bool = False
    """The source may leave out earlier runs."""
    start: float | None = None
    end: float | None = None
    """A cluster's 0 means no time, so both times are None in that case."""
    exit_code: int | None = None
    other_exit_code: int | None = None
    """The source gives `exit_code` for this one too, so what was seen earlier may know better."""
    signal: int | None = None
    cause: str | None = None
    reason: Reason = Reason.FAILED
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
    granted: Mapping[str, float] = {}
    """What the run that those two figures are of was given, by quota."""
    steps: Sequence[str] = ()
    paused_since: float | None = None
    paused_seconds: float = 0


class Listing(NamedTuple):
    """A `Listing` is all that the queue and the history say of one job."""

    id: str
    request_id: str | None
    """This is read from our tag on the job, if it has one."""
    spec: JobSpec
    created: float
    needs: dict[str, float]
    rows: Sequence[Row]
    size: int = 0
    """How many tasks it was submitted with, if the cluster says."""
    partitions: str = ""
    """The partitions that it may use, separated by commas."""
    throttle: int | None = None
    polled_at: float = float("inf")
    memo: JobMemo | None = None
    """What to add to the job's memo."""
    unmade: Mapping[str, Row] = {}
    """By submit id, what is true of tasks that the cluster has not made yet, and so does not list."""


class Order(NamedTuple):
    """An `Order` records what we asked for some tasks. It is stored by position.

    It tells what became of a task that is not listed, and task.sh obeys it.
    """

    verb: str
    """cancel, hold or release; drop, which cancels a task that is not made yet; allow; or skip."""
    submit_id: str
    first: int
    last: int
    launches: int = 0
    """For allow: how many launches the task may have in all, though that is over its limit."""


def make_why(reason: Reason, text: str, note: str, start: float | None = None) -> views.Why:
    """Return a `Why`. `start` is when the cluster expects the job to start."""
    return views.Why(reason=reason, text=text, note=note, expected_start=to_datetime(start))


CANCELLED_BY_REQUEST = make_why(Reason.CANCELLED, "Cancelled by request.", "by you")
