"""An attempt's output as judged lines, for any stretch of positions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self

from batch_backend.logs import severity
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.marks import Marks
from batch_backend.logs.stream import Block, StreamFile
from batch_backend.logs.terminal import Cleaned, clean
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level

_UNJUDGED = severity.Judged(Level.INFO, False)
_LEAD_IN = 8192
"""How far back to look for the start of a traceback that a stretch begins inside."""


class JudgedLine(NamedTuple):
    position: int
    time: float
    stream: int
    cleaned: Cleaned
    judged: severity.Judged
    cut: bool


class _StreamLine(NamedTuple):
    offset: int
    cleaned: Cleaned
    judged: severity.Judged
    ended: bool


def decode(raw: bytes) -> str:
    return raw.decode(errors="replace")


class AttemptLog(ExitStack):
    """A consistent snapshot of both streams. Use it in a `with`."""

    def __init__(self, paths: LogPaths, rules: Sequence[SeverityRule] = ()) -> None:
        super().__init__()
        self.paths, self.rules = paths, rules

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
        """The first position from here on at which one of the streams has anything."""
        if position >= self.size:
            return self.size
        offsets = self.marks.offsets_at(position)
        starts = ((it, self.streams[it].stored_from(offsets[it])) for it in streams)
        found = (self._position(it, start) for it, start in starts if start < self.streams[it].size)
        return max(position, min(self.size, *found, self.size))

    def last_output(self, position: int, streams: Sequence[int]) -> int:
        """The position just past the last thing that one of the streams has before here."""
        if position <= 0:
            return 0
        offsets = self.marks.offsets_at(position)
        stops = ((it, self.streams[it].stored_until(offsets[it])) for it in streams)
        return min(position, max((self._position(it, stop - 1) + 1 for it, stop in stops if stop), default=0))

    def _position(self, stream: int, offset: int) -> int:
        return next(self.marks.place(stream, [offset]))[0]

    def blocks(self, stream: int, span: range) -> list[Block]:
        low, high = (self.marks.offsets_at(edge)[stream] for edge in (span.start, span.stop))
        return self.streams[stream].blocks(low, high)

    def lines(
        self, stream: int, block: Block, level: Level = Level.DEBUG, judge: bool = True
    ) -> list[JudgedLine]:
        """The block's lines of this level and above. Unjudged, all are INFO."""
        classifier = self._primed_classifier(stream, block.start) if judge else None
        if classifier and level.rank >= Level.WARNING.rank:
            found = _candidate_lines(block, classifier, self.rules)
        else:
            found = _every_line(block, classifier)
        raws = [raw for raw in found if raw.judged.level.rank >= level.rank]
        places = self.marks.place(stream, [raw.offset for raw in raws])
        return [
            JudgedLine(position, time, stream, raw.cleaned, raw.judged, block.cut and not raw.ended)
            for raw, (position, time) in zip(raws, places, strict=True)
        ]

    def _primed_classifier(self, stream: int, offset: int) -> severity.Classifier:
        classifier = severity.Classifier(self.rules)
        lead_in = b"\n".join([*self.streams[stream].lead_in(offset, _LEAD_IN), b""])
        for _ in _candidate_lines(Block(0, lead_in), classifier, self.rules):
            pass
        return classifier


def _judge(block: Block, at: int, classifier: severity.Classifier | None) -> tuple[_StreamLine, int]:
    newline = block.data.find(b"\n", at)
    stop = newline if newline >= 0 else len(block.data)
    cleaned = clean(decode(block.data[at:stop]))
    judged = classifier.feed(cleaned.text) if classifier else _UNJUDGED
    return _StreamLine(block.start + at, cleaned, judged, newline >= 0), stop + 1


def _every_line(block: Block, classifier: severity.Classifier | None) -> Iterator[_StreamLine]:
    at = 0
    while at < len(block.data):
        raw, at = _judge(block, at, classifier)
        yield raw


def _candidate_lines(
    block: Block, classifier: severity.Classifier, rules: Sequence[SeverityRule]
) -> Iterator[_StreamLine]:
    """Judge only the lines that might be warnings or errors, and those that follow inside a traceback."""
    candidates, at = severity.candidates(block.data, rules), 0
    while at < len(block.data):
        if not classifier.in_block:
            at = next((start for start in candidates if start >= at), len(block.data))
        if at < len(block.data):
            raw, at = _judge(block, at, classifier)
            yield raw
