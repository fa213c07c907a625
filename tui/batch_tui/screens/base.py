"""How a screen takes keys and runs commands, and the frame of every dialog."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from textual import events
from textual.await_complete import AwaitComplete
from textual.screen import ModalScreen, Screen
from textual.widget import Widget
from textual.widgets import Input

from batch_backend.model.errors import BatchError
from batch_backend.model.text import inert
from batch_tui.keys import COMMANDS
from batch_tui.session import Session
from batch_tui.widgets.line_widget import Clicked

T = TypeVar("T")

_TYPE_AHEAD = 0.25
"""How long the next key waits for a command that is asking the daemon something."""


class CommandScreen(Screen[T]):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def handlers(self) -> Sequence[object]:
        """Where `do_<command>` methods are looked for, in order."""
        return [self]

    def reload(self) -> None:
        """Something has changed in the daemon."""

    def after_command(self) -> None:
        """Bring the screen into line with whatever a command changed."""

    def toast(self, text: str, *, bad: bool = False) -> None:
        self.notify(inert(text), severity="warning" if bad else "information", markup=False)

    async def intercept_key(self, event: events.Key) -> bool:
        """Return whether the key was a command. A text field keeps every key but Escape and ^C."""
        command = self.session.keymap.command(event)
        if isinstance(self.focused, Input):
            command = COMMANDS["back"] if event.key in ("escape", "ctrl+c") else None
        return command is not None and await self.run_command(command.name)

    async def run_editing_key(self, event: events.Key) -> bool:
        """Left to Textual, Backspace and the arrows would be overtaken by letters typed after them."""
        bound = None if event.is_printable else self.active_bindings.get(event.key)
        if not bound or not isinstance(bound.node, Input):
            return False
        await self.wait_for_queued_keys(bound.node)
        return await self.app.run_action(bound.binding.action, bound.node)

    @staticmethod
    async def wait_for_queued_keys(widget: Widget) -> None:
        """Wait until the widget has taken every key that was typed before this one."""
        done = asyncio.Event()
        if widget.call_later(done.set):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), 1)

    async def run_command(self, name: str, *arguments: str) -> bool:
        handler = next(filter(None, (getattr(it, f"do_{name}", None) for it in self.handlers())), None)
        if not handler:
            return False
        if name in COMMANDS and (why_unavailable := self.session.why_unavailable(COMMANDS[name])):
            self.toast(f"{COMMANDS[name].help}: {why_unavailable}.", bad=True)
        else:
            await self.perform(lambda: handler(*arguments))
        return True

    async def perform(self, work: Callable[[], Awaitable[object] | None]) -> None:
        """What goes wrong is told. What takes long goes on by itself."""
        done = asyncio.Event()

        async def finish(rest: Awaitable[object]) -> None:
            try:
                await rest
            except BatchError as error:
                self.toast(str(error), bad=True)
            finally:
                done.set()
            if self.is_attached:
                self.after_command()

        try:
            rest = work()
        except BatchError as error:
            self.toast(str(error), bad=True)
            return
        self.after_command()
        if inspect.isawaitable(rest):
            self.app.run_worker(finish(rest))
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _TYPE_AHEAD)

    async def on_clicked(self, message: Clicked) -> None:
        message.stop()
        await self.run_command(message.name, *message.arguments)


class Dialog(CommandScreen[T], ModalScreen[T]):
    def dismiss(self, result: T | None = None) -> AwaitComplete:
        """Textual closes whichever screen is on top, so a double click would take the main one too."""
        return super().dismiss(result) if self.is_active else AwaitComplete()

    def do_back(self) -> None:
        self.dismiss(None)

    def do_quit(self) -> None:
        self.do_back()

    def on_click(self, event: events.Click) -> None:
        if not any(child.region.contains_point(event.screen_offset) for child in self.children):
            self.do_back()
