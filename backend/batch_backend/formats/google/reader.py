"""This module turns a Google Batch job into a submission."""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from batch_backend.formats.document import Document, Place
from batch_backend.formats.google import schema
from batch_backend.formats.google.resources import task_needs
from batch_backend.formats.google.values import (
    KEPT,
    LITERAL,
    NAMED_PLACEHOLDER,
    OUTPUT_ONLY,
    FieldMark,
    Message,
)
from batch_backend.formats.parsing import PLACEHOLDER, parse, parse_start, unfilled
from batch_backend.formats.validation import refuse_unknown_fields, validate
from batch_backend.model.base import dotted, first_problem
from batch_backend.model.spec import (
    Container,
    Dependency,
    JobSpec,
    Runnable,
    Secret,
    Submission,
    Volume,
    name_from,
)

_GROUP = ("taskGroups", 0)
_MAX_PROBLEMS = 20
_WHEN: dict[str, Literal["success", "any", "failure"]] = {
    "SUCCEEDED": "success",
    "FINISHED": "any",
    "FAILED": "failure",
}


class _MarkedField(NamedTuple):
    """A `_MarkedField` is a field that has a `FieldMark` in the schema, and a value in the file."""

    mark: FieldMark
    place: Place
    value: object


def _without_schema_key(document: Document) -> Document:
    if isinstance(document.data, dict):
        document.data.pop("$schema", None)  # for editors
    return document


def read_google_job(data: bytes, source: str, default_name: str, folder: str) -> Submission:
    """Check a job file and return its submission. `default_name` is for a job with no name."""
    if start := parse_start(data, source):  # so that a large file of another kind is refused at once
        refuse_unknown_fields(schema.GoogleJob, _without_schema_key(start))
    document = _without_schema_key(parse(data, source))
    job = validate(schema.GoogleJob, document)
    return submission_of(job, document, default_name, folder, reads_files=True)


def submission_of(
    job: schema.GoogleJob, document: Document, default_name: str, folder: str, *, reads_files: bool = False
) -> Submission:
    """Return the submission for a job that fits the schema. `document` gives faults their lines.

    Parameters that come from files are refused without `reads_files`, as they could stall the daemon.
    """
    if len(job.task_groups) > 1:
        raise document.refusal(("taskGroups", 1), "a job has one task group; make this a job of its own")
    group = job.task_groups[0]
    per_task = [environment.variables for environment in group.task_environments]
    if per_task and group.task_count and group.task_count != len(per_task):
        message = f"is {group.task_count}, but taskEnvironments lists {len(per_task)}; remove the count"
        raise document.refusal((*_GROUP, "taskCount"), message)

    marked = list(_marked_fields(job))
    if path := _logs_path(job):
        marked = [field for field in marked if field.place != ("logsPolicy",)]
        marked.append(_MarkedField(LITERAL, ("logsPolicy", "logsPath"), path))
    kept = {
        dotted(field.place): to_jsonable_python(_stated(field.value))
        for field in marked
        if field.mark == KEPT
    }
    try:
        spec = _spec(job, name_from(_last_segment(job.name) or default_name), folder, kept)
    except ValidationError as error:
        raise document.refusal(_GROUP, first_problem(error)) from None
    kept_note = _note_on_fields(marked, KEPT, "Kept, but of no effect here")
    ignored_note = _note_on_fields(marked, OUTPUT_ONLY, "Ignored, as output only")
    notes = [*document.notes, kept_note, ignored_note, *_notes(job), *_placeholders(document, marked, KEPT)]
    submission = Submission(
        spec=spec,
        task_variables=per_task or None,
        notes=[note for note in notes if note],
        kept_note=kept_note,
        problems=_placeholders(document, marked, LITERAL),
    )
    if not (group.params or group.table):
        return submission
    from batch_backend.formats.google.params import with_params

    return with_params(submission, group, document, reads_files=reads_files)


def _spec(job: schema.GoogleJob, name: str, folder: str, kept: dict[str, Any]) -> JobSpec:
    group = job.task_groups[0]
    task = group.task_spec
    needs, disk_gb = task_needs(group, job.allocation_policy)
    actions = _actions(task.lifecycle_policies)
    retries_are_listed = any(policy.action == "RETRY_TASK" for policy in task.lifecycle_policies)
    return JobSpec(
        name=name,
        runnables=[_runnable(step) for step in task.runnables],
        folder=folder,
        variables=task.environments | (task.environment.variables if task.environment else {}),
        secrets=_secrets(task.environment),
        volumes=list(map(_volume, task.volumes)),
        logs_path=_logs_path(job),
        hosts_file=group.require_hosts_file,
        tasks_per_node=group.task_count_per_node or None,
        task_count=len(group.task_environments) or group.task_count or 1,
        parallelism=group.parallelism or None,
        in_order=group.scheduling_policy == "IN_ORDER",
        gang=group.gang,
        fail_fast=group.fail_fast,
        creates=group.creates,
        fail_on=group.fail_on or None,
        priority=job.priority,
        after=list(_dependencies(job)),
        needs=needs,
        disk_gb=disk_gb,
        on_stockout=job.on_stockout,
        timeout=task.max_run_duration or None,
        retries=task.max_retry_count,
        retry_delay=task.retry_delay,
        unless_exit=[code for code in actions if actions[code] == "FAIL_TASK"],
        only_exit=[code for code in actions if actions[code] == "RETRY_TASK"] if retries_are_listed else None,
        max_launches=task.max_launches,
        checkpoint_exit=task.checkpoint_exit_code,
        labels=job.labels,
        kept=kept,
        hardware=_hardware(job),
    )


def _runnable(step: schema.GoogleRunnable) -> Runnable:
    text = step.script.text if step.script else ""
    path = step.script.path if step.script else ""
    return Runnable(
        script=text.replace("\r\n", "\n") or None,
        script_path=path or None,
        barrier=step.barrier.name if step.barrier else None,
        container=_container(step.container) if step.container else None,
        name=step.display_name or None,
        variables=step.environment.variables if step.environment else {},
        secrets=_secrets(step.environment),
        ignore_exit_status=step.ignore_exit_status,
        background=step.background,
        always_run=step.always_run,
        timeout=step.timeout or None,
    )


def _container(container: schema.GoogleContainer) -> Container:
    return Container(
        image=container.image_uri,
        entrypoint=container.entrypoint or None,
        arguments=[word.replace("\r\n", "\n") for word in container.commands],
        options=shlex.split(container.options),
        volumes=container.volumes,
        block_network=container.block_external_network,
    )


def _volume(volume: schema.GoogleVolume) -> Volume:
    path = volume.mount_path
    options = volume.mount_options
    if volume.gcs:
        remote = volume.gcs.remote_path.removeprefix("gs://")
        return Volume(kind="gcs", remote=remote, path=path, options=options)
    if nfs := volume.nfs:
        return Volume(kind="nfs", remote=f"{nfs.server}:{nfs.remote_path}", path=path, options=options)
    return Volume(kind="disk", remote=volume.device_name, path=path, options=options)


def _secrets(environment: schema.Environment | None) -> dict[str, Secret]:
    if not environment:
        return {}
    return {variable: Secret(name=name) for variable, name in environment.secret_variables.items()}


def _logs_path(job: schema.GoogleJob) -> str | None:
    return job.logs_policy.logs_path if job.logs_policy and job.logs_policy.destination == "PATH" else None


def _hardware(job: schema.GoogleJob) -> dict[str, Any]:
    """Return the fields that ask for GPUs and disks, by their path in the file."""
    boot_mib = job.task_groups[0].task_spec.compute_resource.boot_disk_mib
    found: dict[str, object] = {"taskGroups[0].taskSpec.computeResource.bootDiskMib": boot_mib}
    instances = job.allocation_policy.instances if job.allocation_policy else []
    if instances and (policy := instances[0].policy):
        parts = {"accelerators": policy.accelerators, "disks": policy.disks, "bootDisk": policy.boot_disk}
        for name, part in parts.items():
            found[f"allocationPolicy.instances[0].policy.{name}"] = _stated(part)
    return {path: value for path, value in found.items() if value}


def _actions(policies: list[schema.LifecyclePolicy]) -> dict[int, str]:
    """Return the action for each exit code, which is that of the first policy to list the code."""
    actions: dict[int, str] = {}
    for policy in policies:
        for code in policy.action_condition.exit_codes:
            actions.setdefault(code, policy.action)
    return actions


def _dependencies(job: schema.GoogleJob) -> Iterator[Dependency]:
    for after in job.after:
        yield Dependency(job=after.job, when=after.when)
    for dependency in job.dependencies:
        for name, state in dependency.items.items():
            yield Dependency(job=_last_segment(name), when=_WHEN[state])


def _last_segment(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2]


def _marked_fields(message: Message, place: Place = ()) -> Iterator[_MarkedField]:
    """Yield every marked field that the file gives a value."""
    for name, field in type(message).model_fields.items():
        if not (value := getattr(message, name)):
            continue
        here = (*place, field.alias or name)
        if mark := next((mark for mark in field.metadata if isinstance(mark, FieldMark)), None):
            yield _MarkedField(mark, here, value)
        elif isinstance(value, Message):
            yield from _marked_fields(value, here)
        elif isinstance(value, list) and isinstance(value[0], Message):
            for index, entry in enumerate(value):
                yield from _marked_fields(entry, (*here, index))


def _stated(value: object) -> object:
    """Return the value as plain data, with only the fields that the file states."""
    if isinstance(value, list):
        return [_stated(entry) for entry in value]
    return value.model_dump(exclude_unset=True) if isinstance(value, Message) else value


def _note_on_fields(marked: list[_MarkedField], mark: FieldMark, lead: str) -> str | None:
    names = dict.fromkeys(_short_name(field.place) for field in marked if field.mark == mark)
    return f"{lead}: {', '.join(names)}." if names else None


def _notes(job: schema.GoogleJob) -> Iterator[str]:
    group = job.task_groups[0]
    if group.task_count == 0 and not group.task_environments:
        yield "A taskCount of 0 means the default, which is one task."
    if group.task_spec.lifecycle_policies and not group.task_spec.max_retry_count:
        yield "lifecyclePolicies have no effect until maxRetryCount is above 0."
    if job.allocation_policy and len(job.allocation_policy.instances) > 1:
        yield "Only the first of allocationPolicy.instances counts."


def _short_name(place: Place) -> str:
    """Return a field's name for a note.

    `labels` and `name` get their parent's name too, as the job's own fields of those names do take effect.
    """
    parts = [part for part in place if isinstance(part, str)]
    return ".".join(parts[-2:] if parts[-1] in ("labels", "name") else parts[-1:])


def _placeholder(field: _MarkedField) -> re.Match[str] | None:
    """Find an unfilled placeholder in the field's value."""
    text = str(_stated(field.value))
    starts_in_lower_case = field.place[-1] in ("imageUri", "remotePath", "machineType")
    return PLACEHOLDER.search(text) or (NAMED_PLACEHOLDER.match(text) if starts_in_lower_case else None)


def _placeholders(document: Document, marked: list[_MarkedField], mark: FieldMark) -> list[str]:
    """Return a message for each field with this mark that holds an unfilled placeholder."""
    found = [
        (field.place, placeholder[0])
        for field in marked
        if field.mark == mark and (placeholder := _placeholder(field))
    ]
    messages = [str(document.refusal(place, unfilled(text))) for place, text in found[:_MAX_PROBLEMS]]
    if len(found) > _MAX_PROBLEMS:
        messages.append(f"and {len(found) - _MAX_PROBLEMS:,} more unfilled placeholders")
    return messages
