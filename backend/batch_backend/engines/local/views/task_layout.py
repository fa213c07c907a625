"""Which tasks go on which rows of a filtered, sorted and folded table."""

import time
from bisect import bisect_right
from collections.abc import Iterator

from batch_backend.engines.common.task_table import FOLD_ABOVE, Rows
from batch_backend.engines.local.context import Context
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import PROBLEMS, State
from batch_backend.model.targets import merged, parse_ranges, ranges_of
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase

_SLOWEST_SHOWN = 1000

_FOLDED = {Phase.READY, Phase.STANDBY, Phase.HELD, Phase.SUCCEEDED, Phase.CANCELLED, Phase.SKIPPED}
_BY_URGENCY = [
    "FAILED",
    "HELD",
    "CANCELLING",
    "RUNNING",
    "ASSIGNED",
    "BACKOFF",
    "STANDBY",
    "READY",
    "SKIPPED",
    "CANCELLED",
    "SUCCEEDED",
]
_AS_A_TASK = {State.QUEUED: State.PENDING, State.SCHEDULED: State.ASSIGNED}


class Layout(Rows):
    def __init__(self, context: Context, job: Job, query: TaskQuery) -> None:
        fold = query.fold and job.spec.task_count > FOLD_ABOVE and query.order != "slowest"
        phases = ((span, job.phases[span.start]) for span in _spans(context, job, query))
        parts = ((span, phase.state if fold and phase in _FOLDED else None) for span, phase in phases)
        super().__init__(parts, in_order=query.order == "index")


def _spans(context: Context, job: Job, query: TaskQuery) -> list[range]:
    states = {_AS_A_TASK.get(state, state) for state in query.states} or set(State)
    phases = {it for it in Phase if it.state in states and (it.state in PROBLEMS or not query.problems)}
    parts = [range(job.spec.task_count)]
    if text := query.text.strip().lower():
        if ranges := parse_ranges(text):
            parts = merged(ranges)
        elif named := {phase for phase in phases if phase.state.lower().startswith(text)}:
            phases = named
        else:
            parts = ranges_of(_failed_with(context, job, text))
    if query.failure is not None:
        group = context.store.history.failed_tasks(job.id, query.failure)
        starts = [part.start for part in parts]
        parts = ranges_of(it for it in group if parts and it in parts[bisect_right(starts, it) - 1])
    spans = [span for part in parts for span in job.phases.find(phases, part)]
    if query.order == "state":
        spans.sort(key=lambda span: _BY_URGENCY.index(job.phases[span.start].name))
    return _slowest(context, job, spans) if query.order == "slowest" else spans


def _failed_with(context: Context, job: Job, text: str) -> Iterator[int]:
    history = context.store.history
    for cause in history.causes(job.id):
        if text in f"exit {cause.exit_code} {cause.line}".lower():
            yield from history.failed_tasks(job.id, cause.id)


def _slowest(context: Context, job: Job, among: list[range]) -> list[range]:
    seconds = {task: it for it, task in context.store.history.slowest_tasks(job.id, _SLOWEST_SHOWN)}
    seconds |= {it.task: time.time() - it.began for it in job.holders.values() if it.began}
    starts = [span.start for span in among]
    wanted = (task for task in seconds if among and task in among[bisect_right(starts, task) - 1])
    return [range(task, task + 1) for task in sorted(wanted, key=lambda task: -seconds[task])]
