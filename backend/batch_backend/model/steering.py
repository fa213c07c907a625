"""This module defines the changes that `edit` and `retry` can make to a job after it was submitted."""

from typing import Annotated, Any

from pydantic import Field

from batch_backend.model.base import Request
from batch_backend.model.fields import Amount, JobName, Text, Variables
from batch_backend.model.limits import MAX_SECONDS

RETRY_FIELDS = frozenset({"timeout", "cpus", "memory_mib", "variables"})
"""A retry can change these fields of a `JobChange`."""
LOG_FIELDS = frozenset({"log", "error_log"})
"""These fields of a `JobChange` only say where logs are, and change nothing about how the job runs."""


class JobChange(Request):
    """A `JobChange` holds new values for some of a job's settings. None leaves a setting as it is.

    It applies to the whole job, also when it comes with a retry of only some tasks.
    """

    name: JobName | None = None
    parallelism: Annotated[int, Field(ge=0, le=2**31)] | None = None
    """The most tasks that run at once, or 0 for as many as fit. Running tasks are never stopped for it."""
    parallelism_by: Annotated[int, Field(ge=-(2**31), le=2**31)] | None = None
    """How many more tasks run at once, or fewer if negative. With no limit, it counts from those running."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31)] | None = None
    to_front: bool | None = None
    """If true, the priority becomes higher than that of every other unfinished job."""
    retries: Annotated[int, Field(ge=0, le=2**31)] | None = None
    timeout: Annotated[float, Field(ge=0, le=MAX_SECONDS)] | None = None
    """The time limit in seconds, of running attempts too, or 0 for none."""
    cpus: Amount | None = None
    """The CPUs of each later attempt."""
    memory_mib: Amount | None = None
    """The memory of each later attempt."""
    variables: Variables | None = None
    """Variables to set in later attempts. As with `run --env`, their values are never shown."""
    log: Annotated[Text, Field(min_length=1)] | None = None
    """Where a job that Slurm has forgotten wrote its output, as a pattern of `sbatch --output`."""
    error_log: Annotated[Text, Field(min_length=1)] | None = None
    """The same for its stderr. As with sbatch, `log` alone stands for both streams."""

    @property
    def stated(self) -> dict[str, Any]:
        """Return the value of each field that changes something, by its name."""
        return {name: value for name, value in self if value is not None and value is not False}


EDIT_FIELDS = frozenset(JobChange.model_fields) - {"variables"}
"""An edit can change these fields of a `JobChange`."""
