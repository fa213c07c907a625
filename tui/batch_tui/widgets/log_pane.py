"""One view of a log of any size: the lines around a position, or its end as it grows."""

from bisect import bisect_left
from operator import itemgetter
from typing import NamedTuple

from textual.message import Message

from batch_backend.model.logs import LogLine, LogQuery, LogWindow, Tally, WindowQuery
from batch_backend.model.states import Level, Outcome, Stream
from batch_backend.model.units import format_size, plural
from batch_backend.model.views import AttemptRow
from batch_tui.background import Loader, off_thread
from batch_tui.session import Session
from batch_tui.widgets.line_widget import Pane, caption
from batch_tui.widgets.lines import CURSOR, MUTED, Line, Piece, fit, restyled, width_of
from batch_tui.widgets.log_rows import RowFormat, closing_rows, rows_of

_SIDEWAYS = 16
_BEYOND = 2**62 - 1
"""The position of the rows that come after the last line."""


class Source(NamedTuple):
    job: str
    task: int
    attempt: int | None = None
    """None keeps up with the latest."""


class _Top(NamedTuple):
    """The first row in view is this many rows below the first row of the line at `position`."""

    position: int
    rows: int = 0


class LogPane(Pane):
    class Loaded(Message):
        def can_replace(self, message: Message) -> bool:
            return isinstance(message, LogPane.Loaded)

    def __init__(self, session: Session, number: int) -> None:
        super().__init__(f"log-{number}")
        self.session, self.number = session, number
        self.source: Source | None = None
        self.streams, self.level, self.look = [Stream.STDOUT], Level.DEBUG, RowFormat()
        self.closes = False
        """Whether it ends with how the attempt ended."""
        self.status: Line = []
        self.hit: int | None = None
        self.window: LogWindow | None = None
        self.loader = Loader(self, self._load, min_pause=0.03)
        self.counter = Loader(self, self._count, min_pause=0.5)
        self._top: _Top | None = None
        """None follows the end."""
        self._leaping = False
        """Whether `_top` is somewhere that the window in hand knows nothing of."""
        self._rows: list[tuple[int, Line]] = []
        self._made_from: object = None
        self._tally: Tally | None = None
        self._counted = False
        self._paused_at: tuple[int, int | None] = (0, None)
        """Bytes and lines."""

    # What is shown

    @property
    def following(self) -> bool:
        return self._top is None

    @property
    def attempt(self) -> AttemptRow | None:
        window = self.window
        return next((it for it in window.attempts if it.index == window.attempt), None) if window else None

    @property
    def live(self) -> bool:
        return bool(self.attempt and self.attempt.outcome == Outcome.RUNNING)

    @property
    def in_view(self) -> list[LogLine]:
        first = self._first_row()
        positions = {position for position, _ in self._rows[first : first + self.page]}
        return [line for line in self.window.lines if line.position in positions] if self.window else []

    def show(self, source: Source | None, streams: list[Stream], level: Level) -> None:
        if (source, streams, level) == (self.source, self.streams, self.level):
            return
        if source != self.source or (Stream.SYSTEM in streams) != (Stream.SYSTEM in self.streams):
            self._top, self.window, self.look = None, None, self.look._replace(shift=0)
        self.source, self.streams, self.level, self._tally = source, streams, level, None
        self.loader.now()
        self.repaint()

    def reveal(self, position: int) -> None:
        self._leap(_Top(position, -(self.page // 4)))

    def _leap(self, top: _Top) -> None:
        self._pause(top)
        self._leaping = True
        self.loader.now()

    def _pause(self, top: _Top) -> None:
        if self.following and self.window:
            self._paused_at = self.window.size, self._tally.lines if self._tally and self._counted else None
        self._top = top

    def _pause_at_row(self, number: int) -> None:
        """The row may be one that has not come yet."""
        positions = [position for position, _ in self._rows]
        nearest = positions[max(0, min(number, len(positions) - 1))]
        self._pause(_Top(nearest, number - positions.index(nearest)))

    # Reading

    async def _load(self) -> None:
        source, streams, level, top = self.source, self.streams, self.level, self._top
        if not source:
            return
        query = WindowQuery(attempt=source.attempt, streams=streams, level=level, before=2 * self.page)
        if top:
            query.position, query.after = top.position, 3 * self.page
        window = await off_thread(self.session.client.log_window, source.job, source.task, query)
        if (source, streams, level) != (self.source, self.streams, self.level):
            return
        before, now = self.window, self._top
        if now != top and not (now and top and any(it.position == now.position for it in window.lines)):
            self.loader.now()  # the reader has scrolled away from it
            return
        if before and before.attempt != window.attempt and top:
            self._top = self.window = None
            self.loader.now()
            return
        if window.scanning:
            self.loader.soon()
        if not self._tally or not before or (before.size, before.attempt) != (window.size, window.attempt):
            self.counter.soon()
        self.window, self._leaping = window, False
        self.repaint()
        if self._top and self._rows and not window.scanning:
            self._go_to_row(self._wanted_row())
        self.post_message(self.Loaded())

    async def _count(self) -> None:
        source, streams = self.source, self.streams
        if not source or Stream.SYSTEM in streams:
            return
        query = LogQuery(attempt=source.attempt, streams=streams)
        summary = await off_thread(self.session.client.log_summary, source.job, source.task, query)
        if (source, streams) == (self.source, self.streams):
            tallies = summary.streams.values()
            self._tally = Tally(
                **{key: sum(getattr(it, key) for it in tallies) for key in Tally.model_fields}
            )
            self._counted = summary.complete
            if not summary.complete:
                (self.counter.soon if self.live else self.counter.now)()
            self.repaint()

    # Drawing

    def on_resize(self) -> None:
        self.loader.now()

    @property
    def _last_top_row(self) -> int:
        return max(0, len(self._rows) - self.page)

    def _wanted_row(self, further: int = 0) -> int:
        """Keys can run ahead of the rows in hand, but not off either end of the log."""
        row, top, window = self._last_top_row, self._top, self.window
        if top:
            row = bisect_left(self._rows, top.position, key=itemgetter(0)) + top.rows
        row = min(row + further, self._last_top_row) if window and window.at_end else row + further
        return max(row, 0) if window and window.at_start else row

    def _first_row(self) -> int:
        return max(0, min(self._wanted_row(), self._last_top_row))

    def body(self, width: int, height: int) -> list[Line]:
        window, look = self.window, self.look._replace(width=width, labels=len(self.streams) > 1)
        if (made_from := (window, look, self.closes)) != self._made_from:
            self._made_from = made_from
            self._rows = self._make_rows(window, look) if window else []
        first = self._first_row()
        lines = [
            restyled(fit(row, width), CURSOR) if position == self.hit else row
            for position, row in self._rows[first : first + height]
        ]
        return [restyled(line, "dim") for line in lines] if self.session.staleness else lines

    def _make_rows(self, window: LogWindow, look: RowFormat) -> list[tuple[int, Line]]:
        rows = [(line.position, row) for line in window.lines for row in rows_of(line, look)]
        closing = [] if rows else [[Piece(f"   {self._why_empty(window)}", f"italic {MUTED}")]]
        if self.closes and window.at_end and self.attempt:
            closing += closing_rows(self.attempt, window.notes, look.width)
        return rows + [(_BEYOND, row) for row in closing]

    def _why_empty(self, window: LogWindow) -> str:
        if window.attempt is None:
            return "not started, so no output"
        if window.removed:
            return "log removed"
        if window.scanning:
            return "looking…"
        if self.level != Level.DEBUG and window.size:
            return f"nothing of level {self.level} or above"
        return "no output yet" if self.live else "no output"

    def captions(self) -> tuple[Line, Line, Line]:
        title = [self.heading(f"{self.number} {' + '.join(self.streams)}", "streams")]
        if not self.window:
            return title, self.status, []
        tally, more = self._tally or Tally(), "" if self._counted else "≥"
        counts = caption(
            Piece(more + plural(tally.errors, "error"), "red", "next_error") if tally.errors else None,
            Piece(more + plural(tally.warnings, "warning"), "yellow") if tally.warnings else None,
        )
        if width_of(title + self.status + counts) + 12 <= self.size.width:
            status, counts = self.status + [Piece(" · ", MUTED)] * bool(self.status and counts) + counts, []
        else:
            status = self.status
        footer = caption(
            *counts[::2],
            Piece(f"/{self.look.needle}", "yellow", "find") if self.look.needle else None,
            Piece(f"{self.level} and above", "yellow", "level") if self.level != Level.DEBUG else None,
            more + plural(tally.lines, "line") if tally.lines else None,
            self._whereabouts(self.window),
        )
        return title, status, footer

    def _whereabouts(self, window: LogWindow) -> str | Piece | None:
        if not window.lines:
            return None
        if not self.live:
            at_end = window.at_end and self._first_row() + self.page >= len(self._rows)
            shown = self.in_view
            return (
                "end of log" if at_end or not shown else f"{100 * shown[-1].position // (window.size or 1)}%"
            )
        if self.following:
            return Piece("following", "cyan", "follow")
        size, lines = self._paused_at
        if lines is None or not (self._tally and self._counted):
            news = f", {format_size(window.size - size)} new" if window.size > size else ""
        else:
            news = f", {plural(self._tally.lines - lines, 'new line')}" if self._tally.lines > lines else ""
        return Piece(f"paused{news}", "bold yellow", "follow")

    # Commands

    def scroll_rows(self, rows: int) -> None:
        if not self.window or not self._rows:
            return
        if self._top and self._leaping:
            self._top = self._top._replace(rows=self._top.rows + rows)
        elif rows > 0 and self.window.at_end and self._wanted_row(rows) == self._last_top_row:
            self.do_last()
        elif self._last_top_row or not self.window.at_start:
            self._go_to_row(self._wanted_row(rows))
            self.repaint()

    def _go_to_row(self, number: int) -> None:
        before, window = self._top, self.window
        self._pause_at_row(number)
        if window and self._top != before:
            near_start, near_end = number < self.page, self._last_top_row - number < self.page
            if (near_start and not window.at_start) or (near_end and not window.at_end):
                self.loader.now()

    def do_first(self) -> None:
        self._leap(_Top(0))

    def do_last(self) -> None:
        self._top = None
        self.loader.now()
        self.repaint()

    def stay(self) -> None:
        if self._rows:
            self._pause_at_row(self._first_row())
            self.repaint()

    def do_left(self) -> None:
        self.look = self.look._replace(shift=max(0, self.look.shift - _SIDEWAYS))
        self.repaint()

    def do_right(self) -> None:
        if any(width_of(row) > self.size.width - 2 for _, row in self._rows):
            self.look = self.look._replace(shift=self.look.shift + _SIDEWAYS)
            self.repaint()
