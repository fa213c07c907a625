"""A dashboard's tie to one engine: its client, the event stream, and whether that is still heard."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from textual.message import Message

from batch_backend.client import Client
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.views import Change, Overview
from batch_tui.keys import Command, Keymap

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
_STOPPED = "The daemon was stopped. Running tasks go on; any action starts it again."


class Staleness(NamedTuple):
    since: datetime
    text: str


class DaemonChanged(Message):
    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change = change


class ConnectionLost(Message):
    """`fatal` if the dashboard never had anything to show, and waiting will not change that."""

    def __init__(self, error: BatchError, *, fatal: bool = False) -> None:
        super().__init__()
        self.error, self.fatal = error, fatal


class EngineChosen(Message):
    def __init__(self, session: "Session") -> None:
        super().__init__()
        self.session = session


class Session:
    def __init__(self, client: Client, keymap: Keymap, *, read_only: bool) -> None:
        """The client must not start the daemon by itself, or reading would undo a `daemon stop`."""
        self.client, self.keymap, self.read_only = client, keymap, read_only
        self.overview: Overview | None = None
        self.lost: Staleness | None = None
        self._closed = threading.Event()

    def for_engine(self, engine: str) -> "Session":
        client = Client(self.client.home, engine, autostart=False)
        return Session(client, self.keymap, read_only=self.read_only)

    @property
    def staleness(self) -> Staleness | None:
        """Why what is shown may be out of date: the daemon does not answer us, or the engine the daemon."""
        stale = self.overview.stale if self.overview else None
        return self.lost or (Staleness(stale.since, stale.error) if stale else None)

    @property
    def engine_label(self) -> str:
        host = self.overview.engine.host if self.overview else ""
        return f"{self.client.engine}@{host}" if host else self.client.engine

    def why_unavailable(self, command: Command) -> str | None:
        """Why a command cannot be used at all."""
        if command.mutates and self.read_only:
            return "this dashboard is read-only"
        if not (engine := self.overview and self.overview.engine):
            return None
        if command.action and command.action not in engine.actions:
            return f"{engine.name} cannot {command.action} jobs"
        if command.name == "set_limit" and not engine.sets_limits:
            return f"the limits of {engine.name} are set by whoever runs it"
        return None

    def live_client(self) -> Client:
        """The client, with a daemon to talk to. This blocks."""
        if self.lost or not self.overview:
            self.client.start_daemon()
        return self.client

    def note_loss(self, error: BatchError) -> None:
        self.lost = Staleness(self.lost.since if self.lost else datetime.now(UTC), str(error))

    def open(self, post: Callable[[Message], object]) -> None:
        threading.Thread(target=self._listen, args=[post], daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _listen(self, post: Callable[[Message], object]) -> None:
        """A daemon that died is started again. One that was stopped is waited for."""
        stopped, first, pause = False, True, _FIRST_PAUSE
        while not self._closed.is_set():
            try:
                if not stopped:
                    self.client.start_daemon()
                for change in self.client.changes():
                    stopped, first, pause = change.stopping, False, _FIRST_PAUSE
                    if self._closed.is_set():
                        return
                    post(ConnectionLost(BatchError(_STOPPED)) if stopped else DaemonChanged(change))
            except BatchError as error:
                if not stopped and not self._closed.is_set():
                    fatal = first and (isinstance(error, BadInput) or not self.client.daemon_status().running)
                    post(ConnectionLost(error, fatal=fatal))
            self._closed.wait(pause)
            pause = min(2 * pause, 1 if stopped else _LONGEST_PAUSE)
