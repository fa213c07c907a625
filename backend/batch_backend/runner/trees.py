"""This module measures the process trees of all running attempts in one pass over /proc.

A pass runs in a thread, because the kernel takes milliseconds for each GiB to say which pages are shared.
"""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from batch_backend.runner.processes import Status, anonymous_mib, proportional_mib, read_status

_SHARE_FOR_PAGES = 0.005
"""This share of a core is spent on telling shared pages from private ones."""


class Subject(NamedTuple):
    """A subject is an attempt to be measured."""

    id: int
    roots: Collection[int]
    """These are the pids of its sessions' leaders, dead or alive, and of its containers' first processes."""
    memory_limit_mib: float | None


class TreeUse(NamedTuple):
    """This is what the live processes of one attempt use."""

    pids: frozenset[int]
    cpu_seconds: float
    """This includes the children that they have waited for."""
    memory_mib: float
    """A figure above the subject's limit is never an estimate."""
    stopped_pid: int | None
    """This is the first of them that a signal has stopped, if any."""


@dataclass(slots=True)
class _Process:
    """This is a process of the machine, as it was last read. Only those of attempts are read again."""

    pid: int
    inode: int
    """The inode of its folder in /proc changes when its pid is reused."""
    status: Status
    owner: int | None = None
    anonymous_mib: float | None = None
    memory_mib: float = 0.0
    """This is its share of its pages when they were last counted, plus the anonymous memory gained since."""

    def update(self, status: Status) -> None:
        if self.anonymous_mib is None:  # it may share all of this with its parent
            self.anonymous_mib = anonymous_mib(self.pid)
        elif status.resident_mib != self.status.resident_mib:
            before = self.anonymous_mib
            self.anonymous_mib = anonymous_mib(self.pid)
            self.memory_mib = max(0.0, self.memory_mib + self.anonymous_mib - before)
        self.status = status


@dataclass(slots=True)
class _Tree:
    """A tree is the live processes of one attempt."""

    processes: list[_Process] = field(default_factory=list)
    counted_at: float = 0.0
    count_cost: float = 0.0
    """The last count of its pages took this much CPU time."""
    has_changed: bool = True
    """This is whether its pages may have changed since they were counted."""

    def count_pages(self) -> None:
        began = time.thread_time()
        for process in self.processes:
            share = proportional_mib(process.pid)
            process.memory_mib = process.status.resident_mib if share is None else share
        self.count_cost = time.thread_time() - began
        self.counted_at = time.monotonic()
        self.has_changed = False

    @property
    def memory_mib(self) -> float:
        """Return its memory. The shares fall short if a child came or went during their count."""
        largest = max(process.anonymous_mib or 0 for process in self.processes)
        return max(largest, sum(process.memory_mib for process in self.processes))


class Trees:
    """`Trees` know which process is whose. A process stays with its attempt when its parent has gone.

    Counting pages is costly, so it is done only for trees that have changed, and within a budget. In between,
    what a process allocates or frees is still seen at once, but not a change in what it shares.
    """

    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        """Parents come before their children."""
        self._trees: dict[int, _Tree] = {}
        self.cost = 0.0
        """The last pass took this much CPU time, apart from what came out of the budget."""

    def measure(self, subjects: Sequence[Subject]) -> dict[int, TreeUse]:
        """Return the use of each subject that has a process, by its id."""
        began = time.thread_time()
        self._list_processes()
        members = self._members(subjects)
        self._trees = {owner: self._trees.get(owner) or _Tree() for owner in members}
        cpu_seconds = {owner: self._read(tree, members[owner]) for owner, tree in self._trees.items()}
        self._trees = {owner: tree for owner, tree in self._trees.items() if tree.processes}
        budgeted = self._count_pages_within_budget()
        uses = {
            subject.id: TreeUse(
                pids=frozenset(process.pid for process in tree.processes),
                cpu_seconds=cpu_seconds[subject.id],
                memory_mib=_memory_mib(tree, subject.memory_limit_mib),
                stopped_pid=next(
                    (process.pid for process in tree.processes if process.status.state == b"T"), None
                ),
            )
            for subject in subjects
            if (tree := self._trees.get(subject.id))
        }
        self.cost = time.thread_time() - began - budgeted
        return uses

    def _list_processes(self) -> None:
        """Forget the processes that have gone, and read the new ones."""
        inodes: dict[int, int] = {}
        with suppress(FileNotFoundError), os.scandir("/proc") as entries:
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
        known = self._processes = {pid: process for pid, process in self._processes.items() if pid in inodes}
        new = []
        for pid, inode in inodes.items():
            old = known.get(pid)
            if old and old.inode == inode:
                continue
            status = read_status(pid)
            if old and status and old.status.start_time == status.start_time:
                old.inode = inode
                continue
            known.pop(pid, None)
            if status:
                new.append(_Process(pid=pid, inode=inode, status=status))
        new.sort(key=lambda process: process.status.start_time)
        known.update((process.pid, process) for process in new)

    def _members(self, subjects: Sequence[Subject]) -> dict[int, list[_Process]]:
        """Return the processes of each subject that has any."""
        owner_of_root = {root: subject.id for subject in subjects for root in subject.roots}
        wanted = {subject.id for subject in subjects}
        members: dict[int, list[_Process]] = {}
        for process in self._processes.values():
            if process.owner is None:
                process.owner = (
                    owner_of_root.get(process.pid)
                    or owner_of_root.get(process.status.session)
                    or self._owner_of_parent(process)
                )
            if process.owner in wanted:
                members.setdefault(process.owner, []).append(process)
        return members

    def _owner_of_parent(self, process: _Process) -> int | None:
        parent = self._processes.get(process.status.parent)
        return parent.owner if parent and parent.status.start_time <= process.status.start_time else None

    def _read(self, tree: _Tree, members: list[_Process]) -> float:
        """Bring the tree up to date, and return the CPU time of its processes."""
        living = []
        cpu_seconds = 0.0
        for process in members:
            if not (status := read_status(process.pid)):
                continue
            if status.faults != process.status.faults or status.resident_mib != process.status.resident_mib:
                tree.has_changed = True
            process.update(status)
            cpu_seconds += status.cpu_seconds
            if not self._borrows_memory(process):
                living.append(process)
        if [process.pid for process in living] != [process.pid for process in tree.processes]:
            tree.has_changed = True
        tree.processes = living
        return cpu_seconds

    def _borrows_memory(self, process: _Process) -> bool:
        """Return whether the process is between vfork and exec, and so shows its parent's memory."""
        parent = self._processes.get(process.status.parent)
        if not parent or parent.owner != process.owner:
            return False
        is_as_large = parent.status.virtual_bytes == process.status.virtual_bytes
        return is_as_large and parent.status.resident_mib == process.status.resident_mib

    def _count_pages_within_budget(self) -> float:
        """Count the pages of the changed trees whose turn it is. Return the CPU time charged to the budget.

        Each has an equal part of the budget, so a huge tree waits long for its turn and delays no other's.
        """
        changed = [tree for tree in self._trees.values() if tree.has_changed]
        charged = 0.0
        for tree in changed:
            if not tree.counted_at:
                tree.count_pages()
            elif (time.monotonic() - tree.counted_at) * _SHARE_FOR_PAGES / len(changed) >= tree.count_cost:
                tree.count_pages()
                charged += tree.count_cost
        return charged


def _memory_mib(tree: _Tree, limit_mib: float | None) -> float:
    """Return the tree's memory. Whatever the budget, a figure over the limit must hold in two fresh counts.

    If a process exits during a count, its share of the pages is counted again with those that remain.
    """
    for _ in range(2):
        if limit_mib is not None and tree.memory_mib > limit_mib:
            tree.count_pages()
    return tree.memory_mib
