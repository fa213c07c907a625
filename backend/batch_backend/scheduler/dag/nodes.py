"""This module takes a DAG's node through its tries: PRE script, job and POST script, by DAGMan's rules.

The scheduler reads no file. So a node that needs its submit file read, or a script made into a job, waits in
`SchedulerState.to_prepare` until a `Prepared` event answers.
"""

from batch_backend.model.htcondor import Node
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, State
from batch_backend.scheduler import event_log, outcomes, stopping
from batch_backend.scheduler.dag import backlog, graph
from batch_backend.scheduler.dag.throttles import Throttle
from batch_backend.scheduler.entities import Decider, Errand, Hold, Job, NodeProgress, Stage
from batch_backend.scheduler.messages import Effect, PostEnded, Prepared, StoredNodes, TryEnded
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState

REMOVED = -1002
"""This is DAGMan's $RETURN for a job that was removed."""
NOT_RUN = -1004
"""This is DAGMan's $RETURN for a job whose PRE script failed."""
MAX_SCRIPTS = 20
MAX_JOBS = 2000
"""At most this many nodes of one DAG are read and queued at a time, where no MAXJOBS applies."""


def node_of(job: Job) -> tuple[Node, NodeProgress]:
    """Return the node's rules, as its DAG file declares them, and its progress."""
    assert job.spec.node
    return job.spec.node, progress_of(job)


def progress_of(job: Job) -> NodeProgress:
    """Return the progress of a job that is known to be a node."""
    assert job.progress.node
    return job.progress.node


def adopt(state: SchedulerState, dag: Job, stored: StoredNodes, *, held: bool) -> None:
    """Give a new DAG, or a SUBDAG's new try, the nodes that were stored for it."""
    dag.progress.first_node = stored.first
    dag.phases.reset(dag.spec.task_count, Phase.HELD if held else Phase.BACKOFF)
    for span in stored.done:
        dag.phases.set(span, Phase.SUCCEEDED, checked=False)
    if dag.progress.paused:
        backlog.put_off(state, dag, list(dag.phases.find(UNFINISHED)), Errand(Action.PAUSE))
    wake_first(state, dag)


def wake_first(state: SchedulerState, dag: Job) -> None:
    """Load the nodes that wait for no parent: the extras now, and the others a few at a time."""
    assert dag.spec.dag
    for index in dag.spec.dag.extras:
        state.edit_job(graph.node_id(dag, index))
    backlog.wake_line(state, dag)


def throttle_of(job: Job) -> Throttle | None:
    """Return the throttle that applies to the node at its present stage, if any."""
    rules, node = node_of(job)
    if node.stage in ("pre", "post"):
        return Throttle(node.dag, node.stage, MAX_SCRIPTS)
    if node.stage not in ("reading", "job"):
        return None
    if rules.category_limit is None:
        return Throttle(node.dag, "", MAX_JOBS)
    return Throttle(node.dag, f"MAXJOBS {rules.category or ''}".strip(), rules.category_limit)


def state_between_jobs(job: Job) -> State:
    """Return the state of a node at any stage but `job`."""
    node = progress_of(job)
    if node.verdict:
        return node.verdict
    if node.cancelled:
        return State.CANCELLING
    if node.script:
        return State.HELD if node.script_held else State.RUNNING
    if job.phases.counts[Phase.HELD]:
        return State.HELD
    return State.RUNNING if node.admitted and job.progress.state == State.RUNNING else State.QUEUED


def advance(state: SchedulerState, job: Job) -> None:
    """Take the node as far as it can go now."""
    node = progress_of(job)
    while _step(state, job):
        state.decisions.jobs[job.id] = job
    held = node.stage != "job" and bool(job.phases.counts[Phase.HELD])
    if node.stage in ("pre", "reading") and held and not (node.script or job.progress.announced_below):
        node.admitted = False
    state.throttles.place(job, throttle_of(job) if node.admitted or not held else None, node.admitted)
    if node.admitted and node.stage != "job" and not (node.script or held):
        state.to_prepare[job.id] = job
    else:
        state.to_prepare.pop(job.id, None)


def admit(state: SchedulerState, most: int) -> int:
    """Mark as admitted up to `most` nodes that their throttles now have room for. Return how many."""
    admitted = state.throttles.admit(most, state.admits_nodes)
    for job in filter(None, map(state.edit_job, admitted)):
        progress_of(job).admitted = True
    return len(admitted)


def _enter(job: Job, stage: Stage) -> None:
    node = progress_of(job)
    node.stage = stage
    node.admitted = False
    node.script = None


def _step(state: SchedulerState, job: Job) -> bool:
    """Take the node one step further, and return whether it moved."""
    rules, node = node_of(job)
    if node.stage == "ended":
        revived = node.verdict == State.SKIPPED and not job.phases.counts[Phase.SKIPPED]
        if revived:
            node.stage = "waiting"
            node.verdict = None
        return revived
    if node.script:
        return _after_script(state, job, node.script)
    if node.stage == "job":
        return _after_job(state, job)
    if node.cancelled or job.phases.counts[Phase.SKIPPED]:
        _end(state, job, State.CANCELLED if node.cancelled else State.SKIPPED)
    elif not job.phases.counts[Phase.READY]:
        return False
    elif node.stage == "reading" and rules.noop:
        job.phases.reset(1, Phase.SUCCEEDED)
        _job_returned(state, job, 0, "noop")
    elif node.stage == "waiting" and _may_begin(state, job):
        _begin_try(job)
    else:
        return False
    return True


def _may_begin(state: SchedulerState, job: Job) -> bool:
    rules, node = node_of(job)
    if job.progress.waiting_on or job.progress.paused:
        return False
    dag = state.jobs[node.dag]
    return dag.progress.starts_at is None and (rules.kind != "final" or not graph.has_nodes_left(dag))


def _begin_try(job: Job) -> None:
    rules, node = node_of(job)
    node.tries += 1
    node.pre_returned = node.cluster = job.progress.returned = None
    _enter(job, "pre" if rules.pre else "reading")


def _after_script(state: SchedulerState, job: Job, script_id: int) -> bool:
    """Move the node on if its script has ended, and return whether it has."""
    rules, node = node_of(job)
    script = state.peek(script_id)
    assert script
    if script.phases.unfinished:
        node.script_held = bool(script.phases.counts[Phase.HELD])
        job.progress.started = job.progress.started or script.progress.started
        job.progress.running_seconds = job.progress.running_seconds or 0  # a script's time is its own
        return False
    code = REMOVED if script.phases.counts[Phase.CANCELLED] else script.progress.returned or 0
    if node.cancelled:
        _end(state, job, State.CANCELLED)
    elif node.stage == "post":
        state.decisions.notices.append(PostEnded(job, node.cluster, code))
        _conclude(state, job, code, "post")
    else:
        node.pre_returned = code
        dag = state.jobs[node.dag].spec.dag
        if not code:
            _enter(job, "reading")
        elif code == rules.pre_skip:
            _conclude(state, job, 0, "pre-skip")
        elif rules.post and dag and dag.always_run_post and code != rules.abort_on:
            job.progress.returned = NOT_RUN
            _enter(job, "post")
        else:
            _conclude(state, job, code, "pre")
    return True


def _after_job(state: SchedulerState, job: Job) -> bool:
    """Move the node on if its job has ended, and return whether it has."""
    rules, node = node_of(job)
    progress = job.progress
    if not graph.is_dag(job) and (progress.returned or job.phases.counts[Phase.CANCELLED]):
        stopping.cancel(state, job, None)  # the first failure removes its siblings
    if job.phases.unfinished or job.has_backlog:
        return False
    if graph.is_dag(job):
        graph.note_end(state, job)
        ending = graph.state_of(job)
        code = {State.SUCCEEDED: 0, State.CANCELLED: REMOVED}.get(ending, progress.returned or 1)
    else:
        code = progress.returned or (REMOVED if job.phases.counts[Phase.CANCELLED] else 0)
    event_log.end(state, job)
    if node.cancelled and (code or rules.post):
        _end(state, job, State.CANCELLED)
    else:
        _job_returned(state, job, code, "job")
    return True


def _job_returned(state: SchedulerState, job: Job, code: int, by: Decider) -> None:
    job.progress.returned = code
    rules, _ = node_of(job)
    if rules.post:
        _enter(job, "post")
    else:
        _conclude(state, job, code, by)


def _conclude(state: SchedulerState, job: Job, result: int, by: Decider) -> None:
    """End the try with this result. Then retry the node or end it, and abort the DAG if its rules say so."""
    rules, node = node_of(job)
    node.result = result
    node.decided_by = by
    dag = state.jobs[node.dag]
    aborts = result == rules.abort_on and by != "pre-skip" and rules.kind != "final"
    again = bool(result) and not aborts and result != rules.unless_exit and node.retry < rules.retries
    if result:
        state.decisions.notices.append(
            TryEnded(job, number=node.tries - 1, result=result, decided_by=by, again=again)
        )
    if again:
        node.retry += 1
        _reset(state, job)
        _begin_try(job)
        return
    _end(state, job, {0: State.SUCCEEDED, REMOVED: State.CANCELLED}.get(result, State.FAILED))
    if aborts and dag.progress.aborted_by is None:
        state.edit(dag).progress.aborted_by = job.id
        dag.progress.returned = result if rules.abort_return is None else rules.abort_return
        _cancel_nodes(state, dag, spare_final=True)


def _end(state: SchedulerState, job: Job, verdict: State) -> None:
    """End the node. Tasks that never ran take its verdict, and those that did keep their own result."""
    event_log.end(state, job)
    if job.phases.unfinished:
        job.phases.reset(job.spec.task_count, Phase[verdict.name])
    _enter(job, "ended")
    progress_of(job).verdict = verdict


def _reset(state: SchedulerState, job: Job) -> None:
    """Make the node's tasks ready for a new try."""
    progress = job.progress
    state.decisions.cleared_failures.append((job.id, range(job.spec.task_count)))
    job.phases.reset(job.spec.task_count, Phase.HELD if progress.held else Phase.READY)
    progress.stopped_by = progress.first_node = progress.aborted_by = None


def on_prepared(state: SchedulerState, event: Prepared) -> None:
    """Start the node's script or queue its tasks. If its file could not be read, hold it."""
    job = state.edit(state.jobs[event.node])
    node = progress_of(job)
    if event.spec is None:
        outcomes.note_hold(state, job, 0, Hold("cannot-start", event.fault))
        job.phases.move((Phase.READY,), Phase.HELD)
    elif node.stage != "reading":
        script = state.create(event.number, event.spec, held=False)
        script.progress.script_of = job.id
        script.progress.paused = job.progress.paused
        node.script = node.scripts[node.stage] = event.number
        node.script_held = False
    else:
        _queue(state, job, event.spec, event)


def _queue(state: SchedulerState, job: Job, spec: JobSpec, event: Prepared) -> None:
    """Give the node the spec that its file has now, and make its tasks or its SUBDAG's nodes ready."""
    node = progress_of(job)
    job.spec = spec
    node.stage = "job"
    node.readings += 1
    job.progress.default_cpus = None
    state.track(job)
    if event.nodes:
        adopt(state, job, event.nodes, held=False)
        return
    is_new_try = node.cluster is None  # otherwise its file was read again after a release
    node.cluster = node.last_cluster = node.cluster or event.number
    job.phases.reset(spec.task_count, Phase.HELD if event.held and is_new_try else Phase.READY)
    if not is_new_try:
        return
    event_log.begin(state, job)
    if spec.max_launches:  # on a pool each try is a new job, with a new count
        for index in range(min(spec.task_count, job.progress.recorded_below)):
            task = state.edit_task(job, index)
            task.launch_allowance = task.launches + spec.max_launches


def finish_extras(state: SchedulerState, dag: Job) -> None:
    """Stop the SERVICE nodes and let FINAL begin, once all the other nodes have ended."""
    assert dag.spec.dag
    if not dag.progress.started and dag.phases.count(*LIVE):
        dag.progress.started = state.now
    if graph.has_nodes_left(dag):
        return
    for index in dag.spec.dag.extras:
        job = state.peek(graph.node_id(dag, index))
        if not job or job.has_ended:
            continue
        if index == dag.spec.dag.final:
            state.edit(job)
        elif not progress_of(job).cancelled and not job.progress.waiting_on:
            cancel(state, state.edit(job))


# What people ask for


def cancel(state: SchedulerState, job: Job) -> Effect:
    """Cancel a DAG or a node. As on a pool, FINAL still runs; a second cancel stops that too."""
    if job.has_ended:
        return Effect()
    node = job.progress.node
    if node and node.script and (script := state.edit_job(node.script)):
        effect = stopping.cancel(state, script, None)
    elif graph.is_dag(job):
        begun = job.progress.started is not None and not job.progress.stopped_by
        effect = _cancel_nodes(state, job, spare_final=begun)
    else:
        effect = stopping.cancel(state, job, None)
    if node:
        node.cancelled = True
    job.progress.stopped_by = "user"
    effect.applied = True
    return effect


def _cancel_nodes(state: SchedulerState, dag: Job, *, spare_final: bool) -> Effect:
    dag.progress.errands = [errand for errand in dag.progress.errands if errand.action != Action.RETRY]
    errand = Errand(Action.CANCEL, spares_final=spare_final)
    loaded = backlog.load_or_put_off(state, dag, list(dag.phases.find(UNFINISHED)), errand)
    if loaded is None:
        stopped = dag.phases.count(Phase.RUNNING, Phase.CANCELLING)
        return Effect(stopped=stopped, moved=dag.phases.unfinished - stopped)
    effect = Effect()
    for job in loaded:
        node_effect = cancel_with_dag(state, job, spare_final=spare_final)
        if node_effect.stopped:
            effect.stopped += 1
        elif node_effect.applied:
            effect.moved += 1
    return effect


def cancel_with_dag(state: SchedulerState, job: Job, *, spare_final: bool) -> Effect:
    """Cancel a node because its DAG is being stopped."""
    rules, node = node_of(job)
    if spare_final and rules.kind == "final" and node.stage == "waiting" and not job.progress.held:
        return Effect()
    return cancel(state, job)


def may_restart(state: SchedulerState, job: Job) -> bool:
    """Return whether a person may retry the node."""
    dag = graph.dag_of(state, job)
    return progress_of(job).verdict in (State.FAILED, State.CANCELLED) and may_reopen(state, dag)


def may_reopen(state: SchedulerState, dag: Job | None) -> bool:
    """Return whether the DAG, and those around it, can take back a node.

    One cannot while it is being stopped, nor can a SUBDAG that has gone on to its POST script or next try.
    """
    if not dag or dag.progress.state == State.CANCELLING:
        return False
    outer = dag.progress.node
    return not outer or (outer.stage in ("job", "ended") and may_reopen(state, graph.dag_of(state, dag)))


def restart(state: SchedulerState, job: Job) -> list[Job]:
    """Begin the node again with all its retries, as after a rescue file. Return its DAGs, innermost first."""
    _start_over(state, job)
    reopened = []
    while dag := graph.dag_of(state, job):
        job = state.edit(dag)
        reopened.append(dag)
        dag.progress.stopped_by = dag.progress.aborted_by = dag.progress.returned = None
        if (outer := dag.progress.node) and outer.stage == "ended":
            outer.stage = "job"
            outer.admitted = True
            outer.verdict = None
            outer.cancelled = False
        assert dag.spec.dag
        for index in dag.spec.dag.extras:
            if dag.phases[index] not in UNFINISHED and (extra := state.edit_job(graph.node_id(dag, index))):
                _start_over(state, extra)
    return reopened


def _start_over(state: SchedulerState, job: Job) -> None:
    node = progress_of(job)
    job.progress.held = node.cancelled = False
    node.retry = 0
    node.verdict = node.result = node.decided_by = None
    job.progress.round += 1
    _reset(state, job)
    _enter(job, "waiting")
    graph.update_parent(state, job, State.QUEUED)


def on_released(job: Job, could_not_start: bool) -> None:
    """Have a released node's submit file read again if none of its tasks could start: it may be fixed."""
    node = progress_of(job)
    if could_not_start and node.stage == "job" and job.phases.counts[Phase.READY] == job.spec.task_count:
        node.stage = "reading"
