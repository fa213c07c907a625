"""This module makes failure groups and why lines from the record of a remote job."""

import time
import zlib
from collections import defaultdict

from batch_backend.engines.common.distinction import GroupInputs, group_inputs
from batch_backend.engines.common.flags import JobFlags
from batch_backend.engines.common.wording import (
    and_the_rest,
    clock_words,
    exit_words,
    failure_words,
    join_names,
    with_error_line,
)
from batch_backend.engines.remote.records import INCOMPLETE_LOG, RemoteJob, TaskRange, attempt_key
from batch_backend.logs.grouping import failure_key
from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.targets import merged
from batch_backend.model.units import plural

_WAITING = (State.QUEUED, State.PENDING, State.HELD, State.SKIPPED)
_OUTLAST_A_START_TIME = (Reason.HELD, Reason.PAUSED, Reason.CANCELLING, Reason.SKIPPED)
"""These reasons matter more than a start time that has not come."""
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


def _how_it_failed(job: RemoteJob, tasks: TaskRange) -> str:
    """Return the cause with its error line. Only a log that has been read can be said to have none."""
    line = job.error_line(tasks)
    was_read = job.lines.get(attempt_key(tasks), INCOMPLETE_LOG) != INCOMPLETE_LOG
    if tasks.cause or tasks.exit_code is None or not was_read:
        return with_error_line(_cause(tasks), line)
    return failure_words(Outcome.FAILED, tasks.exit_code, tasks.attempts[-1].signal, line)


def failures(job: RemoteJob) -> list[views.Failure]:
    """Return the job's failure groups, the largest first.

    An id depends only on the cause, so it holds from one poll to the next.
    """
    groups: defaultdict[str, list[TaskRange]] = defaultdict(list)
    for tasks in job.tasks:
        if tasks.state == State.FAILED:
            values = job.params.of(tasks.first).values()
            groups[failure_key(_cause(tasks), job.error_line(tasks), values)].append(tasks)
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


def inputs_of_group(job: RemoteJob, failed: list[int]) -> GroupInputs:
    """Return what the parameters say about the failure group that has these tasks."""
    succeeded = (tasks.indexes for tasks in job.tasks if tasks.state == State.SUCCEEDED)
    return group_inputs(job.params, failed, merged(succeeded) if job.params and len(failed) > 1 else [])


def is_too_early(spec: JobSpec, now: float) -> bool:
    return spec.not_before is not None and now < spec.not_before.timestamp()


def with_times(why: views.Why, spec: JobSpec) -> views.Why:
    """Return the reason of what waits, with any time of its start, which is put on the reader's clock."""
    now = time.time()
    if spec.not_before and is_too_early(spec, now) and why.reason not in _OUTLAST_A_START_TIME:
        when = clock_words(spec.not_before.timestamp(), now)
        text = f"It may not start before {when}."
        return views.Why(
            reason=Reason.NOT_BEFORE, text=text, note=f"at {when}", expected_start=spec.not_before
        )
    if not why.expected_start:
        return why
    when = clock_words(why.expected_start.timestamp(), now)
    return why.model_copy(update={"text": f"{why.text} The cluster expects it to start by {when}."})


def _with_other_ends(job: RemoteJob, why: views.Why) -> views.Why:
    """Return the reason of a cancelled or skipped job, with how its other tasks ended."""
    others = [f"{count:,} {state.lower()}" for state, count in job.counts.items() if state != job.state]
    if not others:
        return why
    share = f"{job.counts.get(job.state, 0):,} of {plural(job.spec.task_count, 'task')}"
    text = f"{share}: {why.text} Of the rest, {join_names(others)}."
    return why.model_copy(update={"text": text, "note": others[0]})


def job_why(job: RemoteJob) -> views.Why:
    """Return the job's why line. If it goes on with some tasks failed, those come first."""
    why = job.why or _default_why(job.state)
    if job.state in (State.CANCELLED, State.SKIPPED) and job.counts.get(job.state):
        return _with_other_ends(job, why)
    if not job.state.finished:
        why = with_times(why, job.spec)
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
    first = job.task(largest.tasks[0])
    assert first
    text = f"{lead} with {_how_it_failed(job, first)}."
    text += inputs_of_group(job, largest.tasks).sentence + first.advice
    if job.why and not job.state.finished:
        text += and_the_rest(why.text)
    reasons = {tasks.reason for tasks in job.tasks if tasks.state == State.FAILED}
    reason = first.reason if job.state == State.FAILED and len(reasons) == 1 else why.reason
    return why.model_copy(update={"reason": reason, "text": text, "note": largest.line or largest.cause})


def task_why(job: RemoteJob, tasks: TaskRange) -> views.Why:
    """Return the why line of the tasks. Those that wait with none of their own have the job's."""
    if tasks.why:
        return with_times(tasks.why, job.spec) if tasks.state == State.PENDING else tasks.why
    if tasks.state == State.FAILED:
        cause = _cause(tasks)
        line = job.error_line(tasks)
        text = f"Failed with {_how_it_failed(job, tasks)}.{tasks.advice}"
        note = line or cause
        if job.nodes:
            node = job.nodes[tasks.first].name
            text = f"Node {node}: {text}"
            note = f"{node}: {note}"
        return views.Why(reason=tasks.reason, text=text, note=note)
    why = job.why if job.why and tasks.state in _WAITING else _default_why(tasks.state)
    return with_times(why, job.spec) if tasks.state == State.PENDING else why


def with_flags(why: views.Why, flags: JobFlags) -> views.Why:
    """Return a running job's reason with what its flagged tasks add to it."""
    if not flags.counts:
        return why
    if why.reason == Reason.RUNNING and not why.note:
        return why.model_copy(update={"text": flags.text, "note": flags.note})
    note = " · ".join(filter(None, [flags.note, why.note]))
    return why.model_copy(update={"text": f"{why.text} {flags.text}", "note": note})
