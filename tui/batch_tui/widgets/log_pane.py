"""This module holds a pane that shows a log of any size: the lines around a position, or its growing end."""

from bisect import bisect_left
from typing import NamedTuple

from textual.message import Message

from batch_backend.model.logs import LogLine, LogQuery, LogWindow, Tally, WindowQuery
from batch_backend.model.states import Level, Outcome, Stream
from batch_backend.model.units import format_size, plural
from batch_backend.model.views import AttemptRow
from batch_tui.background import Loader, off_thread
from batch_tui.session import Session
from batch_tui.widgets.inputs import Shortener, fit_params
from batch_tui.widgets.line_widget import Captions, Pane, caption
from batch_tui.widgets.lines import CURSOR, DOT, MUTED, Line, Piece, fit, joined, restyled, width_of
from batch_tui.widgets.log_rows import RowFormat, closing_rows, rows_of

_SIDEWAYS_STEP = 16
_MIN_PARAMS_WIDTH = 8
_AFTER_LAST_LINE = 2**62 - 1
"""This is the position given to the rows that come after the last line."""


class LogSource(NamedTuple):
    """A `LogSource` says whose log is shown."""

    job: str
    task: int
    attempt: int | None = None
    """None keeps up with the latest attempt."""


class _ScrollAnchor(NamedTuple):
    """A `_ScrollAnchor` puts the top of the view so many `rows` below the start of the line at `position`."""

    position: int
    rows: int = 0


class _ScreenRow(NamedTuple):
    """A `_ScreenRow` is one row of the pane. The rows of a wrapped line all have that line's position."""

    position: int
    line: Line


class LogPane(Pane):
    """A `LogPane` shows some streams of one attempt.

    It holds only a window of a few pages around the view, and fetches another when the view nears its edge.
    """

    class Loaded(Message):
        """This message says that the pane has a new window."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, LogPane.Loaded)

    def __init__(self, session: Session, number: int) -> None:
        super().__init__(f"log-{number}")
        self.session = session
        self.number = number
        self.source: LogSource | None = None
        self.streams = [Stream.STDOUT]
        self.level = Level.DEBUG
        self.row_format = RowFormat()
        self.shows_ending = False
        """Whether its last rows say how the attempt ended."""
        self.status: Line = []
        self.params: dict[str, str] = {}
        """These are the task's parameters, for the title."""
        self.known_params: dict[str, Shortener] = {}
        self.found_position: int | None = None
        """This is the position of the match or the error that is highlighted."""
        self.window: LogWindow | None = None
        self.loader = Loader(self, self._load, min_pause=0.03)
        self._tally_loader = Loader(self, self._load_tally, min_pause=0.5)
        self._anchor: _ScrollAnchor | None = None
        """While this is None, the view follows the end."""
        self._jumping = False
        """Whether the anchor has jumped to a place whose window has not come yet."""
        self._rows: list[_ScreenRow] = []
        self._rows_cache_key: object = None
        self._tally: Tally | None = None
        self._tally_is_complete = False
        self._bytes_when_paused = 0
        self._lines_when_paused: int | None = None

    # What is shown

    @property
    def following(self) -> bool:
        return self._anchor is None

    @property
    def attempt(self) -> AttemptRow | None:
        """Return the attempt that the window is of."""
        if not self.window:
            return None
        return next((row for row in self.window.attempts if row.index == self.window.attempt), None)

    @property
    def live(self) -> bool:
        """Return whether the attempt is still running."""
        return bool(self.attempt and self.attempt.outcome == Outcome.RUNNING)

    @property
    def in_view(self) -> list[LogLine]:
        """Return the lines that have a row on the screen."""
        first = self._first_row()
        positions = {row.position for row in self._rows[first : first + self.page]}
        return [line for line in self.window.lines if line.position in positions] if self.window else []

    @property
    def shows_found_line(self) -> bool:
        return any(line.position == self.found_position for line in self.in_view)

    def show(self, source: LogSource | None, streams: list[Stream], level: Level) -> None:
        """Show these streams of a log. The view keeps its place, unless that would mean nothing there."""
        if (source, streams, level) == (self.source, self.streams, self.level):
            return
        if source != self.source or (Stream.SYSTEM in streams) != (Stream.SYSTEM in self.streams):
            self._anchor = None
            self.window = None
            self.row_format = self.row_format._replace(shift=0)
        self.source = source
        self.streams = streams
        self.level = level
        self._tally = None
        self.loader.now()
        self.repaint()

    def reveal(self, position: int) -> None:
        """Scroll until the line at `position` is a quarter of the way down the pane."""
        self._jump(_ScrollAnchor(position, -(self.page // 4)))

    def _jump(self, anchor: _ScrollAnchor) -> None:
        self._pause(anchor)
        self._jumping = True
        self.loader.now()

    def _pause(self, anchor: _ScrollAnchor) -> None:
        if self.following and self.window:
            self._bytes_when_paused = self.window.size
            self._lines_when_paused = self._line_count
        self._anchor = anchor

    def _pause_at_row(self, number: int) -> None:
        """Anchor the view at a row, which may lie outside the window."""
        positions = [row.position for row in self._rows]
        nearest = positions[max(0, min(number, len(positions) - 1))]
        self._pause(_ScrollAnchor(nearest, number - positions.index(nearest)))

    @property
    def _line_count(self) -> int | None:
        return self._tally.lines if self._tally and self._tally_is_complete else None

    # Reading

    async def _load(self) -> None:
        source, streams, level, anchor = self.source, self.streams, self.level, self._anchor
        if not source:
            return
        query = WindowQuery(attempt=source.attempt, streams=streams, level=level, before=2 * self.page)
        if anchor:
            query.position = anchor.position
            query.after = 3 * self.page
        window = await off_thread(self.session.client.log_window, source.job, source.task, query)
        if (source, streams, level) != (self.source, self.streams, self.level):
            return
        if self._has_scrolled_off(window, anchor):
            self.loader.now()
            return
        before = self.window
        if anchor and before and before.attempt != window.attempt:
            self._anchor = None  # it was a place in the log of the attempt before
            self.window = None
            self.loader.now()
            return
        if window.scanning:
            self.loader.soon()
        if not self._tally or not before or (before.size, before.attempt) != (window.size, window.attempt):
            self._tally_loader.soon()
        self.window = window
        self._jumping = False
        self.repaint()
        if self._anchor and self._rows and not window.scanning:
            self._go_to_row(self._wanted_row())
        self.post_message(self.Loaded())

    def _has_scrolled_off(self, window: LogWindow, asked_at: _ScrollAnchor | None) -> bool:
        """Return whether the view has left a window while that was being fetched."""
        anchor = self._anchor
        if anchor == asked_at:
            return False
        return not anchor or not asked_at or all(line.position != anchor.position for line in window.lines)

    async def _load_tally(self) -> None:
        source, streams = self.source, self.streams
        if not source or Stream.SYSTEM in streams:
            return
        query = LogQuery(attempt=source.attempt, streams=streams)
        summary = await off_thread(self.session.client.log_summary, source.job, source.task, query)
        if (source, streams) != (self.source, self.streams):
            return
        tallies = summary.streams.values()
        self._tally = Tally(
            lines=sum(tally.lines for tally in tallies),
            errors=sum(tally.errors for tally in tallies),
            warnings=sum(tally.warnings for tally in tallies),
        )
        self._tally_is_complete = summary.complete
        if not summary.complete:
            if self.live:
                self._tally_loader.soon()
            else:
                self._tally_loader.now()
        self.repaint()

    # Drawing

    def on_resize(self) -> None:
        self.loader.now()

    @property
    def _last_top_row(self) -> int:
        """Return the row that is at the top when the end of the window is in view."""
        return max(0, len(self._rows) - self.page)

    def _wanted_row(self, further: int = 0) -> int:
        """Return the row that belongs at the top, after scrolling `further`.

        It may lie outside the window, as keys can run ahead of the replies, but not outside the log.
        """
        row = self._last_top_row
        if self._anchor:
            row = bisect_left(self._rows, self._anchor.position, key=lambda row: row.position)
            row += self._anchor.rows
        row += further
        if self.window and self.window.at_end:
            row = min(row, self._last_top_row)
        if self.window and self.window.at_start:
            row = max(row, 0)
        return row

    def _first_row(self) -> int:
        return max(0, min(self._wanted_row(), self._last_top_row))

    def body(self, width: int, height: int) -> list[Line]:
        row_format = self.row_format._replace(width=width, labels=len(self.streams) > 1)
        cache_key = self.window, row_format, self.shows_ending
        if cache_key != self._rows_cache_key:
            self._rows_cache_key = cache_key
            self._rows = self._make_rows(self.window, row_format) if self.window else []
        first = self._first_row()
        lines = [
            restyled(fit(line, width), CURSOR) if position == self.found_position else line
            for position, line in self._rows[first : first + height]
        ]
        return [restyled(line, "dim") for line in lines] if self.session.staleness else lines

    def _make_rows(self, window: LogWindow, row_format: RowFormat) -> list[_ScreenRow]:
        rows = [_ScreenRow(line.position, row) for line in window.lines for row in rows_of(line, row_format)]
        closing = [] if rows else [[Piece(f"   {self._why_empty(window)}", f"italic {MUTED}")]]
        if self.shows_ending and window.at_end and self.attempt:
            closing += closing_rows(self.attempt, window.notes, row_format.width)
        return rows + [_ScreenRow(_AFTER_LAST_LINE, row) for row in closing]

    def _why_empty(self, window: LogWindow) -> str:
        if window.attempt is None:
            return "not started, so no output"
        if window.removed:
            return "log removed"
        if window.scanning:
            return "looking…"
        if self.level != Level.DEBUG and window.size:
            return f"nothing of level {self.level} or above"
        if any(note.level == Level.WARNING for note in window.notes):  # it may be lost, or lie elsewhere
            return "no output was found"
        return "no output yet" if self.live else "no output"

    def _title(self) -> Line:
        """Return the streams and the task's parameters. Of two panes, the second has the room for those."""
        title = [self.heading(f"{self.number} {' + '.join(self.streams)}", "streams")]
        room = self.size.width - width_of(title + self.status) - 12
        has_neighbour = self.size.width < self.screen.size.width
        if self.params and room >= _MIN_PARAMS_WIDTH and not (self.status and has_neighbour):
            title.append(Piece(f"  {fit_params(self.params, room, self.known_params)}"))
        return title

    def captions(self) -> Captions:
        title = self._title()
        if not self.window:
            return Captions(title, self.status, [])
        tally = self._tally or Tally()
        at_least = "" if self._tally_is_complete else "≥"
        problems = caption(
            Piece(at_least + plural(tally.errors, "error"), "red", "next_error") if tally.errors else None,
            Piece(at_least + plural(tally.warnings, "warning"), "yellow") if tally.warnings else None,
        )
        search = self.row_format.search
        footer = caption(
            Piece(f"/{search}", "yellow", "find") if search else None,
            Piece(f"{self.level} and above", "yellow", "level") if self.level != Level.DEBUG else None,
            at_least + plural(tally.lines, "line") if tally.lines else None,
            self._position_caption(self.window),
        )
        if width_of(title + self.status + problems) + 12 <= self.size.width:
            return Captions(title, joined([self.status, problems], DOT), footer)
        return Captions(title, self.status, joined([problems, footer], DOT))

    def _position_caption(self, window: LogWindow) -> str | Piece | None:
        if not window.lines:
            return None
        if not self.live:
            shown = self.in_view
            if not shown or (window.at_end and self._first_row() + self.page >= len(self._rows)):
                return "end of log"
            return f"{100 * shown[-1].position // (window.size or 1)}%"
        if self.following:
            return Piece("following", "cyan", "follow")
        text = "paused"
        if self._lines_when_paused is None or self._line_count is None:
            if window.size > self._bytes_when_paused:
                text += f", {format_size(window.size - self._bytes_when_paused)} new"
        elif self._line_count > self._lines_when_paused:
            text += f", {plural(self._line_count - self._lines_when_paused, 'new line')}"
        return Piece(text, "bold yellow", "follow")

    # Commands

    def scroll_rows(self, rows: int) -> None:
        if not self.window or not self._rows:
            return
        if self._anchor and self._jumping:
            self._anchor = self._anchor._replace(rows=self._anchor.rows + rows)
        elif rows > 0 and self.window.at_end and self._wanted_row(rows) == self._last_top_row:
            self.do_last()
        elif self._last_top_row or not self.window.at_start:
            self._go_to_row(self._wanted_row(rows))
            self.repaint()

    def _go_to_row(self, number: int) -> None:
        """Put a row at the top, and fetch another window if that is within a page of this one's edge."""
        before = self._anchor
        self._pause_at_row(number)
        if self.window and self._anchor != before:
            needs_earlier = number < self.page and not self.window.at_start
            needs_later = self._last_top_row - number < self.page and not self.window.at_end
            if needs_earlier or needs_later:
                self.loader.now()

    def do_first(self) -> None:
        self._jump(_ScrollAnchor(0))

    def do_last(self) -> None:
        self._anchor = None
        self.loader.now()
        self.repaint()

    def stop_following(self) -> None:
        if self._rows:
            self._pause_at_row(self._first_row())
            self.repaint()

    def _shift_by(self, cells: int) -> None:
        self.row_format = self.row_format._replace(shift=max(0, self.row_format.shift + cells))
        self.repaint()

    def do_left(self) -> None:
        self._shift_by(-_SIDEWAYS_STEP)

    def do_right(self) -> None:
        if any(width_of(row.line) > self.size.width - 2 for row in self._rows):
            self._shift_by(_SIDEWAYS_STEP)
