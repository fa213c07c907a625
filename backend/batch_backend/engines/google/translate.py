"""This module turns a submission into a Google Batch job, and names what in it Google cannot do."""

import copy
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from batch_backend.engines.common.support import SupportedFields, field_names, unsupported_fields
from batch_backend.engines.google import machines
from batch_backend.engines.google.jobs import UNREADABLE
from batch_backend.engines.google.scripts import with_prelude
from batch_backend.formats.google.resources import is_hardware_quota
from batch_backend.formats.google.schema import WITHHELD
from batch_backend.formats.google.wire import Json, duration_text
from batch_backend.model.inputs import RETRIES_LEFT, RETRY_ATTEMPT
from batch_backend.model.placeholders import Template, fill, placeholders_in, shell_word
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import Container, JobSpec, Runnable, Secrets, Submission, Volume
from batch_backend.model.task_commands import Step, TaskCommands

_MAX_TASKS = 100_000
_MAX_JOB_BYTES = 2**20
_MAX_PARALLELISM = 5000
_MAX_RETRIES = 10
_MAX_DEPENDENCIES = 4
_MAX_PRIORITY = 99
_LONGEST_RUN = 14 * 86400
_CONDITIONS = {"success": "SUCCEEDED", "any": "FINISHED", "failure": "FAILED"}
_SUPPORTED: SupportedFields = {
    Submission: field_names(
        "spec environment named_variables umask items task_variables copy_of notes problems request_id "
        "param_values kept_note process"
    ),
    JobSpec: field_names(
        "name runnables folder variables secrets volumes logs_path hosts_file tasks_per_node task_count "
        "parallelism in_order gang priority after needs disk_gb timeout retries unless_exit only_exit "
        "labels kept hardware params task_folder notify"
    ),
    Runnable: field_names(
        "command shell script script_path container barrier name variables secrets ignore_exit_status "
        "background always_run timeout"
    ),
    Container: field_names("image entrypoint arguments options volumes block_network"),
}
_ADVICE = {
    "creates": "Google Batch starts every task, and does not look at files; test for them in the command",
    "fail_on": "Google Batch does not watch a task's output; have the command exit with an error",
    "not_before": "Google Batch starts a job as soon as it can; submit it then, as with Cloud Scheduler",
    "stall_timeout": "Google Batch does not watch a task's CPU or output; use --timeout",
    "enforce_memory": "Google Batch uses --memory only to place tasks; a container's options can limit it",
    "grow": "Google Batch retries a task as it was; retry what fails with more --memory or --timeout",
    "pack": "Google Batch itself runs one task after another on each VM; leave it out",
    "after_each": "Google Batch can only wait for a whole job; use --after",
}


def problems(submission: Submission) -> Iterator[str]:
    """Yield each reason for which Google Batch cannot take the job."""
    spec = submission.spec
    if spec.dag or spec.submit_file:
        yield "Google Batch cannot run HTCondor's files; give it a command or a job file of its own"
        return
    for field in unsupported_fields(submission, _SUPPORTED):
        yield f"{field.label}: {_ADVICE.get(field.name, 'Google Batch has nothing like it; leave it out')}"
    yield from _param_problems(submission)
    for name, amount, limit in [
        ("taskCount", spec.task_count, _MAX_TASKS),
        ("parallelism", spec.task_count if spec.gang else spec.parallelism or 0, _MAX_PARALLELISM),
        ("maxRetryCount", spec.retries, _MAX_RETRIES),
        ("after", len(spec.after), _MAX_DEPENDENCIES),
    ]:
        if amount > limit:
            yield f"{name}: Google Batch allows at most {limit:,}, not {amount:,}"
    if not 0 <= spec.priority <= _MAX_PRIORITY:
        yield f"priority: Google Batch allows 0 to {_MAX_PRIORITY}, not {spec.priority}"
    for name in spec.needs:
        if name not in (CPUS, MEMORY) and not (spec.hardware and is_hardware_quota(name)):
            yield f"needs {name}: Google Batch has no such field; GPUs and disks go in allocationPolicy"
    for path, value in spec.kept.items():
        if value == WITHHELD:
            yield f"{path}: a password is not kept or sent; give the name of a secret in Secret Manager"
        elif path == UNREADABLE:
            yield "the job has fields that this version cannot read, so it cannot be copied; use gcloud"
    if problem := machines.disk_problem(spec):
        yield problem


def _param_problems(submission: Submission) -> Iterator[str]:
    """Yield each reason for which the tasks cannot get their parameters or their folders."""
    spec = submission.spec
    commands = TaskCommands(spec, submission.task_params.axes)
    for runnable, step in zip(spec.runnables, commands.steps, strict=True):
        if runnable.container and spec.task_folder:
            yield "taskFolder: Google Batch cannot give each task's container a folder of its own"
        if runnable.container and not runnable.container.entrypoint and placeholders_in(step.arguments or ()):
            yield (
                "container.commands: on Google Batch a shell in the container fills in the placeholders, "
                "and it must know what to run; state the container's entrypoint"
            )
    size = 0
    for variables in _task_variables(submission, commands):
        try:
            size += len(json.dumps({"variables": variables}, ensure_ascii=False).encode())
        except UnicodeEncodeError:
            yield "params: a value has bytes that are not UTF-8, and Google Batch takes only text"
            return
        if size > _MAX_JOB_BYTES:
            yield (
                f"params: Google Batch lists the values of each task, and those of {spec.task_count:,} tasks "
                "are over its limit of 1 MB for a job; split the job"
            )
            return


def _task_variables(submission: Submission, commands: TaskCommands) -> Iterator[dict[str, str]]:
    """Yield the variables of each task, or nothing if the tasks have none of their own."""
    params = submission.task_params
    stated = submission.task_variables
    if not params:
        yield from stated or ()
        return
    for task in range(params.task_count):
        yield (stated[task] if stated else {}) | commands.variables(params.of(task))


def notes(spec: JobSpec) -> Iterator[str]:
    """Yield a note for each thing that Google does otherwise than the local engine."""
    if any(step.command or step.shell for step in spec.runnables):
        yield "It runs on Google's VMs, without your folder, and with only the variables that --env names."
    commands = TaskCommands(spec, spec.params)
    for runnable, step in zip(spec.runnables, commands.steps, strict=True):
        if runnable.container and placeholders_in(step.arguments or ()):
            yield f"The image {runnable.container.image} needs /bin/sh, which fills in the placeholders."
    if _needs_a_barrier(spec):
        yield "gang is a barrier before the first step: tasks hold their VMs as they wait, and retry singly."
    if spec.after:
        yield "Google fails a job that has been queued for 2 days, also while it waits for another."
    if (spec.timeout or 0) > _LONGEST_RUN:
        yield "As a rule Google fails a job that has run for 14 days, whatever its time limit."
    if not spec.logs_path and "logsPolicy" not in spec.kept:
        yield "Its logs go to Cloud Logging, as Google would otherwise keep none."


def job_body(submission: Submission, parents: dict[str, str]) -> Json:
    """Return the job as the API takes it.

    `parents` has Google's name for each job in `spec.after`. Sending those needs the v1alpha API.
    """
    spec = submission.spec
    named = {name: submission.environment[name] for name in submission.named_variables}
    commands = TaskCommands(spec, submission.task_params.axes)
    steps = [
        _in_folder(_runnable(runnable, step, spec), commands.task_folder)
        for runnable, step in zip(spec.runnables, commands.steps, strict=True)
    ]
    task = {
        "runnables": steps,
        "computeResource": _stated(
            cpuMilli=str(round(spec.needs[CPUS] * 1000)) if spec.needs.get(CPUS) else None,
            memoryMib=str(round(spec.needs[MEMORY])) if spec.needs.get(MEMORY) else None,
        ),
        "environment": _environment(named | spec.variables, spec.secrets),
        "maxRunDuration": duration_text(spec.timeout) if spec.timeout else None,
        "volumes": list(map(_volume, spec.volumes)),
    }
    group = _stated(
        taskSpec=_stated(**task, **_retries(spec)),
        taskCount=str(spec.task_count),
        parallelism=str(spec.width) if spec.parallelism or spec.in_order or spec.gang else None,
        schedulingPolicy="IN_ORDER" if spec.in_order else None,
        taskEnvironments=[{"variables": variables} for variables in _task_variables(submission, commands)],
        taskCountPerNode=str(spec.tasks_per_node) if spec.tasks_per_node else None,
        requireHostsFile=spec.hosts_file,
    )
    logs = _stated(destination="PATH" if spec.logs_path else "CLOUD_LOGGING", logsPath=spec.logs_path)
    after = {parents[dependency.job]: _CONDITIONS[dependency.when] for dependency in spec.after}
    body = _stated(
        taskGroups=[group],
        priority=str(spec.priority) if spec.priority else None,
        labels=dict(spec.labels),
        logsPolicy=logs,
        dependencies=[{"items": after}] if after else None,
    )
    # Shorter paths go first, so that a whole part is set before the fields within it.
    for path, value in sorted([*spec.hardware.items(), *spec.kept.items()], key=lambda field: len(field[0])):
        _set_at(body, path, copy.deepcopy(value))
    if _needs_a_barrier(spec):
        steps.insert(0, {"barrier": {"name": "gang"}})
    return body


def change_tasks(task_spec: Json, values: Mapping[str, Any]) -> None:
    """Put in a job's taskSpec the values of an `Edit` that comes with a retry."""
    resources = task_spec.setdefault("computeResource", {})
    if "cpus" in values:
        resources["cpuMilli"] = str(round(values["cpus"] * 1000))
    if "memory_mib" in values:
        resources["memoryMib"] = str(round(values["memory_mib"]))
    if values.get("timeout"):
        task_spec["maxRunDuration"] = duration_text(values["timeout"])
    elif "timeout" in values:
        task_spec.pop("maxRunDuration", None)
    if "variables" in values:
        task_spec.setdefault("environment", {}).setdefault("variables", {}).update(values["variables"])


def _needs_a_barrier(spec: JobSpec) -> bool:
    return spec.gang and spec.task_count > 1 and all(step.barrier is None for step in spec.runnables)


def _stated(**fields: Any) -> Json:
    """Return the fields that are not empty, zero or false."""
    return {name: value for name, value in fields.items() if value}


def _set_at(body: Json, path: str, value: object) -> None:
    """Set the field at a path such as `a.b[0].c`, and make the objects and lists on the way to it."""
    parts = [int(index) if index else key for key, index in re.findall(r"([^.\[\]]+)|\[(\d{1,6})\]", path)]
    here: Any = body
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        if isinstance(part, int):
            here += [{} for _ in range(part + 1 - len(here))]
        elif following is None:
            here[part] = value
        elif part not in here:
            here[part] = [] if isinstance(following, int) else {}
        here = here[part]


def _environment(variables: dict[str, str], secrets: Secrets) -> Json:
    return _stated(
        variables=dict(variables), secretVariables={key: secret.name for key, secret in secrets.items()}
    )


def _retries(spec: JobSpec) -> Json:
    """Return the fields for retries. Google takes one policy: the codes that are retried, or the others."""
    if spec.only_exit is None:
        action = "FAIL_TASK"
        codes = spec.unless_exit
    else:
        action = "RETRY_TASK"
        codes = [code for code in spec.only_exit if spec.may_retry(code)]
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


def _runnable(runnable: Runnable, step: Step, spec: JobSpec) -> Json:
    result = _stated(
        displayName=runnable.name,
        environment=_environment(runnable.variables, runnable.secrets),
        ignoreExitStatus=runnable.ignore_exit_status,
        background=runnable.background,
        alwaysRun=runnable.always_run,
        timeout=duration_text(runnable.timeout) if runnable.timeout else None,
    )
    if runnable.barrier is not None:
        return result | {"barrier": _stated(name=runnable.barrier)}
    if runnable.container:
        return result | {"container": _container(runnable.container, step.arguments or [])}
    if step.arguments:
        text = f"exec {' '.join(map(shell_word, step.arguments))}\n"
    elif runnable.shell is not None:
        text = f"#!/bin/bash\n{step.code}\n"
    else:
        text = step.code or ""
    result["script"] = {"text": text} if text else {"path": runnable.script_path}
    if runnable.command or runnable.shell or RETRIES_LEFT in text:  # Google does not set this variable
        return with_prelude(result, f"export {RETRIES_LEFT}=$(({spec.retries} - {RETRY_ATTEMPT}))")
    return result


def _container(container: Container, arguments: list[Template]) -> Json:
    """Return the container. Google expands no variable in its arguments, so placeholders need a shell."""
    entrypoint = container.entrypoint
    if entrypoint and placeholders_in(arguments):
        words = ["-c", f"exec {shlex.quote(entrypoint)} {' '.join(map(shell_word, arguments))}"]
        entrypoint = "/bin/sh"
    else:
        words = [fill(template, {}) for template in arguments]
    return _stated(
        imageUri=container.image,
        entrypoint=entrypoint,
        commands=words,
        options=" ".join(map(_option, container.options)),
        volumes=container.volumes,
        blockExternalNetwork=container.block_network,
    )


def _in_folder(runnable: Json, folder: Template | None) -> Json:
    """Return the runnable so that it runs in this folder of the VM, which is made if need be."""
    if folder is None:
        return runnable
    path = shell_word(folder)
    return with_prelude(runnable, f"mkdir -p -- {path} && cd -- {path} || exit")


def _option(word: str) -> str:
    """Return an option of docker, quoted. One such as `HOST=$HOSTNAME` is left for the VM's shell."""
    return word if re.fullmatch(r"[\w@%+=:,./${}-]+", word) else shlex.quote(word)
