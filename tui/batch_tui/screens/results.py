"""This module holds the results view, which compares a job's tasks by their parameters and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from textual import events
from textual.app import ComposeResult
from textual.widgets import Input

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.results import ResultQuery
from batch_backend.model.states import Action
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.views import JobRow, ResultRow
from batch_tui.background import Loader, off_thread
from batch_tui.screens.confirm import confirm_and_act
from batch_tui.screens.full_view import FullView
from batch_tui.screens.metrics import MetricsDialog
from batch_tui.screens.panes import LogPlace
from batch_tui.screens.reproduce import offer_to_reproduce
from batch_tui.session import Session
from batch_tui.widgets.inputs import shorteners
from batch_tui.widgets.plot import Plot
from batch_tui.widgets.prompt import CLOSING_KEYS, Prompt
from batch_tui.widgets.results_table import ResultsTable, metric_name
from batch_tui.widgets.table import RowFilter
from batch_tui.widgets.viewport import Viewport

_HINTS = {
    "right": "column",
    "sort": "sort",
    "metrics": "metrics",
    "find": "filter",
    "open": "logs",
    "retry": "retry",
    "cancel": "cancel",
    "rerun": "run again",
    "zoom": "plot",
}
_METRICS_AT_FIRST = 3
_MAX_METRICS = 50
_MAX_METRIC_LENGTH = 1000


@dataclass
class ResultsChoices:
    """`ResultsChoices` are how a job's results were last looked at, so that they open the same way again."""

    metrics: list[str] | None = None
    """Until the user has chosen, this is None and the first few metrics that are found are shown."""
    found: list[str] = field(default_factory=list)
    row_filter: RowFilter = field(default_factory=lambda: RowFilter("index"))
    column: str = "index"
    task: str | None = None


class ResultsView(FullView):
    """The `ResultsView` is a live table of one job's results, above a plot for the selected task."""

    def __init__(self, session: Session, job: JobRow, choices: ResultsChoices) -> None:
        super().__init__(session, _HINTS)
        self._job = job
        self._choices = choices
        self.table = ResultsTable(session, job)
        self.table.metrics = self._metrics_to_show()
        self.table.row_filter = choices.row_filter
        self.table.chosen_column = choices.column
        self.table.view = Viewport(choices.task)
        self._plot = Plot()
        self._prompt = Prompt(self.key_bar)
        self._plot_loader = Loader(self, self._load_plot, min_pause=0.05)
        self._metric_finder = Loader(self, self._find_metrics, min_pause=2.0)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.alert, self.table, self._plot, self.key_bar, self._prompt)

    def on_mount(self) -> None:
        self.table.loader.now()
        self._metric_finder.now()

    def handlers(self) -> Sequence[object]:
        return [self, self.table]

    async def run_command(self, name: str, *arguments: str) -> bool:
        if not self.table.view.loaded and name not in ("back", "quit"):
            await self.perform(self._wait_for_columns)  # a key typed ahead is meant for what is about to come
        return await super().run_command(name, *arguments)

    async def _wait_for_columns(self) -> None:
        await self._metric_finder.done()
        await self.table.wait_for_rows()

    def reload(self) -> None:
        super().reload()
        self.table.loader.soon()
        if self._choices.metrics is None and len(self.table.metrics) < _METRICS_AT_FIRST:
            self._metric_finder.soon()

    def on_table_changed(self) -> None:
        self.after_command()
        self._plot_loader.soon()

    def after_command(self) -> None:
        self._choices.row_filter = self.table.row_filter
        self._choices.column = self.table.chosen_column
        self._choices.task = self.table.view.key

    # Metrics

    def _metrics_to_show(self) -> list[str]:
        choices = self._choices
        return choices.found[:_METRICS_AT_FIRST] if choices.metrics is None else choices.metrics

    async def _find_metrics(self) -> None:
        names = await off_thread(self.session.client.metric_names, self._job.id)
        await self.table.wait_for_rows()
        # A task that prints its own parameters has not measured them. Earlier finds keep their places.
        names = [name for name in names if name not in self.table.param_names]
        self._choices.found = list(dict.fromkeys([*self._choices.found, *names]))
        if self._metrics_to_show() != self.table.metrics:
            self.table.set_metrics(self._metrics_to_show())

    async def _load_plot(self) -> None:
        row = self.table.selected
        metric = self.table.plotted_metric
        if not metric:
            key = self.session.keymap.key("metrics")
            self._plot.show_nothing(
                f"No metric to plot. A task prints one as loss=0.25, or {key} adds a pattern."
            )
        elif not row:
            self._plot.show_nothing("")
        else:
            try:
                series = await off_thread(self.session.client.metric_series, self._job.id, row.index, metric)
            except BadInput as error:
                self._plot.show_nothing(str(error))
                return
            known = shorteners(other.params for other in self.table.view.rows)
            self._plot.show(f"{self._job.id}.{row.index}", row.params, known, series)

    async def do_metrics(self) -> None:
        async def on_close(metric: str | None) -> None:
            if metric:
                await self.perform(lambda: self._show_or_hide(metric))

        await self._metric_finder.load_afresh()
        await self.open_dialog(MetricsDialog(self.session, self.table.metrics, self._choices.found), on_close)

    async def _show_or_hide(self, metric: str) -> None:
        """Take a metric's column away or add it, in place of any other of that name."""
        metrics = [other for other in self.table.metrics if metric_name(other) != metric_name(metric)]
        if metric not in self.table.metrics:
            if len(metrics) >= _MAX_METRICS or len(metric) > _MAX_METRIC_LENGTH:
                raise BatchError(
                    f"There can be {_MAX_METRICS} metrics, of {_MAX_METRIC_LENGTH:,} characters each."
                )
            trial = ResultQuery(metrics=[metric], limit=1)  # the daemon refuses a bad pattern
            await off_thread(self.session.client.result_page, self._job.id, trial)
            metrics.append(metric)
            self.table.choose_metric(metric)
        if metric not in self._choices.found:
            self._choices.found.append(metric)
        self._choices.metrics = metrics
        self.table.set_metrics(metrics)

    # The filter

    def do_find(self) -> None:
        self._prompt.open("filter", self.table.row_filter.text, placeholder=self.table.FILTER_HINT)

    def on_input_changed(self, message: Input.Changed) -> None:
        if self._prompt.is_open:
            self.table.set_filter_text(message.value)

    async def intercept_key(self, event: events.Key) -> bool:
        if not self._prompt.is_open or event.key not in CLOSING_KEYS:
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._prompt.field)
        self._prompt.close()
        self.table.set_filter_text(self._prompt.field.value if event.key == "enter" else "")
        await self.perform(self.table.wait_for_rows)
        return True

    # Commands

    async def _selected_row(self) -> ResultRow:
        await self.table.wait_for_rows()
        if not self.table.selected:
            raise BatchError("No task is selected.")
        return self.table.selected

    async def _act(self, action: Action, *, force: bool = False) -> None:
        table = self.table
        rows = [mark.row for mark in table.marks.values()] or [await self._selected_row()]
        target = f"{self._job.id}.{format_ranges(ranges_of(row.index for row in rows))}"
        hidden = await off_thread(table.hidden_marks)
        await confirm_and_act(
            self, action, [target], force=force, hidden_marks=hidden, on_done=table.clear_marks
        )

    async def do_retry(self) -> None:
        await self._act(Action.RETRY)

    async def do_rerun(self) -> None:
        await self._act(Action.RETRY, force=True)

    async def do_cancel(self) -> None:
        await self._act(Action.CANCEL)

    async def do_reproduce(self) -> None:
        await offer_to_reproduce(self, self._job.id, (await self._selected_row()).index)

    async def do_open(self) -> None:
        self.dismiss(LogPlace(self._job.id, (await self._selected_row()).index))

    async def do_logs(self) -> None:
        await self.do_open()

    async def do_details(self) -> None:
        from batch_tui.screens.details import DetailsDialog

        await self.open_dialog(DetailsDialog(self.session, self._job.id, (await self._selected_row()).index))

    async def do_copy(self) -> None:
        reference = f"{self._job.id}.{(await self._selected_row()).index}"
        self.app.copy_to_clipboard(reference)
        self.toast(f"Copied {reference}")

    def do_zoom(self) -> None:
        """Hide the plot, so that the table has the whole screen, or bring it back."""
        self._plot.display = not self._plot.display

    def do_back(self) -> None:
        if not self.table.step_back():
            self.dismiss(None)

    def do_results(self) -> None:
        self.dismiss(None)
