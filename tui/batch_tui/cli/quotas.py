"""`quota`, `quota set` and `quota unset`."""

import click

from batch_backend.client import Client
from batch_backend.model.errors import BadInput
from batch_backend.model.quotas import quota_name
from batch_backend.model.units import format_number, parse_amount
from batch_backend.model.views import Quota, Waiter
from batch_tui.cli import output
from batch_tui.cli.options import ParsedType, with_client

_NAME = ParsedType("name", quota_name)
_NAMED = 5


def _limit(it: Quota) -> str:
    return "unlimited" if it.limit is None else format_number(it.limit)


def _waiter(it: Waiter) -> str:
    remark = (
        ", never fits"
        if it.never_fits
        else f", reserving {format_number(it.reserved)}"
        if it.reserved
        else ""
    )
    return f"{it.job} {it.name} (wants {format_number(it.wanted)}{remark})"


def _some(names: list[str], more: bool = False) -> str:
    return ", ".join(names[:_NAMED] + ["…"] * (more or len(names) > _NAMED))


@click.group(invoke_without_command=True)
@with_client
def quota(client: Client, as_json: bool) -> None:
    """Show limits and usage, with who holds and who waits.

    CPUS, MEMORY_MIB and GPUS default to what this machine has. Any other name is unlimited until it is set.
    """
    if click.get_current_context().invoked_subcommand:
        return
    quotas = client.quotas()
    if as_json:
        output.print_json(quotas)
        return
    rows = [
        (
            *(it.name, _limit(it), format_number(it.usage)),
            _some([f"{holder.job} {holder.name} ({format_number(holder.amount)})" for holder in it.holders]),
            _some(list(map(_waiter, it.waiters)), it.more_waiters),
        )
        for it in quotas
    ]
    output.print_table(("QUOTA", "LIMIT", "USAGE", "HELD BY", "WAITING"), rows, right=("LIMIT", "USAGE"))


def _report(it: Quota, as_json: bool) -> None:
    if as_json:
        output.print_json(it)
        return
    click.echo(f"{it.name}: limit {_limit(it)}, usage {format_number(it.usage)}.")
    if it.limit is not None and it.usage > it.limit:
        output.note("note: what is running goes on; nothing more starts until usage is under the limit.")
    if stuck := [f"{waiter.job} {waiter.name}" for waiter in it.waiters if waiter.never_fits]:
        output.note(f"note: under this limit, these can never fit: {_some(stuck)}.")


@quota.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name", type=_NAME)
@click.argument("limit")
@with_client
def set_limit(client: Client, as_json: bool, name: str, limit: str) -> None:
    """Set a limit. It applies at once, and is kept."""
    try:
        amount = parse_amount(name, limit)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    _report(client.set_limit(name, amount), as_json)


@quota.command("unset")
@click.argument("name", type=_NAME)
@with_client
def unset_limit(client: Client, as_json: bool, name: str) -> None:
    """Go back to what the machine has, or to no limit."""
    _report(client.set_limit(name, None), as_json)
