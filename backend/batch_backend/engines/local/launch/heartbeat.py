"""This module notices a runner that does not answer, as when a signal has stopped it."""

import asyncio
import time

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.processes import kill_owner
from batch_backend.runner.protocol import Ping

_BEAT = 2.0
_BEATS_BETWEEN_IDLE_PINGS = 15
_BEATS_OF_SILENCE = 2


class Heartbeat:
    """The heartbeat pings the runner, and records in the context since when it has not answered.

    It counts its own beats and not the time, so that a daemon that was itself held up blames no runner.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._beats = 0
        self._asked_at: int | None = None
        """The runner has owed an answer since this beat."""
        self.is_listening = False
        """This is whether the supervisor would hear an answer now. On a full disk, it is busy committing."""
        self.ends_a_silent_runner = False

    def expect_an_answer(self) -> None:
        self._asked_at = self._beats

    def heard(self) -> None:
        """Take note that the runner has spoken, or has gone."""
        self._asked_at = None
        self.is_listening = False
        if self._context.runner_silent_since is not None:
            self._context.runner_silent_since = None
            self._dispatcher.feed.publish()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_BEAT)
            self._beats += 1
            if self._asked_at is None:
                self._ping_if_due()
            elif self._beats - self._asked_at >= _BEATS_OF_SILENCE:
                self._on_silence()

    def _ping_if_due(self) -> None:
        is_due = self._context.state.attempts or not self._beats % _BEATS_BETWEEN_IDLE_PINGS
        if is_due and self.is_listening and self._dispatcher.send and "ping" in self._context.runner_features:
            self._dispatcher.send(Ping(op="ping"))
            self.expect_an_answer()

    def _on_silence(self) -> None:
        lock = self._context.home.runner_lock
        if self._context.runner_silent_since is None:
            owner = lock.owner()
            self._context.runner_pid = owner.pid if owner else self._context.runner_pid
            self._context.runner_silent_since = time.time() - _BEATS_OF_SILENCE * _BEAT
            self._dispatcher.feed.publish()
        if self.ends_a_silent_runner:
            kill_owner(lock)
