"""This module defines what each kind of remote engine must supply. The rest of `remote` is shared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.common.background import Background
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob, Snapshot, TaskRange
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.params import TaskParams
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action


class CommandNeeded(BatchError):
    """`CommandNeeded` refuses a retry until it comes with a command. `draft` is what is known of that."""

    def __init__(self, text: str, draft: str) -> None:
        super().__init__(text)
        self.draft = draft


class ActionTarget(NamedTuple):
    """An `ActionTarget` is a job, or some of its tasks, that a driver is to act on."""

    job: RemoteJob
    tasks: list[range] | None
    """None means the whole job. A list has only tasks to which the action applies."""
    force: bool = False
    """A retry also runs the tasks that succeeded, even if the files that they create exist."""
    edit: Edit | None = None
    """This is what an edit changes, or what a retry changes first. `Driver.check_edit` has passed it."""
    environment: dict[str, str] | None = None
    command: list[str] | None = None
    """These two are as in `ActionRequest`."""


class ActionOutcome(NamedTuple):
    """An `ActionOutcome` is what a driver says became of one target."""

    applied: bool
    message: str
    """This follows the job's id and name and a colon, or a count of refusals, so it names neither."""
    complaint: str = ""
    """This is any error that the engine printed, kept for `Driver.confirm`."""


class Driver(ABC):
    """A `Driver` talks to one kind of remote engine, and turns its answers into records.

    Its methods raise only `BatchError`s, and never block the loop: long parsing goes to a thread.
    `Unreachable` says what was asked and what came back, as it is shown over the stale rows. A call
    that outlasts `timeout` is cancelled. Text from the engine must have been through `one_line`.
    """

    background: Background
    """The engine sets this before the first call. Work that outlasts a call is started in it."""
    scope = ""
    """This says where the jobs are, if the settings can change that. Each scope has a mirror of its own."""
    job_folders: str | None = None
    """This is as in `EngineInfo`. `discard` must remove a job's subfolder."""
    interval = 5.0
    """This many seconds pass between polls, while somebody looks or waits."""
    log_interval = 1.0
    timeout = 60.0
    stale_after = 10.0
    """A reader waits this many seconds for a poll before it is given old rows."""
    whole_jobs_only: frozenset[Action] = frozenset()
    caveats: Mapping[Action, str] = {}
    """These say what a person should know before confirming an action."""
    impossible: Mapping[Action, str] = {}
    """These say why the engine lacks an action, and what to do in its place."""
    confirms = False
    """If this is set, only the next poll shows whether an action took effect."""
    retry_revives_skipped = False
    """If this is set, retrying a job also brings back the jobs that were skipped because of it."""
    logs_are_cheap = False
    """If this is set, logs cost the engine nothing, so a list of jobs may quote them."""
    failures_read = 1000
    """The logs of this many of a job's failed tasks are fetched unasked, to group them by cause."""

    @abstractmethod
    async def poll(self, mirror: Mirror) -> Snapshot:
        """Return all that the engine lists, asked for in one batch.

        An unfinished job that is left out becomes UNKNOWN; a finished one is kept.
        """

    async def follow_up(self, mirror: Mirror) -> None:
        """Act on what the mirror has just learnt from a poll. No two of these calls overlap."""
        return

    def seek(self, job_id: str, /) -> bool:
        """Have the next poll look for a job that no poll has listed. Return whether it may find one."""
        return False

    def reach_back(self, since: float, /) -> bool:
        """Have the next poll bring the jobs that ended since then. Return whether that may add any."""
        return False

    async def inspect(self, job: RemoteJob) -> RemoteJob:
        """Return the job with what a poll leaves out. This is asked once a poll at most, of jobs in view."""
        return job

    def facts(self, job: RemoteJob, task: int | None, /) -> dict[str, str]:
        """Return what the details of the job, or of this task, show beyond the common fields."""
        return {}

    def tidied_line(self, job: RemoteJob, tasks: TaskRange, line: str, /) -> str | None:
        """Return a task's error line without what the engine added to it, or None if that is all of it."""
        return line

    def time_limit(self, job: RemoteJob, /) -> float | None:
        """Return the seconds that an attempt of the job may take."""
        return job.spec.timeout

    async def listed_params(self, job: RemoteJob) -> TaskParams | None:
        """Return the parameters of a job that is not ours, if the engine tells them. This is asked once."""
        return None

    def adapted(self, submission: Submission, /) -> Submission:
        """Return the submission with what the driver chooses for it, and with a note on each choice."""
        return submission

    @abstractmethod
    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        """Return what would become of the job. `spec.after` holds the mirror's ids.

        This is also asked before every submit, and any problem refuses the job.
        """

    @abstractmethod
    async def submit(self, submission: Submission, mirror: Mirror) -> tuple[RemoteJob, list[str]]:
        """Return the new job, and notes. Polls must give it the submission's `request_id` ever after.

        Raise `Unreachable` if the engine may have taken the job. Any other error means that it did not.
        """

    @abstractmethod
    async def act(
        self, action: Action, targets: list[ActionTarget], mirror: Mirror, /
    ) -> list[ActionOutcome]:
        """Return an outcome for each target. After a delete that is applied, the mirror forgets the job."""

    async def caveat(self, action: Action, target: ActionTarget, mirror: Mirror, /) -> str:
        """Return what to know before confirming the action, or raise the `BatchError` that refuses it."""
        return self.caveats.get(action, "")

    def check_edit(self, action: Action, job: RemoteJob, edit: Edit, mirror: Mirror, /) -> None:
        """Raise a `BatchError` that says why, if an edit or a retry cannot make this change to the job."""
        return

    def confirm(
        self, action: Action, target: ActionTarget, outcome: ActionOutcome, job: RemoteJob, /
    ) -> ActionOutcome:
        """Return the final outcome of an action that was sent, given the job as a later poll found it."""
        return outcome

    def task_environment(self, job: RemoteJob, task: int, submission: Submission) -> dict[str, str]:
        """Return the variables with which a task of a job of ours can run here, but for its parameters."""
        raise BadInput(
            "reproduce cannot be honoured on this engine: its tasks run on machines, "
            "and with files, that are not here"
        )

    async def discard(self, jobs: Sequence[RemoteJob]) -> None:
        """Remove what the driver kept for these jobs, which the mirror has forgotten."""
        return

    def logs_together(self, job: RemoteJob) -> bool:
        """Return whether one `fetch_log` brings the output of all the job's tasks."""
        return False

    @abstractmethod
    async def fetch_log(self, job: RemoteJob, task: int, copy: LogCopy) -> bool:
        """Write some of what is new since `copy.cursor`, and move that on. Return whether more is there."""

    async def close(self) -> None:
        return
