"""This module puts a driver and its mirror together behind the `Engine` interface."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Generic, TypeVar

from batch_backend.engines.common.background import Background
from batch_backend.engines.common.grep import Grep
from batch_backend.engines.common.log_server import LogServer
from batch_backend.engines.common.log_worker import LogWorkers
from batch_backend.engines.common.reproduction import write_reproduction
from batch_backend.engines.common.results import ResultServer
from batch_backend.engines.common.retention import prune_regularly
from batch_backend.engines.common.targets import target_view
from batch_backend.engines.common.task_table import describe_failure
from batch_backend.engines.remote import NOTIFY_MARKER, outputs, pruning, tables, wording
from batch_backend.engines.remote.actions import RemoteActions
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.intake import RemoteIntake
from batch_backend.engines.remote.log_fetcher import LogFetcher, RemoteTaskLog
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.notifier import Notifier
from batch_backend.engines.remote.poller import Poller
from batch_backend.engines.remote.progress import Progress
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.home import Home
from batch_backend.model import logs, queries, views
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.plain import JsonObject
from batch_backend.model.results import GrepQuery, MetricSeries, ResultQuery
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action, Flag, State
from batch_backend.model.steering import LOG_FIELDS
from batch_backend.model.text import one_line
from batch_backend.model.usage import Timeline, TimelineQuery, UsageHistory

_MAX_EXPLAINED_AT_ONCE = 20

_Table = TypeVar("_Table")


class _TableCache(Generic[_Table]):
    """This holds the last table that was made, so that paging through it does not make it again."""

    def __init__(self) -> None:
        self._key: object = None
        self._table: _Table | None = None

    async def get(self, key: object, make: Callable[[], _Table]) -> _Table:
        if self._table is None or key != self._key:
            self._table = await asyncio.to_thread(make)
            self._key = key
        return self._table


class RemoteEngine:
    """A `RemoteEngine` operates a cluster or a cloud, which runs the jobs itself.

    Reads are answered from the mirror, which the poller keeps fresh. The driver does all the talking.
    See `Engine` for what the methods promise.
    """

    def __init__(
        self,
        info: views.EngineInfo,
        driver: Driver,
        home: Home,
        folder: Path,
        settings: Settings,
        background: Background,
    ) -> None:
        self.info = info
        self._driver = driver
        self._home = home
        self._settings = settings
        self._background = driver.background = background
        self._mirror = Mirror(info.name, folder)
        self._poller = Poller(info.name, driver, self._mirror, background)
        self._fetcher = LogFetcher(driver, self._mirror, self._poller, settings)
        self._logs = LogServer(settings, self._mirror.feed)
        self._finder = Finder(info.name, driver, self._mirror, self._poller, self._fetcher)
        self._actions = RemoteActions(info, driver, self._mirror, self._poller, self._finder)
        self._notifier = Notifier(home, folder.parent / NOTIFY_MARKER, self._mirror, self._poller, self.job)
        self._intake = RemoteIntake(driver, self._mirror, self._poller, self._finder, self._notifier)
        self._workers = LogWorkers()
        self._results = ResultServer(self._workers)
        self._job_tables = _TableCache[tables.RemoteJobTable]()
        self._task_tables = _TableCache[tables.RemoteTaskTable]()

    # Life cycle

    async def start(self) -> None:
        await self._mirror.open()
        self._background.start(f"the retention of {self.info.name}", prune_regularly(self.prune))
        self._background.start(f"the notifier of {self.info.name}", self._notifier.run())

    def configure(self, settings: Settings) -> None:
        """Go by new settings from now on. The engine's own section is read only when it is opened."""
        self._settings = self._fetcher.settings = settings
        self._logs = LogServer(settings, self._mirror.feed)

    def close_streams(self) -> None:
        """End the event streams and log streams of all clients."""
        self._mirror.feed.close()

    async def stop(self) -> None:
        """Close the driver and the mirror. The background tasks must have ended."""
        await self._workers.close()
        await self._driver.close()
        await self._mirror.close()

    # Reading

    async def overview(self) -> views.Overview:
        await self._poller.freshen()
        mirror = self._mirror
        counts = Counter(job.state for job in mirror.jobs.values() if not job.parent)
        flags: Counter[Flag] = Counter()
        for job in mirror.jobs.values():
            if job.state == State.RUNNING:
                flags.update(Progress(job, time.time()).flags.counts)
        return views.Overview(
            flags=flags,
            engine=self.info,
            counts=counts,
            quotas=mirror.quotas,
            alert=mirror.alert,
            stale=self._poller.stale,
        )

    def changes(self, heartbeat: float) -> AsyncIterator[views.Change]:
        return self._poller.follow(heartbeat)

    async def resolve(self, ref: str) -> views.Target:
        job, ranges = await self._finder.target(ref)
        return target_view(job.id, job.spec, ranges)

    async def jobs(self, query: queries.JobQuery) -> views.Page[views.JobRow]:
        await self._poller.ensure_loaded()
        since = query.since or query.ended_after
        if since and not self._poller.stale and self._driver.reach_back(since.timestamp()):
            await self._poller.refresh()
        page = await self._job_page(query)
        failed = [self._mirror.by_id(row.id) for row in page.rows if State.FAILED in row.counts]
        for job in filter(None, failed):  # the row of such a job names the parameters that failed
            await self._mirror.with_params(job)
        unexplained = [job.id for job in failed if job and not job.lines]
        if unexplained and self._driver.logs_are_cheap:
            await asyncio.gather(*map(self._explained, unexplained[:_MAX_EXPLAINED_AT_ONCE]))
        return await self._job_page(query) if failed else page

    def _table_key(self, query: queries.PageQuery) -> object:
        """Return what must stay the same for a table to be used again."""
        polls = self._poller.successes if query.problems else 0  # a task can become slow with no change
        return self._mirror.feed.revision, polls, query.model_dump(exclude=query.PAGING)

    async def _job_page(self, query: queries.JobQuery) -> views.Page[views.JobRow]:
        key = self._table_key(query)
        jobs = list(self._mirror.jobs.values())
        table = await self._job_tables.get(key, lambda: tables.RemoteJobTable(jobs, query, time.time()))
        return table.page(query)

    async def job(self, job: str) -> views.JobRow:
        return tables.job_row(await self._explained(job))

    async def _explained(self, ref: str) -> RemoteJob:
        """Return the job, with its tasks if any failed, since its row says why they did."""
        job = await self._finder.job(ref)
        if job.counts.get(State.FAILED):
            with suppress(Unreachable):
                return await self._finder.detailed(job.id)
        return job

    async def describe_job(self, job: str) -> views.JobDetail:
        found = await self._explained(job)
        submission = await self._mirror.submission(found)
        tasks = tables.RemoteTasks(found, time.time())
        progress = Progress(found, time.time())
        suggestions = progress.suggestions()
        variables_sent = 0
        if submission:
            variables_sent = len(submission.environment if self.info.inherits else submission.named_variables)
        return views.JobDetail(
            **dict(tables.job_row(found)),
            uid=found.key,
            spec=found.spec,
            needs=found.needs or found.spec.needs,
            time_limit=self._driver.time_limit(found),
            inherits=self.info.inherits,
            captured_variables=variables_sent,
            has_items=bool(submission and submission.items),
            events=sorted([*found.events, *found.own.events], key=lambda event: event.time),
            reasons=[],
            facts=self._driver.facts(found, None),
            usage=progress.usage,
            advice=[suggestion.text for suggestion in suggestions],
            suggestions=suggestions,
            nodes=found.nodes,
            param_names=found.params.names,
            failures=[describe_failure(tasks, group) for group in tasks.failure_groups()],
            log_bytes=await asyncio.to_thread(pruning.folder_size, self._mirror.log_folder(found)),
        )

    async def graph(self, job: str) -> views.Graph:
        return tables.graph(self._mirror.jobs.values(), await self._finder.job(job))

    async def tasks(self, job: str, query: queries.TaskQuery) -> views.Page[views.TaskRow]:
        found = await self._finder.detailed(job)
        key = (self._table_key(query), found.key)
        table = await self._task_tables.get(key, lambda: tables.RemoteTaskTable(found, query, time.time()))
        return table.page(query, time.time())

    async def describe_task(self, job: str, task: int) -> views.TaskDetail:
        found = await self._finder.detailed(job)
        tasks = self._finder.task(found, task)
        submission = await self._mirror.submission(found)
        row = tables.task_row(found, tasks, range(task, task + 1), time.time())
        return views.TaskDetail(
            **dict(tables.flagged(row, Progress(found, time.time()))),
            job=found.id,
            name=found.spec.name,
            item=one_line(submission.items[task]) if submission and submission.items else None,
            needs=found.needs or found.spec.needs,
            events=tasks.events,
            attempts=tasks.attempts,
            facts=self._driver.facts(found, task),
        )

    async def why(self, job: str, task: int | None) -> views.Why:
        if task is None:
            found = await self._explained(job)
            why = wording.with_flags(wording.job_why(found), Progress(found, time.time()).flags)
            return why.model_copy(update={"text": found.addressed(why.text)})
        found = await self._finder.detailed(job)
        why = wording.task_why(found, self._finder.task(found, task))
        vitals = Progress(found, time.time()).vitals.get(task)
        text = (vitals and vitals.why) or found.addressed(why.text, [range(task, task + 1)])
        return why.model_copy(update={"text": text})

    async def usage(self, job: str, task: int | None) -> views.Usage:
        """Return zeros. No task is measured from afar, as `info.measures_usage` declares."""
        await self._finder.job(job)
        return views.Usage(cpu_seconds=0, memory_mib=0, tasks=0)

    async def usage_history(self, job: str, task: int | None, attempt: int | None) -> UsageHistory:
        """Return no points, for the same reason."""
        await self._finder.job(job)
        return UsageHistory(points=[], attempt=attempt)

    async def timeline(self, job: str, query: TimelineQuery) -> Timeline:
        progress = Progress(await self._finder.detailed(job), time.time())
        return await asyncio.to_thread(progress.timeline, query)

    async def quotas(self) -> list[views.Quota]:
        await self._poller.ensure_loaded()
        return self._mirror.quotas

    # Changing

    async def dry_run(self, submission: Submission) -> views.DryRun:
        return await self._intake.dry_run(submission)

    async def submit(self, submission: Submission) -> views.Submitted:
        return await self._intake.submit(submission)

    async def act(
        self, request: queries.ActionRequest, request_id: str | None = None
    ) -> list[views.ActionResult]:
        results = await self._actions.act(request, request_id)
        if request.change and request.change.stated.keys() & LOG_FIELDS and not request.preview:
            for result in results:
                if result.applied and (job := self._mirror.by_id(result.job or "")):
                    self._results.forget()
                    await self._finder.read_logs_anew(job)
        return results

    async def reproduce(self, job: str, task: int) -> views.Reproduction:
        found = await self._finder.detailed(job)
        self._finder.task(found, task)
        submission = await self._mirror.submission(found)
        if not submission:
            raise BadInput(f"job {found.id} was not submitted from here, so its environment is not known")
        return await asyncio.to_thread(
            write_reproduction,
            submission.spec,
            submission.task_params,
            task,
            environment=self._driver.task_environment(found, task, submission),
            umask=submission.umask,
            scripts=self._home.path / "reproduce",
        )

    async def set_paused(self, request: queries.PauseRequest) -> views.ActionResult:
        action = Action.PAUSE if request.paused else Action.RESUME
        if action not in self.info.actions:
            raise BatchError(self._actions.cannot(action))
        raise BatchError(
            f"{self.info.name} cannot {action} --all, as it starts new jobs without asking us; name the jobs"
        )

    async def prune(self, request: queries.PruneRequest | None) -> views.Pruned:
        return await pruning.prune(self._mirror, self._driver, self._settings.retention, request)

    async def set_limit(self, request: queries.LimitRequest) -> views.Quota:
        raise BatchError(f"the limits of {self.info.name} are set by whoever runs it, and not from here")

    # Results

    async def _outputs(self, job: str, task: int | None = None) -> outputs.RemoteOutputs:
        found = await self._finder.detailed(job)
        if task is not None:
            self._finder.task(found, task)
        return outputs.RemoteOutputs(found, self._driver, self._fetcher)

    async def results(self, job: str, query: ResultQuery) -> JsonObject:
        return await self._results.page(await self._outputs(job), query)

    async def metric_names(self, job: str) -> list[str]:
        return await self._results.names(await self._outputs(job))

    async def metric_series(self, job: str, task: int, metric: str) -> MetricSeries:
        return await self._results.series(await self._outputs(job, task), task, metric)

    async def grep(self, query: GrepQuery) -> JsonObject:
        await self._poller.ensure_loaded()
        search = Grep(query, self._workers, self._settings)
        return await search.page(
            outputs.scopes(query.job, search.start.job, self._finder, self._driver, self._fetcher)
        )

    # Logs

    async def _log(self, job: str, task: int) -> RemoteTaskLog:
        found = await self._finder.detailed(job)
        self._finder.task(found, task)
        return RemoteTaskLog(self._fetcher, found, task)

    async def log_window(self, job: str, task: int, query: logs.WindowQuery) -> logs.LogWindow:
        return await self._logs.window(await self._log(job, task), query)

    async def log_read(self, job: str, task: int, query: logs.ReadQuery) -> logs.LogChunk:
        return await self._logs.read(await self._log(job, task), query)

    async def log_raw(self, job: str, task: int, query: logs.RawQuery) -> logs.RawChunk:
        return await self._logs.read_raw(await self._log(job, task), query)

    async def log_search(self, job: str, task: int, query: logs.SearchQuery) -> logs.Found:
        return await self._logs.search(await self._log(job, task), query)

    async def log_summary(self, job: str, task: int, query: logs.LogQuery) -> logs.LogSummary:
        return await self._logs.summary(await self._log(job, task), query)

    async def log_growth(self, job: str, task: int, attempt: int) -> AsyncIterator[int]:
        found = self._mirror.by_id(job)
        if not found:
            return
        watcher = self._background.start("watching a job", self._keep_tasks_fresh(job))
        try:
            async for size in self._logs.growth(RemoteTaskLog(self._fetcher, found, task), attempt):
                yield size
        finally:
            watcher.cancel()

    async def _keep_tasks_fresh(self, job: str) -> None:
        """Fetch the job's tasks after every poll, as only they tell when an attempt ends."""
        with suppress(BatchError):
            async with aclosing(self._poller.follow(heartbeat=1)) as changes:
                async for _ in changes:
                    await self._finder.detailed(job)
