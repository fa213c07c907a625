"""This module does slow work on users' file systems in threads, so that the runner's loop goes on."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from batch_backend.runner.loop import Callback, Loop

T = TypeVar("T")

_MAX_IDLE_THREADS = 16
_HUNG_AFTER = 5.0


class Workers:
    """`Workers` give each piece of work a thread, so that one file system that hangs holds up no other."""

    def __init__(self, loop: Loop) -> None:
        self.pending = 0
        """This counts the pieces of work whose results have yet to be handed over."""
        self._threads = 0
        self._last_given = 0.0
        self._to_do: SimpleQueue[Callback | None] = SimpleQueue()
        self._done: deque[Callback] = deque()
        self._wake_reader, self._wake_writer = os.pipe()
        loop.watch(self._wake_reader, self._hand_over)

    @property
    def are_progressing(self) -> bool:
        """Return whether any work is pending, other than what seems to hang."""
        return bool(self.pending) and time.monotonic() - self._last_given < _HUNG_AFTER

    def run(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """Call `work` in a thread, and later, in the loop, give `then` what it returned or raised."""

        def in_thread() -> None:
            try:
                self._done.append(partial(then, work()))
            except Exception as error:
                self._done.append(partial(then, error))
            os.write(self._wake_writer, b"\0")

        self.pending += 1
        self._last_given = time.monotonic()
        self._to_do.put(in_thread)
        if self._threads < self.pending:
            self._add_thread()

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._serve, daemon=True).start()
        except RuntimeError:  # the machine has no thread to spare
            if not self._threads and (work := self._to_do.get()):
                work()
        else:
            self._threads += 1

    def _serve(self) -> None:
        # If a thread took the TERM of a shutdown, the loop could hear of a task's death first, and fail it.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGCHLD))
        while work := self._to_do.get():
            work()

    def _hand_over(self) -> None:
        for _ in os.read(self._wake_reader, 4096):
            self.pending -= 1
            self._done.popleft()()
        while self._threads > self.pending + _MAX_IDLE_THREADS:
            self._threads -= 1
            self._to_do.put(None)
