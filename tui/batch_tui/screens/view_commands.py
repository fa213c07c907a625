"""This module holds the main screen's commands that open a dialog to look at, and the one that copies."""

from typing import TYPE_CHECKING

from batch_backend.model.errors import BatchError
from batch_backend.model.units import plural
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.panes import LogPlace, Panes
from batch_tui.session import EngineChosen
from batch_tui.widgets.log_pane import LogPane

if TYPE_CHECKING:
    from batch_tui.screens.results import ResultsChoices, ResultsView
    from batch_tui.widgets.match_list import Search


class ViewCommands:
    """`ViewCommands` is a handler of the main screen. It imports each dialog only when that is opened."""

    def __init__(self, screen: CommandScreen[None], panes: Panes) -> None:
        self._screen = screen
        self._panes = panes
        self._session = screen.session
        self._results_choices: dict[str, ResultsChoices] = {}
        self._last_search: Search | None = None

    def _go_to(self, job: str | None) -> None:
        if job:
            self._panes.go_to(job)
            self._screen.after_command()

    def _task_in_focus(self) -> int | None:
        """Return the task that the focused pane is about, or None if it is about more than a task."""
        panes = self._panes
        row = panes.tasks.selected
        if panes.active is panes.jobs or not row:
            return None
        if panes.active is panes.tasks and row.failure is not None:
            return None
        return panes.tasks.index

    async def do_details(self) -> None:
        from batch_tui.screens.details import DetailsDialog

        await self._panes.wait_for_selection()
        dialog = DetailsDialog(self._session, self._panes.selected_job.id, self._task_in_focus())
        await self._screen.open_dialog(dialog)

    async def _go_to_logs(self, place: LogPlace | None) -> None:
        if place:
            await self._screen.perform(lambda: self._panes.go_to_logs(place))

    async def _open_results(self) -> "ResultsView":
        from batch_tui.screens.results import ResultsChoices, ResultsView

        await self._panes.wait_for_selection()
        job = self._panes.selected_job
        view = ResultsView(self._session, job, self._results_choices.setdefault(job.id, ResultsChoices()))
        await self._screen.open_dialog(view, self._go_to_logs)
        return view

    async def do_results(self) -> None:
        await self._open_results()

    async def do_metrics(self) -> None:
        view = await self._open_results()
        if view.is_active:
            await view.do_metrics()

    async def do_usage(self) -> None:
        from batch_tui.screens.usage import UsageView

        await self._panes.wait_for_selection()
        view = UsageView(self._session, self._panes.selected_job, self._task_in_focus())
        await self._screen.open_dialog(view, self._go_to_logs)

    async def do_search(self, *, everywhere: bool = False) -> None:
        """Open the search. If the last one had the same scope, it comes back with what it found."""
        from batch_tui.screens.search import SearchView
        from batch_tui.widgets.match_list import Search

        await self._panes.wait_for_selection()
        job = None if everywhere else self._panes.selected_job
        search = self._last_search
        if not search or (search.job and search.job.id) != (job and job.id):
            search = self._last_search = Search(job)
        view = SearchView(self._session, search, self._panes.jobs.selected)
        await self._screen.open_dialog(view, self._go_to_logs)

    async def do_search_all(self) -> None:
        await self.do_search(everywhere=True)

    async def do_graph(self) -> None:
        from batch_tui.screens.graph import GraphDialog

        await self._panes.wait_for_selection()
        await self._screen.open_dialog(GraphDialog(self._session, self._panes.selected_job), self._go_to)

    async def do_quotas(self, name: str | None = None, *, editing: bool = False) -> None:
        from batch_tui.screens.quotas import QuotasDialog

        job = self._panes.jobs.selected
        dialog = QuotasDialog(self._session, name, job.id if job else None)
        await self._screen.open_dialog(dialog, self._go_to)
        if editing:
            dialog.do_set_limit()

    async def do_set_limit(self) -> None:
        await self.do_quotas(editing=True)

    async def do_engine(self) -> None:
        from batch_tui.screens.engines import EnginesDialog

        def switch_to(name: str | None) -> None:
            if name and name != self._session.client.engine:
                self._screen.post_message(EngineChosen(self._session.for_engine(name)))

        engines = await off_thread(self._session.client.engines)
        await self._screen.open_dialog(EnginesDialog(self._session, engines), switch_to)

    async def do_doctor(self) -> None:
        from batch_tui.screens.doctor import DoctorDialog

        await self._screen.open_dialog(DoctorDialog(self._session))

    async def do_help(self) -> None:
        from batch_tui.screens.help import HelpDialog

        await self._screen.open_dialog(HelpDialog(self._session))

    async def do_palette(self) -> None:
        from batch_tui.screens.palette import PaletteDialog

        async def run_chosen(name: str | None) -> None:
            if name:
                await self._screen.run_command(name)

        await self._screen.open_dialog(PaletteDialog(self._session), run_chosen)

    def _selection_text(self) -> str:
        """Return the marked or selected jobs' ids, the selected tasks' reference, or a failure's cause."""
        panes = self._panes
        if panes.active is panes.jobs:
            return " ".join(panes.jobs.marks) or panes.selected_job.id
        task = panes.tasks.selected
        if not task:
            return ""
        if task.failure is not None:
            return task.note
        return f"{panes.selected_job.id}.{formatting.task_indexes(task)}"

    def do_copy(self) -> None:
        if isinstance(self._panes.active, LogPane):
            lines = self._panes.active.in_view
            text = "\n".join(line.text for line in lines)
            description = plural(len(lines), "line")
        else:
            text = self._selection_text()
            description = text[:80]
        if not text:
            raise BatchError("There is nothing to copy.")
        self._screen.app.copy_to_clipboard(text)
        self._screen.toast(f"Copied {description}")
