"""What of a job a cluster cannot honour, by name."""

import math
from collections.abc import Iterator

from batch_backend.engines.cluster.script import is_exportable
from batch_backend.formats.google.resources import is_implied
from batch_backend.model.base import Model
from batch_backend.model.quotas import BUILT_IN, CPUS, GPUS
from batch_backend.model.spec import JobSpec, Runnable, Submission

# Any other field that is set is refused, so that one added later can never be dropped in silence.
_PASSED_ON: dict[type[Model], set[str]] = {
    Submission: {
        "spec",
        "environment",
        "named_variables",
        "umask",
        "copy_of",
        "hold",
        "notes",
        "problems",
        "request_id",
    },
    JobSpec: {"name", "runnables", "folder", "task_count", "priority", "after", "labels", "site", "dag"},
    Runnable: {"native"},
}
_TRANSLATED: dict[type[Model], set[str]] = {
    Submission: _PASSED_ON[Submission] | {"items", "task_variables"},
    JobSpec: {
        *(_PASSED_ON[JobSpec] - {"dag"}),
        *("variables", "parallelism", "in_order", "fail_fast", "needs", "disk_gb", "timeout", "retries"),
        *("retry_delay", "unless_exit", "only_exit", "max_launches", "checkpoint_exit", "kept", "hardware"),
    },
    Runnable: {
        *("command", "shell", "script", "script_path", "name", "variables"),
        *("ignore_exit_status", "background", "always_run", "timeout"),
    },
}
_FLAGS = {"mounts": "--mount", "secretSources": "--secret", "fit": "--fit"}
_INSTEAD = {
    "gang": "tasks start one by one here; write a file of the cluster's own kind for a parallel job",
    "barrier": "tasks start one by one here, so they cannot wait for each other",
    "container": (
        "run the site's container tool from a script, or name the image in a file of the cluster's own kind"
    ),
    "volumes": "workers see the cluster's file systems; use paths on those",
    "secrets": "set the variable where you submit, as your environment goes along",
    "htcondor": "give the file itself, with `batch-tui submit FILE --on` an HTCondor engine",
}


def problems(submission: Submission, cluster: str) -> Iterator[str]:
    spec = submission.spec
    native = spec.native
    allowed = _PASSED_ON if native else _TRANSLATED
    for part in (submission, spec, *spec.runnables):
        for name, field in type(part).model_fields.items():
            if name not in allowed[type(part)] and getattr(part, name) != field.get_default(
                call_default_factory=True
            ):
                why = "the file goes on untouched; say it there" if native else _INSTEAD.get(name)
                yield (
                    f"{_FLAGS.get(field.alias or name, field.alias)}: not on {cluster}: "
                    f"{why or 'leave it out'}"
                )
    if spec.needs.get(GPUS, 0) % 1:
        yield f"gpus: {cluster} hands out whole GPUs only"
    if spec.checkpoint_exit and any(step.background for step in spec.runnables):
        yield f"checkpointExitCode: not on {cluster} together with a background runnable"
    own = (*(step.variables for step in spec.runnables), *(submission.task_variables or ()))
    for name in sorted({name for variables in own for name in variables if not is_exportable(name)}):
        yield f"variable {name!r}: on {cluster}, only the whole job can have one that a shell cannot set"


def cpus(spec: JobSpec) -> int:
    return max(1, math.ceil(spec.needs.get(CPUS, 1)))


def named_needs(spec: JobSpec) -> dict[str, float]:
    """Those that are a site's own limits, and no consequence of the machines that a Google job asks for."""
    stated = {name: amount for name, amount in spec.needs.items() if amount and name not in BUILT_IN}
    return {
        name.lower(): amount for name, amount in stated.items() if not (spec.hardware and is_implied(name))
    }


def notes(submission: Submission) -> Iterator[str]:
    spec = submission.spec
    if spec.needs.get(CPUS, 1) != cpus(spec):
        yield f"CPUs are handed out whole, so each task gets {cpus(spec)}."
    if spec.hardware:
        yield (
            "Of the machine that it describes, only the numbers of CPUs and GPUs and the memory are "
            "asked for."
        )
    if spec.retries and spec.retry_delay:
        yield "A task keeps its place on the worker while it waits to retry."
