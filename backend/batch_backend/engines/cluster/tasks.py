"""The records of a job's tasks, from the queue's rows, the tasks' journals and what we knew before."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.journal import TaskJournal, ended, read_journal, unrecorded
from batch_backend.engines.cluster.rows import Listing, Order, Row, event, make_why, moment
from batch_backend.engines.remote.records import RemoteJob, TaskRange, joined
from batch_backend.model import views
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.units import plural

_LAG = 120
"""Seconds for which a shared file system may not yet show what a worker wrote."""
_SKEW = 1
_OUTCOMES = {
    State.RUNNING: Outcome.RUNNING,
    State.CANCELLING: Outcome.RUNNING,
    State.SUCCEEDED: Outcome.SUCCEEDED,
    State.FAILED: Outcome.FAILED,
    State.CANCELLED: Outcome.CANCELLED,
}
BY_HAND = make_why(Reason.HELD, "Held by request. `batch-tui release` lets it go.", "by you")
_CANCELLED = make_why(Reason.CANCELLED, "Cancelled by request.", "by you")
_FAIL_FAST = make_why(
    Reason.CANCELLED, "Cancelled, as another task failed and the job is fail-fast.", "fail-fast"
)


def unseen_tasks(wave: str, span: range, state: State = State.PENDING) -> TaskRange:
    """Tasks that have been submitted, and not yet seen."""
    return TaskRange(first=span.start, count=len(span), state=state, memo={"wave": wave, "unseen": True})


def overlay(layers: Sequence[range]) -> Iterator[tuple[range, int]]:
    """Each run of indexes, with the number of the last layer that covers it."""
    if all(one.stop <= other.start for one, other in pairwise(layers)):
        yield from ((span, number) for number, span in enumerate(layers))
        return
    canvas = [-1] * max(span.stop for span in layers)
    for number, span in enumerate(layers):
        canvas[span.start : span.stop] = [number] * len(span)
    start = 0
    for number, run in groupby(canvas):
        stop = start + len(list(run))
        if number >= 0:
            yield range(start, stop), number
        start = stop


def part(tasks: TaskRange, span: range) -> TaskRange:
    return (
        tasks if span == tasks.indexes else tasks.model_copy(update={"first": span.start, "count": len(span)})
    )


class TaskReconciler:
    """`folder` is given for a job that runs our script."""

    def __init__(self, listing: Listing, old: RemoteJob | None, folder: JobFolder | None) -> None:
        self._listing, self._old, self._folder = listing, old, folder
        self._orders = [Order(*it) for it in old.memo.get("orders", ())] if old else []

    @cached_property
    def _journalled(self) -> set[int]:
        return self._folder.journalled() if self._folder else set()

    def tasks(self) -> list[TaskRange]:
        listing = self._listing
        known = self._old.tasks if self._old else []
        expected = [unseen_tasks(listing.id, range(listing.size))] if listing.size else []
        sources: list[TaskRange | Row] = [*expected, *known, *listing.rows]
        # The latest wave counts; within one, what is listed now.
        sources.sort(key=lambda it: int(it.wave if isinstance(it, Row) else it.memo["wave"]))
        layers = [it.tasks if isinstance(it, Row) else it.indexes for it in sources]
        found: list[TaskRange] = []
        for span, number in overlay(layers):
            source = sources[number]
            for piece in self._pieces(span, source):
                found.append(
                    self._listed(source, piece) if isinstance(source, Row) else self._missing(source, piece)
                )
        for place, tasks in enumerate(found[1:], 1):
            # Tasks that a cluster had yet to make go, without a trace, with those that it had made.
            before, stopped = found[place - 1], (State.CANCELLED, State.SKIPPED)
            unmade = tasks.state == State.UNKNOWN and tasks.memo.get("unseen") and not tasks.attempts
            if unmade and before.state in stopped and before.memo["wave"] == tasks.memo["wave"]:
                found[place] = tasks.model_copy(update={"state": before.state, "why": before.why})
        return joined(found)

    def _pieces(self, span: range, source: TaskRange | Row) -> list[range]:
        """Cut where an order begins or ends, and around each task that has a past of its own."""
        if len(span) == 1 or (isinstance(source, TaskRange) and source.state.finished):
            return [span]
        cuts = {edge for it in self._orders for edge in (it.first, it.last + 1)}
        cuts.update(edge for index in self._journalled if index in span for edge in (index, index + 1))
        edges = [span.start, *sorted(edge for edge in cuts if span.start < edge < span.stop), span.stop]
        return list(map(range, edges, edges[1:]))

    def _ordered(self, wave: str, index: int, *verbs: str) -> str | None:
        about = (it for it in reversed(self._orders) if it.wave == wave and it.first <= index <= it.last)
        return next((it.verb for it in about if it.verb in verbs), None)

    def _listed(self, row: Row, span: range) -> TaskRange:
        old = self._old.task(span.start) if self._old else None
        cancelled = self._ordered(row.wave, span.start, "cancel", "drop")
        if old and old.state.finished and old.memo["wave"] == row.wave and self._folder:
            dropped = cancelled and old.memo.get("unseen")  # task.sh ends it as soon as it starts
            if dropped or (
                row.state.finished and old.memo.get("end") == (row.end or 0) and "watch" not in old.memo
            ):
                return part(old, span)
        if cancelled and row.state == State.CANCELLED:
            row = row._replace(why=_CANCELLED)
        elif cancelled and row.state == State.RUNNING and row.end:
            row = row._replace(state=State.CANCELLING)
        tasks = TaskRange(
            first=span.start, count=len(span), state=row.state, why=row.why, memo={"wave": row.wave}
        )
        tasks.cause, tasks.advice, tasks.counters = row.cause, row.advice, row.counters
        if row.handle:
            tasks.memo["handle"] = row.handle
        if row.state.finished:
            tasks.memo["end"] = row.end or 0
        if not self._folder:
            _add_runs(tasks, row, old)
        elif row.runs or span.start in self._journalled:
            self._add_journal(tasks, row)
        return tasks

    def _missing(self, old: TaskRange, span: range) -> TaskRange:
        wave, tasks = old.memo["wave"], part(old, span)
        if old.state.finished and not old.memo.get("watch"):
            return tasks
        cancelled = self._ordered(wave, span.start, "cancel", "drop")
        row = Row(wave, span, State.CANCELLED, _CANCELLED) if cancelled else Row(wave, span, State.UNKNOWN)
        if old.state.finished:
            row = Row(
                wave, span, old.state, old.why, end=old.memo.get("end"), cause=old.cause, advice=old.advice
            )
        elif old.memo.get("unseen") and not cancelled and (unborn := self._listing.unborn.get(wave)):
            held = not unborn.state.finished and self._ordered(wave, span.start, "hold", "release") == "hold"
            row = unborn._replace(state=State.HELD, why=BY_HAND) if held else unborn
        tasks = tasks.model_copy(update={"state": row.state, "why": row.why, "memo": dict(old.memo)})
        if span.start in self._journalled:
            self._add_journal(tasks, row._replace(end=row.end or time.time(), counters=old.counters))
            tasks.memo.setdefault("end", time.time())
        elif tasks.attempts and tasks.attempts[-1].outcome == Outcome.RUNNING:
            last = ended(tasks.attempts[-1], _OUTCOMES.get(row.state, Outcome.LOST), None)
            tasks.attempts = [*tasks.attempts[:-1], last]
        return tasks

    def _add_journal(self, tasks: TaskRange, row: Row) -> None:
        """The cluster says whether the task is still there. How it ended, the script knows better."""
        assert self._folder
        journal = read_journal(self._folder.task_file(tasks.first, "journal"), row.wave)
        tasks.attempts, tasks.events = journal.attempts, journal.events
        began = journal.attempts[-1].start_time if journal.attempts else None
        if row.state == State.PENDING and began and began.timestamp() > self._listing.asked - _SKEW:
            row = row._replace(state=State.RUNNING)  # since the queue was asked
            tasks.state, tasks.why = row.state, None
        if row.state.finished and journal.verdict:
            tasks.state, tasks.why = journal.verdict, None
            if journal.verdict == State.CANCELLED:
                tasks.why = (
                    _CANCELLED if self._ordered(row.wave, tasks.first, "cancel", "drop") else _FAIL_FAST
                )
        elif journal.held and row.state in (State.HELD, State.FAILED):
            tasks.why = self._hold_words(journal)
            tasks.memo["held"] = journal.held
        elif row.state == State.FAILED and not tasks.attempts and not row.cause:
            tasks.cause = "a failure to start"
            tasks.advice = f" Workers must be able to write to {self._folder.path}; see the setting `folder`."
        if tasks.attempts and (last := tasks.attempts[-1]).outcome in (Outcome.RUNNING, Outcome.CANCELLED):
            outcome = _OUTCOMES.get(tasks.state, Outcome.LOST)
            if outcome == Outcome.RUNNING and last.outcome == Outcome.CANCELLED:
                outcome = last.outcome
            if outcome != last.outcome:
                when = last.end_time or (moment(row.end) if row.state != State.UNKNOWN else None)
                tasks.attempts[-1] = ended(last, outcome, when, row.exit_code)
        if tasks.attempts and row.state.finished and len(tasks.attempts) == 1:
            tasks.attempts[0].cpu_seconds, tasks.attempts[0].peak_memory_mib = (
                row.cpu_seconds,
                row.peak_memory_mib,
            )
        theirs, launches = row.counters or views.Counters(), len(tasks.attempts)
        tasks.counters = views.Counters(
            dispatches=max(launches, theirs.dispatches),
            launches=launches,
            exceptions=sum(it.outcome == Outcome.LOST for it in tasks.attempts),
            reconnects=theirs.reconnects,
            checkpoint_resumes=journal.resumes,
        )
        may_follow = not journal.verdict and row.state in (State.SUCCEEDED, State.FAILED, State.UNKNOWN)
        tasks.memo.pop("watch", None)
        if row.state == State.RUNNING or (may_follow and time.time() - (row.end or 0) < _LAG):
            tasks.memo["watch"] = True

    def _hold_words(self, journal: TaskJournal) -> views.Why:
        spec = self._old.spec if self._old else self._listing.spec
        if journal.held == "launch-limit":
            launched = f"it was launched {plural(len(journal.attempts), 'time')}"
            text = f"{launched}, and its launch limit is {spec.max_launches}. If it is safe to run once more"
            return make_why(Reason.HELD, f"Held: {text}, `batch-tui release` it.", "launch limit")
        if journal.held == "asked":
            return BY_HAND
        fault = "write its log" if journal.held == "cannot-write" else f"enter the folder {spec.folder!r}"
        text = f"Held: the worker cannot {fault}. Fix that, then `batch-tui release` it."
        return make_why(Reason.HELD, text, "cannot start")


def _add_runs(tasks: TaskRange, row: Row, old: TaskRange | None) -> None:
    """With no journal, the queue tells of the last run alone. Earlier ones are as we saw them."""
    before = old.attempts if old else []
    earlier_waves = (old.memo.get("base", 0) if old.memo["wave"] == row.wave else len(before)) if old else 0
    if old and old.counters and tasks.counters and old.memo["wave"] == row.wave:
        # After a crash of the schedd, its own counts can fall.
        tasks.counters = views.Counters(
            **{name: max(it, getattr(old.counters, name)) for name, it in tasks.counters}
        )
    if not (count := max(earlier_waves + row.runs, len(before))):
        return
    past = [ended(it, Outcome.LOST, None) if it.outcome == Outcome.RUNNING else it for it in before]
    tasks.attempts = past + list(map(unrecorded, range(len(past), count)))
    tasks.events = old.events if old else []
    tasks.memo |= {"base": earlier_waves, "logs": list(row.logs), "remote": row.remote_output}
    if (outcome := _OUTCOMES.get(row.state)) and row.runs:
        last = views.AttemptRow(
            index=count - 1, outcome=Outcome.RUNNING, summary="running", signal=row.signal
        )
        last.start_time, last.cpu_seconds, last.peak_memory_mib = (
            moment(row.start),
            row.cpu_seconds,
            row.peak_memory_mib,
        )
        tasks.attempts[-1] = (
            last if outcome == Outcome.RUNNING else ended(last, outcome, moment(row.end), row.exit_code)
        )
        said = f"Attempt {last.index} started" + (f" on {row.host}" if row.host else "")
        if last.start_time and (not tasks.events or tasks.events[-1].time < last.start_time):
            tasks.events = [*tasks.events, event(last.start_time, said)]
