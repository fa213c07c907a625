"""Dark and light, and drawing with ASCII alone.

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

    def terminal(self) -> TerminalTheme:
        """Black and white text would vanish on one theme or the other, so they are muted and plain."""
        hues = (self.red, self.green, self.yellow, self.blue, self.magenta, self.cyan)
        eight = [Color.parse(colour).rgb for colour in (self.muted, *hues, self.foreground)]
        return TerminalTheme(Color.parse(self.background).rgb, Color.parse(self.foreground).rgb, eight)

    def theme(self, name: str) -> Theme:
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
    "#14171d",
    "#d5dae3",
    "#262d3a",
    "#7f899b",
    "#f4787f",
    "#86cf8b",
    "#e6c073",
    "#7cb1f5",
    "#cf9bf0",
    "#62ccd6",
)
LIGHT = ColourScheme(
    "#fbfbf9",
    "#23272f",
    "#e3e8f0",
    "#687080",
    "#c02730",
    "#1d7a35",
    "#8c6200",
    "#1c5fc4",
    "#8a3bb8",
    "#087482",
)

_STAND_INS = {
    "-": "─–—▁▔▂▃",
    "=": "━‖▄▅",
    "|": "│┃▏▎▍▌▋▊▉▐",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼┏┓┗┛",
    "#": "■█▆▇",
    "%": "□",
    ".": "·…",
    ">": "›→≥▸",
    "<": "←",
    "^": "↑",
    "v": "↓✓",
    "x": "✗×",
    "o": "○",
    "*": "●◐",
    "/": "⊘",
    "~": "↻",
}
_ASCII = {glyph: plain for plain, glyphs in _STAND_INS.items() for glyph in glyphs}
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        def stand_in(found: re.Match[str]) -> str:
            return _ASCII.get(found[0]) or "?" * cell_len(found[0])

        return [Segment(_BEYOND_ASCII.sub(stand_in, it.text), it.style) for it in segments]
