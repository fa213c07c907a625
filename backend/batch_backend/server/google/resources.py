"""This module presents our jobs, tasks and events as Google's, in the wording that scripts look for."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator

from batch_backend.engines.local.context import Context
from batch_backend.formats.google.wire import Json, duration_text, timestamp
from batch_backend.model.states import TIME_LIMIT_EXIT, EventType, Outcome, State
from batch_backend.model.units import format_number
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.messages import QuotaShortfall
from batch_backend.scheduler.phases import Phase
from batch_backend.store.google_jobs import GoogleJobRecord
from batch_backend.store.history import PastAttempt, PastEvent

_JOB_STATES = {"HELD": "QUEUED", "SKIPPED": "FAILED", "CANCELLING": "CANCELLATION_IN_PROGRESS"}
"""Google's name for each of our job states that it lacks."""
_TASK_STATES = {
    "HELD": "PENDING",
    "CANCELLING": "RUNNING",
    "CANCELLED": "UNEXECUTED",
    "SKIPPED": "UNEXECUTED",
}
"""Google's name for each of our task states that it lacks."""
_LOST_EXIT = 50002
_OTHER_FAILURE_EXIT = 50000
_CAUSES = {
    TIME_LIMIT_EXIT: "task runs over the maximum runtime",
    _LOST_EXIT: "Batch no longer receives VM updates",
}
_TRANSITION_KEY = re.compile(r"\d+ ([A-Z_]+) ([A-Z_]+)")
"""The key of an event for a change of state has the job's round, the old state and the new one."""
_STOCKOUT_KEY = re.compile(r"\d+ stockout .+")
_MAX_PARALLELISM = 5000


def job_state(record: GoogleJobRecord) -> str:
    """Return Google's name for the job's state."""
    return "DELETION_IN_PROGRESS" if record.deleting else _JOB_STATES.get(record.state, record.state)


def task_state(phase: Phase, has_run: bool) -> str:
    """Return Google's name for a task's state. It has no cancelled task: one that was stopped has failed."""
    return "FAILED" if phase == Phase.CANCELLED and has_run else _TASK_STATES.get(phase.state, phase.state)


def _quota_figures(short: QuotaShortfall) -> str:
    limit, usage, wanted = map(format_number, (short.limit, short.usage, short.wanted))
    return f"Quota: {short.quota}, limit: {limit}, usage: {usage}, wanted: {wanted}."


def with_server_fields(body: Json, name: str, task_count: int, width: int) -> Json:
    """Return the job as it was sent, with the fields that Google adds to it."""
    _, project, _, location, _, job_id = name.split("/")
    added = {"name": f"{name}/taskGroups/group0", "taskCount": str(task_count)}
    body["taskGroups"] = [{"parallelism": str(min(width, _MAX_PARALLELISM))} | body["taskGroups"][0] | added]
    allocation = body.setdefault("allocationPolicy", {})
    allocation.setdefault("labels", {})["batch-job-id"] = job_id
    allowed = allocation.setdefault("location", {}).setdefault("allowedLocations", [])
    allowed[:] = dict.fromkeys([f"regions/{location}", *allowed])
    allocation.setdefault("serviceAccount", {"email": f"{project}-compute@developer.gserviceaccount.com"})
    return body | {"name": name}


class JobResource:
    """A `JobResource` presents one local job, and its tasks, as Google's JSON."""

    def __init__(self, context: Context, record: GoogleJobRecord) -> None:
        self._context = context
        self._record = record
        self._history = context.store.history
        self.local_job: Job = context.job(str(record.job))
        self._instance = f"zones/{record.name.split('/')[3]}-a/instances/{record.job}"

    def job(self) -> Json:
        """Return the job as it was sent, with its present status."""
        record = self._record
        progress = self.local_job.progress
        events = sorted(self._job_events(), key=lambda event: event["eventTime"])
        ran = (progress.ended or time.time()) - progress.started if progress.started else 0
        status: Json = {"state": job_state(record), "runDuration": duration_text(max(0, ran))}
        if events:
            status["statusEvents"] = events
        status["taskGroups"] = {"group0": {"counts": self._counts()}}
        created = timestamp(record.created)
        updated = max(created, events[-1]["eventTime"]) if events else created
        body: Json = json.loads(self._context.store.google_jobs.body(record.job))
        return body | {"uid": record.uid, "status": status, "createTime": created, "updateTime": updated}

    def _counts(self) -> dict[str, str]:
        job = self.local_job
        counts = Counter[str]()
        for phase, count in zip(Phase, job.phases.counts, strict=True):
            counts[task_state(phase, has_run=False)] += count
        if job.phases.counts[Phase.CANCELLED]:
            spans = job.phases.find({Phase.CANCELLED}, range(job.spec.task_count))
            stopped = sum(len(self._history.last_attempts(job.id, span)) for span in spans)
            counts.update(FAILED=stopped, UNEXECUTED=-stopped)
        return {state: str(count) for state, count in counts.items() if count}

    def _job_events(self) -> Iterator[Json]:
        """Yield the job's status events.

        We store an event that repeats only once, so its first and last times are given.
        """
        for event in self._history.events(self.local_job.id):
            for when in dict.fromkeys((event.time, event.last_time)):
                for text in self._descriptions(event, when):
                    yield {"type": event.type, "description": text, "eventTime": timestamp(when)}

    def _descriptions(self, event: PastEvent, when: float) -> Iterator[str]:
        """Yield what Google would have said for one of our events, which may be several things or nothing."""
        text = event.description
        if event.type == EventType.STATUS_CHANGED and (found := _TRANSITION_KEY.fullmatch(event.key)):
            old, new = (_JOB_STATES.get(state, state) for state in found.groups())
            states = [new] if old != new else []
            if old == "QUEUED" and new in ("RUNNING", "SUCCEEDED"):  # at Google, no job skips SCHEDULED
                states.insert(0, "SCHEDULED")
            for state in states:
                cause = self._failure_cause() if state == "FAILED" else ""
                yield f"Job state is set from {old} to {state} for job {self._record.name}.{cause}"
                old = state
        elif event.shortfalls:
            quotas = " ".join(map(_quota_figures, event.shortfalls))
            again = time.strftime("%Y-%m-%d %H:%M:%S +0000 UTC", time.gmtime(when))
            yield (
                f"Quota checking process decided to delay scheduling for the job {self._record.uid} "
                f"due to inadequate quotas [{quotas}], next schedule time {again}."
            )
        elif _STOCKOUT_KEY.fullmatch(event.key):
            yield f"Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - {text}"
        elif event.type != EventType.STATUS_CHANGED:
            yield text

    def _failure_cause(self) -> str:
        if self.local_job.progress.skipped_by:
            return "Job failed because a dependency can never be met."
        index = self.local_job.phases.first(Phase.FAILED)
        if index is None or not (events := self.task(index)["status"].get("statusEvents")):
            return ""
        return (
            f"Job failed due to task failure. Specifically, task with index {index} failed "
            f'due to the following task event: "{events[-1]["description"]}"'
        )

    def task(self, index: int) -> Json:
        """Return a task, with status events made from its attempts."""
        job = self.local_job
        past = self._history.attempts(job.id, index) if index < job.progress.recorded_below else []
        state = task_state(job.phases[index], has_run=bool(past))
        events = []
        for attempt in past:
            events += self._start_events(attempt.began or attempt.ended)
            is_final = attempt is past[-1] and job.phases[index].state.finished
            events.append(self._end_event(attempt, is_final))
        if job.phases[index].state == State.RUNNING and (live := self._context.live_attempt(job, index)):
            events += self._start_events(live.began or live.granted)
        status: Json = {"state": state}
        if events:
            status["statusEvents"] = events
        return {"name": f"{self._record.name}/taskGroups/group0/tasks/{index}", "status": status}

    def _task_event(self, when: float, old: str, new: str, ending: str = "") -> Json:
        text = f"Task state is updated from {old} to {new} on {self._instance}{ending}"
        return {"type": "STATUS_CHANGED", "description": text, "eventTime": timestamp(when), "taskState": new}

    def _start_events(self, when: float) -> list[Json]:
        return [self._task_event(when, "PENDING", "ASSIGNED"), self._task_event(when, "ASSIGNED", "RUNNING")]

    def _end_event(self, attempt: PastAttempt, is_final: bool) -> Json:
        result = attempt.result
        if result.outcome == Outcome.SUCCEEDED:
            return self._task_event(attempt.ended, "RUNNING", "SUCCEEDED")
        code = _LOST_EXIT if result.outcome == Outcome.LOST else result.exit_code or _OTHER_FAILURE_EXIT
        ending = (f" due to {_CAUSES[code]}" if code in _CAUSES else "") + f" with exit code {code}."
        event = self._task_event(attempt.ended, "RUNNING", "FAILED" if is_final else "PENDING", ending)
        if not is_final:
            event["description"] = f"Attempt {attempt.number} failed on {self._instance}{ending}"
        return event | {"taskExecution": {"exitCode": code}}
