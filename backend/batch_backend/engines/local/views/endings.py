"""This module says in words why a local job or task ended as it did."""

from batch_backend.engines.common.wording import clock_words
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.inputs import group_words
from batch_backend.engines.local.wording import Words
from batch_backend.model.states import Outcome, Reason
from batch_backend.model.units import plural
from batch_backend.scheduler import following
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase
from batch_backend.store.history import PastAttempt

CONDITIONS = {"success": "succeed", "any": "end", "failure": "fail"}
"""This has a verb for each way in which a job may have to end for another to start."""


def last_attempt(context: Context, job: Job, index: int) -> PastAttempt | None:
    return context.store.history.last_attempts(job.id, range(index, index + 1)).get(index)


def succeeded(context: Context, job: Job, index: int | None) -> Words:
    if job.spec.creates and (index is not None or job.spec.task_count == 1):
        last = last_attempt(context, job, index or 0)
        if not last or last.result.outcome != Outcome.SUCCEEDED:
            return Words("Succeeded with no attempt, as what it creates was there.", "already there")
    elif index is None and (found := job.progress.found_done):
        text = f"Succeeded; {plural(found, 'task')} did not run, as what they create was there."
        return Words(text, f"{found:,} already there")
    return Words("Succeeded.", "")


def skipped(context: Context, job: Job, index: int | None) -> Words:
    if job.spec.after_each and job.progress.skipped_by is None:
        return _skipped_each(context, job, int(job.spec.after_each), index)
    other_id = job.progress.skipped_by or 0
    other = context.state.peek(other_id)
    conditions = (when for parent, when in job.progress.waiting_on if parent == other_id)
    needed = CONDITIONS[next(conditions, "any")]
    state = other.progress.state.lower() if other else "deleted"
    text = f"Skipped: it needs {context.label(other_id)} to {needed}, and that {_fate(state)}."
    if state in ("failed", "cancelled"):
        text += f" `batch-tui retry {other_id}` brings it back."
    return Words(text, f"job {other_id} {state}")


def _fate(state: str) -> str:
    return state if state in ("failed", "succeeded") else f"was {state}"


def _skipped_each(context: Context, job: Job, earlier_id: int, index: int | None) -> Words:
    """Return why tasks were skipped that each follow one of the earlier job's."""
    label = context.label(earlier_id)
    earlier = following.earlier_phases(context.state, job)
    may_be_retried = context.store.catalog.exists(earlier_id)
    if index is not None:
        task = following.earlier_task(job, index)
        state = earlier[task].state.lower()
        text = f"Skipped: it follows task {task} of {label}, which {_fate(state)}."
        if may_be_retried and earlier[task] != Phase.SKIPPED:
            text += f" `batch-tui retry {earlier_id}.{task}` brings it back."
        return Words(text, f"{earlier_id}.{task} {state}")
    count = job.phases.counts[Phase.SKIPPED]
    text = f"Skipped, as no task of {label} succeeded."
    if count < job.spec.task_count:
        done = job.phases.counts[Phase.SUCCEEDED]
        rest = f"{count:,} {_fate_of_many(Phase.SKIPPED, count)}"
        whose = "its task" if count == 1 else "their tasks"
        text = f"{done:,} succeeded, and {rest} because {whose} of {label} did not."
    if may_be_retried and earlier.count(Phase.FAILED, Phase.CANCELLED):
        text += f" `batch-tui retry {earlier_id}` brings {'it' if count == 1 else 'them'} back."
    return Words(text, f"{count:,} skipped after {earlier_id}")


def cancelled(context: Context, job: Job, index: int | None) -> Words:
    if job.progress.stopped_by == "fail-fast":
        return Words("Cancelled because another task failed, and the job is fail-fast.", "fail-fast")
    if index is not None or not job.progress.ended:
        return Words("Cancelled by request.", "by you")
    counts = job.phases.counts
    others = [
        f"{counts[phase]:,} {_fate_of_many(phase, counts[phase])}"
        for phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.SKIPPED)
        if counts[phase]
    ]
    when = clock_words(job.progress.ended, context.clock())
    if not others:
        return Words(f"Cancelled by request at {when}.", f"by you, {when}")
    share = f"{counts[Phase.CANCELLED]:,} of {job.spec.task_count:,} tasks"
    return Words(f"Cancelled by request: {share}; {', '.join(others)}.", others[0])


def _fate_of_many(phase: Phase, count: int) -> str:
    if phase == Phase.SKIPPED:
        return "was skipped" if count == 1 else "were skipped"
    return phase.name.lower()


def failure_reason(context: Context, job: Job, index: int | None) -> Reason:
    """Return FAILED or, if all the failed tasks in question ran out of memory or stalled, that."""
    if index is not None:
        last = last_attempt(context, job, index)
        return wording.failure_reason(last.result.code if last else None)
    codes = context.store.history.cause_codes(job.id)
    return wording.failure_reason(codes[0] if len(codes) == 1 else None)


def failed(context: Context, job: Job, index: int | None) -> Words:
    if index is None and job.spec.task_count > 1:
        return failures(context, job)
    last = last_attempt(context, job, index or 0)
    if not last or (job.progress.stopped_by == "stockout" and last.result.outcome != Outcome.FAILED):
        return _fatal_stockout(job)
    result = last.result
    if result.outcome == Outcome.CANCELLED:
        return Words(f"Failed: {result.detail or 'stopped with its gang'}.", "stopped with its gang")
    times = f" {last.number + 1} times, last" if last.number else ""
    text = f"Failed{times} with {wording.ending_and_cause(result, last.line)}"
    if job.spec.retries and not job.spec.may_retry(result.exit_code):
        text += " That exit code is not retried."
    return Words(text, wording.ending_note(result))


def failures(context: Context, job: Job) -> Words:
    """Return what the failed tasks of an array have in common, whether or not the job is over."""
    history = context.store.history
    count = job.phases.counts[Phase.FAILED]
    if job.progress.setback and (last := last_attempt(context, job, job.progress.setback.task)):
        how = wording.ending_and_cause(last.result, last.line)
        text = f"Task {last.task} failed with {how} The gang was stopped with it."
        return Words(text, f"task {last.task} broke the gang")
    causes = history.causes(job.id, 1)
    first = last_attempt(context, job, causes[0].first) if causes else None
    if not first or job.progress.stopped_by == "stockout":
        return _fatal_stockout(job)
    top = causes[0]
    kinds = history.count_causes(job.id)
    how = wording.ending_and_cause(first.result, first.line)
    rest = group_words(context, job, top.id)
    if job.progress.stopped_by == "fail-fast":
        rest += " The rest were cancelled, as the job is fail-fast."
    share = f"{count:,} of {job.spec.task_count:,} tasks failed"
    if count == 1:
        note = wording.ending_note(first.result)
        return Words(f"Task {top.first} failed with {how}{rest}", f"task {top.first}: {note}")
    if kinds == 1:
        return Words(f"{share} alike, with {how}{rest}", f"{count:,} failed alike")
    text = f"{share}, for {kinds:,} reasons; {top.tasks:,} with {how}{rest}"
    return Words(text, f"{count:,} failed, {kinds:,} ways")


def _fatal_stockout(job: Job) -> Words:
    if not job.progress.shortage:
        return Words("Failed on a stock-out, as it asked to: it found no room.", "stock-out")
    lack, note = wording.shortage_words(job.progress.shortage)
    return Words(f"Failed on a stock-out, as it asked to: it {lack}.", f"stock-out: {note}")
