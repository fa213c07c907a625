"""This module holds what every engine does alike for an action: a result for each target, and its words."""

import shlex
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, islice
from types import TracebackType
from typing import Self, TypeVar

from batch_backend.engines.common.inputs import EXAMPLES_SHOWN, matching
from batch_backend.engines.common.task_table import overlap
from batch_backend.engines.common.wording import join_names
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.params import TaskParams
from batch_backend.model.queries import ActionRequest
from batch_backend.model.states import Action
from batch_backend.model.steering import LOG_FIELDS, RETRY_FIELDS
from batch_backend.model.targets import format_ranges, ranges_of, select
from batch_backend.model.text import clip, one_line
from batch_backend.model.views import ActionResult

MAX_DEPENDENTS = 50
REQUESTS_REMEMBERED = 50
"""An engine stores the ids of this many requests, to know one that a client sends again."""

NOTHING_TO_DO = {
    Action.CANCEL: "had already finished",
    Action.RETRY: "has nothing failed or cancelled to retry",
    Action.HOLD: "has nothing waiting that is not held",
    Action.RELEASE: "is not held",
    Action.DELETE: "has not finished; cancel it first, or wait for it",
    Action.EDIT: "already has these settings",
    Action.PAUSE: "has nothing running or waiting that is not paused",
    Action.RESUME: "is not paused",
}

_JobId = TypeVar("_JobId", bound=Hashable)


class ActionReport:
    """An `ActionReport` builds the result for one target of an action.

    A `BadInput` in its `with` block becomes the result, so that one bad target does not stop the others.
    """

    def __init__(self, ref: str) -> None:
        self.ref = ref
        self.result = ActionResult(target=one_line(ref), applied=False, message="")
        self._subject = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> bool:
        if not isinstance(error, BadInput):
            return False
        self.result.message = str(error)
        self.result.detail = "no longer there" if isinstance(error, NotFound) else f"refused: {error}"
        return True

    def found(self, job_id: str, name: str, tasks: list[range] | None) -> None:
        """Record what the target names. The message will open with it, as in `41.3-9 align`."""
        self.result.job = job_id
        self.result.name = name
        indexes = f".{format_ranges(tasks, 4)}" if tasks else ""
        self._subject = f"{job_id}{indexes} {name}"

    def applied(self, what_happened: str) -> None:
        self._conclude(True, f"{self._subject}: {one_line(what_happened)}", "")

    def not_applicable(self, predicate: str, advice: str = "") -> None:
        """Say why there was nothing to do, in words that follow the target's name: "is not held"."""
        self._conclude(False, f"{self._subject} {predicate}{advice}", predicate)

    def refused(self, reason: str, advice: str = "") -> None:
        """Say why the engine would not do it. Only the advice may name the target."""
        reason = one_line(reason)
        self._conclude(False, f"{self._subject}: {reason}{advice}", f"refused: {reason}")

    def unconfirmed(self, reason: str) -> None:
        """Say that the action was sent, and why it is not known whether it took effect."""
        reason = one_line(reason)
        self._conclude(False, f"{self._subject}: {reason}", f"not confirmed: {reason}")

    def _conclude(self, applied: bool, message: str, detail: str) -> None:
        self.result.applied = applied
        self.result.message = message
        self.result.detail = detail


def new_reports(request: ActionRequest, *, is_slurm: bool = False) -> list[ActionReport]:
    """Return a report for each distinct target, in order."""
    if request.force and request.action != Action.RETRY:
        raise BadInput(f"only a retry can be forced, and not a {request.action}")
    if request.where and request.action in (Action.DELETE, Action.EDIT):
        done = "deleted" if request.action == Action.DELETE else "edited"
        raise BadInput(f"only a whole job can be {done}, and not the tasks with some parameters")
    if request.command and not (is_slurm and request.action == Action.RETRY):
        raise BadInput("--command is only for a retry on Slurm")
    if request.change and request.change.stated.keys() & LOG_FIELDS and not is_slurm:
        raise BadInput("--log and --error-log are only for Slurm, which forgets where a job's logs are")
    _check_change(request)
    return [ActionReport(ref) for ref in dict.fromkeys(request.targets)]


def _check_change(request: ActionRequest) -> None:
    stated = request.change.stated.keys() if request.change else set()
    if request.action == Action.EDIT:
        if not stated:
            raise BadInput("an edit needs something to change")
        if "variables" in stated:
            raise BadInput("only a retry can set variables")
        for one, other in (("parallelism", "parallelism_by"), ("priority", "to_front")):
            if one in stated and other in stated:
                raise BadInput(f"an edit takes either {one} or {other}")
    elif unfit := stated - (RETRY_FIELDS if request.action == Action.RETRY else set()):
        raise BadInput(f"a {request.action} cannot change {join_names(sorted(unfit))}; an edit can")


def in_failure_group(named: list[range] | None, group: list[int]) -> list[range]:
    """Return the tasks of a failure group that a target names. None names the whole job."""
    return ranges_of(group if named is None else select(group, named))


def with_params(named: list[range] | None, params: TaskParams, where: Sequence[str]) -> list[range] | None:
    """Return those of the named tasks that meet the conditions. None names the whole job."""
    matches = matching(params, where)
    if matches is None:
        return named
    return list(matches.ranges()) if named is None else overlap(matches.ranges(), named)


def nothing_picked(request: ActionRequest, groups: Sequence[int]) -> str:
    """Return why a request picks no task, in words that follow the target's name.

    `groups` are the ids of the job's failure groups.
    """
    conditions = clip(one_line(" ".join(request.where)), 200)
    if request.failure is None:
        return f"has no task with {conditions}"
    if request.failure in groups:
        return f"has nothing failed in group {request.failure}" + (
            f" with {conditions}" if conditions else ""
        )
    if not groups:
        return f"has no failure group {request.failure}, as none of its tasks is failed now"
    known = join_names([str(group) for group in groups], limit=8)
    noun = "group" if len(groups) == 1 else "groups"
    return f"has no failure group {request.failure}; its failed tasks are in {noun} {known}"


def force_advice(request: ActionRequest, target: str, engine: str | None = None) -> str:
    """Return the command that reruns the target's tasks that succeeded, in words that follow a refusal."""
    words = ["batch-tui", *(["--on", engine] if engine else []), "retry", "--force", target]
    words += [word for condition in request.where for word in ("--where", one_line(condition))]
    return f"; `{shlex.join(words)}` runs again what succeeded"


def examples(params: TaskParams, spans: Iterable[range]) -> list[dict[str, str]]:
    """Return the parameters of the first few of these tasks."""
    return [params.of(task) for task in islice(chain.from_iterable(spans), EXAMPLES_SHOWN)] if params else []


def find_dependents(start: _JobId, affected_by: Callable[[_JobId], Iterable[_JobId]]) -> list[_JobId]:
    """Return the jobs that an action on `start` reaches through dependencies, the nearest first.

    `affected_by` gives those that it reaches from one job directly. The search stops at about 50.
    """
    found: list[_JobId] = []
    queue = deque([start])
    while queue and len(found) < MAX_DEPENDENTS:
        for job in affected_by(queue.popleft()):
            if job not in found:
                found.append(job)
                queue.append(job)
    return found
