"""This module adds to a waiting job's reason what its own row cannot tell: numbers, and who is in the way."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster import stages
from batch_backend.engines.cluster.capacity import Machine, why_no_room
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason

_VERBS = {"success": "succeed", "any": "end", "failure": "fail"}


class Parent(NamedTuple):
    """A `Parent` is a job that another comes after."""

    when: str
    """How it must end: "success", "any" or "failure"."""
    job: RemoteJob


class WaitExplanation(NamedTuple):
    """A `WaitExplanation` says why a job waits, and whether some machine seems to have room for it."""

    why: views.Why
    has_room: bool


def unfinished_parents(spec: JobSpec, by_id: Callable[[str], RemoteJob | None]) -> list[Parent]:
    parents = []
    for dependency in spec.after:
        job = by_id(dependency.job)
        if job and not job.state.finished:
            parents.append(Parent(dependency.when, job))
    return parents


def waits_for(parents: Sequence[Parent], earlier: RemoteJob | None) -> views.Why | None:
    """Return the reason of a job that waits for these parents and follows `earlier`, if it has to wait."""
    if not parents:
        return stages.why_waiting(earlier) if earlier and not earlier.state.finished else None
    text = join_names([f"{job.id} {job.spec.name} to {_VERBS[when]}" for when, job in parents])
    note = f"after {', '.join(parent.job.id for parent in parents)}"
    return views.Why(reason=Reason.DEPENDENCY, text=f"Waits for {text}.", note=note)


class ClusterExplainer:
    """A `ClusterExplainer` explains the waiting jobs of one poll. Jobs that wait alike share the work."""

    def __init__(
        self, jobs: Mapping[str, RemoteJob], machines: Sequence[Machine], quotas: Sequence[views.Quota]
    ) -> None:
        self._by_id = {job.id: job for job in jobs.values()}
        self._machines = machines
        self._quotas = quotas
        self._cache: dict[object, WaitExplanation] = {}

    def explain(self, job: RemoteJob) -> WaitExplanation:
        """Return why the job waits. Its memo must have `waits`."""
        memo = job_memo(job)
        after = [(dependency.when, dependency.job) for dependency in job.spec.after]
        key = (memo["waits"], memo["pool"], job.spec.after_each, *job.needs.items(), *after)
        if key not in self._cache:
            stated = views.Why.model_validate_json(memo["waits"] or "")
            self._cache[key] = self._improve(stated, job)
        return self._cache[key]

    def _improve(self, stated: views.Why, job: RemoteJob) -> WaitExplanation:
        if stated.reason == Reason.DEPENDENCY:
            earlier = self._by_id.get(job.spec.after_each or "")
            why = waits_for(unfinished_parents(job.spec, self._by_id.get), earlier)
            return WaitExplanation(why or stated, has_room=False)
        why = why_no_room(job.needs, job_memo(job)["pool"], self._machines, self._quotas)
        if not why or (stated.reason == Reason.NEVER_FITS and why.reason != Reason.NEVER_FITS):
            return WaitExplanation(stated, has_room=True)
        why.expected_start = stated.expected_start
        return WaitExplanation(why, has_room=False)


def with_why(job: RemoteJob, why: views.Why) -> RemoteJob:
    """Return the job with this reason, for itself and for the tasks that shared its old one."""
    if why == job.why:
        return job
    ranges = [tasks.model_copy(update={"why": why}) if tasks.why == job.why else tasks for tasks in job.tasks]
    return job.model_copy(update={"why": why, "tasks": ranges})
