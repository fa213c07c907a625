"""This module adds up the measurements of one attempt, and judges them against its guards."""

import math
import time

from batch_backend.runner import endings
from batch_backend.runner.attempt import RunningAttempt
from batch_backend.runner.gpus import GpuUse
from batch_backend.runner.protocol import Plan, Reading
from batch_backend.runner.trees import TreeUse
from batch_backend.runner.usage_file import Period, UsageFile, path_of_attempt


def memory_limit_mib(plan: Plan) -> float | None:
    return plan.get("memory_mib") if plan.get("enforce_memory") else None


class Tally:
    """A tally follows one attempt from its first measurement on. Its times are on the attempt's clock."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt
        self.history = UsageFile(path_of_attempt(attempt.log_paths))
        self.cpu_seconds = 0.0
        self.peak_memory_mib = 0.0
        self._measured_at = attempt.began
        self._unreaped_seconds = 0.0
        """This CPU time was seen in processes that then ended with no parent of the attempt's to count it."""
        self._has_fallen = False
        self._pids: frozenset[int] = frozenset()
        self._stopped_pid: int | None = None
        self._printed = 0
        self._printed_at = 0.0
        self._active_at = 0.0

    def take(self, use: TreeUse, reaped_seconds: float, gpu: GpuUse) -> Reading:
        """Add a measurement. `reaped_seconds` is the CPU time of the processes that had ended before it."""
        attempt = self._attempt
        now = time.monotonic()
        seconds = now - self._measured_at
        self._measured_at = now
        used = self._advance_cpu(reaped_seconds + use.cpu_seconds)
        self.peak_memory_mib = max(self.peak_memory_mib, use.memory_mib)
        clock = attempt.clock.seconds
        has_printed = attempt.printed != self._printed
        if has_printed:
            self._printed = attempt.printed
            self._printed_at = clock
        has_worked = used or self._has_fallen or gpu.percent or use.pids != self._pids
        if has_printed or has_worked or not attempt.can_stall:
            self._active_at = clock
        self._pids = use.pids
        self._note_stop(None if has_worked or attempt.clock.is_stopped else use.stopped_pid)
        self.history.add(
            Period(
                end=time.time(),
                seconds=seconds,
                cpu_percent=100 * used / seconds,
                memory_mib=use.memory_mib,
                gpu_percent=math.nan if gpu.percent is None else gpu.percent,
                gpu_memory_mib=math.nan if gpu.memory_mib is None else gpu.memory_mib,
                asked_cpus=attempt.plan.get("cpus", 0),
                asked_memory_mib=attempt.plan.get("memory_mib", 0),
            )
        )
        return Reading(
            id=attempt.id,
            cpu_percent=round(100 * used / seconds, 1),
            cpu_seconds=round(self.cpu_seconds, 2),
            memory_mib=round(use.memory_mib, 1),
            peak_memory_mib=round(self.peak_memory_mib, 1),
            gpu_percent=gpu.percent,
            gpu_memory_mib=gpu.memory_mib,
            silent_seconds=round(clock - self._printed_at, 1),
        )

    def _note_stop(self, pid: int | None) -> None:
        """Say so while an idle attempt has a process that was stopped, and not by us."""
        if pid != self._stopped_pid:
            self._stopped_pid = pid
            self._attempt.waits(f"`kill -CONT {pid}`, as a signal has stopped that process" if pid else None)

    def _advance_cpu(self, seen: float) -> float:
        """Take the CPU time that can be seen now, and return how much is new.

        The sum falls for one pass if a child is reaped between the reads of its parent and of itself.
        It stays down if no one waits for the child.
        """
        gain = round(seen + self._unreaped_seconds - self.cpu_seconds, 6)
        if gain < 0 and self._has_fallen:
            self._unreaped_seconds -= gain
        self._has_fallen = gain < 0 and not self._has_fallen
        self.cpu_seconds += max(0.0, gain)
        return max(0.0, gain)

    def enforce(self, use: TreeUse) -> None:
        """Stop the attempt if the measurement that was just taken breaks one of its guards."""
        attempt = self._attempt
        limit = memory_limit_mib(attempt.plan)
        stall_timeout = attempt.plan.get("stall_timeout")
        if limit is not None and use.memory_mib > limit:
            attempt.stop_by_guard(endings.out_of_memory(use.memory_mib, limit))
        elif stall_timeout and attempt.clock.seconds - self._active_at >= stall_timeout:
            attempt.stop_by_guard(endings.stalled(stall_timeout))
