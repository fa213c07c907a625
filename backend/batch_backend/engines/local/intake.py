"""This module takes in a new local job, or says what would become of it."""

import asyncio
import os
import shutil
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from batch_backend.engines.common import copies
from batch_backend.engines.common.params import first_commands, follow_each
from batch_backend.engines.common.targets import no_such_job
from batch_backend.engines.common.turns import let_others_in
from batch_backend.engines.common.user_files import in_own_thread
from batch_backend.engines.local import inheritance, wording
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.htcondor.resubmission import read_again
from batch_backend.engines.local.htcondor.staging import Staging
from batch_backend.engines.local.survey import Survey, survey
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.params import TaskParams
from batch_backend.model.quotas import MEMORY
from batch_backend.model.slips import notes_on_slips
from batch_backend.model.spec import Dependency, JobSpec, Submission
from batch_backend.model.states import EventType, Reason, Verdict
from batch_backend.model.text import one_line
from batch_backend.model.units import format_number, plural
from batch_backend.scheduler import admission, messages
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Decisions
from batch_backend.store.columns import VALUES_PER_CHUNK
from batch_backend.store.history import NewEvent
from batch_backend.store.submissions import value_chunks

_ANSWER_TIMEOUT = 10.0
_CHUNKS_PER_BATCH = 25

T = TypeVar("T")


class _Prepared(NamedTuple):
    """This is a submission that has been checked, with the job that it would make."""

    submission: Submission
    job: Job
    inputs_of: int | None
    """This is the job whose inputs it takes, if it is a copy."""
    params: TaskParams
    problems: list[str]
    notes: list[str]


class Intake:
    """The `Intake` checks submissions, and hands those that can run to the scheduler."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._staging: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """A large submission holds a lock by its DAG file or its request id, so that a repeat waits."""

    async def look(self, submission: Submission, *, make_folders: bool = True) -> Survey:
        """Look at the submission's files, which is the first step of `submit` and of `dry_run`.

        If they do not answer, refuse the submission.
        """
        context = self._context
        if context.store.submissions.job_of_request(submission.request_id):
            return Survey(submission=submission, problems=[], notes=[])
        inputs_of = None
        if submission.copy_of:
            original = context.job(submission.copy_of).id
            if dag := submission.spec.dag:
                environment = context.store.submissions.captured(original).environment
                if not await _in_time(partial(os.path.isfile, dag.file), [f"the file {dag.file}"]):
                    raise BadInput(f"{one_line(dag.file)}: there is no such file; check the path")
                submission = await in_own_thread(partial(read_again, submission, environment))
            submission, inputs_of = self._as_a_copy(submission, context.job(str(original)))
        subjects = ["the job's folder"]
        look = partial(
            survey, submission, context.settings, make_folders=make_folders, looking_at=subjects.append
        )
        return (await _in_time(look, subjects))._replace(inputs_of=inputs_of)

    def submit(self, surveyed: Survey, record: Callable[[int], None] | None = None) -> views.Submitted:
        """Store the job, or return the one that this request has already made. It cannot be a DAG.

        `record` is given the new id, and writes in the same transaction.
        """
        if earlier := self._earlier(surveyed):
            return earlier
        prepared = self._checked(surveyed)
        return self._commit(prepared, None, record)

    async def submit_in_turns(self, surveyed: Survey) -> views.Submitted:
        """Do as `submit` for any job, and let other requests be served while a large one is stored."""
        submission = surveyed.submission
        dag = submission.spec.dag
        values = len(submission.inputs) + sum(map(len, submission.param_values.values()))
        if not dag and values <= _CHUNKS_PER_BATCH * VALUES_PER_CHUNK:
            return self.submit(surveyed)
        async with self._staging.setdefault(dag.file if dag else submission.request_id, asyncio.Lock()):
            return self._earlier(surveyed) or await self._stage(self._checked(surveyed))

    async def _stage(self, prepared: _Prepared) -> views.Submitted:
        """Store the job's values and nodes a batch at a time, and then the job, which commits them all."""
        store = self._context.store
        submission = prepared.submission
        job = prepared.job.id

        def reserve_ids() -> None:
            store.submissions.stage(job)
            store.state.set_meta("last_job", job + len(submission.nodes or ()))

        store.database.transact(reserve_ids)
        try:
            chunks = value_chunks(submission)
            while batch := list(islice(chunks, _CHUNKS_PER_BATCH)):
                store.database.transact(partial(store.submissions.add_values, job, batch))
                await let_others_in()
            if not (dag := submission.spec.dag):
                return self._commit(prepared, None, None)
            staging = Staging(self._context, job, job + 1, submission)
            for _ in staging.store_batches():
                await let_others_in()
            return self._commit(
                prepared, staging.stored(), partial(self._dispatcher.output_files.open_dag, dag=dag)
            )
        except Exception:
            if job in store.submissions.staged():
                store.database.transact(partial(store.submissions.discard, job))
            raise

    def _earlier(self, surveyed: Survey) -> views.Submitted | None:
        job = self._context.store.submissions.job_of_request(surveyed.submission.request_id)
        return views.Submitted(id=str(job), name=surveyed.submission.spec.name, notes=[]) if job else None

    def _checked(self, surveyed: Survey) -> _Prepared:
        prepared = self._prepare(surveyed)
        if prepared.problems:
            raise BadInput("\n".join(prepared.problems))
        return prepared

    def _commit(
        self, prepared: _Prepared, nodes: messages.StoredNodes | None, record: Callable[[int], None] | None
    ) -> views.Submitted:
        context = self._context
        store = context.store
        submission = prepared.submission
        job = prepared.job
        for earlier in filter(None, [job.spec.after_each, *(other.job for other in job.spec.after)]):
            if not store.catalog.exists(int(earlier)):  # it was deleted while this one was being stored
                raise no_such_job(earlier, [])
        shutil.rmtree(context.home.logs(job.id), ignore_errors=True)  # left by a database that was removed

        def write(_: Decisions) -> None:
            store.submissions.add(job.id, submission, prepared.inputs_of)
            # A staged job took its id earlier, and others may have come since.
            store.state.set_meta("last_job", max(job.id, store.state.get_meta("last_job", 0)))
            if record:
                record(job.id)
            text = f"Job was submitted with {plural(job.spec.task_count, 'node' if nodes else 'task')}."
            event = NewEvent(
                job=job.id, type=EventType.STATUS_CHANGED, description=text, key="new", time=context.state.now
            )
            store.history.add_events([event])

        submitted = messages.JobSubmitted(job.id, job.spec, submission.hold, nodes, job.progress.visible_gpus)
        self._dispatcher.decide([submitted], write)
        return views.Submitted(id=str(job.id), name=job.spec.name, notes=prepared.notes)

    def dry_run(self, surveyed: Survey) -> views.DryRun:
        self._dispatcher.tick()
        prepared = self._prepare(surveyed)
        job = prepared.job
        problems = prepared.problems
        wait = admission.forecast(self._context.state, job)
        why = LocalExplainer(self._context).explain_wait(job, wait)
        if wait.reason == Reason.HELD:
            why.text = "It would be held until it is released."
        doomed = wait.reason == Reason.SKIPPED or (wait.shortage and job.spec.on_stockout == "fail")
        if doomed and not problems:
            problems = [why.text]
        if problems:
            verdict = Verdict.CANNOT_RUN
        elif wait.reason == Reason.STARTING:
            verdict = Verdict.STARTS_NOW
        else:
            verdict = Verdict.WOULD_WAIT
        return views.DryRun(
            verdict=verdict,
            task_count=job.spec.task_count,
            needs=quotas.needs(self._context, job),
            problems=problems,
            notes=prepared.notes,
            commands=first_commands(job.spec, prepared.params),
            why=why if verdict == Verdict.WOULD_WAIT else None,
        )

    def _prepare(self, surveyed: Survey) -> _Prepared:
        context = self._context
        submission = surveyed.submission
        inputs_of = surveyed.inputs_of
        if inputs_of is not None:
            context.job(str(inputs_of))  # it may have been deleted since
        if submission.spec.after_each:
            submission = self._following(submission, submission.spec.after_each)
        params = submission.task_params if inputs_of is None else self._copied_params(submission, inputs_of)
        spec = submission.spec
        unmet = [*surveyed.problems, *_unfit_combinations(spec)]
        spec = spec.model_copy(update={"after": list(map(self._resolved, spec.after)), "node": None})
        if spec.dag:
            spec.dag = spec.dag.model_copy(update={"fit": submission.fit, "depth": 0})
            unmet += self._runs_of_dag(spec.dag.file)
        elif (description := spec.submit_file) and not submission.problems:
            queued = sum(queue.tasks for queue in description.queues)
            if queued != spec.task_count:
                unmet.append(f"its submit file, as far as it has been read, queues {plural(queued, 'task')}")
        if (native := spec.native) and not native.local:
            cluster = "slurm" if native.kind == "slurm" else "htcondor"
            unmet.append(f"{native.summary}: only a cluster reads this file; add --on {cluster}")
        unmet += [f"site option {name}: it is for a cluster; leave it out here" for name in spec.site]
        notes = [*submission.notes, *notes_on_slips(spec, params)]
        if spec.pack:
            notes.append(
                "--pack is for a cluster. Here a task costs little to start, so each starts by itself."
            )
        gpus = context.state.machine.gpus
        visible = inheritance.visible_gpus(submission, gpus)
        if submission.fit:
            usable = gpus if visible is None else set(gpus) & set(visible)
            spec, changes = admission.fit(context.state, spec, usable)
            shrunk = [
                f"{change.what} from {format_number(change.old)} to {format_number(change.new)}"
                for change in changes
            ]
            if shrunk:
                notes.append(f"--fit shrank {', '.join(shrunk)}.")
        notes += surveyed.notes
        job = context.state.draft(context.store.state.get_meta("last_job", 0) + 1, spec, submission.hold)
        job.progress.visible_gpus = visible
        if job.progress.paused:
            notes.append("Everything is paused, so it will not start until `batch-tui resume --all`.")
        notes += _notes_on_guards(spec)
        notes += inheritance.notes(submission, gpus)
        unmet += inheritance.too_few_gpus(spec, visible, gpus)
        for shortfall in admission.exceeded_limits(context.state, job):
            unmet.append(f"the job {wording.refusal_words(shortfall)}.")
        return _Prepared(
            submission=submission.model_copy(update={"spec": spec}),
            job=job,
            inputs_of=inputs_of,
            params=params,
            problems=[one_line(problem) for problem in [*submission.problems, *unmet]],
            notes=[one_line(note) for note in notes],
        )

    def _as_a_copy(self, copy: Submission, job: Job) -> tuple[Submission, int | None]:
        """Return the copy with what it inherits from `job`, and the job's id if it takes its inputs too."""
        captured = self._context.store.submissions.captured(job.id)
        if not copy.process:
            process = self._context.store.submissions.process_attributes(job.id)
            copy = copy.model_copy(update={"process": process})
        original = copies.Original(
            id=str(job.id),
            task_count=job.spec.task_count,
            environment=captured.environment,
            umask=captured.umask,
            has_inputs=captured.has_inputs,
            params=self._context.store.submissions.task_params(job.id),
        )
        return copies.inherit(copy, original), job.id if copies.takes_inputs(copy, original) else None

    def _copied_params(self, copy: Submission, original: int) -> TaskParams:
        """Return the parameters of a copy that takes the original's inputs, which may be items."""
        submissions = self._context.store.submissions
        has_items = isinstance(submissions.task_input(original, 0), str)
        return submissions.task_params(original) if has_items else copy.task_params

    def _following(self, submission: Submission, ref: str) -> Submission:
        """Return the submission with a task for each task of the job that `ref` names."""
        earlier, tasks = self._context.target(ref)
        if tasks is not None:
            raise BadInput(f"--after-each follows a whole job; write {earlier.id}, not {one_line(ref)}")
        obstacle = None
        if earlier.spec.dag or earlier.belongs_to_dag:
            obstacle = "is a DAG or a part of one"
        elif earlier.spec.gang:
            obstacle = "is a gang, whose tasks succeed only together"
        if obstacle:
            raise BadInput(f"--after-each: job {earlier.id} {obstacle}; use --after {earlier.id}")
        if submission.task_variables:
            raise BadInput("--after-each gives each task its inputs, so leave out taskEnvironments")
        params = self._context.store.submissions.task_params(earlier.id)
        return follow_each(submission, str(earlier.id), earlier.spec.task_count, params)

    def _runs_of_dag(self, file: str) -> list[str]:
        """Return a problem for each unfinished run of the DAG, as two would share their output files."""
        return [
            f"{file} is under way as job {job.id}; wait for that, or cancel it"
            for job in self._context.state.jobs.values()
            if job.spec.dag and job.spec.dag.file == file
        ]

    def _resolved(self, dependency: Dependency) -> Dependency:
        """Return the dependency with an id in place of a name."""
        job, tasks = self._context.target(dependency.job)
        if tasks is not None:
            raise BadInput(
                f"a job can only come after a whole job; write {job.id}, not {one_line(dependency.job)}"
            )
        return Dependency(job=str(job.id), when=dependency.when)


async def _in_time(work: Callable[[], T], subjects: list[str]) -> T:
    """Return what work on users' files returns. If it hangs, blame the last of the `subjects` by then."""
    try:
        return await asyncio.wait_for(in_own_thread(work), _ANSWER_TIMEOUT)
    except TimeoutError:
        fault = f"{subjects[-1]} has not answered in {_ANSWER_TIMEOUT:g}s, so nothing was submitted"
        raise BatchError(one_line(f"{fault}. Is it on a mount that hangs?")) from None


def _unfit_combinations(spec: JobSpec) -> list[str]:
    """Return a problem for each option that this kind of job cannot honour."""
    options: dict[str, object] = {"--after-each": spec.after_each, "--creates": spec.creates}
    if spec.dag or spec.submit_file:
        kind = "a DAG" if spec.dag else "a submit file"
        options |= {"--param": spec.params, "--folder": spec.task_folder, "--fail-on": spec.fail_on}
    elif spec.gang:
        kind = "a gang, whose tasks all start together"
    else:
        return []
    return [f"{option}: it does not work for {kind}; leave it out" for option in options if options[option]]


def _notes_on_guards(spec: JobSpec) -> list[str]:
    """Return a note for each guard that has nothing to act on."""
    notes = []
    if spec.enforce_memory and not spec.needs.get(MEMORY):
        notes.append("--enforce-memory does nothing without --memory.")
    if spec.grow and not (spec.needs.get(MEMORY) or spec.timeout):
        notes.append("--grow does nothing without --memory or --timeout.")
    elif spec.grow and not spec.retries:
        notes.append("With no --retries, --grow takes effect only when you `retry` a task.")
    return notes
