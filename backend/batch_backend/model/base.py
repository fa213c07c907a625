"""This module has what every model shares: camelCase in JSON, and one wording of validation errors."""

import difflib
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails


class Model(BaseModel):
    """A `Model` is data that is sent as JSON, with camelCase keys.

    Unknown keys are ignored, so that a client can read the replies of a newer daemon.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Request(Model):
    """A `Request` is something that a person asked for. An unknown key is a mistake, and is refused."""

    model_config = ConfigDict(extra="forbid")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known word, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def dotted(path: Sequence[int | str]) -> str:
    """Write a place in a document as `a.b[0].c`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def describe_fault(fault: ErrorDetails) -> str:
    """Return pydantic's message for a fault, worded to follow the name of the field."""
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "should")


def first_problem(error: ValidationError) -> str:
    """Word the first fault as `place: what is wrong`. The value is left out: it may be a secret."""
    fault = error.errors()[0]
    message = "unknown field" if fault["type"] == "extra_forbidden" else describe_fault(fault)
    return f"{dotted(fault['loc'])}: {message}" if fault["loc"] else message
