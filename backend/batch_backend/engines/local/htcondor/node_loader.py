"""Getting each node its next stage: reading its file, or making a job of its script."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.htcondor import specs
from batch_backend.engines.local.launch import volumes
from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor.job import read_node
from batch_backend.formats.htcondor.source import NotRun
from batch_backend.formats.htcondor.workflow import read_dag
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Node
from batch_backend.model.limits import MAX_NESTING
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import EventType
from batch_backend.model.text import one_line
from batch_backend.scheduler import admission
from batch_backend.scheduler.dag import nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Decisions, Prepared
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent

log = logging.getLogger(__name__)

_BATCH = 64


class _Load(NamedTuple):
    job: int
    step: tuple[object, ...]
    """Where the node stood. If it has moved on by the time the answer is in, that is dropped."""
    rules: Node
    dag: Dag
    macros: dict[str, str] | None
    """None for a script."""
    environment: dict[str, str]


_Answer = Submission | str | None
"""What the file says; or why it cannot be run; or, for a script, nothing."""


def _step(job: Job) -> tuple[object, ...]:
    node = nodes.node_of(job)[1]
    return node.stage, node.tries, node.readings


def _read(load: _Load, *, run_commands: bool) -> _Answer:
    rules, dag = load.rules, load.dag
    if load.macros is None:
        return None
    try:
        if rules.kind != "subdag":
            return read_node(rules, load.macros, load.environment, run_commands=run_commands)
        if dag.depth >= MAX_NESTING:
            return f"SUBDAGs nest deeper than the limit of {MAX_NESTING}; does one name itself?"
        data, force = read_file(Path(rules.folder, rules.file)), dag.force and load.step[1] == 1
        return read_dag(data, rules.file, rules.folder, load.environment, force=force, check=False)
    except BadInput as error:
        return str(error)


def _read_quick(loads: list[_Load]) -> dict[int, _Answer]:
    """Leaves out the files that run a command, which may take long."""
    answers = {}
    for load in loads:
        try:
            answers[load.job] = _read(load, run_commands=False)
        except NotRun:
            continue
    return answers


class NodeLoader:
    """Files are read off the loop. The stage is in the database, so a new daemon simply reads again."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._context, self._store = (
            dispatcher,
            dispatcher.context,
            dispatcher.context.store,
        )
        self._slow: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        while True:
            await self._dispatcher.nodes_waiting.wait()
            self._dispatcher.nodes_waiting.clear()
            try:
                await self._round()
            except Exception as error:
                if not isinstance(error, CannotWrite):
                    log.exception("nodes could not be prepared")
                await asyncio.sleep(1)
                self._dispatcher.tick()

    async def _round(self) -> None:
        waiting = (job for job in self._context.state.to_prepare.values() if job.id not in self._slow)
        if not (loads := list(map(self._load_of, islice(waiting, _BATCH)))):
            return
        answers = await asyncio.to_thread(_read_quick, loads)
        for load in loads:
            if load.job not in answers:
                self._slow[load.job] = asyncio.create_task(self._read_slowly(load))
        self._commit([(it, answers[it.job]) for it in loads if it.job in answers])

    async def _read_slowly(self, load: _Load) -> None:
        try:
            self._commit([(load, await asyncio.to_thread(_read, load, run_commands=True))])
        except CannotWrite:
            await asyncio.sleep(1)
        finally:
            del self._slow[load.job]
            self._dispatcher.nodes_waiting.set()

    def _load_of(self, job: Job) -> _Load:
        rules, node = nodes.node_of(job)
        dag = self._context.state.jobs[node.dag].spec.dag
        assert dag
        macros = specs.macros(self._context, job) if node.stage == "reading" else None
        return _Load(
            job.id, _step(job), rules, dag, macros, self._store.submissions.captured(job.id).environment
        )

    def _commit(self, answers: list[tuple[_Load, _Answer]]) -> None:
        events, writes = [], []
        last: int = self._store.state.get_meta("last_job", 0)
        for load, answer in answers:
            job = self._context.state.to_prepare.get(load.job)
            if job and _step(job) == load.step:
                event, write = self._prepared(job, load, answer, last + 1)
                last = max(last, event.number + max(0, len(event.nodes) - 1))
                events.append(event)
                writes.append(write)

        def also(_: Decisions) -> None:
            self._store.state.set_meta("last_job", last)
            for write in writes:
                write()

        self._dispatcher.decide(events, also if events else None)

    def _prepared(
        self, job: Job, load: _Load, answer: _Answer, number: int
    ) -> tuple[Prepared, Callable[[], None]]:
        """`number` is the first job id that is free."""
        context, node = self._context, nodes.node_of(job)[1]
        if answer is None:
            spec = specs.script_spec(context, job)
            write = partial(self._store.dag_jobs.add, job.id, number, [spec], load.environment, listed=False)
            return Prepared(job.id, spec, number), write
        if isinstance(answer, Submission):
            answer.environment = load.environment
            faults = answer.problems or volumes.resolve(answer, context.settings)[1]
            answer = faults[0] if faults else answer
        if isinstance(answer, str):
            return Prepared(job.id, None, fault=one_line(answer)), lambda: None

        own = {name: getattr(job.spec, name) for name in ("name", "after", "node", "labels")}
        own["priority"] = specs.priority(
            job.spec.priority, 0 if load.rules.priority else answer.spec.priority
        )
        spec, inner = answer.spec.model_copy(update=own | {"fail_fast": not answer.nodes}), []
        if spec.dag:
            spec.dag.fit, spec.dag.depth = load.dag.fit, load.dag.depth + 1
            inner = specs.node_specs(spec, answer.nodes or [], number)
        else:
            spec = admission.fit(context.state, spec)[0] if load.dag.fit else spec
            # Each try is a new cluster, so a later one takes a number that no job will have.
            number = node.cluster or (number if node.readings else job.id)
        answer.spec = spec
        return Prepared(job.id, spec, number, answer.hold, inner), partial(
            self._save, job, answer, number, inner
        )

    def _save(self, job: Job, answer: Submission, first: int, inner: list[JobSpec]) -> None:
        store, now = self._store, self._context.state.now
        store.submissions.revise(job.id, answer)
        if dag := answer.spec.dag:
            store.dag_jobs.add(job.id, first, inner, answer.environment | dag.variables)
            self._dispatcher.paperwork.open_dag(job.id, dag)
        notes = map(one_line, answer.notes)
        store.history.add_events([NewEvent(job.id, EventType.OPERATIONAL_INFO, it, it, now) for it in notes])
