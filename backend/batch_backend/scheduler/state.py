"""This module holds everything that the scheduler knows, and tracks what a decision changes."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State
from batch_backend.scheduler.dag.throttles import Throttles
from batch_backend.scheduler.entities import Amounts, Attempt, Job, Progress, Task, millionths
from batch_backend.scheduler.ledger import QuotaLedger
from batch_backend.scheduler.messages import (
    Archive,
    Capacity,
    ControlOp,
    ControlOrder,
    Decisions,
    StateChanged,
)
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.ready_queue import ReadyQueue
from batch_backend.scheduler.task_phases import TaskPhases

WHOLE_JOB = -1
"""In a timer, this takes the place of a task's index."""
START_TIME = -2
"""So does this, in the timer for a job's `not_before`."""


class WakeUp(NamedTuple):
    """A `WakeUp` says when the back-off of a task, or of a whole job, ends, or a job may start."""

    time: float
    job: int
    task: int


@dataclass(slots=True)
class Reservation:
    """A `Reservation` is the quota that the first job which does not fit keeps for itself (rule 7)."""

    job: Job
    amounts: Amounts
    needed_at: float | Literal["not worked out"] | None = "not worked out"
    """This caches when the job is sure to fit, which is None if no time limits say so."""


class SchedulerState:
    """A `SchedulerState` holds the unfinished jobs, their attempts, the quotas and the ready queue.

    The other modules of this package are functions over it. They read with `peek` and `peek_task`. Before
    they change anything they call `edit`, `edit_job` or `edit_task`, which add it to `decisions` so that it
    is stored. Code outside the package only reads.
    """

    def __init__(self, archive: Archive, limits: Mapping[str, float], now: float, machine: Capacity) -> None:
        self.archive = archive
        self.now = now
        self.machine = machine
        self.ledger = QuotaLedger(limits)
        self.ready_queue = ReadyQueue()
        self.jobs: dict[int, Job] = {}
        """These are the unfinished jobs, and any that the current decision has edited.

        A DAG's node is left out while it is *dormant*: while it waits for a parent, a person or its turn.
        """
        self.attempts: dict[int, Attempt] = {}
        """These are the attempts that have not ended."""
        self.last_attempt_id = 0
        self.paused = False
        """Everything is paused, so a job that is submitted or comes back is paused too."""
        self.frozen: dict[int, Attempt] = {}
        """These attempts are paused, or wait for their CPUs after a pause."""
        self.with_pause: set[Job] = set()
        """These jobs are paused, or have a task that is."""
        self.reservation: Reservation | None = None
        self.timers: list[WakeUp] = []
        """This is a heap, with the earliest first. Entries may be out of date."""
        self.with_standby: set[Job] = set()
        self.short_of_gpu: set[Job] = set()
        self.too_big: dict[int, Job] = {}
        """These waiting jobs are out of the ready queue because they want more than a limit."""
        self.stale: dict[int, Job] = {}
        """These jobs have changed since their state and their place in the queue were worked out."""
        self.new_dependents: dict[int, list[int]] = {}
        """These jobs are not in the archive yet. They are listed by the job that they come after."""
        self.throttles = Throttles()
        self.with_backlog: dict[int, Job] = {}
        """These DAGs have nodes to load, in their backlog or their line. The first is served next."""
        self.loads_left = 0
        """The current decision's events may load so many more nodes. Any others go into a backlog."""
        self.to_prepare: dict[int, Job] = {}
        """These nodes wait for a `Prepared` event, in the order in which they were admitted."""
        self.decisions = Decisions()
        """This collects what the current decision changes."""

    def admits_nodes(self, dag: int) -> bool:
        """Return whether the DAG's throttles may admit nodes now, which they may not during a backlog."""
        return dag not in self.with_backlog or not self.with_backlog[dag].has_backlog

    def peek(self, job_id: int) -> Job | None:
        """Return the job, from memory or the archive, for reading only."""
        return self.jobs.get(job_id) or self.archive.job(job_id)

    def edit_job(self, job_id: int) -> Job | None:
        """Return the job with this id, marked as changed."""
        job = self.peek(job_id)
        return self.edit(job) if job else None

    def edit(self, job: Job) -> Job:
        """Mark a job that `peek` returned as changed, and return it."""
        if job.id not in self.jobs:
            self.track(job)
        self.touch(job)
        return job

    def draft(self, job_id: int, spec: JobSpec, held: bool) -> Job:
        """Return the job as it would be if it were submitted now, without adding it."""
        phase = Phase.HELD if held else Phase.READY
        phases = TaskPhases(spec.task_count, [(0, phase)])
        phases.changes[0] = phase
        waiting_on: list[tuple[int, str]] = [(int(other.job), other.when) for other in spec.after]
        progress = Progress(self.now, held=held, paused=self.paused, waiting_on=waiting_on)
        if spec.not_before and spec.not_before.timestamp() > self.now:
            progress.starts_at = spec.not_before.timestamp()
        job = Job(job_id, spec, phases, progress)
        self.size_up(job)
        return job

    def create(self, job_id: int, spec: JobSpec, held: bool) -> Job:
        """Add a new job, and return it."""
        job = self.draft(job_id, spec, held)
        self.track(job)
        for other, _ in job.progress.waiting_on:
            self.new_dependents.setdefault(other, []).append(job_id)
        if spec.after_each and (earlier := self.edit_job(int(spec.after_each))):
            earlier.progress.followers.append(job_id)
            self.track(earlier)
            job.phases.moves = [(range(spec.task_count), Phase.READY, Phase.READY)]  # so that all are checked
        return self.edit(job)

    def track(self, job: Job) -> None:
        """Keep the job in memory, and work out the parts of it that are not stored."""
        self.jobs[job.id] = job
        self.size_up(job)
        if job.progress.starts_at is not None:
            self.wake_at(job.progress.starts_at, job, START_TIME)
        if job.progress.announced_below and job.phases.trail is None:
            job.phases.trail = []
        if (job.spec.after_each or job.progress.followers) and job.phases.moves is None:
            job.phases.moves = []

    def size_up(self, job: Job) -> None:
        """Work out the quota and the time that the job's next task gets."""
        spec = job.spec
        if CPUS not in spec.needs and job.progress.default_cpus is None:
            job.progress.default_cpus = self.ledger.default_cpus(spec)
        job.demand = self.ledger.demand(spec, job.progress.default_cpus)
        job.time_limit = spec.timeout
        if not spec.grow:
            return
        task = self.peek_task(job, 0 if spec.gang else job.phases.first(Phase.READY) or 0)
        if task.more_time and task.more_time.asked == spec.timeout:
            job.time_limit = task.more_time.given
        if task.more_memory and task.more_memory.asked == spec.needs.get(MEMORY):
            room = self.ledger.limit(MEMORY) // job.tasks_per_start
            job.demand[MEMORY] = max(job.demand[MEMORY], min(millionths(task.more_memory.given), room))

    def touch(self, job: Job) -> None:
        """Mark a job that is in memory as changed, so that it is settled and stored."""
        self.stale[job.id] = self.decisions.jobs[job.id] = job

    def peek_task(self, job: Job, index: int) -> Task:
        """Return the task for reading only. It is blank if nothing has happened to it."""
        task = job.tasks.get(index)
        if not task and index < job.progress.recorded_below:
            task = self.archive.task(job.id, index)
        return task or Task(index)

    def edit_task(self, job: Job, index: int) -> Task:
        """Return the task, marked as changed."""
        task = self.decisions.tasks[job.id, index] = job.tasks[index] = self.peek_task(job, index)
        job.progress.recorded_below = max(job.progress.recorded_below, index + 1)
        return task

    def move_task(self, job: Job, index: int, phase: Phase) -> None:
        job.phases.set(range(index, index + 1), phase)

    def set_job_state(self, job: Job, job_state: State) -> None:
        """Record the job's state, with a notice if it is a new one."""
        if job_state != job.progress.state:
            self.decisions.notices.append(StateChanged(job, job.progress.state, job_state))
            self.decisions.jobs[job.id] = job
            job.progress.state = job_state

    def wake_at(self, time: float, job: Job, task: int = WHOLE_JOB) -> None:
        """Set a timer for the end of a task's back-off, or of the whole job's."""
        heapq.heappush(self.timers, WakeUp(time, job.id, task))

    def add_order(self, op: ControlOp, attempt: Attempt) -> None:
        """Add an order about the attempt. Consecutive orders of one kind are merged."""
        self.decisions.attempts[attempt.id] = attempt
        last = self.decisions.orders[-1] if self.decisions.orders else None
        if isinstance(last, ControlOrder) and last.op == op:
            last.attempts.append(attempt.id)
        else:
            self.decisions.orders.append(ControlOrder(op, [attempt.id]))

    def hold_quota(self, job: Job, attempt: Attempt, needs: Amounts) -> None:
        """Make the attempt a holder: it is now handed to the runner to be started."""
        attempt.needs = needs
        attempt.granted = self.now
        job.standby.pop(attempt.id, None)
        job.holders[attempt.id] = self.decisions.attempts[attempt.id] = attempt
        self.ledger.add(attempt)
        if attempt.is_frozen:
            self.set_cpus(attempt, needs.get(CPUS, 0))
        self.edit_task(job, attempt.task).dispatches += 1
        if job.phases[attempt.task] != Phase.CANCELLING:
            self.move_task(job, attempt.task, Phase.ASSIGNED)

    def set_cpus(self, holder: Attempt, cpus: int) -> None:
        """Change the CPUs that are a holder's own. While it is frozen, it lends them out."""
        assert holder.needs is not None
        self.ledger.remove(holder)
        holder.lent_cpus = cpus if holder.is_frozen else 0
        holder.needs = {name: amount for name, amount in holder.needs.items() if name != CPUS}
        if cpus and not holder.is_frozen:
            holder.needs[CPUS] = cpus
        self.ledger.add(holder)
        self.decisions.attempts[holder.id] = holder

    def close_attempt(self, job: Job, attempt: Attempt) -> None:
        """Forget an attempt that has no process left, and give back its quota."""
        del self.attempts[attempt.id]
        self.frozen.pop(attempt.id, None)
        job.standby.pop(attempt.id, None)
        if job.holders.pop(attempt.id, None):
            self.ledger.remove(attempt)
