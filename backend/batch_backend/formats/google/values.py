"""This module defines how values may be written in a job file.

Every scalar arrives as text, and the type of its field reads it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, FailFast, Field, GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema

from batch_backend.formats.document import is_null, quoted
from batch_backend.formats.parsing import PLACEHOLDER, unfilled
from batch_backend.formats.validation import kind_of
from batch_backend.model.base import Request, suggest
from batch_backend.model.units import parse_duration

T = TypeVar("T")

_NUMBER = re.compile(r"[-+]?\d[\d_]{0,30}(\.\d{0,30})?([eE][-+]?\d{1,2})?")
NAMED_PLACEHOLDER = re.compile(r"_*[A-Z][A-Z\d]*_[A-Z\d_]+|\{\w{1,60}\}")
"""This matches `TASK_COUNT` or `{count}`. Use it only where no real value could look like that."""
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Message(Request):
    """A `Message` is one of Google's message types.

    Names are camelCase or snake_case, and a null field is absent.
    """

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        known = _field_spellings(cls)
        # Among this many keys one is unknown, and that refuses the file. Pydantic would list them all.
        entries = islice(data.items(), len(known) + 1)
        return {key: value for key, value in entries if not (is_null(value) and key in known)}


@cache
def _field_spellings(message: type[Message]) -> set[str | None]:
    return {*message.model_fields, *(field.alias for field in message.model_fields.values())}


@dataclass(frozen=True)
class FieldMark:
    """A `FieldMark` annotates a field of the schema, to say what becomes of its value."""

    what: str


KEPT = FieldMark("kept")
"""The value has no effect on the local engine, and is kept with the job."""
OUTPUT_ONLY = FieldMark("output only")
"""Google fills the field in, so a value in the file is ignored."""
LITERAL = FieldMark("literal")
"""The value goes into the spec and is never expanded, so a placeholder in it was left unfilled."""


@dataclass(frozen=True, kw_only=True)
class _ScalarReader(BeforeValidator):
    """A `_ScalarReader` is a validator that also tells the JSON Schema which forms it takes."""

    forms: dict[str, Any] = field(hash=False)
    """The JSON Schema of those forms."""

    def __get_pydantic_json_schema__(self, _: CoreSchema, __: GetJsonSchemaHandler) -> dict[str, Any]:
        return dict(self.forms)


class _ListOrLoneValue(BeforeValidator):
    """This validator of a list tells the JSON Schema that a lone entry will do too."""

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        listed = handler(core)
        return {"anyOf": [listed, listed["items"]]}


def scalar(value: object, expected: str) -> str:
    """Return the text of a value that is to be read as `expected`, such as "a duration".

    Raise `ValueError` for a list, a mapping or an unfilled placeholder.
    """
    if isinstance(value, dict) and len(value) == 1 and is_null(*value.values()):  # `{count}`, to YAML
        raise ValueError(unfilled("{" + str(*value) + "}"))
    if not isinstance(value, str):
        raise ValueError(f"should be {expected}, but is {kind_of(value)}")
    if PLACEHOLDER.search(value[:200]):
        raise ValueError(unfilled(value))
    return value.strip()


def _quantity(value: object, expected: str) -> str:
    """Return the text of a number, a duration or an amount."""
    text = scalar(value, expected)
    if NAMED_PLACEHOLDER.fullmatch(text):
        raise ValueError(unfilled(text))
    if len(text) > 64:
        raise ValueError(f"{quoted(text)} is too long to be {expected}")
    return text


def whole_number(minimum: int = 0, maximum: int = 2**31 - 1) -> BeforeValidator:
    """Return a validator that reads a whole number within these bounds."""

    def read(value: object) -> int:
        text = _quantity(value, "a whole number")
        number = Decimal(text) if _NUMBER.fullmatch(text) else None
        if number is None or number != int(number):
            raise ValueError(f"{quoted(text)} is not a whole number; write digits alone, with no unit")
        if number < minimum:
            raise ValueError(f"{text} is too small; give {minimum:,} or more")
        if number > maximum:
            raise ValueError(f"{text} is more than the limit of {maximum:,}")
        return int(number)

    forms = {"type": ["integer", "string"], "minimum": minimum, "maximum": maximum, "pattern": r"^[-+]?\d+$"}
    return _ScalarReader(read, forms=forms)


def one_of(*names: str, unspecified: str | None = None) -> BeforeValidator:
    """Return a validator that reads an enum by name, in any case.

    `unspecified` names Google's value 0, which reads as None. If it is given, numbers are read too.
    """
    spellings: dict[str, str | None] = {name.upper(): name for name in names}
    if unspecified:
        spellings["0"] = None
        spellings |= {str(number): name for number, name in enumerate(names, 1)}
        spellings[unspecified] = None

    def read(value: object) -> str | None:
        choices = f"one of {', '.join(names)}"
        text = scalar(value, choices)
        if text.upper() not in spellings:
            raise ValueError(f"{quoted(text)} is not {choices}.{suggest(text[:100], names)}")
        return spellings[text.upper()]

    others = [
        int(spelling) if spelling.isdigit() else spelling for spelling in spellings if spelling not in names
    ]
    others += [name.lower() for name in names if name.isupper()]
    return _ScalarReader(
        read, forms={"anyOf": [{"enum": list(names)}, {"enum": others, "doNotSuggest": True}]}
    )


def _flag(value: object) -> bool:
    text = scalar(value, "true or false")
    if text.lower() not in _TRUTH:
        raise ValueError(f"{quoted(text)} is not true or false")
    return _TRUTH[text.lower()]


def _quantity_reader(expected: str, read: Callable[[str], object], pattern: str) -> BeforeValidator:
    forms = {"type": ["string", "number"], "minimum": 0, "pattern": pattern}
    return _ScalarReader(lambda value: read(_quantity(value, expected)), forms=forms)


def _param_values(value: object) -> object:
    is_list = isinstance(value, list) and all(isinstance(entry, str) for entry in value)
    is_glob = isinstance(value, dict) and list(value) == ["glob"] and isinstance(value["glob"], str)
    if is_null(value) or not value:
        raise ValueError("has no values; write them like [a, b] or 1..10")
    if isinstance(value, list) and not is_list:
        raise ValueError("each value should be text; put one that holds brackets or ': ' in quotes")
    if isinstance(value, dict) and not is_glob:
        raise ValueError("should be a list, a range such as 1..10, '@FILE' or {glob: 'data/*.csv'}")
    return value


_TEXT_FORMS = {"type": ["string", "number", "boolean"]}
_PARAM_FORMS = [
    _TEXT_FORMS,
    {"type": "array", "items": _TEXT_FORMS, "minItems": 1},
    {
        "type": "object",
        "properties": {"glob": _TEXT_FORMS},
        "required": ["glob"],
        "additionalProperties": False,
    },
]
ParamValues = Annotated[
    list[str] | dict[str, str] | str, _ScalarReader(_param_values, forms={"anyOf": _PARAM_FORMS})
]
"""The values of a parameter: a list, `{glob: PATTERN}`, or text as `--param` takes it."""

Flag = Annotated[bool, _ScalarReader(_flag, forms={"enum": [True, False, "true", "false"]})]
WholeNumber = Annotated[int, whole_number()]
Duration = Annotated[float, _quantity_reader("a duration", parse_duration, r"^([\d.]+ ?(ms|[smhd])? ?)+$")]
AmountText = Annotated[str, _quantity_reader("an amount", str, r"^[\d.]+ ?[A-Za-z]*$")]

_LONE_VALUE = _ListOrLoneValue(lambda value: value if isinstance(value, list) else [value])
OptionalList = Annotated[list[T], FailFast(), _LONE_VALUE, Field(default_factory=list)]
"""A list that may be left out, or be written as a lone value."""
RequiredList = Annotated[list[T], FailFast(), Field(min_length=1), _LONE_VALUE]
"""A list of at least one entry, which may be written as a lone value."""
Map = Annotated[dict[str, T], Field(default_factory=dict)]

KeptText = Annotated[str, KEPT]
KeptFlag = Annotated[Flag, KEPT]
Enum = str | None
