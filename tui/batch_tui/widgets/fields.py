"""This module holds the parts of a form: text fields, path completion and switches."""

import os
from collections.abc import Callable

from textual.content import Content
from textual.message import Message
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Input

from batch_tui.background import off_thread


def _common_prefix(names: list[str]) -> str:
    prefix = min(names, key=len, default="")
    while not all(name.startswith(prefix) for name in names):
        prefix = prefix[:-1]
    return prefix


def complete_path(text: str, folder: str) -> str | None:
    """Return `text` with its last word extended as far as the file names that begin with it agree.

    Return None if that adds nothing, or adds something that a shell would need quoted.
    """
    parent, typed = os.path.split(text.rpartition(" ")[2])
    if not parent and not typed:
        return None
    try:
        with os.scandir(os.path.join(folder, os.path.expanduser(parent))) as entries:
            matches = [entry for entry in entries if entry.name.startswith(typed)]
            names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in matches]
    except (OSError, ValueError):
        return None
    addition = _common_prefix(names)[len(typed) :]
    if addition and addition.isprintable() and " " not in addition:
        return text + addition
    return None


class PathSuggester(Suggester):
    """A `PathSuggester` shows, after the cursor, what Tab would complete. Paths start at `folder()`."""

    def __init__(self, folder: Callable[[], str]) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._folder = folder

    async def get_suggestion(self, value: str) -> str | None:
        return await off_thread(complete_path, value, self._folder())


def text_field(value: str = "", *, placeholder: str = "", name: str | None = None) -> Input:
    """Return a text field of one row, whose cursor does not blink. `name` becomes its id."""
    field = Input(value, placeholder, id=name, compact=True, select_on_focus=False)
    field.cursor_blink = False
    return field


class Switch(Widget, can_focus=True):
    """A `Switch` is a check box that shows its state without colour."""

    class Changed(Message):
        """This message says that the switch was turned on or off."""

    def __init__(self, name: str, label: str, value: bool) -> None:
        super().__init__(id=name)
        self._label = label
        self.value = value

    def render(self) -> Content:
        return Content(f"[{'x' if self.value else ' '}] {self._label}")

    def key_space(self) -> None:
        self.value = not self.value
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self) -> None:
        self.key_space()
