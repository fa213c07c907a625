"""This program runs one attempt of an sbatch script on this machine, as slurmd would.

`python -m batch_backend.runner.sbatch SETUP` sets the SLURM_ variables and runs the script. It copies the
output both to the files that the script names and to the attempt's log. With `--srun`, it stands in for srun.
"""

import getpass
import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
from typing import BinaryIO, NoReturn, TypedDict

from batch_backend.model import sbatch
from batch_backend.runner.commands import CannotExecute, interpreted

PROGRAM = [sys.executable, "-I", "-m", "batch_backend.runner.sbatch"]

_SRUN_FLAGS = sbatch.FLAGS | {
    "exact",
    "overlap",
    "label",
    "l",
    "unbuffered",
    "u",
    "pty",
    "kill-on-bad-exit",
    "K",
}
_PIPE_BYTES = 2**20


class Setup(TypedDict):
    """This is what all attempts of one job have in common."""

    job: int
    script: str
    """This is the path of our copy of the script."""
    arguments: list[str]
    variables: dict[str, str]
    output: str | None
    error: str | None
    input: str | None
    append: bool


def _fail(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _set_variables(setup: Setup) -> sbatch.PatternValues:
    """Replace this process's SLURM_ variables with the attempt's, and return what patterns refer to."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]
    os.environ.update(setup["variables"])
    job = array_job = str(setup["job"])
    index = sbatch.NO_ARRAY_INDEX
    if "SLURM_ARRAY_TASK_COUNT" in os.environ:
        index = os.environ[f"BATCH_PARAM_{sbatch.ARRAY_PARAMETER.upper()}"]
        job += os.environ["BATCH_TASK_INDEX"].zfill(7)  # in Slurm, each task of an array has an id of its own
        os.environ.update(SLURM_ARRAY_JOB_ID=array_job, SLURM_ARRAY_TASK_ID=index)
    restarts = os.environ["BATCH_TASK_RETRY_ATTEMPT"]
    if restarts != "0":
        os.environ["SLURM_RESTART_COUNT"] = restarts
    host = socket.gethostname().partition(".")[0]
    for name in ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST"):
        os.environ[name] = host
    os.environ.update(SLURM_JOB_ID=job, SLURM_JOBID=job, SLURM_JOB_USER=getpass.getuser())
    return sbatch.PatternValues(
        job=job,
        array_job=array_job,
        array_index=index,
        restarts=restarts,
        host=host,
        user=os.environ["SLURM_JOB_USER"],
        name=os.environ["SLURM_JOB_NAME"],
    )


def _put_srun_on_the_path(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    fresh = f"{folder}/srun.{os.getpid()}"
    with open(fresh, "w") as file:
        file.write(f'#!/bin/sh\nexec {shlex.join(PROGRAM)} --srun "$@"\n')
    os.chmod(fresh, 0o700)
    os.replace(fresh, f"{folder}/srun")
    os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"


def _open(path: str, flags: int, option: str) -> int:
    try:
        return os.open(path, flags, 0o666)
    except OSError as error:
        _fail(f"error: cannot open {path}, the script's {option}: {error.strerror}")


def _copy_output(script: "subprocess.Popen[bytes]", copies: dict[int, list[BinaryIO]]) -> None:
    """Copy what each pipe gives to its files, until the script has exited and the pipes are drained."""
    has_exited = False
    while copies and not has_exited:
        has_exited = script.poll() is not None
        for pipe in select.select(list(copies), [], [], 0 if has_exited else 0.1)[0]:
            data = os.read(pipe, _PIPE_BYTES)
            for file in copies[pipe]:
                file.write(data)
                file.flush()
            if not data:
                del copies[pipe]


def run_script(setup: Setup) -> int:
    """Run the script, and return the status to exit with."""
    values = _set_variables(setup)
    _put_srun_on_the_path(os.path.join(os.path.dirname(setup["script"]), "bin"))
    default = "slurm-%j.out" if values.array_index == sbatch.NO_ARRAY_INDEX else "slurm-%A_%a.out"
    output = sbatch.expand_pattern(setup["output"] or default, values)
    error = sbatch.expand_pattern(setup["error"], values) if setup["error"] else output
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if setup["append"] else os.O_TRUNC)
    output_file = os.fdopen(_open(output, flags, "--output"), "wb")
    error_file = None if error == output else os.fdopen(_open(error, flags, "--error"), "wb")
    stdin = _open(sbatch.expand_pattern(setup["input"] or os.devnull, values), os.O_RDONLY, "--input")
    signal.signal(signal.SIGTERM, lambda *_: None)  # the script gets it too, and its last words are kept
    command = [*interpreted(setup["script"]), *setup["arguments"]]
    stderr = subprocess.PIPE if error_file else subprocess.STDOUT
    try:
        script = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
    except OSError as cause:
        failure = CannotExecute(command[0], cause)
        _fail(f"error: {failure}", failure.exit_code)
    assert script.stdout
    copies = {script.stdout.fileno(): [output_file, sys.stdout.buffer]}
    if script.stderr and error_file:
        copies[script.stderr.fileno()] = [error_file, sys.stderr.buffer]
    try:
        _copy_output(script, copies)
    except OSError as cause:
        _fail(f"error: cannot write the script's output: {cause.strerror}")
    status = script.wait()
    return status if status >= 0 else 128 - status


def srun(words: list[str]) -> NoReturn:
    """Become the command, if that is all that srun would do."""
    command = sbatch.parse(words, _SRUN_FLAGS)
    tasks = command.value("ntasks") or os.environ.get("SLURM_NTASKS", "1")
    if tasks != "1" or (command.value("nodes") or "1") != "1":
        _fail("srun: error: on this machine, srun runs only one task; give it --ntasks=1, or use a cluster")
    for name in ("output", "error", "input", "multi-prog"):
        if command.value(name) is not None:
            _fail(f"srun: error: --{name} does not work on this machine; use the shell's redirection")
    if not command.rest:
        _fail("srun: error: no command was given")
    os.environ.update(SLURM_NTASKS="1", SLURM_NPROCS="1", SLURM_STEP_NUM_TASKS="1")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(command.value("chdir") or os.curdir)
        os.execvp(command.rest[0], command.rest)
    except OSError as error:
        _fail(f"srun: error: {error.filename or command.rest[0]}: {error.strerror}", 2)


if __name__ == "__main__":
    if sys.argv[1] == "--srun":
        srun(sys.argv[2:])
    sys.exit(run_script(json.loads(sys.argv[1])))
