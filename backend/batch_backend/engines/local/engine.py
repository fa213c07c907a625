"""This module puts the parts of the local engine together behind the `Engine` interface."""

import asyncio
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from batch_backend.engines.common.background import Background
from batch_backend.engines.common.grep import Grep
from batch_backend.engines.common.log_server import LogServer
from batch_backend.engines.common.log_worker import LogWorkers
from batch_backend.engines.common.results import ResultServer
from batch_backend.engines.common.retention import prune_regularly
from batch_backend.engines.common.targets import target_view
from batch_backend.engines.local import systemd
from batch_backend.engines.local.actions import LocalActions
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.hooks import FinishHook
from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.htcondor.node_loader import NodeLoader
from batch_backend.engines.local.intake import Intake
from batch_backend.engines.local.launch.supervisor import Supervisor
from batch_backend.engines.local.settings_watch import SettingsWatch
from batch_backend.engines.local.views import outputs, quotas, reproduction, usage
from batch_backend.engines.local.views.graph import job_graph
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.engines.local.views.logs import LocalTaskLog
from batch_backend.engines.local.views.tasks import TaskViews
from batch_backend.engines.local.views.timeline import job_timeline
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.home import Home
from batch_backend.model import logs, queries, views
from batch_backend.model.errors import BadInput
from batch_backend.model.plain import JsonObject
from batch_backend.model.quotas import quota_name
from batch_backend.model.results import GrepQuery, MetricSeries, ResultQuery
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action
from batch_backend.model.text import one_line
from batch_backend.model.usage import Timeline, TimelineQuery, UsageHistory
from batch_backend.runner.features import FEATURES
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import LimitChanged
from batch_backend.store.database import CannotWrite

_RUNNER_TIMEOUT = 2.0
"""Starting and stopping wait this long for the runner to attach or to exit."""


class LocalEngine:
    """The `LocalEngine` runs jobs on this machine. See `Engine` for what its methods promise."""

    background: Background
    """This is the daemon's task group, from `start` on."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.info = views.EngineInfo(
            name="local",
            host=socket.gethostname(),
            actions=list(Action),
            measures_usage=True,
            kill_grace=settings.kill_grace,
            job_folders=str(home.job_folders),
        )
        self.context = Context(home, settings)
        self._dispatcher = Dispatcher(self.context)
        self.supervisor = Supervisor(self._dispatcher)
        self.housekeeper = Housekeeper(self._dispatcher)
        self._actions = LocalActions(self._dispatcher, self.housekeeper)
        self.intake = Intake(self._dispatcher)
        self._jobs = JobViews(self.context)
        self._tasks = TaskViews(self.context)
        self._logs = LogServer(settings, self._dispatcher.feed)
        self._settings_watch = SettingsWatch(home, settings)
        self.on_new_settings: Callable[[Settings], None] = lambda _: None
        """This is told of settings that have been read again, for the other engines."""
        self._workers = LogWorkers()
        self._results = ResultServer(self._workers)
        self.warning = systemd.logout_warning()
        """This says that tasks would not outlive a logout. The first submission gets it as a note."""
        self._warned = False

    # Life cycle

    async def start(self, background: Background) -> None:
        """Start the background tasks, and let the supervisor spawn a runner if there is none."""
        self.background = background
        with suppress(CannotWrite):  # the last daemon may have died while it stored a large job
            self.housekeeper.discard(self.context.store.submissions.staged())
        background.start("the supervisor", self.supervisor.run())
        background.start("the heartbeat", self.supervisor.heartbeat.run())
        background.start("the node loader", NodeLoader(self._dispatcher).run())
        background.start("the housekeeper", self.housekeeper.run())
        background.start("the local retention", prune_regularly(self.housekeeper.prune))
        background.start("the finish hook", FinishHook(self._dispatcher).run())
        await asyncio.sleep(0)

    async def wait_for_runner(self) -> None:
        """Wait until the runner is attached, but briefly, as clearing up after the last one can take long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.supervisor.attached.wait(), _RUNNER_TIMEOUT)

    def refresh_settings(self) -> None:
        """Put the settings file in force if it has changed. If it is wrong, the old settings stay."""
        if not self._settings_watch.check():
            return
        settings = self._settings_watch.settings
        self.info.kill_grace = settings.kill_grace
        self._logs = LogServer(settings, self._dispatcher.feed)
        self._dispatcher.configure(settings)
        self.on_new_settings(settings)

    def settings_error(self) -> str | None:
        """Return what is wrong with the settings file now, if anything."""
        self.refresh_settings()
        return self._settings_watch.error

    def runner_problem(self) -> str | None:
        return LocalExplainer(self.context).runner_problem()

    @property
    def is_runner_outdated(self) -> bool:
        return not self.context.runner_features >= FEATURES

    def cancel_everything(self) -> None:
        self._actions.cancel_everything()

    async def drain(self) -> None:
        """Cancel every job, and return when no task is left. A runner that does not answer is killed."""
        self.supervisor.heartbeat.ends_a_silent_runner = True
        async for _ in self._dispatcher.feed.follow():
            if not self.context.state.jobs:
                return
            self.cancel_everything()

    def close_streams(self) -> None:
        """End the event streams and log streams of all clients."""
        self._dispatcher.feed.close()

    async def stop(self) -> None:
        """Close the database. The background tasks must have ended."""
        idle = not self.context.state.attempts
        self._dispatcher.close()
        await self._workers.close()
        if idle:  # the runner leaves as soon as it has neither a daemon nor a task
            with suppress(TimeoutError):
                await asyncio.wait_for(self.supervisor.reap_child(), _RUNNER_TIMEOUT)

    # Reading

    async def overview(self) -> views.Overview:
        self.refresh_settings()
        halt = self.context.state.machine.halt
        return views.Overview(
            engine=self.info,
            counts=self.context.store.catalog.totals(),
            quotas=quotas.quotas(self.context),
            alert=self.runner_problem()
            or (LocalExplainer(self.context).explain_halt(halt) if halt else None),
            paused=self.context.state.paused,
            flags=sum(usage.flagged_jobs(self.context).values(), Counter()),
            settings_error=self._settings_watch.error,
        )

    def changes(self, heartbeat: float) -> AsyncIterator[views.Change]:
        return self._dispatcher.feed.follow(heartbeat)

    async def resolve(self, ref: str) -> views.Target:
        job, ranges = self.context.target(ref)
        return target_view(str(job.id), job.spec, ranges)

    async def jobs(self, query: queries.JobQuery) -> views.Page[views.JobRow]:
        return self._jobs.page(query)

    async def job(self, job: str) -> views.JobRow:
        return self._jobs.row(self._job(job))

    async def describe_job(self, job: str) -> views.JobDetail:
        return self._jobs.detail(self._job(job))

    async def tasks(self, job: str, query: queries.TaskQuery) -> views.Page[views.TaskRow]:
        return self._tasks.page(self._job(job), query, self._dispatcher.feed.revision)

    async def describe_task(self, job: str, task: int) -> views.TaskDetail:
        return self._tasks.detail(self._job(job, task), task)

    async def graph(self, job: str) -> views.Graph:
        return job_graph(self.context, self._job(job))

    async def why(self, job: str, task: int | None) -> views.Why:
        found = self._job(job, task)
        return self._jobs.why(found) if task is None else self._jobs.why_task(found, task)

    async def usage(self, job: str, task: int | None) -> views.Usage:
        return usage.present_use(self.context, self._job(job, task), task)

    async def usage_history(self, job: str, task: int | None, attempt: int | None) -> UsageHistory:
        return usage.history(self.context, self._job(job, task), task, attempt)

    async def timeline(self, job: str, query: TimelineQuery) -> Timeline:
        return job_timeline(self.context, self._job(job), query)

    async def quotas(self) -> list[views.Quota]:
        return quotas.quotas(self.context)

    def _job(self, job: str, task: int | None = None) -> Job:
        found = self.context.job(job)
        if task is not None:
            self.context.check_task(found, task)
        return found

    # Changing

    async def submit(self, submission: Submission) -> views.Submitted:
        self.refresh_settings()
        submitted = await self.intake.submit_in_turns(await self.intake.look(submission))
        if error := self._settings_watch.error:
            submitted.notes.append(f"The old settings stay in force: {error}")
        if self.warning and not self._warned:
            submitted.notes.append(self.warning)
            self._warned = True
        return submitted

    async def dry_run(self, submission: Submission) -> views.DryRun:
        self.refresh_settings()
        return self.intake.dry_run(await self.intake.look(submission, make_folders=False))

    async def act(
        self, request: queries.ActionRequest, request_id: str | None = None
    ) -> list[views.ActionResult]:
        self.refresh_settings()
        return await self._actions.act(request, request_id)

    async def reproduce(self, job: str, task: int) -> views.Reproduction:
        return reproduction.reproduce(self.context, self._job(job, task), task)

    async def set_paused(self, request: queries.PauseRequest) -> views.ActionResult:
        return self._actions.set_paused(request.paused)

    async def prune(self, request: queries.PruneRequest) -> views.Pruned:
        self.refresh_settings()
        return await self.housekeeper.prune(request)

    async def set_limit(self, request: queries.LimitRequest) -> views.Quota:
        try:
            name = quota_name(request.name)
        except ValueError as error:
            raise BadInput(one_line(str(error))) from None
        limit = self._dispatcher.probe.default_limits.get(name) if request.limit is None else request.limit
        self._dispatcher.decide(
            [LimitChanged(name, limit)], lambda _: self.context.store.state.set_limit(name, request.limit)
        )
        return quotas.quota(self.context, name, stated=request.limit is not None)

    # Results

    async def results(self, job: str, query: ResultQuery) -> JsonObject:
        return await self._results.page(outputs.LocalOutputs(self.context, self._job(job)), query)

    async def metric_names(self, job: str) -> list[str]:
        return await self._results.names(outputs.LocalOutputs(self.context, self._job(job)))

    async def metric_series(self, job: str, task: int, metric: str) -> MetricSeries:
        return await self._results.series(
            outputs.LocalOutputs(self.context, self._job(job, task)), task, metric
        )

    async def grep(self, query: GrepQuery) -> JsonObject:
        search = Grep(query, self._workers, self.context.settings)
        return await search.page(outputs.scopes(self.context, query.job, search.start.job))

    # Logs

    def _log(self, job: str, task: int) -> LocalTaskLog:
        """Return a task's log. A DAG's task stands for a node, and has the log of that node's first task."""
        found = self._job(job, task)
        if graph.is_dag(found):
            return LocalTaskLog(self.context, self._job(str(graph.node_id(found, task))), 0)
        return LocalTaskLog(self.context, found, task)

    async def log_window(self, job: str, task: int, query: logs.WindowQuery) -> logs.LogWindow:
        return await self._logs.window(self._log(job, task), query)

    async def log_read(self, job: str, task: int, query: logs.ReadQuery) -> logs.LogChunk:
        return await self._logs.read(self._log(job, task), query)

    async def log_raw(self, job: str, task: int, query: logs.RawQuery) -> logs.RawChunk:
        return await self._logs.read_raw(self._log(job, task), query)

    async def log_search(self, job: str, task: int, query: logs.SearchQuery) -> logs.Found:
        return await self._logs.search(self._log(job, task), query)

    async def log_summary(self, job: str, task: int, query: logs.LogQuery) -> logs.LogSummary:
        return await self._logs.summary(self._log(job, task), query)

    def log_growth(self, job: str, task: int, attempt: int) -> AsyncIterator[int]:
        return self._logs.growth(self._log(job, task), attempt)
