"""A table of any length, of which only the rows in view are fetched and drawn."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple

from textual import events
from textual.message import Message

from batch_backend.model.errors import BatchError
from batch_backend.model.queries import MAX_PAGE
from batch_backend.model.text import one_line
from batch_backend.model.views import Page, Row
from batch_tui.background import Loader, off_thread
from batch_tui.session import Session
from batch_tui.widgets.line_widget import Clicked, Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, fit, restyled, skip, width_of
from batch_tui.widgets.viewport import PageRange, Viewport

_SIDEWAYS = 8


class Column(NamedTuple):
    title: str
    least: int
    most: int
    right: bool = False


class RowFilter(NamedTuple):
    """Which rows are shown, and in what order."""

    order: str
    text: str = ""
    problems: bool = False

    @property
    def narrows(self) -> bool:
        return bool(self.text or self.problems)


class Table(Pane, Generic[Row]):
    ORDERS: ClassVar[Mapping[str, str]]
    """Each with its words. The first is the default."""
    FILTER_HINT: ClassVar[str]

    class Changed(Message):
        """The cursor moved, or the rows were read again."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, Table.Changed)

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(name)
        self.session = session
        self.view: Viewport[Row] = Viewport()
        self.row_filter = RowFilter(next(iter(self.ORDERS)))
        self.marks: dict[str, tuple[Row, RowFilter]] = {}
        """By key, each with the filter under which it was made."""
        self.loader = Loader(self, self.load)
        self.tabs: Line = []
        """Stands in for the title where the tables share one place."""
        self._widths: dict[str, int] = {}
        self._shift = 0

    # What a kind of table says

    def fetch(self, row_filter: RowFilter, place: PageRange) -> Page[Row]:
        """Called off the thread that draws."""
        raise NotImplementedError

    def columns(self, width: int) -> Sequence[Column]:
        """All but the last, the note, which takes what is left."""
        raise NotImplementedError

    def cells(self, row: Row) -> dict[str, Line]:
        """By column title. A row that lacks a column gives its room to the note."""
        raise NotImplementedError

    def title(self) -> str:
        raise NotImplementedError

    def when_empty(self) -> list[Line]:
        raise NotImplementedError

    def first_key(self) -> str | None:
        """Where the cursor starts, if not at the top. Called off the thread that draws."""
        return None

    def covers(self, row: Row, key: str) -> bool:
        return row.key == key

    # Rows

    @property
    def selected(self) -> Row | None:
        return self.view.row(self.view.cursor)

    def start_over(self, key: str | None = None) -> None:
        """Another table altogether."""
        height, self.view = self.view.height, Viewport(key)
        self.view.resize(height)
        self.marks, self._widths, self._shift = {}, {}, 0
        self.reload()

    def reload(self) -> None:
        self.loader.now()
        self.repaint()

    async def load(self) -> None:
        view = self.view
        if not view.loaded and view.key is None:
            view.key = await off_thread(self.first_key)
        row_filter, place = self.row_filter, view.place()
        page = await off_thread(self.fetch, row_filter, place)
        if view is self.view and row_filter == self.row_filter:
            if not view.accept(page, place) or (view.running_out and view.place() != place):
                self.loader.now()
            self._changed()

    def _changed(self) -> None:
        self.repaint()
        self.post_message(self.Changed())

    def scroll_rows(self, rows: int) -> None:
        self.view.move_to(self.view.cursor + rows)
        if self.view.running_out:
            self.loader.now()
        self._changed()

    def filter(self, text: str) -> None:
        self.row_filter = self.row_filter._replace(text=one_line(text))
        self.reload()

    def hidden_marks(self) -> int:
        """How many marked rows the filter hides. This blocks."""
        row_filter = self.row_filter
        doubtful = [
            key
            for key, (_, under) in list(self.marks.items())
            if row_filter.narrows and under[1:] != row_filter[1:]
        ]
        pages = (
            (key, self.fetch(row_filter, PageRange(offset=0, limit=1, anchor=key, lead=0)))
            for key in doubtful
        )
        return sum(not (page.rows and self.covers(page.rows[0], key)) for key, page in pages)

    # Drawing

    @property
    def page(self) -> int:
        return self.view.height

    def on_resize(self) -> None:
        if self.size.height:
            self.view.resize(self.size.height - 3)
            self.loader.now()

    def body(self, width: int, height: int) -> list[Line]:
        view = self.view
        view.resize(height - 1)
        if not view.total:
            return self.when_empty() if view.loaded or self.session.staleness else []
        rows = {number: row for number in view.visible if (row := view.row(number))}
        cells = {number: self.cells(row) for number, row in rows.items()}
        columns = self.columns(width)
        for column in columns:  # they only ever grow, so that nothing jitters
            widest = max((width_of(it.get(column.title, [])) for it in cells.values()), default=0)
            self._widths[column.title] = max(self._widths.get(column.title, column.least), widest)
        titles = {title: [Piece(title, MUTED)] for title in (*(it.title for it in columns), "NOTE")}
        lines = [[Piece("  "), *self._laid_out(columns, titles)]]
        for number in view.visible:
            here, row = number == view.cursor, rows.get(number)
            line = [
                Piece("›" if here else " ", f"bold {ACCENT}"),
                Piece("*" if row and row.key in self.marks else " ", "bold yellow"),
                *(self._laid_out(columns, cells[number]) if row else [Piece("…", MUTED)]),
            ]
            lines.append(restyled(fit(line, width), CURSOR + " bold" * self.active) if here else line)
        return [restyled(line, "dim") for line in lines] if self.session.staleness else lines

    def _laid_out(self, columns: Sequence[Column], cells: dict[str, Line]) -> Line:
        line: Line = []
        for column in columns:
            if column.title in cells:
                width, content = min(self._widths[column.title], column.most), cells[column.title]
                if column.right:
                    content = [Piece(" " * (width - width_of(content))), *content]
                line += [*fit(content, width), Piece(" ")]
        return [*line, Piece(" " * (columns[-1].title in cells)), *skip(cells["NOTE"], self._shift)]

    def captions(self) -> tuple[Line, Line, Line]:
        view, row_filter = self.view, self.row_filter
        status = caption(
            Piece(f"{len(self.marks):,} marked", "bold yellow") if self.marks else None,
            Piece(f"/{row_filter.text}", "yellow", "find") if row_filter.text else None,
            Piece("problems only", "yellow", "problems") if row_filter.problems else None,
            Piece(self.ORDERS[row_filter.order], MUTED, "sort") if self.ORDERS[row_filter.order] else None,
        )
        title = self.tabs or [self.heading(self.title())]
        room = self.size.width - 9 - width_of(status)
        footer = f"{view.cursor + 1:,} of {view.total:,}" if view.total > view.height else None
        return fit(title, min(max(7, room), width_of(title))), status, caption(footer)

    def on_click(self, event: events.Click) -> None:
        if (number := self.view.top + event.y - 2) in self.view.visible:
            self.scroll_rows(number - self.view.cursor)
            if event.chain == 2:
                self.post_message(Clicked("open"))

    # Commands

    def do_first(self) -> None:
        self.scroll_rows(-self.view.total)

    def do_last(self) -> None:
        self.scroll_rows(self.view.total)

    def do_left(self) -> None:
        self._shift = max(0, self._shift - _SIDEWAYS)
        self.repaint()

    def do_right(self) -> None:
        longest = max((width_of(self.cells(row)["NOTE"]) for row in self.view.rows), default=0)
        self._shift += _SIDEWAYS * (self._shift + _SIDEWAYS < longest)
        self.repaint()

    def do_sort(self) -> None:
        orders = list(self.ORDERS)
        self.row_filter = self.row_filter._replace(
            order=orders[(orders.index(self.row_filter.order) + 1) % len(orders)]
        )
        self.reload()

    def do_problems(self) -> None:
        self.row_filter = self.row_filter._replace(problems=not self.row_filter.problems)
        self.reload()

    def do_mark(self) -> None:
        if row := self.selected:
            if not self.marks.pop(row.key, None):
                self.marks[row.key] = row, self.row_filter
            self.scroll_rows(1)

    async def do_mark_all(self) -> None:
        """Or clear them, if all are marked already."""
        view, row_filter = self.view, self.row_filter
        page = await off_thread(
            self.fetch, row_filter, PageRange(offset=0, limit=MAX_PAGE, anchor=None, lead=0)
        )
        if page.total > MAX_PAGE:
            raise BatchError(
                f"{page.total:,} rows are shown, and at most {MAX_PAGE:,} can be marked at once."
            )
        if view is self.view:
            shown = {row.key: (row, row_filter) for row in page.rows}
            self.marks = {} if shown.keys() <= self.marks.keys() else self.marks | shown
            self.repaint()

    def step_back(self) -> bool:
        """Undo the latest narrowing, if there is any."""
        if self.row_filter.narrows:
            self.row_filter = RowFilter(self.row_filter.order)
        elif self.marks:
            self.marks = {}
        else:
            return False
        self.reload()
        return True
