"""This module keeps the use of an attempt, or of a job, over time in a small file among the job's logs.

The runner writes it, so the history has no gap while the daemon is away. It goes when the logs do.
"""

import math
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from batch_backend.logs.layout import LogPaths

MAX_PERIODS = 240
_MIN_SECONDS = 0.9
_RECORD = struct.Struct("<d7f")


class Period(NamedTuple):
    """A period is the `seconds` up to `end`, with the mean load, and the most memory used and asked in it."""

    end: float
    seconds: float
    cpu_percent: float = 0.0
    memory_mib: float = 0.0
    gpu_percent: float = math.nan
    """The figures for GPUs are NaN if there are none."""
    gpu_memory_mib: float = math.nan
    asked_cpus: float = 0.0
    asked_memory_mib: float = 0.0

    def followed_by(self, later: "Period") -> "Period":
        """Return the one period that the two make."""
        seconds = self.seconds + later.seconds
        weight = later.seconds / seconds

        def mean(first: float, second: float) -> float:
            if math.isnan(first) or math.isnan(second):
                return second if math.isnan(first) else first
            return first + (second - first) * weight

        def most(first: float, second: float) -> float:
            return second if math.isnan(first) or second > first else first

        return Period(
            end=later.end,
            seconds=seconds,
            cpu_percent=mean(self.cpu_percent, later.cpu_percent),
            memory_mib=most(self.memory_mib, later.memory_mib),
            gpu_percent=mean(self.gpu_percent, later.gpu_percent),
            gpu_memory_mib=most(self.gpu_memory_mib, later.gpu_memory_mib),
            asked_cpus=mean(self.asked_cpus, later.asked_cpus),
            asked_memory_mib=most(self.asked_memory_mib, later.asked_memory_mib),
        )


def path_of_attempt(paths: LogPaths) -> str:
    return f"{paths.stem}.usage"


def path_of_job(logs: str) -> str:
    return f"{logs}/usage"


def read_periods(path: str) -> list[Period]:
    """Return the file's periods, oldest first. A missing file has none."""
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return []
    whole = len(content) - len(content) % _RECORD.size
    return list(map(Period._make, _RECORD.iter_unpack(content[:whole])))


class UsageFile:
    """This writes a history of at most `MAX_PERIODS` periods, by joining neighbours as it grows.

    A write that fails, as on a full disk, only leaves a gap.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        periods = read_periods(path)
        self._count = len(periods)
        self._seconds = sum(period.seconds for period in periods)
        self._resumes_from = periods[-1].end if periods else None
        self._open: Period | None = None
        """This period is not yet long enough to be written."""

    @property
    def _step(self) -> float:
        return max(_MIN_SECONDS, 2 * self._seconds / MAX_PERIODS)

    def add(self, period: Period) -> None:
        if self._resumes_from is not None:
            start = period.end - period.seconds
            if start - self._resumes_from > self._step:  # nothing of the job ran meanwhile
                self._append(Period(end=start, seconds=start - self._resumes_from))
            self._resumes_from = None
        self._open = self._open.followed_by(period) if self._open else period
        if self._open.seconds >= self._step:
            self._append(self._open)
            self._open = None

    def close(self) -> None:
        """Write the last period. This never makes a file, as the job may have been deleted by now."""
        if self._open and self._count:
            self._append(self._open)

    def _append(self, period: Period) -> None:
        with suppress(OSError):
            if self._count >= MAX_PERIODS:
                self._condense()
            if not self._count:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            descriptor = os.open(self._path, os.O_WRONLY if self._count else os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                if os.pwrite(descriptor, _RECORD.pack(*period), self._count * _RECORD.size) == _RECORD.size:
                    self._count += 1
                    self._seconds += period.seconds
            finally:
                os.close(descriptor)

    def _condense(self) -> None:
        joined: list[Period] = []
        for period in read_periods(self._path):
            if joined and joined[-1].seconds < self._step:
                joined[-1] = joined[-1].followed_by(period)
            else:
                joined.append(period)
        fresh = f"{self._path}.new"
        with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(b"".join(_RECORD.pack(*period) for period in joined))
        os.replace(fresh, self._path)
        self._count = len(joined)
