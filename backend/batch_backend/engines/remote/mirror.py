"""This module keeps our record of one remote engine's jobs: in memory for reading, and on disk to last."""

import asyncio
import json
import logging
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from batch_backend.engines.common.actions import REQUESTS_REMEMBERED
from batch_backend.engines.common.feed import Feed
from batch_backend.engines.common.inputs import NO_PARAMS, shown_params
from batch_backend.engines.remote.records import OwnRecord, RemoteJob, Snapshot
from batch_backend.model import views
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.params import TaskParams
from batch_backend.model.plain import to_json
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import State

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_OWN_EVENTS = 200
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS submissions (request_id TEXT PRIMARY KEY, spec TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, body TEXT NOT NULL);
"""


class Mirror:
    """A `Mirror` holds an engine's jobs as they were last polled, and what we submitted to it.

    It outlasts both the daemon and the engine's own memory of a job. The disk is touched in one thread
    of the mirror's own, in the order of asking.
    """

    def __init__(self, engine: str, folder: Path) -> None:
        self._engine = engine
        self.folder = folder
        self.database = folder / "mirror.db"
        self.feed = Feed()
        self.jobs: dict[str, RemoteJob] = {}
        """This has every job, by its key."""
        self.specs: dict[str, JobSpec] = {}
        """This has the spec of everything that we have sent, by request id."""
        self.quotas: list[views.Quota] = []
        self.alert: str | None = None
        self.polled_at: float | None = None
        """This is when the engine last answered a poll."""
        self.memo: dict[str, Any] = {}
        """This is the `Snapshot.memo` of the last poll that was taken in whole."""
        self.recent_actions: list[str] = []
        """These are the ids of the latest action requests, the oldest first."""
        self._key_of_id: dict[str, str] = {}
        self._new_numbers: dict[str, str] = {}
        """These are the ids that `number` has given to jobs that are not stored yet, by key."""
        self._last_number = 0
        self._forgotten: set[str] = set()
        """These are the keys of jobs that were deleted here, but that the engine may still list."""
        self._unmatched_since: dict[str, float] = {}
        """This is when each submission was first found to have no job, by request id."""
        self._params: dict[str, TaskParams] = {}
        """This has the parameters of the jobs for which they have been read, by key."""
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
            job = RemoteJob.model_validate(json.loads(body) | {"engine": self._engine})
            self.jobs[job.key] = job
            self._key_of_id[job.id] = job.key
        meta = {key: json.loads(body) for key, body in db.execute("SELECT * FROM meta")}
        self.polled_at = meta.get("surveyed")
        self._last_number = meta.get("last_number", 0)
        self._unmatched_since = meta.get("unmatched_since", {})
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
        return self.jobs.get(self._key_of_id.get(job_id, ""))

    def of_request(self, request_id: str) -> RemoteJob | None:
        return next((job for job in self.jobs.values() if job.request_id == request_id), None)

    def number(self, key: str) -> str:
        """Return a short id for a job whose engine gives none."""
        if job := self.jobs.get(key):
            return job.id
        if key not in self._new_numbers:
            self._last_number += 1
            self._new_numbers[key] = str(self._last_number)
        return self._new_numbers[key]

    def log_folder(self, job: RemoteJob) -> Path:
        """Return the folder of our copies of the job's logs."""
        return self.folder / "logs" / f"job-{quote(job.key, safe='')}"

    def was_sent(self, request_id: str) -> bool:
        return request_id in self.specs

    async def submission(self, job: RemoteJob) -> Submission | None:
        """Return what we submitted, with its environment and inputs, or None for a job that is not ours."""

        def read() -> Submission | None:
            row = self._db.execute("SELECT body FROM submissions WHERE request_id = ?", [job.request_id])
            return next((Submission.model_validate(json.loads(body)) for (body,) in row), None)

        return await self._on_disk(read)

    async def with_params(self, job: RemoteJob) -> RemoteJob:
        """Return the job with the `params` of its submission, which its records have from then on."""
        if job.request_id not in self.specs or self.knows_params(job):
            return job
        sent = await self.submission(job)
        if sent and not self.knows_params(job):
            inputs = sent.inputs
            shown = shown_params(sent.spec, sent.task_params, lambda task: inputs[task] if inputs else None)
            # A cluster that reads a file for itself numbers the tasks as it likes.
            self.set_params(job, None if sent.spec.native else shown)
        return self.jobs.get(job.key, job)

    def knows_params(self, job: RemoteJob) -> bool:
        return job.key in self._params

    def set_params(self, job: RemoteJob, params: TaskParams | None) -> None:
        """Give the job's records these parameters, in memory only."""
        if current := self.jobs.get(job.key):
            self._params[job.key] = params or NO_PARAMS
            self._update([current.model_copy()])

    # Writing

    async def save_submission(self, submission: Submission) -> None:
        """Store a submission before it is sent, so that its job is known as ours even if the daemon dies."""

        def write() -> None:
            with self._db:
                row = (submission.request_id, to_json(submission.spec), to_json(submission))
                self._db.execute("REPLACE INTO submissions VALUES (?, ?, ?)", row)

        await self._on_disk(write)
        self.specs[submission.request_id] = submission.spec
        self._unmatched_since.pop(submission.request_id, None)

    @asynccontextmanager
    async def sending(self, submission: Submission) -> AsyncIterator[None]:
        """Store a submission for the block to send, and remove it again if the engine refuses it.

        It stays if the engine did not answer, or if it was sent before, as there may be a job after all.
        """
        sent_before = self.was_sent(submission.request_id)
        await self.save_submission(submission)
        try:
            yield
        except BatchError as error:
            if not sent_before and not isinstance(error, Unreachable):
                await self._drop_submissions([submission.request_id])
            raise

    async def drop_unmatched_submissions(self, kept_for: float) -> None:
        """Remove submissions that a poll found no job for, `kept_for` seconds after this first found none."""
        unmatched = self.specs.keys() - {job.request_id for job in self.jobs.values()}
        since = {request_id: self._unmatched_since.get(request_id, time.time()) for request_id in unmatched}
        if since != self._unmatched_since:
            self._unmatched_since = since
            await self._save([])
        polled_at = self.polled_at or 0
        if expired := [request_id for request_id in since if polled_at > since[request_id] + kept_for]:
            await self._drop_submissions(expired)

    async def _drop_submissions(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            self.specs.pop(request_id, None)
        await self._save([], dropped_requests=request_ids)

    async def save_action(self, request_id: str) -> None:
        """Store the id of an action request before the engine is asked, to know it if it comes again."""
        self.recent_actions = [*self.recent_actions, request_id][-REQUESTS_REMEMBERED:]
        await self._save([])

    async def put(self, *jobs: RemoteJob) -> None:
        """Store jobs as we know them to be now. A poll that was already under way does not overrule this."""
        self._put_at |= dict.fromkeys((job.key for job in jobs), time.monotonic())
        await self._save(self._update(jobs))

    async def amend(self, key: str, **changes: Any) -> None:
        """Change some fields of a job, if it is still there."""
        if job := self.jobs.get(key):
            await self._save(self._update([job.model_copy(update=changes)]))

    async def drop_lines(self, key: str) -> None:
        """Forget a job's error lines. A poll that was already under way does not bring them back."""
        if job := self.jobs.get(key):
            self._put_at[key] = time.monotonic()
            self.jobs[key] = job.model_copy(update={"lines": {}})
            self.feed.publish()
            await self._save([self.jobs[key]])

    async def revise(self, job: RemoteJob, submission: Submission) -> None:
        """Store an edited form of what we submitted for the job."""
        await self.save_submission(submission)
        await self.amend(job.key)

    async def record(self, events: Mapping[str, views.Event], *, notified: Collection[str] = ()) -> None:
        """Add an event to each of some jobs' `own` records, and mark some as notified. Both go by key."""
        changed = []
        for key in (events.keys() | notified) & self.jobs.keys():
            old = self.jobs[key].own
            own = OwnRecord(
                events=[*old.events, events[key]][-_MAX_OWN_EVENTS:] if key in events else old.events,
                notified=old.notified or key in notified,
            )
            self.jobs[key] = self.jobs[key].model_copy(update={"own": own})
            changed.append(self.jobs[key])
        if changed:
            self.feed.publish()
            await self._save(changed)

    async def merge(self, snapshot: Snapshot, began: float) -> None:
        """Take in a poll's snapshot. `began` is when the poll began, by `time.monotonic`."""
        self._put_at = {key: when for key, when in self._put_at.items() if when >= began}
        listed = {job.key for job in snapshot.jobs}
        self._forgotten &= listed
        missing = [_vanished(job) for job in self.jobs.values() if job.key not in listed and not job.gone]
        overview_changed = self.quotas != snapshot.quotas or self.alert != snapshot.alert
        self.quotas = snapshot.quotas
        self.alert = snapshot.alert
        self.polled_at = time.time()
        if not self._put_at:
            self.memo = snapshot.memo
        if overview_changed:
            self.feed.publish()
        changed = self._update(job for job in [*snapshot.jobs, *missing] if job.key not in self._put_at)
        if changed or overview_changed:
            await self._save(changed)

    def _update(self, jobs: Iterable[RemoteJob]) -> list[RemoteJob]:
        """Put the jobs in memory and tell the listeners. Return those that changed."""
        changed, ended = [], []
        for job in jobs:
            old = self.jobs.get(job.key)
            if old is job or job.key in self._forgotten:
                continue
            spec = self.specs.get(job.request_id or "", job.spec)
            if spec.native:  # only the cluster has read that file
                spec = job.spec
            lines = (old.lines if old else {}) | job.lines
            params = self._params.get(job.key, NO_PARAMS)
            own = old.own if old else job.own
            if own.notified and not job.state.finished:
                own = own.model_copy(update={"notified": False})
            ours = {"engine": self._engine, "spec": spec, "lines": lines, "params": params, "own": own}
            job = job.model_copy(update=ours)
            if job == old:
                continue
            self.jobs[job.key] = job
            self._key_of_id[job.id] = job.key
            self._new_numbers.pop(job.key, None)
            changed.append(job)
            if old and job.state.finished and not (old.state.finished or job.parent):
                ended.append(views.Ending(id=job.id, name=job.spec.name, state=job.state))
        if changed:
            self.feed.publish(ended)
        return changed

    async def forget(self, jobs: Sequence[RemoteJob]) -> None:
        """Remove the jobs with their nodes, their submissions and our copies of their logs."""
        dags = {job.id for job in jobs if job.nodes}
        jobs = [*jobs, *(job for job in self.jobs.values() if job.parent in dags)]
        for job in jobs:
            self.jobs.pop(job.key, None)
            self.specs.pop(job.request_id or "", None)
            self._params.pop(job.key, None)
            self._forgotten.add(job.key)
        self.feed.publish()
        await self._save(
            [], jobs, dropped_requests=[job.request_id for job in jobs if job.request_id is not None]
        )

    async def _save(
        self,
        changed: Sequence[RemoteJob],
        removed: Sequence[RemoteJob] = (),
        dropped_requests: Sequence[str] = (),
    ) -> None:
        meta = {
            "surveyed": self.polled_at,
            "last_number": self._last_number,
            "quotas": self.quotas,
            "memo": self.memo,
            "unmatched_since": self._unmatched_since,
            "recent_actions": self.recent_actions,
            "forgotten": list(self._forgotten),
        }

        def write() -> None:
            for job in removed:
                shutil.rmtree(self.log_folder(job), ignore_errors=True)
            with self._db as db:
                for job in changed:
                    db.execute("REPLACE INTO jobs VALUES (?, ?)", (job.key, to_json(job)))
                for job in removed:
                    db.execute("DELETE FROM jobs WHERE key = ?", [job.key])
                for request_id in dropped_requests:
                    db.execute("DELETE FROM submissions WHERE request_id = ?", [request_id])
                for key, value in meta.items():
                    db.execute("REPLACE INTO meta VALUES (?, ?)", (key, to_json(value)))
            if dropped_requests:  # or their environments would linger in the write-ahead log
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        try:
            await self._on_disk(write)
        except Unreachable as error:  # the engine still has the truth, and memory is up to date
            log.warning("%s", error)


def _vanished(job: RemoteJob) -> RemoteJob:
    """Return the record of a job that the engine no longer lists. What had not finished becomes UNKNOWN."""
    if job.state.finished:
        return job.model_copy(update={"gone": True})
    tasks = [
        record if record.state.finished else record.model_copy(update={"state": State.UNKNOWN, "why": None})
        for record in job.tasks
    ]
    counts = {state: count for state, count in job.counts.items() if state.finished}
    if unknown := sum(job.counts.values()) - sum(counts.values()):
        counts[State.UNKNOWN] = counts.get(State.UNKNOWN, 0) + unknown
    changes = {"state": State.UNKNOWN, "why": None, "tasks": tasks, "stated_counts": counts}
    return job.model_copy(update=changes | {"gone": True, "end_time": datetime.now(UTC)})
