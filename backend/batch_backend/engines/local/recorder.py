"""Writing the history that goes with a decision: ended attempts, causes of failure, events, reasons."""

from collections.abc import Iterator
from itertools import pairwise

from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.reasons import describe_result
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.logs.causes import generalise
from batch_backend.model.states import EventType, Level, Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.scheduler.entities import Attempt, AttemptResult, Job
from batch_backend.scheduler.messages import (
    Decisions,
    Notice,
    ReasonChanged,
    StateChanged,
    StockedOut,
    TaskHeld,
    TryEnded,
)
from batch_backend.store.history import NewEvent

_STOCKOUT_CYCLE = ("QUEUED", "SCHEDULED", "SCHEDULED_PENDING_QUEUED", "QUEUED")
_EVENT_TYPES = {
    Reason.QUOTA: EventType.SCHEDULING_INFO,
    Reason.RESERVED: EventType.SCHEDULING_INFO,
    Reason.NEVER_FITS: EventType.SCHEDULING_INFO,
    Reason.DISK_FULL: EventType.OPERATIONAL_INFO,
}


class Recorder:
    def __init__(self, context: Context, explainer: LocalExplainer) -> None:
        self._context, self._explainer, self._history = context, explainer, context.store.history

    def record(self, decisions: Decisions) -> None:
        ended = [
            (it, it.result, self._line(it, it.result)) for it in decisions.attempts.values() if it.result
        ]
        self._history.add_attempts(ended)
        self._history.clear_failures(decisions.cleared_failures)
        failed = {attempt.id for attempt in decisions.failed}
        for attempt, result, line in ended:
            if attempt.id in failed:
                code = result.exit_code if result.outcome == Outcome.FAILED else None
                self._history.add_failure(attempt, result, f"{code} {generalise(line or '')}", line)
        self._history.add_events([event for notice in decisions.notices for event in self._events(notice)])

    def _line(self, attempt: Attempt, result: AttemptResult) -> str | None:
        if result.detail or result.outcome != Outcome.FAILED or not result.log_bytes:
            return result.detail
        paths = self._context.log_paths(attempt.job, attempt.task, attempt.index)
        return tail.failure_line(paths, self._context.settings.severity, killed=bool(result.signal))

    def _events(self, notice: Notice) -> Iterator[NewEvent]:
        job = notice.job
        match notice:
            case StateChanged(old=old, new=new):
                yield self._transition(job, old, new)
                if new.finished and self._context.settings.on_finish and not job.is_part:
                    self._history.set_unannounced(job.id, True)
            case ReasonChanged(wait=wait):
                why = self._explainer.word(job, wait) if wait else None
                self._history.change_reason(
                    job.id, self._now, why.reason if why else None, why.text if why else ""
                )
                if why and why.reason in _EVENT_TYPES:
                    key = f"{why.reason} {' '.join(it.quota for it in why.shortfalls)}"
                    yield self._event(job, _EVENT_TYPES[why.reason], why.text, key)
            case StockedOut(shortage=shortage, fatal=fatal):
                text = f"Stock-out: quota allows it, but it {wording.shortage_words(shortage)[0]}."
                stockout = self._event(job, EventType.OPERATIONAL_INFO, text, f"stockout {shortage.resource}")
                cycle = [] if fatal or job.progress.state != State.QUEUED else pairwise(_STOCKOUT_CYCLE)
                steps = [self._transition(job, old, new) for old, new in cycle]
                yield from [*steps[:1], stockout._replace(level=Level.WARNING), *steps[1:]]
            case TryEnded(number=number):
                then = "It is retried." if notice.again else "It is not retried."
                text = f"Try {number} failed: {describe_result(notice.result, notice.decided_by)}. {then}"
                yield self._event(job, EventType.STATUS_CHANGED, text, f"try {number}")._replace(
                    level=Level.ERROR
                )
            case TaskHeld(task=task) if task.hold:
                text = one_line(wording.hold_words(job, task, task.hold, f"{job.id}.{task.index}")[0])
                held = self._event(job, EventType.STATUS_CHANGED, f"Held: {text}.", f"held {task.hold.kind}")
                yield held._replace(task=task.index, level=Level.WARNING)

    def _transition(self, job: Job, old: str, new: str) -> NewEvent:
        return self._event(
            job, EventType.STATUS_CHANGED, f"Job state is set from {old} to {new}.", f"{old} {new}"
        )

    def _event(self, job: Job, kind: EventType, text: str, key: str) -> NewEvent:
        return NewEvent(job.id, kind, text, f"{job.progress.round} {key}", self._now)

    @property
    def _now(self) -> float:
        return self._context.state.now
