"""This module gets a DAG's nodes their next stage: it reads their files, and makes jobs of their scripts."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from batch_backend.engines.common.turns import let_others_in
from batch_backend.engines.common.user_files import in_own_thread
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.htcondor import specs
from batch_backend.engines.local.htcondor.staging import Staging
from batch_backend.engines.local.launch import volumes
from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor.job import read_node
from batch_backend.formats.htcondor.source import CommandNotRun
from batch_backend.formats.htcondor.workflow import read_dag
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Node
from batch_backend.model.limits import MAX_NESTING
from batch_backend.model.settings import Settings
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.text import one_line
from batch_backend.scheduler import admission, fitting
from batch_backend.scheduler.dag import nodes
from batch_backend.scheduler.entities import Job, Stage
from batch_backend.scheduler.messages import Decisions, Prepared, StoredNodes
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent

log = logging.getLogger(__name__)

_NODES_PER_ROUND = 64
_RETRY_SECONDS = 1.0


class _Position(NamedTuple):
    """A `_Position` is where a node stands. It changes whenever the node moves on."""

    stage: Stage
    tries: int
    readings: int


class _Load(NamedTuple):
    """A `_Load` is all that a thread needs to read one node's file."""

    job: int
    position: _Position
    """If the node has moved on from here by the time the answer is in, the answer is dropped."""
    rules: Node
    dag: Dag
    macros: dict[str, str] | None
    """This is None for a script, for which no file is read."""
    environment: dict[str, str]
    settings: Settings


_Answer = Submission | str | None
"""An answer is what the file says, or why it cannot be run, or None for a script."""


def _position(job: Job) -> _Position:
    node = nodes.progress_of(job)
    return _Position(node.stage, node.tries, node.readings)


def _read(load: _Load, *, run_commands: bool) -> _Answer:
    answer = _read_file(load, run_commands=run_commands)
    if not isinstance(answer, Submission):
        return answer
    answer.environment = load.environment
    faults = answer.problems or volumes.resolve(answer, load.settings)[1]
    return faults[0] if faults else answer


def _read_file(load: _Load, *, run_commands: bool) -> _Answer:
    rules = load.rules
    if load.macros is None:
        return None
    try:
        if rules.kind != "subdag":
            return read_node(rules, load.macros, load.environment, run_commands=run_commands)
        if load.dag.depth >= MAX_NESTING:
            return f"SUBDAGs nest deeper than the limit of {MAX_NESTING}; does one name itself?"
        data = read_file(Path(rules.folder, rules.file))
        force = load.dag.force and load.position.tries == 1
        return read_dag(data, rules.file, rules.folder, load.environment, force=force, check=False)
    except BadInput as error:
        return str(error)


def _read_quick(loads: list[_Load]) -> dict[int, _Answer]:
    """Return the answers by job, leaving out the files that run a command, which may take long."""
    answers = {}
    for load in loads:
        try:
            answers[load.job] = _read(load, run_commands=False)
        except CommandNotRun:
            continue
    return answers


def _node_spec(job: Job, load: _Load, answer: Submission) -> JobSpec:
    """Return the spec that the node's file gives, with what the node has from its DAG."""
    changes = {name: getattr(job.spec, name) for name in ("name", "after", "node", "labels")}
    file_priority = 0 if load.rules.priority else answer.spec.priority
    changes["priority"] = specs.priority(job.spec.priority, file_priority)
    changes["fail_fast"] = not answer.nodes
    if dag := answer.spec.dag:
        changes["dag"] = dag.model_copy(update={"fit": load.dag.fit, "depth": load.dag.depth + 1})
    return answer.spec.model_copy(update=changes)


async def _pause_after(error: Exception) -> None:
    """Log the error, unless it is only a full disk, and wait a while before the nodes are tried again."""
    if not isinstance(error, CannotWrite):
        log.error("nodes could not be prepared", exc_info=error)
    await asyncio.sleep(_RETRY_SECONDS)


class NodeLoader:
    """The `NodeLoader` answers each node in `SchedulerState.to_prepare` with a `Prepared` event.

    Each DAG's files are read in a thread of its own, so one that hangs holds up no other DAG. A node's stage
    is in the database, so a new daemon simply reads again.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._store = dispatcher.context.store
        self._slow: set[int] = set()
        """These nodes' files run a command, so each is being read by a task of its own."""
        self._busy_dags: set[int] = set()
        """Some nodes of each of these DAGs are being read."""

    async def run(self) -> None:
        """Prepare nodes as they come to wait, until cancelled."""
        async with asyncio.TaskGroup() as reads:
            while True:
                await self._dispatcher.nodes_waiting.wait()
                self._dispatcher.nodes_waiting.clear()
                waiting = (nodes.progress_of(job).dag for job in self._unread())
                for dag in set(waiting) - self._busy_dags:
                    self._busy_dags.add(dag)
                    reads.create_task(self._read_some(dag, reads))

    def _unread(self) -> Iterator[Job]:
        return (job for job in self._context.state.to_prepare.values() if job.id not in self._slow)

    async def _read_some(self, dag: int, reads: asyncio.TaskGroup) -> None:
        try:
            waiting = (job for job in self._unread() if nodes.progress_of(job).dag == dag)
            loads = [self._load_of(job) for job in islice(waiting, _NODES_PER_ROUND)]
            answers = await in_own_thread(partial(_read_quick, loads))
            for load in loads:
                if load.job not in answers:
                    self._slow.add(load.job)
                    reads.create_task(self._read_slowly(load))
            await self._commit([(load, answers[load.job]) for load in loads if load.job in answers])
        except Exception as error:
            await _pause_after(error)
        finally:
            self._busy_dags.remove(dag)
            self._dispatcher.nodes_waiting.set()

    async def _read_slowly(self, load: _Load) -> None:
        try:
            answer = await in_own_thread(partial(_read, load, run_commands=True))
            await self._commit([(load, answer)])
        except Exception as error:
            await _pause_after(error)
        finally:
            self._slow.remove(load.job)
            self._dispatcher.nodes_waiting.set()

    def _load_of(self, job: Job) -> _Load:
        rules, node = nodes.node_of(job)
        dag = self._context.state.jobs[node.dag].spec.dag
        assert dag
        macros = specs.macros(self._context, job) if node.stage == "reading" else None
        environment = self._store.submissions.captured(job.id).environment
        return _Load(
            job=job.id,
            position=_position(job),
            rules=rules,
            dag=dag,
            macros=macros,
            environment=environment,
            settings=self._context.settings,
        )

    def _waiting_node(self, load: _Load) -> Job | None:
        """Return the load's node, unless it has moved on and no longer waits for the answer."""
        job = self._context.state.to_prepare.get(load.job)
        return job if job and _position(job) == load.position else None

    async def _stage(self, load: _Load, answer: Submission) -> StoredNodes | None:
        """Store a SUBDAG's nodes ahead of it, or give up and return None if it moves on meanwhile.

        Nodes that it never takes on stay out of sight until its DAG is deleted.
        """
        store = self._store
        while store.database.transact(partial(store.dag_jobs.unlist, load.job)):
            await let_others_in()
        if not (job := self._waiting_node(load)):
            return None
        last: int = store.state.get_meta("last_job", 0)
        store.database.transact(partial(store.state.set_meta, "last_job", last + len(answer.nodes or ())))
        spec = _node_spec(job, load, answer).model_copy(update={"after": []})
        umask = store.submissions.captured(job.id).umask
        staging = Staging(
            self._context, job.id, last + 1, answer.model_copy(update={"spec": spec, "umask": umask})
        )
        for _ in staging.store_batches():
            await let_others_in()
            if not self._waiting_node(load):
                return None
        return staging.stored()

    async def _commit(self, answers: list[tuple[_Load, _Answer]]) -> None:
        """Give the scheduler the answers that still apply, and store their specs with its decision."""
        staged = {
            load.job: await self._stage(load, answer)
            for load, answer in answers
            if isinstance(answer, Submission) and answer.nodes
        }
        events = []
        writes = []
        last: int = self._store.state.get_meta("last_job", 0)
        for load, answer in answers:
            is_given_up = load.job in staged and not staged[load.job]
            if not is_given_up and (job := self._waiting_node(load)):
                event, write = self._prepared(job, load, answer, last + 1)
                last = max(last, event.number)
                events.append(event._replace(nodes=staged.get(load.job)))
                writes.append(write)

        def also(_: Decisions) -> None:
            self._store.state.set_meta("last_job", last)
            for write in writes:
                write()

        self._dispatcher.decide(events, also if events else None)

    def _prepared(
        self, job: Job, load: _Load, answer: _Answer, free_id: int
    ) -> tuple[Prepared, Callable[[], None]]:
        """Return the event for one answer, and a function that stores it. `free_id` is the next job id."""
        if answer is None:
            spec = specs.script_spec(self._context, job)
            write = partial(self._store.dag_jobs.add_script, job.id, free_id, spec, load.environment)
            return Prepared(job.id, spec, free_id), write
        if isinstance(answer, str):
            return Prepared(job.id, None, fault=one_line(answer)), lambda: None

        spec = _node_spec(job, load, answer)
        number = 0
        if not spec.dag:
            if load.dag.fit:
                spec, _ = admission.fit(self._context.state, spec, fitting.gpus_for(self._context.state, job))
            # Each try is a new cluster, so a later one takes a number that no job will have.
            node = nodes.progress_of(job)
            number = node.cluster or (free_id if node.readings else job.id)
        answer.spec = spec
        event = Prepared(node=job.id, spec=spec, number=number, held=answer.hold)
        return event, partial(self._save, event, answer)

    def _save(self, event: Prepared, answer: Submission) -> None:
        self._store.submissions.revise(event.node, answer)
        if dag := answer.spec.dag:
            self._dispatcher.output_files.open_dag(event.node, dag)
        now = self._context.state.now
        self._store.history.add_events([NewEvent.operational(event.node, note, now) for note in answer.notes])
