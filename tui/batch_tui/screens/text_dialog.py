"""A dialog of text that scrolls."""

from textual.containers import VerticalScroll

from batch_tui.screens.base import Dialog


class TextDialog(Dialog[None]):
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
