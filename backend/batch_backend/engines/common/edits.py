"""This module names the settings that an edit can change, and words their values for every engine."""

from collections.abc import Iterable
from typing import Any

from batch_backend.engines.common.wording import join_names
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_duration, format_number, format_size

SETTINGS = {
    "name": "name",
    "parallelism": "tasks at a time",
    "priority": "priority",
    "retries": "retries",
    "timeout": "time limit",
    "cpus": "CPUs",
    "memory_mib": "memory",
}
"""This has the name in a sentence of each setting, by its field of `JobChange`."""
NEEDS = {"cpus": CPUS, "memory_mib": MEMORY}
"""These settings are needs of a quota."""


def setting(spec: JobSpec, field: str) -> Any:
    """Return the spec's value of a setting. For a limit or a need, 0 means none."""
    return spec.needs.get(NEEDS[field], 0) if field in NEEDS else getattr(spec, field) or 0


def shown(field: str, value: Any) -> str:
    """Return the value of a setting in words."""
    if field == "parallelism":
        return f"{value:,}" if value else "as many as fit"
    if field == "timeout":
        return format_duration(value) if value else "none"
    if field == "cpus":
        return format_number(value) if value else "the default"
    if field == "memory_mib":
        return format_size(value * MIB) if value else "none"
    return str(value)


def variables_words(names: Iterable[str]) -> str:
    """Return the words for a change of variables, whose values are never shown."""
    return f"the value of {one_line(join_names(list(names)))}"
