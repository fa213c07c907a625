"""This module finds the container of a running step, so that it can be measured and paused.

A container's processes are not under the docker or podman command that the runner spawned.
"""

from collections.abc import Callable
from functools import partial

from batch_backend.runner import processes
from batch_backend.runner.loop import Loop
from batch_backend.runner.protocol import ContainerStep
from batch_backend.runner.queries import Query

_FIRST_SEARCH_AFTER = 1.0
_SEARCH_INTERVAL = 2.0
_TIMEOUT = 60.0
_FIND = """id=$("$1" ps --quiet --filter "label=$2") && [ -n "$id" ] &&
    "$1" inspect --format '{{.Id}} {{.State.Pid}}' $id"""
_SWITCH = '"$@" >/dev/null && echo done'


class LiveContainer:
    """A live container is looked for until it exists, and is then kept paused or running, as it is told.

    The command that started it is never frozen, as it may hold a lock that every other container needs.
    """

    def __init__(self, loop: Loop, step: ContainerStep, label: str, warn: Callable[[str], None]) -> None:
        self.pid: int | None = None
        """This is its first process, once that is known to be on this machine."""
        self._loop = loop
        self._step = step
        self._label = label
        self._warn = warn
        self._id: str | None = None
        self._is_paused = False
        self._should_be_paused = False
        self._query: Query | None = None
        self._timer = loop.later(_FIRST_SEARCH_AFTER, self._proceed)

    def set_paused(self, paused: bool) -> None:
        self._should_be_paused = paused
        self._proceed()

    def close(self) -> None:
        self._timer.cancel()
        if self._query:
            self._query.cancel()

    def _proceed(self) -> None:
        if self._query:
            return
        if not self._id:
            self._timer.cancel()
            self._run(_FIND, self._label, then=self._on_found)
        elif self._is_paused != self._should_be_paused:
            self._is_paused = self._should_be_paused
            verb = "pause" if self._is_paused else "unpause"
            self._run(_SWITCH, verb, self._id, then=partial(self._on_switched, verb))

    def _run(self, script: str, *words: str, then: Callable[[str], None]) -> None:
        arguments = ["/bin/sh", "-c", script, "sh", self._step["runtime"], *words]
        self._query = Query(self._loop, arguments, self._step["environment"], _TIMEOUT, then)

    def _on_found(self, printed: str) -> None:
        self._query = None
        container, _, pid = printed.strip().partition(" ")
        if not pid.isdecimal() or pid == "0":
            self._timer = self._loop.later(_SEARCH_INTERVAL, self._proceed)
            return
        self._id = container
        # The runtime may be on another machine. Here, a container's parent has its id among its arguments.
        if container.encode() in processes.arguments_of_parent(int(pid)):
            self.pid = int(pid)
        self._proceed()

    def _on_switched(self, verb: str, printed: str) -> None:
        self._query = None
        if not printed:
            self._warn(f"could not {verb} its container")
        self._proceed()
