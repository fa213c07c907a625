"""This module runs a job's `notify` command when it ends, or else the `on_finish` of the settings."""

import logging
import time
from contextlib import suppress
from functools import partial

from batch_backend.engines.common.background import log_failure
from batch_backend.engines.common.finish_command import run_finish_command
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.model.states import EventType, Level
from batch_backend.model.text import one_line
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60.0
"""If nothing else happens, work that a full disk or a fault has left is taken up again after this long."""


class FinishHook:
    """The `FinishHook` runs the command for one job at a time.

    A job stays on the stored list until its command has ended, so a crash repeats the command.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context

    async def run(self) -> None:
        store = self._context.store
        async for _ in self._dispatcher.feed.follow(heartbeat=_RETRY_SECONDS):
            with log_failure("the finish hook"), suppress(CannotWrite):
                while job_id := store.history.next_awaiting_hook():
                    try:
                        fault = await self._run_command(job_id)
                    except Exception:  # this job must not hold up those behind it
                        log.exception("the on_finish command of job %s failed", job_id)
                        fault = f"could not be run; {self._context.home.diagnostics} has the details"
                    store.database.transact(partial(self._record, job_id, fault), ballast=0)

    def _record(self, job: int, fault: str | None) -> None:
        """Take the job off the list, and put any fault among its events."""
        store = self._context.store
        store.history.set_awaiting_hook(job, False)
        if fault and (found := self._context.state.peek(job)):
            which = "--notify" if found.spec.notify else "on_finish"
            event = NewEvent(
                job=job,
                type=EventType.OPERATIONAL_INFO,
                description=one_line(f"The {which} command {fault}."),
                key="on_finish",
                time=time.time(),
                level=Level.WARNING,
            )
            store.history.add_events([event])

    async def _run_command(self, job_id: int) -> str | None:
        """Run the command, unless the job was deleted or retried. Return what went wrong, if anything."""
        job = self._context.state.peek(job_id)
        if not job or not job.progress.state.finished:
            return None
        if not (command := job.spec.notify or self._context.settings.on_finish):
            return None
        captured = self._context.store.submissions.captured(job.id)
        return await run_finish_command(
            command,
            JobViews(self._context).row(job),
            uid=captured.uid,
            environment=captured.environment,
            umask=captured.umask,
            folder=job.spec.folder,
            home=self._context.home,
        )
