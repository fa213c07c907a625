"""Reading what task.sh has written of one task."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from batch_backend.engines.cluster.rows import event
from batch_backend.engines.common.wording import exit_words
from batch_backend.model import views
from batch_backend.model.states import Level, Outcome, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

_MOST_RESUMES_TOLD = 20


@dataclass
class TaskJournal:
    attempts: list[views.AttemptRow] = field(default_factory=list)
    events: list[views.Event] = field(default_factory=list)
    resumes: int = 0
    verdict: State | None = None
    """How the task ended in the wave that was asked about, if that is the last thing said."""
    held: str | None = None
    """Likewise, why it had itself held."""

    _wave: str = ""

    def take(self, when: datetime, wave: str, what: str, words: list[str]) -> None:
        self.verdict = self.held = None
        last = self.attempts[-1] if self.attempts else None
        if what in ("began", "held") and wave == self._wave and last and last.outcome == Outcome.CANCELLED:
            self.attempts[-1] = ended(last, Outcome.LOST, last.end_time)  # it was the cluster that stopped it
        self._wave = wave
        if what == "began":
            number = int(words[0])
            self._lose_until(number)
            self.attempts.append(
                views.AttemptRow(index=number, outcome=Outcome.RUNNING, start_time=when, summary="running")
            )
            self.events.append(event(when, f"Attempt {number} started on {one_line(words[1])}"))
        elif what == "ended":
            code = int(words[2]) if words[2:] else None
            last = ended(self.attempts.pop(), Outcome(words[1]), when, code)
            self.attempts.append(last)
            level = Level.ERROR if last.outcome == Outcome.FAILED else Level.INFO
            self.events.append(event(when, f"Attempt {last.index}: {last.summary}", level))
        elif what == "resumed":
            self.resumes += 1
            if self.resumes <= _MOST_RESUMES_TOLD:
                self.events.append(event(when, "Resumed from its checkpoint"))
        elif what == "note":
            self.events.append(event(when, one_line(" ".join(words[1:])), Level(words[0])))
        elif what == "held":
            self.held = words[0]
        elif what == "done":
            self.verdict = State(words[0])

    def _lose_until(self, number: int) -> None:
        """An attempt that is cut short, and then followed by another, was lost."""
        if self.attempts and (last := self.attempts[-1]).outcome == Outcome.RUNNING:
            self.attempts[-1] = ended(last, Outcome.LOST, None)
        self.attempts += map(unrecorded, range(len(self.attempts), number))


def unrecorded(index: int) -> views.AttemptRow:
    return views.AttemptRow(
        index=index, outcome=Outcome.LOST, summary="ended, and the cluster does not say how"
    )


def ended(
    attempt: views.AttemptRow, outcome: Outcome, when: datetime | None, code: int | None = None
) -> views.AttemptRow:
    seconds = max(0, (when - attempt.start_time).total_seconds()) if when and attempt.start_time else None
    summary = exit_words(outcome, code, attempt.signal)
    summary += "" if seconds is None else f" after {format_duration(seconds)}"
    changes = {
        "outcome": outcome,
        "end_time": when,
        "exit_code": code,
        "seconds": seconds,
        "summary": summary,
    }
    return attempt.model_copy(update=changes)


def read_journal(path: str, wave: str) -> TaskJournal:
    journal = TaskJournal()
    with suppress(OSError), open(path, errors="replace") as file:
        for line in file:
            with suppress(ValueError, IndexError):  # a worker may die in the middle of a line
                milliseconds, of, what, *words = line.split() if line.endswith("\n") else []
                journal.take(datetime.fromtimestamp(int(milliseconds) / 1000, UTC), of, what, words)
                if of != wave:
                    journal.verdict = journal.held = None
    return journal
