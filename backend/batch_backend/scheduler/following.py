"""This module makes a job with `after_each` follow an earlier job, task by task.

A follower's task that has not started is BLOCKED while its earlier task is unfinished, READY once that has
succeeded, and SKIPPED while that has ended in any other way. Only the tasks that have moved are looked at,
a run at a time, so a decision costs no more for a million tasks than for ten.
"""

from collections.abc import Iterator

from batch_backend.model.params import combinations
from batch_backend.model.targets import merged
from batch_backend.scheduler import stopping
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import UNFINISHED, UNSUCCESSFUL, Phase
from batch_backend.scheduler.state import SchedulerState
from batch_backend.scheduler.task_phases import TaskPhases


def _layout(follower: Job) -> tuple[int, int]:
    """Return how many tasks the earlier job has, and how many neighbouring tasks follow each of them."""
    axes = follower.spec.params
    inherited = [position for position, axis in enumerate(axes) if axis.inherited]
    return combinations(axes[inherited[0] : inherited[-1] + 1]), combinations(axes[inherited[-1] + 1 :])


def earlier_task(follower: Job, index: int) -> int:
    """Return the index of the earlier job's task that this one follows."""
    earlier_count, width = _layout(follower)
    return index // width % earlier_count


def tasks_following(follower: Job, earlier_tasks: range) -> Iterator[range]:
    """Yield the follower's tasks that follow these of the earlier job."""
    earlier_count, width = _layout(follower)
    if len(earlier_tasks) == earlier_count:
        yield range(follower.spec.task_count)
        return
    for offset in range(0, follower.spec.task_count, earlier_count * width):
        yield range(offset + earlier_tasks.start * width, offset + earlier_tasks.stop * width)


def _tasks_followed(follower: Job, tasks: range) -> range:
    """Return a range of the earlier job's tasks that has all those which these tasks follow."""
    earlier_count, width = _layout(follower)
    first_round, first = divmod(tasks.start // width, earlier_count)
    last_round, last = divmod((tasks.stop - 1) // width, earlier_count)
    return range(first, last + 1) if first_round == last_round else range(earlier_count)


def earlier_phases(state: SchedulerState, follower: Job) -> TaskPhases:
    """Return the phases of the earlier job's tasks, as they were when it was deleted if it has been."""
    if earlier := state.peek(int(follower.spec.after_each or 0)):
        return earlier.phases
    return TaskPhases(_layout(follower)[0], state.archive.earlier_runs(follower.id))


def pass_on_moves(state: SchedulerState, job: Job) -> None:
    """Check the job's tasks that have become ready against their earlier ones, and update its followers."""
    moves = job.phases.moves
    if not moves:
        return
    if job.spec.after_each and (ready := [tasks for tasks, _, new in moves if new == Phase.READY]):
        earlier = earlier_phases(state, job)
        for tasks in merged([_tasks_followed(job, tasks) for tasks in ready]):
            _follow(state, job, earlier, tasks)
    changed = merged([tasks for tasks, old, new in moves if not (old in UNFINISHED and new in UNFINISHED)])
    moves.clear()
    for follower_id in job.progress.followers if changed else ():
        if follower := state.edit_job(follower_id):
            for tasks in changed:
                _follow(state, follower, job.phases, tasks)


def _follow(state: SchedulerState, follower: Job, earlier: TaskPhases, earlier_tasks: range) -> None:
    """Bring the tasks that follow these into line with them."""
    progress = follower.progress
    if progress.skipped_by is not None:
        return  # the whole job is skipped, and all its tasks are checked if it comes back
    for phases, waiting in (((Phase.SUCCEEDED,), Phase.READY), (UNFINISHED, Phase.BLOCKED)):
        revived = Phase.CANCELLED if progress.stopped_by else Phase.HELD if progress.held else waiting
        outdated = Phase.BLOCKED if waiting == Phase.READY else Phase.READY
        for span in merged(list(earlier.find(phases, earlier_tasks))):
            for tasks in tasks_following(follower, span):
                follower.phases.move((outdated,), waiting, tasks)
                follower.phases.move((Phase.SKIPPED,), revived, tasks)
    # A task that is held by itself stays so, or it would come back without having been released.
    skippable = [Phase.READY, Phase.BLOCKED, *([Phase.HELD] if progress.held else [])]
    for span in earlier.find(UNSUCCESSFUL, earlier_tasks):
        stopping.finish_waiting(
            state, follower, list(tasks_following(follower, span)), skippable, Phase.SKIPPED
        )
