"""This module applies retention to our record of a remote engine. Nothing is deleted on the engine."""

import asyncio
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from batch_backend.engines.common.retention import choose_jobs
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model.queries import PruneRequest
from batch_backend.model.settings import Retention
from batch_backend.model.views import Pruned, Storage

UNMATCHED_KEPT_FOR = 86400.0
"""A submission has made no job if a poll still lists none this long after the job was first missed."""


def folder_size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a log may be copied or deleted meanwhile
            size += path.stat().st_size if path.is_file() else 0
    return size


def _end(job: RemoteJob) -> float:
    return (job.end_time or job.create_time).timestamp()


def _log_sizes(mirror: Mirror, jobs: list[RemoteJob]) -> Counter[str]:
    """Return the size of our copies of logs, by job key. A DAG has those of its nodes."""
    sizes: Counter[str] = Counter()
    for job in jobs:
        owner = mirror.by_id(job.parent or "") or job
        sizes[owner.key] += folder_size(mirror.log_folder(job))
    return sizes


async def prune(mirror: Mirror, driver: Driver, retention: Retention, request: PruneRequest | None) -> Pruned:
    """Forget old jobs that the engine no longer lists, and submissions that made no job."""
    sizes = await asyncio.to_thread(_log_sizes, mirror, list(mirror.jobs.values()))
    gone = sorted((job for job in mirror.jobs.values() if job.gone and not job.parent), key=_end)
    chosen, freed = choose_jobs(
        [(job, _end(job), sizes[job.key]) for job in gone],
        log_bytes=sizes.total(),
        request=request,
        retention=retention,
        now=time.time(),
    )
    log_bytes = sizes.total()
    if not (request and request.preview):
        if chosen:
            await mirror.forget(chosen)
            await driver.discard(chosen)
            log_bytes -= freed
        await mirror.drop_unmatched_submissions(UNMATCHED_KEPT_FOR)
    storage = Storage(
        jobs=len(mirror.jobs),
        log_bytes=log_bytes,
        database_bytes=mirror.database.stat().st_size,
        free_bytes=shutil.disk_usage(mirror.folder).free,
    )
    return Pruned(jobs=len(chosen), log_bytes=freed, storage=storage)
