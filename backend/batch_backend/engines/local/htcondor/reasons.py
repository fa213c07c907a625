"""This module says in words why a DAG or a node is where it is."""

from collections.abc import Callable
from itertools import islice

from batch_backend.engines.common.wording import join_names
from batch_backend.engines.local.context import Context
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import plural
from batch_backend.model.views import Why
from batch_backend.scheduler import edges, explain
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Decider, Job
from batch_backend.scheduler.messages import Wait
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase

_MAX_NAMED = 4
_MAX_ANCESTORS_FOLLOWED = 1000


def describe_result(result: int, by: Decider | None) -> str:
    """Return a clause such as "its PRE script exited with 2"."""
    who = {"pre": "its PRE script", "post": "its POST script"}.get(by or "", "its job")
    if result == nodes.REMOVED:
        return f"{who} was cancelled"
    return f"{who} was killed by signal {-result}" if result < 0 else f"{who} exited with {result}"


def _why(reason: Reason, text: str, note: str) -> Why:
    return Why(reason=reason, text=one_line(text), note=one_line(note))


def _introduce(why: Why, opening: str, label: str) -> Why:
    """Return a node's or script's `why` as that of what it belongs to, with words in front that name it."""
    why.text = f"{opening} {why.text[:1].lower()}{why.text[1:]}"
    why.note = f"{label}: {why.note}" if why.note else label
    return why


class DagExplainer:
    """A `DagExplainer` explains a DAG by one of its nodes, and a node by its stage, script or tasks."""

    def __init__(
        self, context: Context, explain_job: Callable[[Job], Why], explain_wait: Callable[[Job, Wait], Why]
    ) -> None:
        """`explain_job` explains a job of any kind, and `explain_wait` puts a `Wait` into words."""
        self._context = context
        self._explain_job = explain_job
        self._explain_wait = explain_wait

    def _explain_tasks(self, job: Job) -> Why:
        """Explain a job by its tasks alone."""
        return self._explain_wait(job, explain.explain_job(self._context.state, job))

    def explain(self, job: Job) -> Why:
        node = job.progress.node
        if node and node.stage != "job":
            return self._between_jobs(job)
        if not graph.is_dag(job):
            return self._explain_tasks(job)
        why = self._dag(job)
        if job.progress.errands:
            errand = job.progress.errands[-1]
            left = plural(edges.size(errand.left), "node")
            why.text += f" The {errand.action} is being passed on, with {left} to go."
            why.note = f"{errand.action}: {left} to go"
        return why

    def _job(self, job_id: int) -> Job:
        job = self._context.state.peek(job_id)
        assert job
        return job

    # A node

    def _between_jobs(self, job: Job) -> Why:
        node = nodes.progress_of(job)
        script = node.stage.upper()
        if node.verdict:
            return self._ended(job)
        if node.cancelled:
            return _why(Reason.CANCELLING, f"Being stopped, with its {script} script.", "stopping")
        if job.progress.paused and not (node.script and node.script_held):
            return self._explain_tasks(job)
        if node.script:
            why = self._explain_tasks(self._job(node.script))
            if why.reason in (Reason.RUNNING, Reason.STARTING):
                text = f"Its {script} script runs, as job {node.script}."
                return _why(Reason.RUNNING, text, f"{script} script")
            return _introduce(why, f"Its {script} script, job {node.script}:", script)
        if job.progress.state == State.HELD:
            return self._explain_tasks(job)
        if node.stage == "waiting":
            return self._waiting(job)
        if (throttle := nodes.throttle_of(job)) and not node.admitted:
            what = "nodes" if node.stage == "reading" else f"{script} scripts"
            rule = f" ({throttle.name})" if node.stage == "reading" and throttle.name else ""
            text = f"Waits its turn: the DAG has at most {throttle.limit:,} {what} under way{rule}."
            if admitted := self._context.state.throttles.admitted(throttle):
                text += f" It is behind {self._listing(admitted)}."
            return _why(Reason.PARALLELISM, text, f"{throttle.limit:,} at a time")
        if node.stage == "reading":
            rules, _ = nodes.node_of(job)
            text = f"Its turn has come, and {rules.file} is being read in {rules.folder}."
            return _why(Reason.STARTING, text, "reading its file")
        return _why(Reason.STARTING, "Its turn has come, and it is being started.", "starting")

    def _listing(self, jobs: list[int]) -> str:
        names = [self._context.label(job) for job in jobs[:_MAX_NAMED]]
        if len(jobs) > _MAX_NAMED:
            names.append(f"{len(jobs) - _MAX_NAMED:,} more")
        return join_names(names, _MAX_NAMED)

    def _waiting(self, job: Job) -> Why:
        progress = job.progress
        state = self._context.state
        if (dag := graph.dag_of(state, job)) and dag.progress.starts_at is not None:
            return self._explain_wait(job, Wait(Reason.NOT_BEFORE, until=dag.progress.starts_at))
        awaited = [parent for parent, _ in progress.waiting_on]
        states = zip(awaited, graph.states_of(state, job, awaited), strict=True)
        parents = [parent for parent, its_state in states if its_state and not its_state.finished]
        if not parents and nodes.node_of(job)[0].kind != "final":
            return _why(Reason.STARTING, "It waits for no parent, and is about to be queued.", "starting")
        if not parents:
            return _why(Reason.DEPENDENCY, "The FINAL node waits for every other node to end.", "runs last")
        if any(when != "success" for _, when in progress.waiting_on):
            return self._explain_tasks(job)
        names = ", ".join(self._job(parent).spec.name for parent in parents[:8])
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
                text = f"Succeeded by its POST script, though {describe_result(code, 'job')}."
                note = "saved by POST"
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
            script_id = node.scripts[node.decided_by]
            script = node.decided_by.upper()
            why = self._explain_tasks(self._job(script_id))
            why = _introduce(why, f"Its {script} script, job {script_id},", script)
            code = job.progress.returned
            if node.decided_by == "post" and code and code != nodes.NOT_RUN:
                why.text += f" Before that, {describe_result(code, 'job')}."
            if rules.retries:
                why.text += f" That was try {node.retry + 1} of {rules.retries + 1}."
        elif graph.is_dag(job):
            why = self._dag(job)
        elif job.phases.counts[Phase.FAILED]:
            why = self._explain_tasks(job)
        else:
            result = describe_result(node.result or 0, "job")
            text = f"Failed: {result}, and DAGMan takes only 0 for success."
            why = _why(Reason.FAILED, text, f"exit {node.result}")
        if node.result == rules.abort_on:
            why.text += " That code aborts the DAG."
        elif node.result == rules.unless_exit and node.retry < rules.retries:
            why.text += " That code is not retried (UNLESS-EXIT)."
        why.reason = Reason.FAILED
        return why

    # A DAG

    def explain_node(self, job_id: int) -> Why:
        """Return why a node is where it is, in words that name the node."""
        job = self._job(job_id)
        return _introduce(self._explain_job(job), f"Node {job.spec.name} ({job.id}):", job.spec.name)

    def _first(self, dag: Job, *phases: Phase) -> int | None:
        """Return the first node in the first of these phases to have one. SERVICE nodes do not count."""
        assert dag.spec.dag
        for phase in phases:
            for index in dag.phases.indexes((phase,)):
                if index not in dag.spec.dag.services:
                    return graph.node_id(dag, index)
        return None

    def _dag(self, dag: Job) -> Why:
        assert dag.spec.dag
        state = graph.state_of(dag)
        phases = dag.phases
        if state.finished:
            return self._dag_ended(dag, state)
        if dag.progress.paused:
            how = "--all" if self._context.state.paused else dag.id
            return _why(
                Reason.PAUSED, f"Paused by request. `batch-tui resume {how}` lets it go on.", "by you"
            )
        if state == State.CANCELLING:
            text = "Being stopped."
            if dag.spec.dag.final is not None and phases[dag.spec.dag.final] in UNFINISHED:
                text += " Its FINAL node still runs; cancel again to stop that too."
            return _why(Reason.CANCELLING, text, "stopping")
        if state == State.HELD and not dag.progress.started and dag.progress.held:
            return _why(Reason.HELD, f"Held by request. `batch-tui release {dag.id}` lets it run.", "by you")
        if troubled := self._first(dag, Phase.HELD, Phase.FAILED):
            why = self.explain_node(troubled)
            if phases.count(Phase.READY, *LIVE):
                why.text += " The rest go on."
            return why
        if not phases.count(*LIVE):
            index = phases.first(Phase.READY) if phases.counts[Phase.READY] else phases.first(*UNFINISHED)
            return self.explain_node(self._next_up(dag, index or 0))
        first_live = graph.node_id(dag, phases.first(*LIVE) or 0)
        if not phases.counts[Phase.RUNNING] and first_live in self._context.state.to_prepare:
            return self.explain_node(first_live)
        running = islice(phases.indexes(LIVE), _MAX_NAMED)
        names = ", ".join(self._job(graph.node_id(dag, index)).spec.name for index in running)
        reason = Reason.STARTING if state == State.SCHEDULED else Reason.RUNNING
        return _why(reason, f"{reason.capitalize()} {plural(phases.count(*LIVE), 'node')}: {names}.", names)

    def _next_up(self, dag: Job, index: int) -> int:
        """Return the node or, if it waits for a parent, its ancestor that waits for something else."""
        job = self._job(graph.node_id(dag, index))
        for _ in range(_MAX_ANCESTORS_FOLLOWED):
            for parent_id, _when in job.progress.waiting_on:
                if graph.is_unfinished_node(dag, parent_id):
                    job = self._job(parent_id)
                    break
            else:
                break
        return job.id

    def _dag_ended(self, dag: Job, state: State) -> Why:
        assert dag.spec.dag
        phases = dag.phases
        reason = Reason[state.name]
        resume = f" `batch-tui retry {dag.id}`, or submitting it again, runs what is left."
        if dag.progress.stopped_by == "user":
            done = f"{phases.counts[Phase.SUCCEEDED]:,} of {plural(phases.size, 'node')} done"
            return _why(reason, f"Cancelled by request, with {done}.{resume}", "by you")
        culprit = dag.progress.aborted_by or self._first(dag, Phase.FAILED, Phase.CANCELLED, Phase.SKIPPED)
        if not culprit:
            return _why(reason, "Succeeded.", "")
        why = self.explain_node(culprit)
        if (failed := graph.count(dag, Phase.FAILED)) > 1:
            why.text += f" In all, {failed:,} nodes failed."
        if state == State.SUCCEEDED:
            by = "its FINAL node" if dag.spec.dag.final is not None else "ABORT-DAG-ON"
            why.text = f"Succeeded by {by}. {why.text}"
        elif state != State.SKIPPED:
            if skipped := phases.counts[Phase.SKIPPED]:
                why.text += f" {plural(skipped, 'node')} never ran."
            why.text += resume
        why.reason = reason
        return why
