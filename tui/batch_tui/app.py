"""This module holds the Textual application, which sets the theme and hands keys to the screens.

The client and the models take as long to import as Textual does, so the first frame, the `Opening`, is drawn
without them.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from textual import events
from textual.app import App, ComposeResult
from textual.filter import LineFilter
from textual.notifications import Notify

from batch_backend.model.errors import BatchError
from batch_tui import themes
from batch_tui.gc_pause import gc_paused
from batch_tui.widgets.opening import Opening

if TYPE_CHECKING:
    from batch_backend.model.settings import Dashboard
    from batch_tui.first_jobs import FirstJobs
    from batch_tui.session import EngineChosen, JobsEnded, Session

_TERMINAL_COLOURS = "ansi-dark"
_SETTINGS_INTERVAL = 2.0
_MAX_WAIT_FOR_ROWS = 0.3
_TOAST_SECONDS = 5.0
_MAX_TOASTS = 3
_SAVE_TITLE = "\x1b[22;0t"
_RESTORE_TITLE = "\x1b[23;0t"


def _read_settings(home: Path) -> "Dashboard":
    from batch_backend.formats.settings import read_settings

    return read_settings(home).dashboard


class DashboardApp(App[BatchError]):
    """This app is the dashboard. Its result is an error if there was never anything to show."""

    TITLE = "batch-tui"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    AUTO_FOCUS = None
    NOTIFICATION_TIMEOUT = 86400  # see `on_notify`

    def __init__(
        self,
        home: Path | None = None,
        engine: str = "local",
        *,
        read_only: bool = False,
        first_jobs: "FirstJobs | None" = None,
    ) -> None:
        self._ascii = themes.AsciiOnly(enabled=False)
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._home = home
        self._engine = engine
        self._read_only = read_only
        self._first_jobs = first_jobs
        self._session: Session | None = None
        self._settings: Dashboard | None = None
        self._typed_early: list[events.Key] = []
        self.ansi_theme_dark = themes.DARK.terminal_theme()
        self.ansi_theme_light = themes.LIGHT.terminal_theme()
        self.register_theme(themes.DARK.textual_theme("dark"))
        self.register_theme(themes.LIGHT.textual_theme("light"))
        self.theme = _TERMINAL_COLOURS
        self.animation_level = "none"
        self._give_theme_to_stylesheet()

    def _give_theme_to_stylesheet(self) -> None:
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_for = self.theme

    def refresh_css(self, animate: bool = True) -> None:
        """Parse the style sheets again, but only for a new theme. Textual asks for that many times more."""
        if self.theme != self._styled_for:
            self._styled_for = self.theme
            super().refresh_css(animate)

    def compose(self) -> ComposeResult:
        yield Opening(self._first_jobs.rows if self._first_jobs else [])

    def on_mount(self) -> None:
        self._send_to_terminal(_SAVE_TITLE)
        self.watch(self, "title", self._set_window_title)
        self.call_after_refresh(self.call_later, self._open_main_screen)

    def on_unmount(self) -> None:
        self._send_to_terminal(_RESTORE_TITLE)

    def _set_window_title(self, title: str) -> None:
        self._send_to_terminal(f"\x1b]2;{title}\x07")

    def _send_to_terminal(self, sequence: str) -> None:
        if self._driver:
            self._driver.write(sequence)

    async def _open_main_screen(self) -> None:
        with gc_paused():
            from batch_backend.client import Client
            from batch_backend.model.settings import Dashboard
            from batch_tui.background import Loader
            from batch_tui.keys import Keymap
            from batch_tui.screens.main import MainScreen
            from batch_tui.session import Session

        client = Client(self._home, self._engine, autostart=False)
        session = Session(client, Keymap({}), read_only=self._read_only)
        try:
            self._apply_settings(session, _read_settings(client.home))
        except BatchError as error:
            if not client.daemon_status().running:  # a running one goes on with its last good settings
                self.exit(error)
                return
            self._apply_settings(session, Dashboard())
            session.settings_error = str(error)
        self._give_theme_to_stylesheet()  # now, while there is next to nothing to restyle
        self.stylesheet.parse()
        self.stylesheet.update(self)
        self._session = session
        screen = MainScreen(session, at_startup=True)
        self.run_worker(self._draw_nothing_until(screen.has_rows))
        await self.push_screen(screen)
        self.set_interval(_SETTINGS_INTERVAL, Loader(self, self._read_settings_again).soon)
        for key in self._typed_early:
            await self.on_event(key)

    async def _draw_nothing_until(self, ready: asyncio.Event) -> None:
        """Leave out the frames that have no rows yet, unless those are slow to come."""
        with self.batch_update(), suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), _MAX_WAIT_FOR_ROWS)
        self.screen.refresh(layout=True)

    def _apply_settings(self, session: "Session", settings: "Dashboard") -> None:
        """Apply what has changed, and only that: the theme may have been switched by hand meanwhile."""
        from batch_tui.keys import Keymap

        before = self._settings
        session.keymap = Keymap(settings.keys)
        if not before or settings.theme != before.theme:
            self.theme = _TERMINAL_COLOURS if self.no_color else settings.theme
        if (not before or settings.ascii != before.ascii) and settings.ascii != self._ascii.enabled:
            self.do_ascii()
        self._settings = settings

    async def _read_settings_again(self) -> None:
        from batch_tui.background import off_thread
        from batch_tui.screens.main import MainScreen

        session = self._session
        assert session
        before = self._settings, session.settings_error
        try:
            self._apply_settings(session, await off_thread(_read_settings, session.client.home))
            session.settings_error = None
        except BatchError as error:
            session.settings_error = str(error)
        if (self._settings, session.settings_error) != before:
            for screen in self.screen_stack:
                if isinstance(screen, MainScreen):
                    screen.repaint_all()

    def on_jobs_ended(self, message: "JobsEnded") -> None:
        bell = self._settings.bell if self._settings else "never"
        if bell == "endings" or (bell == "failures" and message.any_failed):
            self.bell()

    def on_notify(self, message: Notify) -> None:
        """Make room for a new toast, and take it away after a while.

        Textual would do that itself, but it loops for ever if a toast expires just as a dialog opens.
        """
        for age, old in enumerate(reversed(list(self._notifications)), 1):
            if age >= _MAX_TOASTS or old.message == message.notification.message:
                self._unnotify(old)
        self.set_timer(_TOAST_SECONDS, lambda: self._unnotify(message.notification))

    async def on_engine_chosen(self, message: "EngineChosen") -> None:
        from batch_tui.screens.main import MainScreen

        self.clear_notifications()
        self._session = message.session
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
        super().refresh_css(animate=False)

    def do_quit(self) -> None:
        self.exit()
