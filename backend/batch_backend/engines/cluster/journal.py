"""This module reads the journal that task.sh writes for each task.

A line is `MILLISECONDS SUBMIT_ID KIND WORDS...`, where the kind and its words are one of:

    began ATTEMPT HOST
    ended ATTEMPT OUTCOME [EXIT_CODE [FAULT TEXT]]
    continued
    found
    resumed
    note LEVEL TEXT
    held CAUSE [PATH]
    done STATE

A fault is one of:

    missing PATH               it did not create this output
    match LINE                 this line matches `fail_on`
    memory USED_KIB LIMIT_KIB
    stalled MILLISECONDS

`continued` means that its allocation ended before it did, and that it goes on under this submit id.
`found` means that the task's files existed, so that it made no attempt.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from batch_backend.engines.common.wording import exit_words, to_datetime
from batch_backend.engines.remote.records import event
from batch_backend.model import views
from batch_backend.model.states import Level, Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, format_size

_MAX_RESUME_EVENTS = 20


class Fault(NamedTuple):
    """A `Fault` fails an attempt whatever its exit code."""

    cause: str
    line: str
    reason: Reason = Reason.FAILED


def _fault(kind: str, words: list[str]) -> Fault:
    text = one_line(" ".join(words))
    if kind == "missing":
        return Fault("exit 0", f"it did not create {text}")
    if kind == "memory":
        used, limit = (format_size(int(kib) * 1024) for kib in words)
        return Fault("running out of memory", f"it used {used}, and asked for {limit}", Reason.OUT_OF_MEMORY)
    if kind == "stalled":
        line = f"it used no CPU and printed nothing for {format_duration(int(text) / 1000)}"
        return Fault("a stall", line, Reason.STALLED)
    return Fault("a line that matches --fail-on", text)


@dataclass
class TaskJournal:
    """A `TaskJournal` is what the journal of one task comes to."""

    attempts: list[views.AttemptRow] = field(default_factory=list)
    events: list[views.Event] = field(default_factory=list)
    resumes: int = 0
    verdict: State | None = None
    """How the task ended under the submit id that was asked about, if that is the journal's last line."""
    held: str | None = None
    """Why the task had itself held, on the same condition."""
    held_path: str = ""
    found: bool = False
    """Whether it found that its files existed, since its last attempt."""
    fault: Fault | None = None
    """Why the last attempt failed, if its exit code does not tell."""

    continued_in: str = ""
    """The last submit id under which it went on after it was cut off."""
    submit_id: str = ""
    """That under which its last line was written."""

    def add(self, when: datetime, submit_id: str, kind: str, words: list[str]) -> None:
        """Take in the next line."""
        self.verdict = self.held = None
        if kind in ("began", "held") and submit_id == self.submit_id:
            # It was started again, so it was the cluster that stopped it, and not a person.
            self._lose_last_if(Outcome.CANCELLED)
        self.submit_id = submit_id
        if kind == "began":
            number = int(words[0])
            self.found = False
            self.fault = None
            self._lose_last_if(Outcome.RUNNING)
            self.attempts += map(unrecorded, range(len(self.attempts), number))
            self.attempts.append(
                views.AttemptRow(index=number, outcome=Outcome.RUNNING, start_time=when, summary="running")
            )
            self.events.append(event(when, f"Attempt {number} started on {one_line(words[1])}"))
        elif kind == "ended":
            code = int(words[2]) if len(words) > 2 else None
            last = ended(self.attempts.pop(), Outcome(words[1]), when, code)
            if len(words) > 3:
                self.fault = _fault(words[3], words[4:])
                last.summary += f": {self.fault.line}"
            self.attempts.append(last)
            level = Level.ERROR if last.outcome == Outcome.FAILED else Level.INFO
            self.events.append(event(when, f"Attempt {last.index}: {last.summary}", level))
        elif kind == "continued":
            self.continued_in = submit_id
            self._lose_last_if(Outcome.RUNNING)
            self._lose_last_if(Outcome.CANCELLED)
        elif kind == "found":
            self.found = True
            self._lose_last_if(Outcome.RUNNING)
            self.events.append(event(when, "Not run, as the files that it creates exist"))
        elif kind == "resumed":
            self.resumes += 1
            if self.resumes <= _MAX_RESUME_EVENTS:
                self.events.append(event(when, "Resumed from its checkpoint"))
        elif kind == "note":
            self.events.append(event(when, one_line(" ".join(words[1:])), Level(words[0])))
        elif kind == "held":
            self.held = words[0]
            self.held_path = one_line(" ".join(words[1:]))
        elif kind == "done":
            self.verdict = State(words[0])

    def _lose_last_if(self, outcome: Outcome) -> None:
        if self.attempts and self.attempts[-1].outcome == outcome:
            last = self.attempts[-1]
            self.attempts[-1] = ended(last, Outcome.LOST, last.end_time)


def unrecorded(index: int) -> views.AttemptRow:
    """Return an attempt of which we know only that it took place."""
    return views.AttemptRow(
        index=index, outcome=Outcome.LOST, summary="ended, and the cluster does not say how"
    )


def ended(
    attempt: views.AttemptRow,
    outcome: Outcome,
    when: datetime | None,
    code: int | None = None,
    cause: str | None = None,
) -> views.AttemptRow:
    """Return a copy of the attempt that has ended in this way. A `cause` says more than its code."""
    summary = f"failed with {cause}" if cause else exit_words(outcome, code, attempt.signal)
    seconds = None
    if when and attempt.start_time:
        seconds = max(0, (when - attempt.start_time).total_seconds())
        summary += f" after {format_duration(seconds)}"
    changes = {
        "outcome": outcome,
        "end_time": when,
        "exit_code": code,
        "seconds": seconds,
        "summary": summary,
    }
    return attempt.model_copy(update=changes)


def read_journal(path: str, submit_id: str) -> TaskJournal:
    """Return the journal, with the attempts of every submit id but the verdict of this one alone."""
    journal = TaskJournal()
    with suppress(OSError), open(path, errors="replace", newline="\n") as file:
        for line in file:
            # A worker may die in the middle of a line.
            if not line.endswith("\n"):
                break
            with suppress(ValueError, IndexError):
                milliseconds, written_under, kind, *words = line[:-1].split(" ")
                journal.add(to_datetime(int(milliseconds) / 1000), written_under, kind, words)
                if written_under != submit_id:
                    journal.verdict = journal.held = None
    return journal
