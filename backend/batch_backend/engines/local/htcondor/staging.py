"""This module stores the nodes of a new DAG or SUBDAG ahead of the DAG itself, a batch at a time.

The scheduler takes no part in that, so a node costs only its rows, and other clients are served between
batches. Until a decision has given the nodes to their DAG, nothing reads them.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic_core import to_json

from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor import specs
from batch_backend.model.htcondor import Node, dump_nodes
from batch_backend.model.spec import Submission, name_from
from batch_backend.model.states import State
from batch_backend.model.targets import ranges_of
from batch_backend.scheduler.messages import StoredNodes
from batch_backend.scheduler.phases import Phase
from batch_backend.store.dag_jobs import NewNode

NODES_PER_BATCH = 1000
_encode = json.JSONEncoder(check_circular=False).encode


class Staging:
    """A `Staging` stores the nodes of one submission for the job `dag`, with ids from `first` on."""

    def __init__(self, context: Context, dag: int, first: int, submission: Submission) -> None:
        assert submission.nodes
        self._store = context.store
        self._dag = dag
        self._first = first
        self._submission = submission
        self._nodes = submission.nodes
        self._spec_by_file: dict[str, str] = {}
        self._now = context.clock()

    def store_batches(self) -> Iterator[None]:
        """Store the nodes, and yield between batches."""
        submission = self._submission
        assert submission.spec.dag
        environment = submission.environment | submission.spec.dag.variables
        for start in range(0, len(self._nodes), NODES_PER_BATCH):
            if start:
                yield
            batch = self._nodes[start : start + NODES_PER_BATCH]
            rows = list(map(self._row, range(start, len(self._nodes)), batch, dump_nodes(batch)))
            add = partial(self._store.dag_jobs.add_ahead, self._dag, rows, environment, submission.umask)
            self._store.database.transact(add)

    def stored(self) -> StoredNodes:
        """Return what the scheduler must know of the nodes."""
        done = ranges_of(index for index, node in enumerate(self._nodes) if node.done)
        return StoredNodes(first=self._first, done=done)

    def _row(self, index: int, node: Node, stated: dict[str, Any]) -> NewNode:
        """Return a node's rows. `stated` is the node as JSON.

        Whatever the DAG comes after, its first nodes come after.
        """
        dag = self._submission.spec
        first = self._first
        stated.pop("parents", None)
        after_ids = []
        after: list[dict[str, str]] = []
        waiting_on = []
        for parent in node.parents:
            after_ids.append(first + parent)
            after.append({"job": str(first + parent)})
            if not self._nodes[parent].done:
                waiting_on.append((first + parent, "success"))
        is_first = not waiting_on and not node.done
        if is_first and dag.after:
            after_ids += [int(other.job) for other in dag.after]
            after += [other.model_dump(exclude_defaults=True) for other in dag.after]
            waiting_on = [(int(other.job), other.when) for other in dag.after]
        name = name_from(node.name)
        spec: dict[str, object] = {"name": name, "folder": node.folder, "node": stated}
        if after:
            spec["after"] = after
        if priority := specs.priority(dag.priority, node.priority):
            spec["priority"] = priority
        phase = Phase.SUCCEEDED if node.done else Phase.HELD if self._submission.hold else Phase.READY
        return NewNode(
            job=first + index,
            name=name,
            phase=phase,
            ended=self._now if node.done else None,
            turn=priority if is_first and (phase == Phase.READY or dag.after) else None,
            after=after_ids,
            spec=f"{_encode(spec)[:-1]}, {self._shared_fields(node.file)}}}",
            progress=to_json(self._progress(index, phase, waiting_on)).decode(),
        )

    def _shared_fields(self, file: str) -> str:
        """Return the fields that the specs of all nodes with this file share, as JSON without its braces."""
        if file not in self._spec_by_file:
            spec = specs.unread_spec(self._submission.spec, file)
            self._spec_by_file[file] = _encode(
                spec.model_dump(exclude_defaults=True, exclude={"name", "folder"})
            )[1:-1]
        return self._spec_by_file[file]

    def _progress(self, index: int, phase: Phase, waiting_on: list[tuple[int, str]]) -> dict[str, object]:
        """Return a new node's `Progress` in its stored form, which is far quicker than to make one."""
        now = self._now
        node: dict[str, object] = {"dag": self._dag, "index": index}
        if phase == Phase.SUCCEEDED:
            node |= {"stage": "ended", "verdict": State.SUCCEEDED, "decided_by": "done"}
            return {"created": now, "node": node, "state": State.SUCCEEDED, "ended": now}
        if phase == Phase.HELD:
            return {"created": now, "node": node, "waiting_on": waiting_on, "state": State.HELD, "held": True}
        return {"created": now, "node": node, "waiting_on": waiting_on}
