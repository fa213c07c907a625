"""This module turns a step into an argument list, and finds and starts programs.

What touches a user's paths here is for the child in `launch` to call, and never for the runner's loop.
"""

import errno
import os
import re
import shutil
import signal
from contextlib import suppress
from typing import NoReturn

from batch_backend.model.text import clip
from batch_backend.model.units import format_size
from batch_backend.runner.protocol import Plan, Step

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_MAX_NAME_LENGTH = 200
_MAX_STRING_BYTES = 2**17
"""Linux takes no argument or variable that is as long as this."""


class CannotExecute(Exception):
    """The program is missing or unfit to run. Like a shell, we call that exit 127 or 126."""

    def __init__(self, program: str, error: OSError, hint: str = "") -> None:
        program = clip(program, _MAX_NAME_LENGTH)
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        self.exit_code = 127 if missing else 126
        if not missing:
            super().__init__(f"cannot execute {program}: {error.strerror}{hint}")
        elif "/" in program and _first_line(program).endswith(b"\r\n"):
            super().__init__(
                f"{program} has Windows line ends (CRLF); convert it, for instance with dos2unix"
            )
        elif "/" in program and os.path.exists(program):
            super().__init__(f"no such command: the interpreter on the first line of {program}")
        elif re.search(r"[\s|<>;&]", program):
            super().__init__(f"no such command: {program}. Did you mean --shell?")
        else:
            super().__init__(f"no such command: {program}")


def _first_line(path: str) -> bytes:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.readline(4096)
    return b""


def arguments(plan: Plan, number: int, search_path: str) -> list[str]:
    """Return the argument list of step `number`. The task's folder must be the current one."""
    step: Step = plan["steps"][number]
    text = step["words"][0]
    match step["kind"]:
        case "command" | "container":
            return step["words"]
        case "shell":
            shell = "bash" if shutil.which("bash", path=search_path) else "/bin/sh"
            return [shell, "-c", text]
        case "script":
            return interpreted(_script_path(plan, number))
        case _:  # script_path
            return interpreted(os.path.abspath(text))


def _script_path(plan: Plan, number: int) -> str:
    return f"{plan['logs']}/runnable-{number}"


def write_files(plan: Plan, number: int) -> None:
    """Write the step's script, if it is given as text, and the plan's files. All lie in the home."""
    step = plan["steps"][number]
    if step["kind"] == "script":
        _write_once(_script_path(plan, number), step["words"][0])
    for path, text in plan.get("files", {}).items():
        _write_once(path, text)
        os.chmod(path, 0o644)  # a container may run as any user


def _write_once(path: str, text: str) -> None:
    """Write the file, unless an earlier attempt has written all of it."""
    content = os.fsencode(text)
    if not os.path.exists(path) or os.path.getsize(path) != len(content):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)


def interpreted(path: str) -> list[str]:
    """Return the argument list that runs a script.

    We follow the `#!` line ourselves, so that a script needs no execute bit, nor a mount that allows one.
    """
    try:
        with open(path, "rb") as file:
            first = file.readline(4096)
    except OSError as error:
        raise CannotExecute(path, error) from None
    if first.startswith(b"#!") and (interpreter := os.fsdecode(first[2:]).strip().split(None, 1)):
        return [*interpreter, path]
    return [path] if os.access(path, os.X_OK) else ["/bin/sh", path]


def find(name: str, search_path: str) -> str:
    """Return the path of the program, as a shell would find it."""
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise CannotExecute(name, FileNotFoundError(errno.ENOENT, name))


def files_loaded_for(program: str) -> list[str]:
    """Return the program, and the interpreter that its first line names."""
    first = _first_line(program)
    interpreter = first[2:].split()[:1] if first.startswith(b"#!") else []
    return [program, *map(os.fsdecode, interpreter)]


def execute(program: str, argv: list[str], environment: dict[str, str]) -> NoReturn:
    """Make this process the program. As in a shell, a text with no `#!` line is run by sh."""
    try:
        try:
            os.execve(program, argv, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["/bin/sh", program, *argv[1:]], environment)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE):
            raise  # the machine's fault, not the program's
        hint = _what_is_too_long(argv, environment) if error.errno == errno.E2BIG else ""
        raise CannotExecute(program, error, hint) from None


def _what_is_too_long(argv: list[str], environment: dict[str, str]) -> str:
    sizes = {f"argument {place}": len(os.fsencode(word)) for place, word in enumerate(argv)}
    sizes |= {
        f"the variable {clip(name, _MAX_NAME_LENGTH)}": len(os.fsencode(f"{name}={value}"))
        for name, value in environment.items()
    }
    longest = max(sizes, key=sizes.__getitem__)
    if sizes[longest] < _MAX_STRING_BYTES:
        return f" (its arguments and variables take {format_size(sum(sizes.values()))} together)"
    return (
        f" ({longest} takes {format_size(sizes[longest])}, and the limit is {format_size(_MAX_STRING_BYTES)})"
    )


def spawn(program: str, argv: list[str], environment: dict[str, str], outputs: tuple[int, ...]) -> int:
    """Start the program at this local path, in a session of its own, and return its pid."""
    redirections = [(os.POSIX_SPAWN_DUP2, pipe, number) for number, pipe in enumerate(outputs, 1)]
    try:
        return os.posix_spawn(
            program, argv, environment, file_actions=redirections, setsid=True, setsigdef=_IGNORED_BY_PYTHON
        )
    except NotImplementedError:
        # A Python that was built for an old libc, as conda's are, has only this slower way to a session.
        import subprocess

        stdout, stderr = outputs
        process = subprocess.Popen(
            argv,
            executable=program,
            env=environment,
            stdout=stdout,
            stderr=stderr,
            close_fds=False,
            start_new_session=True,
        )
        process.returncode = 0  # or it would reap the process, and take its exit status from us
        return process.pid
