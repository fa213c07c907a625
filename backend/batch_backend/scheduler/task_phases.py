"""This module stores the phase of every task of an array, as runs of neighbours that share one.

A million tasks that all wait, or all succeeded, are one run; so submitting, cancelling and retrying
cost as much as the array is mixed, not as much as it is long.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator

from batch_backend.scheduler.phases import TRANSITIONS, UNFINISHED, InvalidTransition, Phase

_PHASES = tuple(Phase)


class TaskPhases:
    """A `TaskPhases` is a run-length encoded list of phases, indexed by task.

    Run number `n` begins at task `starts[n]` and is in phase `phases[n]`. `counts` has the number of tasks in
    each phase.
    """

    __slots__ = ("changes", "counts", "moves", "phases", "size", "starts", "trail")

    def __init__(self, size: int, stored: Iterable[tuple[int, int]]) -> None:
        """Take the number of tasks, and the first index and the phase of each run, in order."""
        self.size = size
        self.starts: list[int] = []
        self.phases = bytearray()  # bytes, so that looking for a phase is a memchr
        for start, phase in stored:
            self.starts.append(start)
            self.phases.append(phase)
        self.counts = [0] * len(Phase)
        for start, stop, phase in zip(self.starts, [*self.starts[1:], size], self.phases, strict=True):
            self.counts[phase] += stop - start
        self.changes: dict[int, Phase | None] = {}
        """These runs are yet to be stored, by first index. None means that no run starts there now."""
        self.trail: list[tuple[range, Phase, Phase]] | None = None
        """If this is a list, each move is added to it: the tasks, their old phase and their new one."""
        self.moves: list[tuple[range, Phase, Phase]] | None = None
        """This is like `trail`, but for `following`, where `trail` is for the event log."""

    def __getitem__(self, index: int) -> Phase:
        return _PHASES[self.phases[bisect_right(self.starts, index) - 1]]

    def span(self, number: int) -> range:
        """Return the tasks of the run with this number."""
        last = number + 1 == len(self.starts)
        return range(self.starts[number], self.size if last else self.starts[number + 1])

    def count(self, *phases: Phase) -> int:
        """Return how many tasks are in any of these phases."""
        return sum(self.counts[phase] for phase in phases)

    @property
    def unfinished(self) -> int:
        """Return how many tasks have not finished."""
        return self.count(*UNFINISHED)

    def first(self, *phases: Phase) -> int | None:
        """Return the lowest index of a task in any of these phases."""
        found = [self.phases.find(phase) for phase in phases if self.counts[phase]]
        return self.starts[min(found)] if found else None

    def find(self, phases: Collection[Phase], within: range | None = None) -> Iterator[range]:
        """Yield the runs that are in these phases, cut to `within`."""
        low, high = (0, self.size) if within is None else (within.start, min(within.stop, self.size))
        if low < high and self.count(*phases):
            for number in range(bisect_right(self.starts, low) - 1, bisect_right(self.starts, high - 1)):
                if self.phases[number] in phases:
                    span = self.span(number)
                    yield range(max(span.start, low), min(span.stop, high))

    def indexes(self, phases: Collection[Phase]) -> Iterator[int]:
        """Yield the index of each task that is in one of these phases."""
        for span in self.find(phases):
            yield from span

    def set(self, tasks: range, new: Phase, *, checked: bool = True) -> None:
        """Move tasks, which must lie within one run. If `checked`, the move must be in `TRANSITIONS`."""
        number = bisect_right(self.starts, tasks.start) - 1
        span = self.span(number)
        old = _PHASES[self.phases[number]]
        if (checked and new not in TRANSITIONS[old]) or tasks.stop > span.stop:
            raise InvalidTransition(f"tasks {tasks} cannot go from {old.name} to {new.name}")
        if self.trail is not None:
            self.trail.append((tasks, old, new))
        if self.moves is not None:
            self.moves.append((tasks, old, new))
        self.counts[old] -= len(tasks)
        self.counts[new] += len(tasks)
        # At each end of the tasks, either split their run or merge with a neighbour in the new phase.
        if tasks.stop < span.stop:
            self._insert(number + 1, tasks.stop, old)
        elif number + 1 < len(self.phases) and self.phases[number + 1] == new:
            self._remove(number + 1)
        if tasks.start > span.start:
            self._insert(number + 1, tasks.start, new)
        elif number and self.phases[number - 1] == new:
            self._remove(number)
        else:
            self.phases[number] = self.changes[tasks.start] = new

    def move(self, sources: Collection[Phase], new: Phase, within: range | None = None) -> list[range]:
        """Move every task that is in one of `sources`, and return those."""
        spans = list(self.find(sources, within))
        for span in reversed(spans):  # from the end, where a list is cheap to change
            self.set(span, new)
        return spans

    def reset(self, size: int, phase: Phase) -> None:
        """Start over with `size` tasks, all in one phase, as a DAG's node does for each try."""
        self.changes |= dict.fromkeys(self.starts)
        self.changes[0] = phase
        self.size = size
        self.starts = [0]
        self.phases = bytearray([phase])
        self.counts = [0] * len(Phase)
        self.counts[phase] = size

    def _insert(self, number: int, start: int, phase: Phase) -> None:
        self.starts.insert(number, start)
        self.phases.insert(number, phase)
        self.changes[start] = phase

    def _remove(self, number: int) -> None:
        self.changes[self.starts.pop(number)] = None
        del self.phases[number]
