"""This module holds the `doctor` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from batch_tui.cli import output
from batch_tui.cli.options import with_client

if TYPE_CHECKING:
    from batch_backend.client import Client

_MARKS = {"ok": ("✓ ok", "green"), "warning": ("! warning", "yellow"), "problem": ("✗ problem", "red")}


@click.command()
@with_client
def doctor(client: Client, as_json: bool) -> int:
    """Check what can go wrong around batch-tui; exit 1 if there is a problem.

    It looks at the state folder, settings, disk, daemon and runner, whether tasks outlive a logout and
    a restart, the GPUs, the container runtime and the clusters' tools. It changes nothing, and takes at
    most ten seconds.
    """
    checks = client.doctor()
    if as_json:
        output.print_json(checks)
    else:
        rows: list[list[output.Cell]] = []
        for check in checks:
            status: output.Cell = [_MARKS[check.status]] if output.on_terminal() else check.status
            text = f"{check.text}. {check.remedy}" if check.remedy else check.text
            rows.append([check.name, status, text])
        output.print_table(("CHECK", "STATUS", "FINDING"), rows)
    return 1 if any(check.status == "problem" for check in checks) else 0
