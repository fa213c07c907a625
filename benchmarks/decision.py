"""Time a scheduling decision with 100,000 jobs queued against 1,000: `python benchmarks/decision.py`.

In each decision a task ends, a job is submitted and the next one starts. The queued jobs have mixed
priorities, needs and time limits.
"""

import gc
import random
import sys

from harness import in_turn, report

from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.states import Outcome
from batch_backend.scheduler.core import Scheduler
from batch_backend.scheduler.entities import AttemptResult
from batch_backend.scheduler.messages import Capacity, Ended, JobSubmitted

DECISIONS = 200
MACHINE = Capacity(memory_mib=1e6, free_disk_gb=lambda _: 1e6)


class NoArchive:
    """This archive has no finished jobs."""

    def job(self, job_id: int) -> None: ...
    def task(self, job_id: int, index: int) -> None: ...
    def dependents(self, job_id: int) -> list[int]:
        return []


class LoadedScheduler:
    """A `LoadedScheduler` is a scheduler that always has about so many jobs queued."""

    def __init__(self, jobs: int) -> None:
        self._random = random.Random(1)
        self._jobs = 0
        self._now = 0.0
        self._specs = [self._spec() for _ in range(500)]
        self._scheduler = Scheduler(NoArchive(), {"CPUS": 16, "MEMORY_MIB": 65536, "LICENCES": 4}, 0, MACHINE)
        self._scheduler.decide([self._submission() for _ in range(jobs)], self._now, MACHINE)

    def _spec(self) -> JobSpec:
        choose = self._random.choice
        needs = {
            "CPUS": choose([1, 2, 4]),
            "MEMORY_MIB": choose([0, 512, 4096]),
            "LICENCES": choose([0, 0, 1]),
        }
        return JobSpec(
            name="job",
            folder="/",
            runnables=[Runnable(shell="true")],
            needs=needs,
            priority=choose([0, 0, 1, 2]),
            timeout=choose([None, 60, 3600]),
        )

    def _submission(self) -> JobSubmitted:
        self._jobs += 1
        return JobSubmitted(self._jobs, self._random.choice(self._specs))

    def decide(self) -> None:
        for _ in range(DECISIONS):
            self._now += 1
            oldest = next(iter(self._scheduler.state.attempts))
            ended = Ended(oldest, self._now, AttemptResult(Outcome.SUCCEEDED, 0, seconds=1))
            self._scheduler.decide([ended, self._submission()], self._now, MACHINE)


def main() -> bool:
    queues = LoadedScheduler(1000), LoadedScheduler(100_000)
    gc.freeze()  # as the daemon does once it has loaded its jobs
    short, long = in_turn(*(queue.decide for queue in queues), rounds=15)
    times = f"{long / DECISIONS * 1e6:.0f} µs against {short / DECISIONS * 1e6:.0f}"
    return report("Time of a decision with 100,000 jobs queued over 1,000", long / short, times, at_most=2)


if __name__ == "__main__":
    sys.exit(not main())
