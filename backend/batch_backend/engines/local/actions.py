"""This module cancels, retries, holds, releases and deletes local jobs, all of a request in one commit."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from batch_backend.engines.common.actions import (
    MAX_DEPENDENTS,
    NOTHING_TO_DO,
    REQUESTS_REMEMBERED,
    ActionReport,
    examples,
    find_dependents,
    force_advice,
    in_failure_group,
    new_reports,
    nothing_picked,
    with_params,
)
from batch_backend.engines.common.task_table import EVERY_TASK
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.inputs import job_params
from batch_backend.model.errors import BadInput
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, EventType, State
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import ActionResult
from batch_backend.scheduler import requests, stopping
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import ActionRequested, Decisions, Effect
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.store.database import BALLAST_BYTES
from batch_backend.store.history import NO_INDEX, NewEvent

_RECENT_REQUESTS = "recent_actions"
"""Under this meta key is JSON: by request id and then by target, the tasks that were stopped and moved."""
_APPLIES_TO: dict[Action, tuple[Phase, ...]] = {
    Action.CANCEL: tuple(UNFINISHED),
    Action.RETRY: (Phase.FAILED, Phase.CANCELLED),
    Action.HOLD: (Phase.READY, Phase.BACKOFF, Phase.STANDBY, Phase.BLOCKED),
    Action.RELEASE: (Phase.HELD,),
    Action.DELETE: tuple(Phase),
}
"""A preview takes its examples from the tasks in these phases."""


class _LocalTarget(NamedTuple):
    """This is a target of an action, looked up before the action changes anything."""

    job: Job
    tasks: list[range] | None
    state: State
    report: ActionReport


class LocalActions:
    """`LocalActions` hands actions to the scheduler, and words what became of each target."""

    def __init__(self, dispatcher: Dispatcher, housekeeper: Housekeeper) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._housekeeper = housekeeper

    def act(self, request: ActionRequest, request_id: str | None = None) -> list[ActionResult]:
        """Do as `Engine.act` says. A deleted job's logs stay until the housekeeper sweeps."""
        reports = new_reports(request)
        targets = []
        for report in reports:
            with report:
                if target := self._look_up(request, report):
                    targets.append(target)
        for target, effect in zip(targets, self._carry_out(request, request_id, targets), strict=True):
            target.report.result.stopped = effect.stopped
            target.report.result.tasks = effect.moved
            if effect.applied:
                target.report.applied(_what_happened(request.action, target, effect))
            else:
                target.report.not_applicable(self._why_not(request.action, target), _advice(request, target))
        return [report.result for report in reports]

    def cancel_everything(self) -> None:
        """Cancel every job. A DAG is cancelled twice, as the first time spares its FINAL node."""
        for only_dags in (False, True):
            jobs = (job for job in self._context.state.jobs.values() if not job.belongs_to_dag)
            if targets := [str(job.id) for job in jobs if job.spec.dag or not only_dags]:
                self.act(ActionRequest(action=Action.CANCEL, targets=targets))

    def _look_up(self, request: ActionRequest, report: ActionReport) -> _LocalTarget | None:
        """Find the target, and fill in what a confirmation says of it. Return None if it names no task."""
        job, tasks = self._context.target(report.ref)
        if request.failure is not None:
            tasks = in_failure_group(tasks, self._context.store.history.failed_tasks(job.id, request.failure))
        params = job_params(self._context, job)
        tasks = with_params(tasks, params, request.where)
        if request.action == Action.DELETE and tasks is not None:
            raise BadInput(f"only a whole job can be deleted; write {job.id}, not {one_line(report.ref)}")
        report.found(str(job.id), job.spec.name, None if job.spec.gang else tasks)
        if tasks == []:
            groups = [cause.id for cause in self._context.store.history.causes(job.id)]
            report.not_applicable(nothing_picked(request, groups))
            return None
        result = report.result
        result.kept = job.spec.task_count - job.phases.count(*UNFINISHED)
        result.dependents = self._dependents(job, request.action)
        if request.preview:
            phases = _APPLIES_TO[request.action] + ((Phase.SUCCEEDED,) if request.force else ())
            result.examples = examples(params, _in_phases(job, tasks, phases))
        if request.action == Action.CANCEL:
            held: Counter[str] = Counter()
            for attempt in job.holders.values():
                if job.spec.gang or stopping.selects(tasks, attempt.task):
                    held.update(attempt.needs)
            result.frees = {name: quotas.from_millionths(amount) for name, amount in held.items()}
        return _LocalTarget(job=job, tasks=tasks, state=job.progress.state, report=report)

    def _dependents(self, job: Job, action: Action) -> list[str]:
        """Return the names of the jobs that a cancel would skip, or a retry would bring back."""
        if action not in (Action.CANCEL, Action.RETRY):
            return []
        state = self._context.state

        def affected_by(parent: int) -> Iterator[int]:
            for child_id in state.archive.dependents(parent)[:MAX_DEPENDENTS]:
                child = state.peek(child_id)
                if child and _is_affected(child, parent, action):
                    yield child_id

        return [self._context.label(job_id) for job_id in find_dependents(job.id, affected_by)]

    def _carry_out(
        self, request: ActionRequest, request_id: str | None, targets: list[_LocalTarget]
    ) -> list[Effect]:
        """Return the effect on each target: as foreseen for a preview, and as stored for a repeat."""
        foreseen = [
            requests.preview(target.job, request.action, target.tasks, request.force) for target in targets
        ]
        if request.preview or not targets:
            return foreseen
        if request.action == Action.DELETE:
            pairs = zip(targets, foreseen, strict=True)
            self._housekeeper.discard([target.job.id for target, effect in pairs if effect.applied])
            return foreseen
        store = self._context.store
        recent = json.loads(store.state.get_meta(_RECENT_REQUESTS, "{}"))
        if request_id in recent:
            effects = []
            for target in targets:
                stopped, moved = recent[request_id].get(target.report.ref, (0, 0))
                applied = target.report.ref in recent[request_id]
                effects.append(Effect(stopped=stopped, moved=moved, applied=applied))
            return effects

        def record(decisions: Decisions) -> None:
            applied = {}
            for target, effect in zip(targets, decisions.effects, strict=True):
                if effect.applied:
                    store.history.add_events(self._events(request.action, target))
                    applied[target.report.ref] = [effect.stopped, effect.moved]
            if request_id:  # in the same commit, so that no crash leaves the decision without its id
                latest = [*recent.items(), (request_id, applied)][-REQUESTS_REMEMBERED:]
                store.state.set_meta(_RECENT_REQUESTS, json.dumps(dict(latest)))

        events = [
            ActionRequested(request.action, target.job.id, target.tasks, request.force) for target in targets
        ]
        decisions = self._dispatcher.decide(events, record, ballast=BALLAST_BYTES)
        for target, effect in zip(targets, decisions.effects, strict=True):
            if (
                target.state == State.SKIPPED
                and decisions.jobs[target.job.id].progress.state != State.SKIPPED
            ):
                effect.applied = True  # by the retry of another target
        return decisions.effects

    def _events(self, action: Action, target: _LocalTarget) -> list[NewEvent]:
        """Return the event for the job's history and, if one task was named, the same for the task's."""
        now = self._context.state.now
        which = f" for tasks {format_ranges(target.tasks, 8)}" if target.tasks else ""
        histories = [NO_INDEX]
        if target.tasks and len(target.tasks) == len(target.tasks[0]) == 1:
            histories.append(target.tasks[0].start)
        return [
            NewEvent(
                job=target.job.id,
                type=EventType.STATUS_CHANGED,
                description=f"A {action} was requested{which}.",
                key=f"{action} {now}",
                time=now,
                task=task,
            )
            for task in histories
        ]

    def _why_not(self, action: Action, target: _LocalTarget) -> str:
        """Return why the action did not apply, in words that follow the target's name."""
        job, state = target.job, target.state
        if job.belongs_to_dag and (
            action == Action.DELETE or (action == Action.RETRY and job.progress.script_of)
        ):
            root = self._context.store.dag_jobs.root(job.id) or 0
            return f"is part of the DAG {self._context.label(root)}; {action} that"
        if action == Action.DELETE:
            return f"is {state.lower()}; cancel it first, or wait for it to finish"
        if action == Action.HOLD and state.finished:
            return "had already finished"
        if action != Action.RETRY:
            return NOTHING_TO_DO[action]
        if job.belongs_to_dag and state in (State.FAILED, State.CANCELLED):
            return "cannot be retried alone, as its DAG is being stopped or has moved on; retry the DAG"
        if state == State.SKIPPED:
            culprit = self._context.label(job.progress.skipped_by or 0)
            return f"was skipped because of {culprit}; retry that, or resubmit"
        if job.phases.counts[Phase.CANCELLING] or (job.spec.gang and job.phases.counts[Phase.FAILED]):
            return "is still stopping; retry it when it has stopped"
        if job.phases.counts[Phase.HELD]:
            return "has nothing failed or cancelled; what is held needs `release`"
        return NOTHING_TO_DO[action]


def _in_phases(job: Job, tasks: list[range] | None, phases: tuple[Phase, ...]) -> Iterator[range]:
    return (span for part in tasks or [EVERY_TASK] for span in job.phases.find(phases, part))


def _advice(request: ActionRequest, target: _LocalTarget) -> str:
    """Return how to run again what succeeded, if that is what a retry was refused for."""
    job = target.job
    if request.action != Action.RETRY or not any(_in_phases(job, target.tasks, (Phase.SUCCEEDED,))):
        return ""
    if job.spec.dag or job.belongs_to_dag:
        finished_dag = job.progress.state.finished and not job.belongs_to_dag
        return f"; `batch-tui resubmit {job.id}` runs the DAG anew" if finished_dag else ""
    return "" if request.force else force_advice(request, one_line(target.report.ref))


def _is_affected(child: Job, parent: int, action: Action) -> bool:
    """Return whether cancelling the parent would skip the child, or retrying it would bring it back."""
    if action == Action.RETRY:
        return child.progress.skipped_by == parent
    needs_parent = any(job == parent and when != "any" for job, when in child.progress.waiting_on)
    return needs_parent and not child.progress.state.finished


def _what_happened(action: Action, target: _LocalTarget, effect: Effect) -> str:
    spec = target.job.spec
    noun = "node" if spec.dag else "task"
    tasks = plural(effect.moved, noun)
    match action:
        case Action.CANCEL:
            parts = []
            if effect.stopped:
                parts.append(f"stopping {plural(effect.stopped, f'running {noun}')}")
            if effect.moved:
                parts.append(f"dropped {plural(effect.moved, f'waiting {noun}')}")
            return ", ".join(parts)
        case Action.RETRY:
            text = f"{tasks} will run again" if effect.moved else "is back in the queue"
            if dependents := target.report.result.dependents:
                text += f"; brings back {join_names(dependents)}"
            if spec.max_launches:
                text += "; a task at its launch limit is held until you release it"
            return text
        case Action.HOLD:
            return f"holding {tasks}" + ("; those that are running go on" if target.job.holders else "")
        case Action.RELEASE:
            return f"released {tasks}"
        case Action.DELETE:
            return "deleted, with its logs"
