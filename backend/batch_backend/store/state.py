"""This module stores each of the scheduler's decisions, and loads its state again."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import FINISHED, State
from batch_backend.scheduler.entities import Attempt, Growth, Hold, Job, Progress, Task
from batch_backend.scheduler.messages import Decisions
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.task_phases import TaskPhases
from batch_backend.store.catalog import IS_PRESENT
from batch_backend.store.database import Database, placeholders
from batch_backend.store.submissions import spec_text

_PROGRESS = TypeAdapter(Progress)
_ATTEMPT = TypeAdapter(Attempt)
_RUNS_WORTH_CACHING = 50
_MAX_CACHED_JOBS = 64
_PLAIN_TASK_FIELDS = (
    "attempts",
    "failures",
    "lost_in_a_row",
    "launch_allowance",
    "not_before",
    "dispatches",
    "launches",
    "exceptions",
    "reconnects",
    "checkpoint_resumes",
)
"""Each of these fields of a `Task` has a column of the same name."""
_OTHER_TASK_COLUMNS = ("task", "hold_kind", "hold_detail", "hold_code", "more_memory", "more_time")
_TASK_COLUMNS = ", ".join(_OTHER_TASK_COLUMNS + _PLAIN_TASK_FIELDS)
_TASK_ROW_LENGTH = 2 + len(_OTHER_TASK_COLUMNS + _PLAIN_TASK_FIELDS)
_plain_task_values = attrgetter(*_PLAIN_TASK_FIELDS)
_PAUSED = "paused"
"""This meta key says whether everything is paused."""


def _task(row: Sequence[Any]) -> Task:
    """Return the task in a row of `_TASK_COLUMNS`."""
    index, hold_kind, hold_detail, hold_code, more_memory, more_time, *plain = row
    return Task(
        index=index,
        hold=Hold(kind=hold_kind, detail=hold_detail, code=hold_code) if hold_kind else None,
        more_memory=Growth(*json.loads(more_memory)) if more_memory else None,
        more_time=Growth(*json.loads(more_time)) if more_time else None,
        **dict(zip(_PLAIN_TASK_FIELDS, plain, strict=True)),
    )


def _task_row(job: int, task: Task) -> tuple[object, ...]:
    """Return the job's id, whether the task is open, and then the values of `_TASK_COLUMNS`."""
    hold = task.hold or (None, None, None)
    more_memory = json.dumps(task.more_memory) if task.more_memory else None
    more_time = json.dumps(task.more_time) if task.more_time else None
    return (job, task.open, task.index, *hold, more_memory, more_time, *_plain_task_values(task))


class StateStore:
    """A `StateStore` saves `Decisions`, gives a new scheduler its jobs, and serves as its `Archive`."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._cache: OrderedDict[int, Job] = OrderedDict()
        """These finished jobs have many runs, and are slow to load. The scheduler edits them in place."""

    # The archive

    def job(self, job_id: int) -> Job | None:
        if job_id in self._cache:
            self._cache.move_to_end(job_id)
            return self._cache[job_id]
        job = next(self._jobs("id = ?", job_id), None)
        if job and len(job.phases.starts) > _RUNS_WORTH_CACHING and job.progress.state.finished:
            self._cache[job_id] = job
            if len(self._cache) > _MAX_CACHED_JOBS:
                self._cache.popitem(last=False)
        return job

    def task(self, job_id: int, index: int) -> Task | None:
        return self.tasks(job_id, range(index, index + 1)).get(index)

    def dependents(self, job_id: int) -> list[int]:
        query = f"SELECT job FROM dependencies JOIN jobs ON id = job WHERE on_job = ? AND {IS_PRESENT}"
        return self._db.column(query, job_id)

    def line(self, dag: int) -> list[int]:
        return self._db.column(
            "SELECT id FROM jobs WHERE parent = ? AND turn NOT NULL ORDER BY -turn, id", dag
        )

    def earlier_runs(self, job_id: int) -> list[tuple[int, int]]:
        query = "SELECT first, phase FROM earlier_runs WHERE job = ? ORDER BY first"
        return self._db.run(query, job_id).fetchall()

    def tasks(self, job_id: int, span: range) -> dict[int, Task]:
        """Return the tasks in the span that something has happened to, by index."""
        query = f"SELECT {_TASK_COLUMNS} FROM tasks WHERE job = ? AND task >= ? AND task < ?"
        return {row[0]: _task(row) for row in self._db.run(query, job_id, span.start, span.stop)}

    def forget(self, job_id: int) -> None:
        """Drop the job from the cache."""
        self._cache.pop(job_id, None)

    # Starting up

    def unfinished_jobs(self) -> list[Job]:
        """Return the unfinished jobs with their open tasks, for a new scheduler, but no dormant node."""
        self._cache.clear()
        states = [state for state in State if state not in FINISHED]
        condition = f"state IN ({placeholders(len(states))}) AND NOT dormant"
        jobs = {job.id: job for job in self._jobs(condition, *states)}
        for job_id, *row in self._db.run(f"SELECT job, {_TASK_COLUMNS} FROM tasks WHERE open"):
            if job_id in jobs:
                task = _task(row)
                jobs[job_id].tasks[task.index] = task
        return sorted(jobs.values(), key=lambda job: job.id)

    def open_attempts(self) -> list[Attempt]:
        """Return the attempts that have not ended."""
        bodies = self._db.column("SELECT body FROM open_attempts ORDER BY id")
        return [_ATTEMPT.validate_json(body) for body in bodies]

    def limits(self) -> dict[str, float]:
        """Return the limits that a person has set."""
        return dict(self._db.run("SELECT name, amount FROM limits"))

    def is_paused(self) -> bool:
        """Return whether everything is paused."""
        return bool(self.get_meta(_PAUSED, 0))

    def get_meta(self, key: str, default: Any) -> Any:
        """Return one of the daemon's own stored values, such as the last job id."""
        value = self._db.value("SELECT value FROM meta WHERE key = ?", key)
        return default if value is None else value

    def _jobs(self, condition: str, *parameters: object) -> Iterator[Job]:
        query = f"""SELECT id, specs.body, progress.body FROM jobs
            JOIN specs ON specs.job = id JOIN progress ON progress.job = id WHERE {condition}"""
        for job_id, spec_json, progress in self._db.run(query, *parameters).fetchall():
            spec = JobSpec.model_validate(json.loads(spec_json))
            runs = self._db.run("SELECT first, phase FROM runs WHERE job = ? ORDER BY first", job_id)
            phases = TaskPhases(spec.task_count, runs)
            yield Job(id=job_id, spec=spec, phases=phases, progress=_PROGRESS.validate_json(progress))

    # Writing, inside a transaction

    def set_meta(self, key: str, value: int | str) -> None:
        self._db.run("REPLACE INTO meta VALUES (?, ?)", key, value)

    def set_paused(self, paused: bool) -> None:
        self.set_meta(_PAUSED, int(paused))

    def set_limit(self, name: str, amount: float | None) -> None:
        """Store a person's limit, or with None remove it."""
        self._db.run("DELETE FROM limits WHERE name = ?", name)
        if amount is not None:
            self._db.run("INSERT INTO limits VALUES (?, ?)", name, amount)

    def save(self, decisions: Decisions) -> None:
        """Store the jobs, runs, tasks and open attempts that a decision changed."""
        for job in decisions.jobs.values():
            self._save_job(job, decisions.dormant)
        for job in decisions.edited.values():
            self._db.run("UPDATE specs SET body = ? WHERE job = ?", spec_text(job.spec), job.id)
            self._db.run("UPDATE jobs SET name = ? WHERE id = ?", job.spec.name, job.id)
        gone = [(run.job, run.first) for run in decisions.runs if run.phase is None]
        changed = [run for run in decisions.runs if run.phase is not None]
        self._db.run_many("DELETE FROM runs WHERE job = ? AND first = ?", gone)
        self._db.run_many("REPLACE INTO runs VALUES (?, ?, ?)", changed)
        self._db.run_many(
            f"REPLACE INTO tasks (job, open, {_TASK_COLUMNS}) VALUES ({placeholders(_TASK_ROW_LENGTH)})",
            (_task_row(job_id, task) for (job_id, _), task in decisions.tasks.items()),
        )
        self._save_attempts(decisions.attempts.values(), decisions.withdrawn)

    def _save_job(self, job: Job, dormant: dict[int, int | None]) -> None:
        progress = job.progress
        troubled = bool(job.phases.count(Phase.FAILED, Phase.HELD, Phase.SKIPPED))
        self._db.run(
            """UPDATE jobs SET dormant = ?, turn = ?, state = ?, troubled = ?, started = ?, ended = ?,
            log_bytes = ?, running_seconds = ?, running_since = ? WHERE id = ?""",
            job.id in dormant,
            dormant.get(job.id),
            progress.state,
            troubled,
            progress.started,
            progress.ended,
            progress.log_bytes,
            progress.running_seconds,
            progress.running_since,
            job.id,
        )
        body = _PROGRESS.dump_json(progress, exclude_defaults=True).decode()
        self._db.run("REPLACE INTO progress VALUES (?, ?)", job.id, body)
        if self._cache.get(job.id, job) is not job:
            self.forget(job.id)

    def _save_attempts(self, changed: Iterable[Attempt], withdrawn: list[Attempt]) -> None:
        still_open = []
        closed = [(attempt.id,) for attempt in withdrawn]
        for attempt in changed:
            if attempt.result:
                closed.append((attempt.id,))
            else:
                still_open.append((attempt.id, _ATTEMPT.dump_json(attempt, exclude_defaults=True).decode()))
        self._db.run_many("REPLACE INTO open_attempts VALUES (?, ?)", still_open)
        self._db.run_many("DELETE FROM open_attempts WHERE id = ?", closed)
