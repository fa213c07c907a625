"""This module keeps an executor's futures up to date with their tasks, from one thread."""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from batch_backend.client import Client
from batch_backend.futures.future import TaskFailed, TaskFuture
from batch_backend.model.errors import BatchError, NotFound
from batch_backend.model.queries import MAX_PAGE, JobQuery, TaskQuery
from batch_backend.model.states import FINISHED, Reason, State
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.views import JobRow

log = logging.getLogger(__name__)

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5
_PAUSE_FOR_EACH_JOB = 0.001
_PAUSE_FOR_EACH_FUTURE = 0.000_02
"""A look takes longer the more there is to look at, so these keep it to a small share of the time."""
_MAX_RANGES = 200
_UNFINISHED = [state for state in State if not state.finished]
_STARTED = [State.RUNNING, State.CANCELLING, *sorted(FINISHED)]


@dataclass
class _WatchedJob:
    """This is a job with those of its futures that are not done, by task."""

    id: str
    futures: dict[int, TaskFuture[Any]]
    counts: dict[State, int] = field(default_factory=dict)
    """These are its tasks by state, as they were when the futures were last brought up to date."""


class Watcher:
    """A `Watcher` asks for the unfinished jobs that have its label, and looks into those that have changed.

    Its thread runs only while a future is not done. Callbacks of futures run in it.
    """

    def __init__(self, client: Client, label: str) -> None:
        self._client = client
        self._label = label
        self._lock = threading.Lock()
        self._jobs: list[_WatchedJob] = []
        self._thread: threading.Thread | None = None
        self._has_new_job = threading.Event()
        self._last_warning: dict[str, str] = {}

    def add(self, futures: Sequence[TaskFuture[Any]]) -> None:
        """Watch the futures of one job."""
        with self._lock:
            self._jobs.append(
                _WatchedJob(id=futures[0].job, futures={future.task: future for future in futures})
            )
            self._has_new_job.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="batch-tui watcher", daemon=True)
                self._thread.start()

    def futures(self) -> list[TaskFuture[Any]]:
        """Return the futures that are not done."""
        with self._lock:
            return [future for job in self._jobs for future in job.futures.values() if not future.done()]

    def join(self) -> None:
        """Wait until every future is done, and its callbacks have run."""
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        pause = _SHORTEST_PAUSE
        while jobs := self._jobs_left():
            has_changed = False
            try:
                has_changed = self._look(jobs)
            except BatchError as error:
                self._warn("", f"{error}. The jobs go on, and their futures wait.")
            pause = _SHORTEST_PAUSE if has_changed else min(1.3 * pause, _LONGEST_PAUSE)
            if unsettled := len(self.futures()):
                time.sleep(len(jobs) * _PAUSE_FOR_EACH_JOB + unsettled * _PAUSE_FOR_EACH_FUTURE)
                if self._has_new_job.wait(pause):
                    pause = _SHORTEST_PAUSE

    def _jobs_left(self) -> list[_WatchedJob]:
        """Drop the futures that are done, and return the other jobs. With none, the thread is to end."""
        with self._lock:
            self._has_new_job.clear()
            for job in self._jobs:
                job.futures = {task: future for task, future in job.futures.items() if not future.done()}
            self._jobs = [job for job in self._jobs if job.futures]
            if not self._jobs:
                self._thread = None
            return list(self._jobs)

    def _look(self, jobs: list[_WatchedJob]) -> bool:
        """Bring the futures up to date, and return whether any job has changed."""
        query = JobQuery(states=_UNFINISHED, labels=[self._label], order="oldest", limit=MAX_PAGE)
        listed = {row.id: row for row in self._client.jobs(query)}
        has_changed = False
        for job in jobs:
            try:
                row = listed.get(job.id) or self._client.job(job.id)
                if row.counts != job.counts or row.state.finished:
                    has_changed = True
                    self._update(row, job)
            except NotFound:
                for future in job.futures.values():
                    if future.mark_running():
                        future.set_exception(TaskFailed(f"job {job.id} was deleted", Reason.UNKNOWN))
        return has_changed

    def _update(self, row: JobRow, job: _WatchedJob) -> None:
        if State.HELD in row.counts:
            self._warn(row.id, f"job {row.id} has held tasks, whose futures wait. {row.why}")
        if row.counts.keys() & _STARTED:
            query = TaskQuery(states=_STARTED, text=_ranges_around(list(job.futures)), limit=MAX_PAGE)
            for task in self._client.tasks(row.id, query):
                future = job.futures.get(task.index)
                if future and future.mark_running() and task.state.finished:
                    future.settle(task)
        job.counts = row.counts

    def _warn(self, subject: str, text: str) -> None:
        """Log a warning, unless it was the last one about this subject."""
        if self._last_warning.get(subject) != text:
            self._last_warning[subject] = text
            log.warning("%s", text)


def _ranges_around(tasks: list[int]) -> str:
    """Return ranges that hold these tasks, and that are few enough for a URL."""
    ranges = ranges_of(tasks)
    if len(ranges) > _MAX_RANGES:
        ranges[_MAX_RANGES:] = [range(ranges[_MAX_RANGES].start, ranges[-1].stop)]
    return format_ranges(ranges)
