"""The scheduler's state: storing each decision, loading it all again, and answering as its `Archive`."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import FINISHED, State
from batch_backend.scheduler.entities import Attempt, Hold, Job, Progress, Task
from batch_backend.scheduler.messages import Decisions
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.task_phases import TaskPhases
from batch_backend.store.database import Database

_PROGRESS = TypeAdapter(Progress)
_ATTEMPT = TypeAdapter(Attempt)
_WORTH_CACHING = 50
_CACHED_JOBS = 64
_TASK_COLUMNS = """task, attempts, failures, lost_in_a_row, launch_allowance, not_before,
    hold_kind, hold_detail, dispatches, launches, exceptions, reconnects, checkpoint_resumes"""


def _task(row: Sequence[Any]) -> Task:
    index, attempts, failures, lost, allowance, not_before, kind, detail, *counters = row
    return Task(
        index, attempts, failures, lost, allowance, not_before, kind and Hold(kind, detail), *counters
    )


def _task_row(job: int, task: Task) -> tuple[object, ...]:
    return (
        *(
            job,
            task.open,
            task.index,
            task.attempts,
            task.failures,
            task.lost_in_a_row,
            task.launch_allowance,
        ),
        *(task.not_before, *(task.hold or (None, None))),
        *(task.dispatches, task.launches, task.exceptions, task.reconnects, task.checkpoint_resumes),
    )


class StateStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._mixed_jobs: OrderedDict[int, Job] = OrderedDict()
        """Finished jobs with many runs, which are slow to load. The scheduler changes these very objects."""

    # The archive

    def job(self, job_id: int) -> Job | None:
        if job_id in self._mixed_jobs:
            self._mixed_jobs.move_to_end(job_id)
            return self._mixed_jobs[job_id]
        job = next(self._jobs("id = ?", job_id), None)
        if job and len(job.phases.starts) > _WORTH_CACHING and job.progress.state.finished:
            self._mixed_jobs[job_id] = job
            if len(self._mixed_jobs) > _CACHED_JOBS:
                self._mixed_jobs.popitem(last=False)
        return job

    def task(self, job_id: int, index: int) -> Task | None:
        return next(iter(self.tasks(job_id, range(index, index + 1)).values()), None)

    def dependents(self, job_id: int) -> list[int]:
        return self._db.column("SELECT job FROM dependencies WHERE on_job = ?", job_id)

    def tasks(self, job_id: int, span: range) -> dict[int, Task]:
        query = f"SELECT {_TASK_COLUMNS} FROM tasks WHERE job = ? AND task >= ? AND task < ?"
        return {row[0]: _task(row) for row in self._db.run(query, job_id, span.start, span.stop)}

    def forget(self, job_id: int) -> None:
        self._mixed_jobs.pop(job_id, None)

    # Starting up

    def unfinished_jobs(self) -> list[Job]:
        self._mixed_jobs.clear()
        states = [state for state in State if state not in FINISHED]
        jobs = {job.id: job for job in self._jobs(f"state IN ({','.join('?' * len(states))})", *states)}
        for job_id, *row in self._db.run(f"SELECT job, {_TASK_COLUMNS} FROM tasks WHERE open"):
            if job_id in jobs:
                jobs[job_id].tasks[row[0]] = _task(row)
        return sorted(jobs.values(), key=lambda job: job.id)

    def open_attempts(self) -> list[Attempt]:
        bodies = self._db.column("SELECT body FROM open_attempts ORDER BY id")
        return [_ATTEMPT.validate_json(body) for body in bodies]

    def limits(self) -> dict[str, float]:
        return dict(self._db.run("SELECT name, amount FROM limits"))

    def get_meta(self, key: str, default: Any) -> Any:
        value = self._db.value("SELECT value FROM meta WHERE key = ?", key)
        return default if value is None else value

    def _jobs(self, condition: str, *parameters: object) -> Iterator[Job]:
        query = f"""SELECT id, specs.body, progress.body FROM jobs
            JOIN specs ON specs.job = id JOIN progress ON progress.job = id WHERE {condition}"""
        for job_id, spec_json, progress in self._db.run(query, *parameters).fetchall():
            spec = JobSpec.model_validate(json.loads(spec_json))
            runs = self._db.run("SELECT first, phase FROM runs WHERE job = ? ORDER BY first", job_id)
            yield Job(job_id, spec, TaskPhases(spec.task_count, runs), _PROGRESS.validate_json(progress))

    # Writing, inside a transaction

    def set_meta(self, key: str, value: int | str) -> None:
        self._db.run("REPLACE INTO meta VALUES (?, ?)", key, value)

    def set_limit(self, name: str, amount: float | None) -> None:
        self._db.run("DELETE FROM limits WHERE name = ?", name)
        if amount is not None:
            self._db.run("INSERT INTO limits VALUES (?, ?)", name, amount)

    def save(self, decisions: Decisions) -> None:
        db = self._db
        for job in decisions.jobs.values():
            self._save_job(job)
        db.run_many(
            "DELETE FROM runs WHERE job = ? AND first = ?", (r[:2] for r in decisions.runs if r[2] is None)
        )
        db.run_many(
            "REPLACE INTO runs VALUES (?, ?, ?)", (run for run in decisions.runs if run[2] is not None)
        )
        db.run_many(
            f"REPLACE INTO tasks (job, open, {_TASK_COLUMNS}) VALUES ({','.join('?' * 15)})",
            (_task_row(job_id, task) for (job_id, _), task in decisions.tasks.items()),
        )
        self._save_attempts(decisions.attempts.values(), decisions.withdrawn)

    def _save_job(self, job: Job) -> None:
        progress = job.progress
        troubled = bool(job.phases.count(Phase.FAILED, Phase.HELD, Phase.SKIPPED))
        self._db.run(
            "UPDATE jobs SET state = ?, troubled = ?, started = ?, ended = ?, log_bytes = ? WHERE id = ?",
            *(progress.state, troubled, progress.started, progress.ended, progress.log_bytes, job.id),
        )
        body = _PROGRESS.dump_json(progress, exclude_defaults=True).decode()
        self._db.run("REPLACE INTO progress VALUES (?, ?)", job.id, body)
        if self._mixed_jobs.get(job.id, job) is not job:
            self.forget(job.id)

    def _save_attempts(self, changed: Iterable[Attempt], withdrawn: list[Attempt]) -> None:
        still_open, closed = [], [(attempt.id,) for attempt in withdrawn]
        for attempt in changed:
            if attempt.result:
                closed.append((attempt.id,))
            else:
                still_open.append((attempt.id, _ATTEMPT.dump_json(attempt, exclude_defaults=True).decode()))
        self._db.run_many("REPLACE INTO open_attempts VALUES (?, ?)", still_open)
        self._db.run_many("DELETE FROM open_attempts WHERE id = ?", closed)
