"""This module measures what this machine has, and what it can supply right now."""

import math
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

import psutil

from batch_backend.engines.common.user_files import Folders, Overdue
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.settings import Settings
from batch_backend.model.states import Reason
from batch_backend.model.units import MIB
from batch_backend.runner.processes import DESCRIPTORS_PER_ATTEMPT, SPARE_DESCRIPTORS
from batch_backend.runner.protocol import DEVICES
from batch_backend.scheduler.messages import Capacity

_CACHE_SECONDS = 0.25


class Cgroup:
    """A `Cgroup` reads the limits of this process's control group and those above it, in v1 or v2."""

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
        """Yield each folder that has these files with a limit set, and the numbers in them."""
        for folder in self._folders:
            with suppress(OSError, ValueError):
                numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
                if 0 < numbers[0] < 2**60:
                    yield folder, numbers

    def cpus(self) -> list[float]:
        """Return each limit, in CPUs."""
        found = [*self._numbers("cpu.max"), *self._numbers("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        return [quota / period for _, (quota, period) in found]

    def memory(self) -> list[tuple[int, int]]:
        """Return each limit and how much of it is free, in bytes. Cached files count as free."""
        found = []
        for names in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            for folder, (limit, used) in self._numbers(*names):
                with suppress(OSError):
                    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    for kind in ("active_file", "inactive_file"):
                        used -= int(stat.get(f"total_{kind}", stat.get(kind, 0)))
                found.append((limit, limit - used))
        return found


@cache
def total_memory_mib() -> int:
    """Return the memory of this machine, or of our control group if that is less."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in Cgroup().memory())]) // MIB


def find_gpus() -> list[str]:
    """Return the GPUs that nvidia-smi lists and CUDA_VISIBLE_DEVICES allows, or none if it cannot be run."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        cells = [line.partition(",")[0].strip() for line in listing.splitlines()]
        indexes = [cell for cell in cells if cell.isdigit()]
        if DEVICES not in os.environ:
            return indexes
        named = cards_in(os.environ[DEVICES])
        return list(takewhile(lambda name: name in indexes or not name.isdigit(), named))
    return []


def cards_in(devices: str) -> list[str]:
    """Return the cards in a value of CUDA_VISIBLE_DEVICES. As for CUDA, a word such as -1 ends the list."""
    named = (name.strip() for name in devices.split(","))
    cards = takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), named)
    return list(dict.fromkeys(cards))


def boot_id() -> str:
    """Return a string that changes whenever the machine restarts."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return str(psutil.boot_time())


def free_bytes(folder: str | Path) -> int | None:
    """Return the free space on the folder's disk, or None if it cannot be measured."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return None


class Probe:
    """A `Probe` finds the default limits once, and the machine's capacity whenever it is asked."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self._home = home
        self._folders = Folders()
        self._cgroup = Cgroup()
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.default_limits: dict[str, float] = {
            CPUS: min([cpus, *self._cgroup.cpus()]),
            MEMORY: total_memory_mib(),
        }
        self._stated_gpus: list[str] | None = []
        self._gpus: list[str] = []
        self.configure(settings)
        _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._slots = 2**31
        if descriptors > 0:  # no limit is -1
            self._slots = max(1, (descriptors - SPARE_DESCRIPTORS) // DESCRIPTORS_PER_ATTEMPT)

    def configure(self, settings: Settings) -> None:
        """Take up these settings, from which the default limit of GPUS may follow."""
        self._min_free = settings.min_free_disk
        if settings.gpus != self._stated_gpus:
            self._stated_gpus = settings.gpus
            self._gpus = find_gpus() if settings.gpus is None else list(dict.fromkeys(settings.gpus))
        self.default_limits[GPUS] = len(self._gpus)
        self._measured = -_CACHE_SECONDS

    def _free_disk_gb(self, folder: str) -> float | None:
        try:
            free = self._folders.call(folder, partial(free_bytes, folder))
        except Overdue:
            return None
        # A folder that is gone is no stock-out: the task is handed on, and held with that for a reason.
        return math.inf if free is None else free / 1e9

    def capacity(self) -> Capacity:
        """Return what the machine can supply now. A measurement is reused for a quarter of a second."""
        if time.monotonic() - self._measured >= _CACHE_SECONDS:
            self._measured = time.monotonic()
            memory = min([psutil.virtual_memory().available, *(free for _, free in self._cgroup.memory())])
            full = (free_bytes(self._home) or 0) < self._min_free
            self._capacity = Capacity(
                memory_mib=memory / MIB,
                free_disk_gb=self._free_disk_gb,
                gpus=self._gpus,
                slots=self._slots,
                halt=Reason.DISK_FULL if full else None,
                total_memory_mib=total_memory_mib(),
            )
        return self._capacity
