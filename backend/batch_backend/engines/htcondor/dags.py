"""A DAG as one job whose tasks are its nodes, and each node as a job of its own.

Only nodes that have been submitted are in the queue, and DAGMan's own totals go stale. So where each
node stands is worked out from the graph, its jobs, the POST scripts' events and the rescue files.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from itertools import groupby

from batch_backend.engines.cluster.jobs import (
    MirrorSnapshot,
    reconcile,
    state_of,
    unlisted,
    why_of,
    with_tasks,
)
from batch_backend.engines.cluster.rows import make_why, moment
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.htcondor import ads, dag_files
from batch_backend.engines.htcondor.ads import Ad
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.engines.remote.wording import job_why
from batch_backend.formats.htcondor import words
from batch_backend.formats.native import default_name
from batch_backend.model import views
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Node
from batch_backend.model.spec import Dependency, JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line

UNSUBMITTED = "0"
"""In place of the cluster of a node that has had none."""
_AS_A_TASK = {State.QUEUED: State.PENDING, State.SCHEDULED: State.ASSIGNED}
_BLOCKING = (State.FAILED, State.SKIPPED, State.CANCELLED)
Standing = tuple[State, views.Why | None]


def node_id(dag: str, place: int) -> str:
    """A node has no cluster before its turn, and another for each try. So it gets an id of ours."""
    return f"{dag}{place:06}"


def _new_node(dag: RemoteJob, place: int, node: Node) -> RemoteJob:
    native = NativeFile(
        kind="dag" if node.kind == "subdag" else "submit", path=node.file, summary=node.file or node.name
    )
    spec = JobSpec(
        name=name_from(node.name),
        folder=node.folder,
        runnables=[Runnable(native=native)],
        after=[Dependency(job=node_id(dag.id, parent)) for parent in node.parents],
    )
    return RemoteJob(
        key=f"{dag.key}-{place}",
        id=node_id(dag.id, place),
        parent=dag.id,
        spec=spec,
        state=State.QUEUED,
        create_time=dag.create_time,
        memo={"node": node.model_dump(exclude_defaults=True), "tries": [], "pool": ""},
    )


def new_dag(ad: Ad, known: MirrorSnapshot) -> tuple[RemoteJob, list[RemoteJob]]:
    """Or the one that is known, with its nodes."""
    own = ads.listing([ad])
    key, old = known.find(own.request, own.id, own.created)
    if old and old.spec.dag:
        return old, nodes_of(old, known)
    file = ""
    with suppress(ValueError, IndexError, words.Fault):
        arguments = words.split_quoted(ads.text(ad, "Arguments"))
        file = arguments[[it.lower() for it in arguments].index("-dag") + 1]
    folder, batch = own.spec.folder, ads.text(ad, "JobBatchName")
    native, path = (
        NativeFile(kind="dag", path=file, summary=f"the nodes of {file}"),
        os.path.join(folder, file),
    )
    name = default_name(file) if not batch or batch.endswith(f"+{own.id}") else name_from(batch)
    spec = JobSpec(name=name, folder=folder, runnables=[Runnable(native=native)], dag=Dag(file=path))
    created = moment(own.created)
    assert created
    dag = RemoteJob(
        key=key, id=own.id, request_id=own.request, spec=spec, state=State.QUEUED, create_time=created
    )
    dag.memo = (old.memo if old else {}) | {"pool": "", "posts": {}, "read": 0}
    try:
        nodes = dag_files.nodes_of(file, folder)
    except BadInput as error:
        nodes, dag.memo["fault"] = [], one_line(str(error))
    done = dag_files.last_rescue(path, 0, own.created + 1).done
    nodes = [
        it.model_copy(update={"done": True}) if it.name in done and it.kind != "final" else it for it in nodes
    ]
    return dag, [_new_node(dag, *it) for it in enumerate(nodes)]


def nodes_of(dag: RemoteJob, known: MirrorSnapshot) -> list[RemoteJob]:
    return [node for place in range(len(dag.nodes)) if (node := known.jobs.get(f"{dag.key}-{place}"))]


def _with_jobs(node: RemoteJob, found: Sequence[Ad]) -> RemoteJob:
    """Each try is a cluster, and adds to the attempts of the one before."""
    tries, spec = node.memo["tries"], node.spec
    found = sorted(
        (ad for ad in found if not tries or ad["ClusterId"] >= int(tries[-1])), key=lambda ad: ad["ClusterId"]
    )
    listings = [ads.listing(list(group)) for _, group in groupby(found, key=lambda ad: ad["ClusterId"])]
    if not listings and tries and not all(it.state.finished for it in node.tasks):
        listings = [unlisted(node)._replace(id=tries[-1])]
    for one in listings:
        node = reconcile(one._replace(spec=spec), node, node.key, None)
        node.memo["tries"] = tries = list(dict.fromkeys([*tries, one.id]))
    return node


class Run:
    """One look at one DAG. `own` is DAGMan's ad, if it is still to be had."""

    def __init__(self, dag: RemoteJob, nodes: list[RemoteJob], own: Ad | None, found: Sequence[Ad]) -> None:
        assert dag.spec.dag
        self._dag, self._path = dag, dag.spec.dag.file
        self._own = ads.row(own) if own else None
        self._state = self._own.state if self._own else dag.state if dag.state.finished else State.UNKNOWN
        self._rules = [Node.model_validate(it.memo["node"]) for it in nodes]
        by_name = defaultdict(list)
        for ad in found:
            by_name[ads.text(ad, "DAGNodeName")].append(ad)
        for name in sorted(by_name.keys() - {it.name for it in self._rules}):  # its file has changed, or gone
            self._rules.append(Node(name=name, file="", folder=dag.spec.folder))
            nodes = [*nodes, _new_node(dag, len(nodes), self._rules[-1])]
        self._nodes = [
            _with_jobs(node, by_name[it.name]) for node, it in zip(nodes, self._rules, strict=True)
        ]
        posts, self._read = dag_files.post_results(self._path, dag.memo["read"])
        self._posts = dag.memo["posts"] | posts
        self._rescue = dag_files.Rescue()
        if self._own and self._own.end:
            self._rescue = dag_files.last_rescue(
                self._path, dag.create_time.timestamp() + 1, self._own.end + 2
            )

    def jobs(self) -> list[RemoteJob]:
        """The DAG, then its nodes."""
        order = list(
            TopologicalSorter({place: it.parents for place, it in enumerate(self._rules)}).static_order()
        )
        passed: set[int] = set()
        for place in reversed(order):
            if place in passed or self._nodes[place].memo["tries"]:
                passed.update(self._rules[place].parents)
        for place in order:
            node, rules = self._nodes[place], self._rules[place]
            tried = node.memo["tries"]
            state, why = (self._tried if tried else self._untried)(node, rules, place in passed)
            if (state, why) != (node.state, node.why) or not node.tasks:
                stand_in = TaskRange(
                    first=0, state=_AS_A_TASK.get(state, state), why=why, memo={"wave": UNSUBMITTED}
                )
                node = with_tasks(node, node.tasks if tried else [stand_in], state)
                node.why, node.aliases = why, list(tried)
                self._nodes[place] = node
        return [self._whole(), *self._nodes]

    def _said_done(self, rules: Node, passed: bool) -> bool:
        whole = self._state == State.SUCCEEDED and not self._rescue.name and rules.kind != "service"
        return passed or whole or rules.name in self._rescue.done

    def _tried(self, node: RemoteJob, rules: Node, passed: bool) -> Standing:
        state, tries = state_of(node.tasks), node.memo["tries"]
        if not state.finished:
            return state, why_of(node.tasks, state)
        post = self._posts.get(tries[-1]) if rules.post else None
        if self._said_done(rules, passed) or post == 0 or (state == State.SUCCEEDED and not rules.post):
            saved = rules.post and state == State.FAILED
            return State.SUCCEEDED, make_why(
                Reason.SUCCEEDED, "Succeeded by its POST script.", "saved by POST"
            ) if saved else None
        if not self._state.finished and rules.post and post is None:
            return State.RUNNING, make_why(Reason.STARTING, "Its POST script runs.", "POST script")
        code = post or next((it.exit_code for it in node.tasks if it.state == State.FAILED), None)
        if (
            not self._state.finished
            and len(tries) <= rules.retries
            and (code is None or code != rules.unless_exit)
        ):
            text = f"Try {len(tries)} of {rules.retries + 1} failed; DAGMan will submit it again."
            return State.QUEUED, make_why(Reason.BACKOFF, text, "to be retried")
        if post:
            return State.FAILED, make_why(
                Reason.FAILED, f"Failed, as its POST script ended with {post}.", "POST script"
            )
        if state == State.SUCCEEDED:
            return State.UNKNOWN, make_why(Reason.UNKNOWN, "DAGMan ended before its POST script did.", "")
        return state, why_of(node.tasks, state)

    def _untried(self, _: RemoteJob, rules: Node, passed: bool) -> Standing:
        parents = [self._nodes[it] for it in rules.parents]
        if rules.done:
            return State.SUCCEEDED, make_why(Reason.SUCCEEDED, "It was done before this run.", "done earlier")
        if blocker := next((it for it in parents if it.state in _BLOCKING), None):
            text = f"Never run, as node {blocker.spec.name} did not succeed."
            return State.SKIPPED, make_why(Reason.SKIPPED, text, f"after {blocker.spec.name}")
        ready = all(it.state == State.SUCCEEDED for it in parents)
        if self._said_done(rules, passed) or (ready and rules.noop and not (rules.pre or rules.post)):
            return State.SUCCEEDED, None
        if rules.name in self._rescue.failed:
            cause = "its PRE script failed, or " * bool(rules.pre) + f"{rules.file} could not be submitted"
            return State.FAILED, make_why(
                Reason.FAILED,
                f"Failed before it ran: {one_line(cause)}.",
                "PRE script or " * bool(rules.pre) + "submission",
            )
        if self._state.finished:
            unknown = self._state in (State.UNKNOWN, State.SUCCEEDED)
            return (
                State.UNKNOWN
                if unknown
                else State.CANCELLED
                if self._state == State.CANCELLED
                else State.SKIPPED,
                None,
            )
        if self._state == State.HELD:
            return State.HELD, make_why(Reason.HELD, "Its DAG is held.", "DAG held")
        if not ready or rules.kind == "final":
            names = (
                join_names([it.spec.name for it in parents if it.state != State.SUCCEEDED]) or "all others"
            )
            return State.QUEUED, make_why(Reason.DEPENDENCY, f"Waits for {names}.", f"after {names}")
        text = "DAGMan has yet to submit it" + ("; its PRE script comes first." if rules.pre else ".")
        return State.QUEUED, make_why(Reason.QUEUED, text, "PRE script" if rules.pre else "")

    def _task(self, place: int) -> TaskRange:
        node, name = self._nodes[place], self._nodes[place].spec.name
        shown = next((it for it in node.tasks if it.state == State.FAILED), node.tasks[0])
        why = job_why(node)
        why = why.model_copy(
            update={"text": f"Node {name}: {why.text}", "note": f"{name}: {why.note}".rstrip(": ")}
        )
        by_its_job = node.state == State.FAILED and not node.why
        changes = {"first": place, "count": 1, "state": _AS_A_TASK.get(node.state, node.state)}
        changes["why"] = None if by_its_job else why
        changes["cause"] = f"its {node.why.note}" if node.state == State.FAILED and node.why else None
        return shown.model_copy(
            update=changes | {"memo": shown.memo | {"wave": self._dag.id, "cluster": shown.memo["wave"]}}
        )

    def _whole(self) -> RemoteJob:
        tasks, state = list(map(self._task, range(len(self._nodes)))), self._state
        states = {it.state for it in tasks}
        if state == State.RUNNING and State.HELD in states and State.RUNNING not in states:
            state = State.HELD
        dag = with_tasks(self._dag, tasks, _AS_A_JOB.get(state, state))
        if self._own:
            dag.start_time, dag.end_time = (
                self._dag.start_time or moment(self._own.start),
                moment(self._own.end),
            )
        dag.why = self._why(dag)
        dag.spec = dag.spec.model_copy(update={"task_count": len(tasks) or 1})
        dag.nodes = [
            views.NodeRow(name=it.spec.name, job=it.id, state=it.state, tries=len(it.memo["tries"]))
            for it in self._nodes
        ]
        dag.memo |= {"posts": self._posts, "read": self._read, "waits": None}
        return dag

    def _why(self, dag: RemoteJob) -> views.Why | None:
        if self._own and self._state in (State.HELD, State.CANCELLED, State.CANCELLING):
            return self._own.why
        if self._state == State.FAILED:
            cause = dag.memo.get("fault") or f"{os.path.basename(self._path)}.dagman.out tells why"
            return make_why(Reason.FAILED, f"DAGMan gave up: {one_line(cause)}", "DAGMan failed")
        if self._state == State.PENDING:
            return make_why(Reason.QUEUED, "DAGMan has yet to start, or is to be started again.", "")
        running = any(it.state == State.RUNNING for it in dag.tasks)
        telling = (
            it.why
            for it in dag.tasks
            if it.state == State.PENDING and it.why and it.why.reason != Reason.DEPENDENCY
        )
        return dag.why if State.HELD in dag.counts else None if running else next(telling, None)


_AS_A_JOB = {task: job for job, task in _AS_A_TASK.items()}
