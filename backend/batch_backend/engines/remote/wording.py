"""Failure groups and why lines, from a remote job's record."""

import zlib
from collections import defaultdict

from batch_backend.engines.common.wording import exit_words, join_names, with_line
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.logs.causes import generalise
from batch_backend.model import views
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.units import plural

_WAITING = (State.QUEUED, State.PENDING, State.HELD, State.SKIPPED)
_PLAIN = {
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


def _plain(state: State) -> views.Why:
    return views.Why(reason=_PLAIN[state][0], text=_PLAIN[state][1], note="")


def _cause(tasks: TaskRange) -> str:
    signal = tasks.attempts[-1].signal if tasks.attempts else None
    known = tasks.exit_code is not None
    return tasks.cause or (exit_words(Outcome.FAILED, tasks.exit_code, signal) if known else "no exit code")


def failures(job: RemoteJob) -> list[views.Failure]:
    """The commonest first. An id depends only on the cause, so it holds from one survey to the next."""
    groups: defaultdict[str, list[TaskRange]] = defaultdict(list)
    for tasks in job.tasks:
        if tasks.state == State.FAILED:
            groups[f"{_cause(tasks)} {generalise(job.line_of(tasks) or '')}"].append(tasks)
    found = [
        views.Failure(
            id=zlib.crc32(key.encode(errors="replace")) >> 1,
            exit_code=group[0].exit_code,
            cause=_cause(group[0]),
            line=job.line_of(group[0]),
            count=sum(tasks.count for tasks in group),
            tasks=[index for tasks in group for index in tasks.indexes],
        )
        for key, group in groups.items()
    ]
    return sorted(found, key=lambda failure: -failure.count)


def job_why(job: RemoteJob) -> views.Why:
    """For a job that goes on with some tasks failed, those come first."""
    why, failed = job.why or _plain(job.state), job.counts.get(State.FAILED, 0)
    decided = job.parent and job.why and job.state.finished  # by a node's scripts, whatever its tasks did
    if decided or not failed or job.state.finished != (job.state == State.FAILED):
        return why
    groups, share = failures(job), f"{failed:,} of {plural(job.spec.task_count, 'task')} failed"
    if not groups:
        return (
            why
            if job.state.finished and job.why
            else why.model_copy(update={"text": f"{share}.", "note": share})
        )
    first = groups[0]
    lead = "Failed" if job.spec.task_count == 1 else share + (f", {first.count:,}" if len(groups) > 1 else "")
    if job.nodes:
        names = join_names([job.nodes[index].name for index in first.tasks])
        lead = f"{'Node' if first.count == 1 else 'Nodes'} {names} failed"
    text = f"{lead} with {with_line(first.cause, first.line)}."
    text += tasks.advice if (tasks := job.task(first.tasks[0])) else ""
    if job.why and not job.state.finished:
        text += f" The rest: {why.text[0].lower()}{why.text[1:]}"
    return why.model_copy(update={"text": text, "note": first.line or first.cause})


def task_why(job: RemoteJob, tasks: TaskRange) -> views.Why:
    if tasks.why:
        return tasks.why
    if tasks.state == State.FAILED:
        cause, line = _cause(tasks), job.line_of(tasks)
        node = f"{job.nodes[tasks.first].name}: " if job.nodes else ""
        return views.Why(
            reason=Reason.FAILED,
            text=f"{node and 'Node '}{node}Failed with {with_line(cause, line)}.{tasks.advice}",
            note=node + (line or cause),
        )
    return job.why if job.why and tasks.state in _WAITING else _plain(tasks.state)
