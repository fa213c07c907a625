"""This module defines the requests that read across all of a job's tasks, and their replies.

They are the table of results with its metrics, and the search through every task's output.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from pydantic import Field

from batch_backend.model.base import Model, Request
from batch_backend.model.logs import OUTPUT, LogLine
from batch_backend.model.queries import Index, PageQuery
from batch_backend.model.states import Level, Stream
from batch_backend.model.views import Page, ResultRow

MAX_RESULT_PAGE = 10_000
MAX_METRICS = 50
EFFICIENCIES = {"cpuEfficiency": "CPU_EFF", "memoryEfficiency": "MEM_EFF"}
"""The results of a cluster's job have these columns too. Each has a key in JSON and CSV, and a heading."""

Metric = Annotated[str, Field(min_length=1, max_length=1000)]
"""A metric is written `NAME` or `NAME=REGEX`.

Its value is the last number that the task's last attempt printed as `NAME=1`, as `NAME: 1` or under the JSON
key NAME. With a pattern, it is the number in the pattern's first group, or else the whole match.
"""


def metric_name(metric: str) -> str:
    return metric.partition("=")[0].strip()


def figures_of(row: ResultRow, *, on_cluster: bool) -> list[float | None]:
    """Return the cells of a flat table that lie between the parameters and the metrics."""
    efficiencies = [row.cpu_efficiency, row.memory_efficiency] if on_cluster else []
    return [row.seconds, row.peak_memory_mib, *efficiencies]


def column_names(params: Sequence[str], metrics: Sequence[str], *, on_cluster: bool) -> list[str]:
    """Return the names of a flat table's columns. One that an earlier kind has taken gets a prefix."""
    figures = ["seconds", "peakMemoryMib", *(EFFICIENCIES if on_cluster else ())]
    taken = {"index", "state", "exitCode", *figures}
    param_columns = [f"param.{name}" if name in taken else name for name in params]
    taken.update(params)
    metric_columns = [f"metric.{name}" if name in taken else name for name in metrics]
    return ["index", "state", "exitCode", *param_columns, *figures, *metric_columns]


class ResultQuery(PageQuery):
    """A `ResultQuery` asks for a page of a job's results, with a row for each task.

    `text` is read as in a `TaskQuery`.
    """

    limit: Annotated[int, Field(ge=0, le=MAX_RESULT_PAGE)] = 100
    where: list[str] = Field(default_factory=list)
    """As in a `TaskQuery`."""
    tasks: str = ""
    """Only these tasks, written as in `3-9,12`. If it is empty, all are listed."""
    metrics: Annotated[list[Metric], Field(max_length=MAX_METRICS)] = Field(default_factory=list)
    sort: str = "index"
    """A metric, a parameter, `index`, `state`, `exitCode`, `seconds`, `peakMemoryMib` or an efficiency.

    A leading `-` reverses the order. Tasks that have no value come last either way.
    """


class ResultPage(Page[ResultRow]):
    """A `ResultPage` is the reply to a `ResultQuery`."""

    warnings: list[str] = Field(default_factory=list)
    """These say which logs could not be read for metrics, and why."""


class MetricPoint(Model):
    """A `MetricPoint` is one value of a metric, with the time at which it was printed."""

    time: datetime
    value: float


class MetricSeries(Model):
    """A `MetricSeries` is how a metric went during a task's last attempt."""

    name: str
    points: list[MetricPoint]
    """A long series is thinned out to a few hundred points. The first and the last are always there."""
    count: int
    """This is how many values were printed."""


class GrepQuery(Request):
    """A `GrepQuery` asks for the lines of output that match a regular expression, across tasks."""

    pattern: Annotated[str, Field(max_length=10_000)]
    job: str | None = None
    """This is a `JOB[.TASK]`. If it is absent, every job is searched, the oldest first."""
    where: list[str] = Field(default_factory=list)
    """As in a `TaskQuery`."""
    ignore_case: bool = False
    all_attempts: bool = False
    """Search every attempt of each task, and not only its last."""
    attempt: Index | None = None
    streams: list[Stream] = Field(default_factory=lambda: list(OUTPUT))
    level: Level = Level.DEBUG
    """The lowest level wanted."""
    limit: Annotated[int, Field(ge=1, le=10_000)] = 5000
    """The reply ends when it has about this many matches, or has taken about a second."""
    cursor: Annotated[str, Field(max_length=200)] | None = None
    """The cursor of the previous reply."""


class GrepMatch(LogLine):
    """A `GrepMatch` is a line that matches, with the attempt that printed it."""

    job: str
    task: int
    attempt: int
    params: dict[str, str] = Field(default_factory=dict)


class GrepPage(Model):
    """A `GrepPage` is the reply to a `GrepQuery`."""

    matches: list[GrepMatch]
    cursor: str | None = None
    """If this is set, the search is not over: send the query again with this cursor."""
    warnings: list[str] = Field(default_factory=list)
    """These say which logs could not be searched, and why."""
