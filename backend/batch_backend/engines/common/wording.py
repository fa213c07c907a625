"""This module puts exits, amounts and times into the words that every engine uses."""

import signal
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import overload

from batch_backend.model.quotas import short_name
from batch_backend.model.states import TIME_LIMIT_EXIT, Outcome
from batch_backend.model.units import format_amount

_LATEST_TIME = 2.5e11
_SIGNAL_MEANINGS = {
    "SIGKILL": "often out of memory",
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "aborted",
    "SIGBUS": "bus error",
    "SIGFPE": "arithmetic error",
    "SIGILL": "illegal instruction",
    "SIGPIPE": "broken pipe",
    "SIGXCPU": "CPU time limit",
    "SIGXFSZ": "file size limit",
}


def _signal_words(number: int) -> str:
    with suppress(ValueError):
        name = signal.Signals(number).name
        return f"{name}, {_SIGNAL_MEANINGS[name]}" if name in _SIGNAL_MEANINGS else name
    return f"signal {number}"


def exit_words(outcome: Outcome, code: int | None, number: int | None) -> str:
    """`exit 1`, or `exit 139 (SIGSEGV, segmentation fault)`."""
    if outcome == Outcome.CANCELLED or code is None:
        return {Outcome.CANCELLED: "stopped", Outcome.HELD: "not started"}.get(outcome, outcome.lower())
    if code == TIME_LIMIT_EXIT:
        return f"exit {code} (time limit)"
    if number or 128 < code < 160:  # a shell reports a child's signal as 128 + n
        return f"exit {code} ({_signal_words(number or code - 128)})"
    return f"exit {code}"


def exit_note(outcome: Outcome, code: int | None, number: int | None) -> str:
    """The same for a table cell."""
    short = {TIME_LIMIT_EXIT: "time limit", 127: "no such command", 126: "cannot execute"}
    if outcome == Outcome.FAILED and code in short:
        return short[code]
    words = exit_words(outcome, code, number)
    return words.partition("(")[2].rstrip(")").partition(",")[0] or words


def with_line(words: str, line: str | None) -> str:
    return f"{words}: {line.rstrip('.')}" if line else words


def short_amount(name: str, amount: float) -> str:
    return f"{format_amount(name, amount)} {short_name(name)}"


def clock_words(seconds: float, now: float) -> str:
    far = abs(seconds - now)
    style = "%H:%M:%S" if far < 120 else "%H:%M" if far < 20 * 3600 else "%Y-%m-%d %H:%M"
    return time.strftime(style, time.localtime(seconds))


def join_names(items: list[str], most: int = 3) -> str:
    shown = items if len(items) <= most + 1 else [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@overload
def to_datetime(seconds: float) -> datetime: ...
@overload
def to_datetime(seconds: float | None) -> datetime | None: ...
def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(min(seconds, _LATEST_TIME), UTC)
