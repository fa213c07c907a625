"""This module plots a metric over time, as a line of braille dots."""

from collections.abc import Sequence
from itertools import pairwise

from batch_backend.model.results import MetricPoint, MetricSeries
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, plural
from batch_tui.widgets.inputs import Shortener, fit_params
from batch_tui.widgets.line_widget import Captions, Pane, caption
from batch_tui.widgets.lines import MUTED, Line, Piece, spread, width_of
from batch_tui.widgets.results_table import format_metric

_BLANK_BRAILLE = 0x2800
_DOT_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
"""A braille character has four rows of two dots, and each dot is one of these bits."""
_MIN_SECONDS = 0.05
"""Values that were printed within less time than this are spaced evenly instead."""


def _scaled(values: Sequence[float], steps: int) -> list[int]:
    """Return each value's place from 0 to `steps - 1`. Equal values are put in the middle."""
    halves = [value / 2 for value in values]  # the distance between two huge values would overflow
    low, high = min(halves), max(halves)
    if low == high:
        return [steps // 2] * len(values)
    return [round((half - low) / (high - low) * (steps - 1)) for half in halves]


def _seconds(points: Sequence[MetricPoint]) -> float:
    return (points[-1].time - points[0].time).total_seconds()


def draw_curve(points: Sequence[MetricPoint], width: int, height: int) -> list[str]:
    """Return rows of text, from the top, that join the points with straight lines."""
    if _seconds(points) < _MIN_SECONDS:
        columns = _scaled(range(len(points)), 2 * width)
    else:
        columns = _scaled([point.time.timestamp() for point in points], 2 * width)
    rows = _scaled([-point.value for point in points], 4 * height)
    corners = list(zip(columns, rows, strict=True))
    cells = [[0] * width for _ in range(height)]
    for (x0, y0), (x1, y1) in pairwise([corners[0], *corners]):
        steps = max(abs(x1 - x0), abs(y1 - y0), 1)
        for step in range(steps + 1):
            x = round(x0 + (x1 - x0) * step / steps)
            y = round(y0 + (y1 - y0) * step / steps)
            cells[y // 4][x // 2] |= _DOT_BITS[y % 4][x % 2]
    return ["".join(chr(_BLANK_BRAILLE + bits) if bits else " " for bits in row) for row in cells]


class Plot(Pane):
    """A `Plot` shows how one metric went during a task, or says why it cannot."""

    def __init__(self) -> None:
        super().__init__("plot")
        self._subject = ""
        self._params: dict[str, str] = {}
        self._known: dict[str, Shortener] = {}
        self._series: MetricSeries | None = None
        self._why_empty = ""

    def show(
        self, task: str, params: dict[str, str], known: dict[str, Shortener], series: MetricSeries
    ) -> None:
        """Plot the series of a task, which is written `JOB.TASK`."""
        name = one_line(series.name)
        self._subject = f"{name} of {task}"
        self._params = params
        self._known = known
        self._series = series if series.points else None
        self._why_empty = f"This task has not printed {name}."
        self.repaint()

    def show_nothing(self, why: str) -> None:
        self._subject = ""
        self._params = {}
        self._series = None
        self._why_empty = why
        self.repaint()

    def scroll_rows(self, rows: int) -> None:
        """Do nothing, as the whole plot is always in view."""

    def body(self, width: int, height: int) -> list[Line]:
        if not self._series:
            return [[Piece(f"  {self._why_empty}", f"italic {MUTED}")]]
        points = self._series.points
        rows = height - 1
        low = min(point.value for point in points)
        high = max(point.value for point in points)
        labels = {rows // 2: high} if low == high else {rows - 1: low, 0: high}
        margin = max(len(format_metric(value)) for value in labels.values()) + 1
        room = width - margin - 3
        if rows < 1 or room < 2:
            return []
        lines = []
        for number, curve in enumerate(draw_curve(points, room, rows)):
            label = f"{format_metric(labels[number])} ┤" if number in labels else "│"
            lines.append([Piece(label.rjust(margin + 2), MUTED), Piece(curve, "cyan")])
        seconds = _seconds(points)
        start = f"{points[0].time.astimezone():%H:%M:%S}"
        end = f"+{format_duration(seconds)}" if seconds >= _MIN_SECONDS else "in the order printed"
        axis = spread([Piece(f"└ {start} ", MUTED)], [Piece(f" {end}", MUTED)], room + 1, Piece("─", MUTED))
        return [*lines, [Piece(" " * (margin + 1)), *axis]]

    def captions(self) -> Captions:
        series = self._series
        title = [self.heading(self._subject or "Plot")]
        status = []
        if series:
            status = caption(
                Piece(f"last {format_metric(series.points[-1].value)}"), plural(series.count, "value")
            )
        room = self.size.width - width_of(title + status) - 12
        if self._params and room > 0:
            title.append(Piece(f"  {fit_params(self._params, room, self._known)}"))
        return Captions(title, status, [])
