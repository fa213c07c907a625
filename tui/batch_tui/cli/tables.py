"""This module holds the commands that print a table of rows: `jobs` and `tasks`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any, get_args

import click

from batch_backend.model.errors import BadInput
from batch_backend.model.states import State, TaskOrder
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import clip, format_params, one_line
from batch_backend.model.units import MIB, format_size, plural
from batch_backend.plain_client import PlainClient
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import (
    INDEX,
    Callback,
    job_argument,
    job_filter_options,
    param_names,
    state_option,
    task_ranges,
    where_option,
    with_client,
    with_plain_client,
)

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import JobRow, TaskRow

_DEFAULT_ROWS = 100
_JOBS_PER_PAGE = 500


def _filter_options(callback: Callback) -> Callback:
    problems = click.option(
        "--problems", is_flag=True, help="Only what failed, is held, was skipped or is flagged."
    )
    limit_help = (
        f"Show at most N rows, or all for 0.  [default: {_DEFAULT_ROWS}; with --json or --print, all]"
    )
    limit = click.option("--limit", type=INDEX, metavar="N", help=limit_help)
    return state_option(problems(limit(callback)))


def _max_rows(limit: int | None, is_for_a_program: bool) -> int | None:
    """Return how many rows to print, or None for all."""
    if limit is None:
        return None if is_for_a_program else _DEFAULT_ROWS
    return limit or None


def _page_size(max_rows: int | None, max_page: int) -> int:
    """Return how many rows to ask for at a time. One more than is printed shows whether any are left."""
    return max_page if max_rows is None else min(max_rows + 1, max_page)


def _note_rows_left_out(rest: Iterator[object], limit: int | None) -> None:
    if limit is None and next(rest, None):
        output.note(f"These are the first {_DEFAULT_ROWS}; --limit 0 shows all.")


def _state_cell(row: JobRow | TaskRow) -> output.Cell:
    return [formatting.state_cell(row)] if output.on_terminal() else row.state


def _job_cells(job: JobRow) -> list[output.Cell]:
    why = job.why or formatting.job_note(job)
    if job.why and output.on_terminal():
        why = formatting.dot_separated(formatting.pace(job), why)
    return [job.id, job.name, _state_cell(job), formatting.done(job), formatting.elapsed(job), why]


def _task_cells(task: TaskRow) -> list[output.Cell]:
    return [
        formatting.task_indexes(task),
        _state_cell(task),
        formatting.exit_code(task.exit_code, exactly=not output.on_terminal()),
        formatting.tries(task),
        formatting.task_time(task),
        task.why or task.note,
    ]


@click.command()
@_filter_options
@job_filter_options
@with_plain_client
def jobs(
    client: PlainClient,
    as_json: bool,
    state: tuple[list[State], ...],
    problems: bool,
    limit: int | None,
    filters: dict[str, Any],
) -> None:
    """List jobs, newest first, each with why it waits or failed.

    \b
      batch-tui jobs --problems
      batch-tui jobs --since yesterday --name 'sweep-*'
      batch-tui jobs --state running,queued --json
    """
    max_rows = _max_rows(limit, as_json)
    states = list(chain.from_iterable(state))
    page_size = _page_size(max_rows, _JOBS_PER_PAGE)
    rows = client.plain_jobs(states=states, problems=problems, limit=page_size, **filters)
    if as_json:
        output.print_json_rows(islice(rows, max_rows))
        _note_missing_jobs(client)
        return
    cells = [_job_cells(job) for job in islice(rows, max_rows)]
    _note_missing_jobs(client)
    if cells or not output.on_terminal():
        header = ("ID", "NAME", "STATE", "DONE", "TIME", "WHY")
        output.print_table(header, cells, right=("ID", "DONE", "TIME"))
    elif states or problems or filters:
        output.note("No job matches.")
    else:
        output.note("No jobs yet. Try: batch-tui run -- echo hello")
    _note_rows_left_out(rows, limit)


def _note_missing_jobs(client: PlainClient) -> None:
    """Say so if a cluster's history cannot be read, as the list of jobs then lacks some."""
    if client.engine != "local":
        overview = client.overview()
        if overview.alert and overview.engine.kind in ("slurm", "htcondor"):
            output.note(overview.alert)


def _usage_cells(task: TaskRow) -> list[output.Cell]:
    if not task.usage:
        return ["", ""]
    return [f"{task.usage.cpu_percent:.0f}%", format_size(task.usage.memory_mib * MIB)]


def _print_tasks(rows: list[TaskRow]) -> None:
    header = ["TASK", "STATE", "EXIT", "TRY", "TIME", "WHY"]
    table = list(map(_task_cells, rows))
    if output.on_terminal():
        for cells, (above, task) in zip(table[1:], pairwise(rows), strict=True):
            if task.why and task.why == above.why:
                cells[-1] = "The same as above."
    if output.on_terminal() and any(task.usage for task in rows):
        header[-1:-1] = ["CPU", "MEMORY"]
        for cells, task in zip(table, rows, strict=True):
            cells[-1:-1] = _usage_cells(task)
    if any(task.params for task in rows):
        # In a pipe the parameters come last, so that every other column has the same place for every job.
        place = 1 if output.on_terminal() else len(header)
        header.insert(place, "PARAMS")
        for cells, task in zip(table, rows, strict=True):
            cells.insert(place, format_params(task.params))
    output.print_table(header, table, right=("TASK", "EXIT", "TIME", "CPU", "MEMORY"), wrapped=["PARAMS"])


def _check_parameter(client: Client, job: str, name: str) -> None:
    names = param_names(client, job)
    if name not in names:
        from batch_backend.model.base import suggest

        known = f" Its parameters are {', '.join(names)}." if names else " It has none."
        raise BadInput(
            one_line(f"job {job} has no parameter '{clip(name, 80)}'.{suggest(name, names) or known}")
        )


def _print_values(rows: Iterable[TaskRow], name: str, null: bool) -> None:
    """Print one parameter of each task. Nothing is printed if a reader would split a value in two."""
    is_exact = not output.on_terminal()
    values = []
    for task in rows:
        value = task.params[name]
        if is_exact and not null and ("\n" in value or "\r" in value):
            raise BadInput(
                f"the {name} of task {task.index} holds a line end, so it would be read as another value. "
                "Give --null, both here and to the command that reads the values."
            )
        values.append(value if is_exact else one_line(value))
    end = "\0" if null and is_exact else "\n"
    output.write("".join(value + end for value in values))
    if blank := sum(not (value if null else value.strip()) for value in values):
        output.note(f"note: {name} is blank for {plural(blank, 'task')}, and `run` leaves out blank lines.")


@click.command()
@job_argument("job", "JOB")
@where_option
@_filter_options
@click.option(
    "--sort",
    "order",
    type=click.Choice(get_args(TaskOrder), case_sensitive=False),
    default="index",
    help="Put the tasks in this order. By cpu or memory, the running tasks that use most come first.",
)
@click.option(
    "--print",
    "printed",
    metavar="NAME",
    help="Print only this parameter, exactly, on a line for each task. A line of --each is called item.",
)
@click.option("--null", is_flag=True, help="With --print, end each value with a NUL byte, for `run --null`.")
@with_client
def tasks(
    client: Client,
    as_json: bool,
    job: str,
    where: tuple[str, ...],
    state: tuple[list[State], ...],
    problems: bool,
    limit: int | None,
    order: TaskOrder,
    printed: str | None,
    null: bool,
) -> None:
    """List a job's tasks, with their parameters.

    On a terminal, failures come first, grouped by cause, and consecutive tasks in the same state share
    a row. With --where, --state or --sort, each task has its own.

    \b
      batch-tui tasks sweep --where model=cnn --state failed
      batch-tui tasks zip --state failed --print f | batch-tui run --each - -- ./repair.sh {}
    """
    from batch_backend.model.queries import MAX_PAGE, TaskQuery

    if printed is not None and as_json:
        raise click.UsageError("give either --print or --json.")
    if null and printed is None:
        raise click.UsageError("--null is for --print.")
    target = client.resolve(job)
    is_for_a_program = as_json or printed is not None
    max_rows = _max_rows(limit, is_for_a_program)
    query = TaskQuery(
        states=list(chain.from_iterable(state)),
        problems=problems,
        where=list(where),
        text=format_ranges(task_ranges(target)),
        order=order,
        fold=output.on_terminal()
        and order == "index"
        and not (is_for_a_program or state or where or target.tasks),
        limit=_page_size(max_rows, MAX_PAGE),
    )
    rows = client.tasks(target.job, query)
    if printed is not None:
        _check_parameter(client, target.job, printed)
        _print_values(islice(rows, max_rows), printed, null)
    elif as_json:
        output.print_json_rows(islice(rows, max_rows))
    elif (listed := list(islice(rows, max_rows))) or not output.on_terminal():
        _print_tasks(listed)
        _note_rows_left_out(rows, limit)
    else:
        output.note("No task matches.")
