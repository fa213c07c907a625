"""The driver of a cluster of either kind."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend.engines.cluster import logs
from batch_backend.engines.cluster.adapter import ClusterAdapter
from batch_backend.engines.cluster.capacity import gauges
from batch_backend.engines.cluster.explain import ClusterExplainer, explained
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import MirrorSnapshot, is_scripted
from batch_backend.engines.cluster.operations import Operator
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.submitter import ClusterSubmitter, new_job
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget, Driver
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, Snapshot
from batch_backend.formats.document import Document
from batch_backend.formats.validation import validate
from batch_backend.model import views
from batch_backend.model.errors import Unreachable
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action, State

_MACHINES_EVERY = 4
"""In intervals, while what runs of ours stays the same."""


def cluster_driver(kind: type[ClusterAdapter], name: str, given: Mapping[str, Any], folder: Path) -> Driver:
    options = validate(ClusterOptions, Document(f"the settings' [engines.{name}]", dict(given)))
    return ClusterDriver(kind(options, Path(options.folder) if options.folder else folder / "jobs"))


class ClusterDriver(Driver):
    confirms = logs_at_hand = True
    caveats: Mapping[Action, str] = {
        Action.HOLD: "tasks that wait are held; those that run go on",
        Action.DELETE: "it is forgotten here; files that it named itself stay",
    }

    def __init__(self, site: ClusterAdapter) -> None:
        self._site, self._submitter = site, ClusterSubmitter(site)
        self._operator = Operator(site, self._submitter)
        self.scope = site.tools.environment.get(site.configuration, "")
        self.interval, self.timeout = site.options.interval, 5 * site.options.timeout
        self.log_interval = min(1.0, self.interval)
        self._machines_read, self._running = float("-inf"), list[object]()
        self._first_survey = True

    async def poll(self, mirror: Mirror) -> Snapshot:
        site, known, memo = self._site, MirrorSnapshot(mirror), dict(mirror.memo)
        if self._first_survey:
            await asyncio.to_thread(self._adopt, known)
        jobs = await site.list_jobs(known, memo)
        self._first_survey = False
        unfinished = [job for job in jobs.values() if not job.state.finished]
        running: list[object] = [
            (it.key, it.counts.get(State.RUNNING)) for it in unfinished if it.state == State.RUNNING
        ]
        # A change shows in the cluster's own figures a little later, so they are read twice.
        settling = running != self._running
        if settling or time.monotonic() - self._machines_read >= _MACHINES_EVERY * self.interval:
            self._running = running
            self._machines_read = time.monotonic() - settling * _MACHINES_EVERY * self.interval
            with suppress(Unreachable):  # the jobs are fresh all the same
                site.machines = await site.read_machines()
        quotas = gauges(site.machines, unfinished)
        explainer = ClusterExplainer(jobs, site.machines, quotas)
        answers = [(job, *explainer.why(job)) for job in unfinished if job.memo.get("waits")]
        analyses = await site.analyse([job for job, _, has_room in answers if has_room])
        for job, why, has_room in answers:
            jobs[job.key] = explained(job, analyses.get(job.key, why) if has_room else why)
        return Snapshot(jobs=list(jobs.values()), quotas=quotas, memo=memo)

    def _adopt(self, known: MirrorSnapshot) -> None:
        """Jobs that a daemon submitted and did not live to record, even if the cluster has forgotten them."""
        for request_id in known.specs.keys() - {job.request_id for job in known.jobs.values()}:
            folder = JobFolder(self._site.root, request_id)
            if job_id := self._site.id_in(folder.read("receipt-0")):
                created = os.path.getmtime(folder.path / "receipt-0")
                job = new_job(request_id, known.specs[request_id], job_id, created, hold=False)
                known.jobs[job.key] = known.by_id[job.id] = job

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        return await self._submitter.dry_run(submission, mirror)

    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        return await self._submitter.submit(submission, mirror), []

    async def act(self, action: Action, aims: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        return await self._operator.act(action, aims, mirror)

    def confirm(
        self, action: Action, aim: ActionTarget, done: ActionOutcome, job: RemoteJob
    ) -> ActionOutcome:
        return self._operator.confirm(action, aim, done, job)

    async def discard(self, jobs: Sequence[RemoteJob]) -> None:
        for job in jobs:
            if job.request_id is not None:
                await asyncio.to_thread(JobFolder(self._site.root, job.request_id).remove)

    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        if not (tasks := job.task(task)):
            return False
        if job.request_id is not None and is_scripted(job.spec):
            folder = JobFolder(self._site.root, job.request_id)
            return await asyncio.to_thread(logs.copy_ours, folder, task, tasks, copy)
        if tasks.memo.get("remote") and not tasks.state.finished:
            await self._site.peek(task, tasks, copy)
            return False
        paths = tasks.memo.get("logs") if tasks.attempts else None
        if not paths and tasks.state == State.UNKNOWN:
            paths = self._site.expected_logs(job, task)
        return bool(paths) and await asyncio.to_thread(logs.copy_theirs, task, tasks, paths or (), copy)
