"""This module runs the commands that tidy up after an attempt: removing containers and copying its output."""

import signal
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from batch_backend.runner import commands
from batch_backend.runner.loop import Callback, Loop, Timer
from batch_backend.runner.processes import signal_group


class CleanupCommand(NamedTuple):
    """This is a command of the runner's own that must end before its attempt does."""

    purpose: str
    """These words follow "could not" in the warning, if it fails."""
    arguments: list[str]
    environment: dict[str, str]
    timeout: float


class CleanupQueue:
    """This runs an attempt's cleanup commands one at a time. Stopping the attempt does not cut them short.

    They are children of the runner, so its loop goes on meanwhile.
    """

    def __init__(
        self,
        loop: Loop,
        outputs: tuple[int, ...],
        on_spawned: Callable[[int], None],
        on_failed: Callable[[str], None],
    ) -> None:
        self._loop = loop
        self._outputs = outputs
        self._on_spawned = on_spawned
        self._on_failed = on_failed
        self._queue: deque[tuple[CleanupCommand, Callback]] = deque()
        self._timer: Timer | None = None
        self.pid: int | None = None

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def add(self, command: CleanupCommand, then: Callback) -> None:
        self._queue.append((command, then))
        if len(self._queue) == 1:
            self._start()

    def _start(self) -> None:
        command, _ = self._queue[0]
        try:
            self.pid = commands.spawn(command.arguments, command.environment, self._outputs)
        except (OSError, commands.CannotExecute):
            self._timer = self._loop.later(0, partial(self.reaped, 1))
        else:
            self._timer = self._loop.later(command.timeout, partial(self._give_up, self.pid))
            self._on_spawned(self.pid)

    @staticmethod
    def _give_up(pid: int) -> None:
        signal_group(pid, signal.SIGKILL)

    def reaped(self, status: int) -> None:
        """Take the exit of the current command, and start the next."""
        if self._timer:
            self._timer.cancel()
        self.pid = None
        command, then = self._queue.popleft()
        if status:
            self._on_failed(f"could not {command.purpose}")
        if self._queue:
            self._start()
        then()
