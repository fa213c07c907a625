"""What the cluster's machines have, who holds it, and what a waiting job is short of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.common.wording import join_names, short_amount
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.quotas import BUILT_IN, GPUS
from batch_backend.model.states import Reason, State
from batch_backend.model.units import format_amount

_WAITERS_SHOWN = 10


class Machine(NamedTuple):
    """Amounts are of CPUs, MiB and GPUs."""

    total: tuple[float, ...]
    free: tuple[float, ...]
    pools: frozenset[str] = frozenset()


def gauges(machines: Sequence[Machine], jobs: Iterable[RemoteJob]) -> list[views.Quota]:
    """Other people's jobs count as usage, and have no holder."""
    if not machines:
        return []
    active = [(job, job.counts.get(State.RUNNING, 0)) for job in jobs if job.needs and not job.state.finished]
    waiting = [job for job, _ in active if job.why and job.why.reason in (Reason.QUOTA, Reason.NEVER_FITS)]
    found = []
    for place, name in enumerate(BUILT_IN):
        limit, free = sum(it.total[place] for it in machines), sum(it.free[place] for it in machines)
        holders = [
            views.Holder(
                job=job.id,
                name=job.spec.name,
                amount=job.needs[name] * running,
                tasks=running,
                since=job.start_time or job.create_time,
            )
            for job, running in active
            if running and job.needs.get(name)
        ]
        usage = min(limit, max(limit - free, sum(it.amount for it in holders)))
        short = [job for job in waiting if job.needs.get(name, 0) > limit - usage]
        waiters = [
            views.Waiter(
                job=job.id,
                name=job.spec.name,
                wanted=job.needs[name],
                short=job.needs[name] - (limit - usage),
                never_fits=job.needs[name] > limit,
                expected_start=job.why.expected_start if job.why else None,
            )
            for job in short[:_WAITERS_SHOWN]
        ]
        if limit or name != GPUS:
            holders.sort(key=lambda holder: -holder.amount)
            shown = {"holders": holders, "waiters": waiters, "more_waiters": len(short) > len(waiters)}
            found.append(
                views.Quota.model_validate(
                    {"name": name, "limit": limit, "usage": usage, "default": True} | shown
                )
            )
    return found


def _lacking(amounts: Sequence[Sequence[float]], needs: Mapping[str, float]) -> list[str]:
    """Nothing if one machine has it all; else what none has enough of; else all that is wanted."""
    wanted = [needs.get(name, 0) for name in BUILT_IN]
    if any(all(map(float.__ge__, map(float, it), map(float, wanted))) for it in set(map(tuple, amounts))):
        return []
    alone = [name for place, name in enumerate(BUILT_IN) if all(it[place] < wanted[place] for it in amounts)]
    return alone or [name for name in BUILT_IN if needs.get(name)]


def _most(amounts: Sequence[Sequence[float]], names: list[str]) -> str:
    return join_names([short_amount(name, max(it[BUILT_IN.index(name)] for it in amounts)) for name in names])


def room_words(
    needs: Mapping[str, float], pool: str, machines: Sequence[Machine], quotas: Sequence[views.Quota]
) -> views.Why | None:
    """Why a task with these needs finds no machine. None if, by the numbers, one has room."""
    if not (usable := [it for it in machines if not pool or it.pools.intersection(pool.split(","))]):
        return None
    where = f" in {pool}" if pool else ""
    if names := _lacking(totals := [it.total for it in usable], needs):
        wants = join_names([short_amount(name, needs[name]) for name in names])
        text = f"Wants {wants} on one machine, and the most that any{where} has is {_most(totals, names)}."
        return make_why(Reason.NEVER_FITS, f"{text} Submit it again with less.", "never fits")
    if not (names := _lacking(free := [it.free for it in usable], needs)):
        return None
    wants = join_names([short_amount(name, needs[name]) for name in names])
    why = make_why(
        Reason.QUOTA,
        f"Wants {wants}, and the most free on one machine{where} is {_most(free, names)}.",
        wants,
    )
    for quota in (it for it in quotas if it.name in names):
        why.shortfalls.append(
            views.Shortfall(
                quota=quota.name,
                limit=quota.limit or 0,
                usage=quota.usage,
                wanted=needs[quota.name],
                holders=quota.holders[:_WAITERS_SHOWN],
            )
        )
        held = [f"{it.job} {it.name} ({format_amount(quota.name, it.amount)})" for it in quota.holders]
        if others := quota.usage - sum(it.amount for it in quota.holders):
            held.append(f"others ({format_amount(quota.name, others)})")
        used = f"{format_amount(quota.name, quota.usage)} of {short_amount(quota.name, quota.limit or 0)}"
        why.text += f" {used} is in use" + (f", by {join_names(held)}." if held else ".")
    return why
