"""This module stores what has happened: ended attempts, failures by cause, events and reasons."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from batch_backend.model.cause_codes import CauseCode
from batch_backend.model.states import EventType, Level, Outcome, Reason
from batch_backend.model.text import one_line
from batch_backend.scheduler.entities import Attempt, AttemptResult
from batch_backend.scheduler.messages import QuotaShortfall
from batch_backend.store.database import Database, placeholders

NO_INDEX = -1
"""This takes the place of a task or an attempt, in an event that belongs to none."""

_ATTEMPT_COLUMNS = """task, attempt, began, ended, gpus, line, granted_memory_mib,
    outcome, exit_code, signal, detail, seconds, cpu_seconds, peak_memory_mib, log_bytes, code"""


class PastAttempt(NamedTuple):
    """A `PastAttempt` is an attempt that has ended, as it is read back."""

    task: int
    number: int
    began: float | None
    ended: float
    gpus: list[str]
    line: str | None
    """This is the line of output, or our own note, that best says why it did not succeed."""
    granted_memory_mib: float | None
    result: AttemptResult


class EndedAttempt(NamedTuple):
    """An `EndedAttempt` is an attempt that has just ended, with what is to be stored about it."""

    attempt: Attempt
    result: AttemptResult
    line: str | None


class Cause(NamedTuple):
    """A `Cause` is a group of a job's failed tasks that failed alike."""

    id: int
    outcome: Outcome
    exit_code: int | None
    signal: int | None
    line: str | None
    code: CauseCode | None
    tasks: int
    first: int
    """This is the lowest index among the group's tasks, and `tasks` is how many there are."""


class NewEvent(NamedTuple):
    """A `NewEvent` is an entry to add to the history of a job or a task."""

    job: int
    type: EventType
    description: str
    key: str
    """Events of one job, task and attempt fold into one if this is the same."""
    time: float
    task: int = NO_INDEX
    attempt: int = NO_INDEX
    level: Level = Level.INFO
    shortfalls: Sequence[QuotaShortfall] = ()
    """These are the figures of a wait for quota."""

    @classmethod
    def operational(cls, job: int, text: str, time: float, level: Level = Level.INFO) -> "NewEvent":
        """Return a note about a whole job, which folds with others of the same text."""
        text = one_line(text)
        return cls(
            job=job, type=EventType.OPERATIONAL_INFO, description=text, key=text, time=time, level=level
        )


class PastEvent(NamedTuple):
    """A `PastEvent` is a stored event, with any repeats of it folded in."""

    attempt: int
    time: float
    last_time: float
    type: EventType
    level: Level
    description: str
    repeats: int
    key: str
    """This is its `NewEvent.key`, which tells events apart without reading their descriptions."""
    shortfalls: Sequence[QuotaShortfall] = ()


class WaitPeriod(NamedTuple):
    """A `WaitPeriod` sums up all the times that a job waited for one reason."""

    reason: Reason
    text: str
    since: float
    seconds: float
    """This is the length of the waits that are over."""
    times_waited: int
    """This is how many separate times it waited."""
    current_since: float | None
    """This is when the present wait began, if the job waits for this reason now."""


def _attempt(row: Sequence[Any]) -> PastAttempt:
    task, number, began, ended, gpus, line, granted_memory_mib, outcome, *rest_of_result = row
    result = AttemptResult(Outcome(outcome), *rest_of_result)
    return PastAttempt(
        task=task,
        number=number,
        began=began,
        ended=ended,
        gpus=gpus.split(),
        line=line,
        granted_memory_mib=granted_memory_mib,
        result=result,
    )


def _event(row: Sequence[Any]) -> PastEvent:
    *fields, figures = row
    shortfalls = [QuotaShortfall(**each) for each in json.loads(figures or "[]")]
    return PastEvent(*fields)._replace(shortfalls=shortfalls)


def _event_row(event: NewEvent) -> dict[str, object]:
    figures = [shortfall._asdict() for shortfall in event.shortfalls]
    return event._asdict() | {"shortfalls": json.dumps(figures) if figures else None}


def _attempt_row(ended: EndedAttempt) -> tuple[object, ...]:
    """Return the job's id, and then the values of `_ATTEMPT_COLUMNS`."""
    attempt, result, line = ended
    return (
        attempt.job,
        attempt.task,
        attempt.index,
        attempt.began,
        attempt.ended,
        " ".join(attempt.gpus),
        line,
        attempt.memory_mib,
        result.outcome,
        result.exit_code,
        result.signal,
        result.detail,
        result.seconds,
        result.cpu_seconds,
        result.peak_memory_mib,
        result.log_bytes,
        result.code,
    )


class History:
    """The `History` is what people look back on. The scheduler never reads it."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def attempts(self, job: int, task: int, numbers: range = range(2**62)) -> list[PastAttempt]:
        """Return the task's ended attempts with these numbers, oldest first."""
        query = f"""SELECT {_ATTEMPT_COLUMNS} FROM attempts
            WHERE job = ? AND task = ? AND attempt >= ? AND attempt < ? ORDER BY attempt"""
        return list(map(_attempt, self._db.run(query, job, task, numbers.start, numbers.stop)))

    def last_attempts(self, job: int, tasks: range) -> dict[int, PastAttempt]:
        """Return the last ended attempt of each of these tasks that has one, by task."""
        query = f"""SELECT {_ATTEMPT_COLUMNS}, max(attempt) FROM attempts
            WHERE job = ? AND task >= ? AND task < ? GROUP BY task"""
        return {row[0]: _attempt(row[:-1]) for row in self._db.run(query, job, tasks.start, tasks.stop)}

    def slowest_tasks(self, job: int, limit: int) -> list[tuple[float, int]]:
        """Return the seconds and the index of the tasks whose last attempts took longest."""
        query = """SELECT seconds, task FROM (SELECT task, seconds, max(attempt) FROM attempts WHERE job = ?
            GROUP BY task) WHERE seconds IS NOT NULL ORDER BY seconds DESC LIMIT ?"""
        return self._db.run(query, job, limit).fetchall()

    def causes(self, job: int, limit: int = -1) -> list[Cause]:
        """Return the causes of the job's failed tasks, the commonest first. A limit of -1 is none."""
        query = """SELECT id, outcome, exit_code, signal, line, code, tasks,
            (SELECT min(task) FROM failures WHERE cause = id) FROM causes
            WHERE id IN (SELECT id FROM causes WHERE job = ? ORDER BY tasks DESC, id LIMIT ?)
            ORDER BY tasks DESC, id"""
        return [Cause(row[0], Outcome(row[1]), *row[2:]) for row in self._db.run(query, job, limit)]

    def count_causes(self, job: int) -> int:
        return int(self._db.value("SELECT count(*) FROM causes WHERE job = ?", job))

    def cause_codes(self, job: int) -> list[CauseCode | None]:
        """Return up to two of the different codes among the job's causes."""
        return self._db.column("SELECT DISTINCT code FROM causes WHERE job = ? LIMIT 2", job)

    def failed_tasks(self, job: int, cause: int) -> list[int]:
        return self._db.column(
            "SELECT task FROM failures WHERE cause = ? AND +job = ? ORDER BY task", cause, job
        )

    def events(self, job: int, task: int = NO_INDEX) -> list[PastEvent]:
        """Return the events of one task or, by default, those of the job itself, oldest first."""
        query = """SELECT attempt, time, last_time, type, level, description, count, key, shortfalls
            FROM events WHERE job = ? AND task = ? ORDER BY id"""
        return list(map(_event, self._db.run(query, job, task)))

    def reasons(self, job: int) -> list[WaitPeriod]:
        """Return each reason that the job has waited for, in the order in which they first arose."""
        query = """SELECT reason, text, since, seconds, spells, current_since FROM reasons
            WHERE job = ? ORDER BY since"""
        return [WaitPeriod(*row) for row in self._db.run(query, job)]

    def next_awaiting_hook(self) -> int | None:
        """Return a finished job whose `on_finish` command has yet to run, if there is one."""
        job: int | None = self._db.value("SELECT min(job) FROM finished_unannounced")
        return job

    # Writing, inside a transaction

    def add_attempts(self, ended: Sequence[EndedAttempt]) -> None:
        query = f"REPLACE INTO attempts (job, {_ATTEMPT_COLUMNS}) VALUES ({placeholders(17)})"
        self._db.run_many(query, map(_attempt_row, ended))

    def add_failure(self, ended: EndedAttempt, key: str) -> None:
        """Count the attempt's task as failed, under its job's cause with this key."""
        attempt, result, line = ended
        query = """INSERT INTO causes (job, key, outcome, exit_code, signal, line, code)
            VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
        self._db.run(
            query, attempt.job, key, result.outcome, result.exit_code, result.signal, line, result.code
        )
        query = "INSERT OR IGNORE INTO failures SELECT job, ?, id FROM causes WHERE job = ? AND key = ?"
        self._db.run(query, attempt.task, attempt.job, key)

    def clear_failures(self, tasks: Sequence[tuple[int, range]]) -> None:
        """Take tasks out of their causes. Each entry is a job's id and some of its tasks."""
        rows = ((job, span.start, span.stop) for job, span in tasks)
        self._db.run_many("DELETE FROM failures WHERE job = ? AND task >= ? AND task < ?", rows)

    def add_events(self, events: Sequence[NewEvent]) -> None:
        """Store the events. One that repeats the key of a stored one is folded into it."""
        self._db.run_many(
            """INSERT INTO events
            (job, type, description, key, time, task, attempt, level, shortfalls, last_time)
            VALUES (:job, :type, :description, :key, :time, :task, :attempt, :level, :shortfalls, :time)
            ON CONFLICT (job, task, attempt, key) DO UPDATE SET count = count + 1, last_time = :time,
            description = :description, shortfalls = :shortfalls""",
            map(_event_row, events),
        )

    def change_reason(self, job: int, now: float, reason: Reason | None, text: str) -> None:
        """End the job's present wait, if any, and begin one for `reason`, if there is one."""
        query = """UPDATE reasons SET seconds = seconds + max(0, ? - current_since), current_since = NULL
            WHERE job = ? AND current_since IS NOT NULL"""
        self._db.run(query, now, job)
        if reason:
            query = """INSERT INTO reasons (job, reason, text, since, current_since) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (job, reason)
                DO UPDATE SET spells = spells + 1, text = excluded.text, current_since = excluded.since"""
            self._db.run(query, job, reason, text, now, now)

    def set_awaiting_hook(self, job: int, pending: bool) -> None:
        """Record whether the job's `on_finish` command has yet to run."""
        if pending:
            self._db.run("REPLACE INTO finished_unannounced VALUES (?)", job)
        else:
            self._db.run("DELETE FROM finished_unannounced WHERE job = ?", job)
