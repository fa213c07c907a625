"""When the engine is asked: once an interval while anybody looks or waits, and otherwise never."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable
from datetime import UTC, datetime
from typing import TypeVar

from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.model import views
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_TIMEOUT = 10.0
"""How long a reader waits for the engine before it is given old rows."""
_LONGEST_BACK_OFF = 12
"""In intervals."""


def back_off(interval: float, failures: int) -> float:
    return interval * min(2.0 ** min(failures, 10), _LONGEST_BACK_OFF)


class Poller:
    def __init__(self, name: str, driver: Driver, mirror: Mirror) -> None:
        self._name, self._driver, self._mirror = name, driver, mirror
        self.round = 0
        """How many surveys have succeeded."""
        self._failures = 0
        self._error: str | None = None
        self._born = time.time()
        self._began = self._ended = float("-inf")
        self._survey: asyncio.Task[None] | None = None
        self._followers = 0
        self._keeper: asyncio.Task[None] | None = None

    async def call(self, work: Awaitable[T]) -> T:
        """Any call of the driver, within its time limit."""
        try:
            return await asyncio.wait_for(work, self._driver.timeout)
        except TimeoutError:
            raise Unreachable(self._silence(self._driver.timeout)) from None

    def _silence(self, seconds: float) -> str:
        return f"{self._name} did not answer within {format_duration(seconds)}"

    @property
    def stale(self) -> views.Stale | None:
        slow = self._survey and time.monotonic() - self._began >= POLL_TIMEOUT
        if not (error := self._error or (self._silence(POLL_TIMEOUT) if slow else None)):
            return None
        return views.Stale(
            since=datetime.fromtimestamp(self._mirror.surveyed or self._born, UTC), error=error
        )

    def mark_stale(self, error: BatchError) -> None:
        """Some other call failed, so part of what is served is old until the next survey."""
        self._error = one_line(str(error))
        self._mirror.feed.publish()

    @property
    def _due_in(self) -> float:
        return self._ended + back_off(self._driver.interval, self._failures) - time.monotonic()

    def expire(self) -> None:
        """Whoever reads next need not wait out the interval."""
        self._ended = float("-inf")

    async def freshen(self) -> None:
        """Return when the mirror is fresh, or known to be stale."""
        kept_fresh = self._followers and self._due_in > -2 * self._driver.interval
        if self._due_in <= 0 and not kept_fresh:
            survey = self._start()
            await asyncio.wait([survey], timeout=max(0, self._began + POLL_TIMEOUT + 0.01 - time.monotonic()))

    async def ensure_loaded(self) -> None:
        """Like `freshen`, but an engine that has never answered is an error, and not an empty table."""
        await self.freshen()
        if self._mirror.surveyed is None:
            if self._survey:
                await asyncio.wait([self._survey])
            if self._error:
                raise Unreachable(self._error)

    async def refresh(self) -> None:
        """A survey that begins after this call, whatever the interval. Raises if it fails."""
        if self._survey:
            await asyncio.wait([self._survey])
        await asyncio.wait([self._start()])
        if self._error:
            raise Unreachable(self._error)

    def _start(self) -> asyncio.Task[None]:
        if not self._survey:
            self._began, self._survey = time.monotonic(), asyncio.create_task(self._look())
        return self._survey

    async def _look(self) -> None:
        feed, error = self._mirror.feed, None
        overdue = asyncio.get_running_loop().call_later(POLL_TIMEOUT + 0.01, feed.publish)
        try:
            await self._mirror.merge(await self.call(self._driver.poll(self._mirror)), self._began)
            self.round += 1
        except BatchError as failure:
            error = one_line(str(failure))
        except Exception as failure:
            log.exception("the survey of %s failed", self._name)
            error = f"the answer of {self._name} could not be read: {type(failure).__name__}"
        finally:
            overdue.cancel()
        before = self.stale
        self._error, self._failures = error, self._failures + 1 if error else 0
        self._survey, self._ended = None, time.monotonic()
        if self.stale != before:
            feed.publish()

    async def follow(self, heartbeat: float) -> AsyncGenerator[views.Change, None]:
        self._followers += 1
        self._keeper = self._keeper or asyncio.create_task(self._keep_fresh())
        try:
            async for change in self._mirror.feed.follow(heartbeat):
                yield change
        finally:
            self._followers -= 1

    async def _keep_fresh(self) -> None:
        while self._followers:
            if self._due_in > 0:
                await asyncio.sleep(min(self._due_in, self._driver.interval))
            else:
                await asyncio.wait([self._start()])
        self._keeper = None

    def stop(self) -> None:
        for task in filter(None, (self._keeper, self._survey)):
            task.cancel()
