"""This module serves the logs of tasks, alike for every engine.

An engine describes one task's log with a `TaskLog`: where its files are, whether they still grow, and
what the engine itself has to say. Files are read in a thread, so that a search never holds up the daemon.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import lru_cache
from typing import TypeVar

from batch_backend.engines.common.feed import Feed
from batch_backend.logs import tail
from batch_backend.logs.attempt_log import AttemptLog
from batch_backend.logs.browse import Browser, Index
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.stream import StreamFile
from batch_backend.model import logs
from batch_backend.model.errors import BatchError, NotFound
from batch_backend.model.settings import Settings
from batch_backend.model.states import Stream
from batch_backend.model.text import one_line
from batch_backend.model.views import AttemptRow

_BUSY_POLL_INTERVAL = 0.025
_POLL_INTERVAL = 0.08
_QUIET_AFTER = 5.0
"""A log that has not grown for this long is polled less often."""
_HEARTBEAT = 3.0
_READ_TIMEOUT = 1.0
"""A read that waits for output replies after this long with none."""
_NEIGHBOURING_ATTEMPTS = 3
_MAX_NOTES = 6
_RAW_BYTES = 2**21

T = TypeVar("T")


class TaskLog(ABC):
    """A `TaskLog` is what an engine knows of one task's log, for the length of one request.

    An `attempt` of None stands for a task that is not known to have run.
    """

    name: str
    """This is the task as `JOB.TASK`."""
    attempt_count: int
    knows_every_attempt = False
    """If this is set, a task with no attempt has no output either."""

    @abstractmethod
    def paths(self, attempt: int) -> LogPaths: ...

    @abstractmethod
    def is_live(self, attempt: int | None) -> bool:
        """Return whether more output may come."""

    @abstractmethod
    def attempts(self, numbers: range) -> list[AttemptRow]: ...

    @abstractmethod
    async def system_lines(self, attempt: int | None) -> list[logs.LogLine]:
        """Return the `system` stream: what the engine, and not the task, says of the attempt."""

    @abstractmethod
    async def notes(self, attempt: int | None) -> list[logs.LogLine]:
        """Return the lines to show under the attempt's output."""

    def had_output(self, attempt: int) -> bool:
        """Return whether the attempt is known to have printed something, whatever its files hold now."""
        return False

    async def fetch(self, query: logs.LogQuery | None) -> None:
        """Bring the files up to date, as far as the query needs. A local log always is."""
        return

    def check_chunk(self, chunk: logs.LogChunk, query: logs.ReadQuery) -> None:
        """Set `chunk.more` if output is still being fetched, or raise if it cannot be."""
        return


def is_empty(chunk: logs.LogChunk) -> bool:
    return not (chunk.lines or chunk.text or chunk.more)


def _choose_attempt(log: TaskLog, wanted: int | None) -> int | None:
    """Return the attempt that was asked for, or else the last one, or None if there is none."""
    count = log.attempt_count
    if wanted is None:
        return count - 1 if count else None
    if wanted < count:
        return wanted
    if count == 0:
        known = "it has not run yet"
    elif count == 1:
        known = "its only attempt is 0"
    else:
        known = f"its attempts are 0 to {count - 1}"
    raise NotFound(f"task {log.name} has no attempt {wanted}; {known}")


def _of_level(lines: list[logs.LogLine], query: logs.LogQuery) -> list[logs.LogLine]:
    return [line for line in lines if line.level.rank >= query.level.rank]


def _read_system(stream: list[logs.LogLine], attempt: int | None, query: logs.ReadQuery) -> logs.LogChunk:
    """Read the `system` stream, which is short and comes whole. Its cursor counts lines."""
    already_read = query.cursor[0] if query.cursor else 0
    lines = _of_level(stream[already_read:], query)
    if query.tail is not None and not query.cursor:
        lines = lines[max(0, len(lines) - query.tail) :]
    return logs.LogChunk(
        lines=[] if query.plain else lines,
        text="".join(f"{line.text}\n" for line in lines) if query.plain else "",
        cursor=(len(stream), 0),
        attempt=attempt,
        more=False,
        live=False,
    )


async def _read_in_thread(log: TaskLog, work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except OSError as error:
        fault = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise BatchError(one_line(f"the log of task {log.name} cannot be read: {fault}")) from None


class LogServer:
    """A `LogServer` answers one engine's requests for logs, and caches the indexes of the latest."""

    def __init__(self, settings: Settings, feed: Feed) -> None:
        self._settings = settings
        self._feed = feed
        self._index: Callable[[str], Index] = lru_cache(maxsize=16)(lambda _stem: {})

    async def _open(self, log: TaskLog, query: logs.LogQuery) -> int | None:
        """Fetch what the query needs, and return the attempt that it is about."""
        attempt = _choose_attempt(log, query.attempt)
        await log.fetch(query)
        return attempt

    async def _browse(
        self, log: TaskLog, attempt: int | None, query: logs.LogQuery, work: Callable[[Browser], T]
    ) -> T:
        paths = log.paths(attempt or 0)
        index = self._index(paths.stem)
        live = log.is_live(attempt)

        def in_thread() -> T:
            with AttemptLog(paths, self._settings.severity) as files:
                return work(Browser(files, query, index, live))

        return await _read_in_thread(log, in_thread)

    async def window(self, log: TaskLog, query: logs.WindowQuery) -> logs.LogWindow:
        attempt = await self._open(log, query)
        number = attempt or 0
        # These come before the output, so that an attempt is never shown as ended without its last lines.
        attempts = log.attempts(
            range(max(0, number - _NEIGHBOURING_ATTEMPTS), number + _NEIGHBOURING_ATTEMPTS + 1)
        )
        notes = await log.notes(attempt)
        had_output = log.had_output(number)
        window, size = await self._browse(
            log, attempt, query, lambda browser: (browser.window(query), browser.size)
        )
        if Stream.SYSTEM in query.streams:
            lines = _of_level(await log.system_lines(attempt), query)
            window = window._replace(lines=lines, at_start=True, at_end=True)
        return logs.LogWindow(
            **window._asdict(),
            size=size,
            attempt=attempt,
            attempts=attempts,
            notes=notes[-_MAX_NOTES:],
            removed=had_output and not size,
        )

    async def read(self, log: TaskLog, query: logs.ReadQuery) -> logs.LogChunk:
        attempt = await self._open(log, query)
        if attempt is None and log.knows_every_attempt:
            return logs.LogChunk(lines=[], cursor=(0, 0), attempt=None, more=False, live=False)
        deadline = time.monotonic() + _READ_TIMEOUT
        while True:
            live = log.is_live(attempt)  # before reading, or the last lines could be missed
            if Stream.SYSTEM in query.streams:
                chunk = _read_system(await log.system_lines(attempt), attempt, query)
                chunk.live = live
            else:
                read = await self._browse(log, attempt, query, lambda browser: browser.read(query))
                chunk = logs.LogChunk(**read._asdict(), attempt=attempt, live=live)
            log.check_chunk(chunk, query)
            if not (is_empty(chunk) and live and query.wait) or time.monotonic() > deadline:
                return chunk
            query.cursor = chunk.cursor
            await asyncio.sleep(_POLL_INTERVAL)
            await log.fetch(query)

    async def read_raw(self, log: TaskLog, query: logs.RawQuery) -> logs.RawChunk:
        as_text = logs.ReadQuery(attempt=query.attempt, wait=query.wait)
        attempt = await self._open(log, as_text)
        if attempt is None and log.knows_every_attempt:
            return logs.RawChunk(data=b"", offset=query.offset, attempt=None, more=False, live=False)
        paths = log.paths(attempt or 0)

        def in_thread() -> tuple[int, bytes, int]:
            with ExitStack() as cleanup:
                file = StreamFile(paths, logs.OUTPUT.index(query.stream), cleanup)
                return *file.exact_bytes(query.offset, _RAW_BYTES), file.size

        deadline = time.monotonic() + _READ_TIMEOUT
        while True:
            live = log.is_live(attempt)  # before reading, or the last bytes could be missed
            start, data, size = await _read_in_thread(log, in_thread)
            # The engine is asked, as for text, whether more is on its way or cannot be fetched.
            progress = logs.LogChunk(lines=[], cursor=(0, 0), attempt=attempt, more=bool(data), live=live)
            log.check_chunk(progress, as_text)
            if progress.more or not (live and query.wait) or time.monotonic() > deadline:
                offset = start + len(data)
                return logs.RawChunk(
                    data=data,
                    offset=offset,
                    missing=start - query.offset,
                    attempt=attempt,
                    more=progress.more or offset < size,
                    live=live,
                )
            await asyncio.sleep(_POLL_INTERVAL)
            await log.fetch(as_text)

    async def search(self, log: TaskLog, query: logs.SearchQuery) -> logs.Found:
        attempt = await self._open(log, query)
        return await self._browse(log, attempt, query, lambda browser: browser.search(query))

    async def summary(self, log: TaskLog, query: logs.LogQuery) -> logs.LogSummary:
        attempt = await self._open(log, query)
        return await self._browse(log, attempt, query, Browser.summary)

    async def growth(self, log: TaskLog, attempt: int) -> AsyncIterator[int]:
        """Yield the size of the output: at once, then whenever it grows, until the attempt ends.

        The files are polled, not watched, which also works on a network file system.
        """
        paths = log.paths(attempt)
        size = -1
        grew_at = yielded_at = 0.0
        while True:
            await log.fetch(None)
            live = log.is_live(attempt) and not self._feed.closed
            now = time.monotonic()
            latest = tail.size(paths)
            if latest != size:
                grew_at = now
            if latest != size or now - yielded_at > _HEARTBEAT:
                size = latest
                yielded_at = now
                yield size
            if not live:
                return
            await asyncio.sleep(_BUSY_POLL_INTERVAL if now - grew_at < _QUIET_AFTER else _POLL_INTERVAL)
