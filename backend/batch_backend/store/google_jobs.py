"""Jobs that were made through the Google Batch API, by their names there, and its operations."""

from collections.abc import Iterator
from typing import NamedTuple

from batch_backend.store.database import Database

_JOBS = """SELECT served.job, served.name, created, deleting, labels, state, uid
    FROM served JOIN jobs ON jobs.id = served.job JOIN specs ON specs.job = served.job"""
_OPERATIONS_KEPT = 7 * 86400


class GoogleJobRecord(NamedTuple):
    job: int
    name: str
    """`projects/P/locations/L/jobs/J`."""
    created: float
    deleting: bool
    labels: str
    state: str
    uid: str


class Operation(NamedTuple):
    name: str
    request: str
    verb: str
    job: int
    target: str
    created: float
    ended: float | None = None


class GoogleJobs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def named(self, name: str) -> GoogleJobRecord | None:
        return next(map(GoogleJobRecord._make, self._db.run(f"{_JOBS} WHERE served.name = ?", name)), None)

    def following(self, column: str, descending: bool, last: object, limit: int) -> list[GoogleJobRecord]:
        """In order of `job` or `name`, from just past `last`."""
        past = "" if last is None else f"WHERE served.{column} {'<' if descending else '>'} ?"
        query = f"{_JOBS} {past} ORDER BY served.{column} {'DESC' * descending} LIMIT {limit}"
        return list(map(GoogleJobRecord._make, self._db.run(query, *[last] * (last is not None))))

    def body(self, job: int) -> str:
        return str(self._db.value("SELECT body FROM served WHERE job = ?", job))

    def being_deleted(self) -> list[int]:
        return self._db.column("SELECT job FROM served WHERE deleting")

    def operation(self, column: str, value: str) -> Operation | None:
        """By `name` or `request`."""
        rows = self._db.run(f"SELECT * FROM operations WHERE {column} = ?", value)
        return next(map(Operation._make, rows), None)

    def operations(self, after: str) -> Iterator[Operation]:
        query = "SELECT * FROM operations WHERE name > ? AND verb != 'create' ORDER BY name"
        return map(Operation._make, self._db.run(query, after))

    # Writing, inside a transaction

    def add(self, job: int, name: str, created: float, labels: str, body: str) -> None:
        self._db.run("INSERT INTO served VALUES (?, ?, ?, 0, ?, ?)", job, name, created, labels, body)

    def mark_deleting(self, job: int) -> None:
        self._db.run("UPDATE served SET deleting = 1 WHERE job = ?", job)

    def record(self, operation: Operation) -> None:
        self._db.run("DELETE FROM operations WHERE created < ?", operation.created - _OPERATIONS_KEPT)
        self._db.run("REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, ?)", *operation)

    def drop_operation(self, name: str) -> None:
        self._db.run("DELETE FROM operations WHERE name = ?", name)
