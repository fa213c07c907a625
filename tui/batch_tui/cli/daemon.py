"""`daemon start`, `daemon stop` and `daemon status`."""

import click

from batch_backend.client import Client
from batch_backend.model.text import one_line
from batch_backend.model.views import DaemonStatus
from batch_tui.cli import output
from batch_tui.cli.actions import space_used
from batch_tui.cli.options import with_client


@click.group()
def daemon() -> None:
    """Start, stop or look at the daemon. It starts by itself when needed."""


def _report(it: DaemonStatus, as_json: bool) -> None:
    if as_json:
        output.print_json(it)
        return
    if it.running:
        click.echo(f"The daemon is running: pid {it.pid}, version {it.version}, runner pid {it.runner_pid}.")
    else:
        tasks = f" Tasks go on under the runner, pid {it.runner_pid}." if it.runner_pid else ""
        click.echo(f"The daemon is not running.{tasks}")
    click.echo(f"Home: {one_line(it.home)}")
    if it.storage:
        click.echo(f"Space: {space_used(it.storage)}.")
    if it.warning:
        output.note(f"note: {it.warning}")


@daemon.command()
@with_client
def start(client: Client, as_json: bool) -> None:
    """Start the daemon, unless it is running."""
    _report(client.start_daemon(), as_json)


@daemon.command()
@click.option("--cancel-all", is_flag=True, help="Cancel every job first, and end the runner too.")
@with_client
def stop(client: Client, as_json: bool, cancel_all: bool) -> None:
    """Stop the daemon. Running tasks go on; queued ones wait for the next daemon."""
    stopped = client.stop_daemon(cancel_all=cancel_all)
    if as_json:
        output.print_json(client.daemon_status())
    else:
        click.echo("The daemon has stopped." if stopped else "The daemon was not running.")


@daemon.command()
@with_client
def status(client: Client, as_json: bool) -> None:
    """Say whether the daemon is running. This never starts it."""
    _report(client.daemon_status(), as_json)
