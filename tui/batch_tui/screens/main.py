"""The main screen: what is happening, why, and what it printed."""

from collections.abc import Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Input, Label

from batch_backend.model.states import FINISHED
from batch_backend.model.views import Ending
from batch_tui import formatting, summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.job_commands import JobCommands
from batch_tui.screens.panes import Panes
from batch_tui.screens.view_commands import ViewCommands
from batch_tui.session import ConnectionLost, DaemonChanged, Session
from batch_tui.widgets.bars import Alert, Gauges, Header, KeyBar, WhyLine
from batch_tui.widgets.line_widget import LineWidget, Pane
from batch_tui.widgets.table import Table

_ACTS = (("submit", "submit"), ("cancel", "cancel"), ("retry", "retry"))
_TABLE_KEYS = (
    *(*_ACTS, ("find", "filter"), ("logs", "logs"), ("quotas", "quotas")),
    *(("next_error", "next error"), ("graph", "graph"), ("hold", "hold"), ("palette", "more")),
)
_LOG_KEYS = (
    *(("find", "search"), ("next_error", "next error"), ("follow", "follow"), ("streams", "streams")),
    *(
        ("level", "level"),
        ("wrap", "wrap"),
        ("zoom", "zoom"),
        ("previous_attempt", "attempt"),
        ("retry", "retry"),
    ),
)
_ABOUT_THE_LOG = {"next_error", "previous_error", "previous_attempt", "next_attempt", "pager"}
_TOASTS_AT_ONCE = 2
_TOAST_PAUSE = 1.0


class MainScreen(CommandScreen[None]):
    def __init__(self, session: Session, *, first: bool = False) -> None:
        super().__init__(session)
        self._first = first
        self.panes = Panes(session)
        self._doers = JobCommands(self, self.panes), ViewCommands(self, self.panes)
        self._status = Header(session), Gauges(session), Alert(session)
        self._why, self._keys = WhyLine(session), KeyBar(session)
        self._field = Input(compact=True, select_on_focus=False)
        self._field.cursor_blink = False
        self._prompt = Horizontal(Label(), self._field, id="prompt")
        self._overview = Loader(self, self._load_overview)
        self._toaster = Loader(self, self._toast, min_pause=_TOAST_PAUSE)
        self._ended: list[Ending] = []
        self._revision: int | None = None

    def compose(self) -> ComposeResult:
        yield from self._status
        yield from (self.panes.tables, self._why, self.panes.logs, self._keys, self._prompt)

    def on_mount(self) -> None:
        self.session.open(self.post_message)
        self.set_interval(1, self._tick)

    def on_unmount(self) -> None:
        self.session.close()

    def on_resize(self, event: events.Resize) -> None:
        self.panes.resize(event.size.width)
        self.after_command()
        self.query_one(Alert).repaint()

    def handlers(self) -> Sequence[object]:
        panes = self.panes
        return [self, panes, panes.active, panes.table, panes.logs, *self._doers, self.app]

    async def run_command(self, name: str, *arguments: str) -> bool:
        if not self.panes.jobs.view.loaded:  # a key typed ahead is meant for the rows that are about to come
            await self.perform(self.panes.jobs.loader.done)
        if name in _ABOUT_THE_LOG:
            await self.perform(lambda: self.panes.wait_for_selection(with_task=True))
        return await super().run_command(name, *arguments)

    # Keeping up with the daemon

    def on_daemon_changed(self, message: DaemonChanged) -> None:
        change, was_lost = message.change, self.session.lost
        self.session.lost = None
        if was_lost or change.revision != self._revision:
            self._revision = change.revision
            self.reload()
        if was_lost:
            self._repaint_all()
        if change.ended:
            self._ended += change.ended
            self._toaster.soon()

    def on_connection_lost(self, message: ConnectionLost) -> None:
        if message.fatal and self._first:
            self.app.exit(message.error)
        self.session.note_loss(message.error)
        self._repaint_all()

    def reload(self) -> None:
        self._overview.soon()
        self.panes.reload()

    def _tick(self) -> None:
        """Times, countdowns and percentages move with no event."""
        overview = self.session.overview
        if overview and not self.session.lost and overview.counts.keys() - FINISHED:
            self.reload()
        self.query_one(Header).repaint()

    async def _load_overview(self) -> None:
        session = self.session
        before, stale = session.overview, session.staleness
        session.overview = overview = await off_thread(session.client.overview)
        if not before or stale != session.staleness:
            self._repaint_all()
        for bar in self._status:
            bar.repaint()
        for dialog in self.app.screen_stack:
            if isinstance(dialog, CommandScreen) and dialog is not self:
                dialog.reload()
        if before and sum(overview.counts.values()) < sum(before.counts.values()):
            await self.panes.jobs.drop_marks_of_deleted_jobs()

    async def _toast(self) -> None:
        ended, self._ended = self._ended, []
        for text, bad in summaries.endings(ended, _TOASTS_AT_ONCE):
            self.notify(text, severity="error" if bad else "information", markup=False, timeout=4)

    def _repaint_all(self) -> None:
        for widget in self.query(LineWidget):
            widget.repaint()

    # Selection

    def on_table_changed(self) -> None:
        self.panes.follow_selection()
        self.after_command()

    def on_pane_touched(self, message: Pane.Touched) -> None:
        self._close_prompt()
        self.panes.activate(message.pane)
        self.after_command()

    def after_command(self) -> None:
        panes = self.panes
        panes.arrange()
        job, task = panes.jobs.selected, panes.tasks.selected
        if job and task and panes.table is panes.tasks and panes.tasks.job and panes.tasks.job.id == job.id:
            self._why.say(formatting.state_look(task), *summaries.of_task(job, task))
        elif job:
            self._why.say(formatting.state_look(job), *summaries.of_job(job))
        else:
            self._why.say(formatting.Symbol(" ", ""), "", "")
        self._keys.commands = _TABLE_KEYS if isinstance(panes.active, Table) else _LOG_KEYS
        self._keys.repaint()

    # The prompt

    def do_find(self) -> None:
        field, pane = self._field, self.panes.active
        filtering = isinstance(pane, Table)
        self._prompt.query_one(Label).update("filter" if filtering else "search")
        with field.prevent(Input.Changed):
            field.value = pane.row_filter.text if isinstance(pane, Table) else ""
        field.placeholder = pane.FILTER_HINT if isinstance(pane, Table) else "text, in any letter case"
        field.cursor_position = len(field.value)
        self._prompt.display, self._keys.display = True, False
        self.set_focus(field)

    def _close_prompt(self) -> None:
        self._prompt.display, self._keys.display = False, True
        self.set_focus(None)

    def _find(self, text: str) -> None:
        pane = self.panes.active
        (pane.filter if isinstance(pane, Table) else self.panes.logs.highlight)(text)

    def on_input_changed(self, message: Input.Changed) -> None:
        if self.focused:
            self._find(message.value)

    async def intercept_key(self, event: events.Key) -> bool:
        if not isinstance(field := self.focused, Input) or event.key not in ("enter", "escape", "ctrl+c"):
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(field)
        text = field.value if event.key == "enter" else ""
        self._close_prompt()
        self._find(text)
        if isinstance(self.panes.active, Table):
            await self.perform(self.panes.active.loader.done)
        elif text:
            await self.run_command("next_match")
        return True
