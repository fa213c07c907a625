"""This module watches the kernel's count of the processes that it has killed for want of memory."""

import time
from collections import deque
from contextlib import suppress

_EVIDENCE_FOR = 5.0
"""An attempt that ends this long after a kill was noticed is no longer taken for its victim."""


class OomKills:
    """`OomKills` are the kernel's recent kills that no attempt has been matched with.

    The kernel names its victims only in a log that takes privilege to read. So the evidence is that the count
    rose just as an attempt died of a SIGKILL that we did not send.
    """

    def __init__(self, counters: str = "/proc/vmstat") -> None:
        self._counters = counters
        self._count: int | None = None
        self._noticed: deque[float] = deque(maxlen=1000)

    def start_over(self) -> None:
        """Disregard every kill so far."""
        self.look()
        self._noticed.clear()

    def look(self) -> None:
        with suppress(OSError, IndexError, ValueError), open(self._counters, "rb") as file:
            count = int(file.read().partition(b"\noom_kill ")[2].split(None, 1)[0])
            if self._count is not None:
                self._noticed.extend([time.monotonic()] * (count - self._count))
            self._count = count

    def claim(self) -> bool:
        """Return whether there is a recent kill, and if so, count it as explained."""
        self.look()
        while self._noticed:
            if time.monotonic() - self._noticed.popleft() < _EVIDENCE_FOR:
                return True
        return False
