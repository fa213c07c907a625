"""This module shows what a task runs, and runs it again on this terminal while the dashboard steps aside."""

import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult, SuspendNotSupported
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static

from batch_backend.client import Client
from batch_backend.model.errors import BatchError
from batch_backend.model.text import inert, one_line
from batch_backend.model.views import Reproduction
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen, Dialog
from batch_tui.session import Session
from batch_tui.widgets.bars import Buttons
from batch_tui.widgets.lines import KEY, Line, Piece

_COMMANDS_BY_KEY = {"x": "run", "s": "shell", "y": "copy", "enter": "back"}


def _look_up(client: Client, job: str, task: int) -> Reproduction:
    """Return what the task runs, and remove the script, which holds its environment and may never be run."""
    reproduction = client.reproduce(job, task)
    Path(reproduction.script).unlink(missing_ok=True)
    return reproduction


async def offer_to_reproduce(screen: CommandScreen[Any], job: str, task: int) -> None:
    """Open the dialog for a task. If the engine cannot reproduce it, raise its `BatchError`."""
    session = screen.session
    reproduction = await off_thread(lambda: _look_up(session.live_client(), job, task))
    await screen.open_dialog(ReproduceDialog(session, job, task, reproduction))


def _run_on_the_terminal(script: str, *options: str) -> int:
    """Run the script, and return its exit code. Ctrl+C reaches the script, and leaves the dashboard be."""
    before = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGQUIT)}
    try:
        code = subprocess.run(["bash", script, *options], check=False).returncode
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code


class ReproduceDialog(Dialog[None]):
    """This dialog offers to run a task's command here, to open a shell in its place, or to copy how."""

    def __init__(self, session: Session, job: str, task: int, reproduction: Reproduction) -> None:
        super().__init__(session)
        self._job = job
        self._task_index = task
        self._reference = f"{job}.{task}"
        self._reproduction = reproduction
        engine = [] if session.client.engine == "local" else ["--on", session.client.engine]
        self._shell_command = shlex.join(["batch-tui", *engine, "reproduce", self._reference])

    def compose(self) -> ComposeResult:
        def button(key: str, label: str, command: str) -> Line:
            return [Piece(key, KEY, command), Piece(f" {label}", click=command)]

        rows = {
            "Shell": self._shell_command,
            "Folder": one_line(formatting.short_path(self._reproduction.folder)),
            "Note": "It gets the task's environment and may write the task's files. Nothing is recorded.",
            "Runs": inert(self._reproduction.command.strip()),
        }
        grid = Table.grid(padding=(0, 2))
        for label, text in rows.items():
            grid.add_row(Text(label, "bold"), Text(text, overflow="fold"))
        with Vertical(classes="dialog", id="reproduce") as frame:
            frame.border_title = f"Reproduce {self._reference} on this terminal?"
            yield VerticalScroll(Static(grid))
            yield Buttons(
                [Piece("[ ", click="back"), *button("Enter", "leave it ]", "back")],
                button("x", "run it", "run"),
                button("s", "open a shell there", "shell"),
                button("y", "copy", "copy"),
            )

    async def intercept_key(self, event: events.Key) -> bool:
        if event.key in _COMMANDS_BY_KEY:
            return await self.run_command(_COMMANDS_BY_KEY[event.key])
        return await super().intercept_key(event)

    def do_up(self) -> None:
        self.query_one(VerticalScroll).scroll_up(animate=False)

    def do_down(self) -> None:
        self.query_one(VerticalScroll).scroll_down(animate=False)

    def do_copy(self) -> None:
        self.app.copy_to_clipboard(self._shell_command)
        self.toast(f"Copied {self._shell_command}")
        self.dismiss(None)

    async def _suspend_for(self, *options: str) -> None:
        script = (await off_thread(self.session.client.reproduce, self._job, self._task_index)).script
        try:
            if not self.is_active:
                return
            with self.app.suspend():
                click.echo(f"$ {shlex.join([*shlex.split(self._shell_command), *options])}")
                with suppress(OSError, KeyboardInterrupt, EOFError):  # or the screen would not come back
                    code = _run_on_the_terminal(script, *options)
                    if not options:
                        click.echo(f"\n── exit {code} · press Enter to go back ──")
                        sys.stdin.readline()
        except SuspendNotSupported:
            raise BatchError(f"This terminal cannot be handed over. Run {self._shell_command}") from None
        finally:
            Path(script).unlink(missing_ok=True)
        self.dismiss(None)

    async def do_run(self) -> None:
        await self._suspend_for()

    async def do_shell(self) -> None:
        await self._suspend_for("--shell")
