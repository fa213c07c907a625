"""This module holds the Textual application, which sets the theme and hands keys to the screens.

The client and the models take as long to import as Textual does, so the first frame is drawn without them.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from textual import events
from textual.app import App, ComposeResult
from textual.filter import LineFilter
from textual.widgets import Static

from batch_backend.model.errors import BatchError
from batch_tui import themes
from batch_tui.gc_pause import gc_paused

if TYPE_CHECKING:
    from batch_tui.session import EngineChosen, Session

_TERMINAL_COLOURS = "ansi-dark"


class DashboardApp(App[BatchError]):
    """This app is the dashboard. Its result is an error if there was never anything to show."""

    TITLE = "batch-tui"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    AUTO_FOCUS = None

    def __init__(self, home: Path | None = None, engine: str = "local", *, read_only: bool = False) -> None:
        self._ascii = themes.AsciiOnly(enabled=False)
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._home = home
        self._engine = engine
        self._read_only = read_only
        self._session: Session | None = None
        self._typed_early: list[events.Key] = []
        self.ansi_theme_dark = themes.DARK.terminal_theme()
        self.ansi_theme_light = themes.LIGHT.terminal_theme()
        self.register_theme(themes.DARK.textual_theme("dark"))
        self.register_theme(themes.LIGHT.textual_theme("light"))
        self.theme = _TERMINAL_COLOURS
        self.animation_level = "none"

    def compose(self) -> ComposeResult:
        yield Static(" [b]batch-tui[/]  connecting")

    def on_mount(self) -> None:
        self.call_after_refresh(self.call_later, self._open_main_screen)

    async def _open_main_screen(self) -> None:
        with gc_paused():
            from batch_backend.client import Client
            from batch_backend.formats.settings import read_settings
            from batch_tui.keys import Keymap
            from batch_tui.screens.main import MainScreen
            from batch_tui.session import Session

        client = Client(self._home, self._engine, autostart=False)
        try:
            settings = read_settings(client.home).dashboard
            self._session = Session(client, Keymap(settings.keys), read_only=self._read_only)
        except BatchError as error:
            self.exit(error)
            return
        self._ascii.enabled = settings.ascii
        self.theme = _TERMINAL_COLOURS if self.no_color else settings.theme
        await self.push_screen(MainScreen(self._session, at_startup=True))
        for key in self._typed_early:
            await self.on_event(key)

    async def on_engine_chosen(self, message: "EngineChosen") -> None:
        from batch_tui.screens.main import MainScreen

        self.clear_notifications()
        await self.switch_screen(MainScreen(message.session))

    async def on_event(self, event: events.Event) -> None:
        """Offer each key to the screen on top, and let its command run before the next key is looked at.

        With Textual's own bindings, keys that are typed ahead would miss the dialog that they are for.
        """
        if isinstance(event, events.Key) and not event.is_forwarded:
            if not self._session:
                self._typed_early.append(event)
                return
            from batch_tui.screens.base import CommandScreen

            screen = self.screen
            if isinstance(screen, CommandScreen):
                await screen.wait_until_open()
                if await screen.intercept_key(event) or await screen.run_editing_key(event):
                    return
        await super().on_event(event)

    def get_line_filters(self) -> Sequence[LineFilter]:
        filters = super().get_line_filters()
        return [*filters, self._ascii] if self._ascii.enabled else filters

    def do_theme(self) -> None:
        if self.no_color:
            raise BatchError("There are no colours while NO_COLOR is set.")
        self.theme = "light" if self.theme == "dark" else "dark"

    def do_ascii(self) -> None:
        self._ascii.enabled = not self._ascii.enabled
        self.refresh_css(animate=False)

    def do_quit(self) -> None:
        self.exit()
