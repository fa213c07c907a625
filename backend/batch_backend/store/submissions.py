"""What was captured when a job was submitted, and removing a job with everything it left."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import State
from batch_backend.store.database import Database

INPUTS_PER_ROW = 1000
_ROWS_PER_SWEEP = 2000

TaskInput = str | dict[str, str]
"""A task's item, or its variables."""


class Captured(NamedTuple):
    uid: str
    environment: dict[str, str]
    umask: int
    has_inputs: bool


def spec_text(spec: JobSpec) -> str:
    return json.dumps(spec.model_dump(exclude_defaults=True))


class Submissions:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._last_chunk: tuple[int, int, list[TaskInput]] = (0, 0, [])

    def job_of_request(self, request_id: str) -> int | None:
        job: int | None = self._db.value("SELECT job FROM specs WHERE request_id = ?", request_id)
        return job

    def captured(self, job: int) -> Captured:
        query = """SELECT uid, environments.body, umask,
            EXISTS (SELECT 1 FROM inputs WHERE inputs.job = specs.job)
            FROM specs JOIN environments ON environments.id = environment WHERE job = ?"""
        uid, environment, umask, has_inputs = self._db.run(query, job).fetchone()
        return Captured(uid, json.loads(environment), umask, bool(has_inputs))

    def task_input(self, job: int, index: int) -> TaskInput | None:
        chunk, place = divmod(index, INPUTS_PER_ROW)
        if self._last_chunk[:2] != (job, chunk):
            body = self._db.value("SELECT body FROM inputs WHERE job = ? AND chunk = ?", job, chunk)
            if body is None:
                return None
            self._last_chunk = (job, chunk, json.loads(body))
        return self._last_chunk[2][place]

    def trash(self) -> list[int]:
        return self._db.column("SELECT job FROM trash")

    # Writing, inside a transaction

    def keep_environment(self, environment: dict[str, str]) -> int:
        body = json.dumps(environment, sort_keys=True)
        digest = hashlib.sha256(body.encode()).digest()
        self._db.run("INSERT OR IGNORE INTO environments (digest, body) VALUES (?, ?)", digest, body)
        return int(self._db.value("SELECT id FROM environments WHERE digest = ?", digest))

    def add(self, job: int, submission: Submission, copy_inputs_of: int | None) -> None:
        db, spec = self._db, submission.spec
        db.run("INSERT INTO jobs (id, name, state) VALUES (?, ?, ?)", job, spec.name, State.QUEUED)
        db.run(
            "INSERT INTO specs VALUES (?, ?, ?, ?, ?, ?)",
            *(job, submission.request_id, f"j{job}-{secrets.token_hex(6)}"),
            *(self.keep_environment(submission.environment), submission.umask, spec_text(spec)),
        )
        db.run_many(
            "INSERT OR IGNORE INTO dependencies VALUES (?, ?)", ((int(it.job), job) for it in spec.after)
        )
        inputs: Sequence[TaskInput] = submission.items or submission.task_variables or []
        self._add_inputs(job, inputs)
        if copy_inputs_of is not None and not inputs:
            db.run("INSERT INTO inputs SELECT ?, chunk, body FROM inputs WHERE job = ?", job, copy_inputs_of)

    def revise(self, job: int, submission: Submission) -> None:
        """A DAG's node takes the spec and items that its file has now."""
        self._db.run("UPDATE specs SET body = ? WHERE job = ?", spec_text(submission.spec), job)
        self._db.run("DELETE FROM inputs WHERE job = ?", job)
        self._add_inputs(job, submission.items or [])

    def _add_inputs(self, job: int, inputs: Sequence[TaskInput]) -> None:
        self._last_chunk = (0, 0, [])
        for chunk, start in enumerate(range(0, len(inputs), INPUTS_PER_ROW)):
            body = json.dumps(inputs[start : start + INPUTS_PER_ROW])
            self._db.run("INSERT INTO inputs VALUES (?, ?, ?)", job, chunk, body)

    def discard(self, job: int) -> None:
        """The job is gone at once, with any nodes. Logs and rows, perhaps millions, are swept up later."""
        db, family = self._db, "(SELECT ?1 UNION ALL SELECT id FROM jobs WHERE root = ?1)"
        environments = db.column(f"SELECT DISTINCT environment FROM specs WHERE job IN {family}", job)
        for table in ("specs", "progress", "dependencies", "reasons", "finished_unannounced"):
            db.run(f"DELETE FROM {table} WHERE job IN {family}", job)
        db.run(f"INSERT OR IGNORE INTO trash SELECT * FROM {family}", job)
        db.run("DELETE FROM jobs WHERE id = ?1 OR root = ?1", job)
        unused = "NOT EXISTS (SELECT 1 FROM specs WHERE environment = environments.id)"
        db.run_many(f"DELETE FROM environments WHERE id = ? AND {unused}", ((it,) for it in environments))

    def sweep(self, job: int) -> bool:
        """Remove some rows of a discarded job. Return whether that was all."""
        tables = {"runs": "first", "inputs": "chunk"} | dict.fromkeys(
            ("tasks", "attempts", "failures", "events"), "task"
        )
        for table, key in tables.items():
            rows = 20 if table == "inputs" else _ROWS_PER_SWEEP
            edge = self._db.value(
                f"SELECT {key} FROM {table} WHERE job = ? ORDER BY 1 LIMIT 1 OFFSET ?", job, rows
            )
            self._db.run(
                f"DELETE FROM {table} WHERE job = ? AND {key} <= ?", job, 2**62 if edge is None else edge
            )
            if edge is not None:
                return False
        self._db.run("DELETE FROM trash WHERE job = ?", job)
        return True
