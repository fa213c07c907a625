"""Choosing which engine the dashboard operates."""

from collections.abc import Sequence

from textual.app import ComposeResult

from batch_backend.model.text import one_line
from batch_backend.model.views import EngineInfo
from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import MUTED, Piece, cell


class EnginesDialog(Dialog[str]):
    """It opens on the one after the present one, so that its key and Enter go round them all."""

    def __init__(self, session: Session, engines: list[EngineInfo]) -> None:
        super().__init__(session)
        self._engines, self._list = engines, Chooser()

    def compose(self) -> ComposeResult:
        yield self._list

    def on_mount(self) -> None:
        pane, present, names = self._list, self.session.client.engine, [it.name for it in self._engines]
        pane.title, pane.footer = [pane.heading("Engines")], caption("Enter switch", "Esc close")
        pane.key = names[(names.index(present) + 1) % len(names)] if present in names else None
        choices = []
        for it in self._engines:
            remark = " · ".join(
                [*[it.kind] * (it.kind != it.name), it.host, *["in use"] * (it.name == present)]
            )
            choices.append(Choice([Piece(cell(one_line(it.name), 16)), Piece(remark, MUTED)], it.name))
        hint = Choice([Piece("Installed clusters appear here; others are named in config.toml.", MUTED)])
        pane.set_choices([Choice([]), *choices, Choice([]), hint])

    def handlers(self) -> Sequence[object]:
        return [self, self._list]

    def do_engine(self) -> None:
        self._list.scroll_rows(1)

    def do_open(self) -> None:
        self.dismiss(self._list.key)
