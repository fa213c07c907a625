"""This module runs a real `RemoteEngine` in the test's own process, over a driver that the test steers."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from batch_backend.engines.common.background import Background
from batch_backend.engines.remote.driver import ActionOutcome, Driver
from batch_backend.engines.remote.engine import RemoteEngine
from batch_backend.engines.remote.records import RemoteJob, Snapshot, TaskRange
from batch_backend.home import Home
from batch_backend.model import views
from batch_backend.model.settings import Settings
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.states import Action, State, Verdict
from tests.sandbox import TIMEOUT


def spec(name="job", **fields):
    return JobSpec(name=name, folder="/", runnables=[Runnable(shell="true")], **fields)


def remote_job(job_id, state=State.QUEUED, *, age=timedelta(0), after=(), **fields):
    """Return a job that was created `age` ago, with one task unless `tasks` are given."""
    created = datetime.now(UTC) - age
    tasks = fields.pop("tasks", [TaskRange(first=0, state=state.for_task)])
    return RemoteJob(
        key=job_id,
        id=job_id,
        spec=spec(after=list(after), task_count=sum(part.count for part in tasks)),
        state=state,
        create_time=created,
        end_time=created if state.finished else None,
        tasks=tasks,
        **fields,
    )


class FakeDriver(Driver):
    """A `FakeDriver` lists the jobs in `jobs`, and records the actions that it is asked for."""

    interval = 0

    def __init__(self, *jobs):
        self.jobs = list(jobs)
        self.actions = []
        self.discarded = []
        self.outcome = ActionOutcome(True, "done")
        self.submit_error = None

    async def poll(self, mirror):
        return Snapshot(jobs=self.jobs)

    async def dry_run(self, submission, mirror):
        return views.DryRun(verdict=Verdict.STARTS_NOW, task_count=1, needs={}, problems=[], notes=[])

    async def submit(self, submission, mirror):
        if self.submit_error:
            raise self.submit_error
        self.jobs.append(remote_job(str(len(self.jobs) + 1), request_id=submission.request_id))
        return self.jobs[-1], []

    async def act(self, action, targets, mirror):
        self.actions += [(action, target.job.id) for target in targets]
        return [self.outcome] * len(targets)

    async def discard(self, jobs):
        self.discarded += [job.id for job in jobs]

    async def fetch_log(self, job, task, copy):
        return False


@asynccontextmanager
async def running(driver, folder, **settings):
    """Give an engine whose mirror is in `folder`. Entering again is like starting a new daemon."""
    info = views.EngineInfo(name="fake", kind="fake", host="here", actions=list(Action), kill_grace=0)
    background = Background()
    engine = RemoteEngine(info, driver, Home(folder), folder, Settings(**settings), background)
    try:
        async with background:
            await engine.start()
            yield engine
    finally:
        await engine.stop()


async def eventually(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.01)
