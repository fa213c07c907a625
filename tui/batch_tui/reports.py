"""This module lays out everything about a job or a task, for `describe` and the details dialog."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from batch_backend.model.params import Axis
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.states import Level
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.text import clip, format_params, inert, one_line
from batch_backend.model.units import MIB, format_amount, format_duration, format_number, format_size, plural
from batch_backend.model.usage import Measurement
from batch_backend.model.views import (
    AttemptRow,
    Event,
    Failure,
    JobDetail,
    JobRow,
    PastReason,
    TaskDetail,
    TaskRow,
)
from batch_tui import formatting

_MAX_ROWS = 50
_MAX_SCRIPT_LINES = 12
_EVENT_COLOURS = {Level.WARNING: "yellow", Level.ERROR: "red"}

GridRow = Sequence[str | Text]


def _grid(rows: Sequence[GridRow], header: Sequence[str] = ()) -> RenderableType:
    """Return an indented table, of which only the last column wraps."""
    table = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False, padding=(0, 1))
    columns = len(rows[0])
    for number in range(columns):
        table.add_column(header[number] if header else "", no_wrap=number < columns - 1, overflow="fold")
    for row in rows:
        # Rich would read a plain string as markup.
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return Padding(table, (0, 0, 0, 2), expand=False)


def _section(title: str, rows: Sequence[GridRow], header: Sequence[str] = ()) -> Iterator[RenderableType]:
    """Yield a title and a table of the last rows, or nothing if there are no rows."""
    if rows:
        left_out = f" (the last {_MAX_ROWS} of {len(rows):,})" if len(rows) > _MAX_ROWS else ""
        yield Text.assemble("\n", (title, "bold"), left_out)
        yield _grid(rows[-_MAX_ROWS:], header)


def _heading(name: str, row: JobRow | TaskRow) -> RenderableType:
    return Text.assemble((name, "bold"), "  ", formatting.state_cell(row), f"\n{row.why}" if row.why else "")


def _facts(facts: Iterable[tuple[str, str | None]]) -> RenderableType:
    """Return a table of labels and values, without the labels that have no value."""
    return Group("", _grid([(Text(label, "dim"), value) for label, value in facts if value]))


def _event_row(event: Event) -> GridRow:
    text = Text(event.description, _EVENT_COLOURS.get(event.level, ""))
    if event.count > 1:
        text.append(f"  ×{event.count:,}, last at {formatting.local_time(event.last_time)}", "bold")
    return Text(formatting.local_time(event.time), "dim"), text


def _failure_row(failure: Failure) -> GridRow:
    lines = [failure.line or "", one_line(failure.distinction)]
    examples = list(zip(failure.tasks, failure.examples, strict=False))
    lines += [f"task {task}: {format_params(params)}" for task, params in examples if params]
    others = failure.tasks[len(examples) :] if any(failure.examples) else failure.tasks
    listed = f"{'task' if len(others) == 1 else 'tasks'} {format_ranges(ranges_of(others), 8)}"
    if any(failure.examples):
        listed = f"and {listed}" if others else ""
    lines.append(formatting.dot_separated(listed, f"failure {failure.id}"))
    return f"×{failure.count:,}", Text(failure.cause, "red"), "\n".join(line for line in lines if line)


def _axis_text(axis: Axis) -> str:
    """Return the names of an axis and its values, or how many it has."""
    if numbers := axis.numbers:
        last = numbers.first + (axis.count - 1) * numbers.step
        bounds = "..".join(str(bound).zfill(numbers.width) for bound in (numbers.first, last))
        return f"{axis.names[0]}={bounds}" + (f"..{abs(numbers.step)}" if abs(numbers.step) > 1 else "")
    return f"{', '.join(axis.names)} ({plural(axis.count, 'value' if len(axis.names) == 1 else 'row')})"


def _parameters(job: JobDetail) -> str:
    if job.spec.params:
        return " × ".join(_axis_text(axis) for axis in job.spec.params if axis.names)
    return one_line(", ".join(job.param_names))


def _reason_row(past: PastReason) -> GridRow:
    duration = format_duration(past.seconds) + (" so far" if past.current else "")
    reason = past.reason + (f" ×{past.count:,}" if past.count > 1 else "")
    return Text(formatting.local_time(past.since), "dim"), duration, reason, past.text


def _runnable_label(runnable: Runnable) -> str:
    if runnable.command:
        return "Command"
    return "Shell" if runnable.shell else "Runs"


def _runnable_text(runnable: Runnable) -> str:
    lines = runnable.summary.split("\n")
    if len(lines) > _MAX_SCRIPT_LINES:
        lines[_MAX_SCRIPT_LINES:] = [f"… {len(lines) - _MAX_SCRIPT_LINES} more lines"]
    flags = {
        "background": runnable.background,
        "always run": runnable.always_run,
        "ignore exit status": runnable.ignore_exit_status,
    }
    if set_flags := [flag for flag, is_set in flags.items() if is_set]:
        lines.append(f"({', '.join(set_flags)})")
    return clip(inert("\n".join(lines)), 4000)


def _policies(spec: JobSpec) -> Iterator[str]:
    if spec.gang:
        yield "all start together"
    if spec.in_order:
        yield "in order"
    if spec.parallelism and not spec.gang:
        yield f"{spec.parallelism:,} at a time"
    if spec.pack:
        yield f"{spec.pack:,} to an allocation"
    if spec.fail_fast:
        yield "fail fast"
    if spec.timeout:
        yield f"time limit {format_duration(spec.timeout)}"
    if spec.stall_timeout:
        yield f"stopped if stalled for {format_duration(spec.stall_timeout)}"
    if spec.enforce_memory:
        yield "memory enforced"
    if spec.grow:
        yield f"a retry gets {format_number(spec.grow)} times the memory or time that ran out"
    if spec.fail_on:
        yield f"fails on output that matches {one_line(spec.fail_on)}"
    if spec.retries:
        yield plural(spec.retries, "retry", "retries")
    if spec.retry_delay:
        yield f"back-off from {format_duration(spec.retry_delay)}"
    if spec.unless_exit:
        yield f"no retry on exit {', '.join(map(str, spec.unless_exit))}"
    if spec.only_exit:
        yield f"retry only on exit {', '.join(map(str, spec.only_exit))}"
    if spec.max_launches:
        yield f"at most {plural(spec.max_launches, 'launch', 'launches')}"
    if spec.checkpoint_exit:
        yield f"resumes on exit {spec.checkpoint_exit}"
    if spec.on_stockout == "fail":
        yield "fails on a stock-out"
    if spec.priority:
        yield f"priority {spec.priority}"


def _job_facts(job: JobDetail) -> Iterator[tuple[str, str | None]]:
    spec = job.spec
    counts = ", ".join(f"{count:,} {state.lower()}" for state, count in job.counts.items())
    yield "Nodes" if job.node_count else "Tasks", counts
    for number, runnable in enumerate(spec.runnables):
        label = _runnable_label(runnable)
        yield f"{label} {number}" if len(spec.runnables) > 1 else label, _runnable_text(runnable)
    yield "Parameters", _parameters(job)
    yield "Creates", "\n".join(map(one_line, spec.creates))
    if job.inherits:
        yield "Folder", one_line(formatting.task_folder(spec))
    if not job.node_count:
        yield "Each task", formatting.amounts(job.needs)
    if usage := job.usage:
        peak = format_size(usage.peak_memory_mib * MIB)
        yield "Used", f"{format_duration(usage.cpu_seconds)} of CPU in all, at most {peak} for a task"
    yield "Advice", "\n".join(job.advice)
    yield from job.facts.items()
    yield "Node of", job.parent
    yield "Policy", ", ".join(_policies(spec))
    yield "After", ", ".join(f"{dependency.job} ({dependency.when})" for dependency in spec.after)
    yield "After each", spec.after_each and f"task of job {spec.after_each}"
    yield "Not before", formatting.local_time(spec.not_before) if spec.not_before else None
    yield "Notify", spec.notify and one_line(spec.notify)
    captured = [f"{job.captured_variables} captured at submit"] if job.captured_variables else []
    yield "Variables", one_line(", ".join([*captured, *spec.variables]))
    yield "Labels", one_line(clip(", ".join(f"{key}={value}" for key, value in spec.labels.items()), 4000))
    times = {"submitted": job.create_time, "started": job.start_time, "ended": job.end_time}
    yield "Times", ", ".join(f"{what} {formatting.local_time(when)}" for what, when in times.items() if when)
    yield "Pace", formatting.pace(job)
    if job.log_bytes:
        yield "Logs", format_size(job.log_bytes)


def job_report(job: JobDetail) -> Iterator[RenderableType]:
    """Yield the parts of a job's report. The first is its heading."""
    yield _heading(f"{job.id} {job.name}", job)
    yield from _section("Failures, by cause", [_failure_row(failure) for failure in job.failures[:_MAX_ROWS]])
    yield _facts(_job_facts(job))
    nodes = [(node.job, one_line(node.name), node.state.lower(), str(node.tries)) for node in job.nodes]
    yield from _section("Nodes", nodes, ("JOB", "NAME", "STATE", "TRIES"))
    yield from _section("Reasons for waiting", [_reason_row(reason) for reason in job.reasons])
    yield from _section("Events", [_event_row(event) for event in job.events])


def _attempt_row(attempt: AttemptRow, needs: dict[str, float]) -> GridRow:
    cpu = memory = ""
    if attempt.cpu_seconds is not None and attempt.seconds:
        cores = format_number(round(attempt.cpu_seconds / attempt.seconds, 1))
        cpus = format_amount(CPUS, attempt.granted_cpus or needs.get(CPUS, 0))
        cpu = f"{format_duration(attempt.cpu_seconds)} ({cores} of {cpus})"
    if attempt.peak_memory_mib:
        granted = attempt.granted_memory_mib or needs.get(MEMORY)
        asked = f" of {format_amount(MEMORY, granted)}" if granted else ""
        memory = format_size(attempt.peak_memory_mib * MIB) + asked
    started = formatting.local_time(attempt.start_time) if attempt.start_time else ""
    return str(attempt.index), started, cpu, memory, attempt.summary


def measurement_text(usage: Measurement) -> str:
    """Return a measurement in words, such as `98% CPU, 413M of memory`."""
    parts = [f"{usage.cpu_percent:.0f}% CPU", f"{format_size(usage.memory_mib * MIB)} of memory"]
    if usage.gpu_percent is not None:
        parts.append(f"{usage.gpu_percent:.0f}% GPU")
    if usage.gpu_memory_mib is not None:
        parts.append(f"{format_size(usage.gpu_memory_mib * MIB)} of GPU memory")
    return ", ".join(parts)


def task_report(task: TaskDetail) -> Iterator[RenderableType]:
    """Yield the parts of a task's report. The first is its heading."""
    counters = [
        plural(task.counters.dispatches, "dispatch", "dispatches"),
        plural(task.counters.launches, "launch", "launches"),
        plural(task.counters.exceptions, "exception"),
        plural(task.counters.reconnects, "reconnect"),
        plural(task.counters.checkpoint_resumes, "checkpoint resume"),
    ]
    yield _heading(f"{task.job}.{task.index} {task.name}", task)
    params = "\n".join(format_params({name: value}, 4000) for name, value in task.params.items())
    is_item_alone = task.item is not None and len(task.params) <= 1
    inputs = ("Item", one_line(task.item or "")) if is_item_alone else ("Parameters", params)
    yield _facts(
        [
            inputs,
            ("Needs", formatting.amounts(task.needs)),
            ("Uses now", measurement_text(task.usage) if task.usage else None),
            *task.facts.items(),
            ("Counters", ", ".join(counters)),
        ]
    )
    attempts = [_attempt_row(attempt, task.needs) for attempt in task.attempts]
    yield from _section("Attempts", attempts, ("#", "STARTED", "CPU TIME", "PEAK MEMORY", "RESULT"))
    yield from _section("Events", [_event_row(event) for event in task.events])
