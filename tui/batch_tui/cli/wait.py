"""This module holds the `wait` command, whose waiting `--wait` shares."""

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

_TIMED_OUT = 124
_EXPLAIN_AFTER = 2.0
"""Where there is no progress line, a job that has not started after this many seconds is explained."""
_ERASE_LINE = "\r\x1b[K"


def _progress_line(job: JobRow) -> str:
    bar = "".join(text for text, _ in formatting.bar(job.counts, 20))
    remark = formatting.job_note(job) if job.state == State.RUNNING else job.why
    line = f"{job.id} {job.name} {bar} {formatting.done(job)} {formatting.elapsed(job)}  {remark or ''}"
    return clip(line, shutil.get_terminal_size().columns - 1)


def wait_for(client: Client, job_id: str, timeout: float | None = None) -> JobRow:
    """Wait until the job ends or the time is up, and return it as last seen. Progress goes to stderr."""
    on_terminal = sys.stderr.isatty()
    interval = 0.2 if on_terminal else 1.0
    if timeout is not None:
        interval = min(interval, timeout / 10)
    explained: Reason | None = None
    began = time.monotonic()
    try:
        for job in client.watch(job_id, interval):
            waited = time.monotonic() - began
            if job.state.finished or (timeout is not None and waited >= timeout):
                break
            stalled = job.state in (State.QUEUED, State.HELD) and waited > _EXPLAIN_AFTER
            if on_terminal:
                click.echo(_ERASE_LINE + _progress_line(job), nl=False, err=True)
            elif stalled and job.reason != explained:
                explained = job.reason
                output.note(f"{job.id} {job.name}: {job.why}")
    finally:
        if on_terminal:
            click.echo(_ERASE_LINE, nl=False, err=True)
    if not job.state.finished:
        output.note(f"{job.id} {job.name} is still {job.state.lower()}. {job.why or ''}".strip())
    elif job.state != State.SUCCEEDED or on_terminal:
        output.note(f"{job.id} {job.name}: {job.why or job.state.capitalize() + '.'}")
    return job


def exit_status(job: JobRow) -> int:
    """Return the exit status of a command that has waited for this job."""
    if not job.state.finished:
        return _TIMED_OUT
    return 0 if job.state == State.SUCCEEDED else 1


@click.command()
@job_argument("job", "JOB")
@click.option("--timeout", type=DURATION, help="Give up after this long, with exit status 124.")
@with_client
def wait(client: Client, as_json: bool, job: str, timeout: float | None) -> int:
    """Wait until a job ends; exit 0 only if it succeeded.

    If you interrupt this command, the job goes on.

    \b
      batch-tui wait 41 --timeout 2h
    """
    row = wait_for(client, whole_job(client, job).job, timeout)
    if as_json:
        output.print_json(row)
    return exit_status(row)
