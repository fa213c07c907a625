"""This module prepares a submission's parameters, alike for every engine."""

from pydantic import ValidationError

from batch_backend.model.base import first_problem
from batch_backend.model.errors import BadInput
from batch_backend.model.params import Axis, TaskParams, combinations
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.task_commands import TaskCommands
from batch_backend.model.text import clip, one_line

_COMMANDS_SHOWN = 3
_MAX_COMMAND_LENGTH = 500


def follow_each(submission: Submission, earlier_id: str, task_count: int, earlier: TaskParams) -> Submission:
    """Return an `after_each` submission with a task for each of the earlier job's, and their parameters."""
    inherited = [axis.model_copy(update={"inherited": True}) for axis in earlier.axes]
    axes = list(submission.spec.params)
    values = dict(submission.param_values)
    for name in (name for axis in axes if axis.inherited for name in axis.names):
        values.pop(name, None)
    for axis in inherited:
        if not axis.numbers:
            values |= {name: list(earlier.column(name)) for name in axis.names}
    place = next((position for position, axis in enumerate(axes) if axis.inherited), 0)
    axes = [axis for axis in axes if not axis.inherited]
    axes[place:place] = inherited or [Axis(names=[], count=task_count, inherited=True)]
    changes = {"after_each": earlier_id, "params": axes, "task_count": combinations(axes)}
    try:
        spec = JobSpec.model_validate(dict(submission.spec) | changes)
    except ValidationError as error:
        raise BadInput(one_line(f"with the tasks of job {earlier_id}, {first_problem(error)}")) from None
    return submission.model_copy(update={"spec": spec, "param_values": values})


def first_commands(spec: JobSpec, params: TaskParams) -> list[str]:
    """Return what the job's first few tasks would run, for a dry run. It is empty if they are all alike."""
    if not params or spec.dag or spec.native or spec.submit_file:
        return []
    commands = TaskCommands(spec, params.axes)
    previews = [commands.preview(params.of(task)) for task in range(min(spec.task_count, _COMMANDS_SHOWN))]
    return [clip(one_line(preview), _MAX_COMMAND_LENGTH) for preview in previews]
