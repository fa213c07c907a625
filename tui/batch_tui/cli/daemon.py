"""This module holds `daemon start`, `daemon stop` and `daemon status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from batch_backend import service
from batch_backend.home import Home
from batch_backend.model.errors import Unreachable
from batch_backend.model.text import one_line
from batch_tui.cli import output
from batch_tui.cli.actions import space_used
from batch_tui.cli.options import with_client

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import DaemonStatus


@click.group()
def daemon() -> None:
    """Start, stop, check or install the daemon.

    The daemon is the background process that schedules jobs. It starts by itself when it is needed.
    """


def _report(status: DaemonStatus, as_json: bool) -> int:
    """Print the status, and return the exit status."""
    if as_json:
        output.print_json(status)
    else:
        _print_status(status)
    return Unreachable.exit_status if status.problem or status.runner_problem else 0


def _print_status(status: DaemonStatus) -> None:
    if status.problem:
        click.echo(f"{status.problem[0].upper()}{status.problem[1:]}.")
    elif status.running:
        facts = f"pid {status.pid}, version {status.version}, runner pid {status.runner_pid}"
        click.echo(f"The daemon is running: {facts}.")
    else:
        tasks = f" Tasks go on under the runner, pid {status.runner_pid}." if status.runner_pid else ""
        click.echo(f"The daemon is not running.{tasks}")
    if status.runner_problem:
        click.echo(status.runner_problem)
    click.echo(f"State folder: {one_line(status.home)}")
    if status.storage:
        click.echo(f"Space: {space_used(status.storage)}.")
    if status.settings_error:
        output.note(f"note: the old settings stay in force: {status.settings_error}")
    if status.warning:
        output.note(f"note: {status.warning}")


@daemon.command()
@with_client
def start(client: Client, as_json: bool) -> int:
    """Start the daemon, unless it is running."""
    return _report(client.start_daemon(), as_json)


@daemon.command()
@click.option(
    "--cancel-all",
    is_flag=True,
    help="Cancel every job first, and also stop the runner, the process that runs tasks.",
)
@with_client
def stop(client: Client, as_json: bool, cancel_all: bool) -> None:
    """Stop the daemon. Running tasks go on; queued ones wait for the next daemon.

    A daemon that does not answer is killed, which loses nothing.

    \b
      batch-tui daemon stop
      batch-tui daemon stop --cancel-all
    """
    stopped = client.stop_daemon(cancel_all=cancel_all)
    if as_json:
        output.print_json(client.daemon_status())
    else:
        click.echo("The daemon has stopped." if stopped else "The daemon was not running.")


@daemon.command("status")
@with_client
def show_status(client: Client, as_json: bool) -> int:
    """Say whether the daemon is running; exit 3 if it or the runner does not answer. This never starts it."""
    return _report(client.daemon_status(), as_json)


@daemon.command()
@click.option("--print", "only_print", is_flag=True, help="Print the systemd unit, and install nothing.")
@with_client
def install(client: Client, as_json: bool, only_print: bool) -> int:
    """Have the daemon start at boot, and outlive your logout.

    This installs a systemd user unit. Where that cannot be done, it says what to put in your crontab.
    """
    home = Home(client.home)
    if only_print:
        click.echo(service.unit_text(home), nl=False)
        return 0
    was_running = home.daemon_lock.is_held()
    notes = client.install_daemon()
    if was_running:
        notes.append(
            "a daemon is running outside it; `batch-tui daemon stop` lets the service start the next."
        )
    if as_json:
        output.print_json({"unit": str(service.unit_path(home)), "notes": notes})
    else:
        click.echo(f"Installed {one_line(str(service.unit_path(home)))}.")
    for note in notes:
        output.note(f"note: {note}")
    return 0


@daemon.command()
@click.option("--print", "only_print", is_flag=True, help="Print the unit's path, and remove nothing.")
@with_client
def uninstall(client: Client, as_json: bool, only_print: bool) -> int:
    """Remove the unit that `daemon install` made. The daemon and its tasks go on."""
    path = one_line(str(service.unit_path(Home(client.home))))
    if only_print:
        click.echo(path)
        return 0
    removed = client.uninstall_daemon()
    if as_json:
        output.print_json({"unit": path, "removed": removed})
    else:
        click.echo(f"Removed {path}." if removed else "No unit is installed for this state folder.")
    return 0
