"""This module writes the files that a worker runs: a bash script, its environment, and each task's input."""

import os
import re
from collections.abc import Mapping
from importlib.resources import files
from shlex import quote
from typing import NamedTuple

from batch_backend.engines.cluster import patterns, stages
from batch_backend.engines.cluster.params import ParamCode
from batch_backend.model.inputs import INCOMPLETE_SUFFIX, PARAM_PREFIX, PART_PREFIX, job_variables
from batch_backend.model.limits import MAX_SECONDS
from batch_backend.model.placeholders import shell_word
from batch_backend.model.quotas import MEMORY
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.task_commands import Step, TaskCommands

GRACE = 10
"""Seconds between TERM and KILL."""
HOLD_STATUS = 199
"""The script exits with this to be held, and for no other reason."""
FORCE = "force"
"""With this as its last argument, the script runs the task even if its files exist."""
PACK_SCRIPT = "pack.sh"
LIMITS = "limits"
"""This file is in the folder of every scripted job whose limits can be edited. Version 0.1.0 wrote none."""
_MAX_GROWTHS = 100
_INPUTS_PER_FILE = 1000
"""task.sh has this number too."""
_SHELL_VARIABLES = re.compile(
    r"BASHOPTS|BASHPID|BASH_VERSINFO|SHELLOPTS|E?UID|PPID|RANDOM|SECONDS|LINENO|GROUPS"
)
_WORKER_VARIABLES = re.compile(
    r"SLURMD?_\w+|_CONDOR_\w+|\w+_VISIBLE_DEVICES|BATCH_(TASK|JOB)_\w+|HOSTNAME|TMPDIR|(OLD)?PWD|SHLVL|_"
)
_USUAL_REQUEST_ID = re.compile(r"[0-9a-f]{32}")


class Dialect(NamedTuple):
    """A `Dialect` is the shell text for what differs between clusters."""

    task: str
    """A word that gives the task's index."""
    submit_id: str
    """A word that gives the task's submit id."""
    hold: str
    """A command that has the task held, if exiting with `HOLD_STATUS` is not enough."""
    requeue: str = ":"
    """A command that has an allocation start again, if the cluster sends USR1 before its time limit."""


class ScriptPlace(NamedTuple):
    """A `ScriptPlace` says where a job's script is to run."""

    dialect: Dialect
    here: str
    """The path of the job's folder."""
    earlier: str = ""
    """The path of the folder of the job that `after_each` names."""
    interval: float = 15
    """A running task looks for edits once in this many seconds."""


def is_exportable(name: str) -> bool:
    """Return whether bash can set a variable of this name."""
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) and not _SHELL_VARIABLES.fullmatch(name)


def _exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}; " for name, value in variables.items())


def _milliseconds(seconds: float | None) -> int:
    return max(1, round(seconds * 1000)) if seconds else 0


def _step_function(number: int, runnable: Runnable, step: Step, here: str) -> str:
    """Return the shell function that becomes the runnable. Its arguments are a command to run it under."""
    if step.arguments:
        words = list(map(shell_word, step.arguments))
        line = f'require_command {words[0]}; exec "$@" {" ".join(words)}'
    elif runnable.shell is not None:
        line = f'exec "$@" "$BASH" -c {quote(step.code or "")}'
    else:
        path = runnable.script_path or f"{here}/runnable-{number}"
        line = f'exec_script {quote(path)} "$@"'
    return f"step_{number}() {{ {_exports(runnable.variables)}{line}; }}"


def _flags(runnable: Runnable) -> str:
    flags = {
        "ignore": runnable.ignore_exit_status,
        "background": runnable.background,
        "always": runnable.always_run,
    }
    return ",".join(name for name, is_set in flags.items() if is_set) or "plain"


def _heading(submission: Submission, commands: TaskCommands, place: ScriptPlace) -> str:
    """Return the part of the script that is particular to the job. task.sh follows it."""
    spec = submission.spec
    dialect, here, earlier, interval = place
    fail_on = patterns.translate(spec.fail_on) if spec.fail_on else None
    step_limits = [str(_milliseconds(runnable.timeout)) for runnable in spec.runnables]
    settings = {
        "here": quote(here),
        "folder": quote(spec.folder),
        "job_umask": f"{submission.umask:03o}",
        "index": "$1" if spec.pack else dialect.task,
        "submit_id": "$2" if spec.pack else dialect.submit_id,
        "is_packed": int(bool(spec.pack)),
        "retry_delay": _milliseconds(spec.retry_delay),
        "unless_exit": quote(" ".join(map(str, spec.unless_exit))),
        "only_exit": "any" if spec.only_exit is None else quote(" ".join(map(str, spec.only_exit))),
        "checkpoint_exit": spec.checkpoint_exit or "none",
        "max_launches": spec.max_launches or 0,
        "fail_fast": int(spec.fail_fast),
        "stall_limit": _milliseconds(spec.stall_timeout),
        "limits_every": _milliseconds(interval),
        "step_limit": f"({' '.join(step_limits)})",
        "step_flags": f"({' '.join(map(_flags, spec.runnables))})",
        "param_variables": f"({' '.join(found.variable for found in commands.placeholders)})",
        "incomplete": INCOMPLETE_SUFFIX,
        "ascii_pattern": patterns.quoted(fail_on.for_ascii) if fail_on else "",
        "utf8_pattern": patterns.quoted(fail_on.for_utf8) if fail_on else "",
        "earlier_folder": quote(earlier),
        "earlier_index": quote(stages.earlier_index(spec)) if earlier else "",
        "grace": GRACE,
        "hold_status": HOLD_STATUS,
    }
    lines = ["#!/bin/bash"]
    for number, (runnable, step) in enumerate(zip(spec.runnables, commands.steps, strict=True)):
        lines.append(_step_function(number, runnable, step, here))
    lines.append(ParamCode(submission.task_params, commands.placeholders).function())
    task_folder = shell_word(commands.task_folder or ())
    outputs = " ".join(map(shell_word, commands.creates))
    lines.append(f"set_paths() {{ task_folder={task_folder}; outputs=({outputs}); }}")
    lines += [f"hold_this_task() {{ {dialect.hold}; }}", "# Times are in milliseconds."]
    lines += [f"{name}={value}" for name, value in settings.items()]
    return "\n".join(lines) + "\n\n"


def time_limits(spec: JobSpec) -> list[float]:
    """Return an attempt's limit after 0, 1, 2... have run out of time. The last goes for all later ones."""
    if not spec.timeout:
        return []
    limits = [spec.timeout]
    while spec.grow and len(limits) <= min(spec.retries, _MAX_GROWTHS):
        limits.append(min(limits[-1] * spec.grow, MAX_SECONDS))
    return limits


def _limits_file(spec: JobSpec) -> str:
    """Return the settings that an edit can change. The script reads them again while it runs."""
    limits = " ".join(str(_milliseconds(seconds)) for seconds in time_limits(spec))
    enforced_kib = round(spec.needs.get(MEMORY, 0) * 1024) if spec.enforce_memory else 0
    return f"retries={spec.retries}\ntime_limits=({limits})\nenforced_kib={enforced_kib}\n"


def without_params(submission: Submission) -> dict[str, str]:
    """Return the submitter's variables, less the parameters that it has if it is a task itself."""
    return {
        name: value
        for name, value in submission.environment.items()
        if name in submission.named_variables or not name.startswith((PARAM_PREFIX, PART_PREFIX))
    }


def exported_variables(submission: Submission) -> dict[str, str]:
    """Return the submitter's variables, less those that describe the machine or job that they came from."""
    return {
        name: value
        for name, value in without_params(submission).items()
        if name in submission.named_variables or not _WORKER_VARIABLES.fullmatch(name)
    }


def shared_variables(submission: Submission) -> dict[str, str]:
    """Return the variables that all of the job's tasks have."""
    spec = submission.spec
    variables = {"PYTHONUNBUFFERED": "1"} | exported_variables(submission) | spec.variables
    return variables | job_variables(spec.name, uid(submission.request_id), spec.task_count)


def _environment_file(submission: Submission, commands: TaskCommands) -> str:
    variables = shared_variables(submission)
    for placeholder in commands.placeholders:
        variables.pop(placeholder.variable, None)
    exportable = {name: value for name, value in variables.items() if is_exportable(name)}
    text = f"umask {submission.umask:03o}\n{_exports(exportable)}\n"
    # Values stay off command lines, which others can see, unless the shell cannot set them.
    if others := [quote(f"{name}={value}") for name, value in variables.items() if name not in exportable]:
        text += f'set -- "$@" /usr/bin/env -- {" ".join(others)}\n'
    return text


def _input_files(submission: Submission) -> dict[str, str]:
    """Return the files that export the own variables of the task whose index is their argument."""
    texts = {}
    task_variables = submission.task_variables or []
    for first in range(0, len(task_variables), _INPUTS_PER_FILE):
        inputs = enumerate(task_variables[first : first + _INPUTS_PER_FILE], first)
        cases = [f"{index}) {_exports(variables)};;\n" for index, variables in inputs]
        texts[f"inputs/{first // _INPUTS_PER_FILE}"] = f"case $1 in\n{''.join(cases)}esac\n"
    return texts


def _pack_script(pack: int, place: ScriptPlace) -> str:
    dialect = place.dialect
    lines = [
        "#!/bin/bash",
        f"requeue_this_allocation() {{ {dialect.requeue}; }}",
        f"here={quote(place.here)}",
        f"allocation={dialect.task}",
        f"submit_id={dialect.submit_id}",
        f"pack={pack}",
        f"hold_status={HOLD_STATUS}",
    ]
    return "\n".join(lines) + "\n\n" + files(__package__).joinpath(PACK_SCRIPT).read_text()


def script_files(submission: Submission, place: ScriptPlace) -> dict[str, str]:
    """Return job.sh, its limits and the runnables' own scripts, by name."""
    spec = submission.spec
    commands = TaskCommands(spec, submission.task_params.axes)
    parts = {"guard.sh": True, "outputs.sh": spec.creates, "fail_on.sh": spec.fail_on, "task.sh": True}
    body = "".join(files(__package__).joinpath(name).read_text() for name, needed in parts.items() if needed)
    texts = {"job.sh": _heading(submission, commands, place) + body, LIMITS: _limits_file(spec)}
    if spec.pack:
        texts[PACK_SCRIPT] = _pack_script(spec.pack, place)
    for number, runnable in enumerate(spec.runnables):
        if runnable.script is not None:
            texts[f"runnable-{number}"] = commands.steps[number].code or ""
    return texts


def job_files(submission: Submission, place: ScriptPlace) -> dict[str, str]:
    """Return every file that a scripted job needs, by its path within the job's folder."""
    params = submission.task_params
    commands = TaskCommands(submission.spec, params.axes)
    return {
        **script_files(submission, place),
        "environment": _environment_file(submission, commands),
        **_input_files(submission),
        **ParamCode(params, commands.placeholders).files(),
    }


def uid(request_id: str) -> str:
    """Return the request id in a form that is fit for a file's name, a comment and a ClassAd string."""
    return request_id if _USUAL_REQUEST_ID.fullmatch(request_id) else f"x{os.fsencode(request_id).hex()}"


def request_id_of(text: str) -> str | None:
    """Return the request id whose `uid` is this text, or None if there is none."""
    if re.fullmatch(r"x([0-9a-f]{2})*", text):
        return os.fsdecode(bytes.fromhex(text[1:]))
    return text if _USUAL_REQUEST_ID.fullmatch(text) else None
