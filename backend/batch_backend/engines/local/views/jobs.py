"""Jobs as clients see them."""

import time
from collections import Counter

from batch_backend.engines.common.wording import (
    exit_words,
    to_datetime,
)
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.tasks import event_view, straggles
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.queries import JobQuery
from batch_backend.model.states import Reason, State
from batch_backend.model.units import plural
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase

_WAITS_ITS_TURN = (Reason.QUOTA, Reason.PARALLELISM, Reason.STARTING, Reason.RUNNING)


class JobViews:
    def __init__(self, context: Context) -> None:
        self._context, self._explainer = context, LocalExplainer(context)

    def page(self, query: JobQuery) -> views.Page[views.JobRow]:
        ids, offset, total, anchor = self._context.store.catalog.page(query, time.time())
        rows = [self.row(job) for job in map(self._context.state.peek, ids) if job]
        return views.Page[views.JobRow](rows=rows, offset=offset, total=total, anchor=anchor)

    def why(self, job: Job) -> views.Why:
        """For a job that goes on with some tasks failed, those come first."""
        why = self._explainer.job(job)
        if job.phases.counts[Phase.FAILED] and not job.progress.state.finished and job.runs_tasks:
            failures = self._explainer.failures(job)
            moving = why.reason in (Reason.RUNNING, Reason.PARALLELISM, Reason.STARTING)
            rest = " The rest go on." if moving else f" The rest: {why.text[0].lower()}{why.text[1:]}"
            why.text, why.note = failures.text + rest, failures.note
        return why

    def row(self, job: Job) -> views.JobRow:
        progress, why = job.progress, self.why(job)
        counts: Counter[State] = Counter()
        for phase, count in zip(Phase, job.phases.counts, strict=True):
            if count:
                counts[phase.state] += count
        note, remaining = why.note, None
        if progress.state == State.RUNNING and job.runs_tasks:
            running_note, remaining = self._running(job)
            if why.reason in _WAITS_ITS_TURN and not counts.get(State.FAILED):
                note = running_note
        elif progress.state == State.SUCCEEDED and progress.retried_successes:
            note = f"{progress.retried_successes:,} needed a retry"
        uneventful = why.reason in (Reason.RUNNING, Reason.SUCCEEDED) and not counts.get(State.FAILED)
        return views.JobRow(
            id=str(job.id),
            name=job.spec.name,
            state=progress.state,
            counts=counts,
            why=None if uneventful else why.text,
            reason=why.reason,
            note=note,
            task_count=job.spec.task_count,
            priority=job.spec.priority,
            create_time=to_datetime(progress.created),
            start_time=to_datetime(progress.started),
            end_time=to_datetime(progress.ended),
            remaining_seconds=remaining,
            parent=str(progress.node.dag) if progress.node else None,
            node_count=job.spec.task_count if graph.is_dag(job) else 0,
        )

    def _running(self, job: Job) -> tuple[str, float | None]:
        """The note, and how long the job has to go if its tasks' history or progress bar says."""
        now, typical, parts, remaining = time.time(), job.typical_seconds, [], None
        elapsed = [now - (attempt.began or now) for attempt in job.holders.values()]
        if job.spec.task_count == 1 and job.holders:
            attempt = next(iter(job.holders.values()))
            if percent := tail.progress(self._context.log_paths(job.id, 0, attempt.index)):
                parts.append(f"{percent}%")
                remaining = elapsed[0] * (100 - percent) / percent or None
            if attempt.index:
                parts.append(f"attempt {attempt.index}")
        elif typical is not None and elapsed:
            waiting = job.phases.count(Phase.READY, Phase.BACKOFF, Phase.STANDBY)
            remaining = (waiting * typical + sum(max(0, typical - it) for it in elapsed)) / len(
                elapsed
            ) or None
        if slow := sum(straggles(job, seconds) for seconds in elapsed):
            parts.append(plural(slow, "straggler"))
        if devices := sorted({device for attempt in job.holders.values() for device in attempt.gpus}):
            parts.append(f"gpu {','.join(devices)}")
        return " · ".join(parts), remaining

    def detail(self, job: Job) -> views.JobDetail:
        store, now = self._context.store, time.time()
        captured = store.submissions.captured(job.id)
        reasons = [
            views.PastReason(
                reason=it.reason,
                text=it.text,
                since=to_datetime(it.since),
                seconds=round(it.seconds + max(0, now - (it.current_since or now)), 3),
                count=it.spells,
                current=it.current_since is not None,
            )
            for it in store.history.reasons(job.id)
        ]
        failures = [
            views.Failure(
                id=it.id,
                exit_code=it.exit_code,
                cause=exit_words(it.outcome, it.exit_code, it.signal),
                line=it.line,
                count=it.tasks,
                tasks=store.history.failed_tasks(job.id, it.id),
            )
            for it in store.history.causes(job.id)
        ]
        return views.JobDetail(
            **dict(self.row(job)),
            uid=captured.uid,
            spec=job.spec,
            needs=quotas.needs(self._context, job),
            captured_variables=len(captured.environment),
            has_items=isinstance(store.submissions.task_input(job.id, 0), str),
            events=list(map(event_view, store.history.events(job.id))),
            reasons=reasons,
            failures=failures,
            nodes=[
                views.NodeRow(name=name, job=str(node), state=state, tries=tries)
                for name, node, state, tries in (store.dag_jobs.nodes(job.id) if graph.is_dag(job) else ())
            ],
            log_bytes=job.progress.log_bytes,
        )
