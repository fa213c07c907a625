"""This module reads a long list of values that is stored in chunks, without loading more than is used."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import overload

VALUES_PER_CHUNK = 1000
_CHUNKS_KEPT = 128


def chunks_of(values: Sequence[object]) -> Iterator[tuple[int, str]]:
    """Yield the number and the stored text of each chunk of the values."""
    for chunk, start in enumerate(range(0, len(values), VALUES_PER_CHUNK)):
        yield chunk, json.dumps(values[start : start + VALUES_PER_CHUNK])


class StoredColumn(Sequence[str]):
    """A `StoredColumn` is one parameter's values. Only the database's own thread may read it."""

    def __init__(self, length: int, read_chunk: Callable[[int], str]) -> None:
        self._rows = range(length)
        self._read_chunk = read_chunk
        self._chunk = lru_cache(maxsize=_CHUNKS_KEPT)(self._load_chunk)

    def _load_chunk(self, chunk: int) -> list[str]:
        values: list[str] = json.loads(self._read_chunk(chunk))
        return values

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        chunk_count = len(self._rows[::VALUES_PER_CHUNK])
        return chain.from_iterable(map(self._chunk, range(chunk_count)))

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        if isinstance(row, slice):
            return [self[number] for number in self._rows[row]]
        chunk, place = divmod(self._rows[row], VALUES_PER_CHUNK)
        return self._chunk(chunk)[place]
