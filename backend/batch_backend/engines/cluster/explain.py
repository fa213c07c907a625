"""Adding to a waiting job's reason what its own row cannot tell: the numbers, and who is in the way."""

from collections.abc import Mapping, Sequence

from batch_backend.engines.cluster.capacity import Machine, room_words
from batch_backend.engines.common.wording import clock_words, join_names
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.states import Reason

_WANTED = {"success": "succeed", "any": "end", "failure": "fail"}


def waits_for(parents: Sequence[tuple[str, RemoteJob]]) -> views.Why | None:
    if not parents:
        return None
    text = join_names([f"{job.id} {job.spec.name} to {_WANTED[when]}" for when, job in parents])
    note = f"after {', '.join(job.id for _, job in parents)}"
    return views.Why(reason=Reason.DEPENDENCY, text=f"Waits for {text}.", note=note)


def estimate_words(start: float | None) -> str:
    """The date is always given, so that the words do not change as the time draws near."""
    return f" The cluster expects it to start by {clock_words(start, 0)}." if start else ""


class ClusterExplainer:
    """For one survey. Jobs that wait alike share the work."""

    def __init__(
        self, jobs: Mapping[str, RemoteJob], machines: Sequence[Machine], quotas: Sequence[views.Quota]
    ) -> None:
        self._by_id, self._machines, self._quotas = {job.id: job for job in jobs.values()}, machines, quotas
        self._words: dict[object, tuple[views.Why, bool]] = {}

    def why(self, job: RemoteJob) -> tuple[views.Why, bool]:
        """And whether there seems to be room for it."""
        after = [(it.when, it.job) for it in job.spec.after]
        question = (job.memo["waits"], job.memo["pool"], *job.needs.items(), *after)
        if question not in self._words:
            self._words[question] = self._answer(job)
        return self._words[question]

    def _answer(self, job: RemoteJob) -> tuple[views.Why, bool]:
        stated = views.Why.model_validate_json(job.memo["waits"])
        if stated.reason == Reason.DEPENDENCY:
            parents = [(it.when, parent) for it in job.spec.after if (parent := self._by_id.get(it.job))]
            return waits_for([it for it in parents if not it[1].state.finished]) or stated, False
        why = room_words(job.needs, job.memo["pool"], self._machines, self._quotas)
        if not why or (stated.reason == Reason.NEVER_FITS and why.reason != Reason.NEVER_FITS):
            return stated, True
        why.expected_start = stated.expected_start
        why.text += estimate_words(stated.expected_start.timestamp() if stated.expected_start else None)
        return why, False


def explained(job: RemoteJob, why: views.Why) -> RemoteJob:
    if why == job.why:
        return job
    tasks = [it.model_copy(update={"why": why}) if it.why == job.why else it for it in job.tasks]
    return job.model_copy(update={"why": why, "tasks": tasks})
