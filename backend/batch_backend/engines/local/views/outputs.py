"""This module tells the table of results, and the search, about the attempts of local jobs."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence

from batch_backend.engines.common.grep import Scope
from batch_backend.engines.common.outputs import Run
from batch_backend.engines.common.task_table import TaskSource
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.tasks import LocalTasks, is_final
from batch_backend.logs.layout import LogPaths
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase
from batch_backend.store.last_runs import last_runs, next_started_job


class LocalOutputs:
    """This is the `JobOutputs` of a local job. A DAG's task has the attempts of its node's first task."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self._job = job
        self._folder = str(context.home.logs(job.id))
        self.id = self.key = str(job.id)
        self.tasks: TaskSource = LocalTasks(context, job)
        running_below = max((attempt.task + 1 for attempt in job.holders.values()), default=0)
        recorded_below = job.spec.task_count if graph.is_dag(job) else job.progress.recorded_below
        self.ran_below = min(job.spec.task_count, max(recorded_below, running_below))

    def stem(self, task: int, attempt: int) -> str:
        return LogPaths.of(self._folder, task, attempt).stem

    def runs(self, tasks: range) -> list[Run]:
        job = self._job
        if graph.is_dag(job):
            return list(self._node_runs(tasks))
        all_succeeded = job.phases.counts[Phase.SUCCEEDED] == job.spec.task_count
        runs = {}
        for task, attempt, outcome, code, seconds, peak in last_runs(
            self._context.store.database, job.id, tasks
        ):
            stem = self.stem(task, attempt)
            phase = Phase.SUCCEEDED if all_succeeded else job.phases[task]
            if phase.state.finished and is_final(outcome, phase):
                runs[task] = Run(task, attempt, stem, False, code, seconds, peak)
            else:
                runs[task] = Run(task, attempt, stem, False, None, None, None)
        for live in job.holders.values():
            if live.began and live.task in tasks:
                seconds = round(max(0, self._context.clock() - live.began), 3)
                runs[live.task] = Run(
                    live.task, live.index, self.stem(live.task, live.index), True, None, seconds, None
                )
        return sorted(runs.values())

    def _node_runs(self, tasks: range) -> Iterator[Run]:
        for task in range(tasks.start, min(tasks.stop, self.ran_below)):
            if node := self._context.state.peek(graph.node_id(self._job, task)):
                for run in LocalOutputs(self._context, node).runs(range(1)):
                    yield run._replace(task=task)

    async def fetch(self, runs: Sequence[Run]) -> list[str]:
        return []


def _node_ids(context: Context, dag: Job, tasks: list[range] | None) -> Iterator[int]:
    """Yield the ids of these nodes and of their latest scripts, and likewise those of any SUBDAG."""
    for node_id in graph.node_ids(dag, tuple(Phase), tasks):
        if (node := context.state.peek(node_id)) and node.progress.node:
            yield from node.progress.node.scripts.values()
            yield from _node_ids(context, node, None) if graph.is_dag(node) else [node_id]


def _started_ids(context: Context, first: int) -> Iterator[int]:
    while (job_id := next_started_job(context.store.database, first)) is not None:
        yield job_id
        first = job_id + 1


async def scopes(context: Context, ref: str | None, first_job: str) -> AsyncGenerator[Scope, None]:
    """Yield what a search of `ref`, or of every job, covers: from the job with this id on, in order."""
    first = int(first_job) if first_job.isascii() and first_job.isdigit() and len(first_job) < 19 else 0
    job_ids = _started_ids(context, first)
    if ref is not None:
        named, tasks = context.target(ref)
        if not graph.is_dag(named):
            yield Scope(LocalOutputs(context, named), tasks)
            return
        job_ids = (job_id for job_id in sorted(_node_ids(context, named, tasks)) if job_id >= first)
    for job_id in job_ids:
        if (job := context.state.peek(job_id)) and not graph.is_dag(job):
            yield Scope(LocalOutputs(context, job))
        await asyncio.sleep(0)
