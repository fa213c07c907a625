"""This module says why a job or task is not running, by the same tests that decide whether it starts."""

from itertools import islice

from batch_backend.model.states import Reason, State
from batch_backend.scheduler import fitting, pausing
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Wait
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.state import SchedulerState

_MAX_BACKOFFS_EXAMINED = 50


def explain_job(state: SchedulerState, job: Job) -> Wait:
    """Return why the job is where it is. For a running job with tasks that wait, it is why those wait."""
    job_state = job.progress.state
    phases = job.phases
    if job_state.finished or job_state == State.CANCELLING:
        return Wait(Reason[job_state.name], shortage=job.progress.shortage)
    if job.progress.paused and job_state != State.HELD:
        return Wait(Reason.PAUSED)
    frozen = [attempt for attempt in job.holders.values() if attempt.is_frozen] if state.frozen else []
    if resuming := next(filter(pausing.is_resuming, frozen), None):
        return fitting.resuming_obstacle(state, job, resuming)
    if frozen and len(frozen) == len(job.holders):
        return Wait(Reason.PAUSED)
    if job_state == State.SCHEDULED:
        return Wait(Reason.STARTING)
    if phases.count(Phase.READY, Phase.STANDBY):
        return why_not_started(state, job)
    if phases.counts[Phase.BACKOFF]:
        waiting = islice((task for task in job.tasks.values() if task.not_before), _MAX_BACKOFFS_EXAMINED)
        soonest = min(waiting, key=lambda task: task.not_before or 0, default=None)
        return Wait(Reason.BACKOFF, task=soonest, until=soonest.not_before if soonest else None)
    if (index := phases.first(Phase.BLOCKED)) is not None:
        return explain_task(state, job, index)
    if frozen or phases.counts[Phase.PAUSED]:
        return Wait(Reason.PAUSED)
    if (index := phases.first(Phase.HELD)) is not None:
        culprit = next((task for task in job.tasks.values() if task.hold), None)
        return Wait(Reason.HELD, task=culprit or state.peek_task(job, index))
    return Wait(Reason.RUNNING)


def explain_task(state: SchedulerState, job: Job, index: int) -> Wait:
    """Return why one task is where it is."""
    phase = job.phases[index]
    for attempt in job.holders.values() if state.frozen else ():
        if attempt.task == index and attempt.is_frozen:
            return Wait(Reason.PAUSED) if attempt.paused else fitting.resuming_obstacle(state, job, attempt)
    if job.progress.paused and phase in pausing.PAUSABLE:
        return Wait(Reason.PAUSED)
    if phase in (Phase.READY, Phase.STANDBY):
        return why_not_started(state, job)
    if phase == Phase.HELD and job.spec.gang:
        return explain_job(state, job)
    if phase == Phase.ASSIGNED:
        return Wait(Reason.STARTING)
    return fitting.task_obstacle(state, job, index) or Wait(
        Reason[phase.name], shortage=job.progress.shortage
    )


def why_not_started(state: SchedulerState, job: Job) -> Wait:
    """Return the first obstacle to the job's ready tasks, or STARTING if there is none."""
    if obstacle := fitting.own_obstacle(state, job):
        return obstacle
    if state.machine.halt:
        return Wait(state.machine.halt)
    return fitting.quota_obstacle(state, job) or Wait(Reason.STARTING)
