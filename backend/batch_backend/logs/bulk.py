"""This module reads the logs of thousands of attempts in a row, with few system calls for each."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from batch_backend.logs.layout import STREAMS
from batch_backend.logs.stream import Block, StreamFile
from batch_backend.logs.worker import made_progress

SMALL = 2**17
"""A stream of fewer bytes than this is read whole."""
_LIST_FOLDER_FROM = 100
"""For so many logs in one folder, to list it costs less than to look for files that are not there."""
_FIRST_STEP = 2**14
_LONGEST_STEP = 2**19

ESCAPE = r"\x1b\[[0-?]*+[ -/]*+[@-~]"
"""This pattern matches a control sequence, such as one that sets the colour."""
_ESCAPES = re.compile(ESCAPE.encode())


def without_escapes(data: bytes) -> bytes:
    return _ESCAPES.sub(b"", data) if b"\x1b" in data else data


class SmallLogs:
    """`SmallLogs` reads whole streams of the attempts with these stems, which is all that most need."""

    def __init__(self, stems: Sequence[str]) -> None:
        self._logs_in_folder = Counter(stem.rpartition("/")[0] for stem in stems)
        self._listings: dict[str, set[str]] = {}

    def _exists(self, folder: str, name: str) -> bool:
        if folder not in self._listings:
            if self._logs_in_folder[folder] < _LIST_FOLDER_FROM:
                return os.access(f"{folder}/{name}", os.F_OK)
            try:
                self._listings[folder] = set(os.listdir(folder))
            except FileNotFoundError:
                self._listings[folder] = set()
        return name in self._listings[folder]

    def read(self, stem: str, stream: int) -> bytes | None:
        """Return all of a stream, or None if it is large or capped, and so needs a `StreamFile`."""
        folder, _, attempt = stem.rpartition("/")
        name = f"{attempt}.{STREAMS[stream]}"
        if not self._exists(folder, name):
            return b""
        if self._exists(folder, f"{name}.tail"):
            return None
        try:
            file = os.open(f"{folder}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            data = os.read(file, SMALL)
        finally:
            os.close(file)
        return data if len(data) < SMALL else None


def is_output(file: StreamFile, block: Block) -> bool:
    """Return whether the task printed the block, which may instead be our notice that the log was capped."""
    return block.start not in file.gap


def blocks_forward(file: StreamFile, low: int) -> Iterator[Block]:
    """Yield the output's lines that start from `low` on."""
    while (low := file.stored_from(low)) < file.size:
        yield from (block for block in file.blocks(low, low + _LONGEST_STEP) if is_output(file, block))
        low += _LONGEST_STEP
        made_progress()


def blocks_backward(file: StreamFile, low: int) -> Iterator[Block]:
    """Yield the same lines as `blocks_forward`, the last block first. The first ones are short."""
    high = file.size
    step = _FIRST_STEP
    while (high := file.stored_until(high)) > low:
        blocks = file.blocks(max(low, high - step), high)
        yield from (block for block in reversed(blocks) if is_output(file, block))
        high -= step
        step = min(2 * step, _LONGEST_STEP)
        made_progress()


def end_of_whole_lines(block: Block) -> int:
    """Return the offset from which a stream that ends with this block must be read again, if it grows."""
    return block.start + (len(block.data) if block.cut else block.data.rfind(b"\n") + 1)
