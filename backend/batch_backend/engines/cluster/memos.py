"""This module says what the cluster engines keep in the `memo` of a job, of its tasks and of the mirror.

Memos are stored as JSON, so a key can never be renamed. Any key may be absent.
"""

from typing import Any, TypedDict, cast

from batch_backend.engines.remote.records import RemoteJob, TaskRange


class JobMemo(TypedDict, total=False):
    """A `JobMemo` is the memo of a job, of a DAG or of a DAG's node."""

    pool: str
    """The partitions that it may use, separated by commas. Empty means any machine."""
    watch: bool
    """Whether any of its tasks has `watch`."""
    waits: str | None
    """The queue's own reason for the wait, as the JSON of a `Why`, if `explain` can add to that."""
    orders: list[list[Any]]
    """Every `Order` that we gave, oldest first."""
    revision: int
    """This rises whenever we change the record between polls, so that the next poll makes it anew."""
    checksum: int
    """This is of what the cluster had printed when the record was made."""

    may_revive: bool
    """Scripted: if the cluster skips it though it should run, it is submitted again. That is done once."""

    cut_off_under: list[str]
    """Packed: the submit ids whose tasks were cut off and submitted again, since the last retry."""
    settled_counts: list[int]
    """Packed: how many tasks were settled at each of those continuations."""
    forced: bool
    """Packed: the last retry was forced, and so its continuations are."""

    array: bool
    """Slurm: whether it is a job array."""
    kept: dict[str, str]
    """Slurm: the fields of its `SqueueLine` that sacct does not give."""
    facts: dict[str, str]
    """Slurm: its partition, account, qos and timelimit; and limited_by, whose limit it waits for."""
    rerun: list[str]
    """Slurm: the command with which we last submitted some tasks of a native job again."""

    idle: str | None
    """HTCondor: `CLUSTER.PROC` of one task that is idle, for the match analysis."""
    posts: dict[str, int]
    """A DAG: how each POST script ended, by the submit id of the try. A signal is negative."""
    read: int
    """A DAG: how many bytes of its nodes' event log have been read."""
    fault: str
    """A DAG: why we could not read its file."""
    node: dict[str, Any]
    """A node: its `Node`, which is what the DAG's file says of it."""
    tries: list[str]
    """A node: the submit id of each try."""


class TaskMemo(TypedDict, total=False):
    """A `TaskMemo` is the memo of a range of tasks."""

    wave: str
    """The submit id under which the tasks were last submitted. It is always there."""
    unseen: bool
    """They were submitted, and the queue has never listed them."""
    handle: str
    """What the cluster's tools call this one task. On Slurm, that is the id which `%j` stands for."""
    host: str
    """Where the last attempt ran."""
    steps: list[str]
    """Slurm: how each step that srun started has ended."""
    end: float
    """When they ended, or 0 if the cluster does not say."""

    watch: bool
    """Scripted: the journal may still grow, so it is read at each poll though the queue says the same."""
    held: str
    """Scripted: why task.sh had itself held, as the journal words it."""
    inside: bool
    """Packed: they have not ended, and their allocation is running."""
    settled: bool
    """Packed: the journal has told how they ended, so their allocation can add nothing."""
    cut_off: bool
    """Packed: their allocation ended before they did, and they wait to be submitted again."""

    base: int
    """Native: how many attempts were made under earlier submit ids."""
    logs: list[str]
    """Native: the files of stdout and stderr."""
    earlier_logs: dict[str, list[str]]
    """Native: those files of each earlier attempt that had files of its own, by the attempt's number."""
    remote: bool
    """Native: those files stay on the worker until the task ends."""

    cluster: str
    """A task of a DAG: the submit id of its node's last try."""


class PollMemo(TypedDict, total=False):
    """A `PollMemo` is the memo of the mirror. It says how far the cluster's history has been read."""

    looked: float
    """When the last poll that counts began."""
    unmeasured: float
    """Slurm: tasks that ended since then may lack the figures that the accounts have."""
    last: str
    """HTCondor: the GlobalJobId of the newest entry that was read."""


def job_memo(job: RemoteJob) -> JobMemo:
    return cast(JobMemo, job.memo)


def task_memo(tasks: TaskRange) -> TaskMemo:
    return cast(TaskMemo, tasks.memo)


def submit_id_of(tasks: TaskRange) -> str:
    return task_memo(tasks)["wave"]


def with_memo(job: RemoteJob, changes: JobMemo) -> RemoteJob:
    """Return a copy of the job, with these keys of its memo set."""
    return job.model_copy(update={"memo": {**job.memo, **changes}})
