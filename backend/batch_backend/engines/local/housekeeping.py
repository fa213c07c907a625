"""This module forgets local jobs, on request or by the retention settings."""

import asyncio
import shutil
import time
from contextlib import suppress
from functools import partial

from batch_backend.engines.common.background import log_failure
from batch_backend.engines.common.retention import choose_jobs
from batch_backend.engines.common.turns import let_others_in
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.machine import free_bytes
from batch_backend.model.queries import PruneRequest
from batch_backend.model.views import Pruned, Storage
from batch_backend.scheduler.entities import Job
from batch_backend.store.database import BALLAST_BYTES, CannotWrite

_SWEEP_INTERVAL = 10.0
_BATCH_SIZE = 200
_TASKS_SWEPT_AT_ONCE = 1000
"""A delete of more tasks than this does not wait until their logs and rows have gone."""


def _batches(jobs: list[int]) -> list[list[int]]:
    return [jobs[start : start + _BATCH_SIZE] for start in range(0, len(jobs), _BATCH_SIZE)]


class Housekeeper:
    """The `Housekeeper` deletes jobs in two steps: `discard` hides one, and a sweep frees its space."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._store = dispatcher.context.store
        self._has_trash = asyncio.Event()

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

    async def sweep_deleted(self, jobs: list[Job]) -> None:
        """Sweep these discarded jobs now if they are small, and else leave that to the background."""
        if sum(job.spec.task_count for job in jobs) <= _TASKS_SWEPT_AT_ONCE:
            await asyncio.shield(self._sweep([job.id for job in jobs]))
        else:
            self._has_trash.set()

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
                finished = [job for job in batch if job not in self._context.state.jobs]
                self.discard(finished)
                await self._sweep(finished)
        return Pruned(jobs=len(chosen), log_bytes=freed, storage=self.storage())

    async def _sweep(self, jobs: list[int]) -> bool:
        """Clear away discarded jobs, and return whether the disk had the room to record that."""
        try:
            await self._clear_away(jobs)
            if jobs:
                await self._give_back_space()
        except CannotWrite:
            return False
        return True

    async def _give_back_space(self) -> None:
        while self._store.database.shrink():
            await let_others_in()

    async def _clear_away(self, jobs: list[int]) -> None:
        """Remove the jobs' logs first, which makes room, then their nodes, and then their rows."""
        submissions = self._store.submissions
        transact = partial(self._store.database.transact, ballast=BALLAST_BYTES)
        await asyncio.to_thread(self._remove_logs, jobs)
        while members := transact(partial(submissions.discard_members, jobs)):
            await self._clear_away(members)
        while not transact(partial(submissions.sweep, jobs)):
            await let_others_in()

    def _remove_logs(self, jobs: list[int]) -> None:
        for job in jobs:
            shutil.rmtree(self._context.home.logs(job), ignore_errors=True)

    async def run(self) -> None:
        """Sweep at every interval and after a large delete, and refill the ballast once there is room."""
        with suppress(CannotWrite):  # the last daemon may have died at the end of a sweep
            await self._give_back_space()
        while True:
            with log_failure("housekeeping"):
                self._has_trash.clear()
                while (jobs := self._store.submissions.trash(_BATCH_SIZE)) and await self._sweep(jobs):
                    await let_others_in()
                free = free_bytes(self._context.home.path) or 0
                if free > self._context.settings.min_free_disk + BALLAST_BYTES:
                    self._store.database.refill_ballast()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_trash.wait(), _SWEEP_INTERVAL)
