"""This module draws the dashboard's first frame, which needs neither pydantic nor the models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from batch_backend.model.text import one_line
from batch_tui import formatting
from batch_tui.widgets.line_widget import LineWidget
from batch_tui.widgets.lines import ACCENT, MUTED, Line, Piece, cell

if TYPE_CHECKING:
    from batch_backend.model.views import JobRow


class Opening(LineWidget):
    """The `Opening` names the newest jobs and their states, about where the jobs table is going to."""

    def __init__(self, jobs: Sequence[JobRow]) -> None:
        super().__init__()
        self._jobs = jobs

    def paint(self, width: int, height: int) -> list[Line]:
        header = [Piece(" batch-tui  ", f"bold {ACCENT}"), Piece("connecting", MUTED)]
        jobs = self._jobs[: max(0, height // 2 - 5)]
        if not jobs:
            return [header]
        id_width = max(2, *(len(job.id) for job in jobs))
        name_width = max(8, min(width // 8, max(cell_len(job.name) for job in jobs)))

        def id_and_name(job_id: str, name: str) -> str:
            return f"   {cell(job_id, id_width, right=True)} {cell(one_line(name), name_width)} "

        titles = [Piece(id_and_name("ID", "NAME") + "STATE", MUTED)]
        rows = [[Piece(id_and_name(job.id, job.name)), _state_without_glyph(job)] for job in jobs]
        return [header, [], [], titles, *rows]


def _state_without_glyph(job: JobRow) -> Piece:
    """Return the state's word alone, as the settings, which are not read yet, may ask for ASCII."""
    text, colour = formatting.state_cell(job)
    return Piece(f" {text[1:]}", colour)
