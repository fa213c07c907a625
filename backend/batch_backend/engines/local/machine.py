"""What this machine has, and what it can supply right now."""

import os
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.settings import Settings
from batch_backend.model.states import Reason
from batch_backend.model.units import MIB
from batch_backend.runner.processes import DESCRIPTORS_PER_ATTEMPT, SPARE_DESCRIPTORS
from batch_backend.scheduler.messages import Capacity

_FRESH_FOR = 0.25


class Cgroup:
    """The limits of this process's control group and of those above it, in either version."""

    def __init__(
        self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
    ) -> None:
        self._folders: list[Path] = []
        with suppress(OSError):
            for line in membership.read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                    inner = Path(path.lstrip("/"))
                    self._folders += [root / controllers / part for part in (inner, *inner.parents)]

    def _numbers(self, *names: str) -> Iterator[tuple[Path, list[int]]]:
        """For each folder that has these files with a limit set, the numbers in them."""
        for folder in self._folders:
            with suppress(OSError, ValueError):
                numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
                if 0 < numbers[0] < 2**60:
                    yield folder, numbers

    def cpus(self) -> list[float]:
        found = [*self._numbers("cpu.max"), *self._numbers("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        return [quota / period for _, (quota, period) in found]

    def memory(self) -> list[tuple[int, int]]:
        """Each limit, and how much of it is free. Cached files count as free."""
        found = []
        for names in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            for folder, (limit, used) in self._numbers(*names):
                with suppress(OSError):
                    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    for kind in ("active_file", "inactive_file"):
                        used -= int(stat.get(f"total_{kind}", stat.get(kind, 0)))
                found.append((limit, limit - used))
        return found


def find_gpus() -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        indexes = [line.partition(",")[0].strip() for line in listing.splitlines()]
        return [index for index in indexes if index.isdigit()]
    return []


def boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return str(psutil.boot_time())


def free_bytes(folder: str | Path) -> int | None:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return None


def _free_disk_gb(folder: str) -> float:
    # A folder that is gone is no stock-out: the task is handed on, and held with that for a reason.
    return float("inf") if (free := free_bytes(folder)) is None else free / 1e9


class Probe:
    def __init__(self, home: Path, settings: Settings) -> None:
        self._home, self._min_free = home, settings.min_free_disk
        self._cgroup = Cgroup()
        self._gpus = find_gpus() if settings.gpus is None else list(dict.fromkeys(settings.gpus))
        self._measured = -_FRESH_FOR
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        memory = min([psutil.virtual_memory().total, *(limit for limit, _ in self._cgroup.memory())])
        self.default_limits: dict[str, float] = {
            CPUS: min([cpus, *self._cgroup.cpus()]),
            MEMORY: memory // MIB,
            GPUS: len(self._gpus),
        }
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        self._slots = (
            (descriptors - SPARE_DESCRIPTORS) // DESCRIPTORS_PER_ATTEMPT if descriptors > 0 else 2**31
        )

    def machine(self) -> Capacity:
        if time.monotonic() - self._measured >= _FRESH_FOR:
            self._measured = time.monotonic()
            memory = min([psutil.virtual_memory().available, *(free for _, free in self._cgroup.memory())])
            full = (free_bytes(self._home) or 0) < self._min_free
            halt = Reason.DISK_FULL if full else None
            self._machine = Capacity(memory / MIB, _free_disk_gb, self._gpus, self._slots, halt)
        return self._machine
