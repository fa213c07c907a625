"""This module arranges the panes of the main screen, and moves the focus between them."""

from typing import NamedTuple

from textual.containers import Horizontal

from batch_backend.model.errors import BatchError
from batch_backend.model.results import GrepMatch
from batch_backend.model.views import JobRow
from batch_tui.session import Session
from batch_tui.widgets.jobs_table import JobsTable
from batch_tui.widgets.line_widget import Pane
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.log_pane import LogPane
from batch_tui.widgets.logs import Logs
from batch_tui.widgets.tasks_table import TasksTable

_NARROW_BELOW = 110
_MIN_JOBS_WIDTH = 44
_MIN_TASKS_WIDTH = 38


class LogPlace(NamedTuple):
    """A `LogPlace` is a task whose logs to go to, or one line of them with the text that `matched` there."""

    job: str
    task: int
    line: GrepMatch | None = None
    matched: str = ""


class Panes:
    """`Panes` knows which pane has the focus and which are in view, and keeps them on one selection.

    The tasks table follows the cursor of the jobs table, and the logs follow that of the tasks table.
    """

    def __init__(self, session: Session) -> None:
        self.jobs = JobsTable(session)
        self.tasks = TasksTable(session)
        self.logs = Logs(session)
        self.tables = Horizontal(self.jobs, self.tasks, id="tables")
        self._panes: list[Pane] = [self.jobs, self.tasks, *self.logs.panes]
        self.active: Pane = self.jobs
        """This is the pane that has the focus."""
        self.table: JobsTable | TasksTable = self.jobs
        """This is the table that last had the focus. Actions are aimed at its cursor or marks."""
        self._narrow = self._zoomed = False
        self._width = 0
        self._last_arrangement: object = None

    @property
    def selected_job(self) -> JobRow:
        """Return the job under the cursor, or raise `BatchError` if there is none."""
        if not self.jobs.selected:
            raise BatchError("No job is selected.")
        return self.jobs.selected

    def resize(self, width: int) -> None:
        self._width = width
        self._narrow = width < _NARROW_BELOW
        self.logs.set_narrow(self._narrow)

    def reload(self) -> None:
        self.jobs.loader.soon()
        self.tasks.loader.soon()
        self.logs.reload()

    def follow_selection(self) -> None:
        """Show the tasks of the selected job, and the logs of the selected task."""
        job = self.jobs.selected
        if job or not self.jobs.view.total:
            self.tasks.show(job, reading=self.active is not self.jobs or self.logs.on_an_earlier_attempt)
        tasks = self.tasks
        self.logs.show(tasks.job_id, tasks.index, tasks.selected_params, tasks.known_params)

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

    async def go_to_logs(self, place: LogPlace) -> None:
        """Select a task, and give the focus to its logs."""
        if self.tasks.job_id != place.job:
            self.go_to(place.job)
            await self.jobs.loader.load_afresh()
            await self.jobs.wait_for_rows()
            self.follow_selection()
        if self.tasks.job_id != place.job:
            raise BatchError(f"Job {place.job} is no longer there.")
        self.tasks.go_to(place.task)
        self.activate(self.tasks)
        await self.tasks.wait_for_rows()
        self.follow_selection()
        if line := place.line:
            await self.logs.go_to_line(line, place.matched)
            self.activate(next((pane for pane in self.logs.shown if line.stream in pane.streams), self.tasks))
        else:
            await self.logs.panes[0].loader.load_afresh()
            self.do_logs()

    def activate(self, pane: Pane) -> None:
        """Give a pane the focus."""
        self.active = pane
        if isinstance(pane, JobsTable | TasksTable):
            self.table = pane

    def arrange(self) -> None:
        """Show and hide the panes, as the width, the zoom and the focus require."""
        if isinstance(self.active, LogPane) and self.active not in self.logs.shown:
            self.active = self.logs.shown[0]
        empty = self.jobs.has_no_jobs
        if empty:
            self.activate(self.jobs)
        tabs = self._tabs() if self._narrow else []
        tasks_width = self._tasks_width()
        arrangement = self.active, self.table, self.logs.view, self._zoomed, empty, tabs, tasks_width
        if arrangement == self._last_arrangement:
            return
        self._last_arrangement = arrangement
        self.tasks.styles.width = tasks_width
        tables = [self.table] if self._narrow else [self.jobs, self.tasks]
        shown: list[Pane] = [self.active] if self._zoomed or empty else [*tables, *self.logs.shown]
        for pane in self._panes:
            pane.display = pane in shown
            pane.active = pane is self.active
        self.tables.display = self.jobs.display or self.tasks.display
        self.logs.display = any(pane.display for pane in self.logs.panes)
        self.jobs.tabs = self.tasks.tabs = tabs
        for pane in shown:
            pane.repaint()

    def _tasks_width(self) -> int | str:
        """Return the width of the tasks table. The table in use takes the width that its text needs.

        The other table has no say, or the two would shift as the cursor moves from job to job.
        """
        if self._narrow or self._zoomed:
            return "1fr"
        width = self._width
        if self.table is self.tasks:
            return min(max(self.tasks.wanted_width, width * 2 // 5), width - _MIN_JOBS_WIDTH)
        return max(width - max(self.jobs.wanted_width, width // 2), _MIN_TASKS_WIDTH)

    def _tabs(self) -> Line:
        def tab(table: JobsTable | TasksTable, command: str) -> Piece:
            if table is self.table:
                return table.heading(f"[{table.title()}]")
            return Piece(table.short_title(), MUTED, command)

        return [tab(self.jobs, "pane_1"), Piece("  "), tab(self.tasks, "pane_2")]

    # Commands

    def _move_focus(self, step: int) -> None:
        panes: list[Pane] = [self.jobs, self.tasks, *self.logs.shown]
        self.activate(panes[(panes.index(self.active) + step) % len(panes)])

    def do_next_pane(self) -> None:
        self._move_focus(1)

    def do_previous_pane(self) -> None:
        self._move_focus(-1)

    def do_pane_1(self) -> None:
        self.activate(self.jobs)

    def do_pane_2(self) -> None:
        self.activate(self.tasks)

    def do_pane_3(self) -> None:
        self.activate(self.logs.shown[0])

    def do_pane_4(self) -> None:
        self.activate(self.logs.shown[-1])

    def do_logs(self) -> None:
        """Focus the log pane that shows the error or the match, or else the first that shows anything."""
        shown = self.logs.shown
        with_found_line = [pane for pane in shown if pane.shows_found_line]
        with_lines = [pane for pane in shown if pane.in_view]
        best_first = [*with_found_line, *with_lines, *shown]
        self.activate(best_first[0])

    def do_zoom(self) -> None:
        self._zoomed = not self._zoomed

    async def do_open(self) -> None:
        """Go one level in: from a job to its nodes or tasks, from those to the logs, and then zoom."""
        await self.wait_for_selection()
        if self.active is self.jobs:
            if not self.jobs.open_row():
                self.activate(self.tasks)
        elif self.active is not self.tasks:
            self.do_zoom()
        elif not self.tasks.open_row():
            self.do_logs()

    def do_back(self) -> None:
        """Go one level out: first inside the focused pane, then out of the zoom, then to the pane before."""
        area = self.table if self.active is self.table else self.logs
        if area.step_back():
            return
        if self._zoomed:
            self._zoomed = False
        else:
            self.activate(self.jobs if self.active is self.table else self.table)
