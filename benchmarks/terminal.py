"""This module runs a program in a real pseudo-terminal, and reads what its screen shows."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import pyte

_WAIT_TIMEOUT = 60


class Terminal:
    """A `Terminal` is a running program with an emulated screen.

    `options` go to `Popen`, and must have `env`.
    """

    def __init__(self, command: Sequence[object], size: tuple[int, int] = (120, 36), **options: Any) -> None:
        self._fd, inner = pty.openpty()
        self._screen = pyte.Screen(*size)
        self._emulator = pyte.ByteStream(self._screen)
        self._unshown = b""
        self.resize(*size)
        unsized = {key: value for key, value in options.pop("env").items() if key not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=unsized | {"TERM": "xterm-256color", "COLORTERM": "truecolor"},
            stdin=inner,
            stdout=inner,
            stderr=inner,
            **options,
        )
        os.close(inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        try:
            self.process.wait(_WAIT_TIMEOUT)
        finally:
            self.process.kill()

    def hang_up(self) -> None:
        with suppress(OSError):
            os.close(self._fd)
        self._fd = -1

    def resize(self, columns: int, rows: int) -> None:
        self._screen.resize(rows, columns)
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys: str) -> None:
        os.write(self._fd, keys.encode())

    def read(self, seconds: float) -> bytes:
        """Return what the program writes next, if it does in time.

        Emulating is slow, so that waits until `text` is wanted.
        """
        with suppress(OSError):
            if select.select([self._fd], [], [], seconds)[0]:
                self._unshown += (data := os.read(self._fd, 2**16))
                return data
        return b""

    def forget(self) -> None:
        """Drop what has been read but not yet shown on the screen."""
        self._unshown = b""

    @property
    def text(self) -> str:
        while self.read(0):
            pass
        self._emulator.feed(self._unshown)
        self.forget()
        return "\n".join(self._screen.display)

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _WAIT_TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self.text)
            self.read(0.05)

    def shows(self, *patterns: str) -> None:
        """Wait until the screen matches every pattern."""

        def all_shown() -> bool:
            text = self.text
            return all(re.search(pattern, text) for pattern in patterns)

        self.until(all_shown)

    def writes(self, pattern: str, *, anywhere: bool = False) -> None:
        """Wait until the program writes this, and return at that moment, which makes it fit for timing.

        With `anywhere`, what has been read already counts too.
        """
        start = 0 if anywhere else len(self._unshown)
        wanted = re.compile(pattern.encode())
        self.until(lambda: wanted.search(self._unshown, start))

    def exits(self) -> int:
        """Wait until the program ends, and return its exit status."""
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode
