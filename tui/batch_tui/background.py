"""Keeping the keys quick: every call to the daemon is made off the thread that draws."""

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

_RESTS_PER_LOAD = 2
_LONGEST_REST = 2.0


async def off_thread(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Unlike `asyncio.to_thread`, a call that hangs cannot keep the dashboard from quitting."""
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
    """Runs `load` one at a time. However often it is asked meanwhile, it then runs once more.

    A failed load changes nothing: the session says that what is shown is stale, and asks again.
    """

    def __init__(self, owner: DOMNode, load: Callable[[], Awaitable[None]], min_pause: float = 0.1) -> None:
        self._owner, self._load, self._rest = owner, load, min_pause
        self._wanted = False
        self._rested_at = 0.0
        self._hurry, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()

    def now(self) -> None:
        """A person is waiting."""
        self._hurry.set()
        self.soon()

    def soon(self) -> None:
        """Something changed. A load that is dear is followed by a longer rest, so a flood costs little."""
        self._wanted = True
        if self._idle.is_set():
            self._idle.clear()
            self._owner.run_worker(self._run)  # type: ignore[arg-type]

    async def done(self) -> None:
        await self._idle.wait()

    async def _run(self) -> None:
        try:
            while self._wanted:
                if not self._hurry.is_set() and (pause := self._rested_at - time.monotonic()) > 0:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._hurry.wait(), pause)
                self._hurry.clear()
                self._wanted, began = False, time.monotonic()
                with suppress(BatchError):
                    await self._load()
                took = time.monotonic() - began
                self._rested_at = time.monotonic() + min(
                    max(self._rest, _RESTS_PER_LOAD * took), _LONGEST_REST
                )
        except (NoScreen, NoMatches):
            if self._owner.is_running:  # else it is closing, and its widgets go before its workers do
                raise
        finally:
            self._idle.set()
