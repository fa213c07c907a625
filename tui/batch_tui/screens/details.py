"""This module holds the details dialog, which shows everything about a job or a task as it changes."""

from rich.console import Group
from textual.app import ComposeResult
from textual.widgets import Static

from batch_backend.model.errors import NotFound
from batch_tui import reports
from batch_tui.background import Loader, off_thread
from batch_tui.screens.text_dialog import TextDialog
from batch_tui.session import Session


class DetailsDialog(TextDialog):
    """This dialog shows the report of `describe` for a job or one of its tasks."""

    def __init__(self, session: Session, job: str, task: int | None) -> None:
        super().__init__(session)
        self._job = job
        self._task_index = task
        self._report = Static()
        self._loader = Loader(self, self._load, min_pause=0.5)

    def compose(self) -> ComposeResult:
        yield self.frame("Details", self._report)

    def on_mount(self) -> None:
        self._loader.now()

    def reload(self) -> None:
        self._loader.soon()

    async def _load(self) -> None:
        client = self.session.client
        try:
            if self._task_index is None:
                report = reports.job_report(await off_thread(client.describe_job, self._job))
            else:
                report = reports.task_report(
                    await off_thread(client.describe_task, self._job, self._task_index)
                )
        except NotFound:
            self._report.update("This job has been deleted.")
            return
        self._report.update(Group(*report))

    def do_details(self) -> None:
        self.do_back()
