"""This module reads what a log's end says: how far a task is, when it last printed, and why it failed."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from batch_backend.logs.attempt_log import decode
from batch_backend.logs.causes import error_line
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.stream import StreamFile
from batch_backend.logs.terminal import clean, percent
from batch_backend.model.settings import SeverityRule
from batch_backend.model.text import clip

_STDERR_FIRST = (1, 0)
_PROGRESS_BYTES = 2048
_FAILURE_BYTES = 16384
_FAILURE_LINES = 200
_MAX_LINE_LENGTH = 300


def _last_lines(paths: LogPaths, stream: int, length: int) -> list[str]:
    with ExitStack() as cleanup:
        return decode(StreamFile(paths, stream, cleanup).last_bytes(length)).rstrip("\n").split("\n")


def progress(paths: LogPaths) -> int | None:
    """Return the percentage that the last line of a stream shows, if that is a progress display."""
    for stream in _STDERR_FIRST:
        last_line = _last_lines(paths, stream, _PROGRESS_BYTES)[-1]
        if (value := percent(last_line)) is not None:
            return value
    return None


def last_printed(paths: LogPaths) -> float | None:
    """Return when the attempt last printed, or None if it never has."""
    with suppress(FileNotFoundError):
        return os.stat(paths.marks).st_mtime
    return None


def size(paths: LogPaths) -> int:
    """Return how many bytes have been printed."""
    with ExitStack() as cleanup:
        return sum(StreamFile(paths, stream, cleanup).size for stream in (0, 1))


def failure_line(paths: LogPaths, rules: Sequence[SeverityRule], *, killed: bool = False) -> str | None:
    """Return the line that best says what went wrong or, if there is no error, the last line of stderr.

    A `killed` task gets only an error. Its last line is no cause, and would split its group of failures.
    """
    stderr, stdout = (
        [clean(line).text for line in _last_lines(paths, stream, _FAILURE_BYTES)[-_FAILURE_LINES:]]
        for stream in _STDERR_FIRST
    )
    line = error_line(stderr, rules) or error_line(stdout, rules)
    if not line and not killed:
        line = next((text for text in reversed(stderr) if text.strip()), None)
    return clip(" ".join(line.split()), _MAX_LINE_LENGTH) if line else None
