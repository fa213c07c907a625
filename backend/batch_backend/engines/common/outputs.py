"""This module defines what an engine must tell of a job, for its results and its output to be read."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from batch_backend.engines.common.task_table import TaskSource
from batch_backend.model.errors import BadInput
from batch_backend.model.text import clip, one_line


class Run(NamedTuple):
    """A `Run` is the last attempt of a task."""

    task: int
    attempt: int
    stem: str
    """This is the `LogPaths.stem` of its log."""
    live: bool
    """Its log may still grow."""
    exit_code: int | None
    seconds: float | None
    peak_memory_mib: float | None
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None


class JobOutputs(Protocol):
    """A `JobOutputs` is what an engine knows of the attempts of one job."""

    id: str
    key: str
    """This is never used again for another job."""
    tasks: TaskSource
    ran_below: int
    """No task from this index up has had an attempt."""

    def runs(self, tasks: range) -> list[Run]:
        """Return the last attempt of each of these tasks that has had one, by rising index."""

    def stem(self, task: int, attempt: int) -> str:
        """Return the `LogPaths.stem` of an attempt."""

    async def fetch(self, runs: Sequence[Run]) -> list[str]:
        """Bring these logs to this machine, and return warnings about any that did not come."""


def check_pattern(pattern: str, flags: int = 0) -> None:
    """Raise `BadInput` unless the text is a regular expression."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern, flags)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        shown = clip(one_line(pattern), 80)
        raise BadInput(f"'{shown}' is not a regular expression: {one_line(str(error))}") from None
    if "[:" in pattern and (posix := re.search(r"\[\[:[a-z]+:\]", pattern)):
        raise BadInput(f"patterns are Python's, which have no {posix[0][1:]}; write \\d, \\s, \\w or [a-z]")
