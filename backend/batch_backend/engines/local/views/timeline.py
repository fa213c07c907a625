"""This module makes the timeline of a local job, from a number of rows that does not grow with the job."""

from itertools import islice

from batch_backend.engines.common import timeline
from batch_backend.engines.common.timeline import TaskRuns
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.inputs import job_params
from batch_backend.model.states import Outcome, State
from batch_backend.model.usage import Census, Run, Timeline, TimelineQuery
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.store.usage import census_of, is_large

_MIN_SAMPLE = 20
"""The usual length of a large job's tasks is judged from at least this many."""
_NODE_OUTCOMES = {State.SUCCEEDED: Outcome.SUCCEEDED, State.FAILED: Outcome.FAILED}


def job_timeline(context: Context, job: Job, query: TimelineQuery) -> Timeline:
    start = job.progress.created
    end = max(start, job.progress.ended or context.clock())
    reader = _TaskReader(context, job)
    if is_large(job):
        sample = reader.read(_sample(job, max(query.lanes, _MIN_SAMPLE)))
        notable = reader.read(_notable(context, job, query).difference(task.first for task in sample))
        tasks = sorted([*sample, *notable], key=lambda task: task.first)
        stored = [census for census in context.store.usage.censuses(job.id) if start < census.time < end]
        censuses = [Census(time=start, waiting=job.spec.task_count), *stored, census_of(job, end)]
    else:
        tasks = sample = reader.read(set(range(job.spec.task_count)))
        censuses = timeline.censuses_of(tasks, start, end)
    usual = None if graph.is_dag(job) else timeline.usual_seconds(sample)  # nodes are not alike
    return Timeline(
        start=to_datetime(start),
        end=to_datetime(end),
        task_count=job.spec.task_count,
        activity=timeline.activity_of(censuses, start, end),
        lanes=timeline.lanes_of(tasks, query.lanes, usual, job_params(context, job).of, query.task),
        usual_seconds=usual,
    )


def _sample(job: Job, size: int) -> set[int]:
    """Return tasks that are spread evenly over those which have been started."""
    started_below = job.spec.task_count if graph.is_dag(job) else job.progress.recorded_below
    return set(timeline.evenly(max(started_below, size), size))


def _notable(context: Context, job: Job, query: TimelineQuery) -> set[int]:
    """Return the task that was asked for, and those that took longest, run longest or failed first."""
    half = (query.lanes + 1) // 2
    return {
        *([query.task] if query.task is not None and query.task < job.spec.task_count else []),
        *context.store.usage.tasks_of_longest_attempts(job.id, half),
        *(attempt.task for attempt in islice(job.holders.values(), half)),
        *context.store.usage.first_failed_tasks(job.id, query.lanes // 4),
    }


class _TaskReader:
    """This reads when a job's tasks ran or, for a DAG, its nodes."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self._job = job
        self._now = context.clock()
        self._live = {attempt.task: attempt for attempt in job.holders.values()}

    def read(self, indexes: set[int]) -> list[TaskRuns]:
        runs_of = self._runs_of_node if graph.is_dag(self._job) else self._runs_of_task
        return [
            TaskRuns(first=index, state=self._job.phases[index].state, runs=runs_of(index))
            for index in sorted(indexes)
        ]

    def _runs_of_task(self, index: int) -> list[Run]:
        runs = self._context.store.usage.runs(self._job.id, index)
        if (live := self._live.get(index)) and live.began:
            runs.append(
                Run(start=live.began, end=None, outcome=Outcome.RUNNING, seconds=live.seconds(self._now))
            )
        return runs

    def _runs_of_node(self, index: int) -> list[Run]:
        progress = self._context.job(str(graph.node_id(self._job, index))).progress
        if not progress.started:
            return []
        outcome = _NODE_OUTCOMES.get(progress.state, Outcome.CANCELLED) if progress.ended else Outcome.RUNNING
        seconds = (progress.ended or self._now) - progress.started
        return [Run(start=progress.started, end=progress.ended, outcome=outcome, seconds=seconds)]
