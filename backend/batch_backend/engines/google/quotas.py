"""This module shows the region's quotas, with an estimate of what our jobs hold of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from batch_backend.engines.google import machines
from batch_backend.engines.google.memos import google_memo
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, DISK_QUOTAS, is_gpu_quota
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State

_MAX_WAITERS = 10


class QuotaLevel(NamedTuple):
    """A `QuotaLevel` is what Google says of one quota. A negative limit means none."""

    limit: float
    usage: float


def needs(spec: JobSpec, machine: str, levels: Mapping[str, QuotaLevel]) -> dict[str, float]:
    """Return what one VM needs. A Spot VM draws on the preemptible quotas once the project has any."""
    amounts = machines.vm_needs(spec, machine)
    if not machines.is_spot(spec):
        return amounts
    for name in list(amounts):
        spot = f"PREEMPTIBLE_{CPUS if CPUS in name else name}"
        if spot in levels and levels[spot].limit:
            amounts[spot] = amounts.pop(name)
    return amounts


def gauges(jobs: Iterable[RemoteJob], regional: Mapping[str, QuotaLevel]) -> dict[str, views.Quota]:
    """Return the quotas to show, by name. Only those that Compute Engine or an event tells of are known."""
    levels = dict(regional)
    holders: defaultdict[str, list[views.Holder]] = defaultdict(list)
    waiters: defaultdict[str, list[views.Waiter]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (-job.spec.priority, job.create_time)):
        for short in job.why.shortfalls if job.why else ():
            limit, usage = levels.setdefault(short.quota, QuotaLevel(short.limit, short.usage))
            waiters[short.quota].append(
                views.Waiter(
                    job=job.id,
                    name=job.spec.name,
                    wanted=short.wanted,
                    short=max(0, short.wanted - (limit - usage)),
                    never_fits=short.wanted > limit,
                )
            )
        if tasks := job.counts.get(State.RUNNING, 0) + job.counts.get(State.ASSIGNED, 0):
            memo = google_memo(job)
            vms = math.ceil(tasks / memo["tasksPerVm"])
            since = job.start_time or job.create_time
            for name, amount in needs(job.spec, memo["machine"], regional).items():
                holders[name].append(
                    views.Holder(
                        job=job.id, name=job.spec.name, amount=amount * vms, tasks=tasks, since=since
                    )
                )
    shown = {}
    for name in sorted(levels, key=lambda name: (name != CPUS, not waiters[name], name)):
        limit, usage = levels[name]
        if name == CPUS or holders[name] or waiters[name] or (usage and _is_for_vms(name)):
            shown[name] = views.Quota(
                name=name,
                limit=None if limit < 0 else limit,
                usage=usage,
                holders=_scaled_to(holders[name], usage),
                waiters=waiters[name][:_MAX_WAITERS],
                more_waiters=len(waiters[name]) > _MAX_WAITERS,
                default=False,
            )
    return shown


def _is_for_vms(name: str) -> bool:
    return name.endswith("_CPUS") or is_gpu_quota(name) or name in DISK_QUOTAS


def _scaled_to(holders: list[views.Holder], usage: float) -> list[views.Holder]:
    """Return the holders, largest first, scaled to fit the usage, which is a fact while they are guesses."""
    if (total := sum(holder.amount for holder in holders)) > usage:
        for holder in holders:
            holder.amount = math.floor(holder.amount * usage / total * 100) / 100
    return sorted((holder for holder in holders if holder.amount), key=lambda holder: -holder.amount)
