"""What the why line and the toasts say."""

from collections import Counter
from collections.abc import Sequence

from batch_backend.model.states import Action, State
from batch_backend.model.text import clip
from batch_backend.model.units import plural
from batch_backend.model.views import ActionResult, Ending, JobRow, TaskRow
from batch_tui import formatting

_PAST = {
    Action.CANCEL: "cancelled",
    Action.RETRY: "retried",
    Action.HOLD: "held",
    Action.RELEASE: "released",
    Action.DELETE: "deleted",
}
_LONGEST_NAME = 24


def _uneventful(state: State, time: str, remarks: Sequence[str]) -> str:
    how_long = f" {'in' if state.finished else 'for'} {time}" if time else ""
    return " · ".join(filter(None, [f"{state.capitalize()}{how_long}", *remarks])) + "."


def of_job(job: JobRow) -> tuple[str, str]:
    """Its name, and the scheduler's reason; with none, how it is getting on."""
    done = f"{job.counts.get(State.SUCCEEDED, 0):,} of {job.task_count:,} done" if job.task_count > 1 else ""
    text = job.why or _uneventful(job.state, formatting.elapsed(job), [done, formatting.job_note(job)])
    if job.why and job.state == State.RUNNING and State.FAILED not in job.counts:
        progress = _uneventful(job.state, formatting.elapsed(job), [done])
        text = f"{progress} The next task: {text[0].lower()}{text[1:]}"
    return f"{job.id} {clip(job.name, _LONGEST_NAME)}", text


def of_task(job: JobRow, task: TaskRow) -> tuple[str, str]:
    subject = of_job(job)[0] if task.failure is not None else f"{job.id}.{formatting.task_indexes(task)}"
    retried = f"attempt {task.tries - 1}" if task.tries > 1 and task.count == 1 else ""
    return subject, task.why or _uneventful(task.state, formatting.task_time(task), [retried, task.note])


def endings(ended: Sequence[Ending], most: int) -> list[tuple[str, bool]]:
    """A toast for each job, or one for all; each with whether it is bad news."""
    if len(ended) > most:
        states = Counter(it.state for it in ended)
        text = ", ".join(f"{count:,} {state.lower()}" for state, count in states.most_common())
        return [(f"{plural(len(ended), 'job')} ended: {text}", State.FAILED in states)]
    return [
        (
            f"{formatting.STATES[it.state].glyph} {it.id} {it.name} {it.state.lower()}",
            it.state == State.FAILED,
        )
        for it in ended
    ]


def outcome(action: Action, results: Sequence[ActionResult]) -> str:
    """`12 cancelled, 1 had already finished`."""
    if len(results) == 1:
        return results[0].message
    kinds = Counter(
        _PAST[action]
        if it.applied
        else it.message.partition(f" {it.name} ")[2]
        if it.job
        else "no longer there"
        for it in results
    )
    return ", ".join(f"{count:,} {words}" for words, count in kinds.most_common(4)) + ", …" * (len(kinds) > 4)
