"""This module defines what a driver reports of jobs and tasks.

The records are treated as immutable. They are stored as JSON, so their field names must not change.
"""

import shlex
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import Field, InstanceOf

from batch_backend.engines.common.inputs import NO_PARAMS
from batch_backend.model import views
from batch_backend.model.base import Model
from batch_backend.model.params import TaskParams
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import EventType, Level, Reason, State
from batch_backend.model.targets import format_ranges

TARGET = "\ue000"
"""In a command that a reason or a refusal suggests, this stands for the job or its tasks, and for `--on`.

A driver words those before it knows the job's id. `RemoteJob.addressed` fills it in for a reply.
"""
INCOMPLETE_LOG = ""
"""This stands for the error line of a log that has none, but that may be missing in whole or in part."""


class TaskRange(Model):
    """A `TaskRange` is `count` neighbouring tasks that stand alike. One that has run has its own record."""

    first: int
    count: int = 1
    state: State
    why: views.Why | None = None
    """If absent, it is worded from the state, the last attempt and the job's own reason."""
    attempts: list[views.AttemptRow] = Field(default_factory=list)
    """These are in order, and numbered from 0."""
    cause: str | None = None
    """This is how it failed, where the engine knows more than the exit code says."""
    line: str | None = None
    """This is the error line, where the driver knows it without reading the log."""
    reason: Reason = Reason.FAILED
    """This is the reason of a task that failed. Any other than FAILED rests on evidence."""
    advice: str = ""
    """This says what to do about the cause. It is a sentence, after a space."""
    counters: views.Counters | None = None
    """If absent, each attempt counts as one dispatch and one launch."""
    events: list[views.Event] = Field(default_factory=list)
    paused_since: float | None = None
    paused_seconds: float = 0
    """The last attempt stood still for this long, not counting a pause that it is in."""
    silent_since: float | None = None
    """This is when a running task last printed, if that is known and long ago."""
    memo: dict[str, Any] = Field(default_factory=dict)
    """The driver keeps its own facts here, such as the paths of logs."""

    @property
    def indexes(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def is_paused(self) -> bool:
        return self.why is not None and self.why.reason == Reason.PAUSED

    @property
    def exit_code(self) -> int | None:
        return self.attempts[-1].exit_code if self.attempts and self.state.finished else None


class OwnRecord(Model):
    """An `OwnRecord` is what we have done about a job, which no poll tells."""

    events: list[views.Event] = Field(default_factory=list)
    notified: bool = False
    """Its `notify` command has been run since it ended."""


class RemoteJob(Model):
    """A `RemoteJob` is a job as its engine last reported it."""

    key: str
    """This is never used again for another job, as an id may be."""
    id: str
    """This is the number that people type. `Mirror.number` gives one where the engine has none."""
    aliases: list[str] = Field(default_factory=list)
    """The job is also found by these names."""
    request_id: str | None = None
    """This is the id of our submission, read back from the engine. It ties the job to what we sent."""
    spec: JobSpec
    """This is as near as the engine tells. For a job of ours, the mirror puts in the submitted spec."""
    state: State
    why: views.Why | None = None
    """This is why it waits or is held; or why it failed, if its tasks do not tell."""
    create_time: datetime
    start_time: datetime | None = None
    end_time: datetime | None = None
    tasks: list[TaskRange] = Field(default_factory=list)
    """These rise by index, with gaps if the engine allows them. There may be none until `Driver.inspect`."""
    stated_counts: dict[State, int] | None = None
    """These come from an engine that counts tasks without listing them."""
    needs: dict[str, float] = Field(default_factory=dict)
    throttle: int | None = None
    """This is how many of its tasks may run at once, if the engine says."""
    events: list[views.Event] = Field(default_factory=list)
    memo: dict[str, Any] = Field(default_factory=dict)

    parent: str | None = None
    """This is the id of the DAG that it is a node of."""
    nodes: list[views.NodeRow] = Field(default_factory=list)
    """A DAG has one node for each of its tasks."""

    # Set by the mirror
    engine: str = Field(default="", exclude=True)
    """This is the engine's name."""
    gone: bool = False
    """The engine no longer lists it."""
    own: OwnRecord = Field(default_factory=OwnRecord)
    lines: dict[str, str | None] = Field(default_factory=dict)
    """This has the line of output that best says why an attempt failed, by `attempt_key`."""
    params: InstanceOf[TaskParams] = Field(default_factory=lambda: NO_PARAMS, exclude=True)
    """These are what its tasks are known by, once `Mirror.with_params` has read them. They are not stored."""

    @property
    def counts(self) -> dict[State, int]:
        return self.listed_counts if self.stated_counts is None else self.stated_counts

    @property
    def listed_counts(self) -> dict[State, int]:
        counts: Counter[State] = Counter()
        for tasks in self.tasks:
            counts[tasks.state] += tasks.count
        return dict(counts)

    def task(self, index: int) -> TaskRange | None:
        """Return the record that has this task, if any has."""
        place = bisect_right(self.tasks, index, key=lambda tasks: tasks.first) - 1
        return self.tasks[place] if place >= 0 and index in self.tasks[place].indexes else None

    def addressed(self, text: str, tasks: list[range] | None = None) -> str:
        """Return the text with the job, or these of its tasks, in place of `TARGET`."""
        indexes = f".{format_ranges(tasks)}" if tasks and self.spec.task_count > 1 else ""
        return text.replace(TARGET, f"{self.id}{indexes} --on {shlex.quote(self.engine)}")

    def error_line(self, tasks: TaskRange) -> str | None:
        """Return the error line of the task's last attempt, if it has been read."""
        return tasks.line or self.lines.get(attempt_key(tasks)) or None


class Snapshot(Model):
    """A `Snapshot` is everything that the engine lists at one poll."""

    jobs: list[RemoteJob]
    quotas: list[views.Quota] = Field(default_factory=list)
    alert: str | None = None
    memo: dict[str, Any] = Field(default_factory=dict)
    """The driver notes here how far it has read. It is stored only along with all the jobs."""


def attempt_key(tasks: TaskRange) -> str:
    """Return `TASK.ATTEMPT` for the task's last attempt."""
    return f"{tasks.first}.{max(0, len(tasks.attempts) - 1)}"


def merge_task_ranges(records: Iterable[TaskRange]) -> list[TaskRange]:
    """Return the records by rising index, merging neighbours that stand alike and have not run."""
    result: list[TaskRange] = []
    for tasks in sorted(records, key=lambda tasks: tasks.first):
        if result and not tasks.attempts and result[-1].indexes.stop == tasks.first:
            longer = result[-1].model_copy(update={"count": result[-1].count + tasks.count})
            if tasks.model_copy(update={"first": longer.first, "count": longer.count}) == longer:
                result[-1] = longer
                continue
        result.append(tasks)
    return result


def fold_events(events: Iterable[tuple[object, views.Event]]) -> list[views.Event]:
    """Return one event for each key, in order of first appearance, with its count and latest wording."""
    by_key: dict[object, views.Event] = {}
    for key, event in events:
        if first := by_key.get(key):
            event = event.model_copy(update={"time": first.time, "count": first.count + event.count})
        by_key[key] = event
    return list(by_key.values())


def event(when: datetime, text: str, level: Level = Level.INFO) -> views.Event:
    return views.Event(
        time=when, last_time=when, type=EventType.STATUS_CHANGED, description=text, level=level
    )
