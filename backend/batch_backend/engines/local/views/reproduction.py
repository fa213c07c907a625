"""This module gathers what a local task runs with, so that a person can run it by hand."""

from batch_backend.engines.common.reproduction import write_reproduction
from batch_backend.engines.local.context import Context
from batch_backend.model import inputs, views
from batch_backend.scheduler.entities import Job


def reproduce(context: Context, job: Job, index: int) -> views.Reproduction:
    """Return how to run the task as its last attempt ran. It lacks only the GPUs that it was granted."""
    submissions = context.store.submissions
    captured = submissions.captured(job.id)
    spec = job.spec
    attempt = max(0, context.state.peek_task(job, index).attempts - 1)
    input_variables = (inputs.ITEM, inputs.PARAM_PREFIX, inputs.PART_PREFIX)
    environment = {"PYTHONUNBUFFERED": "1"}
    environment |= {
        name: value for name, value in captured.environment.items() if not name.startswith(input_variables)
    }
    environment |= spec.variables
    environment |= inputs.job_variables(spec.name, captured.uid, spec.task_count)
    environment |= inputs.input_variables(submissions.task_input(job.id, index))
    environment |= inputs.attempt_variables(captured.uid, index, attempt, retries_left=0)
    return write_reproduction(
        spec,
        submissions.task_params(job.id),
        index,
        environment=environment,
        umask=captured.umask,
        scripts=context.home.path / "reproduce",
    )
