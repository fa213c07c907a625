"""This module writes a `JobSpec` as YAML for a person to edit, and reads it back."""

import json
import re
import sys
import textwrap

import yaml

from batch_backend.formats.document import Bare, Document, Place, is_null
from batch_backend.formats.parsing import parse
from batch_backend.formats.validation import validate
from batch_backend.model.base import Model
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.units import parse_duration

_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_TEXT_MAPS = ("variables", "labels")
_DURATIONS = ("timeout", "retryDelay", "retry_delay")


def write_spec(spec: JobSpec) -> str:
    """Return the spec as YAML. Fields at their defaults are left out, and named in a leading comment."""
    fields = spec.model_dump(exclude_defaults=True)
    others = [name for name in _field_names(JobSpec) if name not in fields]
    if spec.params:
        fields.pop("taskCount", None)  # it follows from them, also after an edit
    remarks = [
        "Amounts and limits are for each task. Durations are in seconds, or read like 5m or 1h30m.",
        f"Other fields: {', '.join(others) or 'none'}.",
        f"Fields of a runnable: {', '.join(_field_names(Runnable))}.",
    ]
    if spec.params:
        remarks.append("Parameters keep the original's values. A range has `numbers`, and can be changed.")
    comment = "".join(f"# {line}\n" for remark in remarks for line in textwrap.wrap(remark, 98))
    return comment + yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def read_spec(data: bytes, source: str) -> JobSpec:
    """Read what `write_spec` wrote, with any edits. Raise `BadInput` if it is not a valid spec."""
    document = parse(data, source, surrogates=True)
    return validate(JobSpec, document, _typed(document, document.data, ()))


def _field_names(model: type[Model]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _typed(document: Document, value: object, place: Place) -> object:
    """Give a type to the scalars that the model could not read from their text alone."""
    is_kept = bool(place) and place[0] in ("kept", "hardware")
    if place and place[-1] in _TEXT_MAPS and not is_kept:
        return value
    if isinstance(value, list):
        return [_typed(document, entry, (*place, index)) for index, entry in enumerate(value)]
    if isinstance(value, dict):
        stated = {key: entry for key, entry in value.items() if is_kept or not is_null(entry)}
        return {key: _typed(document, entry, (*place, key)) for key, entry in stated.items()}
    if is_kept:
        return json.loads(value) if isinstance(value, Bare) and _JSON_LITERAL.fullmatch(value) else value
    if place and place[-1] in _DURATIONS and not _JSON_LITERAL.fullmatch(str(value)):
        try:
            return parse_duration(str(value)[:100])
        except ValueError as error:
            raise document.refusal(place, str(error)) from None
    return value


class _Dumper(yaml.SafeDumper):
    """A `_Dumper` writes YAML without aliases, and with text of several lines as a block."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        """Allow a block for any text.

        Scripts hold tabs and trailing spaces, which a block keeps, though PyYAML avoids one for them.
        """
        analysis: yaml.emitter.ScalarAnalysis = super().analyze_scalar(scalar)
        analysis.allow_block = True
        return analysis


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else None
    if not text.replace("\n", "").replace("\t", "").isprintable() or _JSON_LITERAL.fullmatch(text):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
