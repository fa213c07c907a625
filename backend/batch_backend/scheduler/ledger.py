"""This module keeps the limits, and who holds how much of each (rules 1, 2 and 5).

Usage is never stored. It changes only when an attempt is added to or removed from the holders, by
that attempt's own amounts, and a new daemon adds it up again from the attempts that are live.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from batch_backend.model.quotas import CPUS, GPUS
from batch_backend.model.spec import JobSpec
from batch_backend.scheduler.entities import ONE, Amounts, Attempt, millionths

_UNLIMITED = 2**100


class QuotaLedger:
    """A `QuotaLedger` sums what the live attempts hold: in all, by job and by GPU device."""

    def __init__(self, limits: Mapping[str, float]) -> None:
        self.limits: Amounts = {name: millionths(limit) for name, limit in limits.items()}
        self.holders: dict[int, Attempt] = {}
        self.usage: Counter[str] = Counter()
        self.by_job: dict[int, Counter[str]] = {}
        self.owed_cpus = 0
        """These are kept for attempts that have been resumed, and wait for the CPUs that they lent."""
        self._gpu_load: Counter[str] = Counter()

    def add(self, attempt: Attempt) -> None:
        self.holders[attempt.id] = attempt
        self._count(attempt, 1)

    def remove(self, attempt: Attempt) -> None:
        del self.holders[attempt.id]
        self._count(attempt, -1)

    def _count(self, attempt: Attempt, sign: int) -> None:
        assert attempt.needs is not None
        if attempt.job not in self.by_job:
            self.by_job[attempt.job] = Counter()
        held = self.by_job[attempt.job]
        for name, amount in attempt.needs.items():
            self.usage[name] += sign * amount
            held[name] += sign * amount
        for device in attempt.gpus:
            self._gpu_load[device] += sign * min(attempt.needs[GPUS], ONE)
        if not any(held.values()):
            del self.by_job[attempt.job]

    def limit(self, name: str) -> int:
        return self.limits.get(name, _UNLIMITED)

    def free(self, name: str) -> int:
        """Return how much of the quota a new attempt could have. It may be negative."""
        return self.limit(name) - self.usage[name] - self.owed(name)

    def owed(self, name: str) -> int:
        return self.owed_cpus if name == CPUS else 0

    def share(self, job: int) -> float:
        """Return the largest fraction of any limit that the job holds."""
        held = self.by_job.get(job)
        return max(amount / (self.limit(name) or 1) for name, amount in held.items()) if held else 0.0

    def default_cpus(self, spec: JobSpec) -> int | None:
        """Return 1 CPU, or less so that as many tasks fit as the job asks for. With no CPUs, return None."""
        together = spec.width if spec.gang or spec.parallelism else 1
        return max(1, min(ONE, self.limit(CPUS) // together)) if self.limit(CPUS) else None

    def demand(self, spec: JobSpec, default_cpus: int | None) -> Amounts:
        """Return what one task wants. A default CPU need shrinks only if nothing could start otherwise."""
        demand = {name: millionths(amount) for name, amount in spec.needs.items() if amount}
        if CPUS not in spec.needs:
            share = default_cpus or ONE
            demand[CPUS] = min(share, self.limit(CPUS) // (spec.task_count if spec.gang else 1)) or share
        return demand

    def pick_gpus(self, devices: Sequence[str], each: int, tasks: int) -> list[tuple[str, ...]] | None:
        """Return the devices for each of `tasks` tasks that want `each`, or None if there are too few.

        A fraction of a GPU goes to the fullest device that has room for it.
        """
        load = {device: self._gpu_load[device] for device in devices}
        part = min(each, ONE)
        count = max(1, each // ONE)
        picks = []
        for _ in range(tasks):
            roomy = [device for device in load if load[device] + part <= ONE]
            roomy.sort(key=lambda device: -load[device])
            if len(roomy) < count:
                return None
            picks.append(tuple(roomy[:count]))
            for device in picks[-1]:
                load[device] += part
        return picks

    def free_gpus(self, devices: Sequence[str], each: int) -> float:
        """Return how many devices are idle or, if `each` is a fraction, the most that is left of any one."""
        left = [ONE - self._gpu_load[device] for device in devices]
        return left.count(ONE) if each >= ONE else max(left, default=0) / ONE
