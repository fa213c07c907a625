"""This module checks a document against a model, and words the first fault for whoever wrote the file."""

from collections.abc import Iterator
from typing import TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from batch_backend.formats.document import Document, Place, fold, is_null
from batch_backend.model.base import describe_fault, suggest

M = TypeVar("M", bound=BaseModel)

_PATH_STEPS: dict[object, str] = {list: "[]", dict: ".*"}
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of names to values",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "string_type": "text",
}


def validate(model: type[M], document: Document, data: object = None) -> M:
    """Return the document's data, or `data` derived from it, as a model.

    Raise `BadInput` if it does not fit.
    """
    try:
        return model.model_validate(document.data if data is None else data)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    # A misspelt or misplaced field is also a missing one, and the former says more.
    fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    raise document.refusal(fault["loc"], _describe(fault, dict(_sections(model))))


def refuse_unknown_fields(model: type[BaseModel], document: Document) -> None:
    """Raise `BadInput` if the document has a field that the model lacks. Any other fault is let pass."""
    try:
        model.model_validate(document.data)
    except ValidationError as error:
        if any(fault["type"] == "extra_forbidden" for fault in error.errors(include_url=False)):
            validate(model, document)


def kind_of(value: object) -> str:
    """Describe a value without showing it: it may be a secret."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if is_null(value) else "a single value"


def _describe(fault: ErrorDetails, sections: dict[str, list[str]]) -> str:
    place = fault["loc"]
    kind = fault["type"]
    value = fault["input"]
    if kind == "extra_forbidden":
        return _describe_unknown_field(str(place[-1]), _section_at(place[:-1], sections), sections)
    if kind == "missing":
        return f"'{place[-1]}' is missing; add it"
    if kind == "too_short":
        return "is empty; give at least one entry"
    if kind == "model_type":
        examples = ", ".join(sections[_section_at(place, sections)][:3])
        return f"should be a mapping with fields such as {examples}, but is {kind_of(value)}"
    if kind == "string_type" and isinstance(value, dict | list):
        return f"should be text, but is {kind_of(value)}; put it in quotes"
    if kind in _EXPECTED:
        return f"should be {_EXPECTED[kind]}"
    return describe_fault(fault)


def _describe_unknown_field(name: str, here: str, sections: dict[str, list[str]]) -> str:
    for known in sections[here]:
        if fold(known) == fold(name):
            return f"unknown field. Write it once, as '{known}'."
    nearest_first = sorted(sections, key=lambda path: (not path.startswith(here), abs(len(path) - len(here))))
    for path in nearest_first:
        if fold(name) in map(fold, sections[path]):
            where = f"in {path}" if path else "at the top level"
            return f"unknown field here. It belongs {where}."
    hint = suggest(name[:100], sections[here]) or f" The fields here are {', '.join(sections[here])}."
    return f"unknown field.{hint}"


def _sections(annotation: object, path: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield the path and the field names of every model inside a type.

    A path reads like `a[].b`, with `*` for any key.
    """
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        yield path, list(fields)
        for name, field in fields.items():
            yield from _sections(field.annotation, f"{path}.{name}".lstrip("."))
    else:
        step = _PATH_STEPS.get(get_origin(annotation), "")
        for argument in get_args(annotation):
            yield from _sections(argument, path + step)


def _section_at(place: Place, sections: dict[str, list[str]]) -> str:
    """Return the path, as `_sections` writes it, of the model at a place in the document."""
    path = ""
    for part in place:
        if isinstance(part, int):
            path += "[]"
        else:
            name = next((name for name in sections.get(path, ()) if fold(name) == fold(part)), "*")
            path = f"{path}.{name}".lstrip(".")
    return path
