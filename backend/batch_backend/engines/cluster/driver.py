"""This module holds the driver that HTCondor and Slurm share."""

import asyncio
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from batch_backend.engines.cluster import logs, script
from batch_backend.engines.cluster.adapter import ClusterAdapter
from batch_backend.engines.cluster.capacity import gauges
from batch_backend.engines.cluster.explain import ClusterExplainer, with_why
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.follow_ups import FollowUps
from batch_backend.engines.cluster.jobs import MirrorSnapshot, script_folder
from batch_backend.engines.cluster.memos import PollMemo, job_memo, task_memo
from batch_backend.engines.cluster.operations import Operator
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.submitter import ClusterSubmitter, new_job
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget, Driver
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, Snapshot, TaskRange
from batch_backend.engines.remote.tables import task_seconds
from batch_backend.engines.remote.wording import is_too_early
from batch_backend.formats.document import Document
from batch_backend.formats.validation import validate
from batch_backend.model import views
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.inputs import attempt_variables
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

_MACHINES_EVERY = 4
"""The machines are read once in this many intervals, while what runs of ours stays the same."""


def cluster_driver(
    kind: type[ClusterAdapter], name: str, settings: Mapping[str, Any], folder: Path
) -> Driver:
    """Return the driver for the engine `name`, whose own folder in the home is `folder`."""
    options = validate(ClusterOptions, Document(f"the settings' [engines.{name}]", dict(settings)))
    root = Path(options.folder) if options.folder else folder / "jobs"
    return ClusterDriver(kind(options, root))


class ClusterDriver(Driver):
    """A `ClusterDriver` operates a cluster of either kind, through the adapter for that kind."""

    confirms = True
    logs_are_cheap = True
    retry_revives_skipped = True
    caveats: Mapping[Action, str] = {
        Action.HOLD: "tasks that wait are held; those that run go on",
        Action.PAUSE: "running tasks keep their slots, which count as your use of the pool",
        Action.DELETE: "it is forgotten here; files that it named itself stay",
    }

    def __init__(self, adapter: ClusterAdapter) -> None:
        self.scope = adapter.tools.environment.get(adapter.config_variable, "")
        self.job_folders = str(adapter.root)
        self.interval = adapter.options.interval
        self.log_interval = min(1.0, self.interval)
        self.timeout = 5 * adapter.options.timeout
        self.stale_after = adapter.options.stale_after
        self.impossible = adapter.impossible
        self._adapter = adapter
        self._submitter = ClusterSubmitter(adapter)
        self._operator = Operator(adapter, self._submitter)
        self._machines_due = float("-inf")
        self._running: dict[str, int | None] = {}
        """By key, how many tasks of each job ran when the machines were last read."""

    async def poll(self, mirror: Mirror) -> Snapshot:
        known = MirrorSnapshot(mirror)
        memo = dict(mirror.memo)
        if unrecorded := known.specs.keys() - {job.request_id for job in known.jobs.values()}:
            await asyncio.to_thread(self._adopt, unrecorded, known)
        jobs = await self._adapter.list_jobs(known, cast(PollMemo, memo))
        unfinished = [job for job in jobs.values() if not job.state.finished]
        await self._refresh_machines(unfinished)
        quotas = gauges(self._adapter.machines, unfinished)

        explainer = ClusterExplainer(jobs, self._adapter.machines, quotas)
        due = [job for job in unfinished if not is_too_early(job.spec, known.time)]
        waiting = [(job, explainer.explain(job)) for job in due if job_memo(job).get("waits")]
        analyses = await self._adapter.analyse([job for job, answer in waiting if answer.has_room])
        for job, answer in waiting:
            jobs[job.key] = with_why(job, analyses.get(job.key, answer.why))
        for job in due:
            if (
                job.why
                and job.why.reason != Reason.HELD
                and (why := self._adapter.why_limited(job, unfinished))
            ):
                jobs[job.key] = with_why(job, why)
        quotas += self._adapter.site_quotas(unfinished)
        return Snapshot(jobs=list(jobs.values()), quotas=quotas, alert=self._adapter.alert, memo=memo)

    def seek(self, job_id: str) -> bool:
        return self._adapter.searches.add_id(job_id)

    def reach_back(self, since: float) -> bool:
        return self._adapter.searches.add_span(since)

    def facts(self, job: RemoteJob, task: int | None) -> dict[str, str]:
        facts = self._adapter.job_facts(job) if task is None else {}
        if task is not None or job.spec.task_count == 1:
            tasks = job.task(task) if task is not None else next(iter(job.tasks), None)
            facts |= self._task_facts(job, tasks) if tasks else {}
        return {label: text for label, text in facts.items() if text}

    def tidied_line(self, job: RemoteJob, tasks: TaskRange, line: str) -> str | None:
        return self._adapter.tidied_line(job, tasks, line)

    def time_limit(self, job: RemoteJob) -> float | None:
        return self._adapter.seconds_allowed(job) if job.spec.native else job.spec.timeout

    def _task_facts(self, job: RemoteJob, tasks: TaskRange) -> dict[str, str]:
        memo = task_memo(tasks)
        paths: Sequence[str] = memo.get("logs", ())
        folder = script_folder(self._adapter.root, job.request_id, job.spec)
        if folder and tasks.attempts:
            paths = [
                folder.task_file(tasks.first, f"{tasks.attempts[-1].index}.{end}") for end in ("out", "err")
            ]
        facts = {
            "Node": memo.get("host", ""),
            "Steps": "\n".join(memo.get("steps", ())),
            "Log files": "\n".join(map(one_line, dict.fromkeys(filter(None, paths)))),
        }
        limit = None
        if folder and job.spec.timeout:
            limit = None if job.spec.grow else job.spec.timeout
        elif not folder or (len(tasks.attempts) == 1 and not job.spec.pack):  # it began with its allocation
            limit = self._adapter.seconds_allowed(job)
        if (
            limit
            and tasks.state == State.RUNNING
            and (seconds := task_seconds(tasks, time.time())) is not None
        ):
            facts["Time left"] = format_duration(round(max(0, limit - seconds)))
        return facts

    async def follow_up(self, mirror: Mirror) -> None:
        await FollowUps(self._adapter, self._operator, mirror).run()

    async def _refresh_machines(self, jobs: Sequence[RemoteJob]) -> None:
        running = {job.key: job.counts.get(State.RUNNING) for job in jobs if job.state == State.RUNNING}
        if running != self._running:
            # A change shows in the cluster's own figures a little later, so the next poll reads them too.
            self._running = running
            self._machines_due = time.monotonic()
        elif time.monotonic() >= self._machines_due:
            self._machines_due = time.monotonic() + _MACHINES_EVERY * self.interval
        else:
            return
        with suppress(Unreachable):  # the jobs are fresh all the same
            self._adapter.machines = await self._adapter.read_machines()

    def _adopt(self, request_ids: set[str], known: MirrorSnapshot) -> None:
        """Add to `known` the jobs of these requests, which were sent but never recorded.

        The daemon died, or the answer came too late. A receipt tells of such a job, even if the cluster
        has forgotten it.
        """
        for request_id in request_ids:
            folder = JobFolder(self._adapter.root, request_id)
            if job_id := self._adapter.submit_id_in(folder.read("receipt-0")):
                created = os.path.getmtime(folder.path / "receipt-0")
                job = new_job(request_id, known.specs[request_id], job_id, created=created, hold=False)
                known.jobs[job.key] = known.by_id[job.id] = job

    def adapted(self, submission: Submission) -> Submission:
        spec = submission.spec
        most = self._adapter.most_allocations()
        if spec.native or spec.pack or not most or spec.task_count <= most:
            return submission
        pack = math.ceil(spec.task_count / most)
        note = (
            f"{self._adapter.title} takes arrays of at most {most:,}, so each allocation runs "
            f"{pack:,} tasks, one after another. --pack sets that number."
        )
        changes = {"spec": spec.model_copy(update={"pack": pack}), "notes": [*submission.notes, note]}
        return submission.model_copy(update=changes)

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        return await self._submitter.dry_run(submission, mirror)

    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        return await self._submitter.submit(submission, mirror), []

    async def act(self, action: Action, targets: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        return await self._operator.act(action, targets, mirror)

    async def caveat(self, action: Action, target: ActionTarget, mirror: Mirror) -> str:
        if action == Action.RETRY:
            return await self._operator.retry_caveat(target, mirror)
        return await super().caveat(action, target, mirror)

    def check_edit(self, action: Action, job: RemoteJob, edit: Edit, mirror: Mirror) -> None:
        if problem := next(self._operator.editor.problems(action, job, edit, mirror), None):
            raise BatchError(problem)

    def task_environment(self, job: RemoteJob, task: int, submission: Submission) -> dict[str, str]:
        tasks = job.task(task)
        attempt = max(0, len(tasks.attempts) - 1) if tasks else 0
        own = submission.task_variables[task] if submission.task_variables else {}
        uid = script.uid(submission.request_id)
        return script.shared_variables(submission) | own | attempt_variables(uid, task, attempt, 0)

    def confirm(
        self, action: Action, target: ActionTarget, outcome: ActionOutcome, job: RemoteJob
    ) -> ActionOutcome:
        return self._operator.confirm(action, target, outcome, job)

    async def discard(self, jobs: Sequence[RemoteJob]) -> None:
        for job in jobs:
            if job.request_id is not None or "rerun" in job_memo(job):
                await asyncio.to_thread(JobFolder(self._adapter.root, job.request_id or job.key).remove)

    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        tasks = job.task(task)
        if not tasks:
            return False
        if folder := script_folder(self._adapter.root, job.request_id, job.spec):
            return await asyncio.to_thread(logs.copy_scripted, folder, task, tasks, copy, job.spec.pack or 1)
        memo = task_memo(tasks)
        if memo.get("remote") and not tasks.state.finished:
            await self._adapter.copy_from_worker(task, tasks, copy)
            return False
        paths: Sequence[str] = memo.get("logs", ()) if tasks.attempts else ()
        if not paths and tasks.state == State.UNKNOWN:
            paths = self._adapter.expected_logs(job, task)
        if not paths:
            return False
        advice = job.addressed(self._adapter.missing_log_advice)
        return await asyncio.to_thread(logs.copy_native, task, tasks, paths, copy, advice)
