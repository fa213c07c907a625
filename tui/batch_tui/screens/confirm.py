"""Saying exactly what an action will hit, and doing it on a yes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_duration, plural
from batch_backend.model.views import ActionResult
from batch_tui import formatting, summaries
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen, Dialog
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.lines import KEY, Piece

_NAMED = 12


async def act(
    screen: CommandScreen[Any],
    action: Action,
    targets: Sequence[str],
    *,
    hidden: int = 0,
    unit: str = "task",
    then: Callable[[], None] = lambda: None,
) -> None:
    """Ask first, except to hold one thing, which is harmless. `hidden` marks are out of sight."""
    session = screen.session

    async def go_ahead() -> None:
        results = await off_thread(lambda: session.live_client().act(action, *targets))
        screen.toast(summaries.outcome(action, results), bad=not any(it.applied for it in results))
        then()

    async def answered(yes: bool | None) -> None:
        if yes:
            await screen.perform(go_ahead)

    if action == Action.HOLD and len(targets) == 1:
        await go_ahead()
        return
    preview = await off_thread(lambda: session.live_client().act(action, *targets, preview=True))
    if not any(result.applied for result in preview):
        raise BatchError(summaries.outcome(action, preview))
    await screen.app.push_screen(Confirmation(session, action, preview, hidden, unit), answered)


def _label(result: ActionResult) -> str:
    return f"{clip(result.target, 120)} {result.name}".strip()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


class Confirmation(Dialog[bool]):
    def __init__(
        self, session: Session, action: Action, preview: list[ActionResult], hidden: int, unit: str
    ) -> None:
        super().__init__(session)
        self._action, self._preview, self._hidden, self._unit = action, preview, hidden, unit
        self._hit = [result for result in preview if result.applied]

    def _effects(self) -> Iterator[tuple[str, object]]:
        """A label with nothing after it is left out."""
        hit, overview, unit = self._hit, self.session.overview, self._unit
        stopped, tasks, kept = (sum(getattr(it, key) for it in hit) for key in ("stopped", "tasks", "kept"))
        dependents = _listed(list(dict.fromkeys(name for it in hit for name in it.dependents)))
        several = len(self._preview) > 1 or "." in hit[0].target
        yield "Hits", several and _listed(list(map(_label, hit)))
        yield "Hidden", self._hidden and f"{plural(self._hidden, 'marked row')} that the filter does not show"
        match self._action:
            case Action.CANCEL:
                grace = overview.engine.kill_grace if overview else 0
                how = f": TERM, then KILL after {format_duration(grace)}" if grace else ""
                yield "Stops", stopped and f"{plural(stopped, f'running {unit}')}{how}"
                yield "Drops", tasks and f"{plural(tasks, unit)} waiting to run"
                yield "Skips", dependents and f"{dependents}, which cannot run without it"
                yield "Keeps", f"{plural(kept, 'result')} and every log" if kept else "every log"
                yield "Frees", formatting.amounts(sum((Counter(it.frees) for it in hit), Counter()))
            case Action.RETRY:
                yield (
                    "Reruns",
                    f"{plural(tasks, unit)} that failed or {'was' if tasks == 1 else 'were'} cancelled",
                )
                yield "Revives", dependents and f"{dependents}, skipped because of it"
                yield "Keeps", "the logs of every earlier attempt"
            case Action.HOLD:
                yield "Holds", f"{plural(tasks, f'waiting {unit}')}; those that are running go on"
            case Action.RELEASE:
                yield (
                    "Releases",
                    f"{plural(tasks, f'held {unit}')}; any at its launch limit is launched once more",
                )
            case Action.DELETE:
                yield (
                    "Forgets",
                    f"{plural(len(hit), 'job')} of {plural(tasks, unit)}, and every log, for good",
                )
        yield "Note", hit[0].caveat
        if missed := [result for result in self._preview if not result.applied]:
            yield "Leaves", summaries.outcome(self._action, missed)

    def compose(self) -> ComposeResult:
        grid = Table.grid(padding=(0, 2))
        for label, text in self._effects():
            if text:
                grid.add_row(Text(label, "bold"), Text(str(text), overflow="fold"))
        first, one = self._hit[0], len(self._hit) == 1
        subject = f"{'tasks of ' * ('.' in first.target)}{first.job} {clip(first.name, 24)}"
        subject = subject if one else plural(len(self._hit), "job")
        with Vertical(classes="dialog") as frame:
            frame.border_title = Content(
                one_line(f"{self._action.capitalize()} {subject} on {self.session.engine_label}?")
            )
            yield VerticalScroll(Static(grid))
            danger = "bold red" if self._action in (Action.CANCEL, Action.DELETE) else KEY
            yield Buttons(
                [Piece("[ ", "", "back"), Piece("Enter", KEY, "back"), Piece(" leave it ]", "", "back")],
                [
                    Piece("y", danger, "confirm"),
                    Piece(f" {self._action} {'it' if one else 'them'}", "", "confirm"),
                ],
            )

    async def intercept_key(self, event: events.Key) -> bool:
        answers = {
            "y": "confirm",
            "Y": "confirm",
            "n": "back",
            "N": "back",
            "enter": "back",
            "escape": "back",
        }
        return await (
            self.run_command(answers[event.key]) if event.key in answers else super().intercept_key(event)
        )

    def do_confirm(self) -> None:
        self.dismiss(True)
