"""This module holds the main screen, which shows what is happening, why, and what was printed."""

import asyncio
from collections.abc import Sequence

from textual import events
from textual.app import ComposeResult
from textual.widgets import Input

from batch_backend.model.states import FINISHED, State
from batch_backend.model.views import Ending
from batch_tui import summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.attention import Attention
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.job_commands import JobCommands
from batch_tui.screens.panes import Panes
from batch_tui.screens.steering import Steering
from batch_tui.screens.view_commands import ViewCommands
from batch_tui.session import ConnectionLost, DaemonChanged, JobsEnded, Session
from batch_tui.widgets.bars import Alert, Gauges, Header, KeyBar, Welcome, WhyLine
from batch_tui.widgets.line_widget import LineWidget, Pane
from batch_tui.widgets.prompt import CLOSING_KEYS, Prompt
from batch_tui.widgets.table import Table

# The key bar's labels by command name, for a table and for a log pane. The last are dropped first.
_TABLE_HINTS = {
    "submit": "submit",
    "cancel": "cancel",
    "retry": "retry",
    "find": "filter",
    "usage": "usage",
    "results": "results",
    "logs": "logs",
    "edit": "edit",
    "pause": "pause",
    "quotas": "quotas",
    "search": "search",
    "next_error": "next error",
    "graph": "graph",
    "hold": "hold",
    "palette": "more",
}
_LOG_HINTS = {
    "find": "search",
    "next_error": "next error",
    "follow": "follow",
    "streams": "streams",
    "level": "level",
    "wrap": "wrap",
    "zoom": "zoom",
    "search": "search all tasks",
    "previous_attempt": "attempt",
    "retry": "retry",
}
_ADVICE_PAUSE = 2.0
_MAX_FAILURES_READ = 10_000
"""A job's details list its failed tasks. With more than this, they are not read unasked, for its advice."""
_COMMANDS_THAT_NEED_A_TASK = {"next_error", "previous_error", "previous_attempt", "next_attempt", "pager"}


class MainScreen(CommandScreen[None]):
    """The `MainScreen` shows one engine, and keeps itself and the dialogs over it up to date.

    If it is the one opened `at_startup` and can never connect, the app exits with the error.
    """

    def __init__(self, session: Session, *, at_startup: bool = False) -> None:
        super().__init__(session)
        self._at_startup = at_startup
        self.panes = Panes(session)
        self._job_commands = JobCommands(self, self.panes)
        self._view_commands = ViewCommands(self, self.panes)
        self._steering = Steering(self, self._job_commands.chosen_jobs)
        self._welcome = Welcome(session)
        self._attention = Attention(self, self.panes, self._welcome)
        self._top_bars = Header(session), Gauges(session), Alert(session), self._welcome
        self._why_line = WhyLine(session)
        self._key_bar = KeyBar(session)
        self._prompt = Prompt(self._key_bar)
        self._overview_loader = Loader(self, self._load_overview)
        self._toaster = Loader(self, self._toast_endings, min_pause=1.0)
        self._advice_loader = Loader(self, self._load_advice, min_pause=_ADVICE_PAUSE)
        self._advice: dict[str, str] = {}
        """This has the advice, if any, for the job that was last asked about, by its id."""
        self._endings: list[Ending] = []
        self._revision: int | None = None
        self.has_rows = asyncio.Event()
        """This is set once the first page of jobs has come."""

    def compose(self) -> ComposeResult:
        yield from self._top_bars
        yield from (self.panes.tables, self._why_line, self.panes.logs, self._key_bar, self._prompt)

    def on_mount(self) -> None:
        self.session.open(self.post_message)
        self.set_interval(1, self._tick)

    def on_unmount(self) -> None:
        self.session.close()

    def on_resize(self, event: events.Resize) -> None:
        self.panes.resize(event.size.width)
        self.after_command()
        for bar in self._top_bars:
            bar.repaint()

    def handlers(self) -> Sequence[object]:
        panes = self.panes
        in_panes = [panes, panes.active, panes.table, panes.logs]
        commands = [self._job_commands, self._steering, self._view_commands, self._attention]
        return [self, *in_panes, *commands, self.app]

    async def run_command(self, name: str, *arguments: str) -> bool:
        if not self.panes.jobs.view.loaded:  # a key typed ahead is meant for the rows that are about to come
            await self.perform(self.panes.jobs.loader.done)
        self._attention.note_key()
        if name == "back":
            self._welcome.hide()
        if name in _COMMANDS_THAT_NEED_A_TASK:
            await self.perform(lambda: self.panes.wait_for_selection(with_task=True))
        return await super().run_command(name, *arguments)

    # Keeping up with the daemon

    def on_daemon_changed(self, message: DaemonChanged) -> None:
        change = message.change
        was_lost = self.session.lost is not None
        self.session.lost = None
        if was_lost or change.revision != self._revision:
            self._revision = change.revision
            self.reload()
        if was_lost:
            self.repaint_all()
        if change.ended:
            self._endings += change.ended
            self._toaster.soon()
            self._attention.loader.soon()

    def on_connection_lost(self, message: ConnectionLost) -> None:
        if message.fatal and self._at_startup:
            self.app.exit(message.error)
        self.session.note_loss(message.error)
        self.repaint_all()

    def reload(self) -> None:
        self._overview_loader.soon()
        self.panes.reload()

    def _tick(self) -> None:
        """Reload while any job is unfinished, as times, countdowns and percentages move with no event."""
        overview = self.session.overview
        if overview and not self.session.lost and overview.counts.keys() - FINISHED:
            self.reload()
        self.query_one(Header).repaint()
        self.app.title = summaries.window_title(
            self.session.job_counts, self.session.client.engine, paused=bool(overview and overview.paused)
        )
        job = self.panes.jobs.selected
        if job and self.is_current and not job.state.finished:
            self._advice_loader.soon()

    async def _load_advice(self) -> None:
        job = self.panes.jobs.selected
        if job and job.counts.get(State.SUCCEEDED) and job.counts.get(State.FAILED, 0) <= _MAX_FAILURES_READ:
            detail = await off_thread(self.session.client.describe_job, job.id)
            self._advice = {job.id: detail.suggestions[0].text} if detail.suggestions else {}
            self.after_command()

    async def _load_overview(self) -> None:
        session = self.session
        before = session.overview
        staleness_before = session.staleness
        session.overview = overview = await off_thread(session.client.overview)
        if not before or session.staleness != staleness_before:
            self.repaint_all()
        for bar in self._top_bars:
            bar.repaint()
        if not before or before.counts.get(State.FAILED) != overview.counts.get(State.FAILED):
            self._attention.loader.now()
        for dialog in self.app.screen_stack:
            if isinstance(dialog, CommandScreen) and dialog is not self:
                dialog.reload()
        if before and sum(overview.counts.values()) < sum(before.counts.values()):
            await self.panes.jobs.drop_marks_of_deleted_jobs()

    async def _toast_endings(self) -> None:
        for text, bad_news in summaries.of_endings(self._endings):
            self.notify(text, severity="error" if bad_news else "information", markup=False)
        self.post_message(JobsEnded(any_failed=any(job.state == State.FAILED for job in self._endings)))
        self._endings = []

    def repaint_all(self) -> None:
        for widget in self.query(LineWidget):
            widget.repaint()

    # Selection

    def on_table_changed(self) -> None:
        self.panes.follow_selection()
        self.after_command()
        if self.panes.jobs.view.loaded:
            self.has_rows.set()

    def on_pane_pressed(self, message: Pane.Pressed) -> None:
        self._prompt.close()
        self.panes.activate(message.pane)
        self.after_command()

    def after_command(self) -> None:
        panes = self.panes
        panes.arrange()
        job = panes.jobs.selected
        task = panes.tasks.selected
        self._why_line.advice = self._advice.get(job.id, "") if job and not job.state.finished else ""
        if job and task and panes.table is panes.tasks and panes.tasks.job_id == job.id:
            self._why_line.show(
                summaries.of_task(job, task), panes.tasks.selected_params, panes.tasks.known_params
            )
        else:
            self._why_line.show(summaries.of_job(job) if job else None)
        hints = _TABLE_HINTS if isinstance(panes.active, Table) else _LOG_HINTS
        self._key_bar.labels = {"advice": "advice", **hints} if self._why_line.advice else hints
        self._key_bar.repaint()

    # The prompt, which filters a table or searches a log

    def do_find(self) -> None:
        pane = self.panes.active
        if isinstance(pane, Table):
            self._prompt.open("filter", pane.row_filter.text, placeholder=pane.FILTER_HINT)
        else:
            self._prompt.open("search", "", placeholder="text, in any letter case")

    def _apply_prompt(self, text: str) -> None:
        if isinstance(self.panes.active, Table):
            self.panes.active.set_filter_text(text)
        else:
            self.panes.logs.set_search_text(text)

    def on_input_changed(self, message: Input.Changed) -> None:
        if self.focused:
            self._apply_prompt(message.value)

    async def intercept_key(self, event: events.Key) -> bool:
        if not self._prompt.is_open or event.key not in CLOSING_KEYS:
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._prompt.field)
        text = self._prompt.field.value if event.key == "enter" else ""
        self._prompt.close()
        self._apply_prompt(text)
        if isinstance(self.panes.active, Table):
            await self.perform(self.panes.active.wait_for_rows)
        elif text:
            await self.run_command("next_match")
        return True
