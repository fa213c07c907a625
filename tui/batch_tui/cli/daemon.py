"""This module holds `daemon start`, `daemon stop` and `daemon status`."""

import click

from batch_backend.client import Client
from batch_backend.model.text import one_line
from batch_backend.model.views import DaemonStatus
from batch_tui.cli import output
from batch_tui.cli.actions import space_used
from batch_tui.cli.options import with_client


@click.group()
def daemon() -> None:
    """Start, stop or check the daemon.

    The daemon is the background process that schedules jobs. It starts by itself when it is needed.
    """


def _report(status: DaemonStatus, as_json: bool) -> None:
    if as_json:
        output.print_json(status)
        return
    if status.running:
        facts = f"pid {status.pid}, version {status.version}, runner pid {status.runner_pid}"
        click.echo(f"The daemon is running: {facts}.")
    else:
        tasks = f" Tasks go on under the runner, pid {status.runner_pid}." if status.runner_pid else ""
        click.echo(f"The daemon is not running.{tasks}")
    click.echo(f"State folder: {one_line(status.home)}")
    if status.storage:
        click.echo(f"Space: {space_used(status.storage)}.")
    if status.warning:
        output.note(f"note: {status.warning}")


@daemon.command()
@with_client
def start(client: Client, as_json: bool) -> None:
    """Start the daemon, unless it is running."""
    _report(client.start_daemon(), as_json)


@daemon.command()
@click.option(
    "--cancel-all",
    is_flag=True,
    help="Cancel every job first, and also stop the runner, the process that runs tasks.",
)
@with_client
def stop(client: Client, as_json: bool, cancel_all: bool) -> None:
    """Stop the daemon. Running tasks go on; queued ones wait for the next daemon.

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
def show_status(client: Client, as_json: bool) -> None:
    """Say whether the daemon is running. This never starts it."""
    _report(client.daemon_status(), as_json)
