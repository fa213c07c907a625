"""This module forgets local jobs, on request or by the retention settings."""

import asyncio
import shutil
import time
from contextlib import suppress
from functools import partial

from batch_backend.engines.common.background import log_failure
from batch_backend.engines.common.retention import choose_jobs
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.machine import free_bytes
from batch_backend.model.queries import PruneRequest
from batch_backend.model.views import Pruned, Storage
from batch_backend.store.database import BALLAST_BYTES, CannotWrite

_SWEEP_INTERVAL = 10.0
_BATCH_SIZE = 200


def _batches(jobs: list[int]) -> list[list[int]]:
    return [jobs[start : start + _BATCH_SIZE] for start in range(0, len(jobs), _BATCH_SIZE)]


class Housekeeper:
    """The `Housekeeper` deletes jobs in two steps: `discard` hides one, and `sweep` frees its space."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._store = dispatcher.context.store
        self._sweeping = asyncio.Lock()

    def storage(self) -> Storage:
        return Storage(
            jobs=sum(self._store.catalog.totals().values()),
            log_bytes=self._store.catalog.log_bytes(),
            database_bytes=self._store.database.size,
            free_bytes=free_bytes(self._context.home.path) or 0,
        )

    def discard(self, jobs: list[int]) -> None:
        request_ids = {job: self._store.submissions.request_of_job(job) for job in jobs}

        def write() -> None:
            for job in jobs:
                self._store.submissions.discard(job)
                self._store.state.forget(job)

        self._store.database.transact(write)
        for job, request_id in request_ids.items():
            self._move_folder_to_logs(job, request_id)
        self._dispatcher.feed.publish()

    def _move_folder_to_logs(self, job: int, request_id: str | None) -> None:
        """Put the files that a client stored for the job, if any, where the sweep will remove them."""
        home = self._context.home
        if request_id and request_id.isalnum() and (home.job_folders / request_id).is_dir():
            with suppress(OSError):
                home.logs(job).mkdir(parents=True, exist_ok=True)
                (home.job_folders / request_id).rename(home.logs(job) / request_id)

    async def prune(self, request: PruneRequest | None) -> Pruned:
        """Forget the jobs that are too old, or whose logs take too much. See `choose_jobs`."""
        chosen, freed = choose_jobs(
            self._store.catalog.finished_oldest_first(),
            log_bytes=self._store.catalog.log_bytes(),
            request=request,
            retention=self._context.settings.retention,
            now=time.time(),
        )
        if not (request and request.preview):
            for batch in _batches(chosen):
                # One may have been retried while the batch before was being swept.
                self.discard([job for job in batch if job not in self._context.state.jobs])
                await self.sweep()
        return Pruned(jobs=len(chosen), log_bytes=freed, storage=self.storage())

    async def sweep(self) -> None:
        """Clear away discarded jobs: their logs first, which makes room, then their rows a few at a time."""
        database = self._store.database
        async with self._sweeping:
            batches = _batches(self._store.submissions.trash())
            for batch in batches:
                await asyncio.to_thread(self._remove_logs, batch)
            with suppress(CannotWrite):
                for batch in batches:
                    while batch:
                        gone = database.transact(partial(self._remove_rows, batch), ballast=BALLAST_BYTES)
                        del batch[:gone]
                        await asyncio.sleep(0)
                while batches and database.shrink():
                    await asyncio.sleep(0)

    def _remove_logs(self, jobs: list[int]) -> None:
        for job in jobs:
            shutil.rmtree(self._context.home.logs(job), ignore_errors=True)

    def _remove_rows(self, jobs: list[int]) -> int:
        """Remove some rows, and return how many of the jobs are wholly gone.

        It takes several jobs, since a DAG leaves too many small ones for a commit each.
        """
        for gone, job in enumerate(jobs):
            if not self._store.submissions.sweep(job):
                return gone
        return len(jobs)

    async def run(self) -> None:
        """Sweep at every interval, and refill the ballast once the disk has room for it."""
        while True:
            with log_failure("housekeeping"):
                await self.sweep()
                free = free_bytes(self._context.home.path) or 0
                if free > self._context.settings.min_free_disk + BALLAST_BYTES:
                    self._store.database.refill_ballast()
            await asyncio.sleep(_SWEEP_INTERVAL)
