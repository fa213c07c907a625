"""This module holds the tasks table."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import TASKS_BY_URGENCY, State
from batch_backend.model.views import JobRow, Page, TaskRow
from batch_tui import formatting
from batch_tui.session import Session
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.table import Column, RowFilter, Table
from batch_tui.widgets.viewport import PageRange

_STARTING_STATES = sorted((State.FAILED, State.HELD, State.RUNNING), key=TASKS_BY_URGENCY.index)
"""The cursor starts on the first task in the most urgent of these states."""


class _OpenedRow(NamedTuple):
    """An `_OpenedRow` is a row of several tasks that was opened, with the filter and key to go back to."""

    row: TaskRow
    row_filter: RowFilter
    key: str | None


def task_range(row: TaskRow) -> range:
    """Return the indexes of a row that is no failure group."""
    return range(row.index, row.index + row.count)


class TasksTable(Table[TaskRow]):
    """The `TasksTable` lists the tasks of the selected job.

    Its failure groups come first. Below them, consecutive tasks in the same state share a row.
    """

    ORDERS: ClassVar[Mapping[str, str]] = {"index": "", "state": "by state", "slowest": "slowest first"}

    FILTER_HINT = "a state, indexes such as 3-9, or part of an error line"

    def __init__(self, session: Session) -> None:
        super().__init__(session, "tasks")
        self.job: JobRow | None = None
        self._opened: _OpenedRow | None = None
        self._user_chose_row = False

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
            self.row_filter = RowFilter(self.row_filter.order)
            self.start_over()
        elif before and job and job.task_count > 1 and not (self._user_chose_row or reading or self.marks):
            failed_before = before.counts.get(State.FAILED, 0)
            # The second failure counts too, as it makes the first group.
            if failed_before < 2 and job.counts.get(State.FAILED, 0) > failed_before:
                self.start_over()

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
            query.fold = True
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
        if width >= 60 or any(row.max_tries > 1 for row in self.view.rows):
            columns.append(Column("TRY", 3, 11, right=True))
        return [*columns, Column("TIME", 4, 7, right=True)]

    def cells(self, row: TaskRow) -> dict[str, Line]:
        if row.failure is not None:
            glyph, colour = formatting.state_symbol(row)
            cause = [Piece(f"{glyph} ", colour), Piece(row.note)]
            return {"TASK": [Piece(formatting.task_indexes(row), "bold")], "NOTE": cause}
        return {
            "TASK": [Piece(formatting.task_indexes(row))],
            "STATE": [Piece(*formatting.state_cell(row))],
            "TRY": [Piece(formatting.tries(row))],
            "TIME": [Piece(formatting.task_time(row))],
            "NOTE": [Piece(row.note, MUTED if row.count > 1 else "")],
        }

    def when_empty(self) -> list[Line]:
        if not self.job or not self.view.loaded:
            return []
        if self.row_filter.narrows or self._opened:
            return self.nothing_matches(self.job.task_count)
        return [[], [Piece("  No task has run yet.", MUTED)]]
