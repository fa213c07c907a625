"""Every command, found by typing."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from batch_tui.keys import COMMANDS, GROUPS, Command
from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import KEY, MUTED, Piece, cell

_MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}
_LEFT_OUT = {command.name for command in GROUPS["Move"]} - {"zoom"} | {"palette"}


class PaletteDialog(Dialog[str]):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._field, self._list = Input(placeholder="type to find a command", compact=True), Chooser()

    def compose(self) -> ComposeResult:
        yield Vertical(self._field, self._list, id="palette")

    def on_mount(self) -> None:
        self._list.title, self._list.footer = (
            [self._list.heading("Commands")],
            caption("Enter run", "Esc close"),
        )
        self._field.cursor_blink = False
        self.set_focus(self._field)
        self._offer()

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._offer()

    def _choice(self, command: Command) -> Choice:
        why_unavailable, key = (
            self.session.why_unavailable(command),
            next(iter(self.session.keymap.keys(command.name)), ""),
        )
        line = [Piece(cell(command.help, 42), MUTED if why_unavailable else ""), Piece(cell(key, 6), KEY)]
        return Choice([*line, Piece(why_unavailable or command.shell_equivalent, MUTED)], command.name)

    def _offer(self) -> None:
        words, overview = self._field.value.lower().split(), self.session.overview
        first_run = bool(overview and not overview.counts)
        found = [
            command
            for command in COMMANDS.values()
            if command.name not in _LEFT_OUT
            and all(
                word in f"{command.name} {command.help} {command.shell_equivalent}".lower() for word in words
            )
        ]
        found.sort(
            key=lambda it: (not it.name.startswith("_".join(words)), not (first_run and it.name == "sample"))
        )
        choices = list(map(self._choice, found)) or [Choice([Piece("No command matches.", MUTED)])]
        if choices != self._list.choices:
            self._list.key = None
            self._list.set_choices(choices)

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key not in (*_MOVES, "enter"):
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._field)
        self._offer()
        if event.key == "enter":
            self.do_open()
        else:
            self._list.scroll_rows(_MOVES[event.key])
        return True

    def do_open(self) -> None:
        self.dismiss(self._list.key)
