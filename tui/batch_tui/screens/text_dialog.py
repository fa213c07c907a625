"""This module holds the base of the help dialog and the details dialog."""

from textual.containers import VerticalScroll
from textual.widget import Widget

from batch_tui.screens.base import Dialog


class TextDialog(Dialog[None]):
    """A `TextDialog` shows text that scrolls."""

    def frame(self, title: str, *parts: Widget) -> VerticalScroll:
        """Return the frame, with these parts in it, that a subclass composes."""
        frame = VerticalScroll(*parts, classes="dialog wide")
        frame.border_title = title
        frame.border_subtitle = "↑↓ scroll · Esc close"
        return frame

    def _scroll(self, rows: int = 0, pages: int = 0) -> None:
        area = self.query_one(VerticalScroll)
        area.scroll_relative(y=rows + pages * area.size.height, animate=False, immediate=True)

    def do_up(self) -> None:
        self._scroll(-1)

    def do_down(self) -> None:
        self._scroll(1)

    def do_page_up(self) -> None:
        self._scroll(pages=-1)

    def do_page_down(self) -> None:
        self._scroll(pages=1)

    def do_first(self) -> None:
        self.query_one(VerticalScroll).scroll_home(animate=False)

    def do_last(self) -> None:
        self.query_one(VerticalScroll).scroll_end(animate=False)
