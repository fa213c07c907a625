"""Sending a job to the cluster exactly once, and saying beforehand what would happen."""

import asyncio
import os
import shlex
import time
from collections.abc import Iterator

from batch_backend.engines.cluster import script, support
from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, Parents
from batch_backend.engines.cluster.capacity import room_words
from batch_backend.engines.cluster.explain import waits_for
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import is_scripted, with_tasks
from batch_backend.engines.cluster.rows import make_why, moment
from batch_backend.engines.cluster.tasks import BY_HAND, unseen_tasks
from batch_backend.engines.cluster.tools import CommandRefused
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.formats.google.reader import KEPT_NOTE
from batch_backend.model import views
from batch_backend.model.errors import BadInput, Unreachable
from batch_backend.model.quotas import CPUS
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import Reason, State, Verdict, satisfies
from batch_backend.model.text import inert


def parents_of(spec: JobSpec, mirror: Mirror) -> Parents:
    parents = ((it.when, mirror.by_id(it.job)) for it in spec.after)
    return [(when, job) for when, job in parents if job and not job.state.finished]


def unmeetable(spec: JobSpec, mirror: Mirror) -> Iterator[str]:
    """A cluster takes a job that it has forgotten for one that succeeded, so this is never left to it."""
    for dependency in spec.after:
        if job := mirror.by_id(dependency.job):
            spoilt = [it for it in job.counts if it.finished and it != State.SUCCEEDED]
            if job.state.finished and not satisfies(job.state, dependency.when):
                yield f"after: job {job.id} has ended {job.state.lower()}, so this would never start"
            elif spoilt and dependency.when == "success":
                yield (
                    f"after: job {job.id} has {spoilt[0].lower()} tasks, so this would never start; retry "
                    "them"
                )
            elif job.parent:
                yield f"after: job {job.id} is a node of the DAG {job.parent}; name that"


def new_job(request_id: str, spec: JobSpec, job_id: str, created: float, hold: bool) -> RemoteJob:
    """Until the cluster is next asked. Only that knows how many tasks a file of its own makes."""
    when = moment(created)
    assert when
    job = RemoteJob(
        key=request_id, id=job_id, request_id=request_id, spec=spec, state=State.QUEUED, create_time=when
    )
    job.memo = {"revision": 1, "pool": "", "watch": False}
    if not is_scripted(spec):
        return job.model_copy(update={"stated_counts": {State.PENDING: 1}})
    tasks = unseen_tasks(job_id, range(spec.task_count), State.HELD if hold else State.PENDING)
    tasks.why = BY_HAND if hold else None
    return with_tasks(job, [tasks])


class ClusterSubmitter:
    def __init__(self, site: ClusterAdapter) -> None:
        self._site = site

    def wave(self, submission: Submission, mirror: Mirror) -> ClusterSubmission:
        site, spec = self._site, submission.spec
        # What the cluster passes on to the job is the submitter's, and never the daemon's.
        theirs = submission.environment if spec.native else script.exported_variables(submission)
        environment = {"PATH": os.environ.get("PATH", os.defpath)} | site.tools.cleaned(theirs)
        if site.configuration in site.tools.environment:
            environment[site.configuration] = site.tools.environment[site.configuration]
        return ClusterSubmission(
            submission,
            JobFolder(site.root, submission.request_id),
            [range(spec.task_count)],
            parents_of(spec, mirror),
            environment | site.options.environment,
            original=mirror.by_id(submission.copy_of or ""),
        )

    def _problems(self, wave: ClusterSubmission, mirror: Mirror) -> Iterator[str]:
        site, submission = self._site, wave.submission
        spec, name = submission.spec, site.configuration
        yield from support.problems(submission, site.title)
        yield from unmeetable(spec, mirror)
        yield from site.problems(wave)
        if native := spec.native:
            if not (native.text or os.path.isfile(os.path.join(spec.folder, native.path))):
                yield f"{native.path or native.summary}: there is no such file to submit again"
            if wave.original and wave.original.spec.task_count != spec.task_count:
                yield "taskCount: the file goes on untouched; say it there"
        ours, stated = site.tools.environment.get(name), submission.environment.get(name)
        if stated and stated != ours and name not in site.options.environment:
            yield (
                f"your {name} is not the one that the daemon started with; run `batch-tui daemon stop` first"
            )

    async def dry_run(self, submission: Submission, mirror: Mirror) -> views.DryRun:
        site, spec, wave = self._site, submission.spec, self.wave(submission, mirror)
        scripted = is_scripted(spec)
        forecast = views.DryRun(
            verdict=Verdict.STARTS_NOW,
            task_count=spec.task_count,
            needs=spec.needs | {CPUS: support.cpus(spec)} if scripted else {},
            problems=list(dict.fromkeys(self._problems(wave, mirror))),
            notes=[
                *(it.replace(KEPT_NOTE, "Of no effect here") for it in submission.notes),
                *support.notes(submission),
            ],
        )
        if forecast.problems:
            return forecast
        forecast.script = inert(self._script(wave))
        room = room_words(forecast.needs, site.pool(spec), site.machines, mirror.quotas) if scripted else None
        if room and room.reason == Reason.NEVER_FITS and site.fixed_size:
            forecast.problems.append(room.text)
            return forecast
        try:
            await site.forecast(wave, forecast)
        except CommandRefused as error:
            forecast.problems.append(site.refusal(error.said))
        held = (
            make_why(Reason.HELD, "It would be held until `batch-tui release`.", "held")
            if submission.hold
            else None
        )
        forecast.why = held or waits_for(wave.parents) or room or forecast.why
        forecast.notes += [room.text] if room and room.reason == Reason.NEVER_FITS else []
        forecast.verdict = Verdict.WOULD_WAIT if forecast.why else Verdict.STARTS_NOW
        return forecast

    def _script(self, wave: ClusterSubmission) -> str:
        """All that would be run and written, but for the submitter's variables and the tasks' inputs."""
        launch, files = self._site.launch(wave), {}
        if is_scripted(wave.submission.spec):
            files["job.sh"] = script.job_script(wave.submission, str(wave.folder.path), self._site.dialect)
            files |= script.scripts_of(wave.submission.spec)
        commands = "".join(f"{shlex.join(it)}\n" for it in (launch.before, launch.command) if it)
        texts = (f"\n# {wave.folder.path / name}\n{text}" for name, text in {**launch.files, **files}.items())
        return f"cd {shlex.quote(launch.folder)}\n{commands}{''.join(texts)}"

    async def submit(self, submission: Submission, mirror: Mirror) -> RemoteJob:
        wave, spec = self.wave(submission, mirror), submission.spec

        def write() -> None:
            if is_scripted(spec):
                files = script.job_files(submission, str(wave.folder.path), self._site.dialect)
                wave.folder.write(files | {"orders": wave.folder.read("orders")})

        await asyncio.to_thread(write)
        try:
            job_id = await self.send(wave)
        except BadInput:
            await asyncio.to_thread(wave.folder.remove)
            raise
        # If an earlier daemon's submission came through only just now, a survey may have seen it first.
        known = mirror.jobs.get(submission.request_id)
        return known or new_job(submission.request_id, spec, job_id, time.time(), submission.hold)

    async def send(self, wave: ClusterSubmission) -> str:
        site, launch = self._site, self._site.launch(wave)
        await asyncio.to_thread(wave.folder.write, launch.files)
        async with wave.folder.receipt(wave.receipt) as receipt:
            if job_id := site.id_in(wave.folder.read(wave.receipt)):
                return job_id
            try:
                for command, stdout in ((launch.before, None), (launch.command, receipt)):
                    if command:
                        await site.tools.output(
                            *command,
                            folder=launch.folder,
                            environment=wave.environment,
                            stdout=stdout,
                            umask=wave.submission.umask,
                        )
            except CommandRefused as error:
                raise BadInput(site.refusal(error.said)) from None
            except Unreachable as error:
                raise Unreachable(
                    f"{error}. If the job got through all the same, it will be listed"
                ) from None
        if job_id := site.id_in(said := wave.folder.read(wave.receipt)):
            return job_id
        raise Unreachable(f"{launch.command[0]} gave no id for the job; it printed {said[-200:]!r}")
