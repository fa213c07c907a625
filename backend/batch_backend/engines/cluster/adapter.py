"""This module defines what each kind of cluster must supply to the driver that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from batch_backend.engines.cluster import packs
from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.cut_offs import is_cut_off
from batch_backend.engines.cluster.explain import Parent
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import MirrorSnapshot
from batch_backend.engines.cluster.memos import PollMemo, submit_id_of
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.script import FORCE, PACK_SCRIPT, Dialect
from batch_backend.engines.cluster.searches import Searches
from batch_backend.engines.cluster.tools import Tools
from batch_backend.engines.remote.driver import ActionTarget
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model import views
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Action, State
from batch_backend.model.targets import merged


class ClusterSubmission(NamedTuple):
    """A `ClusterSubmission` is the plan for submitting a job, or those of its tasks that are retried."""

    submission: Submission
    folder: JobFolder
    tasks: list[range]
    parents: Sequence[Parent]
    """The jobs that it comes after and that have not ended."""
    environment: Mapping[str, str]
    """The variables of the program that submits."""
    number: int = 0
    """How many submissions of this job came before."""
    original: RemoteJob | None = None
    """The job that it is a copy of."""
    earlier: RemoteJob | None = None
    """The job that `after_each` names."""
    force: bool = False
    """Whether the tasks run even if their files exist."""
    continues: Sequence[str] = ()
    """The submit ids under which the tasks were cut off, if that is why they are submitted."""

    @property
    def spec(self) -> JobSpec:
        return self.submission.spec

    @property
    def allocations(self) -> list[range]:
        """Return the indexes that the cluster is given."""
        return packs.allocations(self.spec, self.tasks)

    @property
    def script(self) -> str:
        """Return the name of the file that the cluster runs for a scripted job."""
        return PACK_SCRIPT if self.spec.pack else "job.sh"

    @property
    def script_arguments(self) -> list[str]:
        """Return the last arguments of that script."""
        return [*([str(self.number)] if self.spec.pack else []), *([FORCE] if self.force else [])]

    @property
    def receipt(self) -> str:
        """Return the name of the file that takes the output of the program that submits."""
        return f"receipt-{self.number}"


class SubmitCommand(NamedTuple):
    """A `SubmitCommand` is what to write and to run, to submit a job."""

    command: list[str]
    folder: str
    """Where the command runs."""
    files: Mapping[str, str] = {}
    """What to write to the job's folder first, by name."""
    before: list[str] | None = None
    """A command that goes first."""


class Rerun(NamedTuple):
    """A `Rerun` is how tasks of a native job run again. With neither of the last two, they are requeued."""

    caveat: str = ""
    """What a person should know first."""
    command: SubmitCommand | None = None
    """This submits just those tasks, which stay part of the job here."""
    new_job: Submission | None = None


class Selection(NamedTuple):
    """A `Selection` is the tasks of one job to which an action applies."""

    job: RemoteJob
    parts: list[tuple[range, TaskRange]]
    """Each run of indexes, with the record that it lies within."""
    whole: bool
    """Whether the job was named, and not some of its tasks."""


def by_submit_id(parts: Sequence[tuple[range, TaskRange]]) -> dict[str, list[range]]:
    """Return the indexes of the parts, by the submit id under which the cluster knows them."""
    found: dict[str, list[range]] = {}
    for span, tasks in parts:
        found.setdefault(submit_id_of(tasks), []).append(span)
    return {submit_id: merged(spans) for submit_id, spans in found.items()}


def indexes_in(job: RemoteJob, *states: State) -> dict[str, list[range]]:
    """Return the indexes of the job's tasks that the cluster has in these states, by submit id."""
    found = (tasks for tasks in job.tasks if tasks.state in states and not is_cut_off(tasks))
    return by_submit_id([(tasks.indexes, tasks) for tasks in found])


def unfinished(job: RemoteJob) -> dict[str, list[range]]:
    """Return the indexes of the job's unfinished tasks, by submit id."""
    return indexes_in(job, *(state for state in State if not state.finished))


class ClusterAdapter(ABC):
    """A `ClusterAdapter` speaks to one kind of cluster, through that cluster's own tools."""

    title: str
    """Its name in messages."""
    dialect: Dialect
    config_variable: str
    """The variable by which its tools find the cluster."""
    other_addresses: tuple[str, ...] = ()
    """More variables that choose the cluster."""
    connection_variables: str
    """A pattern for all the variables by which its tools reach the cluster."""
    fixed_size: bool
    """Whether the machines that it lists are all that it will ever have."""
    has_gates = False
    """Whether the cluster itself starts or skips each task of an `after_each` job as soon as it can."""
    impossible: Mapping[Action, str] = {}
    """Why a user cannot do each action that the cluster lacks."""
    missing_log_advice = ""
    """What follows the warning that a native task's log cannot be read."""
    tools: Tools

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        """`root` is the folder that holds each job's folder."""
        self.options = options
        self.searches = Searches()
        self.root = root
        self.machines: list[Machine] = []
        self.alert: str | None = None
        """What the last poll could not learn."""

    @abstractmethod
    async def list_jobs(self, known: MirrorSnapshot, memo: PollMemo) -> dict[str, RemoteJob]:
        """Return every job, by key. What is written to `memo` is kept for the next poll."""

    @abstractmethod
    async def read_machines(self) -> list[Machine]: ...

    async def analyse(self, jobs: Sequence[RemoteJob]) -> Mapping[str, views.Why]:
        """Return, by key, why these jobs wait although the numbers say that there is room for them."""
        return {}

    def site_quotas(self, jobs: Sequence[RemoteJob]) -> list[views.Quota]:
        """Return the limits that the site puts on this user. `jobs` are the unfinished ones."""
        return []

    def why_limited(self, job: RemoteJob, jobs: Sequence[RemoteJob]) -> views.Why | None:
        """Return which of those limits the job waits for, with the numbers, if it does."""
        return None

    def job_facts(self, job: RemoteJob) -> dict[str, str]:
        """Return what only this kind of cluster tells of a job, by label."""
        return {}

    def seconds_allowed(self, job: RemoteJob) -> float | None:
        """Return the cluster's own time limit for each of the job's tasks, if that is known."""
        return None

    def most_allocations(self) -> int | None:
        """Return how many one job may have, if there is a limit."""
        return None

    def partitions(self, spec: JobSpec) -> str:
        """Return the partitions that a scripted job would use, separated by commas."""
        return ""

    @abstractmethod
    def problems(self, plan: ClusterSubmission) -> Iterator[str]:
        """Yield each reason, particular to this kind of cluster, to refuse the job."""

    @abstractmethod
    async def forecast(self, plan: ClusterSubmission, forecast: views.DryRun) -> None:
        """Add to `forecast` what the cluster says of a job in which we see no problem."""

    @abstractmethod
    def submit_command(self, plan: ClusterSubmission) -> SubmitCommand: ...

    @abstractmethod
    def submit_id_in(self, receipt: str) -> str | None:
        """Return the id in what the program that submits has printed, if there is one."""

    @abstractmethod
    def refusal(self, complaint: str) -> str:
        """Return the message for a submission that the cluster refused with this complaint."""

    @abstractmethod
    async def apply(self, action: Action, selections: Sequence[Selection]) -> None:
        """Cancel, hold, release, pause or resume, in as few calls as will do."""

    @abstractmethod
    def edit_problems(self, job: RemoteJob, edit: Edit) -> Iterator[str]:
        """Yield each reason, particular to this kind of cluster, for which a user cannot make the edit."""

    @abstractmethod
    async def edit(self, job: RemoteJob, edit: Edit, action: Action) -> str:
        """Change the job's unfinished tasks in the queue. Return what that falls short in, after a `;`."""

    @abstractmethod
    async def plan_rerun(
        self, selection: Selection, target: ActionTarget, ours: ClusterSubmission | None
    ) -> Rerun:
        """Return how tasks of a native job can run again, or raise a `BatchError`. Change nothing.

        `ours` is the job's first submission, if that was made from here.
        """

    async def requeue(self, selection: Selection) -> None:
        """Carry out a `Rerun` that asks for this."""
        raise NotImplementedError

    async def renew_dependency(
        self, selection: Selection, parents: Sequence[Parent], earlier: RemoteJob | None
    ) -> None:
        """Have these waiting tasks wait for just these parents and this earlier job, as they now stand."""
        return

    def expected_logs(self, job: RemoteJob, task: int) -> Sequence[str]:
        """Return where stdout and stderr would be, for a task that ran and left the queue unseen."""
        return ()

    def tidied_line(self, job: RemoteJob, tasks: TaskRange, line: str) -> str | None:
        """Return a task's error line without what the cluster added to it, or None if that is all of it."""
        return line

    def with_logs_at(self, job: RemoteJob, edit: Edit) -> RemoteJob:
        """Return the native job with its logs where the edit says, or raise a `BatchError`. This blocks."""
        raise NotImplementedError

    async def copy_from_worker(self, task: int, tasks: TaskRange, copy: LogCopy) -> None:
        """Copy output that is still on the worker."""
        return
