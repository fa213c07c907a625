"""This module is the runner's minimal event loop.

It replaces asyncio because the runner's own size is the floor of every task's measured memory.
"""

import heapq
import itertools
import selectors
import time
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], None]

_MAX_WAIT = 3600.0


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
        self._selector = selectors.DefaultSelector()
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
        events = selectors.EVENT_READ
        if writable:
            events |= selectors.EVENT_WRITE
        self._selector.register(descriptor, events, callback)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def later(self, seconds: float, callback: Callback) -> Timer:
        if len(self._timers) > self._sweep_at:
            self._timers = sorted(entry for entry in self._timers if entry[2].pending)
            self._sweep_at = 1024 + 2 * len(self._timers)
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def turn(self) -> None:
        """Wait for something to happen, and handle it."""
        wait = None
        self._looked_at = time.monotonic()
        if self._timers:
            until_first = self._timers[0][0] - self._looked_at
            wait = min(max(0.0, until_first), _MAX_WAIT)
        watched = self._selector.get_map()
        for key, _ in self._selector.select(wait):
            if watched.get(key.fd) is key:  # an earlier callback may have closed it
                call_safely(key.data)
        while self._timers and self._timers[0][0] <= time.monotonic() and not self._stopped_since:
            timer = heapq.heappop(self._timers)[2]
            if callback := timer.callback:
                timer.cancel()
                call_safely(callback)
