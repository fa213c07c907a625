"""This module words the why line and the toasts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Action, Reason, State
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import MIB, format_duration, format_number, format_size, plural
from batch_backend.model.usage import JobUsage
from batch_backend.model.views import ActionResult, Ending, JobDetail, JobRow, Overview, Page, TaskRow
from batch_tui import formatting

PAST_TENSE = {
    Action.CANCEL: "cancelled",
    Action.RETRY: "retried",
    Action.HOLD: "held",
    Action.RELEASE: "released",
    Action.DELETE: "deleted",
    Action.EDIT: "edited",
    Action.PAUSE: "paused",
    Action.RESUME: "resumed",
}
_SIX_DAYS = 6 * 86400
_MAX_NAME = 16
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


def _done(job: JobRow) -> str:
    return f"{job.counts.get(State.SUCCEEDED, 0):,} of {job.task_count:,} done" if job.task_count > 1 else ""


def _expected_end(job: JobRow) -> str:
    """Return words such as "ends about 14:05", with the day unless that is today."""
    if not job.remaining_seconds:
        return ""
    if job.remaining_seconds > _SIX_DAYS:
        return f"ends in about {format_duration(job.remaining_seconds)}"
    now = datetime.now(UTC)
    end = (now + timedelta(seconds=job.remaining_seconds)).astimezone()
    day = "" if end.date() == now.astimezone().date() else f"{end:%a} "
    return f"ends about {day}{end:%H:%M}"


def totals(job: JobRow) -> list[str]:
    """Return the facts at the top of the usage view, the most useful first."""
    time = formatting.elapsed(job)
    facts = [_done(job), _expected_end(job), formatting.rate(job), f"ran for {time}" if time else ""]
    if isinstance(job, JobDetail) and job.usage:
        facts.append(f"{format_duration(job.usage.cpu_seconds)} of CPU")
        facts.append(f"at most {format_size(job.usage.peak_memory_mib * MIB)} a task")
    return [fact for fact in facts if fact]


def of_job(job: JobRow) -> Summary:
    """Return the scheduler's reason for the job's state or, if there is none, the job's progress."""
    why_is_about_waiting = State.FAILED not in job.counts and not job.flags and not job.paused
    if not job.why:
        remarks = _done(job), formatting.job_note(job), _expected_end(job)
        text = _progress(job.state, formatting.elapsed(job), *remarks)
    elif job.state == State.RUNNING and why_is_about_waiting:
        progress = _progress(job.state, "", _expected_end(job))  # short, to leave room for the reason
        if job.reason == Reason.HELD:  # those are not next, and the reason may say how many they are
            text = f"{progress} {job.why}"
        else:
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


def welcome(ended: Mapping[State, Page[JobRow]], overview: Overview, unseen_failures: int) -> str:
    """Return the line that says what ended since the last visit, and what needs the user. It may be empty.

    `ended` has the first few jobs that ended in each state, with their total.
    """
    endings: list[str] = []
    for state, page in ended.items():
        if page.total:
            count = f"{page.total:,}" if endings else plural(page.total, "job")
            is_named = state == State.FAILED and page.total == len(page.rows)
            names = ", ".join(clip(job.name, _MAX_NAME) for job in page.rows)
            endings.append(f"{count} {state.lower()}" + (f" ({names})" if is_named else ""))
    needs = []
    if held := overview.counts.get(State.HELD):
        needs.append(f"{held:,} held")
    if (earlier := unseen_failures - ended[State.FAILED].total) > 0:
        needs.append(plural(earlier, "earlier failure"))
    needs += formatting.flag_counts(overview.flags)
    sentences = [f"While you were away: {', '.join(endings)}."] if endings else []
    if needs:
        sentences.append(f"Needs you: {', '.join(needs)}.")
    return " ".join(sentences)


def window_title(counts: Mapping[State, int], engine: str, *, paused: bool) -> str:
    """Return the terminal's title. What matters most comes first, as a tab shows only its start."""
    parts = ["paused"] if paused else []
    for state in (State.FAILED, State.HELD, State.RUNNING, State.QUEUED):
        if counts.get(state):
            parts.append(f"{counts[state]:,} {state.lower()}")
    name = "batch-tui" if engine == "local" else f"batch-tui on {one_line(engine)}"
    return f"{', '.join(parts)} - {name}" if parts else name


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


def used_and_asked(usage: JobUsage, needs: Mapping[str, float]) -> list[str]:
    """Return a sentence on the CPU time and one on the memory, each against what was asked for."""
    cpu = f"{format_duration(usage.cpu_seconds)} of CPU time"
    if usage.seconds and (cpus := needs.get(CPUS)):
        asked_cpus = "1 CPU" if cpus == 1 else f"{format_number(cpus)} CPUs"
        cpu += f": {usage.cpu_seconds / (usage.seconds * cpus):.0%} of the {asked_cpus} asked for"
    memory = f"At most {format_size(usage.peak_memory_mib * MIB)}"
    if asked := needs.get(MEMORY):
        memory += f": {usage.peak_memory_mib / asked:.0%} of the {format_size(asked * MIB)} asked for"
    return [f"{cpu}.", f"{memory}."]
