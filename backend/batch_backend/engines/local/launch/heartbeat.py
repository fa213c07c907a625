"""This module notices a runner that does not answer, as when a signal has stopped it."""

import asyncio
import time

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.processes import kill_owner
from batch_backend.runner.protocol import Ping

_BEAT = 1.0
_BEATS_BEFORE_A_PING = 2
_BEATS_OF_SILENCE = 5


class Heartbeat:
    """The heartbeat pings a quiet runner, and records in the context since when it has not answered.

    It counts its own beats and not the time, so that a daemon that was itself held up blames no runner.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._quiet_beats: int | None = None
        """This is None while no answer is due."""
        self.ends_a_silent_runner = False

    def expect_an_answer(self) -> None:
        self._quiet_beats = 0

    def heard(self) -> None:
        """Take note that the runner has spoken, or has gone."""
        self._quiet_beats = None
        if self._context.runner_silent_since is not None:
            self._context.runner_silent_since = None
            self._dispatcher.feed.publish()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_BEAT)
            if self._quiet_beats is None:
                continue
            self._quiet_beats += 1
            if self._quiet_beats == _BEATS_BEFORE_A_PING and self._dispatcher.send:
                self._dispatcher.send(Ping(op="ping"))
            if self._quiet_beats >= _BEATS_OF_SILENCE:
                self._on_silence()

    def _on_silence(self) -> None:
        lock = self._context.home.runner_lock
        if self._context.runner_silent_since is None:
            owner = lock.owner()
            self._context.runner_pid = owner.pid if owner else self._context.runner_pid
            self._context.runner_silent_since = time.time() - _BEATS_OF_SILENCE * _BEAT
            self._dispatcher.feed.publish()
        if self.ends_a_silent_runner:
            kill_owner(lock)
