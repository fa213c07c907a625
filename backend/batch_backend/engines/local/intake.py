"""Taking in a new job, or saying what would become of it."""

import os
import shutil
from collections.abc import Callable
from typing import NamedTuple

from batch_backend.engines.local import wording
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.htcondor import specs
from batch_backend.engines.local.htcondor.resubmission import read_again
from batch_backend.engines.local.launch import volumes
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.model import views
from batch_backend.model.errors import BadInput
from batch_backend.model.spec import Dependency, JobSpec, Submission
from batch_backend.model.states import EventType, Reason, Verdict
from batch_backend.model.text import one_line
from batch_backend.model.units import format_number, plural
from batch_backend.scheduler import admission, messages
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import Decisions
from batch_backend.store.history import NewEvent


class _Prepared(NamedTuple):
    submission: Submission
    job: Job
    inputs_of: int | None
    problems: list[str]
    notes: list[str]


class Intake:
    def __init__(self, shell: Dispatcher) -> None:
        self._dispatcher, self._context = shell, shell.context

    def submit(self, submission: Submission, record: Callable[[int], None] | None = None) -> views.Submitted:
        """`record` is given the new id, and writes in the same transaction."""
        context, store = self._context, self._context.store
        if earlier := store.submissions.job_of_request(submission.request_id):
            return views.Submitted(id=str(earlier), name=submission.spec.name, notes=[])
        submission, job, inputs_of, problems, notes = self._prepare(submission)
        if problems:
            raise BadInput("\n".join(problems))
        try:
            volumes.make_folders(job.spec)
        except OSError as error:
            raise BadInput(one_line(f"cannot make {error.filename} for a volume: {error.strerror}")) from None
        shutil.rmtree(context.home.logs(job.id), ignore_errors=True)  # left by a database that was removed
        nodes = specs.node_specs(job.spec, submission.nodes or [], job.id + 1)

        def also(_: Decisions) -> None:
            store.submissions.add(job.id, submission, inputs_of)
            store.state.set_meta("last_job", job.id + len(nodes))
            if dag := job.spec.dag:
                store.dag_jobs.add(job.id, job.id + 1, nodes, submission.environment | dag.variables)
                self._dispatcher.paperwork.open_dag(job.id, dag)
            if record:
                record(job.id)
            text = f"Job was submitted with {plural(job.spec.task_count, 'node' if nodes else 'task')}."
            store.history.add_events(
                [NewEvent(job.id, EventType.STATUS_CHANGED, text, "new", context.state.now)]
            )

        self._dispatcher.decide([messages.JobSubmitted(job.id, job.spec, submission.hold, nodes)], also)
        return views.Submitted(id=str(job.id), name=job.spec.name, notes=notes)

    def dry_run(self, submission: Submission) -> views.DryRun:
        self._dispatcher.tick()
        submission, job, _, problems, notes = self._prepare(submission)
        wait = admission.forecast(self._context.state, job)
        why = LocalExplainer(self._context).word(job, wait)
        if wait.reason == Reason.HELD:
            why.text = "It would be held until it is released."
        doomed = wait.reason == Reason.SKIPPED or (wait.shortage and job.spec.on_stockout == "fail")
        if doomed and not problems:
            problems = [why.text]
        waits = wait.reason != Reason.STARTING
        return views.DryRun(
            verdict=Verdict.CANNOT_RUN if problems else Verdict.WOULD_WAIT if waits else Verdict.STARTS_NOW,
            task_count=job.spec.task_count,
            needs=quotas.needs(self._context, job),
            problems=problems,
            notes=notes,
            why=why if waits and not problems else None,
        )

    def _prepare(self, submission: Submission) -> _Prepared:
        context, spec = self._context, submission.spec
        if not os.path.isdir(spec.folder):
            raise BadInput(
                f"the folder {one_line(spec.folder)} does not exist; create it, or submit from another"
            )
        submission, inputs_of = self._as_a_copy(submission) if submission.copy_of else (submission, None)
        spec, unmet = volumes.resolve(submission, context.settings)
        spec = spec.model_copy(update={"after": list(map(self._resolved, spec.after)), "node": None})
        if spec.dag:
            spec.dag = spec.dag.model_copy(update={"fit": submission.fit, "depth": 0})
            unmet += self._rivals(spec.dag.file)
        elif (description := spec.submit_file) and not submission.problems:
            queued = sum(queue.tasks for queue in description.queues)
            if queued != spec.task_count:
                unmet.append(f"its submit file, as far as it has been read, queues {plural(queued, 'task')}")
        if native := spec.native:
            cluster = "slurm" if native.kind == "slurm" else "htcondor"
            unmet.append(f"{native.summary}: only a cluster reads this file; add --on {cluster}")
        unmet += [f"site option {name}: it is for a cluster; leave it out here" for name in spec.site]
        notes = list(submission.notes)
        if submission.fit:
            spec, changes = admission.fit(context.state, spec)
            shrunk = [f"{it.what} from {format_number(it.old)} to {format_number(it.new)}" for it in changes]
            notes.append(
                f"--fit shrank {', '.join(shrunk)}." if shrunk else "--fit changed nothing: the job fits."
            )
        if program := _missing_program(spec, submission.environment):
            notes.append(
                f"{program} is not there now; unless it is by the start, the task fails with exit 127."
            )
        job = context.state.draft(context.store.state.get_meta("last_job", 0) + 1, spec, submission.hold)
        too_much = [f"the job {wording.refusal_words(it)}." for it in admission.refusal(context.state, job)]
        problems = [one_line(problem) for problem in [*submission.problems, *unmet, *too_much]]
        submission = submission.model_copy(update={"spec": spec})
        return _Prepared(submission, job, inputs_of, problems, list(map(one_line, notes)))

    def _as_a_copy(self, submission: Submission) -> tuple[Submission, int | None]:
        original = self._context.job(submission.copy_of or "")
        captured = self._context.store.submissions.captured(original.id)
        count = original.spec.task_count
        if submission.spec.dag:
            submission = read_again(submission, captured.environment)
        if captured.has_inputs and submission.spec.task_count != count:
            raise BadInput(
                f"job {original.id} has an input for each of its {count} tasks, so a copy needs as many"
            )
        inherited = {"environment": captured.environment | submission.environment, "umask": captured.umask}
        return submission.model_copy(update=inherited), original.id

    def _rivals(self, file: str) -> list[str]:
        """Two runs of one DAG would write over each other's rescue file and event log."""
        rivals = (
            job for job in self._context.state.jobs.values() if job.spec.dag and job.spec.dag.file == file
        )
        return [f"{file} is under way as job {job.id}; wait for that, or cancel it" for job in rivals]

    def _resolved(self, dependency: Dependency) -> Dependency:
        job, tasks = self._context.target(dependency.job)
        if tasks is not None:
            raise BadInput(
                f"a job can only come after a whole job; write {job.id}, not {one_line(dependency.job)}"
            )
        return Dependency(job=str(job.id), when=dependency.when)


def _missing_program(spec: JobSpec, environment: dict[str, str]) -> str | None:
    first = spec.runnables[0]
    if not first.command or "{}" in (program := first.command[0]):
        return None
    if "/" in program:
        return None if os.path.exists(os.path.join(spec.folder, program)) else program
    search = (environment | spec.variables | first.variables).get("PATH", os.defpath)
    folders = [os.path.join(spec.folder, folder) for folder in search.split(":")]
    return None if shutil.which(program, path=":".join(folders)) else program
