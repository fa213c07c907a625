"""This module holds the options, arguments and value types that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.states import State
from batch_backend.model.times import parse_past_time
from batch_backend.model.units import parse_duration, parse_size
from batch_backend.options.values import parse_assignment
from batch_backend.plain_client import PlainClient
from batch_tui.cli import engine_option, output
from batch_tui.gc_pause import gc_paused

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import Target

Callback = Callable[..., Any]
"""A callback is the function behind a click command."""


class ParsedType(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A `ParsedType` is a click type made from a parser whose `ValueError` says how to write the value."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = ParsedType("duration", parse_duration)
SIZE = ParsedType("size", parse_size)
PAST_TIME = ParsedType("time", parse_past_time)
INDEX = click.IntRange(0, 2**31)
_JOBS_OFFERED = 30


def _parse_states(text: str) -> list[State]:
    names = [name.strip().upper() for name in text.split(",")]
    for name in names:
        if name not in State.__members__:
            from batch_backend.model.base import suggest

            known = ", ".join(State)
            raise ValueError(f"there is no state '{name}'.{suggest(name, State)} The states: {known}")
    return [State(name) for name in names]


state_option = click.option(
    "--state",
    type=ParsedType("state", _parse_states),
    multiple=True,
    help="Only rows in these states, such as failed,held.",
)
where_option = click.option(
    "--where",
    metavar="NAME=VALUE",
    multiple=True,
    help="Only the tasks with this value of a parameter. Repeatable: a task must match every name, "
    "with any of the values given for it.",
)


def job_filter_options(callback: Callback) -> Callback:
    """Add the options that pick jobs, and pass their values as `filters`: the keywords of a `JobQuery`."""

    @click.option(
        "--since",
        type=PAST_TIME,
        help="Leave out the jobs that ended before this: 2h (ago), 8:00, today, yesterday or an ISO time.",
    )
    @click.option("--name", metavar="PATTERN", help="Only the jobs with such a name, such as 'sweep-*'.")
    @click.option(
        "--label",
        type=ParsedType("name=value", parse_assignment),
        multiple=True,
        help="Only the jobs with this label. Repeatable.",
    )
    @functools.wraps(callback)
    def call(since: datetime | None, name: str | None, label: tuple[dict[str, str], ...], **rest: Any) -> Any:
        labels = [f"{key}={value}" for pair in label for key, value in pair.items()]
        given = {"since": since, "name": (name or "")[:1000], "labels": labels}
        return callback(filters={key: value for key, value in given.items() if value}, **rest)

    return call


def inherited(name: str, default: object) -> Any:
    """Return an option's value wherever it was given: `quota --json set` as well as `quota set --json`."""
    context: click.Context | None = click.get_current_context()
    while context:
        if context.params.get(name, default) != default:
            return context.params[name]
        context = context.parent
    return default


def with_client(callback: Callback) -> Callback:
    """Do as `with_plain_client`, with a `Client`. The models are imported only once the command runs."""
    return _with_connection(callback, open_client)


def open_client(engine: str) -> Client:
    with gc_paused():
        from batch_backend.client import Client

    client = Client(engine=engine)
    client.on_silence = _note_silence
    return client


def _open_plain_client(engine: str) -> PlainClient:
    client = PlainClient(engine=engine)
    client.on_silence = _note_silence
    return client


def _note_silence(words: str) -> None:
    output.note(f"batch-tui: {words}.")


def with_plain_client(callback: Callback) -> Callback:
    """Add `--on` and `--json` to a command, and call it with a `PlainClient` as `client`, and `as_json`.

    A callback that returns no exit status is one that only reads. If what it printed came from a
    remote engine that does not answer, the command fails after printing it.
    """
    return _with_connection(callback, _open_plain_client)


def _with_connection(callback: Callback, open_on: Callable[[str], PlainClient]) -> Callback:
    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @engine_option
    @functools.wraps(callback)
    def call(engine: str, as_json: bool, **arguments: Any) -> Any:
        with open_on(inherited("engine", "local")) as client:
            status = callback(client=client, as_json=inherited("as_json", False), **arguments)
            if status is None and client.engine != "local" and (stale := client.overview().stale):
                since = stale.since.astimezone().strftime("%Y-%m-%d %H:%M:%S")
                raise Unreachable(f"this is stale, as {client.engine} stood at {since}: {stale.error}")
            return status

    return call


def complete_job(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Return the ids, or else the names, of the recent jobs that begin with `typed`."""
    with suppress(BatchError), PlainClient(autostart=False, timeout=1) as client:
        jobs = list(islice(client.plain_jobs(limit=_JOBS_OFFERED, text=typed), _JOBS_OFFERED))
        if by_id := [job for job in jobs if job.id.startswith(typed)]:
            return [CompletionItem(job.id, help=f"{job.name}, {job.state.lower()}") for job in by_id]
        names = dict.fromkeys(job.name for job in jobs)
        return [CompletionItem(name) for name in names if name.startswith(typed)]
    return []


def job_argument(
    name: str, metavar: str, *, many: bool = False, required: bool = True
) -> Callable[[Callback], Callback]:
    """Return a decorator that adds an argument which names a job, or with `many` several."""
    return click.argument(
        name, metavar=metavar, nargs=-1 if many else 1, required=required, shell_complete=complete_job
    )


def check_named_or_all(targets: Sequence[str], everything: bool) -> None:
    """Refuse a command line that has both jobs and --all, or neither."""
    if bool(targets) == everything:
        raise click.UsageError("give either one or more jobs, or --all.")


def whole_job(client: PlainClient, ref: str) -> Target:
    """Look up a job, and refuse a reference to some of its tasks."""
    target = client.resolve(ref)
    if target.tasks:
        raise BadInput(f"this takes a whole job; write {target.job}, not {ref}")
    return target


def param_names(client: PlainClient, job: str) -> list[str]:
    """Return the names of a job's parameters. Its first task is quicker to get than its details."""
    return [name for task in client.plain_task_page(job, limit=1).rows for name in task.params]


def task_ranges(target: Target) -> list[range]:
    """Return the indexes of the tasks that the target names. There are none if it is a whole job."""
    return [range(first, last + 1) for first, last in target.tasks or ()]
