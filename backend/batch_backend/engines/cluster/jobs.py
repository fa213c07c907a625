"""This module makes the records of jobs, and makes them anew only where the queue says something new."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Generic, TypeVar

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.memos import JobMemo, job_memo, submit_id_of, task_memo, with_memo
from batch_backend.engines.cluster.rows import Listing
from batch_backend.engines.cluster.tasks import TaskReconciler, narrowed, overlay, unseen_tasks
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, TaskRange, event, fold_events
from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason, State

Printed = TypeVar("Printed")
"""What a cluster's tools printed of one job."""

_EXPLAINABLE = (Reason.QUOTA, Reason.NEVER_FITS, Reason.DEPENDENCY)
"""The reasons to which `explain` can add."""
_PRECEDENCE = (
    State.RUNNING,
    State.ASSIGNED,
    State.PENDING,
    State.HELD,
    State.CANCELLING,
    State.FAILED,
    State.UNKNOWN,
    State.CANCELLED,
    State.SKIPPED,
    State.SUCCEEDED,
)
"""A job is in the first of these states that any of its tasks is in."""
_AS_SUBMITTED = ("runnables", "folder", "site", "labels", "priority", "not_before", "notify")
"""The fields of a native job's spec that we know better than the cluster does, if we submitted it."""


def is_scripted(spec: JobSpec | None) -> bool:
    """Return whether the job runs our script, as against a file of the cluster's own kind."""
    return spec is not None and not spec.native


def script_folder(root: Path, request_id: str | None, spec: JobSpec | None) -> JobFolder | None:
    """Return the folder of a scripted job, or None for any other job."""
    return JobFolder(root, request_id) if request_id is not None and is_scripted(spec) else None


def state_of(ranges: Sequence[TaskRange]) -> State:
    """Return the state of a job that has these tasks."""
    states = {State.RUNNING if "inside" in tasks.memo else tasks.state for tasks in ranges}
    return next((state for state in _PRECEDENCE if state in states), State.UNKNOWN).for_job


def why_of(ranges: Sequence[TaskRange], state: State) -> views.Why | None:
    """Return the reason of a job in `state` that has these tasks.

    Until it ends, that is the commonest reason of its held or paused tasks, or else that of the first
    that waits.
    """
    if state.finished:
        return next((tasks.why for tasks in ranges if tasks.state == state), None)
    held: Counter[str] = Counter()
    whys: dict[str, views.Why] = {}
    for tasks in ranges:
        if tasks.why and (tasks.state == State.HELD or tasks.is_paused):
            held[tasks.why.note] += tasks.count
            whys.setdefault(tasks.why.note, tasks.why)
    if not held:
        return next((tasks.why for tasks in ranges if tasks.state == State.PENDING and tasks.why), None)
    note, count = held.most_common(1)[0]
    why = whys[note]
    total = sum(tasks.count for tasks in ranges)
    if count < total:
        return why.model_copy(update={"text": f"{count:,} of {total:,} tasks: {why.text}"})
    return why


def _start_time(job: RemoteJob, ranges: Sequence[TaskRange]) -> datetime | None:
    starts = [job.start_time, *(tasks.attempts[0].start_time for tasks in ranges if tasks.attempts)]
    return min((start for start in starts if start), default=None)


def _end_time(job: RemoteJob, ranges: Sequence[TaskRange]) -> datetime:
    ends = [
        tasks.attempts[-1].end_time if tasks.attempts else to_datetime(task_memo(tasks).get("end") or None)
        for tasks in ranges
    ]
    return max((end for end in ends if end), default=job.end_time or datetime.now(UTC))


def _events(job: RemoteJob, state: State, when: datetime | None) -> list[views.Event]:
    """Return the job's events, now that it is in `state`. `when` is since when, if that is known."""
    if job.events and state == job.state:
        return job.events
    events = job.events or [event(job.create_time, "Submitted")]
    if job.events or state != State.QUEUED:
        events = [*events, event(when or datetime.now(UTC), f"Now {state.lower()}")]
    return fold_events((entry.description, entry) for entry in events)


def with_tasks(job: RemoteJob, ranges: list[TaskRange], state: State | None = None) -> RemoteJob:
    """Return the job with these tasks, and with all that follows from them. `state` overrules theirs."""
    state = state or state_of(ranges)
    start = _start_time(job, ranges)
    end = _end_time(job, ranges) if state.finished else None
    just_started = state == State.RUNNING and not job.start_time
    retries = [submit_id for submit_id in map(submit_id_of, ranges) if submit_id != job.id]
    why = why_of(ranges, state)
    memo: JobMemo = {
        "watch": any("watch" in task_memo(tasks) for tasks in ranges),
        "waits": why.model_dump_json() if why and why.reason in _EXPLAINABLE else None,
    }
    return job.model_copy(
        update={
            "tasks": ranges,
            "state": state,
            "why": why,
            "events": _events(job, state, start if just_started else end),
            "aliases": list(dict.fromkeys([*job.aliases, *retries])),
            "start_time": start,
            "end_time": end,
            "stated_counts": None,
            "gone": False,
            "memo": {**job.memo, **memo},
        }
    )


def revised(job: RemoteJob) -> RemoteJob:
    """Return the job marked as changed by us, so that the next poll makes its record anew."""
    return with_memo(job, {"revision": job_memo(job).get("revision", 0) + 1})


def stamped(job: RemoteJob, printed: object) -> RemoteJob:
    """Return the job marked as made from what was `printed`.

    Not every record that a poll makes reaches the mirror. The mark tells a later poll whether this one did.
    """
    return with_memo(job, {"checksum": zlib.crc32(repr(printed).encode())})


def overlaid(job: RemoteJob, records: list[TaskRange]) -> RemoteJob:
    """Return the job with these records in place of those that it has for the same tasks."""
    layers = [*job.tasks, *records]
    ranges = [narrowed(layers[top], span) for span, top in overlay([layer.indexes for layer in layers])]
    return with_tasks(job.model_copy(update={"end_time": None}), ranges)


def resubmitted(job: RemoteJob, parts: Sequence[tuple[range, TaskRange]], submit_id: str) -> RemoteJob:
    """Return the job with these tasks waiting under a new submit id. They keep their attempts and logs."""
    fresh = []
    for span, old in parts:
        tasks = unseen_tasks(submit_id, span)
        tasks.attempts = old.attempts
        tasks.counters = old.counters
        if job.spec.native:
            tasks.memo |= {name: old.memo[name] for name in ("logs", "earlier_logs") if name in old.memo}
            task_memo(tasks)["base"] = len(old.attempts)
        fresh.append(tasks)
    return revised(overlaid(job, fresh))


def reconcile(listing: Listing, old: RemoteJob | None, key: str, folder: JobFolder | None) -> RemoteJob:
    """Return the job's record, from its listing and its `old` record. A scripted job has a `folder`."""
    ranges = TaskReconciler(listing, old, folder).tasks()
    spec = listing.spec
    job = old or RemoteJob(
        key=key,
        id=listing.id,
        request_id=listing.request_id,
        spec=spec,
        state=State.QUEUED,
        create_time=to_datetime(listing.created),
    )
    if not folder:
        task_count = sum(tasks.count for tasks in ranges) or 1
        # The cluster stops saying what a job comes after once that is met.
        spec = spec.model_copy(update={"task_count": task_count, "after": job.spec.after or spec.after})
    memo = {**job.memo, "pool": listing.partitions, **(listing.memo or {})}
    changes = {"spec": spec, "needs": listing.needs or job.needs, "throttle": listing.throttle, "memo": memo}
    return with_tasks(job.model_copy(update=changes), ranges)


def unlisted(job: RemoteJob) -> Listing:
    """Return the listing of a job of which the cluster says nothing."""
    return Listing(
        id=job.id,
        request_id=job.request_id,
        spec=job.spec,
        created=job.create_time.timestamp(),
        needs=job.needs,
        rows=[],
        partitions=job_memo(job).get("pool", ""),
    )


class MirrorSnapshot:
    """A `MirrorSnapshot` is the mirror as it stood when a poll began, fit to be read in another thread."""

    def __init__(self, mirror: Mirror) -> None:
        self.time = time.time()
        self.jobs = dict(mirror.jobs)
        self.specs = dict(mirror.specs)
        self.by_id = {job.id: job for job in self.jobs.values() if not job.gone}

    @cached_property
    def by_submit_id(self) -> dict[str, RemoteJob]:
        """Return the newest job for each id, also if the cluster no longer lists it."""
        oldest_first = sorted(self.jobs.values(), key=attrgetter("create_time"))
        return {
            submit_id: job for job in oldest_first if not job.parent for submit_id in (job.id, *job.aliases)
        }

    def owner(self, submit_id: str, created: float) -> RemoteJob | None:
        """Return the job that was submitted under this id at that time. A cluster may use an id again."""
        job = self.by_submit_id.get(submit_id)
        if job and job.gone and created > (job.end_time or job.create_time).timestamp() + 1:
            return None
        return job

    def key_of(self, listing: Listing) -> str:
        """Return the key of a listed job."""
        if listing.request_id is not None:
            return listing.request_id
        job = self.by_id.get(listing.id) or self.owner(listing.id, listing.created)
        return job.key if job else f"{listing.id}-{listing.created:.0f}"


class JobCache(Generic[Printed]):
    """A `JobCache` remembers what was printed of each job, so that an unchanged job costs a poll little."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._last_poll: dict[str, tuple[Printed, RemoteJob]] = {}

    def jobs(
        self, groups: Mapping[str, Printed], parse: Callable[[Printed], Listing], known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        """Return the listed jobs, by key. `groups` has what was printed of each, under any steady name."""
        found = {}
        this_poll = {}
        for name, printed in groups.items():
            if job := self._unchanged(name, printed, known):
                this_poll[name] = self._last_poll[name]
            else:
                job = stamped(self._reconcile(parse(printed), known), printed)
                this_poll[name] = (printed, job)
            found[job.key] = job
        self._last_poll = this_poll
        return found

    def _unchanged(self, name: str, printed: Printed, known: MirrorSnapshot) -> RemoteJob | None:
        """Return the mirror's record of the job, if neither the queue, we nor a journal can have news."""
        if name not in self._last_poll:
            return None
        printed_before, made = self._last_poll[name]
        job = known.jobs.get(made.key)
        if not job or job.gone or printed != printed_before or job.memo != made.memo:
            return None
        return None if job_memo(job)["watch"] else job

    def _reconcile(self, listing: Listing, known: MirrorSnapshot) -> RemoteJob:
        key = known.key_of(listing)
        old = known.jobs.get(key)
        request_id = old.request_id if old else listing.request_id
        spec = known.specs.get(request_id or "")
        if spec and spec.native:
            submitted = {name: getattr(spec, name) for name in _AS_SUBMITTED}
            listing = listing._replace(spec=listing.spec.model_copy(update=submitted))
        elif spec:
            listing = listing._replace(spec=spec, polled_at=known.time, size=0 if old else spec.task_count)
        return reconcile(listing, old, key, script_folder(self._root, request_id, spec))

    def vanished(self, found: Mapping[str, RemoteJob], known: MirrorSnapshot) -> dict[str, RemoteJob]:
        """Return, by key, the jobs that are no longer listed and whose end we have yet to learn.

        Their journals and our orders may tell how they ended.
        """
        jobs = {}
        for key, job in known.jobs.items():
            if key in found or job.gone or job.parent:
                continue
            if not job.state.finished or job_memo(job).get("watch"):
                jobs[key] = self._reconcile(unlisted(job), known)
        return jobs
