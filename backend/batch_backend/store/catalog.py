"""This module finds jobs: by name, by page and by age."""

import json
from collections.abc import Collection
from typing import NamedTuple

from batch_backend.model.queries import JobQuery
from batch_backend.model.states import JOBS_BY_URGENCY, JobOrder, State
from batch_backend.model.text import one_line
from batch_backend.store.database import Database, placeholders

IS_PRESENT = "(root IS NULL OR EXISTS (SELECT 1 FROM jobs AS dag WHERE dag.id = jobs.root))"
"""This leaves out the jobs of a DAG that is not there: it is still being submitted, or has been deleted."""
_BY_URGENCY = " ".join(JOBS_BY_URGENCY)
_MAX_FILTER_WORDS = 20
_HALF_A_MICROSECOND = 0.5e-6
"""Times in replies are rounded to microseconds, and one of those may come back in a query."""
_RUNNING_SECONDS = """coalesce(
    running_seconds + coalesce({now} - running_since, 0), coalesce(ended, {now}) - started, -1)"""
"""A job that 0.1.0 ran has only its start and its end."""
_HAS_LABEL = """EXISTS (SELECT 1 FROM specs, json_each(specs.body, '$.labels') AS label
    WHERE specs.job = jobs.id AND label.key = ? AND label.value = ?)"""

# Each order is some columns and one direction. SQL can then compare them as one row value, so that a job's
# place is the number of jobs on one side of it.
_ORDERS: dict[JobOrder, tuple[list[str], str]] = {
    "newest": (["id"], "DESC"),
    "oldest": (["id"], "ASC"),
    "name": (["name", "id"], "ASC"),
    "state": ([f"-instr('{_BY_URGENCY}', state)", "id"], "DESC"),
    "longest": ([_RUNNING_SECONDS, "id"], "DESC"),
}


class FinishedJob(NamedTuple):
    """A `FinishedJob` is what retention needs to know of a job. A DAG's logs include its nodes'."""

    job: int
    ended: float
    log_bytes: int


class JobIdPage(NamedTuple):
    """A `JobIdPage` is one page of the jobs that match a query."""

    ids: list[int]
    offset: int
    total: int
    anchor: int | None
    """This is the row of the query's anchor among all the matches, if it is one of them."""


class Catalog:
    """The `Catalog` answers questions about the list of jobs, without loading any job."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def exists(self, job: int) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM jobs WHERE id = ? AND {IS_PRESENT}", job))

    def name(self, job: int) -> str | None:
        name: str | None = self._db.value("SELECT name FROM jobs WHERE id = ?", job)
        return name

    def newest_named(self, name: str) -> int | None:
        """Return the newest job with this name. A DAG's node counts only if no other job has it."""
        query = f"""SELECT coalesce((SELECT max(id) FROM jobs WHERE name = ?1 AND +root IS NULL),
            (SELECT max(id) FROM jobs WHERE name = ?1 AND {IS_PRESENT}))"""
        job: int | None = self._db.value(query, one_line(name))
        return job

    def recent_names(self) -> list[str]:
        return self._db.column("SELECT name FROM jobs ORDER BY id DESC LIMIT 200")

    def totals(self) -> dict[State, int]:
        """Return how many jobs are in each state, leaving out those that belong to a DAG."""
        return {State(state): jobs for state, jobs in self._db.run("SELECT * FROM job_totals WHERE jobs")}

    def log_bytes(self) -> int:
        return int(self._db.value(f"SELECT total(log_bytes) FROM jobs WHERE log_bytes AND {IS_PRESENT}"))

    def finished_oldest_first(self) -> list[FinishedJob]:
        query = """SELECT id, ended,
                log_bytes + (SELECT coalesce(sum(log_bytes), 0) FROM jobs WHERE root = top.id)
            FROM jobs AS top WHERE ended IS NOT NULL AND root IS NULL ORDER BY ended"""
        return [FinishedJob._make(row) for row in self._db.run(query)]

    def page(self, query: JobQuery, now: float, flagged: Collection[int] = ()) -> JobIdPage:
        """Return the page at the query's offset or, if its anchor matches, the page around that job.

        The `flagged` jobs count as problems, on top of those that the database knows.
        """
        db = self._db
        matching, values = _filter(query, flagged)
        columns, direction = _ORDERS[query.order]
        columns = [column.format(now=now) for column in columns]
        if values:
            total = db.value(f"SELECT count(*) FROM jobs WHERE {matching}", *values)
        else:
            total = sum(self.totals().values())

        anchor = None
        if query.anchor and query.anchor.isascii() and query.anchor.isdigit() and len(query.anchor) < 18:
            key = ", ".join(columns)
            find_anchor = f"SELECT {key} FROM jobs WHERE id = ? AND {matching}"
            if place := db.run(find_anchor, int(query.anchor), *values).fetchone():
                before = ">" if direction == "DESC" else "<"
                ahead = f"({key}) {before} ({placeholders(len(place))})"
                anchor = db.value(f"SELECT count(*) FROM jobs WHERE {ahead} AND {matching}", *place, *values)
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        order = ", ".join(f"{column} {direction}" for column in columns)
        listing = f"SELECT id FROM jobs WHERE {matching} ORDER BY {order} LIMIT ? OFFSET ?"
        ids = db.column(listing, *values, query.limit, offset)
        return JobIdPage(ids=ids, offset=offset, total=total, anchor=anchor)


def _filter(query: JobQuery, flagged: Collection[int]) -> tuple[str, list[object]]:
    """Return the SQL condition for the jobs that match the query, and its parameters."""
    conditions = ["parent = ?" if query.parent else "root IS NULL"]
    values: list[object] = [int(query.parent)] if query.parent else []
    if query.problems:
        conditions.append("(troubled OR id IN (SELECT value FROM json_each(?)))")
        values.append(json.dumps(list(flagged)))
    if query.since:
        conditions.append("(ended IS NULL OR ended >= ?)")
        values.append(query.since.timestamp() - _HALF_A_MICROSECOND)
    if query.ended_after:
        conditions.append("ended > ?")
        values.append(query.ended_after.timestamp() + _HALF_A_MICROSECOND)
    if query.name:
        conditions.append("name GLOB ?")
        values.append(one_line(query.name).replace("[!", "[^"))
    for label in query.labels:
        conditions.append(_HAS_LABEL)
        values += one_line(label).split("=", 1)
    if states := {state.for_job for state in query.states}:
        conditions.append(f"state IN ({placeholders(len(states))})")
        values += states
    for word in one_line(query.text).split()[:_MAX_FILTER_WORDS]:
        conditions.append("instr(lower(id || ' ' || name || ' ' || state), lower(?))")
        values.append(word)
    return " AND ".join(conditions), values
