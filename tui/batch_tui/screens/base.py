"""This module holds the bases of every screen and dialog, which turn keys into commands and run them."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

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
R = TypeVar("R")

_COMMAND_TIMEOUT = 0.25
"""The next key waits this long for a command that is asking the daemon something."""
_QUEUED_KEYS_TIMEOUT = 1.0
_OPENING_TIMEOUT = 10.0


class CommandScreen(Screen[T]):
    """A `CommandScreen` runs commands in place of Textual's bindings.

    The app offers it every key through `intercept_key`. The keymap names a command, and the first of
    `handlers()` that has a method `do_<name>` runs it. Keys that it does not take go to Textual.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._opened = asyncio.Event()

    def on_mount(self) -> None:
        self._opened.set()  # Textual calls this after the `on_mount` of each subclass

    def on_screen_suspend(self) -> None:
        self.query("ToastHolder").remove()  # Textual shows them anew on top, and keeps only those up to date

    async def wait_until_open(self) -> None:
        """Wait until the screen has its widgets and its focus. A key that came sooner would be lost."""
        if not self._opened.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), _OPENING_TIMEOUT)

    def handlers(self) -> Sequence[object]:
        """Return the objects in which `do_<name>` methods are looked for, in order."""
        return [self]

    def reload(self) -> None:
        """Read again what the screen shows, because something has changed in the daemon."""

    def after_command(self) -> None:
        """Bring the screen into line with whatever a command changed."""

    def toast(self, text: str, *, bad_news: bool = False) -> None:
        """Show a message for a few seconds, in place of the last one, which it outdates."""
        self.app.clear_notifications()
        self.notify(inert(text), severity="warning" if bad_news else "information", markup=False)

    async def open_dialog(
        self, dialog: "Dialog[R]", on_close: Callable[[R | None], Any] | None = None
    ) -> None:
        """Open a dialog, unless this screen has closed while a slow command was preparing it."""
        if self in self.app.screen_stack:
            await self.app.push_screen(dialog, on_close)

    async def intercept_key(self, event: events.Key) -> bool:
        """Run the key's command, and return whether it had one.

        A text field that has the focus keeps every key but Escape and Ctrl+C.
        """
        if isinstance(self.focused, Input):
            return event.key in ("escape", "ctrl+c") and await self.run_command("back")
        command = self.session.keymap.command(event)
        return command is not None and await self.run_command(command.name)

    async def run_editing_key(self, event: events.Key) -> bool:
        """Apply a key such as Backspace or an arrow to the focused field, and return whether it was one.

        Left to Textual, such a key would be overtaken by the letters typed after it.
        """
        bound = None if event.is_printable else self.active_bindings.get(event.key)
        if not bound or not isinstance(bound.node, Input):
            return False
        await self.wait_for_queued_keys(bound.node)
        return await self.app.run_action(bound.binding.action, bound.node)

    @staticmethod
    async def wait_for_queued_keys(widget: Widget) -> None:
        """Wait until the widget has handled every key that was typed before this one."""
        done = asyncio.Event()
        if widget.call_later(done.set):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _QUEUED_KEYS_TIMEOUT)

    async def run_command(self, name: str, *arguments: str) -> bool:
        """Run a command, or say why it cannot be used. Return False if the screen has no such command."""
        method = f"do_{name}"
        handler = next((handler for handler in self.handlers() if hasattr(handler, method)), None)
        if handler is None:
            return False
        if name in COMMANDS and (reason := self.session.why_unavailable(COMMANDS[name])):
            self.toast(f"{COMMANDS[name].help}: {reason}.", bad_news=True)
        else:
            await self.perform(lambda: getattr(handler, method)(*arguments))
        return True

    async def perform(self, work: Callable[[], Awaitable[object] | None]) -> None:
        """Call `work`, and show any `BatchError` as a toast.

        If it is async, it runs in a worker of the app. This waits only a moment for that, so a slow daemon
        cannot freeze the keys.
        """
        try:
            pending = work()
        except BatchError as error:
            self.toast(str(error), bad_news=True)
            return
        self.after_command()
        if inspect.isawaitable(pending):
            done = asyncio.Event()
            self.app.run_worker(self._finish(pending, done))
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _COMMAND_TIMEOUT)

    async def _finish(self, pending: Awaitable[object], done: asyncio.Event) -> None:
        try:
            await pending
        except BatchError as error:
            self.toast(str(error), bad_news=True)
        finally:
            done.set()
        if self.is_attached:
            self.after_command()

    async def on_clicked(self, message: Clicked) -> None:
        message.stop()
        await self.run_command(message.name, *message.arguments)


class Dialog(CommandScreen[T], ModalScreen[T]):
    """A `Dialog` opens over the main screen. Going back, quitting or a click beside it closes it."""

    def dismiss(self, result: T | None = None) -> AwaitComplete:
        """Close the dialog, if it is still on top.

        Textual closes whichever screen is on top, so a double click would close the main one too.
        """
        return super().dismiss(result) if self.is_active else AwaitComplete()

    def do_back(self) -> None:
        self.dismiss(None)

    def do_quit(self) -> None:
        self.do_back()

    def on_click(self, event: events.Click) -> None:
        if not any(child.region.contains_point(event.screen_offset) for child in self.children):
            self.do_back()
