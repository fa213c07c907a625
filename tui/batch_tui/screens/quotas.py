"""Who holds a quota, who is reserving it, and who waits."""

from collections.abc import Sequence
from datetime import datetime

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.quotas import quota_name, short_name
from batch_backend.model.states import Action, State
from batch_backend.model.units import format_amount, format_number, parse_amount
from batch_backend.model.views import Quota
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.screens.base import Dialog
from batch_tui.screens.confirm import act
from batch_tui.session import Session
from batch_tui.widgets.bars import key_hints
from batch_tui.widgets.chooser import Choice, Chooser
from batch_tui.widgets.lines import MUTED, Line, Piece, cell, joined


def _row(who: str, amount: str, middle: str, last: str, state: State | None = None) -> Line:
    glyph, colour = formatting.STATES[state] if state else (" ", "")
    text = f"{cell(who, 24)} {cell(amount, 8, right=True)}  {cell(middle, 9, right=True)}   {last}"
    return [Piece(f"{glyph} ", colour), Piece(text, "" if state else MUTED)]


def _clock(time: datetime | None) -> str:
    return formatting.local_time(time) if time else "no estimate"


def _choices(quota: Quota) -> list[Choice]:
    def amount(number: float) -> str:
        return format_amount(quota.name, number)

    choices = [Choice([]), Choice(_row("HELD BY", "AMOUNT", "SINCE", "FREED BY"))]
    for holder in quota.holders:
        who = f"{holder.job} {holder.name}" + (f" ×{holder.tasks}" if holder.tasks > 1 else "")
        since = formatting.local_time(holder.since)[:10]
        row = _row(who, amount(holder.amount), since, _clock(holder.freed_by), State.RUNNING)
        choices.append(Choice(row, f"{holder.job} holds"))
    for waiter in quota.waiters:
        if waiter.reserved:
            row = _row(
                f"{waiter.job} {waiter.name}",
                amount(waiter.reserved),
                "",
                "reserved until it fits",
                State.QUEUED,
            )
            choices.append(Choice(row, f"{waiter.job} reserves"))
    if (unknown := round(quota.usage - sum(holder.amount for holder in quota.holders), 2)) > 0:
        choices.append(Choice(_row("no known holder", amount(unknown), "", "", State.UNKNOWN)))
    elif not quota.holders:
        choices.append(Choice([Piece("  nobody")]))
    choices += [Choice([]), Choice(_row("WAITING", "WANTS", "SHORT", "SHOULD START"))]
    for waiter in quota.waiters:
        start = "never: over the limit" if waiter.never_fits else _clock(waiter.expected_start)
        row = _row(
            f"{waiter.job} {waiter.name}", amount(waiter.wanted), amount(waiter.short), start, State.QUEUED
        )
        choices.append(Choice(row, f"{waiter.job} waits"))
    if quota.more_waiters or not quota.waiters:
        choices.append(Choice([Piece("  and more behind these" if quota.waiters else "  nobody")]))
    return [*choices, Choice([])]


class QuotasDialog(Dialog[str]):
    """Closes with a job to go to. It opens on the quota that `job`, or else anyone, is waiting for."""

    def __init__(self, session: Session, name: str | None, job: str | None) -> None:
        super().__init__(session)
        blocking = [it.name for it in self._quotas if any(waiter.job == job for waiter in it.waiters)]
        wanted = [it.name for it in self._quotas if it.waiters]
        self._chosen = name or next(iter(blocking + wanted), None)
        self._list = Chooser()
        self._field = Input(
            compact=True, select_on_focus=False, placeholder="NAME LIMIT, or NAME alone to unset"
        )
        self._prompt = Horizontal(Label("quota set"), self._field, id="prompt")

    @property
    def _quotas(self) -> list[Quota]:
        return self.session.overview.quotas if self.session.overview else []

    @property
    def _quota(self) -> Quota | None:
        return next((it for it in self._quotas if it.name == self._chosen), next(iter(self._quotas), None))

    def compose(self) -> ComposeResult:
        yield Vertical(self._list, self._prompt, id="quotas")

    def on_mount(self) -> None:
        self._field.cursor_blink = False
        self.reload()

    def handlers(self) -> Sequence[object]:
        return [self, self._list]

    def reload(self) -> None:
        pane, quota = self._list, self._quota
        keys = [("right", "quota"), ("open", "go to job"), ("cancel", "cancel"), ("set_limit", "set limit")]
        pane.title, pane.footer = (
            [pane.heading("Quotas")],
            joined(key_hints(self.session, keys), Piece(" · ", MUTED)),
        )
        if not quota:
            pane.set_choices([Choice([Piece("No quota is known.", MUTED)])])
            return
        at = self._quotas.index(quota)
        for it in self._quotas[max(0, at - 3) :][:6]:
            name = short_name(it.name) + "!" * bool(it.waiters)
            tab = Piece(f"[{name}]", "bold") if it is quota else Piece(name, MUTED, f"show {it.name}")
            pane.title += [Piece("  "), tab]
        limit = "no limit" if quota.limit is None else f"limit {format_number(quota.limit)}"
        source = " (what this machine has)" if quota.default and quota.limit is not None else ""
        facts = [
            Piece(f"  {quota.name}", "bold"),
            Piece(f"  {limit}{source}, usage {format_number(quota.usage)}"),
        ]
        pane.set_choices([Choice([]), Choice(facts), *_choices(quota)])

    def do_show(self, name: str) -> None:
        self._chosen = name
        self.reload()

    def do_right(self, by: int = 1) -> None:
        if self._quota:
            self.do_show(self._quotas[(self._quotas.index(self._quota) + by) % len(self._quotas)].name)

    def do_left(self) -> None:
        self.do_right(-1)

    do_next_pane, do_previous_pane = do_right, do_left

    @property
    def _job(self) -> str:
        if not self._list.key:
            raise BatchError("No job holds or waits for this quota.")
        return self._list.key.split()[0]

    def do_open(self) -> None:
        self.dismiss(self._job)

    async def do_cancel(self) -> None:
        await act(self, Action.CANCEL, [self._job])

    def do_quotas(self) -> None:
        self.do_back()

    def do_set_limit(self) -> None:
        self._field.value = f"{self._quota.name} " if self._quota else ""
        self._field.cursor_position = len(self._field.value)
        self._prompt.display = True
        self.set_focus(self._field)

    def do_back(self) -> None:
        if self._prompt.display:
            self._prompt.display = False
            self.set_focus(None)
        else:
            super().do_back()

    async def intercept_key(self, event: events.Key) -> bool:
        if not (self._prompt.display and event.key == "enter"):
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._field)
        await self.perform(self._apply_limit)
        return True

    async def _apply_limit(self) -> None:
        typed, _, amount = self._field.value.strip().partition(" ")
        try:
            name = quota_name(typed)
            limit = parse_amount(name, amount) if amount else None
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        await off_thread(lambda: self.session.live_client().set_limit(name, limit))
        self._chosen = name
        if self._prompt.display:
            self.do_back()
