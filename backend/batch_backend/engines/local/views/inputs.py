"""This module gives the parameters of local tasks, and what they say about each failure group."""

from functools import lru_cache, partial

from batch_backend.engines.common.distinction import GroupInputs, group_inputs
from batch_backend.engines.common.inputs import shown_params
from batch_backend.engines.local.context import Context
from batch_backend.model.params import TaskParams
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase

_SIGNIFICANT_BITS = 7
"""While a job runs, its groups are looked at again when a count has changed in this many leading bits."""


def job_params(context: Context, job: Job) -> TaskParams:
    """Return the parameters by which the job's tasks are known. Use them only on the event loop."""
    return _params(context, job.id, job.progress.node.readings if job.progress.node else 0)


@lru_cache(maxsize=16)
def _params(context: Context, job_id: int, _readings: int) -> TaskParams:
    job = context.job(str(job_id))
    submissions = context.store.submissions
    return shown_params(job.spec, submissions.task_params(job_id), partial(submissions.task_input, job_id))


def _roughly(count: int) -> int:
    dropped = max(0, count.bit_length() - _SIGNIFICANT_BITS)
    return count >> dropped << dropped


def inputs_of_group(context: Context, job: Job, group: int) -> GroupInputs:
    """Return what the parameters say about a failure group."""
    counts = [job.phases.counts[Phase.FAILED], job.phases.counts[Phase.SUCCEEDED]]
    finished = job.progress.state.finished
    stage = (job.progress.round, finished, *(counts if finished else map(_roughly, counts)))
    return _inputs_of_group(context, job.id, group, stage)


@lru_cache(maxsize=512)
def _inputs_of_group(context: Context, job_id: int, group: int, _stage: object) -> GroupInputs:
    job = context.job(str(job_id))
    params = job_params(context, job)
    failed = context.store.history.failed_tasks(job_id, group) if params else []
    return group_inputs(params, failed, list(job.phases.find([Phase.SUCCEEDED])) if len(failed) > 1 else [])


def group_words(context: Context, job: Job, group: int) -> str:
    """Return a sentence on the parameters of a failure group, after a space, or nothing."""
    return inputs_of_group(context, job, group).sentence
