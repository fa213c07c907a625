"""This module builds a `Submission` from what a person typed, for the commands and the dialog alike."""

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from batch_backend.attributes import own_attributes
from batch_backend.model.base import first_problem
from batch_backend.model.errors import BadInput
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.spec import JobSpec, Runnable, Submission, name_from
from batch_backend.model.text import one_line
from batch_backend.options.table import JOB_OPTIONS, TypedSource

if TYPE_CHECKING:
    from batch_backend.formats.sources import Source

T = TypeVar("T")

OptionValues = Mapping[str, Any]
"""These are the parsed values of the job options that were given, by `JobOption.name`."""

_BRACES = re.compile(r"\{[^{}/]*\}")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|node|perl|ruby|Rscript|julia")
_READING_UMASK = threading.Lock()


def validated(build: Callable[[], T]) -> T:
    """Return the model that `build` makes, or raise `BadInput` with the first thing wrong with it."""
    try:
        return build()
    except ValidationError as error:
        raise BadInput(one_line(first_problem(error))) from None


def _combine(old: Any, new: Any) -> Any:
    """Add a list to a list, or a dict to a dict. Any other new value replaces the old one."""
    if isinstance(old, list):
        return old + new
    if isinstance(old, dict):
        return old | new
    return new


def given_values(parsed: Mapping[str, Any]) -> OptionValues:
    """Drop the options that were left out, and merge the tuple of each repeatable one into one value."""
    values = {}
    for name, value in parsed.items():
        if value is None or value is False or value == ():
            continue
        values[name] = functools.reduce(_combine, value) if isinstance(value, tuple) else value
    return values


def _build_spec(fields: Mapping[str, Any], values: OptionValues) -> JobSpec:
    merged = dict(fields)
    for name, option in JOB_OPTIONS.items():
        if option.field and name in values:
            merged[option.field] = _combine(merged.get(option.field), values[name])
    return validated(lambda: JobSpec(**merged))


def revised(spec: JobSpec, **changes: Any) -> JobSpec:
    """Return a validated copy of the spec with these fields replaced."""
    return _build_spec(dict(spec) | changes, {})


def with_options(submission: Submission, values: OptionValues) -> Submission:
    """Return the submission with the options applied on top of what it already says."""
    changes = {
        "spec": _build_spec(dict(submission.spec), values),
        "hold": submission.hold or "hold" in values,
        "fit": "fit" in values,
    }
    return submission.model_copy(update=changes)


def new_submission(
    fields: Mapping[str, Any],
    values: OptionValues,
    *,
    sources: Sequence["Source"] = (),
    copy_of: str | None = None,
) -> Submission:
    """Return the submission for the fields of a spec with the options applied.

    It has a task for each combination of `sources`, which the caller has read. If `fields` name no folder,
    it is the current one.
    """
    spec = _build_spec(fields if "folder" in fields else {**fields, "folder": working_folder()}, values)
    submission = validated(
        lambda: Submission(spec=spec, copy_of=copy_of, hold="hold" in values, fit="fit" in values)
    )
    if not sources:
        return submission
    from batch_backend.formats.sources import with_sources

    return with_sources(submission, sources)


def run_submission(
    command: Mapping[str, Any], values: OptionValues, given_sources: Sequence["TypedSource | Source"]
) -> Submission:
    """Return what `run` submits, with this process's environment. `command` is as from `command_fields`."""
    runs_in = working_folder(values.get("folder"))
    if given_sources and (pattern := task_folder(values.get("folder", ""))):
        fields = {**command, "task_folder": pattern}
    else:
        fields = {**command, "folder": runs_in}
    sources = []
    if given_sources or "null" in values:
        from batch_backend.options.sources import SourceReader

        reader = SourceReader(working_folder(), runs_in, null="null" in values)
        sources = reader.read_all(given_sources, has_count="tasks" in values)
    return with_environment(new_submission(fields, values, sources=sources), values.get("env"))


def task_folder(text: str) -> str | None:
    """Return the text of `--folder` if it holds placeholders, and so names a folder for each task."""
    path = os.path.expanduser(text)
    return path if _BRACES.search(path) and not os.path.isdir(path) else None


def listed_commands_fields(path: str) -> dict[str, Any]:
    """Return the `runnables` and the default `name` of a job that runs the lines of `--commands`."""
    from batch_backend.formats.sources import RUN_COMMAND

    is_stream = path == "-" or path.startswith(("/dev/", "/proc/"))
    name = "commands" if is_stream else os.path.splitext(os.path.basename(path))[0]
    return {"runnables": [RUN_COMMAND], "name": name_from(name)}


def copy_fields(spec: JobSpec) -> dict[str, Any]:
    """Return the fields for a copy of a job. It has the same parameters, but waits for no job or time."""
    return dict(spec) | {"after": [], "after_each": None, "not_before": None}


def command_fields(*, command: list[str] | None = None, shell: str | None = None) -> dict[str, Any]:
    """Return the `runnables` and the default `name` of a job that runs an argument list or a shell line."""
    runnable = validated(lambda: Runnable(command=command, shell=shell))
    words = command or [word for word in (shell or "").split() if not re.match(r"\w+=", word)]
    return {"runnables": [runnable], "name": _default_name(words)}


def _default_name(words: list[str]) -> str:
    """Return the name of the program, or for an interpreter that of the script that it is given."""
    name = os.path.basename(words[0]) if words else ""
    if len(words) > 1 and _INTERPRETER.fullmatch(name):
        script = os.path.basename(words[1])
        if re.fullmatch(r"\w[\w-]*\.\w+", script):
            name = script
    return name_from(name.strip(";&|(){}'\""))


def working_folder(path: str | None = None) -> str:
    """Return `path` made absolute, or with no path the current folder."""
    try:
        return os.path.abspath(os.path.expanduser(path) if path else os.curdir)
    except FileNotFoundError:
        raise BadInput("the current folder no longer exists; change to one that does") from None


def current_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name}


def current_umask() -> int:
    with _READING_UMASK:
        umask = os.umask(0o077)  # the only way to read it is to set it
        os.umask(umask)
    return umask


def with_environment(submission: Submission, variables: dict[str, str] | None = None) -> Submission:
    """Return it with this process's environment, umask, limits, niceness, CPUs and ignored signals.

    `variables` join the environment, and so their values are never shown either.
    """
    variables = variables or {}
    changes = {
        "environment": current_environment() | variables,
        "named_variables": list(variables),
        "umask": current_umask(),
        "process": ProcessAttributes.model_validate(own_attributes()),
    }
    return submission.model_copy(update=changes)
