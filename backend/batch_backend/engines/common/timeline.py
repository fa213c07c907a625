"""This module makes the timeline of a job from its tasks' attempts, alike for every engine."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from batch_backend.engines.common.wording import to_datetime
from batch_backend.model.states import Outcome, State
from batch_backend.model.usage import Activity, Census, Lane, Run, Span

_MOMENTS = 120
_MIN_SUCCESSES = 3
_EVENTFUL = (State.RUNNING, State.FAILED)


class TaskRuns(NamedTuple):
    """`TaskRuns` are the attempts of one task, or of `size` neighbours to which the same has happened."""

    first: int
    state: State
    runs: Sequence[Run]
    size: int = 1

    @property
    def longest_seconds(self) -> float:
        return max((run.seconds for run in self.runs), default=0)


def usual_seconds(tasks: Sequence[TaskRuns]) -> float | None:
    """Return the median length of the attempts that succeeded, if there are enough to tell."""
    lengths = [run.seconds for task in tasks for run in task.runs if run.outcome == Outcome.SUCCEEDED]
    return median(lengths) if len(lengths) >= _MIN_SUCCESSES else None


def _is_straggler(task: TaskRuns, usual: float | None) -> bool:
    return usual is not None and task.longest_seconds > 3 * usual + 1


def evenly(count: int, wanted: int) -> list[int]:
    """Return at most `wanted` of the numbers below `count`, spread evenly from the first to the last."""
    if count <= wanted:
        return list(range(count))
    return [step * (count - 1) // max(1, wanted - 1) for step in range(wanted)]


def lanes_of(
    tasks: Sequence[TaskRuns],
    limit: int,
    usual: float | None,
    params_of: Callable[[int], dict[str, str]],
    wanted: int | None = None,
) -> list[Lane]:
    """Return lanes for at most `limit` of the tasks, which must be in the order of their indexes.

    The `wanted` task gets one. The worst stragglers get up to half, and tasks that run, failed or were
    retried up to a quarter. The others are an even sample, first of the tasks that have run.
    """
    stragglers = [task for task in tasks if _is_straggler(task, usual)]
    stragglers.sort(key=lambda task: -task.longest_seconds)
    chosen: dict[int, TaskRuns] = {}
    for task in tasks:
        if wanted is not None and task.first <= wanted < task.first + task.size:
            chosen[wanted] = task

    def add(candidates: Sequence[TaskRuns], most: int) -> None:
        others = [task for task in candidates if task.first not in chosen]
        for place in evenly(len(others), min(most, limit - len(chosen))):
            chosen[others[place].first] = others[place]

    add(stragglers[: (limit + 1) // 2], limit)
    add([task for task in tasks if len(task.runs) > 1 or task.state in _EVENTFUL], limit // 4)
    add([task for task in tasks if task.runs], limit)
    add(tasks, limit)
    return [
        Lane(
            index=index,
            state=task.state,
            params=params_of(index),
            spans=[
                Span(start=to_datetime(run.start), end=to_datetime(run.end), outcome=run.outcome)
                for run in task.runs
            ],
            is_straggler=_is_straggler(task, usual),
        )
        for index, task in sorted(chosen.items())
    ]


def censuses_of(tasks: Sequence[TaskRuns], start: float, end: float) -> list[Census]:
    """Return the counts after every change, oldest first, from all the tasks of a job.

    A task that ended with no attempt counts as having succeeded at the start, or else waited to the end.
    """
    changes = [Census(time=start, waiting=sum(task.size for task in tasks))]
    for task in tasks:
        size = task.size
        for run in task.runs:
            changes.append(Census(time=run.start, waiting=-size, running=size))
            if run.end is not None:
                changes.append(Census(time=run.end, waiting=size, running=-size))
        if task.state.finished:
            succeeded = task.state == State.SUCCEEDED
            last_end = task.runs[-1].end if task.runs else None
            changes.append(
                Census(
                    time=last_end or (start if succeeded else end),
                    waiting=-size,
                    succeeded=size if succeeded else 0,
                    failed=size if task.state == State.FAILED else 0,
                )
            )
    changes = [change._replace(time=min(max(change.time, start), end)) for change in changes]
    return list(accumulate(sorted(changes, key=lambda change: change.time), _after_change))


def _after_change(before: Census, change: Census) -> Census:
    return Census(
        time=change.time,
        waiting=before.waiting + change.waiting,
        running=before.running + change.running,
        succeeded=before.succeeded + change.succeeded,
        failed=before.failed + change.failed,
    )


def activity_of(censuses: Sequence[Census], start: float, end: float) -> list[Activity]:
    """Return the counts at a fixed number of evenly spaced moments. The first census is that of the start."""
    times = [census.time for census in censuses]
    moments = [start + (end - start) * step / _MOMENTS for step in range(_MOMENTS)] + [end]
    activity = []
    for moment in moments:
        census = censuses[max(0, bisect_right(times, moment) - 1)]
        activity.append(
            Activity(
                time=to_datetime(moment),
                waiting=census.waiting,
                running=census.running,
                succeeded=census.succeeded,
                failed=census.failed,
            )
        )
    return activity
