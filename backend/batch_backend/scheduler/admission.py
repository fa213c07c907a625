"""This module judges a job before it is submitted: would it start, and how can it be made to fit (rule 4)."""

import math
from collections.abc import Sized
from typing import NamedTuple

from batch_backend.model.quotas import CPUS, DISK_QUOTAS, GPUS, MEMORY, is_gpu_quota
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason
from batch_backend.scheduler import explain, fitting, following, job_state
from batch_backend.scheduler.entities import ONE, Job
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.state import SchedulerState

_DISK_SPACE = "disk"
"""This stands for a spec's `disk_gb`, which is no quota."""
_SHARE_OF_WHAT_IS_FREE = 0.8
"""Free memory and disk vary from moment to moment, so a fitted job leaves a margin."""


class FitAdjustment(NamedTuple):
    """A `FitAdjustment` is one need that `fit` lowered."""

    what: str
    old: float
    new: float


def exceeded_limits(state: SchedulerState, job: Job) -> list[QuotaShortfall]:
    """Return the limits that the job asks to exceed. A default never causes a refusal (rule 5)."""
    return [shortfall for shortfall in fitting.over_limit(state, job) if shortfall.quota in job.spec.needs]


def forecast(state: SchedulerState, job: Job) -> Wait:
    """Return why a draft would wait if it were submitted now, or STARTING if it would not."""
    job.progress.waiting_on, job.progress.skipped_by = job_state.review_dependencies(state, job)
    if job.progress.skipped_by is not None:
        return Wait(Reason.SKIPPED)
    if job.progress.held:
        return Wait(Reason.HELD)
    if job.spec.after_each:
        earlier = following.earlier_phases(state, job)
        if not earlier.counts[Phase.SUCCEEDED]:
            reason = Reason.DEPENDENCY if earlier.unfinished else Reason.SKIPPED
            return Wait(reason, jobs=[int(job.spec.after_each)])
    wait = explain.why_not_started(state, job)
    if wait.reason == Reason.STARTING and (shortage := fitting.shortage(state, job)):
        return Wait(Reason.STOCKOUT, shortage=shortage)
    return wait


def fit(state: SchedulerState, spec: JobSpec, devices: Sized) -> tuple[JobSpec, list[FitAdjustment]]:
    """Return the spec with each need lowered to its limit and to what the machine has, and the changes.

    `devices` are the GPUs that the job may use.
    """
    together = spec.task_count if spec.gang else 1
    measured = state.machine.free_disk_gb(spec.folder) if spec.disk_gb else None
    free_disk = math.inf if measured is None else measured
    capacities = {MEMORY: state.machine.memory_mib} | dict.fromkeys(DISK_QUOTAS, free_disk)
    gpus = min(len(devices), state.ledger.limit(GPUS) / ONE)

    needs = {}
    changes = []
    for name, old in spec.needs.items():
        capacity = gpus if is_gpu_quota(name) else capacities.get(name, math.inf)
        new = _shrink(name, old, together, limit=state.ledger.limit(name) / ONE, capacity=capacity)
        if new != old:
            changes.append(FitAdjustment(name, old, new))
        if new or not old or name == CPUS:  # without CPUS, the default need would apply
            needs[name] = new
    disk_gb = _shrink(_DISK_SPACE, spec.disk_gb, together, limit=math.inf, capacity=free_disk)
    if disk_gb != spec.disk_gb:
        changes.append(FitAdjustment("DISK_SPACE_GB", spec.disk_gb, disk_gb))
    return spec.model_copy(update={"needs": needs, "disk_gb": disk_gb}), changes


def _shrink(name: str, amount: float, together: int, *, limit: float, capacity: float) -> float:
    """Return one task's need, lowered if need be so that `together` tasks fit at once."""
    room = min(limit, capacity)
    if amount * together <= room:
        return amount
    if name in (MEMORY, _DISK_SPACE, *DISK_QUOTAS):
        return math.floor(min(limit, capacity * _SHARE_OF_WHAT_IS_FREE) / together)
    each = room / together
    if is_gpu_quota(name) and (devices := math.floor(room)):
        # A task gets whole devices, or an equal share of one.
        each = devices // together if devices >= together else 1 / math.ceil(together / devices)
    return math.floor(each * ONE) / ONE
