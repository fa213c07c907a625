"""This module defines the replies about what tasks are measured to use, and about when they ran."""

from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import Field

from batch_backend.model.base import Model, Request
from batch_backend.model.states import Outcome, State
from batch_backend.model.steering import JobChange

MAX_LANES = 200


class Measurement(Model):
    """A `Measurement` is what all the processes of one or more running attempts use at one moment."""

    cpu_percent: float
    """One busy core is 100."""
    memory_mib: float
    gpu_percent: float | None = None
    """The figures for GPUs are None where nvidia-smi does not give them."""
    gpu_memory_mib: float | None = None


class JobUsage(Model):
    """A `JobUsage` is what a job's attempts have used so far, running ones included."""

    cpu_seconds: float
    peak_memory_mib: float
    """This is the most that any one attempt has used."""
    seconds: float | None = None
    """A remote engine gives this. It is how long the attempts that these figures are of ran, together."""


class Suggestion(Model):
    """A `Suggestion` is a piece of advice about a job, with the edit that would follow it."""

    text: str
    change: JobChange


class UsagePoint(Measurement):
    """A `UsagePoint` is one point of a `UsageHistory`: the mean CPU and the peak memory up to `time`."""

    time: datetime
    asked_cpus: float
    """What was asked is for all the attempts that are measured here, together."""
    asked_memory_mib: float
    """This is 0 if no memory was asked for."""


class UsageHistory(Model):
    """A `UsageHistory` is the use of one attempt, or of a job's attempts together, over time.

    It has a bounded number of points, oldest first. They lie further apart the longer it has run.
    """

    points: list[UsagePoint]
    attempt: int | None = None
    """This is None for a whole job."""


class TimelineQuery(Request):
    """A `TimelineQuery` asks when a job's tasks waited and ran."""

    lanes: Annotated[int, Field(ge=1, le=MAX_LANES)] = 40
    """Show at most this many tasks one by one."""
    task: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    """This task is always one of them, if the job has it."""


class Run(NamedTuple):
    """A `Run` is what an engine knows of an attempt, to make its `Span`. Times are since the epoch."""

    start: float
    end: float | None
    outcome: Outcome
    seconds: float
    """This is how long it ran, or has run, without its pauses."""


class Census(NamedTuple):
    """A `Census` is what an engine knows of a moment, to make an `Activity`."""

    time: float
    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class Span(Model):
    """A `Span` is the time of one attempt. Between its spans, a task was waiting."""

    start: datetime
    end: datetime | None
    """This is None while it runs."""
    outcome: Outcome


class Lane(Model):
    """A `Lane` is one task of a `Timeline`."""

    index: int
    state: State
    params: dict[str, str] = Field(default_factory=dict)
    spans: list[Span]
    is_straggler: bool = False
    """It took, or has taken, far longer than is usual in this job."""


class Activity(Model):
    """An `Activity` counts all of a job's tasks at one moment."""

    time: datetime
    waiting: int
    running: int
    succeeded: int
    failed: int


class Timeline(Model):
    """A `Timeline` shows a job's tasks over time. Its size does not depend on how many tasks there are."""

    start: datetime
    """This is when the job was submitted."""
    end: datetime
    """This is when it ended, or else now."""
    task_count: int
    activity: list[Activity]
    """These are oldest first."""
    lanes: list[Lane]
    """These are in the order of their indexes. Of a large job, they are its stragglers and a sample."""
    usual_seconds: float | None = None
    """This is how long one of its tasks usually takes."""
