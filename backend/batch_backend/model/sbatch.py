"""This module reads the options of sbatch and srun, and expands their file name patterns.

The runner imports it, so it uses only the standard library.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

FLAGS = frozenset(
    """contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe
    parsable propagate quiet reboot requeue spread-job test-only use-min-nodes verbose wait""".split()  # noqa: SIM905
)
"""These options of sbatch never take the next word as their value."""
_SHORT = {
    "a": "array",
    "A": "account",
    "b": "begin",
    "c": "cpus-per-task",
    "C": "constraint",
    "d": "dependency",
    "D": "chdir",
    "e": "error",
    "G": "gpus",
    "H": "hold",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "M": "clusters",
    "n": "ntasks",
    "N": "nodes",
    "o": "output",
    "O": "overcommit",
    "p": "partition",
    "q": "qos",
    "Q": "quiet",
    "s": "oversubscribe",
    "t": "time",
    "v": "verbose",
    "w": "nodelist",
    "W": "wait",
    "x": "exclude",
}
ARRAY_PARAMETER = "index"
"""On the local engine, an array's index is the task's parameter of this name."""
NO_ARRAY_INDEX = "4294967294"
"""Slurm writes this for the index of a job that is no array."""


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


def parse(words: Sequence[str], flags: Collection[str] = FLAGS) -> SbatchCommand:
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
        if name and not has_value and name not in flags and rest:
            value = rest.pop(0)
            written.append(value)
        options.append(Option(name, value, written))
        if name == "wrap":
            return SbatchCommand(options, [])
    return SbatchCommand(options, rest)


class Directive(NamedTuple):
    """A `Directive` is one #SBATCH line of a script."""

    line: int
    text: str
    is_late: bool
    """It comes after the first command, so sbatch ignores it."""

    def read(self) -> SbatchCommand:
        """Return its options. Raise `ValueError` if a quote is not closed."""
        return parse(shlex.split(self.text, comments=True))


def directive_lines(script: str) -> Iterator[Directive]:
    is_late = False
    for number, line in enumerate(script.split("\n"), 1):
        if line.startswith("#SBATCH"):
            yield Directive(line=number, text=line.removeprefix("#SBATCH"), is_late=is_late)
        elif not re.match(r"\s*(#|$)", line):
            is_late = True


def directives(script: str) -> SbatchCommand:
    """Return the options in a script's #SBATCH lines. Like sbatch, it stops at the first command."""
    options = []
    for directive in directive_lines(script):
        if directive.is_late:
            break
        with suppress(ValueError):
            options += directive.read().options
    return SbatchCommand(options, [])


class PatternValues(NamedTuple):
    """`PatternValues` are what a file name pattern can refer to."""

    job: str
    array_job: str
    array_index: str
    restarts: str
    host: str
    user: str
    name: str


def expand_pattern(pattern: str, values: PatternValues) -> str:
    """Return the path for a file name pattern. A backslash anywhere in it turns expansion off."""
    numbers = {
        "A": values.array_job,
        "a": values.array_index,
        "j": values.job,
        "J": values.job,
        "n": "0",
        "t": "0",
    }
    numbers |= {"b": values.array_index[-1:], "r": values.restarts}
    words: Mapping[str, str] = {"N": values.host, "u": values.user, "x": values.name, "s": "batch", "%": "%"}

    def expand(found: re.Match[str]) -> str:
        width, letter = found.groups()
        if letter in numbers:
            return numbers[letter].zfill(min(10, int(width or 0)))
        return words.get(letter, found[0])

    return pattern.replace("\\", "") if "\\" in pattern else re.sub(r"%(\d{0,3})(.)", expand, pattern)
