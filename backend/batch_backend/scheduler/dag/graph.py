"""This module treats a DAG as a whole: a job whose tasks never run, but each show the state of one node.

A node that waits for its parents shows as BACKOFF, to tell it from one that could start. FINAL and SERVICE
nodes are the DAG's *extras*.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from batch_backend.model.states import State
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import DagEnded
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

_JOB_STATES = {phase: phase.state.for_job for phase in Phase}


def is_dag(job: Job) -> bool:
    """Return whether the job has nodes. A SUBDAG node has none until its file has been read."""
    return job.progress.first_node is not None


def node_id(dag: Job, index: int) -> int:
    """Return the job id of the node that the DAG's task `index` shows."""
    assert dag.progress.first_node is not None
    return dag.progress.first_node + index


def all_node_ids(dag: Job) -> range:
    return range(node_id(dag, 0), node_id(dag, dag.phases.size))


def node_ids(dag: Job, phases: Collection[Phase], among: Sequence[range] | None = None) -> Iterator[int]:
    """Return the job ids of the nodes that are in these phases now, optionally only `among` some tasks."""
    spans = [span for part in among or [range(dag.phases.size)] for span in dag.phases.find(phases, part)]
    return (node_id(dag, index) for span in spans for index in span)


def is_unfinished_node(dag: Job, job_id: int) -> bool:
    """Return whether the job is one of the DAG's nodes, and has not ended."""
    index = job_id - node_id(dag, 0)
    return 0 <= index < dag.phases.size and dag.phases[index] in UNFINISHED


def dag_of(state: SchedulerState, job: Job) -> Job | None:
    """Return the DAG that the job is a node of. A node of a SUBDAG's earlier try has none."""
    node = job.progress.node
    if not node:
        return None
    dag = state.peek(node.dag)
    return dag if dag and dag.progress.first_node == job.id - node.index else None


def states_of(state: SchedulerState, job: Job, others: Iterable[int]) -> Iterator[State | None]:
    """Yield the state of each other job, or None if it is gone. No node of the job's own DAG is loaded."""
    dag = dag_of(state, job)
    siblings = all_node_ids(dag) if dag else range(0)
    for other_id in others:
        if dag and other_id in siblings:
            yield _JOB_STATES[dag.phases[other_id - siblings.start]]
        else:
            other = state.peek(other_id)
            yield other.progress.state if other else None


def has_nodes_left(dag: Job) -> bool:
    """Return whether any node but the extras has yet to end, or may be about to come back."""
    return dag.has_backlog or bool(count(dag, *UNFINISHED))


def count(dag: Job, *phases: Phase) -> int:
    """Return how many nodes are in these phases, leaving out FINAL and SERVICE nodes."""
    assert dag.spec.dag
    return dag.phases.count(*phases) - sum(dag.phases[index] in phases for index in dag.spec.dag.extras)


def update_parent(state: SchedulerState, job: Job, job_state: State) -> None:
    """Show the node's state in its DAG's task."""
    node = job.progress.node
    assert node
    if job_state != State.QUEUED:
        phase = Phase[job_state.for_task.name]
    elif node.stage == "waiting":
        phase = Phase.BACKOFF
    else:
        phase = Phase.ASSIGNED if job.id in state.to_prepare else Phase.READY
    if (dag := dag_of(state, job)) and dag.phases[node.index] != phase:
        state.edit(dag).phases.set(range(node.index, node.index + 1), phase, checked=False)


def state_of(dag: Job) -> State:
    """Return the state that the DAG's nodes put it in."""
    phases = dag.phases
    progress = dag.progress
    if not phases.unfinished and not dag.has_backlog:
        return _end_state(dag)
    if progress.stopped_by == "user":
        return State.CANCELLING
    if phases.count(Phase.RUNNING, Phase.CANCELLING):
        return State.RUNNING
    if phases.count(*LIVE):
        return State.RUNNING if progress.state == State.RUNNING else State.SCHEDULED
    return State.HELD if phases.counts[Phase.HELD] and not phases.counts[Phase.READY] else State.QUEUED


def _end_state(dag: Job) -> State:
    assert dag.spec.dag
    if dag.progress.stopped_by == "user":
        return State.CANCELLED
    if (final := dag.spec.dag.final) is not None:
        return dag.phases[final].state
    if dag.progress.aborted_by is not None:
        return State.FAILED if dag.progress.returned else State.SUCCEEDED
    worst = (Phase.FAILED, Phase.CANCELLED, Phase.SKIPPED)
    return next((phase.state for phase in worst if count(dag, phase)), State.SUCCEEDED)


def status(dag: Job) -> int:
    """Return DAGMan's DAG_STATUS: 4 if it was removed, 3 if aborted, 2 if a node failed, or else 0."""
    if dag.progress.stopped_by == "user":
        return 4
    if dag.progress.aborted_by is not None:
        return 3
    return 2 if count(dag, Phase.FAILED, Phase.CANCELLED) else 0


def note_end(state: SchedulerState, dag: Job) -> None:
    """Emit `DagEnded` with the done and failed nodes.

    They are copied now, because a SUBDAG's retry may reset them in this very decision.
    """
    assert dag.spec.dag
    job_state = _end_state(dag)
    if job_state == State.SKIPPED:
        return
    left = count(dag, Phase.FAILED, Phase.CANCELLED, Phase.SKIPPED)
    aborted_well = dag.progress.aborted_by is not None and not dag.progress.returned
    if job_state == State.SUCCEEDED and (not left or aborted_well):
        state.decisions.notices.append(DagEnded(dag, done=None, failed=[]))
    else:
        extras = {node_id(dag, index) for index in dag.spec.dag.extras}
        done = [node for node in node_ids(dag, (Phase.SUCCEEDED,)) if node not in extras]
        state.decisions.notices.append(DagEnded(dag, done, list(node_ids(dag, (Phase.FAILED,)))))
