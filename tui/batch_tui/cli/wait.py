"""This module holds the `wait` command, whose waiting `--wait` shares."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from batch_backend.model.states import JOBS_BY_URGENCY, Reason, State
from batch_backend.model.text import clip
from batch_backend.model.units import plural
from batch_backend.plain_client import PlainClient
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import (
    DURATION,
    check_named_or_all,
    job_argument,
    job_filter_options,
    whole_job,
    with_plain_client,
)

if TYPE_CHECKING:
    from batch_backend.model.views import JobRow

_TIMED_OUT = 124
_EXPLAIN_AFTER = 2.0
"""Where there is no progress line, a job that has not started after this many seconds is explained."""
_MAX_EARLIER_FAILURES = 10
_ERASE_LINE = "\r\x1b[K"


def _progress_line(job: JobRow) -> str:
    bar = "".join(text for text, _ in formatting.bar(job.counts, 20))
    remark = formatting.job_note(job) if job.state == State.RUNNING else job.why
    line = f"{job.id} {job.name} {bar} {formatting.done(job)} {formatting.elapsed(job)}  {remark or ''}"
    return clip(line, shutil.get_terminal_size().columns - 1)


@contextmanager
def saying_that_jobs_go_on(client: PlainClient, job_ids: Sequence[str]) -> Iterator[None]:
    """Say how to cancel the jobs if the user interrupts the wait for them."""
    try:
        yield
    except KeyboardInterrupt:
        engine = "" if client.engine == "local" else f" --on {client.engine}"
        if len(job_ids) == 1:
            output.note(f"\nJob {job_ids[0]} goes on. `batch-tui cancel {job_ids[0]}{engine}` cancels it.")
        else:
            output.note(f"\nThe jobs go on. `batch-tui cancel JOB{engine}` cancels one.")
        raise


def say_how_it_stands(job: JobRow) -> None:
    if job.state.finished:
        output.note(f"{job.id} {job.name}: {job.why or job.state.capitalize() + '.'}")
    else:
        output.note(f"{job.id} {job.name} is still {job.state.lower()}. {job.why or ''}".strip())


class WaitExplainer:
    """A `WaitExplainer` says once for each reason why a job is not getting on, after a short while."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._explained: Reason | None = None

    def see(self, job: JobRow) -> None:
        is_stuck = job.state in (State.QUEUED, State.HELD) or job.reason == Reason.PAUSED
        if is_stuck and job.reason != self._explained and time.monotonic() - self._began > _EXPLAIN_AFTER:
            self._explained = job.reason
            output.note(f"{job.id} {job.name}: {job.why}")


def _wait_for_one(client: PlainClient, job_id: str, deadline: float) -> JobRow:
    on_terminal = sys.stderr.isatty()
    interval = min(0.2 if on_terminal else 1.0, max(0, deadline - time.monotonic()) / 10)
    explainer = WaitExplainer()
    try:
        for job in client.watch(job_id, interval):
            if job.state.finished or time.monotonic() >= deadline:
                break
            if on_terminal:
                click.echo(_ERASE_LINE + _progress_line(job), nl=False, err=True)
            else:
                explainer.see(job)
    finally:
        if on_terminal:
            click.echo(_ERASE_LINE, nl=False, err=True)
    if job.state != State.SUCCEEDED or on_terminal:
        say_how_it_stands(job)
    return job


def wait_for(client: PlainClient, job_ids: Sequence[str], deadline: float = math.inf) -> list[JobRow]:
    """Wait until the jobs end or `time.monotonic` passes the deadline, and return them as last seen.

    Progress goes to stderr.
    """
    with saying_that_jobs_go_on(client, job_ids):
        return [_wait_for_one(client, job_id, deadline) for job_id in job_ids]


def _wait_for_all(client: PlainClient, filters: dict[str, Any], deadline: float) -> list[JobRow]:
    """Wait until no job that matches is unfinished, those submitted meanwhile included. Return them all."""
    unfinished = [state for state in JOBS_BY_URGENCY if not state.finished]
    query = {"order": "oldest", "limit": 500, **filters}
    reported: set[str] = set()
    while waiting := [job.id for job in client.plain_jobs(states=unfinished, **query)]:
        wait_for(client, waiting, deadline)
        reported.update(waiting)
        if time.monotonic() >= deadline:
            break
    jobs = list(client.plain_jobs(**query))
    earlier = [job for job in jobs if job.state != State.SUCCEEDED and job.id not in reported]
    for job in earlier[-_MAX_EARLIER_FAILURES:]:
        say_how_it_stands(job)
    if earlier and not filters:
        output.note(
            f"note: --all includes {plural(len(earlier), 'job')} that had already ended without success. "
            "--since, --name and --label leave jobs out."
        )
    return jobs


def exit_status(jobs: Sequence[JobRow]) -> int:
    """Return the exit status of a command that has waited for these jobs."""
    if not all(job.state.finished for job in jobs):
        return _TIMED_OUT
    return 0 if all(job.state == State.SUCCEEDED for job in jobs) else 1


@click.command()
@job_argument("refs", "[JOB]...", many=True, required=False)
@click.option("--all", "everything", is_flag=True, help="Wait for every job, also those submitted meanwhile.")
@job_filter_options
@click.option("--timeout", type=DURATION, help="Give up after this long, with exit status 124.")
@with_plain_client
def wait(
    client: PlainClient,
    as_json: bool,
    refs: tuple[str, ...],
    everything: bool,
    filters: dict[str, Any],
    timeout: float | None,
) -> int:
    """Wait until jobs end; exit 0 only if all of them succeeded.

    With --all, a job that failed before you began to wait counts too, unless --since, --name or --label
    leaves it out. If you interrupt this command, the jobs go on.

    \b
      batch-tui wait 41 --timeout 2h
      batch-tui wait align count
      batch-tui wait --all --since today
    """
    check_named_or_all(refs, everything)
    if filters and not everything:
        raise click.UsageError("--since, --name and --label are for --all.")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    if everything:
        jobs = _wait_for_all(client, filters, deadline)
    else:
        job_ids = dict.fromkeys(whole_job(client, ref).job for ref in refs)
        jobs = wait_for(client, list(job_ids), deadline)
    if as_json:
        output.print_json(jobs[0] if len(refs) == 1 else jobs)
    return exit_status(jobs)
