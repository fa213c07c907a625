"""Listing, submitting to and acting on the Batch API."""

import asyncio
import re
import time
import uuid
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from batch_backend.engines.common.wording import join_names
from batch_backend.engines.google import events, jobs, machines, quotas, scripts, translate
from batch_backend.engines.google.logs import TOGETHER_UP_TO, CloudLogs
from batch_backend.engines.google.options import GoogleOptions
from batch_backend.engines.google.rest import ApiRefused, Rest
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget, Driver
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, Snapshot
from batch_backend.formats.document import Document
from batch_backend.formats.google.reader import KEPT_NOTE
from batch_backend.formats.google.wire import Json
from batch_backend.formats.validation import validate
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action, Reason, State, Verdict
from batch_backend.model.units import plural

_WHOLE_LIST_EVERY = 30
_QUOTAS_EVERY = 3
"""Both in intervals."""
_CALLS_AT_ONCE = 8
_RETRIED = (State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN)


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return GoogleDriver(validate(GoogleOptions, Document(f"the settings' [engines.{name}]", dict(options))))


def _job_id(name: str, request: uuid.UUID) -> str:
    """Google never lets two jobs share a name. The same request always gives the same one."""
    stem = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    return f"{(stem if stem[:1].isalpha() else f'job-{stem}')[:54].rstrip('-')}-{request.hex[:8]}"


class GoogleDriver(Driver):
    timeout = 300.0
    failures_read = 5
    whole_jobs_only = frozenset({Action.CANCEL})
    caveats: Mapping[Action, str] = {
        Action.CANCEL: "Google stops its tasks and removes its VMs",
        Action.RETRY: "Google cannot rerun a task in place, so this makes a new job of those tasks",
        Action.DELETE: "it is deleted from Google too; its entries in Cloud Logging stay",
    }

    def __init__(self, options: GoogleOptions) -> None:
        self._options, self._rest = options, Rest(options)
        self._parent = f"projects/{options.project}/locations/{options.location}"
        self._logs = CloudLogs(self._rest, options)
        self.scope, self.interval, self.log_interval = self._parent, options.interval, options.interval / 3
        self._levels: dict[str, quotas.Level] = {}
        self._alert: str | None = None
        self._levels_read = self._listed_whole = float("-inf")
        self._reading_levels: asyncio.Task[None] | None = None
        self._tasks_listed: dict[str, tuple[float, float]] = {}
        """By key: when a listing of its tasks last began and ended."""

    async def close(self) -> None:
        if self._reading_levels:
            self._reading_levels.cancel()
        await self._rest.close()

    def _path(self, job: RemoteJob) -> str:
        return f"v1/{self._parent}/jobs/{job.memo['name']}"

    # Reading

    async def poll(self, mirror: Mirror) -> Snapshot:
        if time.monotonic() - self._levels_read >= _QUOTAS_EVERY * self.interval:
            self._levels_read, self._reading_levels = float("inf"), asyncio.create_task(self._read_levels())
        known = dict(mirror.jobs)
        raws, whole = await self._list(known)
        raws = [
            it for it in reversed(raws) if it["uid"] in known or jobs.state_name(it) != "DELETION_IN_PROGRESS"
        ]
        ids = [mirror.number(raw["uid"]) for raw in raws]
        found = await asyncio.to_thread(_records, raws, ids, known)
        if not whole:
            found = {key: job for key, job in known.items() if job.state.finished and not job.gone} | found
        if self._reading_levels:  # Compute Engine's trouble must not make the jobs stale
            await asyncio.wait([self._reading_levels], timeout=2)
        unfinished = [job for job in found.values() if not job.state.finished]
        gauges = quotas.gauges(unfinished, self._levels)
        for job in unfinished:
            if job.why and job.why.shortfalls:
                job.why = events.quota_why(job.why.shortfalls, gauges)
            elif job.state == State.QUEUED:
                job.why = _awaiting(job, mirror, found) or job.why
        return Snapshot(jobs=list(found.values()), quotas=list(gauges.values()), alert=self._alert)

    async def _list(self, known: Mapping[str, RemoteJob]) -> tuple[list[Json], bool]:
        """Newest first. Finished jobs do not change, so it mostly stops once only those are left."""
        thorough = time.monotonic() - self._listed_whole >= _WHOLE_LIST_EVERY * self.interval
        unseen = {key for key, job in known.items() if not job.state.finished}
        raws: list[Json] = []
        async for page in self._rest.pages(
            f"v1/{self._parent}/jobs", "jobs", {"orderBy": "create_time desc"}
        ):
            raws += page
            unseen -= {raw["uid"] for raw in page}
            thorough = thorough or any(a["createTime"][:19] < b["createTime"][:19] for a, b in pairwise(page))
            if len(page) > 50 and page[-1]["uid"] in known and not (unseen or thorough):
                return raws, False
        self._listed_whole = time.monotonic()
        return raws, True

    async def _read_levels(self) -> None:
        path = f"compute/v1/projects/{self._options.project}/regions/{self._options.location}"
        levels, trouble = {}, None
        try:
            listed = (await self._rest.call("GET", path, service="compute")).get("quotas", ())
            levels = {
                it["metric"]: quotas.Level(float(it["limit"]), float(it.get("usage", 0))) for it in listed
            }
        except Unreachable as error:
            absent = isinstance(error, ApiRefused) and error.code == 404 and self._options.endpoint
            trouble = None if absent else str(error)  # `serve` has no Compute Engine
        except (KeyError, TypeError, ValueError):
            trouble = f"GET {path}: the answer cannot be read"
        self._alert = trouble and f"The region's quotas are not shown. {trouble}"
        self._levels, self._levels_read, self._reading_levels = levels, time.monotonic(), None

    async def inspect(self, job: RemoteJob) -> RemoteJob:
        began, ended = self._tasks_listed.get(job.key, (0, 0))
        if job.tasks and job.state.finished and job.memo["listed"] == job.memo["digest"]:
            return job
        if (
            job.tasks
            and not job.state.finished
            and ended - began > 1
            and time.time() - ended < 5 * (ended - began)
        ):
            return job  # a job of very many tasks is listed less often
        began, raws = time.time(), []
        try:
            async for page in self._rest.pages(f"{self._path(job)}/taskGroups/group0/tasks", "tasks"):
                raws += page
        except ApiRefused as error:
            if error.code != 404:
                raise
        changes: Json = {"tasks": await asyncio.to_thread(jobs.task_records, raws, job)}
        self._tasks_listed[job.key] = began, time.time()
        if job.state.finished:
            changes |= {"memo": job.memo | {"listed": job.memo["digest"]}, "stated_counts": None}
        return job.model_copy(update=changes)

    def logs_together(self, job: RemoteJob) -> bool:
        return job.spec.task_count <= TOGETHER_UP_TO

    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        may_retry = job.spec.retries and not job.state.finished and job.key in self._tasks_listed
        return await self._logs.fetch(job, task, copy, self._tasks_listed[job.key][0] if may_retry else None)

    # Submitting

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        spec, problems = submission.spec, list(dict.fromkeys(translate.problems(submission)))
        needs = quotas.needs(spec, machines.machine_type(spec), self._levels)
        short = [
            views.Shortfall(quota=name, limit=level.limit, usage=level.usage, wanted=wanted, holders=[])
            for name, wanted in needs.items()
            if (level := self._levels.get(name)) and 0 <= level.limit < level.usage + wanted
        ]
        why = events.quota_why(short, {it.name: it for it in mirror.quotas}) if short else None
        if why and why.reason == Reason.NEVER_FITS and not spec.skips_quota:
            problems.append(f"{why.text} (The label goog-batch-skip-quota-check sends it anyway.)")
        parents = [job for it in spec.after if (job := mirror.by_id(it.job))]
        problems += [f"after: Google no longer has job {job.id}" for job in parents if job.gone]
        why = _waits_for([job for job in parents if not job.state.finished]) or why
        return views.DryRun(
            verdict=Verdict.WOULD_WAIT if why else Verdict.STARTS_NOW,
            task_count=spec.task_count,
            needs=spec.needs,
            problems=problems,
            notes=[
                *(it for it in submission.notes if not it.startswith(KEPT_NOTE)),
                *translate.notes(submission),
            ],
            why=why,
        )

    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        original = mirror.by_id(submission.copy_of or "")
        if original and not mirror.was_sent(original.request_id or ""):
            submission = await self._with_its_inputs(submission, original)
        parents = {it.job: job.memo["name"] for it in submission.spec.after if (job := mirror.by_id(it.job))}
        body = translate.job_body(submission, parents)
        job = await self._create(body, submission.spec.name, submission.request_id, mirror)
        job.request_id = submission.request_id
        return job, [f"Google knows it as {job.memo['name']}."]

    async def _with_its_inputs(self, submission: Submission, original: RemoteJob) -> Submission:
        """Of a job that was not sent from here, only Google has each task's variables."""
        group = (await self._rest.call("GET", self._path(original)))["taskGroups"][0]
        inputs = [it.get("variables", {}) for it in group.get("taskEnvironments", ())]
        if inputs and len(inputs) != submission.spec.task_count:
            raise BadInput(
                f"it has an input for each of its {len(inputs)} tasks, so a copy must have as many"
            )
        return submission.model_copy(update={"task_variables": inputs or None})

    async def _create(self, body: Json, name: str, request_id: str, mirror: Mirror) -> RemoteJob:
        request = uuid.uuid5(uuid.NAMESPACE_OID, request_id)
        job_id, version = _job_id(name, request), "v1alpha" if "dependencies" in body else "v1"
        if re.fullmatch("[a-z0-9_-]{1,63}", request_id):
            body.setdefault("labels", {})[jobs.REQUEST_LABEL] = request_id
        query = {"jobId": job_id, "requestId": str(request)}
        try:
            raw = await self._rest.call("POST", f"{version}/{self._parent}/jobs", query, body)
        except ApiRefused as error:
            if error.code in (400, 413):
                raise BadInput(f"Google refused the job: {error.reason}") from None
            if error.code != 409:
                raise
            raw = await self._rest.call(
                "GET", f"v1/{self._parent}/jobs/{job_id}"
            )  # an earlier try got through
        return jobs.job_record(raw, mirror.number(raw["uid"]), None)

    # Acting

    async def act(self, action: Action, aims: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        room = asyncio.Semaphore(_CALLS_AT_ONCE)

        async def one(aim: ActionTarget) -> ActionOutcome:
            try:
                async with room:
                    return ActionOutcome(True, await self._act(action, aim, mirror))
            except BatchError as error:
                return ActionOutcome(False, str(error))

        return await asyncio.gather(*map(one, aims))

    async def _act(self, action: Action, aim: ActionTarget, mirror: Mirror) -> str:
        job, once = aim.job, {"requestId": str(uuid.uuid4())}
        if job.gone and action == Action.DELETE:
            return "forgotten here; Google no longer has it"
        if job.gone:
            raise BatchError("Google no longer has it; `resubmit` runs it anew")
        if action == Action.RETRY:
            return await self._retry(aim, mirror)
        if action == Action.CANCEL:
            operation = await self._rest.call("POST", f"{self._path(job)}:cancel", body=once)
        else:
            operation = await self._rest.call("DELETE", self._path(job), once)
        if error := operation.get("error"):
            raise BatchError(f"Google could not {action} it: {error.get('message', error)}")
        return "Google is cancelling it" if action == Action.CANCEL else "deleted, here and from Google"

    async def _retry(self, aim: ActionTarget, mirror: Mirror) -> str:
        job, spec = aim.job, aim.job.spec
        spans = aim.tasks or [tasks.indexes for tasks in job.tasks if tasks.state in _RETRIED]
        indexes = [index for span in spans for index in span]
        whole = spec.gang or spec.hosts_file or len(indexes) == spec.task_count
        if whole and not job.state.finished:
            raise BatchError("its tasks can only run again together; retry it when it has ended")
        body = scripts.only_tasks(await self._rest.call("GET", self._path(job)), None if whole else indexes)
        new = await self._create(body, f"{spec.name[:48]}-retry", uuid.uuid4().hex, mirror)
        await mirror.put(new)
        tasks = plural(new.spec.task_count, "task")
        said = f"Google cannot rerun in place, so {tasks} will run as the new job {new.id} {new.spec.name}"
        return said if whole else f"{said}, where each still sees its old BATCH_TASK_INDEX"


def _records(raws: list[Json], ids: list[str], known: Mapping[str, RemoteJob]) -> dict[str, RemoteJob]:
    found = {}
    for raw, job_id in zip(raws, ids, strict=True):
        old = known.get(raw["uid"])
        same = old and old.state.finished and not old.gone and old.memo["digest"] == jobs.digest(raw)
        found[raw["uid"]] = old if old and same else jobs.job_record(raw, job_id, old)
    return found


def _awaiting(job: RemoteJob, mirror: Mirror, found: Mapping[str, RemoteJob]) -> views.Why | None:
    keys = [parent.key for it in job.spec.after if (parent := mirror.by_id(it.job))]
    return _waits_for([found[key] for key in keys if key in found and not found[key].state.finished])


def _waits_for(parents: list[RemoteJob]) -> views.Why | None:
    text = f"Waits for {join_names([f'{job.id} {job.spec.name}' for job in parents])} to end."
    note = f"after {', '.join(job.id for job in parents)}"
    return views.Why(reason=Reason.DEPENDENCY, text=text, note=note) if parents else None
