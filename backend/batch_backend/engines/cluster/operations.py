"""Cancelling, holding, releasing and retrying on a cluster, and checking that it took."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from batch_backend.engines.cluster.adapter import ClusterAdapter, Selection
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import is_scripted, with_tasks
from batch_backend.engines.cluster.rows import Order
from batch_backend.engines.cluster.submitter import ClusterSubmitter, parents_of, unmeetable
from batch_backend.engines.cluster.tasks import overlay, part, unseen_tasks
from batch_backend.engines.cluster.tools import CommandRefused
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.remote.actions import APPLIES_TO
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.engines.remote.tables import within
from batch_backend.engines.remote.wording import task_why
from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged
from batch_backend.model.units import plural

_ORDERS = {
    Action.CANCEL: {False: "cancel", True: "drop"},
    Action.HOLD: {True: "hold"},
    Action.RELEASE: {False: "release", True: "release"},
}
"""By whether the cluster has yet to make the task. It cannot act on those, so task.sh does."""
_PAST = {Action.CANCEL: "cancelled", Action.HOLD: "held", Action.RELEASE: "released"}


def pick(action: Action, aim: ActionTarget) -> Selection:
    parts = [it for it in within(aim.job, aim.tasks) if it[1].state in APPLIES_TO[action]]
    return Selection(aim.job, parts, aim.tasks is None)


def by_wave(parts: Sequence[tuple[range, TaskRange]]) -> dict[str, list[range]]:
    waves: dict[str, list[range]] = {}
    for span, tasks in parts:
        waves.setdefault(tasks.memo["wave"], []).append(span)
    return {wave: merged(spans) for wave, spans in waves.items()}


def _orders(action: Action, chosen: Selection) -> Iterator[Order]:
    if action == Action.RELEASE:
        for span, tasks in chosen.parts:
            if tasks.memo.get("held") == "launch-limit":
                yield Order("allow", tasks.memo["wave"], span.start, span.start, len(tasks.attempts) + 1)
    for unseen, verb in _ORDERS[action].items():
        if unseen and not is_scripted(chosen.job.spec):
            continue
        parts = [it for it in chosen.parts if bool(it[1].memo.get("unseen")) == unseen]
        for wave, spans in by_wave(parts).items():
            yield from (Order(verb, wave, span.start, span[-1]) for span in spans)


def _revised(job: RemoteJob, **memo: object) -> RemoteJob:
    return job.model_copy(update={"memo": job.memo | memo | {"revision": job.memo.get("revision", 0) + 1}})


class Operator:
    def __init__(self, site: ClusterAdapter, submitter: ClusterSubmitter) -> None:
        self._site, self._submitter = site, submitter
        self._acting = asyncio.Lock()

    async def act(self, action: Action, aims: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        if action == Action.DELETE:
            return [
                ActionOutcome(False, f"it is part of the DAG {it.job.parent}; delete that")
                if it.job.parent
                else ActionOutcome(True, "forgotten here, with the logs that we keep")
                for it in aims
            ]
        async with self._acting:
            if action != Action.RETRY:
                return await self._tell(action, aims, mirror)
            results = []
            for aim in aims:
                try:
                    now = ActionTarget(mirror.jobs.get(aim.job.key, aim.job), aim.tasks)
                    results.append(ActionOutcome(True, await self._retry(pick(action, now), mirror)))
                except BatchError as error:
                    results.append(ActionOutcome(False, str(error)))
            return results

    async def _keep_orders(self, orders: dict[str, list[object]], mirror: Mirror) -> None:
        jobs = [_revised(mirror.jobs[key], orders=it) for key, it in orders.items() if key in mirror.jobs]
        await mirror.put(*jobs)
        for job in jobs:
            if job.request_id is not None and is_scripted(mirror.specs.get(job.request_id)):
                await asyncio.to_thread(
                    JobFolder(self._site.root, job.request_id).write_orders, job.memo["orders"]
                )

    async def _tell(self, action: Action, aims: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        picks, complaint = [pick(action, aim) for aim in aims], ""
        before = {it.job.key: mirror.jobs.get(it.job.key, it.job).memo.get("orders", []) for it in picks}
        after = dict(before)
        for it in picks:
            after[it.job.key] = [*after[it.job.key], *map(list, _orders(action, it))]
        try:
            await self._keep_orders(after, mirror)
            await self._site.apply(action, picks)
        except CommandRefused as error:  # of some; the next survey tells which
            complaint = error.said
        except BatchError:
            await self._keep_orders(before, mirror)
            raise
        return [ActionOutcome(True, f"{self._site.title} was asked to {action} it", complaint) for _ in picks]

    def confirm(
        self, action: Action, aim: ActionTarget, done: ActionOutcome, job: RemoteJob
    ) -> ActionOutcome:
        """The tools often say nothing of a job that they did not touch, so the queue decides."""
        if action not in _PAST:
            return done
        spans = merged(span for span, _ in pick(action, aim).parts)
        now, states = list(within(job, spans)), Counter[State]()
        for span, tasks in now:
            states[tasks.state] += len(span)
        meant = {
            Action.CANCEL: states[State.CANCELLED] + states[State.CANCELLING] + states[State.SKIPPED],
            Action.HOLD: states[State.HELD],
            Action.RELEASE: states.total() - states[State.HELD],
        }[action]
        stuck = [(span, tasks) for span, tasks in now if tasks.state in APPLIES_TO[action]]
        if job.spec.dag and aim.tasks is None and action != Action.RELEASE:
            wanted = (State.HELD,) if action == Action.HOLD else (State.CANCELLING, State.CANCELLED)
            if job.state in wanted:
                return ActionOutcome(True, f"the DAG is {job.state.lower()}")
        if stuck:
            count, tasks = sum(len(span) for span, _ in stuck), stuck[0][1]
            said = (
                f"{self._site.title} said: {done.complaint}" if done.complaint else task_why(job, tasks).text
            )
            return ActionOutcome(
                False, f"not {_PAST[action]}: {plural(count, 'task')} still {tasks.state.lower()}. {said}"
            )
        if spans and not meant:
            return ActionOutcome(
                False, f"not {_PAST[action]}: by then it was {join_names([it.lower() for it in +states])}"
            )
        return ActionOutcome(True, f"{plural(meant, 'task')} {_PAST[action]}" if spans else _PAST[action])

    async def _retry(self, chosen: Selection, mirror: Mirror) -> str:
        job = chosen.job
        tasks = plural(count := sum(len(span) for span, _ in chosen.parts), "task")
        if not count:
            return "it has just been retried"
        if not is_scripted(mirror.specs.get(job.request_id or "")):
            if not (anew := await self._site.rerun(chosen)):
                await self._keep_orders({job.key: []}, mirror)
                return f"{tasks} requeued"
            if first := await mirror.submission(job):
                anew.environment, anew.umask = first.environment, first.umask
            await mirror.save_submission(anew)
            await mirror.put(new := await self._submitter.submit(anew, mirror))
            return f"what is left of it runs as the new job {new.id}"
        busy = sum(count for state, count in job.counts.items() if not state.finished)
        if busy and busy + count > job.spec.width:
            raise BatchError(
                "its limit on parallelism could not be kept; retry when its other tasks have ended"
            )
        if fault := next(unmeetable(job.spec, mirror), None):
            raise BatchError(fault)
        wave = await self._send_again(chosen, mirror)
        revived = await self._revive(job, mirror)
        return f"{tasks} will run again, as {self._site.title}'s job {wave}" + (
            f"; so will {join_names(revived)}" if revived else ""
        )

    async def _send_again(self, chosen: Selection, mirror: Mirror) -> str:
        """Under a new id of the cluster's, which is folded into the same job here."""
        submission = await mirror.submission(job := chosen.job)
        assert submission
        submission.hold = False
        wave = self._submitter.wave(submission, mirror)
        wave = wave._replace(tasks=merged(span for span, _ in chosen.parts), number=wave.folder.receipts())
        wave_id = await self._submitter.send(wave)
        job = mirror.jobs.get(job.key, job)
        fresh = [
            unseen_tasks(wave_id, span).model_copy(update={"attempts": it.attempts, "counters": it.counters})
            for span, it in chosen.parts
        ]
        layers = [*job.tasks, *fresh]
        tasks = [part(layers[number], span) for span, number in overlay([it.indexes for it in layers])]
        await mirror.put(_revised(with_tasks(job.model_copy(update={"end_time": None}), tasks)))
        return wave_id

    async def _revive(self, job: RemoteJob, mirror: Mirror) -> list[str]:
        """Bring back what was skipped because of the job, and keep what waits for it waiting."""
        revived = []
        for key in [
            key for key, it in mirror.jobs.items() if any(dep.job == job.id for dep in it.spec.after)
        ]:
            other = mirror.jobs[key]
            if not is_scripted(mirror.specs.get(other.request_id or "")) or any(
                unmeetable(other.spec, mirror)
            ):
                continue
            if other.state == State.SKIPPED:
                await self._send_again(pick(Action.RETRY, ActionTarget(other, None)), mirror)
                revived += [f"{other.id} {other.spec.name}", *await self._revive(other, mirror)]
            elif other.state in (State.QUEUED, State.HELD):
                await self._site.await_anew(other, parents_of(other.spec, mirror))
        return revived
