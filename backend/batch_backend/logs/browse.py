"""What a viewer does with a log: show a window, read on, search, count.

Each call does a bounded amount of work, whatever the size of the log, and says how to go on.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from batch_backend.logs.attempt_log import AttemptLog, JudgedLine, decode
from batch_backend.logs.stream import Block
from batch_backend.logs.terminal import clean
from batch_backend.model.logs import (
    OUTPUT,
    Found,
    LogLine,
    LogQuery,
    LogSummary,
    ReadQuery,
    SearchQuery,
    Tally,
    WindowQuery,
)
from batch_backend.model.states import Level

STRETCH = 2**18
_FIRST_STRETCH = 2**12
_SECONDS_PER_CALL = 0.1
_PRINTABLE = b"\t\n" + bytes(range(0x20, 0x7F))


class _Counts(NamedTuple):
    lines: int
    errors: int
    warnings: int
    worst: int
    """The rank of the worst line, counting those inside an error that began earlier."""


Index = dict[tuple[int, int], _Counts]
"""Counts by stream and stretch, for the stretches that will not change. Kept between calls."""


class Window(NamedTuple):
    lines: list[LogLine]
    at_start: bool
    at_end: bool
    scanning: bool


class Chunk(NamedTuple):
    lines: list[LogLine]
    text: str
    cursor: tuple[int, int]
    more: bool


def _to_log_line(line: JudgedLine, width: int | None = None) -> LogLine:
    text, styled = line.cleaned
    if width is not None and len(text) > width:
        text, styled = f"{text[:width]}… {len(text) - width:,} more characters", None
    return LogLine(
        time=datetime.fromtimestamp(line.time, UTC),
        stream=OUTPUT[line.stream],
        level=line.judged.level,
        text=text,
        styled=styled,
        position=line.position,
        continues=line.judged.continues,
        cut=line.cut,
    )


class Browser:
    def __init__(self, log: AttemptLog, query: LogQuery, index: Index, live: bool) -> None:
        self._log, self._index, self._live, self._level = log, index, live, query.level
        self._streams = [number for number, stream in enumerate(OUTPUT) if stream in query.streams]
        self._deadline = time.monotonic() + _SECONDS_PER_CALL
        self.size = log.size

    def window(self, query: WindowQuery) -> Window:
        position = min(self._log.size, self._log.size if query.position is None else query.position)
        before, at_start = self._collect(position, query.before, backward=True)
        after, at_end = self._collect(position, query.after, backward=False)
        scanning = (len(before) < query.before and not at_start) or (len(after) < query.after and not at_end)
        return Window(
            [_to_log_line(line, query.width) for line in before[::-1] + after], at_start, at_end, scanning
        )

    def _collect(self, position: int, count: int, backward: bool) -> tuple[list[JudgedLine], bool]:
        """Up to `count` lines, nearest first, and whether there are none beyond them."""
        lines: list[JudgedLine] = []
        for span in self._spans(position, backward):
            if len(lines) > count or (self._level != Level.DEBUG and self._out_of_time()):
                return lines[:count], False
            lines += self._lines(span, self._level)[:: -1 if backward else 1]
        return lines[:count], len(lines) <= count

    def _start_of_tail(self, count: int) -> int:
        """The position of the `count`th line from the end."""
        position = self._log.size
        for span in self._spans(position, backward=True) if count else ():
            for line in reversed(self._lines(span, self._level)):
                count -= not line.cut
                if count < 0:
                    return position
                position = line.position
        return position

    def read(self, query: ReadQuery) -> Chunk:
        """The next lines, in order. A follower is left to get a line that is still being written later."""
        first = 0 if query.cursor or query.tail is None else self._start_of_tail(query.tail)
        cursor, plain = query.cursor or (first, first), query.plain
        log, reached = self._log, list(cursor)
        front = max((cursor[stream] for stream in self._streams), default=0)
        stop = min(log.size, log.next_output(front, self._streams) + STRETCH)
        found: list[tuple[int, Block]] = []
        following, exhausted = self._live and query.wait, 0
        for stream in self._streams:
            start = log.next_output(cursor[stream], [stream])
            blocks = log.blocks(stream, range(start, stop)) if start < stop else []
            reached[stream] = max(stop, cursor[stream])
            if following and blocks and _unended(last := blocks[-1]):
                exhausted += 1
                whole = last.data.rfind(b"\n") + 1
                reached[stream] = next(log.marks.place(stream, [last.start + whole]))[0]
                blocks[-1] = Block(last.start, last.data[:whole])
            found += [(stream, block) for block in blocks if block.data]
        cursor, more = (reached[0], reached[1]), stop < log.size and exhausted < len(self._streams)
        if (
            plain
            and self._level == Level.DEBUG
            and len(found) == 1
            and _needs_no_cleaning(block := found[0][1])
        ):
            return Chunk([], block.data.decode(), cursor, more)
        judge = not plain or self._level != Level.DEBUG
        lines = sorted(
            line for stream, block in found for line in log.lines(stream, block, self._level, judge)
        )
        if plain:
            return Chunk(
                [], "".join(line.cleaned.text + "\n" * (not line.cut) for line in lines), cursor, more
            )
        return Chunk([_to_log_line(line) for line in lines], "", cursor, more)

    def search(self, query: SearchQuery) -> Found:
        backward, needle = query.backward, query.text.lower() if query.text else None
        start = self._log.size if backward else 0
        if query.position is not None:
            start = min(self._log.size, query.position + (not backward))
        for span in self._spans(start, backward):
            if needle:
                hits = [
                    line
                    for line in self._lines(span, self._level, needle)
                    if needle in line.cleaned.text.lower()
                ]
            else:
                hits = [line for line in self._lines(span, Level.ERROR) if not line.judged.continues]
            if hits:
                return Found(position=hits[-1 if backward else 0].position)
            if self._out_of_time():
                return Found(resume=span.start if backward else span.stop - 1)
        return Found()

    def summary(self) -> LogSummary:
        tallies = {OUTPUT[stream]: Tally() for stream in self._streams}
        for stream in self._streams:
            lines = errors = warnings = position = 0
            fresh = False
            while position < self._log.size:
                number = position // STRETCH
                position = (number + 1) * STRETCH
                if not (counts := self._index.get((stream, number))):
                    if fresh and self._out_of_time():
                        tallies[OUTPUT[stream]] = Tally(lines=lines, errors=errors, warnings=warnings)
                        return LogSummary(streams=tallies, complete=False)
                    counts, fresh = self._count(stream, number), True
                lines, errors, warnings = (
                    lines + counts.lines,
                    errors + counts.errors,
                    warnings + counts.warnings,
                )
                if not counts.lines:
                    position = self._log.next_output(position, [stream])
            tallies[OUTPUT[stream]] = Tally(lines=lines, errors=errors, warnings=warnings)
        return LogSummary(streams=tallies, complete=True)

    def _count(self, stream: int, number: int) -> _Counts:
        span = range(number * STRETCH, min(self._log.size, (number + 1) * STRETCH))
        blocks = self._log.blocks(stream, span)
        judged = [line.judged for block in blocks for line in self._log.lines(stream, block, Level.WARNING)]
        firsts = [level for level, continues in judged if not continues]
        unended = sum(map(_unended, blocks))
        counts = _Counts(
            lines=sum(block.data.count(b"\n") for block in blocks) + unended,
            errors=firsts.count(Level.ERROR),
            warnings=firsts.count(Level.WARNING),
            worst=max((level.rank for level, _ in judged), default=Level.INFO.rank),
        )
        if not self._live or (len(span) == STRETCH and not unended):
            self._index[stream, number] = counts
        return counts

    def _out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def _spans(self, position: int, backward: bool) -> Iterator[range]:
        """Stretches of positions outward from one: small at first, and leaping over what is not shown."""
        log, length = self._log, _FIRST_STRETCH
        if backward:
            while (stop := log.last_output(position, self._streams)) > 0:
                position = max(stop - length, (stop - 1) // STRETCH * STRETCH)
                yield range(position, stop)
                length = min(2 * length, STRETCH)
        else:
            while (start := log.next_output(position, self._streams)) < log.size:
                position = min(start + length, (start // STRETCH + 1) * STRETCH, log.size)
                yield range(start, position)
                length = min(2 * length, STRETCH)

    def _lines(self, span: range, level: Level, needle: str | None = None) -> list[JudgedLine]:
        lines = []
        for stream in self._streams:
            if level.rank > Level.INFO.rank:
                key = stream, span.start // STRETCH
                counts = self._index.get(key) or (self._count(*key) if len(span) == STRETCH else None)
                if counts and counts.worst < level.rank:
                    continue
            for block in self._log.blocks(stream, span):
                if needle is None or _may_contain(block.data, needle):
                    lines += self._log.lines(stream, block, level)
        return sorted(lines)


def _unended(block: Block) -> bool:
    return not (block.cut or block.data.endswith(b"\n"))


def _needs_no_cleaning(block: Block) -> bool:
    return block.data.endswith(b"\n") and not block.data.translate(None, _PRINTABLE)


def _may_contain(data: bytes, needle: str) -> bool:
    text = decode(data).lower()
    if needle in text:
        return True
    # Colour codes may sit in the middle of what is looked for.
    styled: Sequence[str] = [line for line in text.split("\n") if "\x1b" in line] if "\x1b" in text else ()
    return any(needle in clean(line).text for line in styled)
