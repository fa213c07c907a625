"""This module holds the `reproduce` command, which runs one task by hand."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import inert, one_line
from batch_backend.plain_client import PlainClient
from batch_tui.cli import engine_option, output
from batch_tui.cli.options import inherited, job_argument, open_client, task_ranges

if TYPE_CHECKING:
    from batch_backend.model.views import Target


def _only_task(client: PlainClient, target: Target) -> int:
    """Return the one task that the target names. If it names several, suggest one that has failed."""
    ranges = task_ranges(target) or [range(target.task_count)]
    if sum(map(len, ranges)) == 1:
        return ranges[0].start
    named = format_ranges(task_ranges(target))
    failed = client.plain_task_page(target.job, states=[State.FAILED], text=named, limit=1).rows
    engine = "" if client.engine == "local" else f" --on {client.engine}"
    example = f"`batch-tui reproduce {target.job}.{failed[0].index if failed else ranges[0].start}{engine}`"
    raise BadInput(f"this takes one task, as in {example}{', which failed' if failed else ''}.")


@click.command()
@job_argument("ref", "JOB.TASK")
@click.option("--shell", is_flag=True, help="Open your shell there, in place of running the command.")
@engine_option
def reproduce(ref: str, shell: bool, engine: str) -> None:
    """Run one task's command here, on this terminal.

    It runs in the task's folder, with the task's environment and parameters, and this command exits
    as it does. It can read from the terminal, so a debugger works. Nothing is recorded, and no quota
    or time limit applies.

    \b
      batch-tui reproduce 41.7
      batch-tui reproduce sweep.7 --shell
    """
    with open_client(inherited("engine", "local")) as client:
        target = client.resolve(ref)
        task = _only_task(client, target)
        reproduction = client.reproduce(target.job, task)
    place = f"{target.job}.{task} in {one_line(reproduction.folder)}"
    if shell:
        output.note(f"Opening a shell for {place}; `exit` leaves it. The task runs:")
    else:
        output.note(f"Running {place}:")
    output.note(f"$ {inert(reproduction.command)}")
    sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the task would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp("bash", ["bash", reproduction.script, *(["--shell"] if shell else [])])
    except OSError as error:
        with suppress(OSError):
            os.remove(reproduction.script)  # it holds the captured environment
        raise BatchError(f"cannot run bash: {error.strerror}") from None
