"""This module stores what must be written to users' files, from its cause's commit until it is written."""

import os
from collections.abc import Collection
from typing import Literal, NamedTuple

from batch_backend.store.database import Database


class PendingWrite(NamedTuple):
    """A `PendingWrite` is one change to an event log or a rescue file."""

    job: int
    kind: Literal["append", "replace", "retire", "rescue"]
    """`retire` sets aside the rescue files of the DAG file at `path`, and `rescue` writes its next one."""
    path: str
    text: str = ""
    size: int = 0
    """This is the file's size before an append, to tell after a crash whether the append was made."""
    umask: int = 0o077
    """This is the submitter's umask, which `Outbox.add` fills in."""


class Outbox:
    """The `Outbox` is the queue of pending writes."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def pending(self, leaving_out: Collection[str] = ()) -> dict[int, PendingWrite]:
        """Return the writes by their ids, oldest first, but for those directly in some folders."""
        rows = self._db.run("SELECT id, job, kind, path, text, size, umask FROM outbox ORDER BY id")
        return {
            write_id: PendingWrite(
                job=job, kind=kind, path=os.fsdecode(path), text=os.fsdecode(text), size=size, umask=umask
            )
            for write_id, job, kind, path, text, size, umask in rows
            if os.path.dirname(os.fsdecode(path)) not in leaving_out
        }

    def add(self, write: PendingWrite) -> None:
        query = """INSERT INTO outbox (job, kind, path, text, size, umask)
            VALUES (?1, ?2, ?3, ?4, ?5, (SELECT umask FROM specs WHERE job = ?1))"""
        self._db.run(
            query, write.job, write.kind, os.fsencode(write.path), os.fsencode(write.text), write.size
        )

    def remove(self, ids: list[int]) -> None:
        self._db.run_many("DELETE FROM outbox WHERE id = ?", ((write_id,) for write_id in ids))
