"""This module says how a task learns its inputs: through the `BATCH_*` variables.

Every engine takes their names from here. The runner does too, so only the standard library is imported.
"""

JOB_NAME = "BATCH_JOB_ID"
"""Google Batch calls a job's name its id."""
JOB_UID = "BATCH_JOB_UID"
TASK_COUNT = "BATCH_TASK_COUNT"
TASK_INDEX = "BATCH_TASK_INDEX"
TASK_UID = "BATCH_TASK_UID"
RETRY_ATTEMPT = "BATCH_TASK_RETRY_ATTEMPT"
RETRIES_LEFT = "BATCH_TASK_RETRIES_LEFT"
ITEM = "BATCH_TASK_ITEM"
PARAM_PREFIX = "BATCH_PARAM_"
"""A parameter's variable is this, and then its name in upper case."""
PART_PREFIX = "BATCH_PART_"
"""The variables that hold parts of values, such as `{file.stem}`, begin with this."""
HOSTS_FILE = "BATCH_HOSTS_FILE"
CALLS = "BATCH_CALLS"
"""A task that makes a Python call finds the folder of its job's pickles in this."""

INCOMPLETE_SUFFIX = ".incomplete"
"""What an unsuccessful attempt wrote at a path of `--creates` is renamed by adding this."""

TaskInput = str | dict[str, str]
"""What sets one task apart from its siblings: an item of `--each`, or variables of its own."""


def job_variables(name: str, uid: str, task_count: int) -> dict[str, str]:
    """Return the variables that every task of a job has in common."""
    return {JOB_NAME: name, JOB_UID: uid, TASK_COUNT: str(task_count)}


def attempt_variables(job_uid: str, task: int, attempt: int, retries_left: int) -> dict[str, str]:
    """Return the variables that tell an attempt which one it is."""
    return {
        TASK_INDEX: str(task),
        TASK_UID: f"{job_uid}-group0-{task}",
        RETRY_ATTEMPT: str(attempt),
        RETRIES_LEFT: str(retries_left),
    }


def input_variables(task_input: TaskInput | None) -> dict[str, str]:
    """Return the variables through which a task receives its input."""
    if isinstance(task_input, str):
        return {ITEM: task_input}
    return dict(task_input or {})
