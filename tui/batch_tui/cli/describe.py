"""`describe` and `why`."""

import click

from batch_backend.client import Client
from batch_backend.model.errors import BadInput
from batch_backend.model.units import format_number, plural
from batch_backend.model.views import Target
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import job_argument, task_ranges, with_client

_MOST_TASKS = 1000


def _tasks(target: Target) -> list[int]:
    if sum(last - first + 1 for first, last in target.tasks or ()) > _MOST_TASKS:
        raise BadInput(
            f"that is more than the limit of {_MOST_TASKS:,} tasks at once; `tasks` lists any number"
        )
    return [index for span in task_ranges(target) for index in span]


@click.command()
@job_argument("ref", "JOB[.TASK]")
@with_client
def describe(client: Client, as_json: bool, ref: str) -> None:
    """Show everything about a job or a task.

    For a job: its spec, failures by cause, reasons for waiting and events. For a task: its attempts,
    counters and events.
    """
    target = client.resolve(ref)
    tasks = [client.describe_task(target.job, index) for index in _tasks(target)]
    if as_json:
        output.print_json(tasks if len(tasks) > 1 else tasks[0] if tasks else client.describe_job(target.job))
        return
    from batch_tui import reports

    if not tasks:
        output.print_report(reports.job_report(client.describe_job(target.job)))
    for task in tasks:
        output.print_report([*reports.task_report(task), *[""] * (task is not tasks[-1])])


@click.command()
@job_argument("ref", "JOB[.TASK]")
@with_client
def why(client: Client, as_json: bool, ref: str) -> None:
    """Say why a job or task waits, is held or failed."""
    target = client.resolve(ref)
    tasks = _tasks(target)
    answers = [client.why(target.job, index) for index in tasks] or [client.why(target.job)]
    if as_json:
        output.print_json(answers if len(answers) > 1 else answers[0])
    elif len(answers) > 1:
        for index, answer in zip(tasks, answers, strict=True):
            click.echo(f"{target.job}.{index}: {answer.text}")
    else:
        click.echo(answers[0].text)
        holders = [
            (
                *(short.quota, f"{it.job} {it.name}", format_number(it.amount), plural(it.tasks, "task")),
                *(
                    formatting.local_time(it.since),
                    formatting.local_time(it.freed_by) if it.freed_by else "no estimate",
                ),
            )
            for short in answers[0].shortfalls
            for it in short.holders
        ]
        if holders and output.on_terminal():
            click.echo()
            output.print_table(
                ("QUOTA", "HELD BY", "AMOUNT", "FOR", "SINCE", "FREED BY"), holders, right=("AMOUNT",)
            )
