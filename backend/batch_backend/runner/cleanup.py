"""Commands of our own that an attempt must see to the end: removing containers, copying its output."""

import signal
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from batch_backend.runner import commands
from batch_backend.runner.loop import Callback, Loop, Timer
from batch_backend.runner.processes import signal_group


class CleanupCommand(NamedTuple):
    what: str
    arguments: list[str]
    environment: dict[str, str]
    patience: float


class CleanupQueue:
    """One at a time, as children of the runner, so its loop goes on. A stop does not cut them short."""

    def __init__(
        self,
        loop: Loop,
        outputs: tuple[int, ...],
        spawned: Callable[[int], None],
        failed: Callable[[str], None],
    ) -> None:
        self._loop, self._outputs, self._spawned, self._failed = loop, outputs, spawned, failed
        self._queue: deque[tuple[CleanupCommand, Callback]] = deque()
        self._timer: Timer | None = None
        self.pid: int | None = None

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def add(self, chore: CleanupCommand, then: Callback) -> None:
        self._queue.append((chore, then))
        if len(self._queue) == 1:
            self._start()

    def _start(self) -> None:
        chore = self._queue[0][0]
        try:
            self.pid = commands.spawn(chore.arguments, chore.environment, self._outputs)
        except (OSError, commands.CannotExecute):
            self._timer = self._loop.later(0, partial(self.reaped, 1))
        else:
            self._timer = self._loop.later(chore.patience, partial(self._give_up, self.pid))
            self._spawned(self.pid)

    @staticmethod
    def _give_up(pid: int) -> None:
        signal_group(pid, signal.SIGKILL)

    def reaped(self, status: int) -> None:
        if self._timer:
            self._timer.cancel()
        self.pid = None
        chore, then = self._queue.popleft()
        if status:
            self._failed(f"could not {chore.what}")
        if self._queue:
            self._start()
        then()
