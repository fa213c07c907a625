"""This module stores the jobs that belong to a DAG: its nodes, their scripts and its SUBDAGs' nodes."""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State
from batch_backend.scheduler.phases import Phase
from batch_backend.store.database import Database
from batch_backend.store.submissions import Submissions, spec_text

_NODES_PER_UNLISTING = 5000


class StoredNode(NamedTuple):
    """A `StoredNode` is one node in a DAG's listing."""

    name: str
    job: int
    state: State
    tries: int


class NewNode(NamedTuple):
    """A `NewNode` is what is stored of one node of a DAG that is being submitted."""

    job: int
    name: str
    phase: Phase
    ended: float | None
    turn: int | None
    """This is its priority, if it is to be woken as soon as its DAG is there."""
    after: list[int]
    spec: str
    """This and `progress` are in their stored forms."""
    progress: str


class DagJobs:
    """This adds jobs to a DAG, and finds them again."""

    def __init__(self, database: Database, submissions: Submissions) -> None:
        self._db = database
        self._submissions = submissions

    def root(self, job: int) -> int | None:
        """Return the outermost DAG that the job belongs to, if any."""
        root: int | None = self._db.value("SELECT root FROM jobs WHERE id = ?", job)
        return root

    def node_names(self, jobs: Sequence[int]) -> list[str]:
        """Return the nodes' names as their DAG file has them. Their jobs' names may differ."""
        query = """SELECT json_extract(body, '$.node.name') AS name
            FROM json_each(?) AS wanted JOIN specs ON job = wanted.value
            WHERE name NOT NULL ORDER BY wanted.key"""
        return self._db.column(query, json.dumps(jobs)) if jobs else []

    def node_named(self, dag: int, name: str) -> int | None:
        job: int | None = self._db.value("SELECT id FROM jobs WHERE name = ? AND +parent = ?", name, dag)
        return job

    def nodes(self, dag: int) -> list[StoredNode]:
        query = """SELECT json_extract(specs.body, '$.node.name'), id, state,
                json_extract(progress.body, '$.node.tries')
            FROM jobs JOIN specs ON specs.job = id JOIN progress ON progress.job = id
            WHERE parent = ? ORDER BY id"""
        return [
            StoredNode(name=name, job=job, state=State(state), tries=tries or 0)
            for name, job, state, tries in self._db.run(query, dag)
        ]

    def unlist(self, dag: int) -> bool:
        """Take some nodes of an earlier try out of a SUBDAG's listing. Return whether there were any."""
        query = "UPDATE jobs SET parent = NULL WHERE id IN (SELECT id FROM jobs WHERE parent = ? LIMIT ?)"
        return bool(self._db.run(query, dag, _NODES_PER_UNLISTING).rowcount)

    def add_ahead(self, dag: int, nodes: Sequence[NewNode], environment: dict[str, str], umask: int) -> None:
        """Add some nodes, all dormant, for a DAG or SUBDAG that takes them on later."""
        db = self._db
        environment_id = self._submissions.keep_environment(environment)
        suffix = secrets.token_hex(6)
        root = self.root(dag) or dag
        states = {phase: (str(phase.state.for_job), int(phase == Phase.HELD)) for phase in Phase}
        db.insert_many(
            "INSERT INTO jobs (id, name, state, troubled, ended, turn, root, parent, dormant)",
            [
                (node.job, node.name, *states[node.phase], node.ended, node.turn, root, dag, 1)
                for node in nodes
            ],
        )
        uids = [f"j{node.job}-{suffix}" for node in nodes]
        db.insert_many(
            "INSERT INTO specs",
            [
                (node.job, uid, uid, environment_id, umask, node.spec)
                for node, uid in zip(nodes, uids, strict=True)
            ],
        )
        dependencies = [(other, node.job) for node in nodes for other in node.after]
        db.insert_many("INSERT OR IGNORE INTO dependencies", dependencies)
        db.insert_many("INSERT INTO progress", [(node.job, node.progress) for node in nodes])
        db.insert_many("INSERT INTO runs", [(node.job, 0, int(node.phase)) for node in nodes])

    def add_script(self, node: int, job: int, spec: JobSpec, environment: dict[str, str]) -> None:
        """Add the job that runs one of the node's scripts."""
        db = self._db
        uid, umask = db.run("SELECT uid, umask FROM specs WHERE job = ?", node).fetchone()
        environment_id = self._submissions.keep_environment(environment)
        query = "INSERT INTO jobs (id, name, state, root) VALUES (?, ?, ?, ?)"
        db.run(query, job, spec.name, State.QUEUED, self.root(node))
        query = "INSERT INTO specs VALUES (?1, ?2, ?2, ?3, ?4, ?5)"
        db.run(query, job, f"j{job}-{uid.partition('-')[2]}", environment_id, umask, spec_text(spec))
