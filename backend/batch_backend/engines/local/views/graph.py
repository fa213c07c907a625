"""This module finds the local jobs that dependencies tie to one job, or the nodes of a DAG."""

from collections import deque
from itertools import chain, islice

from batch_backend.engines.common.targets import earlier_jobs
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.model.states import State
from batch_backend.model.views import Graph, GraphNode
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import LIVE, Phase

_MAX_NODES = 200


def _nearest(context: Context, start: Job) -> tuple[list[Job], int]:
    """Return the jobs nearest to `start`, and how many more are known to lie just beyond them."""
    seen = {start.id}
    queue = deque([start.id])
    found: list[Job] = []
    while queue and len(found) < _MAX_NODES:
        if job := context.state.peek(queue.popleft()):
            found.append(job)
            parents = map(int, earlier_jobs(job.spec))
            for other in [*parents, *context.state.archive.dependents(job.id)]:
                if other not in seen:
                    seen.add(other)
                    queue.append(other)
    return sorted(found, key=lambda job: job.id), len(queue)


def _notable_node(context: Context, dag: Job) -> Job:
    """Return a node that is in trouble, or else one that is running, or else the first."""
    preferences = ((Phase.HELD, Phase.FAILED), LIVE, tuple(Phase))
    node_ids = chain.from_iterable(graph.node_ids(dag, phases) for phases in preferences)
    return context.job(str(next(node_ids)))


def _nodes(context: Context, dag: Job, near: Job | None) -> tuple[list[Job], int]:
    """Return a DAG's nodes, and how many are left out. Of a large DAG, those near one node are shown."""
    candidates = []
    if dag.spec.task_count > _MAX_NODES:
        nearest, _ = _nearest(context, near or _notable_node(context, dag))
        candidates = [job.id for job in nearest if job.progress.node and job.progress.node.dag == dag.id]
    candidates += islice(graph.node_ids(dag, tuple(Phase)), _MAX_NODES)
    shown = list(dict.fromkeys(candidates))[:_MAX_NODES]
    jobs = [context.state.peek(job_id) for job_id in sorted(shown)]
    return [job for job in jobs if job], dag.spec.task_count - len(shown)


def job_graph(context: Context, start: Job) -> Graph:
    """Return the graph around a job: its DAG if it is or is in one, and otherwise its dependencies."""
    if graph.is_dag(start):
        jobs, left_out = _nodes(context, start, None)
    elif dag := graph.dag_of(context.state, start):
        jobs, left_out = _nodes(context, dag, start)
    else:
        jobs, left_out = _nearest(context, start)
    awaited = {other for job in jobs for other, _ in job.progress.waiting_on if not job.progress.stopped_by}
    awaited |= {
        int(job.spec.after_each)
        for job in jobs
        if job.spec.after_each and (job.phases.unfinished or job.phases.counts[Phase.SKIPPED])
    }
    nodes = []
    for job in jobs:
        row = JobViews(context).row(job)
        after = earlier_jobs(job.spec)
        blocks = job.id in awaited and not job.progress.waiting_on and row.state != State.SUCCEEDED
        nodes.append(GraphNode(**dict(row), after=after, after_each=job.spec.after_each, blocks=blocks))
    return Graph(nodes=nodes, left_out=left_out)
