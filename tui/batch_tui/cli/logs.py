"""`logs`."""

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
from batch_backend.model.views import Target, TaskRow
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import INDEX, job_argument, with_client

_JSON_KEYS = {"time", "stream", "level", "text"}


class _Printer:
    def __init__(self, as_json: bool) -> None:
        self.plain = not as_json and not output.on_terminal()
        self.printed = False
        self._as_json, self._colour = as_json, not os.environ.get("NO_COLOR")
        self._pieces: dict[Stream, list[LogLine]] = {}

    def heading(self, text: str) -> None:
        """In a pipe it goes to stderr, so that stdout is the tasks' output and nothing else."""
        if not self._as_json:
            click.secho(f"==> {text} <==", bold=self._colour or None, err=self.plain)

    def chunk(self, chunk: LogChunk, task: int) -> None:
        text = chunk.text + "".join(
            self._format(line, task, chunk.attempt) for line in self._whole(chunk.lines)
        )
        self.printed |= bool(text)
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    def _whole(self, lines: list[LogLine]) -> Iterator[LogLine]:
        """Join the pieces of a huge line."""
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
            return f'{line.model_dump_json(include=_JSON_KEYS)[:-1]},"task":{task},"attempt":{attempt}}}\n'
        glyph, colour = formatting.gutter(line)
        if not self._colour or glyph == " ":
            return f"{glyph} {(self._colour and line.styled) or line.text}\n"
        return f"{click.style(glyph, fg=colour)} {line.styled or line.text}\n"


def _tasks(client: Client, target: Target, follow: bool) -> Iterator[TaskRow]:
    """Those that have run; when following, also those that will."""
    ranges = ",".join(f"{first}-{last}" for first, last in target.tasks or ())
    for row in client.tasks(target.job, TaskQuery(text=ranges, fold=True, limit=MAX_PAGE)):
        if row.failure is not None:
            continue
        if row.count == 1:
            yield row
        elif follow or row.tries:
            span = f"{row.index}-{row.index + row.count - 1}"
            yield from client.tasks(target.job, TaskQuery(text=span, limit=MAX_PAGE))


def _await_attempt(client: Client, job: str, index: int, attempt: int) -> bool:
    """Return False if the task has finished without it."""

    def look() -> TaskRow:
        return client.task_page(job, TaskQuery(text=str(index))).rows[0]

    while (task := look()).tries <= attempt and not task.state.finished:
        with suppress(Unreachable):
            for change in client.changes():
                if change.stopping or (task := look()).tries > attempt or task.state.finished:
                    break
    return task.tries > attempt


def _follow(client: Client, printer: _Printer, job: str, task: TaskRow, query: ReadQuery) -> None:
    """From the last attempt on through any retries, unless one attempt was asked for."""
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
@click.option("--attempt", type=INDEX, metavar="N", help="Which attempt, from 0.  [default: the last]")
@click.option(
    "--stream",
    type=click.Choice([it.value for it in Stream], case_sensitive=False),
    help="Only this stream. system is what the scheduler said.",
)
@click.option(
    "--level",
    type=click.Choice([it.value for it in Level], case_sensitive=False),
    default="debug",
    help="Only lines this severe or worse.",
)
@click.option("--tail", type=INDEX, metavar="N", help="Only the last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until it has finished.")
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
    """Print what a task printed: stdout and stderr in the order they came.

    For a job of several tasks, each task in turn. A line's level is judged from what it says, never
    from its stream. --json gives one object a line.
    """
    target, printer = client.resolve(ref), _Printer(as_json)
    streams = [Stream(stream)] if stream else list(OUTPUT)
    query = ReadQuery(
        attempt=attempt, streams=streams, level=Level(level), tail=tail, wait=follow, plain=printer.plain
    )
    several = sum(last - first + 1 for first, last in target.tasks or [(1, target.task_count)]) > 1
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
    if not printer.printed and not (stream or as_json or tail == 0 or level != Level.DEBUG):
        why = client.why(target.job, target.tasks[0][0] if target.tasks and not several else None)
        output.note(f"No output. {why.text}")
