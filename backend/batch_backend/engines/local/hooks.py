"""Running the `on_finish` command of the settings."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from functools import partial

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.model.states import EventType, Level, State
from batch_backend.model.text import one_line
from batch_backend.runner.processes import signal_group
from batch_backend.scheduler.entities import Job
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent

TIME_LIMIT = 60.0


class FinishHook:
    """One at a time. A job stays on the list until its command has ended, so a crash repeats it."""

    def __init__(self, shell: Dispatcher, command: str | list[str]) -> None:
        self._dispatcher, self._context = shell, shell.context
        self._argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command

    async def run(self) -> None:
        store = self._context.store
        async for _ in self._dispatcher.feed.follow():
            with suppress(CannotWrite):
                while job_id := store.history.next_unannounced():
                    job = self._context.state.peek(job_id)
                    fault = await self._announce(job) if job and job.progress.state.finished else None
                    store.database.transact(partial(self._done, job_id, fault), ballast=0)

    def _done(self, job: int, fault: str | None) -> None:
        store = self._context.store
        store.history.set_unannounced(job, False)
        if fault and store.catalog.exists(job):
            text = one_line(f"The on_finish command {fault}.")
            event = NewEvent(
                job, EventType.OPERATIONAL_INFO, text, "on_finish", time.time(), level=Level.WARNING
            )
            store.history.add_events([event])

    async def _announce(self, job: Job) -> str | None:
        """Return what went wrong, if anything."""
        row, captured = JobViews(self._context).row(job), self._context.store.submissions.captured(job.id)
        facts = {
            "BATCH_JOB_ID": row.name,
            "BATCH_JOB_NUMBER": row.id,
            "BATCH_JOB_UID": captured.uid,
            "BATCH_JOB_STATE": row.state,
            "BATCH_JOB_WHY": row.why or "",
            "BATCH_JOB_SECONDS": f"{(row.end_time - row.start_time).total_seconds():.0f}"
            if row.end_time and row.start_time
            else "0",
            "BATCH_TASK_COUNT": str(row.task_count),
            "BATCH_TASKS_SUCCEEDED": str(row.counts.get(State.SUCCEEDED, 0)),
            "BATCH_TASKS_FAILED": str(row.counts.get(State.FAILED, 0)),
        }
        folder = job.spec.folder if os.path.isdir(job.spec.folder) else self._context.home.path
        try:
            process = await asyncio.create_subprocess_exec(
                *self._argv,
                env=captured.environment | facts,
                cwd=folder,
                umask=captured.umask,
                start_new_session=True,
            )
        except OSError as error:
            return f"could not be started: {error}"
        try:
            code = await asyncio.wait_for(process.wait(), TIME_LIMIT)
        except TimeoutError:
            return f"was killed after {TIME_LIMIT:.0f}s"
        finally:
            if process.returncode is None:
                signal_group(process.pid, signal.SIGKILL)
        return f"exited with {code}; its output is in {self._context.home.diagnostics}" if code else None
