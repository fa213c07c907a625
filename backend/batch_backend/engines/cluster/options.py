"""What `[engines.NAME]` may say when its kind is `htcondor` or `slurm`."""

import os
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from batch_backend.model.settings import Duration
from batch_backend.model.spec import SiteOptions, Variables


def _absolute(path: str) -> str:
    if not os.path.isabs(path := os.path.expanduser(path)):
        raise ValueError("should start with / or ~")
    return path


Folder = Annotated[str, AfterValidator(_absolute)]


class ClusterOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    site: SiteOptions = Field(default_factory=dict)
    """For every job that we translate."""
    folder: Folder | None = None
    """For scripts and logs. Workers must see it at the same path. If absent, it is in the home."""
    tools: Folder | None = None
    """Where the cluster's programs are, if not on the PATH."""
    environment: Variables = Field(default_factory=dict)
    """For those programs."""
    interval: Annotated[Duration, Field(gt=0)] = 15
    timeout: Annotated[Duration, Field(gt=0)] = 30
    """Of one call."""
