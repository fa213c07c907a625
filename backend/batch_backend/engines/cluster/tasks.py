"""This module works out the state of a job's tasks from the queue, the journals and what we knew before."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

from batch_backend.engines.cluster import cut_offs, packs, stages
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.journal import TaskJournal, ended, read_journal
from batch_backend.engines.cluster.memos import TaskMemo, job_memo, submit_id_of, task_memo
from batch_backend.engines.cluster.native_attempts import add_figures, add_native_attempts
from batch_backend.engines.cluster.rows import CANCELLED_BY_REQUEST, OUTCOMES, Listing, Order, Row, make_why
from batch_backend.engines.common.flags import SILENT_AFTER
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.records import TARGET, RemoteJob, TaskRange, merge_task_ranges
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.units import plural

_FILE_SYSTEM_LAG = 120
"""Seconds for which a shared file system may not yet show what a worker wrote."""
_CLOCK_SKEW = 1
"""Seconds by which a worker's clock may be behind ours."""
HELD_BY_REQUEST = make_why(
    Reason.HELD, f"Held by request. `batch-tui release {TARGET}` lets it go.", "by you"
)
_FAIL_FAST = make_why(
    Reason.CANCELLED, "Cancelled, as another task failed and the job is fail-fast.", "fail-fast"
)
_FILES_EXIST = make_why(Reason.SUCCEEDED, "Not run, as the files that it creates exist.", "already done")


def unseen_tasks(submit_id: str, span: range) -> TaskRange:
    """Return the record of tasks that have been submitted, and that the queue has not listed yet."""
    memo = TaskMemo(wave=submit_id, unseen=True)
    return TaskRange(first=span.start, count=len(span), state=State.PENDING, memo=dict(memo))


def overlay(layers: Sequence[range]) -> Iterator[tuple[range, int]]:
    """Yield each run of indexes, with the number of the last layer that covers it."""
    if all(one.stop <= other.start for one, other in pairwise(layers)):
        yield from ((span, number) for number, span in enumerate(layers))
        return
    top_layer = [-1] * max(span.stop for span in layers)
    for number, span in enumerate(layers):
        top_layer[span.start : span.stop] = [number] * len(span)
    start = 0
    for number, run in groupby(top_layer):
        stop = start + len(list(run))
        if number >= 0:
            yield range(start, stop), number
        start = stop


def narrowed(tasks: TaskRange, span: range) -> TaskRange:
    """Return the same record for only these of its tasks."""
    if span == tasks.indexes:
        return tasks
    return tasks.model_copy(update={"first": span.start, "count": len(span)})


class TaskReconciler:
    """A `TaskReconciler` makes the records of one job's tasks, for one poll.

    The queue says whether a task is still there. For a scripted job, which has a `folder`, the journal
    says better how it ended. Of a task that is not listed, only the journal and our orders can tell.
    """

    def __init__(self, listing: Listing, old: RemoteJob | None, folder: JobFolder | None) -> None:
        self._listing = listing
        self._old = old
        self._folder = folder
        self._orders = [Order(*stored) for stored in job_memo(old).get("orders", ())] if old else []

    @property
    def _spec(self) -> JobSpec:
        return self._old.spec if self._old else self._listing.spec

    @cached_property
    def _journalled(self) -> set[int]:
        return self._folder.journalled() if self._folder else set()

    @cached_property
    def _have_run(self) -> list[int]:
        """Return the indexes of the tasks that have a journal or attempts, in order."""
        tried = (tasks.first for tasks in self._old.tasks if tasks.attempts) if self._old else ()
        return sorted(self._journalled.union(tried))

    def tasks(self) -> list[TaskRange]:
        listing = self._listing
        sources: list[TaskRange | Row] = []
        if listing.size:
            sources.append(unseen_tasks(listing.id, range(listing.size)))
        if self._old:
            sources += self._old.tasks
        if self._folder and self._spec.pack:
            sources += packs.unpacked(listing.rows, self._spec.pack, self._folder)
        else:
            sources += listing.rows
        # The latest submit id counts. The sort is stable, so within one, what is listed now counts.
        sources.sort(
            key=lambda source: int(source.submit_id if isinstance(source, Row) else submit_id_of(source))
        )
        layers = [source.tasks if isinstance(source, Row) else source.indexes for source in sources]
        found: list[TaskRange] = []
        for span, top in overlay(layers):
            source = sources[top]
            for piece in self._pieces(span, source):
                if isinstance(source, Row):
                    tasks = self._packed(source, piece) if self._spec.pack else self._listed(source, piece)
                else:
                    tasks = self._unlisted(source, piece)
                if found and _went_with(tasks, found[-1]):
                    tasks = tasks.model_copy(update={"state": found[-1].state, "why": found[-1].why})
                found.append(tasks)
        return merge_task_ranges(found)

    def _pieces(self, span: range, source: TaskRange | Row) -> list[range]:
        """Cut the span where an order begins or ends, and around each task that has run."""
        if len(span) == 1 or (isinstance(source, TaskRange) and source.state.finished):
            return [span]
        cuts = {edge for order in self._orders for edge in (order.first, order.last + 1)}
        ran = self._have_run[bisect_left(self._have_run, span.start) : bisect_left(self._have_run, span.stop)]
        cuts.update(edge for index in ran for edge in (index, index + 1))
        inner = sorted(edge for edge in cuts if span.start < edge < span.stop)
        return [range(start, stop) for start, stop in pairwise([span.start, *inner, span.stop])]

    def _last_order(self, submit_id: str, index: int, *verbs: str) -> str | None:
        """Return which of these verbs was last ordered for the task, if any was."""
        for order in reversed(self._orders):
            if order.verb in verbs and order.submit_id == submit_id and order.first <= index <= order.last:
                return order.verb
        return None

    def _was_cancelled(self, submit_id: str, index: int) -> bool:
        return self._last_order(submit_id, index, "cancel", "drop") is not None

    def _as_ordered(self, row: Row, index: int) -> Row:
        """Return the row as skipped, if we had the cluster cancel the task for that reason."""
        if not self._last_order(row.submit_id, index, "skip"):
            return row
        return row._replace(state=State.SKIPPED, why=stages.why_skipped(self._spec))

    def _packed(self, row: Row, span: range) -> TaskRange:
        """Return the record of tasks whose allocation the queue or the history lists."""
        assert self._folder
        old = self._old.task(span.start) if self._old else None
        if old and task_memo(old).get("settled") and submit_id_of(old) == row.submit_id:
            return old
        journal = None
        if span.start in self._journalled:
            journal = read_journal(self._folder.task_file(span.start, "journal"), row.submit_id)
        is_cancelled = self._was_cancelled(row.submit_id, span.start)
        is_open = old and (not old.state.finished or old.state == State.UNKNOWN)
        if self._old and is_open and not is_cancelled and not (journal and journal.verdict):
            waiting = cut_offs.waiting_row(row, journal, self._listing.rows, self._old)
            if waiting:
                tasks = self._listed(waiting, span, may_keep=False)
                task_memo(tasks)["cut_off"] = True
                return tasks
        tasks = self._listed(packs.task_row(row, journal, is_cancelled=is_cancelled), span, may_keep=False)
        if journal and journal.verdict:
            task_memo(tasks)["settled"] = True
        elif row.state == State.RUNNING and not tasks.state.finished:
            task_memo(tasks).update({"inside": True, "watch": True})
        return tasks

    def _listed(self, row: Row, span: range, *, may_keep: bool = True) -> TaskRange:
        """Return the record of tasks that the queue or the history lists. It may be the old one."""
        old = self._old.task(span.start) if self._old else None
        cancelled = self._was_cancelled(row.submit_id, span.start)
        if may_keep and self._folder and old and old.state.finished and submit_id_of(old) == row.submit_id:
            before = task_memo(old)
            dropped = cancelled and before.get("unseen")  # task.sh ends it as soon as it starts
            same_end = row.state.finished and before.get("end") == (row.end or 0)
            if dropped or (same_end and "watch" not in before and row.cpu_seconds is None):
                return narrowed(old, span)
        has_same_end = old and row.end and task_memo(old).get("end") == row.end
        if old and old.attempts and has_same_end and submit_id_of(old) == row.submit_id:
            row = _with_figures(row, old.attempts[-1])._replace(
                steps=row.steps or task_memo(old).get("steps", ())
            )
        if row.other_exit_code and self._folder:  # the journal has the true one
            row = row._replace(advice="")
        elif row.other_exit_code and old and has_same_end and submit_id_of(old) == row.submit_id:
            row = row._replace(advice=old.advice)
            if old.exit_code == row.other_exit_code:
                row = row._replace(exit_code=old.exit_code)
        if cancelled and row.state == State.CANCELLED:
            row = row._replace(why=CANCELLED_BY_REQUEST)
        elif cancelled and row.state == State.RUNNING and row.end:
            row = row._replace(state=State.CANCELLING)
        if row.state == State.CANCELLED:
            row = self._as_ordered(row, span.start)
        memo = TaskMemo(wave=row.submit_id)
        if row.handle:
            memo["handle"] = row.handle
        if row.host:
            memo["host"] = row.host
        if row.state.finished:
            memo["end"] = row.end or 0
        if row.steps:
            memo["steps"] = list(row.steps)
        tasks = TaskRange(
            first=span.start,
            count=len(span),
            state=row.state,
            why=row.why,
            cause=row.cause,
            reason=row.reason,
            advice=row.advice,
            paused_since=row.paused_since,
            paused_seconds=row.paused_seconds,
            counters=row.counters,
            memo=dict(memo),
        )
        if not self._folder:
            add_native_attempts(tasks, row, old)
        elif row.runs or span.start in self._journalled:
            self._add_journal(tasks, row)
        return tasks

    def _unlisted(self, old: TaskRange, span: range) -> TaskRange:
        """Return the record of tasks that we know of, and that the cluster does not list."""
        tasks = narrowed(old, span)
        if old.state.finished and not task_memo(old).get("watch"):
            return tasks
        if cut_offs.is_cut_off(old) and not self._was_cancelled(submit_id_of(old), span.start):
            return tasks
        row = self._presumed_row(old, span)
        tasks = tasks.model_copy(update={"state": row.state, "why": row.why, "memo": dict(old.memo)})
        tasks.paused_since = None
        if task_memo(tasks).pop("inside", None):
            task_memo(tasks).pop("watch", None)
        if span.start in self._journalled:
            self._add_journal(tasks, row._replace(end=row.end or time.time(), counters=old.counters))
            task_memo(tasks).setdefault("end", time.time())
        elif tasks.attempts and tasks.attempts[-1].outcome == Outcome.RUNNING:
            last = ended(tasks.attempts[-1], OUTCOMES.get(row.state, Outcome.LOST), None)
            tasks.attempts = [*tasks.attempts[:-1], last]
        return tasks

    def _presumed_row(self, old: TaskRange, span: range) -> Row:
        """Return the row that the cluster would presumably give, if it listed these tasks."""
        memo = task_memo(old)
        submit_id = submit_id_of(old)
        row = Row(submit_id, span, State.UNKNOWN)
        if old.state.finished:
            end = memo.get("end") or None
            row = row._replace(
                state=old.state,
                why=old.why,
                end=end,
                exit_code=old.exit_code,
                cause=old.cause,
                advice=old.advice,
            )
            return _with_figures(row, old.attempts[-1]) if old.attempts else row
        if self._was_cancelled(submit_id, span.start):
            return row._replace(state=State.CANCELLED, why=CANCELLED_BY_REQUEST)
        if memo.get("unseen") and submit_id in self._listing.unmade:
            row = self._listing.unmade[submit_id]
            if self._last_order(submit_id, span.start, "hold", "release") == "hold":
                return row._replace(state=State.HELD, why=HELD_BY_REQUEST)
        return self._as_ordered(row, span.start)

    def _add_journal(self, tasks: TaskRange, row: Row) -> None:
        """Complete the record of a scripted task from its journal."""
        assert self._folder
        journal = read_journal(self._folder.task_file(tasks.first, "journal"), row.submit_id)
        memo = task_memo(tasks)
        tasks.attempts = journal.attempts
        tasks.events = journal.events
        if row.state == State.PENDING and not row.end and self._began_since_poll(journal):
            row = row._replace(state=State.RUNNING)
            tasks.state = State.RUNNING
            tasks.why = None
        if row.state.finished and journal.verdict:
            tasks.state = journal.verdict
            tasks.why = None
            if journal.verdict == State.CANCELLED:
                by_request = self._was_cancelled(row.submit_id, tasks.first)
                tasks.why = CANCELLED_BY_REQUEST if by_request else _FAIL_FAST
            elif journal.verdict == State.SKIPPED:
                tasks.why = stages.why_skipped(self._spec)
            elif journal.found:
                tasks.why = _FILES_EXIST
            elif journal.fault and journal.verdict == State.FAILED:
                tasks.cause, tasks.line, tasks.reason = journal.fault
        elif journal.held and row.state in (State.HELD, State.FAILED):
            tasks.why = self._why_held(journal)
            memo["held"] = journal.held
        elif row.state == State.FAILED and not tasks.attempts and not row.cause:
            tasks.cause = "a failure to start"
            tasks.advice = f" Workers must be able to write to {self._folder.path}; see the setting `folder`."
        if tasks.attempts and not journal.found and tasks.state != State.SKIPPED:
            _settle_last_attempt(tasks, row)

        tasks.silent_since = None
        if tasks.state == State.RUNNING and tasks.attempts:
            printed = self._folder.last_output(tasks.first, tasks.attempts[-1].index)
            # Only an old time is kept, or the record of every busy task would change at each poll.
            if printed and time.time() - printed >= SILENT_AFTER:
                tasks.silent_since = printed

        stated = row.counters or views.Counters()
        tasks.counters = views.Counters(
            dispatches=max(len(tasks.attempts), stated.dispatches),
            launches=len(tasks.attempts),
            exceptions=sum(attempt.outcome == Outcome.LOST for attempt in tasks.attempts),
            reconnects=stated.reconnects,
            checkpoint_resumes=journal.resumes,
        )
        lacks_verdict = not journal.verdict and row.state in (State.SUCCEEDED, State.FAILED, State.UNKNOWN)
        if row.state == State.RUNNING or (lacks_verdict and time.time() - (row.end or 0) < _FILE_SYSTEM_LAG):
            memo["watch"] = True
        else:
            memo.pop("watch", None)

    def _began_since_poll(self, journal: TaskJournal) -> bool:
        began = journal.attempts[-1].start_time if journal.attempts else None
        return began is not None and began.timestamp() > self._listing.polled_at - _CLOCK_SKEW

    def _why_held(self, journal: TaskJournal) -> views.Why:
        spec = self._spec
        if journal.held == "asked":
            return HELD_BY_REQUEST
        if journal.held == "launch-limit":
            text = (
                f"Held: it was launched {plural(len(journal.attempts), 'time')}, and its launch limit is "
                f"{spec.max_launches}. If it is safe to run once more: `batch-tui release {TARGET}`."
            )
            return make_why(Reason.HELD, text, "launch limit")
        fault = {
            "cannot-write": "write its log",
            "no-params": "read the task's parameters from the job's folder",
            "no-task-folder": f"make or enter the folder {journal.held_path}",
            "no-output": f"write in the folder of {journal.held_path}",
        }.get(journal.held or "", f"enter the folder {spec.folder!r}")
        text = f"Held: the worker cannot {fault}. Fix that, then `batch-tui release {TARGET}`."
        return make_why(Reason.HELD, text, "cannot start")


def _with_figures(row: Row, attempt: views.AttemptRow) -> Row:
    """Return the row of a task that has ended with the figures that we had, unless it brings its own."""
    if row.cpu_seconds is not None:
        return row
    granted = {CPUS: attempt.granted_cpus, MEMORY: attempt.granted_memory_mib}
    return row._replace(
        cpu_seconds=attempt.cpu_seconds,
        peak_memory_mib=attempt.peak_memory_mib,
        granted={name: amount for name, amount in granted.items() if amount},
    )


def _went_with(tasks: TaskRange, before: TaskRange) -> bool:
    """Return whether the tasks were stopped along with those just before them.

    Tasks that a cluster had yet to make go, without a trace, with those that it had made.
    """
    if tasks.state != State.UNKNOWN or tasks.attempts or not task_memo(tasks).get("unseen"):
        return False
    return before.state in (State.CANCELLED, State.SKIPPED) and submit_id_of(before) == submit_id_of(tasks)


def _settle_last_attempt(tasks: TaskRange, row: Row) -> None:
    """Add to a scripted task's last attempt what the journal cannot know: what stopped it, and its usage."""
    last = tasks.attempts[-1]
    outcome = OUTCOMES.get(tasks.state, Outcome.LOST)
    if last.outcome in (Outcome.RUNNING, Outcome.CANCELLED) and outcome not in (
        Outcome.RUNNING,
        last.outcome,
    ):
        listed_end = None if row.state == State.UNKNOWN else to_datetime(row.end)
        last = tasks.attempts[-1] = ended(last, outcome, last.end_time or listed_end, row.exit_code)
    if len(tasks.attempts) == 1:  # the cluster's figures are for all attempts together
        add_figures(last, row)
    else:
        tasks.paused_seconds = 0
