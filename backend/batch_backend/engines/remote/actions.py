"""Cancel, retry, hold, release and delete on a remote engine, with a result for each target."""

from batch_backend.engines.remote import tables, wording
from batch_backend.engines.remote.driver import ActionOutcome, ActionTarget, Driver
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.poller import Poller
from batch_backend.model.errors import BadInput, BatchError, NotFound, Unreachable
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action, State
from batch_backend.model.targets import format_ranges, merged, ranges_of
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
_NOTHING = {
    Action.CANCEL: "had already finished",
    Action.RETRY: "has nothing failed or cancelled to retry",
    Action.HOLD: "has nothing waiting that is not held",
    Action.RELEASE: "is not held",
    Action.DELETE: "has not finished; cancel it first, or wait for it",
}


class RemoteActions:
    def __init__(
        self, info: EngineInfo, driver: Driver, mirror: Mirror, poller: Poller, finder: Finder
    ) -> None:
        self._info, self._driver, self._mirror, self._poller, self._finder = (
            info,
            driver,
            mirror,
            poller,
            finder,
        )

    async def act(self, request: ActionRequest) -> list[ActionResult]:
        action, results, aims = request.action, [], []
        if action not in self._info.actions:
            can = ", ".join(self._info.actions)
            raise BatchError(f"{self._info.name} cannot {action} jobs; what it can do is {can}")
        if not request.preview:  # decide on what is so now
            await self._poller.refresh()
        for ref in dict.fromkeys(request.targets):
            results.append(result := ActionResult(target=one_line(ref), applied=False, message=""))
            try:
                if aim := await self._aim(ref, request, result):
                    aims.append((aim, result))
            except BadInput as error:
                result.message = str(error)
                result.detail = "no longer there" if isinstance(error, NotFound) else str(error)
        if aims and not request.preview:
            await self._carry_out(action, aims)
        return results

    async def _aim(self, ref: str, request: ActionRequest, result: ActionResult) -> ActionTarget | None:
        action = request.action
        job, chosen = await self._finder.target(ref)
        if action == Action.RETRY or request.failure is not None:
            job = await self._finder.detailed(job.id)
        if request.failure is not None:
            groups = (it for it in wording.failures(job) if it.id == request.failure)
            chosen = ranges_of(index for group in groups for index in group.tasks)
        result.job, result.name = job.id, job.spec.name
        subject = f"{job.id}{f'.{format_ranges(chosen, 4)}' if chosen else ''} {job.spec.name}"
        if chosen is not None and (action == Action.DELETE or action in self._driver.whole_jobs_only):
            result.detail = f"{self._info.name} can only {action} a whole job"
            result.message = f"{subject}: {result.detail}; write {job.id}"
            return None
        counts = [(count, state) for state, count in job.counts.items()]
        if chosen is not None:
            parts = [it for it in tables.within(job, chosen) if it[1].state in APPLIES_TO[action]]
            chosen, counts = merged(span for span, _ in parts), [(len(span), it.state) for span, it in parts]
        hit = [(count, state) for count, state in counts if state in APPLIES_TO[action]]
        result.stopped = sum(count for count, state in hit if state in _RUNNING)
        result.tasks = sum(count for count, state in hit if state not in _RUNNING)
        result.kept = sum(count for state, count in job.counts.items() if state.finished)
        if action == Action.CANCEL:
            result.frees = {
                name: amount * result.stopped for name, amount in job.needs.items() if result.stopped
            }
        if action == Action.DELETE:
            result.applied = job.state.finished
        else:
            result.applied = bool(hit) or (
                action == Action.CANCEL and chosen is None and not job.state.finished
            )
        if not result.applied:
            result.detail = _NOTHING[action]
            result.message = f"{subject} {result.detail}"
            return None
        result.caveat = self._driver.caveats.get(action, "")
        result.message = f"{subject}: {(result.caveat or action) if request.preview else ''}"
        return ActionTarget(job, chosen)

    async def _carry_out(self, action: Action, aims: list[tuple[ActionTarget, ActionResult]]) -> None:
        outcomes = await self._poller.call(self._driver.act(action, [aim for aim, _ in aims], self._mirror))
        if action == Action.DELETE:
            deleted = [aim.job for (aim, _), done in zip(aims, outcomes, strict=True) if done.applied]
            await self._mirror.forget(deleted)
            await self._driver.discard(deleted)
        doubt = ""
        try:
            await self._poller.refresh()
        except Unreachable as error:
            doubt = f", but whether that took is not known: {error}" * self._driver.confirms
        for (aim, result), done in zip(aims, outcomes, strict=True):
            if done.applied and (job := self._mirror.jobs.get(aim.job.key)):
                done = (
                    ActionOutcome(False, done.message + doubt)
                    if doubt
                    else self._driver.confirm(action, aim, done, job)
                )
            result.applied, result.message = done.applied, result.message + one_line(done.message)
            result.detail = "" if done.applied else one_line(done.message)
