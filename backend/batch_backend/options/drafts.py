"""This module makes a *draft* of what a person typed: the fields of a `Submission`, as plain data.

A draft needs no pydantic, so `run` can send one at once. `submissions` checks drafts, and makes the models.
"""

import functools
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from batch_backend.attributes import own_attributes
from batch_backend.model.errors import BadInput
from batch_backend.model.plain import JsonObject, new_request_id
from batch_backend.model.text import name_from
from batch_backend.options.table import JOB_OPTIONS

OptionValues = Mapping[str, Any]
"""These are the parsed values of the job options that were given, by `JobOption.name`."""

_BRACES = re.compile(r"\{[^{}/]*\}")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|node|perl|ruby|Rscript|julia")
_READING_UMASK = threading.Lock()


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


def spec_fields(fields: Mapping[str, Any], values: OptionValues) -> JsonObject:
    """Return the fields of a spec with the options applied."""
    merged = dict(fields)
    for name, option in JOB_OPTIONS.items():
        if option.field and name in values:
            merged[option.field] = _combine(merged.get(option.field), values[name])
    return merged


def new_draft(fields: Mapping[str, Any], values: OptionValues) -> JsonObject:
    """Return the draft for the fields of a spec and the options. By default it runs in the current folder."""
    return {
        "spec": spec_fields(fields if "folder" in fields else {**fields, "folder": working_folder()}, values),
        "hold": "hold" in values,
        "fit": "fit" in values,
        "request_id": new_request_id(),
    }


def run_draft(command: Mapping[str, Any], values: OptionValues, *, has_sources: bool = False) -> JsonObject:
    """Return the draft of what `run` submits, but for its sources. `command` is as from `command_fields`."""
    if has_sources and (pattern := task_folder(values.get("folder", ""))):
        place = {"task_folder": pattern}
    else:
        place = {"folder": working_folder(values.get("folder"))}
    return new_draft({**command, **place}, values) | inherited_fields(values.get("env"))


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


def command_fields(*, command: list[str] | None = None, shell: str | None = None) -> dict[str, Any]:
    """Return the `runnables` and the default `name` of a job that runs an argument list or a shell line."""
    words = command or [word for word in (shell or "").split() if not re.match(r"\w+=", word)]
    return {"runnables": [{"command": command, "shell": shell}], "name": _default_name(words)}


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


def inherited_fields(variables: dict[str, str] | None = None) -> JsonObject:
    """Return the fields for this process's environment, umask, limits, niceness, CPUs and ignored signals.

    `variables` join the environment, and so their values are never shown either.
    """
    variables = variables or {}
    return {
        "environment": current_environment() | variables,
        "named_variables": list(variables),
        "umask": current_umask(),
        "process": own_attributes(),
    }
