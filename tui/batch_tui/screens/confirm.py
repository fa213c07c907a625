"""This module says exactly what an action will affect, and applies it if the user agrees."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, assert_never

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_duration, plural
from batch_backend.model.usage import Suggestion
from batch_backend.model.views import ActionResult
from batch_tui import formatting, summaries
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen, Dialog
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.inputs import fit_params, shorteners
from batch_tui.widgets.lines import KEY, Piece

_MAX_NAMES = 12
_MAX_EXAMPLES = 4
_EXAMPLE_WIDTH = 50
_HARMLESS = (Action.HOLD, Action.PAUSE, Action.RESUME)
_DESTRUCTIVE = (Action.CANCEL, Action.DELETE)
_COMMANDS_BY_KEY = {
    "y": "confirm",
    "Y": "confirm",
    "n": "back",
    "N": "back",
    "enter": "back",
    "escape": "back",
}


async def confirm_and_act(
    screen: CommandScreen[Any],
    action: Action,
    targets: Sequence[str],
    *,
    force: bool = False,
    hidden_marks: int = 0,
    unit: str = "task",
    on_done: Callable[[], None] | None = None,
    retry_with_more: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Ask for confirmation, apply the action, and show the outcome as a toast.

    Holding, pausing or resuming one target is harmless, so that is not asked about. `hidden_marks` counts
    the targets that the filter hides, and `unit` is "task" or "node". With `force`, a retry also runs what
    succeeded. The dialog offers `retry_with_more`, if that is given, as a third answer.
    """
    session = screen.session

    async def apply() -> None:
        results = await off_thread(lambda: session.live_client().act(action, *targets, force=force))
        applied = any(result.applied for result in results)
        screen.toast(summaries.of_results(action, results), bad_news=not applied)
        if on_done:
            on_done()

    async def on_answer(confirmed: bool | None) -> None:
        if confirmed:
            await screen.perform(apply)
        elif retry_with_more and dialog.wants_more:
            await screen.perform(retry_with_more)

    if action in _HARMLESS and len(targets) == 1:
        await apply()
        return
    preview = await off_thread(lambda: session.live_client().act(action, *targets, force=force, preview=True))
    if len(preview) == 1 and preview[0].command_draft and not force:
        await _ask_for_command(screen, preview[0], targets, on_done)
        return
    if not any(result.applied for result in preview):
        raise BatchError(_why_nothing_applies(session, action, preview, force=force))
    dialog = ConfirmDialog(
        session,
        action,
        preview,
        hidden_marks=hidden_marks,
        unit=unit,
        force=force,
        offers_more=bool(retry_with_more),
    )
    await screen.open_dialog(dialog, on_answer)


async def _ask_for_command(
    screen: CommandScreen[Any],
    refused: ActionResult,
    targets: Sequence[str],
    on_done: Callable[[], None] | None,
) -> None:
    """Open the dialog of a retry, with what is known of the job's command for the user to put right."""
    from batch_tui.screens.change import ChangeDialog

    def on_close(retried: bool | None) -> None:
        if retried and on_done:
            on_done()

    session = screen.session
    job = await off_thread(session.client.describe_job, refused.job or "")
    text = "Its sbatch command could not be recovered in full. Put it right, with its quotes."
    advice = Suggestion(text=text, change=JobChange())
    dialog = ChangeDialog(session, Action.RETRY, targets, job, advice, refused.command_draft or "")
    await screen.open_dialog(dialog, on_close)


def _why_nothing_applies(
    session: Session, action: Action, preview: list[ActionResult], *, force: bool
) -> str:
    text = summaries.of_results(action, preview)
    if action == Action.RETRY and not force:
        return f"{text.rstrip('.')}. {session.keymap.key('rerun')} runs again what succeeded."
    return text


def _first_few(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MAX_NAMES])
    return f"{text} and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else text


class ConfirmDialog(Dialog[bool]):
    """This dialog lists the effects of an action, from its preview. It closes with True for a yes."""

    def __init__(
        self,
        session: Session,
        action: Action,
        preview: list[ActionResult],
        *,
        hidden_marks: int,
        unit: str,
        force: bool = False,
        offers_more: bool = False,
    ) -> None:
        super().__init__(session)
        self._action = action
        self._affected = [result for result in preview if result.applied]
        self._unaffected = [result for result in preview if not result.applied]
        self._hidden_marks = hidden_marks
        self._unit = unit
        self._force = force
        self._offers_more = offers_more
        self.wants_more = False
        """The answer was to retry with more time or memory."""
        self._aims_at_tasks = "." in self._affected[0].target

    def _rows(self) -> Iterator[tuple[str, str]]:
        """Yield the label and the text of each row."""
        if len(self._affected) > 1 or self._unaffected or self._aims_at_tasks:
            yield self._targets()
        if examples := self._examples():
            yield "Inputs", examples
        if self._hidden_marks:
            yield "Hidden", f"{plural(self._hidden_marks, 'marked row')} that the filter does not show"
        yield from self._effects()
        if caveat := self._affected[0].caveat:
            yield "Note", caveat
        if self._unaffected:
            yield "Unchanged", summaries.of_results(self._action, self._unaffected)

    def _targets(self) -> tuple[str, str]:
        """Return the row that names the jobs, or the indexes of the tasks of the one job."""
        if self._aims_at_tasks:
            indexes = self._affected[0].target.partition(".")[2]
            return "Task" if indexes.isdigit() else "Tasks", clip(indexes.replace(",", ", "), 120)
        return "Jobs", _first_few([f"{result.name} ({result.target})" for result in self._affected])

    def _examples(self) -> str:
        """Return the parameters of the first few tasks that are affected, a line each."""
        examples = [params for result in self._affected for params in result.examples if params]
        known = shorteners(examples)
        lines = [fit_params(params, _EXAMPLE_WIDTH, known) for params in examples[:_MAX_EXAMPLES]]
        others = sum(result.tasks + result.stopped for result in self._affected) - len(lines)
        if lines and others > 0:
            lines.append(f"and {others:,} more")
        return "\n".join(lines)

    def _effects(self) -> Iterator[tuple[str, str]]:
        """Yield the rows that differ from action to action."""
        unit = self._unit
        tasks = sum(result.tasks for result in self._affected)
        dependents = list(dict.fromkeys(name for result in self._affected for name in result.dependents))
        match self._action:
            case Action.CANCEL:
                yield from self._effects_of_cancel(tasks, dependents)
            case Action.RETRY:
                verb = "was" if tasks == 1 else "were"
                if self._force:
                    yield (
                        "Reruns",
                        f"{plural(tasks, unit)}, even if {'it' if tasks == 1 else 'they'} succeeded",
                    )
                    yield "Risks", "earlier output files may be overwritten"
                else:
                    yield "Reruns", f"{plural(tasks, unit)} that failed or {verb} cancelled"
                if dependents:
                    yield "Revives", f"{_first_few(dependents)}, skipped because of it"
                yield "Keeps", "the logs of every earlier attempt"
            case Action.HOLD:
                yield "Holds", f"{plural(tasks, f'waiting {unit}')}; those that are running go on"
            case Action.RELEASE:
                held = plural(tasks, f"held {unit}")
                yield "Releases", f"{held}; one that reached its launch limit gets one more launch"
            case Action.DELETE:
                jobs = plural(len(self._affected), "job")
                yield "Deletes", f"{jobs} with {plural(tasks, unit)}, and every log, for good"
            case Action.EDIT:
                yield "Changes", plural(len(self._affected), "job")
            case Action.PAUSE:
                yield "Pauses", f"{plural(tasks, unit)}: those that run are frozen, and no more start"
                yield "Keeps", "their memory and GPUs; other jobs may use their CPUs"
            case Action.RESUME:
                yield "Resumes", plural(tasks, f"paused {unit}")
            case _:
                assert_never(self._action)

    def _effects_of_cancel(self, waiting: int, dependents: list[str]) -> Iterator[tuple[str, str]]:
        if stopped := sum(result.stopped for result in self._affected):
            grace = self.session.overview.engine.kill_grace if self.session.overview else 0
            how = f": TERM, then KILL after {format_duration(grace)}" if grace else ""
            yield "Stops", plural(stopped, f"running {self._unit}") + how
        if waiting:
            yield "Drops", f"{plural(waiting, self._unit)} waiting to run"
        if dependents:
            yield "Skips", f"{_first_few(dependents)}, which cannot run without it"
        kept = sum(result.kept for result in self._affected)
        yield "Keeps", f"{plural(kept, 'result')} and every log" if kept else "every log"
        if freed := sum((Counter(result.frees) for result in self._affected), Counter()):
            yield "Frees", formatting.amounts(freed)

    def _subject(self) -> str:
        if len(self._affected) > 1:
            return plural(len(self._affected), "job")
        job = f"{self._affected[0].job} {clip(self._affected[0].name, formatting.MAX_LABEL_NAME)}"
        if not self._aims_at_tasks:
            return job
        indexes = self._affected[0].target.partition(".")[2]
        return f"task {indexes} of {job}" if indexes.isdigit() else f"tasks of {job}"

    def compose(self) -> ComposeResult:
        grid = Table.grid(padding=(0, 2))
        for label, text in self._rows():
            grid.add_row(Text(label, "bold"), Text(text, overflow="fold"))
        verb = "rerun" if self._force else self._action
        question = f"{verb.capitalize()} {self._subject()} on {self.session.engine_label}?"
        yes_style = "bold red" if self._action in _DESTRUCTIVE or self._force else KEY
        yes_label = f" {verb} {'it' if len(self._affected) == 1 else 'them'}"
        more = [
            Piece(self.session.keymap.key("retry_with_more"), KEY, "retry_with_more"),
            Piece(" more time or memory", click="retry_with_more"),
        ]
        with Vertical(classes="dialog") as frame:
            frame.border_title = Content(one_line(question))
            yield VerticalScroll(Static(grid))
            yield Buttons(
                [Piece("[ ", click="back"), Piece("Enter", KEY, "back"), Piece(" leave it ]", click="back")],
                [Piece("y", yes_style, "confirm"), Piece(yes_label, click="confirm")],
                *([more] if self._offers_more else []),
            )

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key in _COMMANDS_BY_KEY:
            return await self.run_command(_COMMANDS_BY_KEY[event.key])
        return await super().intercept_key(event)

    def do_confirm(self) -> None:
        self.dismiss(True)

    def do_retry_with_more(self) -> None:
        if self._offers_more:
            self.wants_more = True
            self.dismiss(False)
