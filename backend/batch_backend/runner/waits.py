"""This module keeps track of what attempts are blocked on, so that the daemon can say so."""

from collections.abc import Callable
from functools import partial

from batch_backend.runner.loop import Loop, Timer
from batch_backend.runner.protocol import Blocked

_BLOCKED_AFTER = 2.0


class Waits:
    """`Waits` has what each attempt is waiting for. One that has waited for a while is *blocked*."""

    def __init__(
        self, loop: Loop, report: Callable[[Blocked], None], note: Callable[[int, str], None]
    ) -> None:
        self._loop = loop
        self._report = report
        self._note = note
        self._timers: dict[int, Timer] = {}
        self._blocked: dict[int, str] = {}

    @property
    def blocked(self) -> Blocked:
        return Blocked(type="blocked", attempts=list(self._blocked.items()))

    def begin(self, attempt_id: int, what: str) -> None:
        """Replace what the attempt waits for. The words follow "waiting for"."""
        self.end(attempt_id)
        self._timers[attempt_id] = self._loop.later(_BLOCKED_AFTER, partial(self._block, attempt_id, what))

    def end(self, attempt_id: int) -> None:
        if timer := self._timers.pop(attempt_id, None):
            timer.cancel()
            if self._blocked.pop(attempt_id, None):
                self._report(self.blocked)

    def _block(self, attempt_id: int, what: str) -> None:
        self._blocked[attempt_id] = what
        self._note(attempt_id, f"blocked, waiting for {what}")
        self._report(self.blocked)
