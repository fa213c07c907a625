"""This module shows a DAG as one job whose tasks are its nodes, and each node as a job of its own.

Only nodes that have been submitted are in the queue, and DAGMan's own totals go stale. So where each
node stands is worked out from the graph, its jobs, the POST scripts' events and the rescue files.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import groupby
from operator import itemgetter

from batch_backend.engines.cluster.jobs import (
    MirrorSnapshot,
    reconcile,
    state_of,
    unlisted,
    why_of,
    with_tasks,
)
from batch_backend.engines.cluster.memos import JobMemo, TaskMemo, job_memo, submit_id_of, with_memo
from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.common.wording import join_names, to_datetime
from batch_backend.engines.htcondor import ads, dag_files
from batch_backend.engines.htcondor.ads import Ad
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.engines.remote.wording import job_why
from batch_backend.formats.htcondor import words
from batch_backend.formats.native import default_name
from batch_backend.model import views
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Node, dump_nodes, load_nodes
from batch_backend.model.spec import Dependency, JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line

_UNSUBMITTED = "0"
"""This is the submit id of a node that has had no try."""
_BLOCKING = (State.FAILED, State.SKIPPED, State.CANCELLED)
StateAndWhy = tuple[State, views.Why | None]


def _node_id(dag_id: str, index: int) -> str:
    """Return our id for a node. HTCondor gives it none before its turn, and another for each try."""
    return f"{dag_id}{index:06}"


def _tries(node: RemoteJob) -> list[str]:
    return job_memo(node)["tries"]


def _new_node(dag: RemoteJob, index: int, node: Node) -> RemoteJob:
    native = NativeFile(
        kind="dag" if node.kind == "subdag" else "submit", path=node.file, summary=node.file or node.name
    )
    spec = JobSpec(
        name=name_from(node.name),
        folder=node.folder,
        runnables=[Runnable(native=native)],
        after=[Dependency(job=_node_id(dag.id, parent)) for parent in node.parents],
    )
    return RemoteJob(
        key=f"{dag.key}-{index}",
        id=_node_id(dag.id, index),
        parent=dag.id,
        spec=spec,
        state=State.QUEUED,
        create_time=dag.create_time,
        memo=dict(JobMemo(node=dump_nodes([node])[0], tries=[], pool="")),
    )


def _dag_file(ad: Ad) -> str:
    """Return the file that DAGMan was given, or nothing if its arguments do not tell."""
    with suppress(ValueError, IndexError, words.Fault):
        arguments = words.split_quoted(ads.text(ad, "Arguments"))
        flag = [argument.lower() for argument in arguments].index("-dag")
        return arguments[flag + 1]
    return ""


def dag_and_nodes(ad: Ad, known: MirrorSnapshot) -> tuple[RemoteJob, list[RemoteJob]]:
    """Return the DAG and node records for a DAGMan ad, reusing the mirror's if it has them."""
    listing = ads.listing([ad])
    key = known.key_of(listing)
    old = known.jobs.get(key)
    if old and old.spec.dag:
        return old, known_nodes(old, known)
    file = _dag_file(ad)
    folder = listing.spec.folder
    path = os.path.join(folder, file)
    batch_name = ads.text(ad, "JobBatchName")
    was_named = batch_name and not batch_name.endswith(f"+{listing.id}")  # the default is FILE+ID
    spec = JobSpec(
        name=name_from(batch_name) if was_named else default_name(file),
        folder=folder,
        runnables=[Runnable(native=NativeFile(kind="dag", path=file, summary=f"the nodes of {file}"))],
        dag=Dag(file=path),
    )
    memo = JobMemo(pool="", posts={}, read=0)
    try:
        nodes = dag_files.read_nodes(file, folder)
    except BadInput as error:
        nodes = []
        memo["fault"] = one_line(str(error))
    dag = RemoteJob(
        key=key,
        id=listing.id,
        request_id=listing.request_id,
        spec=spec,
        state=State.QUEUED,
        create_time=to_datetime(listing.created),
        memo=old.memo if old else {},
    )
    done_earlier = dag_files.last_rescue(path, until=listing.created + 1).done
    records = []
    for index, node in enumerate(nodes):
        if node.name in done_earlier and node.kind != "final":
            node = replace(node, done=True)
        records.append(_new_node(dag, index, node))
    return with_memo(dag, memo), records


def known_nodes(dag: RemoteJob, known: MirrorSnapshot) -> list[RemoteJob]:
    keys = (f"{dag.key}-{index}" for index in range(len(dag.nodes)))
    return [known.jobs[key] for key in keys if key in known.jobs]


def _with_tries(node: RemoteJob, node_ads: Sequence[Ad]) -> RemoteJob:
    """Return the node with what these ads say. Each try has a ClusterId, and adds to the attempts."""
    tries = _tries(node)
    spec = node.spec
    latest = int(tries[-1]) if tries else 0
    cluster_id = itemgetter("ClusterId")
    current = sorted((ad for ad in node_ads if cluster_id(ad) >= latest), key=cluster_id)
    listings = [ads.listing(list(group)) for _, group in groupby(current, key=cluster_id)]
    if not listings and tries and not all(tasks.state.finished for tasks in node.tasks):
        listings = [unlisted(node)._replace(id=tries[-1])]
    for listing in listings:
        if listing.id not in tries:
            tries = [*tries, listing.id]
        node = reconcile(listing._replace(spec=spec), node, node.key, folder=None)
        job_memo(node)["tries"] = tries
    return node


class DagReconciler:
    """A `DagReconciler` makes the records of one DAG and of its nodes, for one poll.

    `dagman` is the ad of the DAG's own job, if the pool still has it.
    """

    def __init__(
        self, dag: RemoteJob, nodes: list[RemoteJob], dagman: Ad | None, node_ads: Sequence[Ad]
    ) -> None:
        assert dag.spec.dag
        self._dag = dag
        self._path = dag.spec.dag.file
        self._dagman = ads.row(dagman) if dagman else None
        if self._dagman:
            self._dagman_state = self._dagman.state
        else:
            self._dagman_state = dag.state if dag.state.finished else State.UNKNOWN

        self._rules = load_nodes([job_memo(node)["node"] for node in nodes])
        """What the DAG's file says of each node."""
        ads_by_name = defaultdict(list)
        for ad in node_ads:
            ads_by_name[ads.text(ad, "DAGNodeName")].append(ad)
        # If the DAG's file has changed or gone, the queue has nodes that we did not find there.
        for name in sorted(ads_by_name.keys() - {rules.name for rules in self._rules}):
            self._rules.append(Node(name=name, file="", folder=dag.spec.folder))
            nodes = [*nodes, _new_node(dag, len(nodes), self._rules[-1])]
        self._nodes = [
            _with_tries(node, ads_by_name[rules.name]) for node, rules in zip(nodes, self._rules, strict=True)
        ]

        new_posts, self._log_offset = dag_files.post_results(self._path, job_memo(dag)["read"])
        self._posts = job_memo(dag)["posts"] | new_posts
        self._rescue = dag_files.RescueSummary()
        """The rescue file that this run wrote as it ended."""
        if self._dagman and self._dagman.end:
            since = dag.create_time.timestamp() + 1
            self._rescue = dag_files.last_rescue(self._path, since, until=self._dagman.end + 2)

    def jobs(self) -> list[RemoteJob]:
        """Return the DAG, and then its nodes."""
        parents = {index: rules.parents for index, rules in enumerate(self._rules)}
        order = list(TopologicalSorter(parents).static_order())
        passed: set[int] = set()  # the nodes with a descendant that has been submitted
        for index in reversed(order):
            if index in passed or _tries(self._nodes[index]):
                passed.update(parents[index])
        for index in order:
            node = self._nodes[index]
            rules = self._rules[index]
            is_done = index in passed or self._dagman_says_done(rules)
            if _tries(node):
                state, why = self._state_if_tried(node, rules, is_done)
            else:
                state, why = self._state_if_untried(rules, is_done)
            if state != node.state or why != node.why or not node.tasks:
                self._nodes[index] = _with_state(node, state, why)
        return [self._dag_record(), *self._nodes]

    def _dagman_says_done(self, rules: Node) -> bool:
        all_done = self._dagman_state == State.SUCCEEDED and not self._rescue.exists
        return rules.name in self._rescue.done or (all_done and rules.kind != "service")

    def _state_if_tried(self, node: RemoteJob, rules: Node, is_done: bool) -> StateAndWhy:
        state = state_of(node.tasks)
        if not state.finished:
            return state, why_of(node.tasks, state)
        tries = _tries(node)
        post_code = self._posts.get(tries[-1]) if rules.post else None
        if is_done or post_code == 0 or (state == State.SUCCEEDED and not rules.post):
            if rules.post and state == State.FAILED:
                why = make_why(Reason.SUCCEEDED, "Succeeded by its POST script.", "saved by POST")
                return State.SUCCEEDED, why
            return State.SUCCEEDED, None
        if not self._dagman_state.finished:
            if rules.post and post_code is None:
                return State.RUNNING, make_why(Reason.STARTING, "Its POST script runs.", "POST script")
            exit_codes = (tasks.exit_code for tasks in node.tasks if tasks.state == State.FAILED)
            code = post_code or next(exit_codes, None)
            if len(tries) <= rules.retries and (code is None or code != rules.unless_exit):
                text = f"Try {len(tries)} of {rules.retries + 1} failed; DAGMan will submit it again."
                return State.QUEUED, make_why(Reason.BACKOFF, text, "to be retried")
        if post_code:
            text = f"Failed, as its POST script ended with {post_code}."
            return State.FAILED, make_why(Reason.FAILED, text, "POST script")
        if state == State.SUCCEEDED:
            return State.UNKNOWN, make_why(Reason.UNKNOWN, "DAGMan ended before its POST script did.", "")
        return state, why_of(node.tasks, state)

    def _state_if_untried(self, rules: Node, is_done: bool) -> StateAndWhy:
        if rules.done:
            return State.SUCCEEDED, make_why(Reason.SUCCEEDED, "It was done before this run.", "done earlier")
        parents = [self._nodes[index] for index in rules.parents]
        for parent in parents:
            if parent.state in _BLOCKING:
                text = f"Never run, as node {parent.spec.name} did not succeed."
                return State.SKIPPED, make_why(Reason.SKIPPED, text, f"after {parent.spec.name}")
        awaited = [parent.spec.name for parent in parents if parent.state != State.SUCCEEDED]
        if is_done or (rules.noop and not (awaited or rules.pre or rules.post)):
            return State.SUCCEEDED, None
        if rules.name in self._rescue.failed:
            cause = f"{rules.file} could not be submitted"
            if rules.pre:
                cause = f"its PRE script failed, or {cause}"
            note = "PRE script or submission" if rules.pre else "submission"
            return State.FAILED, make_why(Reason.FAILED, f"Failed before it ran: {one_line(cause)}.", note)
        if self._dagman_state in (State.UNKNOWN, State.SUCCEEDED):
            return State.UNKNOWN, None
        if self._dagman_state == State.CANCELLED:
            return State.CANCELLED, None
        if self._dagman_state.finished:
            return State.SKIPPED, None
        if self._dagman_state == State.HELD:
            return State.HELD, make_why(Reason.HELD, "Its DAG is held.", "DAG held")
        if awaited or rules.kind == "final":
            names = join_names(awaited) or "all others"
            return State.QUEUED, make_why(Reason.DEPENDENCY, f"Waits for {names}.", f"after {names}")
        if rules.pre:
            text = "DAGMan has yet to submit it; its PRE script comes first."
            return State.QUEUED, make_why(Reason.QUEUED, text, "PRE script")
        return State.QUEUED, make_why(Reason.QUEUED, "DAGMan has yet to submit it.", "")

    def _as_task(self, index: int, node: RemoteJob) -> TaskRange:
        """Return the node as a task of the DAG, with the attempts of its failed task or else its first."""
        shown = next((tasks for tasks in node.tasks if tasks.state == State.FAILED), node.tasks[0])
        name = node.spec.name
        own = job_why(node)
        note = f"{name}: {own.note}" if own.note else name
        why: views.Why | None = own.model_copy(update={"text": f"Node {name}: {own.text}", "note": note})
        cause = None
        if node.state == State.FAILED and node.why:
            cause = f"its {node.why.note}"
        elif node.state == State.FAILED:
            why = None  # its job failed, so the attempts tell why
        memo = TaskMemo(wave=self._dag.id, cluster=submit_id_of(shown))
        return shown.model_copy(
            update={
                "first": index,
                "count": 1,
                "state": node.state.for_task,
                "why": why,
                "cause": cause,
                "memo": {**shown.memo, **memo},
            }
        )

    def _dag_record(self) -> RemoteJob:
        ranges = [self._as_task(index, node) for index, node in enumerate(self._nodes)]
        states = {tasks.state for tasks in ranges}
        state = self._dagman_state.for_job
        if state == State.RUNNING and State.HELD in states and State.RUNNING not in states:
            state = State.HELD
        dag = with_tasks(self._dag, ranges, state)
        if self._dagman:
            dag.start_time = self._dag.start_time or to_datetime(self._dagman.start)
            dag.end_time = to_datetime(self._dagman.end)
        dag.why = self._dag_why(dag)
        dag.spec = dag.spec.model_copy(update={"task_count": len(ranges) or 1})
        dag.nodes = [
            views.NodeRow(name=node.spec.name, job=node.id, state=node.state, tries=len(_tries(node)))
            for node in self._nodes
        ]
        return with_memo(dag, {"posts": self._posts, "read": self._log_offset, "waits": None})

    def _dag_why(self, dag: RemoteJob) -> views.Why | None:
        if self._dagman and self._dagman_state in (State.HELD, State.CANCELLED, State.CANCELLING):
            return self._dagman.why
        if self._dagman_state == State.FAILED:
            cause = job_memo(dag).get("fault") or f"{os.path.basename(self._path)}.dagman.out tells why"
            return make_why(Reason.FAILED, f"DAGMan gave up: {one_line(cause)}", "DAGMan failed")
        if self._dagman_state == State.PENDING:
            return make_why(Reason.QUEUED, "DAGMan has yet to start, or is to be started again.", "")
        if State.HELD in dag.counts:
            return dag.why
        if State.RUNNING in dag.counts:
            return None
        for tasks in dag.tasks:
            if tasks.state == State.PENDING and tasks.why and tasks.why.reason != Reason.DEPENDENCY:
                return tasks.why
        return None


def _with_state(node: RemoteJob, state: State, why: views.Why | None) -> RemoteJob:
    """Return the node in this state. One that has had no try gets a single task that says the same."""
    ranges = node.tasks
    if not _tries(node):
        ranges = [TaskRange(first=0, state=state.for_task, why=why, memo=dict(TaskMemo(wave=_UNSUBMITTED)))]
    return with_tasks(node, ranges, state).model_copy(update={"why": why, "aliases": list(_tries(node))})
