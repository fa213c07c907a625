"""This module turns Google's jobs and tasks into records for the mirror. `raw` is their JSON."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from batch_backend.engines.common.inputs import NO_PARAMS, shown_params
from batch_backend.engines.google import events, machines
from batch_backend.engines.google.memos import GoogleMemo, google_memo
from batch_backend.engines.remote.records import RemoteJob, TaskRange, merge_task_ranges
from batch_backend.formats.document import Document
from batch_backend.formats.google import schema
from batch_backend.formats.google.reader import submission_of
from batch_backend.formats.google.wire import JOB_STATES, TASK_STATES, Json, enum_name
from batch_backend.model import views
from batch_backend.model.base import dotted
from batch_backend.model.errors import BadInput
from batch_backend.model.inputs import ITEM, PARAM_PREFIX, PART_PREFIX
from batch_backend.model.params import TaskParams
from batch_backend.model.placeholders import ITEM_NAME
from batch_backend.model.spec import JobSpec, Runnable, name_from
from batch_backend.model.states import Outcome, Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

REQUEST_LABEL = "batch-tui-request"
"""This label is our tag on a job that we submitted. It holds the request id."""
UNREADABLE = "unreadable"
"""This key of `kept` means that the job has fields that we cannot read, so its spec is only a sketch."""

DELETING = "DELETION_IN_PROGRESS"
_CANCELLING = "CANCELLATION_IN_PROGRESS"


def _short_name(raw: Json) -> str:
    return one_line(raw["name"].rpartition("/")[2])


def state_name(raw: Json) -> str:
    return enum_name(raw.get("status", {}).get("state"), JOB_STATES)


def digest(raw: Json) -> int:
    """Return a checksum that changes when the job's status does."""
    return zlib.crc32(json.dumps([raw.get("updateTime"), raw.get("status")]).encode())


def _as_text(value: Any) -> Any:
    """Return the JSON with every scalar as text, which is how the schema takes them."""
    if isinstance(value, dict):
        return {key: _as_text(entry) for key, entry in value.items() if entry is not None}
    return list(map(_as_text, value)) if isinstance(value, list) else str(value)


def _at(document: Any, path: Iterable[int | str]) -> Any:
    for part in path:
        document = document[part]
    return document


def _spec(raw: Json) -> JobSpec:
    """Return the job's spec. A field that is newer than our schema is kept, so that a resubmit sends it."""
    data = _as_text({key: value for key, value in raw.items() if key != "status"})
    unknown = {}
    data.get("labels", {}).pop(REQUEST_LABEL, None)
    data.get("allocationPolicy", {}).get("labels", {}).pop("batch-job-id", None)
    for _ in range(20):
        try:
            spec = submission_of(schema.GoogleJob.model_validate(data), Document("", data), "job", "/").spec
        except ValidationError as error:
            places = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
            if not places:
                break
            for place in places:
                del _at(data, place[:-1])[place[-1]]
                unknown[dotted(place)] = _at(raw, place)
        except BadInput:
            break
        else:
            return spec.model_copy(update={"kept": spec.kept | unknown, "after": []})
    count = max(1, int((raw.get("taskGroups") or [{}])[0].get("taskCount", 1)))
    sketch = [Runnable(script="# see `gcloud batch jobs describe`")]
    return JobSpec(
        name=name_from(_short_name(raw)),
        runnables=sketch,
        folder="/",
        task_count=count,
        kept={UNREADABLE: True},
    )


def task_variables(raw: Json) -> list[dict[str, str]]:
    """Return the variables of each task, or nothing if the job has no taskEnvironments."""
    environments = (raw.get("taskGroups") or [{}])[0].get("taskEnvironments", ())
    return [environment.get("variables", {}) for environment in environments]


def _param_name(variable: str) -> str:
    """Return the parameter that a variable stands for. A retry of a job of ours has our own variables."""
    if variable.startswith(PARAM_PREFIX):
        return variable.removeprefix(PARAM_PREFIX).lower()
    return ITEM_NAME if variable == ITEM else variable


def params_of(raw: Json, spec: JobSpec) -> TaskParams:
    """Return the job's taskEnvironments as parameters."""
    rows = [
        {_param_name(name): value for name, value in variables.items() if not name.startswith(PART_PREFIX)}
        for variables in task_variables(raw)
    ]
    return shown_params(spec, NO_PARAMS, lambda task: rows[task] if task < len(rows) else None)


def _task_state(name: str, job: State) -> State:
    """Return our state for a task that Google calls `name`, and whose job is in the state `job`."""
    state = State.__members__.get(name, State.SKIPPED if name == "UNEXECUTED" else State.PENDING)
    if job == State.CANCELLED and state not in (State.SUCCEEDED, State.FAILED):
        return State.CANCELLED
    if job.finished and not state.finished:
        return State.SKIPPED if state == State.PENDING else State.UNKNOWN
    return state


def _state_if_unlisted(job: State) -> State:
    """Return the state of a task that Google neither lists nor counts."""
    return State.SUCCEEDED if job == State.SUCCEEDED else _task_state("PENDING", job)


def job_record(raw: Json, job_id: str, old: RemoteJob | None) -> RemoteJob:
    """Return the job's record, with the tasks of its `old` one.

    A wait for quota has its shortfalls here. Who holds that quota is known only once all jobs are.
    """
    name = state_name(raw)
    if old and old.state.finished and name == DELETING:
        return old
    state = State.CANCELLING if name in (_CANCELLING, DELETING) else State.__members__.get(name, State.QUEUED)
    spec = old.spec if old else _spec(raw)
    status = raw.get("status", {})
    history = events.in_order(status)
    group = status.get("taskGroups", {}).get("group0", {})
    counts: Counter[State] = Counter()
    for key, count in group.get("counts", {}).items():
        counts[_task_state(key, state)] += int(count)
    counts[_state_if_unlisted(state)] += spec.task_count - counts.total()
    first_entered = {events.new_state(event): events.time_of(event) for event in reversed(history)}
    updated = datetime.fromisoformat(raw.get("updateTime") or raw["createTime"])
    stopped = first_entered.get(_CANCELLING) or first_entered.get("CANCELLED")
    vm = (group.get("instances") or [{}])[0]
    memo = GoogleMemo(
        name=_short_name(raw),
        digest=digest(raw),
        listed=google_memo(old).get("listed") if old else None,
        stopped=stopped.timestamp() if stopped else None,
        machine=vm.get("machineType") or machines.machine_type(spec),
        tasksPerVm=int(vm.get("taskPack", 0)) or spec.tasks_per_node or 1,
        logs=raw.get("logsPolicy", {}).get("destination") in ("CLOUD_LOGGING", 1),
    )
    return RemoteJob(
        key=raw["uid"],
        id=job_id,
        aliases=[memo["name"], raw["uid"]],
        request_id=old.request_id if old else raw.get("labels", {}).get(REQUEST_LABEL),
        spec=spec,
        state=state,
        why=_why(state, name, history),
        create_time=datetime.fromisoformat(raw["createTime"]),
        start_time=first_entered.get("RUNNING"),
        end_time=first_entered.get(name, updated) if state.finished else None,
        tasks=old.tasks if old else [],
        stated_counts={state: count for state, count in counts.items() if count > 0},
        events=events.as_views(history, fold=True),
        memo=dict(memo),
    )


def _why(state: State, name: str, history: list[Json]) -> views.Why | None:
    if name == DELETING:
        return views.Why(reason=Reason.CANCELLING, text="Being deleted.", note="deleting")
    if state == State.FAILED:
        return events.failure_why(history)
    if state == State.QUEUED and (short := events.shortfalls(history)):
        return events.quota_why(short, {})
    if state in (State.QUEUED, State.SCHEDULED, State.RUNNING) and (trouble := events.vm_trouble(history)):
        return trouble
    if state == State.SCHEDULED:
        return views.Why(reason=Reason.STARTING, text="Google is making its VMs.", note="making vms")
    return None


def task_records(raws: Iterable[Json], job: RemoteJob) -> list[TaskRange]:
    """Return all of the job's tasks. Google lists none until the job is scheduled, so gaps are filled in."""
    listed = {tasks.first: tasks for tasks in (_task(raw, job) for raw in raws)}
    records = list(listed.values())
    unlisted = _state_if_unlisted(job.state)
    expected = 0
    for index in [*sorted(listed), job.spec.task_count]:
        if index > expected:
            records.append(TaskRange(first=expected, count=index - expected, state=unlisted))
        expected = index + 1
    return merge_task_ranges(records)


def _task(raw: Json, job: RemoteJob) -> TaskRange:
    status = raw.get("status", {})
    history = events.in_order(status)
    state = _task_state(enum_name(status.get("state"), TASK_STATES), job.state)
    # A task that failed after the job was asked to stop did so because of that.
    stopped = google_memo(job)["stopped"] if job.state in (State.CANCELLING, State.CANCELLED) else None
    if state == State.FAILED and stopped and history and events.time_of(history[-1]).timestamp() >= stopped:
        state = State.CANCELLED
    tasks = TaskRange(
        first=int(raw["name"].rpartition("/")[2]), state=state, attempts=_attempts(history, state)
    )
    if tasks.attempts:
        tasks.events = events.as_views(history, fold=False)
    if state == State.FAILED and tasks.exit_code is not None and events.is_reserved(tasks.exit_code):
        tasks.cause = events.exit_cause(tasks.exit_code)
        tasks.advice = events.advice(tasks.exit_code)
    return tasks


def _attempts(history: list[Json], state: State) -> list[views.AttemptRow]:
    """Return a task's attempts, from its events.

    Only a failure's event has an exit code, so the outcome of the last attempt is the task's state.
    """
    attempts: list[views.AttemptRow] = []
    began: datetime | None = None

    def add(outcome: Outcome, code: int | None, ended: datetime | None) -> None:
        summary = outcome.lower() if code is None else events.exit_cause(code)
        seconds = None
        if began and ended:
            seconds = round((ended - began).total_seconds(), 3)
            summary += f" after {format_duration(seconds)}"
        attempts.append(
            views.AttemptRow(
                index=len(attempts),
                outcome=outcome,
                exit_code=code,
                start_time=began,
                end_time=ended,
                seconds=seconds,
                summary=summary,
            )
        )

    for event in history:
        text = events.text_of(event)
        new = enum_name(event.get("taskState"), TASK_STATES)
        if not text.startswith(("Task state is updated", "Attempt ")):
            continue
        stated = events.EXIT_CODE.search(text)
        code = event.get("taskExecution", {}).get("exitCode") or (int(stated[1]) if stated else None)
        if code or new == "FAILED":
            # One end may be told twice: as a failed attempt, and as a change of state.
            repeats_last = not began and attempts and attempts[-1].exit_code == code
            if not repeats_last or text.startswith(f"Attempt {len(attempts)} "):
                add(Outcome.FAILED, code, events.time_of(event))
            began = None
        elif new == "RUNNING" or " to RUNNING" in text:
            began = began or events.time_of(event)
    last = events.time_of(history[-1]) if history else None
    if state == State.SUCCEEDED:
        add(Outcome.SUCCEEDED, 0, last)
    elif began or state == State.RUNNING or (state == State.FAILED and not attempts):
        outcome = Outcome.__members__.get(state, Outcome.LOST) if state.finished else Outcome.RUNNING
        add(outcome, None, last if state.finished else None)
    elif state == State.CANCELLED and attempts:
        attempts[-1].outcome = Outcome.CANCELLED
    return attempts
