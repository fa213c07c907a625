"""This module says what a copy of a job takes from the original, alike for every engine.

The client sends the copy's spec. What the original was submitted with is never shown to a client, so
the daemon adds it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from batch_backend.model.errors import BadInput
from batch_backend.model.params import TaskParams
from batch_backend.model.spec import Submission


class Original(NamedTuple):
    """An `Original` is what a job was submitted with, as far as a copy needs it."""

    id: str
    task_count: int
    environment: dict[str, str]
    umask: int
    has_inputs: bool
    named_variables: Sequence[str] = ()
    params: TaskParams = TaskParams([], {})


def takes_inputs(copy: Submission, original: Original) -> bool:
    """Return whether the copy runs on the original's items or task variables, having none of its own.

    The engine then copies those, in whatever form it stores them.
    """
    has_items = any(axis.is_item for axis in original.params.axes)
    if has_items and (copy.spec.params or copy.spec.after_each):
        return False  # beside other parameters, items are an axis
    return original.has_inputs and not copy.inputs


def _param_values(copy: Submission, original: Original) -> dict[str, list[str]]:
    """Return the original's values for each of the copy's parameters."""
    counts = {name: axis.count for axis in original.params.axes for name in axis.names}
    values = {}
    for axis in copy.spec.params:
        if axis.numbers or (axis.inherited and copy.spec.after_each):
            continue
        for name in axis.names:
            if counts.get(name) != axis.count:
                raise BadInput(
                    f"job {original.id} has {counts.get(name, 0):,} values of '{name}', and the copy needs "
                    f"{axis.count:,}; give the copy values of its own"
                )
            values[name] = list(original.params.column(name))
    return values


def inherit(copy: Submission, original: Original) -> Submission:
    """Return the copy with the original's umask, and with its variables under the copy's own.

    A copy with no parameter values of its own gets the original's.
    """
    if takes_inputs(copy, original) and copy.spec.task_count != original.task_count:
        raise BadInput(
            f"job {original.id} has an input for each of its {original.task_count} tasks, "
            "so a copy needs as many"
        )
    inherited = {
        "environment": original.environment | copy.environment,
        "named_variables": list(dict.fromkeys([*original.named_variables, *copy.named_variables])),
        "umask": original.umask,
        "param_values": copy.param_values or _param_values(copy, original),
    }
    return copy.model_copy(update=inherited)
