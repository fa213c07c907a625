"""This module keeps the keys quick, by making every call to the daemon off the thread that draws."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import ParamSpec, TypeVar

from textual.css.query import NoMatches
from textual.dom import DOMNode, NoScreen

from batch_backend.model.errors import BatchError

P = ParamSpec("P")
T = TypeVar("T")

_PAUSE_PER_LOAD_SECOND = 2
_MAX_PAUSE = 2.0


async def off_thread(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Run a blocking call in a thread of its own, and return its result.

    Unlike with `asyncio.to_thread`, a call that hangs cannot keep the dashboard from quitting.
    """
    result: Future[T] = Future()

    def work() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(call(*arguments, **options))
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(result)


class Loader:
    """A `Loader` runs `load` in a worker of `owner`, never twice at once.

    However many requests come during a load, they cause one more. A load that raises `BatchError`
    changes nothing: the session says that what is shown is stale, and asks again.
    """

    def __init__(self, owner: DOMNode, load: Callable[[], Awaitable[None]], min_pause: float = 0.1) -> None:
        self._owner = owner
        self._load = load
        self._min_pause = min_pause
        self._requested = False
        self._pause_ends = 0.0
        self._urgent = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._awaiting_next_load: list[asyncio.Event] = []

    def now(self) -> None:
        """Load without a pause, because a person is waiting."""
        self._urgent.set()
        self.soon()

    def soon(self) -> None:
        """Load after the pause that follows each load.

        A slow load is followed by a longer pause, so that a flood of changes costs little.
        """
        self._requested = True
        if self._idle.is_set():
            self._idle.clear()
            self._owner.run_worker(self._run)  # type: ignore[arg-type]

    async def done(self) -> None:
        """Wait until every load that was asked for has ended."""
        await self._idle.wait()

    async def load_afresh(self) -> None:
        """Load now, and wait for that load alone. While changes keep coming, `done` could wait for long."""
        ended = asyncio.Event()
        self._awaiting_next_load.append(ended)
        self.now()
        await ended.wait()

    async def _run(self) -> None:
        try:
            while self._requested:
                await self._load_once()
        except (NoScreen, NoMatches):
            if self._owner.is_running:  # else it is closing, and its widgets go before its workers do
                raise
        finally:
            self._idle.set()
            self._wake(len(self._awaiting_next_load))

    def _wake(self, count: int) -> None:
        for _ in range(count):
            self._awaiting_next_load.pop(0).set()

    async def _load_once(self) -> None:
        pause = self._pause_ends - time.monotonic()
        if pause > 0 and not self._urgent.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._urgent.wait(), pause)
        self._urgent.clear()
        self._requested = False
        began = time.monotonic()
        waiting = len(self._awaiting_next_load)
        with suppress(BatchError):
            await self._load()
        self._wake(waiting)
        ended = time.monotonic()
        pause = max(self._min_pause, _PAUSE_PER_LOAD_SECOND * (ended - began))
        self._pause_ends = ended + min(pause, _MAX_PAUSE)
