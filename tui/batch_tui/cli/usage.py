"""This module holds the `usage` command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from batch_backend.model.errors import BadInput
from batch_backend.model.text import format_params
from batch_backend.model.units import MIB, format_duration, format_size, plural
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import INDEX, job_argument, task_ranges, with_client

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.usage import Timeline, UsagePoint

_BARS = "▁▂▃▄▅▆▇█"
_PLOT_WIDTH = 40
_MAX_STRAGGLERS = 5


def _sparkline(values: Sequence[float], top: float) -> str:
    """Return a plot on one line, in which a full bar is `top`. Values that share a bar give their peak."""
    width = min(_PLOT_WIDTH, len(values))
    peaks = [
        max(values[len(values) * bar // width : len(values) * (bar + 1) // width]) for bar in range(width)
    ]
    return "".join(_BARS[round(peak / (top or 1) * (len(_BARS) - 1))] for peak in peaks)


def _print_history(points: Sequence[UsagePoint]) -> None:
    cpu = [point.cpu_percent for point in points]
    asked_cpu = 100 * max(point.asked_cpus for point in points)
    memory = [point.memory_mib for point in points]
    asked_memory = max(point.asked_memory_mib for point in points)
    rows = [
        ["CPU", f"{max(cpu):.0f}%", f"{asked_cpu:.0f}%", _sparkline(cpu, max(asked_cpu, *cpu))],
        [
            "memory",
            format_size(max(memory) * MIB),
            format_size(asked_memory * MIB) if asked_memory else "",
            _sparkline(memory, max(asked_memory, *memory)),
        ],
    ]
    period = f"{formatting.local_time(points[0].time)} TO {formatting.local_time(points[-1].time)}"
    output.print_table(("USE", "PEAK", "ASKED", period), rows, right=("PEAK", "ASKED"))


def _print_stragglers(timeline: Timeline) -> None:
    if timeline.usual_seconds is not None:
        click.echo(f"A task usually takes {format_duration(timeline.usual_seconds)}.")
    stragglers = [lane for lane in timeline.lanes if lane.is_straggler and lane.spans]
    for lane in stragglers[:_MAX_STRAGGLERS]:
        last = lane.spans[-1]
        taken = format_duration(((last.end or timeline.end) - last.start).total_seconds())
        name = f"Task {lane.index} {format_params(lane.params)}".rstrip()
        click.echo(f"{name} {'took' if last.end else 'has run for'} {taken}.")


@click.command()
@job_argument("ref", "JOB[.TASK]")
@click.option("--attempt", type=INDEX, metavar="N", help="Which attempt of a task.  [default: the last]")
@with_client
def usage(client: Client, as_json: bool, ref: str, attempt: int | None) -> None:
    """Show the CPU and memory used over time, against what was asked.

    For a job, it also names the stragglers, and advises on what to ask for.

    \b
      batch-tui usage sweep
      batch-tui usage sweep.7 --json
    """
    target = client.resolve(ref)
    task_count = sum(map(len, task_ranges(target)))
    if task_count > 1:
        raise BadInput(f"this takes a whole job or one task, and {ref} is {plural(task_count, 'task')}")
    if attempt is not None and not target.tasks:
        raise click.UsageError("--attempt is for one task, such as 41.0.")
    history = client.usage_history(target.job, target.tasks[0][0] if target.tasks else None, attempt)
    timeline = None if target.tasks else client.timeline(target.job)
    advice = [] if target.tasks else client.describe_job(target.job).advice
    if as_json:
        output.print_json({**dict(history), "timeline": timeline, "advice": advice})
        return
    if history.points:
        _print_history(history.points)
    elif not client.overview().engine.measures_usage:
        output.note(f"{client.engine} does not tell what a task uses over time.")
    else:
        output.note("Nothing has been measured. A task that runs for only a moment never is.")
    if timeline:
        _print_stragglers(timeline)
    for text in advice:
        click.echo(text)
