"""This module holds the jobs table."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from batch_backend.model.errors import NotFound
from batch_backend.model.queries import JobQuery
from batch_backend.model.states import Action, State
from batch_backend.model.views import JobRow, Page
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.session import Session
from batch_tui.widgets.lines import ACCENT, KEY, MUTED, Line, Piece
from batch_tui.widgets.table import Column, RowFilter, Table, note_cell
from batch_tui.widgets.viewport import PageRange

_BAR_WIDTH = 10
_MIN_NOTE_WIDTH = 18


class JobsTable(Table[JobRow]):
    """The `JobsTable` lists the jobs, or the nodes of the DAG that has been opened."""

    ORDERS: ClassVar[Mapping[str, str]] = {
        "newest": "newest first",
        "oldest": "oldest first",
        "state": "by state",
        "name": "by name",
        "longest": "longest first",
    }

    FILTER_HINT = "part of an id, a name or a state"
    SHOWS_REFUSALS = False

    def __init__(self, session: Session) -> None:
        super().__init__(session, "jobs")
        self.dag: JobRow | None = None
        self._job_to_find: str | None = None
        self._filter_outside_dag = self.row_filter

    def fetch(self, row_filter: RowFilter, page_range: PageRange) -> Page[JobRow]:
        query = JobQuery.model_validate(row_filter._asdict() | dict(page_range))
        query.parent = self.dag.id if self.dag else None
        return self.session.client.job_page(query)

    def go_to(self, job: str) -> None:
        """Put the cursor on a job. That clears the filter, and opens or leaves a DAG if need be."""
        self.row_filter = RowFilter(self.row_filter.order)
        self._filter_outside_dag = RowFilter(self._filter_outside_dag.order)
        self.view.key = self._job_to_find = job
        self.reload()

    @property
    def has_no_jobs(self) -> bool:
        """Return whether there is known to be no row, even without a filter."""
        return self.view.loaded and not self.view.total and not self.row_filter.narrows

    async def load(self) -> None:
        job = self._job_to_find
        self._job_to_find = None
        if job:
            dag = await off_thread(self._dag_of, job)
            if dag or self.dag:
                self._show_dag(dag, job)
        try:
            await super().load()
            dag_is_gone = self.has_no_jobs
        except NotFound:
            dag_is_gone = True
        if self.dag and dag_is_gone:
            self._show_dag(None)

    def _dag_of(self, job: str) -> JobRow | None:
        parent = self.session.client.job(job).parent
        return self.session.client.job(parent) if parent else None

    def _show_dag(self, dag: JobRow | None, key: str | None = None) -> None:
        """List the nodes of the DAG, or for None the jobs, with the cursor on `key`."""
        if not self.dag:
            self._filter_outside_dag = self.row_filter
        self.dag = dag
        self.row_filter = RowFilter("oldest") if dag else self._filter_outside_dag
        self.start_over(key)

    def open_row(self) -> bool:
        """List the nodes of the selected row. Return False if it is no DAG."""
        row = self.selected
        if not row or not row.node_count:
            return False
        self._show_dag(row)
        return True

    def first_key(self) -> str | None:
        if not self.dag:
            return None
        problems = self.session.client.job_page(JobQuery(parent=self.dag.id, problems=True, order="oldest"))
        return next((row.key for row in problems.rows if row.state in (State.FAILED, State.HELD)), None)

    def step_back(self) -> bool:
        if super().step_back():
            return True
        if not self.dag:
            return False
        if self.dag.parent:
            self.go_to(self.dag.id)
        else:
            self._show_dag(None, self.dag.id)
        return True

    async def drop_marks_of_deleted_jobs(self) -> None:
        if self.marks:
            # A preview changes nothing, and looks up all its targets in one request.
            results = await off_thread(self.session.client.act, Action.HOLD, *self.marks, preview=True)
            gone = {result.target for result in results if result.job is None}
            self.marks = {key: mark for key, mark in self.marks.items() if key not in gone}
            self.repaint()

    def title(self) -> str:
        return f"1 Nodes of {self.dag.id} {self.dag.name}" if self.dag else "1 Jobs"

    def short_title(self) -> str:
        return "1 Nodes" if self.dag else "1 Jobs"

    def columns(self, width: int) -> Sequence[Column]:
        columns = [
            Column("ID", 2, 20, right=True),
            Column("NAME", 8, max(8, self.screen.size.width // 8)),
            Column("STATE", 9, 12),
        ]
        if not self.tabs:
            columns.append(Column("TASKS", _BAR_WIDTH, _BAR_WIDTH))
        return [*columns, Column("DONE", 5, 11, right=True), Column("TIME", 5, 7, right=True)]

    def fit_columns(self, columns: Sequence[Column], width: int) -> Sequence[Column]:
        """Drop the bar, the time and the count, in this order, until the notes have some room."""
        note_width = min(
            _MIN_NOTE_WIDTH, max((len(formatting.job_note(row)) for row in self.view.rows), default=0)
        )
        for name in ("TASKS", "TIME", "DONE"):
            if self.width_of_columns(columns) + 1 + note_width > width:
                columns = [column for column in columns if column.name != name]
        return columns

    def cells(self, row: JobRow) -> dict[str, Line]:
        return {
            "ID": [Piece(row.id)],
            "NAME": [Piece("▸ " if row.node_count else "", ACCENT), Piece(row.name)],
            "STATE": [Piece(*formatting.state_cell(row))],
            "TASKS": [Piece(text, colour) for text, colour in formatting.bar(row.counts, _BAR_WIDTH)],
            "DONE": [Piece(formatting.done(row))],
            "TIME": [Piece(formatting.elapsed(row))],
            "NOTE": note_cell(formatting.job_note(row), is_flagged=any(row.flags.values())),
        }

    def when_empty(self) -> list[Line]:
        if not self.view.loaded:
            return [[], [Piece("  The jobs cannot be read.", "red")]]
        if self.dag:
            return self.nothing_matches(self.dag.node_count) if self.row_filter.narrows else []
        if self.row_filter.narrows:
            overview = self.session.overview
            return self.nothing_matches(sum(overview.counts.values()) if overview else 0)
        return self._first_run_hints()

    def _first_run_hints(self) -> list[Line]:
        def hint(key: str, label: str, command: str) -> Line:
            return [Piece(f"  {key:3} ", KEY, command), Piece(label, click=command)]

        keymap = self.session.keymap
        lines = [
            [],
            [Piece("  No jobs yet.", "bold")],
            [],
            hint(keymap.key("submit"), "submit a command or a job file", "submit"),
            hint(keymap.key("palette"), "run the sample pipeline", "sample"),
            [],
            [Piece("  or from any shell:", MUTED)],
            [Piece("  batch-tui run -- make test")],
            [],
            [Piece("  Jobs keep running when you quit.", MUTED)],
        ]
        return lines if self.size.height >= 12 else [line for line in lines if line]
