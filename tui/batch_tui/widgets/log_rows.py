"""This module turns the lines of a log into rows of the screen."""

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
MATCH_STYLE = "reverse yellow"


class RowFormat(NamedTuple):
    """A `RowFormat` says how a log pane draws its lines."""

    width: int = 0
    wrap: bool = False
    times: bool = False
    labels: bool = False
    """Whether each line says which stream it is from."""
    shift: int = 0
    """The text is scrolled sideways by this many cells."""
    search: str = ""
    """This text is highlighted, in any letter case."""


@lru_cache(maxsize=256)
def _coloured(styled: str) -> Line:
    """Turn text with escape codes into pieces."""
    text = Text.from_ansi(styled)
    styles = {span.start: str(span.style) for span in text.spans}
    edges = sorted({0, len(text), *styles, *(span.end for span in text.spans)})
    return [Piece(text.plain[start:stop], styles.get(start, "")) for start, stop in pairwise(edges)]


def _content(line: LogLine, search: str) -> Line:
    """Return the line's text, with its tabs expanded.

    A line that has a match loses the task's own colours, as they would hide it.
    """
    parts = re.split(f"({re.escape(search)})", line.text, flags=re.IGNORECASE) if search else []
    if len(parts) > 1:  # every second part is a match
        pieces = [Piece(text, MATCH_STYLE if number % 2 else "") for number, text in enumerate(parts)]
    else:
        pieces = _coloured(line.styled) if line.styled else [Piece(line.text)]
    if "\t" not in line.text:
        return pieces
    expanded: Line = []
    for piece in pieces:
        column = width_of(expanded) % 8
        expanded.append(piece._replace(text=(" " * column + piece.text).expandtabs()[column:]))
    return expanded


def rows_of(line: LogLine, row_format: RowFormat) -> list[Line]:
    """Return the rows of one line of a log. There are several only if it is wrapped."""
    glyph, colour = formatting.gutter(line)
    margin = [Piece(f" {glyph} ", f"bold {colour}")]
    if row_format.times:
        margin.append(Piece(f"{line.time.astimezone():%H:%M:%S.%f}"[:-3] + " ", MUTED))
    if row_format.labels:
        margin.append(Piece(_STREAM_LABELS.get(line.stream, ""), MUTED))
    content = _content(line, row_format.search)
    if not row_format.wrap:
        return [margin + skip(content, row_format.shift)]
    indent = width_of(margin)
    first, *rest = fold(content, row_format.width - indent)
    hanging = Piece((" │" if line.level.rank > Level.INFO.rank else "").ljust(indent), colour)
    return [margin + first, *([hanging, *row] for row in rest)]


def closing_rows(attempt: AttemptRow, notes: list[LogLine], width: int) -> list[Line]:
    """Return the rows below the task's output: the scheduler's notes, and how the attempt ended."""
    start_and_end = (attempt.start_time, attempt.end_time)
    texts = [note.text.rstrip(".") for note in notes if note.time not in start_and_end]
    if attempt.outcome != Outcome.RUNNING:
        peak = attempt.peak_memory_mib
        texts.append(attempt.summary + (f" · peak memory {format_size(peak * MIB)}" if peak else ""))
    rows: list[Line] = [[]] if texts else []
    for text in texts:
        wrapped = wrap(f"── {text} ──", max(10, width - 2), subsequent_indent="   ")
        rows += [[Piece(f" {row}", MUTED)] for row in wrapped]
    return rows
