"""Everything about a job or a task, kept up to date."""

import time
from collections import deque

from rich.console import Group
from textual.app import ComposeResult
from textual.containers import VerticalScroll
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

_SAMPLE_EVERY = 1.0
_SAMPLES = 120
_HEIGHTS = "▁▂▃▄▅▆▇█"


class Sparklines(LineWidget):
    """What running tasks are measured to use, against what they asked for, since the dialog opened."""

    def __init__(self) -> None:
        super().__init__()
        self._cpus: deque[float] = deque(maxlen=_SAMPLES)
        self._memory: deque[float] = deque(maxlen=_SAMPLES)
        self._asked: dict[str, float] = {}
        self._last: tuple[float, Usage] | None = None

    def add(self, usage: Usage, needs: dict[str, float]) -> None:
        now = time.monotonic()
        if self._last:
            then, before = self._last
            # A task that ends takes its CPU time out of the sum.
            self._cpus.append(max(0, usage.cpu_seconds - before.cpu_seconds) / (now - then))
        self._memory.append(usage.memory_mib)
        self._last, self._asked = (now, usage), {name: each * usage.tasks for name, each in needs.items()}
        self.repaint()

    def paint(self, width: int, height: int) -> list[Line]:
        lines = [[Piece("Measured now", "bold")]]
        for label, quota, samples in (("CPU", CPUS, self._cpus), ("Memory", MEMORY, self._memory)):
            amounts = (samples[-1] if samples else 0, asked := self._asked.get(quota, 0))
            used, limit = (
                format_size(it * MIB) if quota == MEMORY else format_number(round(it, 2)) for it in amounts
            )
            words = f"{used} of {limit} asked" if asked else f"{used}, none asked"
            top = max([asked, *samples]) if asked else 2 * max(samples, default=0) or 1
            spark = "".join(_HEIGHTS[round(it / top * 7)] for it in list(samples)[-max(1, width - 36) :])
            over = "yellow" if asked and amounts[0] > 1.1 * asked else "cyan"
            lines.append(
                [Piece(f"  {label:8}", MUTED), Piece(cell(words if samples else "…", 24)), Piece(spark, over)]
            )
        return lines


class Details(TextDialog):
    def __init__(self, session: Session, job: str, task: int | None) -> None:
        super().__init__(session)
        self._job, self._index = job, task
        self._detail: JobDetail | TaskDetail | None = None
        self._head, self._rest, self._sparklines = Static(), Static(), Sparklines()
        self._loader, self._sampler = Loader(self, self._load, min_pause=0.5), Loader(self, self._sample)

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog wide") as frame:
            frame.border_title, frame.border_subtitle = "Details", "↑↓ scroll · Esc close"
            yield from (self._head, self._sparklines, self._rest)

    def on_mount(self) -> None:
        self._loader.now()
        self.set_interval(_SAMPLE_EVERY, self._sampler.soon)

    def reload(self) -> None:
        self._loader.soon()

    async def _load(self) -> None:
        client, first = self.session.client, self._detail is None
        try:
            if self._index is None:
                self._detail = await off_thread(client.describe_job, self._job)
                parts = list(reports.job_report(self._detail))
            else:
                self._detail = await off_thread(client.describe_task, self._job, self._index)
                parts = list(reports.task_report(self._detail))
        except NotFound:
            self._head.update("This job has been deleted.")
            return
        self._head.update(parts[0])
        self._rest.update(Group(*parts[1:]))
        self._sparklines.display = self._detail.state == State.RUNNING
        if first:
            self._sampler.now()

    async def _sample(self) -> None:
        if self._detail and self._detail.state == State.RUNNING:
            usage = await off_thread(self.session.client.usage, self._job, self._index)
            self._sparklines.add(usage, self._detail.needs)

    def do_details(self) -> None:
        self.do_back()
