"""How states, levels and progress look, in commands and dashboard alike. Never colour alone."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from batch_backend.model.logs import LogLine
from batch_backend.model.quotas import short_name
from batch_backend.model.states import Level, Reason, State
from batch_backend.model.units import format_amount, format_duration
from batch_backend.model.views import JobRow, TaskRow


class Symbol(NamedTuple):
    glyph: str
    colour: str
    """A name that terminals know. The dashboard maps it onto its theme."""


STATES = {
    State.QUEUED: Symbol("○", "yellow"),
    State.PENDING: Symbol("○", "yellow"),
    State.SCHEDULED: Symbol("◐", "cyan"),
    State.ASSIGNED: Symbol("◐", "cyan"),
    State.RUNNING: Symbol("●", "cyan"),
    State.SUCCEEDED: Symbol("✓", "green"),
    State.FAILED: Symbol("✗", "red"),
    State.CANCELLING: Symbol("⊘", "yellow"),
    State.CANCELLED: Symbol("⊘", "bright_black"),
    State.HELD: Symbol("‖", "magenta"),
    State.SKIPPED: Symbol("–", "bright_black"),
    State.UNKNOWN: Symbol("?", "magenta"),
}
_RETRYING = Symbol("↻", "yellow")

_LEVELS = {
    Level.DEBUG: Symbol("D", "bright_black"),
    Level.INFO: Symbol(" ", "default"),
    Level.WARNING: Symbol("W", "yellow"),
    Level.ERROR: Symbol("E", "red"),
}

_BAR = (
    (Symbol("■", "green"), (State.SUCCEEDED,)),
    (Symbol("x", "red"), (State.FAILED,)),
    (Symbol("□", "cyan"), (State.RUNNING, State.ASSIGNED, State.CANCELLING)),
    (Symbol("=", "magenta"), (State.HELD,)),
    (Symbol("·", "bright_black"), (State.PENDING, State.CANCELLED, State.SKIPPED, State.UNKNOWN)),
)


def state_look(row: JobRow | TaskRow) -> Symbol:
    return _RETRYING if row.reason == Reason.BACKOFF and row.state != State.RUNNING else STATES[row.state]


def state_cell(row: JobRow | TaskRow) -> tuple[str, str]:
    look = state_look(row)
    return f"{look.glyph} {row.state.lower()}", look.colour


def gutter(line: LogLine) -> Symbol:
    look = _LEVELS[line.level]
    return look._replace(glyph="│") if line.continues else look


def bar(counts: Mapping[State, int], width: int) -> list[tuple[str, str]]:
    """Pieces of text with their colours. Any kind of task gets a cell, so one failure in a million shows."""
    sizes = [sum(counts.get(state, 0) for state in states) for _, states in _BAR]
    cells = [max(1, round(width * size / sum(sizes))) if size else 0 for size in sizes]
    cells[cells.index(max(cells))] += width - sum(cells)
    return [(look.glyph * count, look.colour) for (look, _), count in zip(_BAR, cells, strict=True) if count]


def done(job: JobRow) -> str:
    return f"{_compact(job.counts.get(State.SUCCEEDED, 0))}/{_compact(job.task_count)}"


def _compact(count: int) -> str:
    """Rounded down, so that a job never looks complete before it is."""
    if count < 10_000:
        return str(count)
    return f"{count // 1000}k" if count < 1_000_000 else f"{count // 100_000 / 10:g}M"


def elapsed(job: JobRow) -> str:
    if not job.start_time:
        return ""
    seconds = ((job.end_time or datetime.now(UTC)) - job.start_time).total_seconds()
    return format_duration(seconds if job.end_time else int(seconds))


def task_time(task: TaskRow) -> str:
    if task.seconds is None:
        return ""
    return format_duration(task.seconds if task.state.finished else int(task.seconds))


def job_note(job: JobRow) -> str:
    left = f"{format_duration(max(1, round(job.remaining_seconds)))} left" if job.remaining_seconds else ""
    return " · ".join(filter(None, (job.note, left)))


def task_indexes(task: TaskRow) -> str:
    if task.failure is not None:
        return f"×{task.count}"
    return str(task.index) if task.count == 1 else f"{task.index}-{task.index + task.count - 1}"


def tries(task: TaskRow) -> str:
    return f"{task.tries}/{task.max_tries}" if task.tries and task.count == 1 else ""


def local_time(time: datetime) -> str:
    local = time.astimezone()
    return local.strftime("%H:%M:%S" if local.date() == datetime.now().date() else "%Y-%m-%d %H:%M:%S")


def amounts(needs: Mapping[str, float]) -> str:
    return ", ".join(f"{format_amount(name, amount)} {short_name(name)}" for name, amount in needs.items())


def short_path(path: str) -> str:
    """Return the path with `~` for the user's home folder."""
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if f"{path}/".startswith(f"{home}/") else path
