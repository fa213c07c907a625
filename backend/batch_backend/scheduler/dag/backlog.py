"""This module spreads the work on a large DAG's nodes over many decisions, so that it holds up nobody.

What concerns more nodes than one decision may load goes into the DAG's *backlog*, which is stored with it.
A request becomes an `Errand`, and the end of a parent leaves its children to be reviewed. A node runs its
errands before it does anything else, so the outcome is that of a request carried out at once. While a DAG has
a backlog it admits no node, as one of a higher priority may be about to come, and it does not end.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from batch_backend.model.targets import ranges_of
from batch_backend.scheduler import edges
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Errand, Job
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

NODES_PER_DECISION = 100
"""A decision takes so many nodes from the backlogs, admits as many, and loads as many for its own events."""


def load_or_put_off(
    state: SchedulerState, dag: Job, spans: Sequence[range], errand: Errand
) -> list[Job] | None:
    """Return the nodes at these indexes, marked as changed, for the caller to act on.

    If they are too many, or earlier errands must come first, leave the errand for them and return None.
    """
    count = sum(map(len, spans))
    if dag.progress.errands or count > state.loads_left:
        put_off(state, dag, spans, errand)
        return None
    state.loads_left -= count
    nodes = (state.edit_job(graph.node_id(dag, index)) for span in spans for index in span)
    return [node for node in nodes if node]


def put_off(state: SchedulerState, dag: Job, spans: Sequence[range], errand: Errand) -> None:
    """Leave the errand for the nodes at these indexes. One that only repeats the last is merged with it."""
    if not spans:
        return
    errands = state.edit(dag).progress.errands
    if errand.rise or not errands or replace(errands[-1], left=[]) != errand:
        errands.append(errand)
    for span in spans:
        edges.add(errands[-1].left, span)
    state.with_backlog[dag.id] = dag


def review_later(state: SchedulerState, dag: Job, phases: Collection[Phase], within: range | None) -> None:
    """Have the nodes that are in these phases loaded and settled in their turn."""
    for span in dag.phases.find(phases, within):
        edges.add(state.edit(dag).progress.to_review, span)
        state.with_backlog[dag.id] = dag


def put_off_dependents(state: SchedulerState, job: Job, dependents: list[int]) -> list[int]:
    """Leave the job's dependents that are nodes to be reviewed later, and return the others.

    Such nodes are the job's own children, or the first nodes of a DAG that is itself among the dependents.
    """
    others = sorted(dependents)

    def take_nodes_of(dag: Job) -> None:
        ids = graph.all_node_ids(dag)
        nodes = slice(bisect_left(others, ids.start), bisect_left(others, ids.stop))
        phases = UNFINISHED if job.has_ended else (*UNFINISHED, Phase.SKIPPED)
        for span in ranges_of(node - ids.start for node in others[nodes]):
            review_later(state, dag, phases, span)
        del others[nodes]

    if own_dag := graph.dag_of(state, job):
        take_nodes_of(own_dag)
    for dependent in others:  # what is taken out lies ahead, as a DAG has a lower id than its nodes
        if (other := state.peek(dependent)) and graph.is_dag(other):
            take_nodes_of(other)
    return others


def wake_line(state: SchedulerState, dag: Job) -> None:
    """Have the DAG's dormant nodes that wait only for their turn loaded, by priority."""
    dag.line = deque(state.archive.line(dag.id))
    if dag.line:
        state.with_backlog[dag.id] = dag


def has_errand(state: SchedulerState, job: Job) -> bool:
    """Return whether the job is a node that an errand has yet to reach."""
    node = job.progress.node
    dag = state.with_backlog.get(node.dag) if node else None
    return bool(node and dag and any(edges.contains(each.left, node.index) for each in dag.progress.errands))


def take_errands(state: SchedulerState, node: Job, dag: Job) -> list[Errand]:
    """Take the node out of its DAG's backlog, and mark it to be settled. Return its errands, oldest first."""
    progress = dag.progress
    index = node.id - graph.node_id(dag, 0)
    due = [errand for errand in progress.errands if edges.contains(errand.left, index)]
    if due or edges.contains(progress.to_review, index):
        state.edit(dag)
        state.edit(node)
        for left in (progress.to_review, *(errand.left for errand in due)):
            edges.remove(left, index)
        progress.errands = [errand for errand in progress.errands if errand.left]
    return due


def next_nodes(state: SchedulerState) -> Iterator[Job]:
    """Yield this decision's share of each backlog, marked as changed. Catch each up before the next."""
    share = max(1, NODES_PER_DECISION // max(1, len(state.with_backlog)))
    for dag in list(state.with_backlog.values())[:NODES_PER_DECISION]:
        for _ in range(share):
            if (node_id := _next_id(dag)) is None:
                break
            node = state.edit_job(node_id)
            assert node
            yield node
        state.with_backlog[dag.id] = state.with_backlog.pop(dag.id)  # so that the others come first next time


def _next_id(dag: Job) -> int | None:
    progress = dag.progress
    if left := progress.errands[0].left if progress.errands else progress.to_review:
        return graph.node_id(dag, left[0])
    while dag.line:
        if graph.is_unfinished_node(dag, node_id := dag.line.popleft()):
            return node_id
    return None


def forget_emptied(state: SchedulerState) -> None:
    """Keep in `with_backlog` only the DAGs that still have nodes to load."""
    for dag in list(state.with_backlog.values()):
        if not dag.has_backlog and (not dag.line or dag.has_ended or not graph.is_dag(dag)):
            dag.line = None
            del state.with_backlog[dag.id]
