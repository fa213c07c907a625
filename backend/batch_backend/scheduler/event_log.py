"""Noting each move of a job's tasks, for a job that keeps an HTCondor event log."""

from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Enqueued, Moved
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

_ANNOUNCE_AHEAD = 1000
"""Tasks enter the log this far ahead of those that run, so that submitting a million stays instant."""


def begin(state: SchedulerState, job: Job) -> None:
    job.phases.trail = []
    _announce(state, job, _ANNOUNCE_AHEAD)


def began_regardless(job: Job, index: int) -> None:
    """A task that is being cancelled stays in that phase, but its log must show that it ran."""
    if job.phases.trail is not None:
        job.phases.trail.append((range(index, index + 1), Phase.CANCELLING, Phase.RUNNING))


def flush(state: SchedulerState, job: Job) -> None:
    trail = job.phases.trail
    for tasks, old, new in trail or ():
        if new == Phase.ASSIGNED and tasks.stop + _ANNOUNCE_AHEAD // 2 > job.progress.announced_below:
            _announce(state, job, tasks.stop + _ANNOUNCE_AHEAD)
        if known := range(tasks.start, min(tasks.stop, job.progress.announced_below)):
            state.decisions.notices.append(Moved(job, known, old, new))
    if trail:
        trail.clear()


def end(state: SchedulerState, job: Job) -> None:
    flush(state, job)
    job.phases.trail, job.progress.announced_below = None, 0


def _announce(state: SchedulerState, job: Job, below: int) -> None:
    fresh = range(job.progress.announced_below, min(below, job.spec.task_count))
    state.decisions.notices += [Enqueued(job, span) for span in job.phases.find(UNFINISHED, fresh)]
    job.progress.announced_below = max(fresh.start, fresh.stop)
