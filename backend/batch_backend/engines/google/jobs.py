"""Google's jobs and tasks, as records for the mirror."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from batch_backend.engines.google import events, machines
from batch_backend.engines.remote.records import RemoteJob, TaskRange, joined
from batch_backend.formats.document import Document
from batch_backend.formats.google import schema
from batch_backend.formats.google.reader import submission_of
from batch_backend.formats.google.wire import JOB_STATES, TASK_STATES, Json, name_of
from batch_backend.model import views
from batch_backend.model.base import dotted
from batch_backend.model.errors import BadInput
from batch_backend.model.spec import JobSpec, Runnable, name_from
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

REQUEST_LABEL = "batch-tui-request"
UNREADABLE = "unreadable"
"""A key of `kept`: the job has fields that we cannot read, so its spec here is only a sketch."""

_STOPPING = {"CANCELLATION_IN_PROGRESS": State.CANCELLING, "DELETION_IN_PROGRESS": State.CANCELLING}
_CANCELLED = (State.CANCELLING, State.CANCELLED)


def short_name(raw: Json) -> str:
    return one_line(raw["name"].rpartition("/")[2])


def state_name(raw: Json) -> str:
    return name_of(raw.get("status", {}).get("state"), JOB_STATES)


def digest(raw: Json) -> int:
    return zlib.crc32(json.dumps([raw.get("updateTime"), raw.get("status")]).encode())


def _as_typed(value: Any) -> Any:
    """The schema reads every scalar from text."""
    if isinstance(value, dict):
        return {key: _as_typed(entry) for key, entry in value.items() if entry is not None}
    return list(map(_as_typed, value)) if isinstance(value, list) else str(value)


def _spec(raw: Json) -> JobSpec:
    """A field that is newer than our schema is kept, so that a resubmit sends it back."""
    data, unknown = _as_typed({key: it for key, it in raw.items() if key != "status"}), {}
    data.get("labels", {}).pop(REQUEST_LABEL, None)
    data.get("allocationPolicy", {}).get("labels", {}).pop("batch-job-id", None)
    for _ in range(20):
        try:
            spec = submission_of(schema.Job.model_validate(data), Document("", data), "job", "/").spec
        except ValidationError as error:
            places = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
            if not places:
                break
            for place in places:
                ours, theirs = data, raw
                for part in place[:-1]:
                    ours, theirs = ours[part], theirs[part]  # type: ignore[index]
                del ours[place[-1]]
                unknown[dotted(place)] = theirs[place[-1]]  # type: ignore[index]
        except BadInput:
            break
        else:
            return spec.model_copy(update={"kept": spec.kept | unknown, "after": []})
    count = max(1, int((raw.get("taskGroups") or [{}])[0].get("taskCount", 1)))
    sketch = [Runnable(script="# see `gcloud batch jobs describe`")]
    return JobSpec(
        name=name_from(short_name(raw)),
        runnables=sketch,
        folder="/",
        task_count=count,
        kept={UNREADABLE: True},
    )


def _task_state(name: str, job: State) -> State:
    state = State.__members__.get(name, State.SKIPPED if name == "UNEXECUTED" else State.PENDING)
    if job == State.CANCELLED and state not in (State.SUCCEEDED, State.FAILED):
        return State.CANCELLED
    if job.finished and not state.finished:
        return State.SKIPPED if state == State.PENDING else State.UNKNOWN
    return state


def job_record(raw: Json, job_id: str, old: RemoteJob | None) -> RemoteJob:
    """A wait for quota has its shortfalls here. Who holds that quota is known only once all jobs are."""
    status, name = raw.get("status", {}), state_name(raw)
    state = _STOPPING.get(name) or State.__members__.get(name, State.QUEUED)
    if old and old.state.finished and name == "DELETION_IN_PROGRESS":
        return old
    spec, told = old.spec if old else _spec(raw), events.in_order(status)
    group = status.get("taskGroups", {}).get("group0", {})
    counts: Counter[State] = Counter()
    for key, count in group.get("counts", {}).items():
        counts[_task_state(key, state)] += int(count)
    counts[State.SUCCEEDED if state == State.SUCCEEDED else _task_state("PENDING", state)] += (
        spec.task_count - counts.total()
    )
    vm = (group.get("instances") or [{}])[0]
    created = datetime.fromisoformat(raw["createTime"])
    times = {events.transition(event): events.time_of(event) for event in reversed(told)}
    updated = datetime.fromisoformat(raw.get("updateTime") or raw["createTime"])
    stopped = times.get("CANCELLATION_IN_PROGRESS") or times.get("CANCELLED")
    return RemoteJob(
        key=raw["uid"],
        id=job_id,
        aliases=[short_name(raw), raw["uid"]],
        request_id=old.request_id if old else raw.get("labels", {}).get(REQUEST_LABEL),
        spec=spec,
        state=state,
        why=_why(state, name, told),
        create_time=created,
        start_time=times.get("RUNNING"),
        end_time=times.get(name, updated) if state.finished else None,
        tasks=old.tasks if old else [],
        stated_counts=dict(+counts),
        events=events.shown(told, fold=True),
        memo={
            "name": short_name(raw),
            "digest": digest(raw),
            "listed": old.memo.get("listed") if old else None,
            "stopped": stopped.timestamp() if stopped else None,
            "machine": vm.get("machineType") or machines.machine_type(spec),
            "tasksPerVm": int(vm.get("taskPack", 0)) or spec.tasks_per_node or 1,
            "logs": raw.get("logsPolicy", {}).get("destination") in ("CLOUD_LOGGING", 1),
        },
    )


def _why(state: State, name: str, told: list[Json]) -> views.Why | None:
    if name == "DELETION_IN_PROGRESS":
        return views.Why(reason=Reason.CANCELLING, text="Being deleted.", note="deleting")
    if state == State.FAILED:
        return events.failure_why(told)
    if state == State.QUEUED and (short := events.shortfalls(told)):
        return events.quota_why(short, {})
    if state in (State.QUEUED, State.SCHEDULED, State.RUNNING) and (trouble := events.vm_trouble(told)):
        return trouble
    if state == State.SCHEDULED:
        return views.Why(reason=Reason.STARTING, text="Google is making its VMs.", note="making vms")
    return None


def task_records(raws: Iterable[Json], job: RemoteJob) -> list[TaskRange]:
    """Google lists no task until the job is scheduled, so those that it leaves out are filled in."""
    listed = {(tasks := _task(raw, job)).first: tasks for raw in raws}
    records, expected = list(listed.values()), 0
    unlisted = State.SUCCEEDED if job.state == State.SUCCEEDED else _task_state("PENDING", job.state)
    for index in [*sorted(listed), job.spec.task_count]:
        if index > expected:
            records.append(TaskRange(first=expected, count=index - expected, state=unlisted))
        expected = index + 1
    return joined(records)


def _task(raw: Json, job: RemoteJob) -> TaskRange:
    status = raw.get("status", {})
    told, state = events.in_order(status), _task_state(name_of(status.get("state"), TASK_STATES), job.state)
    stopped = job.memo["stopped"] if job.state in _CANCELLED else None
    if state == State.FAILED and stopped and told and events.time_of(told[-1]).timestamp() >= stopped:
        state = State.CANCELLED
    tasks = TaskRange(first=int(raw["name"].rpartition("/")[2]), state=state, attempts=_attempts(told, state))
    if tasks.attempts:
        tasks.events = events.shown(told, fold=False)
    if state == State.FAILED and (code := tasks.exit_code) is not None:
        tasks.cause, tasks.advice = events.exit_cause(code), events.advice(code)
    return tasks


def _attempts(told: list[Json], state: State) -> list[views.AttemptRow]:
    """Only a failure's event has an exit code, so the outcome of the last attempt is the task's state."""
    attempts: list[views.AttemptRow] = []
    began: datetime | None = None

    def add(outcome: Outcome, code: int | None, ended: datetime | None) -> None:
        seconds = round((ended - began).total_seconds(), 3) if began and ended else None
        words = (
            events.exit_cause(code) if code is not None and outcome != Outcome.CANCELLED else outcome.lower()
        )
        attempts.append(
            views.AttemptRow(
                index=len(attempts),
                outcome=outcome,
                exit_code=code,
                start_time=began,
                end_time=ended,
                seconds=seconds,
                summary=words + (f" after {format_duration(seconds)}" if seconds is not None else ""),
            )
        )

    for event in told:
        text, new = event.get("description", ""), name_of(event.get("taskState"), TASK_STATES)
        if not text.startswith(("Task state is updated", "Attempt ")):
            continue
        stated = events.EXIT_CODE.search(text)
        code = event.get("taskExecution", {}).get("exitCode") or (int(stated[1]) if stated else None)
        if code or new == "FAILED":
            # One end may be told twice: as a failed attempt, and as a change of state.
            if (
                began
                or not attempts
                or attempts[-1].exit_code != code
                or text.startswith(f"Attempt {len(attempts)} ")
            ):
                add(Outcome.FAILED, code, events.time_of(event))
            began = None
        elif new == "RUNNING" or " to RUNNING" in text:
            began = began or events.time_of(event)
    last = events.time_of(told[-1]) if told else None
    if state == State.SUCCEEDED:
        add(Outcome.SUCCEEDED, 0, last)
    elif began or state == State.RUNNING or (state == State.FAILED and not attempts):
        outcome = Outcome.__members__.get(state, Outcome.LOST) if state.finished else Outcome.RUNNING
        add(outcome, None, last if state.finished else None)
    elif state == State.CANCELLED and attempts:
        attempts[-1].outcome = Outcome.CANCELLED
    return attempts
