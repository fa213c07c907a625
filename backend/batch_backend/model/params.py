"""This module defines a job's parameters: the values that set each of its tasks apart.

A job has a task for each combination of its *axes*, and the last axis varies fastest. Only the axes are
stored, so a task's values, and the tasks that have a value, are worked out by arithmetic.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from batch_backend.model.base import Request, suggest
from batch_backend.model.errors import BadInput
from batch_backend.model.lazy_column import LazyColumn
from batch_backend.model.limits import MAX_TASKS
from batch_backend.model.placeholders import ITEM_NAME, variable_suffix
from batch_backend.model.text import clip, one_line

_MAX_NAME_LENGTH = 100


def check_name(name: str) -> str:
    """Return the text if it can name a parameter, and raise `ValueError` if not."""
    if not name.strip() or not name.isprintable() or len(name) > _MAX_NAME_LENGTH or re.search("[{}=]", name):
        raise ValueError(
            f"'{clip(one_line(name), 40)}' cannot name a parameter; "
            f"use 1 to {_MAX_NAME_LENGTH} printable characters, without braces or '='"
        )
    return name


class Numbers(Request):
    """`Numbers` are evenly spaced whole numbers, as `1..10` gives. They are not stored one by one."""

    first: Annotated[int, Field(gt=-(10**18), lt=10**18)]
    step: Annotated[int, Field(gt=-(10**18), lt=10**18)] = 1
    width: Annotated[int, Field(ge=0, le=20)] = 0
    """Each number is padded with zeros to this many characters."""


class Axis(Request):
    """An `Axis` is one source of a job's parameters: a list of values, or a table with a row for each.

    Unless it has `numbers`, its values are in `Submission.param_values`.
    """

    names: list[Annotated[str, AfterValidator(check_name)]]
    """The parameters that vary together. It is empty for the tasks of an earlier job that has none."""
    count: Annotated[int, Field(ge=1, le=MAX_TASKS)]
    numbers: Numbers | None = None
    is_item: bool = False
    """Whether it holds the lines of `--each`, whose placeholder is `{}`."""
    inherited: bool = False
    """Whether it came from the job of `JobSpec.after_each`.

    In a new submission, any such axis only marks the place at which the daemon puts that job's axes.
    """

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.numbers and (len(self.names) != 1 or not self.numbers.step):
            raise ValueError("a range of numbers has one name, and a step other than 0")
        if self.is_item and self.names != [ITEM_NAME]:
            raise ValueError(f"the lines of --each are the parameter '{ITEM_NAME}'")
        return self


def check_axes(axes: Sequence[Axis]) -> None:
    """Raise `ValueError` if two parameters have one name, or would have one variable."""
    by_variable: dict[str, str] = {}
    for name in (name for axis in axes for name in axis.names):
        variable = variable_suffix(name)
        if by_variable.get(variable) == name:
            raise ValueError(f"the parameter '{name}' is given twice")
        if variable in by_variable:
            raise ValueError(
                f"the parameters '{by_variable[variable]}' and '{name}' would share the variable "
                f"BATCH_PARAM_{variable}; rename one"
            )
        by_variable[variable] = name


def combinations(axes: Iterable[Axis]) -> int:
    return math.prod(axis.count for axis in axes)


class _NumberColumn(LazyColumn):
    """This is the values of an axis that has `numbers`."""

    def __init__(self, numbers: Numbers, count: int) -> None:
        super().__init__(count)
        self._range = range(numbers.first, numbers.first + count * numbers.step, numbers.step)
        self._width = numbers.width

    def _value(self, row: int) -> str:
        return str(self._range[row]).zfill(self._width)

    def rows_with(self, values: set[str]) -> list[int]:
        numbers = {int(value) for value in values if re.fullmatch(r"-?[0-9]{1,20}", value)}
        return sorted(self._range.index(number) for number in numbers if number in self._range)


class Matches:
    """`Matches` are the tasks that a selection picks, in order. They are counted without being listed."""

    def __init__(self, counts: Sequence[int], rows: Sequence[Sequence[int]]) -> None:
        """Take the number of rows of each axis, and the sorted rows of each that were picked."""
        self._counts = counts
        self._rows = rows

    def __len__(self) -> int:
        return math.prod(len(rows) for rows in self._rows)

    def __contains__(self, task: int) -> bool:
        return self.count_below(task + 1) > self.count_below(task)

    def __iter__(self) -> Iterator[int]:
        return (task for span in self.ranges() for task in span)

    def nth(self, position: int) -> int:
        """Return the task at this position among the matches, counting from 0."""
        task = 0
        stride = 1
        for count, rows in zip(reversed(self._counts), reversed(self._rows), strict=True):
            position, place = divmod(position, len(rows))
            task += rows[place] * stride
            stride *= count
        return task

    def count_below(self, task: int) -> int:
        """Return how many matches have a lower index than this task."""
        stride = math.prod(self._counts)
        matches_per_row = len(self)
        if task >= stride or not matches_per_row:
            return matches_per_row
        below = 0
        for count, rows in zip(self._counts, self._rows, strict=True):
            stride //= count
            matches_per_row //= len(rows)
            row, task = divmod(task, stride)
            place = bisect_left(rows, row)
            below += place * matches_per_row
            if place == len(rows) or rows[place] != row:
                break
        return below

    def ranges(self) -> Iterator[range]:
        """Yield the matches as sorted ranges of neighbours."""
        # The last axes, if nothing is picked from them, make blocks of matching neighbours.
        block = 1
        for count, rows in zip(reversed(self._counts), reversed(self._rows), strict=True):
            if len(rows) < count:
                break
            block *= count
        span = range(0)
        for position in range(0, len(self), block):
            first = self.nth(position)
            if span and span.stop != first:
                yield span
                span = range(0)
            span = range(span.start if span else first, first + block)
        if span:
            yield span


class TaskParams:
    """`TaskParams` gives the parameters of each task of one job. It is false if the job has none."""

    def __init__(self, axes: Sequence[Axis], values: Mapping[str, Sequence[str]]) -> None:
        """Take the axes, and the values of each name that is not a range. Those may be read lazily."""
        self.axes = list(axes)
        self.names = [name for axis in axes for name in axis.names]
        self.task_count = combinations(axes)
        self._columns = dict(values)
        for axis in axes:
            if axis.numbers:
                self._columns[axis.names[0]] = _NumberColumn(axis.numbers, axis.count)

    @classmethod
    def of_items(cls, items: Sequence[str]) -> Self:
        """Return the parameters of a job whose only source is `--each`."""
        return cls([Axis(names=[ITEM_NAME], count=len(items), is_item=True)], {ITEM_NAME: items})

    def __bool__(self) -> bool:
        return bool(self.names)

    def column(self, name: str) -> Sequence[str]:
        """Return a parameter's value in each row of its axis."""
        return self._columns[name]

    def rows_of(self, task: int) -> list[int]:
        """Return the row of each axis that makes up this task."""
        rows = []
        for axis in reversed(self.axes):
            task, row = divmod(task, axis.count)
            rows.append(row)
        return rows[::-1]

    def stride(self, position: int) -> int:
        """Return how many neighbouring tasks share a row of the axis at this position."""
        return combinations(self.axes[position + 1 :])

    def of(self, task: int) -> dict[str, str]:
        """Return the task's value of each parameter."""
        rows = zip(self.axes, self.rows_of(task), strict=True)
        return {name: self._columns[name][row] for axis, row in rows for name in axis.names}

    def select(self, where: Iterable[str]) -> Matches:
        """Return the tasks that meet the conditions, each of which is `NAME=VALUE`.

        A task must meet those of every name. Of several for one name, any will do. A value may be given as
        it is or as it is shown, with escapes, and a number of a range with or without its zeros.
        """
        wanted: dict[str, set[str]] = {}
        for condition in where:
            name, equals, value = condition.partition("=")
            if not equals:
                raise BadInput(f"'{one_line(condition)}' picks no tasks; write it as NAME=VALUE")
            wanted.setdefault(self.check_known(name), set()).add(value)
        picked: list[Sequence[int]] = []
        for axis in self.axes:
            found = [set(self._rows_with(name, wanted[name])) for name in axis.names if name in wanted]
            picked.append(sorted(set.intersection(*found)) if found else range(axis.count))
        return Matches([axis.count for axis in self.axes], picked)

    def check_known(self, name: str) -> str:
        """Return the name, or raise `BadInput` if the job has no such parameter."""
        if name in self.names:
            return name
        shown = clip(one_line(name), 80)
        known = f" Its parameters are {', '.join(self.names)}." if self.names else " It has none."
        raise BadInput(f"the job has no parameter '{shown}'.{suggest(shown, self.names) or known}")

    def _rows_with(self, name: str, values: set[str]) -> list[int]:
        column = self._columns[name]
        if isinstance(column, _NumberColumn):
            return column.rows_with(values)
        if any("\\" in value for value in values):
            return [row for row, value in enumerate(column) if value in values or one_line(value) in values]
        return [row for row, value in enumerate(column) if value in values]
