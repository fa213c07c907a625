"""This module words the why line and the toasts."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from batch_backend.model.states import Action, State
from batch_backend.model.units import plural
from batch_backend.model.views import ActionResult, Ending, JobRow, TaskRow
from batch_tui import formatting

PAST_TENSE = {
    Action.CANCEL: "cancelled",
    Action.RETRY: "retried",
    Action.HOLD: "held",
    Action.RELEASE: "released",
    Action.DELETE: "deleted",
}
_MAX_TOASTS = 2
_MAX_OUTCOMES = 4


class Summary(NamedTuple):
    """A `Summary` is what the why line shows for a job or a task."""

    symbol: formatting.Symbol
    subject: str
    text: str


class Toast(NamedTuple):
    """A `Toast` is a message that shows for a few seconds."""

    text: str
    bad_news: bool


def _progress(state: State, time: str, *remarks: str) -> str:
    """Return a sentence such as "Running for 2m · 3 of 8 done."."""
    head = state.capitalize()
    if time:
        head += f" in {time}" if state.finished else f" for {time}"
    return formatting.dot_separated(head, *remarks) + "."


def of_job(job: JobRow) -> Summary:
    """Return the scheduler's reason for the job's state or, if there is none, the job's progress."""
    done = f"{job.counts.get(State.SUCCEEDED, 0):,} of {job.task_count:,} done" if job.task_count > 1 else ""
    if not job.why:
        text = _progress(job.state, formatting.elapsed(job), done, formatting.job_note(job))
    elif job.state == State.RUNNING and State.FAILED not in job.counts:
        progress = _progress(job.state, formatting.elapsed(job), done)
        text = f"{progress} The next task: {job.why[0].lower()}{job.why[1:]}"
    else:
        text = job.why
    return Summary(formatting.state_symbol(job), formatting.job_label(job), text)


def of_task(job: JobRow, task: TaskRow) -> Summary:
    """Return the same for a row of the tasks table."""
    is_group = task.failure is not None
    subject = formatting.job_label(job) if is_group else f"{job.id}.{formatting.task_indexes(task)}"
    attempt = f"attempt {task.tries - 1}" if task.tries > 1 and task.count == 1 else ""
    text = task.why or _progress(task.state, formatting.task_time(task), attempt, task.note)
    return Summary(formatting.state_symbol(task), subject, text)


def of_endings(ended: Sequence[Ending]) -> list[Toast]:
    """Return a toast for each job that has ended or, if there are many, one for them all."""
    if len(ended) > _MAX_TOASTS:
        states = Counter(job.state for job in ended)
        text = ", ".join(f"{count:,} {state.lower()}" for state, count in states.most_common())
        return [Toast(f"{plural(len(ended), 'job')} ended: {text}", bad_news=State.FAILED in states)]
    toasts = []
    for job in ended:
        text = f"{formatting.STATES[job.state].glyph} {job.id} {job.name} {job.state.lower()}"
        toasts.append(Toast(text, bad_news=job.state == State.FAILED))
    return toasts


def of_results(action: Action, results: Sequence[ActionResult]) -> str:
    """Return what became of an action's targets, such as "3 jobs cancelled, 1 job had already finished"."""
    if len(results) == 1:
        return results[0].message
    outcomes = Counter(PAST_TENSE[action] if result.applied else result.detail for result in results)
    # A bare count would read as a job's id.
    parts = [f"{plural(count, 'job')} {outcome}" for outcome, count in outcomes.most_common(_MAX_OUTCOMES)]
    if len(outcomes) > _MAX_OUTCOMES:
        parts.append("…")
    return ", ".join(parts)
