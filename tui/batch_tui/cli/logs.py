"""This module holds the `logs` command."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from batch_backend.client import Client
from batch_backend.model.errors import NotFound, Unreachable
from batch_backend.model.logs import OUTPUT, LogChunk, LogLine, ReadQuery
from batch_backend.model.queries import MAX_PAGE, TaskQuery
from batch_backend.model.states import Level, Stream
from batch_backend.model.targets import format_ranges
from batch_backend.model.views import Target, TaskRow
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import INDEX, job_argument, task_ranges, with_client

_JSON_KEYS = {"time", "stream", "level", "text"}


class _Printer:
    """A `_Printer` writes logs as JSON, as plain text in a pipe, or with a gutter on a terminal."""

    def __init__(self, as_json: bool) -> None:
        self.plain = not as_json and not output.on_terminal()
        self.printed = False
        self._as_json = as_json
        self._colour = not os.environ.get("NO_COLOR")
        self._pieces: dict[Stream, list[LogLine]] = {}

    def heading(self, text: str) -> None:
        """Print a heading. In a pipe it goes to stderr, so that stdout holds only the tasks' output."""
        if not self._as_json:
            click.secho(f"==> {text} <==", bold=True if self._colour else None, err=self.plain)

    def chunk(self, chunk: LogChunk, task: int) -> None:
        lines = self._whole_lines(chunk.lines)
        text = chunk.text + "".join(self._format(line, task, chunk.attempt) for line in lines)
        self.printed |= bool(text)
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    def _whole_lines(self, lines: list[LogLine]) -> Iterator[LogLine]:
        """Yield the lines, with the pieces of a huge one joined, even across chunks."""
        for line in lines:
            if line.cut:
                self._pieces.setdefault(line.stream, []).append(line)
            elif earlier := self._pieces.pop(line.stream, None):
                text = "".join(piece.text for piece in (*earlier, line))
                yield earlier[0].model_copy(update={"text": text, "styled": None})
            else:
                yield line

    def _format(self, line: LogLine, task: int, attempt: int | None) -> str:
        if self._as_json:
            unclosed = line.model_dump_json(include=_JSON_KEYS).removesuffix("}")
            return f'{unclosed},"task":{task},"attempt":{attempt}}}\n'
        glyph, colour = formatting.gutter(line)
        if not self._colour:
            return f"{glyph} {line.text}\n"
        if glyph != " ":
            glyph = click.style(glyph, fg=colour)
        return f"{glyph} {line.styled or line.text}\n"


def _tasks(client: Client, target: Target, follow: bool) -> Iterator[TaskRow]:
    """Yield the target's tasks one by one. Runs of tasks that never ran are skipped, unless following."""
    ranges = format_ranges(task_ranges(target))
    for row in client.tasks(target.job, TaskQuery(text=ranges, fold=True, limit=MAX_PAGE)):
        if row.failure is not None:
            continue
        if row.count == 1:
            yield row
        elif follow or row.tries:
            yield from client.tasks(target.job, TaskQuery(text=formatting.task_indexes(row), limit=MAX_PAGE))


def _await_attempt(client: Client, job: str, index: int, attempt: int) -> bool:
    """Wait until the attempt has begun. Return False if the task has finished without it."""

    def read_task() -> TaskRow:
        return client.task_page(job, TaskQuery(text=str(index))).rows[0]

    def is_settled(task: TaskRow) -> bool:
        return task.tries > attempt or task.state.finished

    while not is_settled(task := read_task()):
        with suppress(Unreachable):
            for change in client.changes():
                if change.stopping or is_settled(read_task()):
                    break
    return task.tries > attempt


def _follow(client: Client, printer: _Printer, job: str, task: TaskRow, query: ReadQuery) -> None:
    """Print the latest attempt and any retries as they run, or only the attempt that was asked for."""
    attempt = max(0, task.tries - 1) if query.attempt is None else query.attempt
    first = attempt
    while _await_attempt(client, job, task.index, attempt):
        if attempt > first:
            printer.heading(f"{job}.{task.index}, attempt {attempt}")
        wanted = {"attempt": attempt, "tail": query.tail if attempt == first else None}
        for chunk in client.read_log(job, task.index, query.model_copy(update=wanted)):
            printer.chunk(chunk, task.index)
        if query.attempt is not None:
            return
        attempt += 1


@click.command()
@job_argument("ref", "JOB[.TASK]")
@click.option(
    "--attempt", type=INDEX, metavar="N", help="Which attempt, counting from 0.  [default: the last]"
)
@click.option(
    "--stream",
    type=click.Choice([stream.value for stream in Stream], case_sensitive=False),
    help="Only this stream. system holds the scheduler's own notes on the task.",
)
@click.option(
    "--level",
    type=click.Choice([level.value for level in Level], case_sensitive=False),
    default="debug",
    help="Only lines this severe or worse.",
)
@click.option("--tail", type=INDEX, metavar="N", help="Only the last N lines.")
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing until the task has finished, through any retries."
)
@with_client
def logs(
    client: Client,
    as_json: bool,
    ref: str,
    attempt: int | None,
    stream: str | None,
    level: str,
    tail: int | None,
    follow: bool,
) -> None:
    """Show the output of a job or a task.

    Lines of stdout and stderr are shown in the order in which they came, and several tasks one after
    another. A line's level is judged from its text, never from its stream. --json prints one object
    for each line.
    """
    target = client.resolve(ref)
    printer = _Printer(as_json)
    streams = [Stream(stream)] if stream else list(OUTPUT)
    query = ReadQuery(
        attempt=attempt, streams=streams, level=Level(level), tail=tail, wait=follow, plain=printer.plain
    )
    task_count = sum(map(len, task_ranges(target))) if target.tasks else target.task_count
    several = task_count > 1
    found = False
    for task in _tasks(client, target, follow):
        if several and not follow and task.tries <= (attempt or 0):
            continue
        found = True
        if several:
            printer.heading(f"{target.job}.{task.index}")
        if follow:
            _follow(client, printer, target.job, task, query)
        else:
            for chunk in client.read_log(target.job, task.index, query):
                printer.chunk(chunk, task.index)
    if attempt is not None and not found:
        raise NotFound(f"no task of {target.job} has an attempt {attempt}; attempts count from 0")
    filtered = stream or tail == 0 or level != Level.DEBUG
    if not (printer.printed or filtered or as_json):
        why = client.why(target.job, target.tasks[0][0] if target.tasks and not several else None)
        output.note(f"No output. {why.text}")
