"""The jobs that want to start a task, in the order of rule 6.

Jobs that want the same amounts under the same time limit fit or fail together, so only the first of
each such shape is looked at. Shapes that draw on the same quotas form a group, which is passed
over whole once one of those quotas is used up. So a decision does not slow as the line grows.
"""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from batch_backend.scheduler.entities import Job

Rank = tuple[int, float, int]
"""Minus the priority, the share held, the id."""


class QuotaGroup(NamedTuple):
    quotas: tuple[str, ...]
    timed: bool


class _Shape(NamedTuple):
    group: QuotaGroup
    amounts: tuple[int, ...]
    timeout: float | None


def rank(job: Job, share: float) -> Rank:
    return -job.spec.priority, share, job.id


class ReadyQueue:
    def __init__(self) -> None:
        self._places: dict[int, tuple[_Shape, Rank]] = {}
        self._shapes: dict[_Shape, SortedList[Rank]] = {}
        self._heads: dict[QuotaGroup, SortedList[Rank]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, job: Job) -> bool:
        return job.id in self._places

    def put(self, job: Job, share: float) -> None:
        wants = {} if job.spec.skips_quota else job.wants
        group = QuotaGroup(tuple(wants), job.spec.timeout is not None)
        shape, place = _Shape(group, tuple(wants.values()), job.spec.timeout), rank(job, share)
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
        """Job ids, best first. `is_exhausted` is asked again before each, and ends that group."""

        def of(group: QuotaGroup) -> Iterator[Rank]:
            for place in self._heads[group]:
                if is_exhausted(group):
                    return
                yield place

        return (place[2] for place in heapq.merge(*map(of, self._heads)))

    def anyone_ahead(self, place: Rank, quotas: set[str]) -> bool:
        """Whether a job before this place in the line also wants one of these quotas."""
        return any(heads[0] < place and quotas & {*group.quotas} for group, heads in self._heads.items())

    def wanting(self, quota: str) -> Iterator[int]:
        """Every job that wants the quota, best first."""
        shapes = (members for shape, members in self._shapes.items() if quota in shape.group.quotas)
        return (place[2] for place in heapq.merge(*shapes))
