"""This module puts exits, amounts and times into the words that every engine uses."""

import re
import signal
from datetime import UTC, datetime
from typing import overload

from batch_backend.model.quotas import short_name
from batch_backend.model.states import TIME_LIMIT_EXIT, Outcome
from batch_backend.model.times import reader_zone
from batch_backend.model.units import format_amount

_LATEST_TIME = 2.5e11
"""Later times are cut to this one, since a `datetime` ends with the year 9999."""
_FAILURE_NOTES = {TIME_LIMIT_EXIT: "time limit", 127: "no such command", 126: "cannot execute"}
_SIGNAL_MEANINGS = {
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "aborted",
    "SIGBUS": "bus error",
    "SIGFPE": "arithmetic error",
    "SIGILL": "illegal instruction",
    "SIGPIPE": "broken pipe",
    "SIGXCPU": "CPU time limit",
    "SIGXFSZ": "file size limit",
}
_WANTED_INPUT = re.compile(
    r"EOF when reading a line|NoSuchElementException: No line found|read(?:line|char)': end of file reached"
    r"|undefined method .chomp' for nil|End of file \(stdin\)|cannot be used non-interactively"
    r"|/dev/tty'?: No such device|could not read (?:Username|Password)|terminal is required"
    r"|(?i:(?:stdin|standard input|input device)'?:? (?:is not a (?:tty|terminal)|inappropriate ioctl))"
)
"""This matches what programs say when they ask a question and there is nobody to answer."""


def _signal_name(code: int, signal_number: int | None) -> str | None:
    """Return the name of the signal that ended a process, if one did."""
    if not signal_number and 128 < code < 160:  # a shell reports a child's signal as 128 + n
        signal_number = code - 128
    if not signal_number:
        return None
    try:
        return signal.Signals(signal_number).name
    except ValueError:
        return f"signal {signal_number}"


def exit_words(outcome: Outcome, code: int | None, signal_number: int | None) -> str:
    """Return how an attempt ended, such as `exit 1` or `exit 139 (SIGSEGV, segmentation fault)`."""
    if outcome == Outcome.CANCELLED:
        return "stopped"
    if code is None:
        return "not started" if outcome == Outcome.HELD else outcome.lower()
    if code == TIME_LIMIT_EXIT:
        return f"exit {code} (time limit)"
    name = _signal_name(code, signal_number)
    if name in _SIGNAL_MEANINGS:
        return f"exit {code} ({name}, {_SIGNAL_MEANINGS[name]})"
    return f"exit {code} ({name})" if name else f"exit {code}"


def exit_note(outcome: Outcome, code: int | None, signal_number: int | None) -> str:
    """Return how an attempt ended, briefly enough for a table cell: `exit 1` or `SIGSEGV`."""
    if outcome == Outcome.CANCELLED or code is None:
        return exit_words(outcome, code, signal_number)
    if code == TIME_LIMIT_EXIT or (outcome == Outcome.FAILED and code in _FAILURE_NOTES):
        return _FAILURE_NOTES[code]
    return _signal_name(code, signal_number) or f"exit {code}"


def with_error_line(words: str, line: str | None) -> str:
    """Append an error line, if there is one, without its full stop. Explain one that asks for input."""
    if not line:
        return words
    hint = " (it asked for input, but tasks have no stdin to type into)" if _WANTED_INPUT.search(line) else ""
    return f"{words}: {line.rstrip('.')}{hint}"


def failure_words(
    outcome: Outcome,
    code: int | None,
    signal_number: int | None,
    line: str | None,
) -> str:
    """Return how an attempt ended and why, once its log has been searched and has given this `line`.

    An exit that nothing explains is `exit 3, no error printed`.
    """
    words = exit_words(outcome, code, signal_number)
    if line or outcome != Outcome.FAILED or not code:
        return with_error_line(words, line)
    if code == TIME_LIMIT_EXIT or _signal_name(code, signal_number):
        return words
    return f"{words}, no error printed"


def and_the_rest(why_text: str) -> str:
    """Return the sentence that follows a job's failures, and says why its other tasks wait."""
    return f" The rest: {why_text[0].lower()}{why_text[1:]}"


def short_amount(name: str, amount: float) -> str:
    """Return an amount of a quota, briefly enough for a table cell."""
    return f"{format_amount(name, amount)} {short_name(name)}"


def clock_words(seconds: float, now: float) -> str:
    """Return a time on the reader's clock: with seconds if it is near, and with its date if it is far."""
    distance = abs(seconds - now)
    if distance < 120:
        style = "%H:%M:%S"
    elif distance < 20 * 3600:
        style = "%H:%M"
    else:
        style = "%Y-%m-%d %H:%M"
    return to_datetime(seconds).astimezone(reader_zone.get()).strftime(style)


def join_names(names: list[str], limit: int = 3) -> str:
    """Return `a, b and c`. A list that is longer than `limit` by two or more ends in `and 5 more`."""
    if len(names) > limit + 1:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


@overload
def to_datetime(seconds: float) -> datetime: ...
@overload
def to_datetime(seconds: float | None) -> datetime | None: ...
def to_datetime(seconds: float | None) -> datetime | None:
    """Return seconds since the epoch as a time in UTC."""
    return None if seconds is None else datetime.fromtimestamp(min(seconds, _LATEST_TIME), UTC)
