"""This module has the routes of the Google Batch API."""

import asyncio
import json
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import NamedTuple

from batch_backend.engines.local.engine import LocalEngine
from batch_backend.formats.document import fold, quoted
from batch_backend.formats.google import schema, wire
from batch_backend.formats.google.reader import submission_of
from batch_backend.formats.google.wire import JOB_STATES, TASK_STATES, Json
from batch_backend.formats.parsing import parse
from batch_backend.formats.validation import validate
from batch_backend.model.errors import BadInput, BatchError, NotFound
from batch_backend.model.serving import Call, Reply
from batch_backend.model.spec import Submission
from batch_backend.scheduler.phases import Phase
from batch_backend.server.google import filters, resources
from batch_backend.server.google.filters import Filter, FilterField
from batch_backend.server.google.operations import JobOperations, new_operation
from batch_backend.server.google.paging import Paging
from batch_backend.server.google.resources import JobResource
from batch_backend.store.google_jobs import GoogleJobRecord, Operation

_JOB_ID = "[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_PROJECT = r"projects/[\w.:-]{1,100}"
_PARENT = rf"{_PROJECT}/locations/[\w-]{{1,100}}"
_JOB = f"{_PARENT}/jobs/[^/:]+"
_REGIONS = ("us-central1", "us-east1", "us-west1", "europe-west1", "europe-west4", "asia-east1")
_ROWS_PER_READ = 100
_JOB_STATE = FilterField(resources.job_state, filters.one_of(JOB_STATES))
_JOB_FIELDS = {
    "name": FilterField(lambda job: job.name),
    "uid": FilterField(lambda job: job.uid),
    "status.state": _JOB_STATE,
    "state": _JOB_STATE,
    "createTime": FilterField(lambda job: round(job.created, 6), filters.parse_time),
    "labels.": FilterField(lambda job, key: json.loads(job.labels).get(key)),
}
_TASK_FIELDS = dict.fromkeys(("state", "status.state"), FilterField(str, filters.one_of(TASK_STATES)))


class _AlreadyExists(BatchError):
    """This says that a job of that name exists."""


class _TooLate(BadInput):
    """This says that a job cannot be cancelled, as it has ended."""


_STATUSES = {
    _AlreadyExists: "ALREADY_EXISTS",
    _TooLate: "FAILED_PRECONDITION",
    NotFound: "NOT_FOUND",
    BadInput: "INVALID_ARGUMENT",
}


class _RoutedCall(NamedTuple):
    """A `_RoutedCall` is a call that has matched a route."""

    call: Call
    version: str
    name: str
    """The name of the resource, or of the parent of a collection."""
    query: dict[str, str]
    """The query parameters, with folded keys, as `jobId` and `job_id` are the same."""

    def covers(self, name: str) -> bool:
        """Return whether a resource is under this parent, whose location may be `-` for any."""
        return name.startswith(self.name[:-1] if self.name.endswith("/-") else f"{self.name}/")


def _not_found(name: str) -> NotFound:
    return NotFound(f"Resource '{name}' was not found")


class GoogleApi:
    """A `GoogleApi` answers calls to the Batch API with the jobs of the local engine."""

    def __init__(self, engine: LocalEngine) -> None:
        self._engine = engine
        self._context = engine.context
        self._google_jobs = engine.context.store.google_jobs
        self._operations = JobOperations(engine)
        operation = f"{_PARENT}/operations/[^/:]+"
        self._routes: list[tuple[str, Callable[[_RoutedCall], Awaitable[Json]]]] = [
            (f"GET ({_JOB})", self._get_job),
            (f"POST ({_PARENT})/jobs", self._create_job),
            (f"GET ({_PARENT})/jobs", self._list_jobs),
            (f"POST ({_JOB}):cancel", self._cancel_job),
            (f"DELETE ({_JOB})", self._delete_job),
            (f"GET ({_JOB})/taskGroups/group0/tasks", self._list_tasks),
            (f"GET ({_JOB}/taskGroups/group0/tasks/[0-9]{{1,12}})", self._get_task),
            (f"GET ({_PARENT})/operations", self._list_operations),
            (f"GET ({operation})", self._get_operation),
            (f"DELETE ({operation})", self._delete_operation),
            (f"POST ({operation}):cancel", self._cancel_operation),
            (f"GET ({_PROJECT})/locations", self._list_locations),
            (f"GET ({_PARENT})", self._get_location),
        ]

    async def answer(self, call: Call) -> Reply:
        """Route a call and return its reply. An error becomes a reply in Google's form."""
        version, _, path = call.path.strip("/").partition("/")
        query = {fold(key.lstrip("$")): value for key, value in call.query.items()}
        try:
            await self._operations.resume_deletions()
            known = version in ("v1", "v1alpha") and path.isprintable()
            for pattern, handle in self._routes if known else ():
                if found := re.fullmatch(pattern, f"{call.method} {path}", re.ASCII):
                    body = await handle(_RoutedCall(call=call, version=version, name=found[1], query=query))
                    if "enum-encoding=int" in query.get("alt", ""):
                        body = wire.numbered(body, TASK_STATES if "/taskGroups/" in path else JOB_STATES)
                    return Reply(code=200, body=body)
            raise NotFound(f"The Batch API has nothing that answers {call.method} {quoted(call.path)}")
        except BatchError as error:
            if status := _STATUSES.get(type(error)):
                return Reply.error(error.http_status, status, str(error))
            return Reply.error(503, "UNAVAILABLE", str(error))

    def _job_named(self, name: str) -> GoogleJobRecord:
        if record := self._google_jobs.named(name):
            return record
        raise _not_found(name)

    def _request_key(self, request: _RoutedCall, verb: str, request_id: object = None) -> str:
        """Return the key under which a request is stored, so that a repeat of it is acted on only once."""
        request_id = request_id or request.query.get("requestid") or request.call.id
        try:
            number = uuid.UUID(str(request_id))
        except ValueError:
            number = uuid.UUID(int=0)
        if not number.int:
            raise BadInput("requestId must be a UUID, and not all zeros")
        return f"{verb} {request.name} {number}"

    # Jobs

    async def _get_job(self, request: _RoutedCall) -> Json:
        return JobResource(self._context, self._job_named(request.name)).job()

    async def _create_job(self, request: _RoutedCall) -> Json:
        key = self._request_key(request, "create")
        job_id = request.query.get("jobid") or f"job-{uuid.uuid4()}"
        if not re.fullmatch(_JOB_ID, job_id):
            raise BadInput(f"jobId {quoted(job_id)} must match ^{_JOB_ID}$")
        if request.name.endswith("/-"):
            raise BadInput("a job is made in one location; name it in place of '-'")
        name = f"{request.name}/jobs/{job_id}"
        submission, body = await asyncio.to_thread(_read_job, request.call, name)
        for dependency in submission.spec.after:
            if other := self._google_jobs.named(f"{request.name}/jobs/{dependency.job}"):
                dependency.job = str(other.job)
        surveyed = await self._engine.intake.look(submission)
        if earlier := self._google_jobs.operation("request", key):
            return JobResource(self._context, self._job_named(earlier.target)).job()
        if self._google_jobs.named(name):
            raise _AlreadyExists(f"Resource '{name}' already exists")

        def store_google_job(job: int) -> None:
            self._google_jobs.add(
                job, name, time.time(), json.dumps(submission.spec.labels), json.dumps(body)
            )
            self._google_jobs.record(new_operation("create", key, job, name))

        self._engine.intake.submit(surveyed, store_google_job)
        return JobResource(self._context, self._job_named(name)).job()

    async def _list_jobs(self, request: _RoutedCall) -> Json:
        order_by = fold(request.query.get("orderby", "createtime desc")).strip()
        order = re.fullmatch("(name|createtime)( desc| asc)?", order_by)
        if not order:
            raise BadInput("orderBy must be name or create_time, with or without ' desc'")
        column = "name" if order[1] == "name" else "job"
        paging = Paging(request.name, request.query, str if column == "name" else int)
        wanted = Filter[GoogleJobRecord](request.query.get("filter", ""), _JOB_FIELDS)
        jobs: list[Json] = []
        last = paging.last_key
        while rows := self._google_jobs.page_after(column, order[2] == " desc", last, _ROWS_PER_READ):
            for row in rows:
                if request.covers(row.name) and wanted.matches(row):
                    if len(jobs) == paging.size:
                        return paging.reply("jobs", jobs, last)
                    jobs.append(JobResource(self._context, row).job())
                last = getattr(row, column)
            await asyncio.sleep(0)  # the scheduler shares this loop
        return paging.reply("jobs", jobs, None)

    async def _cancel_job(self, request: _RoutedCall) -> Json:
        try:
            body = {fold(key): value for key, value in json.loads(request.call.body or "{}").items()}
        except (ValueError, AttributeError, RecursionError):
            raise BadInput("the body must be a JSON object") from None
        return await self._operate(request, "cancel", body.get("requestid"))

    async def _delete_job(self, request: _RoutedCall) -> Json:
        return await self._operate(request, "delete")

    async def _operate(self, request: _RoutedCall, verb: str, request_id: object = None) -> Json:
        key = self._request_key(request, verb, request_id)
        if not (operation := self._google_jobs.operation("request", key)):
            record = self._job_named(request.name)
            if verb == "cancel" and (state := resources.job_state(record)) in ("SUCCEEDED", "FAILED"):
                raise _TooLate(f"Job '{request.name}' cannot be cancelled, as it is {state}")
            operation = await self._operations.begin(verb, key, record)
        return self._operations.view(operation, request.version)

    # Tasks

    async def _get_task(self, request: _RoutedCall) -> Json:
        job, _, index = request.name.partition("/taskGroups/group0/tasks/")
        view = JobResource(self._context, self._job_named(job))
        if int(index) >= view.local_job.spec.task_count:
            raise _not_found(request.name)
        return view.task(int(index))

    async def _list_tasks(self, request: _RoutedCall) -> Json:
        view = JobResource(self._context, self._job_named(request.name))
        job = view.local_job
        paging = Paging(request.name, request.query, int)
        wanted = Filter[str](request.query.get("filter", ""), _TASK_FIELDS)
        phases = {
            phase
            for phase in Phase
            for has_run in (False, True)
            if wanted.matches(resources.task_state(phase, has_run))
        }
        start = 0 if paging.last_key is None else max(0, paging.last_key + 1)

        def matching() -> Iterator[tuple[int, Json]]:
            for span in job.phases.find(phases, range(start, job.spec.task_count)):
                for index in span:
                    task = view.task(index)
                    if wanted.matches(task["status"]["state"]):
                        yield index, task
                    elif index >= job.progress.recorded_below:  # the rest of the span is alike
                        break

        found = list(islice(matching(), paging.size + 1))
        page = dict(found[: paging.size])
        last_index = max(page) if len(found) > paging.size else None
        return paging.reply("tasks", list(page.values()), last_index)

    # JobOperations and locations

    def _operation_named(self, request: _RoutedCall) -> Operation:
        if operation := self._google_jobs.operation("name", request.name):
            return operation
        raise _not_found(request.name)

    async def _get_operation(self, request: _RoutedCall) -> Json:
        return self._operations.view(self._operation_named(request), request.version)

    async def _list_operations(self, request: _RoutedCall) -> Json:
        paging = Paging(request.name, request.query, str)
        following = self._google_jobs.operations(paging.last_key or "")
        covered = (operation for operation in following if request.covers(operation.name))
        found = list(islice(covered, paging.size + 1))
        page = found[: paging.size]
        views = [self._operations.view(operation, request.version) for operation in page]
        return paging.reply("operations", views, page[-1].name if len(found) > paging.size else None)

    async def _delete_operation(self, request: _RoutedCall) -> Json:
        name = self._operation_named(request).name
        self._context.store.database.transact(lambda: self._google_jobs.drop_operation(name))
        return {}

    async def _cancel_operation(self, request: _RoutedCall) -> Json:
        """Do nothing: Google promises only its best effort, and a TERM cannot be called back."""
        self._operation_named(request)
        return {}

    async def _get_location(self, request: _RoutedCall) -> Json:
        return {"name": request.name, "locationId": request.name.rpartition("/")[2]}

    async def _list_locations(self, request: _RoutedCall) -> Json:
        """Return some regions, for clients that want a list. Any name works as a location."""
        return {
            "locations": [
                {"name": f"{request.name}/locations/{region}", "locationId": region} for region in _REGIONS
            ]
        }


def _read_job(call: Call, name: str) -> tuple[Submission, Json]:
    """Return the submission for a create request, and the job's JSON as later replies give it."""
    if not call.submitter:
        raise BadInput("a new job needs a submitter, whose folder and environment it takes")
    document = parse(call.body.encode(errors="surrogatepass"), "the job")
    if isinstance(data := document.data, dict):
        data.pop("name", None)
        if "task_groups" in data and data.get("taskGroups") == [{"taskSpec": {}}]:  # gcloud adds that
            del data["taskGroups"]
    job = validate(schema.GoogleJob, document)
    submission = submission_of(job, document, name.rpartition("/")[2], call.submitter.folder)
    from_submitter = {field: value for field, value in call.submitter if field != "folder"}
    body = resources.with_server_fields(
        wire.canonical(job), name, submission.spec.task_count, submission.spec.width
    )
    return submission.model_copy(update=from_submitter), body
