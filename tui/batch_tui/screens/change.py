"""This module holds the dialog that edits jobs, or retries them with a change."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Input, Label, Static

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Action
from batch_backend.model.steering import EDIT_FIELDS, LOG_FIELDS, RETRY_FIELDS, JobChange
from batch_backend.model.text import inert, one_line
from batch_backend.model.units import (
    MIB,
    format_duration,
    format_number,
    format_size,
    parse_amount,
    parse_duration,
    plural,
)
from batch_backend.model.usage import Suggestion
from batch_backend.model.views import ActionResult, JobDetail
from batch_backend.options import submissions
from batch_backend.options.values import integer_parser, parse_assignment, parse_integer
from batch_tui import formatting, summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.form import FormDialog, button
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.fields import text_field
from batch_tui.widgets.lines import MUTED


class _Field(NamedTuple):
    """A `_Field` is the dialog's row for one field of `JobChange`."""

    label: str
    parse: Callable[[str], Any]
    write: Callable[[Any], str]
    present: Callable[[JobDetail], Any] | None = None
    """This returns the job's value now, or None if it has none. It is absent if that cannot be shown."""
    remark: str = ""


def _write_seconds(seconds: float) -> str:
    """Write a duration in its short form, unless that would round it."""
    short = format_duration(seconds)
    return short if parse_duration(short) == seconds else f"{format_number(seconds)}s"


def _write_mib(mib: float) -> str:
    short = format_size(mib * MIB)
    return short if parse_amount(MEMORY, short) == mib else f"{format_number(mib)}M"


def _parse_variables(text: str) -> dict[str, str]:
    """Read words such as `NAME=VALUE`, which are quoted as in a shell."""
    return {name: value for word in shlex.split(text) for name, value in parse_assignment(word).items()}


_FIELDS = {
    "parallelism": _Field(
        label="At a time",
        parse=integer_parser(0),
        write=str,
        present=lambda job: job.spec.parallelism,
        remark="0 for all that fit",
    ),
    "priority": _Field(
        label="Priority",
        parse=parse_integer,
        write=str,
        present=lambda job: job.priority,
        remark="higher starts first",
    ),
    "timeout": _Field(
        label="Time limit",
        parse=parse_duration,
        write=_write_seconds,
        present=lambda job: job.time_limit or job.spec.timeout,
        remark="0 for none; of running tasks too",
    ),
    "memory_mib": _Field(
        label="Memory",
        parse=lambda text: parse_amount(MEMORY, text),
        write=_write_mib,
        present=lambda job: job.needs.get(MEMORY),
        remark="for each task that starts later",
    ),
    "cpus": _Field(
        label="CPUs",
        parse=lambda text: parse_amount(CPUS, text),
        write=format_number,
        present=lambda job: job.needs.get(CPUS),
        remark="for each task that starts later",
    ),
    "variables": _Field(
        label="Variables", parse=_parse_variables, write=str, remark="NAME=VALUE, with spaces between"
    ),
    "retries": _Field(
        label="Retries", parse=integer_parser(0), write=str, present=lambda job: job.spec.retries
    ),
    "name": _Field(label="Name", parse=str, write=str, present=lambda job: job.name),
    "log": _Field(label="Log", parse=str, write=str, remark="if not found; as in sbatch -o"),
    "error_log": _Field(label="Error log", parse=str, write=str, remark="as in sbatch -e"),
}


class ChangeDialog(FormDialog[bool]):
    """This dialog takes a `JobChange` for an edit or a retry, and says as it is typed what that would do.

    `job` is the one job of the `targets`, or None if they name several. A `suggestion` is filled in.
    So is a `command_draft`, for a retry that needs the job's sbatch command.
    It closes with True if it has done anything.
    """

    def __init__(
        self,
        session: Session,
        action: Action,
        targets: Sequence[str],
        job: JobDetail | None,
        suggestion: Suggestion | None = None,
        command_draft: str = "",
    ) -> None:
        super().__init__(session)
        self._action = action
        self._targets = targets
        self._job = job
        self._suggestion = suggestion
        suggested = suggestion.change.stated if suggestion else {}
        self._inputs: dict[str, Input] = {}
        is_sbatch = bool(job and job.spec.native) and session.engine_kind == "slurm"
        self._command = None
        if is_sbatch and action == Action.RETRY:
            self._command = text_field(command_draft, placeholder="as it was submitted", name="command")
        for name, field in _FIELDS.items():
            if name in LOG_FIELDS and not is_sbatch:
                continue
            if name in (EDIT_FIELDS if action == Action.EDIT else RETRY_FIELDS):
                text = field.write(suggested[name]) if name in suggested else ""
                self._inputs[name] = text_field(text, placeholder=self._placeholder(field), name=name)
        self._outcome = Static(id="outcome")
        self._sending = False
        self._preview = Loader(self, self._load_preview, min_pause=0.15)

    def _placeholder(self, field: _Field) -> str:
        if not self._job or not field.present:
            return "as it is"
        value = field.present(self._job)
        return "not set" if value is None else one_line(f"now {field.write(value)}")

    def _title(self) -> str:
        subject = formatting.job_label(self._job) if self._job else plural(len(self._targets), "job")
        if "." in self._targets[0]:
            subject = f"tasks of {subject}"
        return f"{self._action.capitalize()} {subject} on {self.session.engine_label}"

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog", id="change") as frame:
            frame.set_class(self._command is not None, "with-command")
            frame.border_title = Content(one_line(self._title()))
            if self._suggestion:
                yield Static(Text(one_line(self._suggestion.text)), id="advice")
            if self._command:
                yield Horizontal(Label("Command"), self._command)
            for name, widget in self._inputs.items():
                yield Horizontal(
                    Label(_FIELDS[name].label), widget, Static(_FIELDS[name].remark, classes="remark")
                )
            yield self._outcome
            yield Buttons(
                button("Enter", "apply" if self._action == Action.EDIT else "retry", "send"),
                button("Tab", "next"),
                button("Esc", "close", "back"),
            )

    def on_mount(self) -> None:
        inputs = list(self._inputs.values())
        first = next((widget for widget in [self._command, *inputs] if widget and widget.value), inputs[0])
        self.set_focus(first)
        first.action_end()
        self._preview.now()

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._preview.soon()

    def _change(self) -> JobChange:
        """Return what is typed, or raise `BadInput` after marking the field that is at fault."""
        values = {}
        for widget in self._inputs.values():
            widget.remove_class("wrong")
        for name, widget in self._inputs.items():
            if text := widget.value.strip():
                try:
                    values[name] = _FIELDS[name].parse(text)
                except ValueError as error:
                    widget.add_class("wrong")
                    raise BadInput(f"{_FIELDS[name].label}: {error}.") from None
        return submissions.validated(lambda: JobChange(**values))

    def _command_words(self) -> list[str]:
        try:
            return shlex.split(self._command.value) if self._command else []
        except ValueError as error:
            raise BadInput(f"Command: {str(error).lower()}.") from None

    async def _ask(self, change: JobChange, *, preview: bool) -> list[ActionResult]:
        """Return the results of the action, or raise `BatchError` if it applies to nothing."""
        stated = change if change.stated else None
        command = self._command_words()
        results = await off_thread(
            lambda: self.session.live_client().act(
                self._action, *self._targets, change=stated, command=command, preview=preview
            )
        )
        if not any(result.applied for result in results):
            raise BatchError(summaries.of_results(self._action, results))
        return results

    def _show_error(self, error: BatchError) -> None:
        self._outcome.update(Text.assemble(("✗ ", "red"), inert(str(error))))

    async def _load_preview(self) -> None:
        try:
            change = self._change()
            if self._action == Action.EDIT and not change.stated:
                self._outcome.update(Text("What you leave empty stays as it is.", MUTED))
                return
            results = await self._ask(change, preview=True)
        except BatchError as error:
            self._show_error(error)
        else:
            self._outcome.update(Text.assemble(("● ", "green"), self._forecast(results)))

    def _forecast(self, results: list[ActionResult]) -> str:
        affected = [result for result in results if result.applied]
        if self._action == Action.RETRY:
            text = f"Reruns {plural(sum(result.tasks for result in affected), 'task')}."
            text += " A change holds for the whole job."
        else:
            text = (
                f"Changes {plural(len(affected), 'job')}." if len(results) > 1 else "Enter makes this change."
            )
        if unaffected := [result for result in results if not result.applied]:
            text += f" {summaries.of_results(self._action, unaffected)}."
        caveat = affected[0].caveat
        return inert(f"{text} {caveat[:1].upper()}{caveat[1:]}")

    async def do_send(self) -> None:
        if self._sending:
            return
        self._sending = True
        try:
            results = await self._ask(self._change(), preview=False)
        except BatchError as error:
            await self._preview.done()  # or the preview would overwrite the error
            if self.is_current:
                self._show_error(error)
        else:
            self.toast(summaries.of_results(self._action, results))
            self.dismiss(True)
        finally:
            self._sending = False
