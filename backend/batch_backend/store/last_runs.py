"""This module reads the little that a table of results, or a search, needs of many attempts and jobs."""

from batch_backend.store.database import Database

LastRun = tuple[int, int, str, int | None, float | None, float | None]
"""This is an attempt's task, number, outcome, exit code, seconds and peak memory."""


def last_runs(database: Database, job: int, tasks: range) -> list[LastRun]:
    """Return the last ended attempt of each of these tasks that has one, by rising index."""
    query = """SELECT task, max(attempt), outcome, exit_code, seconds, peak_memory_mib FROM attempts
        WHERE job = ? AND task >= ? AND task < ? GROUP BY task ORDER BY task"""
    return database.run(query, job, tasks.start, tasks.stop).fetchall()


def next_started_job(database: Database, first: int) -> int | None:
    """Return the lowest id from `first` up of a job that has started, a DAG's nodes and scripts included."""
    query = "SELECT id FROM jobs WHERE id >= ? AND (started NOT NULL OR log_bytes) ORDER BY id LIMIT 1"
    job: int | None = database.value(query, first)
    return job
