"""Our jobs, tasks and events as Google's, in the wording that its users' scripts match."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator

from batch_backend.engines.local.context import Context
from batch_backend.formats.google.wire import Json, duration, timestamp
from batch_backend.model.states import TIME_LIMIT_EXIT, EventType, Outcome, State
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import Phase
from batch_backend.store.google_jobs import GoogleJobRecord
from batch_backend.store.history import PastAttempt, PastEvent

_JOB_STATES = {"HELD": "QUEUED", "SKIPPED": "FAILED", "CANCELLING": "CANCELLATION_IN_PROGRESS"}
_TASK_STATES = {
    "HELD": "PENDING",
    "CANCELLING": "RUNNING",
    "CANCELLED": "UNEXECUTED",
    "SKIPPED": "UNEXECUTED",
}
_LOST_EXIT, _NO_BETTER_EXIT = 50002, 50000
_CAUSES = {
    TIME_LIMIT_EXIT: "task runs over the maximum runtime",
    _LOST_EXIT: "Batch no longer receives VM updates",
}
_TRANSITION = re.compile(r"Job state is set from (\w+) to (\w+)\.")
_SHORTFALL = re.compile(r"([\w.-]+): limit ([\d.]+), usage ([\d.]+), wanted ([\d.]+);")
_MOST_PARALLEL = 5000


def job_state(served: GoogleJobRecord) -> str:
    return "DELETION_IN_PROGRESS" if served.deleting else _JOB_STATES.get(served.state, served.state)


def task_state(phase: Phase, has_run: bool) -> str:
    """Google has no cancelled task: one that was stopped has failed."""
    return "FAILED" if phase == Phase.CANCELLED and has_run else _TASK_STATES.get(phase.state, phase.state)


def completed(body: Json, name: str, task_count: int, width: int) -> Json:
    """The job as it was sent, with what Google adds to it."""
    _, project, _, location, _, job_id = name.split("/")
    added = {"name": f"{name}/taskGroups/group0", "taskCount": str(task_count)}
    body["taskGroups"] = [{"parallelism": str(min(width, _MOST_PARALLEL))} | body["taskGroups"][0] | added]
    allocation = body.setdefault("allocationPolicy", {})
    allocation.setdefault("labels", {})["batch-job-id"] = job_id
    allowed = allocation.setdefault("location", {}).setdefault("allowedLocations", [])
    allowed[:] = dict.fromkeys([f"regions/{location}", *allowed])
    allocation.setdefault("serviceAccount", {"email": f"{project}-compute@developer.gserviceaccount.com"})
    return body | {"name": name}


class Resources:
    def __init__(self, context: Context, served: GoogleJobRecord) -> None:
        self._context, self._served, self._history = context, served, context.store.history
        self.local: Job = context.job(str(served.job))
        self._place = f"zones/{served.name.split('/')[3]}-a/instances/{served.job}"

    def job(self) -> Json:
        served, progress = self._served, self.local.progress
        events = sorted(self._job_events(), key=lambda event: event["eventTime"])
        ran = (progress.ended or time.time()) - progress.started if progress.started else 0
        status: Json = {"state": job_state(served), "runDuration": duration(max(0, ran))}
        if events:
            status["statusEvents"] = events
        status["taskGroups"] = {"group0": {"counts": self._counts()}}
        created = timestamp(served.created)
        updated = max([created, *(event["eventTime"] for event in events[-1:])])
        body: Json = json.loads(self._context.store.google_jobs.body(served.job))
        return body | {"uid": served.uid, "status": status, "createTime": created, "updateTime": updated}

    def _counts(self) -> dict[str, str]:
        job, counts = self.local, Counter[str]()
        for phase, count in zip(Phase, job.phases.counts, strict=True):
            counts[task_state(phase, False)] += count
        if job.phases.counts[Phase.CANCELLED]:
            spans = job.phases.find({Phase.CANCELLED}, range(job.spec.task_count))
            stopped = sum(len(self._history.last_attempts(job.id, span)) for span in spans)
            counts.update(FAILED=stopped, UNEXECUTED=-stopped)
        return {state: str(count) for state, count in counts.items() if count}

    def _job_events(self) -> Iterator[Json]:
        """Ours are folded, so of an event that repeated, the first and the last are given."""
        for event in self._history.events(self.local.id):
            for when in dict.fromkeys((event.time, event.last_time)):
                for text in self._worded(event, when):
                    yield {"type": event.type, "description": text, "eventTime": timestamp(when)}

    def _worded(self, event: PastEvent, when: float) -> Iterator[str]:
        text = event.description
        if found := _TRANSITION.fullmatch(text):
            old, new = (_JOB_STATES.get(state, state) for state in found.groups())
            passed = ["SCHEDULED"] * (old == "QUEUED" and new in ("RUNNING", "SUCCEEDED"))
            for state in [*passed, new] if old != new else []:
                cause = self._failure() if state == "FAILED" else ""
                yield f"Job state is set from {old} to {state} for job {self._served.name}.{cause}"
                old = state
        elif event.type == EventType.SCHEDULING_INFO and (shortfalls := _SHORTFALL.findall(text)):
            quotas = " ".join("Quota: {}, limit: {}, usage: {}, wanted: {}.".format(*it) for it in shortfalls)
            again = time.strftime("%Y-%m-%d %H:%M:%S +0000 UTC", time.gmtime(when))
            yield (
                f"Quota checking process decided to delay scheduling for the job {self._served.uid} "
                f"due to inadequate quotas [{quotas}], next schedule time {again}."
            )
        elif text.startswith("Stock-out"):
            yield f"Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - {text}"
        elif event.type != EventType.STATUS_CHANGED:
            yield text

    def _failure(self) -> str:
        if self.local.progress.skipped_by:
            return "Job failed because a dependency can never be met."
        index = self.local.phases.first(Phase.FAILED)
        if index is None or not (events := self.task(index)["status"].get("statusEvents")):
            return ""
        return (
            f"Job failed due to task failure. Specifically, task with index {index} failed "
            f'due to the following task event: "{events[-1]["description"]}"'
        )

    def task(self, index: int) -> Json:
        job = self.local
        past = self._history.attempts(job.id, index) if index < job.progress.recorded_below else []
        state, events = task_state(job.phases[index], bool(past)), []
        for attempt in past:
            events += self._start(attempt.began or attempt.ended)
            events.append(self._end(attempt, attempt is past[-1] and job.phases[index].state.finished))
        if job.phases[index].state == State.RUNNING and (live := self._context.live_attempt(job, index)):
            events += self._start(live.began or live.granted)
        status = {"state": state} | ({"statusEvents": events} if events else {})
        return {"name": f"{self._served.name}/taskGroups/group0/tasks/{index}", "status": status}

    def _event(self, when: float, old: str, new: str, ending: str = "") -> Json:
        text = f"Task state is updated from {old} to {new} on {self._place}{ending}"
        return {"type": "STATUS_CHANGED", "description": text, "eventTime": timestamp(when), "taskState": new}

    def _start(self, when: float) -> list[Json]:
        return [self._event(when, "PENDING", "ASSIGNED"), self._event(when, "ASSIGNED", "RUNNING")]

    def _end(self, attempt: PastAttempt, final: bool) -> Json:
        result = attempt.result
        if result.outcome == Outcome.SUCCEEDED:
            return self._event(attempt.ended, "RUNNING", "SUCCEEDED")
        code = _LOST_EXIT if result.outcome == Outcome.LOST else result.exit_code or _NO_BETTER_EXIT
        ending = (f" due to {_CAUSES[code]}" if code in _CAUSES else "") + f" with exit code {code}."
        event = self._event(attempt.ended, "RUNNING", "FAILED" if final else "PENDING", ending)
        if not final:
            event["description"] = f"Attempt {attempt.number} failed on {self._place}{ending}"
        return event | {"taskExecution": {"exitCode": code}}
