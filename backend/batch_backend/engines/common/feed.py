"""Telling any number of listeners that something changed, at a pace they can keep."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable

from batch_backend.model.views import Change, Ending

_PAUSE = 0.04
_ENDINGS_KEPT = 200


class Feed:
    def __init__(self) -> None:
        self.revision = 0
        self.closed = False
        self._endings: deque[tuple[int, Ending]] = deque(maxlen=_ENDINGS_KEPT)
        self._changed = asyncio.Event()

    def publish(self, ended: Iterable[Ending] = ()) -> None:
        self.revision += 1
        self._endings.extend((self.revision, ending) for ending in ended)
        self._changed.set()
        self._changed.clear()

    def close(self) -> None:
        self.closed = True
        self.publish()

    async def follow(self, heartbeat: float = 3.0) -> AsyncIterator[Change]:
        """With nothing new, the last revision is repeated now and then, so that silence means trouble."""
        seen = self.revision
        while True:
            ended = [ending for revision, ending in self._endings if revision > seen]
            seen, closed = self.revision, self.closed
            yield Change(revision=seen, ended=ended, stopping=closed)
            if closed:
                return
            await asyncio.sleep(_PAUSE)
            if seen == self.revision:
                try:
                    await asyncio.wait_for(self._changed.wait(), heartbeat)
                except TimeoutError:
                    continue
