"""This module words the arguments of calls as the parameters by which their tasks are known."""

import inspect
import os
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from batch_backend.calls import Arguments
from batch_backend.model.params import check_name
from batch_backend.model.placeholders import variable_suffix
from batch_backend.model.text import clip, one_line

_MAX_PARAMETERS = 20
_MAX_TEXT_LENGTH = 1000
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_BRIEF = reprlib.Repr()
_BRIEF.maxother = 100


def parameter_rows(function: Callable[..., Any], calls: Sequence[Arguments]) -> list[dict[str, str]]:
    """Return the parameters of each call. The calls have equally many arguments, and the same keywords."""
    names = [*_positional_names(function, len(calls[0].positional)), *calls[0].keywords]
    names = _usable(names[:_MAX_PARAMETERS])
    rows = []
    for call in calls:
        values = [*call.positional, *call.keywords.values()]
        rows.append({name: _shown(value) for name, value in zip(names, values, strict=False)})
    return rows


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """Return the function's names for its first arguments, and `arg3` or the like where it has none."""
    declared = []
    with suppress(TypeError, ValueError):  # some built-in functions have no signature
        parameters = inspect.signature(function).parameters.values()
        declared = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
    return [*declared[:count], *(f"arg{position}" for position in range(len(declared), count))]


def _usable(names: list[str]) -> list[str]:
    """Return the names, or numbered ones if a job cannot have these, as with `x` beside `X`."""
    with suppress(ValueError):
        if len({variable_suffix(check_name(name)) for name in names}) == len(names):
            return names
    return [f"arg{position}" for position in range(len(names))]


def _shown(value: object) -> str:
    text = str(value) if isinstance(value, str | os.PathLike) else _BRIEF.repr(value)
    return one_line(clip(text, _MAX_TEXT_LENGTH))
