"""What a driver reports of jobs and tasks. Treated as immutable, and stored as it is."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import Field

from batch_backend.model import views
from batch_backend.model.base import Model
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State


class TaskRange(Model):
    """`count` neighbours of which the same is true. A task that has run has a record to itself."""

    first: int
    count: int = 1
    state: State
    why: views.Why | None = None
    """If absent, it is worded from the state, the last attempt and the job's own reason."""
    attempts: list[views.AttemptRow] = Field(default_factory=list)
    """In order, numbered from 0."""
    cause: str | None = None
    """How it failed, where the engine knows more than the exit code says."""
    advice: str = ""
    """What to do about that: a sentence, after a space."""
    counters: views.Counters | None = None
    """If absent, each attempt counts as one dispatch and one launch."""
    events: list[views.Event] = Field(default_factory=list)
    memo: dict[str, Any] = Field(default_factory=dict)
    """The driver's own, such as the paths of logs."""

    @property
    def indexes(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def exit_code(self) -> int | None:
        return self.attempts[-1].exit_code if self.attempts and self.state.finished else None


class RemoteJob(Model):
    key: str
    """Never used again for another job."""
    id: str
    """What people type: digits. `Mirror.number` gives one where the engine has none."""
    aliases: list[str] = Field(default_factory=list)
    """Other names by which it is found."""
    request_id: str | None = None
    """Of our submission, as read back from the engine. It ties the job to what was submitted."""
    spec: JobSpec
    """As near as the engine tells. For a job of ours, the mirror puts the submitted one in its place."""
    state: State
    why: views.Why | None = None
    """Why it waits or is held; or why it failed, if its tasks do not tell."""
    create_time: datetime
    start_time: datetime | None = None
    end_time: datetime | None = None
    tasks: list[TaskRange] = Field(default_factory=list)
    """By rising index, with gaps if the engine allows them. May be empty until `Driver.inspect`."""
    stated_counts: dict[State, int] | None = None
    """From an engine that counts tasks without listing them."""
    needs: dict[str, float] = Field(default_factory=dict)
    events: list[views.Event] = Field(default_factory=list)
    memo: dict[str, Any] = Field(default_factory=dict)

    parent: str | None = None
    """The id of the DAG that it is a node of."""
    nodes: list[views.NodeRow] = Field(default_factory=list)
    """Of a DAG: one for each task."""

    # Set by the mirror
    gone: bool = False
    """The engine no longer lists it."""
    lines: dict[str, str | None] = Field(default_factory=dict)
    """By `TASK.ATTEMPT`, the line of output that best says why it failed."""

    @property
    def counts(self) -> dict[State, int]:
        if self.stated_counts is not None:
            return self.stated_counts
        counts: Counter[State] = Counter()
        for tasks in self.tasks:
            counts[tasks.state] += tasks.count
        return dict(counts)

    def task(self, index: int) -> TaskRange | None:
        place = bisect_right(self.tasks, index, key=lambda tasks: tasks.first) - 1
        return self.tasks[place] if place >= 0 and index in self.tasks[place].indexes else None

    def line_of(self, tasks: TaskRange) -> str | None:
        return self.lines.get(attempt_key(tasks))


class Snapshot(Model):
    """Everything that the engine lists at this moment."""

    jobs: list[RemoteJob]
    quotas: list[views.Quota] = Field(default_factory=list)
    alert: str | None = None
    memo: dict[str, Any] = Field(default_factory=dict)
    """The driver's own, such as how far it has read. It is kept only along with all the jobs."""


def attempt_key(tasks: TaskRange) -> str:
    return f"{tasks.first}.{max(0, len(tasks.attempts) - 1)}"


def joined(records: Iterable[TaskRange]) -> list[TaskRange]:
    """The records by rising index, with like neighbours that have not run made one."""
    result: list[TaskRange] = []
    for tasks in sorted(records, key=lambda tasks: tasks.first):
        if result and not tasks.attempts and result[-1].indexes.stop == tasks.first:
            longer = result[-1].model_copy(update={"count": result[-1].count + tasks.count})
            if tasks.model_copy(update={"first": longer.first, "count": longer.count}) == longer:
                result[-1] = longer
                continue
        result.append(tasks)
    return result


def folded(events: Iterable[tuple[object, views.Event]]) -> list[views.Event]:
    """One event for each key, in order of first appearance, with the count and the latest wording."""
    by_key: dict[object, views.Event] = {}
    for key, event in events:
        if first := by_key.get(key):
            event = event.model_copy(update={"time": first.time, "count": first.count + event.count})
        by_key[key] = event
    return list(by_key.values())
