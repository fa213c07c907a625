"""This module checks a change to a local job before it is made, and says in words what it changes."""

from collections.abc import Iterator

from batch_backend.engines.common.edits import SETTINGS, setting, shown, variables_words
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.local import wording
from batch_backend.engines.local.context import Context
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from batch_backend.scheduler import admission, editing
from batch_backend.scheduler.entities import Job

TOO_OLD_TO_STEER = "its running tasks belong to the runner of an older batch-tui, which cannot do that"
_PRIORITY_FIELDS = {"priority", "to_front"}


def refusal(context: Context, job: Job, action: Action, change: JobChange) -> str | None:
    """Return why the job cannot have this change, if it cannot."""
    if reason := _refusal_by_kind(job, action, change):
        return reason
    spec = editing.changed_spec(context.state, job, change)
    if spec.in_order and (spec.parallelism or 1) > 1:
        return "its tasks run in order, so only one can run at a time"
    if spec.gang and spec.width < spec.task_count:
        return f"it is a gang, which needs all {spec.task_count:,} tasks at once, and not {spec.width:,}"
    if spec.timeout != job.spec.timeout and job.holders and "limit" not in context.runner_features:
        return TOO_OLD_TO_STEER
    for shortfall in admission.exceeded_limits(context.state, context.state.draft(job.id, spec, held=False)):
        if spec.needs[shortfall.quota] != job.spec.needs.get(shortfall.quota):
            return f"with that change it {wording.refusal_words(shortfall, 'ask for less')}"
    return None


def _refusal_by_kind(job: Job, action: Action, change: JobChange) -> str | None:
    spec = job.spec
    stated = change.stated.keys()
    if job.belongs_to_dag:
        if "name" in stated:
            return "a DAG's file names its nodes and scripts"
        if stated - _PRIORITY_FIELDS and (action == Action.RETRY or not job.runs_tasks):
            return "a node's file is read anew for each try, so make that change in the file"
    if spec.dag and stated - _PRIORITY_FIELDS - {"name"}:
        return "only the name and the priority of a DAG can be changed; the rest belongs to its nodes"
    if change.variables and (spec.submit_file or any(step.container for step in spec.runnables)):
        return "the tasks of a submit file or a container get their variables from the job's file"
    return None


def what_changes(context: Context, job: Job, change: JobChange) -> str:
    """Return what the change makes different, as in `priority from 0 to 5`. It is empty if nothing is."""
    return join_names(
        list(_differences(job.spec, editing.changed_spec(context.state, job, change), change)), 9
    )


def _differences(old: JobSpec, new: JobSpec, change: JobChange) -> Iterator[str]:
    found = False
    for field, name in SETTINGS.items():
        before = shown(field, setting(old, field))
        after = shown(field, setting(new, field))
        if before != after:
            found = True
            yield f"{name} from {before} to {after}"
    if change.variables:
        yield variables_words(change.variables)
    elif not found and old != new:
        yield "a need or the time limit, by too little to show"


def caveat(context: Context, job: Job, change: JobChange) -> str:
    """Return what an edit that has been made does not do, in words that follow what it does."""
    if change.parallelism or change.parallelism_by:
        if len(job.holders) > job.spec.width:
            return f"; the {len(job.holders):,} that are running go on"
        room = editing.room_for(context.state, job)
        if room < job.spec.width:
            return f"; the quotas have room for only {room:,}"
    if job.holders and (change.cpus is not None or change.memory_mib is not None):
        return "; attempts that are running keep what they have"
    return ""
