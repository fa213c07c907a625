"""This module defines the requests in which clients list, act on and prune jobs and tasks."""

from typing import Annotated, ClassVar

from pydantic import AwareDatetime, Field

from batch_backend.model.base import Request
from batch_backend.model.fields import Amount, Text, Variables
from batch_backend.model.states import Action, JobOrder, State, TaskOrder
from batch_backend.model.steering import JobChange

MAX_PAGE = 2000
Index = Annotated[int, Field(ge=0, lt=2**62)]


class PageQuery(Request):
    """A `PageQuery` asks for one page of a filtered table."""

    PAGING: ClassVar[set[str]] = {"offset", "limit", "anchor", "lead"}
    """These fields choose the page. The others say what the table holds."""

    offset: Index = 0
    limit: Annotated[int, Field(ge=0, le=MAX_PAGE)] = 100
    anchor: str | None = None
    """If a row has this key, the page starts `lead` rows before it and `offset` is unused."""
    lead: Annotated[int, Field(ge=-1, lt=2**62)] = 0
    states: list[State] = Field(default_factory=list)
    problems: bool = False
    """List only what failed, is held, was skipped or is flagged, or has such tasks."""
    text: str = ""


class JobQuery(PageQuery):
    """A `JobQuery` asks for a page of jobs. `text` is looked for in the id, name and state."""

    order: JobOrder = "newest"
    parent: Annotated[str, Field(pattern="^[0-9]{1,18}$")] | None = None
    """A DAG's id lists its nodes. Otherwise no nodes are listed."""
    since: AwareDatetime | None = None
    """List only the jobs that are unfinished, or that ended at or after this moment."""
    ended_after: AwareDatetime | None = None
    """List only the jobs that have ended, and did so after this moment."""
    name: Annotated[str, Field(max_length=1000)] = ""
    """List only the jobs whose whole name matches this pattern, with `*`, `?` and `[a-z]` as in a shell."""
    labels: list[Annotated[str, Field(pattern="^[^=]+=")]] = Field(default_factory=list)
    """List only the jobs that have all of these labels, each written `NAME=VALUE`."""


class TaskQuery(PageQuery):
    """A `TaskQuery` asks for a page of a job's tasks.

    `text` is a state, indexes such as `3-9`, conditions such as `seed=3 model=cnn`, or part of a failure's
    exit or error line.
    """

    order: TaskOrder = "index"
    fold: bool = False
    """Put failure groups first, and give one row to each run of like tasks."""
    failure: Index | None = None
    """List only the tasks of this failure group."""
    where: list[str] = Field(default_factory=list)
    """List only the tasks with these parameters, each written `NAME=VALUE`.

    A task must meet the conditions on every name. Of several on one name, any will do.
    """


class ActionRequest(Request):
    """An `ActionRequest` asks for one action on each of its targets, which are written `JOB[.TASK]`."""

    action: Action
    targets: Annotated[list[str], Field(min_length=1)]
    failure: Index | None = None
    """Act only on those of the targets' tasks that are in this failure group."""
    where: list[str] = Field(default_factory=list)
    """Act only on those of the targets' tasks that have these parameters, as in a `TaskQuery`."""
    force: bool = False
    """A retry also runs the tasks that succeeded again, even if the files that they create exist."""
    change: JobChange | None = None
    """This is what an edit changes, or what a retry changes before it runs the tasks again."""
    environment: Variables | None = None
    """A retry submits with these variables if the job's own are not known, as for one from plain sbatch."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """A retry submits such a job with this sbatch command, in place of the one that the accounts give."""
    preview: bool = False
    """Say what the action would apply to, and do nothing."""


class PauseRequest(Request):
    """A `PauseRequest` pauses or resumes the whole engine, with the jobs that are submitted meanwhile.

    Resuming also resumes what was paused one by one.
    """

    paused: bool


class LimitRequest(Request):
    """A `LimitRequest` sets the limit of a quota."""

    name: str
    limit: Amount | None
    """None goes back to the default."""


class PruneRequest(Request):
    """A `PruneRequest` asks to forget old jobs. Values that are absent come from the settings."""

    max_age: Annotated[float, Field(ge=0)] | None = None
    max_size: Index | None = None
    preview: bool = False
