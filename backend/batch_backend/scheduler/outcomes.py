"""This module works out what follows from the runner's reports (rules 8, 9 and 10)."""

from batch_backend.model.limits import MAX_SECONDS
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import TIME_LIMIT_EXIT, Outcome, State
from batch_backend.model.text import clip
from batch_backend.scheduler import event_log, pausing, stopping, timekeeping
from batch_backend.scheduler.entities import Attempt, AttemptResult, GangFailure, Growth, Hold, Job, Task
from batch_backend.scheduler.messages import (
    AttemptEvent,
    AwaitsOutput,
    Began,
    Ended,
    OutputsFound,
    Reconnected,
    Resumed,
    Spawned,
    TaskHeld,
    Withdrawn,
)
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.state import SchedulerState

MAX_LOST_IN_A_ROW = 5
MAX_DETAIL_LENGTH = 1000
MAX_DOUBLINGS = 3
"""The retry delay doubles with each failure, but no more often than this."""
MAX_SHARE_OF_MEMORY = 0.8
"""No task grows past this share of the machine's memory, as so much would never be available."""


def on_report(state: SchedulerState, event: AttemptEvent) -> None:
    """Apply one report about an attempt. It is ignored if the attempt has already ended."""
    attempt = state.attempts.get(event.attempt)
    if not attempt:
        return
    job = state.jobs[attempt.job]
    state.touch(job)
    state.decisions.attempts[attempt.id] = attempt
    if attempt.needs is None and not isinstance(event, Withdrawn):
        # After a reboot: it may have begun, and the record of whose place it took is gone.
        state.hold_quota(job, attempt, job.demand)
    match event:
        case Began() if attempt.began is None:
            _on_began(state, job, attempt, event.time)
        case Spawned():
            attempt.processes.append(event.process)
        case Resumed():
            state.edit_task(job, attempt.task).checkpoint_resumes += 1
        case Reconnected():
            state.edit_task(job, attempt.task).reconnects += 1
        case Withdrawn():
            _on_withdrawn(state, job, attempt)
        case AwaitsOutput():
            attempt.awaited_output = event.path
        case OutputsFound():
            _on_outputs_found(state, job, attempt, event.successor)
        case Ended():
            _on_ended(state, job, attempt, event)


def out_of_launches(job: Job, task: Task) -> bool:
    """Return whether the task has reached its launch limit."""
    limit = job.spec.max_launches
    return limit is not None and task.launches >= max(limit, task.launch_allowance)


def note_hold(state: SchedulerState, job: Job, index: int, hold: Hold) -> None:
    """Record why a task is held. The caller changes its phase."""
    task = state.edit_task(job, index)
    task.hold = hold
    state.decisions.notices.append(TaskHeld(job, task))


def _on_began(state: SchedulerState, job: Job, attempt: Attempt, time: float) -> None:
    attempt.began = time
    task = state.edit_task(job, attempt.task)
    task.launches += 1
    task.attempts = attempt.index + 1
    job.progress.started = job.progress.started or time
    timekeeping.update_clock(job, time)
    if job.phases[attempt.task] == Phase.ASSIGNED:
        state.move_task(job, attempt.task, Phase.RUNNING)
        state.set_job_state(job, State.RUNNING)
    else:
        event_log.began_regardless(job, attempt.task)


def _forget(state: SchedulerState, job: Job, attempt: Attempt) -> None:
    """Close an attempt that never began. It leaves no trace in the history."""
    state.close_attempt(job, attempt)
    del state.decisions.attempts[attempt.id]
    state.decisions.withdrawn.append(attempt)


def _pass_quota_on(state: SchedulerState, job: Job, attempt: Attempt, successor: int | None) -> None:
    if successor in job.standby and attempt.needs is not None:
        heir = job.standby[successor]
        if attempt.lent_cpus:  # it ended just as it was paused, and others may have its CPUs by now
            state.hold_quota(job, heir, attempt.needs | {CPUS: attempt.lent_cpus})
            if not heir.stopping:
                pausing.freeze(state, heir)
        else:
            state.hold_quota(job, heir, attempt.needs)
    if attempt.gpus:
        _retry_gpu_waiters(state)


def _on_outputs_found(state: SchedulerState, job: Job, attempt: Attempt, successor: int | None) -> None:
    _forget(state, job, attempt)
    _pass_quota_on(state, job, attempt, successor)
    job.progress.found_done += 1
    _note_pace(job, 0)  # so that a stretch of such tasks goes through standby
    _finish(state, job, attempt, Phase.SUCCEEDED)


def _unless_paused(job: Job, attempt: Attempt, phase: Phase) -> Phase:
    """Return the phase in which the attempt's task waits to run again. Its own pause outlasts the attempt."""
    return Phase.PAUSED if attempt.paused and not job.progress.paused else phase


def _on_withdrawn(state: SchedulerState, job: Job, attempt: Attempt) -> None:
    _forget(state, job, attempt)
    if job.phases[attempt.task] == Phase.CANCELLING:
        _finish(state, job, attempt, Phase.CANCELLED)
    elif job.spec.gang:
        _settle_member(state, job, attempt, None)
    else:
        state.move_task(
            job,
            attempt.task,
            Phase.HELD if attempt.held or job.progress.held else _unless_paused(job, attempt, Phase.READY),
        )
    _regroup(state, job)


def _on_ended(state: SchedulerState, job: Job, attempt: Attempt, event: Ended) -> None:
    result = attempt.result = event.result
    result.detail = result.detail and clip(result.detail, MAX_DETAIL_LENGTH)
    attempt.ended = event.time
    if job.spec.success_exit and not result.code and result.outcome in (Outcome.SUCCEEDED, Outcome.FAILED):
        result.outcome = Outcome.SUCCEEDED if result.exit_code == job.spec.success_exit else Outcome.FAILED
    state.close_attempt(job, attempt)
    _pass_quota_on(state, job, attempt, event.successor)
    if result.outcome == Outcome.LOST and result.seconds is None:
        job.progress.running_since = None  # nobody knows how much of that time it ran
    timekeeping.update_clock(job, event.time)
    if job.spec.grow and result.outcome == Outcome.FAILED:
        _grow(state, job, attempt, result, job.spec.grow)

    task = state.edit_task(job, attempt.task)
    task.attempts = attempt.index + 1
    if result.outcome == Outcome.LOST:
        task.exceptions += 1
        task.lost_in_a_row += 1
    else:
        task.lost_in_a_row = 0
    _measure(job, attempt, result)

    if job.phases[attempt.task] == Phase.CANCELLING:
        succeeded = result.outcome == Outcome.SUCCEEDED
        _finish(state, job, attempt, Phase.SUCCEEDED if succeeded else Phase.CANCELLED)
    elif job.spec.gang:
        _settle_member(state, job, attempt, result)
    else:
        _settle_task(state, job, attempt, task, result)
    _regroup(state, job)


def _grow(state: SchedulerState, job: Job, attempt: Attempt, result: AttemptResult, factor: float) -> None:
    """Give the task's later attempts more of what this one ran out of, if anything."""
    task = state.edit_task(job, 0 if job.spec.gang else attempt.task)
    if result.code == "out-of-memory" and attempt.memory_mib and (asked := job.spec.needs.get(MEMORY)):
        most = state.machine.total_memory_mib * MAX_SHARE_OF_MEMORY / job.tasks_per_start
        given = max(asked, attempt.memory_mib, min(attempt.memory_mib * factor, most))
        task.more_memory = Growth(asked=asked, given=given)
    elif result.exit_code == TIME_LIMIT_EXIT and attempt.timeout and job.spec.timeout:
        task.more_time = Growth(asked=job.spec.timeout, given=min(attempt.timeout * factor, MAX_SECONDS))


def _measure(job: Job, attempt: Attempt, result: AttemptResult) -> None:
    """Add the attempt's duration and log size to its job's totals."""
    progress = job.progress
    progress.log_bytes += result.log_bytes
    if result.seconds is None:
        return
    _note_pace(job, result.seconds)
    if result.outcome == Outcome.SUCCEEDED:
        progress.successes += 1
        progress.success_seconds += result.seconds
        if attempt.index > 0:
            progress.retried_successes += 1


def _note_pace(job: Job, seconds: float) -> None:
    recent = job.progress.recent_seconds
    job.progress.recent_seconds = seconds if recent is None else 0.75 * recent + 0.25 * seconds


def _retry_gpu_waiters(state: SchedulerState) -> None:
    """End the back-off of the jobs that are short of a GPU, as one has just come free."""
    for job in sorted(state.short_of_gpu, key=lambda job: job.id):
        if job.id in state.jobs and job.progress.shortage and not job.progress.state.finished:
            job.progress.not_before = None
            state.touch(job)
    state.short_of_gpu.clear()


def _finish(state: SchedulerState, job: Job, attempt: Attempt, phase: Phase) -> None:
    """Put the attempt's task in its final phase."""
    stopping.reset_task(state.edit_task(job, attempt.task))
    state.move_task(job, attempt.task, phase)
    if attempt.result and phase != Phase.CANCELLED:
        timekeeping.count_finish(job)
    if job.belongs_to_dag and attempt.result and phase != Phase.CANCELLED:
        code = -attempt.result.signal if attempt.result.signal else attempt.result.exit_code
        job.progress.returned = job.progress.returned or code
    if phase == Phase.FAILED and attempt.result:
        state.decisions.failed.append(attempt)


def retry_delay(job: Job, failures: int) -> float:
    """Return how many seconds to wait after so many failures."""
    return job.spec.retry_delay * 2.0 ** min(failures - 1, MAX_DOUBLINGS)


def _policy_hold(job: Job, task: Task, result: AttemptResult | None) -> Hold | None:
    """Return why the task must be held instead of run again, if it must."""
    if result and result.outcome == Outcome.HELD:
        return Hold(
            "cannot-start" if result.exit_code is None else "no-output", result.detail or "", result.code
        )
    if out_of_launches(job, task):
        return Hold("launch-limit")
    return Hold("lost-too-often") if task.lost_in_a_row >= MAX_LOST_IN_A_ROW else None


def _settle_task(
    state: SchedulerState, job: Job, attempt: Attempt, task: Task, result: AttemptResult
) -> None:
    """Finish, hold or requeue a task that is in no gang, now that its attempt has ended."""
    spec = job.spec
    if result.outcome == Outcome.SUCCEEDED:
        _finish(state, job, attempt, Phase.SUCCEEDED)
        return
    failed = result.outcome == Outcome.FAILED
    if failed:
        if task.failures >= spec.retries or not spec.may_retry(result.exit_code):
            _finish(state, job, attempt, Phase.FAILED)
            if spec.fail_fast and stopping.cancel(state, job, None).applied:
                job.progress.stopped_by = job.progress.stopped_by or "fail-fast"
            return
        task.failures += 1
    if hold := _policy_hold(job, task, result):
        note_hold(state, job, task.index, hold)
    if hold or job.progress.held:
        state.move_task(job, task.index, Phase.HELD)
    elif failed and spec.retry_delay:
        task.not_before = state.now + retry_delay(job, task.failures)
        state.wake_at(task.not_before, job, task.index)
        state.move_task(job, task.index, _unless_paused(job, attempt, Phase.BACKOFF))
    else:
        state.move_task(job, task.index, _unless_paused(job, attempt, Phase.READY))


def _settle_member(state: SchedulerState, job: Job, attempt: Attempt, result: AttemptResult | None) -> None:
    """Settle a gang's member whose attempt has ended or, with no result, never began.

    The first one that does not succeed stops the others.
    """
    progress = job.progress
    if result and result.outcome == Outcome.SUCCEEDED:
        _finish(state, job, attempt, Phase.SUCCEEDED)
        return
    if not progress.setback:
        progress.setback = _gang_failure(job, attempt, result)
        if progress.setback.then == "retry":
            progress.gang_failures += 1
        for other in job.holders.values():
            stopping.stop(state, other)
    elif result and result.outcome == Outcome.CANCELLED:
        result.detail = f"stopped with its gang, because of task {progress.setback.task}"
    if progress.setback.then == "fail":
        _finish(state, job, attempt, Phase.FAILED)
        return
    if hold := _policy_hold(job, state.edit_task(job, attempt.task), result):
        note_hold(state, job, attempt.task, hold)
    state.move_task(job, attempt.task, Phase.BACKOFF)


def _gang_failure(job: Job, attempt: Attempt, result: AttemptResult | None) -> GangFailure:
    if not result or result.outcome != Outcome.FAILED:
        return GangFailure(attempt.task, "again")
    retry = job.progress.gang_failures < job.spec.retries and job.spec.may_retry(result.exit_code)
    return GangFailure(attempt.task, "retry" if retry else "fail")


def _regroup(state: SchedulerState, job: Job) -> None:
    """Requeue a failed gang once its last member has stopped, with the members that succeeded."""
    progress = job.progress
    if not progress.setback or job.holders or not job.phases.counts[Phase.BACKOFF]:
        return
    if job.spec.max_launches:
        for index in job.phases.indexes((Phase.SUCCEEDED,)):
            if out_of_launches(job, state.peek_task(job, index)):
                note_hold(state, job, index, Hold("launch-limit"))
    held = progress.held or any(task.hold for task in job.tasks.values())
    job.phases.move((Phase.BACKOFF, Phase.SUCCEEDED), Phase.HELD if held else Phase.READY)
    if progress.setback.then == "retry" and job.spec.retry_delay and not held:
        progress.not_before = state.now + retry_delay(job, progress.gang_failures)
        state.wake_at(progress.not_before, job)
    progress.setback = None
