"""This module copies a task's output from the files that the cluster writes.

The copy's cursor is stored, so its keys stay:

    ATTEMPT.STREAM   a `_Place`
    ATTEMPT.paths    the files from which a native task's attempt is copied
    attempt          the first attempt that may have more output
    said             the notes that have been added
    cluster          the checksums of the cluster's own lines that have been copied
"""

import os
import time
import zlib
from collections.abc import Sequence
from typing import TypedDict

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.memos import task_memo
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import TaskRange

_CHUNK_BYTES = 4 * 2**20
_HEAD_BYTES = 256
_MAX_CLUSTER_LINES = 20


class _Place(TypedDict):
    """A `_Place` says how much of one stream has been copied."""

    at: int
    head: int
    """The checksum of the first bytes, which shows whether the file has been written over."""


def _place(copy: LogCopy, attempt: int, stream: int) -> _Place:
    place: _Place = copy.cursor.setdefault(f"{attempt}.{stream}", _Place(at=0, head=0))
    return place


def _append(copy: LogCopy, task: int, attempt: int, stream: int, path: str) -> bool:
    """Copy a chunk, and return whether there is more. A file that was written over is copied anew."""
    place = _place(copy, attempt, stream)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        head = os.pread(file.fileno(), _HEAD_BYTES, 0)
        if status.st_size < place["at"] or zlib.crc32(head[: place["at"]]) != place["head"]:
            warning = f"warning: {path} was written over; it follows from its start"
            copy.note(task, attempt, warning, time.time())
            place["at"] = 0
        data = os.pread(file.fileno(), _CHUNK_BYTES, place["at"])
    copy.write(task, attempt, stream, data, status.st_mtime)
    place["at"] += len(data)
    place["head"] = zlib.crc32(head[: place["at"]])
    return len(data) == _CHUNK_BYTES


def append_whole(copy: LogCopy, task: int, attempt: int, stream: int, data: bytes) -> None:
    """Copy what is new in `data`, which is a stream from its start."""
    place = _place(copy, attempt, stream)
    if len(data) > place["at"]:
        copy.write(task, attempt, stream, data[place["at"] :], time.time())
        place["at"] = len(data)
        place["head"] = zlib.crc32(data[:_HEAD_BYTES])


def note_once(copy: LogCopy, task: int, attempt: int, text: str) -> None:
    """Add a line to the attempt's `system` stream, unless it has been added before."""
    added = copy.cursor.setdefault("said", [])
    key = f"{attempt} {text}"
    if key not in added:
        added.append(key)
        copy.note(task, attempt, text, time.time())


def _last_attempt(tasks: TaskRange) -> int:
    return max(0, len(tasks.attempts) - 1)


def copy_scripted(folder: JobFolder, task: int, tasks: TaskRange, copy: LogCopy, pack: int) -> bool:
    """Copy some output of a scripted task, and return whether there is more.

    Every attempt has files of its own. What the cluster itself printed joins the `system` stream.
    """
    for attempt in range(copy.cursor.get("attempt", 0), len(tasks.attempts)):
        copy.cursor["attempt"] = attempt
        more = False
        for stream, suffix in enumerate(("out", "err")):
            path = folder.task_file(task, f"{attempt}.{suffix}")
            if os.path.exists(path):
                more |= _append(copy, task, attempt, stream, path)
        if more:
            return True
    for line in folder.read(f"tasks/{task // pack}.cluster").splitlines()[-_MAX_CLUSTER_LINES:]:
        copied = copy.cursor.setdefault("cluster", [])
        checksum = zlib.crc32(line.encode())
        if checksum not in copied:
            copied.append(checksum)
            copy.note(task, _last_attempt(tasks), line, time.time())
    return False


def copy_native(task: int, tasks: TaskRange, paths: Sequence[str], copy: LogCopy, advice: str) -> bool:
    """Copy some output of a native job's task, whose last attempt has `paths`. Return whether there is more.

    Of an attempt whose files the next wrote over, we have only what was copied at the time.
    `advice` is added to the warning about a file that cannot be read.
    """
    attempts = {int(number): files for number, files in task_memo(tasks).get("earlier_logs", {}).items()}
    more = [_copy_attempt(task, number, files, copy, has_ended=True) for number, files in attempts.items()]
    last = _last_attempt(tasks)
    more.append(_copy_attempt(task, last, paths, copy, has_ended=tasks.state.finished, advice=advice))
    return any(more)


def _follow_paths(copy: LogCopy, task: int, attempt: int, paths: Sequence[str]) -> None:
    """Take back what was said of the attempt's files, if it now has others."""
    if copy.cursor.get(f"{attempt}.paths") != list(paths):
        copy.cursor[f"{attempt}.paths"] = list(paths)
        copy.cursor["said"] = [key for key in copy.cursor.get("said", ()) if key.split()[0] != str(attempt)]
        copy.clear_notes(task, attempt)


def _copy_attempt(
    task: int, attempt: int, paths: Sequence[str], copy: LogCopy, *, has_ended: bool, advice: str = ""
) -> bool:
    _follow_paths(copy, task, attempt, paths)
    if not any(paths):
        note_once(copy, task, attempt, "warning: the job names no file for its output")
    elif paths[0] == paths[-1] and os.path.exists(paths[0]):
        note_once(copy, task, attempt, "stderr went to the same file as stdout")
    more = False
    for stream, path in enumerate(paths):
        if path and (stream == 0 or path != paths[0]):
            try:
                more |= _append(copy, task, attempt, stream, path)
            except OSError as error:
                if has_ended or not isinstance(error, FileNotFoundError):
                    note_once(copy, task, attempt, f"warning: cannot read {path}: {error.strerror}{advice}")
    return more
