"""This module holds the usage view, which shows what a job uses and when its tasks ran."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.containers import Horizontal

from batch_backend.model.errors import BadInput, BatchError, NotFound
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Action, State
from batch_backend.model.text import one_line
from batch_backend.model.usage import JobUsage, TimelineQuery, UsageHistory
from batch_backend.model.views import JobDetail, JobRow
from batch_tui import formatting, summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.confirm import confirm_and_act
from batch_tui.screens.full_view import FullView
from batch_tui.screens.panes import LogPlace
from batch_tui.screens.steering import Steering
from batch_tui.session import Session
from batch_tui.widgets import usage_plot
from batch_tui.widgets.bars import Bar, Notice, advice_rows
from batch_tui.widgets.lines import MUTED, Line, Piece, width_of
from batch_tui.widgets.timeline import TimelinePane
from batch_tui.widgets.usage_plot import UsagePlot

_HINTS = {
    "down": "task",
    "open": "logs",
    "edit": "edit",
    "more": "more at a time",
    "fewer": "fewer",
    "pause": "pause",
    "zoom": "timeline only",
    "previous_attempt": "attempt",
}
_MAX_ADVICE_ROWS = 2


class JobTotals(Bar):
    """The `JobTotals` say how far a job is, when it should end, and what it has used."""

    job: JobRow | None = None

    def paint(self, width: int, height: int) -> list[Line]:
        if not self.job:
            return []
        glyph, colour = formatting.state_symbol(self.job)
        line = [Piece(f" {glyph} ", colour), Piece(f"{formatting.job_label(self.job)}  ", "bold")]
        for number, fact in enumerate(summaries.totals(self.job)):
            pieces = [Piece(" · " if number else "", MUTED), Piece(fact)]
            if width_of(line + pieces) < width:
                line += pieces
        return [line]


class Advice(Notice):
    """The `Advice` is shown only while there is some, with the key that applies it."""

    text = ""

    def rows(self, width: int) -> list[Line]:
        return advice_rows(self.session, self.text, width, _MAX_ADVICE_ROWS)


class UsageView(FullView):
    """The `UsageView` plots the use of a job, or of the task that is selected in its timeline."""

    def __init__(self, session: Session, job: JobRow, task_index: int | None) -> None:
        super().__init__(session, _HINTS)
        self._job = job
        self._attempt: int | None = None
        """This is the attempt that was chosen. None follows the last one."""
        self._history = UsageHistory(points=[])
        self._totals = JobTotals(session)
        self._totals.job = job
        self._advice = Advice(session)
        self._plots = [UsagePlot(usage_plot.CPU, "cpu"), UsagePlot(usage_plot.MEMORY, "memory")]
        self._gpu_plots = [UsagePlot(usage_plot.GPU, "gpu"), UsagePlot(usage_plot.GPU_MEMORY, "gpu-memory")]
        self._plot_row = Horizontal(*self._plots, id="plots")
        self._gpu_row = Horizontal(*self._gpu_plots, id="gpu-plots")
        self._timeline = TimelinePane(job.task_count, 0 if job.task_count == 1 else task_index)
        self._plotted_task = self._timeline.task_index
        self._lanes_asked = 0
        self._steering = Steering(self, self._whole_job)
        self._job_loader = Loader(self, self._load_job, min_pause=1.0)
        self._timeline_loader = Loader(self, self._load_timeline, min_pause=0.5)
        self._history_loader = Loader(self, self._load_history, min_pause=0.5)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.alert, self._totals, self._plot_row, self._gpu_row)
        yield from (self._timeline, self._advice, self.key_bar)

    def on_mount(self) -> None:
        self.set_class(self._job.task_count == 1, "one-task")
        self._job_loader.now()
        self._history_loader.now()

    def on_resize(self) -> None:
        self._advice.repaint()

    def handlers(self) -> Sequence[object]:
        return [self, self._timeline, self._steering]

    async def run_command(self, name: str, *arguments: str) -> bool:
        if not self._timeline.timeline and name not in ("back", "quit"):
            await self.perform(self._timeline_loader.load_afresh)  # a key typed ahead is meant for its rows
        return await super().run_command(name, *arguments)

    def reload(self) -> None:
        super().reload()
        for loader in (self._job_loader, self._timeline_loader, self._history_loader):
            loader.soon()

    def on_timeline_pane_changed(self) -> None:
        if self._timeline.lanes_wanted != self._lanes_asked:
            self._timeline_loader.now()
        if self._timeline.task_index != self._plotted_task:
            self._plotted_task = self._timeline.task_index
            self._attempt = None
            self._history_loader.now()

    async def _whole_job(self) -> list[JobRow]:
        return [self._job]

    async def _load_job(self) -> None:
        detail: JobDetail = await off_thread(self.session.client.describe_job, self._job.id)
        self._job = self._totals.job = detail
        self._totals.repaint()
        self._advice.text = detail.suggestions[0].text if detail.suggestions else ""
        self._advice.repaint()
        self._history_loader.soon()

    async def _load_timeline(self) -> None:
        pane = self._timeline
        self._lanes_asked = pane.lanes_wanted
        query = TimelineQuery(lanes=pane.lanes_wanted, task=pane.task_index)
        try:
            pane.timeline = await off_thread(self.session.client.timeline, self._job.id, query)
        except (BadInput, NotFound) as error:
            pane.timeline = None
            pane.why_empty = one_line(str(error))
        pane.repaint()

    async def _used_and_asked(self, task: int | None, attempt: int | None) -> list[str]:
        """Return what stands in place of the two plots on an engine that gives only totals, if it has."""
        if task is None:
            job = self._job
            if not isinstance(job, JobDetail) or not job.usage:
                return []
            return summaries.used_and_asked(job.usage, job.needs)
        detail = await off_thread(self.session.client.describe_task, self._job.id, task)
        shown = [row for row in detail.attempts if attempt in (None, row.index)]
        if not shown or shown[-1].cpu_seconds is None or not shown[-1].peak_memory_mib:
            return []
        last = shown[-1]
        usage = JobUsage(
            cpu_seconds=last.cpu_seconds or 0, peak_memory_mib=last.peak_memory_mib or 0, seconds=last.seconds
        )
        granted = {CPUS: last.granted_cpus, MEMORY: last.granted_memory_mib}
        needs = detail.needs | {name: amount for name, amount in granted.items() if amount}
        return summaries.used_and_asked(usage, needs)

    async def _load_history(self) -> None:
        task, attempt = self._plotted_task, self._attempt
        why_empty = "Nothing was measured yet, or it ran too briefly."
        overview = self.session.overview
        totals: dict[UsagePlot, str] = {}
        try:
            if overview and not overview.engine.measures_usage:
                why_empty = f"{overview.engine.name} has given no figures for this."
                totals = dict(zip(self._plots, await self._used_and_asked(task, attempt), strict=False))
            history = await off_thread(self.session.client.usage_history, self._job.id, task, attempt)
        except (BadInput, NotFound) as error:
            history = UsageHistory(points=[], attempt=attempt)
            why_empty = one_line(str(error))
        if (task, attempt) != (self._plotted_task, self._attempt):
            return
        self._history = history
        subject = "all tasks" if task is None else f"{self._job.id}.{task}"
        if history.attempt or attempt is not None:
            subject += f", attempt {history.attempt}"
        is_live = self._job.state == State.RUNNING if task is None else self._timeline.task_is_running
        for plot in (*self._plots, *self._gpu_plots):
            plot.show(
                history.points,
                subject=subject,
                why_empty=totals.get(plot, why_empty),
                is_live=is_live and attempt is None,
            )
        self.set_class(any(plot.has_points for plot in self._gpu_plots), "with-gpus")

    # Commands

    def _step_attempt(self, step: int) -> None:
        lane = self._timeline.selected
        if self._plotted_task is None:
            raise BatchError("Select a task first.")
        attempt = (self._history.attempt or 0) + step
        last = len(lane.spans) - 1 if lane else attempt
        if not 0 <= attempt <= last:
            raise BatchError(f"There is no {'later' if step > 0 else 'earlier'} attempt.")
        self._attempt = None if lane and attempt == last else attempt
        self._history_loader.now()

    def do_previous_attempt(self) -> None:
        self._step_attempt(-1)

    def do_next_attempt(self) -> None:
        self._step_attempt(1)

    async def do_pause(self) -> None:
        job = await off_thread(lambda: self.session.live_client().job(self._job.id))
        await confirm_and_act(self, Action.RESUME if job.paused else Action.PAUSE, [job.id])

    def do_open(self) -> None:
        if self._timeline.task_index is None:
            raise BatchError("Select a task first.")
        self.dismiss(LogPlace(self._job.id, self._timeline.task_index))

    def do_logs(self) -> None:
        self.do_open()

    async def do_details(self) -> None:
        from batch_tui.screens.details import DetailsDialog

        await self.open_dialog(DetailsDialog(self.session, self._job.id, self._timeline.task_index))

    def do_zoom(self) -> None:
        """Hide the plots, so that the timeline has the whole screen, or bring them back."""
        self.toggle_class("timeline-only")

    def do_usage(self) -> None:
        self.dismiss(None)
