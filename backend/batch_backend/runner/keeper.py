"""This module puts back the runner's lock and socket if they are removed, and revives a daemon that died."""

import os
import sys
import time
from contextlib import suppress

from batch_backend.home import Home, Lock, identity, listen
from batch_backend.runner import commands
from batch_backend.runner.link import Link
from batch_backend.runner.loop import Loop

_INTERVAL = 1.0
_INTERVAL_WHILE_CONNECTED = 5.0
"""Only the next daemon needs the lock and the socket."""
_MAX_DELAY = 60.0
_STEADY_AFTER = 60.0
"""A daemon that has stayed this long is revived at once the next time."""
_TRIES_WHILE_IDLE = 6
_LOOKS_AT_A_LIVE_DAEMON = 3
"""A daemon that is there for so many looks, and does not connect, has let this runner go."""
_LOOKS_AT_A_REVIVED_DAEMON = 30


class Keeper:
    """The keeper looks at the home at intervals. It does nothing once the home has gone or been replaced."""

    def __init__(self, loop: Loop, home: Home, lock: int, link: Link) -> None:
        self._loop = loop
        self._home = home
        self._lock = lock
        self._link = link
        self._folder = os.open(home.path, os.O_RDONLY)
        self._socket = identity(home.runner_socket)
        self._tries = 0
        self._tried_at = 0.0
        self._looks_left = _LOOKS_AT_A_LIVE_DAEMON
        self._timer = loop.later(_INTERVAL, self._look)
        link.on_disconnect = self._look_soon

    @property
    def expects_a_daemon(self) -> bool:
        """Return whether a runner with nothing to do should stay, because jobs may be queued."""
        has_hope = self._tries < _TRIES_WHILE_IDLE and self._looks_left > 0
        with suppress(OSError):
            return has_hope and self._should_have_a_daemon
        return False

    @property
    def _has_home(self) -> bool:
        return identity(self._home.path) == identity(self._folder)

    @property
    def _should_have_a_daemon(self) -> bool:
        return self._has_home and self._home.database.exists() and not self._home.stop_marker.exists()

    def _look_soon(self) -> None:
        self._looks_left = _LOOKS_AT_A_LIVE_DAEMON
        self._timer.cancel()
        self._timer = self._loop.later(_INTERVAL, self._look)

    def _look(self) -> None:
        interval = _INTERVAL_WHILE_CONNECTED if self._link.connected else _INTERVAL
        self._timer = self._loop.later(interval, self._look)
        with suppress(OSError):  # as on a full disk; the next look tries again
            if self._has_home:
                self._mend()
            if self._link.connected:
                if time.monotonic() - self._tried_at > _STEADY_AFTER:
                    self._tries = 0
            elif self._home.daemon_lock.is_held():
                self._looks_left -= 1
            elif self._should_have_a_daemon:
                self._revive()

    def _mend(self) -> None:
        if identity(self._home.runner_lock.path) != identity(self._lock):
            if (lock := self._home.runner_lock.acquire()) is None:
                return
            Lock.sign(lock)
            os.close(self._lock)
            self._lock = lock
            print(f"{self._home.runner_lock.path} was removed, and has been made again", file=sys.stderr)
        if identity(self._home.runner_socket) != self._socket:
            self._link.listen_on(listen(self._home.runner_socket))
            self._socket = identity(self._home.runner_socket)
            print("the runner's socket was removed, and has been made again", file=sys.stderr)

    def _revive(self) -> None:
        """Start a daemon, unless the last try was too recent. The wait doubles with each try."""
        self._looks_left = _LOOKS_AT_A_REVIVED_DAEMON
        delay = min(2.0 ** min(self._tries, 10), _MAX_DELAY) if self._tries else 0
        if time.monotonic() - self._tried_at < delay:
            return
        self._tries += 1
        self._tried_at = time.monotonic()
        print(f"{time.strftime('%F %T')} the daemon has died, so the runner starts another", file=sys.stderr)
        command = [sys.executable, "-m", "batch_backend.server", str(self._home.path)]
        commands.spawn(sys.executable, command, dict(os.environ), outputs=())
