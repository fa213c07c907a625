"""This module keeps our copy of a remote task's log up to date while somebody reads it."""

import asyncio
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from batch_backend.engines.common.log_server import TaskLog, is_empty
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.log_copy import LogCopy, read_notes
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller, back_off
from batch_backend.engines.remote.records import INCOMPLETE_LOG, RemoteJob, TaskRange
from batch_backend.logs import tail
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.severity import Classifier
from batch_backend.logs.terminal import clean
from batch_backend.model import logs
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.settings import Settings
from batch_backend.model.states import Level, Stream
from batch_backend.model.text import one_line
from batch_backend.model.views import AttemptRow

_READ_TIMEOUT = 10.0
"""A command waits this long for a fetch, and the copying goes on for this long after it last asked."""
_WINDOW_TIMEOUT = 2.0
"""A screen waits this long for the first fetch. What comes later reaches it as growth."""
_GROWTH_TIMEOUT = 0.2


def _last_attempt(job: RemoteJob, task: int) -> int:
    tasks = job.task(task)
    return max(0, len(tasks.attempts) - 1) if tasks else 0


def _has_ended(job: RemoteJob, task: int, attempt: int) -> bool:
    """Return whether, by this record, the attempt has ended. One that a later retry makes has not."""
    tasks = job.task(task)
    last = _last_attempt(job, task)
    return tasks is None or attempt < last or (attempt == last and tasks.state.finished)


@dataclass
class Fetch:
    """A `Fetch` is how the copying of one log stands. It is shared by all who read that log."""

    running: asyncio.Task[None] | None = None
    ended_at: float = -math.inf
    wanted_at: float = 0
    """This is when somebody last asked. The copying stops when nobody has for a while."""
    failures: int = 0
    error: str | None = None
    more: bool = False
    caught_up_with: RemoteJob | None = None
    """This is the job as it stood before the last fetch that reached the end of the log."""

    def has_all(self, task: int, attempt: int) -> bool:
        """Return whether all of an attempt's output has been copied."""
        return self.caught_up_with is not None and _has_ended(self.caught_up_with, task, attempt)


class LogFetcher:
    """A `LogFetcher` copies the logs of one engine, each in the background and once an interval at most."""

    def __init__(self, driver: Driver, mirror: Mirror, poller: Poller, settings: Settings) -> None:
        self.mirror = mirror
        self._driver = driver
        self._poller = poller
        self.settings = settings
        self._fetches: dict[tuple[str, str], Fetch] = {}

    def paths(self, job: RemoteJob, task: int, attempt: int) -> LogPaths:
        return LogPaths.of(str(self.mirror.log_folder(job)), task, attempt)

    def _copy_name(self, job: RemoteJob, task: int) -> str:
        return "all" if self._driver.logs_together(job) else str(task)

    def status(self, job: RemoteJob, task: int) -> Fetch:
        return self._fetches.setdefault((job.key, self._copy_name(job, task)), Fetch())

    def start_over(self, job: RemoteJob) -> None:
        """Have each of the job's logs fetched again when it is next read."""
        for (key, _), fetch in self._fetches.items():
            if key == job.key:
                fetch.caught_up_with = None
                fetch.ended_at = -math.inf

    async def fetch(self, job: RemoteJob, task: int, timeout: float) -> None:
        """Start copying if that is due, and wait up to `timeout` seconds for it."""
        fetch = self.status(job, task)
        fetch.wanted_at = time.monotonic()
        due = fetch.wanted_at >= fetch.ended_at + back_off(self._driver.log_interval, fetch.failures)
        last = _last_attempt(job, task)
        just_ended = _has_ended(job, task, last) and not fetch.has_all(task, last)
        urgent = (fetch.more or just_ended) and not fetch.error
        if not fetch.running and (due or urgent):
            fetch.running = self._poller.background.start("copying a log", self._copy(job, task, fetch))
        if fetch.running:
            await asyncio.wait([fetch.running], timeout=timeout)

    async def _copy(self, job: RemoteJob, task: int, fetch: Fetch) -> None:
        try:
            name = self._copy_name(job, task)
            copy = await asyncio.to_thread(LogCopy, self.mirror.log_folder(job), name, self.settings.log_cap)
            fetch.more = not copy.complete
            while fetch.more and time.monotonic() - fetch.wanted_at < _READ_TIMEOUT:
                fetch.more = await self._poller.call(self._driver.fetch_log(job, task, copy))
                await asyncio.to_thread(copy.commit)
        except Exception as error:
            reason = str(error) if isinstance(error, BatchError | OSError) else self._poller.explain(error)
            fetch.error = one_line(f"the log cannot be fetched: {reason}")
            fetch.failures += 1
        else:
            fetch.error = None
            fetch.failures = 0
            if not fetch.more:
                fetch.caught_up_with = job
        finally:
            fetch.running = None
            fetch.ended_at = time.monotonic()

    async def failure_line(self, job: RemoteJob, tasks: TaskRange, timeout: float) -> str | None:
        """Return the line that best says why the task failed. Raise `TimeoutError` if its log has not come.

        A task that printed nothing, as when its image is missing, may be explained by the engine's own log.
        """
        attempt = max(0, len(tasks.attempts) - 1)
        await self.fetch(job, tasks.first, timeout)
        if not self.status(job, tasks.first).has_all(tasks.first, attempt):
            raise TimeoutError
        paths = self.paths(job, tasks.first, attempt)

        def in_thread() -> str | None:
            if line := tail.failure_line(paths, self.settings.severity):
                return self._driver.tidied_line(job, tasks, line)
            notes = self.engine_lines(paths)
            if errors := [note.text for note in notes if note.level == Level.ERROR]:
                return errors[-1]
            return INCOMPLETE_LOG if any(note.level == Level.WARNING for note in notes) else None

        return await asyncio.to_thread(in_thread)

    def engine_lines(self, paths: LogPaths) -> list[logs.LogLine]:
        """Read our copy of the engine's own log of an attempt."""
        classifier = Classifier(self.settings.severity)
        lines = []
        for when, raw in read_notes(paths):
            text = clean(raw).text
            level = classifier.feed(text).level
            lines.append(logs.LogLine(time=to_datetime(when), stream=Stream.SYSTEM, level=level, text=text))
        return lines


class RemoteTaskLog(TaskLog):
    """This is the log of a remote task, as far as it has been copied."""

    def __init__(self, fetcher: LogFetcher, job: RemoteJob, task: int) -> None:
        self._fetcher = fetcher
        self._job = job
        self._task = task
        self._record = job.task(task)
        self._attempts = self._record.attempts if self._record else []
        self._status = fetcher.status(job, task)
        self._was_fetching = False
        self.name = f"{job.id}.{task}"
        self.attempt_count = len(self._attempts)

    def paths(self, attempt: int) -> LogPaths:
        return self._fetcher.paths(self._job, self._task, attempt)

    def is_live(self, attempt: int | None) -> bool:
        return self._job.key in self._fetcher.mirror.jobs and not self._status.has_all(
            self._task, attempt or 0
        )

    def attempts(self, numbers: range) -> list[AttemptRow]:
        return [attempt for attempt in self._attempts if attempt.index in numbers]

    async def system_lines(self, attempt: int | None) -> list[logs.LogLine]:
        """Return the engine's own log, with the task's events from the time of this attempt."""
        lines = await asyncio.to_thread(self._fetcher.engine_lines, self.paths(attempt or 0))
        ends = [earlier.end_time for earlier in self._attempts[:-1] if earlier.end_time]
        for event in self._record.events if self._record else []:
            if sum(event.time > end for end in ends) == (attempt or 0):
                text = event.description
                lines.append(
                    logs.LogLine(time=event.time, stream=Stream.SYSTEM, level=event.level, text=text)
                )
        lines.sort(key=lambda line: line.time)
        for position, line in enumerate(lines):
            line.position = position
        return lines

    async def notes(self, attempt: int | None) -> list[logs.LogLine]:
        lines = await self.system_lines(attempt)
        if error := self._status.error:
            now = datetime.now(UTC)
            lines.append(logs.LogLine(time=now, stream=Stream.SYSTEM, level=Level.WARNING, text=error))
        return lines

    async def fetch(self, query: logs.LogQuery | None) -> None:
        job = self._fetcher.mirror.jobs.get(self._job.key)  # a poll may have brought a newer record
        if not job:
            return
        if isinstance(query, logs.ReadQuery):
            if self._status.running:  # it may go by an older record, and then another must follow
                await self._fetcher.fetch(job, self._task, _WINDOW_TIMEOUT)
            await self._fetcher.fetch(job, self._task, _READ_TIMEOUT)
            while query.tail is not None and not query.cursor and self._status.running:
                await self._fetcher.fetch(job, self._task, _WINDOW_TIMEOUT)  # the tail is not here yet
            self._was_fetching = bool(self._status.running)
        elif isinstance(query, logs.WindowQuery) and not self._status.caught_up_with:
            await self._fetcher.fetch(job, self._task, _WINDOW_TIMEOUT)
        else:
            await self._fetcher.fetch(job, self._task, 0 if query else _GROWTH_TIMEOUT)

    def check_chunk(self, chunk: logs.LogChunk, query: logs.ReadQuery) -> None:
        if error := self._status.error:
            if not is_empty(chunk):
                chunk.more = True  # the reader gets what there is, and meets the error when it asks again
            elif not (query.wait and self._status.caught_up_with):  # one who follows waits out an outage
                raise Unreachable(error)
        if self._was_fetching:
            chunk.more = True
