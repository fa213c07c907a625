"""This module lets a node that only waits leave the scheduler's memory, so that a large DAG takes little."""

from batch_backend.scheduler.dag import nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase
from batch_backend.scheduler.state import SchedulerState

FEW_PARENTS = 16
"""A node that waits for more parents than this stays in memory, where it can watch just one of them."""


def may_be_dormant(state: SchedulerState, job: Job) -> bool:
    """Return whether nothing can happen to this settled, unfinished node but what loads it again."""
    rules, node = nodes.node_of(job)
    progress = job.progress
    if node.stage not in ("waiting", "pre", "reading") or node.admitted or rules.kind in ("final", "service"):
        return False
    if job.tasks or progress.announced_below or len(progress.waiting_on) > FEW_PARENTS:
        return False
    return not progress.paused or state.jobs[node.dag].progress.paused  # or a resume would not look for it


def turn_of(job: Job) -> int | None:
    """Return a dormant node's priority if it waits only for its throttle or its DAG's start time."""
    progress = job.progress
    is_kept_back = progress.paused and nodes.progress_of(job).stage == "waiting"
    return None if is_kept_back or progress.waiting_on or job.phases.counts[Phase.HELD] else job.spec.priority
