"""What every part of the local engine reads from, and looking up jobs and tasks in it."""

import re
import time
from collections.abc import Callable

from batch_backend.home import Home
from batch_backend.logs.layout import LogPaths
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.settings import Settings
from batch_backend.model.targets import merged, parse_ranges
from batch_backend.model.text import clip, one_line
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Attempt, Job
from batch_backend.scheduler.state import SchedulerState
from batch_backend.store.store import Store


class Context:
    state: SchedulerState
    """The scheduler's state, to be read only. The shell replaces it when it reloads."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home, self.settings = home, settings
        self.store = Store(home)
        self.clock: Callable[[], float] = time.time
        """The views read the time from this, so that a test can supply it."""

    def job(self, job: str) -> Job:
        """By id, or the newest with this name."""
        if found := self._find(job):
            return found
        shown = clip(one_line(job), 80)
        hint = suggest(shown, self.store.catalog.recent_names()) or " `batch-tui jobs` lists them."
        raise NotFound(f"there is no job '{shown}'.{hint}")

    def _find(self, job: str) -> Job | None:
        job_id = int(job) if re.fullmatch("[0-9]{1,18}", job) else self.store.catalog.newest_named(job)
        return None if job_id is None else self.state.peek(job_id)

    def target(self, ref: str) -> tuple[Job, list[range] | None]:
        """Read `JOB[.TASK]`. A name such as `python3.11` is a name, if a job has it."""
        head, dot, tail = ref.rpartition(".")
        if found := self._find(ref):
            return found, None
        ranges = parse_ranges(tail) if dot else None
        dag = self._find(head) if dot and ranges is None else None
        if dag and (node := self.store.dag_jobs.node_named(dag.id, one_line(tail))):
            return self.job(str(node)), None
        if ranges is None:
            if dot and self._find(head):
                raise BadInput(f"'{one_line(ref)}' names no task; write it like {head}.7 or {head}.3-9")
            return self.job(ref), None
        job = self.job(head)
        for span in ranges:
            if not span:
                raise BadInput(f"'{one_line(ref)}' runs backwards; put the lower index first")
            self.check_task(job, span[-1])
        if graph.is_dag(job) and len(ranges) == len(ranges[0]) == 1:
            return self.job(str(graph.node_id(job, ranges[0].start))), None
        return job, merged(ranges)

    @staticmethod
    def check_task(job: Job, index: int) -> None:
        count = job.spec.task_count
        if not 0 <= index < count:
            known = "its only task is 0" if count == 1 else f"its tasks are 0 to {count - 1}"
            raise NotFound(f"job {job.id} has no task {index}; {known}")

    def label(self, job_id: int) -> str:
        """How a job is named in a sentence: `41 align`."""
        job = self.state.jobs.get(job_id)
        return f"{job_id} {job.spec.name if job else self.store.catalog.name(job_id) or '(deleted)'}"

    @staticmethod
    def live_attempt(job: Job, index: int) -> Attempt | None:
        return next((attempt for attempt in job.holders.values() if attempt.task == index), None)

    def log_paths(self, job: int, task: int, attempt: int) -> LogPaths:
        return LogPaths.of(str(self.home.logs(job)), task, attempt)
