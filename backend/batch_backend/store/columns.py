"""This module reads a long list of values that is stored in chunks, without loading more than is used."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from batch_backend.model.lazy_column import LazyColumn

VALUES_PER_CHUNK = 1000
_CHUNKS_KEPT = 128


def chunks_of(values: Sequence[object]) -> Iterator[tuple[int, str]]:
    """Yield the number and the stored text of each chunk of the values."""
    for chunk, start in enumerate(range(0, len(values), VALUES_PER_CHUNK)):
        yield chunk, json.dumps(values[start : start + VALUES_PER_CHUNK])


class StoredColumn(LazyColumn):
    """A `StoredColumn` is one parameter's values. Only the database's own thread may read it."""

    def __init__(self, length: int, read_chunk: Callable[[int], str]) -> None:
        super().__init__(length)
        self._read_chunk = read_chunk
        self._chunk = lru_cache(maxsize=_CHUNKS_KEPT)(self._load_chunk)

    def _load_chunk(self, chunk: int) -> list[str]:
        values: list[str] = json.loads(self._read_chunk(chunk))
        return values

    def __iter__(self) -> Iterator[str]:
        chunk_count = len(self._rows[::VALUES_PER_CHUNK])
        return chain.from_iterable(map(self._chunk, range(chunk_count)))

    def _value(self, row: int) -> str:
        chunk, place = divmod(row, VALUES_PER_CHUNK)
        return self._chunk(chunk)[place]
