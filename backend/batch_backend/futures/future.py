"""This module defines the future of one task, and settles it by how the task ended."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from batch_backend.calls import CallFolder
from batch_backend.client import Client
from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, Reason, State
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.views import TaskRow

T = TypeVar("T")


class TaskFailed(BatchError):
    """`TaskFailed` says why a task ended with no value or exception to give, as when it was killed."""

    def __init__(self, message: str, reason: Reason = Reason.FAILED, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.exit_code = exit_code


class RemoteTraceback(Exception):
    """A `RemoteTraceback` is the `__cause__` of an exception from a task. Its text is the traceback there."""


class TaskFuture(Future[T]):
    """A `TaskFuture` is the `Future` of task number `task` of the job whose id is `job`."""

    def __init__(self, client: Client, job: str, task: int, folder: CallFolder) -> None:
        super().__init__()
        self.job = job
        self.task = task
        self._client = client
        self._folder = folder
        self._deciding = threading.Lock()
        self._is_taken = False
        """This is whether it has been decided if the future runs or is cancelled."""

    def why(self) -> str:
        """Return why the task is in its state, as `batch-tui why` does."""
        return self._client.why(self.job, self.task).text

    def cancel(self) -> bool:
        """Cancel the task unless it is known to have started, and return whether the future is cancelled."""
        cancel_waiting([self])
        return self.cancelled()

    def stop(self) -> None:
        """Cancel the task even if it is running. The future then raises `TaskFailed`."""
        if not self.cancel() and not self.done():
            self._client.act(Action.CANCEL, f"{self.job}.{self.task}")

    def _take(self) -> bool:
        """Return True to the first caller alone, who decides whether the future runs or is cancelled."""
        with self._deciding:
            was_taken = self._is_taken
            self._is_taken = True
        return not was_taken

    def _mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()  # `wait` and `as_completed` learn of a cancel only so

    def mark_running(self) -> bool:
        """Mark the future as running unless it is being cancelled, and return whether it is running."""
        if self._take():
            self.set_running_or_notify_cancel()
        return self.running()

    def settle(self, row: TaskRow) -> None:
        """Give a running future the value or the exception of its task, which has ended."""
        try:
            value = self._value(row)
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(value)

    def _value(self, row: TaskRow) -> Any:
        name = f"task {self.job}.{self.task}"
        if row.state == State.SUCCEEDED and not row.tries:
            return None  # the files of `creates` exist, so there was no call
        result = self._folder.read_result(self.task)
        ended_by_itself = row.reason in (Reason.SUCCEEDED, Reason.FAILED)
        if not (result and ended_by_itself and result.exit_code == row.exit_code):
            why = row.why if row.state != State.SUCCEEDED else "It exited with 0 before the call returned."
            raise TaskFailed(f"{name}: {why}", row.reason, row.exit_code)
        if result.traceback is None:
            return pickle.loads(result.pickled or b"")
        error: BaseException = TaskFailed(
            f"{name} raised an exception that cannot be pickled: {result.traceback.splitlines()[-1]}",
            row.reason,
            row.exit_code,
        )
        with suppress(Exception):
            error = pickle.loads(result.pickled or b"")
        raise error from RemoteTraceback(f"in {name}\n{result.traceback.rstrip()}")


def cancel_waiting(futures: Iterable[TaskFuture[Any]]) -> None:
    """Cancel those of the futures that are not known to have started, with one request for each job."""
    by_job: defaultdict[str, list[TaskFuture[Any]]] = defaultdict(list)
    for future in futures:
        if future._take():
            by_job[future.job].append(future)
    taken = [future for of_job in by_job.values() for future in of_job]
    if not taken:
        return
    targets = [
        f"{job}.{format_ranges(ranges_of(future.task for future in of_job))}"
        for job, of_job in by_job.items()
    ]
    try:
        taken[0]._client.act(Action.CANCEL, *targets)
    except BaseException:
        for future in taken:
            future._is_taken = False  # its task may well go on
        raise
    for future in taken:
        future._mark_cancelled()
