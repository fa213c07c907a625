"""This module holds the help dialog."""

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from batch_backend.model.states import State
from batch_tui import formatting
from batch_tui.keys import GROUPS, Command
from batch_tui.screens.text_dialog import TextDialog
from batch_tui.widgets.lines import KEY, MUTED

_GROUP_ORDER = ("Act", "Steer", "Find", "Logs", "Views", "Move")
_WIDTH_FOR_NAMES = 100
"""A narrower screen leaves out the last column, the commands' names in the settings."""

_NOTES = """
In a log, E marks an error, W a warning and D a debug line, judged by the text and not by the stream.
On a gauge, ■ is in use and □ is reserved but idle. Where use is not measured, ■ is what is reserved."""


def _legend() -> Text:
    states = [state for state in State if state == state.for_job and state != State.CANCELLING]
    symbols = {state.lower(): formatting.STATES[state] for state in states}
    symbols["waits to retry"] = formatting.RETRYING
    symbols["paused"] = formatting.PAUSED
    symbols["silent, slow or over its memory"] = formatting.FLAGGED
    # No-break spaces keep each entry on one line.
    return Text("  ").join(
        Text(f"{glyph} {label}".replace(" ", "\xa0"), colour) for label, (glyph, colour) in symbols.items()
    )


class HelpDialog(TextDialog):
    """This dialog lists every command, with its keys, its shell equivalent and its name in the settings."""

    def _cells(self, command: Command) -> list[Text]:
        keymap = self.session.keymap
        keys = " ".join(keymap.keys(command.name)) or keymap.key("palette")
        reason = self.session.why_unavailable(command)
        return [
            Text(f"  {keys}", MUTED if reason else KEY),
            Text(f"{command.help} ({reason})", MUTED) if reason else Text(command.help),
            Text(command.shell, MUTED),
            Text(command.name, MUTED),
        ]

    def compose(self) -> ComposeResult:
        columns = 4 if self.app.size.width >= _WIDTH_FOR_NAMES else 3
        table = Table.grid(padding=(0, 2))
        for group in _GROUP_ORDER:
            titles = [Text(group, "bold")]
            if group == _GROUP_ORDER[0]:
                titles += [Text(), Text("from a shell", MUTED), Text("in the settings", MUTED)]
            table.add_row(*titles[:columns])
            for command in GROUPS[group]:
                table.add_row(*self._cells(command)[:columns])
            table.add_row()
        yield self.frame("Help", Static(table), Static(_legend()), Static(Text(_NOTES, MUTED)))

    def do_help(self) -> None:
        self.do_back()
