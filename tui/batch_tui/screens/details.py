"""This module holds the details dialog, which shows everything about a job or a task as it changes."""

import time
from collections import deque
from collections.abc import Callable

from rich.console import Group
from textual.app import ComposeResult
from textual.widgets import Static

from batch_backend.model.errors import NotFound
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import State
from batch_backend.model.units import MIB, format_number, format_size
from batch_backend.model.views import JobDetail, TaskDetail, Usage
from batch_tui import reports
from batch_tui.background import Loader, off_thread
from batch_tui.screens.text_dialog import TextDialog
from batch_tui.session import Session
from batch_tui.widgets.line_widget import LineWidget
from batch_tui.widgets.lines import MUTED, Line, Piece, cell

_SAMPLE_INTERVAL = 1.0
_MAX_SAMPLES = 120
_BARS = "▁▂▃▄▅▆▇█"


class Sparklines(LineWidget):
    """The `Sparklines` plot what running tasks are measured to use, against what they asked for.

    They start when the dialog opens.
    """

    def __init__(self) -> None:
        super().__init__()
        self._samples = {quota: deque[float](maxlen=_MAX_SAMPLES) for quota in (CPUS, MEMORY)}
        self._asked: dict[str, float] = {}
        self._last_usage: Usage | None = None
        self._last_time = 0.0

    def add(self, usage: Usage, needs: dict[str, float]) -> None:
        """Add a measurement of tasks that each asked for `needs`."""
        now = time.monotonic()
        if self._last_usage:
            # A task that ends takes its CPU time out of the sum.
            cpu_seconds = max(0, usage.cpu_seconds - self._last_usage.cpu_seconds)
            self._samples[CPUS].append(cpu_seconds / (now - self._last_time))
        self._samples[MEMORY].append(usage.memory_mib)
        self._last_usage = usage
        self._last_time = now
        self._asked = {quota: amount * usage.tasks for quota, amount in needs.items()}
        self.repaint()

    def paint(self, width: int, height: int) -> list[Line]:
        return [
            [Piece("Measured now", "bold")],
            self._line("CPU", CPUS, lambda cpus: format_number(round(cpus, 2)), width),
            self._line("Memory", MEMORY, lambda mib: format_size(mib * MIB), width),
        ]

    def _line(self, label: str, quota: str, write: Callable[[float], str], width: int) -> Line:
        heading = Piece(f"  {label:8}", MUTED)
        samples = list(self._samples[quota])
        if not samples:
            return [heading, Piece("…")]
        used = samples[-1]
        asked = self._asked.get(quota, 0)
        if asked:
            text = f"{write(used)} of {write(asked)} asked"
            full_scale = max(asked, *samples)
        else:
            text = f"{write(used)}, none asked"
            full_scale = 2 * max(samples) or 1
        shown = samples[-max(1, width - 36) :]
        bars = "".join(_BARS[round(sample / full_scale * (len(_BARS) - 1))] for sample in shown)
        colour = "yellow" if asked and used > 1.1 * asked else "cyan"
        return [heading, Piece(cell(text, 24)), Piece(bars, colour)]


class DetailsDialog(TextDialog):
    """This dialog shows the report of `describe` for a job or one of its tasks.

    While that runs, it also shows what it uses, but only on an engine that measures this.
    """

    def __init__(self, session: Session, job: str, task: int | None) -> None:
        super().__init__(session)
        self._job = job
        self._task_index = task
        self._detail: JobDetail | TaskDetail | None = None
        self._heading = Static()
        self._sparklines = Sparklines()
        self._report = Static()
        self._loader = Loader(self, self._load, min_pause=0.5)
        self._sampler = Loader(self, self._sample)

    def compose(self) -> ComposeResult:
        yield self.frame("Details", self._heading, self._sparklines, self._report)

    def on_mount(self) -> None:
        self._loader.now()
        self.set_interval(_SAMPLE_INTERVAL, self._sampler.soon)

    def reload(self) -> None:
        self._loader.soon()

    async def _load(self) -> None:
        client = self.session.client
        is_first = self._detail is None
        try:
            if self._task_index is None:
                self._detail = await off_thread(client.describe_job, self._job)
                heading, *report = reports.job_report(self._detail)
            else:
                self._detail = await off_thread(client.describe_task, self._job, self._task_index)
                heading, *report = reports.task_report(self._detail)
        except NotFound:
            self._heading.update("This job has been deleted.")
            return
        self._heading.update(heading)
        self._report.update(Group(*report))
        overview = self.session.overview
        is_measured = overview is not None and overview.engine.measures_usage
        self._sparklines.display = is_measured and self._detail.state == State.RUNNING
        if is_first:
            self._sampler.now()

    async def _sample(self) -> None:
        if self._detail and self._sparklines.display:
            usage = await off_thread(self.session.client.usage, self._job, self._task_index)
            self._sparklines.add(usage, self._detail.needs)

    def do_details(self) -> None:
        self.do_back()
