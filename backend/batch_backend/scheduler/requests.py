"""This module carries out what people ask for: cancel, retry, hold, release, edit, pause and resume."""

from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged
from batch_backend.scheduler import editing, job_state, outcomes, pausing, stopping, timekeeping
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import ActionRequested, Effect
from batch_backend.scheduler.phases import LIVE, UNFINISHED, WAITING, Phase
from batch_backend.scheduler.state import SchedulerState
from batch_backend.scheduler.stopping import Selection

_RERUN = (Phase.FAILED, Phase.CANCELLED)
_HOLDABLE = (Phase.READY, Phase.BACKOFF, Phase.BLOCKED, Phase.PAUSED)


def on_request(state: SchedulerState, request: ActionRequested) -> Effect:
    """Carry out the request, and return its effect. One for a job that is gone has none."""
    job = state.edit_job(request.job)
    if not job:
        return Effect()
    if request.change and request.action == Action.EDIT:
        return Effect(applied=editing.apply(state, job, request.change))
    if request.change and preview(job, request.action, request.tasks, request.force).applied:
        editing.apply(state, job, request.change)
    if request.action == Action.RETRY and request.force and _may_force(job):
        return _retry(state, job, _widen(job, request.tasks), force=True)
    return _carry_out(state, job, request.action, request.tasks)


def _may_force(job: Job) -> bool:
    """Return whether a retry may be forced. What has succeeded in a DAG stays done."""
    return not job.spec.dag and not job.belongs_to_dag


def _carry_out(state: SchedulerState, job: Job, action: Action, selection: Selection) -> Effect:
    node = job.progress.node
    if graph.is_dag(job) and (not node or node.stage == "job"):
        return _on_dag(state, job, action, _widen(job, selection))
    if node:
        return _on_node(state, job, action, selection)
    if job.progress.script_of and action == Action.RETRY:
        return Effect()
    return _on_tasks(state, job, action, _widen(job, selection))


def _on_tasks(state: SchedulerState, job: Job, action: Action, selection: Selection) -> Effect:
    match action:
        case Action.CANCEL:
            return _cancel(state, job, selection)
        case Action.RETRY:
            return _retry(state, job, selection)
        case Action.HOLD:
            return _hold(state, job, selection)
        case Action.RELEASE:
            return _release(state, job, selection)
        case Action.PAUSE:
            return pausing.pause(state, job, selection)
        case Action.RESUME:
            return pausing.resume(state, job, selection)
        case Action.EDIT | Action.DELETE:  # neither is about tasks
            return Effect()


def _on_dag(state: SchedulerState, dag: Job, action: Action, selection: Selection) -> Effect:
    """Apply the action to the selected nodes. In the effect, each node counts as one task."""
    if action == Action.CANCEL and selection is None:
        return nodes.cancel(state, dag)
    if action in (Action.HOLD, Action.RELEASE) and selection is None and dag.phases.unfinished:
        dag.progress.held = action == Action.HOLD
    phases = (*_RERUN, Phase.RUNNING, Phase.HELD) if action == Action.RETRY else UNFINISHED
    effect = Effect()
    if action == Action.RESUME or (action == Action.PAUSE and selection is None and dag.phases.unfinished):
        effect.applied = selection is None and dag.progress.paused != (action == Action.PAUSE)
        dag.progress.paused = action == Action.PAUSE
    for node_id in graph.node_ids(dag, phases, selection):
        if node := state.edit_job(node_id):
            node_effect = _carry_out(state, node, action, None)
            if node_effect.stopped:
                effect.stopped += 1
            elif node_effect.moved:
                effect.moved += 1
            effect.applied |= node_effect.applied
    return effect


def _on_node(state: SchedulerState, job: Job, action: Action, selection: Selection) -> Effect:
    """Apply the action to a node.

    To cancel its tasks rather than the node itself is like condor_rm: its POST script and retries follow.
    """
    node = nodes.progress_of(job)
    if action == Action.RETRY:
        if not nodes.may_restart(state, job):
            return Effect()
        for dag in nodes.restart(state, job):
            job_state.settle(state, dag)  # now, as a NOOP node would end it again unnoticed
        return Effect(moved=job.spec.task_count, applied=True)
    if action == Action.CANCEL:
        if selection is not None and node.stage == "job":
            return stopping.cancel(state, job, selection)
        return nodes.cancel(state, job)
    if action in (Action.PAUSE, Action.RESUME) and node.stage != "job":
        effect = _on_tasks(state, job, action, None)
        if node.script and (script := state.edit_job(node.script)):
            script_effect = _on_tasks(state, script, action, None)
            effect = script_effect if script_effect.applied else effect
        return effect
    if action == Action.RELEASE and node.script_held and (script := state.edit_job(node.script or 0)):
        return _release(state, script, None)
    faulty = any(task.hold and task.hold.kind in ("cannot-start", "no-output") for task in job.tasks.values())
    effect = _on_tasks(state, job, action, _widen(job, selection))
    nodes.on_released(job, faulty and action == Action.RELEASE)
    return effect


def preview(job: Job, action: Action, selection: Selection, force: bool = False) -> Effect:
    """Return what a request would do, without doing it, so that a confirmation can say so."""
    selection = _widen(job, selection)

    def count(*phases: Phase) -> int:
        return stopping.count(job, selection, phases)

    match action:
        case Action.CANCEL:
            effect = Effect(stopped=count(*LIVE), moved=count(*WAITING, Phase.STANDBY))
        case Action.RETRY:
            effect = Effect(moved=count(*_rerun_phases(job, force and _may_force(job))))
        case Action.HOLD:
            effect = Effect(moved=count(*_HOLDABLE, Phase.STANDBY))
        case Action.RELEASE:
            effect = Effect(moved=count(Phase.HELD))
        case Action.DELETE:
            effect = Effect(moved=job.spec.task_count if job.progress.state.finished else 0)
        case Action.PAUSE:
            return pausing.foresee_pause(job, selection)
        case Action.RESUME:
            return pausing.foresee_resume(job, selection)
        case Action.EDIT:
            return Effect(applied=True)
    if (node := job.progress.node) and node.stage != "job":
        if action == Action.RETRY:
            effect.moved = job.spec.task_count if node.verdict in (State.FAILED, State.CANCELLED) else 0
        elif action == Action.CANCEL and node.script:
            effect.stopped = 1
    if job.belongs_to_dag and action == Action.DELETE:
        effect.moved = 0
    effect.applied = bool(effect.stopped or effect.moved)
    return effect


def _widen(job: Job, selection: Selection) -> Selection:
    """Return None, for the whole job, if the selection names every task or the job is a gang."""
    whole = selection is None or job.spec.gang or sum(map(len, selection)) >= job.spec.task_count
    return None if whole else selection


def _cancel(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    effect = stopping.cancel(state, job, selection)
    if effect.applied and selection is None:
        job.progress.stopped_by = job.progress.stopped_by or "user"
    return effect


def _rerun_phases(job: Job, force: bool) -> tuple[Phase, ...]:
    """Return the phases of the tasks that a retry would run again. A gang reruns whole, once it has ended."""
    if job.progress.stopped_by and job.phases.counts[Phase.CANCELLING]:
        return ()
    if not job.spec.gang:
        return (*_RERUN, Phase.SUCCEEDED) if force else _RERUN
    if (force or job.phases.count(*_RERUN)) and not job.phases.unfinished:
        return (*_RERUN, Phase.SUCCEEDED)
    return ()


def _retry(state: SchedulerState, job: Job, selection: Selection, force: bool = False) -> Effect:
    progress = job.progress
    held = progress.held and not progress.state.finished
    spans = stopping.move(job, selection, _rerun_phases(job, force), Phase.HELD if held else Phase.READY)
    if spans and force and job.spec.creates:
        earlier = map(range, progress.forced[::2], progress.forced[1::2])
        forced = merged([*earlier, *spans])
        progress.forced = [edge for span in forced for edge in (span.start, span.stop)]
    if spans:
        progress.held = held
        progress.stopped_by = progress.setback = None
        progress.gang_failures = 0
        progress.round += 1
        if progress.state.finished:
            timekeeping.restart_rate(job, state.now)
        state.decisions.cleared_failures += [(job.id, span) for span in spans]
    return Effect(moved=sum(map(len, spans)), applied=bool(spans))


def _hold(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Hold the tasks that wait. Running tasks go on, but holding the whole job also holds their retries."""
    effect = Effect()
    if selection is None and job.phases.unfinished and not job.progress.held:
        job.progress.held = effect.applied = True
    if job.spec.gang and job.holders:
        return effect
    for task in stopping.open_tasks(state, job, selection, (Phase.BACKOFF, Phase.PAUSED)):
        task.not_before = None
    effect.moved = sum(map(len, stopping.move(job, selection, _HOLDABLE, Phase.HELD)))
    for attempt in job.standby.values():
        if stopping.selects(selection, attempt.task) and not (attempt.held or attempt.stopping):
            attempt.held = True
            state.decisions.attempts[attempt.id] = attempt
            stopping.recall(state, job, attempt)
            effect.moved += 1
    effect.applied |= bool(effect.moved)
    return effect


def _release(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Release held tasks. One that is held at its launch limit is allowed one more launch."""
    effect = Effect()
    if selection is None and job.progress.held and job.phases.unfinished:
        job.progress.held = False
        effect.applied = True
    for task in stopping.open_tasks(state, job, selection, (Phase.HELD,)):
        if task.hold and task.hold.kind == "launch-limit" and outcomes.out_of_launches(job, task):
            task.launch_allowance = task.launches + 1
        task.hold = None
        task.lost_in_a_row = 0
    effect.moved = sum(map(len, stopping.move(job, selection, (Phase.HELD,), Phase.READY)))
    for attempt in job.standby.values():
        if attempt.held and stopping.selects(selection, attempt.task):
            attempt.held = False
            state.decisions.attempts[attempt.id] = attempt
            effect.moved += 1
    effect.applied |= bool(effect.moved)
    if effect.applied:
        job.progress.round += 1
    return effect
