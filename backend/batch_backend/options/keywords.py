"""This module reads the options of `run` when Python gives them as keywords, such as `retries=2`.

A keyword is its flag without the dashes, and takes the same text. A number, a path, a `timedelta` or a
`datetime` may stand for its text, and a list or a dict for a flag that is repeated.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from batch_backend.formats import sources
from batch_backend.formats.sources import Source
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput
from batch_backend.model.spec import Submission
from batch_backend.model.text import one_line
from batch_backend.model.views import JobRow, Submitted
from batch_backend.options import drafts, submissions
from batch_backend.options.table import JOB_OPTIONS, JobOption, TypedSource

Command = str | Iterable[object] | None
"""A string is a shell line, and anything else an argument list. With `commands`, there is none."""


class Keywords(NamedTuple):
    """`Keywords` are the options of a job, parsed. Its sources are in the order in which they were given."""

    values: drafts.OptionValues
    sources: list[TypedSource | Source]


def read_keywords(given: Mapping[str, Any]) -> Keywords:
    """Parse the keywords, or raise `BadInput` that names the wrong one. One that is None is left out."""
    parsed: dict[str, Any] = {}
    job_sources: list[TypedSource | Source] = []
    for name, value in given.items():
        if name != "params" and name not in JOB_OPTIONS:
            hint = suggest(name, [*JOB_OPTIONS, "params"]) or " `batch-tui run --help` lists them."
            raise BadInput(one_line(f"there is no option '{name}'.{hint}"))
        if value is None:
            continue
        if name == "params":
            job_sources += _param_sources(value)
        elif JOB_OPTIONS[name].is_source:
            job_sources += [TypedSource(name, text) for text in _texts(JOB_OPTIONS[name], value)]
        else:
            parsed[name] = _parse(JOB_OPTIONS[name], value)
    return Keywords(values=drafts.given_values(parsed), sources=job_sources)


def submission_of(command: Command, keywords: Keywords) -> Submission:
    """Return what `batch-tui run` would submit, from this process's folder and with its environment."""
    listed = [
        typed for typed in keywords.sources if isinstance(typed, TypedSource) and typed.option == "commands"
    ]
    if listed and command:
        raise BadInput("commands= gives each task its command, so leave out the command")
    if listed:
        fields = drafts.listed_commands_fields(listed[0].text)
    elif not command:
        raise BadInput("give a command: a shell line, or a list of arguments")
    elif isinstance(command, str):
        fields = drafts.command_fields(shell=command)
    else:
        fields = drafts.command_fields(command=list(map(_text, command)))
    return submissions.run_submission(fields, keywords.values, keywords.sources)


def _text(value: object) -> str:
    """Return the value as it would be typed after its flag."""
    match value:
        case timedelta():
            return f"{value.total_seconds():f}"
        case datetime():
            return value.isoformat()
        case Submitted() | JobRow():
            return value.id
        case os.PathLike() | bytes():
            return os.fsdecode(value)
        case _:
            return str(value)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Submitted | JobRow)


def _texts(option: JobOption, value: Any) -> list[str]:
    """Return the text for each time that the flag would be given."""
    if not _is_collection(value):
        return [_text(value)]
    if not option.repeatable:
        hint = "; for values of your own, use params=" if option.is_source else ""
        raise BadInput(f"{option.name} takes one value, and not a {type(value).__name__}{hint}")
    if isinstance(value, Mapping):
        return [f"{name}={_text(each)}" for name, each in value.items()]
    return list(map(_text, value))


def _parse(option: JobOption, value: Any) -> Any:
    """Return the value as the command line's parser would give it."""
    if option.parse is None:
        if not isinstance(value, bool):
            raise BadInput(f"{option.name} takes True or False")
        return value
    try:
        parsed = tuple(map(option.parse, _texts(option, value)))
    except ValueError as error:
        raise BadInput(one_line(f"{option.name}: {error}")) from None
    return parsed if option.repeatable else parsed[0]


def _param_sources(params: Any) -> Iterator[Source]:
    """Yield an axis for each entry of a dict, or one axis for a list of rows."""
    if isinstance(params, Mapping):
        for name, values in params.items():
            yield sources.values(str(name), values if _is_collection(values) else [values])
        return
    rows = list(params) if _is_collection(params) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise BadInput(
            "params takes a dict with each parameter's values, or a list with a dict for each task. "
            "For a DataFrame, give frame.to_dict('records')"
        )
    yield sources.rows(rows)
