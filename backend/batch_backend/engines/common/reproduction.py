"""This module writes the script with which a person runs one task by hand, on any engine."""

import os
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.params import TaskParams
from batch_backend.model.placeholders import fill
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.task_commands import Step, TaskCommands
from batch_backend.model.views import Reproduction

_KEPT_SECONDS = 3600
"""A script removes itself when it starts. One that was never started is removed after this long."""
_OF_THE_TERMINAL = ("TERM", "COLORTERM", "DISPLAY", "TMUX", "TMUX_PANE", "SSH_TTY", "SSH_AUTH_SOCK")
"""These come from the terminal at hand, as that of the submission may be long gone."""
_NOT_PASSED_ON = ("LINES", "COLUMNS", "_")

# The variables are exported by builtins, so that no value is ever in a process's arguments, which are public.
_OPENING = """\
rm -f -- "$0"
batch_shell=${{SHELL:-/bin/sh}}
batch_bash=$BASH
cd -- {job_folder} || exit
mkdir -p -- {folder} && cd -- {folder} || exit
for batch_name in $(compgen -e); do
    case $batch_name in {terminal}) ;; *) export -n "$batch_name" ;; esac
done
umask {umask:03o}
{exports}
if [ "${{1-}}" = --shell ]; then exec "$batch_shell"; fi
batch_status=0
trap 'for batch_group in $(jobs -p); do kill -- "-$batch_group"; done 2>/dev/null' EXIT
"""
_RUN_SCRIPT = """\
batch_script=$(mktemp) && printf %s {text} > "$batch_script" || exit
exec 9< "$batch_script"
rm -f "$batch_script"
"""


def write_reproduction(
    spec: JobSpec,
    params: TaskParams,
    task: int,
    *,
    environment: Mapping[str, str],
    umask: int,
    scripts: Path,
) -> Reproduction:
    """Write a private script in the folder `scripts` that runs the task's steps, and return how to use it.

    `environment` is all that the task has, but for the variables of its parameters and of single steps.
    """
    _check(spec)
    commands = TaskCommands(spec, params.axes)
    values = params.of(task)
    folder = commands.folder(values)
    variables = {**environment, **commands.variables(values), "PWD": folder}
    passed_on = {name: variables[name] for name in variables if name not in _OF_THE_TERMINAL + _NOT_PASSED_ON}
    text = _OPENING.format(
        job_folder=shlex.quote(spec.folder),
        folder=shlex.quote(folder),
        terminal="|".join(_OF_THE_TERMINAL),
        umask=umask,
        exports=_exports(passed_on),
    )
    steps = [pair for pair in zip(spec.runnables, commands.steps, strict=True) if pair[0].barrier is None]
    for runnable, step in steps:
        launch = _exports(runnable.variables) + _launch(runnable, step, values)
        text += f"{launch}\n" if len(steps) == 1 else _among_others(runnable, launch)
    text += 'exit "$batch_status"\n'
    return Reproduction(command=commands.preview(values), folder=folder, script=_write(text, scripts))


def _check(spec: JobSpec) -> None:
    if spec.dag:
        raise BadInput("a DAG runs no command of its own; name one of its nodes")
    if spec.native or spec.submit_file:
        raise BadInput("reproduce does not run the tasks of a submit file or an sbatch script")
    if any(runnable.container for runnable in spec.runnables):
        raise BadInput("reproduce does not run containers")
    if spec.volumes or spec.secrets or any(runnable.secrets for runnable in spec.runnables):
        raise BadInput("reproduce does not set up volumes or secrets")


def _exports(variables: Mapping[str, str]) -> str:
    """Return lines that export the variables. Bash has no way to set one whose name is not an identifier."""
    names = [name for name in variables if name.isascii() and name.isidentifier()]
    return "".join(f"export {name}={shlex.quote(variables[name])} 2>/dev/null\n" for name in names)


def _launch(runnable: Runnable, step: Step, values: Mapping[str, str]) -> str:
    """Return code that replaces the shell that it runs in with the step."""
    if step.arguments:
        return _exec([fill(template, values) for template in step.arguments])
    if runnable.shell is not None:
        return f'exec -a bash "$batch_bash" -c {shlex.quote(step.code or "")}'
    if runnable.script_path:
        path = os.path.join(".", runnable.script_path)
        return f"[ -x {shlex.quote(path)} ] && {_exec([path])}\n{_exec(['/bin/sh', path])}"
    code = step.code or ""
    first_line = code.partition("\n")[0]
    interpreter = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    return _RUN_SCRIPT.format(text=shlex.quote(code)) + _exec([*(interpreter or ["/bin/sh"]), "/dev/fd/9"])


def _exec(words: Sequence[str]) -> str:
    return f"exec -- {shlex.join(words)}"


def _among_others(runnable: Runnable, launch: str) -> str:
    """Return code that runs one of several steps by its rules, and keeps the first status that counts."""
    code = f"(\n{launch}\n)"
    if runnable.background:
        code = f"set -m\n{code} < /dev/null &\nset +m"  # in a process group, which is ended with the task
    elif not runnable.ignore_exit_status:
        code += " || batch_status=$((batch_status ? batch_status : $?))"
    condition = "true" if runnable.always_run else '[ "$batch_status" = 0 ]'
    return f"if {condition}; then\n{code}\nfi\n"


def _write(text: str, scripts: Path) -> str:
    try:
        scripts.mkdir(0o700, parents=True, exist_ok=True)
        for old in scripts.iterdir():
            with suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        with tempfile.NamedTemporaryFile(dir=scripts, suffix=".sh", delete=False) as file:
            file.write(os.fsencode(text))
    except OSError as error:
        raise BatchError(f"cannot write a script in {scripts}: {error.strerror}") from None
    return file.name
