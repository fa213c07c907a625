"""This module keeps the jobs that want to start a task, in the order of rule 6.

Jobs that want the same amounts under the same time limit have the same *shape*. They fit or fail together, so
only the first of each shape is looked at. Shapes that draw on the same quotas form a *group*, which is
skipped whole once one of those quotas is used up. So a decision does not slow down as the queue grows.
"""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from batch_backend.scheduler.entities import Job


class Rank(NamedTuple):
    """A `Rank` is a job's sort key in the queue. The lowest goes first."""

    minus_priority: int
    share: float
    job: int


class QuotaGroup(NamedTuple):
    """A `QuotaGroup` stands for the jobs that want the same quotas, and all have a time limit or none."""

    quotas: tuple[str, ...]
    timed: bool


class _Shape(NamedTuple):
    """A `_Shape` stands for the jobs of a group that want the same amounts under the same time limit."""

    group: QuotaGroup
    amounts: tuple[int, ...]
    timeout: float | None


def rank(job: Job, share: float) -> Rank:
    return Rank(-job.spec.priority, share, job.id)


class ReadyQueue:
    """The `ReadyQueue` holds the jobs that only quota keeps from starting a task."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[_Shape, Rank]] = {}
        self._shapes: dict[_Shape, SortedList[Rank]] = {}
        self._heads: dict[QuotaGroup, SortedList[Rank]] = {}
        """This has the first job of each shape, by group."""

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, job: Job) -> bool:
        return job.id in self._places

    def put(self, job: Job, share: float) -> None:
        """Add the job, or move it to the place that its priority and its `share` of the quotas give it."""
        wants = {} if job.spec.skips_quota else job.wants
        group = QuotaGroup(tuple(wants), job.time_limit is not None)
        shape = _Shape(group, tuple(wants.values()), job.time_limit)
        place = rank(job, share)
        if self._places.get(job.id) == (shape, place):
            return
        self.discard(job)
        self._places[job.id] = shape, place
        if shape not in self._shapes:
            self._shapes[shape] = SortedList()
        if group not in self._heads:
            self._heads[group] = SortedList()
        members, heads = self._shapes[shape], self._heads[group]
        if not members or place < members[0]:
            if members:
                heads.remove(members[0])
            heads.add(place)
        members.add(place)

    def discard(self, job: Job) -> None:
        if job.id not in self._places:
            return
        shape, place = self._places.pop(job.id)
        members, heads = self._shapes[shape], self._heads[shape.group]
        members.remove(place)
        if not members or place < members[0]:
            heads.remove(place)
            if members:
                heads.add(members[0])
        if not members:
            del self._shapes[shape]
        if not heads:
            del self._heads[shape.group]

    def candidates(self, is_exhausted: Callable[[QuotaGroup], bool]) -> Iterator[int]:
        """Yield the id of the first job of each shape, best first.

        `is_exhausted` is asked again before each, and once it is true the rest of that group is skipped.
        """

        def heads_of(group: QuotaGroup) -> Iterator[Rank]:
            for place in self._heads[group]:
                if is_exhausted(group):
                    return
                yield place

        return (place.job for place in heapq.merge(*map(heads_of, self._heads)))

    def anyone_ahead(self, place: Rank, quotas: set[str]) -> bool:
        """Return whether a job before this place in the queue also wants one of these quotas."""
        return any(
            heads[0] < place and quotas.intersection(group.quotas) for group, heads in self._heads.items()
        )

    def wanting(self, quota: str) -> Iterator[int]:
        """Yield the id of every job that wants the quota, best first."""
        shapes = (members for shape, members in self._shapes.items() if quota in shape.group.quotas)
        return (place.job for place in heapq.merge(*shapes))
