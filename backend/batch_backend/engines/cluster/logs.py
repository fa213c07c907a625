"""Copying a task's output from the files that the cluster writes."""

import os
import time
import zlib
from collections.abc import Sequence
from typing import Any

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import TaskRange

CHUNK = 4 * 2**20
_HEAD = 256


def _append(copy: LogCopy, task: int, attempt: int, stream: int, path: str) -> bool:
    """Return whether there is more. A file that was written over is followed from its new start."""
    place: dict[str, Any] = copy.cursor.setdefault(f"{attempt}.{stream}", {"at": 0, "head": 0})
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status, head = os.fstat(file.fileno()), os.pread(file.fileno(), _HEAD, 0)
        if status.st_size < place["at"] or zlib.crc32(head[: place["at"]]) != place["head"]:
            copy.note(
                task, attempt, f"warning: {path} was written over; it follows from its start", time.time()
            )
            place["at"] = 0
        data = os.pread(file.fileno(), CHUNK, place["at"])
    copy.write(task, attempt, stream, data, status.st_mtime)
    place["at"] += len(data)
    place["head"] = zlib.crc32(head[: place["at"]])
    return len(data) == CHUNK


def append_whole(copy: LogCopy, task: int, attempt: int, stream: int, data: bytes) -> None:
    """Take what is new of a stream that was given from its start."""
    place = copy.cursor.setdefault(f"{attempt}.{stream}", {"at": 0, "head": 0})
    if len(data) > place["at"]:
        copy.write(task, attempt, stream, data[place["at"] :], time.time())
        place.update(at=len(data), head=zlib.crc32(data[:_HEAD]))


def note_once(copy: LogCopy, task: int, attempt: int, text: str) -> None:
    if (mark := f"{attempt} {text}") not in (said := copy.cursor.setdefault("said", [])):
        said.append(mark)
        copy.note(task, attempt, text, time.time())


def copy_ours(folder: JobFolder, task: int, tasks: TaskRange, copy: LogCopy) -> bool:
    """Every attempt has files of its own. What the cluster itself printed joins the `system` stream."""
    for attempt in range(copy.cursor.get("attempt", 0), len(tasks.attempts)):
        copy.cursor["attempt"] = attempt
        paths = [folder.task_file(task, f"{attempt}.{suffix}") for suffix in ("out", "err")]
        if [it for it in enumerate(paths) if os.path.exists(it[1]) and _append(copy, task, attempt, *it)]:
            return True
    for line in folder.read(f"tasks/{task}.cluster").splitlines()[-20:]:
        if (mark := zlib.crc32(line.encode())) not in (said := copy.cursor.setdefault("cluster", [])):
            said.append(mark)
            copy.note(task, max(0, len(tasks.attempts) - 1), line, time.time())
    return False


def copy_theirs(task: int, tasks: TaskRange, paths: Sequence[str], copy: LogCopy) -> bool:
    """Each run writes over the one before, so of earlier runs we have what was copied at the time."""
    attempt, more = max(0, len(tasks.attempts) - 1), False
    if not any(paths):
        note_once(copy, task, attempt, "warning: the job names no file for its output")
    for stream, path in enumerate(paths):
        if path and (stream == 0 or path != paths[0]):
            try:
                more |= _append(copy, task, attempt, stream, path)
            except OSError as error:
                if tasks.state.finished or not isinstance(error, FileNotFoundError):
                    note_once(copy, task, attempt, f"warning: cannot read {path}: {error.strerror}")
    return more
