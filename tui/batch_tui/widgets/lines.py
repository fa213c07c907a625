"""This module holds lines of styled text, and fits them to a width. No text is ever read as markup."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

MUTED = "bright_black"
ACCENT = "blue"
KEY = "bold blue"
CURSOR = "on panel"
"""`panel` is the one colour that is not a terminal's: the theme's shade for what is selected."""


class Piece(NamedTuple):
    """A `Piece` is a stretch of a line in one Rich style."""

    text: str
    style: str = ""
    click: str = ""
    """This is the command that a click on it runs, with any argument after a space."""


Line = list[Piece]

SPACE = Piece(" ")
DOT = Piece(" · ", MUTED)


def width_of(line: Iterable[Piece]) -> int:
    """Return how many cells of the terminal the line takes."""
    return sum(cell_len(piece.text) for piece in line)


def cell(text: str, width: int, *, right: bool = False) -> str:
    """Return the text at exactly this width: padded, or cut with an ellipsis."""
    length = cell_len(text)
    if length > width:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return " " * (width - length) + text if right else text + " " * (width - length)


def fit(line: Line, width: int, fill: Piece = SPACE) -> Line:
    """Return the line at exactly this width: padded with `fill`, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare >= 0:
        return [*line, fill._replace(text=fill.text * spare)]
    fitted: Line = []
    for piece in line:
        length = cell_len(piece.text)
        if length >= width:
            # The spaces force an ellipsis even where this piece alone would just fit.
            return [*fitted, piece._replace(text=cell(piece.text + "  ", width))]
        fitted.append(piece)
        width -= length
    return fitted


def skip(line: Line, cells: int) -> Line:
    """Return the line without its first `cells` cells."""
    if not cells:
        return line
    for number, piece in enumerate(line):
        length = cell_len(piece.text)
        if length > cells:
            hidden = set_cell_size(piece.text, cells)
            rest = piece.text[len(hidden) :]
            if not piece.text.startswith(hidden):  # the cut runs through a wide character
                rest = " " + rest
            return [piece._replace(text=rest), *line[number + 1 :]]
        cells -= length
    return []


def fold(line: Line, width: int) -> list[Line]:
    """Break the line into rows at the very edge, as a terminal would."""
    rows: list[Line] = [[]]
    room = width = max(2, width)
    for piece in line:
        first = chop_cells(piece.text, room)[0] if piece.text and room else ""
        if cell_len(first) > room:  # a wide character, with one cell left
            first = ""
        rows[-1].append(piece._replace(text=first))
        if rest := piece.text[len(first) :]:
            rows += [[piece._replace(text=text)] for text in chop_cells(rest, width)]
        room = width - width_of(rows[-1])
    return rows


def spread(left: Line, right: Line, width: int, fill: Piece = SPACE) -> Line:
    """Return a line with `left` at one end and `right` at the other. If both do not fit, drop `right`."""
    if width_of(left) + width_of(right) > width:
        return fit(left, width, fill)
    return fit(left, width - width_of(right), fill) + right


def joined(parts: Iterable[Line], separator: Piece) -> Line:
    """Join the parts that are not empty, with the separator between them."""
    line: Line = []
    for part in parts:
        if line and part:
            line.append(separator)
        line += part
    return line


def restyled(line: Line, style: str) -> Line:
    """Return the line with a style added to each of its pieces."""
    return [piece._replace(style=f"{piece.style} {style}") for piece in line]
