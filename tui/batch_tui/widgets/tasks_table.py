"""The tasks of the selected job: its failures by cause, then its tasks with like neighbours folded."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import State
from batch_backend.model.views import JobRow, Page, TaskRow
from batch_tui import formatting
from batch_tui.session import Session
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.table import Column, RowFilter, Table
from batch_tui.widgets.viewport import PageRange

_WORTH_OPENING = (State.FAILED, State.HELD, State.RUNNING)


class _Inside(NamedTuple):
    """A row of several tasks that has been opened, and what to go back to."""

    row: TaskRow
    row_filter: RowFilter
    key: str | None


def span(row: TaskRow) -> range:
    return range(row.index, row.index + row.count)


class TasksTable(Table[TaskRow]):
    ORDERS: ClassVar[Mapping[str, str]] = {"index": "", "state": "by state", "slowest": "slowest first"}

    FILTER_HINT = "a state, indexes such as 3-9, or part of an error line"

    def __init__(self, session: Session) -> None:
        super().__init__(session, "tasks")
        self.job: JobRow | None = None
        self._inside: _Inside | None = None
        self._steered = False

    def show(self, job: JobRow | None, *, reading: bool) -> None:
        """If nobody has chosen a task or is `reading` one, a job's first failure takes the cursor."""
        before, self.job = self.job, job
        if (before and before.id) != (job and job.id):
            self._inside, self._steered, self.row_filter = None, False, RowFilter(self.row_filter.order)
            self.start_over()
        elif before and job and job.task_count > 1 and not (self._steered or reading or self.marks):
            failed = [it.counts.get(State.FAILED, 0) for it in (before, job)]
            if failed[0] < min(failed[1], 2):  # the first failure, or the first group of them
                self.start_over()

    @property
    def index(self) -> int | None:
        """The task whose logs are shown. It stays the same when its row is folded into others."""
        if not (row := self.selected):
            return None
        key = self.view.key
        return int(key) if key and key.isdigit() and self.covers(row, key) else row.index

    def covers(self, row: TaskRow, key: str) -> bool:
        return row.key == key or (row.failure is None and key.isdigit() and int(key) in span(row))

    def fetch(self, row_filter: RowFilter, place: PageRange) -> Page[TaskRow]:
        job, inside = self.job, self._inside
        if not job:
            return Page[TaskRow](rows=[], offset=0, total=0)
        query = TaskQuery.model_validate(row_filter._asdict() | dict(place) | {"fold": not inside})
        if inside and inside.row.failure is not None:
            query.failure = inside.row.failure
        elif inside:
            query.text = query.text or formatting.task_indexes(inside.row)
        return self.session.client.task_page(job.id, query)

    def first_key(self) -> str | None:
        job = self.job
        if not job or job.task_count == 1 or self._inside or job.counts.get(State.FAILED, 0) > 1:
            return None  # the top row, which for several failures is their commonest cause
        states = [state for state in _WORTH_OPENING if state in job.counts][:1]
        rows = self.session.client.task_page(job.id, TaskQuery(states=states, limit=1)).rows if states else []
        return rows[0].key if rows else None

    def scroll_rows(self, rows: int) -> None:
        self._steered = True
        super().scroll_rows(rows)

    def open_row(self) -> bool:
        """Show each task of a row that stands for several."""
        if not (row := self.selected) or (row.count == 1 and row.failure is None):
            return False
        key = None if row.failure is not None else str(self.index)
        self._inside, self._steered = _Inside(row, self.row_filter, self.view.key), True
        self.row_filter = RowFilter(self.row_filter.order)
        self.start_over(key)
        return True

    def step_back(self) -> bool:
        if super().step_back():
            return True
        inside, self._inside = self._inside, None
        if inside:
            self.row_filter = inside.row_filter
            self.start_over(inside.key)
        return inside is not None

    def title(self) -> str:
        if not self.job:
            return "2 Tasks"
        if not self._inside:
            return f"2 {'Nodes' if self.job.node_count else 'Tasks'} of {self.job.id} {self.job.name}"
        row = self._inside.row
        if row.failure is None:
            return f"2 Tasks {formatting.task_indexes(row)} of {self.job.id} {self.job.name}"
        return f"2 Tasks of {self.job.id} with {row.note}"

    def columns(self, width: int) -> Sequence[Column]:
        retries = any(row.max_tries > 1 for row in self.view.rows) or width >= 60
        return [
            Column("TASK", 4, 17, right=True),
            Column("STATE", 9, 12),
            *[Column("TRY", 3, 11, right=True)] * retries,
            Column("TIME", 4, 7, right=True),
        ]

    def cells(self, row: TaskRow) -> dict[str, Line]:
        state = Piece(*formatting.state_cell(row))
        if row.failure is not None:
            cause = [state._replace(text=f"{formatting.state_look(row).glyph} "), Piece(row.note)]
            return {"TASK": [Piece(formatting.task_indexes(row), "bold")], "NOTE": cause}
        return {
            "TASK": [Piece(formatting.task_indexes(row))],
            "STATE": [state],
            "TRY": [Piece(formatting.tries(row))],
            "TIME": [Piece(formatting.task_time(row))],
            "NOTE": [Piece(row.note, MUTED if row.count > 1 else "")],
        }

    def when_empty(self) -> list[Line]:
        if not self.job or not self.view.loaded:
            return []
        back = Piece(f"{self.session.keymap.key('back')} shows all.", MUTED)
        if self.row_filter.narrows or self._inside:
            return [[], [Piece(f"  0 of {self.job.task_count:,} match.  "), back]]
        return [[], [Piece("  No task has run yet.", MUTED)]]
