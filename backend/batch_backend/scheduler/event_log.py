"""This module turns the moves of a job's tasks into notices, if the job keeps an HTCondor event log."""

from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Enqueued, Moved
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

_ANNOUNCE_AHEAD = 1000
"""Tasks enter the log this far ahead of those that run, so that submitting a million stays instant."""


def begin(state: SchedulerState, job: Job) -> None:
    """Start recording the job's moves, and announce its first tasks as submitted."""
    job.phases.trail = []
    _announce(state, job, _ANNOUNCE_AHEAD)


def began_regardless(job: Job, index: int) -> None:
    """Record that a task began while it was being cancelled. Its phase stays, but its log must show it."""
    if job.phases.trail is not None:
        job.phases.trail.append((range(index, index + 1), Phase.CANCELLING, Phase.RUNNING))


def flush(state: SchedulerState, job: Job) -> None:
    """Emit a notice for each recorded move of tasks that the log knows."""
    trail = job.phases.trail
    for tasks, old, new in trail or ():
        if new == Phase.ASSIGNED and tasks.stop + _ANNOUNCE_AHEAD // 2 > job.progress.announced_below:
            _announce(state, job, tasks.stop + _ANNOUNCE_AHEAD)
        if known := range(tasks.start, min(tasks.stop, job.progress.announced_below)):
            state.decisions.notices.append(Moved(job, known, old, new))
    if trail:
        trail.clear()


def end(state: SchedulerState, job: Job) -> None:
    """Emit what is left, and stop recording the job's moves."""
    flush(state, job)
    job.phases.trail = None
    job.progress.announced_below = 0


def _announce(state: SchedulerState, job: Job, below: int) -> None:
    fresh = range(job.progress.announced_below, min(below, job.spec.task_count))
    state.decisions.notices += [Enqueued(job, span) for span in job.phases.find(UNFINISHED, fresh)]
    job.progress.announced_below = max(fresh.start, fresh.stop)
