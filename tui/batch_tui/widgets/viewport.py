"""This module keeps the few rows of a long table that are loaded, and a cursor that follows a key."""

from typing import Generic, TypedDict

from batch_backend.model.queries import MAX_PAGE
from batch_backend.model.views import Page, Row


class PageRange(TypedDict):
    """A `PageRange` holds the fields of a query that say which rows are wanted."""

    offset: int
    limit: int
    anchor: str | None
    lead: int


class Viewport(Generic[Row]):
    """A `Viewport` holds the rows in view, and a screenful more on either side.

    Row numbers count from the top of the whole table: `offset` is that of `rows[0]`, and `top` that of the
    first row in view.
    """

    def __init__(self, key: str | None = None) -> None:
        self.rows: list[Row] = []
        self.offset = self.total = self.cursor = self.top = 0
        self.height = 1
        self.key = key
        """This is the key of the row under the cursor, or None while that row has not come yet."""
        self.loaded = False

    def row(self, number: int) -> Row | None:
        """Return a row by its number, or None if it is not loaded."""
        return self.rows[number - self.offset] if 0 <= number - self.offset < len(self.rows) else None

    @property
    def visible(self) -> range:
        return range(self.top, min(self.total, self.top + self.height))

    @property
    def running_out(self) -> bool:
        """Return whether the view is within half a screen of a row that is not loaded."""
        margin = self.height // 2
        start = max(0, self.top - margin)
        stop = min(self.total, self.top + self.height + margin)
        return start < self.offset or stop > self.offset + len(self.rows)

    def resize(self, height: int) -> None:
        self.height = max(1, min(height, MAX_PAGE // 3))
        self._show_cursor()

    def move_to(self, number: int) -> None:
        """Move the cursor to this row, or to the nearest that the table has."""
        if self.loaded and self._nearest(number) != self.cursor:
            self._put_cursor(number)
            self._show_cursor()

    def _nearest(self, number: int) -> int:
        return max(0, min(number, self.total - 1))

    def _put_cursor(self, number: int) -> None:
        self.cursor = self._nearest(number)
        row = self.row(self.cursor)
        self.key = row.key if row else None

    def wanted_range(self) -> PageRange:
        """Return the three screenfuls to fetch, around the cursor's row wherever that is now."""
        lead = self.cursor - self.top + self.height
        return PageRange(
            offset=max(0, self.top - self.height), limit=3 * self.height, anchor=self.key, lead=lead
        )

    def accept(self, page: Page[Row], asked: PageRange) -> bool:
        """Take the page's rows and return True, unless the cursor has since moved off the page."""
        numbers = {row.key: number for number, row in enumerate(page.rows, page.offset)}
        found = None if self.key is None else numbers.get(self.key)
        if found is None and self.key is not None:
            if self.key != asked["anchor"]:
                return False
            found = page.anchor
        self.rows = page.rows
        self.offset = page.offset
        self.total = page.total
        self.loaded = True
        if found is None:  # the cursor's row is gone, or it had none, so it stays where it is on the screen
            self._put_cursor(self.cursor)
        else:
            if self.top:  # at the very top the view stays put, so that new rows come into it
                self.top += found - self.cursor
            self.cursor = found
        self._show_cursor()
        return True

    def _show_cursor(self) -> None:
        self.top = min(max(self.top, self.cursor - self.height + 1), self.cursor)
        self.top = max(0, min(self.top, self.total - self.height))
