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

_ADD_SPEC = "INSERT INTO specs VALUES (?1, ?2, ?2, ?3, ?4, ?5)"
_ADD_DEPENDENCY = "INSERT OR IGNORE INTO dependencies VALUES (?, ?)"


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
    is_dormant: bool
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

    def add_ahead(self, dag: int, nodes: Sequence[NewNode], environment: dict[str, str], umask: int) -> None:
        """Add some nodes of a DAG that is itself stored later."""
        db = self._db
        environment_id = self._submissions.keep_environment(environment)
        suffix = secrets.token_hex(6)
        states = {phase: str(phase.state.for_job) for phase in Phase}
        db.run_many(
            """INSERT INTO jobs (id, name, state, troubled, ended, dormant, root, parent)
            VALUES (?, ?, ?, ?, ?, ?, ?7, ?7)""",
            (
                (
                    node.job,
                    node.name,
                    states[node.phase],
                    node.phase == Phase.HELD,
                    node.ended,
                    node.is_dormant,
                    dag,
                )
                for node in nodes
            ),
        )
        db.run_many(
            _ADD_SPEC,
            ((node.job, f"j{node.job}-{suffix}", environment_id, umask, node.spec) for node in nodes),
        )
        db.run_many(_ADD_DEPENDENCY, ((other, node.job) for node in nodes for other in node.after))
        db.run_many("INSERT INTO progress VALUES (?, ?)", ((node.job, node.progress) for node in nodes))
        db.run_many("INSERT INTO runs VALUES (?, 0, ?)", ((node.job, int(node.phase)) for node in nodes))

    def add(
        self,
        owner: int,
        first: int,
        specs: Sequence[JobSpec],
        environment: dict[str, str],
        *,
        listed: bool = True,
    ) -> None:
        """Add jobs that belong to `owner`, with ids from `first` on.

        Nodes are `listed` under their owner, in place of any that it had. Scripts are not.
        """
        db = self._db
        numbered = list(enumerate(specs, first))
        root = self.root(owner) or owner
        parent = owner if listed else None
        uid, umask = db.run("SELECT uid, umask FROM specs WHERE job = ?", owner).fetchone()
        environment_id = self._submissions.keep_environment(environment)
        suffix = uid.partition("-")[2]
        db.run("UPDATE jobs SET parent = NULL WHERE parent = ?", parent)
        db.run_many(
            "INSERT INTO jobs (id, name, state, root, parent) VALUES (?, ?, ?, ?, ?)",
            ((job, spec.name, State.QUEUED, root, parent) for job, spec in numbered),
        )
        db.run_many(
            _ADD_SPEC,
            ((job, f"j{job}-{suffix}", environment_id, umask, spec_text(spec)) for job, spec in numbered),
        )
        db.run_many(
            _ADD_DEPENDENCY,
            ((int(other.job), job) for job, spec in numbered for other in spec.after),
        )
