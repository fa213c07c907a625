"""A job as the files that a worker runs: a bash script, its environment, and each task's input."""

import os
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from shlex import quote
from typing import NamedTuple

from batch_backend.model.inputs import with_item
from batch_backend.model.spec import JobSpec, Runnable, Submission

GRACE = 10
"""Seconds between TERM and KILL."""
HOLD_STATUS = 199
"""The script exits with this to be held, and for no other reason."""
_INPUTS_A_FILE = 1000
_ITEM = "BATCH_TASK_ITEM"
_OF_THE_SHELL = re.compile(
    r"BASHOPTS|BASHPID|BASH_VERSINFO|SHELLOPTS|E?UID|PPID|RANDOM|SECONDS|LINENO|GROUPS"
)
_OF_THE_WORKER = re.compile(
    r"SLURMD?_\w+|_CONDOR_\w+|\w+_VISIBLE_DEVICES|BATCH_(TASK|JOB)_\w+|HOSTNAME|TMPDIR|(OLD)?PWD|SHLVL|_"
)


class Dialect(NamedTuple):
    """Shell text for what differs between clusters."""

    task: str
    wave: str
    """The cluster's id for the submission that the task came in."""
    hold: str


def is_exportable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) and not _OF_THE_SHELL.fullmatch(name)


def _exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}; " for name, value in variables.items())


def _milliseconds(seconds: float | None) -> int:
    return max(1, round(seconds * 1000)) if seconds else 0


def _step(number: int, step: Runnable, here: str, has_items: bool) -> str:
    if step.command:
        parts = (word.split("{}") if has_items else [word] for word in step.command)
        words = [f'"${_ITEM}"'.join(map(quote, word)) for word in parts]
        line = f'findable {words[0]}; exec "$@" {" ".join(words)}'
    elif step.shell is not None:
        line = f'exec "$@" "$BASH" -c {quote(with_item(step.shell) if has_items else step.shell)}'
    else:
        line = f'interpreted {quote(step.script_path or f"{here}/runnable-{number}")} "$@"'
    return f"step_{number}() {{ {_exports(step.variables)}{line}; }}"


def _flags(step: Runnable) -> str:
    flags = {"ignore": step.ignore_exit_status, "background": step.background, "always": step.always_run}
    return ",".join(name for name, on in flags.items() if on) or "plain"


def heading(submission: Submission, here: str, dialect: Dialect) -> str:
    """The part of the script that is particular to the job."""
    spec = submission.spec
    settings = {
        "here": quote(here),
        "folder": quote(spec.folder),
        "index": dialect.task,
        "wave": dialect.wave,
        "retries": spec.retries,
        "retry_delay": _milliseconds(spec.retry_delay),
        "unless_exit": quote(" ".join(map(str, spec.unless_exit))),
        "only_exit": "any" if spec.only_exit is None else quote(" ".join(map(str, spec.only_exit))),
        "checkpoint_exit": spec.checkpoint_exit or "none",
        "max_launches": spec.max_launches or 0,
        "fail_fast": int(spec.fail_fast),
        "attempt_limit": _milliseconds(spec.timeout),
        "step_limit": f"({' '.join(str(_milliseconds(it.timeout)) for it in spec.runnables)})",
        "step_flags": f"({' '.join(map(_flags, spec.runnables))})",
        "grace": GRACE,
        "hold_status": HOLD_STATUS,
    }
    steps = (_step(*it, here, submission.items is not None) for it in enumerate(spec.runnables))
    lines = ["#!/bin/bash", *steps, f"hold_this_task() {{ {dialect.hold}; }}", "# Times are in milliseconds."]
    return "\n".join([*lines, *(f"{name}={value}" for name, value in settings.items()), "\n"])


def job_script(submission: Submission, here: str, dialect: Dialect) -> str:
    return heading(submission, here, dialect) + files(__package__).joinpath("task.sh").read_text()


def exported_variables(submission: Submission) -> dict[str, str]:
    """The submitter's variables, without those that describe the machine or the job that they came from."""
    return {
        name: value
        for name, value in submission.environment.items()
        if name in submission.named_variables or not _OF_THE_WORKER.fullmatch(name)
    }


def _environment(submission: Submission) -> str:
    spec = submission.spec
    variables = {"PYTHONUNBUFFERED": "1"} | exported_variables(submission) | spec.variables
    variables |= {"BATCH_JOB_ID": spec.name, "BATCH_JOB_UID": uid(submission.request_id)}
    variables["BATCH_TASK_COUNT"] = str(spec.task_count)
    # Values stay off command lines, which others can see, unless the shell cannot set them.
    odd = [quote(f"{name}={value}") for name, value in variables.items() if not is_exportable(name)]
    plain = _exports({name: value for name, value in variables.items() if is_exportable(name)})
    through_env = f'set -- "$@" /usr/bin/env -- {" ".join(odd)}\n' if odd else ""
    return f"umask {submission.umask:03o}\n{plain}\n{through_env}"


def _inputs(submission: Submission) -> Iterator[tuple[str, str]]:
    inputs = submission.task_variables or [{_ITEM: item} for item in submission.items or ()]
    for first in range(0, len(inputs), _INPUTS_A_FILE):
        some = enumerate(inputs[first : first + _INPUTS_A_FILE], first)
        cases = "".join(f"{index}) {_exports(variables)};;\n" for index, variables in some)
        yield f"inputs/{first // _INPUTS_A_FILE}", f"case $1 in\n{cases}esac\n"


def scripts_of(spec: JobSpec) -> dict[str, str]:
    return {f"runnable-{n}": step.script for n, step in enumerate(spec.runnables) if step.script is not None}


def job_files(submission: Submission, here: str, dialect: Dialect) -> dict[str, str]:
    """By path within the job's folder."""
    return {
        "job.sh": job_script(submission, here, dialect),
        "environment": _environment(submission),
        **scripts_of(submission.spec),
        **dict(_inputs(submission)),
    }


def uid(request_id: str) -> str:
    """Fit for a file's name, a comment and a ClassAd string, whatever a client sent."""
    return request_id if re.fullmatch(r"[0-9a-f]{32}", request_id) else f"x{os.fsencode(request_id).hex()}"


def request_of(text: str) -> str | None:
    """The reverse of `uid`."""
    if re.fullmatch(r"x([0-9a-f]{2})*", text):
        return os.fsdecode(bytes.fromhex(text[1:]))
    return text if re.fullmatch(r"[0-9a-f]{32}", text) else None
