"""This module runs the commands that tidy up after an attempt: removing containers and copying its output."""

import os
import signal
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from batch_backend.runner import commands, containers
from batch_backend.runner.loop import Callback, Loop, Timer
from batch_backend.runner.processes import signal_group
from batch_backend.runner.protocol import ContainerStep

_REMOVAL_TIMEOUT = 60.0
_EXPORT_TIMEOUT = 3600.0


class CleanupCommand(NamedTuple):
    """This is a command of the runner's own that must end before its attempt does."""

    purpose: str
    """These words follow "could not" in the warning, if it fails."""
    arguments: list[str]
    environment: dict[str, str]
    timeout: float
    awaited: str
    """These words follow "waiting for", if it takes long."""
    may_be_cut_short: bool = False


def container_removal(container: ContainerStep, label: str) -> CleanupCommand:
    return CleanupCommand(
        purpose=f"make sure that no container with the label {label} is left",
        arguments=containers.removal(container["runtime"], [label]),
        environment=container["environment"],
        timeout=_REMOVAL_TIMEOUT,
        awaited=f"{container['runtime']} to remove its container",
    )


def export(command: list[str], further_arguments: list[str]) -> CleanupCommand:
    """Return the command that copies an attempt's output. `command` is the plan's `export`."""
    *_, path, _ = command
    return CleanupCommand(
        purpose="copy the output to logsPath",
        arguments=[*command, *further_arguments],
        environment=dict(os.environ),
        timeout=_EXPORT_TIMEOUT,
        awaited=f"its output to be copied to {path}",
        may_be_cut_short=True,
    )


class CleanupQueue:
    """This runs an attempt's cleanup commands one at a time.

    They are children of the runner, so its loop goes on meanwhile.
    """

    def __init__(
        self,
        loop: Loop,
        outputs: tuple[int, ...],
        on_spawned: Callable[[int], None],
        on_failed: Callable[[str], None],
        on_wait: Callable[[str | None], None],
    ) -> None:
        self._loop = loop
        self._outputs = outputs
        self._on_spawned = on_spawned
        self._on_failed = on_failed
        self._on_wait = on_wait
        self._patience: float | None = None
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

    def hurry(self, seconds: float) -> None:
        """Give a command that may be cut short only this much longer, as the attempt is being stopped."""
        if self._patience is None:
            self._patience = seconds
            if self.pid and self._timer and self._queue[0][0].may_be_cut_short:
                self._timer.cancel()
                self._timer = self._loop.later(seconds, partial(self._give_up, self.pid))

    def _start(self) -> None:
        command, _ = self._queue[0]
        try:
            self.pid = commands.spawn(
                command.arguments[0], command.arguments, command.environment, self._outputs
            )
        except (OSError, ValueError):
            self._timer = self._loop.later(0, partial(self.reaped, 1))
        else:
            patience = self._patience if command.may_be_cut_short else None
            self._timer = self._loop.later(patience or command.timeout, partial(self._give_up, self.pid))
            self._on_wait(command.awaited)
            self._on_spawned(self.pid)

    @staticmethod
    def _give_up(pid: int) -> None:
        signal_group(pid, signal.SIGKILL)

    def reaped(self, status: int) -> None:
        """Take the exit of the current command, and start the next."""
        if self._timer:
            self._timer.cancel()
        self.pid = None
        self._on_wait(None)
        command, then = self._queue.popleft()
        if status:
            self._on_failed(f"could not {command.purpose}")
        if self._queue:
            self._start()
        then()
