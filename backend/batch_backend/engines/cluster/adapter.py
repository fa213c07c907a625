"""What is particular to one kind of cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import MirrorSnapshot
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.script import Dialect
from batch_backend.engines.cluster.tools import Tools
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.model import views
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Action

Parents = Sequence[tuple[str, RemoteJob]]
"""Jobs that have not ended, each after how it must end."""


class ClusterSubmission(NamedTuple):
    """One submission to the cluster: a job, or those of its tasks that are retried."""

    submission: Submission
    folder: JobFolder
    tasks: list[range]
    parents: Parents
    environment: Mapping[str, str]
    """For the program that submits."""
    number: int = 0
    original: RemoteJob | None = None
    """What it is a copy of."""

    @property
    def receipt(self) -> str:
        return f"receipt-{self.number}"


class SubmitCommand(NamedTuple):
    command: list[str]
    folder: str
    files: Mapping[str, str] = {}
    """For the job's folder."""
    before: list[str] | None = None
    """A command that goes first."""


class Selection(NamedTuple):
    """The tasks of one job to which an action applies."""

    job: RemoteJob
    parts: list[tuple[range, TaskRange]]
    whole: bool


class ClusterAdapter(ABC):
    title: str
    dialect: Dialect
    configuration: str
    """The variable by which its tools find the cluster."""
    fixed_size: bool
    """Whether the machines that it lists are all that it will ever have."""
    tools: Tools

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        self.options, self.root = options, root
        self.machines: list[Machine] = []

    @abstractmethod
    async def list_jobs(self, known: MirrorSnapshot, memo: dict[str, Any]) -> dict[str, RemoteJob]:
        """Every job, by key. `memo` is kept from one look to the next."""

    @abstractmethod
    async def read_machines(self) -> list[Machine]: ...

    async def analyse(self, jobs: Sequence[RemoteJob]) -> Mapping[str, views.Why]:
        """By key, why jobs wait for which the numbers say that there is room."""
        return {}

    def pool(self, spec: JobSpec) -> str:
        """The partitions that a job of ours would use."""
        return ""

    @abstractmethod
    def problems(self, wave: ClusterSubmission) -> Iterator[str]: ...

    @abstractmethod
    async def forecast(self, wave: ClusterSubmission, forecast: views.DryRun) -> None:
        """Add what the cluster says of a job in which we see no problem."""

    @abstractmethod
    def launch(self, wave: ClusterSubmission) -> SubmitCommand: ...

    @abstractmethod
    def id_in(self, receipt: str) -> str | None: ...

    def refusal(self, said: str) -> str:
        return f"{self.title} refused it: {said}"

    @abstractmethod
    async def apply(self, action: Action, picks: Sequence[Selection]) -> None:
        """Cancel, hold or release, in as few calls as will do."""

    @abstractmethod
    async def rerun(self, pick: Selection) -> Submission | None:
        """Retry tasks that do not run our script, or give a new job that does so."""

    async def await_anew(self, job: RemoteJob, parents: Parents) -> None:
        """Some of what the job waits for was retried, and has new ids."""
        return

    def expected_logs(self, job: RemoteJob, task: int) -> Sequence[str]:
        """Where stdout and stderr would be of a task that ran and left the queue unseen."""
        return ()

    async def peek(self, task: int, tasks: TaskRange, copy: LogCopy) -> None:
        """Copy output that is still on the worker."""
        return
