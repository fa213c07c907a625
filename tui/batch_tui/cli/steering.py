"""This module holds the commands that steer jobs which are under way: `edit`, `pause` and `resume`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from batch_backend.options.values import integer_parser, parse_integer
from batch_tui.cli.actions import limit_options, report_results
from batch_tui.cli.options import ParsedType, check_named_or_all, job_argument, where_option, with_client

if TYPE_CHECKING:
    from batch_backend.client import Client

_targets = job_argument("targets", "[JOB[.TASK]]...", many=True, required=False)


def _parse_parallel(text: str) -> dict[str, int]:
    """Read the value of `--parallel` as the field of `JobChange` that it sets."""
    is_relative = text.strip().startswith(("+", "-"))
    return {"parallelism_by" if is_relative else "parallelism": parse_integer(text)}


@click.command()
@job_argument("jobs", "JOB...", many=True)
@click.option(
    "--parallel",
    type=ParsedType("n", _parse_parallel),
    help="Run at most N tasks at a time, or as many as fit for 0. +N is so many more, and -N fewer.",
)
@click.option(
    "--priority", type=ParsedType("n", parse_integer), help="Jobs with a higher number start first."
)
@click.option("--front", "to_front", is_flag=True, help="Raise the priority above that of every other job.")
@click.option("--name", metavar="TEXT", help="What to call the job.")
@click.option("--retries", type=ParsedType("n", integer_parser(0)), help="Retry a failed task up to N times.")
@limit_options
@click.option(
    "--log",
    metavar="PATTERN",
    help="Where a job that Slurm has forgotten wrote its output, written as for sbatch --output.",
)
@click.option("--error-log", metavar="PATTERN", help="The same for its stderr, if that went elsewhere.")
@with_client
def edit(
    client: Client, as_json: bool, jobs: tuple[str, ...], parallel: dict[str, int] | None, **options: Any
) -> int:
    """Change jobs that are already submitted.

    No running task is stopped to make room, but a new time limit applies to running attempts too.

    \b
      batch-tui edit sweep --parallel 8
      batch-tui edit sweep --parallel -2 --timeout 6h
      batch-tui edit 41 --front
      batch-tui edit 4711 --on slurm --log 'logs/%x_%A_%a.out'
    """
    change = {name: value for name, value in options.items() if value is not None and value is not False}
    change |= parallel or {}
    if not change:
        raise click.UsageError("give something to change, such as --parallel 8.")
    if "to_front" in change and "priority" in change:
        raise click.UsageError("give either --priority or --front.")
    return report_results(client.edit(*jobs, **change), as_json)


def _check_targets(targets: tuple[str, ...], everything: bool, where: tuple[str, ...]) -> None:
    check_named_or_all(targets, everything)
    if everything and where:
        raise click.UsageError("--where picks the tasks of a job, and so does not go with --all.")


@click.command()
@_targets
@click.option("--all", "everything", is_flag=True, help="Pause every job, also those submitted meanwhile.")
@where_option
@with_client
def pause(
    client: Client, as_json: bool, targets: tuple[str, ...], everything: bool, where: tuple[str, ...]
) -> int:
    """Freeze running tasks, and start no more, until `resume`.

    A paused task keeps its memory and its GPUs, and its time limit does not run. Other jobs may use its CPUs.

    \b
      batch-tui pause sweep
      batch-tui pause --all
    """
    _check_targets(targets, everything, where)
    return report_results(
        [client.pause_all()] if everything else client.pause(*targets, where=where), as_json
    )


@click.command()
@_targets
@click.option("--all", "everything", is_flag=True, help="Resume everything that is paused.")
@where_option
@with_client
def resume(
    client: Client, as_json: bool, targets: tuple[str, ...], everything: bool, where: tuple[str, ...]
) -> int:
    """Let paused jobs or tasks go on.

    \b
      batch-tui resume sweep
      batch-tui resume --all
    """
    _check_targets(targets, everything, where)
    results = [client.resume_all()] if everything else client.resume(*targets, where=where)
    return report_results(results, as_json)
