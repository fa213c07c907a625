"""This module puts the scheduler's facts about attempts, holds and shortages into words."""

import re
from typing import NamedTuple

from batch_backend.engines.common.wording import (
    exit_note,
    exit_words,
    failure_words,
    with_error_line,
)
from batch_backend.model.cause_codes import CauseCode
from batch_backend.model.states import TIME_LIMIT_EXIT, Outcome, Reason
from batch_backend.model.units import MIB, format_duration, format_number, format_size, plural
from batch_backend.scheduler.entities import AttemptResult, Hold, Job, Shortage, Task
from batch_backend.scheduler.messages import QuotaShortfall
from batch_backend.scheduler.outcomes import MAX_LOST_IN_A_ROW

_STOPPED_FOR: dict[CauseCode | None, Reason] = {
    "out-of-memory": Reason.OUT_OF_MEMORY,
    "stalled": Reason.STALLED,
}
_NOTES: dict[CauseCode | None, str] = {
    "out-of-memory": "out of memory",
    "stalled": "stalled",
    "fail-on": "matched --fail-on",
    "not-created": "output missing",
}
_STRAY_RETURN = re.compile(r"\\r['’]: (?:No such file|command not found)")
"""This matches how env and bash complain of a word that ends in a carriage return."""


class Words(NamedTuple):
    """`Words` say one thing at two lengths: `text` for a sentence, and `note` for a table cell."""

    text: str
    note: str


def ending_words(result: AttemptResult) -> str:
    """Return how an attempt ended, without what its `detail` says anyway."""
    if result.code == "fail-on":
        return "a match of --fail-on"
    if result.detail and (result.code in _STOPPED_FOR or result.exit_code == TIME_LIMIT_EXIT):
        return f"exit {result.exit_code}"
    return exit_words(result.outcome, result.exit_code, result.signal)


def _ending_and_cause(result: AttemptResult, line: str | None) -> str:
    """Return how an attempt ended and why. `line` is what best says why, from its output or its detail."""
    if line:
        hint = " (a script has Windows line ends; dos2unix mends that)" if _STRAY_RETURN.search(line) else ""
        return with_error_line(ending_words(result), line) + hint
    return failure_words(result.outcome, result.exit_code, result.signal, None)


def ending_and_cause(result: AttemptResult, line: str | None) -> str:
    """Return how an attempt ended and why, as the end of a sentence."""
    words = _ending_and_cause(result, line)
    return words if words.endswith(("?", "!")) else f"{words}."


def ending_note(result: AttemptResult) -> str:
    """Return how an attempt ended, briefly enough for a table cell."""
    return _NOTES.get(result.code) or exit_note(result.outcome, result.exit_code, result.signal)


def failure_reason(code: CauseCode | None) -> Reason:
    """Return the reason that is given for a failure with this code."""
    return _STOPPED_FOR.get(code, Reason.FAILED)


def attempt_summary(result: AttemptResult) -> str:
    """Return how an attempt ended, such as `exit 1 after 3s`."""
    words = ending_words(result)
    if result.seconds is not None and result.outcome != Outcome.HELD:
        words += f" after {format_duration(result.seconds)}"
    return with_error_line(words, result.detail)


def hold_words(job: Job, task: Task, hold: Hold, ref: str) -> Words:
    """Return why a task is held, and how to release it as `ref`."""
    release = f"`batch-tui release {ref}`"
    if hold.kind == "cannot-start":
        return Words(f"{hold.detail}. Fix that, then {release}", "cannot start")
    if hold.kind == "no-output":
        return Words(f"{hold.detail}. {release} runs it again", "output missing")
    if hold.kind == "lost-too-often":
        died = (
            f"its runner died in {MAX_LOST_IN_A_ROW} attempts in a row (see daemon.log in the state folder)"
        )
        return Words(f"{died}. {release} runs it again", "keeps being lost")
    lost = ", and the last run was lost with its runner" if task.lost_in_a_row else ""
    launched = f"it was launched {plural(task.launches, 'time')}, its launch limit is {job.spec.max_launches}"
    return Words(f"{launched}{lost}. If it is safe to run once more, {release}", "launch limit")


def shortage_words(shortage: Shortage) -> Words:
    """Return what the machine lacks, in words that follow "it"."""
    resource, wanted, available = shortage
    if resource == "memory":
        free = format_size(max(0, available) * MIB)
        return Words(f"wants {format_size(wanted * MIB)} of memory and {free} is available", "out of memory")
    if resource == "disk":
        return Words(f"wants {wanted:g} GB of disk and {available:.0f} GB is free", "out of disk")
    if resource == "silent-disk":
        return Words(f"wants {wanted:g} GB of disk and its folder does not answer", "folder hangs")
    if resource == "gpu":
        return Words(f"wants {format_number(wanted)} GPU and {format_number(available)} is free", "no gpu")
    room = f"the limit on open files (ulimit -Hn) leaves room for {available:g}"
    return Words(f"wants to start {plural(int(wanted), 'task')} and {room}", "too many open files")


def refusal_words(shortfall: QuotaShortfall, other_way: str | None = "shrink the job with --fit") -> str:
    """Return why a job can never fit, and the ways out, in words that follow "it"."""
    name = shortfall.quota
    wanted = format_number(shortfall.wanted)
    return (
        f"wants {wanted} {name} at once, but the limit is {format_number(shortfall.limit)}. "
        f"Raise it with `batch-tui quota set {name} {wanted}`"
    ) + (f", or {other_way}" if other_way else "")
