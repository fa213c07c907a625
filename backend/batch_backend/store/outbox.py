"""What must be written to users' files. It is committed with its cause, and kept until it is written."""

import os
from typing import Literal, NamedTuple

from batch_backend.store.database import Database


class PendingWrite(NamedTuple):
    job: int
    kind: Literal["append", "replace", "retire"]
    path: str
    text: str = ""
    size: int = 0
    """Of the file before an append, to tell after a crash whether the append was made."""
    umask: int = 0o077
    """The submitter's, which `Outbox.add` fills in."""


class Outbox:
    def __init__(self, database: Database) -> None:
        self._db = database

    def pending(self) -> list[tuple[int, PendingWrite]]:
        rows = self._db.run("SELECT id, job, kind, path, text, size, umask FROM outbox ORDER BY id")
        return [
            (number, PendingWrite(job, kind, os.fsdecode(path), os.fsdecode(text), *rest))
            for number, job, kind, path, text, *rest in rows
        ]

    def add(self, writes: list[PendingWrite]) -> None:
        self._db.run_many(
            """INSERT INTO outbox (job, kind, path, text, size, umask)
                VALUES (?1, ?2, ?3, ?4, ?5, (SELECT umask FROM specs WHERE job = ?1))""",
            ((it.job, it.kind, os.fsencode(it.path), os.fsencode(it.text), it.size) for it in writes),
        )

    def remove(self, numbers: list[int]) -> None:
        self._db.run_many("DELETE FROM outbox WHERE id = ?", ((it,) for it in numbers))
