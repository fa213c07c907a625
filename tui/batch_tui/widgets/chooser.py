"""This module holds a short list with a cursor, for dialogs."""

from typing import NamedTuple

from textual import events

from batch_tui.widgets.line_widget import Captions, Clicked, Pane
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, fit, restyled


class Choice(NamedTuple):
    """A `Choice` is one row of a `Chooser`."""

    line: Line
    key: str | None = None
    """The cursor skips a row that has no key."""


BLANK = Choice([])


class Chooser(Pane):
    """A `Chooser` is a pane of choices. Its cursor is on the choice whose key is `key`."""

    active = True

    def __init__(self, title: str, *, footer: Line | None = None) -> None:
        super().__init__()
        self.has_field = False
        """Whether the first row in the frame is left blank for a text field, with a rule below it."""
        self.choices: list[Choice] = []
        self.key: str | None = None
        self.tabs: Line = []
        """This follows the title."""
        self.footer = footer or []
        self._title = title
        self._top = 0

    def set_choices(self, choices: list[Choice]) -> None:
        """Replace the rows. The cursor stays on its key if that is still there, or else goes to the top."""
        self.choices = choices
        keys = self._keys()
        if self.key not in keys:
            self.key = keys[0] if keys else None
        self.styles.height = len(choices) + 2 + self._rows_above
        self.repaint()

    @property
    def _rows_above(self) -> int:
        return 2 if self.has_field else 0

    def _keys(self) -> list[str]:
        return [choice.key for choice in self.choices if choice.key]

    def scroll_rows(self, rows: int) -> None:
        keys = self._keys()
        if self.key in keys:
            self.key = keys[max(0, min(keys.index(self.key) + rows, len(keys) - 1))]
            self.repaint()

    def do_first(self) -> None:
        self.scroll_rows(-len(self.choices))

    def do_last(self) -> None:
        self.scroll_rows(len(self.choices))

    def captions(self) -> Captions:
        return Captions([self.heading(self._title), *self.tabs], [], self.footer)

    def body(self, width: int, height: int) -> list[Line]:
        height -= self._rows_above
        keys = [choice.key for choice in self.choices]
        cursor = keys.index(self.key) if self.key and self.key in keys else 0
        # Scroll as little as keeps two rows in view on either side of the cursor.
        self._top = max(self._top, cursor - height + 3)
        self._top = max(0, min(self._top, cursor - 2, len(self.choices) - height))
        lines: list[Line] = [[], [Piece("─" * width, f"{MUTED} dim")]] if self.has_field else []
        for line, key in self.choices[self._top : self._top + height]:
            if key and key == self.key:
                lines.append(restyled(fit([Piece(" › ", f"bold {ACCENT}"), *line], width), CURSOR))
            else:
                lines.append([Piece("   "), *line])
        return lines

    def on_click(self, event: events.Click) -> None:
        number = self._top + event.y - 1 - self._rows_above
        is_on_a_row = self._rows_above < event.y <= self.page and number < len(self.choices)
        if is_on_a_row and (key := self.choices[number].key):
            self.key = key
            self.post_message(Clicked("open"))
