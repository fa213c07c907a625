"""This module makes one decision: it applies the events, starts what fits, and says what changed."""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping

from batch_backend.model.quotas import MEMORY
from batch_backend.model.states import Reason
from batch_backend.scheduler import (
    event_log,
    explain,
    job_state,
    outcomes,
    pausing,
    placement,
    requests,
    timekeeping,
)
from batch_backend.scheduler.dag import backlog, dormancy, graph, nodes
from batch_backend.scheduler.entities import ONE, Attempt, Job, millionths
from batch_backend.scheduler.messages import (
    ActionRequested,
    Archive,
    Capacity,
    Decisions,
    Event,
    EverythingPaused,
    JobSubmitted,
    LimitChanged,
    Prepared,
    ReasonChanged,
    RunChange,
)
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.state import START_TIME, WHOLE_JOB, SchedulerState

STARTS_PER_DECISION = 256
"""Further starts wait for the next decision, which follows at once. So no cancel waits on thousands."""
REVIEWS_PER_DECISION = 8
"""So many unchanged jobs have their reason for waiting checked in each decision."""
_CLOCK_SLACK = 1.0
"""A clock that goes back by more seconds than this has been set back."""


class Scheduler:
    """The `Scheduler` decides which tasks start and stop, and what follows when one ends.

    It does no I/O. Its owner, the local engine's `Dispatcher`, calls `restore` once. Then it calls `decide`
    whenever there are events or `wake_at` has come, stores the `Decisions`, and only then sends their orders
    to the runner. If they cannot be stored, it must build a new scheduler.
    """

    def __init__(self, archive: Archive, limits: Mapping[str, float], now: float, machine: Capacity) -> None:
        self.state = SchedulerState(archive, limits, now, machine)
        self._to_review: deque[int] = deque()
        self._under_review: set[int] = set()
        self._more_to_start = False
        self._admissions_left = 0

    def restore(
        self, jobs: Iterable[Job], attempts: Iterable[Attempt], last_attempt_id: int, paused: bool
    ) -> None:
        """Take up the unfinished jobs, with their open tasks, and the attempts that have not ended."""
        state = self.state
        state.last_attempt_id = last_attempt_id
        state.paused = paused
        for job in jobs:
            state.track(job)
            state.stale[job.id] = job
            self._review_later(job)
            if job.has_backlog:
                state.with_backlog[job.id] = job
            if graph.is_dag(job):
                backlog.wake_line(state, job)
        for attempt in attempts:
            job = state.jobs[attempt.job]
            state.attempts[attempt.id] = attempt
            if attempt.is_frozen:
                state.frozen[attempt.id] = attempt
            # 0.1.0 stored neither of these.
            attempt.timeout = attempt.timeout or job.spec.timeout
            attempt.memory_mib = attempt.memory_mib or (attempt.needs or {}).get(MEMORY, 0) / ONE or None
            if attempt.needs is None:
                job.standby[attempt.id] = attempt
                state.with_standby.add(job)
            else:
                job.holders[attempt.id] = attempt
                state.ledger.add(attempt)
        for job in state.jobs.values():
            if job.progress.started and job.progress.running_seconds is None:  # it began under 0.1.0
                timekeeping.update_clock(job, state.now)
        self._set_timers(0)

    @property
    def wake_at(self) -> float | None:
        """Return when to decide again, if no event comes first."""
        state = self.state
        if self._more_to_start or state.with_backlog or state.throttles.has_room(state.admits_nodes):
            return state.now
        return state.timers[0].time if state.timers else None

    def decide(self, events: Iterable[Event], now: float, machine: Capacity) -> Decisions:
        """Apply the events at time `now`, start what fits, and return everything that changed.

        The caller must have stored the previous decisions, because this one reads them from the archive.
        """
        state = self.state
        if now < state.now - _CLOCK_SLACK:
            self._set_timers(now - state.now)
        state.now = now
        state.machine = machine
        state.loads_left = self._admissions_left = backlog.NODES_PER_DECISION
        for event in events:
            self._apply(event)
        self._fire_timers()
        if state.with_backlog:
            self._work_off_backlogs()
        pausing.thaw_what_fits(state)
        self._start_what_fits()
        placement.adjust_standby(state)
        self._settle_stale_jobs()
        if state.reservation and state.reservation.job not in state.ready_queue:
            placement.next_to_start(state)  # passes the reservation on
        self._record_changes()
        return self._hand_over()

    def _apply(self, event: Event) -> None:
        state = self.state
        match event:
            case JobSubmitted():
                job = state.create(event.job, event.spec, event.held)
                job.progress.visible_gpus = event.visible_gpus
                if event.nodes:
                    nodes.adopt(state, job, event.nodes, held=event.held)
                elif (description := event.spec.submit_file) and description.logged:
                    event_log.begin(state, job)
            case Prepared():
                nodes.on_prepared(state, event)
            case ActionRequested():
                state.decisions.effects.append(requests.on_request(state, event))
            case EverythingPaused():
                state.decisions.effects.append(pausing.pause_everything(state, event.paused))
            case LimitChanged():
                state.ledger.limits.pop(event.name, None)
                if event.limit is not None:
                    state.ledger.limits[event.name] = millionths(event.limit)
                for job in state.jobs.values():
                    if event.name in job.demand:
                        share = job.progress.default_cpus
                        state.size_up(job)
                        state.stale[job.id] = job
                        if job.progress.default_cpus != share:
                            state.touch(job)
            case _:
                outcomes.on_report(state, event)

    def _work_off_backlogs(self) -> None:
        """Catch up all the nodes that are with the runner, and then the next few of the others."""
        state = self.state
        for job_id in {attempt.job for attempt in state.attempts.values()}:
            requests.catch_up(state, state.jobs[job_id])
        for node in backlog.next_nodes(state):
            requests.catch_up(state, node)

    def _set_timers(self, shift: float) -> None:
        """Rebuild the timers, moved by `shift` seconds if the clock was set back.

        Back-off is in wall time, so that it passes during suspend, but a clock set back must not prolong it.
        How far the clock was set back while no daemon ran is unknown, so no delay is left longer than it
        began.
        """
        state = self.state
        state.timers = []
        for job in state.jobs.values():
            progress = job.progress
            if progress.starts_at is not None:  # a moment, which no change of the clock moves
                state.wake_at(progress.starts_at, job, START_TIME)
            if progress.not_before is not None:
                if progress.shortage:
                    pause = placement.stockout_delay(progress.stockouts)
                else:
                    pause = outcomes.retry_delay(job, progress.gang_failures)
                progress.not_before = min(progress.not_before + shift, state.now + pause)
                state.wake_at(progress.not_before, job)
            for task in job.tasks.values():
                if task.not_before is not None:
                    pause = outcomes.retry_delay(job, task.failures)
                    task.not_before = min(task.not_before + shift, state.now + pause)
                    state.wake_at(task.not_before, job, task.index)

    def _fire_timers(self) -> None:
        state = self.state
        while state.timers and state.timers[0].time <= state.now:
            time, job_id, index = heapq.heappop(state.timers)
            if not (job := state.jobs.get(job_id)):
                continue
            if index == START_TIME:
                job.progress.starts_at = None
                state.touch(job)
                if graph.is_dag(job):
                    nodes.wake_first(state, job)
            elif index == WHOLE_JOB and job.progress.not_before == time:
                job.progress.not_before = None
                state.touch(job)
            elif index in job.tasks and job.tasks[index].not_before == time:
                state.edit_task(job, index).not_before = None
                if job.phases[index] == Phase.BACKOFF:  # and not paused
                    state.move_task(job, index, Phase.READY)
                state.touch(job)

    def _settle_stale_jobs(self) -> None:
        """Bring each changed job's state and place in the queue up to date. That may change others."""
        state = self.state
        if not state.stale:  # the last decision may have left some nodes to admit
            self._admit_nodes()
        while state.stale:
            stale, state.stale = state.stale, {}
            for job in stale.values():
                requests.catch_up(state, job)
                job_state.settle(state, job)
                placement.update_place(state, job)
            if not state.stale:  # only now is it known which nodes all wait at a throttle
                self._admit_nodes()

    def _admit_nodes(self) -> None:
        self._admissions_left -= nodes.admit(self.state, self._admissions_left)

    def _start_what_fits(self) -> None:
        for _ in range(STARTS_PER_DECISION):
            self._settle_stale_jobs()
            job = placement.next_to_start(self.state)
            self._more_to_start = job is not None
            if not job:
                return
            if not requests.catch_up(self.state, job):
                placement.start(self.state, job)
        self._settle_stale_jobs()

    def _record_changes(self) -> None:
        """Put new states and reasons on record.

        A job's reason can change with nothing happening to the job. Asking every waiting job would
        make a decision as slow as the queue is long, so a few are asked each time, in turn.
        """
        state = self.state
        for job in list(state.decisions.jobs.values()):
            state.set_job_state(job, job_state.state_of(job))
            event_log.flush(state, job)
            self._record_reason(job)
            self._review_later(job)
        for _ in range(min(REVIEWS_PER_DECISION, len(self._to_review))):
            job_id = self._to_review.popleft()
            self._under_review.remove(job_id)
            if waiting := state.jobs.get(job_id):
                if job_id not in state.decisions.jobs:
                    self._record_reason(waiting)
                self._review_later(waiting)

    def _review_later(self, job: Job) -> None:
        if job.id not in self._under_review and job.phases.counts[Phase.READY] and job.runs_tasks:
            self._under_review.add(job.id)
            self._to_review.append(job.id)

    def _record_reason(self, job: Job) -> None:
        """Record why the job waits, if that has changed. Only a job with nothing running has a reason."""
        runs = job.holders and not job.progress.paused
        moving = runs or job.progress.state.finished or not job.runs_tasks
        wait = None if moving else explain.explain_job(self.state, job)
        if wait and wait.reason == Reason.STARTING:
            return
        reason = wait.reason if wait else None
        if reason != job.progress.reason:
            job.progress.reason = reason
            self.state.decisions.jobs[job.id] = job
            self.state.decisions.notices.append(ReasonChanged(job, wait))

    def _hand_over(self) -> Decisions:
        """Return the changes, and forget what the archive can answer from now on."""
        state = self.state
        decisions = state.decisions
        state.decisions = Decisions()
        state.new_dependents.clear()
        backlog.forget_emptied(state)
        for (job_id, index), task in decisions.tasks.items():
            job = decisions.jobs[job_id]
            if not task.open and job.phases[index] not in (Phase.ASSIGNED, Phase.RUNNING):
                del job.tasks[index]
        for job in decisions.jobs.values():
            for first, phase in job.phases.changes.items():
                decisions.runs.append(RunChange(job.id, first, phase))
            job.phases.changes.clear()
            if job.progress.state.finished:
                del state.jobs[job.id]
            elif job.progress.node and dormancy.may_be_dormant(state, job):
                decisions.dormant[job.id] = dormancy.turn_of(job)
                state.with_pause.discard(job)
                del state.jobs[job.id]
        return decisions
