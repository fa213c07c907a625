"""This module defines the kinds of value that a spec holds, each with its check."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from batch_backend.model.limits import MAX_AMOUNT, MAX_NAME_LENGTH, MAX_SECONDS
from batch_backend.model.quotas import quota_name

_JOINER = "\u200d"
"""This joins emoji. Python does not count it as printable."""
_HALF_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
"""This matches a lone surrogate, except for those that stand for bytes that are not UTF-8."""


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL byte, which no program can be given")
    if not text.isascii() and _HALF_CHARACTER.search(text):
        raise ValueError("holds half of a surrogate pair, which no program can be given")
    return text


def _check_variable_name(text: str) -> str:
    if not text or "=" in text:
        raise ValueError("a variable's name cannot be empty or hold '='")
    return _check_text(text)


def _check_job_name(text: str) -> str:
    if not text.strip() or not text.replace(_JOINER, "").isprintable() or len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"a name is 1 to {MAX_NAME_LENGTH} printable characters")
    if re.fullmatch(r"\d+(\.[\d,-]+)?", text):
        raise ValueError(f"'{text}' would be taken for an id; put a letter in the name")
    return text


def _check_values(values: list[str]) -> list[str]:
    _check_text("".join(values))  # at once, as a table may have millions
    return values


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return _check_text(text)


Text = Annotated[str, AfterValidator(_check_text)]
"""Text that can be given to a program, as an argument, a path or a variable's value."""
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Variables = dict[VariableName, Text]
QuotaName = Annotated[str, AfterValidator(quota_name)]
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
JobName = Annotated[str, AfterValidator(_check_job_name)]
Count = Annotated[int, Field(ge=1, le=2**31)]
Values = Annotated[list[str], AfterValidator(_check_values)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)]
ExitCode = Annotated[int, Field(ge=0, le=2**31)]


def _check_site_option(text: str) -> str:
    if not re.fullmatch(r"\+?[A-Za-z][\w.-]*", text, re.ASCII):
        raise ValueError("name an option as sbatch does, without its dashes, or as a submit file does")
    return text


def _check_site_value(text: str) -> str:
    if not text.isprintable() or text.endswith("\\"):
        raise ValueError("an option's value is one line")
    return text


SiteOptions = dict[
    Annotated[str, AfterValidator(_check_site_option)], Annotated[str, AfterValidator(_check_site_value)]
]
