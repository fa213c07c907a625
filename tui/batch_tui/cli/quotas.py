"""This module holds `quota`, `quota set` and `quota unset`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from batch_backend.model.errors import BadInput
from batch_backend.model.quotas import quota_name
from batch_backend.model.units import format_number, parse_amount
from batch_tui.cli import output
from batch_tui.cli.options import ParsedType, with_client

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import Quota, Waiter

_NAME = ParsedType("name", quota_name)
_MAX_NAMES = 5


def _limit_text(quota: Quota) -> str:
    return "unlimited" if quota.limit is None else format_number(quota.limit)


def _waiter_text(waiter: Waiter) -> str:
    remark = f"wants {format_number(waiter.wanted)}"
    if waiter.never_fits:
        remark += ", never fits"
    elif waiter.reserved:
        remark += f", reserving {format_number(waiter.reserved)}"
    return f"{waiter.job} {waiter.name} ({remark})"


def _first_few(names: list[str], *, more: bool = False) -> str:
    """Join the first names, with an ellipsis if some are left out or there are `more`."""
    text = ", ".join(names[:_MAX_NAMES])
    return f"{text}, …" if more or len(names) > _MAX_NAMES else text


def _row(quota: Quota) -> list[str]:
    holders = [f"{holder.job} {holder.name} ({format_number(holder.amount)})" for holder in quota.holders]
    waiters = [_waiter_text(waiter) for waiter in quota.waiters]
    return [
        quota.name,
        _limit_text(quota),
        format_number(quota.usage),
        _first_few(holders),
        _first_few(waiters, more=quota.more_waiters),
    ]


@click.group(invoke_without_command=True)
@with_client
def quota(client: Client, as_json: bool) -> None:
    """Show each quota, with the jobs that use it or wait for it.

    A quota is a named limit on what running tasks may reserve between them.

    CPUS, MEMORY_MIB and GPUS default to what this machine has. Any other name is unlimited until it is set.
    """
    if click.get_current_context().invoked_subcommand:
        return
    quotas = client.quotas()
    if as_json:
        output.print_json(quotas)
        return
    rows = list(map(_row, quotas))
    if not output.on_terminal():  # programs read this header
        output.print_table(("QUOTA", "LIMIT", "USAGE", "HELD BY", "WAITING"), rows)
        return
    for row, shown in zip(rows, quotas, strict=True):
        row.insert(3, "" if shown.measured is None else format_number(round(shown.measured, 1)))
    header = ("QUOTA", "LIMIT", "RESERVED", "MEASURED", "USED BY", "WAITING")
    output.print_table(header, rows, right=("LIMIT", "RESERVED", "MEASURED"))


def _report(quota: Quota, as_json: bool) -> None:
    if as_json:
        output.print_json(quota)
        return
    click.echo(f"{quota.name}: limit {_limit_text(quota)}, usage {format_number(quota.usage)}.")
    if quota.limit is not None and quota.usage > quota.limit:
        output.note("note: what is running goes on; nothing more starts until usage is under the limit.")
    if stuck := [f"{waiter.job} {waiter.name}" for waiter in quota.waiters if waiter.never_fits]:
        output.note(f"note: under this limit, these can never fit: {_first_few(stuck)}.")


@quota.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name", type=_NAME)
@click.argument("limit")
@with_client
def set_limit(client: Client, as_json: bool, name: str, limit: str) -> None:
    """Set a quota's limit. It applies at once, and outlasts a restart.

    \b
      batch-tui quota set CPUS 6
      batch-tui quota set MEMORY_MIB 16G
      batch-tui quota set LICENCES 2
    """
    try:
        amount = parse_amount(name, limit)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    _report(client.set_limit(name, amount), as_json)


@quota.command("unset")
@click.argument("name", type=_NAME)
@with_client
def unset_limit(client: Client, as_json: bool, name: str) -> None:
    """Remove the limit that was set.

    CPUS, MEMORY_MIB and GPUS go back to what this machine has. Any other quota becomes unlimited.
    """
    _report(client.set_limit(name, None), as_json)
