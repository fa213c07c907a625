"""This module prints the logs of a job's tasks, for the `logs` command."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click

from batch_backend.client import Client
from batch_backend.model.errors import BatchError, NotFound, Unreachable
from batch_backend.model.logs import LogChunk, LogLine, RawQuery, ReadQuery
from batch_backend.model.queries import MAX_PAGE, TaskQuery
from batch_backend.model.states import Level, Stream
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import format_params
from batch_backend.model.views import Target, TaskRow
from batch_tui import formatting
from batch_tui.cli import grep, output
from batch_tui.cli.options import task_ranges

_JSON_KEYS = {"time", "stream", "level", "text"}


class _Printer:
    """A `_Printer` writes logs as JSON, as plain text in a pipe, or with a gutter on a terminal."""

    def __init__(self, as_json: bool, *, tagged: bool) -> None:
        self.plain = not as_json and not output.on_terminal()
        self.printed = False
        self.altered: tuple[TaskRow, int | None] | None = None
        """This is the first task, with its attempt, whose output held bytes that are not text."""
        self._as_json = as_json
        self._tagged = tagged
        self._is_mid_line = False
        self._next_heading: str | None = None
        self._colour = not os.environ.get("NO_COLOR")
        self._pieces: dict[Stream, list[LogLine]] = {}

    def heading(self, text: str) -> None:
        """Print a heading. In a pipe it goes to stderr, so that stdout holds only the tasks' output."""
        if not (self._as_json or self._tagged):
            click.secho(f"==> {text} <==", bold=True if self._colour else None, err=self.plain)

    def heading_if_needed(self, text: str) -> None:
        """Print a heading before the next line, unless another heading comes first."""
        self._next_heading = text

    def chunk(self, chunk: LogChunk, job: str, task: TaskRow) -> None:
        tag = grep.tag(job, task.index, task.params) if self._tagged else ""
        lines = self._whole_lines(chunk.lines)
        text = self._with_tags(chunk.text, tag) if tag else chunk.text
        text += "".join(self._format(line, task, chunk.attempt, tag) for line in lines)
        if chunk.altered and not self.altered:
            self.altered = (task, chunk.attempt)
        if text and self._next_heading:
            self.heading(self._next_heading)
            self._next_heading = None
        self.printed |= bool(text)
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    def _with_tags(self, text: str, tag: str) -> str:
        """Return plain text with the tag before each line. A huge line may go on from the last chunk."""
        if not text:
            return ""
        opening = "" if self._is_mid_line else tag
        self._is_mid_line = not text.endswith("\n")
        return opening + text[:-1].replace("\n", f"\n{tag}") + text[-1]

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

    def _format(self, line: LogLine, task: TaskRow, attempt: int | None, tag: str) -> str:
        if self._as_json:
            unclosed = line.model_dump_json(include=_JSON_KEYS).removesuffix("}")
            params = f',"params":{json.dumps(task.params)}' if tag else ""
            return f'{unclosed},"task":{task.index},"attempt":{attempt}{params}}}\n'
        glyph, colour = formatting.gutter(line)
        if not self._colour:
            return f"{glyph} {tag}{line.text}\n"
        if glyph != " ":
            glyph = click.style(glyph, fg=colour)
        tag = tag and click.style(tag, fg="cyan")
        return f"{glyph} {tag}{line.styled or line.text}\n"


def _tasks(client: Client, target: Target, where: Sequence[str], follow: bool) -> Iterator[TaskRow]:
    """Yield the target's tasks one by one. Runs of tasks that never ran are skipped, unless following."""
    ranges = format_ranges(task_ranges(target))
    if where:
        yield from client.tasks(target.job, TaskQuery(text=ranges, where=list(where), limit=MAX_PAGE))
        return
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
            printer.chunk(chunk, job, task)
        if query.attempt is not None:
            return
        attempt += 1


def _is_several(target: Target) -> bool:
    return (sum(map(len, task_ranges(target))) if target.tasks else target.task_count) > 1


def _print_logs(
    client: Client, printer: _Printer, target: Target, where: Sequence[str], query: ReadQuery
) -> None:
    """Print the logs of the target's tasks, one after another."""
    several = _is_several(target)
    found = False
    for task in _tasks(client, target, where, query.wait):
        if several and not query.wait and task.tries <= (query.attempt or 0):
            continue
        found = True
        if several:
            heading = f"{target.job}.{task.index} {format_params(task.params)}".rstrip()
            if query.level == Level.DEBUG:
                printer.heading(heading)
            else:  # most tasks may have no line of that level
                printer.heading_if_needed(heading)
        if query.wait:
            _follow(client, printer, target.job, task, query)
        else:
            for chunk in client.read_log(target.job, task.index, query):
                printer.chunk(chunk, target.job, task)
    if query.attempt is not None and not found:
        raise NotFound(f"no task of {target.job} has an attempt {query.attempt}; attempts count from 0")


def print_raw(client: Client, target: Target, where: Sequence[str], query: RawQuery) -> None:
    """Print the exact bytes of one stream of the target's tasks, one after another."""
    several = _is_several(target)
    gaps = []
    for task in _tasks(client, target, where, query.wait):
        if query.wait and not _await_attempt(client, target.job, task.index, query.attempt or 0):
            continue
        if several and not query.wait and task.tries <= (query.attempt or 0):
            continue
        for chunk in client.read_raw(target.job, task.index, query):
            sys.stdout.buffer.write(chunk.data)
            sys.stdout.buffer.flush()
            if chunk.missing:
                gaps.append(f"{chunk.missing:,} bytes of {target.job}.{task.index}")
    if gaps:
        raise BatchError(f"this is not the whole output: {gaps[0]} were cut, as its log was over log_cap.")


def _note_altered_bytes(client: Client, printer: _Printer, job: str, stream: str | None) -> None:
    if not printer.altered:
        return
    task, attempt = printer.altered
    if stream is None:
        query = ReadQuery(attempt=attempt, streams=[Stream.STDERR], plain=True)
        is_in_stderr = next(client.read_log(job, task.index, query)).altered
        stream = Stream.STDERR if is_in_stderr else Stream.STDOUT
    options = f" --stream {stream}" if stream == Stream.STDERR else ""
    if attempt is not None and attempt < task.tries - 1:
        options += f" --attempt {attempt}"
    if client.engine != "local":
        options += f" --on {client.engine}"
    suggested = f"`batch-tui logs {job}.{task.index} --raw{options}`"
    output.note(f"note: bytes that are not text were replaced. {suggested} prints {stream} exactly.")


def _explain_no_output(client: Client, target: Target, where: Sequence[str]) -> None:
    task = target.tasks[0][0] if target.tasks and not _is_several(target) else None
    if where:
        first = next(_tasks(client, target, where, follow=False), None)
        if first is None:
            output.note("No task matches.")
            return
        task = first.index
    why = client.why(target.job, task).text
    if task is not None or target.task_count == 1:
        query = ReadQuery(streams=[Stream.SYSTEM], level=Level.WARNING)
        if warnings := [
            line.text for chunk in client.read_log(target.job, task or 0, query) for line in chunk.lines
        ]:
            # The output may be lost, or lie elsewhere, so that it printed nothing cannot be said.
            output.note("\n".join([f"No output was found. {why}", *warnings]))
            return
    output.note(f"No output. {why}")


def print_text(
    client: Client,
    target: Target,
    where: Sequence[str],
    query: ReadQuery,
    *,
    as_json: bool,
    tagged: bool,
) -> None:
    """Print the logs of the target's tasks as lines of text, and explain it if they printed nothing."""
    printer = _Printer(as_json, tagged=tagged)
    _print_logs(client, printer, target, where, query.model_copy(update={"plain": printer.plain}))
    stream = query.streams[0] if len(query.streams) == 1 else None
    _note_altered_bytes(client, printer, target.job, stream)
    filtered = stream or query.tail == 0 or query.level != Level.DEBUG
    if not (printer.printed or filtered or as_json):
        _explain_no_output(client, target, where)
