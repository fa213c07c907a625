"""This module chooses what starts (rules 3, 6, 7 and 8)."""

from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.states import Reason, State
from batch_backend.scheduler import fitting, outcomes, stopping
from batch_backend.scheduler.entities import ONE, Attempt, Hold, Job, Shortage
from batch_backend.scheduler.messages import NewAttempt, StartMode, StartOrder, StockedOut
from batch_backend.scheduler.phases import WAITING, Phase
from batch_backend.scheduler.state import Reservation, SchedulerState

FIRST_STOCKOUT_DELAY = 2.0
MAX_STOCKOUT_DELAY = 120.0
SHORT_TASK_SECONDS = 0.1
STANDBY_DEPTH = 64


def update_place(state: SchedulerState, job: Job) -> None:
    """Put the job in the ready queue, or take it out, according to whether it could start a task."""
    if job.spec.grow:
        state.size_up(job)
    if job.progress.paused or job.phases.counts[Phase.PAUSED] or _has_paused_attempt(state, job):
        state.with_pause.add(job)
    else:
        state.with_pause.discard(job)
    ready = job.runs_tasks and (job.phases.counts[Phase.READY] or _promotable(job))
    obstacle = fitting.own_obstacle(state, job) if ready else None
    state.too_big.pop(job.id, None)
    if obstacle and obstacle.reason == Reason.NEVER_FITS:
        state.too_big[job.id] = job
    if ready and not obstacle:
        state.ready_queue.put(job, state.ledger.share(job.id))
    else:
        state.ready_queue.discard(job)
        job.progress.reserving = []


def _has_paused_attempt(state: SchedulerState, job: Job) -> bool:
    return bool(state.frozen) and any(attempt.paused for attempt in (job.holders | job.standby).values())


def next_to_start(state: SchedulerState) -> Job | None:
    """Return the first job in the ready queue that fits. The first that does not makes the reservation."""
    state.reservation = None
    if state.machine.halt:
        return None
    for job_id in state.ready_queue.candidates(lambda group: fitting.is_exhausted(state, group)):
        job = state.jobs[job_id]
        wait = fitting.quota_obstacle(state, job)
        if not wait:
            return job
        if not state.reservation:
            short = {shortfall.quota for shortfall in wait.shortfalls}
            job.progress.reserving = sorted(short.union(job.progress.reserving))
            state.reservation = Reservation(job, {name: job.wants[name] for name in job.progress.reserving})
    return None


def start(state: SchedulerState, job: Job) -> None:
    """Start the job's next task, or its whole gang, unless a launch limit or a stock-out forbids it."""
    state.touch(job)
    job.progress.reserving = []
    first = job.phases.first(Phase.READY) or 0
    tasks = range(first, first + job.tasks_per_start)
    if job.spec.max_launches and _hold_at_launch_limit(state, job, tasks):
        return
    if shortage := fitting.shortage(state, job):
        _stock_out(state, job, shortage)
        return
    job.progress.stockouts = 0
    job.progress.shortage = None
    if job.progress.state != State.RUNNING:
        state.set_job_state(job, State.SCHEDULED)
    if waiting := _promotable(job):
        state.hold_quota(job, waiting, job.demand)
        state.add_order("promote", waiting)
        return
    picks = None
    if GPUS in job.demand:
        picks = state.ledger.pick_gpus(fitting.gpus_for(state, job), job.demand[GPUS], job.tasks_per_start)
    for number, index in enumerate(tasks):
        attempt = _grant(state, job, index, "gang" if job.spec.gang else "now")
        attempt.gpus = picks[number] if picks else ()
        state.hold_quota(job, attempt, job.demand)


def _grant(state: SchedulerState, job: Job, index: int, mode: StartMode) -> Attempt:
    """Create the task's next attempt, and add it to the runner's orders."""
    task = state.peek_task(job, index)
    state.last_attempt_id += 1
    attempt = Attempt(
        id=state.last_attempt_id,
        job=job.id,
        task=index,
        index=task.attempts,
        granted=state.now,
        timeout=job.time_limit,
        memory_mib=job.demand.get(MEMORY, 0) / ONE or None,
    )
    state.attempts[attempt.id] = state.decisions.attempts[attempt.id] = attempt
    last = state.decisions.orders[-1] if state.decisions.orders else None
    if not (isinstance(last, StartOrder) and last.job is job and last.mode == mode):
        last = StartOrder(job, mode, [])
        state.decisions.orders.append(last)
    spent = job.progress.gang_failures if job.spec.gang else task.failures
    last.attempts.append(NewAttempt(attempt, max(0, job.spec.retries - spent) + job.node_retries_left))
    return attempt


def _hold_at_launch_limit(state: SchedulerState, job: Job, tasks: range) -> bool:
    """Hold the tasks if any of them is out of launches, and return whether that was so."""
    spent = [index for index in tasks if outcomes.out_of_launches(job, state.peek_task(job, index))]
    for index in spent:
        outcomes.note_hold(state, job, index, Hold("launch-limit"))
    if spent:
        job.phases.set(tasks, Phase.HELD)
    return bool(spent)


def stockout_delay(stockouts: int) -> float:
    """Return how many seconds to back off after so many stock-outs in a row."""
    return min(FIRST_STOCKOUT_DELAY * 2.0 ** min(stockouts - 1, 16), MAX_STOCKOUT_DELAY)


def _stock_out(state: SchedulerState, job: Job, shortage: Shortage) -> None:
    progress = job.progress
    fatal = job.spec.on_stockout == "fail" and shortage.resource != "silent-disk"  # doubt fails nothing
    progress.shortage = shortage
    state.decisions.notices.append(StockedOut(job, shortage, fatal))
    if fatal:
        progress.stopped_by = "stockout"
        stopping.finish_waiting(state, job, None, WAITING, Phase.FAILED)
        return
    progress.stockouts += 1
    progress.not_before = state.now + stockout_delay(progress.stockouts)
    state.wake_at(progress.not_before, job)
    if shortage.resource == "gpu":
        state.short_of_gpu.add(job)


# Standby attempts. A round trip through the database costs as much as a trivial task, so a job of short
# tasks that nobody competes with keeps some on standby at the runner. They only ever take the place of
# a sibling that has ended, and are recalled as soon as anything else has a claim.


def _promotable(job: Job) -> Attempt | None:
    """Return a standby attempt of the job that may be told to start now."""
    for attempt in job.standby.values():
        if not (attempt.recalled or attempt.stopping):
            return attempt
    return None


def _may_use_standby(state: SchedulerState, job: Job) -> bool:
    spec = job.spec
    progress = job.progress
    if progress.recent_seconds is None or progress.recent_seconds > SHORT_TASK_SECONDS or not job.holders:
        return False
    if spec.gang or spec.in_order or spec.fail_fast or spec.max_launches or spec.grow:
        return False  # each end needs a decision before the next start
    if spec.disk_gb or GPUS in job.demand or MEMORY in job.demand:
        return False  # each start needs a check of the machine's capacity
    if progress.held or progress.paused or progress.not_before or state.machine.halt:
        return False
    holders = job.holders.values()
    if len(holders) > spec.width or any(each.is_frozen or each.needs != job.demand for each in holders):
        return False  # not every place is one that a new attempt may take
    rivals = len(state.ready_queue) - (1 if job in state.ready_queue else 0)
    return not rivals and all(state.ledger.free(name) >= 0 for name in job.demand)


def adjust_standby(state: SchedulerState) -> None:
    """Top up the standby attempts of the jobs that may have them, and recall those of the others."""
    for job in sorted(state.with_standby.union(state.decisions.jobs.values()), key=lambda job: job.id):
        if not _may_use_standby(state, job):
            for attempt in job.standby.values():
                stopping.recall(state, job, attempt)
        elif len(job.standby) <= STANDBY_DEPTH // 2:
            _top_up(state, job)
        if job.standby:
            state.with_standby.add(job)
        else:
            state.with_standby.discard(job)


def _top_up(state: SchedulerState, job: Job) -> None:
    while len(job.standby) < STANDBY_DEPTH and job.phases.counts[Phase.READY]:
        first_ready_run = job.phases.span(job.phases.phases.find(Phase.READY))
        tasks = first_ready_run[: STANDBY_DEPTH - len(job.standby)]
        job.phases.set(tasks, Phase.STANDBY)
        for index in tasks:
            attempt = _grant(state, job, index, "standby")
            job.standby[attempt.id] = attempt
        state.decisions.jobs[job.id] = job
