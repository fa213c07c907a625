"""This module defines what `[engines.NAME]` may say when its kind is `htcondor` or `slurm`."""

import os
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from batch_backend.model.settings import Duration
from batch_backend.model.spec import SiteOptions, Variables


def _absolute(path: str) -> str:
    path = os.path.expanduser(path)
    if not os.path.isabs(path):
        raise ValueError("should start with / or ~")
    return path


Folder = Annotated[str, AfterValidator(_absolute)]


class ClusterOptions(BaseModel):
    """`ClusterOptions` are the settings of one cluster engine."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    site: SiteOptions = Field(default_factory=dict)
    """Options of sbatch, or commands of a submit file, for every scripted job."""
    folder: Folder | None = None
    """Where scripts and logs go; by default, in the home. Workers must see it at the same path."""
    tools: Folder | None = None
    """Where the cluster's programs are, if not on the PATH."""
    environment: Variables = Field(default_factory=dict)
    """More variables for those programs."""
    interval: Annotated[Duration, Field(gt=0)] = 15
    """Seconds between polls."""
    timeout: Annotated[Duration, Field(gt=0)] = 30
    """Seconds that one call of a program may take."""
    stale_after: Annotated[Duration, Field(gt=0)] = 10
    """Seconds for which a reader waits for a poll, before it is given old rows."""
