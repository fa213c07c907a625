"""This module holds the commands that explain one job or task: `describe` and `why`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from batch_backend.model.errors import BadInput
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import format_params
from batch_backend.model.units import format_number, plural
from batch_backend.plain_client import PlainClient
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import job_argument, task_ranges, with_client, with_plain_client

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.views import Holder, Target, Why

_MAX_TASKS = 1000


def _task_indexes(target: Target) -> list[int]:
    ranges = task_ranges(target)
    if sum(map(len, ranges)) > _MAX_TASKS:
        raise BadInput(
            f"that is more than the limit of {_MAX_TASKS:,} tasks at once; `tasks` lists any number"
        )
    return [index for span in ranges for index in span]


@click.command()
@job_argument("ref", "JOB[.TASK]")
@with_client
def describe(client: Client, as_json: bool, ref: str) -> None:
    """Show everything about a job or a task.

    For a job, that is its spec, its failures by cause, why it has waited, and its events. For a task,
    it is its parameters, attempts, counters and events.

    \b
      batch-tui describe 41
      batch-tui describe sweep.7 --json
    """
    target = client.resolve(ref)
    tasks = [client.describe_task(target.job, index) for index in _task_indexes(target)]
    if as_json:
        details: Sequence[object] = tasks or [client.describe_job(target.job)]
        output.print_json(details if len(details) > 1 else details[0])
        return
    from batch_tui import reports

    if not tasks:
        output.print_report(reports.job_report(client.describe_job(target.job)))
    for number, task in enumerate(tasks):
        if number:
            click.echo()
        output.print_report(reports.task_report(task))


def _holder_row(quota: str, holder: Holder) -> list[str]:
    return [
        quota,
        f"{holder.job} {holder.name}",
        format_number(holder.amount),
        plural(holder.tasks, "task"),
        formatting.local_time(holder.since),
        formatting.estimated_time(holder.freed_by),
    ]


def _print_holders(answer: Why) -> None:
    rows = [_holder_row(short.quota, holder) for short in answer.shortfalls for holder in short.holders]
    if rows:
        click.echo()
        output.print_table(("QUOTA", "USED BY", "AMOUNT", "FOR", "SINCE", "FREED BY"), rows, right=["AMOUNT"])


@click.command()
@job_argument("ref", "JOB[.TASK]")
@with_plain_client
def why(client: PlainClient, as_json: bool, ref: str) -> None:
    """Say why a job or a task is waiting, is held or has failed.

    \b
      batch-tui why 41
      batch-tui why sweep.3-9
    """
    target = client.resolve(ref)
    indexes = _task_indexes(target)
    answers = [client.why(target.job, index) for index in indexes] or [client.why(target.job)]
    if as_json:
        output.print_json(answers if len(answers) > 1 else answers[0])
        return
    ranges = format_ranges(task_ranges(target))
    tasks = client.plain_task_page(target.job, text=ranges, limit=_MAX_TASKS).rows if indexes else []
    params = {task.index: format_params(task.params) for task in tasks}
    if len(answers) > 1:
        for index, answer in zip(indexes, answers, strict=True):
            name = f"{target.job}.{index} {params[index]}".rstrip()
            click.echo(f"{name}: {answer.text}")
    else:
        click.echo(answers[0].text)
        if indexes and params[indexes[0]]:
            click.echo(f"Parameters: {params[indexes[0]]}")
        if output.on_terminal():
            _print_holders(answers[0])
