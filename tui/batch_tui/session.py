"""This module connects a dashboard to one engine, and keeps track of whether that still answers."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from textual.message import Message

from batch_backend.client import Client
from batch_backend.model.errors import BadInput, BatchError, NoAnswer
from batch_backend.model.states import State
from batch_backend.model.views import Change, Overview
from batch_tui.keys import Command, Keymap

_FIRST_PAUSE = 0.25
_MAX_PAUSE = 4.0
_MAX_PAUSE_WHILE_STOPPED = 1.0
_STOPPED = "The daemon was stopped. Running tasks go on; any action starts it again."


class Staleness(NamedTuple):
    """A `Staleness` says since when, and why, what is shown may be out of date."""

    since: datetime
    text: str


class DaemonChanged(Message):
    """This message carries one line of the daemon's event stream."""

    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change = change


class ConnectionLost(Message):
    """This message says that the event stream has broken.

    It is `fatal` if the dashboard never had anything to show, and waiting will not change that.
    """

    def __init__(self, error: BatchError, *, fatal: bool = False) -> None:
        super().__init__()
        self.error = error
        self.fatal = fatal


class EngineChosen(Message):
    """This message asks the app for a new main screen, on the session of another engine."""

    def __init__(self, session: "Session") -> None:
        super().__init__()
        self.session = session


class JobsEnded(Message):
    """This message tells the app that jobs have ended, so that it can ring the bell."""

    def __init__(self, *, any_failed: bool) -> None:
        super().__init__()
        self.any_failed = any_failed


class Session:
    """A `Session` is what all the screens of one engine share: the client, the keymap and the overview.

    The client must not start the daemon by itself, or mere reading would undo a `daemon stop`.
    """

    def __init__(self, client: Client, keymap: Keymap, *, read_only: bool) -> None:
        self.client = client
        self.keymap = keymap
        self.read_only = read_only
        self.overview: Overview | None = None
        self.lost: Staleness | None = None
        """This is set while the daemon does not answer."""
        self.unseen_failures: int | None = None
        """This counts the failed jobs that the user has not looked at. It is None until that is known."""
        self.settings_error: str | None = None
        """This is what the dashboard itself finds wrong with the settings."""
        self._closed = threading.Event()

    def for_engine(self, engine: str) -> "Session":
        """Return a new session like this one, on another engine."""
        client = Client(self.client.home, engine, autostart=False)
        return Session(client, self.keymap, read_only=self.read_only)

    @property
    def staleness(self) -> Staleness | None:
        """Return why the rows are stale: the daemon does not answer us, or the engine does not answer it."""
        if not self.lost and self.overview and self.overview.stale:
            return Staleness(self.overview.stale.since, self.overview.stale.error)
        return self.lost

    @property
    def job_counts(self) -> dict[State, int]:
        """Return the jobs by state, without the failures that the user has looked at."""
        counts = self.overview.counts if self.overview else {}
        return counts | {State.FAILED: min(self.unseen_failures or 0, counts.get(State.FAILED, 0))}

    @property
    def engine_kind(self) -> str:
        """Return the kind of the engine, such as `slurm`. It is empty until the daemon has answered."""
        return self.overview.engine.kind if self.overview else ""

    @property
    def on_cluster(self) -> bool:
        return bool(self.overview and self.overview.engine.is_cluster)

    @property
    def engine_label(self) -> str:
        """Return the engine and its host, such as `local@atlas`."""
        host = self.overview.engine.host if self.overview else ""
        return f"{self.client.engine}@{host}" if host else self.client.engine

    def why_unavailable(self, command: Command) -> str | None:
        """Return why the command cannot be used in this session, or None if it can."""
        if command.mutates and self.read_only:
            return "this dashboard is read-only"
        return self.why_impossible(command)

    def why_impossible(self, command: Command) -> str | None:
        """Return why the engine cannot do the command, or None if it can."""
        if not self.overview:
            return None
        engine = self.overview.engine
        if command.action and command.action not in engine.actions:
            return f"{engine.name} cannot {command.action} jobs"
        if command.name == "set_limit" and not engine.sets_limits:
            return f"the limits of {engine.name} are set by whoever runs it"
        return None

    def live_client(self) -> Client:
        """Return the client, after starting the daemon if it is not answering. This blocks."""
        if self.lost or not self.overview:
            self.client.start_daemon()
        return self.client

    def note_loss(self, error: BatchError) -> None:
        """Record the latest error of the connection, and keep the time of the first."""
        self.lost = Staleness(self.lost.since if self.lost else datetime.now(UTC), str(error))

    def open(self, post: Callable[[Message], object]) -> None:
        """Follow the event stream in a thread until `close`, and `post` a message for each change."""
        self.client.on_silence = lambda words: post(ConnectionLost(NoAnswer(words)))
        threading.Thread(target=self._listen, args=[post], daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _listen(self, post: Callable[[Message], object]) -> None:
        """Keep the stream open. A daemon that died is started again; one that was stopped is waited for."""
        stopped = False
        ever_connected = False
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            try:
                if not stopped:
                    self.client.start_daemon()
                for change in self.client.changes():
                    stopped = change.stopping
                    ever_connected = True
                    pause = _FIRST_PAUSE
                    if self._closed.is_set():
                        return
                    post(ConnectionLost(BatchError(_STOPPED)) if stopped else DaemonChanged(change))
            except BatchError as error:
                if not stopped and not self._closed.is_set():
                    post(ConnectionLost(error, fatal=not ever_connected and self._is_permanent(error)))
            self._closed.wait(pause)
            pause = min(2 * pause, _MAX_PAUSE_WHILE_STOPPED if stopped else _MAX_PAUSE)

    def _is_permanent(self, error: BatchError) -> bool:
        return isinstance(error, BadInput) or not self.client.daemon_status().running
