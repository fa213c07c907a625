"""This module finds the logs of a native job that Slurm has forgotten, from patterns that we keep."""

import os
from collections.abc import Iterator, Mapping, Sequence

from batch_backend.engines.cluster.memos import job_memo, submit_id_of, task_memo, with_memo
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.engines.slurm import queue
from batch_backend.model.errors import BatchError
from batch_backend.model.states import State
from batch_backend.model.text import one_line


def expected(job: RemoteJob, task: int) -> Sequence[str]:
    """Return the files of the task's stdout and stderr, as the job's patterns name them."""
    memo = job_memo(job)
    tasks = job.task(task)
    if "kept" not in memo or not tasks:
        return ()
    submit_id = submit_id_of(tasks)
    line = queue.SqueueLine(
        arrayjobid=submit_id,
        jobid=task_memo(tasks).get("handle", submit_id),
        arraytaskid=str(task) if memo.get("array") else queue.NO_INDEX,
        restartcnt=str(max(0, len(tasks.attempts) - task_memo(tasks).get("base", 0) - 1)),
        batchhost=task_memo(tasks).get("host", ""),
        **memo["kept"],
    )
    return queue.log_paths(line)


def _forgotten(ran: Sequence[TaskRange], groups: Mapping[str, list[str]]) -> Iterator[int]:
    """Yield the first index of each of these records that squeue does not list."""
    listed = {submit_id: queue.listed_tasks(groups, submit_id) for submit_id in set(map(submit_id_of, ran))}
    for tasks in ran:
        if not any(tasks.first in span for span in listed[submit_id_of(tasks)]):
            yield tasks.first


def _with_paths(tasks: TaskRange, paths: Sequence[str] | None) -> TaskRange:
    return tasks.model_copy(update={"memo": {**tasks.memo, "logs": list(paths)}}) if paths else tasks


def relocated(
    job: RemoteJob, stdout: str | None, stderr: str | None, groups: Mapping[str, list[str]]
) -> RemoteJob:
    """Return the job with these patterns for its logs. `groups` is what squeue printed.

    This looks for the files, and so blocks. It raises a `BatchError` if a pattern names none.
    """
    ran = [tasks for tasks in job.tasks if tasks.attempts or tasks.state == State.UNKNOWN]
    kept = job_memo(job).get("kept")
    if not ran or not kept:
        raise BatchError("none of its tasks is known to have run, so it has no logs")
    job = with_memo(job, {"kept": kept | {"stdout": stdout or kept["stdout"], "stderr": stderr or ""}})
    paths = {task: expected(job, task) for task in _forgotten(ran, groups)}
    if not paths:
        raise BatchError("Slurm still lists its tasks, and tells where their logs are")
    for stream, pattern in enumerate((stdout, stderr)):
        named = [its_paths[stream] for its_paths in paths.values()]
        if pattern and not any(map(os.path.isfile, named)):
            example = one_line(named[0] or pattern)
            raise BatchError(f"no task has such a log; that of task {min(paths)} would be {example}")
    records = [_with_paths(tasks, paths.get(tasks.first)) for tasks in job.tasks]
    return job.model_copy(update={"tasks": records})
