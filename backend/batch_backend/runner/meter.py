"""This module measures running attempts at intervals, for their guards, their histories and the daemon."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from batch_backend.runner.attempt import RunningAttempt
from batch_backend.runner.endings import KILLED_EXIT
from batch_backend.runner.gpus import GpuClaim, Gpus, GpuUse
from batch_backend.runner.loop import Loop
from batch_backend.runner.oom import OomKills
from batch_backend.runner.protocol import DEVICES, Reading, Readings, Result
from batch_backend.runner.tally import Tally, memory_limit_mib
from batch_backend.runner.trees import Subject, Trees, TreeUse
from batch_backend.runner.usage_file import Period, UsageFile, path_of_job
from batch_backend.runner.workers import Workers

_MIN_INTERVAL = 0.5
_INTERVAL_AFTER_AN_ERROR = 5.0
_SHARE_OF_A_CORE = 0.015
"""Passes are spaced so that they take no more than this."""
_MIN_AGE = 0.2
"""A younger attempt is left out of a pass, so that very short tasks cost nothing."""


@dataclass
class _JobTally:
    """This follows all the attempts of one job together, for as long as any of them runs."""

    history: UsageFile
    measured_at: float
    cpu_seconds: float = 0.0
    """They have used this much since `measured_at`."""


def _total(figures: Iterable[float | None]) -> float:
    """Return the sum of the figures that there are, or NaN if there is none."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else math.nan


def _granted_gpus(attempt: RunningAttempt) -> list[str]:
    devices = attempt.grant["variables"].get(DEVICES)
    return devices.split(",") if devices else []


class Meter:
    """The meter makes one pass over all running attempts at a time. It does nothing while none runs."""

    def __init__(
        self, loop: Loop, running: Mapping[int, RunningAttempt], report: Callable[[Readings], None]
    ) -> None:
        self._loop = loop
        self._running = running
        self._report = report
        self._trees = Trees()
        self._gpus = Gpus(loop)
        self._oom_kills = OomKills()
        self._tallies: dict[int, Tally] = {}
        self._jobs: dict[int, _JobTally] = {}
        self._is_active = False
        self.latest = Readings(type="readings", time=0, cpu_percent=0, attempts=[])

    @cached_property
    def _workers(self) -> Workers:
        return Workers(self._loop)

    def wake(self) -> None:
        """Begin to measure, as an attempt is about to start."""
        if not self._is_active:
            self._is_active = True
            self._oom_kills.start_over()
            self._loop.later(_MIN_INTERVAL, self._begin_pass)

    def conclude(self, attempt: RunningAttempt, result: Result) -> None:
        """Add what was measured to the result of an attempt that has no process left."""
        counted = 0.0
        if tally := self._tallies.pop(attempt.id, None):
            tally.history.close()
            counted = tally.cpu_seconds
            result["cpu_seconds"] = max(result["cpu_seconds"], round(tally.cpu_seconds, 4))
            result["peak_memory_mib"] = max(result["peak_memory_mib"], round(tally.peak_memory_mib, 1))
        if job := self._jobs.get(attempt.plan["job"]):
            job.cpu_seconds += max(0.0, result["cpu_seconds"] - counted)
        was_killed = result["outcome"] == "FAILED" and result["exit_code"] == KILLED_EXIT
        if was_killed and "code" not in result and self._oom_kills.claim():
            result["code"] = "out-of-memory"
            result["detail"] = "out of memory: the kernel killed it"

    def close(self) -> None:
        """Stop measuring, as no attempt is left."""
        self._is_active = False
        self._gpus.forget()
        self._close_jobs(keep=())
        self._publish(0, [])

    def _publish(self, cpu_percent: float, readings: list[Reading]) -> None:
        self.latest = Readings(type="readings", time=time.time(), cpu_percent=cpu_percent, attempts=readings)
        self._report(self.latest)

    def _begin_pass(self) -> None:
        if not self._running:
            self.close()
            return
        began = time.thread_time()
        self._oom_kills.look()
        newest = time.monotonic() - _MIN_AGE
        attempts = [
            attempt for attempt in self._running.values() if attempt.began <= newest and not attempt.finished
        ]
        subjects = [
            Subject(
                id=attempt.id, roots=attempt.members.roots, memory_limit_mib=memory_limit_mib(attempt.plan)
            )
            for attempt in attempts
        ]
        reaped = {attempt.id: attempt.reaped_cpu_seconds for attempt in attempts}
        if subjects:
            then = partial(self._end_pass, reaped, time.thread_time() - began)
            self._workers.run(partial(self._trees.measure, subjects), then)
        else:
            self._end_pass(reaped, 0, {})

    def _end_pass(self, reaped: dict[int, float], cost: float, uses: dict[int, TreeUse] | Exception) -> None:
        began = time.thread_time()
        next_pass = self._loop.later(_INTERVAL_AFTER_AN_ERROR, self._begin_pass)
        if isinstance(uses, Exception):
            print(f"the runner could not measure its tasks: {uses!r}", file=sys.stderr)
            uses = {}
        live = {attempt.id: attempt for attempt in self._running.values() if not attempt.finished}
        uses = {number: use for number, use in uses.items() if number in live}
        self._open_jobs(live.values())
        gpus = self._gpus.share_out(
            {number: GpuClaim(_granted_gpus(live[number]), use.pids) for number, use in uses.items()}
        )
        readings = {
            number: self._take(live[number], use, reaped[number], gpus.get(number, GpuUse()))
            for number, use in uses.items()
        }
        cpu_percent = self._add_to_jobs(live.values(), readings)
        self._publish(cpu_percent, list(readings.values()))
        cost += time.thread_time() - began + (self._trees.cost if reaped else 0)
        next_pass.cancel()
        self._loop.later(max(_MIN_INTERVAL, cost / _SHARE_OF_A_CORE), self._begin_pass)
        for number, use in uses.items():
            if tally := self._tallies.get(number):  # stopping one attempt may have ended others
                live[number].call(partial(tally.enforce, use))

    def _take(self, attempt: RunningAttempt, use: TreeUse, reaped_seconds: float, gpu: GpuUse) -> Reading:
        if attempt.id not in self._tallies:
            self._tallies[attempt.id] = Tally(attempt)
        tally = self._tallies[attempt.id]
        before = tally.cpu_seconds
        reading = tally.take(use, reaped_seconds, gpu)
        self._jobs[attempt.plan["job"]].cpu_seconds += tally.cpu_seconds - before
        return reading

    def _open_jobs(self, attempts: Iterable[RunningAttempt]) -> None:
        for attempt in attempts:
            if attempt.plan["job"] not in self._jobs:
                history = UsageFile(path_of_job(attempt.plan["logs"]))
                self._jobs[attempt.plan["job"]] = _JobTally(history=history, measured_at=attempt.began)

    def _add_to_jobs(self, attempts: Iterable[RunningAttempt], readings: dict[int, Reading]) -> float:
        """Add a period to the history of each job that has a running attempt. Return the CPU load of all."""
        by_job = defaultdict(list)
        for attempt in attempts:
            by_job[attempt.plan["job"]].append(attempt)
        self._close_jobs(keep=by_job)
        cpu_percent = 0.0
        for job_id, its_attempts in by_job.items():
            job = self._jobs[job_id]
            its_readings = [readings[attempt.id] for attempt in its_attempts if attempt.id in readings]
            seconds = time.monotonic() - job.measured_at
            job.history.add(
                Period(
                    end=time.time(),
                    seconds=seconds,
                    cpu_percent=100 * job.cpu_seconds / seconds,
                    memory_mib=sum(reading["memory_mib"] for reading in its_readings),
                    gpu_percent=_total(reading["gpu_percent"] for reading in its_readings),
                    gpu_memory_mib=_total(reading["gpu_memory_mib"] for reading in its_readings),
                    asked_cpus=sum(attempt.plan.get("cpus", 0) for attempt in its_attempts),
                    asked_memory_mib=sum(attempt.plan.get("memory_mib", 0) for attempt in its_attempts),
                )
            )
            cpu_percent += 100 * job.cpu_seconds / seconds
            job.measured_at += seconds
            job.cpu_seconds = 0.0
        return cpu_percent

    def _close_jobs(self, keep: Iterable[int]) -> None:
        for job_id in self._jobs.keys() - keep:
            self._jobs.pop(job_id).history.close()
