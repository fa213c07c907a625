"""This module makes the rows, pages and graphs of a remote engine's jobs and tasks."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from typing import Any

from batch_backend.engines.common.distinction import GroupInputs
from batch_backend.engines.common.targets import earlier_jobs
from batch_backend.engines.common.task_table import (
    EVERY_TASK,
    FailureGroup,
    TaskSpan,
    TaskTable,
    failure_rows,
)
from batch_backend.engines.remote import wording
from batch_backend.engines.remote.progress import Progress, runs_of
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model import views
from batch_backend.model.queries import JobQuery, TaskQuery
from batch_backend.model.states import JOBS_BY_URGENCY, PROBLEMS, JobOrder, Reason, State
from batch_backend.model.units import plural

_MAX_GRAPH_NODES = 200


def _creation_order(job: RemoteJob) -> tuple[datetime, int, str]:
    return job.create_time, len(job.id), job.id


def job_row(job: RemoteJob) -> views.JobRow:
    progress = Progress(job, time.time())
    why = wording.with_flags(wording.job_why(job), progress.flags)
    counts = job.counts
    is_notable = counts.get(State.FAILED) or progress.flags.counts
    uneventful = why.reason in (Reason.RUNNING, Reason.SUCCEEDED) and not is_notable
    return views.JobRow(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        counts=counts,
        why=None if uneventful else job.addressed(why.text),
        reason=why.reason,
        note=why.note,
        task_count=job.spec.task_count,
        priority=job.spec.priority,
        create_time=job.create_time,
        start_time=job.start_time,
        end_time=job.end_time,
        running_seconds=progress.running_seconds,
        rate=progress.rate,
        remaining_seconds=progress.remaining_seconds,
        flags=progress.flags.counts,
        paused=not job.state.finished and any(tasks.is_paused for tasks in job.tasks),
        parent=job.parent,
        node_count=len(job.nodes),
    )


def _matches(job: RemoteJob, query: JobQuery, now: float) -> bool:
    if job.parent != query.parent:
        return False
    if query.states and job.state not in {state.for_job for state in query.states}:
        return False
    if (
        query.problems
        and PROBLEMS.isdisjoint([job.state, *job.counts])
        and not Progress(job, now).flags.counts
    ):
        return False
    ended = (job.end_time or job.create_time) if job.state.finished else None
    if query.since and ended and ended < query.since:
        return False
    if query.ended_after and not (ended and ended > query.ended_after):
        return False
    if query.name and not fnmatchcase(job.spec.name, query.name):
        return False
    for name, _, value in (label.partition("=") for label in query.labels):
        if job.spec.labels.get(name) != value:
            return False
    searched = " ".join([job.id, job.spec.name, job.state, *job.aliases]).lower()
    return all(word in searched for word in query.text.lower().split())


def _seconds_shown(job: RemoteJob, now: float) -> float:
    """Return the job's time spent running, or else the time since its start. Before that it is -1."""
    if (seconds := Progress(job, now).running_seconds) is not None:
        return seconds
    if not job.start_time:
        return -1
    return (job.end_time.timestamp() if job.end_time else now) - job.start_time.timestamp()


class RemoteJobTable:
    """This holds the jobs that match a query, in order.

    It is kept while the mirror and the query stay the same, so that paging through it takes linear time.
    """

    def __init__(self, jobs: Iterable[RemoteJob], query: JobQuery, now: float) -> None:
        sort_keys: dict[JobOrder, Callable[[RemoteJob], Any]] = {
            "oldest": _creation_order,
            "name": lambda job: job.spec.name,
            "state": lambda job: JOBS_BY_URGENCY.index(job.state.for_job),
            "longest": lambda job: -_seconds_shown(job, now),
        }
        # Newest first is the default order, and breaks the ties of every other.
        matching = (job for job in jobs if _matches(job, query, now))
        self._jobs = sorted(matching, key=_creation_order, reverse=True)
        if query.order != "newest":
            self._jobs.sort(key=sort_keys[query.order])
        self._places = {job.id: place for place, job in enumerate(self._jobs)}

    def page(self, query: JobQuery) -> views.Page[views.JobRow]:
        anchor = self._places.get(query.anchor or "")
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        rows = list(map(job_row, self._jobs[offset : offset + query.limit]))
        return views.Page[views.JobRow](rows=rows, offset=offset, total=len(self._jobs), anchor=anchor)


def graph(jobs: Iterable[RemoteJob], start: RemoteJob) -> views.Graph:
    """Return the jobs that dependencies tie to `start`, or the nodes of its DAG, cut down to the nearest."""
    by_id = {job.id: job for job in jobs}
    parents: defaultdict[str, list[str]] = defaultdict(list)
    children: defaultdict[str, list[str]] = defaultdict(list)
    for job in by_id.values():
        for earlier in earlier_jobs(job.spec):
            if earlier in by_id:
                parents[job.id].append(earlier)
                children[earlier].append(job.id)
    dag = by_id.get(start.parent or "", start)
    first = start.id
    if dag.nodes and not start.parent:
        notable = (node.job for node in dag.nodes if node.state in (State.FAILED, State.HELD, State.RUNNING))
        first = next(notable, dag.nodes[0].job)
    found, seen = [first], {first}
    for job_id in found:  # the list grows as it is walked, which makes the search breadth-first
        for neighbour in [*parents[job_id], *children[job_id]]:
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    found += [node.job for node in dag.nodes if node.job not in seen]

    rows = {job_id: job_row(by_id[job_id]) for job_id in found[:_MAX_GRAPH_NODES]}
    blocked = {row.id for row in rows.values() if row.reason in (Reason.DEPENDENCY, Reason.SKIPPED)}

    def blocks(row: views.JobRow) -> bool:
        if row.id in blocked or row.state == State.SUCCEEDED:
            return False
        blocked_children = blocked.intersection(children[row.id])
        return any(row.state.finished or not rows[child].state.finished for child in blocked_children)

    nodes = [
        views.GraphNode(
            **dict(row),
            after=[parent for parent in parents[row.id] if parent in rows],
            after_each=by_id[row.id].spec.after_each,
            blocks=blocks(row),
        )
        for row in rows.values()
    ]
    nodes.sort(key=lambda node: _creation_order(by_id[node.id]))
    return views.Graph(nodes=nodes, left_out=len(found) - len(nodes))


def task_seconds(tasks: TaskRange, now: float) -> float | None:
    """Return how long the last attempt ran, or has run, without its pauses."""
    if not tasks.attempts or tasks.state in (State.PENDING, State.HELD, State.UNKNOWN):
        return None
    runs = runs_of(tasks, now)
    return runs[-1].seconds if runs and runs[-1].outcome == tasks.attempts[-1].outcome else None


def task_row(job: RemoteJob, tasks: TaskRange, span: range, now: float) -> views.TaskRow:
    """Return one row for the tasks in `span`, the first of which is in `tasks`."""
    why = wording.task_why(job, tasks)
    uneventful = tasks.state in (State.RUNNING, State.SUCCEEDED) and not tasks.why
    tries = len(tasks.attempts)
    row = views.TaskRow(
        index=span.start,
        state=tasks.state,
        reason=why.reason,
        why=None if uneventful else job.addressed(why.text, [span]),
        note=why.note,
        count=len(span),
        tries=tries,
        max_tries=max(tries, job.spec.retries + 1),
    )
    if len(span) == 1:
        row.params = job.params.of(span.start)
        row.exit_code = tasks.exit_code
        row.seconds = task_seconds(tasks, now)
        row.counters = tasks.counters or views.Counters(dispatches=tries, launches=tries)
    elif not row.note:
        row.note = plural(len(span), "task")
    return row


def flagged(row: views.TaskRow, progress: Progress) -> views.TaskRow:
    """Return the row with the task's flags, and with words on those."""
    vitals = progress.vitals.get(row.index)
    if not vitals or not vitals.flags:
        return row
    changes = {"flags": vitals.flags, "why": vitals.why, "note": vitals.note(vitals.flags[0])}
    return row.model_copy(update=changes)


class RemoteTasks:
    """This is the `TaskSource` of a remote job."""

    def __init__(self, job: RemoteJob, now: float) -> None:
        self._job = job
        self._now = now
        self.task_count = job.spec.task_count
        self.failed_count = job.counts.get(State.FAILED, 0)
        self.params = job.params

    @cached_property
    def _failures(self) -> dict[int, views.Failure]:
        return {failure.id: failure for failure in wording.failures(self._job)}

    def spans(self, states: set[State], among: list[range]) -> list[TaskSpan]:
        parts = tasks_within(self._job, among)
        return [TaskSpan(span, tasks.state) for span, tasks in parts if tasks.state in states]

    def failure_groups(self, limit: int | None = None) -> list[FailureGroup]:
        return [
            FailureGroup(
                id=failure.id,
                first_task=failure.tasks[0],
                size=failure.count,
                exit_code=failure.exit_code,
                cause=failure.cause,
                line=failure.line,
            )
            for failure in islice(self._failures.values(), limit)
        ]

    def failed_tasks(self, group: int) -> list[int]:
        return self._failures[group].tasks if group in self._failures else []

    def inputs_of_group(self, group: int) -> GroupInputs:
        return wording.inputs_of_group(self._job, self.failed_tasks(group))

    def durations(self) -> dict[int, float]:
        seconds = {tasks.first: task_seconds(tasks, self._now) for tasks in self._job.tasks}
        return {index: value for index, value in seconds.items() if value is not None}


class RemoteTaskTable:
    """This holds the tasks of one job that match a query. It is kept as a `RemoteJobTable` is."""

    def __init__(self, job: RemoteJob, query: TaskQuery, now: float) -> None:
        source = RemoteTasks(job, now)
        flagged_tasks = [index for index, vitals in Progress(job, now).vitals.items() if vitals.flags]
        self._job = job
        self._table = TaskTable(source, query, flagged=flagged_tasks)
        self._groups = failure_rows(source, query)

    def page(self, query: TaskQuery, now: float) -> views.Page[views.TaskRow]:
        progress = Progress(self._job, now)

        def make_rows(span: range, folded: bool) -> list[views.TaskRow]:
            parts = [span] if folded else [range(index, index + 1) for index in span]
            return [self._row(part, progress, now) for part in parts]

        return self._table.page(query, self._groups, make_rows)

    def _row(self, span: range, progress: Progress, now: float) -> views.TaskRow:
        tasks = self._job.task(span.start)
        assert tasks
        row = task_row(self._job, tasks, span, now)
        return flagged(row, progress) if row.state == State.RUNNING else row


def tasks_within(job: RemoteJob, among: list[range] | None) -> Iterator[tuple[range, TaskRange]]:
    """Yield each of the job's task records with its share of the sorted ranges. None means every task."""
    ranges = [EVERY_TASK] if among is None else among
    place = 0
    for tasks in job.tasks:
        stop = tasks.indexes.stop
        while place < len(ranges) and ranges[place].start < stop:
            shared = range(max(tasks.first, ranges[place].start), min(stop, ranges[place].stop))
            if shared:
                yield shared, tasks
            if ranges[place].stop > stop:
                break
            place += 1
