"""This module holds the base of the dialogs in which typing narrows a list."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.fields import text_field

_ROWS_BY_KEY = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}


class PickerDialog(Dialog[str]):
    """A `PickerDialog` has a text field and a list in one frame, and closes with the picked row's key."""

    def __init__(self, session: Session, chooser: Chooser, *, placeholder: str) -> None:
        super().__init__(session)
        self._field = text_field(placeholder=placeholder)
        self._chooser = chooser
        chooser.has_field = True

    def choices(self, typed: str) -> list[Choice]:
        """Return the rows to list for what has been typed."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield Vertical(self._chooser, self._field, id="palette")

    def on_mount(self) -> None:
        self.set_focus(self._field)
        self._list_matches()

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._list_matches()

    def _list_matches(self) -> None:
        choices = self.choices(self._field.value)
        if choices != self._chooser.choices:
            self._chooser.key = None
            self._chooser.set_choices(choices)

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key != "enter" and event.key not in _ROWS_BY_KEY:
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._field)
        self._list_matches()
        if event.key == "enter":
            self.do_open()
        else:
            self._chooser.scroll_rows(_ROWS_BY_KEY[event.key])
        return True

    def do_open(self) -> None:
        self.dismiss(self._chooser.key)
