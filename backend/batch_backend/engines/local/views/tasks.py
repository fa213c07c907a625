"""Tasks and their attempts as clients see them."""

import time
from collections.abc import Iterable, Iterator

from batch_backend.engines.common.wording import (
    exit_words,
    to_datetime,
    with_line,
)
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.task_layout import Layout
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import TIME_LIMIT_EXIT, EventType, Level, Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, plural
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Attempt, Job, Task
from batch_backend.scheduler.phases import LIVE, Phase
from batch_backend.store.history import Cause, PastAttempt, PastEvent

SILENT_AFTER = 60.0
_FAILURE_ROWS = 20
_SAID_BY_THE_LINE = (1, 126, 127, TIME_LIMIT_EXIT)
"""Exit codes that add nothing to an error line, where room is short."""
_LEVELS = {Outcome.FAILED: Level.ERROR, Outcome.HELD: Level.ERROR, Outcome.LOST: Level.WARNING}
_SAME_FOR_ALL = (Phase.READY, Phase.STANDBY, Phase.SUCCEEDED, Phase.CANCELLED, Phase.SKIPPED)


def straggles(job: Job, seconds: float) -> bool:
    """Whether a task has run far longer than several of its siblings needed."""
    return job.progress.successes >= 3 and seconds > 3 * (job.typical_seconds or 0) + 10


def event_view(event: PastEvent) -> views.Event:
    return views.Event(
        time=to_datetime(event.time),
        last_time=to_datetime(event.last_time),
        type=event.type,
        level=event.level,
        description=event.description,
        count=event.repeats,
    )


class TaskViews:
    def __init__(self, context: Context) -> None:
        self._context, self._explainer = context, LocalExplainer(context)
        self._cached: tuple[object, int, float, Layout] | None = None

    def page(self, job: Job, query: TaskQuery, revision: int) -> views.Page[views.TaskRow]:
        whys: dict[Phase, views.Why] = {}

        def rows_of(span: range, folded: bool) -> Iterable[views.TaskRow]:
            return [self._folded(job, span)] if folded and len(span) > 1 else self._rows(job, span, whys)

        return self._layout(job, query, revision).page(query, self._failure_rows(job, query), rows_of)

    def _layout(self, job: Job, query: TaskQuery, revision: int) -> Layout:
        """A layout costs as much as the array is mixed. For a dashboard, a dear one is kept a while."""
        key = (job.id, query.states, query.problems, query.text, query.order, query.fold, query.failure)
        if self._cached and self._cached[0] == key:
            _, made_at, good_until, layout = self._cached
            will_be_asked_again = query.fold and job.progress.state == State.RUNNING
            if made_at == revision or (will_be_asked_again and time.monotonic() < good_until):
                return layout
        began = time.monotonic()
        layout = Layout(self._context, job, query)
        self._cached = key, revision, began + 10 * (time.monotonic() - began), layout
        return layout

    def _failure_rows(self, job: Job, query: TaskQuery) -> list[views.TaskRow]:
        if not query.fold or query.text or job.phases.counts[Phase.FAILED] < 2:
            return []
        return [
            self._failure_row(cause) for cause in self._context.store.history.causes(job.id, _FAILURE_ROWS)
        ]

    @staticmethod
    def _failure_row(cause: Cause) -> views.TaskRow:
        words = exit_words(cause.outcome, cause.exit_code, cause.signal)
        return views.TaskRow(
            index=cause.first,
            state=State.FAILED,
            reason=Reason.FAILED,
            exit_code=cause.exit_code,
            why=f"{plural(cause.tasks, 'task')} failed with {with_line(words, cause.line)}.",
            note=cause.line
            if cause.line and cause.exit_code in _SAID_BY_THE_LINE
            else with_line(words, cause.line),
            count=cause.tasks,
            failure=cause.id,
        )

    def _folded(self, job: Job, span: range) -> views.TaskRow:
        phase, why = job.phases[span.start], self._explainer.task(job, span.start)
        return views.TaskRow(
            index=span.start,
            state=phase.state,
            reason=why.reason,
            why=None if phase == Phase.SUCCEEDED else why.text,
            note=why.note or plural(len(span), "task"),
            count=len(span),
            tries=int(span.start < job.progress.recorded_below),
        )

    def _rows(self, job: Job, span: range, whys: dict[Phase, views.Why]) -> Iterator[views.TaskRow]:
        if graph.is_dag(job):
            yield from (self._node_row(job, index) for index in span)
            return
        recorded = range(span.start, min(span.stop, job.progress.recorded_below))
        tasks = self._context.store.state.tasks(job.id, recorded) if recorded else {}
        pasts = self._context.store.history.last_attempts(job.id, recorded) if recorded else {}
        live = {attempt.task: attempt for attempt in job.holders.values()}
        first_waiting = job.phases.first(Phase.READY, Phase.STANDBY)
        for index in span:
            phase = job.phases[index]
            if phase not in _SAME_FOR_ALL or index == first_waiting:
                why = self._explainer.task(job, index)
            else:
                why = whys.get(phase) or whys.setdefault(phase, self._explainer.task(job, index))
            yield self._row(job, tasks.get(index) or Task(index), why, pasts.get(index), live.get(index))

    def _node_row(self, dag: Job, index: int) -> views.TaskRow:
        job, why = self._context.job(str(graph.node_id(dag, index))), self._explainer.task(dag, index)
        (rules, node), progress = nodes.node_of(job), job.progress
        return views.TaskRow(
            index=index,
            state=dag.phases[index].state,
            exit_code=node.result if node.verdict else None,
            reason=why.reason,
            why=None if why.reason in (Reason.RUNNING, Reason.SUCCEEDED) else why.text,
            note=why.note,
            tries=node.tries,
            max_tries=max(node.tries + (node.stage == "waiting"), 1) + rules.retries - node.retry,
            seconds=progress.started and round((progress.ended or time.time()) - progress.started, 3),
        )

    def _row(
        self, job: Job, task: Task, why: views.Why, past: PastAttempt | None, live: Attempt | None
    ) -> views.TaskRow:
        phase = job.phases[task.index]
        spent = job.progress.gang_failures if job.spec.gang else task.failures
        to_come = job.spec.retries - spent + job.node_retries_left + (not (live and live.began))
        row = views.TaskRow(
            index=task.index,
            state=phase.state,
            reason=why.reason,
            why=None if phase in (Phase.RUNNING, Phase.SUCCEEDED) else why.text,
            note=why.note,
            tries=task.attempts,
            max_tries=max(task.attempts, job.spec.retries + 1) + job.node_retries_left
            if phase.state.finished
            else task.attempts + to_come,
            counters=views.Counters(
                dispatches=task.dispatches,
                launches=task.launches,
                exceptions=task.exceptions,
                reconnects=task.reconnects,
                checkpoint_resumes=task.checkpoint_resumes,
            ),
        )
        if live and live.began:
            row.seconds = round(max(0, time.time() - live.began), 3)
            if phase == Phase.RUNNING:
                self._annotate_running(row, job, live, live.began)
        elif past and phase.state.finished:
            row.seconds = past.result.seconds
            row.exit_code = past.result.exit_code
        return row

    def _annotate_running(self, row: views.TaskRow, job: Job, attempt: Attempt, began: float) -> None:
        paths, now = self._context.log_paths(job.id, attempt.task, attempt.index), time.time()
        printed = tail.last_printed(paths)
        row.percent = tail.progress(paths) if printed else None
        parts = [f"{row.percent}%"] * (row.percent is not None)
        if straggles(job, now - began):
            parts.append(f"slow: others took {format_duration(job.typical_seconds or 0)}")
        if (quiet := now - (printed or began)) >= SILENT_AFTER:
            parts.append(f"silent for {format_duration(quiet // 60 * 60)}")
            row.why = f"Running, but {parts[-1]}. It may be buffering its output, or waiting for something."
        row.note = " · ".join(parts + [f"gpu {','.join(attempt.gpus)}"] * bool(attempt.gpus))

    def attempts(self, job: Job, index: int, numbers: range = range(2**62)) -> list[views.AttemptRow]:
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
                summary=wording.attempt_summary(past.result),
            )
            for past in self._context.store.history.attempts(job.id, index, numbers)
        ]
        live = self._context.live_attempt(job, index) if job.phases[index] in LIVE else None
        if live and live.began and live.index in numbers:
            running = views.AttemptRow(
                index=live.index,
                outcome=Outcome.RUNNING,
                start_time=to_datetime(live.began),
                seconds=round(max(0, time.time() - live.began), 3),
                gpus=list(live.gpus),
                summary="running",
            )
            rows.append(running)
        return rows

    def events(
        self, job: Job, index: int, attempts: list[views.AttemptRow], *, only: bool = False
    ) -> list[views.Event]:
        """Starts and ends are read off the attempts; only what they do not say is stored as events."""
        numbers = {attempt.index for attempt in attempts}
        stored = [
            it
            for it in self._context.store.history.events(job.id, index)
            if it.attempt in numbers or not only
        ]
        for number, event in enumerate(stored):
            if event.attempt >= 0:
                stored[number] = event._replace(description=f"Attempt {event.attempt}: {event.description}.")
        events = list(map(event_view, stored))
        for it in attempts:
            ending = f"{it.outcome.lower()}: {it.summary}" if it.exit_code is not None else it.summary
            edges = [
                (it.start_time, "started", Level.INFO),
                (it.end_time, ending, _LEVELS.get(it.outcome, Level.INFO)),
            ]
            events += [
                views.Event(
                    time=when,
                    last_time=when,
                    type=EventType.STATUS_CHANGED,
                    level=level,
                    description=f"Attempt {it.index} {what}.",
                )
                for when, what, level in edges
                if when
            ]
        return sorted(events, key=lambda event: event.time)

    def detail(self, job: Job, index: int) -> views.TaskDetail:
        attempts = self.attempts(job, index)
        given = self._context.store.submissions.task_input(job.id, index)
        return views.TaskDetail(
            **dict(next(self._rows(job, range(index, index + 1), {}))),
            job=str(job.id),
            name=job.spec.name,
            item=one_line(given) if isinstance(given, str) else None,
            needs=quotas.needs(self._context, job),
            events=self.events(job, index, attempts),
            attempts=attempts,
        )
