"""This module presents what local tasks use: now, over time and in all, with flags and advice."""

import math
from collections import Counter
from collections.abc import Iterable

from batch_backend.engines.common import flags
from batch_backend.engines.common.advice import Evidence, advise
from batch_backend.engines.common.flags import JobFlags, Vitals
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.local.context import Context
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.errors import NotFound
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import Flag, TaskOrder
from batch_backend.model.usage import JobUsage, Measurement, Suggestion, UsageHistory, UsagePoint
from batch_backend.runner import usage_file
from batch_backend.runner.protocol import Reading
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import ONE, Attempt, Job
from batch_backend.store.usage import Totals

# Now


def _readings(context: Context, attempts: Iterable[Attempt]) -> list[Reading]:
    return [reading for attempt in attempts if (reading := context.readings.of(attempt.id))]


def measurement(context: Context, attempt: Attempt) -> Measurement | None:
    """Return what a running attempt uses, once it has been measured."""
    if not (reading := context.readings.of(attempt.id)):
        return None
    return Measurement(
        cpu_percent=reading["cpu_percent"],
        memory_mib=reading["memory_mib"],
        gpu_percent=reading["gpu_percent"],
        gpu_memory_mib=reading["gpu_memory_mib"],
    )


def use_by_task(context: Context, job: Job, order: TaskOrder) -> dict[int, float]:
    """Return the measurement by which this order sorts, for each running task that has one."""
    if order not in ("cpu", "memory"):
        return {}
    return {
        attempt.task: reading["cpu_percent"] if order == "cpu" else reading["memory_mib"]
        for attempt in job.holders.values()
        if (reading := context.readings.of(attempt.id))
    }


def present_use(context: Context, job: Job, task: int | None) -> views.Usage:
    """Return the sums over the job's running attempts, or over the one of a task."""
    attempts = [attempt for attempt in job.holders.values() if task in (None, attempt.task)]
    readings = _readings(context, attempts)
    return views.Usage(
        cpu_seconds=sum(reading["cpu_seconds"] for reading in readings),
        memory_mib=sum(reading["memory_mib"] for reading in readings),
        tasks=len(readings),
    )


def measured_use(context: Context, quota: str) -> float | None:
    """Return how much of a quota all running tasks really use, or None if that is not measured."""
    if quota not in (CPUS, MEMORY, GPUS) or "subscribe" not in context.runner_features:
        return None
    holders = context.state.ledger.holders.values()
    if quota == CPUS:
        return round(context.readings.cpu_percent / 100, 2) if holders else 0
    readings = _readings(context, holders)
    if quota == MEMORY:
        return round(sum(reading["memory_mib"] for reading in readings), 1)
    loads = [load for reading in readings if (load := reading["gpu_percent"]) is not None]
    return round(sum(loads) / 100, 2) if loads else None


# Flags


def vitals(context: Context, job: Job, attempt: Attempt) -> Vitals | None:
    """Return the facts by which an attempt is flagged, or None unless it is blocked or runs freely."""
    now = context.clock()
    if what := context.readings.blocked.get(attempt.id):
        return Vitals(seconds=attempt.seconds(now) if attempt.began else 0, blocked_on=what)
    if not attempt.began or attempt.stopping or attempt.is_frozen:
        return None
    seconds = attempt.seconds(now)
    reading = context.readings.of(attempt.id)
    if reading:
        silent_seconds = reading["silent_seconds"] + max(0, now - context.readings.time)
    elif seconds >= flags.SILENT_AFTER:
        printed = tail.last_printed(context.log_paths(job.id, attempt.task, attempt.index))
        silent_seconds = now - (printed or attempt.began)
    else:
        silent_seconds = 0
    return Vitals(
        seconds=seconds,
        successes=job.progress.successes,
        mean_seconds=job.typical_seconds,
        silent_seconds=min(silent_seconds, seconds),
        cpu_percent=reading["cpu_percent"] if reading else None,
        peak_memory_mib=reading["peak_memory_mib"] if reading else 0,
        asked_memory_mib=attempt.memory_mib or 0,
    )


def _running(context: Context, job: Job) -> dict[int, Vitals]:
    return {
        attempt.task: found for attempt in job.holders.values() if (found := vitals(context, job, attempt))
    }


def job_flags(context: Context, job: Job) -> JobFlags:
    """Return the flags of the job's running tasks, with words for its row and its why line."""
    return flags.sum_up(str(job.id), job.spec.task_count, _running(context, job))


def flagged_tasks(context: Context, job: Job) -> list[int]:
    """Return the indexes of the job's flagged tasks, in order."""
    return sorted(index for index, found in _running(context, job).items() if found.flags)


def flagged_jobs(context: Context) -> dict[int, Counter[Flag]]:
    """Return how many running tasks have each flag, by the id of each job that has any."""
    counts: dict[int, Counter[Flag]] = {}
    for attempt in context.state.ledger.holders.values():
        found = vitals(context, context.state.jobs[attempt.job], attempt)
        if found and (its_flags := found.flags):
            counts.setdefault(attempt.job, Counter()).update(its_flags)
    return counts


# In all


def _totals(context: Context, job: Job) -> Totals | None:
    """Return the totals of the job's ended and running attempts, or None if none has been measured."""
    ended = context.store.usage.totals(job.id)
    if not (readings := _readings(context, job.holders.values())):
        return ended
    ended = ended or Totals()
    return ended._replace(
        cpu_seconds=ended.cpu_seconds + sum(reading["cpu_seconds"] for reading in readings),
        peak_memory_mib=max(ended.peak_memory_mib, *(reading["peak_memory_mib"] for reading in readings)),
    )


def job_usage(context: Context, job: Job) -> JobUsage | None:
    if not (totals := _totals(context, job)):
        return None
    return JobUsage(cpu_seconds=round(totals.cpu_seconds, 4), peak_memory_mib=totals.peak_memory_mib)


def suggestions(context: Context, job: Job) -> list[Suggestion]:
    if not (totals := _totals(context, job)):
        return []
    ledger = context.state.ledger
    evidence = Evidence(
        needs={
            name: amount / ONE for name, amount in ledger.demand(job.spec, job.progress.default_cpus).items()
        },
        limits={name: limit / ONE for name, limit in ledger.limits.items()},
        width=job.spec.width,
        task_count=job.spec.task_count,
        successes=job.progress.successes,
        peak_memory_mib=totals.peak_memory_mib,
        peak_cpus=totals.peak_cpus,
    )
    return advise(evidence)


# Over time


def history(context: Context, job: Job, task: int | None, attempt: int | None) -> UsageHistory:
    """Return the use of the whole job, or of an attempt of one task: by default its last."""
    if task is None:
        return UsageHistory(points=_points(usage_file.path_of_job(str(context.home.logs(job.id)))))
    if graph.is_dag(job):
        return history(context, context.job(str(graph.node_id(job, task))), None, None)
    stored = context.store.state.task(job.id, task)
    attempts = stored.attempts if stored else 0
    if attempt is None:
        if not attempts:
            return UsageHistory(points=[])
        attempt = attempts - 1
    if attempt not in range(attempts):
        raise NotFound(f"task {job.id}.{task} has no attempt {attempt}")
    path = usage_file.path_of_attempt(context.log_paths(job.id, task, attempt))
    return UsageHistory(points=_points(path), attempt=attempt)


def _figure(number: float) -> float | None:
    return None if math.isnan(number) else round(number, 1)


def _points(path: str) -> list[UsagePoint]:
    return [
        UsagePoint(
            time=to_datetime(period.end),
            cpu_percent=round(period.cpu_percent, 1),
            memory_mib=round(period.memory_mib, 1),
            gpu_percent=_figure(period.gpu_percent),
            gpu_memory_mib=_figure(period.gpu_memory_mib),
            asked_cpus=round(period.asked_cpus, 3),
            asked_memory_mib=round(period.asked_memory_mib, 1),
        )
        for period in usage_file.read_periods(path)
    ]
