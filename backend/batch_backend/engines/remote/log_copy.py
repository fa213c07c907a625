"""This module writes remote output in the local layout, so that it is served just as local output is."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend.logs.layout import MARK, LogPaths
from batch_backend.model.units import format_size


def _notes_path(paths: LogPaths) -> str:
    return f"{paths.stem}.system"


def read_notes(paths: LogPaths) -> list[tuple[float, str]]:
    """Return the time and text of each line that `LogCopy.note` wrote for an attempt."""
    with suppress(FileNotFoundError), open(_notes_path(paths)) as file:
        return [(time, text) for time, text in (json.loads(line) for line in file if line.endswith("\n"))]
    return []


class LogCopy:
    """A `LogCopy` is what a driver writes to during one fetch.

    Nothing counts until `commit`, so no line is doubled or lost, whenever the daemon is killed.
    """

    def __init__(self, folder: Path, name: str, cap: int) -> None:
        self._folder = folder
        self._state_file = folder / f"{name}.cursor"
        self._cap = cap
        state = json.loads(self._state_file.read_bytes()) if self._state_file.exists() else {}
        self.cursor: dict[str, Any] = state.get("cursor", {})
        """The driver notes here how far it has read. It must be fit for JSON."""
        self.complete: bool = state.get("complete", False)
        """The driver sets this when nothing more can ever come; then it is not asked again."""
        self._sizes: defaultdict[str, int] = defaultdict(int, state.get("sizes", {}))
        """This has the committed size of each file. Bytes beyond it are from a commit that was cut short."""
        self._pending: defaultdict[str, bytearray] = defaultdict(bytearray)

    def write(self, task: int, attempt: int, stream: int, data: bytes, time: float) -> None:
        """Add output, up to the cap on a log's size. `stream` is 0 for stdout and 1 for stderr."""
        paths = LogPaths.of("", task, attempt)
        lengths = [self._length(paths.head(0)), self._length(paths.head(1))]
        data = data[: max(0, self._cap - lengths[stream])]
        if not data:
            return
        self._pending[paths.marks] += MARK.pack(time, stream, *lengths)
        self._pending[paths.head(stream)] += data
        if lengths[stream] + len(data) == self._cap:
            self.note(task, attempt, f"warning: only the first {format_size(self._cap)} is copied here", time)

    def note(self, task: int, attempt: int, text: str, time: float) -> None:
        """Add a line to the `system` stream."""
        path = _notes_path(LogPaths.of("", task, attempt))
        self._pending[path] += json.dumps([time, text]).encode() + b"\n"

    def clear_notes(self, task: int, attempt: int) -> None:
        """Take back all that `note` has added for the attempt."""
        path = _notes_path(LogPaths.of("", task, attempt))
        if self._length(path):
            self._sizes[path] = 0
            self._pending[path].clear()

    def _length(self, name: str) -> int:
        return self._sizes.get(name, 0) + len(self._pending.get(name, b""))

    def commit(self) -> None:
        """Append what was added to the files, and then store the cursor and their new sizes in one step."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        # Marks first, so that a reader never meets bytes without one.
        for name in sorted(self._pending, key=lambda name: not name.endswith(".marks")):
            path = f"{self._folder}{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "ab") as file:
                file.truncate(self._sizes[name])
                self._sizes[name] += file.write(self._pending[name])
        self._pending.clear()
        fresh = self._state_file.with_suffix(".new")
        fresh.write_text(json.dumps({"cursor": self.cursor, "complete": self.complete, "sizes": self._sizes}))
        fresh.replace(self._state_file)
