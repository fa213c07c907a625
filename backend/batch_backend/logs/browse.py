"""This module does what a viewer asks of a log: show a window, read on, search and count.

Each call does a bounded amount of work, whatever the size of the log, and says how to go on.
"""

import codecs
import time
from collections.abc import Iterator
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
"""A log is read and counted in stretches of this many positions."""
_FIRST_STRETCH = 2**12
_SECONDS_PER_CALL = 0.1
_PRINTABLE = b"\t\n" + bytes(range(0x20, 0x7F))


class _Counts(NamedTuple):
    """This counts the lines of one stream in one stretch."""

    lines: int
    errors: int
    warnings: int
    worst: int
    """This is the rank of the worst line, counting those inside an error that began earlier."""


Index = dict[tuple[int, int], _Counts]
"""An index keeps counts between calls, by stream and stretch, for the stretches that will not change."""


class Window(NamedTuple):
    """A `Window` is the lines around a position."""

    lines: list[LogLine]
    at_start: bool
    at_end: bool
    scanning: bool
    """Time ran out before enough lines were found, so the caller should ask again."""


class Chunk(NamedTuple):
    """A `Chunk` is the next part of a log: as `lines`, or as `text` if plain text was asked for."""

    lines: list[LogLine]
    text: str
    cursor: tuple[int, int]
    """This is the position to go on from, for each stream."""
    more: bool
    altered: bool = False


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
    """A `Browser` answers one query about one log. The log is `live` if it may still grow."""

    def __init__(self, log: AttemptLog, query: LogQuery, index: Index, live: bool) -> None:
        self._log = log
        self._index = index
        self._live = live
        self._level = query.level
        self._streams = [number for number, stream in enumerate(OUTPUT) if stream in query.streams]
        self._deadline = time.monotonic() + _SECONDS_PER_CALL
        self.size = log.size

    def window(self, query: WindowQuery) -> Window:
        """Return the lines before and after the query's position, which by default is the end."""
        position = self.size if query.position is None else min(query.position, self.size)
        before, at_start = self._collect(position, query.before, backward=True)
        after, at_end = self._collect(position, query.after, backward=False)
        scanning = (len(before) < query.before and not at_start) or (len(after) < query.after and not at_end)
        lines = [_to_log_line(line, query.width) for line in before[::-1] + after]
        return Window(lines=lines, at_start=at_start, at_end=at_end, scanning=scanning)

    def _collect(self, position: int, count: int, backward: bool) -> tuple[list[JudgedLine], bool]:
        """Return up to `count` lines, nearest first, and whether there are none beyond them."""
        lines: list[JudgedLine] = []
        for span in self._spans(position, backward):
            if len(lines) > count or (self._level != Level.DEBUG and self._out_of_time()):
                return lines[:count], False
            found = self._lines(span, self._level)
            lines += reversed(found) if backward else found
        return lines[:count], len(lines) <= count

    def _start_of_tail(self, count: int) -> int:
        """Return the position of the `count`th line from the end."""
        position = self.size
        if not count:
            return position
        for span in self._spans(position, backward=True):
            for line in reversed(self._lines(span, self._level)):
                if not line.cut:
                    count -= 1
                if count < 0:
                    return position
                position = line.position
        return position

    def read(self, query: ReadQuery) -> Chunk:
        """Return the next lines, in order. A follower gets a line only once it has been ended."""
        first = 0 if query.cursor or query.tail is None else self._start_of_tail(query.tail)
        found, cursor, more = self._next_blocks(query.cursor or (first, first), self._live and query.wait)
        needs_levels = not query.plain or self._level != Level.DEBUG
        if not needs_levels and len(found) == 1:
            _, block = found[0]
            if _needs_no_cleaning(block):
                return Chunk(lines=[], text=block.data.decode(), cursor=cursor, more=more)
        lines = []
        for stream, block in found:
            lines += self._log.lines(stream, block, self._level, judge=needs_levels)
        lines.sort()
        altered = not all(_is_text(block.data) for _, block in found)
        if query.plain:
            text = "".join(line.cleaned.text if line.cut else f"{line.cleaned.text}\n" for line in lines)
            return Chunk(lines=[], text=text, cursor=cursor, more=more, altered=altered)
        return Chunk(
            lines=[_to_log_line(line) for line in lines], text="", cursor=cursor, more=more, altered=altered
        )

    def _next_blocks(
        self, cursor: tuple[int, int], following: bool
    ) -> tuple[list[tuple[int, Block]], tuple[int, int], bool]:
        """Return the next stretch's blocks with their streams, the new cursor, and whether there is more."""
        log = self._log
        front = max((cursor[stream] for stream in self._streams), default=0)
        stop = min(log.size, log.next_output(front, self._streams) + STRETCH)
        reached = list(cursor)
        found = []
        streams_in_mid_line = 0
        for stream in self._streams:
            start = log.next_output(cursor[stream], [stream])
            blocks = log.blocks(stream, range(start, stop)) if start < stop else []
            reached[stream] = max(stop, cursor[stream])
            if following and blocks and _unended(blocks[-1]):
                streams_in_mid_line += 1
                last = blocks[-1]
                whole = last.data.rfind(b"\n") + 1
                reached[stream] = log.marks.position_of(stream, last.start + whole)
                blocks[-1] = Block(last.start, last.data[:whole])
            found += [(stream, block) for block in blocks if block.data]
        more = stop < log.size and streams_in_mid_line < len(self._streams)
        return found, (reached[0], reached[1]), more

    def search(self, query: SearchQuery) -> Found:
        """Find the nearest line that has the text, in either case. With no text, find the nearest error."""
        backward = query.backward
        needle = query.text.lower() if query.text else None
        if query.position is None:
            start = self.size if backward else 0
        else:
            start = min(self.size, query.position if backward else query.position + 1)
        for span in self._spans(start, backward):
            if needle:
                lines = self._lines(span, self._level, needle)
                hits = [line for line in lines if needle in line.cleaned.text.lower()]
            else:
                hits = [line for line in self._lines(span, Level.ERROR) if not line.judged.continues]
            if hits:
                return Found(position=hits[-1 if backward else 0].position)
            if self._out_of_time():
                return Found(resume=span.start if backward else span.stop - 1)
        return Found()

    def summary(self) -> LogSummary:
        """Count each stream's lines, errors and warnings. If time runs out, the next call goes on."""
        tallies = {OUTPUT[stream]: Tally() for stream in self._streams}
        for stream in self._streams:
            lines = errors = warnings = position = 0
            made_progress = False
            while position < self.size:
                number = position // STRETCH
                counts = self._index.get((stream, number))
                if not counts:
                    if made_progress and self._out_of_time():
                        break
                    counts = self._count(stream, number)
                    made_progress = True
                lines += counts.lines
                errors += counts.errors
                warnings += counts.warnings
                position = (number + 1) * STRETCH
                if not counts.lines:
                    position = self._log.next_output(position, [stream])
            tallies[OUTPUT[stream]] = Tally(lines=lines, errors=errors, warnings=warnings)
            if position < self.size:
                return LogSummary(streams=tallies, complete=False)
        return LogSummary(streams=tallies, complete=True)

    def _count(self, stream: int, number: int) -> _Counts:
        """Count the stretch with this number, and add it to the index if it will not change."""
        span = range(number * STRETCH, min(self.size, (number + 1) * STRETCH))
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
        """Yield spans of positions outward from one: small at first, and skipping what is not shown."""
        log = self._log
        length = _FIRST_STRETCH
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
        """Return the span's lines of this level and above, skipping blocks that cannot contain `needle`."""
        lines = []
        for stream in self._streams:
            if level.rank > Level.INFO.rank:
                number = span.start // STRETCH
                counts = self._index.get((stream, number))
                if not counts and len(span) == STRETCH:
                    counts = self._count(stream, number)
                if counts and counts.worst < level.rank:
                    continue
            for block in self._log.blocks(stream, span):
                if needle is None or _may_contain(block.data, needle):
                    lines += self._log.lines(stream, block, level)
        return sorted(lines)


def _unended(block: Block) -> bool:
    """Return whether the block stops in a line that the task has not ended."""
    return not (block.cut or block.data.endswith(b"\n"))


def _needs_no_cleaning(block: Block) -> bool:
    return block.data.endswith(b"\n") and not block.data.translate(None, _PRINTABLE)


def _is_text(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(data, "strict", False)  # the last character may be on its way
    except UnicodeDecodeError:
        return False
    return b"\0" not in data


def _may_contain(data: bytes, needle: str) -> bool:
    text = decode(data).lower()
    if needle in text:
        return True
    if "\x1b" not in text:
        return False
    # Colour codes may sit in the middle of what is looked for.
    return any(needle in clean(line).text for line in text.split("\n") if "\x1b" in line)
