"""The single lines around the panes: header, gauges, warning, why line and keys."""

from collections.abc import Sequence
from datetime import UTC, datetime
from textwrap import wrap

from batch_backend.model.quotas import CPUS, short_name
from batch_backend.model.states import State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_amount, format_duration
from batch_backend.model.views import Quota
from batch_tui import formatting
from batch_tui.keys import COMMANDS
from batch_tui.session import Session
from batch_tui.widgets.line_widget import LineWidget
from batch_tui.widgets.lines import ACCENT, KEY, MUTED, Line, Piece, joined, restyled, spread, width_of

_TALLIES = {
    "running": (State.RUNNING, State.SCHEDULED, State.CANCELLING),
    "queued": (State.QUEUED,),
    "held": (State.HELD,),
    "failed": (State.FAILED,),
}
_GAUGE_CELLS = (12, 8, 5, 0)


class Bar(LineWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session


class Header(Bar):
    def paint(self, width: int, height: int) -> list[Line]:
        session = self.session
        counts = session.overview.counts if session.overview else {}
        left = [Piece(" batch-tui  ", f"bold {ACCENT}"), Piece(one_line(session.engine_label), "", "engine")]
        left += [Piece("  read-only", "yellow")] * session.read_only
        right = self._pulse(width)
        for worded in (True, False):
            tallies: Line = []
            for word, states in _TALLIES.items():
                if count := sum(counts.get(state, 0) for state in states):
                    glyph, colour = formatting.STATES[states[0]]
                    tallies += [Piece(f"   {glyph} ", colour), Piece(f"{count:,}" + f" {word}" * worded)]
            if width_of(left + tallies + right) < width:
                break
        return [spread(left + tallies, right, width)]

    def _pulse(self, width: int) -> Line:
        if staleness := self.session.staleness:
            age = max(0, int((datetime.now(UTC) - staleness.since).total_seconds()))
            return [Piece(f"stale {format_duration(age)} ", "bold red")]
        if not self.session.overview:
            return [Piece("connecting ", MUTED)]
        return [Piece("live", "green"), Piece(f" · {datetime.now():%H:%M} ", MUTED)]


def _gauge(quota: Quota, cells: int) -> Line:
    """What is reserved, not what is measured."""
    name, limit = quota.name, quota.limit
    usage = format_amount(name, quota.usage)
    line = [Piece(f"{short_name(name)} ", MUTED)]
    if limit is None:
        line.append(Piece(usage))
    else:
        share = min(1, quota.usage / limit) if limit else 0
        full = min(cells, max(round(cells * share), quota.usage > 0))
        most = format_amount(name, limit)
        usage = usage.removesuffix(most[-1]) if most[-1].isalpha() else usage
        line += [Piece("■" * full, "yellow" if quota.waiters else ACCENT), Piece("·" * (cells - full), MUTED)]
        line.append(Piece(f"{' ' * bool(cells)}{usage}/{most}"))
    if quota.waiters:
        waiting = f" {len(quota.waiters)}{'+' * quota.more_waiters} waiting" if cells > 5 else ""
        line.append(Piece(f" !{waiting}", "bold yellow"))
    return [piece._replace(click=f"quotas {name}") for piece in line]


class Gauges(Bar):
    def paint(self, width: int, height: int) -> list[Line]:
        overview = self.session.overview
        quotas = [it for it in overview.quotas if it.limit or it.usage or it.waiters] if overview else []
        left_out = 0
        while True:
            more = [[Piece(f"+{left_out}", MUTED, "quotas")]] * bool(left_out)
            for cells in _GAUGE_CELLS:
                gap = Piece("    " if cells > 5 else "  ")
                line = [Piece(" "), *joined([*(_gauge(it, cells) for it in quotas), *more], gap)]
                if width_of(line) <= width or not quotas:
                    return [restyled(line, "dim") if self.session.staleness else line]
            # Those that block someone go last.
            quotas.remove(min(reversed(quotas), key=lambda it: (bool(it.waiters), it.name == CPUS)))
            left_out += 1


class Alert(Bar):
    """Shown only while the rows are stale, or nothing at all can start."""

    @property
    def text(self) -> str | None:
        session = self.session
        if session.staleness:
            return session.staleness.text
        return session.overview.alert if session.overview else None

    def repaint(self) -> None:
        rows = self._rows(self.screen.size.width)
        self.display, self.styles.height = bool(rows), len(rows)
        super().repaint()

    def _rows(self, width: int) -> list[str]:
        text = one_line(" ".join((self.text or "").split()))
        return wrap(text[:1].upper() + text[1:], max(20, width - 4), max_lines=3, placeholder="…")

    def paint(self, width: int, height: int) -> list[Line]:
        rows = enumerate(self._rows(width))
        return [[Piece("   " if number else " ! ", "bold red"), Piece(row, "red")] for number, row in rows]


class WhyLine(Bar):
    look, subject, text = formatting.Symbol(" ", ""), "", ""

    def say(self, look: formatting.Symbol, subject: str, text: str) -> None:
        self.look, self.subject, self.text = look, subject, text
        self.repaint()

    def paint(self, width: int, height: int) -> list[Line]:
        if not self.subject:
            return []
        head = [Piece(f" {self.look.glyph} ", self.look.colour), Piece(f"{self.subject}  ", "bold")]
        hint = [
            Piece(self.session.keymap.key("details"), KEY, "details"),
            Piece(" details ", MUTED, "details"),
        ]
        indent = " " * (width_of(head) - 3)
        rows = wrap(
            self.text,
            max(width - 4, len(indent) + 10),
            initial_indent=indent,
            max_lines=height,
            placeholder="…",
        )
        lines = [[Piece("   "), Piece(row)] for row in rows or [""]]
        lines[0] = [*head, Piece(lines[0][1].text.removeprefix(indent))]
        for number, line in enumerate([lines[-1], []], len(lines) - 1):
            if number < height and width_of(line + hint) + 2 <= width:
                return [*lines[:number], spread(line, hint, width)]
        return lines


def key_hints(session: Session, commands: Sequence[tuple[str, str]]) -> list[Line]:
    """A key and a word for each. One that cannot be used is dimmed, and says why when it is pressed."""
    lines = []
    for name, words in commands:
        off = session.why_unavailable(COMMANDS[name])
        key, label = (f"{MUTED} dim",) * 2 if off else (KEY, "")
        lines.append([Piece(session.keymap.key(name), key, name), Piece(f" {words}", label, name)])
    return lines


class KeyBar(Bar):
    commands: Sequence[tuple[str, str]] = ()
    """The most wanted first."""

    def paint(self, width: int, height: int) -> list[Line]:
        gap = Piece("   " if width >= 100 else "  ")
        right = [*joined(key_hints(self.session, [("help", "help"), ("quit", "quit")]), gap), Piece(" ")]
        wanted = key_hints(self.session, self.commands)
        while wanted and width_of(joined(wanted, gap) + right) + 3 > width:
            wanted.pop()
        return [spread([Piece(" "), *joined(wanted, gap)], right, width)]


class Buttons(LineWidget):
    def __init__(self, *buttons: Line) -> None:
        super().__init__()
        self._buttons = buttons

    def paint(self, width: int, height: int) -> list[Line]:
        return [joined(self._buttons, Piece("    "))]
