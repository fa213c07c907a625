"""A short list with a cursor, for dialogs."""

from typing import NamedTuple

from textual import events

from batch_tui.widgets.line_widget import Clicked, Pane
from batch_tui.widgets.lines import ACCENT, CURSOR, Line, Piece, fit, restyled


class Choice(NamedTuple):
    line: Line
    key: str | None = None
    """The cursor skips a row that has none."""


class Chooser(Pane):
    active = True

    def __init__(self) -> None:
        super().__init__()
        self.choices: list[Choice] = []
        self.key: str | None = None
        self.title: Line = []
        self.status: Line = []
        self.footer: Line = []
        self._top = 0

    def set_choices(self, choices: list[Choice]) -> None:
        self.choices = choices
        if self.key not in (keys := self._keys()):
            self.key = next(iter(keys), None)
        self.styles.height = len(choices) + 2
        self.repaint()

    def _keys(self) -> list[str]:
        return [choice.key for choice in self.choices if choice.key]

    def scroll_rows(self, rows: int) -> None:
        if self.key in (keys := self._keys()):
            self.key = keys[max(0, min(keys.index(self.key) + rows, len(keys) - 1))]
            self.repaint()

    def do_first(self) -> None:
        self.scroll_rows(-len(self.choices))

    def do_last(self) -> None:
        self.scroll_rows(len(self.choices))

    def captions(self) -> tuple[Line, Line, Line]:
        return self.title, self.status, self.footer

    def cursor_row(self) -> int:
        return next((number for number, it in enumerate(self.choices) if it.key and it.key == self.key), 0)

    def body(self, width: int, height: int) -> list[Line]:
        at = self.cursor_row()
        self._top = max(0, min(max(self._top, at - height + 3), at - 2, len(self.choices) - height))
        lines = []
        for line, key in self.choices[self._top : self._top + height]:
            if key and key == self.key:
                lines.append(restyled(fit([Piece(" › ", f"bold {ACCENT}"), *line], width), CURSOR))
            else:
                lines.append([Piece("   "), *line])
        return lines

    def on_click(self, event: events.Click) -> None:
        number = self._top + event.y - 1
        if 0 < event.y <= self.page and number < len(self.choices) and (key := self.choices[number].key):
            self.key = key
            self.post_message(Clicked("open"))
