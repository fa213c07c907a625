"""A job's state, which follows from its tasks, and what its end means for the jobs that come after it."""

from batch_backend.model.states import State, satisfies
from batch_backend.scheduler import stopping
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import UNFINISHED, WAITING, Phase
from batch_backend.scheduler.state import SchedulerState

_FEW_PARENTS = 16


def state_of(job: Job) -> State:
    if job.progress.node and job.progress.node.stage != "job":
        return nodes.state_between_jobs(job)
    if graph.is_dag(job):
        return graph.state_of(job)
    counts, progress = job.phases.counts, job.progress
    if not job.phases.count(*UNFINISHED):
        if counts[Phase.CANCELLED] and (progress.stopped_by == "user" or not counts[Phase.FAILED]):
            return State.CANCELLED
        return (
            State.FAILED
            if counts[Phase.FAILED]
            else State.SKIPPED
            if counts[Phase.SKIPPED]
            else State.SUCCEEDED
        )
    if counts[Phase.CANCELLING] == job.phases.count(*UNFINISHED) and progress.stopped_by != "fail-fast":
        return State.CANCELLING
    if counts[Phase.RUNNING] or counts[Phase.CANCELLING]:
        return State.RUNNING
    if counts[Phase.ASSIGNED]:
        return State.RUNNING if progress.state == State.RUNNING else State.SCHEDULED
    next_up = job.phases.first(*UNFINISHED) or 0
    if counts[Phase.HELD] == job.phases.count(*UNFINISHED) or (
        job.spec.in_order and job.phases[next_up] == Phase.HELD
    ):
        return State.HELD
    return State.QUEUED


def settle(state: SchedulerState, job: Job) -> None:
    """Notice that the job has finished, or has been brought back, and pass that on."""
    progress = job.progress
    if progress.waiting_on:
        _check_dependencies(state, job)
    if graph.is_dag(job):
        nodes.finish_extras(state, job)
    if progress.node:
        nodes.advance(state, job)
        graph.update_parent(state, job, state_of(job))
    elif progress.script_of:
        state.edit_job(progress.script_of)
    finished = progress.node.stage == "ended" if progress.node else not job.phases.count(*UNFINISHED)
    if finished == progress.state.finished and (not finished or progress.state == state_of(job)):
        return
    state.set_job_state(job, state_of(job))
    if finished and job.spec.dag and not progress.node:
        graph.note_end(state, job)
    if finished:
        progress.ended, progress.not_before, progress.stockouts = state.now, None, 0
        if progress.stopped_by != "stockout":
            progress.shortage = None
    else:
        progress.started = progress.ended = progress.shortage = None
    for dependent in (*state.archive.dependents(job.id), *state.new_dependents.get(job.id, ())):
        if not (progress.node and finished) or _should_notify(job, state.jobs.get(dependent)):
            state.edit_job(dependent)


def _should_notify(node: Job, dependent: Job | None) -> bool:
    """Looking over thousands of parents as each ends would be quadratic, so a child watches just one.

    It is the middle one of those left, which takes few looks in whatever order they end.
    """
    if not dependent:
        return False
    unmet = dependent.progress.waiting_on
    if len(unmet) <= _FEW_PARENTS or node.progress.state != State.SUCCEEDED or not dependent.progress.node:
        return True
    return unmet[len(unmet) // 2][0] == node.id


def review_dependencies(state: SchedulerState, job: Job) -> tuple[list[tuple[int, str]], int | None]:
    """Those not yet met, and the first job that can no longer meet its one."""
    unmet, impossible = [], None
    for other_id, when in job.progress.waiting_on:
        other = state.peek(other_id)
        if other and satisfies(other.progress.state, when):
            continue
        unmet.append((other_id, when))
        if impossible is None and (not other or other.progress.state.finished):
            impossible = other_id
    return unmet, impossible


def _check_dependencies(state: SchedulerState, job: Job) -> None:
    """A dependency that was met stays met. One that cannot be skips the job, until that changes."""
    progress = job.progress
    progress.waiting_on, progress.skipped_by = review_dependencies(state, job)
    if graph.is_dag(job):
        return  # its first nodes have the same dependencies
    if progress.skipped_by is not None:
        stopping.finish_waiting(state, job, None, WAITING, Phase.SKIPPED)
    else:
        job.phases.move((Phase.SKIPPED,), Phase.HELD if progress.held else Phase.READY)
