"""`jobs` and `tasks`."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import click

from batch_backend.client import Client
from batch_backend.model.base import suggest
from batch_backend.model.queries import MAX_PAGE, JobQuery, TaskQuery
from batch_backend.model.states import State
from batch_backend.model.views import JobRow, TaskRow
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import INDEX, ParsedType, job_argument, with_client

_DEFAULT_ROWS = 100
_JOBS_PER_PAGE = 500


def _states(text: str) -> list[State]:
    for word in (words := [word.strip().upper() for word in text.split(",")]):
        if word not in State.__members__:
            raise ValueError(
                f"there is no state '{word}'.{suggest(word, State)} The states: {', '.join(State)}"
            )
    return list(map(State, words))


def _filters(command: Callable[..., Any]) -> Callable[..., Any]:
    state = click.option(
        "--state", type=ParsedType("state", _states), multiple=True, help="Only these states."
    )
    problems = click.option("--problems", is_flag=True, help="Only what failed, is held or was skipped.")
    limit_help = f"At most N rows; 0 is all.  [default: {_DEFAULT_ROWS}; with --json, all]"
    return state(problems(click.option("--limit", type=INDEX, metavar="N", help=limit_help)(command)))


def _most(limit: int | None, as_json: bool) -> int | None:
    return (None if as_json else _DEFAULT_ROWS) if limit is None else limit or None


def _say_what_is_left(rest: Iterator[object], limit: int | None) -> None:
    if limit is None and next(rest, None):
        output.note(f"These are the first {_DEFAULT_ROWS}; --limit 0 shows all.")


def _state(row: JobRow | TaskRow) -> output.Cell:
    return [formatting.state_cell(row)] if output.on_terminal() else row.state


@click.command()
@_filters
@with_client
def jobs(
    client: Client, as_json: bool, state: tuple[list[State], ...], problems: bool, limit: int | None
) -> None:
    """List jobs, newest first, each with why it waits or failed."""
    most = _most(limit, as_json)
    states = [it for group in state for it in group]
    rows = client.jobs(
        JobQuery(states=states, problems=problems, limit=min((most or MAX_PAGE) + 1, _JOBS_PER_PAGE))
    )
    if as_json:
        output.print_json_rows(islice(rows, most))
        return
    cells = [
        (
            it.id,
            it.name,
            _state(it),
            formatting.done(it),
            formatting.elapsed(it),
            it.why or formatting.job_note(it),
        )
        for it in islice(rows, most)
    ]
    if cells or not output.on_terminal():
        output.print_table(
            ("ID", "NAME", "STATE", "DONE", "TIME", "WHY"), cells, right=("ID", "DONE", "TIME")
        )
    else:
        output.note(
            "No job matches." if states or problems else "No jobs yet. Try: batch-tui run -- echo hello"
        )
    _say_what_is_left(rows, limit)


@click.command()
@job_argument("job", "JOB")
@_filters
@with_client
def tasks(
    client: Client, as_json: bool, job: str, state: tuple[list[State], ...], problems: bool, limit: int | None
) -> None:
    """List a job's tasks.

    On a terminal, failures are grouped by cause at the top, and neighbours in one state share a row.
    """
    target, most = client.resolve(job), _most(limit, as_json)
    query = TaskQuery(
        states=[it for group in state for it in group],
        problems=problems,
        text=",".join(f"{first}-{last}" for first, last in target.tasks or ()),
        fold=output.on_terminal() and not (as_json or state or target.tasks),
        limit=min((most or MAX_PAGE) + 1, MAX_PAGE),
    )
    rows = client.tasks(target.job, query)
    if as_json:
        output.print_json_rows(islice(rows, most))
        return
    cells = (
        (
            *(formatting.task_indexes(it), _state(it), "" if it.exit_code is None else str(it.exit_code)),
            *(formatting.tries(it), formatting.task_time(it), it.why or it.note),
        )
        for it in islice(rows, most)
    )
    output.print_table(("TASK", "STATE", "EXIT", "TRY", "TIME", "WHY"), cells, right=("TASK", "EXIT", "TIME"))
    _say_what_is_left(rows, limit)
