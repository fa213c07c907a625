"""This module shows who holds each local quota, and who waits for it."""

from itertools import islice

from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.usage import measured_use
from batch_backend.model import views
from batch_backend.model.quotas import BUILT_IN
from batch_backend.model.states import Reason
from batch_backend.scheduler import explain, fitting
from batch_backend.scheduler.entities import ONE, Job

_MAX_WAITERS = 20


def from_millionths(millionths: int) -> float:
    """Return an amount as people write it. The scheduler counts in whole millionths."""
    return round(millionths / ONE, 4)


def holders(context: Context, quota: str) -> list[views.Holder]:
    """Return the jobs that hold some of a quota, the largest holder first."""
    state = context.state
    found = []
    for job_id, held in state.ledger.by_job.items():
        if held[quota]:
            job = state.jobs[job_id]
            attempts = job.holders.values()
            ends = [fitting.likely_end(state, attempt) for attempt in attempts]
            known_ends = [end for end in ends if end is not None]
            holder = views.Holder(
                job=str(job_id),
                name=job.spec.name,
                amount=from_millionths(held[quota]),
                tasks=len(attempts),
                since=to_datetime(min(attempt.granted for attempt in attempts)),
                freed_by=to_datetime(max(known_ends)) if known_ends == ends else None,
            )
            found.append(holder)
    return sorted(found, key=lambda holder: -holder.amount)


def _waiter(context: Context, job: Job, name: str) -> views.Waiter | None:
    """Return the job as a waiter for this quota, unless it waits only for something else."""
    state = context.state
    wait = explain.why_not_started(state, job)
    shortfall = next((short for short in wait.shortfalls if short.quota == name), None)
    reservation = state.reservation
    reserved = reservation.amounts.get(name, 0) if reservation and reservation.job is job else 0
    if not shortfall and not reserved:
        return None
    free = max(0, state.ledger.free(name))
    reserved_by_others = shortfall.reserved if shortfall and wait.reason == Reason.RESERVED else 0
    return views.Waiter(
        job=str(job.id),
        name=job.spec.name,
        wanted=from_millionths(job.wants[name]),
        short=max(0, round(from_millionths(job.wants[name] - free) + reserved_by_others, 4)),
        reserved=from_millionths(min(reserved, free)),
        never_fits=wait.reason == Reason.NEVER_FITS,
        expected_start=to_datetime(fitting.expected_start(state, job, wait)),
    )


def quota(context: Context, name: str, stated: bool) -> views.Quota:
    """Return one quota. `stated` is whether a person set its limit."""
    state = context.state
    queued = [state.jobs[job] for job in islice(state.ready_queue.wanting(name), _MAX_WAITERS + 1)]
    too_big = islice((job for job in state.too_big.values() if name in job.demand), _MAX_WAITERS)
    waiters = [
        waiter for job in [*queued[:_MAX_WAITERS], *too_big] if (waiter := _waiter(context, job, name))
    ]
    return views.Quota(
        name=name,
        limit=from_millionths(state.ledger.limits[name]) if name in state.ledger.limits else None,
        usage=from_millionths(state.ledger.usage[name]),
        measured=measured_use(context, name),
        holders=holders(context, name),
        waiters=waiters,
        more_waiters=bool(waiters) and len(queued) > _MAX_WAITERS,
        default=not stated,
    )


def quotas(context: Context) -> list[views.Quota]:
    """Return the built-in quotas, then any other that is limited or in use."""
    state = context.state
    stated = context.store.state.limits()
    in_use = [name for name, usage in state.ledger.usage.items() if usage > 0]
    others = sorted({*state.ledger.limits, *in_use}.difference(BUILT_IN))
    return [quota(context, name, name in stated) for name in (*BUILT_IN, *others)]


def needs(context: Context, job: Job) -> dict[str, float]:
    """Return what each of the job's tasks is given, defaults included."""
    demand = context.state.ledger.demand(job.spec, job.progress.default_cpus)
    return {name: from_millionths(each) for name, each in demand.items()}
