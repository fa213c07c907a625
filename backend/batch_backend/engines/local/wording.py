"""Facts about attempts, holds and shortages, in words."""

import signal
import time
from contextlib import suppress

from batch_backend.model.quotas import short_name
from batch_backend.model.states import TIME_LIMIT_EXIT, Outcome
from batch_backend.model.units import MIB, format_amount, format_duration, format_number, format_size, plural
from batch_backend.scheduler.entities import AttemptResult, Hold, Job, Shortage, Task
from batch_backend.scheduler.messages import QuotaShortfall
from batch_backend.scheduler.outcomes import MAX_LOST_IN_A_ROW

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


def attempt_summary(result: AttemptResult) -> str:
    words = exit_words(result.outcome, result.exit_code, result.signal)
    if result.seconds is not None and result.outcome != Outcome.HELD:
        words += f" after {format_duration(result.seconds)}"
    return with_line(words, result.detail)


def hold_words(job: Job, task: Task, hold: Hold, ref: str) -> tuple[str, str]:
    """The sentence and the note."""
    release = f"`batch-tui release {ref}`"
    if hold.kind == "cannot-start":
        return f"{hold.detail}. Fix that, then {release}", "cannot start"
    if hold.kind == "no-output":
        return f"{hold.detail}. {release} runs it again", "output missing"
    if hold.kind == "lost-too-often":
        died = f"its runner died in {MAX_LOST_IN_A_ROW} attempts in a row (see daemon.log in the home)"
        return f"{died}. {release} runs it again", "keeps being lost"
    lost = ", and the last run was lost with its runner" if task.lost_in_a_row else ""
    launched = f"it was launched {plural(task.launches, 'time')}, its launch limit is {job.spec.max_launches}"
    return f"{launched}{lost}. If it is safe to run once more, {release}", "launch limit"


def shortage_words(shortage: Shortage) -> tuple[str, str]:
    """The sentence and the note."""
    resource, wanted, available = shortage
    if resource == "memory":
        sizes = format_size(wanted * MIB), format_size(max(0, available) * MIB)
        return "wants {} of memory and {} is available".format(*sizes), "out of memory"
    if resource == "disk":
        return f"wants {wanted:g} GB of disk and {available:.0f} GB is free", "out of disk"
    if resource == "gpu":
        return f"wants {format_number(wanted)} GPU and {format_number(available)} is free", "no gpu"
    room = f"the limit on open files (ulimit -Hn) leaves room for {available:g}"
    return f"wants to start {plural(int(wanted), 'task')} and {room}", "too many open files"


def refusal_words(shortfall: QuotaShortfall) -> str:
    name, wanted = shortfall.quota, format_number(shortfall.wanted)
    return (
        f"wants {wanted} {name} at once, but the limit is {format_number(shortfall.limit)}. "
        f"Raise it with `batch-tui quota set {name} {wanted}`, or shrink the job with --fit"
    )


def short_amount(name: str, amount: float) -> str:
    return f"{format_amount(name, amount)} {short_name(name)}"


def clock_words(seconds: float, now: float) -> str:
    far = abs(seconds - now)
    style = "%H:%M:%S" if far < 120 else "%H:%M" if far < 20 * 3600 else "%Y-%m-%d %H:%M"
    return time.strftime(style, time.localtime(seconds))


def join_names(items: list[str], most: int = 3) -> str:
    shown = items if len(items) <= most + 1 else [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
