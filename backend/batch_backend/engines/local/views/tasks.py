"""This module presents local tasks and their attempts to clients."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batch_backend.engines.common.distinction import GroupInputs
from batch_backend.engines.common.task_table import FailureGroup, TaskSpan, TaskTable, failure_rows
from batch_backend.engines.common.wording import exit_words, to_datetime
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views import endings, quotas, usage
from batch_backend.engines.local.views.inputs import inputs_of_group, job_params
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import EventType, Flag, Level, Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Attempt, Job, Task
from batch_backend.scheduler.phases import LIVE, Phase
from batch_backend.store.history import Cause, PastAttempt, PastEvent

_MAX_SLOWEST = 1000
_LEVELS = {Outcome.FAILED: Level.ERROR, Outcome.HELD: Level.ERROR, Outcome.LOST: Level.WARNING}
_PHASES_WITH_ONE_WHY = (Phase.READY, Phase.STANDBY, Phase.SUCCEEDED, Phase.CANCELLED, Phase.SKIPPED)
"""The tasks of a job in one of these phases share their why line, except for the next to start."""


def _has_one_why(job: Job, phase: Phase) -> bool:
    if (phase == Phase.SKIPPED and job.spec.after_each) or (phase == Phase.SUCCEEDED and job.spec.creates):
        return False
    return phase in _PHASES_WITH_ONE_WHY


def event_view(event: PastEvent) -> views.Event:
    return views.Event(
        time=to_datetime(event.time),
        last_time=to_datetime(event.last_time),
        type=event.type,
        level=event.level,
        description=event.description,
        count=event.repeats,
    )


def task_events(
    stored: list[PastEvent], attempts: list[views.AttemptRow], *, name_attempts: bool = True
) -> list[views.Event]:
    """Return a task's stored events with the starts and ends of its attempts, in order of time.

    Starts and ends are not stored as events, since the attempts already have them.
    With `name_attempts`, a stored event that belongs to an attempt opens with its number.
    """
    events = []
    for past in stored:
        event = event_view(past)
        if past.attempt >= 0:
            prefix = f"Attempt {past.attempt}: " if name_attempts else ""
            event.description = f"{prefix}{past.description}."
        events.append(event)
    for attempt in attempts:
        ending = attempt.summary
        if attempt.exit_code is not None:
            ending = f"{attempt.outcome.lower()}: {ending}"
        edges = [
            (attempt.start_time, "started", Level.INFO),
            (attempt.end_time, ending, _LEVELS.get(attempt.outcome, Level.INFO)),
        ]
        events += [
            views.Event(
                time=when,
                last_time=when,
                type=EventType.STATUS_CHANGED,
                level=level,
                description=f"Attempt {attempt.index} {what}.",
            )
            for when, what, level in edges
            if when
        ]
    return sorted(events, key=lambda event: event.time)


def is_final(outcome: str, phase: Phase) -> bool:
    """Return whether a task's last attempt ended it. One whose outputs exist succeeds with no attempt."""
    return phase != Phase.SUCCEEDED or outcome == Outcome.SUCCEEDED


class LocalTasks:
    """This is the `TaskSource` of a local job."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self._history = context.store.history
        self._job = job
        self.task_count = job.spec.task_count
        self.failed_count = job.phases.counts[Phase.FAILED]
        self.params = job_params(context, job)

    def spans(self, states: set[State], among: list[range]) -> Iterator[TaskSpan]:
        state_of = {phase: phase.state for phase in Phase if phase.state in states}
        for part in among:
            for indexes in self._job.phases.find(state_of, part):
                phase = self._job.phases[indexes.start]
                yield TaskSpan(indexes, state_of[phase], phase == Phase.BACKOFF)

    def failure_groups(self, limit: int | None = None) -> list[FailureGroup]:
        return [
            FailureGroup(
                id=cause.id,
                first_task=cause.first,
                size=cause.tasks,
                exit_code=cause.exit_code,
                cause=self._ending_words(cause),
                line=cause.line,
            )
            for cause in self._history.causes(self._job.id, limit or -1)
        ]

    def _ending_words(self, cause: Cause) -> str:
        first = endings.last_attempt(self._context, self._job, cause.first)
        if first and first.result.exit_code == cause.exit_code:
            return wording.ending_words(first.result)
        return exit_words(cause.outcome, cause.exit_code, cause.signal)

    def failed_tasks(self, group: int) -> list[int]:
        return self._history.failed_tasks(self._job.id, group)

    def inputs_of_group(self, group: int) -> GroupInputs:
        return inputs_of_group(self._context, self._job, group)

    def durations(self) -> dict[int, float]:
        ended = {task: seconds for seconds, task in self._history.slowest_tasks(self._job.id, _MAX_SLOWEST)}
        now = self._context.clock()
        running = self._job.holders.values()
        return ended | {attempt.task: attempt.seconds(now) for attempt in running if attempt.began}


class _CachedTaskTable(NamedTuple):
    """This is the last table that was laid out, with what decides whether it still serves."""

    table: TaskTable
    key: object
    revision: int
    good_until: float


class TaskViews:
    """`TaskViews` makes the rows, details, attempts and events of local tasks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._explainer = LocalExplainer(context)
        self._cached: _CachedTaskTable | None = None

    def page(self, job: Job, query: TaskQuery, revision: int) -> views.Page[views.TaskRow]:
        """Return a page of the job's tasks. `revision` is a number that changes when any job does."""
        shared_whys: dict[Phase, views.Why] = {}

        def make_rows(span: range, folded: bool) -> Iterable[views.TaskRow]:
            if folded and len(span) > 1:
                return [self._folded(job, span)]
            return self._rows(job, span, shared_whys)

        groups = failure_rows(LocalTasks(self._context, job), query)
        return self._table(job, query, revision).page(query, groups, make_rows)

    def _table(self, job: Job, query: TaskQuery, revision: int) -> TaskTable:
        """Return the layout of the table, from the cache if no job has changed.

        A well-mixed array is costly to lay out. A dashboard soon asks again, so it is given an outdated
        layout for ten times as long as that took to make.
        """
        flagged = usage.flagged_tasks(self._context, job) if query.problems else []
        use = usage.use_by_task(self._context, job, query.order)
        key = (job.id, query.model_dump(exclude=query.PAGING), flagged, use)
        cached = self._cached
        if cached and cached.key == key:
            will_ask_again = query.fold and job.progress.state == State.RUNNING
            if cached.revision == revision or (will_ask_again and time.monotonic() < cached.good_until):
                return cached.table
        began = time.monotonic()
        table = TaskTable(LocalTasks(self._context, job), query, flagged=flagged, use=use)
        good_until = began + 10 * (time.monotonic() - began)
        self._cached = _CachedTaskTable(table=table, key=key, revision=revision, good_until=good_until)
        return table

    def _folded(self, job: Job, span: range) -> views.TaskRow:
        phase = job.phases[span.start]
        why = self._explainer.task(job, span.start)
        if phase == Phase.SUCCEEDED:
            why.note = ""  # how the first came to succeed says nothing of the others
        return views.TaskRow(
            index=span.start,
            state=phase.state,
            reason=why.reason,
            why=None if phase == Phase.SUCCEEDED else why.text,
            note=why.note or plural(len(span), "task"),
            count=len(span),
            tries=int(span.start < job.progress.recorded_below),
        )

    def _rows(self, job: Job, span: range, shared_whys: dict[Phase, views.Why]) -> Iterator[views.TaskRow]:
        if graph.is_dag(job):
            yield from (self._node_row(job, index) for index in span)
            return
        recorded = range(span.start, min(span.stop, job.progress.recorded_below))
        tasks = self._context.store.state.tasks(job.id, recorded) if recorded else {}
        last_attempts = self._context.store.history.last_attempts(job.id, recorded) if recorded else {}
        live = {attempt.task: attempt for attempt in job.holders.values()}
        first_waiting = job.phases.first(Phase.READY, Phase.STANDBY)
        for index in span:
            phase = job.phases[index]
            if not _has_one_why(job, phase) or index == first_waiting:
                why = self._explainer.task(job, index)
            elif phase in shared_whys:
                why = shared_whys[phase]
            else:
                why = shared_whys[phase] = self._explainer.task(job, index)
            yield self._row(
                job, tasks.get(index) or Task(index), why, last_attempts.get(index), live.get(index)
            )

    def _node_row(self, dag: Job, index: int) -> views.TaskRow:
        job = self._context.job(str(graph.node_id(dag, index)))
        why = self._explainer.task(dag, index)
        rules, node = nodes.node_of(job)
        seconds = None
        if job.progress.started:
            seconds = round((job.progress.ended or self._context.clock()) - job.progress.started, 3)
        tries = node.tries + 1 if node.stage == "waiting" else node.tries
        return views.TaskRow(
            index=index,
            state=dag.phases[index].state,
            exit_code=node.result if node.verdict else None,
            reason=why.reason,
            why=None if why.reason in (Reason.RUNNING, Reason.SUCCEEDED) else why.text,
            note=why.note,
            tries=node.tries,
            max_tries=max(tries, 1) + rules.retries - node.retry,
            seconds=seconds,
        )

    def _row(
        self, job: Job, task: Task, why: views.Why, past: PastAttempt | None, live: Attempt | None
    ) -> views.TaskRow:
        phase = job.phases[task.index]
        if phase.state.finished:
            max_tries = max(task.attempts, job.spec.retries + 1)
        else:
            retries_used = job.progress.gang_failures if job.spec.gang else task.failures
            tries_with_this_one = task.attempts if live and live.began else task.attempts + 1
            max_tries = tries_with_this_one + job.spec.retries - retries_used
        row = views.TaskRow(
            index=task.index,
            state=phase.state,
            reason=why.reason,
            why=None if why.reason in (Reason.RUNNING, Reason.SUCCEEDED) else why.text,
            note=why.note,
            tries=task.attempts,
            max_tries=max_tries + job.node_retries_left,
            params=job_params(self._context, job).of(task.index),
            counters=views.Counters(
                dispatches=task.dispatches,
                launches=task.launches,
                exceptions=task.exceptions,
                reconnects=task.reconnects,
                checkpoint_resumes=task.checkpoint_resumes,
            ),
        )
        if live and live.began:
            row.seconds = round(live.seconds(self._context.clock()), 3)
            if phase == Phase.RUNNING:
                self._annotate_running(row, job, live)
        elif past and phase.state.finished and is_final(past.result.outcome, phase):
            row.seconds = past.result.seconds
            row.exit_code = past.result.exit_code
        if (
            live
            and live.id in self._context.readings.blocked
            and (vitals := usage.vitals(self._context, job, live))
        ):
            row.flags = vitals.flags
            row.why = vitals.why
            row.note = vitals.note(Flag.BLOCKED)
        return row

    def _annotate_running(self, row: views.TaskRow, job: Job, attempt: Attempt) -> None:
        """Add the task's use, its progress, its flags and its GPUs."""
        paths = self._context.log_paths(job.id, attempt.task, attempt.index)
        row.usage = usage.measurement(self._context, attempt)
        row.percent = tail.progress(paths) if tail.last_printed(paths) else None
        notes = [row.note] if attempt.is_frozen else []
        if row.percent is not None:
            notes.append(f"{row.percent}%")
        if vitals := usage.vitals(self._context, job, attempt):
            row.flags = vitals.flags
            row.why = vitals.why
            notes += map(vitals.note, row.flags)
        if attempt.gpus:
            notes.append(f"gpu {','.join(attempt.gpus)}")
        row.note = " · ".join(notes)

    def attempts(self, job: Job, index: int, numbers: range = range(2**62)) -> list[views.AttemptRow]:
        """Return those of a task's attempts that have these numbers, the running one included."""
        rows = [
            views.AttemptRow(
                index=past.number,
                outcome=past.result.outcome,
                exit_code=past.result.exit_code,
                signal=past.result.signal,
                start_time=to_datetime(past.began),
                end_time=to_datetime(past.ended),
                seconds=past.result.seconds,
                cpu_seconds=past.result.cpu_seconds,
                peak_memory_mib=past.result.peak_memory_mib,
                gpus=past.gpus,
                granted_memory_mib=past.granted_memory_mib,
                summary=wording.attempt_summary(past.result),
            )
            for past in self._context.store.history.attempts(job.id, index, numbers)
        ]
        live = self._context.live_attempt(job, index) if job.phases[index] in LIVE else None
        if live and live.began and live.index in numbers:
            reading = self._context.readings.of(live.id)
            running = views.AttemptRow(
                index=live.index,
                outcome=Outcome.RUNNING,
                start_time=to_datetime(live.began),
                seconds=round(live.seconds(self._context.clock()), 3),
                cpu_seconds=reading["cpu_seconds"] if reading else None,
                peak_memory_mib=reading["peak_memory_mib"] if reading else None,
                granted_memory_mib=live.memory_mib,
                gpus=list(live.gpus),
                summary="paused" if live.is_frozen else "running",
            )
            rows.append(running)
        return rows

    def detail(self, job: Job, index: int) -> views.TaskDetail:
        attempts = self.attempts(job, index)
        task_input = self._context.store.submissions.task_input(job.id, index)
        return views.TaskDetail(
            **dict(next(self._rows(job, range(index, index + 1), {}))),
            job=str(job.id),
            name=job.spec.name,
            item=one_line(task_input) if isinstance(task_input, str) else None,
            needs=quotas.needs(self._context, job),
            events=task_events(self._context.store.history.events(job.id, index), attempts),
            attempts=attempts,
        )
