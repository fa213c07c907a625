"""A DAG as a whole. Each of its tasks never runs, but shows the state of one node.

A node that waits for its parents shows as BACKOFF, to tell it from one that could start.
"""

from collections.abc import Collection, Iterator, Sequence

from batch_backend.model.states import State
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import DagEnded
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

_PHASES = {State.QUEUED: Phase.READY, State.SCHEDULED: Phase.ASSIGNED}


def is_dag(job: Job) -> bool:
    """False for a SUBDAG node until its file has been read."""
    return job.progress.first_node is not None


def node_id(dag: Job, index: int) -> int:
    assert dag.progress.first_node is not None
    return dag.progress.first_node + index


def node_ids(dag: Job, phases: Collection[Phase], among: Sequence[range] | None = None) -> Iterator[int]:
    spans = [span for part in among or [range(dag.phases.size)] for span in dag.phases.find(phases, part)]
    return (node_id(dag, index) for span in spans for index in span)


def dag_of(state: SchedulerState, job: Job) -> Job | None:
    """None also for a node of an earlier try of a SUBDAG."""
    node = job.progress.node
    dag = state.peek(node.dag) if node else None
    return dag if node and dag and dag.progress.first_node == job.id - node.index else None


def count(dag: Job, *phases: Phase) -> int:
    """Of the nodes other than FINAL and SERVICE."""
    assert dag.spec.dag
    return dag.phases.count(*phases) - sum(dag.phases[index] in phases for index in dag.spec.dag.extras)


def update_parent(state: SchedulerState, job: Job, job_state: State) -> None:
    """Let the node's DAG know its state."""
    node, phase = job.progress.node, _PHASES[job_state] if job_state in _PHASES else Phase[job_state.name]
    assert node
    if phase == Phase.READY and (node.stage == "waiting" or job.id in state.to_prepare):
        phase = Phase.BACKOFF if node.stage == "waiting" else Phase.ASSIGNED
    if (dag := dag_of(state, job)) and dag.phases[node.index] != phase:
        state.edit(dag).phases.set(range(node.index, node.index + 1), phase, checked=False)


def state_of(dag: Job) -> State:
    phases, progress = dag.phases, dag.progress
    if not phases.count(*UNFINISHED):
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
    """DAGMan's DAG_STATUS."""
    if dag.progress.stopped_by == "user":
        return 4
    return 3 if dag.progress.aborted_by is not None else 2 if count(dag, Phase.FAILED, Phase.CANCELLED) else 0


def note_end(state: SchedulerState, dag: Job) -> None:
    """With what a rescue file needs, as a SUBDAG may be begun again in this very decision."""
    assert dag.spec.dag
    job_state, extras = _end_state(dag), {node_id(dag, index) for index in dag.spec.dag.extras}
    if job_state == State.SKIPPED:
        return
    left = count(dag, Phase.FAILED, Phase.CANCELLED, Phase.SKIPPED)
    aborted_well = dag.progress.aborted_by is not None and not dag.progress.returned
    if job_state == State.SUCCEEDED and (not left or aborted_well):
        state.decisions.notices.append(DagEnded(dag, None, []))
    else:
        done = [it for it in node_ids(dag, (Phase.SUCCEEDED,)) if it not in extras]
        state.decisions.notices.append(DagEnded(dag, done, list(node_ids(dag, (Phase.FAILED,)))))
