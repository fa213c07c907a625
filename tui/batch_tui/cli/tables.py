"""This module holds the commands that print a table of rows: `jobs` and `tasks`."""

from collections.abc import Iterator
from itertools import chain, islice

import click

from batch_backend.client import Client
from batch_backend.model.base import suggest
from batch_backend.model.queries import MAX_PAGE, JobQuery, TaskQuery
from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges
from batch_backend.model.views import JobRow, TaskRow
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import INDEX, Callback, ParsedType, job_argument, task_ranges, with_client

_DEFAULT_ROWS = 100
_JOBS_PER_PAGE = 500


def _parse_states(text: str) -> list[State]:
    names = [name.strip().upper() for name in text.split(",")]
    for name in names:
        if name not in State.__members__:
            known = ", ".join(State)
            raise ValueError(f"there is no state '{name}'.{suggest(name, State)} The states: {known}")
    return [State(name) for name in names]


def _filter_options(callback: Callback) -> Callback:
    state = click.option(
        "--state",
        type=ParsedType("state", _parse_states),
        multiple=True,
        help="Only rows in these states, such as failed,held.",
    )
    problems = click.option("--problems", is_flag=True, help="Only what failed, is held or was skipped.")
    limit_help = f"Show at most N rows, or all for 0.  [default: {_DEFAULT_ROWS}; with --json, all]"
    limit = click.option("--limit", type=INDEX, metavar="N", help=limit_help)
    return state(problems(limit(callback)))


def _max_rows(limit: int | None, as_json: bool) -> int | None:
    """Return how many rows to print, or None for all."""
    if limit is None:
        return None if as_json else _DEFAULT_ROWS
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
    return [job.id, job.name, _state_cell(job), formatting.done(job), formatting.elapsed(job), why]


def _task_cells(task: TaskRow) -> list[output.Cell]:
    return [
        formatting.task_indexes(task),
        _state_cell(task),
        "" if task.exit_code is None else str(task.exit_code),
        formatting.tries(task),
        formatting.task_time(task),
        task.why or task.note,
    ]


@click.command()
@_filter_options
@with_client
def jobs(
    client: Client, as_json: bool, state: tuple[list[State], ...], problems: bool, limit: int | None
) -> None:
    """List jobs, newest first, each with why it waits or failed."""
    max_rows = _max_rows(limit, as_json)
    states = list(chain.from_iterable(state))
    rows = client.jobs(JobQuery(states=states, problems=problems, limit=_page_size(max_rows, _JOBS_PER_PAGE)))
    if as_json:
        output.print_json_rows(islice(rows, max_rows))
        return
    cells = [_job_cells(job) for job in islice(rows, max_rows)]
    if cells or not output.on_terminal():
        header = ("ID", "NAME", "STATE", "DONE", "TIME", "WHY")
        output.print_table(header, cells, right=("ID", "DONE", "TIME"))
    elif states or problems:
        output.note("No job matches.")
    else:
        output.note("No jobs yet. Try: batch-tui run -- echo hello")
    _note_rows_left_out(rows, limit)


@click.command()
@job_argument("job", "JOB")
@_filter_options
@with_client
def tasks(
    client: Client, as_json: bool, job: str, state: tuple[list[State], ...], problems: bool, limit: int | None
) -> None:
    """List a job's tasks.

    On a terminal, failures come first, grouped by cause, and consecutive tasks in the same state share
    a row.
    """
    target = client.resolve(job)
    max_rows = _max_rows(limit, as_json)
    query = TaskQuery(
        states=list(chain.from_iterable(state)),
        problems=problems,
        text=format_ranges(task_ranges(target)),
        fold=output.on_terminal() and not (as_json or state or target.tasks),
        limit=_page_size(max_rows, MAX_PAGE),
    )
    rows = client.tasks(target.job, query)
    if as_json:
        output.print_json_rows(islice(rows, max_rows))
        return
    cells = map(_task_cells, islice(rows, max_rows))
    output.print_table(("TASK", "STATE", "EXIT", "TRY", "TIME", "WHY"), cells, right=("TASK", "EXIT", "TIME"))
    _note_rows_left_out(rows, limit)
