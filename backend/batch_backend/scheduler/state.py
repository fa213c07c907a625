"""Everything that the scheduler knows, and the bookkeeping of what a decision changed."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State
from batch_backend.scheduler.dag.throttles import Throttles
from batch_backend.scheduler.entities import Amounts, Attempt, Job, Progress, Task
from batch_backend.scheduler.ledger import QuotaLedger
from batch_backend.scheduler.messages import Archive, Capacity, ControlOrder, Decisions, StateChanged
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.ready_queue import ReadyQueue
from batch_backend.scheduler.task_phases import TaskPhases

WHOLE_JOB = -1


@dataclass(slots=True)
class Reservation:
    """What the first job that does not fit keeps for itself (rule 7)."""

    job: Job
    amounts: Amounts
    needed_at: float | Literal["not worked out"] | None = "not worked out"


class SchedulerState:
    def __init__(self, archive: Archive, limits: Mapping[str, float], now: float, machine: Capacity) -> None:
        self.archive = archive
        self.now, self.machine = now, machine
        self.ledger = QuotaLedger(limits)
        self.ready_queue = ReadyQueue()
        self.jobs: dict[int, Job] = {}
        """The unfinished ones, and any that the current decision has looked at."""
        self.attempts: dict[int, Attempt] = {}
        self.last_attempt_id = 0
        self.reservation: Reservation | None = None
        self.timers: list[tuple[float, int, int]] = []
        """A heap of when, which job, and which task or WHOLE_JOB. Entries may be out of date."""
        self.with_standby: set[Job] = set()
        self.short_of_gpu: set[Job] = set()
        self.too_big: dict[int, Job] = {}
        """Waiting jobs that are out of the line because they want more than a limit."""
        self.stale: dict[int, Job] = {}
        """Changed since their place in the line, and whether they are finished, was last worked out."""
        self.new_dependents: dict[int, list[int]] = {}
        """Jobs submitted in this decision, by the job they come after. The archive lacks them as yet."""
        self.throttles = Throttles()
        self.to_prepare: dict[int, Job] = {}
        """Nodes that wait for a `Prepared` event, in the order of their turns."""
        self.decisions = Decisions()

    def peek(self, job_id: int) -> Job | None:
        """The job, to be read only."""
        return self.jobs.get(job_id) or self.archive.job(job_id)

    def edit_job(self, job_id: int) -> Job | None:
        """The job, to be changed."""
        job = self.peek(job_id)
        return job and self.edit(job)

    def edit(self, job: Job) -> Job:
        """A job that was peeked at, to be changed."""
        if job.id not in self.jobs:
            self.track(job)
        self.touch(job)
        return job

    def draft(self, job_id: int, spec: JobSpec, held: bool) -> Job:
        """A job as it would be if it were submitted now."""
        phase = Phase.HELD if held else Phase.READY
        phases = TaskPhases(spec.task_count, [(0, phase)])
        phases.changes[0] = phase
        waiting_on: list[tuple[int, str]] = [(int(other.job), other.when) for other in spec.after]
        progress = Progress(self.now, held=held, waiting_on=waiting_on)
        return Job(job_id, spec, phases, progress, demand=self.ledger.demand(spec))

    def create(self, job_id: int, spec: JobSpec, held: bool) -> Job:
        job = self.jobs[job_id] = self.draft(job_id, spec, held)
        for other, _ in job.progress.waiting_on:
            self.new_dependents.setdefault(other, []).append(job_id)
        return self.edit(job)

    def track(self, job: Job) -> None:
        self.jobs[job.id] = job
        job.demand = self.ledger.demand(job.spec)
        if job.progress.announced_below and job.phases.trail is None:
            job.phases.trail = []

    def touch(self, job: Job) -> None:
        self.stale[job.id] = self.decisions.jobs[job.id] = job

    def peek_task(self, job: Job, index: int) -> Task:
        task = job.tasks.get(index)
        if not task and index < job.progress.recorded_below:
            task = self.archive.task(job.id, index)
        return task or Task(index)

    def edit_task(self, job: Job, index: int) -> Task:
        """The task's record, to be changed."""
        task = self.decisions.tasks[job.id, index] = job.tasks[index] = self.peek_task(job, index)
        job.progress.recorded_below = max(job.progress.recorded_below, index + 1)
        return task

    def move_task(self, job: Job, index: int, phase: Phase) -> None:
        job.phases.set(range(index, index + 1), phase)

    def set_job_state(self, job: Job, job_state: State) -> None:
        if job_state != job.progress.state:
            self.decisions.notices.append(StateChanged(job, job.progress.state, job_state))
            self.decisions.jobs[job.id] = job
            job.progress.state = job_state

    def wake_at(self, time: float, job: Job, task: int = WHOLE_JOB) -> None:
        heapq.heappush(self.timers, (time, job.id, task))

    def add_order(self, op: Literal["promote", "withdraw", "stop"], attempt: Attempt) -> None:
        self.decisions.attempts[attempt.id] = attempt
        last = self.decisions.orders[-1] if self.decisions.orders else None
        if isinstance(last, ControlOrder) and last.op == op:
            last.attempts.append(attempt.id)
        else:
            self.decisions.orders.append(ControlOrder(op, [attempt.id]))

    def hold_quota(self, job: Job, attempt: Attempt, needs: Amounts) -> None:
        """Make the attempt a holder: it is now handed to the runner to be started."""
        attempt.needs, attempt.granted = needs, self.now
        job.standby.pop(attempt.id, None)
        job.holders[attempt.id] = self.decisions.attempts[attempt.id] = attempt
        self.ledger.add(attempt)
        self.edit_task(job, attempt.task).dispatches += 1
        if job.phases[attempt.task] != Phase.CANCELLING:
            self.move_task(job, attempt.task, Phase.ASSIGNED)

    def close_attempt(self, job: Job, attempt: Attempt) -> None:
        """The attempt has no process left, so it gives back what it held."""
        del self.attempts[attempt.id]
        job.standby.pop(attempt.id, None)
        if job.holders.pop(attempt.id, None):
            self.ledger.remove(attempt)
