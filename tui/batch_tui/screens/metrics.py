"""This module holds the dialog that chooses which metrics the results view shows."""

from collections.abc import Sequence

from batch_backend.model.text import one_line
from batch_tui.screens.picker import PickerDialog
from batch_tui.session import Session
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.line_widget import caption
from batch_tui.widgets.lines import MUTED, Piece


class MetricsDialog(PickerDialog):
    """This dialog lists the metrics that were found, and takes one of the user's own.

    It closes with the metric to show or, if that is shown already, to hide.
    """

    def __init__(self, session: Session, shown: Sequence[str], found: Sequence[str]) -> None:
        self._shown = shown
        self._offered = list(dict.fromkeys([*shown, *found]))
        chooser = Chooser("Metrics", footer=caption("Enter show or hide", "Esc close"))
        super().__init__(
            session, chooser, placeholder=r"a name, or your own NAME=REGEX, such as reads=(\d+) reads"
        )

    def choices(self, typed: str) -> list[Choice]:
        typed = typed.lstrip()
        matches = [metric for metric in self._offered if typed.lower() in metric.lower()]
        matches.sort(key=lambda metric: metric != typed)
        choices = [
            Choice([Piece(f"[{'x' if metric in self._shown else ' '}] {one_line(metric)}")], metric)
            for metric in matches
        ]
        if typed and typed not in matches:
            own = Choice([Piece(f"[ ] {one_line(typed)}"), Piece("  your own", MUTED)], typed)
            choices.insert(0 if "=" in typed else len(choices), own)
        if not choices:
            choices = [Choice([Piece("No task has printed a number as NAME=1 or NAME: 1.", MUTED)])]
        return choices
