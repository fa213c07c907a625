"""Our record of one remote engine's jobs: in memory for reading, and on disk to outlast both sides."""

import asyncio
import json
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from batch_backend.engines.common.actions import REQUESTS_REMEMBERED
from batch_backend.engines.common.feed import Feed
from batch_backend.engines.remote.records import RemoteJob, Snapshot
from batch_backend.model import views
from batch_backend.model.base import to_json
from batch_backend.model.errors import Unreachable
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import State

log = logging.getLogger(__name__)

T = TypeVar("T")

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS submissions (request_id TEXT PRIMARY KEY, spec TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, body TEXT NOT NULL);
"""


class Mirror:
    """The disk is touched in one thread of the mirror's own, in the order of asking."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.database = folder, folder / "mirror.db"
        self.feed = Feed()
        self.jobs: dict[str, RemoteJob] = {}
        """By key."""
        self.quotas: list[views.Quota] = []
        self.alert: str | None = None
        self.polled_at: float | None = None
        """When the engine last answered."""
        self._keys: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        self._last_number = 0
        self.specs: dict[str, JobSpec] = {}
        """Of all that we have sent, by request id."""
        self.memo: dict[str, Any] = {}
        self.recent_actions: list[str] = []
        """These are the ids of the latest action requests, the oldest first."""
        self._forgotten: set[str] = set()
        """Deleted here, but perhaps still listed there."""
        self._put_at: dict[str, float] = {}
        self._thread = ThreadPoolExecutor(1)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError, ValueError) as error:
            raise Unreachable(f"cannot use {self.database}: {str(error)[:200]}") from None

    async def open(self) -> None:
        await self._on_disk(self._load)

    def _load(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._db = db = sqlite3.connect(self.database)
        db.executescript(_SCHEMA)
        for request_id, spec in db.execute("SELECT request_id, spec FROM submissions"):
            self.specs[request_id] = JobSpec.model_validate(json.loads(spec))
        for (body,) in db.execute("SELECT body FROM jobs ORDER BY rowid"):
            job = RemoteJob.model_validate(json.loads(body))
            self.jobs[job.key], self._keys[job.id] = job, job.key
        meta = {key: json.loads(body) for key, body in db.execute("SELECT * FROM meta")}
        self.polled_at, self._last_number = meta.get("surveyed"), meta.get("last_number", 0)
        self.quotas = list(map(views.Quota.model_validate, meta.get("quotas", ())))
        self._forgotten = set(meta.get("forgotten", ()))
        self.memo = meta.get("memo", {})
        self.recent_actions = meta.get("recent_actions", [])

    async def close(self) -> None:
        await self._save([])
        await self._on_disk(self._db.close)
        self._thread.shutdown()

    # Reading

    def by_id(self, job_id: str) -> RemoteJob | None:
        return self.jobs.get(self._keys.get(job_id, ""))

    def of_request(self, request_id: str) -> RemoteJob | None:
        return next((job for job in self.jobs.values() if job.request_id == request_id), None)

    def number(self, key: str) -> str:
        """A short id for a job whose engine gives none."""
        if job := self.jobs.get(key):
            return job.id
        if key not in self._numbers:
            self._last_number += 1
            self._numbers[key] = str(self._last_number)
        return self._numbers[key]

    def logs(self, job: RemoteJob) -> Path:
        return self.folder / "logs" / f"job-{quote(job.key, safe='')}"

    def was_sent(self, request_id: str) -> bool:
        return request_id in self.specs

    async def submission(self, job: RemoteJob) -> Submission | None:
        """What we submitted, with its environment and inputs. None for a job that is not ours."""

        def read() -> Submission | None:
            row = self._db.execute("SELECT body FROM submissions WHERE request_id = ?", [job.request_id])
            return next((Submission.model_validate(json.loads(body)) for (body,) in row), None)

        return await self._on_disk(read)

    # Writing

    async def save_submission(self, submission: Submission) -> None:
        """Before it is sent, so that the job is known for ours even if we die before the engine answers."""

        def write() -> None:
            with self._db:
                row = (submission.request_id, to_json(submission.spec), to_json(submission))
                self._db.execute("REPLACE INTO submissions VALUES (?, ?, ?)", row)

        await self._on_disk(write)
        self.specs[submission.request_id] = submission.spec

    async def save_action(self, request_id: str) -> None:
        self.recent_actions = [*self.recent_actions, request_id][-REQUESTS_REMEMBERED:]
        await self._save([])

    async def put(self, *jobs: RemoteJob) -> None:
        """A survey that was already under way does not overrule this."""
        self._put_at |= dict.fromkeys((job.key for job in jobs), time.monotonic())
        await self._save(self._take(jobs))

    async def amend(self, key: str, **changes: Any) -> None:
        if job := self.jobs.get(key):
            await self._save(self._take([job.model_copy(update=changes)]))

    async def merge(self, survey: Snapshot, began: float) -> None:
        self._put_at = newer = {key: when for key, when in self._put_at.items() if when >= began}
        listed = {job.key for job in survey.jobs}
        self._forgotten &= listed
        missing = [job for key, job in self.jobs.items() if key not in listed and not job.gone]
        news = [*survey.jobs, *map(_vanished, missing)]
        other = (self.quotas, self.alert) != (survey.quotas, survey.alert)
        self.quotas, self.alert, self.polled_at = survey.quotas, survey.alert, time.time()
        if not newer:
            self.memo = survey.memo
        if other:
            self.feed.publish()
        if (changed := self._take(job for job in news if job.key not in newer)) or other:
            await self._save(changed)

    def _take(self, jobs: Iterable[RemoteJob]) -> list[RemoteJob]:
        changed, ended = [], []
        for job in jobs:
            if (old := self.jobs.get(job.key)) is job or job.key in self._forgotten:
                continue
            spec = self.specs.get(job.request_id or "", job.spec)
            spec = job.spec if spec.native else spec  # only the cluster has read that file
            job = job.model_copy(update={"spec": spec, "lines": (old.lines if old else {}) | job.lines})
            if job == old:
                continue
            self.jobs[job.key], self._keys[job.id] = job, job.key
            self._numbers.pop(job.key, None)
            changed.append(job)
            if old and job.state.finished and not (old.state.finished or job.parent):
                ended.append(views.Ending(id=job.id, name=job.spec.name, state=job.state))
        if changed:
            self.feed.publish(ended)
        return changed

    async def forget(self, jobs: Sequence[RemoteJob]) -> None:
        dags = {job.id for job in jobs if job.nodes}
        for job in (jobs := [*jobs, *(it for it in self.jobs.values() if it.parent in dags)]):
            self.jobs.pop(job.key, None)
            self.specs.pop(job.request_id or "", None)
            self._forgotten.add(job.key)
        self.feed.publish()
        await self._save([], jobs)

    async def _save(self, changed: Sequence[RemoteJob], removed: Sequence[RemoteJob] = ()) -> None:
        meta = {
            "surveyed": self.polled_at,
            "last_number": self._last_number,
            "quotas": self.quotas,
            "memo": self.memo,
            "recent_actions": self.recent_actions,
            "forgotten": list(self._forgotten),
        }

        def write() -> None:
            for job in removed:
                shutil.rmtree(self.logs(job), ignore_errors=True)
            with self._db as db:
                db.executemany("REPLACE INTO jobs VALUES (?, ?)", ((it.key, to_json(it)) for it in changed))
                db.executemany("DELETE FROM jobs WHERE key = ?", ([it.key] for it in removed))
                db.executemany(
                    "DELETE FROM submissions WHERE request_id = ?", ([it.request_id] for it in removed)
                )
                db.executemany(
                    "REPLACE INTO meta VALUES (?, ?)", ((key, to_json(it)) for key, it in meta.items())
                )

        try:
            await self._on_disk(write)
        except Unreachable as error:  # the engine still has the truth, and memory is up to date
            log.warning("%s", error)


def _vanished(job: RemoteJob) -> RemoteJob:
    if job.state.finished:
        return job.model_copy(update={"gone": True})
    tasks = [
        it if it.state.finished else it.model_copy(update={"state": State.UNKNOWN, "why": None})
        for it in job.tasks
    ]
    counts = {state: count for state, count in job.counts.items() if state.finished}
    if unknown := sum(job.counts.values()) - sum(counts.values()):
        counts[State.UNKNOWN] = counts.get(State.UNKNOWN, 0) + unknown
    changes = {"state": State.UNKNOWN, "why": None, "tasks": tasks, "stated_counts": counts}
    return job.model_copy(update=changes | {"gone": True, "end_time": datetime.now(UTC)})
