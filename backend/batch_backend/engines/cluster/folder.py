"""This module keeps each job's folder, on the file system that we share with the workers."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from batch_backend.engines.cluster.script import uid
from batch_backend.model.errors import Unreachable


class JobFolder:
    """A `JobFolder` holds the files of a job that we submitted. Queued jobs rely on its layout.

    Every job has `receipt-N`, with what the cluster printed at each submission. A scripted job also has
    the files of `script.job_files`, `orders`, and in `tasks/`: `INDEX.journal`, `INDEX.ATTEMPT.out`,
    `INDEX.ATTEMPT.err` and `INDEX.cluster`, which takes what the cluster itself prints. The files
    `INDEX.ATTEMPT.fault` and `INDEX.ATTEMPT.over` pass between the processes of the script.
    A packed job has `wanted-N` and `continues-N` for each submission.
    Its `.cluster` files go by allocation.
    """

    def __init__(self, root: Path, request_id: str) -> None:
        self.path = root / uid(request_id)

    def write(self, files: Mapping[str, str]) -> None:
        """Write the files, by name. Each changes at once, as a task may be reading it."""
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / "tasks").mkdir(exist_ok=True)
            for name, text in files.items():
                path = self.path / name
                path.parent.mkdir(exist_ok=True)
                fresh = path.with_name(f"{path.name}.new")
                fresh.write_bytes(os.fsencode(text))
                fresh.chmod(0o700 if name.endswith(".sh") else 0o600)
                fresh.replace(path)
        except OSError as error:
            raise Unreachable(f"cannot write to {self.path}: {error.strerror}") from None

    def write_orders(self, orders: Iterable[Sequence[object]]) -> None:
        self.write({"orders": "".join(" ".join(map(str, order)) + "\n" for order in orders)})

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def task_file(self, index: int, suffix: str) -> str:
        return f"{self.path}/tasks/{index}.{suffix}"

    def last_output(self, index: int, attempt: int) -> float | None:
        """Return when an attempt last printed, or else began. Opening a log has NFS ask its server."""
        times = []
        for suffix in ("out", "err"):
            with suppress(OSError), open(self.task_file(index, f"{attempt}.{suffix}"), "rb") as file:
                times.append(os.fstat(file.fileno()).st_mtime)
        return max(times, default=None)

    def journalled(self) -> set[int]:
        """Return the indexes of the tasks that have a journal, and so have reached a worker."""
        with suppress(OSError):
            names = (name.partition(".") for name in os.listdir(self.path / "tasks"))
            return {int(index) for index, _, suffix in names if suffix == "journal" and index.isdigit()}
        return set()

    def read(self, name: str) -> str:
        """Return the text of a file, or nothing if it cannot be read."""
        with suppress(OSError):
            return (self.path / name).read_text(errors="replace")
        return ""

    def count_receipts(self) -> int:
        """Return how many times the job, or part of it, has been submitted."""
        return len(list(self.path.glob("receipt-*")))

    @asynccontextmanager
    async def locked_receipt(self, name: str) -> AsyncIterator[IO[bytes]]:
        """Open and lock the file that takes the output of the program that submits.

        That program inherits the lock, and outlives a daemon that is killed. So the next daemon waits
        for it, finds the job's id here, and does not submit again.
        """
        with open(self.path / name, "ab") as file:
            while not _try_lock(file):
                await asyncio.sleep(0.05)
            yield file


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some shared file systems have no locks; the tag on the job still guards
        pass
    return True
