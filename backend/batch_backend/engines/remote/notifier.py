"""This module runs the `notify` command of a remote job, on this machine, once a poll has seen it end."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path

from batch_backend.engines.common.background import log_failure
from batch_backend.engines.common.finish_command import run_finish_command
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller
from batch_backend.engines.remote.records import RemoteJob, event
from batch_backend.home import Home
from batch_backend.model.states import Level
from batch_backend.model.text import one_line
from batch_backend.model.views import JobRow

_HEARTBEAT = 60.0
"""If nothing changes, a command that could not be run for a fault of ours is tried again after this long."""


class Notifier:
    """A `Notifier` keeps the engine polled for as long as a job with a `notify` command has not ended.

    Meanwhile the file `marker` exists, which has the next daemon open the engine unasked. A job is marked
    as notified only when its command has ended, so a crash repeats the command.
    """

    def __init__(
        self,
        home: Home,
        marker: Path,
        mirror: Mirror,
        poller: Poller,
        row: Callable[[str], Awaitable[JobRow]],
    ) -> None:
        self._home = home
        self._marker = marker
        self._mirror = mirror
        self._poller = poller
        self._row = row

    def expect(self) -> None:
        """Record that there is a job to wait for, or that one is about to be submitted."""
        self._marker.touch()

    def _awaited(self) -> list[RemoteJob]:
        return [job for job in self._mirror.jobs.values() if job.spec.notify and not job.own.notified]

    async def run(self) -> None:
        async for _ in self._mirror.feed.follow(_HEARTBEAT):
            with log_failure("waiting to notify"):
                if self._marker.exists() or self._awaited():
                    await self._watch()

    async def _watch(self) -> None:
        await self._poller.freshen()  # this finds a job that a daemon sent, and did not live to record
        async with aclosing(self._poller.follow(_HEARTBEAT)) as changes:
            async for _ in changes:
                for job in self._awaited():
                    if job.state.finished:
                        await self._notify(job)
                if not self._awaited() and not self._poller.stale:
                    self._marker.unlink(missing_ok=True)
                    return
                self.expect()

    async def _notify(self, job: RemoteJob) -> None:
        sent = await self._mirror.submission(job)
        fault = None
        if sent and job.spec.notify:
            fault = await run_finish_command(
                job.spec.notify,
                await self._row(job.id),
                uid=job.key,
                environment=sent.environment,
                umask=sent.umask,
                folder=job.spec.folder,
                home=self._home,
            )
        warning = event(datetime.now(UTC), one_line(f"The --notify command {fault}."), Level.WARNING)
        await self._mirror.record({job.key: warning} if fault else {}, notified=[job.key])
