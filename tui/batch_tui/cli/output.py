"""This module prints replies: tables on a terminal, tab-separated text in a pipe, and JSON on request."""

import os
import select
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from batch_backend.model.base import Model, to_json

if TYPE_CHECKING:
    from rich.console import RenderableType

Cell = str | Sequence[tuple[str, str]]
"""A cell is text, or pieces of text with their colours."""

_WIDE_ENOUGH_FOR_ANY_LINE = 100_000
_NARROWEST_TEXT = 12
_GAP = "  "


def on_terminal() -> bool:
    return sys.stdout.isatty()


def exit_when_reader_leaves() -> None:
    """End the process as soon as stdout is a pipe that nobody reads, even with nothing to write."""
    poller = select.poll()
    poller.register(1, select.POLLERR | select.POLLHUP)

    def watch() -> None:
        poller.poll()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def note(text: str) -> None:
    """Print a remark on stderr, so that stdout holds only what was asked for."""
    click.echo(text, err=True)


def write(text: str) -> None:
    """Write to stdout without flushing. Bytes that were not UTF-8 in a parameter come out as they went in."""
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


def print_json(value: object) -> None:
    click.echo(to_json(value, indent=2 if on_terminal() else None))


def print_json_rows(rows: Iterable[Model]) -> None:
    """Print a JSON array with one row to a line, as the rows come."""
    opening = "["
    for row in rows:
        try:
            encoded = row.model_dump_json()
        except ValueError:  # a parameter is not UTF-8, which only the slower encoder can write
            encoded = to_json(row)
        write(f"{opening}\n{encoded}")
        opening = ","
    sys.stdout.buffer.write(b"[]\n" if opening == "[" else b"\n]\n")


def print_report(parts: Iterable["RenderableType"]) -> None:
    """Print with Rich. In a pipe there is no colour, and no line is wrapped."""
    from rich.console import Console

    console = Console(highlight=False, width=None if on_terminal() else _WIDE_ENOUGH_FOR_ANY_LINE)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _plain(cell: Cell) -> str:
    return cell if isinstance(cell, str) else "".join(text for text, _ in cell)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    right: Sequence[str] = (),
    wrapped: Sequence[str] = (),
) -> None:
    """Print a table. `right` names the columns to align right.

    On a terminal the last column wraps, and so do those that `wrapped` names.
    """
    if not on_terminal():
        lines = ["\t".join(map(_plain, row)) + "\n" for row in (header, *rows)]
        write("".join(lines))
        sys.stdout.flush()
        return
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="dim", pad_edge=False)
    for name in header:
        wraps = name == header[-1] or name in wrapped
        table.add_column(
            name,
            justify="right" if name in right else "left",
            no_wrap=not wraps,
            max_width=None if wraps else 30,
            overflow="fold" if name in wrapped else "ellipsis",
        )
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else Text.assemble(*cell) for cell in row))
    print_report([table])


def print_fitted(header: Sequence[str], rows: Sequence[Sequence[Cell]], texts: range, width: int) -> None:
    """Print a table of many columns on a terminal, with a line for each row.

    The columns of `texts` are shortened until it fits `width`. A number is never cut.
    """
    from rich.cells import cell_len

    table: list[Sequence[Cell]] = [[[(name, "bright_black")] for name in header], *rows]
    widths = [max(cell_len(_plain(cell)) for cell in column) for column in zip(*table, strict=True)]
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - width
    for column in texts:  # so that a huge value does not make the loop below slow
        excess -= max(0, widths[column] - width)
        widths[column] = min(widths[column], width)
    while texts and excess > 0 and widths[widest := max(texts, key=widths.__getitem__)] > _NARROWEST_TEXT:
        widths[widest] -= 1
        excess -= 1
    has_colour = not os.environ.get("NO_COLOR")
    coloured = [column for row in rows[:1] for column, cell in enumerate(row) if not isinstance(cell, str)]
    is_left = [column in texts or column in coloured for column in range(len(header))]
    for row in table:
        shown = []
        for cell, size, left in zip(row, widths, is_left, strict=True):
            text = _without_middle(_plain(cell), size)
            padding = " " * (size - cell_len(text))
            if has_colour and not isinstance(cell, str):
                text = click.style(text, fg=cell[0][1])
            shown.append(text + padding if left else padding + text)
        write(_GAP.join(shown).rstrip() + "\n")


def _without_middle(text: str, width: int) -> str:
    """Shorten text to a width in cells. Both ends stay, as paths often differ only at one of them."""
    from rich.cells import cell_len

    kept = min(len(text), width)
    shortened = text
    while cell_len(shortened) > width:
        kept -= 1
        shortened = f"{text[: kept // 3]}…{text[len(text) - (kept - kept // 3) :]}"
    return shortened
