"""This module writes the shell code by which a task on a cluster finds its parameters.

Values are written by axis and not by task, and the script works out its row of each axis from its index.
"""

from collections.abc import Iterator, Mapping
from shlex import quote

from batch_backend.model.params import Axis, Numbers, TaskParams
from batch_backend.model.placeholders import AS_INTEGER, Placeholder

_ROWS_PER_FILE = 1000
_MAX_DIGITS = 18
"""Bash can count with numbers of this many digits."""


def _countable(axis: Axis) -> Numbers | None:
    """Return the axis's numbers if bash can work them out, so that they need not be listed."""
    numbers = axis.numbers
    if not numbers or numbers.width > _MAX_DIGITS:
        return None
    last = numbers.first + (axis.count - 1) * numbers.step
    return numbers if abs(last) < 10**_MAX_DIGITS else None


def _number_assignment(placeholder: Placeholder, numbers: Numbers, row: str) -> str:
    """Return the command that sets the variable of a number, or of a part of it. `row` is arithmetic."""
    if {"suffix", "parent"}.intersection(placeholder.parts):  # these are the same for every number
        return f"{placeholder.variable}={quote(placeholder.value({placeholder.name: '0'}))}"
    width = 0 if AS_INTEGER in placeholder.parts else numbers.width
    return f"printf -v {placeholder.variable} %0{width}d $(({numbers.first} + ({row}) * {numbers.step}))"


def _assignments(placeholders: list[Placeholder], values: Mapping[str, str]) -> str:
    return " ".join(f"{found.variable}={quote(found.value(values))}" for found in placeholders)


def _row_arithmetic(params: TaskParams, position: int) -> str:
    """Return the shell arithmetic that gives a task's row of the axis at this position."""
    return f"index / {params.stride(position)} % {params.axes[position].count}"


class ParamCode:
    """`ParamCode` is the shell code that sets the variables of one job's placeholders."""

    def __init__(self, params: TaskParams, placeholders: list[Placeholder]) -> None:
        self._params = params
        self._placeholders = placeholders

    def _named_axes(self) -> Iterator[tuple[int, Axis, list[Placeholder]]]:
        """Yield each axis that has parameters, with its position and its placeholders."""
        for position, axis in enumerate(self._params.axes):
            if axis.names:
                yield position, axis, [found for found in self._placeholders if found.name in axis.names]

    def function(self) -> str:
        """Return the shell function `set_params`. It fails if a file of values cannot be read."""
        commands = []
        for position, axis, placeholders in self._named_axes():
            row = _row_arithmetic(self._params, position)
            if numbers := _countable(axis):
                commands += [_number_assignment(found, numbers, row) for found in placeholders]
            else:
                file = f'"$here/params/{position}.$(({row} / {_ROWS_PER_FILE}))"'
                commands.append(f"source {file} $(({row})) || return")
        return "\n    ".join(["set_params() {", *(commands or [":"])]) + "\n}"

    def files(self) -> dict[str, str]:
        """Return the files that set the variables of the row whose number is their argument, by path."""
        texts = {}
        for position, axis, placeholders in self._named_axes():
            if _countable(axis):
                continue
            columns = {name: self._params.column(name) for name in axis.names}
            for first in range(0, axis.count, _ROWS_PER_FILE):
                cases = []
                for row in range(first, min(first + _ROWS_PER_FILE, axis.count)):
                    values = {name: column[row] for name, column in columns.items()}
                    cases.append(f"{row}) {_assignments(placeholders, values)};;\n")
                texts[f"params/{position}.{first // _ROWS_PER_FILE}"] = f"case $1 in\n{''.join(cases)}esac\n"
        return texts
