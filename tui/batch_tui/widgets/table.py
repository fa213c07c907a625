"""This module holds the base of the tables of jobs, tasks and results."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple

from textual import events
from textual.message import Message

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.queries import MAX_PAGE
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import Page, Row
from batch_tui import formatting
from batch_tui.background import Loader, off_thread
from batch_tui.session import Session
from batch_tui.widgets.inputs import Shortener
from batch_tui.widgets.line_widget import Captions, Clicked, Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, fit, fold, restyled, skip, width_of
from batch_tui.widgets.viewport import PageRange, Viewport

_SIDEWAYS_STEP = 8
_MARGIN = 2
"""The cursor and the mark take this many cells at the start of a row."""
_FRAME_AND_GAPS = 4
_MAX_NOTE_WANTED = 64
_SLACK = 12
_MAX_LOADS_AWAITED = 3


class Column(NamedTuple):
    """A `Column` grows with its cells, from `min_width` up to `max_width`."""

    name: str
    min_width: int
    max_width: int
    right: bool = False
    heading: Piece | None = None
    """This is shown above it, if that is not simply its name."""
    shortener: Shortener | None = None
    """This cuts down the cells that are too wide, if their ends should not simply go."""


def note_cell(note: str, *, is_flagged: bool) -> Line:
    """Return a note, marked if its row has a task that is silent, slow or over its memory."""
    glyph, colour = formatting.FLAGGED
    return [Piece(f"{glyph} ", f"bold {colour}"), Piece(note, colour)] if is_flagged else [Piece(note)]


class RowFilter(NamedTuple):
    """A `RowFilter` says which rows are shown, and in what order. Its fields are those of a query."""

    order: str
    text: str = ""
    problems: bool = False

    @property
    def narrows(self) -> bool:
        """Return whether it may hide any row."""
        return bool(self.text or self.problems)


class MarkedRow(NamedTuple, Generic[Row]):
    """A `MarkedRow` is a row as it was when it was marked, with the filter that showed it."""

    row: Row
    row_filter: RowFilter


class Table(Pane, Generic[Row]):
    """A `Table` is a pane of any number of rows, of which only those near the view are fetched."""

    ORDERS: ClassVar[Mapping[str, str]]
    """These are the sort orders, each with its caption. The first is the default."""
    FILTER_HINT: ClassVar[str]
    SHOWS_REFUSALS: ClassVar[bool] = True
    """Whether a query that the daemon refuses empties the table, which then says why."""
    HAS_NOTES: ClassVar[bool] = True

    class Changed(Message):
        """This message says that the cursor has moved, or that the rows were read again."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, Table.Changed)

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(name)
        self.session = session
        self.view: Viewport[Row] = Viewport()
        self.row_filter = RowFilter(next(iter(self.ORDERS)))
        self.marks: dict[str, MarkedRow[Row]] = {}
        """These are the marked rows, by key."""
        self.loader = Loader(self, self.load)
        self.tabs: Line = []
        """This replaces the title on a narrow screen, where the two tables share one place."""
        self.columns_left_out = 0
        """This counts the columns for which there is no room."""
        self.wanted_width = 0
        """This is the width at which the table would cut nothing off the rows in view."""
        self._widths: dict[str, int] = {}
        self._loaded_filter: RowFilter | None = None
        self._refusal = ""
        """This is why the daemon would not list the rows, such as a parameter that the job lacks."""
        self._note_shift = 0

    # What each kind of table supplies

    def fetch(self, row_filter: RowFilter, page_range: PageRange) -> Page[Row]:
        """Ask the daemon for a page of rows. This is called off the thread that draws."""
        raise NotImplementedError

    def columns(self, width: int) -> Sequence[Column]:
        """Return every column but NOTE, which takes the width that is left if the rows have one."""
        raise NotImplementedError

    def fit_columns(self, columns: Sequence[Column], width: int) -> Sequence[Column]:
        """Return the columns to draw, now that their cells have been measured."""
        return columns

    def cells(self, row: Row) -> dict[str, Line]:
        """Return a row's cells by column name. A row that lacks a column gives its room to the note."""
        raise NotImplementedError

    def title(self) -> str:
        raise NotImplementedError

    def short_title(self) -> str:
        """Return what the table's tab says while the other table is shown."""
        raise NotImplementedError

    def order_caption(self) -> str:
        return self.ORDERS[self.row_filter.order]

    def when_empty(self) -> list[Line]:
        """Return what to show when there are no rows."""
        raise NotImplementedError

    def nothing_matches(self, total: int) -> list[Line]:
        """Return what to show when the filter hides all of `total` rows."""
        back = self.session.keymap.key("back")
        return [[], [Piece(f"  0 of {total:,} match.  "), Piece(f"{back} shows all.", MUTED)]]

    def first_key(self) -> str | None:
        """Return the key that the cursor starts on, or None for the top. This may block."""
        return None

    def covers(self, row: Row, key: str) -> bool:
        """Return whether the row is the one with this key, or includes it."""
        return row.key == key

    # Rows

    @property
    def selected(self) -> Row | None:
        """Return the row under the cursor, or None if there is none or it has not come yet."""
        return self.view.row(self.view.cursor)

    def start_over(self, key: str | None = None) -> None:
        """Forget the rows, marks and widths, and load new ones with the cursor on `key`."""
        height = self.view.height
        self.view = Viewport(key)
        self.view.resize(height)
        self.marks = {}
        self._widths = {}
        self.wanted_width = 0
        self._note_shift = 0
        self.reload()

    def reload(self) -> None:
        self.loader.now()
        self.repaint()

    async def load(self) -> None:
        """Fetch the rows around the view, and drop them if the table has changed meanwhile."""
        view = self.view
        if not view.loaded and view.key is None:
            view.key = await off_thread(self.first_key)
        row_filter = self.row_filter
        page_range = view.wanted_range()
        refusal = ""
        try:
            page = await off_thread(self.fetch, row_filter, page_range)
        except BadInput as error:
            if not self.SHOWS_REFUSALS:
                raise
            # The rows from before must go, or an action would take them for what the filter shows.
            page = Page(rows=[], offset=0, total=0)
            refusal = one_line(str(error))
        if view is not self.view or row_filter != self.row_filter:
            return
        self._refusal = refusal
        accepted = view.accept(page, page_range)
        if accepted:
            self._loaded_filter = row_filter
        if not accepted or (view.running_out and view.wanted_range() != page_range):
            self.loader.now()
        self.announce_change()

    async def wait_for_rows(self) -> None:
        """Wait until the rows are those of the filter, and the one under the cursor is among them."""
        for _ in range(_MAX_LOADS_AWAITED):
            if (
                self.view.loaded
                and self._loaded_filter == self.row_filter
                and (self.selected or not self.view.total)
            ):
                return
            await self.loader.load_afresh()

    def clear_marks(self) -> None:
        self.marks = {}
        self.reload()

    def announce_change(self) -> None:
        self.repaint()
        self.post_message(self.Changed())

    def scroll_rows(self, rows: int) -> None:
        self.view.move_to(self.view.cursor + rows)
        if self.view.running_out:
            self.loader.now()
        self.announce_change()

    def set_filter_text(self, text: str) -> None:
        self.row_filter = self.row_filter._replace(text=one_line(text))
        self.reload()

    def hidden_marks(self) -> int:
        """Return how many marked rows the filter hides. This blocks."""
        current = self.row_filter
        if not current.narrows:
            return 0
        hidden = 0
        for key, mark in list(self.marks.items()):
            if mark.row_filter._replace(order=current.order) == current:
                continue  # this very filter showed it
            page_range = PageRange(offset=0, limit=1, anchor=key, lead=0)
            rows = [] if self._refusal else self.fetch(current, page_range).rows
            if not rows or not self.covers(rows[0], key):
                hidden += 1
        return hidden

    # Drawing

    @property
    def page(self) -> int:
        return self.view.height

    def on_resize(self) -> None:
        if self.size.height:
            self.view.resize(self.size.height - 3)  # less the frame and the column titles
            self.loader.now()

    def body(self, width: int, height: int) -> list[Line]:
        view = self.view
        view.resize(height - 1)
        if self._refusal and not view.total:
            return [[], *([Piece("  "), *row] for row in fold([Piece(self._refusal, "yellow")], width - 4))]
        if not view.total:
            return self.when_empty() if view.loaded or self.session.staleness else []
        columns = self.columns(width)
        rows = {number: row for number in view.visible if (row := view.row(number))}
        cells = {number: self.cells(row) for number, row in rows.items()}
        titles = {"NOTE": [Piece("NOTE", MUTED)]} if self.HAS_NOTES else {}
        for column in columns:
            titles[column.name] = [column.heading or Piece(column.name, MUTED)]
            widest = max((width_of(row.get(column.name, [])) for row in cells.values()), default=0)
            # A column only ever grows, so that nothing jitters.
            self._widths[column.name] = max(self._widths.get(column.name, column.min_width), widest)
        self._measure(columns, list(cells.values()))
        columns = self.fit_columns(columns, width)
        lines = [[Piece("  "), *self._laid_out(columns, titles)]]
        for number in view.visible:
            row = rows.get(number)
            line = [
                Piece("›" if number == view.cursor else " ", f"bold {ACCENT}"),
                Piece("*" if row and row.key in self.marks else " ", "bold yellow"),
            ]
            line += self._laid_out(columns, cells[number]) if row else [Piece("…", MUTED)]
            if number == view.cursor:
                line = restyled(fit(line, width), f"{CURSOR} bold" if self.active else CURSOR)
            lines.append(line)
        return [restyled(line, "dim") for line in lines] if self.session.staleness else lines

    def _measure(self, columns: Sequence[Column], rows: Sequence[dict[str, Line]]) -> None:
        """Update `wanted_width`. It ignores a note that gets a little shorter, so that nothing jitters."""
        widths = [
            self.width_of_columns([column for column in columns if column.name in row])
            + min(max(width_of(row.get("NOTE", [])), len("NOTE")), _MAX_NOTE_WANTED)
            for row in rows
        ]
        needed = max(widths, default=0) + _FRAME_AND_GAPS
        if not self.wanted_width - _SLACK <= needed <= self.wanted_width:
            self.wanted_width = needed

    def column_width(self, column: Column) -> int:
        return min(self._widths[column.name], column.max_width)

    def width_of_columns(self, columns: Sequence[Column]) -> int:
        """Return how much of a row these columns take, with its margin and the gap after each."""
        return _MARGIN + sum(self.column_width(column) + 1 for column in columns)

    def _laid_out(self, columns: Sequence[Column], cells: dict[str, Line]) -> Line:
        line: Line = []
        for column in columns:
            if column.name in cells:
                width = self.column_width(column)
                content = cells[column.name]
                if column.shortener and content != [column.heading]:
                    content = [
                        piece._replace(text=column.shortener.shorten(piece.text, width)) for piece in content
                    ]
                if column.right:
                    content = [Piece(" " * (width - width_of(content))), *content]
                line += [*fit(content, width), Piece(" ")]
        if not self.HAS_NOTES:
            return line
        if columns[-1].name in cells:
            line.append(Piece(" "))
        return line + skip(cells["NOTE"], self._note_shift)

    def captions(self) -> Captions:
        view = self.view
        _, text, problems = self.row_filter
        status = caption(
            Piece(f"{len(self.marks):,} marked", "bold yellow") if self.marks else None,
            Piece(f"/{text}", "yellow", "find") if text else None,
            Piece("problems only", "yellow", "problems") if problems else None,
            Piece(self.order_caption(), MUTED, "sort") if self.order_caption() else None,
        )
        title = self.tabs or [self.heading(self.title())]
        room = max(7, self.size.width - 9 - width_of(status))
        position = f"{view.cursor + 1:,} of {view.total:,}" if view.total > view.height else None
        left_out = (
            plural(self.columns_left_out, "more column") if self.columns_left_out and view.total else None
        )
        return Captions(fit(title, min(room, width_of(title))), status, caption(left_out, position))

    def on_click(self, event: events.Click) -> None:
        number = self.view.top + event.y - 2  # less the frame and the column titles
        if number in self.view.visible:
            self.scroll_rows(number - self.view.cursor)
            if event.chain == 2:
                self.post_message(Clicked("open"))

    # Commands

    def do_first(self) -> None:
        self.scroll_rows(-self.view.total)

    def do_last(self) -> None:
        self.scroll_rows(self.view.total)

    def do_left(self) -> None:
        self._note_shift = max(0, self._note_shift - _SIDEWAYS_STEP)
        self.repaint()

    def do_right(self) -> None:
        longest = max((width_of(self.cells(row)["NOTE"]) for row in self.view.rows), default=0)
        if self._note_shift + _SIDEWAYS_STEP < longest:
            self._note_shift += _SIDEWAYS_STEP
            self.repaint()

    def orders(self) -> list[str]:
        """Return the sort orders that can be used now."""
        return list(self.ORDERS)

    def do_sort(self) -> None:
        orders = self.orders()
        following = orders[(orders.index(self.row_filter.order) + 1) % len(orders)]
        self.row_filter = self.row_filter._replace(order=following)
        self.reload()

    def do_problems(self) -> None:
        self.row_filter = self.row_filter._replace(problems=not self.row_filter.problems)
        self.reload()

    def do_mark(self) -> None:
        """Mark the row or take its mark away, and move down."""
        if row := self.selected:
            if row.key in self.marks:
                del self.marks[row.key]
            else:
                self.marks[row.key] = MarkedRow(row, self.row_filter)
            self.scroll_rows(1)

    async def do_mark_all(self) -> None:
        """Mark every row that the filter shows. If they all are marked already, clear the marks."""
        view = self.view
        row_filter = self.row_filter
        everything = PageRange(offset=0, limit=MAX_PAGE, anchor=None, lead=0)
        page = await off_thread(self.fetch, row_filter, everything)
        if page.total > MAX_PAGE:
            raise BatchError(
                f"{page.total:,} rows are shown, and at most {MAX_PAGE:,} can be marked at once."
            )
        if view is self.view:
            shown = {row.key: MarkedRow(row, row_filter) for row in page.rows}
            self.marks = {} if shown.keys() <= self.marks.keys() else self.marks | shown
            self.repaint()

    def step_back(self) -> bool:
        """Clear the filter, or else the marks. Return False if there was nothing to go back from."""
        if self.row_filter.narrows:
            self.row_filter = RowFilter(self.row_filter.order)
        elif self.marks:
            self.marks = {}
        else:
            return False
        self.reload()
        return True
