"""This module changes a job on a cluster: in the queue, in the files that its script reads, and here."""

import asyncio
from collections.abc import Iterator

from batch_backend.engines.cluster import script, support
from batch_backend.engines.cluster.adapter import ClusterAdapter, unfinished
from batch_backend.engines.cluster.capacity import too_large
from batch_backend.engines.cluster.jobs import revised, script_folder
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.cluster.submitter import ClusterSubmitter
from batch_backend.engines.cluster.tools import CommandRefused
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model.errors import BatchError
from batch_backend.model.quotas import CPUS
from batch_backend.model.states import Action, State
from batch_backend.model.steering import LOG_FIELDS

_OF_THE_SCRIPT = {"retries", "timeout", "variables"}
"""The job script keeps to these settings, and not the cluster."""
_NEEDS = {"cpus", "memory_mib"}


class Editor:
    """An `Editor` checks and makes the edits on one cluster."""

    def __init__(self, adapter: ClusterAdapter, submitter: ClusterSubmitter) -> None:
        self._adapter = adapter
        self._submitter = submitter

    def _has_fixed_script(self, job: RemoteJob) -> bool:
        """Return whether tasks are queued with a script of version 0.1.0, which reads no edits."""
        folder = script_folder(self._adapter.root, job.request_id, job.spec)
        return bool(folder and not job.state.finished and not (folder.path / script.LIMITS).exists())

    def problems(self, action: Action, job: RemoteJob, edit: Edit, mirror: Mirror) -> Iterator[str]:
        """Yield each reason for which an edit, or a retry, cannot make this change."""
        title = self._adapter.title
        values = edit.values
        if job.spec.dag:
            yield "DAGMan reads a DAG's settings from its files; change those, or edit one of its nodes"
        if values.keys() & LOG_FIELDS and not job.spec.native:
            yield "--log: it runs a script of ours, whose logs are known"
        if job.spec.native:
            if action == Action.EDIT and job.state.finished and values.keys() - LOG_FIELDS:
                yield f"it has ended, and {title} changes only the jobs in its queue"
            if "retries" in values:
                yield f"--retries: {support.SET_IN_THE_FILE}"
        elif values.keys() & _OF_THE_SCRIPT and self._has_fixed_script(job):
            yield "its tasks run the script of an older batch-tui, which cannot be changed until they end"
        if "parallelism" in values and len(unfinished(job)) > 1:
            yield f"--parallel: since a retry it runs as several jobs, which {title} cannot limit together"
        if values.get("memory_mib") == 0:
            yield f"--memory: {title} cannot take back a request for memory; give an amount"
        if "memory_mib" in values and job.spec.grow:
            yield f"--memory: the job has --grow, and on {title} memory cannot grow"
        if values.keys() & _NEEDS and self._adapter.fixed_size:
            needs = edit.spec.needs | {CPUS: support.cpus(edit.spec)}
            if lack := too_large(needs, job_memo(job).get("pool", ""), self._adapter.machines):
                yield f"with that change it wants {lack}"
        yield from self._adapter.edit_problems(job, edit)

    async def apply(self, action: Action, job: RemoteJob, edit: Edit, mirror: Mirror) -> str:
        """Make the edit, and return the message that says what changed.

        The cluster goes first, as it may refuse. All the values are absolute, so if the daemon dies
        part way, the same edit can be made again.
        """
        caveat = ""
        if edit.values.keys() & LOG_FIELDS:
            await mirror.put(revised(await asyncio.to_thread(self._adapter.with_logs_at, job, edit)))
        if not job.state.finished:
            try:
                caveat = await self._adapter.edit(job, edit, action)
            except CommandRefused as error:
                raise BatchError(f"{self._adapter.title} refused the change: {error.complaint}") from None
        if sent := await mirror.submission(job):
            edited = edit.revised(sent)
            if not job.spec.native and not self._has_fixed_script(job):
                await asyncio.to_thread(self._submitter.write_job_files, self._submitter.plan(edited, mirror))
            await mirror.revise(job, edited)
        if edit.values.keys() & _NEEDS and job.counts.get(State.RUNNING):
            caveat += "; tasks that are running keep what they have, also for their retries"
        return f"changed {edit.words}{caveat}"
