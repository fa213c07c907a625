"""What is particular to one kind of remote engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, Snapshot
from batch_backend.model import views
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action


class ActionTarget(NamedTuple):
    job: RemoteJob
    tasks: list[range] | None
    """None is the whole job. Otherwise, only tasks to which the action applies."""


class ActionOutcome(NamedTuple):
    applied: bool
    message: str
    """Follows the job's id and name, and a colon."""
    complaint: str = ""
    """What the engine said against it, for `Driver.confirm`."""


class Driver(ABC):
    """Methods raise only `BatchError`s, and never block the loop: long parsing goes to a thread.

    `Unreachable` says what was asked and what came back, as it is shown over the stale rows. A call
    that outlasts `timeout` is cancelled. Text from the engine must have been through `one_line`.
    """

    scope = ""
    """Where the jobs are, if the settings can change that. Each scope has a mirror of its own."""
    interval = 5.0
    """Seconds between surveys while somebody looks or waits."""
    log_interval = 1.0
    timeout = 60.0
    whole_jobs_only: frozenset[Action] = frozenset()
    caveats: Mapping[Action, str] = {}
    """What a person should know before confirming an action."""
    confirms = False
    """Whether it takes a survey to know that an action took."""
    logs_at_hand = False
    """Whether logs cost the engine nothing, so that a list of jobs may quote them."""
    failures_read = 1000
    """For how many of a job's failed tasks the log is fetched unasked, to group them by cause."""

    @abstractmethod
    async def poll(self, mirror: Mirror) -> Snapshot:
        """One batched look. An unfinished job that is left out becomes UNKNOWN; a finished one is kept."""

    async def inspect(self, job: RemoteJob) -> RemoteJob:
        """The job with what a survey leaves out. Asked once a survey at most, and only of jobs in view."""
        return job

    @abstractmethod
    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        """Asked before every submit too: any problem refuses the job. `spec.after` holds the mirror's ids."""

    @abstractmethod
    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        """The new job, and notes. Surveys must give it the submission's `request_id` ever after."""

    @abstractmethod
    async def act(self, action: Action, aims: list[ActionTarget], mirror: Mirror) -> list[ActionOutcome]:
        """A result for each aim. After a delete that is applied, the mirror forgets the job."""

    def confirm(
        self, action: Action, aim: ActionTarget, done: ActionOutcome, job: RemoteJob
    ) -> ActionOutcome:
        """The last word on an action that was sent, given the job as a later survey found it."""
        return done

    async def discard(self, jobs: Sequence[RemoteJob]) -> None:
        """These are forgotten, so remove what was kept for them."""
        return

    def logs_together(self, job: RemoteJob) -> bool:
        """Whether one `fetch_log` brings the output of all the job's tasks."""
        return False

    @abstractmethod
    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        """Write some of what is new since `copy.cursor`, and move that on. Return whether more is there."""

    async def close(self) -> None:
        return None
