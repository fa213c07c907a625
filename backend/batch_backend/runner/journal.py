"""The journal is the runner's append-only file of every start and exit that the daemon has not yet stored.

It is never synced: the page cache outlives any process. After a reboot it may be short, so the
daemon then counts every attempt that it had handed out as launched.
"""

import json
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from batch_backend.runner.protocol import Record, encode

_COMPACT_ABOVE = 2**20


class Journal:
    """This writes the journal, and remembers each record until the daemon has acknowledged it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._size = 0
        self._seq = 0
        self._unwritten = b""
        self.unacknowledged: deque[Record] = deque()

    def append(self, record: Record, *, only_if_written: bool = False) -> bytes | None:
        """Number the record, keep it and return its line.

        On a full disk the record is kept in memory; with `only_if_written` it is dropped, and None returned.
        """
        record["seq"] = self._seq + 1
        line = encode(record)
        if not self._write(self._unwritten + line):
            if only_if_written:
                return None
            self._unwritten += line
        self._seq += 1
        self.unacknowledged.append(record)
        return line

    def durable(self) -> bool:
        """Try again to write what is only in memory, and return whether exiting now would lose nothing."""
        return not self._unwritten or not self.unacknowledged or self._write(self._unwritten)

    def acknowledge(self, seq: int) -> None:
        while self.unacknowledged and self.unacknowledged[0]["seq"] <= seq:
            self.unacknowledged.popleft()
        if self._size > _COMPACT_ABOVE:
            with suppress(OSError):
                self._compact()

    def _write(self, lines: bytes) -> bool:
        with suppress(OSError):
            if os.pwrite(self._file, lines, self._size) == len(lines):
                self._size += len(lines)
                self._unwritten = b""
                return True
        os.ftruncate(self._file, self._size)
        return False

    def _compact(self) -> None:
        """Replace the file by one that holds only the unacknowledged records."""
        lines = b"".join(map(encode, self.unacknowledged))
        fresh = self._path.with_suffix(".new")
        fresh.write_bytes(lines)
        descriptor = os.open(fresh, os.O_WRONLY)
        fresh.replace(self._path)
        os.close(self._file)
        self._file = descriptor
        self._size = len(lines)
        self._unwritten = b""


def read_journal(path: Path) -> list[Record]:
    """Return the records up to the first line that a crash left torn."""
    records: list[Record] = []
    with suppress(FileNotFoundError, ValueError), path.open("rb") as lines:
        for line in lines:
            records.append(json.loads(line))
    return records
