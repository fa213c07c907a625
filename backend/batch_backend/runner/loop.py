"""This module is the runner's minimal event loop.

It replaces asyncio because the runner's own size is the floor of every task's measured memory.
"""

import heapq
import itertools
import select
import time
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], None]

_MAX_WAIT = 3600.0
_HAS_EPOLL = hasattr(select, "epoll")


def call_safely(callback: Callback) -> None:
    """Call it, and only log an exception, as every other attempt depends on the runner going on."""
    try:
        callback()
    except Exception:
        log_exception()


def log_exception() -> None:
    import traceback  # late, as the runner's size is the floor of every task's peak

    with suppress(OSError):
        traceback.print_exc()


class Timer:
    """A timer is a callback that the loop will call once, unless it is cancelled first."""

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    @property
    def pending(self) -> bool:
        return self.callback is not None

    def cancel(self) -> None:
        self.callback = None


class Loop:
    """The loop waits for descriptors and timers, and calls their callbacks.

    Timers run on the monotonic clock, which ignores clock changes and stands still in suspend.
    """

    def __init__(self) -> None:
        # These cost a short task less than `selectors` does, and both take the same flags.
        self._poller = select.epoll() if _HAS_EPOLL else select.poll()
        self._watched: dict[int, Callback] = {}
        self._ready: set[int] = set()
        """These were ready in this turn, and have not been unwatched since."""
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._sweep_at = 1024
        """Cancelled timers are swept out of the heap when it has grown to this length."""
        self._looked_at = time.monotonic()
        self._stopped_since: float | None = None

    def on_continued(self, *_: object) -> None:
        """Handle SIGCONT. No timer fires until `take_stop`, as an earlier exit may be waiting."""
        self._stopped_since = self._stopped_since or self._looked_at

    def take_stop(self) -> float:
        """Return for how many seconds a signal has just kept the loop from looking, which is usually 0."""
        since, self._stopped_since = self._stopped_since, None
        return time.monotonic() - since if since else 0

    def watch(self, descriptor: int, callback: Callback, *, writable: bool = False) -> None:
        self._poller.register(descriptor, select.POLLIN | select.POLLOUT if writable else select.POLLIN)
        self._watched[descriptor] = callback

    def unwatch(self, descriptor: int) -> None:
        del self._watched[descriptor]
        self._ready.discard(descriptor)
        self._poller.unregister(descriptor)

    def later(self, seconds: float, callback: Callback) -> Timer:
        if len(self._timers) > self._sweep_at:
            self._timers = sorted(entry for entry in self._timers if entry[2].pending)
            self._sweep_at = 1024 + 2 * len(self._timers)
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def turn(self) -> None:
        """Wait for something to happen, and handle it."""
        wait = _MAX_WAIT
        self._looked_at = time.monotonic()
        if self._timers:
            until_first = self._timers[0][0] - self._looked_at
            wait = min(max(0.0, until_first), _MAX_WAIT)
        ready = [descriptor for descriptor, _ in self._poller.poll(wait if _HAS_EPOLL else wait * 1000)]
        self._ready = set(ready)
        for descriptor in ready:
            if descriptor in self._ready:  # an earlier callback may have closed it
                call_safely(self._watched[descriptor])
        while self._timers and self._timers[0][0] <= time.monotonic() and not self._stopped_since:
            timer = heapq.heappop(self._timers)[2]
            if callback := timer.callback:
                timer.cancel()
                call_safely(callback)
