"""This module stores the jobs that were made through the Google Batch API, and that API's operations."""

from collections.abc import Iterator
from typing import NamedTuple

from batch_backend.store.database import Database

_JOBS = """SELECT served.job, served.name, created, deleting, labels, state, uid
    FROM served JOIN jobs ON jobs.id = served.job JOIN specs ON specs.job = served.job"""
_OPERATION_LIFETIME = 7 * 86400


class GoogleJobRecord(NamedTuple):
    """A `GoogleJobRecord` is a local job as the API knows it."""

    job: int
    name: str
    """This has the form `projects/P/locations/L/jobs/J`."""
    created: float
    deleting: bool
    labels: str
    state: str
    uid: str


class Operation(NamedTuple):
    """An `Operation` is one write through the API, kept so that a repeated `request` has no effect."""

    name: str
    request: str
    verb: str
    job: int
    target: str
    created: float
    ended: float | None = None


class GoogleJobs:
    """This reads and writes the tables `served` and `operations`."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def named(self, name: str) -> GoogleJobRecord | None:
        row = self._db.run(f"{_JOBS} WHERE served.name = ?", name).fetchone()
        return GoogleJobRecord._make(row) if row else None

    def page_after(self, column: str, descending: bool, last: object, limit: int) -> list[GoogleJobRecord]:
        """Return jobs in the order of `column`, which is `job` or `name`, from just past the value `last`."""
        past, direction = ("<", "DESC") if descending else (">", "ASC")
        order = f"ORDER BY served.{column} {direction} LIMIT {limit}"
        if last is None:
            rows = self._db.run(f"{_JOBS} {order}")
        else:
            rows = self._db.run(f"{_JOBS} WHERE served.{column} {past} ? {order}", last)
        return [GoogleJobRecord._make(row) for row in rows]

    def body(self, job: int) -> str:
        """Return the JSON that the job was created with."""
        return str(self._db.value("SELECT body FROM served WHERE job = ?", job))

    def being_deleted(self) -> list[int]:
        return self._db.column("SELECT job FROM served WHERE deleting")

    def operation(self, column: str, value: str) -> Operation | None:
        """Return the operation with this value in `column`, which is `name` or `request`."""
        row = self._db.run(f"SELECT * FROM operations WHERE {column} = ?", value).fetchone()
        return Operation._make(row) if row else None

    def operations(self, after: str) -> Iterator[Operation]:
        """Return the operations other than creations whose names sort after this one."""
        query = "SELECT * FROM operations WHERE name > ? AND verb != 'create' ORDER BY name"
        return map(Operation._make, self._db.run(query, after))

    # Writing, inside a transaction

    def add(self, job: int, name: str, created: float, labels: str, body: str) -> None:
        self._db.run("INSERT INTO served VALUES (?, ?, ?, 0, ?, ?)", job, name, created, labels, body)

    def mark_deleting(self, job: int) -> None:
        self._db.run("UPDATE served SET deleting = 1 WHERE job = ?", job)

    def record(self, operation: Operation) -> None:
        """Store the operation, and drop those that are more than a week older."""
        self._db.run("DELETE FROM operations WHERE created < ?", operation.created - _OPERATION_LIFETIME)
        self._db.run("REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, ?)", *operation)

    def drop_operation(self, name: str) -> None:
        self._db.run("DELETE FROM operations WHERE name = ?", name)
