"""This module has the quota names that mean something to the scheduler."""

import re

from batch_backend.model.text import one_line

CPUS = "CPUS"
MEMORY = "MEMORY_MIB"
GPUS = "GPUS"
BUILT_IN = (CPUS, MEMORY, GPUS)

SKIP_QUOTA_LABEL = "goog-batch-skip-quota-check"
"""Google's label for a job that does not wait for quota."""

_SHORT_NAMES = {CPUS: "cpu", MEMORY: "mem", GPUS: "gpu", "SSD_TOTAL_GB": "ssd", "DISKS_TOTAL_GB": "disk"}
DISK_QUOTAS = frozenset(
    {"SSD_TOTAL_GB", "DISKS_TOTAL_GB", "HDB_TOTAL_GB", "LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY"}
)


def quota_name(text: str) -> str:
    """Check a quota's name, and return it in capitals: `licences` and `LICENCES` are the same quota."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError(
            f"'{one_line(text)}' is not a quota name; "
            "use up to 64 letters, digits and _ . -, starting with a letter"
        )
    return text.upper()


def short_name(name: str) -> str:
    """Return what a gauge or a table cell calls the quota."""
    return _SHORT_NAMES.get(name, name.lower())


def is_gpu_quota(name: str) -> bool:
    """Return whether this is GPUS, or Google's metric for a model of GPU."""
    return name == GPUS or name.endswith("_GPUS") or name == "GPUS_PER_GPU_FAMILY"
