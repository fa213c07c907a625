"""The jobs that dependencies tie to one job, or the nodes of a DAG."""

from collections import deque
from itertools import chain, islice

from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.model.states import State
from batch_backend.model.views import Graph, GraphNode
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import LIVE, Phase

_MOST_NODES = 200


def _nearest(context: Context, start: Job) -> tuple[list[Job], int]:
    """Those to show, and how many more are known to lie just beyond them."""
    seen, queue = {start.id}, deque([start.id])
    found: list[Job] = []
    while queue and len(found) < _MOST_NODES:
        if job := context.state.peek(queue.popleft()):
            found.append(job)
            for other in [*(int(it.job) for it in job.spec.after), *context.state.archive.dependents(job.id)]:
                if other not in seen:
                    seen.add(other)
                    queue.append(other)
    return sorted(found, key=lambda job: job.id), len(queue)


def _nodes(context: Context, dag: Job, near: Job | None) -> tuple[list[Job], int]:
    """Of a large DAG: those nearest to one node, which by default is one in trouble or at work."""
    everything, telling = graph.node_ids(dag, tuple(Phase)), ((Phase.HELD, Phase.FAILED), LIVE, tuple(Phase))
    wanted = []
    if dag.spec.task_count > _MOST_NODES:
        first = next(it for phases in telling for it in graph.node_ids(dag, phases))
        nearest = _nearest(context, near or context.job(str(first)))[0]
        wanted = [it.id for it in nearest if it.progress.node and it.progress.node.dag == dag.id]
    shown = list(dict.fromkeys(chain(wanted, islice(everything, _MOST_NODES))))[:_MOST_NODES]
    return list(filter(None, map(context.state.peek, sorted(shown)))), dag.spec.task_count - len(shown)


def job_graph(context: Context, start: Job) -> Graph:
    if graph.is_dag(start):
        jobs, left_out = _nodes(context, start, None)
    elif dag := graph.dag_of(context.state, start):
        jobs, left_out = _nodes(context, dag, start)
    else:
        jobs, left_out = _nearest(context, start)
    awaited = {other for job in jobs for other, _ in job.progress.waiting_on if not job.progress.stopped_by}
    nodes = [
        GraphNode(
            **dict(JobViews(context).row(job)),
            after=[it.job for it in job.spec.after],
            blocks=job.id in awaited
            and not job.progress.waiting_on
            and job.progress.state != State.SUCCEEDED,
        )
        for job in jobs
    ]
    return Graph(nodes=nodes, left_out=left_out)
