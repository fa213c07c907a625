"""This module prints replies: tables on a terminal, tab-separated text in a pipe, and JSON on request."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from batch_backend.model.base import Model, to_json

if TYPE_CHECKING:
    from rich.console import RenderableType

Cell = str | Sequence[tuple[str, str]]
"""A cell is text, or pieces of text with their colours."""

_WIDE_ENOUGH_FOR_ANY_LINE = 100_000


def on_terminal() -> bool:
    return sys.stdout.isatty()


def note(text: str) -> None:
    """Print a remark on stderr, so that stdout holds only what was asked for."""
    click.echo(text, err=True)


def print_json(value: object) -> None:
    click.echo(to_json(value, indent=2 if on_terminal() else None))


def print_json_rows(rows: Iterable[Model]) -> None:
    """Print a JSON array with one row to a line, as the rows come."""
    opening = "["
    for row in rows:
        sys.stdout.buffer.write(f"{opening}\n{row.model_dump_json()}".encode())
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


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], right: Sequence[str] = ()) -> None:
    """Print a table. `right` names the columns to align right. On a terminal, the last column wraps."""
    if not on_terminal():
        for row in (header, *rows):
            click.echo("\t".join(map(_plain, row)))
        return
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="dim", pad_edge=False)
    for name in header:
        last = name == header[-1]
        table.add_column(
            name,
            justify="right" if name in right else "left",
            no_wrap=not last,
            max_width=None if last else 30,
        )
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else Text.assemble(*cell) for cell in row))
    print_report([table])
