"""The commands that change something."""

from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, State
from batch_backend.model.targets import format_ranges, merged, ranges_of
from batch_backend.model.views import JobRow, Submitted, TaskRow
from batch_tui import drafts
from batch_tui.background import off_thread
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.confirm import act
from batch_tui.screens.panes import Panes
from batch_tui.widgets.tasks_table import span


class JobCommands:
    def __init__(self, screen: CommandScreen[None], panes: Panes) -> None:
        self._screen, self._panes, self._session = screen, panes, screen.session

    async def _rows(self) -> list[JobRow] | list[TaskRow]:
        """The marked rows, or the one under the cursor."""
        await self._panes.wait_for_selection()
        table = self._panes.table
        rows = [row for row, _ in table.marks.values()] or [*filter(None, [table.selected])]
        if not rows:
            raise BatchError("Nothing is selected.")
        return rows  # type: ignore[return-value]

    def _targets(self, job: JobRow | None, rows: list[JobRow] | list[TaskRow]) -> list[str]:
        """A failure group becomes the tasks that are in it now, so that it cannot grow. This blocks."""
        client, tasks = self._session.live_client(), [row for row in rows if isinstance(row, TaskRow)]
        if not tasks or not job:
            return [row.key for row in rows]
        spans = [span(row) for row in tasks if row.failure is None]
        if groups := {row.failure for row in tasks if row.failure is not None}:
            failures = client.describe_job(job.id).failures
            spans += ranges_of(index for it in failures if it.id in groups for index in it.tasks)
        if not spans:
            raise BatchError("Those tasks are no longer failed.")
        return [f"{job.id}.{format_ranges(merged(spans))}"]

    async def _act(self, action: Action) -> None:
        rows, table = await self._rows(), self._panes.table
        targets = await off_thread(self._targets, self._panes.tasks.job, rows)
        hidden = await off_thread(table.hidden_marks) if table.marks else 0

        def used() -> None:
            table.marks = {}
            table.reload()

        jobs = [row if isinstance(row, JobRow) else self._panes.tasks.job for row in rows]
        unit = "node" if all(job and job.node_count for job in jobs) else "task"
        await act(self._screen, action, targets, hidden=hidden, unit=unit, then=used)

    async def do_cancel(self) -> None:
        await self._act(Action.CANCEL)

    async def do_retry(self) -> None:
        await self._act(Action.RETRY)

    async def do_delete(self) -> None:
        if self._panes.table is not self._panes.jobs:
            raise BatchError("Only whole jobs can be deleted; go to the jobs first.")
        await self._act(Action.DELETE)

    async def do_hold(self) -> None:
        table, rows = self._panes.table, await self._rows()
        fresh = {row.key: row for row in table.view.rows}
        current = [fresh.get(row.key, row) for row in rows]
        held = [
            it.state == State.HELD or (isinstance(it, JobRow) and State.HELD in it.counts) for it in current
        ]
        await self._act(Action.RELEASE if all(held) else Action.HOLD)

    def _submitted(self, job: Submitted | None) -> None:
        if job:
            self._panes.go_to(job.id)
            self._screen.after_command()
            self._screen.toast("\n".join([f"Submitted {job.id} {job.name}.", *job.notes]))

    async def do_submit(self) -> None:
        from batch_tui.screens.submit import SubmitDialog

        await self._screen.app.push_screen(SubmitDialog(self._session), self._submitted)

    async def do_submit_copy(self) -> None:
        from batch_tui.screens.submit import SubmitDialog

        await self._panes.wait_for_selection()
        job = self._panes.job.id
        original = await off_thread(lambda: self._session.live_client().describe_job(job))
        await self._screen.app.push_screen(SubmitDialog(self._session, original), self._submitted)

    async def do_sample(self) -> None:
        from batch_tui import samples

        folder = drafts.working_folder()
        jobs = await off_thread(lambda: samples.submit_pipeline(self._session.live_client(), folder))
        self._panes.go_to(jobs[1])

    async def do_start_daemon(self) -> None:
        status = await off_thread(self._session.client.start_daemon)
        self._screen.toast(f"The daemon is running, with pid {status.pid}.")
