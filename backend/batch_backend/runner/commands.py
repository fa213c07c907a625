"""This module turns a step into an argument list, and spawns it."""

import errno
import os
import re
import shutil
import signal
from contextlib import suppress

from batch_backend.runner.protocol import Plan, Step

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class CannotExecute(Exception):
    """The program is missing or unfit to run. Like a shell, we call that exit 127 or 126."""

    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        self.exit_code = 127 if missing else 126
        if not missing:
            super().__init__(f"cannot execute {program}: {error.strerror}")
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
            path = f"{plan['logs']}/runnable-{number}"
            write_once(path, text)
            return _interpreted(path)
        case _:  # script_path
            return _interpreted(os.path.abspath(text))


def write_once(path: str, text: str) -> None:
    """Write the file, unless an earlier attempt has written all of it."""
    content = os.fsencode(text)
    if not os.path.exists(path) or os.path.getsize(path) != len(content):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)


def _interpreted(path: str) -> list[str]:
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


def spawn(argv: list[str], environment: dict[str, str], outputs: tuple[int, ...]) -> int:
    """Start `argv` in the current folder and in a session of its own, and return its pid."""
    program = argv[0]
    try:
        if "/" not in program:
            program = _find(program, environment.get("PATH", os.defpath))
        try:
            return _spawn(program, argv, environment, outputs)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return _spawn("/bin/sh", ["/bin/sh", program, *argv[1:]], environment, outputs)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE):
            raise  # the machine's fault, not the program's
        raise CannotExecute(program, error) from None


def _find(name: str, search_path: str) -> str:
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise FileNotFoundError(errno.ENOENT, name)


def _spawn(program: str, argv: list[str], environment: dict[str, str], outputs: tuple[int, ...]) -> int:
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
