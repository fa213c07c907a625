"""This module prints the output of a job as it comes, for `run --follow`.

Each stream's bytes go unchanged to the same stream here, so that the command can stand in a Makefile.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, Literal

from batch_backend.client import Client
from batch_backend.model.errors import NotFound
from batch_backend.model.logs import RawQuery
from batch_backend.model.queries import MAX_PAGE, TaskQuery
from batch_backend.model.states import State, Stream
from batch_backend.model.targets import format_ranges, merged
from batch_backend.model.views import JobRow, TaskRow
from batch_tui.cli import grep, output
from batch_tui.cli.wait import WaitExplainer, say_how_it_stands, saying_that_jobs_go_on
from batch_tui.formatting import task_indexes

_POLL_INTERVAL = 0.1
_MAX_RANGES = 500
"""One query names at most this many ranges of tasks."""
_MAX_LINE_BYTES = 2**20
"""A tagged line is held back until it ends, or has grown to this size."""


class _StreamCopy:
    """A `_StreamCopy` copies one stream of one attempt, and remembers how far it has got."""

    def __init__(self, stream: Literal[Stream.STDOUT, Stream.STDERR], attempt: int, tag: bytes) -> None:
        self._query = RawQuery(stream=stream, attempt=attempt)
        self._file: BinaryIO = (sys.stdout if stream == Stream.STDOUT else sys.stderr).buffer
        self._tag = tag
        self._unfinished_line = b""

    def catch_up(self, client: Client, job: str, task: int) -> None:
        for chunk in client.read_raw(job, task, self._query):
            if chunk.missing:
                output.note(
                    f"note: {chunk.missing:,} bytes of {job}.{task} are missing, as it passed log_cap."
                )
            self._query.offset = chunk.offset
            self._write(chunk.data)

    def _write(self, data: bytes) -> None:
        if self._tag:
            *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
            if len(self._unfinished_line) >= _MAX_LINE_BYTES:
                lines.append(self._unfinished_line)
                self._unfinished_line = b""
            data = b"".join(self._tag + line + b"\n" for line in lines)
        self._file.write(data)
        self._file.flush()

    def close(self) -> None:
        if self._unfinished_line:
            self._write(b"\n")


class _TaskCopy:
    """A `_TaskCopy` copies the output of one task's attempts, one after another."""

    def __init__(self, client: Client, job: JobRow, task: TaskRow) -> None:
        self._client = client
        self._job = job.id
        tag = grep.tag(job.id, task.index, task.params) if job.task_count > 1 else ""
        self._tag = tag.encode(errors="surrogateescape")
        self._attempts_begun = 0
        self._streams: list[_StreamCopy] = []

    def catch_up(self, task: TaskRow) -> None:
        """Print what is new. The row must have been read before this call, or last lines could be missed."""
        self._copy(task)
        while self._attempts_begun < task.tries:
            self.close()
            attempt = self._attempts_begun
            self._attempts_begun += 1
            if attempt:
                output.note(f"==> {self._job}.{task.index}, attempt {attempt} <==")
            self._streams = [
                _StreamCopy(Stream.STDOUT, attempt, self._tag),
                _StreamCopy(Stream.STDERR, attempt, self._tag),
            ]
            self._copy(task)

    def _copy(self, task: TaskRow) -> None:
        for stream in self._streams:
            with suppress(NotFound):  # an attempt that was only on standby may be withdrawn
                stream.catch_up(self._client, self._job, task.index)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()


class _JobCopy:
    """A `_JobCopy` copies the output of all a job's tasks. It never asks again about one that is done."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._open: dict[int, _TaskCopy] = {}
        self._done: list[range] = []

    def _ranges_not_done(self, task_count: int) -> Iterator[range]:
        start = 0
        for done in (*self._done, range(task_count, task_count)):
            if start < done.start:
                yield range(start, done.start)
            start = done.stop

    def _rows_not_done(self, job: JobRow) -> Iterator[TaskRow]:
        """Yield a row for each task that has run, and one for each run of tasks that have not."""
        ranges = list(self._ranges_not_done(job.task_count))
        for first in range(0, len(ranges), _MAX_RANGES):
            text = format_ranges(ranges[first : first + _MAX_RANGES])
            for row in self._client.tasks(job.id, TaskQuery(text=text, fold=True, limit=MAX_PAGE)):
                if row.failure is not None:
                    continue
                if row.count == 1 or not row.tries:
                    yield row
                else:
                    yield from self._client.tasks(job.id, TaskQuery(text=task_indexes(row), limit=MAX_PAGE))

    def catch_up(self, job: JobRow) -> None:
        """Print what is new of every task."""
        for row in self._rows_not_done(job):
            if row.tries:
                if row.index not in self._open:
                    self._open[row.index] = _TaskCopy(self._client, job, row)
                self._open[row.index].catch_up(row)
            if row.state.finished:
                if copy := self._open.pop(row.index, None):
                    copy.close()
                self._done.append(range(row.index, row.index + row.count))
        self._done = merged(self._done)


def follow_job(client: Client, job_id: str) -> int:
    """Print a job's output until it ends, and return the status to exit with, which is a lone task's own."""
    copy = _JobCopy(client)
    explainer = WaitExplainer()
    with saying_that_jobs_go_on(client, [job_id]):
        for job in client.watch(job_id, _POLL_INTERVAL):
            copy.catch_up(job)
            explainer.see(job)
    if job.state == State.SUCCEEDED:
        return 0
    say_how_it_stands(job)
    exit_code = client.describe_task(job_id, 0).exit_code if job.task_count == 1 else None
    return exit_code if exit_code and exit_code <= 255 else 1
