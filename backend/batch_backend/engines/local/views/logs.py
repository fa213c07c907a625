"""Serving logs. Files are read in a thread, so that a search never holds up the scheduler."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import TypeVar

from batch_backend.engines.common.feed import Feed
from batch_backend.engines.common.system_log import read_system
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.tasks import TaskViews, task_events
from batch_backend.logs import tail
from batch_backend.logs.attempt_log import AttemptLog
from batch_backend.logs.browse import Browser, Index
from batch_backend.model import logs
from batch_backend.model.errors import NotFound
from batch_backend.model.states import Stream
from batch_backend.scheduler.entities import Job

_POLL = 0.025
_SLOW_POLL = 0.08
_QUIET_AFTER = 5.0
_HEARTBEAT = 3.0
_LONGEST_WAIT = 1.0
_NEIGHBOURS = 3
_NOTES = 6

T = TypeVar("T")


class LogViews:
    def __init__(self, context: Context, tasks: TaskViews, feed: Feed) -> None:
        self._context, self._tasks, self._feed = context, tasks, feed
        self._index: Callable[[str], Index] = lru_cache(maxsize=16)(lambda _stem: {})

    def _attempt(self, job: Job, task: int, wanted: int | None) -> int | None:
        count = self._context.state.peek_task(job, task).attempts
        if wanted is not None and wanted >= count:
            known = {0: "it has not run yet", 1: "its only attempt is 0"}.get(
                count, f"its attempts are 0 to {count - 1}"
            )
            raise NotFound(f"task {job.id}.{task} has no attempt {wanted}; {known}")
        return (count - 1 if count else None) if wanted is None else wanted

    def _live(self, job_id: int, task: int, attempt: int) -> bool:
        job = self._context.state.jobs.get(job_id)
        running = self._context.live_attempt(job, task) if job else None
        return running is not None and running.index == attempt

    async def _browse(
        self, job: Job, task: int, attempt: int | None, query: logs.LogQuery, work: Callable[[Browser], T]
    ) -> T:
        paths = self._context.log_paths(job.id, task, attempt or 0)
        index, live = self._index(paths.stem), attempt is None or self._live(job.id, task, attempt)

        def in_thread() -> T:
            with AttemptLog(paths, self._context.settings.severity) as log:
                return work(Browser(log, query, index, live))

        return await asyncio.to_thread(in_thread)

    def _system(self, job: Job, task: int, attempt: int | None) -> list[logs.LogLine]:
        """What the scheduler had to say. It is kept in the database, apart from anything the task prints."""
        rows = [] if attempt is None else self._tasks.attempts(job, task, range(attempt, attempt + 1))
        events = self._context.store.history.events(job.id, task)
        stored = [event for event in events if rows and event.attempt == attempt]
        return [
            logs.LogLine(
                time=event.time,
                stream=Stream.SYSTEM,
                level=event.level,
                text=event.description + (f" ({event.count} times)" if event.count > 1 else ""),
                position=number,
            )
            for number, event in enumerate(task_events(stored, rows))
        ]

    async def window(self, job: Job, task: int, query: logs.WindowQuery) -> logs.LogWindow:
        attempt = self._attempt(job, task, query.attempt)
        around = range(max(0, (attempt or 0) - _NEIGHBOURS), (attempt or 0) + _NEIGHBOURS + 1)
        attempts, notes = self._tasks.attempts(job, task, around), self._system(job, task, attempt)[-_NOTES:]
        past = self._context.store.history.attempts(job.id, task, range(attempt or 0, (attempt or 0) + 1))
        window, size = await self._browse(job, task, attempt, query, lambda it: (it.window(query), it.size))
        if Stream.SYSTEM in query.streams:
            said = [it for it in self._system(job, task, attempt) if it.level.rank >= query.level.rank]
            window = window._replace(lines=said, at_start=True, at_end=True)
        return logs.LogWindow(
            **window._asdict(),
            size=size,
            attempt=attempt,
            attempts=attempts,
            notes=notes,
            removed=bool(past and past[0].result.log_bytes and not size),
        )

    async def read(self, job: Job, task: int, query: logs.ReadQuery) -> logs.LogChunk:
        attempt = self._attempt(job, task, query.attempt)
        if attempt is None:
            return logs.LogChunk(lines=[], cursor=(0, 0), attempt=None, more=False, live=False)
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            live = self._live(job.id, task, attempt)
            if Stream.SYSTEM in query.streams:
                chunk = read_system(
                    self._system(self._context.job(str(job.id)), task, attempt), attempt, query
                )
            else:
                read = await self._browse(job, task, attempt, query, lambda it: it.read(query))
                chunk = logs.LogChunk(**read._asdict(), attempt=attempt, live=live)
            chunk.live, query.cursor = live, chunk.cursor
            if (
                chunk.lines
                or chunk.text
                or chunk.more
                or not (live and query.wait)
                or time.monotonic() > deadline
            ):
                return chunk
            await asyncio.sleep(_SLOW_POLL)

    async def search(self, job: Job, task: int, query: logs.SearchQuery) -> logs.Found:
        return await self._browse(
            job, task, self._attempt(job, task, query.attempt), query, lambda it: it.search(query)
        )

    async def summary(self, job: Job, task: int, query: logs.LogQuery) -> logs.LogSummary:
        return await self._browse(job, task, self._attempt(job, task, query.attempt), query, Browser.summary)

    async def growth(self, job: Job, task: int, attempt: int) -> AsyncIterator[int]:
        """Polled, not watched: that also works on a network file system."""
        paths = self._context.log_paths(job.id, task, attempt)
        size, grew, told = -1, 0.0, 0.0
        while True:
            live = self._live(job.id, task, attempt) and not self._feed.closed
            now, latest = time.monotonic(), tail.size(paths)
            grew = grew if latest == size else now
            if latest != size or now - told > _HEARTBEAT:
                size, told = latest, now
                yield size
            if not live:
                return
            await asyncio.sleep(_POLL if now - grew < _QUIET_AFTER else _SLOW_POLL)
