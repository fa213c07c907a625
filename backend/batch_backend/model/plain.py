"""This module reads and writes the models' JSON without the models.

Pydantic and the models take longer to import than all the rest of a command, so the commonest commands do
without them.
"""

import json
import os
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from batch_backend.model.states import Reason, State

JsonObject = dict[str, Any]

_TIME_FIELDS = ("create_time", "start_time", "end_time", "expected_start", "since", "freed_by", "time")
_READERS: dict[str, Callable[[Any], object]] = {
    "state": State,
    "reason": Reason,
    **dict.fromkeys(_TIME_FIELDS, datetime.fromisoformat),
}
"""These read the fields whose values are richer in a model than in JSON. Other enums stay their words."""


class PlainReply(JsonObject):
    """A `PlainReply` is a reply's JSON, whose fields can also be read as the attributes of its model.

    So the same code can show either. It checks nothing, and has none of the model's methods.
    """

    def __getattr__(self, field: str) -> Any:
        try:
            value = self[_key_of(field)]
        except KeyError:
            raise AttributeError(field) from None
        if value is not None and field in _READERS:
            return _READERS[field](value)
        return _with_attributes(value)


@cache
def _key_of(field: str) -> str:
    first, *others = field.split("_")
    return first + "".join(map(str.capitalize, others))


def _with_attributes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_attributes, value))
    return PlainReply(value) if isinstance(value, dict) else value


def new_request_id() -> str:
    """Return an id by which the daemon knows a request that is sent to it again."""
    return os.urandom(16).hex()


def to_json(value: object, indent: int | None = None) -> str:
    """Encode plain data, and any models in it, as ASCII JSON.

    Arguments and file names need not be UTF-8. Python holds such bytes as lone surrogates, which
    the standard encoder escapes and pydantic's own refuses.
    """
    return json.dumps(value, indent=indent, default=_to_plain_data)


def _to_plain_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    import pydantic_core

    return pydantic_core.to_jsonable_python(value)
