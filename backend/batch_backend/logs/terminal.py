"""This module works out what a terminal would show for a line, and leaves nothing that could act on one."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from batch_backend.logs.lazy_pattern import lazy_pattern


class Cleaned(NamedTuple):
    """A `Cleaned` is one line as it would be shown."""

    text: str
    """This is free of escapes, and of every control character but tab."""
    styled: str | None
    """This is the same text with SGR codes for colour, bold and dim, or None if it has none of these."""


_CONTROLS = r"\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_CONTROL = lazy_pattern(f"[{_CONTROLS}]")
_TOKEN = lazy_pattern(
    rf"""
      (?P<text>[^{_CONTROLS}]++)
    | (?:\x1b\[|\x9b) (?P<arguments>[0-?]*+[ -/]*+) (?P<command>[@-~])?
    | (?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f]) [^\x07\x1b\x9c]*+   # titles, links and other strings
    | \x1b [ -/]*+ [0-~]?
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_NUMBER = lazy_pattern("[0-9]{1,4}")
_MAX_JUMP = 200
"""Cursor movement is capped, or a few bytes could ask for any amount of padding."""
_MAX_SGR_LENGTH = 100
_MAX_PLAYED = 2**14
"""Of a line that is drawn again and again, only about this many characters at its end are played."""


class _Style(NamedTuple):
    """A `_Style` is the part of a terminal's rendition that is kept. `colour` is an SGR code."""

    bold: bool = False
    dim: bool = False
    colour: str = ""

    def codes(self) -> str:
        """Return the SGR arguments that select this style."""
        codes = []
        if self.bold:
            codes.append("1")
        if self.dim:
            codes.append("2")
        if self.colour:
            codes.append(self.colour)
        return ";".join(codes)


_PLAIN = _Style()


def _extended_colour(parts: list[str]) -> str | None:
    """Return the SGR code for `5, n` or `2, r, g, b`, if that is what `parts` holds."""
    if not parts or len(parts) != {"5": 2, "2": 4}.get(parts[0]):
        return None
    if not all(_NUMBER.fullmatch(part) and int(part) < 256 for part in parts):
        return None
    return ";".join(["38", *(str(int(part)) for part in parts)])


@lru_cache(maxsize=1024)
def _restyle(style: _Style, arguments: str) -> _Style:
    """Return the style after an SGR sequence with these arguments."""
    bold, dim, colour = style
    codes = iter(arguments.split(";"))
    for code in codes:
        head, *parts = code.split(":")
        if not _NUMBER.fullmatch(head or "0"):
            return style
        number = int(head or "0")
        if number in (38, 48, 58):  # the colour of text, background or underline follows
            if not parts:
                parts = [next(codes, "")]
                parts += [next(codes, "") for _ in range({"5": 1, "2": 3}.get(parts[0], 0))]
            elif len(parts) == 5:
                del parts[1]  # the colon form may name a colour space
            if number == 38:
                colour = _extended_colour(parts) or colour
        elif number == 0:
            bold, dim, colour = _PLAIN
        elif number == 1:
            bold = True
        elif number == 2:
            dim = True
        elif number == 22:
            bold = dim = False
        elif number == 39:
            colour = ""
        elif 30 <= number <= 37 or 90 <= number <= 97:
            colour = str(number)
    return _Style(bold, dim, colour)


class _Row:
    """A `_Row` is one row of a terminal. Every character, tab included, takes one cell."""

    def __init__(self) -> None:
        self.cells: list[str] = []
        self.styles: list[_Style] = []
        self.column = 0
        self.style = _PLAIN
        self.left_row = False
        """The cursor went to another row, so the next text replaces this one."""

    def write(self, text: str) -> None:
        if self.left_row:
            self.left_row = False
            self.column = 0
            self._cut(0)
        gap = self.column - len(self.cells)
        if gap > 0:
            self.cells += " " * gap
            self.styles += [_PLAIN] * gap
        end = self.column + len(text)
        self.cells[self.column : end] = text
        self.styles[self.column : end] = [self.style] * len(text)
        self.column = end

    def apply_command(self, command: str, arguments: str) -> None:
        """Act on a control sequence that sets the style, erases or moves the cursor. Ignore any other."""
        if command == "m":
            if len(arguments) <= _MAX_SGR_LENGTH:
                self.style = _restyle(self.style, arguments)
            return
        number = int(arguments) if _NUMBER.fullmatch(arguments) else 0
        distance = min(number or 1, _MAX_JUMP)
        if command == "K":
            self._erase(number)
        elif command == "G":
            self.column = distance - 1
        elif command == "C":
            self.column = min(self.column + distance, len(self.cells) + _MAX_JUMP)
        elif command == "D":
            self.column = max(self.column - (number or 1), 0)
        elif command in "ABEFHf":
            self.left_row = True

    def _erase(self, mode: int) -> None:
        if mode == 0:
            if not self.left_row:
                self._cut(self.column)
            return
        # Erasing leftwards also returns the cursor. Programs do that next anyway, and it keeps the
        # cost of an erase within that of the text written since the last one.
        if mode == 1 and self.column + 1 < len(self.cells):
            end = self.column + 1
            self.cells[:end] = " " * end
            self.styles[:end] = [_PLAIN] * end
        else:
            self._cut(0)
        self.column = 0

    def _cut(self, column: int) -> None:
        del self.cells[column:], self.styles[column:]

    def shown(self) -> Cleaned:
        """Return what the row shows now."""
        text = "".join(self.cells)
        if self.styles.count(_PLAIN) == len(self.styles):
            return Cleaned(text, None)
        pieces = []
        start = 0
        for style, run in groupby(self.styles):
            piece = text[start : start + len(list(run))]
            start += len(piece)
            pieces.append(piece if style == _PLAIN else f"\x1b[{style.codes()}m{piece}\x1b[0m")
        if self.styles[-1] == _PLAIN:
            pieces.append("\x1b[0m")
        return Cleaned(text, "".join(pieces))


def clean(raw: str) -> Cleaned:
    """Play one line, given without its line feed, on a terminal one row high."""
    raw = raw.rstrip("\r")
    if raw.isprintable() or not _CONTROL.search(raw):
        return Cleaned(raw, None)
    if len(raw) > _MAX_PLAYED and raw.count("\r", -_MAX_PLAYED) > 1:
        raw = raw[raw.index("\r", -_MAX_PLAYED) :]
    row = _Row()
    for token in _TOKEN.finditer(raw):
        if token["text"]:
            row.write(token[0])
        elif token["command"]:
            row.apply_command(token["command"], token["arguments"])
        elif token[0] == "\r":
            row.column = 0
        elif token[0] == "\b":
            row.column = max(row.column - 1, 0)
    return row.shown()


_PERCENT = r"(?<![\w.,+-])(?P<percent>[0-9]{1,3})(?:[.,][0-9]{1,20})? ?%"
_FRACTION = r"(?<![\w./])(?P<done>[0-9]{1,12}) ?/ ?(?P<total>[0-9]{1,12})(?![\w./])"
_BAR = r"(?:[\[|][#=*>.\- ]{5,200}+[\]|]|#{5,200}+|[\u2500-\u259f■□▰▱]{3,200}+)"
_PROGRESS = [
    lazy_pattern(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_PERCENT}(?:\|[^|]{{0,200}}+\||\[[=> ]{{5}}| {{0,3}}{_BAR})",
        rf"{_BAR}[ |\]]{{0,200}}+[(\[]?{_PERCENT}",
        rf"\b(?:progress|completed?|done)\W{{1,4}}{_PERCENT}(?! [a-z])",
        rf"\bprogress\b[^%a-z]{{0,30}}?{_PERCENT}",
        rf"{_PERCENT} (?:completed?|done|finished)\b",
        rf"(?:^\[ {{0,2}}(?=[0-9]+%\])| \[ {{0,2}}(?=[0-9]+%\]$)){_PERCENT}",
        rf"\.{{10}} {{1,3}}{_PERCENT}",
        rf"{_FRACTION} {_BAR}",
        rf"(?:{_BAR}|\bprogress:?) {_FRACTION}",
    )
]
_REDRAWN_PROGRESS = [
    lazy_pattern(_PERCENT),
    lazy_pattern(_FRACTION),
    lazy_pattern(
        r"^ {0,2}(?P<percent>[0-9]{1,3}) .{30,60} [-0-9]+:[-0-9]{2}:[-0-9]{2} +[0-9.]+[kMG]?$"
    ),  # curl
]
_MEASURE = lazy_pattern(
    r"\b(?:\w{0,9}acc(?:uracy)?|loss|err(?:or)?|rate|[cg]pu|mem(?:ory)?|util\w{0,9}"
    r"|top-?[15])\W{1,3}[0-9.]+ ?%"
    r"|% (?:mapped|accuracy|[cg]pu|used|full|idle)",
    re.IGNORECASE,
)
"""This matches percentages that measure something other than progress."""
_REDRAW = lazy_pattern(r"[\r\x08]|\x1b\[[012]?[AG]")
_LAST_REDRAWS = 4096


def percent(raw: str) -> int | None:
    """Return the progress that a line reports, if it is a progress display and not just a line with a %."""
    raw = raw[-_LAST_REDRAWS:].rstrip("\r")
    text = _MEASURE.sub("", clean(raw).text.rstrip()[-400:])
    patterns = _PROGRESS + _REDRAWN_PROGRESS if _REDRAW.search(raw) else _PROGRESS
    for pattern in patterns:
        if found := pattern.search(text):
            parts = found.groupdict()
            done = int(parts.get("percent") or parts["done"])
            total = int(parts.get("total", 100))
            if total and done <= total:
                return done * 100 // total
    return None
