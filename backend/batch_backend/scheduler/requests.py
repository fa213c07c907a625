"""This module carries out what people ask for: cancel, retry, hold, release, edit, pause and resume."""

from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged
from batch_backend.scheduler import edges, editing, job_state, outcomes, pausing, stopping, timekeeping
from batch_backend.scheduler.dag import backlog, graph, nodes
from batch_backend.scheduler.entities import Errand, Job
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
    catch_up(state, job)
    if request.change and request.action == Action.EDIT:
        return Effect(applied=editing.apply(state, job, request.change))
    if request.change and preview(job, request.action, request.tasks, request.force).applied:
        editing.apply(state, job, request.change)
    if request.action == Action.RETRY and request.force and _may_force(job):
        return _retry(state, job, _widen(job, request.tasks), force=True)
    return _carry_out(state, job, request.action, request.tasks)


def catch_up(state: SchedulerState, job: Job) -> bool:
    """Run the errands that the DAGs around the job still have for it. Return whether there were any."""
    if not state.with_backlog or not job.belongs_to_dag:
        return False
    node = job.progress.node
    owner = graph.dag_of(state, job) if node else state.peek(job.progress.script_of or 0)
    if not owner:
        return False
    has_changed = catch_up(state, owner)
    for errand in backlog.take_errands(state, job, owner) if node else ():
        if errand.action == Action.EDIT:
            editing.raise_priority(state, job, errand.rise)
        elif errand.action == Action.CANCEL:
            nodes.cancel_with_dag(state, job, spare_final=errand.spares_final)
        else:
            if errand.action == Action.RETRY and has_changed:
                job_state.settle(state, job)  # so that a node which has just been cancelled has ended
            _carry_out(state, job, errand.action, None)
        has_changed = True
    return has_changed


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
    if action == Action.RETRY and not nodes.may_reopen(state, dag):
        return Effect()
    concerned = _nodes_concerned(state, dag, action, selection)
    foreseen = preview(dag, action, selection)
    progress = dag.progress
    effect = Effect()
    if action in (Action.HOLD, Action.RELEASE) and selection is None and dag.phases.unfinished:
        progress.held = action == Action.HOLD
    if action == Action.RESUME and selection is not None and progress.paused:
        backlog.review_later(state, dag, UNFINISHED, None)  # those that stay paused cannot stay dormant
    if action == Action.RESUME or (action == Action.PAUSE and selection is None and dag.phases.unfinished):
        effect.applied = selection is None and progress.paused != (action == Action.PAUSE)
        progress.paused = action == Action.PAUSE
    is_behind = bool(progress.errands)
    loaded = backlog.load_or_put_off(state, dag, concerned, Errand(action))
    if loaded is None:
        foreseen.applied |= effect.applied or is_behind
        return foreseen
    for node in loaded:
        node_effect = _carry_out(state, node, action, None)
        if node_effect.stopped:
            effect.stopped += 1
        elif node_effect.moved:
            effect.moved += 1
        effect.applied |= node_effect.applied
    return effect


def _nodes_concerned(state: SchedulerState, dag: Job, action: Action, selection: Selection) -> list[range]:
    """Return the indexes of the selected nodes that the action may change, without loading any node."""

    def selected(*phases: Phase) -> list[range]:
        parts = selection or [range(dag.phases.size)]
        return [span for part in parts for span in dag.phases.find(phases, part)]

    if dag.progress.errands:  # its nodes' phases are yet to change
        return selected(*UNFINISHED, *_RERUN)
    if action == Action.RETRY:
        spans = selected(*_RERUN)
    elif action == Action.RELEASE:
        spans = selected(Phase.HELD)
    elif action == Action.RESUME and not (dag.progress.paused or dag.has_backlog):
        spans = []
    else:
        return selected(*UNFINISHED)
    # A node in memory may have more to it than its DAG shows, such as one held task among many.
    ids = graph.all_node_ids(dag)
    for job in state.jobs.values():
        if job.id not in ids or not stopping.selects(selection, index := job.id - ids.start):
            continue
        has_parts = graph.is_dag(job) or nodes.progress_of(job).script
        is_marked = job.progress.paused if action == Action.RESUME else job.progress.held
        if has_parts or is_marked or preview(job, action, None).applied:
            spans.append(range(index, index + 1))
    return merged(spans)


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
        for span in spans:
            edges.add(progress.forced, span)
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
