"""This module is the Python API. The commands and the dashboard use nothing else.

    with Client() as client:
        job = client.run("echo area=$(({w} * {h}))", params={"w": [2, 3], "h": [5, 7]}, wait=True)
        print(client.results(job))

Every method raises only `BatchError`s.
"""

import io
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from batch_backend import __version__, service
from batch_backend.model import logs, queries, views
from batch_backend.model.base import Request, first_problem
from batch_backend.model.errors import BadInput, NoAnswer, Unreachable
from batch_backend.model.htcondor import dump_nodes
from batch_backend.model.plain import new_request_id, to_json
from batch_backend.model.results import (
    MAX_METRICS,
    MAX_RESULT_PAGE,
    GrepPage,
    GrepQuery,
    MetricSeries,
    ResultPage,
    ResultQuery,
    column_names,
    figures_of,
    metric_name,
)
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from batch_backend.model.text import one_line
from batch_backend.model.usage import Timeline, TimelineQuery, UsageHistory
from batch_backend.plain_client import JobRef as JobRef
from batch_backend.plain_client import PlainClient, Row, all_rows, ref_text, url_params

if TYPE_CHECKING:
    from batch_backend.doctor import Check
    from batch_backend.model.serving import Submitter
    from batch_backend.options.keywords import Command

log = logging.getLogger(__name__)

_Query = TypeVar("_Query", bound=queries.PageQuery)


def _params(query: Request) -> dict[str, Any]:
    return url_params(query.model_dump(exclude_defaults=True))


_NODES_PER_BATCH = 1000


class Client(PlainClient):
    """A `Client` talks to one engine through the daemon of one home.

    It starts the daemon when need be, unless `autostart` is off.
    """

    # The daemon

    def start_daemon(self) -> views.DaemonStatus:
        """Start the daemon if it is not running, even with `autostart` off."""
        self._connection.call("GET", f"{self._root}/overview", start=True)
        return self.daemon_status()

    def stop_daemon(self, *, cancel_all: bool = False) -> bool:
        """Stop the daemon, and return whether anything was running. Tasks go on, unless `cancel_all`."""
        return self._connection.stop(cancel_all)

    def daemon_status(self) -> views.DaemonStatus:
        """Return whether the daemon is running, and whether it answers. This never starts it."""
        home = self._connection.home
        status = views.DaemonStatus(running=False, version=__version__, home=str(self.home))
        try:
            reply = self._connection.call("GET", "/v1/daemon", start=False, patient=False)
            return views.DaemonStatus.model_validate(reply)
        except NoAnswer as error:
            status.problem = str(error)
        except Unreachable:
            pass
        if daemon := home.daemon_lock.holder():
            status.running = True
            status.pid = daemon.pid
            status.problem = status.problem or (
                f"the daemon (pid {daemon.pid} on {daemon.host}) does not listen yet, or any more"
            )
        runner = home.runner_lock.holder()
        status.runner_pid = runner.pid if runner else None
        return status

    def install_daemon(self) -> list[str]:
        """Have systemd start the daemon at boot and keep it past a logout. Return notes for the user."""
        return service.install(self._connection.home)

    def uninstall_daemon(self) -> bool:
        """Undo `install_daemon`, and return whether there was anything to undo."""
        return service.uninstall(self._connection.home)

    def doctor(self) -> "list[Check]":
        """Check what can go wrong around batch-tui. This never starts the daemon, and never hangs."""
        from batch_backend.doctor import run_checks

        return run_checks(self.home)

    def engines(self) -> list[views.EngineInfo]:
        """Return the engines that are installed or named in the settings. None of them is contacted."""
        return list(map(views.EngineInfo.model_validate, self._connection.call("GET", "/v1/engines")))

    def kind(self) -> str:
        """Return the kind of the engine in use, such as `slurm`."""
        if self.engine == "local":
            return "local"
        return next((info.kind for info in self.engines() if info.name == self.engine), "local")

    def serve_google_api(
        self, port: int, secret: str, submitter: "Submitter", announce: Callable[[str], None]
    ) -> None:
        """Serve Google Batch's API on loopback until interrupted. `announce` is given its base URL."""
        from batch_backend.gateway import Gateway

        self.start_daemon()
        Gateway(self._connection, secret, submitter).run(port, announce)

    # Reading

    def overview(self) -> views.Overview:
        return views.Overview.model_validate(super().overview())

    def changes(self, heartbeat: float = 3) -> Iterator[views.Change]:
        return map(views.Change.model_validate, super().changes(heartbeat))

    def resolve(self, ref: JobRef) -> views.Target:
        return views.Target.model_validate(super().resolve(ref))

    def job_page(self, query: queries.JobQuery) -> views.Page[views.JobRow]:
        return views.Page[views.JobRow].model_validate(self._get("/jobs", _params(query)))

    def task_page(self, job: JobRef, query: queries.TaskQuery) -> views.Page[views.TaskRow]:
        return views.Page[views.TaskRow].model_validate(self._get(f"{self._path(job)}/tasks", _params(query)))

    def jobs(self, query: queries.JobQuery | None = None) -> Iterator[views.JobRow]:
        """Yield every job that matches, fetching `query.limit` at a time."""
        return _all_rows(self.job_page, query or queries.JobQuery(limit=500))

    def tasks(self, job: JobRef, query: queries.TaskQuery | None = None) -> Iterator[views.TaskRow]:
        """Yield every task of the job that matches, fetching `query.limit` at a time."""
        return _all_rows(partial(self.task_page, job), query or queries.TaskQuery(limit=queries.MAX_PAGE))

    def job(self, job: JobRef) -> views.JobRow:
        return views.JobRow.model_validate(super().job(job))

    def describe_job(self, job: JobRef) -> views.JobDetail:
        return views.JobDetail.model_validate(self._get(f"{self._path(job)}/detail"))

    def describe_task(self, job: JobRef, task: int) -> views.TaskDetail:
        return views.TaskDetail.model_validate(self._get(self._path(job, task)))

    def graph(self, job: JobRef) -> views.Graph:
        """Return the job, with those that it comes after and those that come after it."""
        return views.Graph.model_validate(self._get(f"{self._path(job)}/graph"))

    def why(self, job: JobRef, task: int | None = None) -> views.Why:
        return views.Why.model_validate(super().why(job, task))

    def usage(self, job: JobRef, task: int | None = None) -> views.Usage:
        """Return what running tasks use now. It is zeros on an engine without `measures_usage`."""
        return views.Usage.model_validate(
            self._get(f"{self._path(job)}/usage", {} if task is None else {"task": task})
        )

    def usage_history(self, job: JobRef, task: int | None = None, attempt: int | None = None) -> UsageHistory:
        """Return the CPU and memory over time of a whole job, or of a task's attempt: by default its last."""
        params = {name: value for name, value in (("task", task), ("attempt", attempt)) if value is not None}
        return UsageHistory.model_validate(self._get(f"{self._path(job)}/usage/history", params))

    def timeline(self, job: JobRef, query: TimelineQuery | None = None) -> Timeline:
        """Return when the job's tasks waited and ran."""
        params = _params(query or TimelineQuery())
        return Timeline.model_validate(self._get(f"{self._path(job)}/timeline", params))

    def quotas(self) -> list[views.Quota]:
        return list(map(views.Quota.model_validate, self._get("/quotas")))

    def wait(self, job: JobRef, timeout: float | None = None) -> views.JobRow:
        """Return the job when it has finished, or as it stands when `timeout` is up."""
        if timeout is None:
            timeout = math.inf
        deadline = time.monotonic() + timeout
        rows = self.watch(job, every=min(1.0, timeout / 10))
        return next(row for row in rows if row.state.finished or time.monotonic() >= deadline)

    # Changing

    def run(self, command: "Command" = None, *, wait: bool = False, **options: Any) -> views.Submitted:
        """Submit a shell line or a list of arguments, to run in this folder and with this environment.

        The options are those of `batch-tui run`, as keywords. `params` takes a dict with the values of each
        parameter, or a list with a dict for each task. Notes on the job are logged as warnings.
        """
        job = self.submit(self.prepare(command, **options))
        for note in job.notes:
            log.warning("job %s: %s", job.id, note)
        if wait:
            self.wait(job)
        return job

    def prepare(self, command: "Command" = None, **options: Any) -> Submission:
        """Return the submission that `run` would send, as for `dry_run`."""
        from batch_backend.options.keywords import read_keywords, submission_of

        return submission_of(command, read_keywords(options))

    def submit(self, submission: Submission | JobSpec) -> views.Submitted:
        """Submit a job. Unless it states an environment, it gets this process's.

        Sending the same `Submission` again makes no second job.
        """
        return views.Submitted.model_validate(self._post("/jobs", _encoded(_completed(submission))))

    def dry_run(self, submission: Submission | JobSpec) -> views.DryRun:
        """Return what would become of the job, and submit nothing."""
        return views.DryRun.model_validate(self._post("/dry-run", _encoded(_completed(submission))))

    def act(
        self,
        action: Action,
        *targets: JobRef,
        failure: int | None = None,
        where: Sequence[str] = (),
        force: bool = False,
        change: JobChange | None = None,
        command: Sequence[str] | None = None,
        preview: bool = False,
    ) -> list[views.ActionResult]:
        """Do one action, such as a cancel, to each `JOB[.TASK]`. See `ActionRequest` for the options."""
        may_submit = action == Action.RETRY and self.engine != "local" and not preview
        request = queries.ActionRequest(
            action=action,
            targets=list(map(ref_text, targets)),
            failure=failure,
            where=list(where),
            force=force,
            change=change,
            environment=dict(os.environ) if may_submit else None,
            command=list(command) if command else None,
            preview=preview,
        )
        # A second retry or release could run a task once more than was meant, and a remote engine cannot
        # tell whether the first one arrived. The id goes in the URL, where an older daemon ignores it.
        repeatable = preview or action in (Action.CANCEL, Action.HOLD)
        params = {"request_id": new_request_id()} if repeatable else {}
        results = self._connection.call(
            "POST", f"{self._root}/actions", params, request, repeatable=repeatable
        )
        return [views.ActionResult.model_validate(result) for result in results]

    def edit(self, *jobs: JobRef, **change: Any) -> list[views.ActionResult]:
        """Change jobs that are already submitted. The keywords are the fields of `JobChange`."""
        try:
            return self.act(Action.EDIT, *jobs, change=JobChange(**change))
        except ValidationError as error:
            raise BadInput(first_problem(error)) from None

    def pause(self, *targets: JobRef, where: Sequence[str] = ()) -> list[views.ActionResult]:
        """Freeze the running tasks of each `JOB[.TASK]`, and start no more of them."""
        return self.act(Action.PAUSE, *targets, where=where)

    def resume(self, *targets: JobRef, where: Sequence[str] = ()) -> list[views.ActionResult]:
        """Let each paused `JOB[.TASK]` go on."""
        return self.act(Action.RESUME, *targets, where=where)

    def pause_all(self) -> views.ActionResult:
        """Pause every job, and those that are submitted before `resume_all`."""
        return views.ActionResult.model_validate(self._post("/paused", queries.PauseRequest(paused=True)))

    def resume_all(self) -> views.ActionResult:
        """Resume everything that is paused."""
        return views.ActionResult.model_validate(self._post("/paused", queries.PauseRequest(paused=False)))

    def set_limit(self, name: str, limit: float | None) -> views.Quota:
        """Set the limit of a quota. None goes back to the default."""
        return views.Quota.model_validate(self._post("/quotas", queries.LimitRequest(name=name, limit=limit)))

    def prune(self, request: queries.PruneRequest | None = None) -> views.Pruned:
        """Forget old finished jobs, by the retention settings unless the request says otherwise."""
        return views.Pruned.model_validate(self._post("/prune", request or queries.PruneRequest()))

    def reproduce(self, job: JobRef, task: int = 0) -> views.Reproduction:
        """Write a private script that runs the task's command as the task would, and return where it is."""
        path = f"{self._root}{self._path(job, task)}/reproduction"
        return views.Reproduction.model_validate(self._connection.call("POST", path))

    # Results

    def result_page(self, job: JobRef, query: ResultQuery) -> ResultPage:
        return ResultPage.model_validate(self._post(f"{self._path(job)}/results", query))

    def results(
        self,
        job: JobRef,
        metrics: Sequence[str] | None = None,
        *,
        where: Sequence[str] = (),
        sort: str = "index",
    ) -> list[dict[str, Any]]:
        """Return a flat dict for each task, with the columns of `results --csv`, as pandas takes them.

        With no `metrics`, it has those that are found in the output. The rest is as in a `ResultQuery`.
        """
        detail = self.describe_job(job)
        params = detail.param_names
        if metrics is None:
            metrics = [name for name in self.metric_names(detail) if name not in params][:MAX_METRICS]
        try:
            query = ResultQuery.model_validate({"metrics": metrics, "where": where, "sort": sort})
        except ValidationError as error:
            raise BadInput(first_problem(error)) from None
        names = list(map(metric_name, metrics))
        on_cluster = self.overview().engine.is_cluster
        columns = column_names(params, names, on_cluster=on_cluster)
        table = []
        for row in self.result_rows(detail, query, warn=log.warning):
            cells: list[Any] = [row.index, row.state.value, row.exit_code, *map(row.params.get, params)]
            cells += [*figures_of(row, on_cluster=on_cluster), *map(row.metrics.get, names)]
            table.append(dict(zip(columns, cells, strict=True)))
        return table

    def result_rows(
        self, job: JobRef, query: ResultQuery | None = None, warn: Callable[[str], object] | None = None
    ) -> Iterator[views.ResultRow]:
        """Yield a row for each task, with its parameters, its time and memory, and the metrics asked for.

        `warn` is told of any logs that a remote engine could not fetch.
        """
        query = query or ResultQuery()
        if "limit" not in query.model_fields_set:
            query = query.model_copy(update={"limit": MAX_RESULT_PAGE})

        def fetch(page_query: ResultQuery) -> ResultPage:
            page = self.result_page(job, page_query)
            if warn:
                for warning in page.warnings:
                    warn(warning)
            return page

        return _all_rows(fetch, query)

    def metric_names(self, job: JobRef) -> list[str]:
        """Return the metrics that some of the job's tasks have printed, the likeliest to be wanted first."""
        return list(self._get(f"{self._path(job)}/metrics"))

    def metric_series(self, job: JobRef, task: int, metric: str) -> MetricSeries:
        """Return the values of a metric that a task has printed, over time."""
        series = self._get(f"{self._path(job, task)}/metric", {"metric": one_line(metric)})
        return MetricSeries.model_validate(series)

    # Logs

    def grep(self, query: GrepQuery) -> Iterator[GrepPage]:
        """Search the output of many tasks, and yield the matches as they are found."""
        return map(GrepPage.model_validate, self.plain_grep(**query.model_dump()))

    def read_raw(
        self, job: JobRef, task: int = 0, query: logs.RawQuery | None = None
    ) -> Iterator[logs.RawChunk]:
        """Yield one stream's exact bytes, to their present end or, with `query.wait`, the attempt's end."""
        path = f"{self._path(job, task)}/log/raw"
        query = query or logs.RawQuery()
        while True:
            chunk = logs.RawChunk.model_validate(self._get(path, _params(query)))
            yield chunk
            if not chunk.more and not (chunk.live and query.wait):
                return
            query = query.model_copy(update={"offset": chunk.offset, "attempt": chunk.attempt})

    def read_log(
        self, job: JobRef, task: int = 0, query: logs.ReadQuery | None = None
    ) -> Iterator[logs.LogChunk]:
        """Yield one attempt's output to its present end or, with `query.wait`, until the attempt ends."""
        path = f"{self._path(job, task)}/log"
        query = query or logs.ReadQuery()
        while True:
            chunk = logs.LogChunk.model_validate(self._get(path, _params(query)))
            yield chunk
            if not chunk.more and not (chunk.live and query.wait):
                return
            query = query.model_copy(update={"cursor": chunk.cursor, "attempt": chunk.attempt})

    def log_window(self, job: JobRef, task: int, query: logs.WindowQuery) -> logs.LogWindow:
        """Return the lines around a position in the log, or at its end."""
        return logs.LogWindow.model_validate(self._get(f"{self._path(job, task)}/log/window", _params(query)))

    def log_search(self, job: JobRef, task: int, query: logs.SearchQuery) -> logs.Found:
        """Return the position of the next line that has some text, or that begins an error."""
        return logs.Found.model_validate(self._get(f"{self._path(job, task)}/log/search", _params(query)))

    def log_summary(self, job: JobRef, task: int, query: logs.LogQuery) -> logs.LogSummary:
        """Return how many lines, errors and warnings each stream has."""
        return logs.LogSummary.model_validate(
            self._get(f"{self._path(job, task)}/log/summary", _params(query))
        )

    def log_growth(self, job: JobRef, task: int, attempt: int) -> Iterator[int]:
        """Yield the size of an attempt's output whenever it grows, until the attempt ends."""
        return self._connection.stream(
            f"{self._root}{self._path(job, task)}/log/growth", {"attempt": attempt}
        )


def _encoded(submission: Submission) -> bytes:
    """Return the submission as JSON. Nodes go a batch at a time, as all at once would double their memory."""
    if not (nodes := submission.nodes):
        return to_json(submission).encode()
    body = io.BytesIO()
    body.write(to_json(submission.model_dump(exclude={"nodes"})).removesuffix("}").encode())
    for start in range(0, len(nodes), _NODES_PER_BATCH):
        body.write(b", " if start else b', "nodes": [')
        body.write(to_json(dump_nodes(nodes[start : start + _NODES_PER_BATCH]))[1:-1].encode())
    body.write(b"]}")
    return body.getvalue()


def _completed(given: Submission | JobSpec) -> Submission:
    """Return the submission, with what a task inherits from this process if it states no environment."""
    submission = Submission(spec=given) if isinstance(given, JobSpec) else given
    stated = submission.model_fields_set
    if submission.environment or submission.copy_of or "environment" in stated:
        return submission
    from batch_backend.options.submissions import with_environment

    return with_environment(submission).model_copy(
        update={name: getattr(submission, name) for name in stated}
    )


def _all_rows(fetch: Callable[[_Query], views.Page[Row]], query: _Query) -> Iterator[Row]:
    return all_rows(lambda paging: fetch(query.model_copy(update=paging)), key=lambda row: row.key)
