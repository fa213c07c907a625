"""This module presents local jobs to clients."""

from collections import Counter, defaultdict

from batch_backend.engines.common.flags import JobFlags
from batch_backend.engines.common.task_table import describe_failure
from batch_backend.engines.common.wording import and_the_rest, to_datetime
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views import endings, quotas, usage
from batch_backend.engines.local.views.tasks import LocalTasks, event_view
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.logs import tail
from batch_backend.model import views
from batch_backend.model.queries import JobQuery
from batch_backend.model.states import Flag, Reason, State
from batch_backend.scheduler import pausing, timekeeping
from batch_backend.scheduler.dag import graph
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import LIVE, Phase

_WAITS_ITS_TURN = (Reason.QUOTA, Reason.PARALLELISM, Reason.STARTING, Reason.RUNNING)


class JobViews:
    """`JobViews` makes the rows, why lines and details of local jobs."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._explainer = LocalExplainer(context)

    def page(self, query: JobQuery) -> views.Page[views.JobRow]:
        if query.parent and not self._has_nodes(int(query.parent)):
            return views.Page[views.JobRow](rows=[], offset=query.offset, total=0)
        flagged = self._flags_with_dags() if query.problems else {}
        ids, offset, total, anchor = self._context.store.catalog.page(query, self._context.clock(), flagged)
        rows = [self.row(job) for job in map(self._context.state.peek, ids) if job]
        return views.Page[views.JobRow](rows=rows, offset=offset, total=total, anchor=anchor)

    def _has_nodes(self, job_id: int) -> bool:
        """Return whether the job is a DAG now. The store also has nodes ahead of their DAG, and after it."""
        job = self._context.state.peek(job_id)
        return job is not None and graph.is_dag(job) and self._context.store.catalog.exists(job_id)

    def why(self, job: Job) -> views.Why:
        return self._why(job, self._flags(job))

    def why_task(self, job: Job, index: int) -> views.Why:
        why = self._explainer.task(job, index)
        attempt = self._context.live_attempt(job, index)
        vitals = usage.vitals(self._context, job, attempt) if attempt else None
        if vitals and vitals.why:
            why.text = vitals.why
        return (self._runner_silent(job) if attempt else None) or why

    def _runner_silent(self, job: Job) -> views.Why | None:
        """Return the why line of a job whose attempts are with a runner that does not answer."""
        is_with_runner = job.holders or (graph.is_dag(job) and job.phases.count(*LIVE))
        if not is_with_runner or not (problem := self._explainer.runner_problem()):
            return None
        return views.Why(reason=Reason.RUNNER_SILENT, text=problem, note="runner does not answer")

    def _why(self, job: Job, flags: JobFlags) -> views.Why:
        """Return the job's why line. If it goes on with some tasks failed or flagged, those come first."""
        if silent := self._runner_silent(job):
            return silent
        why = self._explainer.job(job)
        if job.phases.counts[Phase.FAILED] and not job.progress.state.finished and job.runs_tasks:
            failures = endings.failures(self._context, job)
            moving = why.reason in (Reason.RUNNING, Reason.PARALLELISM, Reason.STARTING)
            rest = " The rest go on." if moving else and_the_rest(why.text)
            why.text = " ".join(filter(None, [failures.text, flags.text])) + rest
            notes = [why.note if why.reason == Reason.PAUSED else "", failures.note, flags.note]
            why.note = " · ".join(filter(None, notes))
        elif flags.text:
            nothing_waits = why.reason in (Reason.RUNNING, Reason.STARTING)
            why.text = flags.text if nothing_waits else flags.text + and_the_rest(why.text)
            why.note = flags.note if why.reason in _WAITS_ITS_TURN else f"{flags.note} · {why.note}"
        return why

    def _flags(self, job: Job) -> JobFlags:
        """Return the flags of the job's running tasks or, for a DAG, of those of its nodes."""
        if not graph.is_dag(job) or job.progress.state != State.RUNNING:
            return usage.job_flags(self._context, job)
        flagged = self._flags_with_dags()
        for node in (self._context.state.jobs[other] for other in flagged):
            if node.progress.node and node.progress.node.dag == job.id:
                first = self._flags(node)
                text = f"Node {node.spec.name} ({node.id}): {first.text}"
                return JobFlags(counts=flagged[job.id], text=text, note=f"{node.spec.name}: {first.note}")
        return usage.job_flags(self._context, job)

    def _flags_with_dags(self) -> dict[int, Counter[Flag]]:
        """Return the counts of flags of each job that has any, and of the DAGs around it."""
        counts: defaultdict[int, Counter[Flag]] = defaultdict(Counter)
        for job_id, its_counts in usage.flagged_jobs(self._context).items():
            job: Job | None = self._context.state.jobs[job_id]
            while job:
                counts[job.id].update(its_counts)
                job = graph.dag_of(self._context.state, job)
        return counts

    def row(self, job: Job) -> views.JobRow:
        progress = job.progress
        flags = self._flags(job)
        why = self._why(job, flags)
        counts: Counter[State] = Counter()
        for phase, count in zip(Phase, job.phases.counts, strict=True):
            if count:
                counts[phase.state] += count
        now = self._context.clock()
        note = why.note
        remaining = rate = None
        if progress.state == State.RUNNING and job.runs_tasks and progress.running_since is not None:
            running_note, remaining = self._progress(job, flags)
            lately = timekeeping.lately(job, now)
            if job.spec.task_count > 1 and lately.finishes and lately.seconds:
                rate = lately.finishes / lately.seconds
            is_resuming = any(map(pausing.is_resuming, job.holders.values()))
            if why.reason in _WAITS_ITS_TURN and not counts.get(State.FAILED) and not is_resuming:
                note = running_note
        elif progress.state == State.SUCCEEDED and progress.retried_successes:
            note = f"{progress.retried_successes:,} needed a retry"
        uneventful = why.reason in (Reason.RUNNING, Reason.SUCCEEDED) and not (
            counts.get(State.FAILED) or why.note
        )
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
            running_seconds=timekeeping.running_seconds(job, now),
            rate=rate,
            remaining_seconds=remaining,
            flags=flags.counts,
            paused=self._has_pause(job),
            parent=str(progress.node.dag) if progress.node else None,
            node_count=job.spec.task_count if graph.is_dag(job) else 0,
        )

    def _has_pause(self, job: Job) -> bool:
        with_pause = self._context.state.with_pause
        if job in with_pause or not graph.is_dag(job):
            return job in with_pause
        return any(other.progress.node and other.progress.node.dag == job.id for other in with_pause)

    def _progress(self, job: Job, flags: JobFlags) -> tuple[str, float | None]:
        """Return a running job's note, and the seconds left if its progress bar or finished tasks tell."""
        now = self._context.clock()
        mean = job.typical_seconds
        elapsed = [attempt.seconds(now) for attempt in job.holders.values() if not attempt.is_frozen]
        parts = []
        remaining = 0.0
        if job.spec.task_count == 1 and elapsed:
            attempt = next(iter(job.holders.values()))
            if percent := tail.progress(self._context.log_paths(job.id, 0, attempt.index)):
                parts.append(f"{percent}%")
                remaining = elapsed[0] * (100 - percent) / percent
            if attempt.index:
                parts.append(f"attempt {attempt.index}")
        elif mean is not None and elapsed:
            waiting = job.phases.count(Phase.READY, Phase.BACKOFF, Phase.STANDBY, Phase.BLOCKED)
            lately = timekeeping.lately(job, now)
            is_steady = min(waiting, lately.finishes) >= timekeeping.STEADY_ROUNDS * len(elapsed)
            if is_steady:
                remaining = (waiting + len(elapsed)) * lately.seconds / lately.finishes
            else:
                work_left = waiting * mean + sum(max(0, mean - seconds) for seconds in elapsed)
                remaining = work_left / len(elapsed)
        if flags.note:
            parts.append(flags.note)
        if paused := len(job.holders) - len(elapsed) + job.phases.counts[Phase.PAUSED]:
            parts.append(f"{paused:,} paused")
        if devices := sorted({device for attempt in job.holders.values() for device in attempt.gpus}):
            parts.append(f"gpu {','.join(devices)}")
        return " · ".join(parts), remaining or None

    def detail(self, job: Job) -> views.JobDetail:
        store = self._context.store
        now = self._context.clock()
        captured = store.submissions.captured(job.id)
        reasons = [
            views.PastReason(
                reason=period.reason,
                text=period.text,
                since=to_datetime(period.since),
                seconds=round(period.seconds + max(0, now - (period.current_since or now)), 3),
                count=period.times_waited,
                current=period.current_since is not None,
            )
            for period in store.history.reasons(job.id)
        ]
        tasks = LocalTasks(self._context, job)
        failures = [describe_failure(tasks, group) for group in tasks.failure_groups()]
        nodes = store.dag_jobs.nodes(job.id) if graph.is_dag(job) else []
        suggestions = usage.suggestions(self._context, job)
        return views.JobDetail(
            **dict(self.row(job)),
            uid=captured.uid,
            spec=job.spec,
            needs=quotas.needs(self._context, job),
            captured_variables=len(captured.environment),
            has_items=isinstance(store.submissions.task_input(job.id, 0), str),
            param_names=tasks.params.names,
            events=list(map(event_view, store.history.events(job.id))),
            reasons=reasons,
            failures=failures,
            nodes=[
                views.NodeRow(name=name, job=str(node), state=state, tries=tries)
                for name, node, state, tries in nodes
            ],
            log_bytes=job.progress.log_bytes,
            usage=usage.job_usage(self._context, job),
            advice=[suggestion.text for suggestion in suggestions],
            suggestions=suggestions,
        )
