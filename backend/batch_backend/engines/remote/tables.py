"""Pages of remote jobs and tasks: filtered, sorted and folded as the local engine does it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from statistics import median
from typing import Any

from batch_backend.engines.common.task_table import FOLD_ABOVE, Rows
from batch_backend.engines.common.wording import with_line
from batch_backend.engines.remote import wording
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model import views
from batch_backend.model.queries import JobOrder, JobQuery, TaskQuery
from batch_backend.model.states import PROBLEMS, Reason, State
from batch_backend.model.targets import merged, parse_ranges, ranges_of
from batch_backend.model.units import format_duration, plural

_FAILURE_ROWS = 20
_MOST_NODES = 200
_JOBS_BY_URGENCY = "RUNNING CANCELLING SCHEDULED HELD QUEUED FAILED UNKNOWN SKIPPED CANCELLED SUCCEEDED"
_TASKS_BY_URGENCY = "FAILED UNKNOWN HELD CANCELLING RUNNING ASSIGNED PENDING SKIPPED CANCELLED SUCCEEDED"
_UNFOLDED = {State.FAILED, State.RUNNING, State.ASSIGNED, State.CANCELLING}
_TWINS = [{State.QUEUED, State.PENDING}, {State.SCHEDULED, State.ASSIGNED}]


def _wanted(states: list[State]) -> set[State]:
    return set(states).union(*(pair for pair in _TWINS if pair.intersection(states))) or set(State)


def _seconds(start: datetime | None, end: datetime | None) -> float | None:
    return max(0, round(((end or datetime.now(UTC)) - start).total_seconds(), 3)) if start else None


_ORDERS: dict[JobOrder, Callable[[RemoteJob], Any]] = {
    "newest": lambda job: 0,
    "oldest": lambda job: (job.create_time, len(job.id), job.id),
    "name": lambda job: job.spec.name,
    "state": lambda job: _JOBS_BY_URGENCY.find(job.state),
    "longest": lambda job: -(_seconds(job.start_time, job.end_time) or -1),
}


def job_row(job: RemoteJob) -> views.JobRow:
    why, counts = wording.job_why(job), job.counts
    uneventful = why.reason in (Reason.RUNNING, Reason.SUCCEEDED) and not counts.get(State.FAILED)
    return views.JobRow(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        counts=counts,
        why=None if uneventful else why.text,
        reason=why.reason,
        note=why.note,
        task_count=job.spec.task_count,
        priority=job.spec.priority,
        create_time=job.create_time,
        start_time=job.start_time,
        end_time=job.end_time,
        parent=job.parent,
        node_count=len(job.nodes),
    )


class JobTable:
    """Kept while the mirror and the query stay the same, so that paging through it is linear."""

    def __init__(self, jobs: Iterable[RemoteJob], query: JobQuery) -> None:
        states, words = _wanted(query.states), query.text.lower().split()
        self._jobs = [
            job
            for job in jobs
            if job.state in states
            and job.parent == query.parent
            and (not query.problems or not PROBLEMS.isdisjoint([job.state, *job.counts]))
            and all(it in " ".join([job.id, job.spec.name, job.state, *job.aliases]).lower() for it in words)
        ]
        self._jobs.sort(key=_ORDERS["oldest"], reverse=True)
        self._jobs.sort(key=_ORDERS[query.order])
        self._places = {job.id: place for place, job in enumerate(self._jobs)}

    def page(self, query: JobQuery) -> views.Page[views.JobRow]:
        anchor = self._places.get(query.anchor or "")
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        rows = list(map(job_row, self._jobs[offset : offset + query.limit]))
        return views.Page[views.JobRow](rows=rows, offset=offset, total=len(self._jobs), anchor=anchor)


def graph(jobs: Iterable[RemoteJob], start: RemoteJob) -> views.Graph:
    by_id = {job.id: job for job in jobs}
    parents = {key: [it.job for it in job.spec.after if it.job in by_id] for key, job in by_id.items()}
    children: defaultdict[str, list[str]] = defaultdict(list)
    for child, after in parents.items():
        for parent in after:
            children[parent].append(child)
    dag = by_id.get(start.parent or "", start)
    troubled = (it.job for it in dag.nodes if it.state in (State.FAILED, State.HELD, State.RUNNING))
    first = start.id if start.parent or not dag.nodes else next(troubled, dag.nodes[0].job)
    found, seen = [first], {first}
    for key in found:
        found += (fresh := [it for it in dict.fromkeys([*parents[key], *children[key]]) if it not in seen])
        seen.update(fresh)
    found += [it.job for it in dag.nodes if it.job not in seen]
    rows = {key: job_row(by_id[key]) for key in found[:_MOST_NODES]}
    stuck = {key for key, row in rows.items() if row.reason in (Reason.DEPENDENCY, Reason.SKIPPED)}
    waiting = {key for key in stuck if not rows[key].state.finished}
    nodes = [
        views.GraphNode(
            **dict(row),
            after=[it for it in parents[key] if it in rows],
            blocks=key not in stuck
            and row.state != State.SUCCEEDED
            and not (stuck if row.state.finished else waiting).isdisjoint(children[key]),
        )
        for key, row in rows.items()
    ]
    nodes.sort(key=lambda node: _ORDERS["oldest"](by_id[node.id]))
    return views.Graph(nodes=nodes, left_out=len(found) - len(nodes))


def _task_seconds(tasks: TaskRange) -> float | None:
    if not tasks.attempts or tasks.state in (State.PENDING, State.HELD, State.UNKNOWN):
        return None
    last = tasks.attempts[-1]
    return (
        last.seconds
        if last.end_time and last.seconds is not None
        else _seconds(last.start_time, last.end_time)
    )


def task_row(job: RemoteJob, tasks: TaskRange, span: range, typical: float | None = None) -> views.TaskRow:
    why, tries = wording.task_why(job, tasks), len(tasks.attempts)
    row = views.TaskRow(
        index=span.start,
        state=tasks.state,
        reason=why.reason,
        why=None if tasks.state in (State.RUNNING, State.SUCCEEDED) and not tasks.why else why.text,
        note=why.note or (plural(len(span), "task") if len(span) > 1 else ""),
        count=len(span),
        tries=tries,
        max_tries=max(tries, job.spec.retries + 1),
    )
    if len(span) == 1:
        row.exit_code, row.seconds = tasks.exit_code, _task_seconds(tasks)
        row.counters = tasks.counters or views.Counters(dispatches=tries, launches=tries)
    if tasks.state == State.RUNNING and typical is not None and (row.seconds or 0) > 3 * typical + 10:
        row.note = f"slow: others took {format_duration(typical)}"
    return row


class TaskTable:
    def __init__(self, job: RemoteJob, query: TaskQuery) -> None:
        self._job, self._groups = job, []
        if query.fold and not query.text and query.failure is None and job.counts.get(State.FAILED, 0) > 1:
            self._groups = list(map(_failure_row, wording.failures(job)[:_FAILURE_ROWS]))
        times = [it for tasks in job.tasks if tasks.state == State.SUCCEEDED and (it := _task_seconds(tasks))]
        self._typical = median(times) if len(times) >= 3 else None
        parts = list(_matching(job, query))
        if query.order == "state":
            parts.sort(key=lambda part: _TASKS_BY_URGENCY.find(part[1].state))
        elif query.order == "slowest":
            parts = [part for part in parts if _task_seconds(part[1]) is not None]
            parts.sort(key=lambda part: -(_task_seconds(part[1]) or 0))
        fold = query.fold and job.spec.task_count > FOLD_ABOVE and query.order != "slowest"
        self._rows = Rows(
            ((span, it.state if fold and it.state not in _UNFOLDED else None) for span, it in parts),
            in_order=query.order == "index",
        )

    def page(self, query: TaskQuery) -> views.Page[views.TaskRow]:
        return self._rows.page(query, self._groups, self._rows_of)

    def _rows_of(self, span: range, folded: bool) -> Iterator[views.TaskRow]:
        for part in [span] if folded else (range(index, index + 1) for index in span):
            tasks = self._job.task(part.start)
            assert tasks
            yield task_row(self._job, tasks, part, self._typical)


def _failure_row(failure: views.Failure) -> views.TaskRow:
    return views.TaskRow(
        index=failure.tasks[0],
        state=State.FAILED,
        reason=Reason.FAILED,
        exit_code=failure.exit_code,
        why=f"{plural(failure.count, 'task')} failed with {with_line(failure.cause, failure.line)}.",
        note=failure.line or failure.cause,
        count=failure.count,
        failure=failure.id,
    )


def _matching(job: RemoteJob, query: TaskQuery) -> Iterator[tuple[range, TaskRange]]:
    states = _wanted(query.states) & (PROBLEMS if query.problems else set(State))
    among = None
    if text := query.text.strip().lower():
        if ranges := parse_ranges(text):
            among = merged(ranges)
        elif named := {state for state in states if state.lower().startswith(text)}:
            states = named
        else:
            groups = (it for it in wording.failures(job) if text in f"{it.cause} {it.line}".lower())
            among = ranges_of(index for failure in groups for index in failure.tasks)
    if query.failure is not None:
        group = (index for it in wording.failures(job) if it.id == query.failure for index in it.tasks)
        among = ranges_of(it for it in group if among is None or any(it in span for span in among))
    return ((span, tasks) for span, tasks in within(job, among) if tasks.state in states)


def within(job: RemoteJob, among: list[range] | None) -> Iterator[tuple[range, TaskRange]]:
    """Each record's share of the ranges, which are in order."""
    ranges, place = [range(2**62)] if among is None else among, 0
    for tasks in job.tasks:
        while place < len(ranges) and ranges[place].start < tasks.indexes.stop:
            if span := range(
                max(tasks.first, ranges[place].start), min(tasks.indexes.stop, ranges[place].stop)
            ):
                yield span, tasks
            if ranges[place].stop > tasks.indexes.stop:
                break
            place += 1
