"""This module holds the submit dialog, whose fields come from `options.table.JOB_OPTIONS`."""

import asyncio
import os
from collections.abc import Iterable
from functools import lru_cache, partial

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from batch_backend.model.errors import BatchError
from batch_backend.model.spec import Submission
from batch_backend.model.states import Verdict
from batch_backend.model.text import inert, one_line
from batch_backend.model.units import plural
from batch_backend.model.views import DryRun, JobDetail, Submitted
from batch_backend.options import drafts
from batch_backend.options.sources import SourceReader
from batch_backend.options.table import JobOption
from batch_tui import formatting
from batch_tui.background import Loader, off_thread
from batch_tui.job_form import COMMAND, FIELDS, SWITCHES, BadField, JobForm, ReadSource, texts_for_copy
from batch_tui.screens.form import FormDialog, button
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.fields import PathSuggester, Switch, complete_path, text_field
from batch_tui.widgets.lines import MUTED

_SWITCHES_PER_ROW = 3
_ROWS_BESIDE_OPTIONS = 15
_SOURCES_REMEMBERED = 8
_CLUSTER_FIELDS = {"pack", "site"}
_SET_BY_NATIVE_FILES = {"parallel", "cpus", "memory", "gpus", "timeout"}
_PATIENCE = 0.5
"""A preview that takes longer than this many seconds says so, and is given up if the form has changed."""


def _in_rows(options: Iterable[JobOption], per_row: int | None = None) -> list[list[JobOption]]:
    """Split the options into rows, in their order. Without `per_row`, each says how many share its row."""
    rows: list[list[JobOption]] = []
    for option in options:
        if not rows or len(rows[-1]) == (per_row or option.per_row) or rows[-1][0].per_row != option.per_row:
            rows.append([])
        rows[-1].append(option)
    return rows


def _forecast_text(forecast: DryRun, width: int) -> Text:
    """Return the verdict, the notes and the first commands. Those come last, as they may not all fit."""
    if forecast.verdict == Verdict.CANNOT_RUN:
        text = Text.assemble(("✗ Cannot run: ", "red"), " ".join(forecast.problems))
    elif forecast.why:
        count = f"{plural(forecast.task_count, 'task')}. " if forecast.task_count > 1 else ""
        text = Text.assemble(("○ Would wait. ", "yellow"), count, forecast.why.text)
    else:
        needs = f", each with {formatting.amounts(forecast.needs)}" if forecast.needs else ""
        text = Text.assemble(("● Starts now: ", "green"), f"{plural(forecast.task_count, 'task')}{needs}.")
    text.append("".join(f" {note}" for note in forecast.notes), MUTED)
    for index, command in enumerate(forecast.commands):
        line = Text.assemble((f"{index:>3}  ", MUTED), command)
        line.truncate(width, overflow="ellipsis")
        text.append("\n").append(line)
    return text


class SubmitDialog(FormDialog[Submitted]):
    """This dialog submits a job, or a copy of `original`. It shows a dry run while the job is typed."""

    def __init__(self, session: Session, original: JobDetail | None = None) -> None:
        super().__init__(session)
        self._original = original
        self._sending = False
        here = formatting.short_path(drafts.working_folder())
        texts = {"folder": here} if here.isprintable() else {}
        if original:
            texts = texts_for_copy(original.spec, has_items=original.has_items)
        self._fields: dict[str, Input] = {}
        for name, option in FIELDS.items():
            field = text_field(texts.get(name, ""), placeholder=option.placeholder, name=name)
            if option.completes == "path":
                field.suggester = PathSuggester(partial(self._base_folder, name))
            self._fields[name] = field
        if original and original.param_names:
            kept = f"as in job {original.id} unless you give others: {', '.join(original.param_names)}"
            self._fields["param"].placeholder = one_line(kept)
        if original and original.spec.native:
            for name in FIELDS.keys() - {COMMAND.name}:
                if not FIELDS[name].for_files:
                    self._fields[name].placeholder = "as in its file" if name in _SET_BY_NATIVE_FILES else ""
        self._switches: dict[str, Switch] = {}
        for name, option in SWITCHES.items():
            is_on = bool(original and option.field and getattr(original.spec, option.field))
            self._switches[name] = Switch(name, option.label, is_on)
        self._options = VerticalScroll(can_focus=False)
        self._how = Static(id="how")
        self._outcome = Static(id="outcome")
        self._equivalent = Static(id="equivalent")
        self._edits = 0
        # A large glob or table is not read again for each key. Submitting reads it afresh.
        self._read_for_preview = lru_cache(_SOURCES_REMEMBERED)(SourceReader.read)
        self._preview = Loader(self, self._load_preview, min_pause=0.15)

    def _base_folder(self, name: str) -> str:
        """Return the folder from which a relative path in this field starts."""
        if name == "folder":
            return os.curdir
        folder = self._fields["folder"].value
        return os.curdir if drafts.task_folder(folder) else os.path.expanduser(folder or os.curdir)

    def _field_row(self, options: list[JobOption]) -> Horizontal:
        widgets: list[Widget] = []
        for option in options:
            widgets += [Label(option.label, classes="" if widgets else "first"), self._fields[option.name]]
        row = Horizontal(*widgets)
        if all(option.name in _CLUSTER_FIELDS for option in options):
            row.display = self.session.on_cluster
        return row

    def compose(self) -> ComposeResult:
        what = f"a copy of {self._original.id} {self._original.name} " if self._original else ""
        command_row, *other_rows = _in_rows(FIELDS.values())
        with Vertical(classes="dialog", id="submit") as frame:
            frame.border_title = Content(one_line(f"Submit {what}to {self.session.engine_label}"))
            yield self._field_row(command_row)
            yield self._how
            with self._options:
                for row in other_rows:
                    yield self._field_row(row)
                for row in _in_rows(SWITCHES.values(), _SWITCHES_PER_ROW):
                    yield Horizontal(Label(classes="first"), *(self._switches[option.name] for option in row))
            yield self._outcome
            yield self._equivalent
            yield Buttons(
                button("Enter", "submit", "send"),
                button("Tab", "complete, next"),
                button("^Y", "copy command", "copy"),
                button("Esc", "close", "back"),
            )

    def on_mount(self) -> None:
        self.set_focus(self._fields["command"])
        self._fields["command"].action_end()
        self._preview.now()

    def on_resize(self, event: events.Resize) -> None:
        """On a low screen the options scroll, so that the command and the preview stay in view."""
        self._options.styles.max_height = max(3, event.size.height - _ROWS_BESIDE_OPTIONS)

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._edits += 1
        self._preview.soon()

    def on_switch_changed(self) -> None:
        self._preview.soon()

    def _form(self) -> JobForm:
        texts = {name: field.value for name, field in self._fields.items()}
        switches = {name: switch.value for name, switch in self._switches.items()}
        return JobForm(texts, switches, self._original)

    def _submission(self, form: JobForm, read: ReadSource = SourceReader.read) -> Submission:
        """Return the form's submission for this session's engine. This blocks."""
        return form.submission(self.session.live_client().kind(), read)

    def _show_error(self, error: BatchError | None) -> None:
        """Show the error and mark the field that is at fault. None takes the mark away."""
        for name, field in self._fields.items():
            field.set_class(isinstance(error, BadField) and error.name == name, "wrong")
        if error:
            self._outcome.update(Text.assemble(("✗ ", "red"), inert(str(error))))

    async def _load_preview(self) -> None:
        session = self.session
        try:
            form = self._form()
            for name, widget in (self._fields | self._switches).items():
                widget.disabled = not form.uses(name)
            inherits = not session.overview or session.overview.engine.inherits
            self._how.update(Text(one_line(form.how_it_runs(inherits=inherits))))
            self._show_error(None)
            if form.is_blank:
                self._equivalent.update("")
                self._outcome.update("")
                return
            self._equivalent.update(Text(one_line(f"$ {form.shell_equivalent(session.client.engine)}")))
            if forecast := await self._forecast(form):
                self._outcome.update(_forecast_text(forecast, self._outcome.size.width))
        except BatchError as error:
            self._show_error(error)

    async def _forecast(self, form: JobForm) -> DryRun | None:
        """Return the form's dry run, or None if that is slow and the form has changed meanwhile.

        A half-typed glob such as `/**` may take minutes, and must not hold up the preview of the whole one.
        """
        edits = self._edits

        def dry_run() -> DryRun:
            return self.session.live_client().dry_run(self._submission(form, self._read_for_preview))

        reply = asyncio.ensure_future(off_thread(dry_run))
        try:
            while True:
                await asyncio.wait([reply], timeout=_PATIENCE)
                if reply.done():
                    return reply.result()
                self._outcome.update(Text("Counting the tasks…", MUTED))
                if self._edits != edits:
                    return None
        finally:
            reply.cancel()

    def do_complete_or_next(self) -> None:
        """Complete the path at the end of the field if that adds anything, or else go to the next field."""
        field = self.focused
        if isinstance(field, Input) and field.id and field.suggester and field.cursor_at_end:
            completed = complete_path(field.value, self._base_folder(field.id))
            if completed:
                field.value = completed
                field.action_end()
                return
        self.focus_next()

    async def do_send(self) -> None:
        if self._sending:
            return
        self._sending = True
        try:
            form = self._form()
            job = await off_thread(lambda: self.session.live_client().submit(self._submission(form)))
        except BatchError as error:
            await self._preview.done()  # or the preview would overwrite the error
            self._show_error(error)
        else:
            if self.is_current:
                self.dismiss(job)
        finally:
            self._sending = False

    def do_copy(self) -> None:
        try:
            self.app.copy_to_clipboard(self._form().shell_equivalent(self.session.client.engine))
        except BatchError as error:
            self._show_error(error)
        else:
            self.toast("Copied the command.")
