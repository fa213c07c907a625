"""This module asks other programs, such as nvidia-smi, for something, without the loop waiting for them."""

import os
import signal
from collections.abc import Callable

from batch_backend.runner import commands
from batch_backend.runner.loop import Loop
from batch_backend.runner.processes import signal_group

_MAX_BYTES = 2**20


class Query:
    """A query runs a command, and hands over what it printed once it has closed its stdout.

    A command that cannot be started has printed nothing. One that takes too long is killed.
    """

    def __init__(
        self,
        loop: Loop,
        arguments: list[str],
        environment: dict[str, str],
        timeout: float,
        then: Callable[[str], None],
    ) -> None:
        self._loop = loop
        self._then = then
        self._printed = b""
        self._pid: int | None = None
        self._reader: int | None = None
        try:
            self._spawn(arguments, environment)
        except (OSError, ValueError):
            self._timer = loop.later(0, self._hand_over)
        else:
            self._timer = loop.later(timeout, self._kill)

    def _spawn(self, arguments: list[str], environment: dict[str, str]) -> None:
        self._reader, writer = os.pipe()
        try:
            with open(os.devnull, "wb") as nowhere:
                self._pid = commands.spawn(arguments[0], arguments, environment, (writer, nowhere.fileno()))
        except BaseException:
            os.close(self._reader)
            self._reader = None
            raise
        finally:
            os.close(writer)
        self._loop.watch(self._reader, self._on_readable)

    def cancel(self) -> None:
        """End the command, and hand nothing over."""
        self._kill()
        self._close()

    def _on_readable(self) -> None:
        assert self._reader is not None
        if data := os.read(self._reader, 2**16):
            self._printed = (self._printed + data)[:_MAX_BYTES]
        else:
            self._hand_over()

    def _kill(self) -> None:
        if self._pid:
            signal_group(self._pid, signal.SIGKILL)

    def _hand_over(self) -> None:
        self._close()
        self._then(self._printed.decode(errors="replace"))

    def _close(self) -> None:
        self._timer.cancel()
        self._pid = None
        if self._reader is not None:
            self._loop.unwatch(self._reader)
            os.close(self._reader)
            self._reader = None
