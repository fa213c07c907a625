"""Whether a job fits its quotas and the machine. Starting a job and explaining one both ask here."""

from collections.abc import Callable

from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.states import Reason
from batch_backend.scheduler.entities import ONE, Attempt, Job, Shortage
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.ready_queue import QuotaGroup, rank
from batch_backend.scheduler.state import SchedulerState


def _shortfall(state: SchedulerState, name: str, wanted: int, reserved: int = 0) -> QuotaShortfall:
    amounts = (state.ledger.limit(name), state.ledger.usage[name], wanted, reserved)
    return QuotaShortfall(name, *(round(amount / ONE, 4) for amount in amounts))


def over_limit(state: SchedulerState, job: Job) -> list[QuotaShortfall]:
    """The limits that the job could not meet even with nothing else running (rule 4)."""
    if job.spec.skips_quota:
        return []
    wants = job.wants.items()
    return [_shortfall(state, name, want) for name, want in wants if want > state.ledger.limit(name)]


def own_obstacle(state: SchedulerState, job: Job) -> Wait | None:
    """What keeps a job with ready tasks out of the line."""
    progress = job.progress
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
        if job.phases[index] == Phase.HELD:
            return Wait(Reason.HELD, task=state.peek_task(job, index))
        if job.phases[index] == Phase.BACKOFF:
            task = state.peek_task(job, index)
            return Wait(Reason.BACKOFF, task=task, until=task.not_before)
    return None


def quota_obstacle(state: SchedulerState, job: Job) -> Wait | None:
    """What keeps a job that is in the line from starting: too little is free, or it is reserved."""
    if job.spec.skips_quota:
        return None
    wants, free = job.wants, state.ledger.free
    if short := [_shortfall(state, name, want) for name, want in wants.items() if want > free(name)]:
        return Wait(Reason.QUOTA, short)
    held = state.reservation
    if not held or _rank_of(state, job) <= _rank_of(state, held.job):
        return None
    short = [
        _shortfall(state, name, wants[name], min(amount, free(name)))
        for name, amount in held.amounts.items()
        if name in wants and wants[name] > free(name) - amount
    ]
    if short and not _ends_in_time(state, job):
        return Wait(Reason.RESERVED, short, jobs=[held.job.id])
    return None


def is_exhausted(state: SchedulerState, group: QuotaGroup) -> bool:
    """Whether no job of the group can start, once the reservation has been made."""
    if not state.reservation:
        return False
    may_borrow = group.timed and _needed_at(state) is not None
    reserved = {} if may_borrow else state.reservation.amounts
    return any(state.ledger.free(name) <= reserved.get(name, 0) for name in group.quotas)


def shortage(state: SchedulerState, job: Job) -> Shortage | None:
    """What the machine lacks for the job's next start (rule 3)."""
    machine, wants = state.machine, job.wants
    if GPUS in wants and state.ledger.pick_gpus(machine.gpus, job.demand[GPUS], job.unit) is None:
        return Shortage("gpu", wants[GPUS] / ONE, state.ledger.free_gpus(machine.gpus, job.demand[GPUS]))
    if (memory := wants.get(MEMORY, 0) / ONE) > machine.memory_mib:
        return Shortage("memory", memory, machine.memory_mib)
    if (disk := job.spec.disk_gb * job.unit) and disk > (free := machine.free_disk_gb(job.spec.folder)):
        return Shortage("disk", disk, free)
    if job.unit > (slots := machine.slots - len(state.ledger.holders)):
        return Shortage("slots", job.unit, slots)
    return None


# When things will end


def _rank_of(state: SchedulerState, job: Job) -> tuple[int, float, int]:
    return rank(job, state.ledger.share(job.id))


def _ends_in_time(state: SchedulerState, job: Job) -> bool:
    if job.spec.timeout is None or (needed_at := _needed_at(state)) is None:
        return False
    return state.now + job.spec.timeout <= needed_at


def _needed_at(state: SchedulerState) -> float | None:
    """When the reserving job is sure to fit. Only time limits count, as only they are enforced."""
    held = state.reservation
    assert held
    if held.needed_at == "not worked out":
        held.needed_at = _fits_at(state, held.job, deadline)
    return held.needed_at


def deadline(state: SchedulerState, attempt: Attempt) -> float | None:
    limit = state.jobs[attempt.job].spec.timeout
    return None if limit is None else (attempt.began or attempt.granted) + limit


def likely_end(state: SchedulerState, attempt: Attempt) -> float | None:
    """By how long its finished siblings took, unless it has outlasted them; else by its time limit."""
    typical, latest = state.jobs[attempt.job].typical_seconds, deadline(state, attempt)
    if typical is None or (end := (attempt.began or attempt.granted) + typical) < state.now:
        return latest
    return end if latest is None else min(end, latest)


def _fits_at(
    state: SchedulerState, job: Job, end_of: Callable[[SchedulerState, Attempt], float | None]
) -> float | None:
    missing = {name: want - state.ledger.free(name) for name, want in job.wants.items()}
    holders = state.ledger.holders.values()
    for end, attempt_id in sorted((end, it.id) for it in holders if (end := end_of(state, it)) is not None):
        for name, amount in (state.ledger.holders[attempt_id].needs or {}).items():
            if name in missing:
                missing[name] -= amount
        if max(missing.values()) <= 0:
            return max(end, state.now)
    return None


def expected_start(state: SchedulerState, job: Job, wait: Wait) -> float | None:
    """A time only where limits or history support one, and no job ahead will take what comes free."""
    if wait.reason == Reason.BACKOFF:
        return wait.until
    if wait.reason == Reason.PARALLELISM:
        return min(filter(None, (likely_end(state, it) for it in job.holders.values())), default=None)
    short = {shortfall.quota for shortfall in wait.shortfalls}
    if wait.reason == Reason.QUOTA and not state.ready_queue.anyone_ahead(_rank_of(state, job), short):
        return _fits_at(state, job, likely_end)
    return None
