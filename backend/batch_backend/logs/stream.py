"""This module reads one stream of one attempt as bytes, by offset and in whole lines, with no index."""

import os
import re
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import NamedTuple

from batch_backend.logs.layout import LogPaths

PIECE = 2**20
"""A line with no end in sight is cut at multiples of this, so that no read is unbounded."""
_PEEK = 4096
"""The search for a line's end first reads this many bytes, as most lines are short."""
_LONGEST_DRAWING = 4096
"""A progress bar is taken to return to the start of its line at least once in this many bytes."""
_REDRAW = re.compile(rb"[^\n\r]*+\r++[^\n]")


class Block(NamedTuple):
    """A `Block` is some whole lines, from offset `start` of a stream."""

    start: int
    data: bytes
    cut: bool = False
    """The last line goes on in the next block."""


class _Segment(NamedTuple):
    """A `_Segment` is one open file, with the offsets of the stream that it holds."""

    start: int
    stop: int
    file: int


class StreamFile:
    """A `StreamFile` is a snapshot of one stream.

    It keeps its files open until `cleanup` ends, and ignores what is written or rotated away meanwhile.
    """

    def __init__(self, paths: LogPaths, stream: int, cleanup: ExitStack) -> None:
        self._segments: list[_Segment] = []
        self._drawn_over: dict[int, bool] = {}
        names = {0: paths.head(stream)}
        with suppress(FileNotFoundError):
            names |= {int(name): f"{paths.tail(stream)}/{name}" for name in os.listdir(paths.tail(stream))}
        for start in sorted(names):
            with suppress(FileNotFoundError):
                file = os.open(names[start], os.O_RDONLY)
                cleanup.callback(os.close, file)
                self._segments.append(_Segment(start, start + os.fstat(file).st_size, file))
        self.size = self._segments[-1].stop if self._segments else 0

    @property
    def gap(self) -> range:
        """Return the offsets that the log cap has removed."""
        for earlier, later in pairwise(self._segments):
            if earlier.stop < later.start:
                return range(earlier.stop, later.start)
        return range(0)

    def stored_from(self, offset: int) -> int:
        """Return the first offset from this one on with something to show. A gap shows at its start."""
        offset = self.gap.stop if offset in self.gap[1:] else offset
        while self._shows_nothing(offset // PIECE):
            offset = (offset // PIECE + 1) * PIECE
        return offset

    def stored_until(self, offset: int) -> int:
        """Return the offset just past the last thing to show before this one."""
        while self._shows_nothing((offset - 1) // PIECE):
            offset = (offset - 1) // PIECE * PIECE
        return self.gap.start + 1 if offset - 1 in self.gap else offset

    def _is_drawn_over(self, piece: int) -> bool:
        """Return whether the piece with this number lies inside one line, which is drawn anew just after it.

        That is what a progress bar looks like once it has run to megabytes.
        """
        if piece not in self._drawn_over:
            end = (piece + 1) * PIECE
            self._drawn_over[piece] = False
            if piece >= 0 and _REDRAW.match(self._read(end, end + _LONGEST_DRAWING)):
                data = self._read(end - PIECE, end)
                self._drawn_over[piece] = len(data) == PIECE and b"\n" not in data and b"\r" in data
        return self._drawn_over[piece]

    def _shows_nothing(self, piece: int) -> bool:
        """Return whether no line that is shown starts in the piece with this number."""
        return self.size > 2 * PIECE and self._is_drawn_over(piece) and self._is_drawn_over(piece - 1)

    def blocks(self, low: int, high: int) -> list[Block]:
        """Return the lines that start from `low` up to `high`, which are less than a `PIECE` apart."""
        gap = self.gap
        blocks = []
        for region in (range(gap.start), range(gap.stop, self.size)):
            if max(low, region.start) < min(high, region.stop):
                start = self._line_start(low, region)
                stop = self._line_start(high, region) if start < high else start
                data = self._read(start, stop)
                is_cut = bool(data) and stop < region.stop and not data.endswith(b"\n")
                if is_cut and self._is_drawn_over(stop // PIECE - 1):
                    data = data[: data.rfind(b"\n") + 1]
                    is_cut = False
                if data:
                    blocks.append(Block(start, data, cut=is_cut))
            if gap and region.stop == gap.start and low <= gap.start < high:
                notice = f"WARNING: {len(gap):,} bytes were cut here, as the log went over its cap\n"
                blocks.append(Block(gap.start, notice.encode()))
        return blocks

    def lead_in(self, offset: int, length: int) -> list[bytes]:
        """Return the whole lines in the `length` bytes before `offset`, which is the start of a line."""
        floor = self.gap.stop if offset >= self.gap.stop else 0
        lines = self._read(max(floor, offset - length), offset).split(b"\n")[:-1]
        return lines if offset - length <= floor else lines[1:]

    def exact_bytes(self, offset: int, length: int) -> tuple[int, bytes]:
        """Return the first offset from this one on that is stored, and some bytes from there."""
        start = self.gap.stop if offset in self.gap else offset
        stop = min(start + length, self.gap.start) if start < self.gap.start else start + length
        return start, self._read(start, stop)

    def last_bytes(self, length: int) -> bytes:
        return self._read(max(self.gap.stop, self.size - length), self.size)

    def _read(self, start: int, stop: int) -> bytes:
        parts = []
        for segment in self._segments:
            low = max(start, segment.start)
            high = min(stop, segment.stop)
            if low < high:
                parts.append(os.pread(segment.file, high - low, low - segment.start))
        return b"".join(parts)

    def _line_start(self, offset: int, region: range) -> int:
        """Return the first start of a line at or after `offset`.

        A line is cut at a multiple of `PIECE` if the whole piece before has no line feed. That depends only
        on the bytes, so readers agree on it whichever way they come.
        """
        if offset <= region.start or offset >= region.stop:
            return min(max(offset, region.start), region.stop)
        boundary = (offset - 4) // PIECE * PIECE + PIECE  # a cut may lie up to 3 bytes past one
        searched = offset - 1
        while True:
            for limit in (searched + _PEEK, boundary):
                data = self._read(searched, min(limit, boundary, region.stop))
                if (found := data.find(b"\n")) >= 0:
                    return searched + found + 1
                searched += len(data)
            if boundary >= region.stop or searched < boundary:
                return region.stop
            if boundary - PIECE >= region.start and b"\n" not in self._read(boundary - PIECE, boundary):
                cut = boundary + _continuation_bytes(self._read(boundary, boundary + 3))
                if cut >= offset:
                    return min(cut, region.stop)
            boundary += PIECE


def _continuation_bytes(data: bytes) -> int:
    """Return how far to move a cut so that it does not split a UTF-8 character."""
    return next((number for number, byte in enumerate(data) if byte & 0xC0 != 0x80), len(data))
