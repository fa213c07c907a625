"""This module stops tasks: for a cancel, for fail-fast, or to make way for another job."""

from collections.abc import Collection, Iterator, Sequence

from batch_backend.scheduler.entities import Attempt, Job, Task
from batch_backend.scheduler.messages import Effect
from batch_backend.scheduler.phases import WAITING, Phase
from batch_backend.scheduler.state import SchedulerState

Selection = Sequence[range] | None
"""A selection is some of a job's tasks, in order and without overlap, or None for all of them."""


def selects(selection: Selection, index: int) -> bool:
    return selection is None or any(index in tasks for tasks in selection)


def count(job: Job, selection: Selection, phases: Collection[Phase]) -> int:
    """Return how many of the selected tasks are in these phases."""
    if selection is None:
        return job.phases.count(*phases)
    return sum(len(span) for part in selection for span in job.phases.find(phases, part))


def move(job: Job, selection: Selection, sources: Collection[Phase], new: Phase) -> list[range]:
    """Move the selected tasks that are in one of `sources` to phase `new`, and return those."""
    parts = [None] if selection is None else selection
    return [span for part in parts for span in job.phases.move(sources, new, part)]


def open_tasks(
    state: SchedulerState, job: Job, selection: Selection, phases: Collection[Phase]
) -> Iterator[Task]:
    """Yield the selected tasks that are in memory and in these phases, marked as changed."""
    for index in list(job.tasks):
        if job.phases[index] in phases and selects(selection, index):
            yield state.edit_task(job, index)


def reset_task(task: Task) -> None:
    """Clear a finished task's failures, hold and delay, so that a retry by hand starts afresh."""
    task.failures = task.lost_in_a_row = 0
    task.hold = task.not_before = None


def finish_waiting(
    state: SchedulerState, job: Job, selection: Selection, sources: Collection[Phase], new: Phase
) -> int:
    """Put selected tasks that the runner does not have in the final phase `new`. Return how many."""
    for task in open_tasks(state, job, selection, sources):
        reset_task(task)
    return sum(map(len, move(job, selection, sources, new)))


def stop(state: SchedulerState, attempt: Attempt) -> None:
    """Order the runner to stop the attempt, unless that was done before."""
    if not attempt.stopping:
        attempt.stopping = True
        state.add_order("stop", attempt)
        if attempt.is_frozen:  # the runner thaws it, so that it can end. That is not worth a wait for CPUs
            end_pause(state, attempt)
            attempt.lent_cpus = 0


def end_pause(state: SchedulerState, attempt: Attempt) -> None:
    """Record that an attempt is no longer frozen."""
    if attempt.began and attempt.paused_since:
        attempt.paused_seconds += max(0, state.now - max(attempt.paused_since, attempt.began))
    attempt.paused = False
    attempt.paused_since = None
    del state.frozen[attempt.id]


def recall(state: SchedulerState, job: Job, attempt: Attempt) -> None:
    """Ask the runner to give back a standby attempt, unless that was done before."""
    if not (attempt.recalled or attempt.stopping):
        attempt.recalled = True
        state.add_order("withdraw", attempt)
        state.touch(job)


def cancel(state: SchedulerState, job: Job, selection: Selection) -> Effect:
    """Cancel the selected tasks.

    A task that the runner has stays CANCELLING, and keeps its quota, until it has really stopped.
    """
    effect = Effect(moved=finish_waiting(state, job, selection, WAITING, Phase.CANCELLED))
    # Standby attempts first, or one would take the place of a sibling that has just been stopped.
    for attempt in [*job.standby.values(), *job.holders.values()]:
        if selects(selection, attempt.task):
            if attempt.needs is None:
                effect.moved += 1
            else:
                effect.stopped += 1
            if job.phases[attempt.task] != Phase.CANCELLING:
                state.move_task(job, attempt.task, Phase.CANCELLING)
            stop(state, attempt)
    effect.applied = bool(effect.moved or effect.stopped)
    return effect
