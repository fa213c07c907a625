"""This module carries out actions on local jobs, such as a cancel, all of a request in one commit."""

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
from batch_backend.engines.local import edits
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.edits import TOO_OLD_TO_STEER
from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.inputs import job_params
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, EventType, State
from batch_backend.model.targets import format_ranges
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import ActionResult
from batch_backend.scheduler import pausing, requests, stopping
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import ActionRequested, Decisions, Effect, EverythingPaused
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.store.database import BALLAST_BYTES
from batch_backend.store.history import NO_INDEX, NewEvent

_RECENT_REQUESTS = "recent_actions"
"""Under this meta key is JSON: by request id and then by target, the tasks that were stopped and moved."""
_APPLIES_TO: dict[Action, tuple[Phase, ...]] = {
    Action.CANCEL: tuple(UNFINISHED),
    Action.RETRY: (Phase.FAILED, Phase.CANCELLED),
    Action.HOLD: (Phase.READY, Phase.BACKOFF, Phase.STANDBY, Phase.BLOCKED, Phase.PAUSED),
    Action.RELEASE: (Phase.HELD,),
    Action.DELETE: tuple(Phase),
    Action.EDIT: (),
    Action.PAUSE: (Phase.RUNNING, Phase.ASSIGNED, Phase.STANDBY, *pausing.PAUSABLE),
    Action.RESUME: (Phase.PAUSED,),
}
"""A preview takes its examples from the tasks in these phases."""


class _LocalTarget(NamedTuple):
    """This is a target of an action, looked up before the action changes anything."""

    job: Job
    tasks: list[range] | None
    state: State
    report: ActionReport
    changes: str
    """This says what an edit or a retry changes in the job's spec."""


class LocalActions:
    """`LocalActions` hands actions to the scheduler, and words what became of each target."""

    def __init__(self, dispatcher: Dispatcher, housekeeper: Housekeeper) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._housekeeper = housekeeper

    async def act(self, request: ActionRequest, request_id: str | None) -> list[ActionResult]:
        """Do as `Engine.act` says."""
        results, changed = self._act(request, request_id)
        if request.action == Action.DELETE and not request.preview:
            await self._housekeeper.sweep_deleted(changed)
        return results

    def _act(self, request: ActionRequest, request_id: str | None) -> tuple[list[ActionResult], list[Job]]:
        """Carry out the request. Return its results, and the jobs that it applied to."""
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
                target.report.applied(self._what_happened(request, target, effect))
            else:
                target.report.not_applicable(self._why_not(request.action, target), _advice(request, target))
        changed = [target.job for target in targets if target.report.result.applied]
        return [report.result for report in reports], changed

    def set_paused(self, paused: bool) -> ActionResult:
        """Pause everything, with the jobs to come, or resume all that is paused."""
        store = self._context.store
        if paused and not self._can_freeze:
            raise BatchError(TOO_OLD_TO_STEER)

        def record(decisions: Decisions) -> None:
            store.state.set_paused(paused)
            text = f"Everything was {'paused' if paused else 'resumed'}, and this job with it."
            store.history.add_events([self._event(job.id, text) for job in decisions.swept])

        (effect,) = self._dispatcher.decide([EverythingPaused(paused)], record, ballast=BALLAST_BYTES).effects
        if not effect.applied:
            message = "Everything is already paused" if paused else "Nothing is paused"
        elif paused:
            frozen = f"froze {plural(effect.stopped, 'running task')}, and " if effect.stopped else ""
            message = f"Paused everything: {frozen}nothing starts until `batch-tui resume --all`"
        else:
            waiting = sum(map(pausing.is_resuming, self._context.state.frozen.values()))
            message = f"Resumed everything{_still_frozen(waiting)}"
        return ActionResult(
            target="everything",
            applied=effect.applied,
            message=message,
            stopped=effect.stopped,
            tasks=effect.moved,
        )

    def cancel_everything(self) -> None:
        """Cancel every job. A DAG is cancelled twice, as the first time spares its FINAL node."""
        for only_dags in (False, True):
            jobs = (job for job in self._context.state.jobs.values() if not job.belongs_to_dag)
            if targets := [str(job.id) for job in jobs if job.spec.dag or not only_dags]:
                self._act(ActionRequest(action=Action.CANCEL, targets=targets), None)

    def _look_up(self, request: ActionRequest, report: ActionReport) -> _LocalTarget | None:
        """Find the target, and fill in what a confirmation says of it. Return None if it names no task."""
        job, tasks = self._context.target(report.ref)
        if request.failure is not None:
            tasks = in_failure_group(tasks, self._context.store.history.failed_tasks(job.id, request.failure))
        params = job_params(self._context, job)
        tasks = with_params(tasks, params, request.where)
        if request.action in (Action.DELETE, Action.EDIT) and tasks is not None:
            done = "deleted" if request.action == Action.DELETE else "edited"
            raise BadInput(f"only a whole job can be {done}; write {job.id}, not {one_line(report.ref)}")
        report.found(str(job.id), job.spec.name, None if job.spec.gang else tasks)
        if tasks == []:
            groups = [cause.id for cause in self._context.store.history.causes(job.id)]
            report.not_applicable(nothing_picked(request, groups))
            return None
        if reason := self._refusal(request, job):
            report.refused(reason)
            return None
        changes = edits.what_changes(self._context, job, request.change) if request.change else ""
        if request.action == Action.EDIT and not changes:
            is_first = request.change and request.change.to_front
            report.not_applicable("is already at the front" if is_first else NOTHING_TO_DO[Action.EDIT])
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
        return _LocalTarget(job=job, tasks=tasks, state=job.progress.state, report=report, changes=changes)

    def _refusal(self, request: ActionRequest, job: Job) -> str | None:
        if request.change:
            return edits.refusal(self._context, job, request.action, request.change)
        if request.action == Action.PAUSE and (job.holders or job.spec.dag) and not self._can_freeze:
            return TOO_OLD_TO_STEER
        return None

    @property
    def _can_freeze(self) -> bool:
        return "freeze" in self._context.runner_features

    def _what_happened(self, request: ActionRequest, target: _LocalTarget, effect: Effect) -> str:
        if request.action == Action.EDIT and request.change:
            caveat = "" if request.preview else edits.caveat(self._context, target.job, request.change)
            return f"changed {target.changes}{caveat}"
        text = _what_happened(request.action, target, effect)
        if request.action == Action.RESUME:
            text += _still_frozen(sum(map(pausing.is_resuming, target.job.holders.values())))
        return f"{text}; changed {target.changes}" if target.changes else text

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
                    if request.change and request.change.variables:
                        store.submissions.set_variables(target.job.id, request.change.variables)
                    applied[target.report.ref] = [effect.stopped, effect.moved]
            if request_id:  # in the same commit, so that no crash leaves the decision without its id
                latest = [*recent.items(), (request_id, applied)][-REQUESTS_REMEMBERED:]
                store.state.set_meta(_RECENT_REQUESTS, json.dumps(dict(latest)))

        events = [
            ActionRequested(request.action, target.job.id, target.tasks, request.force, request.change)
            for target in targets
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
        which = f" for tasks {format_ranges(target.tasks, 8)}" if target.tasks else ""
        text = f"An edit changed {target.changes}."
        if action != Action.EDIT:
            changed = f", and changed {target.changes}" if target.changes else ""
            text = f"A {action} was requested{which}{changed}."
        events = [self._event(target.job.id, text)]
        if target.tasks and len(target.tasks) == len(target.tasks[0]) == 1:
            events.append(self._event(target.job.id, text, target.tasks[0].start))
        return events

    def _event(self, job: int, text: str, task: int = NO_INDEX) -> NewEvent:
        """Return an event that folds with no other."""
        now = self._context.state.now
        kind = EventType.STATUS_CHANGED
        return NewEvent(job=job, type=kind, description=text, key=f"request {now}", time=now, task=task)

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
        if action in (Action.HOLD, Action.PAUSE) and state.finished:
            return "had already finished"
        if action != Action.RETRY:
            return NOTHING_TO_DO[action]
        if job.belongs_to_dag and state in (State.FAILED, State.CANCELLED):
            return "cannot be retried alone, as its DAG is being stopped or has moved on; retry the DAG"
        if state == State.SKIPPED:
            culprit = self._context.label(job.progress.skipped_by or int(job.spec.after_each or 0))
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
        follows = child.spec.after_each == str(parent) and bool(child.phases.counts[Phase.SKIPPED])
        return follows or child.progress.skipped_by == parent
    if child.spec.after_each == str(parent) and child.phases.counts[Phase.BLOCKED]:
        return True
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
        case Action.EDIT:
            return "edited"
        case Action.PAUSE:
            parts = []
            if effect.stopped:
                parts.append(f"froze {plural(effect.stopped, f'running {noun}')}")
            if effect.moved:
                parts.append(f"paused {plural(effect.moved, f'waiting {noun}')}")
            return ", ".join(parts) or "paused"
        case Action.RESUME:
            return f"resumed {tasks}" if effect.moved else "resumed"


def _still_frozen(attempts: int) -> str:
    """Return words on the resumed attempts that wait for their CPUs, to follow those on the resume."""
    return f"; {plural(attempts, 'task')} will stay frozen until there are CPUs to spare" if attempts else ""
