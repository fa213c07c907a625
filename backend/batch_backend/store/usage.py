"""This module stores sums of what jobs have used, and of when their tasks ran."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from batch_backend.model.states import Outcome
from batch_backend.model.usage import MAX_LANES, Census, Run
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import LIVE, Phase
from batch_backend.store.database import Database

_MAX_CENSUSES = 256
_MIN_STEP = 1 / 16
_MAX_RUNS_OF_A_TASK = 50


class Totals(NamedTuple):
    """`Totals` sum up a job's ended attempts."""

    cpu_seconds: float = 0
    peak_memory_mib: float = 0
    peak_cpus: float = 0
    """This is the most that one attempt kept busy on average."""


def is_large(job: Job) -> bool:
    """Return whether the job has too many tasks for its timeline to be worked out from their attempts."""
    return job.spec.task_count > MAX_LANES


def census_of(job: Job, now: float) -> Census:
    running = job.phases.count(*LIVE)
    return Census(
        time=now,
        waiting=job.phases.unfinished - running,
        running=running,
        succeeded=job.phases.counts[Phase.SUCCEEDED],
        failed=job.phases.counts[Phase.FAILED],
    )


class UsageStore:
    """The `UsageStore` has the totals of every job, and the activity of the large ones."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def totals(self, job: int) -> Totals | None:
        """Return the job's totals, or None if none of its ended attempts was measured."""
        query = "SELECT cpu_seconds, peak_memory_mib, peak_cpus FROM usage_totals WHERE job = ?"
        row = self._db.run(query, job).fetchone()
        return Totals._make(row) if row else None

    def censuses(self, job: int) -> list[Census]:
        """Return the stored censuses of a large job, oldest first."""
        query = "SELECT time, waiting, running, succeeded, failed FROM activity WHERE job = ? ORDER BY time"
        return list(map(Census._make, self._db.run(query, job)))

    def runs(self, job: int, task: int) -> list[Run]:
        """Return the latest of the task's ended attempts that began, oldest first."""
        query = """SELECT began, ended, outcome, coalesce(seconds, ended - began) FROM attempts
            WHERE job = ? AND task = ? AND began NOT NULL ORDER BY attempt DESC LIMIT ?"""
        rows = self._db.run(query, job, task, _MAX_RUNS_OF_A_TASK).fetchall()
        return [
            Run(start=began, end=ended, outcome=Outcome(outcome), seconds=seconds)
            for began, ended, outcome, seconds in reversed(rows)
        ]

    def tasks_of_longest_attempts(self, job: int, limit: int) -> list[int]:
        query = """SELECT task FROM attempts INDEXED BY attempts_by_length
            WHERE job = ? AND seconds > 1 ORDER BY seconds DESC LIMIT ?"""
        return self._db.column(query, job, limit)

    def first_failed_tasks(self, job: int, limit: int) -> list[int]:
        return self._db.column("SELECT task FROM failures WHERE job = ? ORDER BY task LIMIT ?", job, limit)

    # Writing, inside a transaction

    def add_censuses(self, jobs: Iterable[Job], now: float) -> None:
        """Count the tasks of the large ones among these jobs, which have just changed."""
        for job in filter(is_large, jobs):
            self._add_census(job, now)

    def _add_census(self, job: Job, now: float) -> None:
        """Keep the last census of each step of the job's life. The steps double as it grows older."""
        created = job.progress.created
        age = max(0.0, now - created)
        step = 2.0 ** math.ceil(math.log2(max(_MIN_STEP, age / _MAX_CENSUSES)))
        step_began = created + age // step * step
        replaced = self._db.run(
            "DELETE FROM activity WHERE job = ? AND time >= ?", job.id, step_began
        ).rowcount
        self._db.run("REPLACE INTO activity VALUES (?, ?, ?, ?, ?, ?)", job.id, *census_of(job, now))
        if not replaced:
            thinning = """DELETE FROM activity WHERE job = ?1 AND time NOT IN
                (SELECT max(time) FROM activity WHERE job = ?1 GROUP BY CAST((time - ?2) / ?3 AS INTEGER))"""
            self._db.run(thinning, job.id, created, step)
