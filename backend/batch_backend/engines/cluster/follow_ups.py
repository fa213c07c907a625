"""This module does, after a poll, what a cluster cannot do for our jobs by itself."""

from contextlib import suppress
from datetime import UTC, datetime

from batch_backend.engines.cluster import cut_offs, packs, stages
from batch_backend.engines.cluster.adapter import ClusterAdapter, Selection, by_submit_id
from batch_backend.engines.cluster.explain import unfinished_parents
from batch_backend.engines.cluster.jobs import overlaid, revised
from batch_backend.engines.cluster.memos import JobMemo, job_memo, with_memo
from batch_backend.engines.cluster.operations import Operator, Revival, keeps_parallelism, still_waiting
from batch_backend.engines.cluster.rows import Order
from batch_backend.engines.cluster.submitter import dependency_problems
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, event
from batch_backend.engines.remote.tables import tasks_within
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.states import Action, Level, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import plural

_FAILURES = (State.FAILED, State.CANCELLED, State.SKIPPED)


class FollowUps:
    """`FollowUps` continue packed jobs, revive jobs that were skipped wrongly, and hasten stages."""

    def __init__(self, adapter: ClusterAdapter, operator: Operator, mirror: Mirror) -> None:
        self._adapter = adapter
        self._operator = operator
        self._mirror = mirror

    async def run(self) -> None:
        async with self._operator.acting:
            for key in list(self._mirror.jobs):
                if job := self._mirror.jobs.get(key):
                    with suppress(BatchError):  # the next poll tries again
                        await self._follow_up(job)

    async def _follow_up(self, job: RemoteJob) -> None:
        if job.state.finished:
            if (job.spec.after or job.spec.after_each) and job_memo(job).get("may_revive"):
                await self._revive(job)
            return
        if job.spec.pack and any(map(cut_offs.is_cut_off, job.tasks)):
            await self._continue(job)
        if not self._adapter.has_gates and (earlier := self._mirror.by_id(job.spec.after_each or "")):
            await self._advance(self._mirror.jobs.get(job.key, job), earlier)

    async def _record(self, job: RemoteJob, text: str, level: Level = Level.INFO) -> None:
        await self._mirror.record({job.key: event(datetime.now(UTC), one_line(text), level)})

    async def _continue(self, job: RemoteJob) -> None:
        """Submit the tasks that were cut off again, or give up on them."""
        parts = [(tasks.indexes, tasks) for tasks in job.tasks if cut_offs.is_cut_off(tasks)]
        selection = Selection(job, parts, whole=False)
        if reason := cut_offs.why_given_up(job):
            await self._give_up(selection, reason)
            return
        if not keeps_parallelism(selection):
            return
        memo = job_memo(job)
        continues = list(dict.fromkeys([*memo.get("cut_off_under", ()), *by_submit_id(parts)]))
        counts = [*memo.get("settled_counts", ()), cut_offs.count_settled(job)]
        # This is stored first, so that a submission counts toward the limit whatever becomes of it.
        await self._mirror.put(with_memo(job, JobMemo(cut_off_under=continues, settled_counts=counts)))
        try:
            submit_id = await self._operator.submit_again(
                selection, self._mirror, force=memo.get("forced", False), continues=continues
            )
        except BadInput as error:
            await self._give_up(selection, str(error))
            return
        tasks = plural(sum(len(span) for span, _ in parts), "task")
        where = f"{self._adapter.title}'s job {submit_id}"
        await self._record(job, f"An allocation ended early. Submitted {tasks} again, as {where}")
        await self._operator.revive_dependents(job, self._mirror, Revival([], []))

    async def _give_up(self, selection: Selection, reason: str) -> None:
        failed = {
            "state": State.FAILED,
            "why": None,
            "cause": packs.NOT_REACHED,
            "advice": packs.RETRY_ADVICE,
        }
        records = [tasks.model_copy(update=failed) for _, tasks in selection.parts]
        job = self._mirror.jobs.get(selection.job.key, selection.job)
        await self._mirror.put(revised(overlaid(job, records)))
        await self._record(
            job, f"The tasks that were cut off are not submitted again: {reason}", Level.WARNING
        )

    async def _revive(self, job: RemoteJob) -> None:
        """Submit the skipped tasks of a job that has ended, if all that it comes after ended as required.

        The cluster goes by allocations, which may fail though every task in them succeeds in the end.
        """
        mirror = self._mirror
        if State.SKIPPED not in job.counts:
            return
        ids = [*(dependency.job for dependency in job.spec.after), *filter(None, [job.spec.after_each])]
        have_ended = all((other := mirror.by_id(job_id)) and other.state.finished for job_id in ids)
        if not have_ended or any(dependency_problems(job.spec, mirror)):
            return
        skipped = [(span, tasks) for span, tasks in tasks_within(job, None) if tasks.state == State.SKIPPED]
        if parts := stages.runnable(skipped, job, mirror.by_id(job.spec.after_each or "")):
            await mirror.put(with_memo(job, {"may_revive": False}))
            await self._operator.submit_again(Selection(job, parts, whole=False), mirror)
            await self._record(job, "Submitted again, as what it comes after has ended as required after all")
            await self._operator.revive_dependents(job, mirror, Revival([], []))

    async def _advance(self, job: RemoteJob, earlier: RemoteJob) -> None:
        """Skip or start the waiting tasks whose earlier task has ended, where the cluster would be slow to.

        Jobs end rightly without this, as the cluster starts every task once the earlier job has ended.
        """
        if job.spec.pack:  # an allocation starts when none of its tasks has to wait, and task.sh skips
            unready = stages.following(job, earlier, lambda state: not state.finished)
            free = list(
                tasks_within(job, packs.in_other_allocations(job.spec, [span for span, _ in unready]))
            )
        else:
            await self._skip(still_waiting(job, stages.following(job, earlier, _FAILURES.__contains__)))
            free = stages.following(job, earlier, lambda state: state == State.SUCCEEDED)
        late = [(span, tasks) for span, tasks in free if tasks.why and tasks.why.reason == Reason.DEPENDENCY]
        if late and not unfinished_parents(job.spec, self._mirror.by_id):
            await self._adapter.renew_dependency(still_waiting(job, late), [], None)

    async def _skip(self, doomed: Selection) -> None:
        if not doomed.parts:
            return
        orders = job_memo(doomed.job).get("orders", [])
        skips = [
            list(Order("skip", submit_id, first=span.start, last=span[-1]))
            for submit_id, spans in by_submit_id(doomed.parts).items()
            for span in spans
        ]
        if new := [skip for skip in skips if skip not in orders]:
            await self._operator.save_orders({doomed.job.key: [*orders, *new]}, self._mirror)
        await self._adapter.apply(Action.CANCEL, [doomed])
