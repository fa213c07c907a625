"""This module plots a measured use over time, as a filled area, against what was asked for."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import groupby, pairwise
from textwrap import wrap
from typing import NamedTuple

from batch_backend.model.units import MIB, format_duration, format_number, format_size
from batch_backend.model.usage import UsagePoint
from batch_tui.widgets.line_widget import Captions, Pane, caption
from batch_tui.widgets.lines import MUTED, Line, Piece, spread, width_of

BLOCKS = " ▁▂▃▄▅▆▇█"
"""These fill a cell from the bottom, in eighths."""
_ASKED_LINE = "┄"
_ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15)
_TOLERANCE = 1.1
"""A use counts as more than was asked only from this many times it, as a measurement may be a little off."""


class Quantity(NamedTuple):
    """A `Quantity` is one thing that is measured, with how to read it from a point and how to write it."""

    title: str
    colour: str
    used: Callable[[UsagePoint], float | None]
    asked: Callable[[UsagePoint], float]
    write: Callable[[float], str]


def _cpus(cpus: float) -> str:
    return format_number(round(cpus, 2 if cpus < 1 else 1))


def _size(mib: float) -> str:
    return format_size(mib * MIB)


CPU = Quantity(
    title="CPUs",
    colour="cyan",
    used=lambda point: point.cpu_percent / 100,
    asked=lambda point: point.asked_cpus,
    write=_cpus,
)
MEMORY = Quantity(
    title="Memory",
    colour="blue",
    used=lambda point: point.memory_mib,
    asked=lambda point: point.asked_memory_mib,
    write=_size,
)
GPU = Quantity(
    title="GPU load",
    colour="green",
    used=lambda point: point.gpu_percent,
    asked=lambda _: 0,
    write=lambda percent: f"{percent:.0f}%",
)
GPU_MEMORY = Quantity(
    title="GPU memory",
    colour="magenta",
    used=lambda point: point.gpu_memory_mib,
    asked=lambda _: 0,
    write=_size,
)


def _round_up(value: float) -> float:
    """Return the next round number above the value, which leaves a plot some room at its top."""
    power: float = 10 ** math.floor(math.log10(value))
    return next(step * power for step in _ROUND_NUMBERS if step * power > value)


def eighths(value: float, top: float, rows: int = 1) -> int:
    """Return how many eighths of a cell the value fills, if `top` fills all rows. Only 0 fills none."""
    return max(1, round(value / top * 8 * rows)) if value > 0 else 0


def merged(cells: Sequence[Piece]) -> Line:
    """Return the cells as a line, with one piece for each run of them in one style."""
    runs = groupby(cells, key=lambda cell: cell.style)
    return [Piece("".join(cell.text for cell in run), style) for style, run in runs]


def time_axis(start: datetime, end: datetime, width: int) -> Line:
    """Return an axis with the time of day at its start, and the time that has passed at its end."""
    left = [Piece(f"└ {start.astimezone():%H:%M:%S} ", MUTED)]
    right = [Piece(f" +{format_duration((end - start).total_seconds())}", MUTED)]
    return spread(left, right, width, Piece("─", MUTED))


def by_column(times: Sequence[datetime], width: int) -> list[slice]:
    """Return, for each of `width` equal stretches of time, the points that tell of it.

    A point tells of the time since the point before it. The first goes with the first stretch.
    """
    step = (times[-1] - times[0]) / width
    edges = [min(bisect_left(times, times[0] + step * number), len(times) - 1) for number in range(width)]
    edges.append(len(times) - 1)
    stretches = [slice(min(first + 1, last), last + 1) for first, last in pairwise(edges)]
    return [slice(0, stretches[0].stop), *stretches[1:]]


class UsagePlot(Pane):
    """A `UsagePlot` shows one quantity. A dashed line is what was asked for, and use above it is yellow."""

    def __init__(self, quantity: Quantity, name: str) -> None:
        super().__init__(name)
        self.quantity = quantity
        self._points: list[UsagePoint] = []
        self._subject = ""
        self._why_empty = ""
        self._is_live = False

    def show(self, points: Sequence[UsagePoint], *, subject: str, why_empty: str, is_live: bool) -> None:
        """Plot the points of the `subject`, such as "task 7". With no points, say `why_empty`."""
        self._points = [point for point in points if self.quantity.used(point) is not None]
        self._subject = subject
        self._why_empty = why_empty
        self._is_live = is_live
        self.repaint()

    @property
    def has_points(self) -> bool:
        return bool(self._points)

    def scroll_rows(self, rows: int) -> None:
        """Do nothing, as the whole plot is always in view."""

    def _used(self, point: UsagePoint) -> float:
        return self.quantity.used(point) or 0

    def _column(self, points: Sequence[UsagePoint], top: float, rows: int) -> list[Piece]:
        """Return the cells of one column, from the bottom."""
        point = max(points, key=self._used)
        used, asked = self._used(point), self.quantity.asked(point)
        filled = eighths(used, top, rows)
        asked_row = (eighths(asked, top, rows) - 1) // 8
        cells = []
        for row in range(rows):
            part = min(8, max(0, filled - 8 * row))
            is_over = 0 < asked * _TOLERANCE < used and row >= asked_row
            colour = "yellow" if is_over else self.quantity.colour
            if row == asked_row and part == 0:
                cells.append(Piece(_ASKED_LINE, MUTED))
            elif row == asked_row and part == 8 and is_over:
                cells.append(Piece(_ASKED_LINE, f"{self.quantity.colour} reverse"))
            else:
                cells.append(Piece(BLOCKS[part], colour))
        return cells

    def body(self, width: int, height: int) -> list[Line]:
        points = self._points
        if not points:
            return [
                [Piece(f"  {row}", f"italic {MUTED}")] for row in wrap(self._why_empty, max(1, width - 4))
            ]
        write = self.quantity.write
        asked = max(map(self.quantity.asked, points))
        peak = max(map(self._used, points))
        top = asked if asked and asked >= peak else _round_up(peak or 1)
        plot_rows = height - 1
        labels = {0: "0", plot_rows - 1: write(top)}
        if asked:
            labels.setdefault((eighths(asked, top, plot_rows) - 1) // 8, write(asked))
        margin = max(map(len, labels.values())) + 1
        room = width - margin - 3
        if plot_rows < 1 or room < 2:
            return []
        stretches = by_column([point.time for point in points], room)
        columns = [self._column(points[stretch], top, plot_rows) for stretch in stretches]
        lines = []
        for row in reversed(range(plot_rows)):
            label = f"{labels[row]} ┤" if row in labels else "│"
            lines.append([Piece(label.rjust(margin + 2), MUTED), *merged([cells[row] for cells in columns])])
        return [*lines, [Piece(" " * (margin + 1)), *time_axis(points[0].time, points[-1].time, room + 1)]]

    def captions(self) -> Captions:
        title = [self.heading(self.quantity.title)]
        points = self._points
        if not points:
            return Captions(title, [], [])
        write = self.quantity.write
        peak = max(points, key=self._used)
        now = Piece(f"now {write(self._used(points[-1]))}") if self._is_live else None
        status = caption(now, Piece(f"peak {write(self._used(peak))}"))
        subject = Piece(f" of {self._subject}")
        if self._subject and width_of([*title, subject, *status]) + 8 <= self.size.width:
            title.append(subject)
        asked = max(map(self.quantity.asked, points))
        is_over = any(0 < self.quantity.asked(point) * _TOLERANCE < self._used(point) for point in points)
        varies = any(self.quantity.asked(point) != asked for point in points)
        footer = caption(
            Piece("! used more", "bold yellow") if is_over else None,
            f"{_ASKED_LINE * 2} asked {'up to ' if varies else ''}{write(asked)}" if asked else None,
        )
        return Captions(title, status, footer)
