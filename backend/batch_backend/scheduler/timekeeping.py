"""This module keeps each job's time spent running, and the rate at which its tasks finish."""

from batch_backend.scheduler.entities import Job, Pace
from batch_backend.scheduler.phases import Phase

_MIN_WINDOW_SECONDS = 30.0
STEADY_ROUNDS = 3
"""A rate is measured over at least so many finishes for each task that runs at once."""


def running_seconds(job: Job, now: float) -> float | None:
    """Return the time in which any of the job's tasks ran, or None if none has."""
    progress = job.progress
    if progress.running_seconds is None:  # 0.1.0 did not count it
        return max(0, (progress.ended or now) - progress.started) if progress.started else None
    return progress.running_seconds + max(0, now - (progress.running_since or now))


def update_clock(job: Job, time: float) -> None:
    """Count the job's running time up to `time`, at which a task began, ended, froze or thawed."""
    _set_clock(job, time, runs=any(each.began and not each.is_frozen for each in job.holders.values()))


def update_dag_clock(dag: Job, now: float) -> None:
    """Start or stop a DAG's clock, according to whether any of its nodes runs."""
    progress = dag.progress
    runs = bool(dag.phases.count(Phase.RUNNING, Phase.CANCELLING)) and not progress.paused
    is_unset = progress.started and progress.running_seconds is None
    if is_unset or runs != (progress.running_since is not None):
        _set_clock(dag, now, runs=runs)


def _set_clock(job: Job, time: float, *, runs: bool) -> None:
    job.progress.running_seconds = running_seconds(job, time)
    job.progress.running_since = time if runs else None


def count_finish(job: Job) -> None:
    """Count a task that has just succeeded or failed for good."""
    progress = job.progress
    progress.finishes += 1
    if job.spec.task_count == 1:
        return
    latest = progress.paces[-1] if progress.paces else Pace(seconds=0, finishes=0)
    present = Pace(seconds=progress.running_seconds or 0, finishes=progress.finishes)
    is_long = present.seconds - latest.seconds >= _MIN_WINDOW_SECONDS
    if is_long and present.finishes - latest.finishes >= STEADY_ROUNDS * (len(job.holders) + 1):
        progress.paces = [latest, present]


def restart_rate(job: Job, now: float) -> None:
    """Measure the job's rate from now on, as what came before says little about it."""
    job.progress.paces = [Pace(seconds=running_seconds(job, now) or 0, finishes=job.progress.finishes)]


def lately(job: Job, now: float) -> Pace:
    """Return a recent stretch of the job's running time, and how many tasks finished in it."""
    progress = job.progress
    since = progress.paces[0] if progress.paces else Pace(seconds=0, finishes=0)
    seconds = (running_seconds(job, now) or 0) - since.seconds
    return Pace(seconds=seconds, finishes=progress.finishes - since.finishes)
