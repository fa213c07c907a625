"""This module says how states, levels, times and progress look, in the commands and the dashboard alike.

Nothing is shown by colour alone: there is always a glyph or a word too.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from batch_backend.model.quotas import short_name
from batch_backend.model.states import TIME_LIMIT_EXIT, Flag, Level, Reason, State
from batch_backend.model.text import clip
from batch_backend.model.units import format_amount, format_duration, format_number

if TYPE_CHECKING:
    from batch_backend.model.logs import LogLine
    from batch_backend.model.spec import JobSpec
    from batch_backend.model.views import JobRow, TaskRow

MAX_LABEL_NAME = 24
_SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "day": 86400}


class Symbol(NamedTuple):
    """A `Symbol` is the character that stands for a state or a level, with its colour."""

    glyph: str
    colour: str
    """This is a name that terminals know. The dashboard maps it onto its theme."""


_JOB_STATES = {
    State.QUEUED: Symbol("○", "yellow"),
    State.SCHEDULED: Symbol("◐", "cyan"),
    State.RUNNING: Symbol("●", "cyan"),
    State.SUCCEEDED: Symbol("✓", "green"),
    State.FAILED: Symbol("✗", "red"),
    State.CANCELLING: Symbol("⊘", "yellow"),
    State.CANCELLED: Symbol("⊘", "bright_black"),
    State.HELD: Symbol("‖", "magenta"),
    State.SKIPPED: Symbol("–", "bright_black"),
    State.UNKNOWN: Symbol("?", "magenta"),
}
STATES = _JOB_STATES | {state.for_task: symbol for state, symbol in _JOB_STATES.items()}
RETRYING = Symbol("↻", "yellow")
PAUSED = Symbol("‖", "yellow")
FLAGGED = Symbol("!", "yellow")

FLAGS = {Flag.BLOCKED: "blocked", Flag.OVER_MEMORY: "over memory", Flag.SILENT: "silent", Flag.SLOW: "slow"}

LEVELS = {
    Level.DEBUG: Symbol("D", "bright_black"),
    Level.INFO: Symbol(" ", "default"),
    Level.WARNING: Symbol("W", "yellow"),
    Level.ERROR: Symbol("E", "red"),
}

BAR_SEGMENTS = {
    Symbol("■", "green"): (State.SUCCEEDED,),
    Symbol("x", "red"): (State.FAILED,),
    Symbol("□", "cyan"): (State.RUNNING, State.ASSIGNED, State.CANCELLING),
    Symbol("=", "magenta"): (State.HELD,),
    Symbol("·", "bright_black"): (State.PENDING, State.CANCELLED, State.SKIPPED, State.UNKNOWN),
}
"""These are the segments of a progress bar from left to right, with the task states that each counts."""


def state_symbol(row: JobRow | TaskRow) -> Symbol:
    if row.reason == Reason.PAUSED:
        return PAUSED
    return RETRYING if row.reason == Reason.BACKOFF and row.state != State.RUNNING else STATES[row.state]


def state_cell(row: JobRow | TaskRow) -> tuple[str, str]:
    """Return the text of a table's STATE cell, and its colour."""
    symbol = state_symbol(row)
    return f"{symbol.glyph} {'paused' if symbol == PAUSED else row.state.lower()}", symbol.colour


def plain_state_cell(state: State) -> tuple[str, str]:
    """Return the same for a row that has a state but no reason."""
    return f"{STATES[state].glyph} {state.lower()}", STATES[state].colour


def gutter(line: LogLine) -> Symbol:
    """Return the mark that stands to the left of a line of a log."""
    symbol = LEVELS[line.level]
    return symbol._replace(glyph="│") if line.continues else symbol


def bar(counts: Mapping[State, int], width: int) -> list[tuple[str, str]]:
    """Return a progress bar, as pieces of text with their colours.

    A segment with any task in it gets at least one cell, so that one failure in a million shows.
    """
    sizes = [sum(counts.get(state, 0) for state in states) for states in BAR_SEGMENTS.values()]
    cells = [max(1, round(width * size / sum(sizes))) if size else 0 for size in sizes]
    cells[cells.index(max(cells))] += width - sum(cells)  # the widest makes up for the rounding
    segments = zip(BAR_SEGMENTS, cells, strict=True)
    return [(symbol.glyph * count, symbol.colour) for symbol, count in segments if count]


def job_label(job: JobRow) -> str:
    """Return the job's id and the start of its name."""
    return f"{job.id} {clip(job.name, MAX_LABEL_NAME)}"


def done(job: JobRow) -> str:
    """Return how many of the job's tasks have succeeded, such as `15/24`."""
    return f"{_compact(job.counts.get(State.SUCCEEDED, 0))}/{_compact(job.task_count)}"


def _compact(count: int) -> str:
    """Write a count as `9999`, `12k` or `1.2M`, rounded down so that no job looks complete before it is."""
    if count < 10_000:
        return str(count)
    return f"{count // 1000}k" if count < 1_000_000 else f"{count // 100_000 / 10:g}M"


def elapsed(job: JobRow) -> str:
    """Return the time that the job has spent running. It is empty before the start.

    From an engine that does not keep that time, it is the time since the start.
    """
    if not job.start_time:
        return ""
    seconds = job.running_seconds
    if seconds is None:
        seconds = ((job.end_time or datetime.now(UTC)) - job.start_time).total_seconds()
    return format_duration(seconds if job.end_time else int(seconds))


def task_time(task: TaskRow) -> str:
    if task.seconds is None:
        return ""
    return format_duration(task.seconds if task.state.finished else int(task.seconds))


def dot_separated(*parts: str) -> str:
    """Join the parts that are not empty, with a dot between them."""
    return " · ".join(part for part in parts if part)


def time_left(job: JobRow) -> str:
    return f"{format_duration(max(1, round(job.remaining_seconds)))} left" if job.remaining_seconds else ""


def rate(job: JobRow) -> str:
    """Return how fast the job's tasks finish, such as `4.2/min`, in the shortest time in which one does."""
    if not job.rate:
        return ""
    unit, seconds = next(
        (pair for pair in _SECONDS_IN.items() if job.rate * pair[1] >= 1), ("day", _SECONDS_IN["day"])
    )
    count = job.rate * seconds
    return f"{format_number(round(count, 1 if count < 10 else 0))}/{unit}"


def pace(job: JobRow) -> str:
    """Return the time that the job has left and its rate, as far as they are known."""
    return dot_separated(time_left(job), rate(job))


def job_note(job: JobRow) -> str:
    """Return the job's note and, if they are known, the time that it has left and its rate."""
    return dot_separated(job.note, pace(job))


def flag_counts(flags: Mapping[Flag, int]) -> list[str]:
    """Return a phrase for each flag that some task has, such as `2 silent`."""
    return [f"{flags[flag]:,} {word}" for flag, word in FLAGS.items() if flags.get(flag)]


def task_indexes(task: TaskRow) -> str:
    """Return `7` for one task, `3-9` for a run of them, or `×12` for a failure group."""
    if task.failure is not None:
        return f"×{task.count}"
    return str(task.index) if task.count == 1 else f"{task.index}-{task.index + task.count - 1}"


def exit_code(code: int | None, *, exactly: bool = False) -> str:
    """Write an exit code. No program gave the one for a time limit, so that is a word unless `exactly`."""
    if code == TIME_LIMIT_EXIT and not exactly:
        return "timeout"
    return "" if code is None else str(code)


def percentage(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def tries(task: TaskRow) -> str:
    """Return the attempts made and allowed, such as `2/3`, for a single task that has run."""
    return f"{task.tries}/{task.max_tries}" if task.tries and task.count == 1 else ""


def local_time(time: datetime) -> str:
    """Write a time in the reader's zone, with its date unless that is today."""
    local = time.astimezone()
    return local.strftime("%H:%M:%S" if local.date() == datetime.now().date() else "%Y-%m-%d %H:%M:%S")


def estimated_time(time: datetime | None) -> str:
    return local_time(time) if time else "no estimate"


def amounts(needs: Mapping[str, float]) -> str:
    """Write amounts by quota, such as `2 cpu, 4G mem`."""
    return ", ".join(f"{format_amount(name, amount)} {short_name(name)}" for name, amount in needs.items())


def task_folder(spec: JobSpec) -> str:
    """Return the folder in which a job's tasks run, with its placeholders if it has any."""
    return os.path.join(spec.folder, spec.task_folder) if spec.task_folder else spec.folder


def short_path(path: str) -> str:
    """Return the path with `~` for the user's home folder."""
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if f"{path}/".startswith(f"{home}/") else path
