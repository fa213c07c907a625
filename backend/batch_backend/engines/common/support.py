"""This module finds the fields of a submission that an engine cannot honour.

An engine lists what it supports, and any other field that is set is refused. So a field that is added
to the spec later can never be dropped in silence.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from batch_backend.model.base import Model
from batch_backend.model.spec import Container, Submission

SupportedFields = Mapping[type[Model], set[str]]
"""The names of the supported fields of `Submission`, `JobSpec`, `Runnable` and, optionally, `Container`."""

_FLAGS = {"mounts": "--mount", "secret_sources": "--secret", "hold": "--hold", "fit": "--fit"}


class UnsupportedField(NamedTuple):
    """An `UnsupportedField` is set in a submission, and the engine cannot honour it."""

    name: str
    label: str
    """What a person knows it as: its flag, or else its key in JSON."""


def field_names(text: str) -> set[str]:
    """Return the names in a text that has white space between them."""
    return set(text.split())


def unsupported_fields(submission: Submission, supported: SupportedFields) -> Iterator[UnsupportedField]:
    """Yield each field that is not supported and does not have its default value."""
    spec = submission.spec
    parts: list[Model] = [submission, spec, *spec.runnables]
    if Container in supported:
        parts += [runnable.container for runnable in spec.runnables if runnable.container]
    for part in parts:
        for name, field in type(part).model_fields.items():
            if name in supported[type(part)]:
                continue
            if getattr(part, name) != field.get_default(call_default_factory=True):
                yield UnsupportedField(name, _FLAGS.get(name, field.alias or name))
