"""This module names what a cluster cannot honour in a job, and rounds a job's needs to what it can."""

import math
from collections.abc import Iterator

from batch_backend.engines.cluster import patterns
from batch_backend.engines.cluster.script import is_exportable
from batch_backend.engines.common.support import SupportedFields, field_names, unsupported_fields
from batch_backend.formats.google.resources import is_hardware_quota
from batch_backend.model.quotas import BUILT_IN, CPUS, GPUS, MEMORY
from batch_backend.model.spec import JobSpec, Runnable, Submission

SET_IN_THE_FILE = "the file is passed on untouched, so set this in the file"

_SUBMISSION_FIELDS = (
    "spec environment named_variables umask process copy_of hold notes kept_note problems request_id"
)
_SPEC_FIELDS = "name runnables folder task_count priority after labels site not_before notify"
_NATIVE: SupportedFields = {
    Submission: field_names(_SUBMISSION_FIELDS),
    JobSpec: field_names(f"{_SPEC_FIELDS} dag"),
    Runnable: {"native"},
}
_SCRIPTED: SupportedFields = {
    Submission: field_names(f"{_SUBMISSION_FIELDS} items task_variables param_values"),
    JobSpec: field_names(
        f"{_SPEC_FIELDS} variables parallelism in_order fail_fast needs disk_gb timeout retries "
        "retry_delay unless_exit only_exit max_launches checkpoint_exit kept hardware "
        "params task_folder creates fail_on after_each stall_timeout enforce_memory grow pack"
    ),
    Runnable: field_names(
        "command shell script script_path name variables ignore_exit_status background always_run timeout"
    ),
}
_ADVICE = {
    "gang": "tasks start one by one here; write a file of the cluster's own kind for a parallel job",
    "barrier": "tasks start one by one here, so they cannot wait for each other",
    "container": (
        "run the site's container tool from a script, or name the image in a file of the cluster's own kind"
    ),
    "volumes": "workers see the cluster's file systems; use paths on those",
    "secrets": "set the variable where you submit, as your environment goes along",
    "htcondor": "submit the file itself to an HTCondor engine",
}


def problems(submission: Submission, cluster: str) -> Iterator[str]:
    """Yield each reason for which any cluster would refuse the job. `cluster` is the name to use.

    This can be slow, so it belongs in a thread.
    """
    spec = submission.spec
    for field in unsupported_fields(submission, _NATIVE if spec.native else _SCRIPTED):
        advice = SET_IN_THE_FILE if spec.native else _ADVICE.get(field.name, "leave it out")
        yield f"{field.label}: not on {cluster}: {advice}"
    if spec.needs.get(GPUS, 0) % 1:
        yield f"gpus: {cluster} hands out whole GPUs only"
    if spec.checkpoint_exit and any(runnable.background for runnable in spec.runnables):
        yield f"checkpointExitCode: not on {cluster} together with a background runnable"
    if spec.grow and spec.needs.get(MEMORY) and not spec.native:
        yield (
            f"grow: on {cluster} a task's retries share one allocation, whose memory cannot grow; "
            "leave out --grow, and retry what fails with more --memory"
        )
    if spec.fail_on and not spec.native:
        try:
            patterns.translate(spec.fail_on)
        except patterns.Untranslatable as error:
            yield f"failOn: on {cluster} the pattern is matched by bash, where {error}"
    names = {name for runnable in spec.runnables for name in runnable.variables}
    names.update(*(submission.task_variables or ()))
    for name in sorted(names):
        if not is_exportable(name):
            yield f"variable {name!r}: a shell cannot set it, so on {cluster} only the whole job can have it"


def cpus(spec: JobSpec) -> int:
    """Return the whole number of CPUs that each task asks the cluster for."""
    return max(1, math.ceil(spec.needs.get(CPUS, 1)))


def named_needs(spec: JobSpec) -> dict[str, float]:
    """Return the needs that are limits of the site's own, by their names in lower case.

    Those that only follow from the machines that a Google job asks for are left out.
    """
    return {
        name.lower(): amount
        for name, amount in spec.needs.items()
        if amount and name not in BUILT_IN and not (spec.hardware and is_hardware_quota(name))
    }


def notes(spec: JobSpec) -> Iterator[str]:
    """Yield a note for each thing that a cluster does otherwise than the job asks."""
    if spec.needs.get(CPUS, 1) != cpus(spec):
        yield f"CPUs are handed out whole, so each task gets {cpus(spec)}."
    if spec.hardware:
        yield (
            "Of the machine that it describes, only the numbers of CPUs and GPUs and the memory are "
            "asked for."
        )
    if spec.retries and spec.retry_delay:
        yield "A task keeps its place on the worker while it waits to retry."
