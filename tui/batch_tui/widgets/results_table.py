"""This module holds the table of a job's results: what went into each task, and what came out."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.cells import cell_len

from batch_backend.model.results import EFFICIENCIES, ResultQuery
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import MIB, format_duration, format_size
from batch_backend.model.views import JobRow, Page, ResultRow
from batch_tui import formatting
from batch_tui.session import Session
from batch_tui.widgets.inputs import shorteners, widest_allowed
from batch_tui.widgets.lines import ACCENT, MUTED, Line, Piece
from batch_tui.widgets.table import Column, RowFilter, Table
from batch_tui.widgets.viewport import PageRange

_TITLES = {
    "index": "TASK",
    "state": "STATE",
    "seconds": "TIME",
    "peakMemoryMib": "MEMORY",
    "exitCode": "EXIT",
    **EFFICIENCIES,
}
"""These are the columns that we supply, by the name under which a query sorts on them."""
_PARAM = "parameter "
_METRIC = "metric "
_MIN_PARAM_WIDTH = 14
_MAX_TITLE = 24
_MAX_DECIMALS = 6


def metric_name(metric: str) -> str:
    """Return the name of a metric that is written `NAME` or `NAME=REGEX`."""
    return metric.partition("=")[0]


def format_metric(value: float, decimals: int = 0) -> str:
    """Write a metric's value, with zeros added up to `decimals` places so that a column lines up."""
    text = f"{value:.0f}" if 1e6 <= abs(value) < 1e12 else f"{value:.6g}"
    if "e" in text or len(text.partition(".")[2]) >= decimals:
        return text
    return f"{value:.{decimals}f}"


def _decimals(values: Sequence[float]) -> int:
    texts = [text for text in map(format_metric, values) if "e" not in text]
    return min(_MAX_DECIMALS, max((len(text.partition(".")[2]) for text in texts), default=0))


def _sort_name(column: str) -> str:
    return column.removeprefix(_PARAM) if column.startswith(_PARAM) else column.removeprefix(_METRIC)


class ResultsTable(Table[ResultRow]):
    """The `ResultsTable` has a row for each task of a job.

    One of its columns is chosen: that is the one to sort by, and it is always in view.
    """

    ORDERS: ClassVar[Mapping[str, str]] = {"index": ""}

    FILTER_HINT = "inputs such as seed=3, a state, indexes such as 3-9, or part of an error line"
    HAS_NOTES = False

    active = True

    def __init__(self, session: Session, job: JobRow) -> None:
        super().__init__(session, "results")
        self.job = job
        self.metrics: list[str] = []
        """These are the metrics that have a column, each written `NAME` or `NAME=REGEX`."""
        self.chosen_column = "index"
        self.param_names: list[str] = []
        self._decimals: dict[str, int] = {}
        self._first_column = 1
        """This is the leftmost column in view after TASK, which never scrolls away."""

    def fetch(self, row_filter: RowFilter, page_range: PageRange) -> Page[ResultRow]:
        order, text, problems = row_filter
        query = ResultQuery(sort=order, text=text, problems=problems, metrics=self.metrics, **page_range)
        return self.session.client.result_page(self.job.id, query)

    def announce_change(self) -> None:
        if self.view.rows:
            self.param_names = list(self.view.rows[0].params)
        super().announce_change()

    def set_metrics(self, metrics: list[str]) -> None:
        """Give these metrics a column each. If the rows were sorted by one that goes, they go by index."""
        self.metrics = metrics
        names = self._column_names()
        if self.chosen_column not in names and self.view.loaded:
            self.chosen_column = "index"
        if self.view.loaded and self.row_filter.order.removeprefix("-") not in map(_sort_name, names):
            self.row_filter = self.row_filter._replace(order="index")
        self.reload()

    def choose_metric(self, metric: str) -> None:
        self.chosen_column = _METRIC + metric_name(metric)

    @property
    def plotted_metric(self) -> str | None:
        """Return the metric of the chosen column, or else the one that is sorted by, or else the first."""
        by_column = {_METRIC + metric_name(metric): metric for metric in self.metrics}
        sorted_column = _METRIC + self.row_filter.order.removeprefix("-")
        return (
            by_column.get(self.chosen_column)
            or by_column.get(sorted_column)
            or next(iter(self.metrics), None)
        )

    # Drawing

    def title(self) -> str:
        return f"Results of {self.job.id} {self.job.name}"

    def order_caption(self) -> str:
        order = self.row_filter.order
        name = order.removeprefix("-")
        if order == "index":
            return ""
        shown = _TITLES[name].lower() if name in _TITLES else clip(one_line(name), _MAX_TITLE)
        return f"by {shown}, {'ascending' if order == name else 'descending'}"

    def when_empty(self) -> list[Line]:
        return self.nothing_matches(self.job.task_count) if self.view.loaded else []

    def _column_names(self) -> list[str]:
        params = [_PARAM + name for name in self.param_names]
        metrics = [_METRIC + metric_name(metric) for metric in self.metrics]
        efficiencies = EFFICIENCIES if self.session.on_cluster else ()
        return ["index", *params, "state", *metrics, "seconds", "peakMemoryMib", *efficiencies, "exitCode"]

    def _heading(self, column: str) -> Piece:
        """Return a column's title. The chosen one is in brackets, and the sorted one has an arrow."""
        name = _sort_name(column)
        text = _TITLES.get(column) or clip(one_line(name), _MAX_TITLE)
        text += {name: "↑", f"-{name}": "↓"}.get(self.row_filter.order, "")
        if column == self.chosen_column:
            return Piece(f"[{text}]", f"bold {ACCENT}", f"sort {column}")
        return Piece(text, MUTED, f"sort {column}")

    def columns(self, width: int) -> Sequence[Column]:
        rows = self.view.rows
        known = shorteners(row.params for row in rows)
        for name in map(metric_name, self.metrics):
            values = [value for row in rows if (value := row.metrics.get(name)) is not None]
            self._decimals[name] = max(self._decimals.get(name, 0), _decimals(values))
        columns = []
        for column in self._column_names():
            name = _sort_name(column)
            is_param = column.startswith(_PARAM)
            # There is always room for the brackets and the arrow, so that choosing a column moves nothing.
            title_width = min(cell_len(_TITLES.get(column, name)), _MAX_TITLE) + 3
            right = not is_param and column != "state"
            shortener = known.get(name) if is_param else None
            columns.append(Column(column, title_width, width, right, self._heading(column), shortener))
        return columns

    def fit_columns(self, columns: Sequence[Column], width: int) -> Sequence[Column]:
        """Shorten long parameters and, if that is not enough, show the columns around the chosen one."""
        params = [self.column_width(column) for column in columns if column.shortener]
        others = self.width_of_columns(columns) - sum(params)
        limit = max(_MIN_PARAM_WIDTH, widest_allowed(params, width - others))
        columns = [
            column._replace(max_width=max(limit, column.min_width)) if column.shortener else column
            for column in columns
        ]
        names = [column.name for column in columns]
        chosen = max(1, names.index(self.chosen_column) if self.chosen_column in names else 0)
        first = min(self._first_column, chosen)
        while first < chosen and self.width_of_columns([columns[0], *columns[first : chosen + 1]]) > width:
            first += 1
        while first > 1 and self.width_of_columns([columns[0], *columns[first - 1 :]]) <= width:
            first -= 1
        self._first_column = first
        shown = [columns[0], *columns[first:]]
        while len(shown) > chosen - first + 2 and self.width_of_columns(shown) > width:
            shown.pop()
        self.columns_left_out = len(columns) - len(shown)
        return shown

    def cells(self, row: ResultRow) -> dict[str, Line]:
        seconds = row.seconds if row.seconds is None or row.state.finished else int(row.seconds)
        texts = {
            "index": str(row.index),
            "seconds": "" if seconds is None else format_duration(seconds),
            "peakMemoryMib": format_size(row.peak_memory_mib * MIB) if row.peak_memory_mib else "",
            "exitCode": formatting.exit_code(row.exit_code),
            "cpuEfficiency": formatting.percentage(row.cpu_efficiency),
            "memoryEfficiency": formatting.percentage(row.memory_efficiency),
        }
        for name in self.param_names:
            texts[_PARAM + name] = one_line(row.params.get(name, ""))
        for name in map(metric_name, self.metrics):
            value = row.metrics.get(name)
            texts[_METRIC + name] = "" if value is None else format_metric(value, self._decimals.get(name, 0))
        glyph, colour = formatting.STATES[row.state]
        cells = {column: [Piece(text)] for column, text in texts.items()}
        return cells | {"state": [Piece(f"{glyph} {row.state.lower()}", colour)]}

    # Commands

    def _move_sideways(self, step: int) -> None:
        names = self._column_names()
        number = names.index(self.chosen_column) if self.chosen_column in names else 0
        self.chosen_column = names[(number + step) % len(names)]
        self.announce_change()

    def do_left(self) -> None:
        self._move_sideways(-1)

    def do_right(self) -> None:
        self._move_sideways(1)

    def do_sort(self, column: str | None = None) -> None:
        """Sort by the chosen column, or turn the order round. A cursor on the top row stays at the top."""
        self.chosen_column = column or self.chosen_column
        name = _sort_name(self.chosen_column)
        self.row_filter = self.row_filter._replace(
            order=f"-{name}" if self.row_filter.order == name else name
        )
        if not self.view.cursor:
            self.view.key = None
        self.reload()
