"""This module reads what a log's end says: how far a task is, when it last printed, and why it failed.

A log that cannot be read says nothing, so that no job's row or end ever depends on its files.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import accumulate

from batch_backend.logs import noise
from batch_backend.logs.attempt_log import decode
from batch_backend.logs.causes import Candidate, Strength, best_candidate
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.marks import Marks
from batch_backend.logs.stream import StreamFile
from batch_backend.logs.terminal import clean, percent
from batch_backend.model.settings import SeverityRule
from batch_backend.model.text import clip

_STDOUT = 0
_STDERR = 1
_PROGRESS_BYTES = 2048
_FAILURE_BYTES = 16384
_FAILURE_LINES = 200
_MAX_LINE_LENGTH = 300


def progress(paths: LogPaths) -> int | None:
    """Return the percentage that the last line of a stream shows, if that is a progress display."""
    for stream in (_STDERR, _STDOUT):
        text = ""
        with suppress(OSError), ExitStack() as cleanup:
            text = decode(StreamFile(paths, stream, cleanup).last_bytes(_PROGRESS_BYTES))
        last_line = text.rstrip("\n").rpartition("\n")[2]
        if (value := percent(last_line)) is not None:
            return value
    return None


def last_printed(paths: LogPaths) -> float | None:
    """Return when the attempt last printed, or None if it never has."""
    with suppress(OSError):
        return os.stat(paths.marks).st_mtime
    return None


def size(paths: LogPaths) -> int:
    """Return how many bytes have been printed."""
    with suppress(OSError), ExitStack() as cleanup:
        return sum(StreamFile(paths, stream, cleanup).size for stream in (_STDOUT, _STDERR))
    return 0


def _best_of_stream(paths: LogPaths, stream: int, rules: Sequence[SeverityRule]) -> Candidate | None:
    with ExitStack() as cleanup:
        file = StreamFile(paths, stream, cleanup)
        raw_lines = file.last_bytes(_FAILURE_BYTES).split(b"\n")[-_FAILURE_LINES:]

    @cache
    def times() -> list[float]:
        lengths = [len(line) + 1 for line in raw_lines]
        offsets = list(accumulate(lengths[:-1], initial=file.size + 1 - sum(lengths)))
        with ExitStack() as cleanup:
            marks = Marks(paths, cleanup)
            return [time for _, time in marks.place(stream, offsets)] if marks else [0] * len(offsets)

    lines = [clean(decode(line)).text for line in raw_lines]
    return best_candidate(lines, rules, time_of=lambda index: times()[index])


def _overrules(stdout: Candidate, stderr: Candidate | None) -> bool:
    """Return whether stdout explains a failure better than stderr, which has no conclusive error."""
    if stdout.strength is Strength.UNMARKED:  # any program's output ends with something
        return False
    if stderr is None:
        return True
    if stderr.strength is Strength.RELAY:
        return stdout.strength > Strength.RELAY
    if stderr.strength >= Strength.WEAK:
        return stdout.strength is Strength.ERROR and stdout.is_recent
    return stdout.strength is Strength.ERROR


def failure_line(paths: LogPaths, rules: Sequence[SeverityRule], *, killed: bool = False) -> str | None:
    """Return the line that best says what went wrong, or None if the task printed nothing of the kind.

    A `killed` task gets only an error. Its last line is no cause, and would split its group of failures.
    """
    try:
        return _failure_line(paths, rules, killed=killed)
    except OSError as error:
        return f"its log cannot be read: {error.strerror}"


def _failure_line(paths: LogPaths, rules: Sequence[SeverityRule], *, killed: bool) -> str | None:
    best = _best_of_stream(paths, _STDERR, rules)
    if best and killed and best.strength is Strength.UNMARKED:
        best = None
    if not best or best.strength < Strength.ERROR or noise.MISSING_FILE.match(best.text):
        stdout = _best_of_stream(paths, _STDOUT, rules)
        if stdout and _overrules(stdout, best):
            best = stdout
    return clip(" ".join(best.text.split()), _MAX_LINE_LENGTH) if best else None
