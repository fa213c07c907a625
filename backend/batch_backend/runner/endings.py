"""This module describes the ways in which an attempt can end."""

import signal
from typing import NamedTuple

from batch_backend.model.cause_codes import CauseCode
from batch_backend.model.states import TIME_LIMIT_EXIT
from batch_backend.model.units import MIB, format_duration, format_size
from batch_backend.runner.protocol import OutcomeName

KILLED_EXIT = 128 + signal.SIGKILL


class Ending(NamedTuple):
    """This is how an attempt ends, without the figures of what it used."""

    outcome: OutcomeName
    exit_code: int | None = None
    signal: int | None = None
    detail: str | None = None
    code: CauseCode | None = None

    @property
    def is_own_failure(self) -> bool:
        """Return whether the task failed by itself, and was not stopped by a person, a limit or a guard."""
        return self.outcome == "FAILED" and self.exit_code != TIME_LIMIT_EXIT and not self.code


def exited(outcome: OutcomeName, status: int) -> Ending:
    """Return the ending of a process. As in a shell, a signal gives the exit code 128 + its number."""
    if status >= 0:
        return Ending(outcome, exit_code=status)
    return Ending(outcome, exit_code=128 - status, signal=-status)


def timed_out(limit: float, step_label: str | None = None) -> Ending:
    """Return the ending of an attempt, or of one of its steps, that ran out of time."""
    detail = f"ran over its time limit of {format_duration(limit)}"
    return Ending("FAILED", TIME_LIMIT_EXIT, detail=f"{step_label} {detail}" if step_label else detail)


def out_of_memory(used_mib: float, limit_mib: float) -> Ending:
    used = format_size(used_mib * MIB)
    detail = f"out of memory: it used {used}, over its limit of {format_size(limit_mib * MIB)}"
    return exited("FAILED", -signal.SIGKILL)._replace(detail=detail, code="out-of-memory")


def stalled(seconds: float) -> Ending:
    detail = f"stalled: it used no CPU and printed nothing for {format_duration(seconds)}"
    return exited("FAILED", -signal.SIGTERM)._replace(detail=detail, code="stalled")
