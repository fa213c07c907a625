"""This module draws when a job's tasks waited and ran: all of them as counts, and some of them one by one."""

from bisect import bisect_right
from datetime import datetime

from rich.cells import cell_len
from textual import events
from textual.message import Message

from batch_backend.model.states import Outcome, State
from batch_backend.model.text import format_params, one_line
from batch_backend.model.units import format_duration, plural
from batch_backend.model.usage import MAX_LANES, Lane, Timeline
from batch_tui import formatting
from batch_tui.widgets.inputs import shorteners, widest_allowed
from batch_tui.widgets.line_widget import Captions, Clicked, Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, cell, fit, restyled, width_of
from batch_tui.widgets.usage_plot import BLOCKS, eighths, merged, time_axis

CELL_OF_OUTCOME = {
    Outcome.RUNNING: Piece("□", "cyan"),
    Outcome.SUCCEEDED: Piece("■", "green"),
    Outcome.FAILED: Piece("x", "red"),
    Outcome.CANCELLED: Piece("/", MUTED),
    Outcome.HELD: Piece("=", "magenta"),
    Outcome.LOST: Piece("?", "magenta"),
}
"""An attempt is drawn with these cells, which are those of a progress bar."""
_WAITING = Piece("·", MUTED)
_STRAGGLING = Piece("▉", "yellow")
_COUNTS = {"waiting": MUTED, "running": "cyan", "succeeded": "green", "failed": "red"}
"""These are the fields of an `Activity` that get a row each, with their colours."""
_ROOM_FOR_EVERY_COUNT = 14
_MIN_BAR_WIDTH = 24
_MIN_VALUE_WIDTH = 4


def _seconds(lane: Lane, now: datetime) -> float:
    return sum(((span.end or now) - span.start).total_seconds() for span in lane.spans)


def lane_cells(lane: Lane, timeline: Timeline, width: int) -> list[Piece]:
    """Return a task's bar. Every attempt gets at least one cell, however short it was."""
    length = (timeline.end - timeline.start).total_seconds() or 1

    def column(time: datetime) -> int:
        return min(width - 1, max(0, int((time - timeline.start).total_seconds() / length * width)))

    waited = width
    if lane.state.finished:
        waited = column(lane.spans[-1].start) if lane.spans else 0
    cells = [_WAITING] * waited + [Piece(" ")] * (width - waited)
    first_free = 0
    for span in lane.spans:
        first = min(width - 1, max(first_free, column(span.start)))
        first_free = max(first, column(span.end or timeline.end)) + 1
        straggles = lane.is_straggler and span.outcome in (Outcome.RUNNING, Outcome.SUCCEEDED)
        mark = _STRAGGLING if straggles else CELL_OF_OUTCOME[span.outcome]
        cells[first:first_free] = [mark] * (first_free - first)
    return cells


def _remark(lane: Lane, now: datetime) -> Line:
    """Return what stands to the right of a task's bar: its state, its time, and what is odd about it."""
    glyph, colour = formatting.STATES[lane.state]
    seconds = _seconds(lane, now)
    time = format_duration(seconds if lane.state.finished else int(seconds)) if lane.spans else ""
    line = [Piece(f"{glyph} ", colour), Piece(f"{time:>5}")]
    if lane.is_straggler:
        line.append(Piece(" ! slow", "bold yellow"))
    elif len(lane.spans) > 1:
        line.append(Piece(f" ↻ {len(lane.spans) - 1}", "yellow"))
    return line


class TimelinePane(Pane):
    """The `TimelinePane` has a cursor, which is on one task or, at the top, on the whole job."""

    class Changed(Message):
        """This message says that the cursor has moved, or that there is room for another number of tasks."""

    active = True

    def __init__(self, task_count: int, task_index: int | None) -> None:
        super().__init__("timeline")
        self.task_index = task_index
        """This is the selected task. None selects the whole job."""
        self.timeline: Timeline | None = None
        self.why_empty = ""
        self._task_count = task_count

    @property
    def _lanes(self) -> list[Lane]:
        return self.timeline.lanes if self.timeline else []

    @property
    def selected(self) -> Lane | None:
        return next((lane for lane in self._lanes if lane.index == self.task_index), None)

    @property
    def _counts(self) -> list[str]:
        """Return the counts that have a row. One task needs none, and a low pane has room only for two."""
        if self._task_count == 1:
            return []
        return list(_COUNTS) if self.size.height >= _ROOM_FOR_EVERY_COUNT else ["waiting", "running"]

    @property
    def lanes_wanted(self) -> int:
        return max(1, min(MAX_LANES, self.size.height - 3 - len(self._counts)))  # less the frame and axis

    def on_resize(self) -> None:
        self.post_message(self.Changed())

    def _labels(self, room: int) -> list[Line]:
        """Return each lane's index and, as far as there is room, the parameters that set its task apart."""
        lanes = self._lanes
        index_width = max((len(str(lane.index)) for lane in lanes), default=0)
        known = {name: one for name, one in shorteners(lane.params for lane in lanes).items() if one.varies}
        room -= index_width + 1
        inputs = [{name: one_line(lane.params.get(name, "")) for name in known} for lane in lanes]
        texts = [format_params(values) for values in inputs]
        if any(cell_len(text) > room for text in texts):  # then the names go, and long values are shortened
            widths = [max(cell_len(values[name]) for values in inputs) for name in known]
            limit = max(_MIN_VALUE_WIDTH, widest_allowed(widths, room - len(known) + 1))
            texts = [
                " ".join(known[name].shorten(value, limit) for name, value in values.items())
                for values in inputs
            ]
        return [
            [
                Piece(str(lane.index).rjust(index_width), "bold" if lane.is_straggler else ""),
                Piece(f" {cell(text, max(0, room))}".rstrip(), MUTED),
            ]
            for lane, text in zip(lanes, texts, strict=True)
        ]

    def _count_row(self, timeline: Timeline, name: str, width: int) -> tuple[Line, Line]:
        """Return the bar and the remark of one count of tasks, which is scaled to its own highest value."""
        times = [moment.time for moment in timeline.activity]
        counts = [getattr(moment, name) for moment in timeline.activity]
        step = (timeline.end - timeline.start) / width
        edges = [bisect_right(times, timeline.start + step * number) for number in range(width + 1)]
        most = max(counts, default=0)
        heights = [
            max(counts[max(0, edges[number] - 1) : edges[number + 1]], default=0) for number in range(width)
        ]
        # The top eighth stays empty, or the rows would run into each other.
        bar = "".join(BLOCKS[min(7, eighths(height, most * 8 / 7))] for height in heights)
        remark = [Piece(f"{counts[-1] if counts else 0:>7,}")]
        if name == "running" and counts and most > counts[-1]:
            remark.append(Piece(f" max {most:,}", MUTED))
        return [Piece(bar, _COUNTS[name])], remark

    def body(self, width: int, height: int) -> list[Line]:
        timeline = self.timeline
        if not timeline:
            return [[Piece(f"  {self.why_empty}", f"italic {MUTED}")]]
        counts = self._counts
        lanes = timeline.lanes[: self.lanes_wanted]
        labels = self._labels(width // 4)
        label_width = max([*map(len, counts), *map(width_of, labels)], default=0)
        remark_width = len("✓ 1m10s ! slow ")
        room = width - label_width - remark_width - 5
        if room < _MIN_BAR_WIDTH:
            room += remark_width
        if room < 2:
            return []

        def row(label: Line, bar: Line, remark: Line, *, has_cursor: bool) -> Line:
            line = [
                Piece("› " if has_cursor else "  ", f"bold {ACCENT}"),
                *fit(label, label_width + 1),
                Piece("│", MUTED),
                *bar,
                Piece(" "),
                *(remark if room + label_width + 5 + width_of(remark) <= width else []),
            ]
            return restyled(fit(line, width), CURSOR) if has_cursor else line

        lines = []
        for name in counts:
            bar, remark = self._count_row(timeline, name, room)
            has_cursor = self.task_index is None and name == counts[0]
            lines.append(row([Piece(name, MUTED)], bar, remark, has_cursor=has_cursor))
        for lane, label in zip(lanes, labels, strict=False):
            bar = merged(lane_cells(lane, timeline, room))
            remark = _remark(lane, timeline.end)
            lines.append(row(label, bar, remark, has_cursor=lane.index == self.task_index))
        return [*lines, [Piece(" " * (label_width + 3)), *time_axis(timeline.start, timeline.end, room + 1)]]

    def captions(self) -> Captions:
        timeline = self.timeline
        title = [self.heading("Timeline")]
        if not timeline:
            return Captions(title, [], [])
        shown = len(timeline.lanes)
        if shown < timeline.task_count:
            title.append(Piece(f" of {shown} of {plural(timeline.task_count, 'task')}"))
        stragglers = sum(lane.is_straggler for lane in timeline.lanes)
        usual = timeline.usual_seconds
        status = caption(
            Piece(f"! {stragglers} slow", "bold yellow") if stragglers else None,
            f"a task usually takes {format_duration(usual)}" if usual and timeline.task_count > 1 else None,
        )
        legend = {
            "waiting": _WAITING,
            "running": CELL_OF_OUTCOME[Outcome.RUNNING],
            "succeeded": CELL_OF_OUTCOME[Outcome.SUCCEEDED],
            "failed": CELL_OF_OUTCOME[Outcome.FAILED],
            "slow": _STRAGGLING,
            "retried": Piece(*formatting.RETRYING),
        }
        footer: Line = []
        for word, mark in legend.items():
            footer += [Piece("  " if footer else ""), mark, Piece(f" {word}", MUTED)]
        return Captions(title, status, footer)

    @property
    def task_is_running(self) -> bool:
        """Return whether the selected task is known to be running."""
        return self.selected is not None and self.selected.state == State.RUNNING

    def _select(self, task_index: int | None) -> None:
        self.task_index = task_index
        self.repaint()
        self.post_message(self.Changed())

    def scroll_rows(self, rows: int) -> None:
        indexes = [lane.index for lane in self._lanes]
        stops: list[int | None] = [None, *indexes] if self._counts else [*indexes]
        place = stops.index(self.task_index) + rows if self.task_index in stops else 0
        if stops:
            self._select(stops[max(0, min(place, len(stops) - 1))])

    def do_first(self) -> None:
        self.scroll_rows(-MAX_LANES)

    def do_last(self) -> None:
        self.scroll_rows(MAX_LANES)

    def on_click(self, event: events.Click) -> None:
        number = event.y - 1 - len(self._counts)
        if 0 <= number < len(self._lanes):
            self._select(self._lanes[number].index)
            if event.chain == 2:
                self.post_message(Clicked("open"))
        elif number < 0 and self._counts:
            self._select(None)
