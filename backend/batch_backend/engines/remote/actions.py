"""This module cancels, retries, holds, releases and deletes the jobs of a remote engine."""

from collections import Counter, defaultdict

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
from batch_backend.engines.remote.driver import ActionTarget, Driver
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged
from batch_backend.model.text import one_line
from batch_backend.model.views import ActionResult, EngineInfo

_RUNNING = {State.RUNNING, State.ASSIGNED}
APPLIES_TO = {
    Action.CANCEL: _RUNNING | {State.PENDING, State.HELD},
    Action.RETRY: {State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN},
    Action.HOLD: {State.PENDING},
    Action.RELEASE: {State.HELD},
    Action.DELETE: set(State),
}
"""These are the states of the tasks that each action changes."""


def applies_to(action: Action, force: bool) -> set[State]:
    """Return the states of the tasks that the action changes, if it is forced or not."""
    return APPLIES_TO[action] | ({State.SUCCEEDED} if force else set())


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
            possible = ", ".join(self._info.actions)
            raise BatchError(f"{self._info.name} cannot {action} jobs; what it can do is {possible}")
        if request.preview:
            await self._poller.ensure_loaded()
        else:  # decide on what is so now
            await self._poller.refresh()
        repeated = request_id in self._mirror.recent_actions
        affected = self._affected_children(action)
        reports = new_reports(request)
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
        if tasks and (action == Action.DELETE or action in self._driver.whole_jobs_only):
            report.refused(f"{self._info.name} can only {action} a whole job", advice=f"; write {job.id}")
            return None

        states = applies_to(action, request.force)
        counts = Counter(job.counts)
        if tasks:
            parts = list(tables.tasks_within(job, tasks))
            tasks = merged(span for span, record in parts if record.state in states)
            counts = Counter()
            for span, record in parts:
                counts[record.state] += len(span)
        if repeated and _has_taken_effect(action, job, counts):
            report.applied(f"the {action} has taken effect")
            return None

        result = report.result
        result.stopped = sum(counts[state] for state in states & _RUNNING)
        result.tasks = sum(counts[state] for state in states - _RUNNING)
        result.kept = sum(count for state, count in job.counts.items() if state.finished)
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
            return None
        if request.preview:
            spans = (span for span, record in tables.tasks_within(job, tasks) if record.state in states)
            result.examples = examples(job.params, spans)
        result.caveat = self._driver.caveats.get(action, "")
        report.applied(result.caveat or action)  # for a preview; otherwise the driver has the last word
        return ActionTarget(job, tasks, request.force)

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
        for (report, target), outcome in zip(to_send.items(), outcomes, strict=True):
            job = self._mirror.jobs.get(target.job.key)
            if outcome.applied and job and doubt:
                report.unconfirmed(f"{outcome.message}, {doubt}")
                continue
            if outcome.applied and job:
                outcome = self._driver.confirm(action, target, outcome, job)
            if outcome.applied:
                report.applied(outcome.message)
            else:
                report.refused(outcome.message)
