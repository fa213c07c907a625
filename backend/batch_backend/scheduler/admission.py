"""Looking at a job before it exists: would it start, and how can it be made to fit (rule 4)."""

import math
from typing import NamedTuple

from batch_backend.model.quotas import CPUS, DISK_QUOTAS, GPUS, MEMORY, is_gpu_quota
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason
from batch_backend.scheduler import explain, fitting, job_state
from batch_backend.scheduler.entities import ONE, Job
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.state import SchedulerState

_SHARE_OF_WHAT_IS_FREE = 0.8
"""Free memory and disk vary from moment to moment, so a fitted job leaves a margin."""


class FitAdjustment(NamedTuple):
    what: str
    old: float
    new: float


def refusal(state: SchedulerState, job: Job) -> list[QuotaShortfall]:
    """The limits that it asks to exceed. A default never causes a refusal (rule 5)."""
    return [shortfall for shortfall in fitting.over_limit(state, job) if shortfall.quota in job.spec.needs]


def forecast(state: SchedulerState, job: Job) -> Wait:
    """What the job would be told if it were submitted now."""
    job.progress.waiting_on, job.progress.skipped_by = job_state.review_dependencies(state, job)
    if job.progress.skipped_by is not None:
        return Wait(Reason.SKIPPED)
    if job.progress.held:
        return Wait(Reason.HELD)
    wait = explain.why_not_started(state, job)
    if wait.reason == Reason.STARTING and (shortage := fitting.shortage(state, job)):
        return Wait(Reason.STOCKOUT, shortage=shortage)
    return wait


def fit(state: SchedulerState, spec: JobSpec) -> tuple[JobSpec, list[FitAdjustment]]:
    """Shrink each need to the limit and to what the machine has."""
    machine, together = state.machine, spec.task_count if spec.gang else 1
    disk = machine.free_disk_gb(spec.folder) if spec.disk_gb else math.inf

    def shrunk(name: str, amount: float, limit: float, capacity: float) -> float:
        if amount * together <= min(limit, capacity):
            return amount
        if name == MEMORY or name in DISK_QUOTAS or name == "disk":
            return math.floor(min(limit, capacity * _SHARE_OF_WHAT_IS_FREE) / together)
        if is_gpu_quota(name) and (devices := math.floor(min(limit, capacity))):
            each = devices // together or 1 / math.ceil(together / devices)
            return math.floor(each * ONE) / ONE
        return math.floor(min(limit, capacity) / together * ONE) / ONE

    capacities = {MEMORY: machine.memory_mib} | dict.fromkeys(DISK_QUOTAS, disk)
    gpus = min(len(machine.gpus), state.ledger.limit(GPUS) / ONE)
    needs = {
        name: shrunk(
            name,
            amount,
            state.ledger.limit(name) / ONE,
            gpus if is_gpu_quota(name) else capacities.get(name, math.inf),
        )
        for name, amount in spec.needs.items()
    }
    disk_gb = shrunk("disk", spec.disk_gb, math.inf, disk)
    changes = [
        FitAdjustment(name, spec.needs[name], new) for name, new in needs.items() if new != spec.needs[name]
    ]
    if disk_gb != spec.disk_gb:
        changes.append(FitAdjustment("DISK_SPACE_GB", spec.disk_gb, disk_gb))
    needs = {
        name: amount for name, amount in needs.items() if amount or spec.needs[name] == 0 or name == CPUS
    }
    return spec.model_copy(update={"needs": needs, "disk_gb": disk_gb}), changes
