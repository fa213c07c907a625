"""This module holds the part of the client that needs no pydantic, with which a command starts quickly."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast
from urllib.parse import quote

from batch_backend.connection import Connection, default_home
from batch_backend.home import Home
from batch_backend.model.errors import Unreachable
from batch_backend.model.plain import JsonObject, PlainReply
from batch_backend.model.text import one_line

if TYPE_CHECKING:
    from batch_backend.model import results, views

JobRef: TypeAlias = "str | int | views.Submitted | views.JobRow"
"""A job is given by its id or its name, or by a reply that names it."""

Row = TypeVar("Row", "views.JobRow", "views.TaskRow", "views.ResultRow")


class PlainClient:
    """A `PlainClient` talks to one engine through the daemon of one home, in plain JSON.

    Its replies are `PlainReply`s, and are annotated as the models that they read like. It takes the fields
    of a request as they are, and leaves it to the daemon to check them. `Client` adds the models.
    """

    def __init__(
        self,
        home: Path | str | None = None,
        engine: str = "local",
        *,
        autostart: bool = True,
        timeout: float = 120,
    ) -> None:
        self.home = Path(home or default_home()).absolute()
        self.engine = engine
        self._connection = Connection(Home(self.home), autostart=autostart, timeout=timeout)
        # Any name must stay one part of the path, so that the daemon can say there is no such engine.
        name = one_line(engine).replace("/", " ").strip(".") or "-"
        self._root = f"/v1/engines/{quote(name)}"

    @property
    def on_silence(self) -> Callable[[str], object] | None:
        """This is told when the daemon has been silent for some seconds. The client goes on waiting."""
        return self._connection.on_silence

    @on_silence.setter
    def on_silence(self, callback: Callable[[str], object] | None) -> None:
        self._connection.on_silence = callback

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the daemon. A later request opens a new one."""
        self._connection.close()

    def _get(self, path: str, params: JsonObject | None = None) -> Any:
        return self._connection.call("GET", self._root + path, params)

    def _post(self, path: str, body: object) -> Any:
        return self._connection.call("POST", self._root + path, body=body)

    def _path(self, job: JobRef, task: int | None = None) -> str:
        ref = ref_text(job)
        job_id = ref if ref.isascii() and ref.isdigit() else self.resolve(ref).job
        return f"/jobs/{job_id}" if task is None else f"/jobs/{job_id}/tasks/{task}"

    def overview(self) -> views.Overview:
        return cast("views.Overview", PlainReply(self._get("/overview")))

    def changes(self, heartbeat: float = 3) -> Iterator[views.Change]:
        """Follow the event stream. It ends if the daemon is stopped, and raises `Unreachable` if it dies."""
        lines = self._connection.stream(f"{self._root}/events", {"heartbeat": heartbeat})
        return cast("Iterator[views.Change]", map(PlainReply, lines))

    def resolve(self, ref: JobRef) -> views.Target:
        """Look up a `JOB[.TASK]`."""
        return cast(
            "views.Target", PlainReply(self._get("/resolve", {"ref": one_line(ref_text(ref))[:1000]}))
        )

    def job(self, job: JobRef) -> views.JobRow:
        return cast("views.JobRow", PlainReply(self._get(self._path(job))))

    def why(self, job: JobRef, task: int | None = None) -> views.Why:
        """Return why the job, or one of its tasks, is in its state."""
        reply = self._get(f"{self._path(job)}/why", {} if task is None else {"task": task})
        return cast("views.Why", PlainReply(reply))

    def watch(self, job: JobRef, every: float = 1.0) -> Iterator[views.JobRow]:
        """Yield the job now, then about `every` seconds apart, and as soon as it ends.

        This goes on if the daemon dies or is replaced.
        """
        while True:
            row = self.job(job)
            yield row
            if row.state.finished:
                return
            job = row.id  # a name could pass to a newer job
            next_due = -math.inf
            with suppress(Unreachable):
                for change in self.changes(min(every, 3)):
                    ended = any(ending.id == job for ending in change.ended)
                    if not change.stopping and (ended or time.monotonic() >= next_due):
                        row = self.job(job)
                        yield row
                        if row.state.finished:
                            return
                        next_due = time.monotonic() + every

    def plain_submit(self, draft: JsonObject) -> views.Submitted:
        """Submit the fields of a `Submission`. Sending the same `request_id` again makes no second job."""
        return cast("views.Submitted", PlainReply(self._post("/jobs", draft)))

    def plain_jobs(self, **query: Any) -> Iterator[views.JobRow]:
        """Yield every job that matches the fields of a `JobQuery`, fetching `limit` at a time."""

        def fetch(paging: JsonObject) -> views.Page[views.JobRow]:
            return cast(
                "views.Page[views.JobRow]", PlainReply(self._get("/jobs", url_params(query | paging)))
            )

        return all_rows(fetch, key=lambda job: job.id)

    def plain_task_page(self, job: JobRef, **query: Any) -> views.Page[views.TaskRow]:
        """Return the page of the job's tasks that the fields of a `TaskQuery` ask for."""
        page = self._get(f"{self._path(job)}/tasks", url_params(query))
        return cast("views.Page[views.TaskRow]", PlainReply(page))

    def plain_grep(self, **query: Any) -> Iterator[results.GrepPage]:
        """Yield the matches for the fields of a `GrepQuery`, as they are found."""
        while True:
            page = cast("results.GrepPage", PlainReply(self._post("/grep", query)))
            yield page
            if page.cursor is None:
                return
            query["cursor"] = page.cursor


def ref_text(job: JobRef) -> str:
    """Return the id or the name by which the daemon knows the job."""
    return str(getattr(job, "id", job))


def url_params(query: Mapping[str, object]) -> JsonObject:
    """Return the fields of a query in a form that a URL can carry."""
    return {key: _url_param(value) for key, value in query.items()}


def _url_param(value: object) -> object:
    if isinstance(value, list):
        return list(map(_url_param, value))
    if isinstance(value, datetime):
        return value.isoformat()
    return one_line(value) if isinstance(value, str) else value


def all_rows(fetch: Callable[[JsonObject], views.Page[Row]], key: Callable[[Row], str]) -> Iterator[Row]:
    """Yield every row. `fetch` is given the fields of its query that choose the page.

    Each page goes on from the `key` of the last row before, so a table that grows repeats nothing.
    """
    paging: JsonObject = {}
    while True:
        page = fetch(paging)
        rows = page.rows
        yield from rows
        offset = page.offset + len(rows)
        if not rows or offset >= page.total:
            return
        paging = {"offset": offset, "anchor": key(rows[-1]), "lead": -1}
