"""This module fits tasks' parameters into little room, so that what sets a task apart stays in view."""

from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len

from batch_backend.model.text import format_params, one_line
from batch_tui.widgets.lines import cell

_MIN_VALUE_WIDTH = 10


def _shared_length(texts: Sequence[str]) -> int:
    """Return how many characters all the texts have in common at their start."""
    first, last = min(texts, default=""), max(texts, default="")
    return next((place for place, character in enumerate(first) if character != last[place]), len(first))


class Shortener:
    """A `Shortener` cuts down the values of one parameter, and drops first what all of them share."""

    def __init__(self, values: Iterable[str]) -> None:
        distinct = list(set(values))
        self.varies = len(distinct) > 1
        self._shared_start = _shared_length(distinct)
        self._shared_end = _shared_length([value[::-1] for value in distinct])

    def shorten(self, value: str, width: int) -> str:
        """Return the value in at most `width` cells, with an ellipsis wherever a part is left out."""
        text = value
        length = width
        while cell_len(text) > width and length > 2:  # a wide character takes two cells
            text = self._cut(value, length) if len(value) > length else value
            length -= 1
        return text if cell_len(text) <= width else cell(value, width)

    def _cut(self, value: str, length: int) -> str:
        if not self.varies:
            return f"…{value[1 - length :]}" if "/" in value else f"{value[: length - 1]}…"
        start = min(self._shared_start, len(value) - 1)
        stop = max(start + 1, len(value) - self._shared_end)
        name_start = value.rfind("/", 0, start) + 1  # of the folder or file whose name differs
        if stop < length:
            return f"{value[: length - 1]}…"
        if len(value) - name_start < length:
            return f"…{value[1 - length :]}"
        if stop - start <= length - 2:
            first = max(name_start, stop - (length - 2))
            return f"…{value[first : first + length - 2]}…"
        # What differs is itself too long, so both its ends are kept.
        before = "…" if start else ""
        after = "…" if stop < len(value) else ""
        room = max(0, length - len(before) - len(after) - 1)
        return f"{before}{value[start : start + room // 2]}…{value[stop - (room - room // 2) : stop]}{after}"


def shorteners(tasks: Iterable[Mapping[str, str]]) -> dict[str, Shortener]:
    """Return a `Shortener` for each parameter of these tasks, to be given values after `one_line`."""
    values: dict[str, list[str]] = {}
    for params in tasks:
        for name, value in params.items():
            values.setdefault(name, []).append(one_line(value))
    return {name: Shortener(column) for name, column in values.items()}


def widest_allowed(widths: Sequence[int], room: int) -> int:
    """Return the limit at which these widths, each cut down to it, add up to no more than `room`."""
    for number, width in enumerate(sorted(widths)):
        share = room // (len(widths) - number)
        if width > share:
            return max(0, share)
        room -= width
    return max(widths, default=0)


def fit_params(params: Mapping[str, str], width: int, known: Mapping[str, Shortener] | None = None) -> str:
    """Return parameters as `seed=3 model=cnn`, in at most `width` cells.

    Long values are shortened, against those of other tasks if they are `known`, and then the end is cut.
    """
    values = {name: one_line(value) for name, value in params.items()}
    lengths = [cell_len(value) for value in values.values()]
    text = format_params(values, max_value=max(lengths, default=0) * 2 + 1)
    if cell_len(text) <= width:
        return text
    limit = max(_MIN_VALUE_WIDTH, widest_allowed(lengths, width - (cell_len(text) - sum(lengths))))
    for name, value in values.items():
        shortener = (known or {}).get(name) or Shortener([value])
        values[name] = shortener.shorten(value, limit)
    return cell(format_params(values), width).rstrip()
