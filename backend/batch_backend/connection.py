"""This module reaches the daemon of a home: it starts it, replaces an older one, and stops it."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from batch_backend import __version__
from batch_backend.home import Home
from batch_backend.model.base import to_json
from batch_backend.model.errors import BY_HTTP_STATUS, BadInput, Unreachable
from batch_backend.model.times import describe_own_zone

_MAX_TRIES = 5
_OUTDATED = 426
"""A daemon answers a newer client with this HTTP status."""
_STREAM_TIMEOUT = 10.0
"""Streams have a heartbeat, so this long without a line means that the daemon is stuck."""
_STOP_TIMEOUT = 30.0


def default_home() -> Path:
    """Return `$BATCH_TUI_HOME`, or else the user's state folder for batch-tui."""
    if named := os.environ.get("BATCH_TUI_HOME"):
        return Path(named).expanduser()
    import platformdirs

    return platformdirs.user_state_path("batch-tui")


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


class Connection:
    """A `Connection` sends requests over the daemon's socket. It is safe to share between threads."""

    def __init__(self, home: Home, *, autostart: bool, timeout: float) -> None:
        self.home = home
        self.autostart = autostart
        self._timeout = timeout
        self._client: httpx.Client | None = None
        self._client_lock = threading.RLock()

    def _http(self) -> httpx.Client:
        if not self.home.daemon_lock.path.exists():
            raise httpx.ConnectError("no daemon has run here")
        with self._client_lock:
            # With verify on, httpx would spend 25 ms on certificates that a Unix socket has no use for.
            self._client = self._client or httpx.Client(
                transport=httpx.HTTPTransport(uds=self.home.daemon_socket, verify=False),
                base_url="http://daemon",
                headers={
                    "batch-tui-version": __version__,
                    "batch-tui-zone": describe_own_zone(),
                    "content-type": "application/json",
                },
                timeout=self._timeout,
                trust_env=False,
            )
            return self._client

    def close(self) -> None:
        if self._client:
            self._client.close()

    def start(self, *options: str) -> None:
        """See that a daemon is running, by way of `python -m batch_backend.server` with these options."""
        try:
            self.home.create()
        except OSError as error:
            raise Unreachable(f"cannot use {self.home.path} as the state folder: {error.strerror}") from None
        # If a task starts the daemon, that task's variables must not make the daemon look like part of it.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BATCH_")}
        command = [sys.executable, "-m", "batch_backend.server", str(self.home.path), *options]
        done = subprocess.run(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            start_new_session=True,
            check=False,
        )
        for failure in (BadInput, Unreachable):
            if done.returncode == failure.exit_status:
                raise failure(done.stdout.strip())

    def stop(self, cancel_all: bool) -> bool:
        """Stop the daemon, and return whether there was anything to stop."""
        home = self.home
        was_running = home.daemon_lock.is_held() or (cancel_all and home.runner_lock.is_held())
        if cancel_all and home.database.exists():
            self.start("--cancel-all")
        elif was_running:
            self.start()  # returns once it answers, should it be starting just now
        else:
            return False
        owner = home.daemon_lock.owner()
        with suppress(httpx.TransportError):  # it may go before it can answer; the lock tells
            _checked(self._http().post("/v1/daemon/stop", params={"cancel_all": cancel_all}, timeout=None))
        if not _wait_until(
            lambda: not home.daemon_lock.is_held() or home.daemon_lock.owner() != owner, _STOP_TIMEOUT
        ):
            raise Unreachable(f"the daemon (pid {owner.pid if owner else '?'}) did not stop")
        if cancel_all:
            _wait_until(lambda: not home.runner_lock.is_held() or home.daemon_lock.is_held(), _STOP_TIMEOUT)
        return was_running

    def call(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: object = None,
        *,
        repeatable: bool = True,
        start: bool | None = None,
    ) -> Any:
        """Send a request and return the JSON of its reply.

        If the daemon dies under it, a `repeatable` request is sent again. `start` overrules `autostart`.
        """
        content = None if body is None else to_json(body)
        for _ in range(_MAX_TRIES):
            try:
                response = self._http().request(method, path, params=params, content=content)
            except httpx.TimeoutException:
                raise Unreachable(f"the daemon did not answer within {self._timeout:g}s") from None
            except httpx.TransportError as error:
                if not repeatable and not isinstance(error, httpx.ConnectError):
                    raise Unreachable(
                        "the daemon went away before it answered; check whether the action took effect"
                    ) from None
                self._start_if_allowed(start)
            else:
                if response.status_code != _OUTDATED:
                    return json.loads(_checked(response).content or "null")
                self.stop(cancel_all=False)
                self.start()
        raise Unreachable(f"the daemon keeps going away. See {self.home.diagnostics}")

    def _start_if_allowed(self, start: bool | None) -> None:
        allowed = self.autostart if start is None else start
        if not allowed:
            raise Unreachable("the daemon is not running")
        self.start()

    def stream(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """Yield JSON lines from a daemon that is running. Raise `Unreachable` if they break off."""
        try:
            with self._http().stream("GET", path, params=params, timeout=_STREAM_TIMEOUT) as response:
                if response.is_error:
                    response.read()
                yield from map(json.loads, _checked(response).iter_lines())
        except httpx.TimeoutException:
            raise Unreachable("the daemon does not answer") from None
        except httpx.TransportError:
            raise Unreachable("the daemon is not running") from None


def _checked(response: httpx.Response) -> httpx.Response:
    """Return the response, or raise the `BatchError` that it stands for."""
    if response.is_error:
        raise BY_HTTP_STATUS.get(response.status_code, Unreachable)(response.json()["detail"])
    return response
