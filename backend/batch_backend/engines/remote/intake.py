"""This module takes in a new job for a remote engine, or says what would become of it."""

import asyncio
import time

from batch_backend.engines.common import copies
from batch_backend.engines.common.inputs import NO_PARAMS
from batch_backend.engines.common.params import first_commands, follow_each
from batch_backend.engines.remote import wording
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.finder import Finder
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.notifier import Notifier
from batch_backend.engines.remote.poller import Poller
from batch_backend.model import views
from batch_backend.model.errors import BadInput
from batch_backend.model.slips import notes_on_shell_syntax, notes_on_slips
from batch_backend.model.spec import Dependency, Submission
from batch_backend.model.states import Reason, Verdict
from batch_backend.model.text import one_line


class RemoteIntake:
    """The `RemoteIntake` checks submissions, and sends those that can run to the driver, one at a time."""

    def __init__(
        self, driver: Driver, mirror: Mirror, poller: Poller, finder: Finder, notifier: Notifier
    ) -> None:
        self._driver = driver
        self._mirror = mirror
        self._poller = poller
        self._finder = finder
        self._notifier = notifier
        self._submitting = asyncio.Lock()

    async def dry_run(self, submission: Submission) -> views.DryRun:
        await self._poller.freshen()
        _, forecast = await self._prepared(submission)
        return forecast

    async def submit(self, submission: Submission) -> views.Submitted:
        # Shielded: a client that hangs up must not leave a job sent but unrecorded.
        return await asyncio.shield(self._submit(submission))

    async def _submit(self, submission: Submission) -> views.Submitted:
        mirror = self._mirror
        async with self._submitting:
            if mirror.was_sent(submission.request_id):
                await self._poller.refresh()
                if job := mirror.of_request(submission.request_id):
                    return views.Submitted(id=job.id, name=job.spec.name, notes=[])
            await self._poller.freshen()
            submission, forecast = await self._prepared(submission)
            if forecast.problems:
                raise BadInput("\n".join(forecast.problems))
            if submission.spec.notify:
                self._notifier.expect()
            async with mirror.sending(submission):
                job, notes = await self._poller.call(self._driver.submit(submission, mirror))
            await mirror.put(job)
            if job.spec.native:  # only the cluster knows what its file makes
                self._poller.expire()
        return views.Submitted(
            id=job.id, name=submission.spec.name, notes=[*forecast.notes, *map(one_line, notes)]
        )

    async def _as_a_copy(self, copy: Submission, original_ref: str) -> Submission:
        job = await self._finder.job(original_ref)
        sent = await self._mirror.submission(job)
        if not sent:  # it was not submitted from here
            return copy
        original = copies.Original(
            id=job.id,
            task_count=sent.spec.task_count,
            environment=sent.environment,
            umask=sent.umask,
            has_inputs=bool(sent.inputs),
            named_variables=sent.named_variables,
            params=sent.task_params,
        )
        copy = copies.inherit(copy, original)
        if copies.takes_inputs(copy, original):
            copy.items = sent.items
            copy.task_variables = sent.task_variables
        return copy

    async def _prepared(self, submission: Submission) -> tuple[Submission, views.DryRun]:
        """Return the submission as the driver is to get it, and what the driver expects of it."""
        if submission.copy_of:
            submission = await self._as_a_copy(submission, submission.copy_of)
        if submission.spec.after_each:
            earlier = await self._finder.job(submission.spec.after_each)
            sent = await self._mirror.submission(earlier)
            params = sent.task_params if sent else NO_PARAMS
            submission = follow_each(submission, earlier.id, earlier.spec.task_count, params)
        spec = submission.spec
        after = []
        for dependency in spec.after:
            parent = await self._finder.job(dependency.job)
            after.append(Dependency(job=parent.id, when=dependency.when))
        submission = submission.model_copy(update={"spec": spec.model_copy(update={"after": after})})
        submission = self._driver.adapted(submission)
        forecast = await self._poller.call(self._driver.dry_run(submission, self._mirror))
        forecast.problems = list(map(one_line, [*submission.problems, *forecast.problems]))
        slips = await asyncio.to_thread(notes_on_shell_syntax, submission.spec)
        slips += await asyncio.to_thread(notes_on_slips, submission.spec, submission.task_params)
        forecast.notes = list(map(one_line, [*forecast.notes, *slips]))
        forecast.commands = first_commands(submission.spec, submission.task_params)
        if forecast.problems:
            forecast.verdict = Verdict.CANNOT_RUN
            forecast.why = None
        elif forecast.why or wording.is_too_early(spec, time.time()):
            queued = views.Why(reason=Reason.QUEUED, text="It would wait its turn.", note="")
            forecast.verdict = Verdict.WOULD_WAIT
            forecast.why = wording.with_times(forecast.why or queued, spec)
        return submission, forecast
