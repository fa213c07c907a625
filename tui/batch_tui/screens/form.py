"""This module holds the base of the dialogs that have fields to fill in."""

from typing import TypeVar

from textual import events

from batch_tui.screens.base import Dialog
from batch_tui.widgets.lines import KEY, Line, Piece

T = TypeVar("T")

_COMMANDS_BY_KEY = {
    "enter": "send",
    "tab": "complete_or_next",
    "down": "next_field",
    "shift+tab": "previous_field",
    "up": "previous_field",
    "ctrl+y": "copy",
    "escape": "back",
    "ctrl+c": "back",
}


def button(key: str, label: str, command: str = "") -> Line:
    """Return a key with its label, on which a click runs the command."""
    return [Piece(key, KEY, command), Piece(f" {label}", click=command)]


class FormDialog(Dialog[T]):
    """A `FormDialog` has keys of its own, since most of the keymap's are text to a field."""

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # a stray click must not throw the form away

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key not in _COMMANDS_BY_KEY:
            return False
        if self.focused:
            await self.wait_for_queued_keys(self.focused)
        return await self.run_command(_COMMANDS_BY_KEY[event.key])

    def do_complete_or_next(self) -> None:
        self.focus_next()

    def do_next_field(self) -> None:
        self.focus_next()

    def do_previous_field(self) -> None:
        self.focus_previous()
