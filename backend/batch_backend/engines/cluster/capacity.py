"""This module works out what a cluster's machines have, who holds it, and what a waiting job lacks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.common.wording import join_names, short_amount
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.quotas import BUILT_IN, GPUS
from batch_backend.model.states import Reason, State
from batch_backend.model.units import format_amount

MAX_SHOWN = 10
"""How many waiters a quota lists, and how many holders a shortfall does."""


class Amounts(NamedTuple):
    """`Amounts` are the resources of one machine, in the order of `BUILT_IN`."""

    cpus: float = 0
    memory_mib: float = 0
    gpus: float = 0

    def of(self, quota: str) -> float:
        return self[BUILT_IN.index(quota)]


class Machine(NamedTuple):
    """A `Machine` is a node of Slurm or a slot of HTCondor."""

    total: Amounts
    free: Amounts
    partitions: frozenset[str] = frozenset()


def gauges(machines: Sequence[Machine], jobs: Iterable[RemoteJob]) -> list[views.Quota]:
    """Return the cluster's resources as quotas. Other people's jobs count as usage, and have no holder."""
    if not machines:
        return []
    active = [job for job in jobs if job.needs and not job.state.finished]
    running = [(job, count) for job in active if (count := job.counts.get(State.RUNNING))]
    waiting = [job for job in active if job.why and job.why.reason in (Reason.QUOTA, Reason.NEVER_FITS)]
    quotas = []
    for name in BUILT_IN:
        limit = sum(machine.total.of(name) for machine in machines)
        if name == GPUS and not limit:
            continue
        free = sum(machine.free.of(name) for machine in machines)
        holders = [
            views.Holder(
                job=job.id,
                name=job.spec.name,
                amount=job.needs[name] * count,
                tasks=count,
                since=job.start_time or job.create_time,
            )
            for job, count in running
            if job.needs.get(name)
        ]
        holders.sort(key=lambda holder: -holder.amount)
        usage = min(limit, max(limit - free, sum(holder.amount for holder in holders)))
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
            for job in short[:MAX_SHOWN]
        ]
        quotas.append(
            views.Quota(
                name=name,
                limit=limit,
                usage=usage,
                default=True,
                holders=holders,
                waiters=waiters,
                more_waiters=len(short) > len(waiters),
            )
        )
    return quotas


def _lacking(offers: Collection[Amounts], needs: Mapping[str, float]) -> list[str]:
    """Return the quotas that keep a task off every machine, or nothing if one machine has all it needs.

    Those are the ones of which no machine has enough. If each could be had somewhere, they all are.
    """
    wanted = [name for name in BUILT_IN if needs.get(name)]
    if any(all(offer.of(name) >= needs[name] for name in wanted) for offer in offers):
        return []
    return [name for name in wanted if all(offer.of(name) < needs[name] for offer in offers)] or wanted


def _wanted_words(needs: Mapping[str, float], names: list[str]) -> str:
    return join_names([short_amount(name, needs[name]) for name in names])


def _largest_words(offers: Collection[Amounts], names: list[str]) -> str:
    return join_names([short_amount(name, max(offer.of(name) for offer in offers)) for name in names])


def _usage_words(quota: views.Quota) -> str:
    name = quota.name
    users = [f"{holder.job} {holder.name} ({format_amount(name, holder.amount)})" for holder in quota.holders]
    if others := quota.usage - sum(holder.amount for holder in quota.holders):
        users.append(f"others ({format_amount(name, others)})")
    in_use = f"{format_amount(name, quota.usage)} of {short_amount(name, quota.limit or 0)} is in use"
    return f"{in_use}, by {join_names(users)}." if users else f"{in_use}."


def _within(partitions: str, machines: Sequence[Machine]) -> Sequence[Machine]:
    names = partitions.split(",")
    return [machine for machine in machines if not partitions or machine.partitions.intersection(names)]


def too_large(needs: Mapping[str, float], partitions: str, machines: Sequence[Machine]) -> str | None:
    """Return what of the needs no machine has even when idle, in words that follow "it wants"."""
    totals = {machine.total for machine in _within(partitions, machines)}
    names = _lacking(totals, needs) if totals else []
    if not names:
        return None
    where = f" in {partitions}" if partitions else ""
    largest = _largest_words(totals, names)
    return f"{_wanted_words(needs, names)} on one machine, and the most that any{where} has is {largest}"


def why_no_room(
    needs: Mapping[str, float], partitions: str, machines: Sequence[Machine], quotas: Sequence[views.Quota]
) -> views.Why | None:
    """Return why a task with these needs finds no machine, or None if by the numbers one has room."""
    if lack := too_large(needs, partitions, machines):
        return make_why(Reason.NEVER_FITS, f"Wants {lack}. Ask for less.", "never fits")
    machines = _within(partitions, machines)
    if not machines:
        return None
    where = f" in {partitions}" if partitions else ""
    free = {machine.free for machine in machines}
    names = _lacking(free, needs)
    if not names:
        return None
    wanted = _wanted_words(needs, names)
    text = f"Wants {wanted}, and the most free on one machine{where} is {_largest_words(free, names)}."
    why = make_why(Reason.QUOTA, text, wanted)
    for quota in quotas:
        if quota.name in names:
            why.text += f" {_usage_words(quota)}"
            why.shortfalls.append(
                views.Shortfall(
                    quota=quota.name,
                    limit=quota.limit or 0,
                    usage=quota.usage,
                    wanted=needs[quota.name],
                    holders=quota.holders[:MAX_SHOWN],
                )
            )
    return why
