"""This module holds the bases of the dashboard's own widgets, which draw themselves as lines."""

from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from batch_tui.widgets.lines import ACCENT, DOT, MUTED, SPACE, Line, Piece, fit, joined, spread, width_of

_LIGHT_FRAME = "╭─╮│╰╯"
_HEAVY_FRAME = "┏━┓┃┗┛"
_WHEEL_ROWS = 3


@lru_cache(maxsize=1024)
def _style(base: Style, text: str, panel: str) -> Style:
    """Return `base` with a piece's style on top, in which the word "panel" means the colour `panel`."""
    return base + Style.parse(text.replace("panel", panel).strip() or "none")


class Clicked(Message):
    """This message says that a piece was clicked, and names the command that it stands for."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self.name, *self.arguments = command.split(" ", 1)


class LineWidget(Widget):
    """A `LineWidget` makes its lines in `paint`. Only those that have changed are drawn again."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(id=name)
        self.lines: list[Line] = []
        self._base_style = Style()

    def paint(self, width: int, height: int) -> list[Line]:
        """Return the widget's lines, from the top, for this size."""
        raise NotImplementedError

    def repaint(self) -> None:
        """Make the lines again, and draw those that differ."""
        width, height = self.size
        before = self.lines
        self.lines = self.paint(width, height) if width and height else []
        pairs = enumerate(zip_longest(before, self.lines))
        if changed := [Region(0, y, width, 1) for y, (old, new) in pairs if old != new]:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self.repaint()

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base_style = self.rich_style  # which takes longer to work out than a line takes to draw
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base = self._base_style
        theme = self.app.current_theme
        panel = theme.panel if theme.panel and not theme.ansi else "default"
        line = self.lines[y] if y < len(self.lines) else []
        segments = [Segment(piece.text, _style(base, piece.style, panel)) for piece in line if piece.text]
        return Strip(segments).adjust_cell_length(self.size.width, base)

    def on_click(self, event: events.Click) -> None:
        x, y = event.offset - self.gutter.top_left
        if not 0 <= y < len(self.lines):
            return
        for piece in self.lines[y]:
            x -= cell_len(piece.text)
            if x < 0:
                if piece.click:
                    self.post_message(Clicked(piece.click))
                return


class Captions(NamedTuple):
    """`Captions` are the texts in a pane's frame: at its top left, top right and bottom right."""

    title: Line
    status: Line
    footer: Line


class Pane(LineWidget):
    """A `Pane` is a widget in a frame with captions. Its rows scroll by key and by mouse wheel."""

    class Pressed(Message):
        """This message says that a mouse button went down in the pane."""

        def __init__(self, pane: "Pane") -> None:
            super().__init__()
            self.pane = pane

    active = False
    """Whether it has the focus, which makes its frame heavy. Textual's own focus is only for fields."""

    def body(self, width: int, height: int) -> list[Line]:
        """Return the lines inside the frame, for the size of that space."""
        raise NotImplementedError

    def captions(self) -> Captions:
        """Return the texts in the frame. This is called after `body`."""
        raise NotImplementedError

    def scroll_rows(self, rows: int) -> None:
        """Move the cursor, or the view if there is no cursor, down by so many rows, or up if negative."""
        raise NotImplementedError

    @property
    def page(self) -> int:
        """Return how many rows make a page."""
        return max(1, self.size.height - 2)

    def heading(self, text: str, click: str = "") -> Piece:
        """Return the text in the style of the pane's title."""
        return Piece(text, f"bold {ACCENT}" if self.active else "bold", click)

    def paint(self, width: int, height: int) -> list[Line]:
        colour = ACCENT if self.active else f"{MUTED} dim"
        top_left, bar, top_right, side, bottom_left, bottom_right = (
            Piece(glyph, colour) for glyph in (_HEAVY_FRAME if self.active else _LIGHT_FRAME)
        )
        inner, rows = max(0, width - 2), max(0, height - 2)
        body = (self.body(inner, rows) + [[]] * rows)[:rows]
        title, status, footer = ([SPACE, *text, SPACE] if text else [] for text in self.captions())
        if width_of(footer) > inner - 2:
            footer = fit(footer, inner - 2)
        return [
            [top_left, bar, *spread(title, status, inner - 2, bar), bar, top_right],
            *([side, *fit(line, inner), side] for line in body),
            [bottom_left, bar, *spread([], footer, inner - 2, bar), bar, bottom_right],
        ]

    def on_mouse_down(self) -> None:
        self.post_message(self.Pressed(self))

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
    """Join the parts that are there, with dots between them. A plain string is drawn muted."""
    pieces = (Piece(part, MUTED) if isinstance(part, str) else part for part in parts if part)
    return joined(([piece] for piece in pieces), DOT)
