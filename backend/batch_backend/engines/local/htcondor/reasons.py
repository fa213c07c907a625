"""Why a DAG or a node is where it is, in words."""

from collections.abc import Callable
from itertools import islice

from batch_backend.engines.common.wording import (
    join_names,
)
from batch_backend.engines.local.context import Context
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import Why
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Decider, Job
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase

_MAX_NAMED = 4


def describe_result(result: int, by: Decider | None) -> str:
    who = {"pre": "its PRE script", "post": "its POST script"}.get(by or "", "its job")
    if result == nodes.REMOVED:
        return f"{who} was cancelled"
    return f"{who} was killed by signal {-result}" if result < 0 else f"{who} exited with {result}"


def _why(reason: Reason, text: str, note: str) -> Why:
    return Why(reason=reason, text=one_line(text), note=one_line(note))


def _lower(text: str) -> str:
    return text[:1].lower() + text[1:]


class DagExplainer:
    def __init__(
        self, context: Context, explain_job: Callable[[Job], Why], explain_tasks: Callable[[Job], Why]
    ) -> None:
        """`explain_tasks` explains a job by its tasks alone."""
        self._context, self._explain_job, self._explain_tasks = context, explain_job, explain_tasks

    def explain(self, job: Job) -> Why:
        node = job.progress.node
        if node and node.stage != "job":
            return self._between_jobs(job)
        return self._dag(job) if graph.is_dag(job) else self._explain_tasks(job)

    def _job(self, job_id: int) -> Job:
        job = self._context.state.peek(job_id)
        assert job
        return job

    # A node

    def _between_jobs(self, job: Job) -> Why:
        node, state = nodes.node_of(job)[1], job.progress.state
        script = node.stage.upper()
        if node.verdict:
            return self._ended(job)
        if node.cancelled:
            return _why(Reason.CANCELLING, f"Being stopped, with its {script} script.", "stopping")
        if node.script:
            why = self._explain_tasks(self._job(node.script))
            if why.reason in (Reason.RUNNING, Reason.STARTING):
                return _why(
                    Reason.RUNNING, f"Its {script} script runs, as job {node.script}.", f"{script} script"
                )
            why.text, why.note = (
                f"Its {script} script, job {node.script}: {_lower(why.text)}",
                f"{script}: {why.note}",
            )
            return why
        if state == State.HELD:
            return self._explain_tasks(job)
        if node.stage == "waiting":
            return self._waiting(job)
        if (throttle := nodes.throttle_of(job)) and not node.admitted:
            what = f"{script} scripts" if node.stage != "reading" else "nodes"
            rule = f" ({throttle.name})" if throttle.name.startswith("MAXJOBS") else ""
            inside = self._context.state.throttles.admitted(throttle)
            ahead = f" It is behind {self._listing(inside)}." if inside else ""
            text = f"Waits its turn: the DAG has at most {throttle.limit:,} {what} under way{rule}.{ahead}"
            return _why(Reason.PARALLELISM, text, f"{throttle.limit:,} at a time")
        return _why(Reason.STARTING, "Its turn has come, and it is being started.", "starting")

    def _listing(self, jobs: list[int]) -> str:
        more = [f"{len(jobs) - _MAX_NAMED:,} more"] * (len(jobs) > _MAX_NAMED)
        return join_names([*map(self._context.label, jobs[:_MAX_NAMED]), *more], _MAX_NAMED)

    def _waiting(self, job: Job) -> Why:
        progress, unfinished = job.progress, self._context.state.jobs
        if not progress.waiting_on:
            return _why(Reason.DEPENDENCY, "The FINAL node waits for every other node to end.", "runs last")
        if any(when != "success" for _, when in progress.waiting_on):
            return self._explain_tasks(job)
        parents = [it for it, _ in progress.waiting_on if it in unfinished]
        names = ", ".join(unfinished[it].spec.name for it in parents[:8])
        return _why(Reason.DEPENDENCY, f"Waits for {self._listing(parents)} to succeed.", f"after {names}")

    def _ended(self, job: Job) -> Why:
        rules, node = nodes.node_of(job)
        if node.verdict == State.SUCCEEDED:
            text, note = {
                "done": ("Already done, by a rescue file or a DONE mark.", "already done"),
                "pre-skip": ("Succeeded: its PRE script gave the PRE_SKIP code.", "PRE_SKIP"),
                "noop": ("Succeeded: it is a NOOP node.", "NOOP"),
            }.get(node.decided_by or "", ("Succeeded.", ""))
            if node.decided_by == "post" and (code := job.progress.returned):
                text, note = (
                    f"Succeeded by its POST script, though {describe_result(code, 'job')}.",
                    "saved by POST",
                )
            return _why(Reason.SUCCEEDED, text, note)
        if node.verdict == State.SKIPPED:
            return self._explain_tasks(job)
        if node.verdict == State.CANCELLED:
            if culprit := self._job(node.dag).progress.aborted_by:
                text = f"Cancelled, as {self._context.label(culprit)} aborted the DAG."
                return _why(Reason.CANCELLED, text, "DAG aborted")
            if rules.kind == "service" and not self._job(node.dag).progress.stopped_by:
                return _why(Reason.CANCELLED, "Stopped: a SERVICE node ends with its DAG.", "service over")
            return _why(Reason.CANCELLED, "Cancelled by request.", "by you")
        return self._failed(job)

    def _failed(self, job: Job) -> Why:
        rules, node = nodes.node_of(job)
        if node.decided_by in ("pre", "post"):
            script, name = node.scripts[node.decided_by], node.decided_by.upper()
            why = self._explain_tasks(self._job(script))
            why.text, why.note = f"Its {name} script, job {script}, {_lower(why.text)}", f"{name}: {why.note}"
            if node.decided_by == "post" and (code := job.progress.returned):
                why.text += f" Before that, {describe_result(code, 'job')}." * (code != nodes.NOT_RUN)
            why.text += f" That was try {node.retry + 1} of {rules.retries + 1}." * bool(rules.retries)
        elif graph.is_dag(job):
            why = self._dag(job)
        elif job.phases.counts[Phase.FAILED]:
            why = self._explain_tasks(job)
        else:
            text = f"Failed: {describe_result(node.result or 0, 'job')}, and DAGMan takes only 0 for success."
            why = _why(Reason.FAILED, text, f"exit {node.result}")
        if node.result == rules.abort_on:
            why.text += " That code aborts the DAG."
        elif node.result == rules.unless_exit and node.retry < rules.retries:
            why.text += " That code is not retried (UNLESS-EXIT)."
        why.reason = Reason.FAILED
        return why

    # A DAG

    def about(self, job_id: int) -> Why:
        job = self._job(job_id)
        why, name = self._explain_job(job), job.spec.name
        why.text, why.note = f"Node {name} ({job.id}): {_lower(why.text)}", f"{name}: {why.note}".rstrip(": ")
        return why

    def _first(self, dag: Job, *phases: Phase) -> int | None:
        """A SERVICE node's fate says nothing about the DAG."""
        assert dag.spec.dag
        services = dag.spec.dag.services
        indexes = (it for span in dag.phases.find(phases) for it in span if it not in services)
        return next((graph.node_id(dag, index) for index in indexes), None)

    def _dag(self, dag: Job) -> Why:
        state, phases = graph.state_of(dag), dag.phases
        if state.finished:
            return self._dag_ended(dag, state)
        if state == State.CANCELLING:
            assert dag.spec.dag
            final = dag.spec.dag.final is not None and phases[dag.spec.dag.final] in UNFINISHED
            more = " Its FINAL node still runs; cancel again to stop that too." * final
            return _why(Reason.CANCELLING, f"Being stopped.{more}", "stopping")
        if state == State.HELD and not dag.progress.started and dag.progress.held:
            return _why(Reason.HELD, f"Held by request. `batch-tui release {dag.id}` lets it run.", "by you")
        troubled = self._first(dag, Phase.HELD) or self._first(dag, Phase.FAILED)
        if troubled or not phases.count(*LIVE):
            index = phases.first(Phase.READY) if phases.counts[Phase.READY] else phases.first(*UNFINISHED)
            why = self.about(troubled or self._next_up(dag, index or 0))
            why.text += " The rest go on." * bool(troubled and phases.count(Phase.READY, *LIVE))
            return why
        running = islice((it for span in phases.find(LIVE) for it in span), _MAX_NAMED)
        names = ", ".join(self._job(graph.node_id(dag, index)).spec.name for index in running)
        reason = Reason.STARTING if state == State.SCHEDULED else Reason.RUNNING
        return _why(reason, f"{reason.capitalize()} {plural(phases.count(*LIVE), 'node')}: {names}.", names)

    def _next_up(self, dag: Job, index: int) -> int:
        """If it waits for a parent, then the ancestor that waits for something else."""
        job, unfinished = self._job(graph.node_id(dag, index)), self._context.state.jobs
        for _ in range(1000):
            parents = (unfinished.get(it) for it, _ in job.progress.waiting_on)
            inside = (it for it in parents if it and it.progress.node and it.progress.node.dag == dag.id)
            if not (parent := next(inside, None)):
                break
            job = parent
        return job.id

    def _dag_ended(self, dag: Job, state: State) -> Why:
        assert dag.spec.dag
        phases, reason, final = dag.phases, Reason[state.name], dag.spec.dag.final
        resume = f" `batch-tui retry {dag.id}`, or submitting it again, runs what is left."
        if dag.progress.stopped_by == "user":
            done = f"{phases.counts[Phase.SUCCEEDED]:,} of {plural(phases.size, 'node')} done"
            return _why(reason, f"Cancelled by request, with {done}.{resume}", "by you")
        culprit = (
            dag.progress.aborted_by or self._first(dag, Phase.FAILED) or self._first(dag, Phase.CANCELLED)
        )
        if not (culprit := culprit or self._first(dag, Phase.SKIPPED)):
            return _why(reason, "Succeeded.", "")
        why = self.about(culprit)
        if (failed := graph.count(dag, Phase.FAILED)) > 1:
            why.text += f" In all, {failed:,} nodes failed."
        if state == State.SUCCEEDED:
            by = "its FINAL node" if final is not None else "ABORT-DAG-ON"
            why.text = f"Succeeded by {by}. {why.text}"
        elif state != State.SKIPPED:
            skipped = phases.counts[Phase.SKIPPED]
            why.text += f" {plural(skipped, 'node')} never ran." * bool(skipped) + resume
        why.reason = reason
        return why
