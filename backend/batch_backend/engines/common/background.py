"""This module runs the daemon's background tasks, so that none outlives it or fails in silence."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Self

log = logging.getLogger(__name__)


@contextmanager
def log_failure(name: str) -> Iterator[None]:
    """Log an exception from the block and go on. A loop puts each of its rounds in one."""
    try:
        yield
    except Exception:
        log.exception("%s failed", name)


class Background:
    """A `Background` is a task group in which a task that fails is logged, and the others go on.

    Leaving the `async with` block cancels every task that is left, and waits for them.
    """

    def __init__(self) -> None:
        self._group = asyncio.TaskGroup()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        # The group is not told of an exception from the block, which it would wrap in an ExceptionGroup.
        await self._group.__aexit__(None, None, None)

    def start(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` as a task of the group. The log calls it by `name`."""

        async def run() -> None:
            with log_failure(name):
                await work

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            work.close()  # if it was cancelled before it began, Python would warn that it was never awaited

        task = self._group.create_task(run(), name=name)
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task
