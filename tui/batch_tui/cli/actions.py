"""This module holds the commands that act on jobs, and `prune`. None of them asks for confirmation."""

from __future__ import annotations

import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from batch_backend.model.errors import BadInput
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Action
from batch_backend.model.units import format_size, parse_amount, plural
from batch_backend.options.values import parse_assignment
from batch_tui.cli import output
from batch_tui.cli.options import (
    DURATION,
    INDEX,
    SIZE,
    Callback,
    ParsedType,
    job_argument,
    where_option,
    with_client,
)
from batch_tui.cli.wait import exit_status, wait_for

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import ActionResult, Storage

_targets = job_argument("targets", "JOB[.TASK]...", many=True)


def limit_options(callback: Callback) -> Callback:
    """Add the options that both `edit` and `retry` have. They are named as the fields of `JobChange`."""
    timeout = click.option(
        "--timeout", type=DURATION, help="The new time limit of an attempt, running or not, or 0 for none."
    )
    cpus = click.option(
        "--cpus", type=ParsedType("n", partial(parse_amount, CPUS)), help="CPUs for each later attempt."
    )
    memory = click.option(
        "--memory",
        "memory_mib",
        type=ParsedType("size", partial(parse_amount, MEMORY)),
        help="Memory for each later attempt, such as 4G.",
    )
    return timeout(cpus(memory(callback)))


def report_results(results: list[ActionResult], as_json: bool) -> int:
    """Print what became of each target, and return the exit status."""
    if as_json:
        output.print_json(results)
    for result in results:
        if not result.applied:
            output.note(f"batch-tui: {result.message}")
        elif not as_json:
            click.echo(result.message)
    if any(result.job is None for result in results):
        return BadInput.exit_status
    return 0 if all(result.applied for result in results) else 1


@click.command()
@_targets
@where_option
@with_client
def cancel(client: Client, as_json: bool, targets: tuple[str, ...], where: tuple[str, ...]) -> int:
    """Cancel jobs or tasks.

    Every process of a running task is sent SIGTERM, and SIGKILL if it is still there after a grace period.

    \b
      batch-tui cancel 41 42.3-9
      batch-tui cancel sweep --where lr=0.1
    """
    return report_results(client.act(Action.CANCEL, *targets, where=where), as_json)


@click.command()
@_targets
@click.option(
    "--failure",
    type=INDEX,
    metavar="ID",
    help="Only the tasks of this failure group. `describe` lists the groups.",
)
@where_option
@click.option(
    "--force", is_flag=True, help="Run tasks that succeeded again too, even if the files they create exist."
)
@limit_options
@click.option(
    "--env",
    type=ParsedType("name=value", parse_assignment),
    multiple=True,
    help="Set an environment variable from now on. Its value is never shown. Repeatable.",
)
@click.option(
    "--command",
    type=ParsedType("text", shlex.split),
    help="On Slurm, the sbatch command of a job that was not submitted from here, if it cannot be recovered.",
)
@click.option("--wait", is_flag=True, help="Wait until the jobs end; exit 1 unless all succeeded.")
@with_client
def retry(
    client: Client,
    as_json: bool,
    targets: tuple[str, ...],
    failure: int | None,
    where: tuple[str, ...],
    force: bool,
    env: tuple[dict[str, str], ...],
    command: list[str] | None,
    wait: bool,
    **limits: Any,
) -> int:
    """Run failed or cancelled tasks again, in the same job.

    Jobs and tasks that were skipped because of them are queued again. Earlier attempts keep their logs.
    A new time limit, need or variable applies to the whole job from now on.

    \b
      batch-tui retry 41
      batch-tui retry sweep --where model=cnn
      batch-tui retry --force 41.7
      batch-tui retry 41 --memory 8G --timeout 2h --wait
    """
    from batch_backend.model.steering import JobChange
    from batch_backend.options.submissions import validated

    variables = {name: value for pair in env for name, value in pair.items()}
    change = validated(lambda: JobChange(variables=variables or None, **limits))
    results = client.act(
        Action.RETRY,
        *targets,
        failure=failure,
        where=where,
        force=force,
        change=change if change.stated else None,
        command=command,
    )
    status = report_results(results, as_json)
    if wait:
        retried = dict.fromkeys(result.job for result in results if result.applied and result.job)
        status = max(status, exit_status(wait_for(client, list(retried))))
    return status


@click.command()
@_targets
@where_option
@with_client
def hold(client: Client, as_json: bool, targets: tuple[str, ...], where: tuple[str, ...]) -> int:
    """Keep jobs or tasks from starting. Running tasks go on.

    \b
      batch-tui hold 41
      batch-tui hold sweep --where model=cnn
    """
    return report_results(client.act(Action.HOLD, *targets, where=where), as_json)


@click.command()
@_targets
@where_option
@with_client
def release(client: Client, as_json: bool, targets: tuple[str, ...], where: tuple[str, ...]) -> int:
    """Let held jobs or tasks run.

    A task that was held for reaching --max-launches is allowed one more launch.

    \b
      batch-tui release 41
      batch-tui release sweep --where model=cnn
    """
    return report_results(client.act(Action.RELEASE, *targets, where=where), as_json)


@click.command()
@job_argument("targets", "JOB...", many=True)
@with_client
def delete(client: Client, as_json: bool, targets: tuple[str, ...]) -> int:
    """Delete finished jobs and their logs. The files that their tasks wrote stay.

    \b
      batch-tui delete 41 42
    """
    return report_results(client.act(Action.DELETE, *targets), as_json)


def space_used(storage: Storage) -> str:
    """Return how much the home holds, and how much of its disk is free."""
    return (
        f"{plural(storage.jobs, 'job')}, {format_size(storage.log_bytes)} of logs, "
        f"{format_size(storage.database_bytes)} of database; "
        f"{format_size(storage.free_bytes)} free on the disk"
    )


@click.command()
@click.option(
    "--older-than",
    type=DURATION,
    help="Delete jobs older than this.  [default: the setting retention.max_age]",
)
@click.option(
    "--max-size",
    type=SIZE,
    help="Delete jobs until the logs fit in this.  [default: the setting retention.max_size]",
)
@click.option("--dry-run", is_flag=True, help="Say how much would be deleted, and delete nothing.")
@with_client
def prune(
    client: Client, as_json: bool, older_than: float | None, max_size: int | None, dry_run: bool
) -> None:
    """Delete old finished jobs now, and show the space used.

    Finished jobs are deleted, oldest first, if they are too old or the logs take too much space.

    \b
      batch-tui prune --older-than 7d --dry-run
      batch-tui prune --max-size 2G
    """
    from batch_backend.model.queries import PruneRequest

    size = None if max_size is None else min(max_size, 2**61)  # a request takes no larger number
    pruned = client.prune(PruneRequest(max_age=older_than, max_size=size, preview=dry_run))
    if as_json:
        output.print_json(pruned)
        return
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {plural(pruned.jobs, 'job')}, with {format_size(pruned.log_bytes)} of logs.")
    click.echo(f"Now: {space_used(pruned.storage)}.")
