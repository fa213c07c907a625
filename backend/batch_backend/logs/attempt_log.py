"""This module gives an attempt's output as judged lines, for any stretch of positions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Self

from batch_backend.logs import severity
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.marks import Marks
from batch_backend.logs.stream import Block, StreamFile
from batch_backend.logs.terminal import Cleaned, clean
from batch_backend.model.states import Level

if TYPE_CHECKING:  # the log worker starts sooner without pydantic
    from batch_backend.model.settings import SeverityRule

_UNJUDGED = severity.Judged(Level.INFO, False)
_LEAD_IN = 8192
"""A stretch may begin inside a traceback, so this many bytes before it are read for its start."""
_LINES_NEARBY = 2
_INDENTED = re.compile(rb"\n(?>\x1b\[[0-9;]*+m)*+(?:\[\w++\]: ?+)?[ \t\r\n]")
"""This matches the start of an indented or empty line, after any colour and any prefix such as `[rank0]:`."""


class JudgedLine(NamedTuple):
    """A `JudgedLine` is one line of output, cleaned and with its level. Lines sort by position."""

    position: int
    time: float
    stream: int
    cleaned: Cleaned
    judged: severity.Judged
    cut: bool
    """The line is very long, and goes on in the next."""


class _StreamLine(NamedTuple):
    """A `_StreamLine` is a judged line that has an offset, but no position or time yet."""

    offset: int
    cleaned: Cleaned
    judged: severity.Judged
    ended: bool
    """It ends in a line feed."""


def decode(raw: bytes) -> str:
    return raw.decode(errors="replace")


class AttemptLog(ExitStack):
    """An `AttemptLog` is a consistent snapshot of both streams. Use it in a `with`."""

    def __init__(self, paths: LogPaths, rules: "Sequence[SeverityRule]" = ()) -> None:
        super().__init__()
        self.paths = paths
        self.rules = rules

    def __enter__(self) -> Self:
        # Sizes first, then marks: every byte counted has its mark. The last mark then tells whether
        # more came in between, which would leave a hole in the order, so the files are opened again.
        self.streams = [StreamFile(self.paths, stream, self) for stream in (0, 1)]
        self.marks = Marks(self.paths, self)
        self.size = 0
        if self.marks:
            last = self.marks[len(self.marks) - 1]
            written = max(0, self.streams[last.stream].size - last.offsets[last.stream])
            self.size = last.position + written
            if any(file.size < offset for file, offset in zip(self.streams, last.offsets, strict=True)):
                self.streams = [StreamFile(self.paths, stream, self) for stream in (0, 1)]
        return self

    def next_output(self, position: int, streams: Sequence[int]) -> int:
        """Return the first position from here on at which one of the streams has anything, or the size."""
        if position >= self.size:
            return self.size
        offsets = self.marks.offsets_at(position)
        first = self.size
        for stream in streams:
            start = self.streams[stream].stored_from(offsets[stream])
            if start < self.streams[stream].size:
                first = min(first, self.marks.position_of(stream, start))
        return max(position, first)

    def last_output(self, position: int, streams: Sequence[int]) -> int:
        """Return the position just past the last thing that one of the streams has before here, or 0."""
        if position <= 0:
            return 0
        offsets = self.marks.offsets_at(position)
        last = 0
        for stream in streams:
            if stop := self.streams[stream].stored_until(offsets[stream]):
                last = max(last, self.marks.position_of(stream, stop - 1) + 1)
        return min(position, last)

    def blocks(self, stream: int, span: range) -> list[Block]:
        """Return the stream's lines that start within these positions, as bytes."""
        low, high = (self.marks.offsets_at(edge)[stream] for edge in (span.start, span.stop))
        return self.streams[stream].blocks(low, high)

    def lines(
        self, stream: int, block: Block, level: Level = Level.DEBUG, judge: bool = True
    ) -> list[JudgedLine]:
        """Return the block's lines of this level and above. Without `judge`, every line is INFO."""
        classifier = self._primed_classifier(stream, block.start) if judge else None
        if classifier and level.rank >= Level.WARNING.rank:
            found = _candidate_lines(block, classifier, self.rules)
        else:
            found = _every_line(block, classifier)
        kept = [line for line in found if line.judged.level.rank >= level.rank]
        places = self.marks.place(stream, [line.offset for line in kept])
        return [  # by position, as keywords would slow this loop over every line
            JudgedLine(position, time, stream, line.cleaned, line.judged, block.cut and not line.ended)
            for line, (position, time) in zip(kept, places, strict=True)
        ]

    def lead_in(self, stream: int, offset: int) -> bytes:
        """Return the lines before `offset` that can bear on how the line there is judged."""
        return b"\n".join([*self.streams[stream].lead_in(offset, _LEAD_IN), b""])

    def _primed_classifier(self, stream: int, offset: int) -> severity.Classifier:
        """Return a classifier that has been fed the lines just before `offset`."""
        classifier = severity.Classifier(self.rules)
        for _ in _candidate_lines(Block(0, self.lead_in(stream, offset)), classifier, self.rules):
            pass
        return classifier


def _judge(block: Block, at: int, classifier: severity.Classifier | None) -> tuple[_StreamLine, int]:
    """Return the line that starts `at` this index in the block, and the index of the next."""
    newline = block.data.find(b"\n", at)
    stop = newline if newline >= 0 else len(block.data)
    cleaned = clean(decode(block.data[at:stop]))
    judged = classifier.feed(cleaned.text) if classifier else _UNJUDGED
    return _StreamLine(block.start + at, cleaned, judged, newline >= 0), stop + 1


def _every_line(block: Block, classifier: severity.Classifier | None) -> Iterator[_StreamLine]:
    at = 0
    while at < len(block.data):
        line, at = _judge(block, at, classifier)
        yield line


def _candidate_lines(
    block: Block, classifier: severity.Classifier, rules: "Sequence[SeverityRule]"
) -> Iterator[_StreamLine]:
    """Judge only the lines that might be warnings or errors, and those that follow inside a traceback."""
    candidates = severity.candidates(block.data, rules)
    at = 0
    while at < len(block.data):
        if not classifier.in_block:
            at = next((start for start in candidates if start >= at), len(block.data))
        if at < len(block.data):
            line, at = _judge(block, at, classifier)
            yield line


def judge_lines_at(
    data: bytes, starts: Sequence[int], rules: "Sequence[SeverityRule]"
) -> Iterator[_StreamLine]:
    """Yield the lines that start at these rising indexes, each judged in the light of those before it."""
    classifier = severity.Classifier(rules)
    block = Block(0, data)
    at = 0
    for start in starts:
        if at < start:
            lead_in = _start_of_block(data, start, max(at, start - _LEAD_IN))
            if lead_in > at:
                classifier = severity.Classifier(rules)
            for _ in (
                _candidate_lines(Block(0, data[lead_in:start]), classifier, rules) if lead_in < start else ()
            ):
                pass
        line, at = _judge(block, start, classifier)
        yield line


def _start_of_block(data: bytes, start: int, floor: int) -> int:
    """Return the start of the earliest line, from `floor` on, that may open a block with the line at `start`.

    A traceback or the like has indented or empty lines. Where the last few have none, there is taken to be no
    block, which saves judging them.
    """
    nearby = start
    for _ in range(_LINES_NEARBY):
        nearby = data.rfind(b"\n", 0, max(0, nearby - 1)) + 1
    if not _INDENTED.search(data, max(0, nearby - 1), start + 1):
        return start
    return floor if floor == 0 else data.find(b"\n", floor - 1) + 1
