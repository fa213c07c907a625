"""This module lists the lines that a search across tasks has found."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rich.cells import cell_len
from textual import events

from batch_backend.model.results import GrepMatch
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import JobRow
from batch_tui import formatting
from batch_tui.widgets.inputs import fit_params, shorteners
from batch_tui.widgets.line_widget import Captions, Clicked, Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, cell, fit, fold, restyled
from batch_tui.widgets.log_rows import MATCH_STYLE

_SIDEWAYS_STEP = 16
_CONTEXT = 12
"""A match that is far along its line is shown with this many characters before it."""


class FoundLine(NamedTuple):
    """A `FoundLine` is a line that matches, with where in its text the match starts and stops."""

    match: GrepMatch
    start: int
    stop: int


@dataclass
class Search:
    """A `Search` is a search across tasks and what it has found. It outlives its view."""

    job: JobRow | None
    """None searches every job."""
    pattern: str = ""
    all_attempts: bool = False
    found: list[FoundLine] = field(default_factory=list)
    tasks: set[tuple[str, int]] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    running: bool = False
    complete: bool = False
    cursor: int = 0


class MatchList(Pane):
    """A `MatchList` has a row for each line that was found, with its task and that task's parameters."""

    def __init__(self, search: Search) -> None:
        super().__init__("matches")
        self.search = search
        self._top = 0
        self._shift = 0

    @property
    def selected(self) -> FoundLine | None:
        return self.search.found[self.search.cursor] if self.search.found else None

    def _label(self, match: GrepMatch) -> str:
        attempt = f" attempt {match.attempt}" if self.search.all_attempts else ""
        return f"{match.job}.{match.task}{attempt}"

    def _text(self, found: FoundLine, room: int) -> Line:
        """Return the line with its match highlighted, from far enough along for that to be in view."""
        text = found.match.text.replace("\t", " ")
        first = 0 if cell_len(text[: found.stop]) < room else max(0, found.start - _CONTEXT)
        first = max(0, first + self._shift)
        start, stop = max(first, found.start), max(first, found.stop)
        return [
            Piece("…" if first else "", MUTED),
            Piece(text[first:start]),
            Piece(text[start:stop], MATCH_STYLE),
            Piece(text[stop : stop + room]),
        ]

    def _when_empty(self, width: int) -> list[Line]:
        search = self.search
        if search.error:
            message = Piece(search.error, "red")
        elif search.running:
            message = Piece("Searching…", MUTED)
        elif search.pattern:
            message = Piece("No line matches.")
        else:
            message = Piece("Type a regular expression, and press Enter. Letter case is ignored.", MUTED)
        return [[], *([Piece("  "), *row] for row in fold([message], width - 4))]

    def body(self, width: int, height: int) -> list[Line]:
        search = self.search
        notes = [search.error] if search.error and search.found else []
        warnings = [[Piece(f"  ! {one_line(text)}", "yellow")] for text in [*notes, *search.warnings][:2]]
        if not search.found:
            return [*self._when_empty(width), *warnings]
        height = max(1, height - len(warnings))
        self._top = min(max(self._top, search.cursor - height + 1), search.cursor)
        shown = search.found[self._top : self._top + height]
        known = shorteners(found.match.params for found in shown)
        inputs = [fit_params(found.match.params, width * 2 // 5, known) for found in shown]
        label_width = max(len(self._label(found.match)) for found in shown)
        inputs_width = max(map(cell_len, inputs))
        lines = []
        for number, (found, params) in enumerate(zip(shown, inputs, strict=True), self._top):
            glyph, colour = formatting.gutter(found.match)
            line = [
                Piece("› " if number == search.cursor else "  ", f"bold {ACCENT}"),
                Piece(cell(self._label(found.match), label_width + 1)),
                Piece(cell(params, inputs_width + 1) if inputs_width else "", MUTED),
                Piece(f"{glyph} ", f"bold {colour}"),
                *self._text(found, width - label_width - inputs_width - 6),
            ]
            lines.append(restyled(fit(line, width), CURSOR) if number == search.cursor else line)
        return lines + warnings

    def captions(self) -> Captions:
        search = self.search
        scope = f"the tasks of {formatting.job_label(search.job)}" if search.job else "all jobs"
        count = len(search.found)
        lines = f"{plural(count, 'line')} in {plural(len(search.tasks), 'task')}"
        status = caption(
            Piece("every attempt", "yellow", "previous_attempt") if search.all_attempts else None,
            Piece("searching…", "cyan") if search.running else None,
            (lines if search.complete or search.running else f"the first {lines}") if count else None,
        )
        position = f"{search.cursor + 1:,} of {count:,}" if count > self.page else None
        return Captions([self.heading(f"Search {scope}")], status, caption(position))

    def scroll_rows(self, rows: int) -> None:
        self.search.cursor = max(0, min(self.search.cursor + rows, len(self.search.found) - 1))
        self.repaint()

    def on_click(self, event: events.Click) -> None:
        number = self._top + event.y - 1
        if 0 < event.y <= self.page and number < len(self.search.found):
            self.scroll_rows(number - self.search.cursor)
            if event.chain == 2:
                self.post_message(Clicked("open"))

    def do_first(self) -> None:
        self.scroll_rows(-len(self.search.found))

    def do_last(self) -> None:
        self.scroll_rows(len(self.search.found))

    def do_next_match(self) -> None:
        self.scroll_rows(1)

    def do_previous_match(self) -> None:
        self.scroll_rows(-1)

    def do_left(self) -> None:
        if self.selected and self._shift > -self.selected.start:
            self._shift -= _SIDEWAYS_STEP
            self.repaint()

    def do_right(self) -> None:
        if self.selected and self._shift + _SIDEWAYS_STEP < len(self.selected.match.text):
            self._shift += _SIDEWAYS_STEP
            self.repaint()
