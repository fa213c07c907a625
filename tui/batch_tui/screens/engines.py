"""This module holds the dialog that chooses which engine the dashboard operates."""

from collections.abc import Sequence

from textual.app import ComposeResult

from batch_backend.model.text import one_line
from batch_backend.model.views import EngineInfo
from batch_tui import formatting
from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import BLANK, Choice, Chooser
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import MUTED, Piece, cell

_HINT = "Installed clusters appear here. Add others in config.toml."


class EnginesDialog(Dialog[str]):
    """This dialog lists the engines, and closes with the name of the one chosen.

    It opens on the engine after the current one, so that its key and Enter, repeated, go round them all.
    """

    def __init__(self, session: Session, engines: list[EngineInfo]) -> None:
        super().__init__(session)
        self._engines = engines
        self._chooser = Chooser("Engines", footer=caption("Enter switch", "Esc close"))

    def compose(self) -> ComposeResult:
        yield self._chooser

    def _choice(self, engine: EngineInfo) -> Choice:
        kind = "" if engine.kind == engine.name else engine.kind
        in_use = "in use" if engine.name == self.session.client.engine else ""
        remark = formatting.dot_separated(kind, engine.host, in_use)
        return Choice([Piece(cell(one_line(engine.name), 16)), Piece(remark, MUTED)], engine.name)

    def on_mount(self) -> None:
        current = self.session.client.engine
        names = [engine.name for engine in self._engines]
        if current in names:
            self._chooser.key = names[(names.index(current) + 1) % len(names)]
        choices = [self._choice(engine) for engine in self._engines]
        self._chooser.set_choices([BLANK, *choices, BLANK, Choice([Piece(_HINT, MUTED)])])

    def handlers(self) -> Sequence[object]:
        return [self, self._chooser]

    def do_engine(self) -> None:
        self._chooser.scroll_rows(1)

    def do_open(self) -> None:
        self.dismiss(self._chooser.key)
