"""This module decides which finished jobs are forgotten and when, alike for every engine."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from batch_backend.engines.common.background import log_failure
from batch_backend.model.errors import BatchError
from batch_backend.model.queries import PruneRequest
from batch_backend.model.settings import Retention

FIRST_PRUNE_AFTER = 10.0
PRUNE_INTERVAL = 600.0
_SPARED_FOR = 3600.0
"""Unasked, no job is pruned for size this soon after its end: someone may be about to read its logs."""

_Job = TypeVar("_Job")


def choose_jobs(
    finished: Iterable[tuple[_Job, float, int]],
    *,
    log_bytes: int,
    request: PruneRequest | None,
    retention: Retention,
    now: float,
) -> tuple[list[_Job], int]:
    """Return the jobs to forget, and the bytes of logs that this frees.

    `finished` gives each job with the time of its end and the size of its logs, the oldest first.
    `log_bytes` is the size of all logs. With no `request`, nobody asked, and the settings alone apply.
    """
    max_age = retention.max_age or None
    max_size = retention.max_size or None
    if request and request.max_age is not None:
        max_age = request.max_age
    if request and request.max_size is not None:
        max_size = request.max_size
    chosen = []
    freed = 0
    for job, ended, size in finished:
        spared = not request and now - ended < _SPARED_FOR
        too_old = max_age is not None and now - ended >= max_age
        too_big = max_size is not None and log_bytes - freed > max_size and not spared
        if not (too_old or too_big):
            break
        if too_old or size:
            chosen.append(job)
            freed += size
    return chosen, freed


async def prune_regularly(prune: Callable[[None], Awaitable[object]]) -> None:
    """Call `prune` with no request, soon after the start and then at every interval."""
    await asyncio.sleep(FIRST_PRUNE_AFTER)
    while True:
        # A full disk, for one, is no bug. The next round tries again.
        with log_failure("applying retention"), suppress(BatchError):
            await prune(None)
        await asyncio.sleep(PRUNE_INTERVAL)
