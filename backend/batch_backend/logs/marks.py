"""This module converts between offsets and positions, by bisecting an attempt's marks file."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from batch_backend.logs.layout import MARK, LogPaths, Mark

_BATCH = 256


class Marks:
    """This is the sequence of `Mark`s that a marks file had when it was opened. They are read on demand."""

    def __init__(self, paths: LogPaths, cleanup: ExitStack) -> None:
        self._count = 0
        with suppress(FileNotFoundError):
            self._file = os.open(paths.marks, os.O_RDONLY)
            cleanup.callback(os.close, self._file)
            self._count = os.fstat(self._file).st_size // MARK.size

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Mark:
        return self._read(number, 1)[0]

    def _read(self, number: int, count: int) -> list[Mark]:
        data = os.pread(self._file, MARK.size * min(count, self._count - number), MARK.size * number)
        return list(map(Mark._make, MARK.iter_unpack(data)))

    def offsets_at(self, position: int) -> list[int]:
        """Return how long each stream was when this many bytes had been printed."""
        mark = self[max(0, bisect_right(self, position, key=lambda mark: mark.position) - 1)]
        offsets = list(mark.offsets)
        offsets[mark.stream] += position - mark.position
        return offsets

    def place(self, stream: int, offsets: Sequence[int]) -> Iterator[tuple[int, float]]:
        """Yield the position and the time of each of these offsets, which must rise."""
        marks: list[Mark] = []
        starts: list[int] = []
        for offset in offsets:
            if not starts or (offset >= starts[-1] and len(starts) == _BATCH):
                first = 0
                if self._count >= _BATCH:
                    first = bisect_right(self, offset, key=lambda mark: mark.offsets[stream]) - 1
                marks = self._read(max(0, first), _BATCH)
                starts = [mark.offsets[stream] for mark in marks]
            mark = marks[bisect_right(starts, offset) - 1]
            yield offset + mark.offsets[1 - stream], mark.time

    def position_of(self, stream: int, offset: int) -> int:
        position, _ = next(self.place(stream, [offset]))
        return position
