"""Limits on how many nodes of a DAG may be at one stage, such as MAXJOBS."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedList

from batch_backend.scheduler.entities import Job


class Throttle(NamedTuple):
    dag: int
    name: str
    limit: int


@dataclass(slots=True)
class _Members:
    inside: set[int] = field(default_factory=set)
    outside: SortedList[tuple[int, int]] = field(default_factory=SortedList)


class Throttles:
    """Nothing here is stored: each node says where it stands whenever it is settled."""

    def __init__(self) -> None:
        self._members: dict[Throttle, _Members] = {}
        self._places: dict[int, tuple[Throttle, tuple[int, int]]] = {}
        self._changed: dict[Throttle, None] = {}

    def place(self, job: Job, throttle: Throttle | None, inside: bool) -> None:
        if old := self._places.pop(job.id, None):
            self._members[old[0]].inside.discard(job.id)
            self._members[old[0]].outside.discard(old[1])
            self._changed[old[0]] = None
        if throttle:
            members = self._members.get(throttle) or self._members.setdefault(throttle, _Members())
            rank = -job.spec.priority, job.id
            self._places[job.id], self._changed[throttle] = (throttle, rank), None
            if inside:
                members.inside.add(job.id)
            else:
                members.outside.add(rank)

    def inside(self, throttle: Throttle) -> list[int]:
        return sorted(self._members[throttle].inside) if throttle in self._members else []

    def admit(self) -> list[int]:
        """Let in those that there is room for, by priority and then by place in the DAG."""
        admitted = []
        for throttle in self._changed:
            members = self._members[throttle]
            while members.outside and len(members.inside) < throttle.limit:
                admitted.append(rank := members.outside.pop(0))
                members.inside.add(rank[1])
            if not (members.inside or members.outside):
                del self._members[throttle]
        self._changed.clear()
        return [job for _, job in sorted(admitted)]
