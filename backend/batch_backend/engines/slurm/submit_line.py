"""This module recovers a job's options, script and arguments from the command that submitted it.

The accounts keep that command with its words joined by spaces, and with no quotes. It is never given to a
shell. Where a value had a space, no script is found where one should be, and so nothing is recovered.
"""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_FLAGS = frozenset(
    [
        "contiguous",
        "exclusive",
        "get-user-env",
        "hold",
        "ignore-pbs",
        "nice",
        "no-kill",
        "no-requeue",
        "overcommit",
        "oversubscribe",
        "parsable",
        "propagate",
        "quiet",
        "reboot",
        "requeue",
        "spread-job",
        "test-only",
        "use-min-nodes",
        "verbose",
        "wait",
    ]
)
"""These options of sbatch never take the next word as their value."""
_SHORT = {
    "a": "array",
    "b": "begin",
    "c": "cpus-per-task",
    "d": "dependency",
    "D": "chdir",
    "e": "error",
    "H": "hold",
    "k": "no-kill",
    "M": "clusters",
    "o": "output",
    "O": "overcommit",
    "Q": "quiet",
    "s": "oversubscribe",
    "t": "time",
    "v": "verbose",
    "W": "wait",
}
"""These are the short options that are flags, or that we look for."""
_MAX_SCRIPT_BYTES = 2**20


class Option(NamedTuple):
    """An `Option` is one option of sbatch."""

    name: str
    """This is its long name, or else its letter."""
    value: str
    words: list[str]
    """These are the words in which it was written."""


class SbatchCommand(NamedTuple):
    """An `SbatchCommand` is what follows the word `sbatch`."""

    options: list[Option]
    rest: list[str]
    """These are the script and its arguments."""

    def value(self, name: str) -> str | None:
        """Return the last value of the option, if it is given."""
        return next((option.value for option in reversed(self.options) if option.name == name), None)


def parse(words: Sequence[str]) -> SbatchCommand:
    """Sort sbatch's arguments. `--wrap` ends the options, as all that follows may be its value."""
    options = []
    rest = list(words)
    while rest and len(rest[0]) > 1 and rest[0].startswith("-"):
        written = [rest.pop(0)]
        if written[0].startswith("--"):
            name, has_value, value = written[0][2:].partition("=")
        else:
            name = _SHORT.get(written[0][1], written[0][1])
            value = has_value = written[0][2:]
        if name and not has_value and name not in _FLAGS and rest:
            value = rest.pop(0)
            written.append(value)
        options.append(Option(name, value, written))
        if name == "wrap":
            return SbatchCommand(options, [])
    return SbatchCommand(options, rest)


def directives(script: str) -> SbatchCommand:
    """Return the options in a script's #SBATCH lines. Like sbatch, it stops at the first command."""
    options = []
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            with suppress(ValueError):
                options += parse(shlex.split(line.removeprefix("#SBATCH"), comments=True)).options
        elif not re.match(r"\s*(#|$)", line):
            break
    return SbatchCommand(options, [])


def recover(submit_line: str, folder: str) -> SbatchCommand | None:
    """Return the command, with the path of its script made absolute. It is None if sbatch was not used.

    `rest` is empty if the job had no script, or if that is not found in `folder`.
    """
    program, *words = submit_line.split(" ")
    if os.path.basename(program) != "sbatch":
        return None
    command = parse(words)
    script = os.path.join(folder, command.rest[0]) if command.rest else ""
    return command._replace(rest=[script, *command.rest[1:]] if os.path.isfile(script) else [])


def with_directives(command: SbatchCommand) -> SbatchCommand:
    """Return the command with the options of its script, as that now is, before its own."""
    with suppress(OSError, IndexError), open(command.rest[0], errors="replace") as file:
        return command._replace(options=directives(file.read(_MAX_SCRIPT_BYTES)).options + command.options)
    return command
