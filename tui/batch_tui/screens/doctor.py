"""This module holds the dialog that shows what `batch-tui doctor` finds."""

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from batch_backend.model.text import inert
from batch_tui.background import Loader, off_thread
from batch_tui.screens.text_dialog import TextDialog
from batch_tui.session import Session
from batch_tui.widgets.lines import MUTED

_MARKS = {
    "ok": Text("✓ ok", "green"),
    "warning": Text("! warning", "yellow"),
    "problem": Text("✗ problem", "red"),
}


class DoctorDialog(TextDialog):
    """This dialog runs the checks once, and lists each with its finding and its remedy."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._report = Static(Text("Checking…", MUTED))

    def compose(self) -> ComposeResult:
        yield self.frame("Doctor", self._report)

    def on_mount(self) -> None:
        Loader(self, self._load).now()

    async def _load(self) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for check in await off_thread(self.session.client.doctor):
            finding = Text(inert(check.text))
            if check.remedy:
                finding.append(f"\n{inert(check.remedy)}", "bold")
            table.add_row(Text(check.name), _MARKS[check.status], finding)
        self._report.update(table)
