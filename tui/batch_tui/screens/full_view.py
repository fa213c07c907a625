"""This module holds the base of the views that cover the whole main screen: results, usage and search."""

from collections.abc import Mapping

from batch_tui.screens.base import Dialog
from batch_tui.screens.panes import LogPlace
from batch_tui.session import Session
from batch_tui.widgets.bars import Alert, Header, KeyBar


class FullView(Dialog[LogPlace]):
    """A `FullView` has the main screen's header and key bar. It closes with a place in a log to go to."""

    def __init__(self, session: Session, hints: Mapping[str, str]) -> None:
        super().__init__(session)
        self.header = Header(session)
        self.alert = Alert(session)
        self.key_bar = KeyBar(session)
        self.key_bar.labels = hints
        self.key_bar.last_labels = {"help": "help", "back": "back"}

    def on_mount(self) -> None:
        self.set_interval(1, self._repaint_bars)

    def reload(self) -> None:
        self._repaint_bars()

    def _repaint_bars(self) -> None:
        if self.alert.is_attached:
            self.header.repaint()
            self.alert.repaint()

    async def do_help(self) -> None:
        from batch_tui.screens.help import HelpDialog

        await self.open_dialog(HelpDialog(self.session))

    def do_quit(self) -> None:
        self.dismiss(None)
