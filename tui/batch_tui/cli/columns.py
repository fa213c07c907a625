"""This module lays out tables for a terminal. Rich's own would make a command take half as long again."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import click
from rich.cells import cell_len, chop_cells, set_cell_size

Cell = str | Sequence[tuple[str, str]]
"""A cell is text, or pieces of text with their colours."""

_GAP = "  "
_NARROWEST_TEXT = 12
_WIDEST_UNWRAPPED = 30
_WORD = re.compile(r"\s*\S+\s*")


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else "".join(text for text, _ in cell)


def _widths(table: Sequence[Sequence[Cell]]) -> list[int]:
    return [max(cell_len(text_of(cell)) for cell in column) for column in zip(*table, strict=True)]


def _narrow(widths: list[int], columns: Sequence[int], total: int, narrowest: int) -> None:
    """Take from the widest of these columns until the table is no wider than `total`, or none can give."""
    for column in columns:  # so that a huge value does not make the loop below slow
        widths[column] = min(widths[column], total)
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - total
    while columns and excess > 0 and widths[widest := max(columns, key=widths.__getitem__)] > narrowest:
        widths[widest] -= 1
        excess -= 1


def _takes_styles() -> bool:
    return os.environ.get("TERM") not in ("dumb", "unknown")


def _padded(text: str, cell: Cell, width: int, is_left: bool) -> str:
    """Return some of the cell's text in the cell's colour, with spaces to fill the width."""
    padding = " " * (width - cell_len(text))
    if text and not isinstance(cell, str) and _takes_styles() and not os.environ.get("NO_COLOR"):
        text = click.style(text, fg=cell[0][1])
    return text + padding if is_left else padding + text


def wrapped_lines(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    width: int,
    right: Sequence[str],
    wrapped: Sequence[str],
) -> Iterator[str]:
    """Yield the lines of a table in which the last column wraps, and so do those that `wrapped` names.

    A word that is too long for its column is cut off, unless `wrapped` names that column.
    """
    wrapping = [column for column, name in enumerate(header) if name == header[-1] or name in wrapped]
    widths = [
        size if column in wrapping else min(size, _WIDEST_UNWRAPPED)
        for column, size in enumerate(_widths([header, *rows]))
    ]
    _narrow(widths, wrapping, width, _NARROWEST_TEXT)
    _narrow(widths, range(len(header)), width, 1)
    for row in (header, *rows):
        texts = [
            _wrap(text, widths[column], splits_words=header[column] in wrapped)
            if column in wrapping
            else [text]
            for column, text in enumerate(map(text_of, row))
        ]
        for parts in zip_longest(*texts, fillvalue=""):
            line = _GAP.join(
                _padded(_without_end(part, size), cell, size, name not in right)
                for part, cell, size, name in zip(parts, row, widths, header, strict=True)
            ).rstrip()
            yield click.style(line, dim=True) if row is header and _takes_styles() else line


def _wrap(text: str, width: int, *, splits_words: bool) -> list[str]:
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for word in _WORD.findall(paragraph):
            if lines[-1] and cell_len(lines[-1] + word.rstrip()) > width:
                lines.append("")
            if splits_words and cell_len(word.rstrip()) > width:
                lines[-1:] = chop_cells(word, width)
            else:
                lines[-1] += word
    return [line.rstrip() for line in lines]


def _without_end(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def fitted_lines(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], texts: range, width: int
) -> Iterator[str]:
    """Yield a line for the header and for each row. The columns of `texts` are shortened to fit `width`."""
    table: list[Sequence[Cell]] = [[[(name, "bright_black")] for name in header], *rows]
    widths = _widths(table)
    _narrow(widths, texts, width, _NARROWEST_TEXT)
    coloured = [column for row in rows[:1] for column, cell in enumerate(row) if not isinstance(cell, str)]
    is_left = [column in texts or column in coloured for column in range(len(header))]
    for row in table:
        yield _GAP.join(
            _padded(_without_middle(text_of(cell), size), cell, size, left)
            for cell, size, left in zip(row, widths, is_left, strict=True)
        ).rstrip()


def _without_middle(text: str, width: int) -> str:
    """Shorten text to a width in cells. Both ends stay, as paths often differ only at one of them."""
    kept = min(len(text), width)
    shortened = text
    while cell_len(shortened) > width:
        kept -= 1
        shortened = f"{text[: kept // 3]}…{text[len(text) - (kept - kept // 3) :]}"
    return shortened
