"""Cancel and delete, which Google answers with an operation that is done once the job has really stopped."""

import asyncio
import time
import uuid

from batch_backend.engines.local.engine import LocalEngine
from batch_backend.formats.google.wire import Json, timestamp
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action
from batch_backend.store.google_jobs import GoogleJobRecord, Operation

_TYPES = "type.googleapis.com/google."


def new_operation(verb: str, request: str, job: int, target: str) -> Operation:
    parent, now = target.rsplit("/", 2)[0], time.time()
    name = f"{parent}/operations/operation-{int(now * 1000)}-{uuid.uuid4().hex[:16]}"
    return Operation(name, request, verb, job, target, now)


class Operations:
    def __init__(self, engine: LocalEngine) -> None:
        self._engine, self._context, self._store = engine, engine.context, engine.context.store
        self._deleter: asyncio.Task[None] | None = None

    async def begin(self, verb: str, request: str, served: GoogleJobRecord) -> Operation:
        operation = new_operation(verb, request, served.job, served.name)

        def write() -> None:
            self._store.google_jobs.record(operation)
            if verb == "delete":
                self._store.google_jobs.mark_deleting(served.job)

        # The cancel first: doing that twice is harmless, and an operation on record is never begun again.
        await self._engine.act(ActionRequest(action=Action.CANCEL, targets=[str(served.job)]))
        self._store.database.transact(write)
        await self.go_on_deleting()
        return operation

    async def go_on_deleting(self) -> None:
        """Also takes up what an earlier daemon left."""
        if await self._delete_stopped() and (not self._deleter or self._deleter.done()):
            self._deleter = asyncio.create_task(self._delete_as_they_stop())

    async def _delete_stopped(self) -> bool:
        """Return whether any is left."""
        if not (jobs := self._store.google_jobs.being_deleted()):
            return False
        results = await self._engine.act(ActionRequest(action=Action.DELETE, targets=list(map(str, jobs))))
        return not all(result.applied for result in results)

    async def _delete_as_they_stop(self) -> None:
        async for _ in self._engine.changes(3):
            if not await self._delete_stopped():
                return

    def view(self, operation: Operation, version: str) -> Json:
        cancel = operation.verb == "cancel"
        going = (
            operation.job in self._context.state.jobs if cancel else self._store.catalog.exists(operation.job)
        )
        if not going and operation.ended is None:
            operation = operation._replace(ended=time.time())
            self._store.database.transact(lambda: self._store.google_jobs.record(operation))
        metadata = {
            "@type": f"{_TYPES}cloud.batch.{version}.OperationMetadata",
            "createTime": timestamp(operation.created),
            "target": operation.target,
            "verb": operation.verb,
            "apiVersion": version,
        }
        if operation.ended is None:
            return {"name": operation.name, "metadata": metadata, "done": False}
        result = f"cloud.batch.{version}.CancelJobResponse" if cancel else "protobuf.Empty"
        metadata["endTime"] = timestamp(operation.ended)
        return {
            "name": operation.name,
            "metadata": metadata,
            "done": True,
            "response": {"@type": _TYPES + result},
        }
