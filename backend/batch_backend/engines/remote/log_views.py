"""Serving a remote task's logs from our copy, which is brought up to date while somebody reads it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeVar

from batch_backend.engines.common.system_log import read_system
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.log_copy import LogCopy, read_notes
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import POLL_TIMEOUT, Poller, back_off
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.logs import tail
from batch_backend.logs.attempt_log import AttemptLog
from batch_backend.logs.browse import Browser, Index
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.severity import Classifier
from batch_backend.logs.terminal import clean
from batch_backend.model import logs
from batch_backend.model.errors import BatchError, NotFound, Unreachable
from batch_backend.model.settings import Settings
from batch_backend.model.states import Level, Stream
from batch_backend.model.text import one_line

_POLL = 0.2
_HEARTBEAT = 3.0
_GLANCE = 2.0
"""How long a screen waits for a fetch. What comes later reaches it as growth."""
_NEIGHBOURS = 3
_NOTES = 6

T = TypeVar("T")


@dataclass
class _Fetch:
    task: asyncio.Task[None] | None = None
    ended: float = float("-inf")
    wanted: float = 0
    """When somebody last asked. Paging stops when nobody has for a while."""
    failures: int = 0
    error: str | None = None
    more: bool = False
    saw: RemoteJob | None = None
    """The job as it stood before the last fetch that reached the end."""


def _is_over(tasks: TaskRange | None, attempt: int) -> bool:
    return tasks is None or tasks.state.finished or attempt < len(tasks.attempts) - 1


class RemoteLogs:
    def __init__(self, driver: Driver, mirror: Mirror, poller: Poller, settings: Settings) -> None:
        self._driver, self._mirror, self._poller, self._settings = driver, mirror, poller, settings
        self._fetches: dict[tuple[str, str], _Fetch] = {}
        self._index: Callable[[str], Index] = lru_cache(maxsize=16)(lambda _stem: {})

    def paths(self, job: RemoteJob, task: int, attempt: int) -> LogPaths:
        return LogPaths.of(str(self._mirror.logs(job)), task, attempt)

    # Fetching

    async def _fetch(self, job: RemoteJob, task: int, patience: float) -> _Fetch:
        name = "all" if self._driver.logs_together(job) else str(task)
        fetch = self._fetches.setdefault((job.key, name), _Fetch())
        fetch.wanted = now = time.monotonic()
        due = now >= fetch.ended + back_off(self._driver.log_interval, fetch.failures)
        just_ended = _is_over(job.task(task), 2**62) and not self._has_all(fetch, task, 2**62)
        if not fetch.task and (due or ((fetch.more or just_ended) and not fetch.error)):
            fetch.task = asyncio.create_task(self._copy(job, task, name, fetch))
        if fetch.task:
            await asyncio.wait([fetch.task], timeout=patience)
        return fetch

    async def _copy(self, job: RemoteJob, task: int, name: str, fetch: _Fetch) -> None:
        try:
            copy = await asyncio.to_thread(LogCopy, self._mirror.logs(job), name, self._settings.log_cap)
            fetch.more = not copy.complete
            while fetch.more and time.monotonic() - fetch.wanted < POLL_TIMEOUT:
                fetch.more = await self._poller.call(self._driver.fetch_log(job, task, copy))
                await asyncio.to_thread(copy.commit)
            fetch.error, fetch.failures, fetch.saw = None, 0, fetch.saw if fetch.more else job
        except (BatchError, OSError) as error:
            fetch.error, fetch.failures = one_line(f"the log cannot be fetched: {error}"), fetch.failures + 1
        finally:
            fetch.task, fetch.ended = None, time.monotonic()

    @staticmethod
    def _has_all(fetch: _Fetch, task: int, attempt: int) -> bool:
        return fetch.saw is not None and _is_over(fetch.saw.task(task), attempt)

    async def failure_line(
        self, job: RemoteJob, tasks: TaskRange, patience: float
    ) -> tuple[bool, str | None]:
        """Whether the output has come, and the line of it that best says what went wrong."""
        attempt = max(0, len(tasks.attempts) - 1)
        if not self._has_all(await self._fetch(job, tasks.first, patience), tasks.first, attempt):
            return False, None
        paths = self.paths(job, tasks.first, attempt)
        return True, await asyncio.to_thread(self._failure_line, paths)

    def _failure_line(self, paths: LogPaths) -> str | None:
        """A task that printed nothing, as when its image is missing, may be explained by the engine's log."""
        errors = (it.text for it in reversed(self._notes(paths)) if it.level == Level.ERROR)
        return tail.failure_line(paths, self._settings.severity) or next(errors, None)

    def stop(self) -> None:
        for fetch in self._fetches.values():
            if fetch.task:
                fetch.task.cancel()

    # Serving

    @staticmethod
    def _attempt(job: RemoteJob, task: int, wanted: int | None) -> int | None:
        count = len(tasks.attempts) if (tasks := job.task(task)) else 0
        if wanted is not None and wanted >= count:
            known = f"its last is {count - 1}" if count else "it has not run yet"
            raise NotFound(f"task {job.id}.{task} has no attempt {wanted}; {known}")
        return (count - 1 if count else None) if wanted is None else wanted

    async def browse(
        self, job: RemoteJob, task: int, query: logs.LogQuery, work: Callable[[Browser], T]
    ) -> T:
        attempt = self._attempt(job, task, query.attempt) or 0
        paths, fetch = self.paths(job, task, attempt), await self._fetch(job, task, 0)
        index, live = self._index(paths.stem), not self._has_all(fetch, task, attempt)

        def in_thread() -> T:
            with AttemptLog(paths, self._settings.severity) as log:
                return work(Browser(log, query, index, live))

        return await asyncio.to_thread(in_thread)

    def _notes(self, paths: LogPaths) -> list[logs.LogLine]:
        classifier = Classifier(self._settings.severity)
        texts = ((datetime.fromtimestamp(when, UTC), clean(text).text) for when, text in read_notes(paths))
        return [
            logs.LogLine(time=when, stream=Stream.SYSTEM, level=classifier.feed(text).level, text=text)
            for when, text in texts
        ]

    async def _system(self, job: RemoteJob, task: int, attempt: int | None) -> list[logs.LogLine]:
        """The engine's own log, and the task's events from this attempt's start to the next one's."""
        lines = await asyncio.to_thread(self._notes, self.paths(job, task, attempt or 0))
        if tasks := job.task(task):
            ends = [it.end_time for it in tasks.attempts[:-1] if it.end_time]
            lines += [
                logs.LogLine(time=it.time, stream=Stream.SYSTEM, level=it.level, text=it.description)
                for it in tasks.events
                if sum(it.time > end for end in ends) == (attempt or 0)
            ]
        for position, line in enumerate(lines := sorted(lines, key=lambda line: line.time)):
            line.position = position
        return lines

    async def window(self, job: RemoteJob, task: int, query: logs.WindowQuery) -> logs.LogWindow:
        attempt = self._attempt(job, task, query.attempt)
        fetch = await self._fetch(job, task, 0)
        if fetch.saw is None:
            await self._fetch(job, task, _GLANCE)
        window, size = await self.browse(job, task, query, lambda it: (it.window(query), it.size))
        notes = await self._system(job, task, attempt)
        if fetch.error:
            now = datetime.now(UTC)
            notes.append(logs.LogLine(time=now, stream=Stream.SYSTEM, level=Level.WARNING, text=fetch.error))
        if Stream.SYSTEM in query.streams:
            said = [it for it in notes if it.level.rank >= query.level.rank]
            window = window._replace(lines=said, at_start=True, at_end=True)
        attempts = tasks.attempts if (tasks := job.task(task)) else []
        return logs.LogWindow(
            **window._asdict(),
            size=size,
            attempt=attempt,
            attempts=[it for it in attempts if abs(it.index - (attempt or 0)) <= _NEIGHBOURS],
            notes=notes[-_NOTES:],
        )

    async def read(self, job: RemoteJob, task: int, query: logs.ReadQuery) -> logs.LogChunk:
        attempt = self._attempt(job, task, query.attempt)
        fetch = await self._fetch(job, task, POLL_TIMEOUT)
        while query.tail is not None and not query.cursor and fetch.task:  # the tail is not here yet
            await self._fetch(job, task, _GLANCE)
        live, coming = not self._has_all(fetch, task, attempt or 0), bool(fetch.task)
        if Stream.SYSTEM in query.streams:
            chunk = read_system(await self._system(job, task, attempt), attempt, query)
        else:
            read = await self.browse(job, task, query, lambda it: it.read(query))
            chunk = logs.LogChunk(**read._asdict(), attempt=attempt, live=live)
        said = chunk.lines or chunk.text or chunk.more
        if fetch.error and not said and not (query.wait and fetch.saw):
            raise Unreachable(fetch.error)
        chunk.live, chunk.more = live, chunk.more or coming or bool(said and fetch.error)
        if live and query.wait and not said:
            await asyncio.sleep(_POLL)
        return chunk

    async def growth(
        self, look: Callable[[], RemoteJob | None], task: int, attempt: int
    ) -> AsyncIterator[int]:
        size, told = -1, 0.0
        while job := look():
            fetch = await self._fetch(job, task, _POLL)
            live = not self._has_all(fetch, task, attempt) and not self._mirror.feed.closed
            now, latest = time.monotonic(), tail.size(self.paths(job, task, attempt))
            if latest != size or now - told > _HEARTBEAT:
                size, told = latest, now
                yield size
            if not live:
                return
            await asyncio.sleep(_POLL)
