"""`cancel`, `retry`, `hold`, `release`, `delete` and `prune`. None of them prompts."""

import click

from batch_backend.client import Client
from batch_backend.model.errors import BadInput
from batch_backend.model.queries import PruneRequest
from batch_backend.model.states import Action
from batch_backend.model.units import format_size, plural
from batch_backend.model.views import ActionResult, Storage
from batch_tui.cli import output
from batch_tui.cli.options import DURATION, INDEX, SIZE, job_argument, with_client

_targets = job_argument("targets", "JOB[.TASK]...", many=True)


def _report(results: list[ActionResult], as_json: bool) -> int:
    if as_json:
        output.print_json(results)
    for result in results:
        if not result.applied:
            output.note(f"batch-tui: {result.message}")
        elif not as_json:
            click.echo(result.message)
    if any(result.job is None for result in results):
        return BadInput.exit_status
    return int(not all(result.applied for result in results))


@click.command()
@_targets
@with_client
def cancel(client: Client, as_json: bool, targets: tuple[str, ...]) -> int:
    """Stop jobs or tasks: TERM, then KILL, to all their processes."""
    return _report(client.act(Action.CANCEL, *targets), as_json)


@click.command()
@_targets
@click.option("--failure", type=INDEX, metavar="ID", help="Only this group of `describe`'s failures.")
@with_client
def retry(client: Client, as_json: bool, targets: tuple[str, ...], failure: int | None) -> int:
    """Run again, in place, what failed or was cancelled.

    Jobs that were skipped because of it come back. Earlier attempts keep their logs.
    """
    return _report(client.act(Action.RETRY, *targets, failure=failure), as_json)


@click.command()
@_targets
@with_client
def hold(client: Client, as_json: bool, targets: tuple[str, ...]) -> int:
    """Keep jobs or tasks from starting. Those that are running go on."""
    return _report(client.act(Action.HOLD, *targets), as_json)


@click.command()
@_targets
@with_client
def release(client: Client, as_json: bool, targets: tuple[str, ...]) -> int:
    """Let held jobs or tasks run.

    A task that is held at its launch limit is allowed one more launch.
    """
    return _report(client.act(Action.RELEASE, *targets), as_json)


@click.command()
@job_argument("targets", "JOB...", many=True)
@with_client
def delete(client: Client, as_json: bool, targets: tuple[str, ...]) -> int:
    """Forget finished jobs, and remove their logs."""
    return _report(client.act(Action.DELETE, *targets), as_json)


def space_used(storage: Storage) -> str:
    logs, database, free = map(format_size, (storage.log_bytes, storage.database_bytes, storage.free_bytes))
    return f"{plural(storage.jobs, 'job')}, {logs} of logs, {database} of database; {free} free on the disk"


@click.command()
@click.option("--older-than", type=DURATION, help="In place of retention.max_age.")
@click.option("--max-size", type=SIZE, help="In place of retention.max_size.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@with_client
def prune(
    client: Client, as_json: bool, older_than: float | None, max_size: int | None, dry_run: bool
) -> None:
    """Apply retention now, and show the space used.

    Finished jobs are forgotten, oldest first, if they are too old or the logs are too large.
    """
    size = None if max_size is None else min(max_size, 2**61)
    pruned = client.prune(PruneRequest(max_age=older_than, max_size=size, preview=dry_run))
    if as_json:
        output.print_json(pruned)
        return
    done = "Would remove" if dry_run else "Removed"
    click.echo(f"{done} {plural(pruned.jobs, 'job')}, with {format_size(pruned.log_bytes)} of logs.")
    click.echo(f"Now: {space_used(pruned.storage)}.")
