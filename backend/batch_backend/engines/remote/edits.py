"""This module works out what an edit, or a retry that comes with a change, makes of a remote job."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batch_backend.engines.common.edits import NEEDS, SETTINGS, setting, shown, variables_words
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model.errors import BatchError
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import State
from batch_backend.model.steering import LOG_FIELDS, JobChange
from batch_backend.model.text import one_line


class Edit(NamedTuple):
    """An `Edit` is a change to one job, with nothing relative in it, and nothing that the job has already."""

    old: JobSpec
    values: Mapping[str, Any]
    """These go by the fields of `JobChange`. For a limit or a need, 0 means none."""
    to_front: bool = False

    @property
    def spec(self) -> JobSpec:
        """Return the job's spec with the change made."""
        needs = dict(self.old.needs)
        changes: dict[str, Any] = {}
        for name, value in self.values.items():
            if name in NEEDS:
                needs[NEEDS[name]] = value
            elif name in ("parallelism", "timeout"):
                changes[name] = value or None
            elif name not in ("variables", *LOG_FIELDS):
                changes[name] = value
        changes["needs"] = {name: amount for name, amount in needs.items() if amount}
        if variables := self.values.get("variables"):  # or the job's own would overrule them
            changes["variables"] = {
                name: value for name, value in self.old.variables.items() if name not in variables
            }
        return self.old.model_copy(update=changes)

    def revised(self, sent: Submission) -> Submission:
        """Return what we submitted, with the change made. A native file keeps the rest to itself."""
        if sent.spec.native:
            changes = {name: self.values[name] for name in ("name", "priority") if name in self.values}
            return sent.model_copy(update={"spec": sent.spec.model_copy(update=changes)})
        variables = self.values.get("variables", {})
        changes = {
            "spec": self.spec,
            "environment": sent.environment | variables,
            "named_variables": list(dict.fromkeys([*sent.named_variables, *variables])),
        }
        return sent.model_copy(update=changes)

    @property
    def words(self) -> str:
        """Return what it changes, as in `priority from 0 to 5`. Of a native file, only the new values."""
        parts = []
        for name in filter(self.values.__contains__, SETTINGS):
            before = "" if self.old.native else f" from {shown(name, setting(self.old, name))}"
            parts.append(f"{SETTINGS[name]}{before} to {shown(name, self.values[name])}")
        if variables := self.values.get("variables"):
            parts.append(variables_words(variables))
        for name, stream in (("log", "its output"), ("error_log", "its stderr")):
            if name in self.values:
                parts.append(f"where {stream} is looked for to {one_line(self.values[name])}")
        return join_names(parts, limit=len(SETTINGS))


def plan_edit(job: RemoteJob, change: JobChange, others: Iterable[RemoteJob]) -> Edit:
    """Return the edit that a change comes to. `others` are all the engine's jobs."""
    spec = job.spec
    values = change.stated
    if step := values.pop("parallelism_by", 0):
        running = job.counts.get(State.RUNNING, 0)
        values["parallelism"] = max(1, (job.throttle or spec.parallelism or running) + step)
    if to_front := values.pop("to_front", False):
        rivals = [other for other in others if other.key != job.key and not other.state.finished]
        values["priority"] = max([spec.priority, *(other.spec.priority + 1 for other in rivals)])
    if spec.in_order and values.get("parallelism", 1) > 1:
        raise BatchError("its tasks run in order, so only one can run at a time")
    known = ["name"] if spec.native else SETTINGS  # what a native file asks for is not in its spec
    values = {
        name: value for name, value in values.items() if name not in known or value != setting(spec, name)
    }
    return Edit(spec, {name: value for name, value in values.items() if value != {}}, to_front)
