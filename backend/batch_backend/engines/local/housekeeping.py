"""Forgetting jobs: on request, or by the retention settings."""

import asyncio
import shutil
import time
from contextlib import suppress
from functools import partial

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.machine import free_bytes
from batch_backend.model.queries import PruneRequest
from batch_backend.model.views import Pruned, Storage
from batch_backend.store.database import BALLAST_BYTES, CannotWrite

_ROUND = 10.0
_PRUNE_EVERY = 600.0
_SPARED_FOR = 3600.0
"""Unasked, a job is never pruned this soon after its end: someone may be about to read its logs."""
_BATCH = 200


class Housekeeper:
    def __init__(self, shell: Dispatcher) -> None:
        self._dispatcher, self._context, self._store = shell, shell.context, shell.context.store
        self._sweeping = asyncio.Lock()

    def storage(self) -> Storage:
        return Storage(
            jobs=sum(self._store.catalog.totals().values()),
            log_bytes=self._store.catalog.log_bytes(),
            database_bytes=self._store.database.size,
            free_bytes=free_bytes(self._context.home.path) or 0,
        )

    def discard(self, jobs: list[int]) -> None:
        def write() -> None:
            for job in jobs:
                self._store.submissions.discard(job)
                self._store.state.forget(job)

        self._store.database.transact(write)
        self._dispatcher.feed.publish()

    async def prune(self, request: PruneRequest, spare: float = 0) -> Pruned:
        retention, now = self._context.settings.retention, time.time()
        max_age = (retention.max_age or None) if request.max_age is None else request.max_age
        max_size = (retention.max_size or None) if request.max_size is None else request.max_size
        size, freed, doomed = self._store.catalog.log_bytes(), 0, []
        for job, ended, log_bytes in self._store.catalog.finished_oldest_first():
            too_old = max_age is not None and now - ended >= max_age
            too_big = max_size is not None and size - freed > max_size and now - ended >= spare
            if not (too_old or too_big):
                break
            if too_old or log_bytes:
                doomed.append(job)
                freed += log_bytes
        for start in range(0, 0 if request.preview else len(doomed), _BATCH):
            # One may have been retried while the batch before was being swept.
            self.discard(
                [job for job in doomed[start : start + _BATCH] if job not in self._context.state.jobs]
            )
            await self.sweep()
        return Pruned(jobs=len(doomed), log_bytes=freed, storage=self.storage())

    async def sweep(self) -> None:
        """Clear away discarded jobs: their logs first, which makes room, then their rows a few at a time."""
        database, submissions = self._store.database, self._store.submissions
        async with self._sweeping:
            trash = submissions.trash()
            batches = [trash[start : start + _BATCH] for start in range(0, len(trash), _BATCH)]
            for batch in batches:
                await asyncio.to_thread(self._remove_logs, batch)
            with suppress(CannotWrite):
                for batch in batches:
                    while batch:
                        del batch[
                            : database.transact(partial(self._sweep_some, batch), ballast=BALLAST_BYTES)
                        ]
                        await asyncio.sleep(0)
                while trash and database.shrink():
                    await asyncio.sleep(0)

    def _remove_logs(self, jobs: list[int]) -> None:
        for job in jobs:
            shutil.rmtree(self._context.home.logs(job), ignore_errors=True)

    def _sweep_some(self, jobs: list[int]) -> int:
        """Return how many are wholly gone. A DAG leaves too many small jobs for a commit each."""
        return next(
            (done for done, job in enumerate(jobs) if not self._store.submissions.sweep(job)), len(jobs)
        )

    async def run(self) -> None:
        pruned = time.monotonic() - _PRUNE_EVERY + _ROUND
        while True:
            await self.sweep()
            if (
                free_bytes(self._context.home.path) or 0
            ) > self._context.settings.min_free_disk + BALLAST_BYTES:
                self._store.database.refill_ballast()
            if time.monotonic() - pruned >= _PRUNE_EVERY:
                pruned = time.monotonic()
                with suppress(CannotWrite):
                    await self.prune(PruneRequest(), _SPARED_FOR)
            await asyncio.sleep(_ROUND)
