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
class _Crowd:
    inside: set[int] = field(default_factory=set)
    outside: SortedList[tuple[int, int]] = field(default_factory=SortedList)


class Throttles:
    """Nothing here is stored: each node says where it stands whenever it is settled."""

    def __init__(self) -> None:
        self._crowds: dict[Throttle, _Crowd] = {}
        self._places: dict[int, tuple[Throttle, tuple[int, int]]] = {}
        self._changed: dict[Throttle, None] = {}

    def place(self, job: Job, gate: Throttle | None, inside: bool) -> None:
        if old := self._places.pop(job.id, None):
            self._crowds[old[0]].inside.discard(job.id)
            self._crowds[old[0]].outside.discard(old[1])
            self._changed[old[0]] = None
        if gate:
            crowd = self._crowds.get(gate) or self._crowds.setdefault(gate, _Crowd())
            rank = -job.spec.priority, job.id
            self._places[job.id], self._changed[gate] = (gate, rank), None
            if inside:
                crowd.inside.add(job.id)
            else:
                crowd.outside.add(rank)

    def inside(self, gate: Throttle) -> list[int]:
        return sorted(self._crowds[gate].inside) if gate in self._crowds else []

    def admit(self) -> list[int]:
        """Let in those that there is room for, by priority and then by place in the DAG."""
        admitted = []
        for gate in self._changed:
            crowd = self._crowds[gate]
            while crowd.outside and len(crowd.inside) < gate.limit:
                admitted.append(rank := crowd.outside.pop(0))
                crowd.inside.add(rank[1])
            if not (crowd.inside or crowd.outside):
                del self._crowds[gate]
        self._changed.clear()
        return [job for _, job in sorted(admitted)]
