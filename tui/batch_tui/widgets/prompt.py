"""This module holds the one-line prompt that takes the key bar's place while a filter or search is typed."""

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Input, Label

from batch_tui.widgets.bars import KeyBar
from batch_tui.widgets.fields import text_field

CLOSING_KEYS = ("enter", "escape", "ctrl+c")


class Prompt(Horizontal):
    """A `Prompt` is a labelled text field. It is hidden until it is opened."""

    def __init__(self, key_bar: KeyBar) -> None:
        super().__init__(id="prompt")
        self.field = text_field()
        self._label = Label()
        self._key_bar = key_bar

    def compose(self) -> ComposeResult:
        yield from (self._label, self.field)

    @property
    def is_open(self) -> bool:
        return self.screen.focused is self.field

    def open(self, label: str, text: str, *, placeholder: str) -> None:
        self._label.update(label)
        with self.field.prevent(Input.Changed):
            self.field.value = text
        self.field.placeholder = placeholder
        self.field.cursor_position = len(text)
        self.display = True
        self._key_bar.display = False
        self.screen.set_focus(self.field)

    def close(self) -> None:
        self.display = False
        self._key_bar.display = True
        self.screen.set_focus(None)
