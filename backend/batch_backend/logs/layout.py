"""This module defines how an attempt's output lies on disk.

The runner imports it, so it uses only the standard library.

`7.0.stdout` and `7.0.stderr` hold the raw bytes of task 7, attempt 0, and exist once it has printed.
`7.0.marks` is a row of `Mark`s, which give those bytes a time and one order across both streams.
A stream that outgrows half its cap goes on in `7.0.stdout.tail/OFFSET`, of which two are kept.
"""

import struct
from typing import NamedTuple

STREAMS = ("stdout", "stderr")
MARK = struct.Struct("<dBQQ")


class Mark(NamedTuple):
    """A `Mark` says that from `time` on, `stream` was being written. It has both streams' lengths before."""

    time: float
    stream: int
    stdout: int
    stderr: int

    @property
    def offsets(self) -> tuple[int, int]:
        return self.stdout, self.stderr

    @property
    def position(self) -> int:
        """Return how many bytes had been printed in all."""
        return self.stdout + self.stderr


class LogPaths(NamedTuple):
    """A `LogPaths` names the files of one attempt, which all begin with `stem`."""

    stem: str

    @classmethod
    def of(cls, job_folder: str, task: int, attempt: int) -> "LogPaths":
        """Return the paths of an attempt. Tasks are a thousand to a folder, to keep folders small."""
        return cls(f"{job_folder}/{task // 1000}/{task}.{attempt}")

    @property
    def marks(self) -> str:
        return f"{self.stem}.marks"

    def head(self, stream: int) -> str:
        """Return the file with the start of the stream."""
        return f"{self.stem}.{STREAMS[stream]}"

    def tail(self, stream: int) -> str:
        """Return the folder with the latest parts of a stream that outgrew half its cap."""
        return f"{self.head(stream)}.tail"
