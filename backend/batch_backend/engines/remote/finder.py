"""Finding a remote job by what a person typed, with as much detail as is needed and no more."""

import asyncio
import time
from itertools import islice

from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.log_views import RemoteLogs
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import POLL_TIMEOUT, Poller
from batch_backend.engines.remote.records import RemoteJob, TaskRange, attempt_key
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput, BatchError, NotFound, Unreachable
from batch_backend.model.states import State
from batch_backend.model.targets import merged, parse_ranges
from batch_backend.model.text import clip, one_line

_PATIENCE_WITH_LINES = 3.0


class Finder:
    def __init__(self, name: str, driver: Driver, mirror: Mirror, poller: Poller, logs: RemoteLogs) -> None:
        self._name, self._driver, self._mirror, self._poller, self._logs = name, driver, mirror, poller, logs
        self._inspections: dict[str, tuple[int, asyncio.Task[str | None]]] = {}
        """By key: the round of the last one, which gives its error if it failed."""

    def _find(self, ref: str) -> RemoteJob | None:
        named = (job for job in self._mirror.jobs.values() if ref == job.spec.name or ref in job.aliases)
        return self._mirror.by_id(ref) or max(
            named, key=lambda job: (not job.parent, job.create_time), default=None
        )

    async def job(self, ref: str) -> RemoteJob:
        await self._poller.ensure_loaded()
        if found := self._find(ref):
            return found
        if stale := self._poller.stale:
            raise Unreachable(stale.error)
        shown = clip(one_line(ref), 80)
        names = [job.spec.name for job in islice(reversed(self._mirror.jobs.values()), 200)]
        hint = suggest(shown, names) or f" `batch-tui jobs --on {self._name}` lists them."
        raise NotFound(f"there is no job '{shown}' on {self._name}.{hint}")

    async def target(self, ref: str) -> tuple[RemoteJob, list[range] | None]:
        await self._poller.ensure_loaded()
        head, dot, tail = ref.rpartition(".")
        if self._find(ref) or not (ranges := parse_ranges(tail) if dot else None):
            return await self.job(ref), None
        job = await self.detailed(head)
        for span in ranges:
            if not span:
                raise BadInput(f"'{one_line(ref)}' runs backwards; put the lower index first")
            self.task(job, span[-1])
        return job, merged(ranges)

    @staticmethod
    def task(job: RemoteJob, index: int) -> TaskRange:
        if tasks := job.task(index):
            return tasks
        known = (
            f"its tasks are {job.tasks[0].first} to {job.tasks[-1].indexes[-1]}"
            if job.tasks
            else "it has none"
        )
        raise NotFound(f"job {job.id} has no task {index}; {known}")

    async def detailed(self, ref: str) -> RemoteJob:
        """With its tasks. Old ones will do if the engine is slow, but not none."""
        job = await self.job(ref)
        done_in, inspection = self._inspections.get(job.key, (-1, None))
        if not inspection or (inspection.done() and done_in != self._poller.round):
            inspection = asyncio.create_task(self._inspect(job))
            self._inspections[job.key] = self._poller.round, inspection
        await asyncio.wait([inspection], timeout=POLL_TIMEOUT if job.tasks else None)
        job = self._mirror.jobs.get(job.key, job)
        if not job.tasks and inspection.done() and (error := inspection.result()):
            raise Unreachable(error)
        return job

    async def _inspect(self, job: RemoteJob) -> str | None:
        if stale := self._poller.stale:
            return stale.error
        try:
            fuller = job if job.gone else await self._poller.call(self._driver.inspect(job))
        except BatchError as error:
            self._poller.mark_stale(error)
            return str(error)
        # Only what it added, since a survey may have come meanwhile.
        if changes := {name: value for name, value in fuller if value is not getattr(job, name)}:
            await self._mirror.amend(job.key, **changes)
        await self._read_failures(self._mirror.jobs.get(job.key, fuller))
        return None

    async def _read_failures(self, job: RemoteJob) -> None:
        failed = (tasks for tasks in job.tasks if tasks.state == State.FAILED and tasks.attempts)
        most = None if self._driver.logs_together(job) else self._driver.failures_read
        deadline, lines = time.monotonic() + _PATIENCE_WITH_LINES, {}
        for tasks in islice(failed, most):
            if job.line_of(tasks) is None and (patience := deadline - time.monotonic()) > 0:
                if attempt_key(tasks) in job.lines and not _is_recent(tasks):
                    continue
                fetched, line = await self._logs.failure_line(job, tasks, patience)
                if fetched:
                    lines[attempt_key(tasks)] = line
        if lines:
            await self._mirror.amend(job.key, lines=lines)

    def stop(self) -> None:
        for _, inspection in self._inspections.values():
            inspection.cancel()


def _is_recent(tasks: TaskRange) -> bool:
    """Its last lines may still be on their way."""
    ended = tasks.attempts[-1].end_time
    return ended is not None and time.time() - ended.timestamp() < 60
