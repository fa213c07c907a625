"""The forms of the `queue` statement."""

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
_BOUND = r"\s*+(-?\d{1,9})?\s*+"
_SLICE = re.compile(rf"\[{_BOUND}(?::{_BOUND}(?::{_BOUND})?\]|\](?=[\s(]))")
_FORMS = "write `queue [N]`, or `queue [N] NAME in (a, b)`, `... from FILE` or `... matching GLOB`"


class Listing(NamedTuple):
    repeat: int
    variables: list[str]
    rows: list[str] | None
    """None for a plain count."""
    places: range = range(1)
    """Where the rows stood in the list, before it was sliced."""


def read_queue(
    text: str, line: SourceLine, following: Iterator[SourceLine], folder: str, sources: Sources
) -> Listing:
    """`text` is what follows the word, expanded. A list in brackets may go on in the `following` lines."""
    if not (keyword := _KEYWORD.search(text)):
        return Listing(_count(text), [], None)
    words, variables = text[: keyword.start()].replace(",", " ").split(), []
    while words and re.fullmatch(r"[A-Za-z_][\w.]*", words[-1]):
        variables.append(words.pop().lower())
    form, rest = keyword[1].lower(), text[keyword.end() :].strip()
    only = re.match(r"(files?|dirs?|any)(\s+|(?=[(\[]))", rest, re.IGNORECASE) if form == "matching" else None
    rest = rest[only.end() :] if only else rest
    if cut := _SLICE.match(rest):
        rest = rest[cut.end() :].strip()
    start, stop, step = (int(it) if it else None for it in (cut.groups() if cut else [""] * 3))
    if not rest or (step is not None and step < 1):
        raise Fault("a slice's step is 1 or more" if rest else f"the list is missing; {_FORMS}")

    if rest.startswith("("):
        rows = _bracketed(rest[1:], following)
    elif form == "from":
        listed = (
            sources.output(rest[:-1], folder, line)
            if rest.endswith("|")
            else sources.file(rest, folder, line)
        )
        rows = [it.text for it in lines_of(listed, rest)]
    else:
        rows = [rest]
    if form != "from":
        rows = [word for row in rows for word in re.findall(r"[^\s,]+", row)]
    if form == "matching":
        rows = _matches(rows, folder, only[1][0].lower() if only else "a")
    places = range(len(rows))[start:stop:step]
    return Listing(_count(" ".join(words)), variables[::-1] or ["item"], rows[start:stop:step], places)


def _count(text: str) -> int:
    try:
        count = expressions.number(text or "1")
    except Fault:
        count = -1
    if count < 0:
        raise Fault(f"{quoted(text)} is no number of jobs; {_FORMS}")
    return int(count)


def _bracketed(first: str, following: Iterator[SourceLine]) -> list[str]:
    if first.endswith(")"):
        return [it for it in [first[:-1].strip()] if it]
    rows = [first.strip()] if first.strip() else []
    for line in following:
        if line.text.startswith(")"):
            return rows
        if not line.text.startswith("#"):
            rows.append(line.text)
    raise Fault("the list is never closed; end it with a line that starts with )")


def _matches(patterns: list[str], folder: str, kind: str) -> list[str]:
    found: dict[str, None] = {}
    for pattern in dict.fromkeys(patterns):
        for name in sorted(glob.glob(pattern, root_dir=folder)):
            is_folder = os.path.isdir(os.path.join(folder, name))
            if kind != ("f" if is_folder else "d"):
                found[os.path.join(name, "") if is_folder else name] = None
    return list(found)


def split_row(row: str, variables: list[str]) -> dict[str, str]:
    """The last variable takes the rest of the row."""
    separator = "\x1f" if "\x1f" in row else r"(?<![ \t])[ \t]*+,[ \t]*|[ \t]+"
    values = re.split(separator, row, maxsplit=len(variables) - 1) if len(variables) > 1 else [row]
    return dict.fromkeys(variables, "") | dict(zip(variables, values, strict=False))
