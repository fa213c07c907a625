"""Cancel, retry, hold, release and delete: for many targets in one commit, with a result for each."""

from collections import Counter, deque
from typing import NamedTuple

from batch_backend.engines.common.wording import (
    join_names,
)
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.views import quotas
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, EventType, State
from batch_backend.model.targets import format_ranges, ranges_of
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import ActionResult
from batch_backend.scheduler import requests, stopping
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import ActionRequested, Decisions, Effect
from batch_backend.scheduler.phases import UNFINISHED, Phase
from batch_backend.store.database import BALLAST_BYTES
from batch_backend.store.history import NONE, NewEvent

_DEPENDENTS_NAMED = 50


class _Aim(NamedTuple):
    job: Job
    tasks: list[range] | None
    result: ActionResult
    state: State
    """Before the action."""


class LocalActions:
    def __init__(self, shell: Dispatcher, housekeeper: Housekeeper) -> None:
        self._dispatcher, self._context, self._housekeeper = shell, shell.context, housekeeper

    def act(self, request: ActionRequest) -> list[ActionResult]:
        action, aims, results = request.action, [], []
        for ref in dict.fromkeys(request.targets):
            try:
                aims.append(self._aim(ref, request))
                results.append(aims[-1].result)
            except BadInput as error:
                results.append(
                    ActionResult(
                        target=one_line(ref),
                        applied=False,
                        message=str(error),
                        detail="no longer there" if isinstance(error, NotFound) else str(error),
                    )
                )
        effects = [requests.preview(aim.job, action, aim.tasks) for aim in aims]
        if action == Action.DELETE and not request.preview:
            self._housekeeper.discard(
                [aim.job.id for aim, it in zip(aims, effects, strict=True) if it.applied]
            )
        elif aims and not request.preview:
            effects = self._request(action, aims)
        for aim, effect in zip(aims, effects, strict=True):
            result = aim.result
            result.applied, result.stopped, result.tasks = effect.applied, effect.stopped, effect.moved
            if effect.applied:
                result.message = self._done(action, aim, effect)
            else:
                result.detail = self._not_done(action, aim)
                result.message = f"{self._subject(aim)} {result.detail}"
        return results

    def cancel_everything(self) -> None:
        """A DAG is cancelled twice, as the first time spares its FINAL node."""
        for again in (False, True):
            jobs = (it for it in self._context.state.jobs.values() if not it.is_part)
            if targets := [str(job.id) for job in jobs if job.spec.dag or not again]:
                self.act(ActionRequest(action=Action.CANCEL, targets=targets))

    def _aim(self, ref: str, request: ActionRequest) -> _Aim:
        job, tasks = self._context.target(ref)
        if request.failure is not None:
            tasks = ranges_of(self._context.store.history.failed_tasks(job.id, request.failure))
        if request.action == Action.DELETE and tasks is not None:
            raise BadInput(f"only a whole job can be deleted; write {job.id}, not {one_line(ref)}")
        result = ActionResult(
            target=one_line(ref), job=str(job.id), name=job.spec.name, applied=False, message=""
        )
        result.kept = job.spec.task_count - job.phases.count(*UNFINISHED)
        result.dependents = self._dependents(job, request.action)
        if request.action == Action.CANCEL:
            held: Counter[str] = Counter()
            for attempt in job.holders.values():
                if job.spec.gang or stopping.selects(tasks, attempt.task):
                    held.update(attempt.needs)
            result.frees = {name: quotas.amount(amount) for name, amount in held.items()}
        return _Aim(job, tasks, result, job.progress.state)

    def _dependents(self, job: Job, action: Action) -> list[str]:
        """The jobs that a cancel would skip, or a retry bring back."""
        world = self._context.state
        found: dict[int, None] = {}
        queue = deque([job.id] if action in (Action.CANCEL, Action.RETRY) else [])
        while queue and len(found) < _DEPENDENTS_NAMED:
            parent = queue.popleft()
            for other in filter(None, map(world.peek, world.archive.dependents(parent)[:_DEPENDENTS_NAMED])):
                progress = other.progress
                needs_it = any(it == parent and when != "any" for it, when in progress.waiting_on)
                hit = (
                    needs_it and not progress.state.finished
                    if action == Action.CANCEL
                    else progress.skipped_by == parent
                )
                if hit and other.id not in found:
                    found[other.id] = None
                    queue.append(other.id)
        return list(map(self._context.label, found))

    def _request(self, action: Action, aims: list[_Aim]) -> list[Effect]:
        def also(decisions: Decisions) -> None:
            applied = (aim for aim, effect in zip(aims, decisions.effects, strict=True) if effect.applied)
            self._context.store.history.add_events(
                [event for aim in applied for event in self._events(action, aim)]
            )

        events = [ActionRequested(action, aim.job.id, aim.tasks) for aim in aims]
        decisions = self._dispatcher.decide(events, also, ballast=BALLAST_BYTES)
        for aim, effect in zip(aims, decisions.effects, strict=True):
            if aim.state == State.SKIPPED and decisions.jobs[aim.job.id].progress.state != State.SKIPPED:
                effect.applied = True  # by the retry of another target
        return decisions.effects

    def _events(self, action: Action, aim: _Aim) -> list[NewEvent]:
        now = self._context.state.now
        text = f"A {action} was requested" + (
            f" for tasks {format_ranges(aim.tasks, 8)}." if aim.tasks else "."
        )
        one = aim.tasks and len(aim.tasks) == len(aim.tasks[0]) == 1
        tasks = [NONE, aim.tasks[0].start] if aim.tasks and one else [NONE]
        return [
            NewEvent(aim.job.id, EventType.STATUS_CHANGED, text, f"{action} {now}", now, task)
            for task in tasks
        ]

    def _subject(self, aim: _Aim) -> str:
        tasks = f".{format_ranges(aim.tasks, 4)}" if aim.tasks and not aim.job.spec.gang else ""
        return f"{aim.job.id}{tasks} {aim.job.spec.name}"

    def _done(self, action: Action, aim: _Aim, effect: Effect) -> str:
        noun = "node" if aim.job.spec.dag else "task"
        tasks, spec = plural(effect.moved, noun), aim.job.spec
        match action:
            case Action.CANCEL:
                parts = [f"stopping {plural(effect.stopped, f'running {noun}')}"] * bool(effect.stopped)
                text = ", ".join(
                    parts + [f"dropped {plural(effect.moved, f'waiting {noun}')}"] * bool(effect.moved)
                )
            case Action.RETRY:
                text = f"{tasks} will run again" if effect.moved else "is back in the queue"
                if aim.result.dependents:
                    text += f"; brings back {join_names(aim.result.dependents)}"
                if spec.max_launches:
                    text += "; a task at its launch limit is held until you release it"
            case Action.HOLD:
                text = f"holding {tasks}" + ("; those that are running go on" if aim.job.holders else "")
            case Action.RELEASE:
                text = f"released {tasks}"
            case Action.DELETE:
                text = "deleted, with its logs"
        return f"{self._subject(aim)}: {text}"

    def _not_done(self, action: Action, aim: _Aim) -> str:
        job, state = aim.job, aim.state
        if job.is_part and (action == Action.DELETE or (action == Action.RETRY and job.progress.script_of)):
            root = self._context.store.dag_jobs.root(job.id) or 0
            text = f"is part of the DAG {self._context.label(root)}; {action} that"
        elif job.is_part and action == Action.RETRY and state in (State.FAILED, State.CANCELLED):
            text = "cannot be retried alone, as its DAG is being stopped or has moved on; retry the DAG"
        elif action == Action.DELETE:
            text = f"is {state.lower()}; cancel it first, or wait for it to finish"
        elif action == Action.RELEASE:
            text = "is not held"
        elif action != Action.RETRY:
            over = state.finished or action == Action.CANCEL
            text = "had already finished" if over else "has nothing waiting that is not held"
        elif state == State.SKIPPED:
            culprit = self._context.label(job.progress.skipped_by or 0)
            text = f"was skipped because of {culprit}; retry that, or resubmit"
        elif job.phases.counts[Phase.CANCELLING] or (job.spec.gang and job.phases.counts[Phase.FAILED]):
            text = "is still stopping; retry it when it has"
        elif job.phases.counts[Phase.HELD]:
            text = "has nothing failed or cancelled; what is held needs `release`"
        else:
            text = "has nothing failed or cancelled to retry" + (
                "; `resubmit` runs it anew" if state.finished else ""
            )
        return text
