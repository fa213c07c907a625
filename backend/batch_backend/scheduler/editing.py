"""This module changes the spec of a job that has been submitted, for an edit or a retry."""

from typing import Any

from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from batch_backend.scheduler import stopping, timekeeping
from batch_backend.scheduler.dag import backlog, graph
from batch_backend.scheduler.entities import Errand, Job
from batch_backend.scheduler.messages import TimeLimitOrder
from batch_backend.scheduler.phases import UNFINISHED
from batch_backend.scheduler.state import SchedulerState

_MAX_PRIORITY = 2**31


def changed_spec(state: SchedulerState, job: Job, change: JobChange) -> JobSpec:
    """Return the job's spec as it would be after the change. Whether the job may have it is not checked."""
    spec = job.spec
    stated = change.stated
    fields: dict[str, Any] = {
        name: stated[name] for name in ("name", "priority", "retries") if name in stated
    }
    if change.timeout is not None:
        fields["timeout"] = change.timeout or None
    if change.parallelism is not None:
        fields["parallelism"] = change.parallelism or None
    if change.parallelism_by:
        fields["parallelism"] = min(max(1, _at_a_time(state, job) + change.parallelism_by), spec.task_count)
    if change.to_front:
        fields["priority"] = _front_priority(state, job)
    needs = {CPUS: change.cpus, MEMORY: change.memory_mib}
    fields["needs"] = spec.needs | {name: amount for name, amount in needs.items() if amount is not None}
    if change.variables:  # they join the captured ones, which those that the spec states would override
        fields["variables"] = _without(spec.variables, change.variables)
        fields["runnables"] = [
            runnable.model_copy(update={"variables": _without(runnable.variables, change.variables)})
            for runnable in spec.runnables
        ]
    return spec.model_copy(update=fields)


def _without(variables: dict[str, str], others: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in others}


def room_for(state: SchedulerState, job: Job) -> int:
    """Return how many of the job's tasks the limits have room for, with nothing else running."""
    demand = state.ledger.demand(job.spec, job.progress.default_cpus)
    return min([job.spec.task_count, *(state.ledger.limit(name) // each for name, each in demand.items())])


def _at_a_time(state: SchedulerState, job: Job) -> int:
    """Return the number that "more" and "fewer at a time" count from."""
    if job.spec.parallelism or job.spec.in_order or job.spec.gang:
        return job.spec.width
    return len(job.holders) or room_for(state, job)


def _front_priority(state: SchedulerState, job: Job) -> int:
    """Return the lowest priority, from the job's own up, that puts it before every other unfinished job."""
    own = {job.id}
    highest = job.spec.priority - 1
    for other in sorted(state.jobs.values(), key=lambda other: other.id):  # a DAG comes before its nodes
        parent = other.progress.node.dag if other.progress.node else other.progress.script_of
        if other is job or parent in own:
            own.add(other.id)
        else:
            highest = max(highest, other.spec.priority)
    return min(highest + 1, _MAX_PRIORITY)


def apply(state: SchedulerState, job: Job, change: JobChange) -> bool:
    """Make the change, and return whether anything is different for it."""
    old = job.spec
    old_share = job.progress.default_cpus
    new = changed_spec(state, job, change)
    if new == old and not change.variables:
        return False
    _replace_spec(state, job, new)
    if new.parallelism != old.parallelism:
        share = state.ledger.default_cpus(new)
        is_fewer = (change.parallelism_by or 0) < 0  # a smaller share could let more tasks run than before
        job.progress.default_cpus = max(share or 0, old_share or 0) or None if is_fewer else share
    state.size_up(job)
    if new.parallelism != old.parallelism and CPUS not in new.needs:
        _shrink_shares(state, job)
    if new.parallelism != old.parallelism or new.needs != old.needs:
        timekeeping.restart_rate(job, state.now)
    if new.needs != old.needs and job.progress.shortage:
        job.progress.not_before = None  # it may fit now
    if new.timeout != old.timeout:
        _set_time_limits(state, job)
    for attempt in job.standby.values():
        stopping.recall(state, job, attempt)
    _pass_priority_on(state, job, new.priority - old.priority)
    return True


def _replace_spec(state: SchedulerState, job: Job, spec: JobSpec) -> None:
    job.spec = spec
    state.decisions.edited[job.id] = state.edit(job)


def _shrink_shares(state: SchedulerState, job: Job) -> None:
    """Let the running tasks count as the job's new default share, so that more can start at once."""
    for attempt in job.holders.values():
        if job.demand[CPUS] < (attempt.lent_cpus or (attempt.needs or {}).get(CPUS, 0)):
            state.set_cpus(attempt, job.demand[CPUS])


def _set_time_limits(state: SchedulerState, job: Job) -> None:
    attempts = job.standby | job.holders
    for attempt in attempts.values():
        attempt.timeout = job.spec.timeout
    if attempts:
        state.decisions.attempts |= attempts
        state.decisions.orders.append(TimeLimitOrder(attempts=list(attempts), seconds=job.spec.timeout))


def _pass_priority_on(state: SchedulerState, job: Job, rise: int) -> None:
    """Change the priority of a DAG's unfinished nodes by as much as its own has changed."""
    if not rise or not graph.is_dag(job):
        return
    errand = Errand(Action.EDIT, rise=rise)
    for node in backlog.load_or_put_off(state, job, list(job.phases.find(UNFINISHED)), errand) or ():
        raise_priority(state, node, rise)


def raise_priority(state: SchedulerState, node: Job, rise: int) -> None:
    """Raise a node's priority, and that of its own nodes if it is a SUBDAG."""
    priority = max(-_MAX_PRIORITY, min(node.spec.priority + rise, _MAX_PRIORITY))
    _replace_spec(state, node, node.spec.model_copy(update={"priority": priority}))
    _pass_priority_on(state, node, rise)
