"""The submit dialog. It says what would become of the job while it is being typed."""

import os
from collections.abc import Iterator

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from batch_backend.model.errors import BatchError
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import Verdict
from batch_backend.model.text import inert, one_line
from batch_backend.model.units import plural
from batch_backend.model.views import DryRun, JobDetail, Submitted
from batch_tui import drafts, formatting
from batch_tui.background import Loader, off_thread
from batch_tui.job_form import FIELDS, SWITCHES, BadField, JobForm, values_of
from batch_tui.screens.base import Dialog
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.fields import Paths, Switch, complete_path, text_field
from batch_tui.widgets.lines import KEY, MUTED, Piece

_ROWS = (
    ("name", "after", "priority"),
    ("tasks", "parallel", "each"),
    (CPUS, MEMORY, GPUS),
    ("retries", "unless_exit", "timeout"),
    ("needs",),
)
_WITH_PATHS = ("command", "folder", "each")
_BUTTONS = (
    ("Enter", "submit", "send"),
    ("Tab", "complete, next", ""),
    ("^Y", "copy command", "copy"),
    ("Esc", "close", "back"),
)


def _forecast(it: DryRun) -> Text:
    tasks = f"{plural(it.task_count, 'task')}" + (
        f", each with {formatting.amounts(it.needs)}" if it.needs else ""
    )
    if it.verdict == Verdict.CANNOT_RUN:
        text = Text.assemble(("✗ Cannot run: ", "red"), " ".join(it.problems))
    elif it.why:
        text = Text.assemble(("○ Would wait. ", "yellow"), it.why.text)
    else:
        text = Text.assemble(("● Starts now: ", "green"), f"{tasks}.")
    return text.append("".join(f" {note}" for note in it.notes), MUTED)


class SubmitDialog(Dialog[Submitted]):
    def __init__(self, session: Session, original: JobDetail | None = None) -> None:
        super().__init__(session)
        self._original, self._sending = original, False
        here = drafts.shortened(drafts.working_folder())
        values = values_of(original.spec) if original else {"folder": here * here.isprintable()}
        self._fields = {
            name: text_field(
                name,
                values.get(name, ""),
                FIELDS[name].if_empty,
                Paths(lambda name=name: self._base_of(name)) if name in _WITH_PATHS else None,  # type: ignore[misc]
            )
            for name in FIELDS
        }
        self._switches = {
            name: Switch(name, label, bool(original and getattr(original.spec, name, False)))
            for name, label in SWITCHES.items()
        }
        self._how, self._outcome, self._twin = Static(id="how"), Static(id="outcome"), Static(id="twin")
        self._preview = Loader(self, self._load_preview, rest=0.15)

    def _base_of(self, name: str) -> str:
        return (
            os.curdir if name == "folder" else os.path.expanduser(self._fields["folder"].value or os.curdir)
        )

    def _row(self, *names: str) -> Iterator[Widget]:
        for name in names:
            yield Label(FIELDS[name].label, classes="first" if name == names[0] else "")
            yield self._fields[name]

    def compose(self) -> ComposeResult:
        what = f"a copy of {self._original.id} {self._original.name} " if self._original else ""
        with Vertical(classes="dialog", id="submit") as frame:
            frame.border_title = Content(one_line(f"Submit {what}to {self.session.engine_label}"))
            yield Horizontal(*self._row("command"))
            yield self._how
            for names in (("folder",), *_ROWS):
                yield Horizontal(*self._row(*names))
            yield Horizontal(Label(classes="first"), *self._switches.values())
            yield from (self._outcome, self._twin)
            yield Buttons(
                *([Piece(key, KEY, name), Piece(f" {words}", "", name)] for key, words, name in _BUTTONS)
            )

    def on_mount(self) -> None:
        self.set_focus(self._fields["command"])
        self._fields["command"].action_end()
        self._preview.now()

    def _form(self) -> JobForm:
        texts = {name: field.value for name, field in self._fields.items()}
        return JobForm(texts, {name: switch.value for name, switch in self._switches.items()}, self._original)

    def on_input_changed(self, message: Input.Changed) -> None:
        message.stop()
        self._preview.soon()

    def on_switch_changed(self) -> None:
        self._preview.soon()

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # a stray click must not throw the form away

    def _complain(self, error: BatchError | None) -> None:
        for name, field in self._fields.items():
            field.set_class(isinstance(error, BadField) and error.name == name, "wrong")
        if error:
            self._outcome.update(Text.assemble(("✗ ", "red"), inert(str(error))))

    async def _load_preview(self) -> None:
        try:
            form = self._form()
            for name, field in self._fields.items():
                field.disabled = bool(form.file) and not FIELDS[name].for_files
            self._switches["gang"].disabled = self._switches["fail_fast"].disabled = bool(form.file)
            inherits = not self.session.overview or self.session.overview.engine.inherits
            self._how.update(Text(one_line(form.how_it_runs(inherits=inherits))))
            blank = not (form.command or self._original)
            self._twin.update(
                Text("" if blank else one_line(f"$ {form.equivalent(self.session.client.engine)}"))
            )
            self._complain(None)
            if blank:
                self._outcome.update("")
                return
            self._outcome.update(
                _forecast(
                    await off_thread(
                        lambda: self.session.live_client().dry_run(
                            form.submission(self.session.live_client().kind())
                        )
                    )
                )
            )
        except BatchError as error:
            self._complain(error)

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key not in ("enter", "tab", "shift+tab", "up", "down", "ctrl+y", "escape", "ctrl+c"):
            return False
        if focused := self.focused:
            await self.wait_for_queued_keys(focused)
        if event.key == "tab" and isinstance(focused, Input) and focused.id in _WITH_PATHS:
            longer = focused.cursor_at_end and complete_path(focused.value, self._base_of(focused.id))
            if longer:
                focused.value = longer
                focused.action_end()
                return True
        if event.key in ("tab", "down", "shift+tab", "up"):
            (self.focus_next if event.key in ("tab", "down") else self.focus_previous)()
            return True
        return await self.run_command({"enter": "send", "ctrl+y": "copy"}.get(event.key, "back"))

    async def do_send(self) -> None:
        if self._sending:
            return
        self._sending = True
        try:
            form = self._form()
            job = await off_thread(
                lambda: self.session.live_client().submit(form.submission(self.session.live_client().kind()))
            )
        except BatchError as error:
            await self._preview.done()
            self._complain(error)
        else:
            if self.is_current:
                self.dismiss(job)
        finally:
            self._sending = False

    def do_copy(self) -> None:
        self.app.copy_to_clipboard(self._form().equivalent(self.session.client.engine))
        self.toast("Copied the command.")
