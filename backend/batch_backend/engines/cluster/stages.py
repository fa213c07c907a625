"""This module holds what both clusters do alike for a job that has `after_each`.

The job that it follows is the *earlier* job. The cluster decides when a task starts, but may have forgotten
how the earlier task ended. So task.sh reads that task's journal, and runs nothing unless it succeeded.
"""

from collections.abc import Callable, Iterator, Sequence

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.engines.remote.tables import tasks_within
from batch_backend.model import views
from batch_backend.model.params import combinations
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason, State
from batch_backend.model.targets import merged

Parts = list[tuple[range, TaskRange]]
"""These are runs of indexes, each with the record that it lies within."""


def _shape(spec: JobSpec) -> tuple[int, int]:
    """Return how many neighbouring tasks follow one earlier task, and the number of earlier tasks."""
    inherited = [position for position, axis in enumerate(spec.params) if axis.inherited]
    return combinations(spec.params[inherited[-1] + 1 :]), combinations(spec.params[at] for at in inherited)


def earlier_index(spec: JobSpec) -> str:
    """Return the shell arithmetic that gives the index of the task that the task `index` follows."""
    stride, count = _shape(spec)
    return f"index / {stride} % {count}"


def is_one_to_one(spec: JobSpec) -> bool:
    """Return whether each task has the index of the task that it follows."""
    return _shape(spec)[1] == spec.task_count


def is_packed(spec: JobSpec, earlier: RemoteJob) -> bool:
    """Return whether either job is packed, so that the cluster's indexes are not those of its tasks."""
    return bool(spec.pack or earlier.spec.pack)


def _followers(spec: JobSpec, span: range) -> Iterator[range]:
    stride, count = _shape(spec)
    for first in range(0, spec.task_count, stride * count):
        yield range(first + span.start * stride, first + span.stop * stride)


def following(job: RemoteJob, earlier: RemoteJob, test: Callable[[State], bool]) -> Parts:
    """Return the job's tasks that follow an earlier task whose state passes the test."""
    spans = merged(tasks.indexes for tasks in earlier.tasks if test(tasks.state))
    return list(tasks_within(job, merged(found for span in spans for found in _followers(job.spec, span))))


def may_succeed(state: State) -> bool:
    """Return whether a task in this state has succeeded, or may yet."""
    return state == State.SUCCEEDED or not state.finished


def runnable(parts: Sequence[tuple[range, TaskRange]], job: RemoteJob, earlier: RemoteJob | None) -> Parts:
    """Return the parts without the tasks that would only be skipped."""
    if not earlier:
        return list(parts)
    allowed = job.model_copy(update={"tasks": _records(following(job, earlier, may_succeed))})
    return list(tasks_within(allowed, merged(span for span, _ in parts)))


def _records(parts: Parts) -> list[TaskRange]:
    return [tasks.model_copy(update={"first": span.start, "count": len(span)}) for span, tasks in parts]


def why_skipped(spec: JobSpec) -> views.Why:
    earlier = spec.after_each
    text = f"Never run, as its task of job {earlier} did not succeed. Retrying that brings this back."
    return make_why(Reason.SKIPPED, text, f"after {earlier}")


def why_waiting(earlier: RemoteJob) -> views.Why:
    text = f"Each task waits for its own task of {earlier.id} {earlier.spec.name} to succeed."
    return make_why(Reason.DEPENDENCY, text, f"after {earlier.id}")
