"""This module prints replies: tables on a terminal, tab-separated text in a pipe, and JSON on request."""

import json
import os
import select
import shutil
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from batch_backend.model.plain import to_json
from batch_tui.cli import columns
from batch_tui.cli.columns import Cell as Cell

if TYPE_CHECKING:
    from rich.console import RenderableType

_WIDE_ENOUGH_FOR_ANY_LINE = 100_000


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


def compact_json(value: object) -> str:
    """Encode plain data as a model's `model_dump_json` would: with no spaces, and no needless escapes."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def print_json_rows(rows: Iterable[Any]) -> None:
    """Print a JSON array with one row to a line, as the rows come. They are models or plain replies."""
    opening = "["
    for row in rows:
        try:
            encoded = compact_json(row) if isinstance(row, dict) else row.model_dump_json()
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


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    right: Sequence[str] = (),
    wrapped: Sequence[str] = (),
) -> None:
    """Print a table. `right` names the columns to align right.

    On a terminal the last column wraps, and so do those that `wrapped` names.
    """
    if on_terminal():
        lines = columns.wrapped_lines(header, list(rows), shutil.get_terminal_size().columns, right, wrapped)
    else:
        lines = ("\t".join(map(columns.text_of, row)) for row in (header, *rows))
    write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def print_fitted(header: Sequence[str], rows: Sequence[Sequence[Cell]], texts: range, width: int) -> None:
    """Print a table of many columns on a terminal, with a line for each row.

    The columns of `texts` are shortened until it fits `width`. A number is never cut.
    """
    write("".join(f"{line}\n" for line in columns.fitted_lines(header, rows, texts, width)))
