"""This module defines the parts of a spec that come from HTCondor's submit files and DAGs."""

import sys
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from batch_backend.model.base import Request

Index = Annotated[int, Field(ge=0, le=2**31)]
Number = Annotated[int, Field(ge=-(2**31), le=2**31)]


class Queue(Request):
    """A `Queue` is one `queue` statement of a submit file.

    It makes `repeat` tasks for each row of its list.
    """

    macros: dict[str, str]
    """The macros set since the previous statement, unexpanded, by lower-case name."""
    tasks: Index
    """How many tasks the statement makes in all."""
    repeat: Annotated[int, Field(ge=1)] = 1
    variables: list[str] = Field(default_factory=list)
    """The macros that a task's item is split into."""
    first_row: int = 0
    """The index of the first row in the list as written.

    A slice such as `[2::3]` sets this and `row_step`.
    """
    row_step: int = 1


class Description(Request):
    """A `Description` is a submit file, stored once for all its tasks.

    Each task's command and files are worked out when it starts.
    """

    file: str
    summary: str
    """What to show as the job's command."""
    queues: list[Queue] = Field(default_factory=list)
    """The file's `queue` statements.

    There are none for a DAG, or for a node whose file has not been read yet.
    """
    logged: bool = False
    """Whether the file names an event log."""


class Script(Request):
    """A `Script` is the PRE or POST script of a DAG's node."""

    command: Annotated[list[str], Field(min_length=1)]
    defer_exit: Index | None = None
    """On this exit code the script is run again, `defer_seconds` later."""
    defer_seconds: Index = 0


@dataclass(slots=True, kw_only=True, config=Request.model_config)
class Node:
    """A `Node` is what a DAG file says about one of its nodes.

    The node's own file is read anew for each try, as DAGMan does. It is a dataclass, which takes a third
    of a model's memory, as there may be 200,000.
    """

    name: str
    file: str
    """The node's submit file, or the DAG file of a SUBDAG, relative to `folder`."""
    folder: str
    kind: Literal["job", "subdag", "final", "service"] = "job"
    inline: str | None = None
    """The text of a submit description that is written inside the DAG file.

    `file` is then the DAG file, and the text starts on `inline_line`.
    """
    inline_line: int = 1
    noop: bool = False
    """Whether only the node's scripts run, and not its job."""
    done: bool = False
    """Whether the DAG file or a rescue file marks the node DONE, so that nothing of it runs."""
    parents: list[Index] = Field(default_factory=list)
    """Indexes into the list of nodes. Once the DAG is submitted, they are the `after` of the node's job."""

    variables: dict[str, str] = Field(default_factory=dict)
    """VARS that are defined before the submit file is read, so the file may override them."""
    appended: dict[str, str] = Field(default_factory=dict)
    """VARS that override the submit file."""
    retries: Index = 0
    unless_exit: Number | None = None
    """The result after which the node is not retried."""
    pre: Script | None = None
    post: Script | None = None
    pre_skip: Number | None = None
    """The exit code with which the PRE script skips the rest of the node, as a success."""
    abort_on: Number | None = None
    """The result of this node that aborts the whole DAG."""
    abort_return: Number | None = None
    """The DAG's exit code after that abort. If absent, it is the node's result."""
    priority: Number = 0
    category: str | None = None
    category_limit: Index | None = None
    """The most nodes of the category that may run at once, from MAXJOBS.

    With no `category`, it is the limit of the whole DAG.
    """


@cache
def _list_of_nodes() -> TypeAdapter[list[Node]]:
    return TypeAdapter(list[Node])


def dump_nodes(nodes: list[Node]) -> list[dict[str, Any]]:
    """Return the nodes as JSON, without the fields that have their defaults."""
    dumped: list[dict[str, Any]] = _list_of_nodes().dump_python(nodes, exclude_defaults=True, by_alias=True)
    return dumped


def load_nodes(dumped: object) -> list[Node]:
    """Return the nodes in a list of JSON, or raise pydantic's `ValidationError`."""
    nodes = _list_of_nodes().validate_python(dumped)
    for node in nodes:  # most have the same, so one copy saves a sixth of their memory
        node.file = sys.intern(node.file)
        node.folder = sys.intern(node.folder)
    return nodes


class Dag(Request):
    """A `Dag` holds the settings of a whole DAG.

    The DAG is a job with a task for each node, and each node is a job too.
    """

    file: str
    """The absolute path of the DAG file."""
    final: Index | None = None
    """The index of the FINAL node."""
    services: list[Index] = Field(default_factory=list)
    """The indexes of the SERVICE nodes."""
    always_run_post: bool = False
    """Whether a POST script runs even after the PRE script has failed."""
    variables: dict[str, str] = Field(default_factory=dict)
    """Variables from `ENV SET`. They are added to the submitter's, for scripts, `getenv` and `$ENV()`."""
    force: bool = False
    """Whether the DAG started over, ignoring its rescue files."""
    fit: bool = False
    """Whether each node is shrunk to the machine when its file is read."""
    depth: Index = 0
    """How many DAGs this one is nested in, as a SUBDAG."""

    @property
    def nodes_log(self) -> str:
        """Return the path of the event log that all the nodes share."""
        return f"{self.file}.nodes.log"

    @property
    def extras(self) -> list[int]:
        """Return the indexes of the SERVICE and FINAL nodes, which have no parents or children."""
        return self.services if self.final is None else [*self.services, self.final]
