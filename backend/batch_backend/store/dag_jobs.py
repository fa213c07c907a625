"""The jobs that belong to a DAG: its nodes, their scripts, and the nodes of its SUBDAGs."""

import json
from collections.abc import Sequence

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State
from batch_backend.store.database import Database
from batch_backend.store.submissions import Submissions, spec_text


class DagJobs:
    def __init__(self, database: Database, submissions: Submissions) -> None:
        self._db, self._submissions = database, submissions

    def root(self, job: int) -> int | None:
        """The outermost DAG that the job belongs to."""
        root: int | None = self._db.value("SELECT root FROM jobs WHERE id = ?", job)
        return root

    def node_names(self, jobs: Sequence[int]) -> list[str]:
        """As the DAG file has them, which a job's name may not."""
        query = """SELECT json_extract(body, '$.node.name') AS name
            FROM json_each(?) AS wanted JOIN specs ON job = wanted.value
            WHERE name NOT NULL ORDER BY wanted.key"""
        return self._db.column(query, json.dumps(jobs)) if jobs else []

    def node_named(self, dag: int, name: str) -> int | None:
        job: int | None = self._db.value("SELECT id FROM jobs WHERE name = ? AND +parent = ?", name, dag)
        return job

    def nodes(self, dag: int) -> list[tuple[str, int, State, int]]:
        """Name, id, state and tries."""
        query = """SELECT json_extract(specs.body, '$.node.name'), id, state,
                json_extract(progress.body, '$.node.tries')
            FROM jobs JOIN specs ON specs.job = id JOIN progress ON progress.job = id
            WHERE parent = ? ORDER BY id"""
        return [(name, job, State(state), tries or 0) for name, job, state, tries in self._db.run(query, dag)]

    def add(
        self,
        owner: int,
        first: int,
        specs: Sequence[JobSpec],
        environment: dict[str, str],
        *,
        listed: bool = True,
    ) -> None:
        """Nodes are `listed` under their owner, in place of any that it had. Scripts are not."""
        db, numbered = self._db, list(enumerate(specs, first))
        root, parent = self.root(owner) or owner, owner if listed else None
        uid, umask = db.run("SELECT uid, umask FROM specs WHERE job = ?", owner).fetchone()
        shared, suffix = self._submissions.keep_environment(environment), uid.partition("-")[2]
        db.run("UPDATE jobs SET parent = NULL WHERE parent = ?", parent)
        db.run_many(
            "INSERT INTO jobs (id, name, state, root, parent) VALUES (?, ?, ?, ?, ?)",
            ((job, spec.name, State.QUEUED, root, parent) for job, spec in numbered),
        )
        db.run_many(
            "INSERT INTO specs VALUES (?1, ?2, ?2, ?3, ?4, ?5)",
            ((job, f"j{job}-{suffix}", shared, umask, spec_text(spec)) for job, spec in numbered),
        )
        db.run_many(
            "INSERT OR IGNORE INTO dependencies VALUES (?, ?)",
            ((int(it.job), job) for job, spec in numbered for it in spec.after),
        )
