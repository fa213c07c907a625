"""This module limits how many nodes of a DAG may be at one stage, as MAXJOBS does."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedList

from batch_backend.scheduler.entities import Job


class Throttle(NamedTuple):
    """A `Throttle` is one such limit in one DAG."""

    dag: int
    name: str
    limit: int


class _NodeRank(NamedTuple):
    """A `_NodeRank` is a node's sort key at a throttle. The lowest is admitted first."""

    minus_priority: int
    job: int


@dataclass(slots=True)
class _Members:
    """This holds the nodes that one throttle has admitted, and those that wait at it."""

    admitted: set[int] = field(default_factory=set)
    waiting: SortedList[_NodeRank] = field(default_factory=SortedList)


class Throttles:
    """This tracks which nodes each throttle has admitted, and which wait.

    Nothing here is stored: each node is placed again whenever it is settled. One that waits may be dormant.
    """

    def __init__(self) -> None:
        self._members: dict[Throttle, _Members] = {}
        self._places: dict[int, tuple[Throttle, _NodeRank]] = {}
        self._changed: set[Throttle] = set()

    def place(self, job: Job, throttle: Throttle | None, admitted: bool) -> None:
        """Record which throttle the node is at, if any, and whether it has been admitted."""
        if job.id in self._places:
            old_throttle, old_rank = self._places.pop(job.id)
            self._members[old_throttle].admitted.discard(job.id)
            self._members[old_throttle].waiting.discard(old_rank)
            self._changed.add(old_throttle)
        if not throttle:
            return
        if throttle not in self._members:
            self._members[throttle] = _Members()
        rank = _NodeRank(-job.spec.priority, job.id)
        self._places[job.id] = throttle, rank
        self._changed.add(throttle)
        if admitted:
            self._members[throttle].admitted.add(job.id)
        else:
            self._members[throttle].waiting.add(rank)

    def admitted(self, throttle: Throttle) -> list[int]:
        """Return the ids of the nodes that the throttle has let in."""
        return sorted(self._members[throttle].admitted) if throttle in self._members else []

    def has_room(self, is_open: Callable[[int], bool]) -> bool:
        """Return whether a node could be admitted now. `is_open` says whether a DAG admits any."""
        return any(is_open(throttle.dag) and self._has_room(throttle) for throttle in self._changed)

    def _has_room(self, throttle: Throttle) -> bool:
        members = self._members[throttle]
        return bool(members.waiting) and len(members.admitted) < throttle.limit

    def admit(self, most: int, is_open: Callable[[int], bool]) -> list[int]:
        """Admit up to `most` nodes that there is room for, and return their ids.

        They are taken by priority, and then by their place in the DAG.
        """
        admitted: list[int] = []
        with_room = [each for each in self._changed if is_open(each.dag) and self._has_room(each)]
        heads = [(self._members[throttle].waiting[0], throttle) for throttle in with_room]
        heapq.heapify(heads)
        while heads and len(admitted) < most:
            rank, throttle = heapq.heappop(heads)
            members = self._members[throttle]
            members.waiting.pop(0)
            members.admitted.add(rank.job)
            admitted.append(rank.job)
            if self._has_room(throttle):
                heapq.heappush(heads, (members.waiting[0], throttle))
        for throttle in [each for each in self._changed if not self._has_room(each)]:
            self._changed.remove(throttle)
            if not (self._members[throttle].admitted or self._members[throttle].waiting):
                del self._members[throttle]
        return admitted
