"""This module cancels and deletes jobs.

Google answers those requests with an operation, which is done once the job has really stopped.
"""

import asyncio
import time
import uuid

from batch_backend.engines.local.engine import LocalEngine
from batch_backend.formats.google.wire import Json, timestamp
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action
from batch_backend.store.google_jobs import GoogleJobRecord, Operation

_TYPE_PREFIX = "type.googleapis.com/google."


def new_operation(verb: str, request_key: str, job: int, target: str) -> Operation:
    """Return an operation on the job whose resource name is `target`."""
    parent = target.rsplit("/", 2)[0]
    now = time.time()
    name = f"{parent}/operations/operation-{int(now * 1000)}-{uuid.uuid4().hex[:16]}"
    return Operation(name=name, request=request_key, verb=verb, job=job, target=target, created=now)


class JobOperations:
    """`JobOperations` begins operations, sees deletions through, and reports how far each has come."""

    def __init__(self, engine: LocalEngine) -> None:
        self._engine = engine
        self._context = engine.context
        self._store = engine.context.store
        self._deleter: asyncio.Task[None] | None = None

    async def begin(self, verb: str, request_key: str, record: GoogleJobRecord) -> Operation:
        """Start to "cancel" or "delete" a job, and return the stored operation."""
        operation = new_operation(verb, request_key, record.job, record.name)

        def write() -> None:
            self._store.google_jobs.record(operation)
            if verb == "delete":
                self._store.google_jobs.mark_deleting(record.job)

        # Cancel first: doing that twice is harmless, and an operation on record is never begun again.
        await self._engine.act(ActionRequest(action=Action.CANCEL, targets=[str(record.job)]))
        self._store.database.transact(write)
        await self.resume_deletions()
        return operation

    async def resume_deletions(self) -> None:
        """Delete the marked jobs that have stopped, and watch the rest.

        An earlier daemon may have marked them.
        """
        if await self._delete_stopped() and (not self._deleter or self._deleter.done()):
            self._deleter = self._engine.background.start(
                "deleting Batch API jobs", self._delete_as_they_stop()
            )

    async def _delete_stopped(self) -> bool:
        """Delete the marked jobs that have stopped, and return whether any is left."""
        if not (jobs := self._store.google_jobs.being_deleted()):
            return False
        results = await self._engine.act(ActionRequest(action=Action.DELETE, targets=list(map(str, jobs))))
        return not all(result.applied for result in results)

    async def _delete_as_they_stop(self) -> None:
        async for _ in self._engine.changes(3):
            if not await self._delete_stopped():
                return

    def view(self, operation: Operation, version: str) -> Json:
        """Return the operation as Google's JSON. The first call that finds it done stores its end time."""
        is_cancel = operation.verb == "cancel"
        if is_cancel:
            under_way = operation.job in self._context.state.jobs
        else:
            under_way = self._store.catalog.exists(operation.job)
        if not under_way and operation.ended is None:
            operation = operation._replace(ended=time.time())
            self._store.database.transact(lambda: self._store.google_jobs.record(operation))
        metadata = {
            "@type": f"{_TYPE_PREFIX}cloud.batch.{version}.OperationMetadata",
            "createTime": timestamp(operation.created),
            "target": operation.target,
            "verb": operation.verb,
            "apiVersion": version,
        }
        if operation.ended is None:
            return {"name": operation.name, "metadata": metadata, "done": False}
        result = f"cloud.batch.{version}.CancelJobResponse" if is_cancel else "protobuf.Empty"
        metadata["endTime"] = timestamp(operation.ended)
        return {
            "name": operation.name,
            "metadata": metadata,
            "done": True,
            "response": {"@type": _TYPE_PREFIX + result},
        }
