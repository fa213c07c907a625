"""This module reaches the daemon of a home: it starts it, replaces an older one, and stops it.

A daemon that does not answer is named within seconds, with its pid. One that is merely slow is waited for.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend import __version__, processes, service
from batch_backend.home import Home
from batch_backend.model.errors import BY_HTTP_STATUS, BadInput, NoAnswer, Unreachable
from batch_backend.model.plain import to_json
from batch_backend.model.times import describe_own_zone
from batch_backend.transport import SLOW_REPLY, BrokenOff, NotListening, Reply, Transport, target

_MAX_TRIES = 5
_OUTDATED = 426
"""A daemon answers a newer client with this HTTP status."""
_STREAM_TIMEOUT = 10.0
"""Streams have a heartbeat, so this long without a line means that the daemon is stuck."""
_STOP_TIMEOUT = 30.0
_PING_TIMEOUT = 3.0
_PING_PATH = "/v1/ping"
"""Any reply shows that the daemon is alive, even that it has no such route."""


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


def _give_up(words: str) -> None:
    raise NoAnswer(words)


class Connection:
    """A `Connection` sends requests over the daemon's socket. It is safe to share between threads."""

    def __init__(self, home: Home, *, autostart: bool, timeout: float) -> None:
        self.home = home
        self.autostart = autostart
        self.on_silence: Callable[[str], object] | None = None
        """This is told, once for each request, that the daemon does not answer while the wait goes on."""
        self._timeout = timeout
        self._answered_at = -math.inf
        headers = {
            "batch-tui-version": __version__,
            "batch-tui-zone": describe_own_zone(),
            "content-type": "application/json",
        }
        self._transport = Transport(lambda: home.daemon_socket, headers)

    def close(self) -> None:
        self._transport.close()

    # A daemon that does not answer

    def _silence(self) -> str:
        """Return the words for a daemon that does not answer. Raise them if a signal has stopped it."""
        owner = self.home.daemon_lock.owner()
        if not owner:
            return "the daemon does not answer"
        remedy = "`batch-tui daemon stop` ends it, and running tasks go on"
        if processes.is_suspended(owner.pid):
            raise NoAnswer(
                f"the daemon (pid {owner.pid}) does not answer, as a signal has stopped it. "
                f"`kill -CONT {owner.pid}` wakes it, or {remedy}"
            )
        return f"the daemon (pid {owner.pid}) does not answer. If it stays so, {remedy}"

    def _answers_ping(self) -> bool:
        with suppress(NotListening, BrokenOff, TimeoutError):
            self._transport.request("GET", _PING_PATH, None, min(_PING_TIMEOUT, self._timeout))
            return True
        return False

    def _watch(self, on_silence: Callable[[str], object] | None, timeout: float) -> Callable[[], None]:
        """Return what to call while a reply is slow. It raises when there is no use in waiting longer."""
        deadline = time.monotonic() + timeout
        has_told = False

        def check() -> None:
            nonlocal has_told
            words = None if self._answers_ping() else self._silence()
            if time.monotonic() > deadline:
                raise (
                    NoAnswer(words)
                    if words
                    else Unreachable(f"the daemon did not answer within {timeout:g}s")
                )
            if words and on_silence and not has_told:
                has_told = True
                on_silence(words)

        return check

    # Starting and stopping

    def start(self, *options: str, patient: bool = True) -> None:
        """See that a daemon is running, by way of `python -m batch_backend.server` with these options.

        Unless `patient`, this raises `NoAnswer` as soon as one is found that does not answer.
        """
        try:
            self.home.create()
        except OSError as error:
            raise Unreachable(f"cannot use {self.home.path} as the state folder: {error.strerror}") from None
        was_held = self.home.daemon_lock.is_held()
        if not was_held and not options:
            service.start_if_installed(self.home)
        # If a task starts the daemon, that task's variables must not make the daemon look like part of it.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BATCH_")}
        check = self._watch(self.on_silence if patient else _give_up, self._timeout)
        with subprocess.Popen(
            [sys.executable, "-m", "batch_backend.server", str(self.home.path), *options],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as starter:
            try:
                said = _output_of(starter, check if was_held else None)
            finally:
                starter.kill()
        for failure in (BadInput, Unreachable):
            if starter.returncode == failure.exit_status:
                raise failure(said.strip())

    def stop(self, cancel_all: bool) -> bool:
        """Stop the daemon, and return whether there was anything to stop.

        One that does not answer is killed. That is safe, as it is at any moment.
        """
        home = self.home
        was_running = home.daemon_lock.is_held() or (cancel_all and home.runner_lock.is_held())
        if not was_running and not (cancel_all and home.database.exists()):
            if home.runner_lock.is_held():
                home.stop_marker.touch()  # the daemon has died, and the runner is about to start another
            return False
        try:
            self._ask_to_stop(cancel_all, patient=False)
        except NoAnswer:
            home.stop_marker.touch()
            processes.kill_owner(home.daemon_lock)
            _wait_until(lambda: not home.daemon_lock.is_held(), _STOP_TIMEOUT)
            if cancel_all or home.daemon_lock.is_held():
                self._ask_to_stop(cancel_all, patient=True)
        if cancel_all:
            _wait_until(lambda: not home.runner_lock.is_held() or home.daemon_lock.is_held(), _STOP_TIMEOUT)
        return was_running

    def _ask_to_stop(self, cancel_all: bool, *, patient: bool) -> None:
        lock = self.home.daemon_lock
        self.start(*["--cancel-all"] if cancel_all else [], patient=patient)  # it may be starting just now
        owner = lock.owner()
        check = self._watch(self.on_silence if patient else _give_up, math.inf)
        url = target("/v1/daemon/stop", {"cancel_all": cancel_all})
        with suppress(NotListening, BrokenOff):  # it may go before it can answer; the lock tells
            _checked(self._transport.request("POST", url, None, self._timeout, check))
        if not _wait_until(lambda: not lock.is_held() or lock.owner() != owner, _STOP_TIMEOUT):
            raise NoAnswer(f"the daemon (pid {owner.pid if owner else '?'}) did not stop")

    def _start_if_allowed(self, start: bool | None) -> None:
        allowed = self.autostart if start is None else start
        if not allowed:
            raise Unreachable("the daemon is not running")
        self.start()

    # Requests

    def call(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: object = None,
        *,
        repeatable: bool = True,
        start: bool | None = None,
        patient: bool = True,
    ) -> Any:
        """Send a request and return the JSON of its reply.

        If the daemon dies under it, a `repeatable` request is sent again. `start` overrules `autostart`.
        `patient` is as for `start`. A `body` of bytes is JSON already.
        """
        content = body if body is None or isinstance(body, bytes) else to_json(body).encode()
        for _ in range(_MAX_TRIES):
            check = self._watch(self.on_silence if patient else _give_up, self._timeout)
            try:
                reply = self._send(method, target(path, params), content, check)
            except TimeoutError:
                raise NoAnswer(self._silence()) from None
            except (NotListening, BrokenOff) as error:
                if not repeatable and isinstance(error, BrokenOff):
                    raise Unreachable(
                        "the daemon went away before it answered; check whether the action took effect"
                    ) from None
                self._start_if_allowed(start)
            else:
                if reply.status != _OUTDATED:
                    return json.loads(_checked(reply).body or "null")
                self.stop(cancel_all=False)
                self.start()
        raise Unreachable(f"the daemon keeps going away. See {self.home.diagnostics}")

    def _send(self, method: str, url: str, content: bytes | None, check: Callable[[], None]) -> Reply:
        # A stuck daemon would find a change in its socket when it woke, and make it after the user gave up.
        if method != "GET" and time.monotonic() - self._answered_at > SLOW_REPLY:
            try:
                self._transport.request("GET", _PING_PATH, None, self._timeout, check)
            except BrokenOff:
                raise NotListening from None
        reply = self._transport.request(method, url, content, self._timeout, check)
        self._answered_at = time.monotonic()
        return reply

    def stream(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """Yield JSON lines from a daemon that is running. Raise `Unreachable` if they break off."""
        try:
            for line in self._transport.lines(target(path, params), _STREAM_TIMEOUT):
                yield json.loads(_checked(line).body)
        except TimeoutError:
            raise NoAnswer(self._silence()) from None
        except (NotListening, BrokenOff):
            raise Unreachable("the daemon is not running") from None


def _output_of(process: "subprocess.Popen[str]", on_slow: Callable[[], None] | None) -> str:
    """Wait for the process, and return what it printed. `on_slow` is called every few seconds meanwhile."""
    while True:
        try:
            return process.communicate(timeout=2 * SLOW_REPLY)[0]
        except subprocess.TimeoutExpired:
            if on_slow:
                on_slow()


def _checked(reply: Reply) -> Reply:
    """Return the reply, or raise the `BatchError` that it stands for."""
    if reply.status >= 400:
        raise BY_HTTP_STATUS.get(reply.status, Unreachable)(json.loads(reply.body)["detail"])
    return reply
