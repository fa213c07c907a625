"""This module holds the dark and the light theme, and the filter that draws with ASCII alone.

Everything is drawn in the sixteen colours that terminals name, the tasks' own output included, and
each theme says what those look like.
"""

import re
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme


class ColourScheme(NamedTuple):
    """A `ColourScheme` holds the colours of one theme."""

    background: str
    foreground: str
    panel: str
    muted: str
    red: str
    green: str
    yellow: str
    blue: str
    magenta: str
    cyan: str

    def terminal_theme(self) -> TerminalTheme:
        """Return what the named terminal colours look like.

        Black or white text would vanish on one theme or the other, so black is drawn muted and white plain.
        """
        hues = (self.red, self.green, self.yellow, self.blue, self.magenta, self.cyan)
        ansi_colours = [Color.parse(colour).rgb for colour in (self.muted, *hues, self.foreground)]
        return TerminalTheme(Color.parse(self.background).rgb, Color.parse(self.foreground).rgb, ansi_colours)

    def textual_theme(self, name: str) -> Theme:
        return Theme(
            name=name,
            dark=name == "dark",
            primary=self.blue,
            secondary=self.muted,
            accent=self.blue,
            warning=self.yellow,
            error=self.red,
            success=self.green,
            foreground=self.foreground,
            background=self.background,
            surface=self.background,
            panel=self.panel,
        )


DARK = ColourScheme(
    background="#14171d",
    foreground="#d5dae3",
    panel="#262d3a",
    muted="#7f899b",
    red="#f4787f",
    green="#86cf8b",
    yellow="#e6c073",
    blue="#7cb1f5",
    magenta="#cf9bf0",
    cyan="#62ccd6",
)
LIGHT = ColourScheme(
    background="#fbfbf9",
    foreground="#23272f",
    panel="#e3e8f0",
    muted="#687080",
    red="#c02730",
    green="#1d7a35",
    yellow="#8c6200",
    blue="#1c5fc4",
    magenta="#8a3bb8",
    cyan="#087482",
)

_GLYPHS_BY_ASCII = {
    "-": "─–—▔┄",
    "_": "▁▂▃",
    "=": "━‖▄▅",
    "|": "│┃▏▎▍▌▋▊▐",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼┏┓┗┛",
    "#": "■█▆▇",
    "@": "▉",
    "%": "□",
    ".": "·…",
    ">": "›»→≥▸",
    "<": "←",
    "^": "↑",
    "v": "↓✓",
    "x": "✗×",
    "o": "○",
    "*": "●◐",
    "/": "⊘",
    "~": "↻",
}
_BRAILLE = range(0x2801, 0x2900)
_UPPER_DOTS = 0x1B
_LOWER_DOTS = 0xE4


def _plain_dots(code: int) -> str:
    """Return the ASCII character whose ink is where the dots of a braille character are."""
    if code & _UPPER_DOTS:
        return ":" if code & _LOWER_DOTS else "'"
    return "."


_ASCII = {glyph: plain for plain, glyphs in _GLYPHS_BY_ASCII.items() for glyph in glyphs}
_ASCII |= {chr(code): _plain_dots(code) for code in _BRAILLE}
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


class AsciiOnly(LineFilter):
    """This filter replaces each glyph with a similar ASCII character, or else with question marks."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        def to_ascii(match: re.Match[str]) -> str:
            return _ASCII.get(match[0]) or "?" * cell_len(match[0])

        return [Segment(_BEYOND_ASCII.sub(to_ascii, segment.text), segment.style) for segment in segments]
