"""This module reads the `JOB[.TASK]` that a person types, alike for every engine."""

from collections.abc import Callable, Iterable

from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.spec import JobSpec
from batch_backend.model.targets import merged, parse_ranges
from batch_backend.model.text import clip, one_line
from batch_backend.model.views import Target


def split_target(ref: str, find_job: Callable[[str], object]) -> tuple[str, list[range] | None]:
    """Return the job's part of `ref`, and the tasks that it names, if any.

    A name such as `python3.11` is a name, if a job has it. `find_job` returns None for a job that does
    not exist; it is for the caller to report that, and to check that the job has the tasks.
    """
    job, dot, tasks = ref.rpartition(".")
    if not dot or find_job(ref):
        return ref, None
    ranges = parse_ranges(tasks)
    if not find_job(job):
        return (ref if ranges is None else job), None
    if ranges is None:
        raise BadInput(f"'{one_line(ref)}' names no task; write it like {job}.7 or {job}.3-9")
    if not all(ranges):
        raise BadInput(f"'{one_line(ref)}' runs backwards; put the lower index first")
    return job, merged(ranges)


def no_such_job(ref: str, recent_names: Iterable[str], remote_engine: str | None = None) -> NotFound:
    shown = clip(one_line(ref), 80)
    place = f" on {remote_engine}" if remote_engine else ""
    option = f" --on {remote_engine}" if remote_engine else ""
    hint = suggest(shown, recent_names) or f" `batch-tui jobs{option}` lists them."
    return NotFound(f"there is no job '{shown}'{place}.{hint}")


def no_such_task(job_id: str, index: int, indexes: range) -> NotFound:
    if not indexes:
        known = "it has none"
    elif len(indexes) == 1:
        known = f"its only task is {indexes[0]}"
    else:
        known = f"its tasks are {indexes[0]} to {indexes[-1]}"
    return NotFound(f"job {job_id} has no task {index}; {known}")


def target_view(job_id: str, spec: JobSpec, ranges: list[range] | None) -> Target:
    tasks = None if ranges is None else [(span.start, span[-1]) for span in ranges]
    return Target(job=job_id, name=spec.name, task_count=spec.task_count, tasks=tasks)


def earlier_jobs(spec: JobSpec) -> list[str]:
    """Return the ids of the jobs that this one comes after, as a whole or task by task."""
    task_by_task = [spec.after_each] if spec.after_each else []
    return list(dict.fromkeys([*(dependency.job for dependency in spec.after), *task_by_task]))
