"""What people ask for: cancel, retry, hold and release."""

from batch_backend.model.states import Action, State
from batch_backend.scheduler import job_state, outcomes, stopping
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import ActionRequested, Effect
from batch_backend.scheduler.phases import UNFINISHED, WAITING, Phase
from batch_backend.scheduler.state import SchedulerState
from batch_backend.scheduler.stopping import Selection

_RERUN = (Phase.FAILED, Phase.CANCELLED)


def on_request(state: SchedulerState, request: ActionRequested) -> Effect:
    job = state.edit_job(request.job)
    if not job:
        return Effect()
    return _carry_out(state, job, request.action, request.tasks)


def _carry_out(state: SchedulerState, job: Job, action: Action, selection: Selection) -> Effect:
    node = job.progress.node
    if graph.is_dag(job) and (not node or node.stage == "job"):
        return _on_dag(state, job, action, _widen(job, selection))
    if node:
        return _on_node(state, job, action, selection)
    if job.progress.script_of and action == Action.RETRY:
        return Effect()
    return _HANDLERS[action](state, job, _widen(job, selection))


def _on_dag(state: SchedulerState, dag: Job, action: Action, selection: Selection) -> Effect:
    """Each node counts as one task."""
    if action == Action.CANCEL and selection is None:
        return nodes.cancel(state, dag)
    if action in (Action.HOLD, Action.RELEASE) and selection is None and dag.phases.count(*UNFINISHED):
        dag.progress.held = action == Action.HOLD
    phases = (*_RERUN, Phase.RUNNING, Phase.HELD) if action == Action.RETRY else UNFINISHED
    effect = Effect()
    for job in filter(None, map(state.edit_job, graph.node_ids(dag, phases, selection))):
        one = _carry_out(state, job, action, None)
        effect.stopped += bool(one.stopped)
        effect.moved += bool(one.moved and not one.stopped)
        effect.applied |= one.applied
    return effect


def _on_node(state: SchedulerState, job: Job, action: Action, selection: Selection) -> Effect:
    """Cancelling its tasks, as against the node, is like condor_rm: POST and retries follow."""
    node = nodes.node_of(job)[1]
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
    if action == Action.RELEASE and node.script_held and (script := state.edit_job(node.script or 0)):
        return _release(state, script, None)
    faulty = any(task.hold and task.hold.kind in ("cannot-start", "no-output") for task in job.tasks.values())
    effect = _HANDLERS[action](state, job, _widen(job, selection))
    nodes.on_released(job, faulty and action == Action.RELEASE)
    return effect


def preview(job: Job, action: Action, selection: Selection) -> Effect:
    """What a request would hit, for a confirmation to say."""
    selection = _widen(job, selection)

    def count(*phases: Phase) -> int:
        if selection is None:
            return job.phases.count(*phases)
        return sum(len(span) for part in selection for span in job.phases.find(phases, part))

    match action:
        case Action.CANCEL:
            stopped = count(Phase.ASSIGNED, Phase.RUNNING, Phase.CANCELLING)
            effect = Effect(stopped, count(*WAITING, Phase.STANDBY))
        case Action.RETRY:
            effect = Effect(moved=count(*_rerun_phases(job)))
        case Action.HOLD:
            effect = Effect(moved=count(Phase.READY, Phase.BACKOFF, Phase.STANDBY))
        case Action.RELEASE:
            effect = Effect(moved=count(Phase.HELD))
        case Action.DELETE:
            effect = Effect(moved=job.spec.task_count if job.progress.state.finished else 0)
    if (node := job.progress.node) and node.stage != "job":
        if action == Action.RETRY:
            effect.moved = job.spec.task_count * (node.verdict in (State.FAILED, State.CANCELLED))
        elif action == Action.CANCEL and node.script:
            effect.stopped = 1
    if job.is_part and action == Action.DELETE:
        effect.moved = 0
    effect.applied = bool(effect.stopped or effect.moved)
    return effect


def _widen(job: Job, selection: Selection) -> Selection:
    """A gang is only ever acted on whole, and naming every task is naming the job."""
    whole = selection is None or job.spec.gang or sum(map(len, selection)) >= job.spec.task_count
    return None if whole else selection


def _cancel(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    effect = stopping.cancel(state, job, selection)
    if effect.applied and selection is None:
        job.progress.stopped_by = job.progress.stopped_by or "user"
    return effect


def _rerun_phases(job: Job) -> tuple[Phase, ...]:
    if job.progress.stopped_by and job.phases.counts[Phase.CANCELLING]:
        return ()
    if not job.spec.gang:
        return _RERUN
    return (
        (*_RERUN, Phase.SUCCEEDED) if job.phases.count(*_RERUN) and not job.phases.count(*UNFINISHED) else ()
    )


def _retry(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    progress = job.progress
    held = progress.held and not progress.state.finished
    spans = stopping.move(job, selection, _rerun_phases(job), Phase.HELD if held else Phase.READY)
    if spans:
        progress.held, progress.stopped_by, progress.setback = held, None, None
        progress.gang_failures = 0
        progress.round += 1
        state.decisions.cleared_failures += [(job.id, span) for span in spans]
    return Effect(moved=sum(map(len, spans)), applied=bool(spans))


def _hold(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Running tasks go on; holding the whole job also holds their retries."""
    effect = Effect()
    if selection is None and job.phases.count(*UNFINISHED) and not job.progress.held:
        job.progress.held = effect.applied = True
    if job.spec.gang and job.holders:
        return effect
    for task in stopping.open_tasks(state, job, selection, (Phase.BACKOFF,)):
        task.not_before = None
    effect.moved = sum(map(len, stopping.move(job, selection, (Phase.READY, Phase.BACKOFF), Phase.HELD)))
    for attempt in job.standby.values():
        if stopping.selects(selection, attempt.task) and not (attempt.held or attempt.stopping):
            attempt.held = True
            state.decisions.attempts[attempt.id] = attempt
            stopping.recall(state, job, attempt)
            effect.moved += 1
    effect.applied |= bool(effect.moved)
    return effect


def _release(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Releasing a task that is held at its launch limit is a person's decision to allow one more."""
    effect = Effect()
    if selection is None and job.progress.held and job.phases.count(*UNFINISHED):
        job.progress.held, effect.applied = False, True
    for task in stopping.open_tasks(state, job, selection, (Phase.HELD,)):
        if task.hold and task.hold.kind == "launch-limit" and outcomes.out_of_launches(job, task):
            task.launch_allowance = task.launches + 1
        task.hold, task.lost_in_a_row = None, 0
    effect.moved = sum(map(len, stopping.move(job, selection, (Phase.HELD,), Phase.READY)))
    for attempt in job.standby.values():
        if attempt.held and stopping.selects(selection, attempt.task):
            attempt.held = False
            state.decisions.attempts[attempt.id] = attempt
            effect.moved += 1
    effect.applied |= bool(effect.moved)
    job.progress.round += effect.applied
    return effect


_HANDLERS = {Action.CANCEL: _cancel, Action.RETRY: _retry, Action.HOLD: _hold, Action.RELEASE: _release}
