"""This module holds the command palette."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from batch_tui.keys import COMMANDS, GROUPS, Command
from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.fields import text_field
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import KEY, MUTED, Piece, cell

_ROWS_BY_KEY = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}
_LEFT_OUT = {"palette", *(command.name for command in GROUPS["Move"] if command.name != "zoom")}


def _matches(command: Command, words: list[str]) -> bool:
    text = f"{command.name} {command.help} {command.shell}".lower()
    return command.name not in _LEFT_OUT and all(word in text for word in words)


class PaletteDialog(Dialog[str]):
    """This dialog finds a command by what is typed, and closes with its name."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._field = text_field(placeholder="type to find a command")
        self._chooser = Chooser("Commands", footer=caption("Enter run", "Esc close"))

    def compose(self) -> ComposeResult:
        yield Vertical(self._field, self._chooser, id="palette")

    def on_mount(self) -> None:
        self.set_focus(self._field)
        self._list_matches()

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._list_matches()

    def _choice(self, command: Command) -> Choice:
        reason = self.session.why_unavailable(command)
        keys = self.session.keymap.keys(command.name)
        line = [
            Piece(cell(command.help, 42), MUTED if reason else ""),
            Piece(cell(keys[0] if keys else "", 6), KEY),
            Piece(reason or command.shell, MUTED),
        ]
        return Choice(line, command.name)

    def _list_matches(self) -> None:
        words = self._field.value.lower().split()
        commands = [command for command in COMMANDS.values() if _matches(command, words)]
        # First come those whose name begins with what was typed, and then, with no jobs yet, the sample.
        if self.session.overview and not self.session.overview.counts:
            commands.sort(key=lambda command: command.name != "sample")
        commands.sort(key=lambda command: not command.name.startswith("_".join(words)))
        choices = [self._choice(command) for command in commands]
        if not choices:
            choices = [Choice([Piece("No command matches.", MUTED)])]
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
