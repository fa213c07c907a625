"""This module makes the members of a gang wait for each other."""

from collections.abc import Callable

Waiter = Callable[[int | None], None]
"""A waiter is called with None when all have arrived, or with the index of a task that never will."""


class Barriers:
    """These are one gang's barriers. Members meet them in the same order, so one set of waiters does."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: dict[int, Waiter] = {}
        self._missing: int | None = None

    def arrive(self, task: int, waiter: Waiter) -> None:
        self._waiting[task] = waiter
        if self._missing is not None or len(self._waiting) == self._size:
            self._wake()

    def leave(self, task: int) -> None:
        """Note that the task has ended, so no barrier that it has not passed can ever open."""
        self._waiting.pop(task, None)
        if self._missing is None:
            self._missing = task
        self._wake()

    def _wake(self) -> None:
        waiters = list(self._waiting.values())
        missing = self._missing
        self._waiting.clear()
        for waiter in waiters:
            waiter(missing)
