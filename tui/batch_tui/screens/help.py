"""Every key, with its name in the settings and its twin in a shell."""

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from batch_backend.model.states import State
from batch_tui import formatting
from batch_tui.keys import GROUPS
from batch_tui.screens.text_dialog import TextDialog
from batch_tui.widgets.lines import KEY, MUTED

_ORDER = ("Act", "Find", "Logs", "Views", "Move")
_STATES = [
    state for state in formatting.STATES if state not in (State.PENDING, State.ASSIGNED, State.CANCELLING)
]
_ROOM_FOR_NAMES = 100


class Help(TextDialog):
    def compose(self) -> ComposeResult:
        session, named = self.session, self.app.size.width >= _ROOM_FOR_NAMES
        table = Table.grid(padding=(0, 2))
        for group in _ORDER:
            titles = ("from a shell", "in the settings") if group == _ORDER[0] else ("", "")
            table.add_row(Text(group, "bold"), "", *(Text(title, MUTED) for title in titles[: 1 + named]))
            for command in GROUPS[group]:
                why_unavailable = session.why_unavailable(command)
                keys = " ".join(session.keymap.keys(command.name)) or session.keymap.key("palette")
                table.add_row(
                    Text(f"  {keys}", MUTED if why_unavailable else KEY),
                    Text(f"{command.help} ({why_unavailable})", MUTED)
                    if why_unavailable
                    else Text(command.help),
                    *(Text(text, MUTED) for text in (command.shell_equivalent, command.name)[: 1 + named]),
                )
            table.add_row()
        legend = Text("  ").join(
            Text(f"{formatting.STATES[it].glyph}\xa0{it.lower()}", formatting.STATES[it].colour)
            for it in _STATES
        )
        legend.append("  ↻\xa0waits\xa0to\xa0retry", "yellow")
        legend.append(
            "\n\nIn a log, E is an error, W a warning, D debug: judged from the text, never the stream.",
            MUTED,
        )
        legend.append("\nGauges show what is reserved. Details show what is measured.", MUTED)
        with VerticalScroll(classes="dialog wide") as frame:
            frame.border_title, frame.border_subtitle = "Help", "↑↓ scroll · Esc close"
            yield Static(table)
            yield Static(legend)

    def do_help(self) -> None:
        self.do_back()
