"""This module drains an attempt's two pipes into its log files.

The task gets pipes and not the files themselves, because `echo x >/dev/stderr` would truncate a file,
and because only a reader can say when each line came.
"""

import errno
import fcntl
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from batch_backend.logs.layout import MARK, LogPaths
from batch_backend.runner.loop import Loop

_DEFAULT_PIPE_BYTES = 2**16
_BUSY_PIPE_BYTES = 2**20
_MARK_INTERVAL = 0.05
_MAX_READS_TO_CATCH_UP = 64
_BUFFER = memoryview(bytearray(_BUSY_PIPE_BYTES))
"""Every read shares this buffer, as fresh memory for each would cost more than the copy."""


def _create(path: str) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        return os.open(path, flags, 0o600)


def _put_back(descriptor: int, path: str) -> bool:
    """Write the open file to its path again if someone has removed it, and return whether that was so."""
    if os.fstat(descriptor).st_nlink:
        return False
    with open(_create(path), "wb") as copy:
        while data := os.pread(descriptor, _BUSY_PIPE_BYTES, copy.tell()):
            copy.write(data)
    return True


def _cause_words(error: OSError) -> str:
    if error.errno == errno.ENOSPC:
        return "the disk was full"
    return f"its log could not be written ({error.strerror})"


class _CappedFile:
    """This stores one stream within the log cap, by dropping the middle of a stream that is too long.

    The head file takes half of the cap. After that come tail files of a quarter each, of which the
    last two are kept.
    """

    def __init__(self, paths: LogPaths, stream: int, cap: int) -> None:
        self._paths = paths
        self._stream = stream
        self._cap = cap
        self._file: int | None = None
        self._room = 0
        self._tails: deque[str] = deque()
        self.length = 0
        """Bytes written, counting those that the cap has since removed."""
        self.removed = 0

    def write(self, data: memoryview) -> None:
        while data:
            if self._file is None or not self._room:
                self._file = self._next_file()
            written = os.write(self._file, data[: self._room])
            self._room -= written
            self.length += written
            data = data[written:]

    def _next_file(self) -> int:
        if not self.length:
            descriptor = _create(self._paths.head(self._stream))
            self._room = self._cap // 2
            return descriptor
        path = f"{self._paths.tail(self._stream)}/{self.length}"
        descriptor = _create(path)
        self.close()
        self._room = self._cap // 4
        self._tails.append(path)
        if len(self._tails) > 2:
            with suppress(FileNotFoundError):
                os.unlink(self._tails.popleft())
            self.removed += self._room
        return descriptor

    def put_back(self) -> bool:
        """Put back the file that is being written, if it was removed. Earlier ones are lost."""
        path = self._tails[-1] if self._tails else self._paths.head(self._stream)
        return self._file is not None and _put_back(self._file, path)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


class Capture:
    """A capture owns one attempt's pipes, and writes what comes through them to its log files.

    Stream 0 is stdout, and stream 1 is stderr.
    """

    def __init__(self, loop: Loop, paths: LogPaths, cap: int) -> None:
        self._loop = loop
        self._paths = paths
        self._files = [_CappedFile(paths, stream, cap) for stream in (0, 1)]
        self._marks: int | None = None
        self._marks_size = 0
        self._last_mark = (-1, 0.0)
        self._grown = [False, False]
        self._unmarked_loss = [0, 0]
        self.lost = 0
        """This counts the bytes that could not be stored."""
        self.cause_of_loss = ""
        self.was_put_back = False
        self.on_output: Callable[[int, memoryview], None] | None = None
        """This is given the stream and the bytes of each read, once they are stored."""
        stdout_reader, stdout_writer = os.pipe()
        stderr_reader, stderr_writer = os.pipe()
        self._readers = (stdout_reader, stderr_reader)
        self.writers = (stdout_writer, stderr_writer)
        for stream, reader in enumerate(self._readers):
            os.set_blocking(reader, False)
            loop.watch(reader, partial(self._on_readable, stream))

    @property
    def stored(self) -> int:
        """Return how many bytes are on disk."""
        return self._marks_size + sum(file.length - file.removed for file in self._files)

    @property
    def capped(self) -> int:
        """Return how many bytes the log cap has removed."""
        return sum(file.removed for file in self._files)

    def catch_up(self) -> int:
        """Take in what the pipes hold, and return how many bytes have been printed."""
        for stream in (0, 1):
            # Bounded, because a process may still be printing.
            for _ in range(_MAX_READS_TO_CATCH_UP):
                if not self._drain(stream):
                    break
        return sum(file.length for file in self._files)

    def close(self) -> None:
        self.catch_up()
        try:
            put_back = [file.put_back() for file in self._files]
            if self._marks is not None:
                put_back.append(_put_back(self._marks, self._paths.marks))
            self.was_put_back = any(put_back)
        except OSError as error:
            self.cause_of_loss = f"its log was removed, and could not be put back ({error.strerror})"
            self.lost += sum(file.length for file in self._files)
        for stream, reader in enumerate(self._readers):
            self._loop.unwatch(reader)
            os.close(reader)
            os.close(self.writers[stream])
            self._files[stream].close()
        if self._marks is not None:
            os.close(self._marks)

    def _on_readable(self, stream: int) -> None:
        if self._drain(stream) >= _DEFAULT_PIPE_BYTES and not self._grown[stream]:
            self._grown[stream] = True
            with suppress(OSError, AttributeError):
                fcntl.fcntl(self._readers[stream], fcntl.F_SETPIPE_SZ, _BUSY_PIPE_BYTES)

    def _drain(self, stream: int) -> int:
        """Read the pipe once, store what came, and return its length."""
        try:
            data = _BUFFER[: os.readv(self._readers[stream], [_BUFFER])]
        except BlockingIOError:
            return 0
        file = self._files[stream]
        before = file.length
        try:
            self._mark(stream)
            if loss := self._unmarked_loss[stream]:
                file.write(memoryview(f"\n[{loss} bytes are missing here: {self.cause_of_loss}]\n".encode()))
                self._unmarked_loss[stream] = 0
                before = file.length
            file.write(data)
        except OSError as error:
            self.cause_of_loss = _cause_words(error)
            missing = max(0, len(data) - (file.length - before))
            self._unmarked_loss[stream] += missing
            self.lost += missing
        if self.on_output:
            self.on_output(stream, data)
        return len(data)

    def _mark(self, stream: int) -> None:
        """Record the time and stream of the bytes to come. It goes first, so no bytes ever lack a mark."""
        now = time.time()
        last_stream, last_time = self._last_mark
        if stream == last_stream and 0 <= now - last_time < _MARK_INTERVAL:
            return
        if self._marks is None:
            self._marks = _create(self._paths.marks)
        mark = MARK.pack(now, stream, self._files[0].length, self._files[1].length)
        if os.pwrite(self._marks, mark, self._marks_size) < len(mark):
            raise OSError(errno.ENOSPC, "no room for a mark")
        self._marks_size += len(mark)
        self._last_mark = (stream, now)
