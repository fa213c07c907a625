"""This module stores what was captured when a job was submitted, and removes a job with all its rows."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from typing import NamedTuple

from batch_backend.model.inputs import TaskInput
from batch_backend.model.params import TaskParams
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import State
from batch_backend.store.columns import VALUES_PER_CHUNK, StoredColumn, chunks_of
from batch_backend.store.database import Database

_JOBS_WITH_PARAMS_KEPT = 32
_ROWS_PER_SWEEP = 2000
_MEMBERS_PER_SWEEP = 1000
_LISTED = "(SELECT value FROM json_each(?))"
"""This stands for the jobs in a list of JSON."""
# Each large table has the column that it is swept in the order of, and how many rows go at a time.
_SWEPT_TABLES = {
    "runs": ("first", _ROWS_PER_SWEEP),
    "earlier_runs": ("first", _ROWS_PER_SWEEP),
    "inputs": ("chunk", 20),
    "param_values": ("chunk", 20),
    "tasks": ("task", _ROWS_PER_SWEEP),
    "attempts": ("task", _ROWS_PER_SWEEP),
    "failures": ("task", _ROWS_PER_SWEEP),
    "events": ("task", _ROWS_PER_SWEEP),
}


class Captured(NamedTuple):
    """A `Captured` is what a job keeps from its submission besides its spec. Every attempt reuses it."""

    uid: str
    environment: dict[str, str]
    umask: int
    has_inputs: bool


class ValueChunk(NamedTuple):
    """A `ValueChunk` is one row of a job's inputs or, if it has a name, of the values of that parameter."""

    name: str | None
    number: int
    body: str


def value_chunks(submission: Submission) -> Iterator[ValueChunk]:
    """Yield the submission's inputs and the values of its parameters, as they are stored."""
    for name, values in [(None, submission.inputs), *submission.param_values.items()]:
        yield from (ValueChunk(name, number, body) for number, body in chunks_of(values))


def spec_text(spec: JobSpec) -> str:
    """Return the spec as it is stored."""
    return json.dumps(spec.model_dump(exclude_defaults=True), default=datetime.isoformat)


class Submissions:
    """This adds jobs with their specs, environments and inputs, and deletes them."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._last_chunk: dict[tuple[int, int], list[TaskInput]] = {}
        """This caches the one row of inputs that was last read, by job and chunk."""
        self._task_params = lru_cache(maxsize=_JOBS_WITH_PARAMS_KEPT)(self._load_task_params)

    def job_of_request(self, request_id: str) -> int | None:
        """Return the job that a submission with this id has already made, if any."""
        job: int | None = self._db.value("SELECT job FROM specs WHERE request_id = ?", request_id)
        return job

    def request_of_job(self, job: int) -> str | None:
        """Return the id of the submission that made the job."""
        request_id: str | None = self._db.value("SELECT request_id FROM specs WHERE job = ?", job)
        return request_id

    def captured(self, job: int) -> Captured:
        query = """SELECT uid, environments.body, umask,
            EXISTS (SELECT 1 FROM inputs WHERE inputs.job = specs.job)
            FROM specs JOIN environments ON environments.id = environment WHERE job = ?"""
        uid, environment, umask, has_inputs = self._db.run(query, job).fetchone()
        return Captured(
            uid=uid, environment=json.loads(environment), umask=umask, has_inputs=bool(has_inputs)
        )

    def process_attributes(self, job: int) -> ProcessAttributes | None:
        """Return those of whoever submitted the job, or the DAG that it belongs to."""
        query = """SELECT body FROM process_attributes
            WHERE job = (SELECT coalesce(root, id) FROM jobs WHERE id = ?)"""
        body = self._db.value(query, job)
        return ProcessAttributes.model_validate_json(body) if body else None

    def task_input(self, job: int, index: int) -> TaskInput | None:
        """Return the task's item or variables, or None if its job has no inputs."""
        chunk, place = divmod(index, VALUES_PER_CHUNK)
        if (job, chunk) not in self._last_chunk:
            body = self._db.value("SELECT body FROM inputs WHERE job = ? AND chunk = ?", job, chunk)
            if body is None:
                return None
            self._last_chunk = {(job, chunk): json.loads(body)}
        return self._last_chunk[job, chunk][place]

    def task_params(self, job: int) -> TaskParams:
        """Return the parameters of the job's tasks. The items of `--each` count as the parameter `item`.

        Values are read as they are used, so only this thread may use them, and only until the job is deleted.
        """
        return self._task_params(job)

    def _load_task_params(self, job: int) -> TaskParams:
        spec = JobSpec.model_validate(json.loads(self._db.value("SELECT body FROM specs WHERE job = ?", job)))
        if not spec.params and isinstance(self.task_input(job, 0), str):
            read_items = partial(self._db.value, "SELECT body FROM inputs WHERE job = ? AND chunk = ?", job)
            return TaskParams.of_items(StoredColumn(spec.task_count, read_items))
        query = "SELECT body FROM param_values WHERE job = ? AND name = ? AND chunk = ?"
        columns = {
            name: StoredColumn(axis.count, partial(self._db.value, query, job, name))
            for axis in spec.params
            if not axis.numbers
            for name in axis.names
        }
        return TaskParams(spec.params, columns)

    def trash(self, limit: int) -> list[int]:
        """Return some of the discarded jobs that have yet to be swept."""
        return self._db.column("SELECT job FROM trash ORDER BY job LIMIT ?", limit)

    def staged(self) -> list[int]:
        """Return the jobs that have been staged, and neither added nor discarded."""
        return self._db.column("SELECT job FROM staged")

    # Writing, inside a transaction

    def keep_environment(self, environment: dict[str, str]) -> int:
        """Store the environment unless an equal one is stored, and return its id."""
        body = json.dumps(environment, sort_keys=True)
        digest = hashlib.sha256(body.encode()).digest()
        self._db.run("INSERT OR IGNORE INTO environments (digest, body) VALUES (?, ?)", digest, body)
        return int(self._db.value("SELECT id FROM environments WHERE digest = ?", digest))

    def stage(self, job: int) -> None:
        """Record that the values and nodes of a large job are about to be stored, ahead of `add`."""
        self._db.run("INSERT INTO staged VALUES (?)", job)

    def add(self, job: int, submission: Submission, copy_inputs_of: int | None) -> None:
        """Store a new job. If the submission has no inputs, it takes those of job `copy_inputs_of`."""
        db = self._db
        spec = submission.spec
        uid = f"j{job}-{secrets.token_hex(6)}"
        environment_id = self.keep_environment(submission.environment)
        db.run("INSERT INTO jobs (id, name, state) VALUES (?, ?, ?)", job, spec.name, State.QUEUED)
        query = "INSERT INTO specs VALUES (?, ?, ?, ?, ?, ?)"
        db.run(query, job, submission.request_id, uid, environment_id, submission.umask, spec_text(spec))
        if submission.process:
            db.run("INSERT INTO process_attributes VALUES (?, ?)", job, submission.process.model_dump_json())
        dependencies = [(int(other.job), job) for other in spec.after]
        if spec.after_each:
            dependencies.append((int(spec.after_each), job))
        db.run_many("INSERT OR IGNORE INTO dependencies VALUES (?, ?)", dependencies)
        if not db.run("DELETE FROM staged WHERE job = ?", job).rowcount:
            self.add_values(job, value_chunks(submission))
        if copy_inputs_of is not None and not submission.inputs:
            db.run("INSERT INTO inputs SELECT ?, chunk, body FROM inputs WHERE job = ?", job, copy_inputs_of)

    def revise(self, job: int, submission: Submission) -> None:
        """Give a DAG's node the spec and the inputs that its file has now."""
        self._db.run("UPDATE specs SET body = ? WHERE job = ?", spec_text(submission.spec), job)
        self._db.run("DELETE FROM inputs WHERE job = ?", job)
        self.add_values(job, value_chunks(submission))

    def set_variables(self, job: int, variables: dict[str, str]) -> None:
        """Add to the environment that the job's later attempts get."""
        old = self._db.value("SELECT environment FROM specs WHERE job = ?", job)
        new = self.keep_environment(self.captured(job).environment | variables)
        self._db.run("UPDATE specs SET environment = ? WHERE job = ?", new, job)
        self._drop_unused_environments([old])

    def _drop_unused_environments(self, ids: Sequence[int]) -> None:
        unused = "NOT EXISTS (SELECT 1 FROM specs WHERE environment = environments.id)"
        self._db.run_many(f"DELETE FROM environments WHERE id = ? AND {unused}", [(each,) for each in ids])

    def add_values(self, job: int, chunks: Iterable[ValueChunk]) -> None:
        self._last_chunk = {}
        self._task_params.cache_clear()
        for name, number, body in chunks:
            if name is None:
                self._db.run("INSERT INTO inputs VALUES (?, ?, ?)", job, number, body)
            else:
                self._db.run("INSERT INTO param_values VALUES (?, ?, ?, ?)", job, number, name, body)

    def discard(self, job: int) -> None:
        """Delete the job at once. Its logs, its nodes and its rows, perhaps millions, are swept later."""
        db = self._db
        self._task_params.cache_clear()
        # A job that follows this one task by task must go on knowing which of those succeeded.
        db.run(
            """INSERT OR IGNORE INTO earlier_runs SELECT specs.job, first, phase
            FROM dependencies JOIN specs ON specs.job = dependencies.job JOIN runs ON runs.job = on_job
            WHERE on_job = ? AND json_extract(body, '$.afterEach') = ?""",
            job,
            str(job),
        )
        self._move_to_trash([job])

    def discard_members(self, jobs: list[int]) -> list[int]:
        """Discard some of the nodes and scripts of any DAGs among these discarded jobs, and return them."""
        query = f"SELECT id FROM jobs WHERE root IN {_LISTED} LIMIT ?"
        members = self._db.column(query, json.dumps(jobs), _MEMBERS_PER_SWEEP)
        if members:
            self._move_to_trash(members)
        return members

    def _move_to_trash(self, jobs: list[int]) -> None:
        db = self._db
        ids = json.dumps(jobs)
        environments = db.column(f"SELECT DISTINCT environment FROM specs WHERE job IN {_LISTED}", ids)
        for table in ("specs", "progress", "dependencies", "reasons", "finished_unannounced", "staged"):
            db.run(f"DELETE FROM {table} WHERE job IN {_LISTED}", ids)
        db.run(f"INSERT OR IGNORE INTO trash SELECT * FROM {_LISTED}", ids)
        db.run(f"DELETE FROM jobs WHERE id IN {_LISTED}", ids)
        self._drop_unused_environments(environments)

    def sweep(self, jobs: list[int]) -> bool:
        """Remove some rows of these discarded jobs. Return whether that was all."""
        db = self._db
        ids = json.dumps(jobs)
        for table, (column, rows) in _SWEPT_TABLES.items():
            query = f"SELECT job, {column} FROM {table} WHERE job IN {_LISTED} ORDER BY 1, 2 LIMIT 1 OFFSET ?"
            if edge := db.run(query, ids, rows).fetchone():
                db.run(f"DELETE FROM {table} WHERE job IN {_LISTED} AND job < ?", ids, edge[0])
                db.run(f"DELETE FROM {table} WHERE job = ? AND {column} <= ?", *edge)
                return False
            db.run(f"DELETE FROM {table} WHERE job IN {_LISTED}", ids)
        db.run(f"DELETE FROM trash WHERE job IN {_LISTED}", ids)
        return True
