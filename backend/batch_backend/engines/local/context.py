"""This module holds what every part of the local engine reads from, and looks up jobs and tasks in it."""

import re
import time
from collections.abc import Callable

from batch_backend.engines.common.targets import no_such_job, no_such_task, split_target
from batch_backend.engines.local.launch.readings import LatestReadings
from batch_backend.home import Home
from batch_backend.logs.layout import LogPaths
from batch_backend.model.settings import Settings
from batch_backend.model.targets import parse_ranges
from batch_backend.model.text import one_line
from batch_backend.runner.features import FEATURES
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Attempt, Job
from batch_backend.scheduler.state import SchedulerState
from batch_backend.store.store import Store


class Context:
    """A `Context` gives the parts of the local engine the home, settings, store and scheduler state."""

    state: SchedulerState
    """This is only to be read. The dispatcher replaces it when it reloads."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.store = Store(home)
        self.readings = LatestReadings()
        self.runner_features = FEATURES
        """These are the features of the runner that is connected, or last was."""
        self.runner_pid: int | None = None
        self.runner_silent_since: float | None = None
        """This is set while the runner does not answer."""
        self.clock: Callable[[], float] = time.time
        """The views read the time from this, so that a test can supply it."""

    def job(self, job: str) -> Job:
        """Return the job with this id, or the newest with this name."""
        if found := self._find(job):
            return found
        raise no_such_job(job, self.store.catalog.recent_names())

    def _find(self, job: str) -> Job | None:
        job_id = int(job) if re.fullmatch("[0-9]{1,18}", job) else self.store.catalog.newest_named(job)
        found = None if job_id is None else self.state.peek(job_id)
        return found if found and self._is_present(found) else None

    def _is_present(self, job: Job) -> bool:
        """Return False for a node that is stored ahead of its DAG, or whose DAG has been deleted."""
        if not job.belongs_to_dag or job.id in self.state.jobs:
            return True
        is_taken_on = job.has_ended or graph.dag_of(self.state, job) is not None
        return is_taken_on and self.store.catalog.exists(job.id)

    def target(self, ref: str) -> tuple[Job, list[range] | None]:
        """Return the job of a `JOB[.TASK]`, and the tasks that it names, if any.

        One node of a DAG, whether written `DAG.NAME` or `DAG.INDEX`, comes back as the node's own job.
        """
        if node := self._node_named(ref):
            return self.job(str(node)), None
        job_ref, ranges = split_target(ref, self._find)
        job = self.job(job_ref)
        if ranges is None:
            return job, None
        self.check_task(job, ranges[-1][-1])
        if graph.is_dag(job) and len(ranges) == len(ranges[0]) == 1:
            return self.job(str(graph.node_id(job, ranges[0].start))), None
        return job, ranges

    def _node_named(self, ref: str) -> int | None:
        dag_ref, dot, name = ref.rpartition(".")
        if not dot or parse_ranges(name) or self._find(ref):
            return None
        dag = self._find(dag_ref)
        return self.store.dag_jobs.node_named(dag.id, one_line(name)) if dag else None

    @staticmethod
    def check_task(job: Job, index: int) -> None:
        """Raise `NotFound` unless the job has this task."""
        indexes = range(job.spec.task_count)
        if index not in indexes:
            raise no_such_task(str(job.id), index, indexes)

    def label(self, job_id: int) -> str:
        """Return how a job is named in a sentence: `41 align`."""
        job = self.state.jobs.get(job_id)
        name = job.spec.name if job else self.store.catalog.name(job_id)
        return f"{job_id} {name or '(deleted)'}"

    @staticmethod
    def live_attempt(job: Job, index: int) -> Attempt | None:
        """Return the task's attempt that holds quota now, if there is one."""
        return next((attempt for attempt in job.holders.values() if attempt.task == index), None)

    def log_paths(self, job: int, task: int, attempt: int) -> LogPaths:
        return LogPaths.of(str(self.home.logs(job)), task, attempt)
