"""The commands that open something over the main screen. Dialogs are imported when first wanted."""

from batch_backend.model.errors import BatchError
from batch_backend.model.units import plural
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.panes import Panes
from batch_tui.session import EngineChosen
from batch_tui.widgets.log_pane import LogPane


class ViewCommands:
    def __init__(self, screen: CommandScreen[None], panes: Panes) -> None:
        self._screen, self._panes, self._session = screen, panes, screen.session

    def _go_to(self, job: str | None) -> None:
        if job:
            self._panes.go_to(job)
            self._screen.after_command()

    async def do_details(self) -> None:
        from batch_tui.screens.details import Details

        panes = self._panes
        await panes.wait_for_selection()
        row = panes.tasks.selected if panes.active is not panes.jobs else None
        task = panes.tasks.index if row and (row.failure is None or panes.active is not panes.tasks) else None
        await self._screen.app.push_screen(Details(self._session, panes.job.id, task))

    async def do_graph(self) -> None:
        from batch_tui.screens.graph import GraphDialog

        await self._panes.wait_for_selection()
        await self._screen.app.push_screen(GraphDialog(self._session, self._panes.job), self._go_to)

    async def do_quotas(self, name: str | None = None, *, editing: bool = False) -> None:
        from batch_tui.screens.quotas import QuotasDialog

        job = self._panes.jobs.selected
        dialog = QuotasDialog(self._session, name, job.id if job else None)
        await self._screen.app.push_screen(dialog, self._go_to)
        if editing:
            dialog.do_set_limit()

    async def do_set_limit(self) -> None:
        await self.do_quotas(editing=True)

    async def do_engine(self) -> None:
        from batch_tui.screens.engines import EnginesDialog

        def chosen(name: str | None) -> None:
            if name and name != self._session.client.engine:
                self._screen.post_message(EngineChosen(self._session.for_engine(name)))

        engines = await off_thread(self._session.client.engines)
        await self._screen.app.push_screen(EnginesDialog(self._session, engines), chosen)

    async def do_help(self) -> None:
        from batch_tui.screens.help import Help

        await self._screen.app.push_screen(Help(self._session))

    async def do_palette(self) -> None:
        from batch_tui.screens.palette import PaletteDialog

        async def chosen(name: str | None) -> None:
            if name:
                await self._screen.run_command(name)

        await self._screen.app.push_screen(PaletteDialog(self._session), chosen)

    def do_copy(self) -> None:
        panes = self._panes
        if isinstance(panes.active, LogPane):
            lines = [line.text for line in panes.active.in_view]
            text, what = "\n".join(lines), plural(len(lines), "line")
        elif panes.active is panes.jobs:
            text = what = " ".join(panes.jobs.marks) or panes.job.id
        elif task := panes.tasks.selected:
            text = what = (
                task.note if task.failure is not None else f"{panes.job.id}.{formatting.task_indexes(task)}"
            )
        else:
            text = what = ""
        if not text:
            raise BatchError("There is nothing to copy.")
        self._screen.app.copy_to_clipboard(text)
        self._screen.toast(f"Copied {what[:80]}")
