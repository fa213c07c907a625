"""Options and argument types that several verbs share."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from batch_backend.client import Client
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.queries import JobQuery
from batch_backend.model.units import parse_duration, parse_size
from batch_backend.model.views import Target

F = TypeVar("F", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A type made from one of our parsers, whose `ValueError` says how to write it."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)
INDEX = click.IntRange(0, 2**31)


def _inherited(name: str, default: object) -> Any:
    """An option counts wherever it is given: `--json quota set` as well as `quota set --json`."""
    context: click.Context | None = click.get_current_context()
    while context:
        if context.params.get(name, default) != default:
            return context.params[name]
        context = context.parent
    return default


def with_client(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--on` and `--json`. The command is given a `client` and `as_json`."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @click.option(
        "--on", "engine", default="local", metavar="ENGINE", help="The engine to use.  [default: local]"
    )
    @functools.wraps(command)
    def with_client(engine: str, as_json: bool, **arguments: Any) -> Any:
        with Client(engine=_inherited("engine", "local")) as client:
            status = command(client=client, as_json=_inherited("as_json", False), **arguments)
            # Only the verbs that read have no status of their own.
            if status is None and client.engine != "local" and (stale := client.overview().stale):
                since = stale.since.astimezone().strftime("%Y-%m-%d %H:%M:%S")
                raise Unreachable(f"this is stale, as {client.engine} stood at {since}: {stale.error}")
            return status

    return with_client


def complete_job(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[CompletionItem]:
    with suppress(BatchError), Client(autostart=False, timeout=1) as client:
        jobs = client.job_page(JobQuery(limit=30, text=typed)).rows
        ids = [
            CompletionItem(it.id, help=f"{it.name}, {it.state.lower()}")
            for it in jobs
            if it.id.startswith(typed)
        ]
        return ids or [
            CompletionItem(name) for name in dict.fromkeys(it.name for it in jobs) if name.startswith(typed)
        ]
    return []


def job_argument(name: str, metavar: str, *, many: bool = False) -> Callable[[F], F]:
    return click.argument(
        name, metavar=metavar, nargs=-1 if many else 1, required=True, shell_complete=complete_job
    )


def whole_job(client: Client, ref: str) -> Target:
    target = client.resolve(ref)
    if target.tasks:
        raise BadInput(f"this takes a whole job; write {target.job}, not {ref}")
    return target


def indexes(target: Target) -> list[int]:
    return [index for first, last in target.tasks or () for index in range(first, last + 1)]
