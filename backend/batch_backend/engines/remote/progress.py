"""This module works out a remote job's times, pace, flags and use from the records of its attempts.

No task is measured from afar, so a figure that the engine has not reported is left out.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from batch_backend.engines.common import advice, flags, timeline
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model.quotas import MEMORY
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.usage import JobUsage, Run, Suggestion, Timeline, TimelineQuery

_RECENT_FINISHES = 50
"""The rate is that of this many of the tasks that finished last."""


def runs_of(tasks: TaskRange, now: float) -> list[Run]:
    """Return those of a task's attempts whose times are known."""
    runs = []
    for attempt in tasks.attempts:
        is_last = attempt is tasks.attempts[-1]
        is_running = attempt.outcome == Outcome.RUNNING and is_last and not tasks.state.finished
        if not attempt.start_time or not (attempt.end_time or is_running):
            continue
        start = attempt.start_time.timestamp()
        end = attempt.end_time.timestamp() if attempt.end_time else None
        seconds = (end or tasks.paused_since or now) - start - (tasks.paused_seconds if is_last else 0)
        runs.append(Run(start=start, end=end, outcome=attempt.outcome, seconds=max(0, round(seconds, 3))))
    return runs


def _covered_seconds(runs: Sequence[Run]) -> float:
    """Return the time in which any of the runs ran. A run's pauses are taken to lie at its end."""
    total = covered_until = 0.0
    for run in sorted(runs, key=lambda run: run.start):
        end = run.start + run.seconds
        total += max(0, end - max(run.start, covered_until))
        covered_until = max(covered_until, end)
    return total


class Progress:
    """A `Progress` is how far one job has come at one moment."""

    def __init__(self, job: RemoteJob, now: float) -> None:
        self._job = job
        self._now = now

    @cached_property
    def _records(self) -> list[tuple[TaskRange, list[Run]]]:
        """Return each record of tasks with its runs, or nothing if the records lag behind the job."""
        job = self._job
        if job.stated_counts not in (None, job.listed_counts):
            return []
        return [(tasks, runs_of(tasks, self._now)) for tasks in job.tasks]

    @cached_property
    def _runs(self) -> list[Run]:
        return [run for _, runs in self._records for run in runs]

    @cached_property
    def _success_seconds(self) -> list[float]:
        return [run.seconds for run in self._runs if run.outcome == Outcome.SUCCEEDED]

    @cached_property
    def _mean_seconds(self) -> float | None:
        return fmean(self._success_seconds) if self._success_seconds else None

    @cached_property
    def vitals(self) -> dict[int, flags.Vitals]:
        """Return what is known of each task that runs and is not paused, by index."""
        job = self._job
        if job.state != State.RUNNING or job.nodes:
            return {}
        return {
            tasks.first: flags.Vitals(
                seconds=runs[-1].seconds,
                successes=len(self._success_seconds),
                mean_seconds=self._mean_seconds,
                silent_seconds=min(runs[-1].seconds, self._now - (tasks.silent_since or self._now)),
                peak_memory_mib=tasks.attempts[-1].peak_memory_mib or 0,
                asked_memory_mib=(job.needs if job.spec.native else job.spec.needs).get(MEMORY, 0),
            )
            for tasks, runs in self._records
            if tasks.state == State.RUNNING and runs and not tasks.is_paused
        }

    @cached_property
    def flags(self) -> flags.JobFlags:
        return flags.sum_up(self._job.id, self._job.spec.task_count, self.vitals)

    @property
    def running_seconds(self) -> float | None:
        return round(_covered_seconds(self._runs), 3) if self._runs else None

    @property
    def rate(self) -> float | None:
        """Return how many tasks have lately finished in a second of the job's running time."""
        if self._job.state != State.RUNNING or self._job.nodes:
            return None
        ends = sorted(
            runs[-1].end for tasks, runs in self._records if tasks.state.finished and runs and runs[-1].end
        )
        if not ends or all(tasks.is_paused for tasks in self._job.tasks if tasks.state == State.RUNNING):
            return None
        since = ends[-_RECENT_FINISHES - 1] if len(ends) > _RECENT_FINISHES else 0
        before = [run._replace(seconds=min(run.seconds, since - run.start)) for run in self._runs]
        seconds = _covered_seconds(self._runs) - _covered_seconds([run for run in before if run.seconds > 0])
        return min(len(ends), _RECENT_FINISHES) / seconds if seconds > 0 else None

    @property
    def remaining_seconds(self) -> float | None:
        """Return how long it would go on if as many tasks as now kept running, each for the usual time."""
        mean = self._mean_seconds
        if mean is None or not self.vitals:
            return None
        counts = self._job.counts
        waiting = counts.get(State.PENDING, 0) + counts.get(State.ASSIGNED, 0)
        work_left = waiting * mean + sum(max(0, mean - task.seconds) for task in self.vitals.values())
        return work_left / len(self.vitals) or None

    @property
    def usage(self) -> JobUsage | None:
        """Return the totals of the attempts for which the engine has given both figures."""
        measured = [
            attempt
            for tasks in self._job.tasks
            for attempt in tasks.attempts
            if attempt.cpu_seconds is not None and attempt.peak_memory_mib
        ]
        if not measured:
            return None
        all_ended = all(attempt.seconds is not None for attempt in measured)
        return JobUsage(
            cpu_seconds=sum(attempt.cpu_seconds or 0 for attempt in measured),
            peak_memory_mib=max(attempt.peak_memory_mib or 0 for attempt in measured),
            seconds=sum(attempt.seconds or 0 for attempt in measured) if all_ended else None,
        )

    def suggestions(self) -> list[Suggestion]:
        """Return the advice. It promises no gain, as other people's jobs decide how many tasks can run."""
        job = self._job
        measured = [attempt for tasks in job.tasks for attempt in tasks.attempts if attempt.peak_memory_mib]
        successes = [attempt for attempt in measured if attempt.outcome == Outcome.SUCCEEDED]
        busy = [
            attempt.cpu_seconds / attempt.seconds
            for attempt in successes
            if attempt.cpu_seconds and attempt.seconds
        ]
        needs = job.needs | job.spec.needs
        peak = max((attempt.peak_memory_mib or 0 for attempt in measured), default=0)
        ran_out = any(tasks.reason == Reason.OUT_OF_MEMORY for tasks in job.tasks)
        if ran_out and peak <= needs.get(MEMORY, 0):
            peak = 0  # the samples missed what it really used
        evidence = advice.Evidence(
            needs=needs,
            limits={},
            width=job.spec.width,
            task_count=job.spec.task_count,
            successes=len(successes),
            peak_memory_mib=peak,
            peak_cpus=max(busy, default=0),
        )
        return [] if job.nodes else advice.advise(evidence)

    def timeline(self, query: TimelineQuery) -> Timeline:
        job = self._job
        records = [
            timeline.TaskRuns(
                first=tasks.first, state=tasks.state, runs=runs_of(tasks, self._now), size=tasks.count
            )
            for tasks in job.tasks
        ]
        start = job.create_time.timestamp()
        end = max(start, job.end_time.timestamp() if job.end_time else self._now)
        usual = timeline.usual_seconds(records)
        return Timeline(
            start=job.create_time,
            end=to_datetime(end),
            task_count=job.spec.task_count,
            activity=timeline.activity_of(timeline.censuses_of(records, start, end), start, end),
            lanes=timeline.lanes_of(records, query.lanes, usual, job.params.of, query.task),
            usual_seconds=usual,
        )
