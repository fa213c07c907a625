"""This module judges which tasks of a packed job run again because their allocation ended before they did.

Such a task is *cut off*. It is shown as waiting, until `follow_ups` submits it again in a *continuation*.
"""

import math
from collections.abc import Sequence

from batch_backend.engines.cluster.journal import TaskJournal
from batch_backend.engines.cluster.memos import job_memo, submit_id_of, task_memo
from batch_backend.engines.cluster.rows import CANCELLED_BY_REQUEST, Row, make_why
from batch_backend.engines.remote.records import TARGET, RemoteJob, TaskRange
from batch_backend.model.states import Reason, State

MAX_FRUITLESS = 4
"""A job is given up on when this many continuations in a row have finished no task."""


def is_cut_off(tasks: TaskRange) -> bool:
    return tasks.state == State.PENDING and "cut_off" in task_memo(tasks)


def _is_going(row: Row) -> bool:
    """Return whether the allocation was cancelled, or is ending in a way that is not told yet."""
    return row.state in (State.CANCELLED, State.CANCELLING) or (row.state == State.RUNNING and bool(row.end))


def _was_outlasted(cancelled: Row, rows: Sequence[Row]) -> bool:
    """Return whether another allocation went on after this one's cancel, which then spared the job."""
    for row in rows:
        if not row.state.finished and not _is_going(row):
            return True
        if row.state in (State.SUCCEEDED, State.FAILED) and (row.end or 0) > (cancelled.end or math.inf):
            return True
    return False


def waiting_row(row: Row, journal: TaskJournal | None, rows: Sequence[Row], job: RemoteJob) -> Row | None:
    """Return the row of tasks that have no verdict, if they were cut off and are to run again.

    `row` is that of their allocation, and `rows` are those of all the job's allocations.
    """
    if journal and journal.continued_in == row.submit_id:
        return None  # it was running both times, so it is taken for the cause
    if row.state == State.FAILED and (row.cause or row.signal):
        cause = row.cause or f"signal {row.signal}"
    elif row.state == State.CANCELLED and row.runs:
        first, *_ = job_memo(job).get("cut_off_under") or [row.submit_id]
        if row.submit_id != first or not _was_outlasted(row, rows):
            return None
        cause = "a cancel from outside"
    else:
        return None
    text = (
        f"Its allocation was ended by {cause}, so it is submitted again as soon as the job's limit on "
        f"parallelism allows. `batch-tui cancel {TARGET}` prevents that."
    )
    why = make_why(Reason.QUEUED, text, "cut off")
    return Row(row.submit_id, row.tasks, State.PENDING, why=why, end=row.end)


def count_settled(job: RemoteJob) -> int:
    """Return how many of the job's tasks have come to an end of their own."""
    return sum(tasks.count for tasks in job.tasks if "settled" in tasks.memo)


def why_given_up(job: RemoteJob) -> str | None:
    """Return why the job's tasks that were cut off do not run again, if they do not."""
    if job.spec.fail_fast and job.counts.get(State.FAILED):
        return "a task has failed, and the job is fail-fast"
    if job_memo(job).get("settled_counts", []).count(count_settled(job)) >= MAX_FRUITLESS:
        return f"{MAX_FRUITLESS} submissions in a row have finished no task"
    newest = max(int(submit_id_of(tasks)) for tasks in job.tasks if is_cut_off(tasks))
    for tasks in job.tasks:
        from_outside = "settled" not in tasks.memo and tasks.why != CANCELLED_BY_REQUEST
        if tasks.state == State.CANCELLED and from_outside and int(submit_id_of(tasks)) >= newest:
            return "other allocations were cancelled from outside"
    return None
