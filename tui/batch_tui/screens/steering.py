"""This module holds the commands that change whole jobs or pause everything."""

from collections.abc import Awaitable, Callable
from typing import Any

from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from batch_backend.model.views import JobRow
from batch_tui import formatting, summaries
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen


class Steering:
    """`Steering` is a handler of a screen. Its commands aim at the jobs that `chosen_jobs` returns."""

    def __init__(
        self, screen: CommandScreen[Any], chosen_jobs: Callable[[], Awaitable[list[JobRow]]]
    ) -> None:
        self._screen = screen
        self._session = screen.session
        self._chosen_jobs = chosen_jobs

    async def _edit_at_once(self, change: JobChange) -> None:
        """Make a change that is small, and easily undone. The marks stay, so that the key can be repeated."""
        jobs = [job.id for job in await self._chosen_jobs()]
        results = await off_thread(lambda: self._session.live_client().act(Action.EDIT, *jobs, change=change))
        applied = any(result.applied for result in results)
        self._screen.toast(summaries.of_results(Action.EDIT, results), bad_news=not applied)

    async def do_more(self) -> None:
        await self._edit_at_once(JobChange(parallelism_by=1))

    async def do_fewer(self) -> None:
        await self._edit_at_once(JobChange(parallelism_by=-1))

    async def do_to_front(self) -> None:
        await self._edit_at_once(JobChange(to_front=True))

    async def do_edit(self) -> None:
        from batch_tui.screens.change import ChangeDialog

        jobs = await self._chosen_jobs()
        detail = None
        if len(jobs) == 1:
            detail = await off_thread(lambda: self._session.live_client().describe_job(jobs[0].id))
        await self._screen.open_dialog(
            ChangeDialog(self._session, Action.EDIT, [job.id for job in jobs], detail)
        )

    async def do_advice(self) -> None:
        """Open the edit dialog, with the change that is advised filled in."""
        from batch_tui.screens.change import ChangeDialog

        job, *others = await self._chosen_jobs()
        if others:
            raise BatchError("Advice is for one job at a time; clear the marks first.")
        detail = await off_thread(lambda: self._session.live_client().describe_job(job.id))
        if not detail.suggestions:
            raise BatchError(f"There is no advice for {formatting.job_label(job)}.")
        dialog = ChangeDialog(self._session, Action.EDIT, [job.id], detail, detail.suggestions[0])
        await self._screen.open_dialog(dialog)

    async def do_pause_all(self) -> None:
        def toggle() -> str:
            client = self._session.live_client()
            result = client.resume_all() if client.overview().paused else client.pause_all()
            return result.message

        self._screen.toast(await off_thread(toggle))
