"""This module holds the base of the columns whose values are too many to keep in a list."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import overload


class LazyColumn(Sequence[str]):
    """A `LazyColumn` is one parameter's values, each of which is found only when it is asked for."""

    def __init__(self, length: int) -> None:
        self._rows = range(length)

    @abstractmethod
    def _value(self, row: int) -> str:
        """Return the value in a row that exists, counted from the start."""

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        if isinstance(row, slice):
            return [self._value(number) for number in self._rows[row]]
        return self._value(self._rows[row])
