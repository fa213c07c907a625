"""This module writes the history that goes with a decision: attempts, causes, events and reasons."""

from collections.abc import Iterator
from itertools import pairwise

from batch_backend.engines.common.background import log_failure
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.reasons import describe_result
from batch_backend.engines.local.views.inputs import job_params
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.logs.grouping import failure_key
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
    Wait,
)
from batch_backend.store.history import EndedAttempt, NewEvent

_OUTPUT_LOST = "its output is lost, or cannot be read"
_STOCKOUT_CYCLE = ("QUEUED", "SCHEDULED", "SCHEDULED_PENDING_QUEUED", "QUEUED")
"""Google Batch reports a stock-out as a trip through these states, so the events here do too."""
_EVENT_TYPES = {
    Reason.QUOTA: EventType.SCHEDULING_INFO,
    Reason.RESERVED: EventType.SCHEDULING_INFO,
    Reason.NEVER_FITS: EventType.SCHEDULING_INFO,
    Reason.DISK_FULL: EventType.OPERATIONAL_INFO,
}


class Recorder:
    """The `Recorder` turns a decision's ended attempts and notices into rows of the `History`.

    An event's key begins with the job's round. The Google Batch API reads two kinds of key, so their forms
    must stay: `ROUND OLD NEW` for a change of state, and `ROUND stockout RESOURCE`.
    """

    def __init__(self, context: Context, explainer: LocalExplainer) -> None:
        self._context = context
        self._explainer = explainer
        self._history = context.store.history

    def record(self, decisions: Decisions) -> None:
        """Write the decision's history. Call this inside its transaction."""
        ended_attempts = [
            EndedAttempt(attempt, attempt.result, self._failure_line(attempt, attempt.result))
            for attempt in decisions.attempts.values()
            if attempt.result
        ]
        self._history.add_attempts(ended_attempts)
        self._context.store.usage.add_censuses(decisions.jobs.values(), self._now)
        self._history.clear_failures(decisions.cleared_failures)
        failed = {attempt.id for attempt in decisions.failed}
        for ended in ended_attempts:
            if ended.attempt.id in failed:
                self._history.add_failure(ended, self._failure_key(decisions.jobs[ended.attempt.job], ended))
        self._history.add_events([event for notice in decisions.notices for event in self._events(notice)])

    def _failure_key(self, job: Job, ended: EndedAttempt) -> str:
        code = ended.result.exit_code if ended.result.outcome == Outcome.FAILED else None
        values = job_params(self._context, job).of(ended.attempt.task).values() if ended.line else ()
        return failure_key(code, ended.line, values)

    def _failure_line(self, attempt: Attempt, result: AttemptResult) -> str | None:
        if result.detail or result.outcome != Outcome.FAILED or not result.log_bytes:
            return result.detail
        paths = self._context.log_paths(attempt.job, attempt.task, attempt.index)
        with log_failure("looking for the cause of a failure"):  # the end is recorded all the same
            if not tail.size(paths):
                return _OUTPUT_LOST
            return tail.failure_line(paths, self._context.settings.severity, killed=bool(result.signal))
        return None

    def _events(self, notice: Notice) -> Iterator[NewEvent]:
        """Yield the notice's events, and store whatever else follows from it."""
        job = notice.job
        match notice:
            case StateChanged(old=old, new=new):
                yield self._transition(job, old, new)
                has_hook = job.spec.notify or self._context.settings.on_finish
                if new.finished and has_hook and not job.belongs_to_dag:
                    self._history.set_awaiting_hook(job.id, True)
            case ReasonChanged(wait=Wait() as wait):
                text = self._explainer.words_to_keep(job, wait)
                self._history.change_reason(job.id, self._now, wait.reason, text)
                if wait.reason in _EVENT_TYPES:
                    quotas = " ".join(shortfall.quota for shortfall in wait.shortfalls)
                    event = self._event(job, _EVENT_TYPES[wait.reason], text, f"{wait.reason} {quotas}")
                    yield event._replace(shortfalls=wait.shortfalls if wait.reason == Reason.QUOTA else ())
            case ReasonChanged():
                self._history.change_reason(job.id, self._now, None, "")
            case StockedOut(shortage=shortage, fatal=fatal):
                lack, _ = wording.shortage_words(shortage)
                text = f"Stock-out: quota allows it, but it {lack}."
                key = f"stockout {shortage.resource}"
                events = []
                if not fatal and job.progress.state == State.QUEUED:
                    events = [self._transition(job, old, new) for old, new in pairwise(_STOCKOUT_CYCLE)]
                events.insert(1, self._event(job, EventType.OPERATIONAL_INFO, text, key, Level.WARNING))
                yield from events
            case TryEnded(number=number):
                then = "It is retried." if notice.again else "It is not retried."
                text = f"Try {number} failed: {describe_result(notice.result, notice.decided_by)}. {then}"
                yield self._event(job, EventType.STATUS_CHANGED, text, f"try {number}", Level.ERROR)
            case TaskHeld(task=task) if task.hold:
                cause, _ = wording.hold_words(job, task, task.hold, f"{job.id}.{task.index}")
                text = f"Held: {one_line(cause)}."
                event = self._event(
                    job, EventType.STATUS_CHANGED, text, f"held {task.hold.kind}", Level.WARNING
                )
                yield event._replace(task=task.index)

    def _transition(self, job: Job, old: str, new: str) -> NewEvent:
        return self._event(
            job, EventType.STATUS_CHANGED, f"Job state is set from {old} to {new}.", f"{old} {new}"
        )

    def _event(self, job: Job, kind: EventType, text: str, key: str, level: Level = Level.INFO) -> NewEvent:
        key = f"{job.progress.round} {key}"
        return NewEvent(job=job.id, type=kind, description=text, key=key, time=self._now, level=level)

    @property
    def _now(self) -> float:
        return self._context.state.now
