"""This module flags the running tasks that may need a person's attention, alike for every engine."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from batch_backend.engines.common.task_table import slow_note
from batch_backend.model.states import Flag
from batch_backend.model.units import MIB, format_duration, format_size, plural

SILENT_AFTER = 60.0
_BUSY_PERCENT = 5.0
_BY_URGENCY = (Flag.BLOCKED, Flag.OVER_MEMORY, Flag.SLOW, Flag.SILENT)


class Vitals(NamedTuple):
    """`Vitals` are the facts about a running task by which it is flagged. Those not known are left out."""

    seconds: float
    successes: int = 0
    """This many of its siblings have succeeded, in `mean_seconds` on average."""
    mean_seconds: float | None = None
    silent_seconds: float = 0
    cpu_percent: float | None = None
    peak_memory_mib: float = 0
    asked_memory_mib: float = 0
    blocked_on: str | None = None
    """This is what it waits for, such as a mount that hangs. That explains it, so it gets no other flag."""

    @property
    def flags(self) -> list[Flag]:
        """Return the task's flags, the most urgent first."""
        if self.blocked_on:
            return [Flag.BLOCKED]
        flags = []
        if 0 < self.asked_memory_mib < self.peak_memory_mib:
            flags.append(Flag.OVER_MEMORY)
        if slow_note(self.seconds, self.successes, self.mean_seconds):
            flags.append(Flag.SLOW)
        if self.silent_seconds >= SILENT_AFTER:
            flags.append(Flag.SILENT)
        return flags

    def note(self, flag: Flag) -> str:
        """Return a few words on one of its flags, for a table cell."""
        if flag == Flag.BLOCKED:
            return "blocked"
        if flag == Flag.OVER_MEMORY:
            return f"over memory: {_size(self.peak_memory_mib)} of {_size(self.asked_memory_mib)}"
        if flag == Flag.SLOW:
            return slow_note(self.seconds, self.successes, self.mean_seconds) or ""
        return f"silent for {format_duration(self.silent_seconds // 60 * 60)}"

    def predicate(self, flag: Flag) -> str:
        """Return what the flag says about the task, in words that follow "it is"."""
        if flag == Flag.BLOCKED:
            return f"blocked, waiting for {self.blocked_on}"
        if flag == Flag.OVER_MEMORY:
            used = _size(self.peak_memory_mib)
            return f"over its memory: it has used {used}, and asked for {_size(self.asked_memory_mib)}"
        if flag == Flag.SLOW:
            usual = format_duration(self.mean_seconds or 0)
            return f"slow: it has run {format_duration(self.seconds)}, and others took {usual}"
        if self.cpu_percent is None:
            return f"{self.note(flag)}. It may be buffering its output, or waiting for something"
        if self.cpu_percent < _BUSY_PERCENT:
            return f"{self.note(flag)}. It uses next to no CPU, so it may be waiting for something"
        return f"{self.note(flag)}. It is busy, at {self.cpu_percent:.0f}% CPU"

    @property
    def why(self) -> str | None:
        """Return the task's why line, if it has a flag."""
        if self.blocked_on:
            return f"Blocked, waiting for {self.blocked_on}."
        predicates = [self.predicate(flag) for flag in self.flags]
        return f"Running, but {'. It is also '.join(predicates)}." if predicates else None


class JobFlags(NamedTuple):
    """`JobFlags` sum up the flagged tasks of a job. With none, the words are empty."""

    counts: dict[Flag, int]
    text: str
    """This has whole sentences for a why line, and names the worst task with each flag."""
    note: str


def _size(mib: float) -> str:
    return format_size(mib * MIB)


def _severity(flag: Flag, vitals: Vitals) -> float:
    if flag == Flag.OVER_MEMORY:
        return vitals.peak_memory_mib
    return vitals.silent_seconds if flag == Flag.SILENT else vitals.seconds


def sum_up(job: str, task_count: int, running: Mapping[int, Vitals]) -> JobFlags:
    """Return the flags of a job, from the vitals of its running tasks by index."""
    flags = {index: vitals.flags for index, vitals in running.items()}
    counts = Counter(flag for its_flags in flags.values() for flag in its_flags)
    if counts and task_count == 1:
        (vitals,) = running.values()
        return JobFlags(dict(counts), vitals.why or "", " · ".join(map(vitals.note, vitals.flags)))
    sentences = []
    notes = []
    last_subject = None
    for flag in filter(counts.get, _BY_URGENCY):
        flagged = [index for index in running if flag in flags[index]]
        _, worst = max((_severity(flag, running[index]), index) for index in flagged)
        others = f", like {plural(len(flagged) - 1, 'other')}," if len(flagged) > 1 else ""
        subject = f"Task {job}.{worst}{others} is"
        is_the_same = subject == last_subject and not others
        sentences.append(f"{'It is also' if is_the_same else subject} {running[worst].predicate(flag)}.")
        last_subject = subject
        notes.append(_count_words(flag, len(flagged)))
    return JobFlags(dict(counts), " ".join(sentences), " · ".join(notes))


def _count_words(flag: Flag, count: int) -> str:
    if flag == Flag.SLOW:
        return plural(count, "straggler")
    return f"{count:,} {flag.lower().replace('_', ' ')}"
