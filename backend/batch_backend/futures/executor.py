"""This module defines the `Executor`, which submits a job for each call or `map`."""

import concurrent.futures
import logging
import shutil
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from batch_backend.calls import Arguments, CallFolder, call_each
from batch_backend.client import Client, JobRef
from batch_backend.formats import sources
from batch_backend.futures.future import TaskFuture, cancel_waiting
from batch_backend.futures.parameters import parameter_rows
from batch_backend.futures.watcher import Watcher
from batch_backend.model.errors import BadInput
from batch_backend.model.inputs import CALLS
from batch_backend.model.limits import MAX_TASKS
from batch_backend.model.spec import Runnable, Submission, name_from
from batch_backend.options import submissions
from batch_backend.options.keywords import read_keywords

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_LABEL = "executor"


class Executor(concurrent.futures.Executor):
    """An `Executor` runs each call as a task, in a new process of this interpreter.

    `on` names the engine, and `home` the state folder. The options are those of `batch-tui run`, as for
    `Client.run`, and apply to each job. A job goes on if this process ends; `attach` finds its results again.
    """

    def __init__(self, on: str = "local", *, home: Path | str | None = None, **options: Any) -> None:
        keywords = read_keywords(options)
        if keywords.sources or "tasks" in keywords.values:
            raise BadInput("an Executor makes a task for each call; give the values to `map`")
        self._values = keywords.values
        self._client = Client(home, on)
        job_folders = self._client.overview().engine.job_folders
        if job_folders is None:
            raise BadInput(f"an Executor cannot run on {on}, whose machines do not see this one's files")
        self._job_folders = Path(job_folders)
        self._id = uuid.uuid4().hex[:8]
        self._watcher = Watcher(self._client, f"{_LABEL}={self._id}")
        self._submitting = threading.Lock()
        self._is_shut_down = False
        self._logged_notes: set[str] = set()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Submit a job that makes this one call, and return its future."""
        calls = [Arguments(args, kwargs)]
        return self._submit(fn, _name_of(fn), calls, parameter_rows(fn, calls))[0]

    def submit_array(self, fn: Callable[..., T], /, *iterables: Iterable[Any]) -> list[TaskFuture[T]]:
        """Submit one job with a task for each call that `map` would make, and return their futures."""
        calls = _calls(iterables)
        return self._submit(fn, _name_of(fn), calls, parameter_rows(fn, calls)) if calls else []

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submit one job with a task for every `chunksize` calls, and return an iterator over their values.

        The iterables are read to their end at once, whatever `buffersize` says.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        if chunksize == 1:
            return _values(deque(self.submit_array(fn, *iterables)), deadline)
        calls = _calls(iterables)
        spans = [range(len(calls))[first : first + chunksize] for first in range(0, len(calls), chunksize)]
        chunks = [Arguments([[calls[place].positional for place in span]], {}) for span in spans]
        rows = [{"calls": f"{span[0]}-{span[-1]}"} for span in spans]
        if not calls:
            return iter(())
        futures = self._submit(partial(call_each, fn), _name_of(fn), chunks, rows)
        lists = _values(deque(futures), deadline)
        return chain.from_iterable(lists)

    def attach(self, job: JobRef) -> list[TaskFuture[Any]]:
        """Return a future for each task of a job that an executor has submitted, perhaps long ago."""
        detail = self._client.describe_job(job)
        if CALLS not in detail.spec.variables:
            raise BadInput(f"job {detail.id} was not submitted by an Executor")
        folder = CallFolder(Path(detail.spec.variables[CALLS]))
        with self._submitting:
            self._refuse_after_shutdown()
            return self._watch(detail.id, detail.task_count, folder)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those that have not started."""
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            cancel_waiting(self._watcher.futures())
        if wait:
            self._watcher.join()
            self._client.close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        """Wait for the futures, except after Ctrl-C. That reaches no task, so the wait could be long."""
        was_interrupted = isinstance(error, KeyboardInterrupt)
        self.shutdown(wait=not was_interrupted)
        if was_interrupted:
            self._say_what_goes_on()
        return False

    def _say_what_goes_on(self) -> None:
        jobs = dict.fromkeys(future.job for future in self._watcher.futures())
        if jobs:
            on = "" if self._client.engine == "local" else f" --on {self._client.engine}"
            suggested = f"`batch-tui cancel{on} {' '.join(jobs)}`"
            log.warning("The tasks go on. %s ends them.", suggested)

    def _refuse_after_shutdown(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _submit(
        self, function: Callable[..., T], name: str, calls: Sequence[Arguments], rows: list[dict[str, str]]
    ) -> list[TaskFuture[T]]:
        """Submit a job with a task for each call. `rows` has the parameters of each."""
        request_id = uuid.uuid4().hex
        job_folder = self._job_folders / request_id
        folder = CallFolder(job_folder / "calls")
        submission = self._submission(name, folder, rows).model_copy(update={"request_id": request_id})
        with self._submitting:
            self._refuse_after_shutdown()
            try:
                folder.write_calls(function, calls)
            except BaseException:
                shutil.rmtree(job_folder, ignore_errors=True)
                raise
            try:
                job = self._client.submit(submission)
            except BadInput:  # after any other error, the job may exist
                shutil.rmtree(job_folder, ignore_errors=True)
                raise
            for note in job.notes:
                if note not in self._logged_notes:
                    self._logged_notes.add(note)
                    log.warning("job %s: %s", job.id, note)
            return self._watch(job.id, len(calls), folder)

    def _submission(self, name: str, folder: CallFolder, rows: list[dict[str, str]]) -> Submission:
        fields = {
            "name": name,
            "runnables": [Runnable(command=[sys.executable, "-P", "-m", "batch_backend.calls"])],
            "variables": {CALLS: str(folder.path)},
            "labels": {_LABEL: self._id},
        }
        return submissions.run_submission(fields, self._values, [sources.rows(rows)] if rows[0] else [])

    def _watch(self, job: str, task_count: int, folder: CallFolder) -> list[TaskFuture[Any]]:
        futures = [TaskFuture[Any](self._client, job, task, folder) for task in range(task_count)]
        self._watcher.add(futures)
        return futures


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return name_from(getattr(function, "__name__", type(function).__name__).strip("<>"))


def _calls(iterables: Sequence[Iterable[Any]]) -> list[Arguments]:
    """Return the arguments of each call of a `map`."""
    rows = list(islice(zip(*iterables, strict=False), MAX_TASKS + 1))
    if len(rows) > MAX_TASKS:
        raise BadInput(f"a map makes at most {MAX_TASKS:,} calls")
    return [Arguments(row, {}) for row in rows]


def _values(futures: deque[TaskFuture[T]], deadline: float | None) -> Iterator[T]:
    """Yield the values in order, and keep none. If the reader gives up, cancel what has not started."""
    try:
        while futures:
            value = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            yield value
    finally:
        cancel_waiting(futures)
