"""This module holds the driver that lists, submits to and acts on the Batch API."""

import asyncio
import re
import time
import uuid
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from batch_backend.engines.common.wording import join_names
from batch_backend.engines.google import events, jobs, machines, quotas, scripts, translate
from batch_backend.engines.google.logs import CloudLogs, fetched_together
from batch_backend.engines.google.memos import google_memo
from batch_backend.engines.google.options import GoogleOptions
from batch_backend.engines.google.rest import ApiRefused, Rest
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget, Driver
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import TARGET, RemoteJob, Snapshot
from batch_backend.formats.document import Document
from batch_backend.formats.google.wire import Json
from batch_backend.formats.validation import validate
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.params import TaskParams
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Action, Reason, State, Verdict
from batch_backend.model.units import plural

_WHOLE_LIST_EVERY = 30
"""The list of jobs is read to its end once in this many intervals."""
_QUOTAS_EVERY = 3
"""The quotas are read once in this many intervals."""
_QUOTAS_TIMEOUT = 2
"""Seconds for which a poll waits for them."""
_MAX_CALLS_AT_ONCE = 8
_RETRIED = (State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN)


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return GoogleDriver(validate(GoogleOptions, Document(f"the settings' [engines.{name}]", dict(options))))


def _job_id(name: str, request: uuid.UUID) -> str:
    """Return an id that Google takes. No two jobs may share one, and a request always gives the same."""
    stem = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    if not stem[:1].isalpha():
        stem = f"job-{stem}"
    return f"{stem[:54].rstrip('-')}-{request.hex[:8]}"


class _TaskListing(NamedTuple):
    """A `_TaskListing` says when the listing of a job's tasks began and ended."""

    began: float
    ended: float

    def is_worth_keeping(self) -> bool:
        """Return whether it was slow and is still recent. So a job of very many tasks is listed seldom."""
        took = self.ended - self.began
        return took > 1 and time.time() - self.ended < 5 * took


class GoogleDriver(Driver):
    """A `GoogleDriver` operates the jobs of one project in one region. A job's key is Google's uid."""

    timeout = 300.0
    failures_read = 5
    whole_jobs_only = frozenset({Action.CANCEL})
    caveats: Mapping[Action, str] = {
        Action.CANCEL: "Google stops its tasks and removes its VMs",
        Action.RETRY: "Google cannot rerun a task in place, so this makes a new job of those tasks",
        Action.DELETE: "it is deleted from Google too; its entries in Cloud Logging stay",
    }

    impossible: Mapping[Action, str] = {
        Action.EDIT: "Google Batch fixes a job when it is created; a retry takes new limits",
        Action.PAUSE: "Google Batch can only cancel a job",
        Action.RESUME: "Google Batch can only cancel a job",
    }

    def __init__(self, options: GoogleOptions) -> None:
        self._options = options
        self._rest = Rest(options)
        self._logs = CloudLogs(self._rest, options)
        self._parent = f"projects/{options.project}/locations/{options.location}"
        self.scope = self._parent
        self.interval = options.interval
        self.log_interval = options.interval / 3
        self.stale_after = options.stale_after
        self._whole_list_due = float("-inf")
        self._task_listings: dict[str, _TaskListing] = {}
        """The last one of each job, by key."""
        self._levels: dict[str, quotas.QuotaLevel] = {}
        self._levels_due = float("-inf")
        self._reading_levels: asyncio.Task[None] | None = None
        """This may outlast the poll that began it."""
        self._alert: str | None = None

    async def close(self) -> None:
        await self._rest.close()

    def _path(self, job: RemoteJob) -> str:
        return f"v1/{self._parent}/jobs/{google_memo(job)['name']}"

    # Reading

    async def poll(self, mirror: Mirror) -> Snapshot:
        if not self._reading_levels and time.monotonic() >= self._levels_due:
            self._reading_levels = self.background.start("reading the quotas", self._refresh_levels())
        known = dict(mirror.jobs)
        newest_first, is_whole = await self._list_jobs(known)
        raws = [
            raw
            for raw in reversed(newest_first)
            if raw["uid"] in known or jobs.state_name(raw) != jobs.DELETING
        ]
        ids = [mirror.number(raw["uid"]) for raw in raws]
        found = await asyncio.to_thread(_records, raws, ids, known)
        if not is_whole:
            found = {key: job for key, job in known.items() if job.state.finished and not job.gone} | found
        if self._reading_levels:  # Compute Engine's trouble must not make the jobs stale
            await asyncio.wait([self._reading_levels], timeout=_QUOTAS_TIMEOUT)
        unfinished = [job for job in found.values() if not job.state.finished]
        gauges = quotas.gauges(unfinished, self._levels)
        for job in unfinished:
            if job.why and job.why.shortfalls:
                job.why = events.quota_why(job.why.shortfalls, gauges)
            elif job.state == State.QUEUED:
                parents = [found[parent.key] for parent in _parents(job.spec, mirror) if parent.key in found]
                job.why = _waits_for(parents) or job.why
        return Snapshot(jobs=list(found.values()), quotas=list(gauges.values()), alert=self._alert)

    async def _list_jobs(self, known: Mapping[str, RemoteJob]) -> tuple[list[Json], bool]:
        """Return the jobs, newest first, and whether those are all.

        Finished jobs do not change, so it mostly stops once only those are left.
        """
        read_all = time.monotonic() >= self._whole_list_due
        awaited = {key for key, job in known.items() if not job.state.finished}
        raws: list[Json] = []
        pages = self._rest.pages(f"v1/{self._parent}/jobs", "jobs", {"orderBy": "create_time desc"})
        async for page in pages:
            raws += page
            awaited -= {raw["uid"] for raw in page}
            created = [raw["createTime"][:19] for raw in page]  # to the second
            if any(one < following for one, following in pairwise(created)):  # the order was not kept
                read_all = True
            if len(page) > 50 and page[-1]["uid"] in known and not (awaited or read_all):
                return raws, False
        self._whole_list_due = time.monotonic() + _WHOLE_LIST_EVERY * self.interval
        return raws, True

    async def _refresh_levels(self) -> None:
        """Read the region's quotas from Compute Engine, or set the alert that says why that failed."""
        path = f"compute/v1/projects/{self._options.project}/regions/{self._options.location}"
        levels = {}
        trouble = None
        try:
            region = await self._rest.call("GET", path, service="compute")
            levels = {
                quota["metric"]: quotas.QuotaLevel(float(quota["limit"]), float(quota.get("usage", 0)))
                for quota in region.get("quotas", ())
            }
        except Unreachable as error:
            is_absent = isinstance(error, ApiRefused) and error.code == 404 and self._options.endpoint
            if not is_absent:  # `serve` has no Compute Engine
                trouble = str(error)
        except (KeyError, TypeError, ValueError):
            trouble = f"GET {path}: the answer cannot be read"
        finally:
            self._levels_due = time.monotonic() + _QUOTAS_EVERY * self.interval
            self._reading_levels = None
        self._alert = f"The region's quotas are not shown. {trouble}" if trouble else None
        self._levels = levels

    def _has_fresh_tasks(self, job: RemoteJob) -> bool:
        if not job.tasks:
            return False
        if job.state.finished:
            return google_memo(job)["listed"] == google_memo(job)["digest"]
        return job.key in self._task_listings and self._task_listings[job.key].is_worth_keeping()

    async def inspect(self, job: RemoteJob) -> RemoteJob:
        if self._has_fresh_tasks(job):
            return job
        began = time.time()
        raws = []
        try:
            async for page in self._rest.pages(f"{self._path(job)}/taskGroups/group0/tasks", "tasks"):
                raws += page
        except ApiRefused as error:
            if error.code != 404:
                raise
        tasks = await asyncio.to_thread(jobs.task_records, raws, job)
        self._task_listings[job.key] = _TaskListing(began, ended=time.time())
        job = job.model_copy(update={"tasks": tasks, "memo": dict(job.memo)})
        if job.state.finished:
            job.stated_counts = None
            google_memo(job)["listed"] = google_memo(job)["digest"]
        return job

    async def listed_params(self, job: RemoteJob) -> TaskParams | None:
        if job.gone:
            return None
        raw = await self._rest.call("GET", self._path(job))
        return await asyncio.to_thread(jobs.params_of, raw, job.spec)

    def logs_together(self, job: RemoteJob) -> bool:
        return fetched_together(job)

    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        listing = self._task_listings.get(job.key)
        may_retry = job.spec.retries and not job.state.finished
        known_until = listing.began if listing and may_retry else None
        return await self._logs.fetch(job, task, copy, known_until)

    # Submitting

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        spec = submission.spec
        problems = await asyncio.to_thread(lambda: list(dict.fromkeys(translate.problems(submission))))
        needs = quotas.needs(spec, machines.machine_type(spec), self._levels)
        short = [
            views.Shortfall(quota=name, limit=level.limit, usage=level.usage, wanted=wanted, holders=[])
            for name, wanted in needs.items()
            if (level := self._levels.get(name)) and 0 <= level.limit < level.usage + wanted
        ]
        why = events.quota_why(short, {quota.name: quota for quota in mirror.quotas}) if short else None
        if why and why.reason == Reason.NEVER_FITS and not spec.skips_quota:
            problems.append(f"{why.text} (The label goog-batch-skip-quota-check sends it anyway.)")
        parents = _parents(spec, mirror)
        problems += [f"after: Google no longer has job {job.id}" for job in parents if job.gone]
        why = _waits_for(parents) or why
        return views.DryRun(
            verdict=Verdict.WOULD_WAIT if why else Verdict.STARTS_NOW,
            task_count=spec.task_count,
            needs=spec.needs,
            problems=problems,
            notes=[
                *(note for note in submission.notes if note != submission.kept_note),
                *translate.notes(spec),
            ],
            why=why,
        )

    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        original = mirror.by_id(submission.copy_of or "")
        has_inputs = submission.inputs or submission.task_params
        if original and not has_inputs and not mirror.was_sent(original.request_id or ""):
            submission = await self._with_its_inputs(submission, original)
        parents = {job.id: google_memo(job)["name"] for job in _parents(submission.spec, mirror)}
        body = await asyncio.to_thread(translate.job_body, submission, parents)
        job = await self._create(body, submission.spec.name, submission.request_id, mirror)
        job.request_id = submission.request_id
        return job, [f"Google knows it as {google_memo(job)['name']}."]

    async def _with_its_inputs(self, submission: Submission, original: RemoteJob) -> Submission:
        """Return the submission with the inputs of a job made elsewhere, which only Google has."""
        raw = await self._rest.call("GET", self._path(original))
        inputs = jobs.task_variables(raw)
        if inputs and len(inputs) != submission.spec.task_count:
            raise BadInput(
                f"it has an input for each of its {len(inputs)} tasks, so a copy must have as many"
            )
        return submission.model_copy(update={"task_variables": inputs or None})

    async def _create(self, body: Json, name: str, request_id: str, mirror: Mirror) -> RemoteJob:
        """Create the job, and return its record. Doing so twice with one request id makes one job."""
        request = uuid.uuid5(uuid.NAMESPACE_OID, request_id)
        job_id = _job_id(name, request)
        version = "v1alpha" if "dependencies" in body else "v1"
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
            # An earlier try got through.
            raw = await self._rest.call("GET", f"v1/{self._parent}/jobs/{job_id}")
        return jobs.job_record(raw, mirror.number(raw["uid"]), None)

    # Acting

    async def act(self, action: Action, targets: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        calls = asyncio.Semaphore(_MAX_CALLS_AT_ONCE)

        async def outcome(target: ActionTarget) -> ActionOutcome:
            try:
                async with calls:
                    return ActionOutcome(True, await self._act(action, target, mirror))
            except BatchError as error:
                return ActionOutcome(False, str(error))

        return await asyncio.gather(*map(outcome, targets))

    async def _act(self, action: Action, target: ActionTarget, mirror: Mirror) -> str:
        """Carry out the action on one job, and return the message that says so."""
        job = target.job
        once = {"requestId": str(uuid.uuid4())}
        if job.gone and action == Action.DELETE:
            return "forgotten here; Google no longer has it"
        if job.gone:
            raise BatchError(f"Google no longer has it; `batch-tui resubmit {TARGET}` runs it anew")
        if action == Action.RETRY:
            return await self._retry(target, mirror)
        if action == Action.CANCEL:
            operation = await self._rest.call("POST", f"{self._path(job)}:cancel", body=once)
        else:
            operation = await self._rest.call("DELETE", self._path(job), once)
        if error := operation.get("error"):
            raise BatchError(f"Google could not {action} it: {error.get('message', error)}")
        return "Google is cancelling it" if action == Action.CANCEL else "deleted, here and from Google"

    async def _retry(self, target: ActionTarget, mirror: Mirror) -> str:
        job = target.job
        spec = job.spec
        states = (*_RETRIED, State.SUCCEEDED) if target.force else _RETRIED
        spans = target.tasks or [tasks.indexes for tasks in job.tasks if tasks.state in states]
        indexes = [index for span in spans for index in span]
        whole = spec.gang or spec.hosts_file or len(indexes) == spec.task_count
        if whole and not job.state.finished:
            raise BatchError("its tasks can only run again together; retry it when it has ended")
        body = scripts.retry_body(await self._rest.call("GET", self._path(job)), None if whole else indexes)
        if target.edit:
            translate.change_tasks(body["taskGroups"][0]["taskSpec"], target.edit.values)
        new = await self._create(body, f"{spec.name[:48]}-retry", uuid.uuid4().hex, mirror)
        await mirror.put(new)
        tasks = plural(new.spec.task_count, "task")
        message = f"Google cannot rerun in place, so {tasks} will run as the new job {new.id} {new.spec.name}"
        if target.edit:
            message = f"changed {target.edit.words}; {message}"
        return message if whole else f"{message}, where each still sees its old BATCH_TASK_INDEX"


def _records(raws: list[Json], ids: list[str], known: Mapping[str, RemoteJob]) -> dict[str, RemoteJob]:
    """Return the jobs by key. A finished job that has not changed keeps its record."""
    found = {}
    for raw, job_id in zip(raws, ids, strict=True):
        old = known.get(raw["uid"])
        if old and old.state.finished and not old.gone and google_memo(old)["digest"] == jobs.digest(raw):
            found[old.key] = old
        else:
            found[raw["uid"]] = jobs.job_record(raw, job_id, old)
    return found


def _parents(spec: JobSpec, mirror: Mirror) -> list[RemoteJob]:
    return [job for dependency in spec.after if (job := mirror.by_id(dependency.job))]


def _waits_for(parents: list[RemoteJob]) -> views.Why | None:
    """Return the reason of a job that comes after these, or None if they have all ended."""
    unfinished = [job for job in parents if not job.state.finished]
    if not unfinished:
        return None
    names = join_names([f"{job.id} {job.spec.name}" for job in unfinished])
    note = f"after {', '.join(job.id for job in unfinished)}"
    return views.Why(reason=Reason.DEPENDENCY, text=f"Waits for {names} to end.", note=note)
