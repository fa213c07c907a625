"""This module holds the rows around the panes: the header, gauges, alert, why line, key bar and buttons."""

from collections.abc import Mapping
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
from batch_tui.summaries import Summary
from batch_tui.widgets.inputs import Shortener, fit_params
from batch_tui.widgets.line_widget import LineWidget
from batch_tui.widgets.lines import ACCENT, KEY, MUTED, Line, Piece, joined, restyled, spread, width_of

HEADER_COUNTS = [
    [State.RUNNING, State.SCHEDULED, State.CANCELLING],
    [State.QUEUED],
    [State.HELD],
    [State.FAILED],
]
"""The header counts the jobs in each of these groups, under the name of its first state."""

_GAUGE_SIZES = ((12, True), (8, True), (12, False), (8, False), (5, False), (0, False))
"""These are tried in turn: the width of a gauge's bar, and whether it counts the jobs that wait."""
_NARROW_GAUGE = 5


class Bar(LineWidget):
    """A `Bar` is a strip across the screen, with no frame, that draws from the session."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session


class Header(Bar):
    """The `Header` names the engine, counts its jobs, and says whether the screen is live."""

    def paint(self, width: int, height: int) -> list[Line]:
        engine = Piece(one_line(self.session.engine_label), click="engine")
        left = [Piece(" batch-tui  ", f"bold {ACCENT}"), engine]
        if self.session.read_only:
            left.append(Piece("  read-only", "yellow"))
        overview = self.session.overview
        if overview and overview.paused:
            left += [
                Piece("  "),
                Piece(f" {formatting.PAUSED.glyph} PAUSED ", "bold reverse yellow", "pause_all"),
            ]
        right = self._connection_status()
        longest_first = [
            self._counts(with_words=True) + self._flags(with_words=True),
            self._counts(with_words=False) + self._flags(with_words=True),
            self._counts(with_words=False) + self._flags(with_words=False),
        ]
        fitting = (line for line in longest_first if width_of(left + line + right) < width)
        return [spread(left + next(fitting, longest_first[-1]), right, width)]

    def _flags(self, *, with_words: bool) -> Line:
        flags = self.session.overview.flags if self.session.overview else {}
        if not any(flags.values()):
            return []
        glyph, colour = formatting.FLAGGED
        text = ", ".join(formatting.flag_counts(flags)) if with_words else f"{sum(flags.values()):,}"
        return [Piece(f"   {glyph} ", f"bold {colour}", "problems"), Piece(text, click="problems")]

    def _counts(self, *, with_words: bool) -> Line:
        counts = self.session.job_counts
        line: Line = []
        for states in HEADER_COUNTS:
            if count := sum(counts.get(state, 0) for state in states):
                glyph, colour = formatting.STATES[states[0]]
                text = f"{count:,} {states[0].lower()}" if with_words else f"{count:,}"
                line += [Piece(f"   {glyph} ", colour), Piece(text)]
        return line

    def _connection_status(self) -> Line:
        if staleness := self.session.staleness:
            age = max(0, int((datetime.now(UTC) - staleness.since).total_seconds()))
            return [Piece(f"stale {format_duration(age)} ", "bold red")]
        if not self.session.overview:
            return [Piece("connecting ", MUTED)]
        return [Piece("live", "green"), Piece(f" · {datetime.now():%H:%M} ", MUTED)]


def is_waited_for(quota: Quota) -> bool:
    """Return whether the quota holds up a job. It does not if the job only reserves it, short of another."""
    return bool(_held_up(quota))


def _held_up(quota: Quota) -> int:
    return sum(bool(waiter.short) or not waiter.reserved for waiter in quota.waiters)


def _gauge_bar(quota: Quota, limit: float, cells: int) -> Line:
    """Return a bar that is solid for what is used, and hollow for what is reserved but idle."""

    def cells_of(amount: float) -> int:
        return round(cells * min(1, amount / limit)) if limit else 0

    reserved = max(1, cells_of(quota.usage)) if quota.usage > 0 else 0
    used = reserved if quota.measured is None else cells_of(quota.measured)
    colour = "yellow" if is_waited_for(quota) else ACCENT
    return [
        Piece("■" * min(used, reserved), colour),
        Piece("■" * (used - reserved), "magenta"),
        Piece("□" * (reserved - used), colour),
        Piece("·" * (cells - max(used, reserved)) + " ", MUTED),
    ]


def _gauge(quota: Quota, cells: int, *, counts_waiters: bool) -> Line:
    """Return a quota's gauge, with a bar that is `cells` wide."""
    usage = format_amount(quota.name, quota.usage)
    line = [Piece(f"{short_name(quota.name)} ", MUTED)]
    if quota.limit is None:
        line.append(Piece(usage))
    else:
        if cells:
            line += _gauge_bar(quota, quota.limit, cells)
        limit = format_amount(quota.name, quota.limit)
        if limit[-1].isalpha():
            usage = usage.removesuffix(limit[-1])  # a unit that both have is written once: 96/128G
        line.append(Piece(f"{usage}/{limit}"))
    if quota.measured is not None and (quota.measured or quota.usage):
        measured = format_amount(quota.name, round(quota.measured, 1))
        line += [Piece(" used ", MUTED), Piece(measured)]
    if held_up := _held_up(quota):
        count = f"{held_up}+" if quota.more_waiters else held_up
        line.append(Piece(f" ! {count} waiting" if counts_waiters else " !", "bold yellow"))
    return [piece._replace(click=f"quotas {quota.name}") for piece in line]


class Gauges(Bar):
    """The `Gauges` show how much of each quota is reserved and, if that is measured, how much is used.

    When room is short the bars shrink, and then whole quotas are left out.
    """

    def paint(self, width: int, height: int) -> list[Line]:
        known = self.session.overview.quotas if self.session.overview else []
        quotas = [quota for quota in known if quota.limit or quota.usage or quota.waiters]
        left_out = 0
        while True:
            for cells, counts_waiters in _GAUGE_SIZES:
                gauges = [_gauge(quota, cells, counts_waiters=counts_waiters) for quota in quotas]
                if left_out:
                    gauges.append([Piece(f"+{left_out}", MUTED, "quotas")])
                gap = Piece("    " if cells > _NARROW_GAUGE else "  ")
                line = [Piece(" "), *joined(gauges, gap)]
                if width_of(line) <= width or not quotas:
                    return [restyled(line, "dim") if self.session.staleness else line]
            # Drop from the right, but keep longest those that a job waits for, and next the CPUs.
            quotas.remove(min(reversed(quotas), key=lambda quota: (is_waited_for(quota), quota.name == CPUS)))
            left_out += 1


def _hanging(head: Line, text: Piece, width: int, max_rows: int) -> list[Line]:
    """Return the text wrapped to the right of `head`, or no rows if it is empty."""
    indent = width_of(head)
    words = one_line(" ".join(text.text.split()))
    rows = wrap(words, max(20, width - indent - 1), max_lines=max_rows, placeholder="…")
    return [
        [*([Piece(" " * indent)] if number else head), text._replace(text=row)]
        for number, row in enumerate(rows)
    ]


def advice_rows(session: Session, text: str, width: int, max_rows: int) -> list[Line]:
    """Return a piece of advice, after the key that applies it."""
    hint = joined(key_hints(session, {"advice": "apply:"}), Piece(""))
    return _hanging([Piece(" "), *hint, Piece(" ")], Piece(text, "yellow", "advice"), width, max_rows)


class Notice(Bar):
    """A `Notice` is a bar that takes as many rows as it has to show, which may be none."""

    def rows(self, width: int) -> list[Line]:
        raise NotImplementedError

    def repaint(self) -> None:
        rows = self.rows(self.screen.size.width)
        self.display = bool(rows)
        self.styles.height = len(rows)
        super().repaint()

    def paint(self, width: int, height: int) -> list[Line]:
        return self.rows(width)


class Alert(Notice):
    """The `Alert` is shown while the rows are stale, nothing at all can start, or the settings are wrong."""

    def rows(self, width: int) -> list[Line]:
        session = self.session
        overview = session.overview
        texts = []
        if session.staleness:
            texts.append(session.staleness.text)
        elif overview and overview.paused:
            key = session.keymap.key("pause_all")
            texts.append(f"Everything is paused, also jobs that are submitted meanwhile. {key} resumes.")
        elif overview and overview.alert:
            texts.append(overview.alert)
        if error := session.settings_error or (overview and overview.settings_error):
            texts.append(f"The last good settings stay in force: {error}")
        rows = []
        for text in texts:
            rows += _hanging([Piece(" ! ", "bold red")], Piece(text[:1].upper() + text[1:], "red"), width, 3)
        return rows


class Welcome(Notice):
    """The `Welcome` says for a while what ended since the last visit, and what needs the user."""

    text = ""

    def show(self, text: str) -> None:
        self.text = text
        self.repaint()

    def hide(self) -> None:
        self.show("")

    def rows(self, width: int) -> list[Line]:
        return _hanging([Piece(" » ", f"bold {ACCENT}")], Piece(self.text, "bold", "problems"), width, 2)


class WhyLine(Bar):
    """The `WhyLine` says why the selected job or task is in its state."""

    _summary: Summary | None = None
    _params: Mapping[str, str] | None = None
    _known: Mapping[str, Shortener] | None = None
    advice = ""
    """This is advice about the selected job. It is shown only if the summary leaves a row free."""

    def show(
        self,
        summary: Summary | None,
        params: Mapping[str, str] | None = None,
        known: Mapping[str, Shortener] | None = None,
    ) -> None:
        """Show a summary and, for a task, its parameters. `known` are those of the tasks around it."""
        self._summary = summary
        self._params = params
        self._known = known
        self.repaint()

    def paint(self, width: int, height: int) -> list[Line]:
        if not self._summary:
            return []
        symbol, subject, text = self._summary
        if self._params:
            subject += f" {fit_params(self._params, width // 2, self._known)}"
        head = [Piece(f" {symbol.glyph} ", symbol.colour), Piece(f"{subject}  ", "bold")]
        indent = " " * (width_of(head) - 3)  # keeps room for the subject while the text is wrapped
        text_width = max(width - 4, len(indent) + 10)
        rows = wrap(text, text_width, initial_indent=indent, max_lines=height, placeholder="…") or [""]
        lines = [[*head, Piece(rows[0].removeprefix(indent))]]
        lines += [[Piece(f"   {row}")] for row in rows[1:]]

        # The hint goes at the end of the last line, or else on a line of its own, if there is room.
        key = self.session.keymap.key("details")
        hint = [Piece(key, KEY, "details"), Piece(" details ", MUTED, "details")]
        if self.advice and len(lines) < height:
            fitted = spread(lines[0], hint, width)
            return [fitted, *advice_rows(self.session, self.advice, width, height - len(lines))]
        if width_of(lines[-1] + hint) + 2 <= width:
            lines[-1] = spread(lines[-1], hint, width)
        elif len(lines) < height and width_of(hint) + 2 <= width:
            lines.append(spread([], hint, width))
        return lines


def key_hints(session: Session, labels: Mapping[str, str]) -> list[Line]:
    """Return the key and the label of each command, given the labels by command name.

    One that the engine lacks is left out, and any other that cannot be used is dimmed. Its key says why.
    """
    hints = []
    for name, label in labels.items():
        if session.why_impossible(COMMANDS[name]):
            continue
        dimmed = f"{MUTED} dim" if session.why_unavailable(COMMANDS[name]) else ""
        hints.append([Piece(session.keymap.key(name), dimmed or KEY, name), Piece(f" {label}", dimmed, name)])
    return hints


class KeyBar(Bar):
    """The `KeyBar` is the bottom row, which shows as many keys as fit."""

    labels: Mapping[str, str] = {}
    """These are the labels by command name, the most useful first."""
    last_labels: Mapping[str, str] = {"help": "help", "quit": "quit"}
    """These are at the right end, and are always shown."""

    def paint(self, width: int, height: int) -> list[Line]:
        gap = Piece("   " if width >= 100 else "  ")
        right = [*joined(key_hints(self.session, self.last_labels), gap), Piece(" ")]
        hints = key_hints(self.session, self.labels)
        while hints and width_of(joined(hints, gap) + right) + 3 > width:
            hints.pop()
        return [spread([Piece(" "), *joined(hints, gap)], right, width)]


class Buttons(LineWidget):
    """The `Buttons` are the bottom row of a dialog."""

    def __init__(self, *buttons: Line) -> None:
        super().__init__()
        self._buttons = buttons

    def paint(self, width: int, height: int) -> list[Line]:
        return [joined(self._buttons, Piece("    "))]
