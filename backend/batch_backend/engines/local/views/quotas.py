"""Who holds each quota, and who waits for it."""

from itertools import islice

from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.local.context import Context
from batch_backend.model import views
from batch_backend.model.quotas import BUILT_IN
from batch_backend.model.states import Reason
from batch_backend.scheduler import explain, fitting
from batch_backend.scheduler.entities import ONE, Job

_WAITERS_SHOWN = 20


def amount(millionths: int) -> float:
    return round(millionths / ONE, 4)


def holders(context: Context, quota: str) -> list[views.Holder]:
    """The largest first."""
    world, found = context.state, []
    for job_id, held in world.ledger.by_job.items():
        if held[quota]:
            job = world.jobs[job_id]
            attempts = job.holders.values()
            ends = [fitting.likely_end(world, attempt) for attempt in attempts]
            holder = views.Holder(
                job=str(job_id),
                name=job.spec.name,
                amount=amount(held[quota]),
                tasks=len(attempts),
                since=to_datetime(min(attempt.granted for attempt in attempts)),
                freed_by=None if None in ends else to_datetime(max(filter(None, ends))),
            )
            found.append(holder)
    return sorted(found, key=lambda holder: -holder.amount)


def _waiter(context: Context, job: Job, name: str) -> views.Waiter | None:
    world = context.state
    wait = explain.why_not_started(world, job)
    shortfall = next((it for it in wait.shortfalls if it.quota == name), None)
    reservation = world.reservation
    reserved = reservation.amounts.get(name, 0) if reservation and reservation.job is job else 0
    if not shortfall and not reserved:
        return None
    free = max(0, world.ledger.free(name))
    return views.Waiter(
        job=str(job.id),
        name=job.spec.name,
        wanted=amount(job.wants[name]),
        short=max(0, round(amount(job.wants[name] - free) + (shortfall.reserved if shortfall else 0), 4)),
        reserved=amount(min(reserved, free)),
        never_fits=wait.reason == Reason.NEVER_FITS,
        expected_start=to_datetime(fitting.expected_start(world, job, wait)),
    )


def quota(context: Context, name: str, stated: bool) -> views.Quota:
    world = context.state
    in_line = [world.jobs[job] for job in islice(world.ready_queue.wanting(name), _WAITERS_SHOWN + 1)]
    too_big = islice((job for job in world.too_big.values() if name in job.demand), _WAITERS_SHOWN)
    waiters = [
        waiter for job in [*in_line[:_WAITERS_SHOWN], *too_big] if (waiter := _waiter(context, job, name))
    ]
    return views.Quota(
        name=name,
        limit=amount(world.ledger.limits[name]) if name in world.ledger.limits else None,
        usage=amount(world.ledger.usage[name]),
        holders=holders(context, name),
        waiters=waiters,
        more_waiters=bool(waiters) and len(in_line) > _WAITERS_SHOWN,
        default=not stated,
    )


def quotas(context: Context) -> list[views.Quota]:
    """The built-in ones, then any other that is limited or in use."""
    ledger, stated = context.state.ledger, context.store.state.limits()
    others = sorted({*ledger.limits, *+ledger.usage}.difference(BUILT_IN))
    return [quota(context, name, name in stated) for name in (*BUILT_IN, *others)]


def needs(context: Context, job: Job) -> dict[str, float]:
    return {name: amount(each) for name, each in context.state.ledger.demand(job.spec).items()}
