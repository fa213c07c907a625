"""The few rows of a long table that are in hand, and a cursor that follows an id."""

from typing import Generic, TypedDict

from batch_backend.model.queries import MAX_PAGE
from batch_backend.model.views import Page, Row


class PageRange(TypedDict):
    """The fields of a query that say which page is wanted."""

    offset: int
    limit: int
    anchor: str | None
    lead: int


class Viewport(Generic[Row]):
    """Row numbers count from the top of the whole table. A screenful is kept on either side of the view."""

    def __init__(self, key: str | None = None) -> None:
        self.rows: list[Row] = []
        self.offset = self.total = self.cursor = self.top = 0
        self.height = 1
        self.key = key
        """What the cursor is on. None while it is on a row that has not come yet."""
        self.loaded = False

    def row(self, number: int) -> Row | None:
        return self.rows[number - self.offset] if 0 <= number - self.offset < len(self.rows) else None

    @property
    def visible(self) -> range:
        return range(self.top, min(self.total, self.top + self.height))

    @property
    def running_out(self) -> bool:
        margin = self.height // 2
        wanted = max(0, self.top - margin), min(self.total, self.top + self.height + margin)
        return wanted[0] < self.offset or wanted[1] > self.offset + len(self.rows)

    def resize(self, height: int) -> None:
        self.height = max(1, min(height, MAX_PAGE // 3))
        self._show_cursor()

    def move_to(self, number: int) -> None:
        if self.loaded and (number := max(0, min(number, self.total - 1))) != self.cursor:
            self.cursor = number
            self.key = row.key if (row := self.row(number)) else None
            self._show_cursor()

    def place(self) -> PageRange:
        lead = self.cursor - self.top + self.height
        return PageRange(
            offset=max(0, self.top - self.height), limit=3 * self.height, anchor=self.key, lead=lead
        )

    def accept(self, page: Page[Row], asked: PageRange) -> bool:
        """Take the page, unless the cursor has since moved off it."""
        found = next(
            (number for number, row in enumerate(page.rows, page.offset) if row.key == self.key), None
        )
        if found is None and self.key is not None:
            if self.key != asked["anchor"]:
                return False
            found = page.anchor
        self.rows, self.offset, self.total, self.loaded = page.rows, page.offset, page.total, True
        if found is None:  # its row is gone, or it had none: it stays where it is on the screen
            self.cursor = max(0, min(self.cursor, self.total - 1))
            self.key = row.key if (row := self.row(self.cursor)) else None
        else:
            # At the very top the view stays put, so that new rows come into it.
            self.top += found - self.cursor if self.top else 0
            self.cursor = found
        self._show_cursor()
        return True

    def _show_cursor(self) -> None:
        self.top = min(max(self.top, self.cursor - self.height + 1), self.cursor)
        self.top = max(0, min(self.top, self.total - self.height))
