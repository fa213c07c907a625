"""The base of every widget here: it makes a few lines, and only those that differ are drawn again."""

from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from batch_tui.widgets.lines import ACCENT, MUTED, Line, Piece, fit, joined, spread, width_of

_LIGHT, _HEAVY = "╭─╮│╰╯", "┏━┓┃┗┛"
_WHEEL_ROWS = 3


@lru_cache(maxsize=1024)
def _style(base: Style, text: str, panel: str) -> Style:
    return base + Style.parse(text.replace("panel", panel).strip() or "none")


class Clicked(Message):
    """On a piece that stands for a command."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self.name, *self.arguments = command.split(" ", 1)


class LineWidget(Widget):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(id=name)
        self.lines: list[Line] = []

    def paint(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def repaint(self) -> None:
        width, height = self.size
        before, self.lines = self.lines, self.paint(width, height) if width and height else []
        pairs = enumerate(zip_longest(before, self.lines))
        if changed := [Region(0, y, width, 1) for y, (old, new) in pairs if old != new]:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self.repaint()

    def render_line(self, y: int) -> Strip:
        base, theme = self.rich_style, self.app.current_theme
        panel = "default" if theme.ansi else theme.panel or "default"
        line = self.lines[y] if y < len(self.lines) else []
        segments = [Segment(piece.text, _style(base, piece.style, panel)) for piece in line if piece.text]
        return Strip(segments).adjust_cell_length(self.size.width, base)

    def on_click(self, event: events.Click) -> None:
        x, y = event.offset - self.gutter.top_left
        for piece in self.lines[y] if 0 <= y < len(self.lines) else ():
            if (x := x - cell_len(piece.text)) < 0:
                if piece.click:
                    self.post_message(Clicked(piece.click))
                return


class Pane(LineWidget):
    """In a frame, heavy when it has the keys, with captions at its corners."""

    class Touched(Message):
        def __init__(self, pane: "Pane") -> None:
            super().__init__()
            self.pane = pane

    active = False

    def body(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def captions(self) -> tuple[Line, Line, Line]:
        """Top left, top right and bottom right. Asked for after `body`."""
        raise NotImplementedError

    def scroll_rows(self, rows: int) -> None:
        raise NotImplementedError

    @property
    def page(self) -> int:
        """How many rows scroll."""
        return max(1, self.size.height - 2)

    def heading(self, text: str, click: str = "") -> Piece:
        return Piece(text, f"bold {ACCENT}" if self.active else "bold", click)

    def paint(self, width: int, height: int) -> list[Line]:
        colour = ACCENT if self.active else f"{MUTED} dim"
        top_left, bar, top_right, side, bottom_left, bottom_right = (
            Piece(glyph, colour) for glyph in (_HEAVY if self.active else _LIGHT)
        )
        inner, rows = max(0, width - 2), max(0, height - 2)
        body = (self.body(inner, rows) + [[]] * rows)[:rows]
        title, status, footer = ([Piece(" "), *it, Piece(" ")] if it else [] for it in self.captions())
        if width_of(footer) > inner - 2:
            footer = fit(footer, inner - 2)
        return [
            [top_left, bar, *spread(title, status, inner - 2, bar), bar, top_right],
            *([side, *fit(line, inner), side] for line in body),
            [bottom_left, bar, *spread([], footer, inner - 2, bar), bar, bottom_right],
        ]

    def on_mouse_down(self) -> None:
        self.post_message(self.Touched(self))

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(_WHEEL_ROWS)

    def do_up(self) -> None:
        self.scroll_rows(-1)

    def do_down(self) -> None:
        self.scroll_rows(1)

    def do_page_up(self) -> None:
        self.scroll_rows(-self.page)

    def do_page_down(self) -> None:
        self.scroll_rows(self.page)


def caption(*parts: str | Piece | None) -> Line:
    """Muted words with dots between them."""
    pieces = (Piece(part, MUTED) if isinstance(part, str) else part for part in parts if part)
    return joined(([piece] for piece in pieces), Piece(" · ", MUTED))
