"""This module reads the few settings of a Slurm cluster on which our reading of it depends."""

import math
import re
from typing import NamedTuple

SHOW_CONFIG = ("scontrol", "show", "config")


class SiteConfig(NamedTuple):
    """A `SiteConfig` is what `scontrol show config` says. The defaults are Slurm's."""

    name: str = ""
    enforces_limits: bool = False
    """Whether the limits of accounts and QOS count."""
    largest_array: int = 1001
    min_job_age: float = 300
    """squeue lists a job for at least this many seconds after its end."""
    sample_seconds: float = 30
    """The memory of a task is sampled once in this many seconds."""


def read_config(output: str) -> SiteConfig:
    settings = dict(re.findall(r"(?m)^(\w+) *= (.*)$", output))
    config = SiteConfig(
        name=settings.get("ClusterName", ""),
        enforces_limits="limits" in settings.get("AccountingStorageEnforce", ""),
    )
    sizes = re.findall(r"(?m)(?:^MaxArraySize *= |max_array_tasks=)(\d+)", output)
    config = config._replace(largest_array=min(map(int, sizes), default=config.largest_array))
    if age := re.match(r"\d+", settings.get("MinJobAge", "")):
        config = config._replace(min_job_age=int(age[0]) or math.inf)
    if frequency := re.search(r"(?:^|task=)(\d+)", settings.get("JobAcctGatherFrequency", "")):
        config = config._replace(sample_seconds=int(frequency[1]) or math.inf)
    return config
