"""The jobs, or the nodes of a DAG that has been opened."""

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
from batch_tui.widgets.table import Column, RowFilter, Table
from batch_tui.widgets.viewport import PageRange

_BAR_CELLS = 10


class JobsTable(Table[JobRow]):
    ORDERS: ClassVar[Mapping[str, str]] = {
        "newest": "newest first",
        "oldest": "oldest first",
        "state": "by state",
        "name": "by name",
        "longest": "longest first",
    }

    FILTER_HINT = "part of an id, a name or a state"

    def __init__(self, session: Session) -> None:
        super().__init__(session, "jobs")
        self.dag: JobRow | None = None
        self._sought: str | None = None
        self._outside = self.row_filter
        """How the jobs were sifted before a DAG was opened."""

    def fetch(self, row_filter: RowFilter, place: PageRange) -> Page[JobRow]:
        query = JobQuery.model_validate(row_filter._asdict() | dict(place))
        query.parent = self.dag.id if self.dag else None
        return self.session.client.job_page(query)

    def go_to(self, job: str) -> None:
        self.row_filter, self.view.key, self._sought = RowFilter(self.row_filter.order), job, job
        self._outside = RowFilter(self._outside.order)
        self.reload()

    async def load(self) -> None:
        job, self._sought = self._sought, None
        if job and (dag := await off_thread(self._dag_of, job), self.dag) != (None, None):
            self._enter(dag, job)
        try:
            await super().load()
            gone = self.view.loaded and not self.view.total and not self.row_filter.narrows
        except NotFound:
            gone = True
        if self.dag and gone:
            self._enter(None)

    def _dag_of(self, job: str) -> JobRow | None:
        parent = self.session.client.job(job).parent
        return self.session.client.job(parent) if parent else None

    def _enter(self, dag: JobRow | None, key: str | None = None) -> None:
        if not self.dag:
            self._outside = self.row_filter
        self.dag, self.row_filter = dag, RowFilter("oldest") if dag else self._outside
        self.start_over(key)

    def open_row(self) -> bool:
        if (row := self.selected) and row.node_count:
            self._enter(row)
        return bool(row and row.node_count)

    def first_key(self) -> str | None:
        if not self.dag:
            return None
        problems = self.session.client.job_page(JobQuery(parent=self.dag.id, problems=True, order="oldest"))
        return next((row.key for row in problems.rows if row.state in (State.FAILED, State.HELD)), None)

    def step_back(self) -> bool:
        if super().step_back():
            return True
        if (dag := self.dag) and dag.parent:
            self.go_to(dag.id)
        elif dag:
            self._enter(None, dag.id)
        return dag is not None

    async def drop_marks_of_deleted_jobs(self) -> None:
        if self.marks:
            results = await off_thread(self.session.client.act, Action.HOLD, *self.marks, preview=True)
            gone = {result.target for result in results if result.job is None}
            self.marks = {key: mark for key, mark in self.marks.items() if key not in gone}
            self.repaint()

    def title(self) -> str:
        return f"1 Nodes of {self.dag.id} {self.dag.name}" if self.dag else "1 Jobs"

    def columns(self, width: int) -> Sequence[Column]:
        return [
            Column("ID", 2, 20, right=True),
            Column("NAME", 8, max(8, width // 6)),
            Column("STATE", 9, 12),
            *[Column("TASKS", _BAR_CELLS, _BAR_CELLS)] * (not self.tabs),
            *[Column("DONE", 5, 11, right=True), Column("TIME", 5, 7, right=True)] * (width >= 56),
        ]

    def cells(self, row: JobRow) -> dict[str, Line]:
        return {
            "ID": [Piece(row.id)],
            "NAME": [*[Piece("▸ ", ACCENT)] * bool(row.node_count), Piece(row.name)],
            "STATE": [Piece(*formatting.state_cell(row))],
            "TASKS": [Piece(*part) for part in formatting.bar(row.counts, _BAR_CELLS)],
            "DONE": [Piece(formatting.done(row))],
            "TIME": [Piece(formatting.elapsed(row))],
            "NOTE": [Piece(formatting.job_note(row))],
        }

    def when_empty(self) -> list[Line]:
        session, key = self.session, self.session.keymap.key
        if not self.view.loaded:
            return [[], [Piece("  The jobs cannot be read.", "red")]]
        if self.row_filter.narrows:
            total = sum(session.overview.counts.values()) if session.overview else 0
            total = self.dag.node_count if self.dag else total
            return [[], [Piece(f"  0 of {total:,} match.  "), Piece(f"{key('back')} shows all.", MUTED)]]
        if self.dag:
            return []
        lines = [
            [Piece("  No jobs yet.", "bold")],
            [
                Piece(f"  {key('submit'):3} ", KEY, "submit"),
                Piece("submit a command or a job file", "", "submit"),
            ],
            [Piece(f"  {key('palette'):3} ", KEY, "sample"), Piece("run the sample pipeline", "", "sample")],
            [Piece("  or from any shell:", MUTED)],
            [Piece("  batch-tui run -- make test")],
            [Piece("  Jobs keep running when you quit.", MUTED)],
        ]
        roomy = self.size.height >= 12
        return [[], lines[0], [], *lines[1:3], [], *lines[3:5], [], lines[5]] if roomy else lines
