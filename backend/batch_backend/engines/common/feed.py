"""This module tells any number of listeners that something changed, at a pace that they can keep."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable

from batch_backend.model.views import Change, Ending

_MIN_INTERVAL = 0.04
_MAX_ENDINGS = 200


class Feed:
    """A `Feed` is one engine's event stream. It says that there is a new revision, and which jobs ended."""

    def __init__(self) -> None:
        self.revision = 0
        self.closed = False
        self._endings: deque[tuple[int, Ending]] = deque(maxlen=_MAX_ENDINGS)
        self._changed = asyncio.Event()

    def publish(self, ended: Iterable[Ending] = ()) -> None:
        """Begin a new revision, and wake the listeners."""
        self.revision += 1
        self._endings.extend((self.revision, ending) for ending in ended)
        self._changed.set()
        self._changed.clear()

    def close(self) -> None:
        """Send each listener a last change, which says that the daemon is stopping."""
        self.closed = True
        self.publish()

    async def follow(self, heartbeat: float = 3.0) -> AsyncIterator[Change]:
        """Yield a change at once, and then after every burst of revisions.

        With nothing new, the last revision is repeated every `heartbeat` seconds, so silence means trouble.
        """
        seen = self.revision
        while True:
            ended = [ending for revision, ending in self._endings if revision > seen]
            seen = self.revision
            closed = self.closed
            yield Change(revision=seen, ended=ended, stopping=closed)
            if closed:
                return
            await asyncio.sleep(_MIN_INTERVAL)
            if seen == self.revision:
                try:
                    await asyncio.wait_for(self._changed.wait(), heartbeat)
                except TimeoutError:
                    continue
