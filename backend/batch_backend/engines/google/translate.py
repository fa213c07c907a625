"""A submission as a Google Batch job, and what in it Google cannot do."""

import copy
import re
import shlex
from collections.abc import Iterator
from typing import Any

from batch_backend.engines.google import machines
from batch_backend.engines.google.jobs import UNREADABLE
from batch_backend.engines.google.scripts import with_prelude
from batch_backend.formats.google.resources import is_implied
from batch_backend.formats.google.schema import WITHHELD
from batch_backend.formats.google.wire import Json, duration
from batch_backend.model.base import Model
from batch_backend.model.inputs import with_item
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import Container, JobSpec, Runnable, Secrets, Submission, Volume

MOST_TASKS, MOST_PARALLEL, MOST_RETRIES, MOST_DEPENDENCIES, MOST_PRIORITY = 100_000, 5000, 10, 4, 99
_ITEM, _RETRIES_LEFT = "BATCH_TASK_ITEM", "BATCH_TASK_RETRIES_LEFT"
_CONDITIONS = {"success": "SUCCEEDED", "any": "FINISHED", "failure": "FAILED"}

# Any other field that is set is refused, so that one added later can never be dropped in silence.
_TRANSLATED: dict[type[Model], set[str]] = {
    Submission: {
        *("spec", "environment", "named_variables", "umask", "items", "task_variables", "copy_of"),
        *("notes", "problems", "request_id"),
    },
    JobSpec: {
        *("name", "runnables", "folder", "variables", "secrets", "volumes", "logs_path", "hosts_file"),
        *("tasks_per_node", "task_count", "parallelism", "in_order", "gang", "priority", "after", "needs"),
        *("disk_gb", "timeout", "retries", "unless_exit", "only_exit", "labels", "kept", "hardware"),
    },
    Runnable: {
        *(
            "command",
            "shell",
            "script",
            "script_path",
            "container",
            "barrier",
            "name",
            "variables",
            "secrets",
        ),
        *("ignore_exit_status", "background", "always_run", "timeout"),
    },
    Container: {"image", "entrypoint", "arguments", "options", "volumes", "block_network"},
}
_FLAGS = {"mounts": "--mount", "secretSources": "--secret", "hold": "--hold", "fit": "--fit"}


def problems(submission: Submission) -> Iterator[str]:
    spec = submission.spec
    if spec.dag or any(step.htcondor for step in spec.runnables):
        yield "Google Batch cannot run HTCondor's files; give it a command or a job file of its own"
        return
    for part in (submission, spec, *spec.runnables, *(it.container for it in spec.runnables if it.container)):
        for name, field in type(part).model_fields.items():
            if name not in _TRANSLATED[type(part)] and getattr(part, name) != field.get_default(
                call_default_factory=True
            ):
                shown = _FLAGS.get(field.alias or name, field.alias)
                yield f"{shown}: Google Batch has nothing like it; leave it out"
    for what, amount, most in [
        ("taskCount", spec.task_count, MOST_TASKS),
        ("parallelism", spec.task_count if spec.gang else spec.parallelism or 0, MOST_PARALLEL),
        ("maxRetryCount", spec.retries, MOST_RETRIES),
        ("after", len(spec.after), MOST_DEPENDENCIES),
    ]:
        if amount > most:
            yield f"{what}: Google Batch allows at most {most:,}, not {amount:,}"
    if not 0 <= spec.priority <= MOST_PRIORITY:
        yield f"priority: Google Batch allows 0 to {MOST_PRIORITY}, not {spec.priority}"
    for name in spec.needs:
        if name not in (CPUS, MEMORY) and not (spec.hardware and is_implied(name)):
            yield f"needs {name}: Google Batch has no such field; GPUs and disks go in allocationPolicy"
    for path, value in spec.kept.items():
        if value == WITHHELD:
            yield f"{path}: a password is not kept or sent; give the name of a secret in Secret Manager"
        elif path == UNREADABLE:
            yield "the job has fields that this version cannot read, so it cannot be copied; use gcloud"
    yield from filter(None, [machines.disk_problem(spec)])


def notes(submission: Submission) -> Iterator[str]:
    spec = submission.spec
    if any(step.command or step.shell for step in spec.runnables):
        yield "It runs on Google's VMs, without your folder or your environment but for --env."
    if _needs_a_barrier(spec):
        yield "gang is a barrier before the first step: tasks hold their VMs as they wait, and retry singly."
    if not spec.logs_path and "logsPolicy" not in spec.kept:
        yield "Its logs go to Cloud Logging, as Google would otherwise keep none."


def job_body(submission: Submission, parents: dict[str, str]) -> Json:
    """`parents` has Google's name for each job in `spec.after`. Sending those needs the v1alpha API."""
    spec = submission.spec
    named = {name: submission.environment[name] for name in submission.named_variables}
    steps = [_runnable(step, spec, submission.items is not None) for step in spec.runnables]
    task = {
        "runnables": steps,
        "computeResource": _stated(
            cpuMilli=str(round(spec.needs[CPUS] * 1000)) if spec.needs.get(CPUS) else None,
            memoryMib=str(round(spec.needs[MEMORY])) if spec.needs.get(MEMORY) else None,
        ),
        "environment": _environment(named | spec.variables, spec.secrets),
        "maxRunDuration": spec.timeout and duration(spec.timeout),
        "volumes": list(map(_volume, spec.volumes)),
    }
    inputs = submission.task_variables or [{_ITEM: item} for item in submission.items or ()]
    group = _stated(
        taskSpec=_stated(**task, **_retries(spec)),
        taskCount=str(spec.task_count),
        parallelism=str(spec.width) if spec.parallelism or spec.in_order or spec.gang else None,
        schedulingPolicy="IN_ORDER" if spec.in_order else None,
        taskEnvironments=[{"variables": dict(variables)} for variables in inputs],
        taskCountPerNode=spec.tasks_per_node and str(spec.tasks_per_node),
        requireHostsFile=spec.hosts_file,
    )
    logs = (
        {"destination": "PATH", "logsPath": spec.logs_path}
        if spec.logs_path
        else {"destination": "CLOUD_LOGGING"}
    )
    after = {parents[it.job]: _CONDITIONS[it.when] for it in spec.after}
    body = _stated(
        taskGroups=[group],
        priority=spec.priority and str(spec.priority),
        labels=dict(spec.labels),
        logsPolicy=logs,
        dependencies=[{"items": after}] if after else None,
    )
    # Whole parts before the fields within them.
    for path, value in sorted([*spec.hardware.items(), *spec.kept.items()], key=lambda it: len(it[0])):
        _place(body, path, copy.deepcopy(value))
    if _needs_a_barrier(spec):
        steps.insert(0, {"barrier": {"name": "gang"}})
    return body


def _needs_a_barrier(spec: JobSpec) -> bool:
    return spec.gang and spec.task_count > 1 and all(step.barrier is None for step in spec.runnables)


def _stated(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _place(body: Json, path: str, value: object) -> None:
    parts = [int(index) if index else key for key, index in re.findall(r"([^.\[\]]+)|\[(\d{1,6})\]", path)]
    here: Any = body
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        fresh = value if following is None else [] if isinstance(following, int) else {}
        if isinstance(part, int):
            here += [{} for _ in range(part + 1 - len(here))]
        elif following is None or part not in here:
            here[part] = fresh
        here = here[part]


def _environment(variables: dict[str, str], secrets: Secrets) -> Json:
    return _stated(variables=dict(variables), secretVariables={key: it.name for key, it in secrets.items()})


def _retries(spec: JobSpec) -> Json:
    """Google takes one policy: either the codes that are retried, or those that are not."""
    action, codes = "FAIL_TASK", spec.unless_exit
    if spec.only_exit is not None:
        action, codes = "RETRY_TASK", list(filter(spec.may_retry, spec.only_exit))
        if not codes:
            return {}
    policies = [{"action": action, "actionCondition": {"exitCodes": codes}}] if codes and spec.retries else []
    return {"maxRetryCount": spec.retries, "lifecyclePolicies": policies}


def _volume(volume: Volume) -> Json:
    server, _, export = volume.remote.partition(":")
    sources: dict[str, Json] = {
        "gcs": {"gcs": {"remotePath": volume.remote}},
        "nfs": {"nfs": {"server": server, "remotePath": export}},
        "disk": {"deviceName": volume.remote},
    }
    return sources[volume.kind] | _stated(mountPath=volume.path, mountOptions=volume.options)


def _runnable(step: Runnable, spec: JobSpec, has_items: bool) -> Json:
    result = _stated(
        displayName=step.name,
        environment=_environment(step.variables, step.secrets),
        ignoreExitStatus=step.ignore_exit_status,
        background=step.background,
        alwaysRun=step.always_run,
        timeout=step.timeout and duration(step.timeout),
    )
    if step.barrier is not None:
        return result | {"barrier": _stated(name=step.barrier)}
    if inside := step.container:
        container = _stated(
            imageUri=inside.image,
            entrypoint=inside.entrypoint,
            commands=inside.arguments,
            options=" ".join(map(_option, inside.options)),
            volumes=inside.volumes,
            blockExternalNetwork=inside.block_network,
        )
        return result | {"container": container}
    if step.command:
        pieces = (word.split("{}") if has_items else [word] for word in step.command)
        text = "exec " + " ".join(f'"${_ITEM}"'.join(map(shlex.quote, it)) for it in pieces) + "\n"
    elif step.shell is not None:
        text = f"#!/bin/bash\n{with_item(step.shell) if has_items else step.shell}\n"
    else:
        text = step.script or ""
    result["script"] = {"text": text} if text else {"path": step.script_path}
    if step.command or step.shell or _RETRIES_LEFT in text:
        return with_prelude(result, f"export {_RETRIES_LEFT}=$(({spec.retries} - BATCH_TASK_RETRY_ATTEMPT))")
    return result


def _option(word: str) -> str:
    """A word such as `HOST=$HOSTNAME` is left for the VM's shell, as it was written."""
    return word if re.fullmatch(r"[\w@%+=:,./${}-]+", word) else shlex.quote(word)
