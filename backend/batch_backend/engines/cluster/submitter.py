"""This module sends a job to the cluster exactly once, and says beforehand what would happen."""

import asyncio
import os
import re
import shlex
import time
from collections.abc import Iterator
from functools import partial

from batch_backend.engines.cluster import packs, script, stages, support
from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, SubmitCommand
from batch_backend.engines.cluster.capacity import why_no_room
from batch_backend.engines.cluster.explain import unfinished_parents, waits_for
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import script_folder, with_tasks
from batch_backend.engines.cluster.memos import JobMemo, job_memo
from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.cluster.tasks import HELD_BY_REQUEST, unseen_tasks
from batch_backend.engines.cluster.tools import CommandRefused
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.model import views
from batch_backend.model.errors import BadInput, Unreachable
from batch_backend.model.quotas import CPUS
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Reason, State, Verdict, satisfies
from batch_backend.model.text import inert


def dependency_problems(spec: JobSpec, mirror: Mirror) -> Iterator[str]:
    """Yield a message for each dependency that can never be met.

    This is never left to the cluster, which takes a job that it has forgotten for one that succeeded.
    """
    for dependency in spec.after:
        job = mirror.by_id(dependency.job)
        if not job:
            continue
        bad_ends = [state.lower() for state in job.counts if state.finished and state != State.SUCCEEDED]
        if job.state.finished and not satisfies(job.state, dependency.when):
            yield f"after: job {job.id} has ended {job.state.lower()}, so this would never start"
        elif bad_ends and dependency.when == "success":
            yield f"after: job {job.id} has {bad_ends[0]} tasks, so this would never start; retry them"
        elif job.parent:
            yield f"after: job {job.id} is a node of the DAG {job.parent}; name that"


def new_job(request_id: str, spec: JobSpec, job_id: str, *, created: float, hold: bool) -> RemoteJob:
    """Return a placeholder for a job just submitted.

    For a native file, the task count is unknown until the next poll.
    """
    job = RemoteJob(
        key=request_id,
        id=job_id,
        request_id=request_id,
        spec=spec,
        state=State.QUEUED,
        create_time=to_datetime(created),
        memo=dict(JobMemo(revision=1, pool="", watch=False, may_revive=not spec.native)),
    )
    if spec.native:
        job.stated_counts = {State.PENDING: 1}
        return job
    tasks = unseen_tasks(job_id, range(spec.task_count))
    if hold:
        tasks.state = State.HELD
        tasks.why = HELD_BY_REQUEST
    return with_tasks(job, [tasks])


def _cannot_take_room(job: RemoteJob) -> bool:
    """Return whether the job has tasks that go on waiting however many machines are free."""
    if job.state.finished:
        return False
    reasons = {tasks.why.reason for tasks in job.tasks if tasks.why and tasks.state == State.PENDING}
    return bool(reasons & {Reason.NEVER_FITS, Reason.PARALLELISM}) or "limited_by" in job_memo(job).get(
        "facts", {}
    )


class ClusterSubmitter:
    """A `ClusterSubmitter` checks and submits jobs for one cluster."""

    def __init__(self, adapter: ClusterAdapter) -> None:
        self._adapter = adapter

    def plan(self, submission: Submission, mirror: Mirror) -> ClusterSubmission:
        """Return the plan for the first submission of the whole job."""
        adapter = self._adapter
        spec = submission.spec
        # What the cluster passes on to the job is the submitter's environment, and never the daemon's.
        passed_on = (
            script.without_params(submission) if spec.native else script.exported_variables(submission)
        )
        environment = {"PATH": os.environ.get("PATH", os.defpath)} | adapter.tools.cleaned(passed_on)
        # But the job must go to the cluster that we watch.
        for name, value in adapter.tools.environment.items():
            if re.fullmatch(adapter.connection_variables, name):
                environment[name] = value
        return ClusterSubmission(
            submission=submission,
            folder=JobFolder(adapter.root, submission.request_id),
            tasks=[range(spec.task_count)],
            parents=unfinished_parents(spec, mirror.by_id),
            environment=environment | adapter.options.environment,
            original=mirror.by_id(submission.copy_of or ""),
            earlier=mirror.by_id(spec.after_each or ""),
        )

    def _earlier_folder(self, plan: ClusterSubmission) -> JobFolder | None:
        earlier = plan.earlier
        return script_folder(self._adapter.root, earlier.request_id, earlier.spec) if earlier else None

    def _place(self, plan: ClusterSubmission) -> script.ScriptPlace:
        earlier = self._earlier_folder(plan)
        return script.ScriptPlace(
            self._adapter.dialect,
            here=str(plan.folder.path),
            earlier=str(earlier.path) if earlier else "",
            interval=self._adapter.options.interval,
        )

    def _problems(self, plan: ClusterSubmission, mirror: Mirror) -> Iterator[str]:
        adapter = self._adapter
        spec = plan.spec
        yield from dependency_problems(spec, mirror)
        if plan.earlier and not self._earlier_folder(plan):
            yield (
                f"afterEach: job {plan.earlier.id} runs a file of {adapter.title}'s own, so nothing records "
                "how each of its tasks ended; use --after"
            )
        yield from adapter.problems(plan)
        if native := spec.native:
            if not (native.text or native.path):
                yield f"{adapter.title} does not tell from which file it was submitted; give that to `submit`"
            elif not (native.text or os.path.isfile(os.path.join(spec.folder, native.path))):
                yield f"{native.path}: there is no such file to submit again"
            if plan.original and plan.original.spec.task_count != spec.task_count:
                yield f"taskCount: {support.SET_IN_THE_FILE}"
        for name in (adapter.config_variable, *adapter.other_addresses):
            stated = plan.submission.environment.get(name)
            differs = stated and stated != adapter.tools.environment.get(name)
            if differs and name not in adapter.options.environment:
                yield (
                    f"your {name} is not the one that the daemon started with; "
                    "run `batch-tui daemon stop` first"
                )

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        adapter = self._adapter
        spec = submission.spec
        plan = self.plan(submission, mirror)
        unsupported = await asyncio.to_thread(list, support.problems(submission, adapter.title))
        forecast = views.DryRun(
            verdict=Verdict.STARTS_NOW,
            task_count=spec.task_count,
            needs={} if spec.native else spec.needs | {CPUS: support.cpus(spec)},
            problems=list(dict.fromkeys([*unsupported, *self._problems(plan, mirror)])),
            notes=[*submission.notes, *support.notes(spec)],
        )
        if forecast.problems:
            return forecast
        forecast.script = inert(self._preview(plan))
        no_room = why_no_room(forecast.needs, adapter.partitions(spec), adapter.machines, mirror.quotas)
        never_fits = no_room.text if no_room and no_room.reason == Reason.NEVER_FITS else None
        if never_fits and adapter.fixed_size:
            forecast.problems.append(never_fits)
            return forecast
        try:
            await adapter.forecast(plan, forecast)
        except CommandRefused as error:
            forecast.problems.append(adapter.refusal(error.complaint))
        if forecast.why and forecast.why.expected_start and any(map(_cannot_take_room, mirror.jobs.values())):
            # The cluster's estimate takes it that those will run first, so only the gauges can tell.
            needs = forecast.needs or {CPUS: 1}
            forecast.why = why_no_room(needs, adapter.partitions(spec), adapter.machines, mirror.quotas)
        if never_fits:
            forecast.notes.append(never_fits)
        if plan.earlier and not plan.earlier.state.finished and stages.is_packed(spec, plan.earlier):
            forecast.notes.append(
                f"{adapter.title} cannot pair packed tasks, so these may wait until all of job "
                f"{plan.earlier.id} has ended. Each still runs only if its own task has succeeded."
            )
        if submission.hold:
            forecast.why = make_why(Reason.HELD, "It would be held until you release it.", "held")
        else:
            forecast.why = waits_for(plan.parents, plan.earlier) or no_room or forecast.why
        if forecast.why:
            forecast.verdict = Verdict.WOULD_WAIT
        return forecast

    def _preview(self, plan: ClusterSubmission) -> str:
        """Return all that would be run and written, but for the submitter's variables and the inputs."""
        submit = self._adapter.submit_command(plan)
        files = dict(submit.files)
        if not plan.spec.native:
            files |= script.script_files(plan.submission, self._place(plan))
        text = f"cd {shlex.quote(submit.folder)}\n"
        text += "".join(f"{shlex.join(command)}\n" for command in (submit.before, submit.command) if command)
        return text + "".join(f"\n# {plan.folder.path / name}\n{content}" for name, content in files.items())

    def write_job_files(self, plan: ClusterSubmission) -> None:
        """Write a scripted job's files, or write them anew. This blocks."""
        files = script.job_files(plan.submission, self._place(plan))
        plan.folder.write(files | {"orders": plan.folder.read("orders")})

    async def submit(self, submission: Submission, mirror: Mirror) -> RemoteJob:
        """Submit the job and return its record. Raise `BadInput` if the cluster refuses it."""
        plan = self.plan(submission, mirror)
        if not plan.spec.native:
            await asyncio.to_thread(self.write_job_files, plan)
        try:
            job_id = await self.send(plan)
        except BadInput:
            await asyncio.to_thread(plan.folder.remove)
            raise
        # If an earlier daemon's submission came through only just now, a poll may have seen it first.
        if known := mirror.jobs.get(submission.request_id):
            return known
        return new_job(submission.request_id, plan.spec, job_id, created=time.time(), hold=submission.hold)

    async def send(self, plan: ClusterSubmission, submit: SubmitCommand | None = None) -> str:
        """Run the program that submits, unless the receipt shows that it has run. Return the submit id."""
        adapter = self._adapter
        submit = submit or adapter.submit_command(plan)
        run = partial(
            adapter.tools.output,
            folder=submit.folder,
            environment=plan.environment,
            umask=plan.submission.umask,
        )
        of_pack = packs.submission_files(plan.number, plan.tasks, plan.continues) if plan.spec.pack else {}
        await asyncio.to_thread(plan.folder.write, {**submit.files, **of_pack})
        async with plan.folder.locked_receipt(plan.receipt) as receipt:
            if submit_id := adapter.submit_id_in(plan.folder.read(plan.receipt)):
                return submit_id
            try:
                if submit.before:
                    await run(*submit.before)
                await run(*submit.command, stdout=receipt)
            except CommandRefused as error:
                raise BadInput(adapter.refusal(error.complaint)) from None
            except Unreachable as error:
                raise Unreachable(
                    f"{error}. If the job got through all the same, it will be listed"
                ) from None
        printed = plan.folder.read(plan.receipt)
        if submit_id := adapter.submit_id_in(printed):
            return submit_id
        raise Unreachable(f"{submit.command[0]} gave no id for the job; it printed {printed[-200:]!r}")
