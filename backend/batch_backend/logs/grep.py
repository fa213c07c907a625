"""This module finds the lines that match a pattern, in the logs of many attempts. It runs in the log worker.

A pattern is matched against a line as it is shown: without colour codes, and as its last redraw left it.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import compress, count
from typing import TYPE_CHECKING, NamedTuple

from batch_backend.logs import bulk
from batch_backend.logs.attempt_log import AttemptLog, decode, judge_lines_at
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.marks import Marks
from batch_backend.logs.stream import Block
from batch_backend.logs.terminal import clean
from batch_backend.logs.worker import made_progress
from batch_backend.model.states import Level

if TYPE_CHECKING:
    from batch_backend.model.settings import SeverityRule

_SECONDS_PER_CALL = 0.5
_STRETCH = 2**19
_MAX_CHARACTERS = 2**22
"""A reply ends when its lines come to this many."""
_NOT_CONTROLS = b"\t\n" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))
_COLOUR = re.compile(rb"\x1b\[[0-9;:]*+m")
_SEES_PAST_A_LINE = re.compile(r"\\[AZsDWnx0-9uUN]|\[\^|\(\?(?!:|P<|i\))|[*+?}]\+|[\x00-\x1f]")
"""A pattern with none of this can be looked for in many lines at once, which is quicker."""
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9 _=:,;/<>@#%&!~'\"|-]*")
"""Such a pattern is only words with bars between them, which bytes' own `find` rules out sooner still."""


class Search(NamedTuple):
    """A `Search` is what is looked for."""

    pattern: str
    flags: int
    streams: list[int]
    level: Level
    rules: "Sequence[SeverityRule]"


Hit = tuple[int, float, int, str, str, str | None, bool, bool]
"""This is a matching line's position, time, stream, level, text, styled text, `continues` and `cut`."""


class Progress(NamedTuple):
    """A `Progress` is what one call found, and where it stopped. A log is known by its number."""

    hits: list[tuple[int, Hit]]
    log: int
    position: int
    capped: list[int]


class _Searcher:
    """A `_Searcher` looks for one pattern."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._in_line = re.compile(search.pattern, search.flags).search
        self._in_lines = None
        if not _SEES_PAST_A_LINE.search(search.pattern):
            self._in_lines = re.compile(search.pattern, search.flags | re.MULTILINE).search
        self._words = search.pattern.encode().split(b"|") if _PLAIN_WORDS.fullmatch(search.pattern) else []

    def _lacks_the_words(self, data: bytes) -> bool:
        if not self._words:
            return False
        if not self._search.flags & re.IGNORECASE:
            return not any(word in data for word in self._words)
        lowered = data.lower()
        return not any(word.lower() in lowered for word in self._words)

    def starts(self, data: bytes) -> list[int]:
        """Return where each matching line starts."""
        plain = data
        needs_cleaning = False
        if data.translate(None, _NOT_CONTROLS):
            plain = _COLOUR.sub(b"", data).replace(b"\r\n", b"\n")
            needs_cleaning = bool(plain.translate(None, _NOT_CONTROLS))
        if not needs_cleaning and self._lacks_the_words(plain):
            return []
        text = decode(plain.removesuffix(b"\n"))
        if needs_cleaning:
            text = "\n".join(line if line.isprintable() else clean(line).text for line in text.split("\n"))
        if self._in_lines and plain is data and text.isascii():
            return list(self._starts_in_ascii(text))
        if self._in_lines and not self._in_lines(text):
            return []
        numbers = list(compress(count(), map(self._in_line, text.split("\n"))))
        return list(_line_starts(data, numbers)) if numbers else []

    def _starts_in_ascii(self, text: str) -> Iterator[int]:
        assert self._in_lines
        start = 0
        while start <= len(text) and (match := self._in_lines(text, start)):
            start = text.rfind("\n", 0, match.start()) + 1
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            if match.end() <= end or self._in_line(text[start:end]):
                yield start
            start = end + 1

    def hits(
        self, stream: int, block: Block, starts: list[int], lead_in: bytes, marks: Marks
    ) -> Iterator[Hit]:
        """Yield the lines at these starts that are of the level. `lead_in` is the lines before the block."""
        search = self._search
        data = lead_in + block.data
        judged = judge_lines_at(data, [len(lead_in) + start for start in starts], search.rules)
        places = marks.place(stream, [block.start + start for start in starts])
        for (position, when), line in zip(places, judged, strict=True):
            level, continues = line.judged
            if level.rank >= search.level.rank:
                text, styled = line.cleaned
                yield (
                    position,
                    when,
                    stream,
                    level.value,
                    text,
                    styled,
                    continues,
                    block.cut and not line.ended,
                )

    def in_small(self, stem: str, contents: list[tuple[int, bytes]]) -> list[Hit]:
        found = [(stream, data, starts) for stream, data in contents if (starts := self.starts(data))]
        if not found:
            return []
        hits: list[Hit] = []
        with ExitStack() as cleanup:
            marks = Marks(LogPaths(stem), cleanup)
            for stream, data, starts in found if marks else []:
                hits += self.hits(stream, Block(0, data), starts, b"", marks)
        return sorted(hits)

    def in_stretch(self, log: AttemptLog, span: range) -> list[Hit]:
        hits: list[Hit] = []
        for stream in self._search.streams:
            for block in log.blocks(stream, span):
                if bulk.is_output(log.streams[stream], block) and (starts := self.starts(block.data)):
                    hits += self.hits(stream, block, starts, log.lead_in(stream, block.start), log.marks)
        return sorted(hits)


def _line_starts(data: bytes, numbers: list[int]) -> Iterator[int]:
    lines = data.split(b"\n", numbers[-1])
    start = previous = 0
    for number in numbers:
        start += sum(map(len, lines[previous:number])) + number - previous
        previous = number
        yield start


def grep(stems: Sequence[str], position: int, search: Search, limit: int) -> Progress:
    """Search the logs in order, the first from `position` on, until there are `limit` hits or time is up."""
    deadline = time.monotonic() + _SECONDS_PER_CALL
    searcher = _Searcher(search)
    logs = bulk.SmallLogs(stems)
    found: list[tuple[int, Hit]] = []
    capped: list[int] = []
    characters = 0

    def take(number: int, hits: list[Hit]) -> int | None:
        """Keep the hits that there is room for, and return the position of the first that is left over."""
        nonlocal characters
        for hit in hits:
            if len(found) >= limit or characters > _MAX_CHARACTERS:
                return hit[0]
            found.append((number, hit))
            characters += len(hit[4])
        return None

    for number, stem in enumerate(stems):
        contents = [(stream, logs.read(stem, stream)) for stream in search.streams]
        if not position and all(data is not None for _, data in contents):
            hits = searcher.in_small(stem, [(stream, data) for stream, data in contents if data])
            if hits and (left_over := take(number, hits)) is not None:
                return Progress(found, number, left_over, capped)
        else:
            with AttemptLog(LogPaths(stem)) as log:
                if not position and any(log.streams[stream].gap for stream in search.streams):
                    capped.append(number)
                while (start := log.next_output(position, search.streams)) < log.size:
                    position = min(start + _STRETCH, log.size)
                    left_over = take(number, searcher.in_stretch(log, range(start, position)))
                    if left_over is not None or time.monotonic() > deadline:
                        return Progress(found, number, position if left_over is None else left_over, capped)
                    made_progress()
            position = 0
        if time.monotonic() > deadline:
            return Progress(found, number + 1, 0, capped)
    return Progress(found, len(stems), 0, capped)
