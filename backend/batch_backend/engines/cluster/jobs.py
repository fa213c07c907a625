"""The records of jobs, made anew only where the queue says something new."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, TypeVar

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.rows import Listing, event, moment
from batch_backend.engines.cluster.tasks import TaskReconciler
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, TaskRange, folded
from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason, State

Raw = TypeVar("Raw")

_JOB_STATES = {State.ASSIGNED: State.SCHEDULED, State.PENDING: State.QUEUED}
_OPEN_TO_DETAIL = (Reason.QUOTA, Reason.NEVER_FITS, Reason.DEPENDENCY)
_PRECEDENCE = [
    *(State.RUNNING, State.ASSIGNED, State.PENDING, State.HELD, State.CANCELLING),
    *(State.FAILED, State.UNKNOWN, State.CANCELLED, State.SKIPPED, State.SUCCEEDED),
]


def is_scripted(spec: JobSpec | None) -> bool:
    """Whether the job runs our script, as against a file of the cluster's own kind."""
    return spec is not None and not spec.native


def state_of(tasks: Sequence[TaskRange]) -> State:
    states = {it.state for it in tasks}
    state = next((it for it in _PRECEDENCE if it in states), State.UNKNOWN)
    return _JOB_STATES.get(state, state)


def why_of(tasks: Sequence[TaskRange], state: State) -> views.Why | None:
    """What holds most of its tasks, or else what the first that waits is waiting for."""
    if state.finished:
        return next((it.why for it in tasks if it.state == state), None)
    holds: Counter[str] = Counter()
    for it in tasks:
        if it.state == State.HELD and it.why:
            holds[it.why.note] += it.count
    if holds:
        note, count = holds.most_common(1)[0]
        why = next(it.why for it in tasks if it.state == State.HELD and it.why and it.why.note == note)
        if count < (size := sum(it.count for it in tasks)):
            return why.model_copy(update={"text": f"{count:,} of {size:,} tasks: {why.text}"})
        return why
    return next((it.why for it in tasks if it.state == State.PENDING and it.why), None)


def with_tasks(job: RemoteJob, tasks: list[TaskRange], state: State | None = None) -> RemoteJob:
    """The job, with all that follows from its tasks."""
    state = state or state_of(tasks)
    starts = [it.attempts[0].start_time for it in tasks if it.attempts and it.attempts[0].start_time]
    start = min([*starts, *filter(None, [job.start_time])], default=None)
    ends = [it.attempts[-1].end_time if it.attempts else moment(it.memo.get("end")) for it in tasks]
    now = datetime.now(UTC)
    end = (max(filter(None, ends), default=None) or job.end_time or now) if state.finished else None
    events = job.events
    if state != job.state or not events:
        when = end or (start if state == State.RUNNING and not job.start_time else None) or now
        news = [] if events else [event(job.create_time, "Submitted")]
        news += [event(when, f"Seen to be {state.lower()}")] if events or state != State.QUEUED else []
        events = folded((it.description, it) for it in [*events, *news])
    waves = list(
        dict.fromkeys([*job.aliases, *(it.memo["wave"] for it in tasks if it.memo["wave"] != job.id)])
    )
    why = why_of(tasks, state)
    waits = why.model_dump_json() if why and why.reason in _OPEN_TO_DETAIL else None
    memo = job.memo | {"watch": any("watch" in it.memo for it in tasks), "waits": waits}
    changes: dict[str, object] = {
        "tasks": tasks,
        "state": state,
        "why": why,
        "events": events,
        "aliases": waves,
    }
    changes |= {"start_time": start, "end_time": end, "stated_counts": None, "gone": False}
    return job.model_copy(update=changes | {"memo": memo})


def reconcile(listing: Listing, old: RemoteJob | None, key: str, folder: JobFolder | None) -> RemoteJob:
    tasks = TaskReconciler(listing, old, folder).tasks()
    created = datetime.fromtimestamp(listing.created, UTC)
    job = old or RemoteJob(
        key=key,
        id=listing.id,
        request_id=listing.request,
        spec=listing.spec,
        state=State.QUEUED,
        create_time=created,
    )
    spec = listing.spec
    if not folder:
        # The cluster stops saying what a job comes after once that is met.
        spec = spec.model_copy(
            update={"task_count": sum(it.count for it in tasks) or 1, "after": job.spec.after or spec.after}
        )
    job = job.model_copy(update={"spec": spec, "needs": listing.needs or job.needs})
    job.memo = job.memo | {"pool": listing.pool, **listing.memo}
    return with_tasks(job, tasks)


def unlisted(job: RemoteJob) -> Listing:
    return Listing(job.id, job.request_id, job.spec, job.create_time.timestamp(), job.needs, [])


class MirrorSnapshot:
    """The mirror as it stood when a survey began, fit to be read in another thread."""

    def __init__(self, mirror: Mirror) -> None:
        self.jobs, self.specs, self.time = dict(mirror.jobs), dict(mirror.specs), time.time()
        self.by_id = {job.id: job for job in self.jobs.values() if not job.gone}

    def find(self, request: str | None, job_id: str, created: float) -> tuple[str, RemoteJob | None]:
        """The key, and the record. A cluster may come to use an id again."""
        if request is None and (job := self.by_id.get(job_id)):
            return job.key, job
        key = request or f"{job_id}-{created:.0f}"
        return key, self.jobs.get(key)


class JobCache(Generic[Raw]):
    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: dict[str, tuple[Raw, RemoteJob]] = {}

    def folder(self, request: str | None, spec: JobSpec | None) -> JobFolder | None:
        return JobFolder(self._root, request) if request is not None and is_scripted(spec) else None

    def jobs(
        self, groups: Mapping[str, Raw], read: Callable[[Raw], Listing], known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        """By key, from what was printed of each job."""
        found, seen = {}, {}
        for name, raw in groups.items():
            before, job = self._seen.get(name, (None, None))
            old = known.jobs.get(job.key) if job else None
            if not (
                job
                and old
                and before == raw
                and old.memo == job.memo
                and not old.memo["watch"]
                and not old.gone
            ):
                job = old = self.job(read(raw), known)
            found[old.key], seen[name] = old, (raw, job)
        self._seen = seen
        return found

    def job(self, listing: Listing, known: MirrorSnapshot) -> RemoteJob:
        key, old = known.find(listing.request, listing.id, listing.created)
        if spec := known.specs.get((old.request_id if old else listing.request) or ""):
            if is_scripted(spec):
                listing = listing._replace(spec=spec, asked=known.time, size=0 if old else spec.task_count)
            else:
                stated = {
                    name: getattr(spec, name)
                    for name in ("runnables", "folder", "site", "labels", "priority")
                }
                listing = listing._replace(spec=listing.spec.model_copy(update=stated))
        return reconcile(listing, old, key, self.folder(listing.request, spec))

    def vanished(self, found: Mapping[str, RemoteJob], known: MirrorSnapshot) -> dict[str, RemoteJob]:
        """The last word on jobs that are no longer listed. Journals and orders may tell how they ended."""
        return {
            key: self.job(unlisted(job)._replace(pool=job.memo.get("pool", "")), known)
            for key, job in known.jobs.items()
            if key not in found
            and not (job.gone or job.parent)
            and (not job.state.finished or job.memo.get("watch"))
        }
