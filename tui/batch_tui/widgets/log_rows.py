"""Turning lines of a log into rows of the screen."""

import re
from functools import lru_cache
from itertools import pairwise
from textwrap import wrap
from typing import NamedTuple

from rich.text import Text

from batch_backend.model.logs import LogLine
from batch_backend.model.states import Level, Outcome, Stream
from batch_backend.model.units import MIB, format_size
from batch_backend.model.views import AttemptRow
from batch_tui import formatting
from batch_tui.widgets.lines import MUTED, Line, Piece, fold, skip, width_of

_STREAM_LABELS = {Stream.STDOUT: "out ", Stream.STDERR: "err "}
_MATCH = "reverse yellow"


class RowFormat(NamedTuple):
    """How a pane draws its lines."""

    width: int = 0
    wrap: bool = False
    times: bool = False
    labels: bool = False
    shift: int = 0
    needle: str = ""


@lru_cache(maxsize=256)
def _coloured(styled: str) -> Line:
    text = Text.from_ansi(styled)
    edges = sorted({0, len(text), *(edge for span in text.spans for edge in span[:2])})
    styles = {span.start: str(span.style) for span in text.spans}
    return [Piece(text.plain[start:stop], styles.get(start, "")) for start, stop in pairwise(edges)]


def _content(line: LogLine, needle: str) -> Line:
    """Matches are shown on plain text, as the task's own colours would hide them."""
    if needle and len(parts := re.split(f"({re.escape(needle)})", line.text, flags=re.IGNORECASE)) > 1:
        pieces = [Piece(text, _MATCH if number % 2 else "") for number, text in enumerate(parts)]
    else:
        pieces = _coloured(line.styled) if line.styled else [Piece(line.text)]
    if "\t" not in line.text:
        return pieces
    expanded: Line = []
    for piece in pieces:
        column = width_of(expanded) % 8
        expanded.append(piece._replace(text=(" " * column + piece.text).expandtabs()[column:]))
    return expanded


def rows_of(line: LogLine, look: RowFormat) -> list[Line]:
    glyph, colour = formatting.gutter(line)
    margin = [Piece(f" {glyph} ", f"bold {colour}")]
    if look.times:
        margin.append(Piece(f"{line.time.astimezone():%H:%M:%S.%f}"[:-3] + " ", MUTED))
    if look.labels:
        margin.append(Piece(_STREAM_LABELS.get(line.stream, ""), MUTED))
    content, indent = _content(line, look.needle), width_of(margin)
    if not look.wrap:
        return [margin + skip(content, look.shift)]
    first, *rest = fold(content, look.width - indent)
    hanging = Piece((" │" if line.level.rank > Level.INFO.rank else "").ljust(indent), colour)
    return [margin + first, *([hanging, *row] for row in rest)]


def closing_rows(attempt: AttemptRow, said: list[LogLine], width: int) -> list[Line]:
    """What the scheduler has to say of the attempt, set apart from what the task printed."""
    edges = (attempt.start_time, attempt.end_time)
    prefix = f"Attempt {attempt.index}: "
    notes = [it.text.removeprefix(prefix).rstrip(".") for it in said if it.time not in edges]
    if attempt.outcome != Outcome.RUNNING:
        peak = attempt.peak_memory_mib
        notes.append(attempt.summary + (f" · peak memory {format_size(peak * MIB)}" if peak else ""))
    rows = [
        row for note in notes for row in wrap(f"── {note} ──", max(10, width - 2), subsequent_indent="   ")
    ]
    return [[], *([Piece(f" {row}", MUTED)] for row in rows)] if rows else []
