"""This module tests whether a job fits its quotas and the machine, both to start it and to explain it."""

import math
from collections.abc import Callable

from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import Reason
from batch_backend.scheduler.entities import ONE, Attempt, Job, Shortage
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.ready_queue import QuotaGroup, Rank, rank
from batch_backend.scheduler.state import SchedulerState

_LEAST_SHOWN = 0.001
"""A smaller need is given as this, which is enough for it, and not as 0."""


def _shortfall(state: SchedulerState, name: str, wanted: int, reserved: int = 0) -> QuotaShortfall:
    return QuotaShortfall(
        quota=name,
        limit=round(state.ledger.limit(name) / ONE, 4),
        usage=round(state.ledger.usage[name] / ONE, 4),
        wanted=max(round(wanted / ONE, 4), _LEAST_SHOWN),
        reserved=round(reserved / ONE, 4),
    )


def over_limit(state: SchedulerState, job: Job) -> list[QuotaShortfall]:
    """Return the limits that the job could not meet even with nothing else running (rule 4)."""
    if job.spec.skips_quota:
        return []
    wants = job.wants.items()
    return [_shortfall(state, name, want) for name, want in wants if want > state.ledger.limit(name)]


def own_obstacle(state: SchedulerState, job: Job) -> Wait | None:
    """Return what keeps a job with ready tasks out of the ready queue, if anything does."""
    progress = job.progress
    if progress.paused:
        return Wait(Reason.PAUSED)
    if progress.starts_at is not None:
        return Wait(Reason.NOT_BEFORE, until=progress.starts_at)
    if progress.waiting_on:
        return Wait(Reason.DEPENDENCY, jobs=[other for other, _ in progress.waiting_on])
    if shortfalls := over_limit(state, job):
        return Wait(Reason.NEVER_FITS, shortfalls)
    if progress.not_before is not None:
        reason = Reason.STOCKOUT if progress.shortage else Reason.BACKOFF
        return Wait(reason, shortage=progress.shortage, until=progress.not_before)
    if len(job.holders) >= job.spec.width:
        return Wait(Reason.PARALLELISM)
    if job.spec.in_order and (index := job.phases.first(*UNFINISHED)) is not None:
        return task_obstacle(state, job, index)
    return None


def task_obstacle(state: SchedulerState, job: Job, index: int) -> Wait | None:
    """Return the task's hold, pause, back-off or wait for an earlier task, if it is in one."""
    if job.phases[index] == Phase.PAUSED:
        return Wait(Reason.PAUSED)
    if job.phases[index] == Phase.BLOCKED:
        return Wait(Reason.DEPENDENCY, jobs=[int(job.spec.after_each or 0)])
    if job.phases[index] == Phase.HELD:
        return Wait(Reason.HELD, task=state.peek_task(job, index))
    if job.phases[index] == Phase.BACKOFF:
        task = state.peek_task(job, index)
        return Wait(Reason.BACKOFF, task=task, until=task.not_before)
    return None


def quota_obstacle(state: SchedulerState, job: Job) -> Wait | None:
    """Return what keeps a job in the ready queue from starting: too little is free, or it is reserved."""
    if job.spec.skips_quota:
        return None
    wants = job.wants
    free = state.ledger.free
    if lacking := [name for name, want in wants.items() if want > free(name)]:
        owed = state.ledger.owed
        return Wait(Reason.QUOTA, [_shortfall(state, name, wants[name], owed(name)) for name in lacking])
    reservation = state.reservation
    if not reservation or _rank_of(state, job) <= _rank_of(state, reservation.job):
        return None
    short = [
        _shortfall(state, name, wants[name], min(amount, free(name)))
        for name, amount in reservation.amounts.items()
        if name in wants and wants[name] > free(name) - amount
    ]
    if short and not _ends_in_time(state, job):
        return Wait(Reason.RESERVED, short, jobs=[reservation.job.id])
    return None


def resuming_obstacle(state: SchedulerState, job: Job, attempt: Attempt) -> Wait:
    """Return why an attempt that has been resumed is still frozen."""
    cpus = sum(member.lent_cpus for member in job.holders.values()) if job.spec.gang else attempt.lent_cpus
    reason = Reason.NEVER_FITS if cpus > state.ledger.limit(CPUS) else Reason.QUOTA
    return Wait(reason, [_shortfall(state, CPUS, cpus)], is_resuming=True)


def is_exhausted(state: SchedulerState, group: QuotaGroup) -> bool:
    """Return whether no job of the group can start, once the reservation has been made."""
    if not state.reservation:
        return False
    may_borrow = group.timed and _needed_at(state) is not None
    reserved = {} if may_borrow else state.reservation.amounts
    return any(state.ledger.free(name) <= reserved.get(name, 0) for name in group.quotas)


def gpus_for(state: SchedulerState, job: Job) -> list[str]:
    """Return those of the machine's GPUs that the submitter of the job, or of its DAG, could see."""
    while job.progress.node and (dag := state.peek(job.progress.node.dag)):
        job = dag
    visible = job.progress.visible_gpus
    return [device for device in state.machine.gpus if visible is None or device in visible]


def shortage(state: SchedulerState, job: Job) -> Shortage | None:
    """Return what the machine lacks for the job's next start, if anything (rule 3)."""
    machine = state.machine
    wants = job.wants
    if GPUS in wants:
        devices = gpus_for(state, job)
        if state.ledger.pick_gpus(devices, job.demand[GPUS], job.tasks_per_start) is None:
            return Shortage("gpu", wants[GPUS] / ONE, state.ledger.free_gpus(devices, job.demand[GPUS]))
    memory = wants.get(MEMORY, 0) / ONE
    if memory > machine.memory_mib:
        return Shortage("memory", memory, machine.memory_mib)
    disk = job.spec.disk_gb * job.tasks_per_start
    free = machine.free_disk_gb(job.spec.folder) if disk else math.inf
    if free is None:
        return Shortage("silent-disk", disk, 0)
    if disk > free:
        return Shortage("disk", disk, free)
    slots = machine.slots - len(state.ledger.holders)
    if job.tasks_per_start > slots:
        return Shortage("slots", job.tasks_per_start, slots)
    return None


# When things will end


def _rank_of(state: SchedulerState, job: Job) -> Rank:
    return rank(job, state.ledger.share(job.id))


def _ends_in_time(state: SchedulerState, job: Job) -> bool:
    """Return whether the job's time limit would end it before the reserved quota is needed."""
    if job.time_limit is None or (needed_at := _needed_at(state)) is None:
        return False
    return state.now + job.time_limit <= needed_at


def _needed_at(state: SchedulerState) -> float | None:
    """Return when the reserving job is sure to fit. Only time limits count, as only they are enforced."""
    reservation = state.reservation
    assert reservation
    if reservation.needed_at == "not worked out":
        reservation.needed_at = _fits_at(state, reservation.job, deadline)
    return reservation.needed_at


def deadline(state: SchedulerState, attempt: Attempt) -> float | None:
    """Return when the attempt's time limit ends it, if it has one."""
    return None if attempt.timeout is None else _after_running(attempt, attempt.timeout)


def _after_running(attempt: Attempt, seconds: float) -> float | None:
    """Return when the attempt will have run for so long, which nobody knows while it is frozen."""
    if attempt.is_frozen:
        return None
    return (attempt.began or attempt.granted) + attempt.paused_seconds + seconds


def likely_end(state: SchedulerState, attempt: Attempt) -> float | None:
    """Estimate the attempt's end from how long its finished siblings took.

    If there are none, or it has outlasted them, return its deadline.
    """
    typical = state.jobs[attempt.job].typical_seconds
    latest = deadline(state, attempt)
    end = None if typical is None else _after_running(attempt, typical)
    if end is None or end < state.now:
        return latest
    return end if latest is None else min(end, latest)


def _fits_at(
    state: SchedulerState, job: Job, end_of: Callable[[SchedulerState, Attempt], float | None]
) -> float | None:
    """Return when enough quota will be free for the job, if each holder ends when `end_of` says."""
    missing = {name: want - state.ledger.free(name) for name, want in job.wants.items()}
    ends = []
    for attempt in state.ledger.holders.values():
        if (end := end_of(state, attempt)) is not None:
            ends.append((end, attempt.id))
    for end, attempt_id in sorted(ends):
        for name, amount in (state.ledger.holders[attempt_id].needs or {}).items():
            if name in missing:
                missing[name] -= amount
        if max(missing.values()) <= 0:
            return max(end, state.now)
    return None


def expected_start(state: SchedulerState, job: Job, wait: Wait) -> float | None:
    """Estimate when the job will start.

    Return None unless time limits or history support a time, and no job ahead will take what comes free.
    """
    if wait.reason in (Reason.BACKOFF, Reason.NOT_BEFORE):
        return wait.until
    if wait.is_resuming:
        return None
    if wait.reason == Reason.PARALLELISM:
        ends = [likely_end(state, attempt) for attempt in job.holders.values()]
        return min((end for end in ends if end), default=None)
    short = {shortfall.quota for shortfall in wait.shortfalls}
    if wait.reason == Reason.QUOTA and not state.ready_queue.anyone_ahead(_rank_of(state, job), short):
        return _fits_at(state, job, likely_end)
    return None
