"""This module reads the forms of the `queue` statement."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor import expressions
from batch_backend.formats.htcondor.source import SourceLine, Sources, lines_of
from batch_backend.formats.htcondor.words import Fault

_KEYWORD = re.compile(r"(?:^|(?<=[\s,]))(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_MATCHING_KIND = re.compile(r"(files?|dirs?|any)(\s+|(?=[(\[]))", re.IGNORECASE)
_BOUND = r"\s*+(-?\d{1,9})?\s*+"
_SLICE = re.compile(rf"\[{_BOUND}(?::{_BOUND}(?::{_BOUND})?\]|\](?=[\s(]))")
_FORMS = "write `queue [N]`, or `queue [N] NAME in (a, b)`, `... from FILE` or `... matching GLOB`"


class QueueStatement(NamedTuple):
    """A `QueueStatement` is what a `queue` line asks for: `repeat` tasks for each row."""

    repeat: int
    variables: list[str]
    rows: list[str] | None
    """The rows of the list, or None for a plain count."""
    indexes: range = range(1)
    """Where the rows stood in the list, before it was sliced."""


def read_queue(
    text: str, line: SourceLine, following: Iterator[SourceLine], folder: str, sources: Sources
) -> QueueStatement:
    """Read `text`, which is what follows the word `queue`, expanded.

    A list in brackets may go on in the `following` lines.
    """
    if not (keyword := _KEYWORD.search(text)):
        return QueueStatement(repeat=_count(text), variables=[], rows=None)
    count_words = text[: keyword.start()].replace(",", " ").split()
    variables = []
    while count_words and re.fullmatch(r"[A-Za-z_][\w.]*", count_words[-1]):
        variables.append(count_words.pop().lower())
    variables.reverse()

    form = keyword[1].lower()
    rest = text[keyword.end() :].strip()
    kind = "any"
    if form == "matching" and (option := _MATCHING_KIND.match(rest)):
        kind = option[1].lower().removesuffix("s")
        rest = rest[option.end() :]
    chosen = slice(None)
    if bounds := _SLICE.match(rest):
        chosen = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        rest = rest[bounds.end() :].strip()
    if not rest:
        raise Fault(f"the list is missing; {_FORMS}")
    if chosen.step is not None and chosen.step < 1:
        raise Fault("a slice's step is 1 or more")

    if rest.startswith("("):
        rows = _rows_in_brackets(rest[1:], following)
    elif form == "from":
        is_command = rest.endswith("|")
        listed = sources.output(rest[:-1], folder, line) if is_command else sources.file(rest, folder, line)
        rows = [row.text for row in lines_of(listed, rest)]
    else:
        rows = [rest]
    if form != "from":
        rows = [word for row in rows for word in re.findall(r"[^\s,]+", row)]
    if form == "matching":
        rows = _glob(rows, folder, kind)
    return QueueStatement(
        repeat=_count(" ".join(count_words)),
        variables=variables or ["item"],
        rows=rows[chosen],
        indexes=range(len(rows))[chosen],
    )


def _count(text: str) -> int:
    try:
        count = expressions.number(text or "1")
    except Fault:
        count = -1
    if count < 0:
        raise Fault(f"{quoted(text)} is no number of jobs; {_FORMS}")
    return int(count)


def _rows_in_brackets(first: str, following: Iterator[SourceLine]) -> list[str]:
    if first.endswith(")"):
        only_row = first[:-1].strip()
        return [only_row] if only_row else []
    rows = [first.strip()] if first.strip() else []
    for line in following:
        if line.text.startswith(")"):
            return rows
        if not line.text.startswith("#"):
            rows.append(line.text)
    raise Fault("the list is never closed; end it with a line that starts with )")


def _glob(patterns: list[str], folder: str, kind: str) -> list[str]:
    """Return the names that match, each once. `kind` is "file", "dir" or "any"."""
    found: dict[str, None] = {}
    for pattern in dict.fromkeys(patterns):
        for name in sorted(glob.glob(pattern, root_dir=folder)):
            is_folder = os.path.isdir(os.path.join(folder, name))
            if kind in ("any", "dir" if is_folder else "file"):
                found[os.path.join(name, "") if is_folder else name] = None
    return list(found)


def split_row(row: str, variables: list[str]) -> dict[str, str]:
    """Return the value that a row gives each variable. The last variable takes the rest of the row."""
    separator = "\x1f" if "\x1f" in row else r"(?<![ \t])[ \t]*+,[ \t]*|[ \t]+"
    values = re.split(separator, row, maxsplit=len(variables) - 1) if len(variables) > 1 else [row]
    return dict.fromkeys(variables, "") | dict(zip(variables, values, strict=False))
