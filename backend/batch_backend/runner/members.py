"""This module keeps track of an attempt's process groups and containers, to signal and to freeze them."""

import signal
from collections.abc import Collection

from batch_backend.runner.live_container import LiveContainer
from batch_backend.runner.loop import Loop, Timer
from batch_backend.runner.processes import Sessions, signal_group

_FREEZE_AGAIN_AFTER = 0.1
"""A process may have made a new group just as the others were frozen."""


class Members:
    """`Members` are the process groups of an attempt's steps that may not be empty, and its containers."""

    def __init__(self, loop: Loop, sessions: Sessions) -> None:
        self._loop = loop
        self._sessions = sessions
        self._session_of: dict[int, int] = {}
        """This has the session of the step that each group is under. A step's own group comes first."""
        self._containers: dict[int, LiveContainer] = {}
        """This has each container by the session of the command that runs it."""
        self._second_freeze: Timer | None = None

    @property
    def are_left(self) -> bool:
        return bool(self._session_of)

    @property
    def roots(self) -> list[int]:
        """Return the pids from which all the processes of the task's own can be found."""
        in_containers = [container.pid for container in self._containers.values() if container.pid]
        return [*self._own_sessions, *in_containers]

    @property
    def are_all_visible(self) -> bool:
        """Return whether every container has been found on this machine."""
        return all(container.pid for container in self._containers.values())

    @property
    def _own_sessions(self) -> set[int]:
        return set(self._session_of.values()).difference(self._containers)

    def add(self, leader: int, container: LiveContainer | None) -> None:
        self._session_of[leader] = leader
        if container:
            self._containers[leader] = container

    def forget_empty(self) -> None:
        self._session_of = {
            group: session for group, session in self._session_of.items() if signal_group(group, 0)
        }
        for session in self._containers.keys() - self._session_of.values():
            self._containers.pop(session).close()

    def signal(self, sessions: Collection[int], number: int) -> bool:
        """Signal every process group of these sessions, and return whether any had a member."""
        # Only a session with a live group is searched: the number of a dead one may be in new use.
        self.forget_empty()
        for session in set(self._session_of.values()).intersection(sessions):
            self._session_of |= dict.fromkeys(self._sessions.groups_in(session), session)
        groups = [group for group, session in self._session_of.items() if session in sessions]
        if number == signal.SIGCONT:  # a shell with job control must not wake to find its children stopped
            groups.reverse()
        reached = [signal_group(group, number) for group in groups]
        return any(reached)

    def freeze(self) -> None:
        self._stop_processes()
        self._second_freeze = self._loop.later(_FREEZE_AGAIN_AFTER, self._stop_processes)
        for container in self._containers.values():
            container.set_paused(True)

    def _stop_processes(self) -> None:
        self.signal(self._own_sessions, signal.SIGSTOP)

    def thaw(self) -> None:
        if self._second_freeze:
            self._second_freeze.cancel()
        self.signal(self._own_sessions, signal.SIGCONT)
        for container in self._containers.values():
            container.set_paused(False)
