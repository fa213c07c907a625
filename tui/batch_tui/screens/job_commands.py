"""This module holds the main screen's commands that change something."""

from batch_backend.model.errors import BatchError
from batch_backend.model.quotas import MEMORY
from batch_backend.model.states import TIME_LIMIT_EXIT, Action, Reason, State
from batch_backend.model.steering import JobChange
from batch_backend.model.targets import format_ranges, merged, ranges_of
from batch_backend.model.usage import Suggestion
from batch_backend.model.views import JobDetail, JobRow, Submitted, TaskRow
from batch_backend.options import drafts
from batch_tui.background import off_thread
from batch_tui.keys import COMMANDS
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.confirm import confirm_and_act
from batch_tui.screens.panes import Panes
from batch_tui.widgets.tasks_table import task_range


def _is_held(row: JobRow | TaskRow) -> bool:
    return row.state == State.HELD or (isinstance(row, JobRow) and State.HELD in row.counts)


def _is_paused(row: JobRow | TaskRow) -> bool:
    return row.paused if isinstance(row, JobRow) else row.reason == Reason.PAUSED


def _twice_what_ran_out(job: JobDetail, rows: list[JobRow | TaskRow]) -> Suggestion | None:
    """Return twice the memory or the time, if that is what these rows of the job ran out of."""
    tasks = [row for row in rows if isinstance(row, TaskRow)]
    exit_codes = {task.exit_code for task in tasks} or {failure.exit_code for failure in job.failures}
    if any(row.reason == Reason.OUT_OF_MEMORY for row in rows) and job.needs.get(MEMORY):
        change = JobChange(memory_mib=2 * job.needs[MEMORY])
        return Suggestion(text="It ran out of memory, so twice as much is filled in.", change=change)
    if TIME_LIMIT_EXIT in exit_codes and (seconds := job.time_limit or job.spec.timeout):
        change = JobChange(timeout=2 * seconds)
        return Suggestion(text="It ran out of time, so twice as much is filled in.", change=change)
    return None


class JobCommands:
    """`JobCommands` is a handler of the main screen. Its actions aim at the marked rows, or the cursor's."""

    def __init__(self, screen: CommandScreen[None], panes: Panes) -> None:
        self._screen = screen
        self._panes = panes
        self._session = screen.session

    async def _chosen_rows(self) -> list[JobRow | TaskRow]:
        """Return the marked rows, or else the one under the cursor."""
        await self._panes.wait_for_selection()
        table = self._panes.table
        await table.wait_for_rows()
        if table.marks:
            return [mark.row for mark in table.marks.values()]
        if not table.selected:
            raise BatchError("Nothing is selected.")
        return [table.selected]

    async def _present_rows(self) -> list[JobRow | TaskRow]:
        """Return the chosen rows as they are now, as far as they are loaded. A mark's own row may be old."""
        rows = await self._chosen_rows()
        loaded = {row.key: row for row in self._panes.table.view.rows}
        return [loaded.get(row.key, row) for row in rows]

    async def chosen_jobs(self) -> list[JobRow]:
        """Return the chosen jobs or, in the tasks table, the job whose tasks it lists."""
        jobs = [row for row in await self._present_rows() if isinstance(row, JobRow)]
        return jobs or [self._panes.selected_job]

    def _targets(self, job: JobRow | None, rows: list[JobRow | TaskRow]) -> list[str]:
        """Return the `JOB[.TASK]` targets for rows of jobs, or of tasks of `job`. This blocks.

        A failure group becomes the tasks that are in it now, so that it cannot grow after the confirmation.
        """
        client = self._session.live_client()
        tasks = [row for row in rows if isinstance(row, TaskRow)]
        if not tasks or not job:
            return [row.key for row in rows]
        ranges = [task_range(row) for row in tasks if row.failure is None]
        if groups := {row.failure for row in tasks if row.failure is not None}:
            for failure in client.describe_job(job.id).failures:
                if failure.id in groups:
                    ranges += ranges_of(failure.tasks)
        if not ranges:
            raise BatchError("Those tasks are no longer failed.")
        return [f"{job.id}.{format_ranges(merged(ranges))}"]

    async def _act(self, action: Action, *, force: bool = False) -> None:
        rows = await self._chosen_rows()
        table = self._panes.table
        targets = await off_thread(self._targets, self._panes.tasks.job, rows)
        hidden = await off_thread(table.hidden_marks) if table.marks else 0
        jobs = [row if isinstance(row, JobRow) else self._panes.tasks.job for row in rows]
        unit = "node" if all(job and job.node_count for job in jobs) else "task"
        can_change = not self._session.why_impossible(COMMANDS["edit"])
        offers_more = action == Action.RETRY and not force and can_change
        await confirm_and_act(
            self._screen,
            action,
            targets,
            force=force,
            hidden_marks=hidden,
            unit=unit,
            on_done=table.clear_marks,
            retry_with_more=self.do_retry_with_more if offers_more else None,
        )

    async def do_cancel(self) -> None:
        await self._act(Action.CANCEL)

    async def do_retry(self) -> None:
        await self._act(Action.RETRY)

    async def do_rerun(self) -> None:
        await self._act(Action.RETRY, force=True)

    async def do_reproduce(self) -> None:
        """Offer to run the task whose logs are shown."""
        from batch_tui.screens.reproduce import offer_to_reproduce

        await self._panes.wait_for_selection(with_task=True)
        tasks = self._panes.tasks
        if tasks.job_id is None or tasks.index is None:
            raise BatchError("No task is selected.")
        await offer_to_reproduce(self._screen, tasks.job_id, tasks.index)

    async def do_delete(self) -> None:
        if self._panes.table is not self._panes.jobs:
            raise BatchError("Only whole jobs can be deleted; go to the jobs table first.")
        await self._act(Action.DELETE)

    async def do_hold(self) -> None:
        """Release the rows if all of them are held, or else hold them."""
        all_held = all(map(_is_held, await self._present_rows()))
        await self._act(Action.RELEASE if all_held else Action.HOLD)

    async def do_pause(self) -> None:
        """Resume the rows if all of them are paused, or else pause them."""
        await self._panes.table.loader.load_afresh()  # or a second press would pause them again
        all_paused = all(map(_is_paused, await self._present_rows()))
        await self._act(Action.RESUME if all_paused else Action.PAUSE)

    async def do_retry_with_more(self) -> None:
        from batch_tui.screens.change import ChangeDialog

        rows = await self._chosen_rows()
        table = self._panes.table
        targets = await off_thread(self._targets, self._panes.tasks.job, rows)
        detail = suggestion = None
        if len(targets) == 1:
            job = targets[0].partition(".")[0]
            detail = await off_thread(self._session.client.describe_job, job)
            suggestion = _twice_what_ran_out(detail, rows)

        def on_close(retried: bool | None) -> None:
            if retried:
                table.clear_marks()

        dialog = ChangeDialog(self._session, Action.RETRY, targets, detail, suggestion)
        await self._screen.open_dialog(dialog, on_close)

    def _show_submitted(self, job: Submitted | None) -> None:
        if job:
            self._panes.go_to(job.id)
            self._screen.after_command()
            self._screen.toast("\n".join([f"Submitted {job.id} {job.name}.", *job.notes]))

    async def do_submit(self) -> None:
        from batch_tui.screens.submit import SubmitDialog

        await self._screen.open_dialog(SubmitDialog(self._session), self._show_submitted)

    async def do_submit_copy(self) -> None:
        from batch_tui.screens.submit import SubmitDialog

        await self._panes.wait_for_selection()
        job = self._panes.selected_job.id
        original = await off_thread(lambda: self._session.live_client().describe_job(job))
        await self._screen.open_dialog(SubmitDialog(self._session, original), self._show_submitted)

    async def do_sample(self) -> None:
        from batch_tui import samples

        folder = drafts.working_folder()
        jobs = await off_thread(lambda: samples.submit_pipeline(self._session.live_client(), folder))
        self._panes.go_to(jobs[1])  # the middle one has the most to show

    async def do_start_daemon(self) -> None:
        status = await off_thread(self._session.client.start_daemon)
        self._screen.toast(f"The daemon is running, with pid {status.pid}.")
