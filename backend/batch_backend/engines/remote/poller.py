"""This module decides when a remote engine is polled: once an interval while anybody looks or waits."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

from batch_backend.engines.common.background import Background
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.model import views
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMER_SLACK = 0.01
"""A timer may fire this many seconds early."""
_MAX_BACK_OFF_INTERVALS = 12


def back_off(interval: float, failures: int) -> float:
    """Return the pause before the next try. It doubles with each failure, up to a limit."""
    return interval * min(2.0 ** min(failures, 10), _MAX_BACK_OFF_INTERVALS)


class Poller:
    """A `Poller` keeps a mirror fresh. One poll runs at a time, and all who want one share it."""

    def __init__(self, name: str, driver: Driver, mirror: Mirror, background: Background) -> None:
        self.background = background
        self.successes = 0
        """This counts the polls that have succeeded."""
        self._name = name
        self._driver = driver
        self._mirror = mirror
        self._failures = 0
        self._error: str | None = None
        self._created = time.time()
        self._began = self._ended = -math.inf
        self._running_poll: asyncio.Task[None] | None = None
        self._following_up: asyncio.Task[None] | None = None
        self._followers = 0
        self._polling_loop: asyncio.Task[None] | None = None
        self._overdue_after = driver.stale_after + _TIMER_SLACK

    async def call(self, work: Awaitable[T]) -> T:
        """Await any call of the driver, within its time limit."""
        try:
            return await asyncio.wait_for(work, self._driver.timeout)
        except TimeoutError:
            raise Unreachable(self._no_answer(self._driver.timeout)) from None

    def explain(self, error: Exception) -> str:
        """Return what to tell people of an error from the driver. One that is a bug is also logged."""
        if isinstance(error, BatchError):
            return one_line(str(error))
        log.error("the driver of %s failed", self._name, exc_info=error)
        return f"the answer of {self._name} could not be read: {type(error).__name__}"

    def _no_answer(self, seconds: float) -> str:
        return f"{self._name} did not answer within {format_duration(seconds)}"

    @property
    def stale(self) -> views.Stale | None:
        """Return why the mirror is out of date, if it is."""
        error = self._error
        if not error and self._running_poll and time.monotonic() - self._began >= self._driver.stale_after:
            error = self._no_answer(self._driver.stale_after)
        if not error:
            return None
        return views.Stale(since=to_datetime(self._mirror.polled_at or self._created), error=error)

    def mark_stale(self, error: str) -> None:
        """Record that another call failed, so that part of what is served is old until the next poll."""
        self._error = error
        self._mirror.feed.publish()

    @property
    def _due_in(self) -> float:
        return self._ended + back_off(self._driver.interval, self._failures) - time.monotonic()

    def expire(self) -> None:
        """Make a poll due, so that whoever reads next need not wait out the interval."""
        self._ended = -math.inf

    async def freshen(self) -> None:
        """Poll if that is due, and return when the mirror is fresh or known to be stale."""
        kept_fresh = self._followers and self._due_in > -2 * self._driver.interval
        if self._due_in <= 0 and not kept_fresh:
            poll = self._start_poll()
            await asyncio.wait([poll], timeout=max(0, self._began + self._overdue_after - time.monotonic()))

    async def ensure_loaded(self) -> None:
        """Do as `freshen` does, but raise if the engine has never answered, rather than show no jobs."""
        await self.freshen()
        if self._mirror.polled_at is None:
            if self._running_poll:
                await asyncio.wait([self._running_poll])
            if self._error:
                raise Unreachable(self._error)

    async def refresh(self) -> None:
        """Wait for a poll that begins after this call, whatever the interval. Raise if it fails."""
        if self._running_poll:
            await asyncio.wait([self._running_poll])
        await asyncio.wait([self._start_poll()])
        if self._error:
            raise Unreachable(self._error)

    def _start_poll(self) -> asyncio.Task[None]:
        if not self._running_poll:
            self._began = time.monotonic()
            self._running_poll = self.background.start(f"the poll of {self._name}", self._poll())
        return self._running_poll

    async def _poll(self) -> None:
        feed = self._mirror.feed
        error = None
        overdue = asyncio.get_running_loop().call_later(self._overdue_after, feed.publish)
        try:
            snapshot = await self.call(self._driver.poll(self._mirror))
            await self._mirror.merge(snapshot, self._began)
            self.successes += 1
            if not self._following_up or self._following_up.done():
                work = self._driver.follow_up(self._mirror)
                self._following_up = self.background.start(f"following up on {self._name}", work)
        except Exception as failure:
            error = self.explain(failure)
        finally:
            overdue.cancel()
        stale_before = self.stale
        self._error = error
        self._failures = self._failures + 1 if error else 0
        self._running_poll = None
        self._ended = time.monotonic()
        if self.stale != stale_before:
            feed.publish()

    async def follow(self, heartbeat: float) -> AsyncGenerator[views.Change, None]:
        """Yield the mirror's changes, and keep polling for as long as anybody listens."""
        self._followers += 1
        if not self._polling_loop or self._polling_loop.done():
            self._polling_loop = self.background.start(f"polling {self._name}", self._keep_fresh())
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
                await asyncio.wait([self._start_poll()])
