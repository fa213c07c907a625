"""This module holds the command palette."""

from batch_tui.keys import COMMANDS, GROUPS, Command
from batch_tui.screens.picker import PickerDialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import KEY, MUTED, Piece, cell

_LEFT_OUT = {"palette", *(command.name for command in GROUPS["Move"] if command.name != "zoom")}


def _matches(command: Command, words: list[str]) -> bool:
    text = f"{command.name} {command.help} {command.shell}".lower()
    return command.name not in _LEFT_OUT and all(word in text for word in words)


class PaletteDialog(PickerDialog):
    """This dialog finds a command by what is typed, and closes with its name."""

    def __init__(self, session: Session) -> None:
        chooser = Chooser("Commands", footer=caption("Enter run", "Esc close"))
        super().__init__(session, chooser, placeholder="type to find a command")

    def _choice(self, command: Command) -> Choice:
        reason = self.session.why_unavailable(command)
        keys = self.session.keymap.keys(command.name)
        line = [
            Piece(cell(command.help, 42), MUTED if reason else ""),
            Piece(cell(keys[0] if keys else "", 6), KEY),
            Piece(reason or command.shell, MUTED),
        ]
        return Choice(line, command.name)

    def choices(self, typed: str) -> list[Choice]:
        words = typed.lower().split()
        commands = [command for command in COMMANDS.values() if _matches(command, words)]
        # First come those whose name begins with what was typed, and then, with no jobs yet, the sample.
        if self.session.overview and not self.session.overview.counts:
            commands.sort(key=lambda command: command.name != "sample")
        commands.sort(key=lambda command: not command.name.startswith("_".join(words)))
        choices = [self._choice(command) for command in commands]
        if not choices:
            choices = [Choice([Piece("No command matches.", MUTED)])]
        return choices
