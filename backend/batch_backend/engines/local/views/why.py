"""This module makes the why line: the scheduler's explanation of a job or task, put into words."""

from batch_backend.engines.common.wording import (
    clock_words,
    exit_note,
    exit_words,
    join_names,
    short_amount,
    to_datetime,
    with_error_line,
)
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.reasons import DagExplainer
from batch_backend.engines.local.machine import free_bytes
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.wording import Words
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.states import Outcome, Reason
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, format_number, format_size, plural
from batch_backend.scheduler import explain, fitting
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.phases import Phase
from batch_backend.store.history import PastAttempt

_CONDITIONS = {"success": "succeed", "any": "end", "failure": "fail"}


class LocalExplainer:
    """A `LocalExplainer` says why a local job or task is in its state."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._dags = DagExplainer(context, self.job, self._by_tasks)

    def job(self, job: Job) -> views.Why:
        return self._by_tasks(job) if job.runs_tasks else self._dags.explain(job)

    def _by_tasks(self, job: Job) -> views.Why:
        return self.explain_wait(job, explain.explain_job(self._context.state, job))

    def task(self, job: Job, index: int) -> views.Why:
        if graph.is_dag(job):
            return self._dags.explain_node(graph.node_id(job, index))
        node = job.progress.node
        if node and not job.runs_tasks:
            task_has_run = node.cluster and job.phases[index] in (Phase.FAILED, Phase.SUCCEEDED)
            if not task_has_run:  # only the node has a story to tell, such as of its scripts
                return self.job(job)
        return self.explain_wait(job, explain.explain_task(self._context.state, job, index), index)

    def explain_wait(self, job: Job, wait: Wait, index: int | None = None) -> views.Why:
        """Put the scheduler's reason into words, for the job or for its task at `index`."""
        context = self._context
        shortfalls = [
            views.Shortfall(**shortfall._asdict(), holders=quotas.holders(context, shortfall.quota))
            for shortfall in wait.shortfalls
        ]
        # Only the next task to start has an estimate; those behind it would need one for each ahead.
        takes_turns = index is not None and wait.reason != Reason.BACKOFF and not job.spec.gang
        behind = takes_turns and index != job.phases.first(Phase.READY, Phase.STANDBY)
        start = None if behind else fitting.expected_start(context.state, job, wait)
        text, note = self._words(job, wait, index, shortfalls)
        if wait.reason in (Reason.QUOTA, Reason.RESERVED, Reason.PARALLELISM):
            now = context.clock()
            if start:
                text += f" Should start by {clock_words(max(start, now), now)}."
            else:
                text += " No estimate of when it starts."
        return views.Why(
            reason=wait.reason,
            text=one_line(text),
            note=one_line(note),
            expected_start=to_datetime(start),
            shortfalls=shortfalls,
        )

    def _words(self, job: Job, wait: Wait, index: int | None, shortfalls: list[views.Shortfall]) -> Words:
        match wait.reason:
            case Reason.QUOTA:
                return self._quota(job, shortfalls)
            case Reason.RESERVED:
                return self._reserved(wait.shortfalls[0], wait.jobs[0])
            case Reason.NEVER_FITS:
                short = wait.shortfalls[0]
                note = f"never fits: {short_amount(short.quota, short.wanted)}"
                return Words(f"Can never fit: it {wording.refusal_words(short)}.", note)
            case Reason.STOCKOUT:
                return self._stockout(job, wait)
            case Reason.DEPENDENCY:
                needed = [
                    f"{self._context.label(parent)} to {_CONDITIONS[when]}"
                    for parent, when in job.progress.waiting_on
                ]
                note = "after " + ", ".join(map(str, wait.jobs[:8]))
                return Words(f"Waits for {join_names(needed)}.", note)
            case Reason.PARALLELISM:
                width = job.spec.width
                rule = "in order, one at a time" if job.spec.in_order else f"{width:,} at a time"
                return Words(f"Waits for a running task to end: the job runs {rule}.", f"{width:,} at a time")
            case Reason.BACKOFF:
                return self._backoff(job, wait, index)
            case Reason.DISK_FULL:
                return Words(self.explain_halt(wait.reason), "disk full")
            case Reason.RECOVERING:
                return Words(self.explain_halt(wait.reason), "recovering")
            case Reason.HELD:
                return self._held(job, wait, index)
            case Reason.SKIPPED:
                return self._skipped(job)
            case Reason.FAILED:
                return self._failed(job, index)
            case Reason.CANCELLED:
                return self._cancelled(job, index)
            case Reason.CANCELLING:
                grace = format_duration(self._context.settings.kill_grace)
                return Words(f"Being stopped: it was sent TERM, and gets KILL after {grace}.", "stopping")
            case Reason.STARTING:
                return _starting(job, index)
            case Reason.RUNNING:
                return Words("Running; nothing waits.", "")
            case Reason.SUCCEEDED:
                return Words("Succeeded.", "")
        raise AssertionError(f"{wait.reason} is for remote engines")

    def explain_halt(self, reason: Reason) -> str:
        """Return why nothing at all can start."""
        if reason == Reason.RECOVERING:
            return "Nothing starts until what the last runner left behind has been stopped."
        home = self._context.home.path
        needed = format_size(self._context.settings.min_free_disk)
        return (
            f"The disk is full: {format_size(free_bytes(home) or 0)} is free under {one_line(str(home))}, "
            f"and nothing starts with less than {needed}. Free some, or run `batch-tui prune` or `delete`."
        )

    def _quota(self, job: Job, shortfalls: list[views.Shortfall]) -> Words:
        parts = []
        for short in shortfalls:
            held = join_names([_holder_words(job, holder) for holder in short.holders])
            limit, usage, wanted = map(format_number, (short.limit, short.usage, short.wanted))
            parts.append(f"{short.quota}: limit {limit}, usage {usage}, wanted {wanted}; held by {held}")
        first = shortfalls[0]
        note = f"short of {short_amount(first.quota, first.wanted - (first.limit - first.usage))}"
        text = f"Waits for quota {'. Also '.join(parts)}."
        if job.tasks_per_start > 1:
            text += f" Its {job.tasks_per_start} tasks start together."
            note += f" · {job.tasks_per_start} together"
        reservation = self._context.state.reservation
        if reservation and reservation.job is job and any(short.usage < short.limit for short in shortfalls):
            text += " It is reserving what is free."
        return Words(text, note)

    def _reserved(self, short: QuotaShortfall, other: int) -> Words:
        free, limit, reserved = map(format_number, (short.limit - short.usage, short.limit, short.reserved))
        text = (
            f"Waits behind {self._context.label(other)}, which is reserving {reserved} of the {free} "
            f"{short.quota} that is free (limit {limit}, wanted {format_number(short.wanted)}). "
            "Only a job whose time limit ends before it is needed may borrow it."
        )
        return Words(text, f"reserved for {other}")

    def _stockout(self, job: Job, wait: Wait) -> Words:
        assert wait.shortage
        lack, note = wording.shortage_words(wait.shortage)
        text = f"Stock-out: quota allows it, but it {lack}."
        if wait.until is None:
            return Words(text, note)
        pause = format_duration(max(0, round(wait.until - self._context.clock())))
        tries = plural(job.progress.stockouts, "try", "tries")
        return Words(
            f"{text} It takes no quota meanwhile, and after {tries} tries again in {pause}.",
            f"{note} · again in {pause}",
        )

    def _backoff(self, job: Job, wait: Wait, index: int | None) -> Words:
        if wait.until is None:
            culprit = f"task {job.progress.setback.task}" if job.progress.setback else "a task"
            return Words(
                f"Waits for the rest of its gang to stop, as {culprit} did not succeed.", "regrouping"
            )
        pause = format_duration(max(0, round(wait.until - self._context.clock())))
        last = self._last_attempt(job, wait.task.index) if wait.task else None
        if not wait.task or not last:
            return Words(f"The gang failed, and is retried together in {pause}.", f"next in {pause}")
        who = "It" if job.spec.task_count == 1 or index == wait.task.index else f"Task {wait.task.index}"
        retry = f"Retry {wait.task.failures} of {job.spec.retries} starts in {pause}"
        return Words(f"{who} failed with {_how_it_ended(last)}. {retry}.", f"next in {pause}")

    def _held(self, job: Job, wait: Wait, index: int | None) -> Words:
        task = wait.task
        ref = str(job.id) if index is None else f"{job.id}.{index}"
        if not task or not task.hold:
            return Words(f"Held by request. `batch-tui release {ref}` lets it run.", "by you")
        text, note = wording.hold_words(job, task, task.hold, ref)
        if task.hold.kind == "no-output" and (last := self._last_attempt(job, task.index)):
            paths = self._context.log_paths(job.id, task.index, last.number)
            line = None
            if last.result.log_bytes:
                line = tail.failure_line(paths, self._context.settings.severity)
            text = f"it ended with {with_error_line(f'exit {last.result.exit_code}', line)}, and {text}"
        if job.spec.task_count == 1 or index == task.index:
            return Words(f"Held: {text}.", note)
        held = plural(job.phases.counts[Phase.HELD], "task")
        return Words(f"{held} held. Task {task.index}: {text}.", note)

    def _skipped(self, job: Job) -> Words:
        other_id = job.progress.skipped_by or 0
        other = self._context.state.peek(other_id)
        conditions = (when for parent, when in job.progress.waiting_on if parent == other_id)
        needed = _CONDITIONS[next(conditions, "any")]
        state = other.progress.state.lower() if other else "deleted"
        fate = state if state in ("failed", "succeeded") else f"was {state}"
        text = f"Skipped: it needs {self._context.label(other_id)} to {needed}, and that {fate}."
        if state in ("failed", "cancelled"):
            text += f" `batch-tui retry {other_id}` brings it back."
        return Words(text, f"job {other_id} {state}")

    def _cancelled(self, job: Job, index: int | None) -> Words:
        if job.progress.stopped_by == "fail-fast":
            return Words("Cancelled because another task failed, and the job is fail-fast.", "fail-fast")
        if index is not None or not job.progress.ended:
            return Words("Cancelled by request.", "by you")
        when = clock_words(job.progress.ended, self._context.clock())
        return Words(f"Cancelled by request at {when}.", f"by you, {when}")

    def _failed(self, job: Job, index: int | None) -> Words:
        if index is None and job.spec.task_count > 1:
            return self.failures(job)
        last = self._last_attempt(job, index or 0)
        if not last or (job.progress.stopped_by == "stockout" and last.result.outcome != Outcome.FAILED):
            return self._fatal_stockout(job)
        result = last.result
        if result.outcome == Outcome.CANCELLED:
            return Words(f"Failed: {result.detail or 'stopped with its gang'}.", "stopped with its gang")
        times = f" {last.number + 1} times, last" if last.number else ""
        text = f"Failed{times} with {_how_it_ended(last)}."
        if job.spec.retries and not job.spec.may_retry(result.exit_code):
            text += " That exit code is not retried."
        return Words(text, exit_note(result.outcome, result.exit_code, result.signal))

    def failures(self, job: Job) -> Words:
        """Return what the failed tasks of an array have in common, whether or not the job is over."""
        history = self._context.store.history
        failed = job.phases.counts[Phase.FAILED]
        if job.progress.setback and (last := self._last_attempt(job, job.progress.setback.task)):
            text = f"Task {last.task} failed with {_how_it_ended(last)}. The gang was stopped with it."
            return Words(text, f"task {last.task} broke the gang")
        causes = history.causes(job.id, 1)
        if not causes or job.progress.stopped_by == "stockout":
            return self._fatal_stockout(job)
        top = causes[0]
        kinds = history.count_causes(job.id)
        how = with_error_line(exit_words(top.outcome, top.exit_code, top.signal), top.line)
        rest = ""
        if job.progress.stopped_by == "fail-fast":
            rest = " The rest were cancelled, as the job is fail-fast."
        share = f"{failed:,} of {job.spec.task_count:,} tasks failed"
        if failed == 1:
            note = exit_note(top.outcome, top.exit_code, top.signal)
            return Words(f"Task {top.first} failed with {how}.{rest}", f"task {top.first}: {note}")
        if kinds == 1:
            return Words(f"{share} alike, with {how}.{rest}", f"{failed:,} failed alike")
        text = f"{share}, for {kinds:,} reasons; {top.tasks:,} with {how}.{rest}"
        return Words(text, f"{failed:,} failed, {kinds:,} ways")

    @staticmethod
    def _fatal_stockout(job: Job) -> Words:
        if not job.progress.shortage:
            return Words("Failed on a stock-out, as it asked to: it found no room.", "stock-out")
        lack, note = wording.shortage_words(job.progress.shortage)
        return Words(f"Failed on a stock-out, as it asked to: it {lack}.", f"stock-out: {note}")

    def _last_attempt(self, job: Job, index: int) -> PastAttempt | None:
        return self._context.store.history.last_attempts(job.id, range(index, index + 1)).get(index)


def _starting(job: Job, index: int | None) -> Words:
    for attempt in job.holders.values():
        if index in (None, attempt.task) and attempt.awaited_output and not attempt.began:
            return Words(
                f"Waits for another task, which is writing {attempt.awaited_output}.", "output in use"
            )
    return Words("It fits, and is being started.", "starting")


def _holder_words(waiter: Job, holder: views.Holder) -> str:
    who = "its own tasks" if holder.job == str(waiter.id) else f"{holder.job} {holder.name}"
    return f"{who} ({format_number(holder.amount)})"


def _how_it_ended(attempt: PastAttempt) -> str:
    result = attempt.result
    return with_error_line(exit_words(result.outcome, result.exit_code, result.signal), attempt.line)
