"""`wait`."""

import shutil
import sys
import time

import click

from batch_backend.client import Client
from batch_backend.model.states import Reason, State
from batch_backend.model.text import clip
from batch_backend.model.views import JobRow
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import DURATION, job_argument, whole_job, with_client

TIMED_OUT = 124
_STALLED_AFTER = 2.0
_ERASE_LINE = "\r\x1b[K"


def _progress_line(job: JobRow) -> str:
    bar = "".join(text for text, _ in formatting.bar(job.counts, 20))
    tail = formatting.job_note(job) if job.state == State.RUNNING else job.why or ""
    line = f"{job.id} {job.name} {bar} {formatting.done(job)} {formatting.elapsed(job)}  {tail}"
    return clip(line, shutil.get_terminal_size().columns - 1)


def wait_for(client: Client, job_id: str, timeout: float | None) -> tuple[int, JobRow]:
    """Return the exit status, and the job as it was last seen."""
    live, began = sys.stderr.isatty(), time.monotonic()
    every = min(0.2 if live else 1.0, 1.0 if timeout is None else timeout / 10)
    told: Reason | None = None
    try:
        for job in client.watch(job_id, every):
            waited = time.monotonic() - began
            if job.state.finished or (timeout is not None and waited >= timeout):
                break
            if live:
                click.echo(_ERASE_LINE + _progress_line(job), nl=False, err=True)
            elif job.state in (State.QUEUED, State.HELD) and job.reason != told and waited > _STALLED_AFTER:
                told = job.reason
                output.note(f"{job.id} {job.name}: {job.why}")
    finally:
        if live:
            click.echo(_ERASE_LINE, nl=False, err=True)
    if not job.state.finished:
        output.note(f"{job.id} {job.name} is still {job.state.lower()}. {job.why or ''}".strip())
    elif job.state != State.SUCCEEDED or live:
        output.note(f"{job.id} {job.name}: {job.why or job.state.capitalize() + '.'}")
    return (int(job.state != State.SUCCEEDED) if job.state.finished else TIMED_OUT), job


@click.command()
@job_argument("job", "JOB")
@click.option("--timeout", type=DURATION, help="Give up after this long, with exit status 124.")
@with_client
def wait(client: Client, as_json: bool, job: str, timeout: float | None) -> int:
    """Wait until a job ends; exit 0 only if it succeeded.

    Interrupting this does not touch the job.
    """
    status, row = wait_for(client, whole_job(client, job).job, timeout)
    if as_json:
        output.print_json(row)
    return status
