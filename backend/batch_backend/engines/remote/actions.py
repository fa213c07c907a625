"""This module carries out actions on the jobs of a remote engine, and records an event for each."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

from batch_backend.engines.common.actions import (
    MAX_DEPENDENTS,
    NOTHING_TO_DO,
    ActionReport,
    examples,
    find_dependents,
    force_advice,
    in_failure_group,
    new_reports,
    nothing_picked,
    with_params,
)
from batch_backend.engines.remote import tables, wording
from batch_backend.engines.remote.driver import ActionTarget, CommandNeeded, Driver
from batch_backend.engines.remote.edits import Edit, plan_edit
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller
from batch_backend.engines.remote.records import RemoteJob, TaskRange, event
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, State
from batch_backend.model.targets import format_ranges, merged
from batch_backend.model.text import one_line
from batch_backend.model.views import ActionResult, EngineInfo

_RUNNING = {State.RUNNING, State.ASSIGNED}
APPLIES_TO = {
    Action.CANCEL: _RUNNING | {State.PENDING, State.HELD},
    Action.RETRY: {State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN},
    Action.HOLD: {State.PENDING},
    Action.RELEASE: {State.HELD},
    Action.DELETE: set(State),
    Action.EDIT: set(State),
    Action.PAUSE: {State.RUNNING, State.PENDING},
    Action.RESUME: {State.RUNNING, State.PENDING},
}
"""These are the states of the tasks that each action changes."""
_DEPEND_ON_PAUSES = (Action.HOLD, Action.PAUSE, Action.RESUME)
"""Of these, a resume is only for paused tasks, and the others only for the rest."""


def applies_to(action: Action, force: bool) -> set[State]:
    """Return the states of the tasks that the action changes, if it is forced or not."""
    return APPLIES_TO[action] | ({State.SUCCEEDED} if force else set())


def affects(action: Action, tasks: TaskRange, force: bool = False) -> bool:
    """Return whether the action changes these tasks."""
    if action in _DEPEND_ON_PAUSES and tasks.is_paused != (action == Action.RESUME):
        return False
    return tasks.state in applies_to(action, force)


def _has_taken_effect(action: Action, job: RemoteJob, counts: Counter[State]) -> bool:
    """Return whether the target, whose tasks are in `counts`, stands as a cancel or a hold would leave it."""
    if action not in (Action.CANCEL, Action.HOLD):
        return False
    states_after = {State.CANCELLING, State.CANCELLED} if action == Action.CANCEL else {State.HELD}
    if job.state in states_after:
        return True
    return APPLIES_TO[action].isdisjoint(counts) and not states_after.isdisjoint(counts)


class RemoteActions:
    """`RemoteActions` works out what an action applies to, has the driver do it, and checks the result."""

    def __init__(
        self, info: EngineInfo, driver: Driver, mirror: Mirror, poller: Poller, finder: Finder
    ) -> None:
        self._info = info
        self._driver = driver
        self._mirror = mirror
        self._poller = poller
        self._finder = finder

    async def act(self, request: ActionRequest, request_id: str | None) -> list[ActionResult]:
        """Do as `Engine.act` says.

        A request's id is stored before the engine is asked. So a repeat may or may not have reached the
        engine the first time, and is sent only for the targets that do not show its effect.
        """
        action = request.action
        if action not in self._info.actions:
            raise BatchError(self.cannot(action))
        if request.preview:
            await self._poller.ensure_loaded()
        else:  # decide on what is so now
            await self._poller.refresh()
        repeated = request_id in self._mirror.recent_actions
        affected = self._affected_children(action)
        reports = new_reports(request, is_slurm=self._info.kind == "slurm")
        to_send = {}
        for report in reports:
            with report:
                if target := await self._look_up(request, report, repeated):
                    to_send[report] = target
                    dependents = find_dependents(target.job.id, lambda job: affected[job][:MAX_DEPENDENTS])
                    jobs = [self._mirror.by_id(job_id) for job_id in dependents]
                    report.result.dependents = [f"{job.id} {job.spec.name}" for job in jobs if job]
        if to_send and not request.preview:
            if request_id and not repeated:
                await self._mirror.save_action(request_id)
            await self._carry_out(action, to_send)
        return [report.result for report in reports]

    def cannot(self, action: Action) -> str:
        """Return the message for an action that the engine lacks."""
        if reason := self._driver.impossible.get(action):
            return f"{self._info.name} cannot {action} jobs: {reason}"
        return f"{self._info.name} cannot {action} jobs; what it can do is {', '.join(self._info.actions)}"

    def _affected_children(self, action: Action) -> defaultdict[str, list[str]]:
        """Return, by job id, the jobs that cancelling it would skip or retrying it would bring back."""
        if action == Action.CANCEL:
            states = [State.QUEUED, State.HELD]
        elif action == Action.RETRY and self._driver.retry_revives_skipped:
            states = [State.SKIPPED]
        else:
            states = []
        children = defaultdict(list)
        for job in self._mirror.jobs.values():
            if job.state in states:
                for dependency in job.spec.after:
                    if dependency.when != "any":
                        children[dependency.job].append(job.id)
            waiting = {state.for_task for state in states}
            if job.spec.after_each and not waiting.isdisjoint(job.counts):
                children[job.spec.after_each].append(job.id)
        return children

    async def _look_up(
        self, request: ActionRequest, report: ActionReport, repeated: bool
    ) -> ActionTarget | None:
        """Find the target, and fill in what a confirmation says of it. Return None if nothing is sent."""
        action = request.action
        job, tasks = await self._finder.target(report.ref)
        if action == Action.RETRY or request.failure is not None or request.where:
            job = await self._finder.detailed(job.id)
        groups = {}
        if request.failure is not None:
            groups = {failure.id: failure.tasks for failure in wording.failures(job)}
            tasks = in_failure_group(tasks, groups.get(request.failure, []))
        tasks = with_params(tasks, job.params, request.where)
        report.found(job.id, job.spec.name, tasks)
        if tasks == []:
            report.not_applicable(nothing_picked(request, list(groups)))
            return None
        if tasks and (action in (Action.DELETE, Action.EDIT) or action in self._driver.whole_jobs_only):
            report.refused(f"{self._info.name} can only {action} a whole job", advice=f"; write {job.id}")
            return None

        try:
            edit = self._edit(request, job)
        except BatchError as error:
            report.refused(job.addressed(str(error)))
            return None
        if action == Action.EDIT:
            if not edit:
                report.not_applicable(NOTHING_TO_DO[action])
                return None
            report.applied(f"changed {edit.words}")
            return ActionTarget(job, None, edit=edit)
        if not self._count(request, report, job, tasks, repeated):
            return None
        parts = tables.tasks_within(job, tasks)
        spans = merged(span for span, record in parts if affects(action, record, request.force))
        target = ActionTarget(
            job,
            None if tasks is None else spans,
            force=request.force,
            edit=edit,
            environment=request.environment,
            command=request.command,
        )
        if request.preview:
            report.result.examples = examples(job.params, spans)
            try:
                report.result.caveat = await self._poller.call(
                    self._driver.caveat(action, target, self._mirror)
                )
            except BatchError as error:
                report.refused(job.addressed(str(error)))
                if isinstance(error, CommandNeeded):
                    report.result.command_draft = error.draft
                return None
            report.applied(report.result.caveat or action)
        return target

    def _edit(self, request: ActionRequest, job: RemoteJob) -> Edit | None:
        """Return what the request changes in the job, if anything. Raise a `BatchError` if it cannot."""
        if not request.change:
            return None
        edit = plan_edit(job, request.change, self._mirror.jobs.values())
        if edit.values or edit.to_front:
            self._driver.check_edit(request.action, job, edit, self._mirror)
        return edit if edit.values else None

    def _count(
        self,
        request: ActionRequest,
        report: ActionReport,
        job: RemoteJob,
        tasks: list[range] | None,
        repeated: bool,
    ) -> bool:
        """Put in the report how many tasks change. If none does, say so and return False."""
        action = request.action
        states = applies_to(action, request.force)
        counts = Counter(job.counts)
        if tasks or action in _DEPEND_ON_PAUSES:
            counts = Counter()
            for span, record in tables.tasks_within(job, tasks):
                if record.state not in states or affects(action, record, request.force):
                    counts[record.state] += len(span)
        if repeated and _has_taken_effect(action, job, counts):
            report.applied(f"the {action} has taken effect")
            return False

        result = report.result
        result.stopped = sum(counts[state] for state in states & _RUNNING)
        result.tasks = sum(counts[state] for state in states - _RUNNING)
        result.kept = sum(count for state, count in job.counts.items() if state.finished)
        if action == Action.RESUME:
            result.tasks += result.stopped
            result.stopped = 0
        if action == Action.CANCEL and result.stopped:
            result.frees = {name: amount * result.stopped for name, amount in job.needs.items()}
        if action == Action.DELETE:
            applies = job.state.finished
        else:
            cancels_whole_job = action == Action.CANCEL and tasks is None and not job.state.finished
            applies = cancels_whole_job or result.stopped + result.tasks > 0
        if not applies:
            advice = ""
            if action == Action.RETRY and counts[State.SUCCEEDED] and not (job.nodes or job.parent):
                advice = force_advice(request, one_line(report.ref), self._info.name)
            report.not_applicable(NOTHING_TO_DO[action], advice)
        return applies

    async def _carry_out(self, action: Action, to_send: dict[ActionReport, ActionTarget]) -> None:
        targets = list(to_send.values())
        outcomes = await self._poller.call(self._driver.act(action, targets, self._mirror))
        if action == Action.DELETE:
            deleted = [
                target.job for target, outcome in zip(targets, outcomes, strict=True) if outcome.applied
            ]
            await self._mirror.forget(deleted)
            await self._driver.discard(deleted)
        doubt = None
        try:
            await self._poller.refresh()
        except Unreachable as error:
            if self._driver.confirms:
                doubt = f"but whether that took is not known: {error}"
        events = {}
        for (report, target), outcome in zip(to_send.items(), outcomes, strict=True):
            job = self._mirror.jobs.get(target.job.key)
            if outcome.applied and job and not doubt:
                outcome = self._driver.confirm(action, target, outcome, job)
            if not outcome.applied:
                report.refused(target.job.addressed(outcome.message))
                continue
            if job and doubt and action not in (Action.EDIT, Action.RETRY):
                report.unconfirmed(f"{outcome.message}, {doubt}")
            else:
                report.applied(outcome.message)
            which = f" of {format_ranges(target.tasks, 4)}" if target.tasks else ""
            text = one_line(f"{action.capitalize()}{which} by request: {outcome.message}")
            events[target.job.key] = event(datetime.now(UTC), text)
        await self._mirror.record(events)
