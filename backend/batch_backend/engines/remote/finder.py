"""This module finds a remote job by what a person typed, and fetches its tasks only when they are needed."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from batch_backend.engines.common.targets import no_such_job, no_such_task, split_target
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.log_fetcher import LogFetcher
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller
from batch_backend.engines.remote.records import RemoteJob, TaskRange, attempt_key
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.states import State

_FAILURE_LINES_TIMEOUT = 3.0
_LATE_OUTPUT_SECONDS = 60
"""For this long after a task ends, its last lines may still be on their way."""
_MAX_NAMES_SUGGESTED_FROM = 200


@dataclass
class _Inspection:
    """An `_Inspection` is one call of `Driver.inspect`. It serves until the next poll succeeds."""

    after_poll: int
    task: asyncio.Task[None] = field(init=False)
    error: str | None = None


class Finder:
    """A `Finder` looks up the jobs and tasks of one remote engine."""

    def __init__(self, name: str, driver: Driver, mirror: Mirror, poller: Poller, logs: LogFetcher) -> None:
        self._name = name
        self._driver = driver
        self._mirror = mirror
        self._poller = poller
        self._logs = logs
        self._inspections: dict[str, _Inspection] = {}
        """This has the latest one of each job, by the job's key."""

    def _find(self, ref: str) -> RemoteJob | None:
        if job := self._mirror.by_id(ref):
            return job
        named = (job for job in self._mirror.jobs.values() if ref == job.spec.name or ref in job.aliases)
        return max(named, key=lambda job: (not job.parent, job.create_time), default=None)

    async def job(self, ref: str) -> RemoteJob:
        """Return the job with this id, or the newest with this name. A DAG's node comes last."""
        await self._poller.ensure_loaded()
        if not self._find(ref) and not self._poller.stale and self._driver.seek(ref):
            await self._poller.refresh()
            if self._mirror.alert and not self._find(ref):
                raise Unreachable(f"job {ref} is not in the queue. {self._mirror.alert}")
        if found := self._find(ref):
            return await self._mirror.with_params(found)
        if stale := self._poller.stale:
            raise Unreachable(stale.error)
        recent = islice(reversed(self._mirror.jobs.values()), _MAX_NAMES_SUGGESTED_FROM)
        raise no_such_job(ref, [job.spec.name for job in recent], self._name)

    async def target(self, ref: str) -> tuple[RemoteJob, list[range] | None]:
        """Return the job of a `JOB[.TASK]`, and the tasks that it names, if any."""
        await self._poller.ensure_loaded()
        job_ref, ranges = split_target(ref, self._find)
        if ranges is None:
            return await self.job(job_ref), None
        job = await self.detailed(job_ref)
        for span in ranges:
            self.task(job, span[-1])
        return job, ranges

    @staticmethod
    def task(job: RemoteJob, index: int) -> TaskRange:
        if tasks := job.task(index):
            return tasks
        indexes = range(job.tasks[0].first, job.tasks[-1].indexes.stop) if job.tasks else range(0)
        raise no_such_task(job.id, index, indexes)

    async def detailed(self, ref: str) -> RemoteJob:
        """Return the job with its tasks. If the engine is slow, fall back on any cached tasks."""
        job = await self.job(ref)
        inspection = self._inspections.get(job.key)
        if not inspection or (inspection.task.done() and inspection.after_poll != self._poller.successes):
            inspection = self._inspections[job.key] = _Inspection(self._poller.successes)
            inspection.task = self._poller.background.start(
                "inspecting a job", self._inspect(job, inspection)
            )
        await asyncio.wait([inspection.task], timeout=self._driver.stale_after if job.tasks else None)
        job = self._mirror.jobs.get(job.key, job)
        if not job.tasks and inspection.error:
            raise Unreachable(inspection.error)
        return job

    async def read_logs_anew(self, job: RemoteJob) -> None:
        """Forget what was concluded from the job's logs, as they turn out to lie elsewhere."""
        if inspection := self._inspections.pop(job.key, None):
            await asyncio.wait([inspection.task])
        self._logs.start_over(job)
        await self._mirror.drop_lines(job.key)

    async def _inspect(self, job: RemoteJob, inspection: _Inspection) -> None:
        if stale := self._poller.stale:
            inspection.error = stale.error
            return
        try:
            fuller = job if job.gone else await self._poller.call(self._driver.inspect(job))
        except Exception as error:
            inspection.error = self._poller.explain(error)
            self._poller.mark_stale(inspection.error)
            return
        # Only what it added is stored, since a poll may have come meanwhile.
        if changes := {name: value for name, value in fuller if value is not getattr(job, name)}:
            await self._mirror.amend(job.key, **changes)
        if job.request_id not in self._mirror.specs and not self._mirror.knows_params(job):
            with suppress(BatchError):  # the next inspection asks again
                self._mirror.set_params(job, await self._poller.call(self._driver.listed_params(job)))
        await self._read_failure_lines(self._mirror.jobs.get(job.key, fuller))

    async def _read_failure_lines(self, job: RemoteJob) -> None:
        """Store the error line of each failed task, for as many as can be fetched in a few seconds."""
        failed = (tasks for tasks in job.tasks if tasks.state == State.FAILED and tasks.attempts)
        limit = None if self._driver.logs_together(job) else self._driver.failures_read
        deadline = time.monotonic() + _FAILURE_LINES_TIMEOUT
        lines = {}
        for tasks in islice(failed, limit):
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                break
            if _needs_failure_line(job, tasks):
                with suppress(TimeoutError):
                    lines[attempt_key(tasks)] = await self._logs.failure_line(job, tasks, timeout)
        if lines:
            await self._mirror.amend(job.key, lines=lines)


def _needs_failure_line(job: RemoteJob, tasks: TaskRange) -> bool:
    """Return whether the log has never been read, or had no such line but may have gained one."""
    if attempt_key(tasks) not in job.lines:
        return True
    ended = tasks.attempts[-1].end_time
    recent = ended is not None and time.time() - ended.timestamp() < _LATE_OUTPUT_SECONDS
    return recent and job.error_line(tasks) is None
