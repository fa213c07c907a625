"""This module keeps users' file systems, any of which may hang for ever, off the daemon's event loop.

Each piece of work gets a thread of its own. A pool would fill up with threads that hang, and Python waits
for a pool's threads when it exits.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

_PATIENCE = 1.0
_PATIENCE_WHILE_ONE_HANGS = 0.05
"""Many folders may lie on the one file system that hangs, so each after the first gets less time."""


def start(work: Callable[[], T]) -> Future[T]:
    """Begin the work in a new thread. It cannot be cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def in_own_thread(work: Callable[[], T]) -> T:
    """Return what the work returns, however long it takes."""
    return await asyncio.wrap_future(start(work))


class Overdue(Exception):
    """Work in a folder has not ended in time. `future` is that work, which may be an earlier piece."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future


class Folders:
    """`Folders` serves code that cannot await, such as a decision of the scheduler.

    It waits for a folder once, for a second at most, and then not again until that folder has answered.
    """

    def __init__(self) -> None:
        self._overdue: dict[str, Future[Any]] = {}

    def is_overdue(self, folder: str) -> bool:
        self._overdue = {path: future for path, future in self._overdue.items() if not future.done()}
        return folder in self._overdue

    def call(self, folder: str, work: Callable[[], T]) -> T:
        """Return what the work returns, or raise `Overdue`. It is not begun while earlier work is overdue."""
        if self.is_overdue(folder):
            raise Overdue(self._overdue[folder])
        future = start(work)
        if wait([future], _PATIENCE_WHILE_ONE_HANGS if self._overdue else _PATIENCE).done:
            return future.result()
        self._overdue[folder] = future
        raise Overdue(future)
