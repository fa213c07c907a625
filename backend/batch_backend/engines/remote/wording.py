"""This module makes failure groups and why lines from the record of a remote job."""

import zlib
from collections import defaultdict

from batch_backend.engines.common.wording import and_the_rest, exit_words, join_names, with_error_line
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.logs.causes import generalise
from batch_backend.model import views
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.units import plural

_WAITING = (State.QUEUED, State.PENDING, State.HELD, State.SKIPPED)
_DEFAULT_WHYS = {
    State.QUEUED: (Reason.QUEUED, "Queued; the engine has given no reason yet."),
    State.PENDING: (Reason.QUEUED, "Waiting for its turn."),
    State.SCHEDULED: (Reason.STARTING, "Starting."),
    State.ASSIGNED: (Reason.STARTING, "Starting."),
    State.RUNNING: (Reason.RUNNING, "Running."),
    State.SUCCEEDED: (Reason.SUCCEEDED, "Succeeded."),
    State.FAILED: (Reason.FAILED, "Failed."),
    State.CANCELLING: (Reason.CANCELLING, "Being cancelled."),
    State.CANCELLED: (Reason.CANCELLED, "Cancelled."),
    State.HELD: (Reason.HELD, "Held."),
    State.SKIPPED: (Reason.SKIPPED, "Never run."),
    State.UNKNOWN: (Reason.UNKNOWN, "The engine no longer lists it, and never said how it ended."),
}


def _default_why(state: State) -> views.Why:
    reason, text = _DEFAULT_WHYS[state]
    return views.Why(reason=reason, text=text, note="")


def _cause(tasks: TaskRange) -> str:
    if tasks.cause:
        return tasks.cause
    if tasks.exit_code is None:
        return "no exit code"
    return exit_words(Outcome.FAILED, tasks.exit_code, tasks.attempts[-1].signal)


def failures(job: RemoteJob) -> list[views.Failure]:
    """Return the job's failure groups, the largest first.

    An id depends only on the cause, so it holds from one poll to the next.
    """
    groups: defaultdict[str, list[TaskRange]] = defaultdict(list)
    for tasks in job.tasks:
        if tasks.state == State.FAILED:
            groups[f"{_cause(tasks)} {generalise(job.error_line(tasks) or '')}"].append(tasks)
    found = [
        views.Failure(
            id=zlib.crc32(key.encode(errors="replace")) >> 1,
            exit_code=group[0].exit_code,
            cause=_cause(group[0]),
            line=job.error_line(group[0]),
            count=sum(tasks.count for tasks in group),
            tasks=[index for tasks in group for index in tasks.indexes],
        )
        for key, group in groups.items()
    ]
    return sorted(found, key=lambda failure: -failure.count)


def job_why(job: RemoteJob) -> views.Why:
    """Return the job's why line. If it goes on with some tasks failed, those come first."""
    why = job.why or _default_why(job.state)
    failed = job.counts.get(State.FAILED, 0)
    ended_otherwise = job.state.finished and job.state != State.FAILED
    explained_by_engine = job.state.finished and job.why is not None
    # A node's scripts decide how it ends, whatever its tasks did.
    if not failed or ended_otherwise or (job.parent and explained_by_engine):
        return why
    share = f"{failed:,} of {plural(job.spec.task_count, 'task')} failed"
    groups = failures(job)
    if not groups:
        return why if explained_by_engine else why.model_copy(update={"text": f"{share}.", "note": share})
    largest = groups[0]
    if job.nodes:
        names = join_names([job.nodes[index].name for index in largest.tasks])
        lead = f"{'Node' if largest.count == 1 else 'Nodes'} {names} failed"
    elif job.spec.task_count == 1:
        lead = "Failed"
    elif len(groups) > 1:
        lead = f"{share}, {largest.count:,}"
    else:
        lead = share
    text = f"{lead} with {with_error_line(largest.cause, largest.line)}."
    if tasks := job.task(largest.tasks[0]):
        text += tasks.advice
    if job.why and not job.state.finished:
        text += and_the_rest(why.text)
    return why.model_copy(update={"text": text, "note": largest.line or largest.cause})


def task_why(job: RemoteJob, tasks: TaskRange) -> views.Why:
    """Return the why line of the tasks. Those that wait with none of their own have the job's."""
    if tasks.why:
        return tasks.why
    if tasks.state == State.FAILED:
        cause = _cause(tasks)
        line = job.error_line(tasks)
        text = f"Failed with {with_error_line(cause, line)}.{tasks.advice}"
        note = line or cause
        if job.nodes:
            node = job.nodes[tasks.first].name
            text = f"Node {node}: {text}"
            note = f"{node}: {note}"
        return views.Why(reason=Reason.FAILED, text=text, note=note)
    return job.why if job.why and tasks.state in _WAITING else _default_why(tasks.state)
