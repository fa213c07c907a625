"""This module makes the why line: the scheduler's explanation of a job or task, put into words."""

import math

from batch_backend.engines.common.wording import (
    clock_words,
    join_names,
    short_amount,
    to_datetime,
    with_error_line,
)
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.reasons import DagExplainer
from batch_backend.engines.local.machine import free_bytes
from batch_backend.engines.local.views import endings, quotas
from batch_backend.engines.local.views.endings import last_attempt
from batch_backend.engines.local.wording import Words
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Reason
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, format_number, format_size, plural
from batch_backend.processes import is_suspended
from batch_backend.scheduler import explain, fitting, following, pausing
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import QuotaShortfall, Wait
from batch_backend.scheduler.phases import Phase


class LocalExplainer:
    """A `LocalExplainer` says why a local job or task is in its state."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._dags = DagExplainer(context, self.job, self.explain_wait)

    def job(self, job: Job) -> views.Why:
        if not job.runs_tasks:
            return self._dags.explain(job)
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

    def words_to_keep(self, job: Job, wait: Wait) -> str:
        """Return why the job waits, for its history. That has no clock time, whose zone is the reader's."""
        if wait.reason == Reason.NOT_BEFORE:
            return "Waits for its start time."
        return one_line(self._words(job, wait, None, self._shortfalls(wait)).text)

    def _shortfalls(self, wait: Wait) -> list[views.Shortfall]:
        return [
            views.Shortfall(**shortfall._asdict(), holders=quotas.holders(self._context, shortfall.quota))
            for shortfall in wait.shortfalls
        ]

    def explain_wait(self, job: Job, wait: Wait, index: int | None = None) -> views.Why:
        """Put the scheduler's reason into words, for the job or for its task at `index`."""
        context = self._context
        shortfalls = self._shortfalls(wait)
        # Only the next task to start has an estimate; those behind it would need one for each ahead.
        takes_turns = index is not None and wait.until is None and not job.spec.gang
        behind = takes_turns and index != job.phases.first(Phase.READY, Phase.STANDBY)
        start = None if behind else fitting.expected_start(context.state, job, wait)
        text, note = self._words(job, wait, index, shortfalls)
        if wait.reason in (Reason.QUOTA, Reason.RESERVED, Reason.PARALLELISM) and not wait.is_resuming:
            now = context.clock()
            is_under_way = index is None and bool(job.holders)
            if start:
                should = "The next should" if is_under_way else "Should"
                text += f" {should} start by {clock_words(max(start, now), now)}."
            else:
                text += f" No estimate of when {'the next' if is_under_way else 'it'} starts."
        return views.Why(
            reason=endings.failure_reason(context, job, index)
            if wait.reason == Reason.FAILED
            else wait.reason,
            text=one_line(text),
            note=one_line(note),
            expected_start=to_datetime(start),
            shortfalls=shortfalls,
        )

    def _words(self, job: Job, wait: Wait, index: int | None, shortfalls: list[views.Shortfall]) -> Words:
        match wait.reason:
            case Reason.QUOTA | Reason.NEVER_FITS if wait.is_resuming:
                return _resuming(job, wait, shortfalls[0])
            case Reason.QUOTA:
                return self._quota(job, shortfalls)
            case Reason.RESERVED:
                return self._reserved(wait.shortfalls[0], wait.jobs[0])
            case Reason.NEVER_FITS:
                short = wait.shortfalls[0]
                note = f"never fits: {short_amount(short.quota, short.wanted)}"
                lack = wording.refusal_words(short, _way_to_shrink(job, short))
                return Words(f"Can never fit: it {lack}.", note)
            case Reason.STOCKOUT:
                return self._stockout(job, wait)
            case Reason.DEPENDENCY if job.spec.after_each and not job.progress.waiting_on:
                return self._blocked(job, int(job.spec.after_each), index)
            case Reason.DEPENDENCY:
                needed = [
                    f"{self._context.label(parent)} to {endings.CONDITIONS[when]}"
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
                return endings.skipped(self._context, job, index)
            case Reason.FAILED:
                return endings.failed(self._context, job, index)
            case Reason.CANCELLED:
                return endings.cancelled(self._context, job, index)
            case Reason.CANCELLING:
                grace = format_duration(self._context.settings.kill_grace)
                return Words(f"Being stopped: it was sent TERM, and gets KILL after {grace}.", "stopping")
            case Reason.STARTING:
                return _starting(job, index)
            case Reason.RUNNING:
                return Words("Running; nothing waits.", "")
            case Reason.SUCCEEDED:
                return endings.succeeded(self._context, job, index)
            case Reason.PAUSED:
                return self._paused(job, index)
            case Reason.NOT_BEFORE if wait.until:
                now = self._context.clock()
                when = clock_words(wait.until, now)
                left = format_duration(max(0, round(wait.until - now)))
                return Words(f"Waits for its start time, {when}, which is in {left}.", f"at {when}")
        raise AssertionError(f"{wait.reason} is for remote engines")

    def runner_problem(self) -> str | None:
        """Return a few sentences on a runner that does not answer, or None if it does."""
        since = self._context.runner_silent_since
        if since is None:
            return None
        pid = self._context.runner_pid
        silence = format_duration(max(0, round(self._context.clock() - since)))
        text = (
            f"The runner (pid {pid}) has not answered for {silence}, so no task starts, ends or is stopped."
        )
        if pid and is_suspended(pid):
            return f"{text} A signal has stopped it; `kill -CONT {pid}` wakes it."
        return f"{text} If it stays so, `kill -KILL {pid}` has it replaced, and its tasks are run again."

    def explain_halt(self, reason: Reason) -> str:
        """Return why nothing at all can start."""
        if reason == Reason.RECOVERING and (problem := self.runner_problem()):
            return problem
        if reason == Reason.RECOVERING:
            return "Nothing starts until what the last runner left behind has been stopped."
        home = self._context.home.path
        needed = format_size(self._context.settings.min_free_disk)
        return (
            f"The disk is full: {format_size(free_bytes(home) or 0)} is free under {one_line(str(home))}, "
            f"and nothing starts with less than {needed}. Free some, or run `batch-tui prune` or `delete`."
        )

    def _quota(self, job: Job, shortfalls: list[views.Shortfall]) -> Words:
        parts = [_shortfall_words(job, short) for short in shortfalls]
        first = shortfalls[0]
        free = first.limit - first.usage - first.reserved
        note = f"short of {short_amount(first.quota, first.wanted - free)}"
        text = f"Waits for quota {'. Also '.join(parts)}."
        if job.tasks_per_start > 1:
            text += f" Its {job.tasks_per_start} tasks start together."
            note += f" · {job.tasks_per_start} together"
        reservation = self._context.state.reservation
        if reservation and reservation.job is job and any(short.usage < short.limit for short in shortfalls):
            text += " It is reserving what is free."
        return Words(text, note)

    def _blocked(self, job: Job, earlier: int, index: int | None) -> Words:
        label = self._context.label(earlier)
        if index is None:
            return Words(
                f"Each task waits for its own task of {label} to succeed.", f"after each of {earlier}"
            )
        task = following.earlier_task(job, index)
        return Words(f"Waits for task {task} of {label} to succeed.", f"after {earlier}.{task}")

    def _paused(self, job: Job, index: int | None) -> Words:
        if self._context.state.paused and job.progress.paused:
            return Words(
                "Paused, as everything is. `batch-tui resume --all` lets it go on.", "with everything"
            )
        ref = str(job.id) if index is None or job.spec.task_count == 1 else f"{job.id}.{index}"
        if job.progress.paused or index is not None:
            return Words(f"Paused by request. `batch-tui resume {ref}` lets it go on.", "by you")
        tasks = pausing.foresee_resume(job, None).moved
        return Words(
            f"{plural(tasks, 'task')} paused. `batch-tui resume {ref}` ends that.", f"{tasks:,} paused"
        )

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
        last = last_attempt(self._context, job, wait.task.index) if wait.task else None
        if not wait.task or not last:
            return Words(f"The gang failed, and is retried together in {pause}.", f"next in {pause}")
        who = "It" if job.spec.task_count == 1 or index == wait.task.index else f"Task {wait.task.index}"
        retry = f"Retry {wait.task.failures} of {job.spec.retries} starts in {pause}"
        return Words(
            f"{who} failed with {wording.ending_and_cause(last.result, last.line)} {retry}.",
            f"next in {pause}",
        )

    def _held(self, job: Job, wait: Wait, index: int | None) -> Words:
        task = wait.task
        ref = str(job.id) if index is None else f"{job.id}.{index}"
        if not task or not task.hold:
            if index is None and job.holders:
                count = job.phases.counts[Phase.HELD]
                text = f"{plural(count, 'task')} held by request; those that run go on."
                return Words(f"{text} `batch-tui release {ref}` ends the hold.", f"{count:,} held")
            return Words(f"Held by request. `batch-tui release {ref}` lets it run.", "by you")
        text, note = wording.hold_words(job, task, task.hold, ref)
        if task.hold.kind == "no-output" and (last := last_attempt(self._context, job, task.index)):
            paths = self._context.log_paths(job.id, task.index, last.number)
            line = None
            if last.result.log_bytes:
                line = tail.failure_line(paths, self._context.settings.severity)
            text = f"it ended with {with_error_line(f'exit {last.result.exit_code}', line)}, and {text}"
        if job.spec.task_count == 1 or index == task.index:
            return Words(f"Held: {text}.", note)
        held = plural(job.phases.counts[Phase.HELD], "task")
        return Words(f"{held} held. Task {task.index}: {text}.", note)


def _starting(job: Job, index: int | None) -> Words:
    for attempt in job.holders.values():
        if index in (None, attempt.task) and attempt.awaited_output and not attempt.began:
            return Words(
                f"Waits for another task, which is writing {attempt.awaited_output}.", "output in use"
            )
    return Words("It fits, and is being started.", "starting")


def _resuming(job: Job, wait: Wait, short: views.Shortfall) -> Words:
    if wait.reason == Reason.NEVER_FITS:
        lack = wording.refusal_words(wait.shortfalls[0], None)
        return Words(f"Resumed, but still frozen: it {lack}.", "frozen: never fits")
    text = f"Resumed, but still frozen until the CPUs that it lent are free. {_shortfall_words(job, short)}."
    return Words(text, "resuming")


def _way_to_shrink(job: Job, short: QuotaShortfall) -> str | None:
    """Return the command that makes a job which wants more than a limit want less, if there is one."""
    each = short.limit / job.tasks_per_start
    if short.quota == CPUS and each >= 0.01:
        option = f"--cpus {math.floor(each * 100) / 100:g}"
    elif short.quota == MEMORY and each >= 1:
        option = f"--memory {math.floor(each)}M"
    else:
        return "submit it again with --fit" if each else None
    return f"ask for less with `batch-tui edit {job.id} {option}`"


def _shortfall_words(job: Job, short: views.Shortfall) -> str:
    limit, usage, wanted = map(format_number, (short.limit, short.usage, short.wanted))
    words = f"{short.quota}: limit {limit}, usage {usage}, wanted {wanted}"
    if short.holders:
        words += f"; used by {join_names([_holder_words(job, holder) for holder in short.holders])}"
    if short.reserved:
        words += f"; {format_number(short.reserved)} more is kept for tasks that are resuming"
    return words


def _holder_words(waiter: Job, holder: views.Holder) -> str:
    who = "its own tasks" if holder.job == str(waiter.id) else f"{holder.job} {holder.name}"
    return f"{who} ({format_number(holder.amount)})"
