"""This module retries the tasks of a native job, in whichever way its cluster still can."""

import asyncio

from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, Rerun, Selection
from batch_backend.engines.cluster.editor import Editor
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import overlaid, resubmitted, revised
from batch_backend.engines.cluster.memos import with_memo
from batch_backend.engines.cluster.submitter import ClusterSubmitter
from batch_backend.engines.cluster.tasks import narrowed
from batch_backend.engines.remote.driver import ActionTarget
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import TARGET
from batch_backend.model.errors import BatchError
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action, State
from batch_backend.model.units import plural


class NativeRetrier:
    """A `NativeRetrier` has tasks requeued, submitted again within their job, or run as a new job."""

    def __init__(self, adapter: ClusterAdapter, submitter: ClusterSubmitter, editor: Editor) -> None:
        self._adapter = adapter
        self._submitter = submitter
        self._editor = editor

    async def _as_submitted(self, selection: Selection, mirror: Mirror) -> ClusterSubmission | None:
        sent = await mirror.submission(selection.job)
        return self._submitter.plan(sent, mirror) if sent else None

    async def plan(self, selection: Selection, target: ActionTarget, mirror: Mirror) -> Rerun:
        """Return how the tasks would run again, and change nothing. Raise a `BatchError` if they cannot."""
        if target.force and selection.job.spec.dag:
            raise BatchError(
                f"--force: DAGMan reruns only what is left; `batch-tui resubmit {TARGET}` starts it over"
            )
        return await self._adapter.plan_rerun(selection, target, await self._as_submitted(selection, mirror))

    async def retry(self, selection: Selection, target: ActionTarget, mirror: Mirror) -> str:
        """Retry the tasks, and return the message that says how."""
        edit = target.edit
        rerun = await self.plan(selection, target, mirror)
        if rerun.new_job:
            return await self._as_new_job(selection, rerun.new_job, mirror)
        tasks = plural(sum(len(span) for span, _ in selection.parts), "task")
        if not rerun.command:
            return f"{tasks} requeued{await self._requeue(selection, edit, mirror)}"
        submit_id = await self._submit_again(selection, rerun, target, mirror)
        changed = f"changed {edit.words}; " if edit else ""
        return f"{changed}{tasks} will run again, as {self._adapter.title}'s job {submit_id}; {rerun.caveat}"

    async def _as_new_job(self, selection: Selection, submission: Submission, mirror: Mirror) -> str:
        if original := await mirror.submission(selection.job):
            submission.environment = original.environment
            submission.umask = original.umask
        async with mirror.sending(submission):
            job = await self._submitter.submit(submission, mirror)
        await mirror.put(job)
        return f"what is left of it runs as the new job {job.id}"

    async def _requeue(self, selection: Selection, edit: Edit | None, mirror: Mirror) -> str:
        """Have the cluster requeue the tasks, and return words on the change, after a `;`."""
        await self._adapter.requeue(selection)
        job = mirror.jobs.get(selection.job.key, selection.job)
        await mirror.put(revised(with_memo(job, {"orders": []})))
        if not edit:
            return ""
        # Only a task that waits can be changed, and the cluster makes a requeued one wait a while.
        waiting = [
            narrowed(old, span).model_copy(update={"state": State.PENDING}) for span, old in selection.parts
        ]
        try:
            return f"; {await self._editor.apply(Action.RETRY, overlaid(job, waiting), edit, mirror)}"
        except BatchError as error:
            raise BatchError(f"requeued, but unchanged: {error}") from None

    async def _submit_again(
        self, selection: Selection, rerun: Rerun, target: ActionTarget, mirror: Mirror
    ) -> str:
        assert rerun.command
        job = selection.job
        sent = await mirror.submission(job)
        submission = sent or Submission(spec=job.spec, environment=target.environment or {})
        if target.edit:
            submission.environment |= target.edit.values.get("variables", {})
        folder = JobFolder(self._adapter.root, job.key)
        number = await asyncio.to_thread(folder.count_receipts)
        plan = self._submitter.plan(submission, mirror)._replace(folder=folder, number=number)
        submit_id = await self._submitter.send(plan, rerun.command)
        job = with_memo(mirror.jobs.get(job.key, job), {"rerun": rerun.command.command})
        await mirror.put(resubmitted(job, selection.parts, submit_id))
        return submit_id
