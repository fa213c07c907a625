"""This module presents any kind of input as parameters, and picks tasks by them, alike for every engine."""

import shlex
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from batch_backend.formats.htcondor.queues import split_row
from batch_backend.model.htcondor import Queue
from batch_backend.model.inputs import TaskInput
from batch_backend.model.lazy_column import LazyColumn
from batch_backend.model.params import Axis, Matches, TaskParams
from batch_backend.model.spec import JobSpec
from batch_backend.model.text import one_line

NO_PARAMS = TaskParams([], {})
EXAMPLES_SHOWN = 3
"""A group of tasks is introduced by the parameters of this many."""


class _Column(LazyColumn):
    """This is one variable's value in each task, worked out when it is asked for."""

    def __init__(self, name: str, count: int, values_of: Callable[[int], Mapping[str, str]]) -> None:
        super().__init__(count)
        self._name = name
        self._values_of = values_of

    def _value(self, row: int) -> str:
        return self._values_of(row).get(self._name, "")


def _as_table(names: Iterable[str], count: int, values_of: Callable[[int], Mapping[str, str]]) -> TaskParams:
    shown = [name for name in dict.fromkeys(names) if name.isprintable()]
    # A variable's name need not be fit for a placeholder, so it is not checked as one.
    axis = Axis.model_construct(names=shown, count=count)
    return TaskParams([axis], {name: _Column(name, count, values_of) for name in shown})


def _queue_variables(queues: list[Queue], input_of: Callable[[int], TaskInput | None]) -> TaskParams:
    ends = list(accumulate(queue.tasks for queue in queues))

    def values_of(task: int) -> dict[str, str]:
        variables = queues[bisect_right(ends, task)].variables
        return split_row(str(input_of(task) or ""), variables) if variables else {}

    return _as_table((name for queue in queues for name in queue.variables), ends[-1], values_of)


def shown_params(
    spec: JobSpec, declared: TaskParams, input_of: Callable[[int], TaskInput | None]
) -> TaskParams:
    """Return the parameters by which a job's tasks are known.

    They are the `declared` ones, or else the variables of its `queue` statements or its `taskEnvironments`.
    `input_of` gives a task's item or variables, or None if the job has no such inputs.
    """
    if spec.submit_file and any(queue.variables for queue in spec.submit_file.queues):
        return _queue_variables(spec.submit_file.queues, input_of)
    if declared or not isinstance(input_of(0), dict):
        return declared

    def variables_of(task: int) -> dict[str, str]:
        variables = input_of(task)
        return variables if isinstance(variables, dict) else {}

    names = (name for task in range(spec.task_count) for name in variables_of(task))
    return _as_table(names, spec.task_count, variables_of)


@lru_cache(maxsize=8)
def _select(params: TaskParams, where: tuple[str, ...]) -> Matches:
    return params.select(where)


def matching(params: TaskParams, where: Iterable[str]) -> Matches | None:
    """Return the tasks that meet the conditions, or None if there are no conditions.

    The latest answers are kept, as each page of a table asks again.
    """
    conditions = tuple(where)
    return _select(params, conditions) if conditions else None


class TypedFilter(NamedTuple):
    """A `TypedFilter` is the text of a table's filter, with its conditions on parameters set apart."""

    where: list[str]
    rest: str


def _words(text: str) -> list[str]:
    """Split the text as `format_params` joins it. A quote may still be open."""
    for closing in ("", "'", '"'):
        lexer = shlex.shlex(text + closing, posix=True)
        lexer.whitespace_split = True
        lexer.commenters = lexer.escape = ""
        with suppress(ValueError):
            return list(lexer)
    return text.split()


def conditions_containing(params: TaskParams, name: str, part: str) -> list[str]:
    """Return a condition for each listed value of the parameter that has this text in it, in either case."""
    if any(axis.numbers and name in axis.names for axis in params.axes):
        return []
    part = part.lower()
    return [f"{name}={value}" for value in set(params.column(name)) if part in one_line(value).lower()]


def read_filter(params: TaskParams, text: str) -> TypedFilter:
    """Return the conditions in a filter that is still being typed, and so can hold no mistake.

    A value that no task has stands for all that contain it. The start of a name is left out.
    """
    if not params or "=" not in text:
        return TypedFilter([], text)
    names = {name.lower(): name for name in params.names} | {name: name for name in params.names}
    pieces = _words(text)
    if text.partition("=")[0].strip() in names and " " in text.partition("=")[0].strip():
        pieces = [text.strip()]  # a table's header may have spaces in it
    where, rest = [], []
    has_conditions = False
    for piece in pieces:
        typed_name, equals, value = piece.partition("=")
        name = names.get(typed_name) or names.get(typed_name.lower())
        if not equals or not name:
            rest.append(piece)
            continue
        has_conditions = True
        exact = [f"{name}={value}"]
        if matching(params, exact):
            where += exact
        elif value:
            where += conditions_containing(params, name, value) or exact
    if not has_conditions:
        return TypedFilter([], text)
    if rest and text.endswith(rest[-1]) and any(name.startswith(rest[-1]) for name in names):
        rest.pop()
    return TypedFilter(where, " ".join(rest))


def meeting_both(params: TaskParams, first: Sequence[str], second: Sequence[str]) -> Matches | None:
    """Return the tasks that meet both lists of conditions, or None if both are empty."""

    def names(conditions: Iterable[str]) -> set[str]:
        return {condition.partition("=")[0] for condition in conditions}

    in_both = names(first) & names(second)
    agreed = set(first) & set(second)
    if in_both - names(agreed):
        return Matches([params.task_count], [[]])
    others = (condition for condition in [*first, *second] if condition.partition("=")[0] not in in_both)
    return matching(params, [*others, *sorted(agreed)])
