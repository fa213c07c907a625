"""This module holds the tasks table."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from rich.cells import cell_len

from batch_backend.model.queries import MAX_PAGE, TaskQuery
from batch_backend.model.states import TASKS_BY_URGENCY, Flag, State
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_size
from batch_backend.model.views import JobRow, Page, TaskRow
from batch_tui import formatting
from batch_tui.session import Session
from batch_tui.widgets.inputs import Shortener, fit_params, shorteners, widest_allowed
from batch_tui.widgets.lines import DOT, MUTED, Line, Piece
from batch_tui.widgets.table import Column, RowFilter, Table, note_cell
from batch_tui.widgets.viewport import PageRange

_STARTING_STATES = sorted((State.FAILED, State.HELD, State.RUNNING), key=TASKS_BY_URGENCY.index)
"""The cursor starts on the first task in the most urgent of these states."""
_PARAM = "parameter "
"""This sets the name of a parameter's column apart from those of the others."""
_MIN_PARAM_WIDTH = 10
_MIN_NOTE_WIDTH = 12
_MEASURED_ORDERS = ("cpu", "memory")
_MAX_TITLE = 12
_MAX_NOTE_WANTED = 40
_MAX_DISTINCTION = 32


class _OpenedRow(NamedTuple):
    """An `_OpenedRow` is a row of several tasks that was opened, with the filter and key to go back to."""

    row: TaskRow
    row_filter: RowFilter
    key: str | None


def task_range(row: TaskRow) -> range:
    """Return the indexes of a row that is no failure group."""
    return range(row.index, row.index + row.count)


def _usage_cells(row: TaskRow) -> dict[str, Line]:
    if not row.usage:
        return {"CPU": [], "MEM": []}
    memory_style = "bold yellow" if Flag.OVER_MEMORY in row.flags else ""
    return {
        "CPU": [Piece(f"{row.usage.cpu_percent:.0f}%")],
        "MEM": [Piece(format_size(row.usage.memory_mib * MIB), memory_style)],
    }


class TasksTable(Table[TaskRow]):
    """The `TasksTable` lists the tasks of the selected job.

    Its failure groups come first. Below them, consecutive tasks in the same state share a row.
    """

    ORDERS: ClassVar[Mapping[str, str]] = {
        "index": "",
        "state": "by state",
        "slowest": "slowest first",
        "cpu": "most CPU first",
        "memory": "most memory first",
    }

    FILTER_HINT = "inputs such as seed=3, a state, indexes such as 3-9, or part of an error line"

    def __init__(self, session: Session) -> None:
        super().__init__(session, "tasks")
        self.job: JobRow | None = None
        self._opened: _OpenedRow | None = None
        self._user_chose_row = False
        self.known_params: dict[str, Shortener] = {}
        """These are the parameters of the tasks that are loaded, each with how to shorten its values."""

    @property
    def job_id(self) -> str | None:
        return self.job.id if self.job else None

    def show(self, job: JobRow | None, *, reading: bool) -> None:
        """List the tasks of a job.

        When the job first has a failure, the cursor goes there, unless the user has chosen a task or is
        `reading` one.
        """
        before = self.job
        shown_id = self.job_id
        self.job = job
        if self.job_id != shown_id:
            self._opened = None
            self._user_chose_row = False
            self.known_params = {}
            self.row_filter = RowFilter(self.row_filter.order)
            self.start_over()
        elif before and job and job.task_count > 1 and not (self._user_chose_row or reading or self.marks):
            failed_before = before.counts.get(State.FAILED, 0)
            # The second failure counts too, as it makes the first group.
            if failed_before < 2 and job.counts.get(State.FAILED, 0) > failed_before:
                self.start_over()

    def go_to(self, task: int) -> None:
        """Put the cursor on a task. That clears the filter, and leaves any row that was opened."""
        self._opened = None
        self._user_chose_row = True
        self.row_filter = RowFilter("index")
        self.start_over(str(task))

    def announce_change(self) -> None:
        self.known_params = shorteners(row.params for row in self.view.rows if row.failure is None)
        super().announce_change()

    @property
    def selected_params(self) -> dict[str, str] | None:
        """Return the parameters of the selected row, or None if it is not a single task."""
        row = self.selected
        return row.params if row and row.count == 1 and row.failure is None else None

    @property
    def index(self) -> int | None:
        """Return the task whose logs are shown. It stays the same when its row is merged with others."""
        row = self.selected
        if not row:
            return None
        key = self.view.key
        return int(key) if key and key.isdigit() and self.covers(row, key) else row.index

    def covers(self, row: TaskRow, key: str) -> bool:
        return row.key == key or (row.failure is None and key.isdigit() and int(key) in task_range(row))

    def fetch(self, row_filter: RowFilter, page_range: PageRange) -> Page[TaskRow]:
        job, opened = self.job, self._opened  # the thread that draws may change them meanwhile
        if not job:
            return Page[TaskRow](rows=[], offset=0, total=0)
        query = TaskQuery.model_validate(row_filter._asdict() | dict(page_range))
        if not opened:
            # Tasks that are picked by their inputs are listed with them, as long as all can be marked.
            query.fold = "=" not in query.text or job.task_count > MAX_PAGE
        elif opened.row.failure is not None:
            query.failure = opened.row.failure
        elif not query.text:
            query.text = formatting.task_indexes(opened.row)
        return self.session.client.task_page(job.id, query)

    def first_key(self) -> str | None:
        job = self.job
        if not job or job.task_count == 1 or self._opened or job.counts.get(State.FAILED, 0) > 1:
            return None  # the top row, which for several failures is their commonest cause
        for state in _STARTING_STATES:
            if state in job.counts:
                rows = self.session.client.task_page(job.id, TaskQuery(states=[state], limit=1)).rows
                return rows[0].key if rows else None
        return None

    def scroll_rows(self, rows: int) -> None:
        self._user_chose_row = True
        super().scroll_rows(rows)

    def do_sort(self) -> None:
        """Sort in the next order and, unless the user has chosen a task, go to the one that comes first."""
        if not self._user_chose_row:
            self.view.move_to(0)
            self.view.key = None
        super().do_sort()

    def open_row(self) -> bool:
        """List each task of the selected row. Return False if it is a single task."""
        row = self.selected
        if not row or (row.count == 1 and row.failure is None):
            return False
        key = None if row.failure is not None else str(self.index)
        self._opened = _OpenedRow(row, self.row_filter, self.view.key)
        self._user_chose_row = True
        self.row_filter = RowFilter(self.row_filter.order)
        self.start_over(key)
        return True

    def step_back(self) -> bool:
        if super().step_back():
            return True
        opened = self._opened
        if not opened:
            return False
        self._opened = None
        self.row_filter = opened.row_filter
        self.start_over(opened.key)
        return True

    def title(self) -> str:
        if not self.job:
            return "2 Tasks"
        if not self._opened:
            return f"{self.short_title()} of {self.job.id} {self.job.name}"
        row = self._opened.row
        if row.failure is None:
            return f"2 Tasks {formatting.task_indexes(row)} of {self.job.id} {self.job.name}"
        return f"2 Tasks of {self.job.id} with {row.note}"

    def short_title(self) -> str:
        return "2 Nodes" if self.job and self.job.node_count and not self._opened else "2 Tasks"

    def columns(self, width: int) -> Sequence[Column]:
        columns = [Column("TASK", 4, 17, right=True), Column("STATE", 9, 12)]
        for name, shortener in self.known_params.items():
            heading = Piece(name, MUTED)
            columns.append(
                Column(_PARAM + name, min(cell_len(name), _MAX_TITLE), 1000, False, heading, shortener)
            )
        if any(row.max_tries > 1 or row.tries > 1 for row in self.view.rows):
            columns.append(Column("TRY", 3, 11, right=True))
        columns.append(Column("TIME", 4, 7, right=True))
        # The columns stay while the job runs, though for a moment no task in view may have been measured.
        was_measured = "CPU" in self._widths and self.job is not None and not self.job.state.finished
        if was_measured or any(row and row.usage for row in map(self.view.row, self.view.visible)):
            columns += [Column("CPU", 4, 6, right=True), Column("MEM", 5, 6, right=True)]
        return columns

    def orders(self) -> list[str]:
        overview = self.session.overview
        is_measured = overview is not None and overview.engine.measures_usage
        return [order for order in self.ORDERS if is_measured or order not in _MEASURED_ORDERS]

    def fit_columns(self, columns: Sequence[Column], width: int) -> Sequence[Column]:
        """Share the room between the parameters and the notes.

        TRY, CPU and MEM go if they leave too little. Long values are shortened. Then whole parameters go,
        first those that are the same in every row.
        """
        params = [column for column in columns if column.shortener]
        self.columns_left_out = 0
        notes = [cell_len(row.note) for row in self.view.rows if row.failure is None]
        note_width = min(max([len("NOTE"), *notes]), _MAX_NOTE_WANTED)
        least_for_text = min(note_width, _MIN_NOTE_WIDTH) + (_MIN_PARAM_WIDTH if params else 0)
        is_sorted_by_use = self.row_filter.order in _MEASURED_ORDERS
        for names in [("TRY",)] if is_sorted_by_use else [("TRY",), ("CPU", "MEM")]:
            others = [column for column in columns if not column.shortener]
            if self.width_of_columns(others) + least_for_text >= width:
                self.columns_left_out += sum(column.name in names for column in columns)
                columns = [column for column in columns if column.name not in names]
        if not params:
            return columns
        others = [column for column in columns if not column.shortener]
        room = width - self.width_of_columns(others) - 1
        room -= min(note_width, max(len("NOTE"), room // 4))
        params.sort(key=lambda column: not (column.shortener and column.shortener.varies))
        while True:
            widths = [self.column_width(column) for column in params]
            limit = widest_allowed(widths, room - len(params))
            if limit >= min(_MIN_PARAM_WIDTH, max(widths)) or len(params) == 1:
                break
            params.pop()
            self.columns_left_out += 1
        return [
            column._replace(max_width=max(1, limit)) if column in params else column
            for column in columns
            if column in params or column in others
        ]

    def cells(self, row: TaskRow) -> dict[str, Line]:
        if row.failure is not None:
            glyph, colour = formatting.state_symbol(row)
            common = fit_params(row.params, _MAX_DISTINCTION, self.known_params)
            distinction = [Piece(common, "bold"), DOT] if common else []
            cause = [Piece(f"{glyph} ", colour), *distinction, Piece(row.note)]
            return {"TASK": [Piece(formatting.task_indexes(row), "bold")], "NOTE": cause}
        return {
            "TASK": [Piece(formatting.task_indexes(row))],
            "STATE": [Piece(*formatting.state_cell(row))],
            **{_PARAM + name: [Piece(one_line(row.params.get(name, "")))] for name in self.known_params},
            "TRY": [Piece(formatting.tries(row))],
            "TIME": [Piece(formatting.task_time(row))],
            **_usage_cells(row),
            "NOTE": [Piece(row.note, MUTED)]
            if row.count > 1
            else note_cell(row.note, is_flagged=bool(row.flags)),
        }

    def when_empty(self) -> list[Line]:
        if not self.job or not self.view.loaded:
            return []
        if self.row_filter.narrows or self._opened:
            return self.nothing_matches(self.job.task_count)
        return [[], [Piece("  No task has run yet.", MUTED)]]
