"""This module reads the CSV or TSV file of `--table`, in the forms in which spreadsheets save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from batch_backend.formats.document import refusal
from batch_backend.formats.items import check_list_file
from batch_backend.model.limits import MAX_TASKS
from batch_backend.model.params import Axis, check_axes, check_name
from batch_backend.model.units import plural

_DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma"}
"""Where two fit equally well the first wins, because a value is likelier to hold a comma than a tab."""
_ROWS_SAMPLED = 100
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9]([eE][-+]?[0-9]+)?")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


class _Row(NamedTuple):
    """This is a row of the file that is not empty, and the line on which it begins."""

    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def filled(self) -> int:
        """Return how many cells hold something."""
        return sum(1 for cell in self.cells if cell.strip())


class _Layout(NamedTuple):
    """A `_Layout` is what the start of the file looks like if it is read with one delimiter."""

    delimiter: str
    width: int
    """This is the commonest number of cells in a row."""
    header: _Row
    titles: int
    """This counts the rows above the header."""
    fit: int
    """This counts the rows that have as many cells as the header, if that is more than one."""


class Table(NamedTuple):
    """A `Table` has the values of each column by its name, and notes on what was left out or filled in."""

    columns: dict[str, list[str]]
    notes: list[str]


def read_table(data: bytes, source: str) -> Table:
    """Return the table in a file. Raise `BadInput`, with the line and the cause, if it is not clear."""
    check_list_file(data, source, "save it as CSV in UTF-8")
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="surrogateescape").read()
    if text.startswith("```"):
        raise refusal(source, "remove this Markdown code fence, and the one at the end", 1)
    layouts = [layout for delimiter in _DELIMITERS if (layout := _layout(text, delimiter))]
    if not layouts:
        raise refusal(source, "the table is empty; it needs a header, and a row for each task")
    layout = max(layouts, key=lambda layout: (layout.fit, layout.fit or layout.delimiter == ","))
    header = layout.header
    has_padding = all(cell.startswith(" ") for cell in header.cells[1:]) and len(header.cells) > 1
    try:
        rows = list(islice(_rows(text, layout.delimiter, has_padding), layout.titles + 1, MAX_TASKS + 2))
    except _BadQuote as error:
        raise refusal(source, error.cause, error.line) from None
    notes = []
    if layout.titles:
        notes.append(f"{source}: line {header.line} is the header, and what is above it is left out.")
    elif len(header.cells) == 1 and len(rows) > 1 and rows[0].line > header.line + 1:
        raise refusal(
            source, "this may be a title or the header; remove it, or the empty line below it", header.line
        )
    if comments := sum(row.is_comment for row in rows):
        notes.append(f"{source}: left out {plural(comments, 'row')} beginning with #.")
        rows = [row for row in rows if not row.is_comment]
    if not 1 <= len(rows) <= MAX_TASKS:
        raise refusal(source, f"the table needs 1 to {MAX_TASKS:,} rows below its header", header.line)
    notes += _make_even(rows, layout, source)
    notes += _notes_on_odd_rows(rows, source)
    return _named_columns(rows, header, source, notes)


class _BadQuote(Exception):
    """The `csv` module could not read the row that begins on `line`."""

    def __init__(self, line: int, error: csv.Error) -> None:
        self.line = line
        self.cause = f'this row cannot be read ({error}); a quoted cell must end with ", and writes " as ""'


def _rows(text: str, delimiter: str, has_padding: bool = False) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=has_padding, strict=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuote(line, error) from None


def _layout(text: str, delimiter: str) -> _Layout | None:
    sample: list[_Row] = []
    with suppress(_BadQuote):  # with the wrong delimiter, quotes are in the wrong places
        for row in islice(_rows(text[: 2**20], delimiter), _ROWS_SAMPLED):
            sample.append(row)  # one at a time, to keep the rows before an error
    if not sample:
        return _Layout(delimiter, 1, _Row(1, [""]), titles=0, fit=0) if text.strip('\t\n ;,"') else None
    widths = Counter(len(row.cells) for row in sample if not row.is_comment) or Counter([1])
    width = max(widths, key=lambda cells: (widths[cells], cells))

    def is_title(row: _Row) -> bool:
        if row.is_comment:
            return len(row.cells) != width or row.cells[0].startswith("# ")
        return width > 1 and row.filled == 1

    titles = next((number for number, row in enumerate(sample) if not is_title(row)), 0)
    if any(not row.is_comment for row in sample[:titles]) and titles >= len(sample) - 1:
        titles = 0  # that would leave no row for a task
    header = sample[titles]
    alike = sum(len(row.cells) == len(header.cells) for row in sample)
    return _Layout(delimiter, width, header, titles, fit=alike if len(header.cells) > 1 else 0)


def _make_even(rows: list[_Row], layout: _Layout, source: str) -> list[str]:
    """Give each row as many cells as the header, and return a note if any was short."""
    width = len(layout.header.cells)
    short_lines = []
    for row in rows:
        if len(row.cells) < width:
            short_lines.append(row.line)
            row.cells.extend([""] * (width - len(row.cells)))
        elif len(row.cells) > width:
            if "".join(row.cells[width:]).strip():
                raise refusal(
                    source,
                    f"this row has {len(row.cells)} cells, but the header on line {layout.header.line} has "
                    f"{width}; put a value that holds a {_DELIMITERS[layout.delimiter]} in double quotes",
                    row.line,
                )
            del row.cells[width:]
    if not short_lines:
        return []
    others = f" and {len(short_lines) - 1:,} more" if len(short_lines) > 1 else ""
    return [f"{source}: line {short_lines[0]}{others} had too few cells, so the missing values are empty."]


def _notes_on_odd_rows(rows: list[_Row], source: str) -> Iterator[str]:
    """Note a first or a last row that is probably no task. It may well be one, and so it is kept."""
    if len(rows) < 3:
        return
    first, *others = rows[:_ROWS_SAMPLED]
    above_numbers = [
        cell
        for column, cell in enumerate(first.cells)
        if all(_NUMBER.fullmatch(row.cells[column]) for row in others)
    ]
    remedy = "but becomes a task. To leave it out, remove it or begin it with #."
    if any(above_numbers) and not any(_NUMBER.fullmatch(cell.strip()) for cell in above_numbers):
        yield f"{source}: line {first.line} looks like units or a second header, {remedy}"
    if _TOTAL.fullmatch(rows[-1].cells[0].strip()):
        yield f"{source}: line {rows[-1].line} looks like a total, {remedy}"


def _named_columns(rows: list[_Row], header: _Row, source: str, notes: list[str]) -> Table:
    names = [cell.strip() for cell in header.cells]
    names[0] = names[0].removeprefix("#").strip()
    columns: dict[str, list[str]] = {}
    try:
        check_axes([Axis(names=[check_name(name) for name in names if name], count=1)])
    except ValueError as error:
        raise refusal(source, f"in the header, {error}", header.line) from None
    for number, name in enumerate(names):
        column = [row.cells[number] for row in rows]
        if name:
            columns[name] = column
        elif "".join(column).strip():
            notes.append(f"{source}: column {number + 1} has no name in the header, and is left out.")
    if not columns:
        raise refusal(source, "the header names no column", header.line)
    for name, column in columns.items():
        padded = next((row for row, value in enumerate(column) if value != value.strip()), None)
        if padded is not None:
            notes.append(
                f"{source}: on line {rows[padded].line}, {name} begins or ends with a space, which is kept."
            )
            break
    return Table(columns, notes)
