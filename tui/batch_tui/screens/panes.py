"""The panes of the main screen: which has the keys, which are in view, and what each is showing."""

from textual.containers import Horizontal

from batch_backend.model.errors import BatchError
from batch_backend.model.views import JobRow
from batch_tui.session import Session
from batch_tui.widgets.jobs_table import JobsTable
from batch_tui.widgets.line_widget import Pane
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.log_pane import LogPane
from batch_tui.widgets.logs import Logs
from batch_tui.widgets.tasks_table import TasksTable

NARROW_BELOW = 110


class Panes:
    def __init__(self, session: Session) -> None:
        self.jobs, self.tasks, self.logs = JobsTable(session), TasksTable(session), Logs(session)
        self.tables = Horizontal(self.jobs, self.tasks, id="tables")
        self._panes: list[Pane] = [self.jobs, self.tasks, *self.logs.panes]
        self.active: Pane = self.jobs
        self.table: JobsTable | TasksTable = self.jobs
        """The one that last had the keys. Actions are aimed at its cursor or marks."""
        self._narrow = self._zoomed = False
        self._arranged: object = None

    @property
    def job(self) -> JobRow:
        if not (job := self.jobs.selected):
            raise BatchError("No job is selected.")
        return job

    def resize(self, width: int) -> None:
        self._narrow = width < NARROW_BELOW
        self.logs.set_narrow(self._narrow)

    def reload(self) -> None:
        self.jobs.loader.soon()
        self.tasks.loader.soon()
        self.logs.reload()

    def follow_selection(self) -> None:
        job = self.jobs.selected
        if job or not self.jobs.view.total:
            self.tasks.show(job, reading=self.active is not self.jobs or self.logs.on_an_earlier_attempt)
        self.logs.show(self.tasks.job.id if self.tasks.job else None, self.tasks.index)

    async def wait_for_selection(self, *, with_task: bool = False) -> None:
        """Wait until the table has the row that earlier keys moved the cursor to."""
        if not self.jobs.selected or self.jobs.selected.key != self.jobs.view.key:
            await self.jobs.loader.done()
        self.follow_selection()
        if (with_task or self.table is self.tasks) and not self.tasks.selected:
            await self.tasks.loader.done()
            self.follow_selection()

    def go_to(self, job: str) -> None:
        self.jobs.go_to(job)
        self.activate(self.jobs)

    def activate(self, pane: Pane) -> None:
        self.active = pane
        if isinstance(pane, JobsTable | TasksTable):
            self.table = pane

    def arrange(self) -> None:
        if isinstance(self.active, LogPane) and self.active not in self.logs.shown:
            self.active = self.logs.shown[0]
        empty = self.jobs.view.loaded and not self.jobs.view.total and not self.jobs.row_filter.narrows
        if empty:
            self.activate(self.jobs)
        state = self.active, self.table, self.logs.view, self._narrow, self._zoomed, empty, self._tabs()
        if state == self._arranged:
            return
        self._arranged = state
        tables = [self.table] if self._narrow else [self.jobs, self.tasks]
        shown: list[Pane] = [self.active] if self._zoomed or empty else [*tables, *self.logs.shown]
        for pane in self._panes:
            pane.display, pane.active = pane in shown, pane is self.active
        self.tables.display = self.jobs.display or self.tasks.display
        self.logs.display = any(pane.display for pane in self.logs.panes)
        self.jobs.tabs = self.tasks.tabs = self._tabs()
        for pane in shown:
            pane.repaint()

    def _tabs(self) -> Line:
        line: Line = []
        tables: list[JobsTable | TasksTable] = [self.jobs, self.tasks] if self._narrow else []
        for number, table in enumerate(tables, 1):
            if table is self.table:
                line += [table.heading(f"[{table.title()}]"), Piece("  ")]
            else:
                line += [Piece(" ".join(table.title().split()[:2]), MUTED, f"pane_{number}"), Piece("  ")]
        return line[:-1]

    # Commands

    def _step(self, by: int) -> None:
        panes = self._panes[: 2 + len(self.logs.shown)]
        self.activate(panes[(panes.index(self.active) + by) % len(panes)])

    def do_next_pane(self) -> None:
        self._step(1)

    def do_previous_pane(self) -> None:
        self._step(-1)

    def do_pane_1(self) -> None:
        self.activate(self.jobs)

    def do_pane_2(self) -> None:
        self.activate(self.tasks)

    def do_pane_3(self) -> None:
        self.activate(self.logs.shown[0])

    def do_pane_4(self) -> None:
        self.activate(self.logs.shown[-1])

    def do_logs(self) -> None:
        """To the pane with the error in it, or else the first that has anything."""
        shown = self.logs.shown
        with_hit = [pane for pane in shown if any(line.position == pane.hit for line in pane.in_view)]
        self.activate([*with_hit, *(pane for pane in shown if pane.in_view), shown[0]][0])

    def do_zoom(self) -> None:
        self._zoomed = not self._zoomed

    async def do_open(self) -> None:
        await self.wait_for_selection()
        if self.active is self.jobs:
            if not self.jobs.open_row():
                self.activate(self.tasks)
        elif self.active is not self.tasks:
            self.do_zoom()
        elif not self.tasks.open_row():
            self.do_logs()

    def do_back(self) -> None:
        if self.active is self.table:
            if self.table.step_back():
                return
        elif self.logs.step_back():
            return
        if self._zoomed:
            self._zoomed = False
        else:
            self.activate(self.jobs if self.active is self.table else self.table)
