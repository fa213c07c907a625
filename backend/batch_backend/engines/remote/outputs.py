"""This module tells the table of results, and the search, about the attempts of remote jobs."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import AsyncGenerator, Sequence
from itertools import islice

from batch_backend.engines.common.grep import Scope
from batch_backend.engines.common.outputs import Run
from batch_backend.engines.common.task_table import TaskSource
from batch_backend.engines.remote import tables
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.log_fetcher import LogFetcher
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges, ranges_of, select
from batch_backend.model.units import plural

_FETCH_SECONDS = 20.0
_FETCHES_AT_ONCE = 8
_MAX_COSTLY_FETCHES = 100
"""Where each task's log takes a request of its own, so many are fetched for one reply."""
_MAY_HAVE_OUTPUT = (State.RUNNING, State.SUCCEEDED, State.FAILED)


def _share(used: float | None, given: float | None) -> float | None:
    return round(used / given, 4) if used is not None and given else None


def _use_of(tasks: TaskRange) -> tuple[float | None, float | None, float | None]:
    """Return the peak memory, the CPU efficiency and the memory efficiency of a task that has ended."""
    if not (tasks.attempts and tasks.state.finished):
        return None, None, None
    last = tasks.attempts[-1]
    return (
        last.peak_memory_mib,
        _share(last.cpu_seconds, (last.seconds or 0) * (last.granted_cpus or 0)),
        _share(last.peak_memory_mib, last.granted_memory_mib),
    )


def _may_have_run(record: TaskRange) -> bool:
    """Return whether the tasks may have printed something. Some engines tell of no attempts."""
    return bool(record.attempts) or (record.state in _MAY_HAVE_OUTPUT and not record.why)


class RemoteOutputs:
    """This is the `JobOutputs` of a remote job. Its logs are our copies."""

    def __init__(self, job: RemoteJob, driver: Driver, fetcher: LogFetcher) -> None:
        self._job = job
        self._driver = driver
        self._fetcher = fetcher
        self.id = job.id
        self.key = job.key
        self.tasks: TaskSource = tables.RemoteTasks(job, time.time())
        self.ran_below = next(
            (record.indexes.stop for record in reversed(job.tasks) if _may_have_run(record)), 0
        )

    def stem(self, task: int, attempt: int) -> str:
        return self._fetcher.paths(self._job, task, attempt).stem

    def _is_copied(self, task: int, attempt: int) -> bool:
        return self._fetcher.status(self._job, task).has_all(task, attempt)

    def runs(self, tasks: range) -> list[Run]:
        records = self._job.tasks
        first = bisect_right(records, tasks.start, key=lambda record: record.indexes.stop)
        last = bisect_right(records, tasks.stop - 1, key=lambda record: record.first)
        now = time.time()
        runs = []
        for record in filter(_may_have_run, records[first:last]):
            attempt = max(0, len(record.attempts) - 1)
            figures = (record.exit_code, tables.task_seconds(record, now), *_use_of(record))
            for task in range(max(tasks.start, record.first), min(tasks.stop, record.indexes.stop)):
                runs.append(
                    Run(task, attempt, self.stem(task, attempt), not self._is_copied(task, attempt), *figures)
                )
        return runs

    async def fetch(self, runs: Sequence[Run]) -> list[str]:
        job, fetcher = self._job, self._fetcher
        wanted = [run.task for run in runs if not self._is_copied(run.task, run.attempt)]
        limit = None if self._driver.logs_are_cheap else _MAX_COSTLY_FETCHES
        queue = islice(wanted, 1 if self._driver.logs_together(job) else limit)
        deadline = time.monotonic() + _FETCH_SECONDS

        async def fetch_some() -> None:
            for task in queue:
                if time.monotonic() < deadline:
                    await fetcher.fetch(job, task, deadline - time.monotonic())

        await asyncio.gather(*(fetch_some() for _ in range(_FETCHES_AT_ONCE)))
        statuses = {task: fetcher.status(job, task) for task in wanted}
        missing = [
            task
            for task, status in statuses.items()
            if status.error or status.more or not status.caught_up_with
        ]
        if not missing:
            return []
        errors = (statuses[task].error for task in missing)
        reason = next(filter(None, errors), "it has not all been fetched yet; ask again to get further")
        which = f"{job.id}.{format_ranges(ranges_of(missing), 4)}"
        return [f"The output of {plural(len(missing), 'task')} ({which}) was not read in full: {reason}."]


def _age(job_id: str) -> tuple[int, str]:
    """Return a key that sorts ids as numbers."""
    return len(job_id), job_id


async def scopes(
    ref: str | None, first_job: str, finder: Finder, driver: Driver, fetcher: LogFetcher
) -> AsyncGenerator[Scope, None]:
    """Yield what a search of `ref`, or of every job, covers: from the job with this id on, in order."""
    mirror = fetcher.mirror
    job_ids = [job.id for job in mirror.jobs.values()]
    if ref is not None:
        named, tasks = await finder.target(ref)
        if not named.nodes:
            yield Scope(RemoteOutputs(await finder.detailed(named.id), driver, fetcher), tasks)
            return
        every_node = range(len(named.nodes))
        job_ids = [named.nodes[index].job for index in select(every_node, tasks or [every_node])]
        for job_id in job_ids:  # the list grows by the nodes of each SUBDAG as it is walked
            if node := mirror.by_id(job_id):
                job_ids += [inner.job for inner in node.nodes]
    for job_id in sorted(set(job_ids), key=_age):
        job = mirror.by_id(job_id)
        if job and not job.nodes and _age(job_id) >= _age(first_job):
            yield Scope(RemoteOutputs(await finder.detailed(job_id), driver, fetcher))
