"""This module carries out actions on a cluster, and checks that they took."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from batch_backend.engines.cluster import packs, stages
from batch_backend.engines.cluster.adapter import ClusterAdapter, Selection, by_submit_id, unfinished
from batch_backend.engines.cluster.cut_offs import is_cut_off
from batch_backend.engines.cluster.editor import Editor
from batch_backend.engines.cluster.explain import unfinished_parents
from batch_backend.engines.cluster.jobs import is_scripted, resubmitted, revised, script_folder
from batch_backend.engines.cluster.memos import JobMemo, job_memo, submit_id_of, task_memo, with_memo
from batch_backend.engines.cluster.reruns import NativeRetrier
from batch_backend.engines.cluster.rows import Order
from batch_backend.engines.cluster.submitter import ClusterSubmitter, dependency_problems
from batch_backend.engines.cluster.tools import CommandRefused
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.remote.actions import affects
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import TARGET, RemoteJob
from batch_backend.engines.remote.tables import tasks_within
from batch_backend.engines.remote.wording import task_why
from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged
from batch_backend.model.units import plural


class _Command(NamedTuple):
    """A `_Command` describes an action that the cluster has a command for."""

    past_tense: str
    order_if_seen: str | None = None
    order_if_unseen: str | None = None
    """The cluster cannot act on a task that is packed, or that it has yet to make, so task.sh obeys this."""
    dag_states: tuple[State, ...] = ()
    """On a whole DAG, it has taken once the DAG is in one of these states, whatever its nodes show."""


_COMMANDS = {
    Action.CANCEL: _Command(
        "cancelled",
        order_if_seen="cancel",
        order_if_unseen="drop",
        dag_states=(State.CANCELLING, State.CANCELLED),
    ),
    Action.HOLD: _Command("held", order_if_unseen="hold", dag_states=(State.HELD,)),
    Action.RELEASE: _Command("released", order_if_seen="release", order_if_unseen="release"),
    Action.PAUSE: _Command("paused"),
    Action.RESUME: _Command("resumed"),
    Action.DELETE: None,
    Action.RETRY: None,
    Action.EDIT: None,
}


def _select(action: Action, job: RemoteJob, spans: list[range] | None, *, force: bool = False) -> Selection:
    parts = [(span, tasks) for span, tasks in tasks_within(job, spans) if affects(action, tasks, force)]
    if action == Action.HOLD:  # an allocation that is running goes on
        parts = [(span, tasks) for span, tasks in parts if not task_memo(tasks).get("inside")]
    return Selection(job, parts, whole=spans is None)


def still_waiting(job: RemoteJob, parts: stages.Parts) -> Selection:
    """Return those of the parts that wait in the cluster's queue."""
    waiting = [(span, tasks) for span, tasks in parts if tasks.state in (State.PENDING, State.HELD)]
    return Selection(job, [(span, tasks) for span, tasks in waiting if not is_cut_off(tasks)], whole=False)


def _count(selection: Selection) -> int:
    return sum(len(span) for span, _ in selection.parts)


def keeps_parallelism(selection: Selection) -> bool:
    """Return whether the job stays within its limit if these tasks are submitted beside its others."""
    spec = selection.job.spec

    def count_allocations(tasks: Iterable[range]) -> int:
        return sum(map(len, packs.allocations(spec, tasks)))

    others = sum(map(count_allocations, unfinished(selection.job).values()))
    return not others or others + count_allocations(span for span, _ in selection.parts) <= spec.width


def _orders(action: Action, selection: Selection) -> Iterator[Order]:
    """Yield the orders that record this action."""
    seen, unseen = [], []
    for span, tasks in selection.parts:
        memo = task_memo(tasks)
        if action == Action.RELEASE and memo.get("held") == "launch-limit":
            launches = len(tasks.attempts) + 1
            yield Order("allow", submit_id_of(tasks), first=span.start, last=span.start, launches=launches)
        if not memo.get("unseen") and not (action == Action.CANCEL and selection.job.spec.pack):
            seen.append((span, tasks))
        elif is_scripted(selection.job.spec):
            unseen.append((span, tasks))
    command = _COMMANDS[action]
    assert command
    for verb, parts in ((command.order_if_seen, seen), (command.order_if_unseen, unseen)):
        if verb:
            for submit_id, spans in by_submit_id(parts).items():
                yield from (Order(verb, submit_id, first=span.start, last=span[-1]) for span in spans)


def _refusal(action: Action, target: ActionTarget) -> str | None:
    """Return why the cluster's command is not even tried, if it is not."""
    job = target.job
    if action == Action.PAUSE and (job.spec.dag or job.parent):
        return f"DAGMan would go on with other nodes; use `batch-tui hold {TARGET}`"
    if action in (Action.HOLD, Action.PAUSE) and job.spec.pack and target.tasks is not None:
        return f"its tasks share allocations, so you can only {action} the whole job"
    if action == Action.HOLD and job.spec.pack and not _select(action, job, None).parts:
        return "all its waiting tasks are in allocations that are running, which a hold does not stop"
    return None


def _is_by_order(action: Action, selection: Selection) -> bool:
    """Return whether only the script can do it, as the cluster would stop the whole allocation."""
    return action == Action.CANCEL and bool(selection.job.spec.pack) and not selection.whole


def _was_scripted_here(job: RemoteJob, mirror: Mirror) -> bool:
    return is_scripted(mirror.specs.get(job.request_id or ""))


def _deletion(job: RemoteJob) -> ActionOutcome:
    if job.parent:
        return ActionOutcome(False, f"it is part of the DAG {job.parent}; delete that")
    return ActionOutcome(True, "forgotten here, with the logs that we keep")


class Revival(NamedTuple):
    """A `Revival` names the jobs whose skipped tasks a retry brought back, and those where it could not."""

    revived: list[str]
    left: list[str]


class Operator:
    """An `Operator` carries out actions on one cluster, one request at a time."""

    def __init__(self, adapter: ClusterAdapter, submitter: ClusterSubmitter) -> None:
        self._adapter = adapter
        self._submitter = submitter
        self.editor = Editor(adapter, submitter)
        self._native = NativeRetrier(adapter, submitter, self.editor)
        self.acting = asyncio.Lock()
        """Whoever changes jobs on the cluster holds this."""

    async def act(self, action: Action, targets: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        """Return an outcome for each target. After a command, `confirm` has the last word."""
        if action == Action.DELETE:
            return [_deletion(target.job) for target in targets]
        async with self.acting:
            if _COMMANDS[action]:
                return await self._apply(action, targets, mirror)
            outcomes = []
            for target in targets:
                job = mirror.jobs.get(target.job.key, target.job)
                try:
                    if action == Action.EDIT and target.edit:
                        message = await self.editor.apply(action, job, target.edit, mirror)
                    else:
                        selection = _select(action, job, target.tasks, force=target.force)
                        message = await self._retry(selection, target, mirror)
                    outcomes.append(ActionOutcome(True, message))
                except BatchError as error:
                    outcomes.append(ActionOutcome(False, str(error)))
            return outcomes

    async def retry_caveat(self, target: ActionTarget, mirror: Mirror) -> str:
        """Return what to know before the target is retried. Raise a `BatchError` if it cannot be."""
        if _was_scripted_here(target.job, mirror):
            return ""
        selection = _select(Action.RETRY, target.job, target.tasks, force=target.force)
        rerun = await self._native.plan(selection, target, mirror)
        return rerun.caveat

    async def save_orders(self, orders: dict[str, list[list[Any]]], mirror: Mirror) -> None:
        """Replace the orders of the jobs with these keys: in the mirror, and where task.sh reads them."""
        jobs = [
            revised(with_memo(mirror.jobs[key], {"orders": orders[key]}))
            for key in orders
            if key in mirror.jobs
        ]
        await mirror.put(*jobs)
        for job in jobs:
            if folder := script_folder(self._adapter.root, job.request_id, job.spec):
                await asyncio.to_thread(folder.write_orders, orders[job.key])

    async def _apply(
        self, action: Action, targets: list[ActionTarget], mirror: Mirror
    ) -> list[ActionOutcome]:
        refusals = [_refusal(action, target) for target in targets]
        selections = [  # a follow-up may have submitted some of the tasks again meanwhile
            _select(action, mirror.jobs.get(target.job.key, target.job), target.tasks)
            for target, refusal in zip(targets, refusals, strict=True)
            if not refusal
        ]
        before: dict[str, list[list[Any]]] = {}
        after: dict[str, list[list[Any]]] = {}
        for selection in selections:
            key = selection.job.key
            before[key] = job_memo(selection.job).get("orders", [])
            after.setdefault(key, list(before[key])).extend(map(list, _orders(action, selection)))
        complaint = ""
        try:
            await self.save_orders(after, mirror)
            await self._adapter.apply(action, [one for one in selections if not _is_by_order(action, one)])
        except CommandRefused as error:  # perhaps only for some tasks; the next poll tells which
            complaint = error.complaint
        except BatchError:
            await self.save_orders(before, mirror)
            raise
        message = f"{self._adapter.title} was asked to {action} it"
        return [ActionOutcome(not refusal, refusal or message, complaint) for refusal in refusals]

    def confirm(
        self, action: Action, target: ActionTarget, outcome: ActionOutcome, job: RemoteJob
    ) -> ActionOutcome:
        """Return whether the action took, judged by `job` as a later poll found it.

        The queue decides, because the tools often say nothing of a job that they did not touch.
        """
        command = _COMMANDS[action]
        if not command:
            return outcome
        if job.spec.dag and target.tasks is None and job.state in command.dag_states:
            return ActionOutcome(True, f"the DAG is {job.state.lower()}")
        done = command.past_tense
        spans = merged(span for span, _ in _select(action, target.job, target.tasks).parts)
        if not spans:
            return ActionOutcome(True, done)

        if untouched := _select(action, job, spans).parts:
            count = plural(sum(len(span) for span, _ in untouched), "task")
            _, tasks = untouched[0]
            if outcome.complaint:
                cause = f"{self._adapter.title} said: {outcome.complaint}"
            else:
                cause = task_why(job, tasks).text
            return ActionOutcome(False, f"not {done}: {count} still {tasks.state.lower()}. {cause}")

        states: Counter[State] = Counter()
        for span, tasks in tasks_within(job, spans):
            states[tasks.state] += len(span)
        changed = {
            Action.CANCEL: states[State.CANCELLED] + states[State.CANCELLING] + states[State.SKIPPED],
            Action.HOLD: states[State.HELD],
            Action.RELEASE: states.total() - states[State.HELD],
            Action.PAUSE: states[State.RUNNING] + states[State.PENDING],
            Action.RESUME: states.total(),
        }[action]
        if not changed:
            instead = join_names([state.lower() for state in states])
            return ActionOutcome(False, f"not {done}: by then it was {instead}")
        return ActionOutcome(True, f"{plural(changed, 'task')} {done}")

    async def _retry(self, selection: Selection, target: ActionTarget, mirror: Mirror) -> str:
        """Retry the tasks with any change made, and return the message that says how."""
        job = selection.job
        if not selection.parts:
            return "it has just been retried"
        if _was_scripted_here(job, mirror):
            if target.command:
                raise BatchError("--command: it runs a script of ours, and so needs none")
            message = await self._retry_scripted(selection, target.edit, mirror, force=target.force)
        else:
            message = await self._native.retry(selection, target, mirror)
        revival = Revival([], [])
        await self.revive_dependents(job, mirror, revival)
        if revival.revived:
            message += f"; so will {join_names(revival.revived)}"
        if revival.left:
            message += (
                f"; the skipped tasks of {join_names(revival.left)} would pass its limit on parallelism, "
                "so retry it when its others have ended"
            )
        return message

    async def _retry_scripted(
        self, selection: Selection, edit: Edit | None, mirror: Mirror, *, force: bool
    ) -> str:
        job = selection.job
        earlier = mirror.by_id(job.spec.after_each or "")
        selection = selection._replace(parts=stages.runnable(selection.parts, job, earlier))
        count = _count(selection)
        if not count:
            raise BatchError(f"the tasks that these follow did not succeed; retry job {job.spec.after_each}")
        if job.spec.pack and not job.state.finished:
            raise BatchError("its tasks share allocations; retry when its other tasks have ended")
        if not keeps_parallelism(selection):
            raise BatchError(
                "its limit on parallelism could not be kept; retry when its other tasks have ended"
            )
        if problem := next(dependency_problems(job.spec, mirror), None):
            raise BatchError(problem)
        changed = f"{await self.editor.apply(Action.RETRY, job, edit, mirror)}; " if edit else ""
        if job.spec.pack:
            afresh = JobMemo(cut_off_under=[], settled_counts=[], forced=force)
            await mirror.put(with_memo(mirror.jobs.get(job.key, job), afresh))
        try:
            submit_id = await self.submit_again(selection, mirror, force=force)
        except BatchError as error:
            raise BatchError(f"{changed}{error}") from None
        return f"{changed}{plural(count, 'task')} will run again, as {self._adapter.title}'s job {submit_id}"

    async def submit_again(
        self, selection: Selection, mirror: Mirror, *, force: bool = False, continues: Sequence[str] = ()
    ) -> str:
        """Submit the tasks again, and return their new submit id. Here they stay part of the same job."""
        submission = await mirror.submission(selection.job)
        assert submission
        submission.hold = False
        plan = self._submitter.plan(submission, mirror)
        spans = merged(span for span, _ in selection.parts)
        submit_id = await self._submitter.send(
            plan._replace(tasks=spans, number=plan.folder.count_receipts(), force=force, continues=continues)
        )
        job = mirror.jobs.get(selection.job.key, selection.job)
        await mirror.put(resubmitted(job, selection.parts, submit_id))
        return submit_id

    async def revive_dependents(self, job: RemoteJob, mirror: Mirror, revival: Revival) -> None:
        """Bring back the tasks that were skipped because of this job, and add their jobs to `revival`.

        The tasks that still wait for it are kept waiting.
        """
        keys = [
            key
            for key, other in mirror.jobs.items()
            if job.id in (other.spec.after_each, *(dependency.job for dependency in other.spec.after))
        ]
        for key in keys:
            child = mirror.jobs[key]
            if not _was_scripted_here(child, mirror) or any(dependency_problems(child.spec, mirror)):
                continue
            earlier = mirror.by_id(child.spec.after_each or "")
            parts = list(tasks_within(child, None))
            if (waiting := still_waiting(child, parts)).parts:
                parents = unfinished_parents(child.spec, mirror.by_id)
                await self._adapter.renew_dependency(waiting, parents, earlier)
            parts = [(span, tasks) for span, tasks in parts if tasks.state == State.SKIPPED]
            skipped = Selection(child, stages.runnable(parts, child, earlier), whole=False)
            if skipped.parts and not keeps_parallelism(skipped):
                revival.left.append(f"{child.id} {child.spec.name}")
            elif skipped.parts:
                await self.submit_again(skipped, mirror)
                revival.revived.append(f"{child.id} {child.spec.name}")
                await self.revive_dependents(child, mirror, revival)
