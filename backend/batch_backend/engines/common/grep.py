"""This module searches the output of many tasks and jobs, alike for every engine."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from batch_backend.engines.common.inputs import matching
from batch_backend.engines.common.log_worker import LogWorkers
from batch_backend.engines.common.outputs import JobOutputs, check_pattern
from batch_backend.engines.common.task_table import EVERY_TASK, overlap
from batch_backend.engines.common.wording import join_names, to_datetime
from batch_backend.logs import grep as scanning
from batch_backend.model.errors import BadInput
from batch_backend.model.logs import OUTPUT
from batch_backend.model.plain import JsonObject
from batch_backend.model.results import GrepQuery
from batch_backend.model.settings import Settings
from batch_backend.model.states import Stream
from batch_backend.model.text import clip, one_line

_SECONDS_PER_REPLY = 1.0
_TASKS_AT_ONCE = 5000
_LOGS_WORTH_SHARING = 200


class Cursor(NamedTuple):
    """A `Cursor` is the place from which a search goes on."""

    job: str = ""
    task: int = 0
    attempt: int = 0
    position: int = 0

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        if text is None:
            return cls()
        if not (parts := re.fullmatch(r"(.+):([0-9]{1,18}):([0-9]{1,18}):([0-9]{1,18})", text)):
            raise BadInput(f"'{clip(one_line(text), 80)}' is not the cursor of an earlier reply")
        return cls(parts[1], int(parts[2]), int(parts[3]), int(parts[4]))

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Scope(NamedTuple):
    """A `Scope` is a job to search, with the tasks that were named. None names them all."""

    job: JobOutputs
    tasks: list[range] | None = None


_Log = tuple[int, int, str]
"""This is the task, the attempt and the stem of a log."""


class Grep:
    """A `Grep` makes one reply to a `GrepQuery`."""

    def __init__(self, query: GrepQuery, workers: LogWorkers, settings: Settings) -> None:
        if Stream.SYSTEM in query.streams:
            raise BadInput("only what tasks print can be searched, and not the system stream")
        flags = re.IGNORECASE if query.ignore_case else 0
        check_pattern(query.pattern, flags)
        streams = [number for number, stream in enumerate(OUTPUT) if stream in query.streams]
        self._search = scanning.Search(query.pattern, flags, streams, query.level, settings.severity)
        self._query = query
        self._workers = workers
        self._deadline = time.monotonic() + _SECONDS_PER_REPLY
        self._matches: list[JsonObject] = []
        self._warnings: list[str] = []
        self._capped: list[str] = []
        self._has_begun = False
        self.start = Cursor.parse(query.cursor)

    async def page(self, scopes: AsyncGenerator[Scope, None]) -> JsonObject:
        """Return a `GrepPage`. The scopes begin with the job of `start`, or with the next that is left."""
        cursor = None
        async with aclosing(scopes):
            async for scope in scopes:
                start = self.start if scope.job.id == self.start.job else Cursor(scope.job.id)
                if cursor := await self._search_job(scope, start):
                    break
        if self._capped:
            self._warnings.append(
                f"The middle of the output of {join_names(self._capped)} was not searched: "
                "it was cut, as the log went over its cap."
            )
        return {"matches": self._matches, "cursor": cursor and str(cursor), "warnings": self._warnings}

    def _is_over(self) -> bool:
        return len(self._matches) >= self._query.limit or time.monotonic() > self._deadline

    async def _search_job(self, scope: Scope, start: Cursor) -> Cursor | None:
        """Search from `start` on. Return where to go on, or None if the job has been searched to its end."""
        job, query = scope.job, self._query
        if self._has_begun and self._is_over():
            return start
        self._has_begun = True
        names = job.tasks.params.names if query.where else []
        if query.job is None and any(
            "=" in text and text.partition("=")[0] not in names for text in query.where
        ):
            return None  # among all jobs, those that lack the parameter have no such task
        matches = matching(job.tasks.params, query.where) if query.where else None
        for span in overlap(scope.tasks or [EVERY_TASK], [range(start.task, max(start.task, job.ran_below))]):
            for first in span[::_TASKS_AT_ONCE]:
                if first > start.task and self._is_over():
                    return Cursor(job.id, first)
                runs = job.runs(range(first, min(span.stop, first + _TASKS_AT_ONCE)))
                if matches is not None:
                    runs = [run for run in runs if run.task in matches]
                self._warnings += await job.fetch(runs)
                if query.all_attempts or query.attempt is not None:
                    logs = [
                        (run.task, attempt, job.stem(run.task, attempt))
                        for run in runs
                        for attempt in range(run.attempt + 1)
                        if query.attempt in (None, attempt)
                    ]
                else:
                    logs = [(run.task, run.attempt, run.stem) for run in runs]
                if cursor := await self._search_logs(job, logs, start):
                    return cursor
        return None

    async def _search_in_parts(self, stems: list[str], position: int, room: int) -> scanning.Progress:
        """Search the logs in order. Many are shared between two workers, which run at the same time."""
        if len(stems) < _LOGS_WORTH_SHARING:
            return await self._workers.call(scanning.grep, stems, position, self._search, room)
        half = len(stems) // 2
        first, second = await asyncio.gather(
            self._workers.call(scanning.grep, stems[:half], position, self._search, room),
            self._workers.call(scanning.grep, stems[half:], 0, self._search, room),
        )
        if first.log < half or len(first.hits) + len(second.hits) > room:
            return first
        return scanning.Progress(
            hits=first.hits + [(half + log, hit) for log, hit in second.hits],
            log=half + second.log,
            position=second.position,
            capped=first.capped + [half + log for log in second.capped],
        )

    async def _search_logs(self, job: JobOutputs, logs: list[_Log], start: Cursor) -> Cursor | None:
        resumed = (start.task, start.attempt)
        logs = [log for log in logs if log[:2] >= resumed]
        if not logs:
            return None
        position = start.position if logs[0][:2] == resumed else 0
        room = self._query.limit - len(self._matches)
        progress = await self._search_in_parts([log[2] for log in logs], position, room)
        self._capped += [f"{job.id}.{logs[number][0]}" for number in progress.capped]
        params = {number: job.tasks.params.of(logs[number][0]) for number in dict(progress.hits)}
        for number, (position, when, stream, level, text, styled, continues, cut) in progress.hits:
            task, attempt, _ = logs[number]
            self._matches.append(
                {
                    "time": to_datetime(when).isoformat(),
                    "stream": OUTPUT[stream],
                    "level": level,
                    "text": text,
                    "styled": styled,
                    "position": position,
                    "continues": continues,
                    "cut": cut,
                    "job": job.id,
                    "task": task,
                    "attempt": attempt,
                    "params": params[number],
                }
            )
        if progress.log == len(logs):
            return None
        task, attempt, _ = logs[progress.log]
        return Cursor(job.id, task, attempt, progress.position)
