"""Everything about a job or a task, laid out for `describe` and for the dashboard's details."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Level
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.text import clip, inert, one_line
from batch_backend.model.units import MIB, format_amount, format_duration, format_number, format_size, plural
from batch_backend.model.views import AttemptRow, Event, JobDetail, JobRow, TaskDetail, TaskRow
from batch_tui import formatting

_MOST_ROWS = 50
_SCRIPT_LINES = 12
_EVENT_COLOURS = {Level.WARNING: "yellow", Level.ERROR: "red"}

Cell = str | Text


def _grid(rows: Iterable[Sequence[Cell]], header: Sequence[str] = ()) -> RenderableType:
    """Cells are wrapped in `Text`, as Rich would read a plain string as markup."""
    table = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False, padding=(0, 1))
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    for number in range(len(cells[0])):
        last = number == len(cells[0]) - 1
        table.add_column(header[number] if header else "", no_wrap=not last, overflow="fold")
    for row in cells:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, 2), expand=False)


def _section(
    title: str, rows: Sequence[Sequence[Cell]], header: Sequence[str] = ()
) -> Iterator[RenderableType]:
    if rows:
        left_out = f" (the last {_MOST_ROWS} of {len(rows):,})" if len(rows) > _MOST_ROWS else ""
        yield Text.assemble("\n", (title, "bold"), left_out)
        yield _grid(rows[-_MOST_ROWS:], header)


def _heading(ref: str, row: JobRow | TaskRow) -> RenderableType:
    return Text.assemble((ref, "bold"), "  ", formatting.state_cell(row), f"\n{row.why}" if row.why else "")


def _facts(facts: Iterable[tuple[str, str | None]]) -> RenderableType:
    return Group("", _grid((Text(label, "dim"), value) for label, value in facts if value))


def _events(events: list[Event]) -> Iterator[RenderableType]:
    rows = []
    for event in events:
        text = Text(event.description, _EVENT_COLOURS.get(event.level, ""))
        if event.count > 1:
            text.append(f"  ×{event.count:,}, last at {formatting.local_time(event.last_time)}", "bold")
        rows.append((Text(formatting.local_time(event.time), "dim"), text))
    return _section("Events", rows)


def _runnables(spec: JobSpec) -> Iterator[tuple[str, str]]:
    for number, step in enumerate(spec.runnables):
        label = "Command" if step.command else "Shell" if step.shell else "Runs"
        flags = [flag for flag in ("background", "always_run", "ignore_exit_status") if getattr(step, flag)]
        lines = step.summary.split("\n")
        if len(lines) > _SCRIPT_LINES:
            lines[_SCRIPT_LINES:] = [f"… {len(lines) - _SCRIPT_LINES} more lines"]
        lines += [f"({', '.join(flags).replace('_', ' ')})"] * bool(flags)
        yield f"{label} {number}" if len(spec.runnables) > 1 else label, clip(inert("\n".join(lines)), 4000)


def _policies(spec: JobSpec) -> str:
    policies = [
        spec.gang and "all start together",
        spec.in_order and "in order",
        spec.parallelism and not spec.gang and f"{spec.parallelism:,} at a time",
        spec.fail_fast and "fail fast",
        spec.timeout and f"time limit {format_duration(spec.timeout)}",
        spec.retries and plural(spec.retries, "retry", "retries"),
        spec.retry_delay and f"back-off from {format_duration(spec.retry_delay)}",
        spec.unless_exit and f"no retry on exit {', '.join(map(str, spec.unless_exit))}",
        spec.only_exit and f"retry only on exit {', '.join(map(str, spec.only_exit))}",
        spec.max_launches and f"at most {plural(spec.max_launches, 'launch', 'launches')}",
        spec.checkpoint_exit and f"resumes on exit {spec.checkpoint_exit}",
        spec.on_stockout == "fail" and "fails on a stock-out",
        spec.priority and f"priority {spec.priority}",
    ]
    return ", ".join(policy for policy in policies if isinstance(policy, str))


def job_report(job: JobDetail) -> Iterator[RenderableType]:
    spec = job.spec
    counts = ", ".join(f"{count:,} {state.lower()}" for state, count in job.counts.items())
    times = [("submitted", job.create_time), ("started", job.start_time), ("ended", job.end_time)]
    captured = [f"{job.captured_variables} captured at submit"] * bool(job.captured_variables)
    yield _heading(f"{job.id} {job.name}", job)
    failures = [
        (
            f"×{it.count:,}",
            Text(it.cause, "red"),
            f"{it.line or ''}\ntasks {format_ranges(ranges_of(it.tasks), 8)} · failure {it.id}".strip(),
        )
        for it in job.failures[:_MOST_ROWS]
    ]
    yield from _section("Failures, by cause", failures)
    yield _facts(
        [
            ("Nodes" if job.node_count else "Tasks", counts),
            *_runnables(spec),
            ("Folder", one_line(spec.folder) if job.inherits else None),
            ("Each task", None if job.node_count else formatting.amounts(job.needs)),
            ("Node of", job.parent),
            ("Policy", _policies(spec)),
            ("After", ", ".join(f"{it.job} ({it.when})" for it in spec.after)),
            (
                "Variables",
                ", ".join([*captured, *map(one_line, spec.variables)]),
            ),
            ("Labels", one_line(", ".join(f"{key}={value}" for key, value in spec.labels.items()))),
            ("Times", ", ".join(f"{what} {formatting.local_time(when)}" for what, when in times if when)),
            ("Logs", format_size(job.log_bytes) if job.log_bytes else None),
        ]
    )
    nodes = [(it.job, one_line(it.name), it.state.lower(), str(it.tries)) for it in job.nodes]
    yield from _section("Nodes", nodes, ("JOB", "NAME", "STATE", "TRIES"))
    reasons = [
        (
            Text(formatting.local_time(it.since), "dim"),
            format_duration(it.seconds) + (" so far" if it.current else ""),
            it.reason + (f" ×{it.count:,}" if it.count > 1 else ""),
            it.text,
        )
        for it in job.reasons
    ]
    yield from _section("Reasons for waiting", reasons)
    yield from _events(job.events)


def _attempt(attempt: AttemptRow, needs: dict[str, float]) -> Sequence[Cell]:
    cpu = memory = ""
    if attempt.cpu_seconds is not None and attempt.seconds:
        cores = format_number(round(attempt.cpu_seconds / attempt.seconds, 1))
        cpu = f"{format_duration(attempt.cpu_seconds)} ({cores} of {format_amount(CPUS, needs.get(CPUS, 0))})"
    if attempt.peak_memory_mib:
        asked = f" of {format_amount(MEMORY, needs[MEMORY])}" if MEMORY in needs else ""
        memory = format_size(attempt.peak_memory_mib * MIB) + asked
    started = formatting.local_time(attempt.start_time) if attempt.start_time else ""
    return str(attempt.index), started, cpu, memory, attempt.summary


def task_report(task: TaskDetail) -> Iterator[RenderableType]:
    it = task.counters
    counters = [
        plural(it.dispatches, "dispatch", "dispatches"),
        plural(it.launches, "launch", "launches"),
        plural(it.exceptions, "exception"),
        plural(it.reconnects, "reconnect"),
        plural(it.checkpoint_resumes, "checkpoint resume"),
    ]
    yield _heading(f"{task.job}.{task.index} {task.name}", task)
    yield _facts(
        [("Item", task.item), ("Needs", formatting.amounts(task.needs)), ("Counters", ", ".join(counters))]
    )
    attempts = [_attempt(attempt, task.needs) for attempt in task.attempts]
    yield from _section("Attempts", attempts, ("#", "STARTED", "CPU TIME", "PEAK MEMORY", "RESULT"))
    yield from _events(task.events)
