"""This module splits HTCondor's files into lines that know their place, and fetches what they include."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count, repeat
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from batch_backend.formats.document import quoted, read_file, refusal, too_large
from batch_backend.formats.htcondor.words import Fault, split_quoted
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_FILE_BYTES, MAX_NESTING

COMMAND_TIMEOUT = 60


class MissingFile(BadInput):
    """`MissingFile` says that a file is missing. An earlier node of a DAG may yet write it."""


class CommandNotRun(Exception):
    """`CommandNotRun` says that the file asks for a command's output, and that no command may be run."""


class SourceLine(NamedTuple):
    """A `SourceLine` is a line of a file, without the white space at its ends."""

    file: str
    number: int
    text: str

    def place(self) -> "SourceLine":
        """Return the line without its text, which takes less to keep for a message."""
        return _new_line((self.file, self.number, ""))

    def refusal(self, message: object) -> BadInput:
        """Return the error to raise for a fault on this line."""
        return refusal(self.file, str(message), self.number)

    def message_at(self, message: object) -> str:
        """Return the message with this line's file and number in front."""
        return str(self.refusal(message))


_new_line: Callable[[tuple[str, int, str]], SourceLine] = partial(tuple.__new__, SourceLine)
"""This runs no Python code, which counts in a file of 400,000 lines."""


def as_text(data: bytes, source: str) -> str:
    """Decode a file and normalise its line ends.

    To HTCondor a file is bytes, so those that are not UTF-8 are passed on as they are.
    """
    if len(data) > MAX_FILE_BYTES:
        raise too_large(source)
    text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "surrogateescape"))
    if (nul := text.find("\0")) >= 0:
        message = "holds a NUL byte, as UTF-16 text does; save the file as UTF-8"
        raise refusal(source, message, text.count("\n", 0, nul) + 1)
    return text


def lines_of(text: str, file: str, first: int = 1) -> Iterator[SourceLine]:
    """Return the lines of the text, numbered from `first`."""
    texts = map(str.strip, map(itemgetter(0), re.finditer(r".*\n|.+", text)))
    return map(_new_line, zip(repeat(file), count(first), texts, strict=False))


def statements(lines: Iterator[SourceLine]) -> Iterator[SourceLine]:
    """Drop comments and blank lines, and join continued ones. It never reads ahead of what it yields."""
    for line in lines:
        text = line.text
        if not text or text[0] == "#":
            continue
        if text[-1] != "\\":
            yield line
            continue
        parts = [text]
        while parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1]
            parts.append(
                next((following.text for following in lines if not following.text.startswith("#")), "")
            )
        if text := "".join(parts).strip():
            yield line._replace(text=text)


class Sources:
    """`Sources` fetches the files and command output that a file refers to, within the limits."""

    def __init__(self, environment: Mapping[str, str], *, run_commands: bool = True) -> None:
        self.environment = environment
        self._run_commands = run_commands
        self._size = 0

    def charge(self, size: int, line: SourceLine) -> None:
        """Count so many characters against the limit on a file's size, and refuse a file past it."""
        self._size += size
        if self._size > MAX_FILE_BYTES:
            raise too_large(line.file, ", with what it includes and expands to", line.number)

    def file(self, name: str, folder: str, line: SourceLine, depth: int = 0) -> str:
        """Return the text of a file that `line` names. `depth` is how many includes led to that line."""
        if depth >= MAX_NESTING:
            raise line.refusal(
                f"files include each other deeper than the limit of {MAX_NESTING}; does one include itself?"
            )
        path = os.path.join(folder, name)
        if not os.path.isfile(path):
            raise MissingFile(line.message_at(f"there is no file {quoted(name)} in {folder}"))
        text = as_text(read_file(Path(path)), name)
        self.charge(len(text) + 100, line)  # an empty file costs time too
        return text

    def output(self, command: str, folder: str, line: SourceLine) -> str:
        """Run a command that `line` names, and return what it printed."""
        if not self._run_commands:
            raise CommandNotRun
        try:
            arguments = split_quoted(command, "'\"") or [""]
            with tempfile.TemporaryFile() as printed:
                status = _run(arguments, folder, self.environment, printed.fileno())
                printed.seek(0)
                text = as_text(printed.read(MAX_FILE_BYTES + 1), f"the output of {quoted(command)}")
        except (OSError, Fault) as error:
            raise line.refusal(f"cannot run {quoted(command)}: {error}") from None
        if status:
            raise line.refusal(f"{quoted(command)} exited with {status}")
        self.charge(len(text) + MAX_FILE_BYTES // 1000, line)
        return text


def _run(arguments: list[str], folder: str, environment: Mapping[str, str], output: int) -> int:
    """Run a command with its output going to the descriptor `output`, and return its exit status."""
    process = subprocess.Popen(
        arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, process_group=0
    )
    try:
        for _ in range(COMMAND_TIMEOUT * 20):
            try:
                return process.wait(0.05)
            except subprocess.TimeoutExpired:
                if os.fstat(output).st_size > MAX_FILE_BYTES:
                    return 0  # the caller refuses it by its size
        raise Fault(f"it was still running after {COMMAND_TIMEOUT}s")
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
