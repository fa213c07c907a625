"""This module holds the quotas dialog, which shows who holds a quota, who reserves it and who waits."""

from collections.abc import Iterator, Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Label

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.quotas import quota_name, short_name
from batch_backend.model.states import Action, State
from batch_backend.model.units import format_amount, format_number, parse_amount
from batch_backend.model.views import Quota
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.screens.base import Dialog
from batch_tui.screens.confirm import confirm_and_act
from batch_tui.session import Session
from batch_tui.widgets.bars import is_waited_for, key_hints
from batch_tui.widgets.chooser import BLANK, Choice, Chooser
from batch_tui.widgets.fields import text_field
from batch_tui.widgets.lines import DOT, MUTED, Line, Piece, cell, joined

_HINTS = {"right": "quota", "open": "go to job", "cancel": "cancel", "set_limit": "set limit"}
_MAX_TABS = 6
_NOBODY = Choice([Piece("  nobody")])

# A job can be in several rows, so the key of a row is the job's id, a space, and its part in the quota.


def _row(job: str, amount: str, third: str = "", fourth: str = "", *, state: State | None = None) -> Line:
    """Return a row of the four columns. With no `state` it is a row of column titles."""
    glyph, colour = formatting.STATES[state] if state else (" ", "")
    text = f"{cell(job, 24)} {cell(amount, 8, right=True)}  {cell(third, 9, right=True)}   {fourth}"
    return [Piece(f"{glyph} ", colour), Piece(text, "" if state else MUTED)]


def _limit_row(quota: Quota, engine_kind: str) -> Choice:
    limit = "no limit" if quota.limit is None else f"limit {format_number(quota.limit)}"
    if quota.default and quota.limit is not None:
        limit += " (what this machine has)" if engine_kind == "local" else " (what the cluster has)"
    amounts = f"  {limit}, usage {format_number(quota.usage)}"
    if quota.measured is not None:
        amounts += f", measured {format_number(round(quota.measured, 1))}"
    return Choice([Piece(f"  {quota.name}", "bold"), Piece(amounts)])


def _holder_rows(quota: Quota) -> Iterator[Choice]:
    yield Choice(_row("USED BY", "AMOUNT", "SINCE", "FREED BY"))
    for holder in quota.holders:
        job = f"{holder.job} {holder.name}" + (f" ×{holder.tasks}" if holder.tasks > 1 else "")
        amount = format_amount(quota.name, holder.amount)
        since = formatting.local_time(holder.since)[:10]  # the time if it is today, or else the date
        row = _row(job, amount, since, formatting.estimated_time(holder.freed_by), state=State.RUNNING)
        yield Choice(row, f"{holder.job} holds")
    for waiter in quota.waiters:
        if waiter.reserved:
            amount = format_amount(quota.name, waiter.reserved)
            row = _row(
                f"{waiter.job} {waiter.name}", amount, "", "reserved until it fits", state=State.QUEUED
            )
            yield Choice(row, f"{waiter.job} reserves")
    unexplained = round(quota.usage - sum(holder.amount for holder in quota.holders), 2)
    if unexplained > 0:
        yield Choice(_row("no known holder", format_amount(quota.name, unexplained), state=State.UNKNOWN))
    elif not quota.holders:
        yield _NOBODY


def _waiter_rows(quota: Quota) -> Iterator[Choice]:
    yield Choice(_row("WAITING", "WANTS", "SHORT", "SHOULD START"))
    for waiter in quota.waiters:
        wanted = format_amount(quota.name, waiter.wanted)
        short = format_amount(quota.name, waiter.short)
        start = formatting.estimated_time(waiter.expected_start)
        if waiter.never_fits:
            start = "never: over the limit"
        row = _row(f"{waiter.job} {waiter.name}", wanted, short, start, state=State.QUEUED)
        yield Choice(row, f"{waiter.job} waits")
    if not quota.waiters:
        yield _NOBODY
    elif quota.more_waiters:
        yield Choice([Piece("  and more behind these")])


class QuotasDialog(Dialog[str]):
    """This dialog shows one quota at a time, and can set its limit. It closes with the id of a job to go to.

    It opens on the quota `name`, or else on one that `job` waits for, or else on one that any job waits for.
    """

    def __init__(self, session: Session, name: str | None, job: str | None) -> None:
        super().__init__(session)
        self._chosen = name or self._most_relevant(job)
        self._chooser = Chooser("Quotas")
        self._field = text_field(placeholder="NAME LIMIT, or NAME alone to unset")
        self._prompt = Horizontal(Label("quota set"), self._field, id="prompt")

    def _most_relevant(self, job: str | None) -> str | None:
        waited_for = [quota for quota in self._quotas if is_waited_for(quota)]
        for quota in waited_for:
            if any(waiter.job == job for waiter in quota.waiters):
                return quota.name
        return waited_for[0].name if waited_for else None

    @property
    def _quotas(self) -> list[Quota]:
        return self.session.overview.quotas if self.session.overview else []

    @property
    def _quota(self) -> Quota | None:
        """Return the quota that is shown: the chosen one, or else the first."""
        first = self._quotas[0] if self._quotas else None
        return next((quota for quota in self._quotas if quota.name == self._chosen), first)

    def compose(self) -> ComposeResult:
        yield Vertical(self._chooser, self._prompt, id="quotas")

    def on_mount(self) -> None:
        self.reload()

    def handlers(self) -> Sequence[object]:
        return [self, self._chooser]

    def reload(self) -> None:
        chooser = self._chooser
        chooser.footer = joined(key_hints(self.session, _HINTS), DOT)
        quota = self._quota
        chooser.tabs = self._tabs(quota) if quota else []
        if quota:
            limit = _limit_row(quota, self.session.engine_kind)
            rows = [BLANK, limit, BLANK, *_holder_rows(quota), BLANK, *_waiter_rows(quota), BLANK]
            chooser.set_choices(rows)
        else:
            chooser.set_choices([Choice([Piece("No quota is known.", MUTED)])])

    def _tabs(self, shown: Quota) -> Line:
        first = max(0, self._quotas.index(shown) - _MAX_TABS // 2)
        line: Line = []
        for quota in self._quotas[first : first + _MAX_TABS]:
            name = short_name(quota.name) + ("!" if is_waited_for(quota) else "")
            tab = Piece(f"[{name}]", "bold") if quota is shown else Piece(name, MUTED, f"show {quota.name}")
            line += [Piece("  "), tab]
        return line

    def do_show(self, name: str) -> None:
        self._chosen = name
        self.reload()

    def _step_quota(self, step: int) -> None:
        if self._quota:
            self.do_show(self._quotas[(self._quotas.index(self._quota) + step) % len(self._quotas)].name)

    def do_right(self) -> None:
        self._step_quota(1)

    def do_left(self) -> None:
        self._step_quota(-1)

    do_next_pane = do_right
    do_previous_pane = do_left

    @property
    def _selected_job(self) -> str:
        if not self._chooser.key:
            raise BatchError("No job uses or waits for this quota.")
        return self._chooser.key.split()[0]

    def do_open(self) -> None:
        self.dismiss(self._selected_job)

    async def do_cancel(self) -> None:
        await confirm_and_act(self, Action.CANCEL, [self._selected_job])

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
        typed_name, _, amount = self._field.value.strip().partition(" ")
        try:
            name = quota_name(typed_name)
            limit = parse_amount(name, amount) if amount else None
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        await off_thread(lambda: self.session.live_client().set_limit(name, limit))
        self._chosen = name
        if self._prompt.display:
            self.do_back()
