"""This module writes JSON as Google's API does, and has the names and numbers of its enums."""

from datetime import UTC, datetime
from typing import Any

from batch_backend.formats.google.values import OUTPUT_ONLY, Message

Json = dict[str, Any]

# Google numbers the values of each enum from 1, in the order given here.
JOB_STATES = (
    "QUEUED",
    "SCHEDULED",
    "RUNNING",
    "SUCCEEDED",
    "FAILED",
    "DELETION_IN_PROGRESS",
    "CANCELLATION_IN_PROGRESS",
    "CANCELLED",
)
TASK_STATES = ("PENDING", "ASSIGNED", "RUNNING", "FAILED", "SUCCEEDED", "UNEXECUTED")
MESSAGE_TYPES = ("JOB_STATE_CHANGED", "TASK_STATE_CHANGED")
PROVISIONING_MODELS = ("STANDARD", "SPOT", "PREEMPTIBLE", "RESERVATION_BOUND", "FLEX_START")

_ENUMS = {
    "taskState": TASK_STATES,
    "newJobState": JOB_STATES,
    "newTaskState": TASK_STATES,
    "type": MESSAGE_TYPES,
    "provisioningModel": PROVISIONING_MODELS,
    "destination": ("CLOUD_LOGGING", "PATH"),
    "action": ("RETRY_TASK", "FAIL_TASK"),
    "schedulingPolicy": ("AS_SOON_AS_POSSIBLE", "IN_ORDER"),
}
_TEXT_MAPS = {"variables", "secretVariables", "environments", "labels", "counts", "needs"}
_DURATIONS = {"timeout", "maxRunDuration", "retryDelay"}
_INT64 = {
    "taskCount",
    "parallelism",
    "taskCountPerNode",
    "priority",
    "count",
    "cpuMilli",
    "memoryMib",
    "bootDiskMib",
    "sizeGb",
    "maxDistance",
}


def duration_text(seconds: float) -> str:
    """Write seconds as Google does: `90s` or `90.500s`."""
    return f"{seconds:.3f}".removesuffix(".000") + "s"


def timestamp(seconds: float) -> str:
    """Write a Unix time in RFC 3339, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def canonical(message: Message) -> Json:
    """Return a message as Google would send it back.

    Keys are in camelCase, a lone value is in its list, an int64 is text, and defaults and output-only values
    are left out.
    """
    result: Json = {}
    for name, field in type(message).model_fields.items():
        key = field.alias or name
        value = getattr(message, name)
        if name not in message.model_fields_set or not value or OUTPUT_ONLY in field.metadata:
            continue
        if key in _DURATIONS:
            result[key] = duration_text(value)
        else:
            result[key] = str(value) if key in _INT64 else _plain(value)
    return result


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    return canonical(value) if isinstance(value, Message) else value


def numbered(value: Any, states: tuple[str, ...], key: str = "") -> Any:
    """Return the JSON value with numbers in place of the names of enums.

    `states` is the enum of a field called `state`, which differs for jobs and tasks.
    """
    if isinstance(value, list):
        return [numbered(entry, states) for entry in value]
    if isinstance(value, dict):
        if key in _TEXT_MAPS:
            return value
        return {name: numbered(entry, states, name) for name, entry in value.items()}
    names = states if key == "state" else _ENUMS.get(key, ())
    return names.index(value) + 1 if value in names else value


def enum_name(value: object, names: tuple[str, ...]) -> str:
    """Return the name of an enum's value, whether it was sent by name or by number."""
    return names[value - 1] if isinstance(value, int) and 0 < value <= len(names) else str(value)
