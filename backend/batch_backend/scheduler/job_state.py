"""This module derives a job's state from its tasks, and passes its end on to the jobs that come after it."""

from batch_backend.model.states import State, satisfies
from batch_backend.scheduler import following, stopping, timekeeping
from batch_backend.scheduler.dag import backlog, graph, nodes
from batch_backend.scheduler.dag.dormancy import FEW_PARENTS
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import UNFINISHED, WAITING, Phase
from batch_backend.scheduler.state import SchedulerState


def state_of(job: Job) -> State:
    """Return the state that the job's tasks put it in. `job.progress.state` is the one last recorded."""
    progress = job.progress
    if progress.node and progress.node.stage != "job":
        return nodes.state_between_jobs(job)
    if graph.is_dag(job):
        return graph.state_of(job)
    counts = job.phases.counts
    unfinished = job.phases.unfinished
    if not unfinished:
        if counts[Phase.CANCELLED] and (progress.stopped_by == "user" or not counts[Phase.FAILED]):
            return State.CANCELLED
        if counts[Phase.FAILED]:
            return State.FAILED
        return State.SKIPPED if counts[Phase.SKIPPED] else State.SUCCEEDED
    if counts[Phase.CANCELLING] == unfinished and progress.stopped_by != "fail-fast":
        return State.CANCELLING
    if counts[Phase.RUNNING] or counts[Phase.CANCELLING]:
        return State.RUNNING
    if counts[Phase.ASSIGNED]:
        return State.RUNNING if progress.state == State.RUNNING else State.SCHEDULED
    if counts[Phase.HELD] == unfinished:
        return State.HELD
    if job.spec.in_order and job.phases[job.phases.first(*UNFINISHED) or 0] == Phase.HELD:
        return State.HELD
    return State.QUEUED


def settle(state: SchedulerState, job: Job) -> None:
    """Work out what follows from a change to the job. If it finished or came back, tell its dependents."""
    progress = job.progress
    if progress.waiting_on:
        _check_dependencies(state, job)
    following.pass_on_moves(state, job)
    if graph.is_dag(job):
        nodes.finish_extras(state, job)
        timekeeping.update_dag_clock(job, state.now)
    if progress.node:
        nodes.advance(state, job)
        graph.update_parent(state, job, state_of(job))
    elif progress.script_of:
        state.edit_job(progress.script_of)
    finished = job.has_ended
    if finished == progress.state.finished and (not finished or progress.state == state_of(job)):
        return
    state.set_job_state(job, state_of(job))
    if finished and job.spec.dag and not progress.node:
        graph.note_end(state, job)
    if finished:
        progress.ended = state.now
        progress.not_before = None
        progress.paused = False
        progress.stockouts = 0
        if progress.state == State.SUCCEEDED:
            progress.forced = []
        if progress.stopped_by != "stockout":
            progress.shortage = None
    else:
        progress.started = progress.ended = progress.shortage = None
        dag = graph.dag_of(state, job)
        progress.paused |= state.paused or bool(dag and dag.progress.paused)
    _notify_dependents(state, job)


def _notify_dependents(state: SchedulerState, job: Job) -> None:
    dependents = [*state.archive.dependents(job.id), *state.new_dependents.get(job.id, ())]
    if len(dependents) > state.loads_left:
        dependents = backlog.put_off_dependents(state, job, dependents)
    else:
        state.loads_left -= len(dependents)
    for dependent in dependents:
        if not (job.progress.node and job.has_ended) or _should_notify(state, job, dependent):
            state.edit_job(dependent)


def _should_notify(state: SchedulerState, node: Job, dependent_id: int) -> bool:
    """Return whether a dependent must check its dependencies, now that this node has ended.

    To check thousands of parents as each ends would be quadratic, so a child watches just one. It is the
    middle one of those left, which takes few checks in whatever order they end.
    """
    dependent = state.jobs.get(dependent_id)
    if not dependent:  # it has finished, or is dormant
        dag = graph.dag_of(state, node)
        is_sibling = dag and dependent_id in graph.all_node_ids(dag)
        return not (dag and is_sibling) or graph.is_unfinished_node(dag, dependent_id)
    unmet = dependent.progress.waiting_on
    if len(unmet) <= FEW_PARENTS or node.progress.state != State.SUCCEEDED or not dependent.progress.node:
        return True
    return unmet[len(unmet) // 2][0] == node.id


def review_dependencies(state: SchedulerState, job: Job) -> tuple[list[tuple[int, str]], int | None]:
    """Return the job's unmet dependencies, and the id of the first job that can no longer meet one."""
    unmet = []
    impossible = None
    waiting_on = job.progress.waiting_on
    states = graph.states_of(state, job, (other_id for other_id, _ in waiting_on))
    for (other_id, when), other_state in zip(waiting_on, states, strict=True):
        if other_state and satisfies(other_state, when):
            continue
        unmet.append((other_id, when))
        if impossible is None and (not other_state or other_state.finished):
            impossible = other_id
    return unmet, impossible


def _check_dependencies(state: SchedulerState, job: Job) -> None:
    """Skip the job while a dependency cannot be met. A dependency that was met once stays met."""
    progress = job.progress
    was_skipped = progress.skipped_by is not None
    progress.waiting_on, progress.skipped_by = review_dependencies(state, job)
    if graph.is_dag(job):
        return  # its first nodes have the same dependencies
    if progress.skipped_by is not None:
        stopping.finish_waiting(state, job, None, WAITING, Phase.SKIPPED)
    elif was_skipped or not job.spec.after_each:
        job.phases.move((Phase.SKIPPED,), Phase.HELD if progress.held else Phase.READY)
