"""What has happened: ended attempts, failures by cause, events and reasons."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from batch_backend.model.states import EventType, Level, Outcome, Reason
from batch_backend.scheduler.entities import Attempt, AttemptResult
from batch_backend.store.database import Database

NONE = -1
"""In place of a task or an attempt, for an event that belongs to none."""

_ATTEMPT_COLUMNS = """task, attempt, began, ended, gpus, line,
    outcome, exit_code, signal, detail, seconds, cpu_seconds, peak_memory_mib, log_bytes"""


class PastAttempt(NamedTuple):
    task: int
    number: int
    began: float | None
    ended: float
    gpus: list[str]
    line: str | None
    result: AttemptResult


class Cause(NamedTuple):
    id: int
    outcome: Outcome
    exit_code: int | None
    signal: int | None
    line: str | None
    tasks: int
    first: int


class NewEvent(NamedTuple):
    job: int
    type: EventType
    description: str
    key: str
    """Events of one job, task and attempt fold into one if this is the same."""
    time: float
    task: int = NONE
    attempt: int = NONE
    level: Level = Level.INFO


class PastEvent(NamedTuple):
    attempt: int
    time: float
    last_time: float
    type: EventType
    level: Level
    description: str
    repeats: int


class WaitPeriod(NamedTuple):
    reason: Reason
    text: str
    since: float
    seconds: float
    spells: int
    current_since: float | None


def _attempt(row: Sequence[Any]) -> PastAttempt:
    task, number, began, ended, gpus, line, outcome, *rest = row
    return PastAttempt(task, number, began, ended, gpus.split(), line, AttemptResult(Outcome(outcome), *rest))


class History:
    def __init__(self, database: Database) -> None:
        self._db = database

    def attempts(self, job: int, task: int, numbers: range = range(2**62)) -> list[PastAttempt]:
        query = f"""SELECT {_ATTEMPT_COLUMNS} FROM attempts
            WHERE job = ? AND task = ? AND attempt >= ? AND attempt < ? ORDER BY attempt"""
        return list(map(_attempt, self._db.run(query, job, task, numbers.start, numbers.stop)))

    def last_attempts(self, job: int, tasks: range) -> dict[int, PastAttempt]:
        query = f"""SELECT {_ATTEMPT_COLUMNS}, max(attempt) FROM attempts
            WHERE job = ? AND task >= ? AND task < ? GROUP BY task"""
        return {row[0]: _attempt(row[:-1]) for row in self._db.run(query, job, tasks.start, tasks.stop)}

    def slowest_tasks(self, job: int, limit: int) -> list[tuple[float, int]]:
        query = """SELECT seconds, task FROM (SELECT task, seconds, max(attempt) FROM attempts WHERE job = ?
            GROUP BY task) WHERE seconds IS NOT NULL ORDER BY seconds DESC LIMIT ?"""
        return self._db.run(query, job, limit).fetchall()

    def causes(self, job: int, limit: int = -1) -> list[Cause]:
        """The commonest first."""
        query = """SELECT id, outcome, exit_code, signal, line, tasks,
            (SELECT min(task) FROM failures WHERE cause = id) FROM causes
            WHERE id IN (SELECT id FROM causes WHERE job = ? ORDER BY tasks DESC, id LIMIT ?)
            ORDER BY tasks DESC, id"""
        return [Cause(row[0], Outcome(row[1]), *row[2:]) for row in self._db.run(query, job, limit)]

    def count_causes(self, job: int) -> int:
        return int(self._db.value("SELECT count(*) FROM causes WHERE job = ?", job))

    def failed_tasks(self, job: int, cause: int) -> list[int]:
        return self._db.column(
            "SELECT task FROM failures WHERE cause = ? AND +job = ? ORDER BY task", cause, job
        )

    def events(self, job: int, task: int = NONE) -> list[PastEvent]:
        query = """SELECT attempt, time, last_time, type, level, description, count FROM events
            WHERE job = ? AND task = ? ORDER BY id"""
        return [PastEvent(*row) for row in self._db.run(query, job, task)]

    def reasons(self, job: int) -> list[WaitPeriod]:
        query = """SELECT reason, text, since, seconds, spells, current_since FROM reasons
            WHERE job = ? ORDER BY since"""
        return [WaitPeriod(*row) for row in self._db.run(query, job)]

    def next_unannounced(self) -> int | None:
        job: int | None = self._db.value("SELECT min(job) FROM finished_unannounced")
        return job

    # Writing, inside a transaction

    def add_attempts(self, ended: Sequence[tuple[Attempt, AttemptResult, str | None]]) -> None:
        self._db.run_many(
            f"REPLACE INTO attempts (job, {_ATTEMPT_COLUMNS}) VALUES ({','.join('?' * 15)})",
            (
                (
                    *(it.job, it.task, it.index, it.began, it.ended, " ".join(it.gpus), line),
                    *(result.outcome, result.exit_code, result.signal, result.detail, result.seconds),
                    *(result.cpu_seconds, result.peak_memory_mib, result.log_bytes),
                )
                for it, result, line in ended
            ),
        )

    def add_failure(self, attempt: Attempt, result: AttemptResult, key: str, line: str | None) -> None:
        self._db.run(
            """INSERT INTO causes (job, key, outcome, exit_code, signal, line) VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT DO NOTHING""",
            *(attempt.job, key, result.outcome, result.exit_code, result.signal, line),
        )
        self._db.run(
            "INSERT OR IGNORE INTO failures SELECT job, ?, id FROM causes WHERE job = ? AND key = ?",
            *(attempt.task, attempt.job, key),
        )

    def clear_failures(self, tasks: Sequence[tuple[int, range]]) -> None:
        rows = ((job, span.start, span.stop) for job, span in tasks)
        self._db.run_many("DELETE FROM failures WHERE job = ? AND task >= ? AND task < ?", rows)

    def add_events(self, events: Sequence[NewEvent]) -> None:
        self._db.run_many(
            """INSERT INTO events (job, type, description, key, time, task, attempt, level, last_time)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (job, task, attempt, key)
            DO UPDATE SET count = count + 1, last_time = excluded.time, description = excluded.description""",
            ((*event, event.time) for event in events),
        )

    def change_reason(self, job: int, now: float, reason: Reason | None, text: str) -> None:
        self._db.run(
            """UPDATE reasons SET seconds = seconds + max(0, ? - current_since), current_since = NULL
            WHERE job = ? AND current_since IS NOT NULL""",
            *(now, job),
        )
        if reason:
            self._db.run(
                """INSERT INTO reasons (job, reason, text, since, current_since) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (job, reason)
                DO UPDATE SET spells = spells + 1, text = excluded.text, current_since = excluded.since""",
                *(job, reason, text, now, now),
            )

    def set_unannounced(self, job: int, pending: bool) -> None:
        add, remove = (
            "REPLACE INTO finished_unannounced VALUES (?)",
            "DELETE FROM finished_unannounced WHERE job = ?",
        )
        self._db.run(add if pending else remove, job)
