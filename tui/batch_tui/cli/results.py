"""This module holds the `results` command, which has a row for what went into each task and what came out."""

from __future__ import annotations

import csv
import io
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_duration, format_size
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import (
    INDEX,
    job_argument,
    param_names,
    state_option,
    task_ranges,
    where_option,
    with_client,
)

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import ResultRow

_ROWS_ON_A_TERMINAL = 100
_METRICS_SHOWN = 3
_METRICS_NAMED = 12
_MAX_METRIC_LENGTH = 1000
_KEYS_BY_HEADING = {
    "task": "index",
    "state": "state",
    "exit": "exitCode",
    "time": "seconds",
    "memory": "peakMemoryMib",
}
"""These are the columns that every job has: what the table calls each, and its key in JSON and CSV."""
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def spreadsheet_text(cell: str) -> str:
    """Return the cell with an apostrophe before it, if a spreadsheet would take it for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _exact(number: float | None) -> str:
    return "" if number is None else repr(number).removesuffix(".0")


def _rounded(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.6g}"


def _print_csv(rows: Iterable[ResultRow], columns: _Columns) -> None:
    params, metrics, on_cluster = columns.params, columns.metric_names, columns.on_cluster
    from batch_backend.model.results import column_names, figures_of

    on_terminal = output.on_terminal()
    buffer = io.StringIO()
    writer = csv.writer(buffer)  # which quotes a lone carriage return only if its rows end in CRLF

    def print_row(cells: Iterable[object]) -> None:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(cells)
        line = buffer.getvalue().removesuffix("\r\n")
        output.write(f"{one_line(line) if on_terminal else line}\n")

    print_row(map(spreadsheet_text, column_names(params, metrics, on_cluster=on_cluster)))
    for row in rows:
        values = [spreadsheet_text(row.params.get(name, "")) for name in params]
        numbers = [*figures_of(row, on_cluster=on_cluster), *map(row.metrics.get, metrics)]
        print_row([row.index, row.state, row.exit_code, *values, *map(_exact, numbers)])


def _print_table(rows: Iterable[ResultRow], columns: _Columns) -> None:
    from batch_backend.model.results import EFFICIENCIES

    params, metrics = columns.params, columns.metric_names
    on_terminal = output.on_terminal()
    write_number = _rounded if on_terminal else _exact

    def cells(row: ResultRow) -> list[output.Cell]:
        shares = (row.cpu_efficiency, row.memory_efficiency) if columns.on_cluster else ()
        return [
            str(row.index),
            [formatting.plain_state_cell(row.state)] if on_terminal else row.state,
            formatting.exit_code(row.exit_code, exactly=not on_terminal),
            *(one_line(row.params.get(name, "")) for name in params),
            "" if row.seconds is None else format_duration(row.seconds),
            format_size(row.peak_memory_mib * MIB) if row.peak_memory_mib else "",
            *map(formatting.percentage, shares),
            *(write_number(row.metrics.get(name)) for name in metrics),
        ]

    efficiencies = EFFICIENCIES.values() if columns.on_cluster else ()
    header = ["TASK", "STATE", "EXIT", *params, "TIME", "MEMORY", *efficiencies, *map(one_line, metrics)]
    if on_terminal:
        text_columns = range(3, 3 + len(params))
        output.print_fitted(header, list(map(cells, rows)), text_columns, shutil.get_terminal_size().columns)
    else:
        output.print_table(header, map(cells, rows))


class _Columns:
    """`_Columns` are the parameters and the metrics that the table has, and the one that it is sorted by."""

    def __init__(self, client: Client, job: str, metrics: Sequence[str], sort: str, *, finds: bool) -> None:
        """With `finds`, the metrics are the first few that the tasks have printed."""
        self.params = param_names(client, job)
        self.on_cluster = client.overview().engine.is_cluster
        self.metrics = list(dict.fromkeys(metrics))
        found = [name for name in client.metric_names(job) if name not in self.params] if finds else []
        self.metrics += found[:_METRICS_SHOWN]
        self.sort = ("-" if sort.startswith("-") else "") + self._sort_key(
            client, job, sort.removeprefix("-")
        )
        self.other_metrics = [name for name in found if name not in self.metrics]

    @property
    def metric_names(self) -> list[str]:
        from batch_backend.model.results import metric_name

        return list(map(metric_name, self.metrics))

    def _sort_key(self, client: Client, job: str, name: str) -> str:
        """Return the key for a column's name or heading. A metric that is sorted by becomes a column."""
        from batch_backend.model.results import EFFICIENCIES

        keys = dict(_KEYS_BY_HEADING)
        if self.on_cluster:
            keys |= {heading.lower(): key for key, heading in EFFICIENCIES.items()}
        if name in (*self.params, *self.metric_names, *keys.values()):
            return name
        if name.lower() in keys:
            return keys[name.lower()]
        found = client.metric_names(job)
        if name not in found:
            from batch_backend.model.base import suggest

            known = list(dict.fromkeys([*self.metric_names, *self.params, *found, *keys]))
            hint = suggest(name, known) or f" The columns are {', '.join(known)}; --metric adds one."
            raise click.UsageError(one_line(f"there is no column '{name}' to sort by.{hint}"))
        self.metrics.append(name)
        return name


def _note_missing_metrics(client: Client, job: str, missing: Sequence[str]) -> None:
    from batch_backend.model.base import suggest

    found = [name for name in client.metric_names(job) if name not in missing]
    others = f" The output has {', '.join(found[:_METRICS_NAMED])}." if found else ""
    for name in missing:
        hint = suggest(name, found) or others or " Give a pattern, such as --metric 'score=got (\\S+)'."
        output.note(one_line(f"note: none of these tasks has a value for '{name}'.{hint}"))


@click.command()
@job_argument("job", "JOB")
@click.option(
    "--metric",
    "metrics",
    metavar="NAME[=REGEX]",
    multiple=True,
    help="Add a column with the last number that each task printed as NAME=1, NAME: 1 or a JSON key, or "
    "else the number in the first group of REGEX. Repeatable.",
)
@click.option(
    "--sort",
    metavar="[-]NAME",
    default="index",
    help="Sort by a metric, a parameter, time, memory or state. With -, the largest comes first.",
)
@where_option
@state_option
@click.option(
    "--limit",
    type=INDEX,
    metavar="N",
    help=f"Show at most N rows, or all for 0.  [default: all; on a terminal, {_ROWS_ON_A_TERMINAL}]",
)
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV. Text that looks like a formula gets a ' before it."
)
@with_client
def results(
    client: Client,
    as_json: bool,
    job: str,
    metrics: tuple[str, ...],
    sort: str,
    where: tuple[str, ...],
    state: tuple[list[State], ...],
    limit: int | None,
    as_csv: bool,
) -> None:
    """Show each task's parameters, time, memory and metrics.

    A metric is a number that the tasks print, such as loss=0.25. With no --metric, a terminal shows
    those that are found. This works while the job runs, too. On a cluster, CPU_EFF and MEM_EFF
    say how much of what it asked for each task used.

    \b
      batch-tui results sweep
      batch-tui results sweep --sort -accuracy --limit 5
      batch-tui results sweep --where model=cnn --metric loss --csv > cnn.csv
      batch-tui results align --metric 'mapped=([0-9.]+)% mapped'
    """
    from batch_backend.model.queries import MAX_PAGE
    from batch_backend.model.results import MAX_METRICS, ResultQuery, metric_name

    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json.")
    if len(metrics) >= MAX_METRICS or not all(0 < len(metric) <= _MAX_METRIC_LENGTH for metric in metrics):
        raise click.UsageError(
            f"give fewer than {MAX_METRICS} metrics, each of 1 to {_MAX_METRIC_LENGTH:,} characters."
        )
    target = client.resolve(job)
    is_for_reading = output.on_terminal() and not (as_csv or as_json)
    columns = _Columns(client, target.job, metrics, sort, finds=is_for_reading and not metrics)
    max_rows = _ROWS_ON_A_TERMINAL if limit is None and is_for_reading else limit or None
    query = ResultQuery(
        where=list(where),
        states=list(chain.from_iterable(state)),
        tasks=format_ranges(task_ranges(target)),
        metrics=columns.metrics,
        sort=columns.sort,
    )
    if max_rows and max_rows < MAX_PAGE:
        query.limit = max_rows + 1
    missing = dict.fromkeys(map(metric_name, metrics))
    printed = 0

    def tally(row: ResultRow) -> ResultRow:
        nonlocal printed
        printed += 1
        for name in [name for name in missing if row.metrics.get(name) is not None]:
            del missing[name]
        return row

    rows = client.result_rows(target.job, query, warn=lambda text: output.note(f"note: {text}"))
    shown = map(tally, islice(rows, max_rows))
    if as_json:
        output.print_json_rows(shown)
    elif as_csv:
        _print_csv(shown, columns)
    else:
        _print_table(shown, columns)
    sys.stdout.flush()
    if not printed and is_for_reading:
        output.note("No task matches.")
    if limit is None and next(rows, None):
        output.note(f"These are the first {max_rows}; --limit 0 shows all.")
    if printed and missing:
        _note_missing_metrics(client, target.job, list(missing))
    if columns.other_metrics:
        output.note(
            one_line(f"Also found, for --metric: {', '.join(columns.other_metrics[:_METRICS_NAMED])}.")
        )
