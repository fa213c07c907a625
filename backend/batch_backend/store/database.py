"""This module opens the database safely, migrates it, and commits even when the disk is full."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from batch_backend.home import FileIdentity, identity
from batch_backend.model.errors import BatchError, Unreachable

APPLICATION_ID = int.from_bytes(b"btui")
BALLAST_BYTES = 8 * 2**20
_BALLAST_STEP = 2**19
_ROWS_PER_INSERT = 100
_OUT_OF_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)

T = TypeVar("T")


class CannotWrite(BatchError):
    """This error means that the disk had no room for a transaction, which was rolled back."""


class UnusableDatabase(Unreachable):
    """This error means that the file is not one that this version may use."""

    def __init__(self, message: str, connection: sqlite3.Connection | None) -> None:
        super().__init__(message)
        # Closing it would move the write-ahead log into the file, which is to stay untouched.
        self.connection = connection


def migrations() -> list[str]:
    """Return the SQL scripts that build the schema, oldest first."""
    folder = resources.files(__package__) / "migrations"
    return [file.read_text() for file in sorted(folder.iterdir(), key=lambda file: file.name)]


def placeholders(count: int) -> str:
    """Return `?, ?, ?` for so many SQL parameters."""
    return ", ".join("?" * count)


class Database:
    """A `Database` is the one connection to the SQLite file.

    It keeps a file of *ballast*, which only takes up space, and gives that up bit by bit when the disk has no
    other room. So a person can still cancel and delete jobs on a full disk.
    """

    def __init__(self, path: Path, ballast: Path) -> None:
        self._path = path
        self._ballast = ballast
        self._open()

    def _open(self) -> None:
        self._connection = sqlite3.connect(self._path, isolation_level=None, timeout=0)
        self.run("PRAGMA locking_mode = EXCLUSIVE")  # so that WAL needs no shared memory, which NFS lacks
        version = self._inspect()
        if not version:
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
        self._with_room(lambda: self.run("PRAGMA journal_mode = WAL"), BALLAST_BYTES)
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA secure_delete = FAST")
        self.run("PRAGMA temp_store = MEMORY")
        self.run(f"PRAGMA journal_size_limit = {BALLAST_BYTES}")
        for number, script in enumerate(migrations()[version:], version + 1):
            stamp = f"PRAGMA user_version = {number}; PRAGMA application_id = {APPLICATION_ID};"
            self._connection.executescript(f"BEGIN; {script}; {stamp} COMMIT;")
        self._identities = self._files_now()

    def _files_now(self) -> list[FileIdentity | None]:
        return [identity(self._path), identity(f"{self._path}-wal")]

    @property
    def is_in_place(self) -> bool:
        """Return whether the files that we have open still have their names."""
        return self._files_now() == self._identities

    def put_back(self) -> Path | None:
        """Write the database under its name again, from the files that we have open.

        If another file has taken that name, keep it under a new one, and return that.
        """
        fresh = Path(f"{self._path}.new")
        fresh.unlink(missing_ok=True)
        with closing(sqlite3.connect(fresh)) as copy:
            self._connection.backup(copy)
        kept = None
        if identity(self._path) not in (None, self._identities[0]):
            kept = self._path.rename(f"{self._path}.found-{time.time_ns()}")
        Path(f"{self._path}-wal").unlink(missing_ok=True)  # it belongs to the old file
        fresh.rename(self._path)
        self._connection.close()
        self._open()
        return kept

    def _inspect(self) -> int:
        """Return the file's schema version, or raise `UnusableDatabase` without having changed it."""
        had_log = Path(f"{self._path}-wal").exists()
        try:
            version: int = self.value("PRAGMA user_version")
            if self.value("PRAGMA application_id") != APPLICATION_ID and self.value("PRAGMA schema_version"):
                fault = "is not a batch-tui database. Move it away to start afresh"
            elif version > len(migrations()):
                fault = f"is from a newer batch-tui (format {version}). Upgrade batch-tui to open it"
            elif self.value("PRAGMA quick_check(1)") != "ok":
                raise sqlite3.DatabaseError("its pages do not add up")
            else:
                return version
        except sqlite3.OperationalError as error:
            fault = f"cannot be opened: {error}"
        except sqlite3.DatabaseError as error:
            fault = f"is corrupt ({error}). Restore it from a backup, or move it away to start afresh"
        if not had_log:
            self._connection.close()
        raise UnusableDatabase(
            f"{self._path} {fault}. It was left untouched.", self._connection if had_log else None
        )

    def run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def run_many(self, sql: str, rows: Iterable[Sequence[object] | Mapping[str, object]]) -> None:
        self._connection.executemany(sql, rows)

    def insert_many(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        """Run `into`, an INSERT without its VALUES, with many rows at a time, which is far quicker."""
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            values = ", ".join([f"({placeholders(len(some[0]))})"] * len(some))
            self.run(f"{into} VALUES {values}", *chain.from_iterable(some))

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self.run(sql, *parameters).fetchone()
        return row[0] if row else None

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.run(sql, *parameters)]

    def transact(self, work: Callable[[], T], *, ballast: int = BALLAST_BYTES) -> T:
        """Run `work` in one transaction, and return its result.

        On a full disk `work` may run several times, until no more than `ballast` bytes of the ballast have
        been given up. After that, raise `CannotWrite`.
        """

        def attempt() -> T:
            self.run("BEGIN")
            try:
                result = work()
                self.run("COMMIT")
            except BaseException:
                self._connection.rollback()
                raise
            return result

        return self._with_room(attempt, ballast)

    def _with_room(self, work: Callable[[], T], ballast: int) -> T:
        """Run `work`, and while the disk is full, make room: first by a checkpoint, then from the ballast."""
        checkpointed = False
        while True:
            try:
                return work()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in _OUT_OF_SPACE:
                    raise
                left = self._ballast.stat().st_size if self._ballast.exists() else 0
                if checkpointed and left <= BALLAST_BYTES - ballast:
                    raise CannotWrite(
                        f"cannot write to {self._path}: {error}. Nothing was changed. "
                        "Free some space, for instance with `batch-tui delete JOB` or `batch-tui prune`."
                    ) from None
                if checkpointed:
                    os.truncate(self._ballast, max(0, left - _BALLAST_STEP))
                # After a checkpoint the log starts over, in blocks that it already owns.
                with suppress(sqlite3.OperationalError):
                    self.run("PRAGMA wal_checkpoint(RESTART)")
                checkpointed = True

    def refill_ballast(self) -> None:
        """Bring the ballast back to its full size, as far as the disk allows."""
        with suppress(OSError), self._ballast.open("ab", buffering=0) as file:
            file.write(bytes(max(0, BALLAST_BYTES - file.tell())))

    def shrink(self) -> bool:
        """Give some free pages back to the disk. Return whether there are more."""
        self._with_room(lambda: self._connection.executescript("PRAGMA incremental_vacuum(500)"), 0)
        return bool(self.value("PRAGMA freelist_count"))

    @property
    def size(self) -> int:
        """Return the size of the database in bytes."""
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    def close(self) -> None:
        self._connection.close()
