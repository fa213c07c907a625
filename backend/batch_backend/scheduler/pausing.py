"""This module pauses and resumes tasks, jobs and everything (rule 11).

A paused attempt is frozen, and lends out its CPUs. Once it is resumed it has the first claim on them, and is
thawed as soon as they are free, so that no resume overruns the quota.
"""

from collections import defaultdict

from batch_backend.model.quotas import CPUS
from batch_backend.model.states import Action
from batch_backend.scheduler import stopping, timekeeping
from batch_backend.scheduler.dag import backlog, graph
from batch_backend.scheduler.entities import Attempt, Errand, Job
from batch_backend.scheduler.messages import Effect
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.scheduler.state import SchedulerState
from batch_backend.scheduler.stopping import Selection

PAUSABLE = (Phase.READY, Phase.BACKOFF, Phase.BLOCKED)
"""A task that waits in one of these phases becomes PAUSED if it is paused by itself."""


def _attempts(job: Job, selection: Selection) -> list[Attempt]:
    """Return the selected attempts that are not being stopped, those on standby first."""
    attempts = [*job.standby.values(), *job.holders.values()]
    return [each for each in attempts if not each.stopping and stopping.selects(selection, each.task)]


def foresee_pause(job: Job, selection: Selection) -> Effect:
    """Return what a pause would do. The tasks that it freezes count as stopped."""
    if job.progress.paused or job.has_ended:
        return Effect()
    effect = Effect(moved=stopping.count(job, selection, PAUSABLE))
    for attempt in _attempts(job, selection):
        if attempt.paused:
            continue
        if attempt.needs is None:
            effect.moved += 1
        else:
            effect.stopped += 1
    effect.applied = selection is None or bool(effect.moved or effect.stopped)
    return effect


def foresee_resume(job: Job, selection: Selection) -> Effect:
    """Return what a resume would do."""
    whole = job.progress.paused
    tasks = stopping.count(job, selection, (Phase.PAUSED, *PAUSABLE) if whole else (Phase.PAUSED,))
    tasks += sum(attempt.paused for attempt in _attempts(job, selection))
    return Effect(moved=tasks, applied=bool(tasks) or (whole and selection is None))


def pause(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Freeze the selected tasks that run, and keep the others from starting."""
    effect = foresee_pause(job, selection)
    if not effect.applied:
        return effect
    if selection is None:
        job.progress.paused = True
    else:
        stopping.move(job, selection, PAUSABLE, Phase.PAUSED)
    for attempt in job.standby.values():  # first, or one might take the place of a sibling
        stopping.recall(state, job, attempt)
    for attempt in _attempts(job, selection):
        attempt.paused = True
        freeze(state, attempt)
    timekeeping.update_clock(job, state.now)
    return effect


def resume(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Let the selected tasks go on. If the whole job was paused, its other tasks stay so."""
    effect = foresee_resume(job, selection)
    if not effect.applied:
        return effect
    if job.progress.paused and selection is not None:
        job.phases.move(PAUSABLE, Phase.PAUSED)
    job.progress.paused = False
    for task in stopping.open_tasks(state, job, selection, (Phase.PAUSED,)):
        if task.not_before is not None:
            state.move_task(job, task.index, Phase.BACKOFF)
    stopping.move(job, selection, (Phase.PAUSED,), Phase.READY)
    for attempt in _attempts(job, selection):
        attempt.paused = False
        state.decisions.attempts[attempt.id] = attempt
    return effect


def pause_everything(state: SchedulerState, paused: bool) -> Effect:
    """Pause or resume every job, and those to come."""
    total = Effect(applied=paused != state.paused)
    state.paused = paused
    for dag in list(filter(graph.is_dag, state.jobs.values())):
        if paused or dag.progress.paused or dag.has_backlog:  # then its dormant nodes are concerned
            errand = Errand(Action.PAUSE if paused else Action.RESUME)
            backlog.load_or_put_off(state, dag, list(dag.phases.find(UNFINISHED)), errand)
    for job in list(state.jobs.values()):
        if not (job.holders or job.spec.dag) and backlog.has_errand(state, job):
            continue
        effect = pause(state, job, None) if paused else resume(state, job, None)
        if effect.applied:
            state.touch(job)
            state.decisions.swept.append(job)
            total.applied = True
        if not job.spec.dag:  # its nodes count for it
            total.stopped += effect.stopped
            total.moved += effect.moved
    return total


def freeze(state: SchedulerState, attempt: Attempt) -> None:
    """Order the runner to freeze the attempt, unless it is frozen, and lend out its CPUs."""
    state.decisions.attempts[attempt.id] = state.frozen[attempt.id] = attempt
    if attempt.is_frozen:
        return
    attempt.paused_since = state.now
    if attempt.needs is not None:
        state.set_cpus(attempt, attempt.needs.get(CPUS, 0))
    state.add_order("freeze", attempt)


def is_resuming(attempt: Attempt) -> bool:
    """Return whether the attempt has been resumed, and waits for its CPUs."""
    return attempt.is_frozen and not attempt.paused and attempt.needs is not None


def thaw_what_fits(state: SchedulerState) -> None:
    """Thaw the resumed attempts whose CPUs are free, by priority, and keep CPUs for the others."""
    ledger = state.ledger
    ledger.owed_cpus = 0
    resuming: defaultdict[Job, list[Attempt]] = defaultdict(list)
    for attempt in sorted(filter(is_resuming, state.frozen.values()), key=lambda attempt: attempt.id):
        resuming[state.jobs[attempt.job]].append(attempt)
    owed = 0
    for job in sorted(resuming, key=lambda job: (-job.spec.priority, job.id)):
        for together in [resuming[job]] if job.spec.gang else [[attempt] for attempt in resuming[job]]:
            cpus = sum(attempt.lent_cpus for attempt in together)
            if not cpus or cpus <= ledger.free(CPUS) or job.spec.skips_quota:
                _thaw(state, job, together)
            elif cpus <= ledger.limit(CPUS):  # what can never fit blocks nobody
                owed += cpus
    ledger.owed_cpus = owed


def _thaw(state: SchedulerState, job: Job, attempts: list[Attempt]) -> None:
    for attempt in attempts:
        stopping.end_pause(state, attempt)
        state.set_cpus(attempt, attempt.lent_cpus)
        state.add_order("thaw", attempt)
    timekeeping.update_clock(job, state.now)
    state.touch(job)
