"""This module turns a job into the arguments of sbatch."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from batch_backend.engines.cluster import packs, stages, support
from batch_backend.engines.cluster.adapter import ClusterSubmission, unfinished
from batch_backend.engines.cluster.explain import Parent
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.cluster.script import GRACE, Dialect, time_limits
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm.queue import tag
from batch_backend.formats.document import read_file
from batch_backend.formats.native import default_name
from batch_backend.model.errors import BadInput
from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.sbatch import directives
from batch_backend.model.spec import JobSpec, NativeFile
from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges, merged

DIALECT = Dialect(
    task="${SLURM_ARRAY_TASK_ID:-0}",
    submit_id="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
    hold='scontrol requeuehold "$SLURM_JOB_ID" && sleep 60',
    requeue='scontrol requeue "$SLURM_JOB_ID" && sleep 60',
)
ONLY_LOWER_PRIORITY = "priority: Slurm lets you lower a job's priority, but not raise it; give 0 or less"
_WARNING_MINUTES = 2
"""A packed allocation is warned a minute before its time limit, which Slurm may do a minute early."""
_CONDITIONS = {"success": "afterok", "any": "afterany", "failure": "afternotok"}
_FORBIDDEN = {"wait", "test-only", "clusters", "cluster", "wrap", "quiet"}
"""No job may have these site options, as we would lose track of it."""
_RESERVED = {"array", "output", "error", "comment", "dependency", "open-mode", "job-name", "chdir"}
"""A scripted job may not have these either, as it depends on what we set them to."""

SbatchOptions = dict[str, object]
"""The options by name, without dashes. An empty string is a bare flag."""


def _seconds_of_a_task(spec: JobSpec) -> float:
    limits = time_limits(spec)
    # The pauses are 1, 2 and 4 times the delay, and 8 times from then on.
    pauses = spec.retry_delay * (sum((1, 2, 4)[: spec.retries]) + 8 * max(0, spec.retries - 3))
    attempts = sum(limits) + limits[-1] * (spec.retries + 1 - len(limits))
    return attempts + GRACE * spec.retries + pauses


def time_limit_minutes(spec: JobSpec) -> int | None:
    """Return the time that one task may need, with room for every attempt and for the pauses between them.

    The limit of each attempt is kept by task.sh.
    """
    return math.ceil(_seconds_of_a_task(spec) / 60) if spec.timeout else None


def allocation_minutes(spec: JobSpec, longest: float | None) -> int | None:
    """Return the time limit of an allocation, where its partition allows `longest` minutes.

    A packed one asks for no more than that, as it starts again with the tasks that it did not reach.
    """
    one_task = time_limit_minutes(spec)
    if not one_task or not spec.pack:
        return one_task
    all_tasks = math.ceil(_seconds_of_a_task(spec) * min(spec.pack, spec.task_count) / 60)
    return max(one_task, int(min(all_tasks + _WARNING_MINUTES, longest or math.inf)))


def dependency(spec: JobSpec, parents: Sequence[Parent], earlier: RemoteJob | None) -> str:
    """Return the value of --dependency that waits for these parents, and for the earlier job's tasks.

    By itself, aftercorr judges a task that Slurm has forgotten by its whole array, and would cancel tasks
    that should run. So a task also starts once the earlier job has ended, and task.sh decides.
    """
    conditions = []
    if earlier and (submit_ids := list(unfinished(earlier))):
        conditions.append(":".join(["afterany", *submit_ids]))
        can_pair = (
            len(submit_ids) == 1 and earlier.spec.task_count > 1 and not stages.is_packed(spec, earlier)
        )
        if can_pair and not parents:  # Slurm cannot mix "or" with "and"
            return f"aftercorr:{submit_ids[0]}?{conditions[0]}"
    for when, job in parents:
        if when == "failure" and State.FAILED in job.counts:
            when = "any"
        words = [_CONDITIONS[when]]
        for submit_id, spans in (unfinished(job) or {job.id: []}).items():
            if when == "success" and job.aliases and submit_id != job.aliases[-1]:
                # As a whole, an earlier submission still counts the failures that were retried.
                words += [
                    f"{submit_id}_{index}" for span in packs.allocations(job.spec, spans) for index in span
                ]
            else:
                words.append(submit_id)
        conditions.append(":".join(words))
    return ",".join(conditions)


def problems(plan: ClusterSubmission, defaults: Mapping[str, str]) -> Iterator[str]:
    """Yield each reason for which Slurm cannot take the job. `defaults` are the engine's site options."""
    spec = plan.spec
    native = spec.native
    if native and native.kind != "slurm":
        yield f"{native.summary}: this is a file for HTCondor, which Slurm cannot run"
    if spec.priority > 0:
        yield ONLY_LOWER_PRIORITY
    for name in spec.site if native else {**defaults, **spec.site}:
        if name in _FORBIDDEN or (name in _RESERVED and not native):
            yield f"site option {name}: batch-tui could not follow a job that sets it"
    for name, amount in support.named_needs(spec).items():
        if amount % 1:
            yield f"needs {name}: it is asked for as a Slurm licence, and those are whole"
    for when, job in plan.parents:
        if when == "failure" and len(unfinished(job)) > 1:
            yield (
                f"after: job {job.id} runs in several parts since a retry, and Slurm cannot wait for one "
                "to fail"
            )
    if plan.earlier and not stages.is_one_to_one(spec):
        yield (
            "afterEach: Slurm pairs tasks by their index, so the job cannot have parameters of its own too; "
            "give those to the earlier job, or use --after"
        )
    if plan.earlier and plan.parents and not plan.earlier.state.finished:
        yield "afterEach: Slurm cannot wait for single tasks and for a whole job at once; leave out --after"
    if not native and "\\" in str(plan.folder.path):
        yield f"Slurm cannot write logs under {plan.folder.path}; set `folder` to a path with no backslash"


def _script_text(spec: JobSpec, native: NativeFile) -> str:
    return native.text or read_file(Path(spec.folder, native.path)).decode(errors="replace")


def other_clusters(plan: ClusterSubmission, this_cluster: str) -> Iterator[str]:
    """Yield a message for each way in which the job is meant for another cluster, whose ids are its own."""
    spec = plan.spec
    named = {name: plan.submission.environment.get(name) for name in ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")}
    if spec.native:
        with suppress(BadInput):  # a file that cannot be read is a problem of its own
            named["#SBATCH --clusters"] = directives(_script_text(spec, spec.native)).value("clusters")
    for where, clusters in named.items():
        if clusters and clusters != this_cluster:
            yield (
                f"{where} names {clusters}, and this engine follows only the cluster {this_cluster}; "
                "give the other an engine of its own, with its SLURM_CONF"
            )


def _scripted_options(plan: ClusterSubmission, longest: float | None) -> SbatchOptions:
    """Return our options for a scripted job. Those that do not apply are None."""
    spec = plan.spec
    is_array = spec.task_count > 1
    throttle = f"%{spec.width}" if spec.width < sum(map(len, plan.allocations)) else ""
    folder = str(plan.folder.path).replace("%", "%%")
    licences = [f"{name}:{amount:.0f}" for name, amount in support.named_needs(spec).items()]
    return {
        "job-name": spec.name,
        "comment": tag(plan.submission.request_id),
        "chdir": spec.folder,
        "array": format_ranges(plan.allocations) + throttle if is_array else None,
        "output": f"{folder}/tasks/{'%a' if is_array else 0}.cluster",
        "open-mode": "append",
        "export": "ALL",
        "requeue": "",
        "cpus-per-task": support.cpus(spec),
        "mem": f"{math.ceil(spec.needs[MEMORY])}M" if spec.needs.get(MEMORY) else None,
        "gres": f"gpu:{spec.needs[GPUS]:.0f}" if spec.needs.get(GPUS) else None,
        "licenses": ",".join(licences) or None,
        "time": allocation_minutes(spec, longest),
        "signal": "B:USR1@60" if spec.pack else None,
    }


def _native_options(plan: ClusterSubmission, native: NativeFile) -> SbatchOptions:
    """Return what was asked for by a flag, and our tag unless the script has a comment of its own."""
    spec = plan.spec
    stated = directives(_script_text(spec, native))
    options: SbatchOptions = {}
    if spec.name != default_name(native.path):
        options["job-name"] = spec.name
    if stated.value("comment") is None:
        options["comment"] = tag(plan.submission.request_id)
    original = plan.original
    if original and job_memo(original).get("array") and stated.value("array") is None:
        options["array"] = format_ranges(merged(tasks.indexes for tasks in original.tasks))
    return options


def arguments(plan: ClusterSubmission, defaults: Mapping[str, str], longest: float | None) -> list[str]:
    """Return sbatch's options. Ours overrule the engine's `defaults`, and the job's own overrule ours.

    `longest` is the time limit of the job's partition, in minutes.
    """
    spec = plan.spec
    if spec.native:
        options = _native_options(plan, spec.native)
    else:
        ours = {name: value for name, value in _scripted_options(plan, longest).items() if value is not None}
        options = {**defaults, **ours}
    if spec.priority:
        options["nice"] = -spec.priority
    if spec.not_before and (delay := math.ceil(spec.not_before.timestamp() - time.time())) > 0:
        options["begin"] = f"now+{delay}"  # sbatch would read a date in the time zone of its environment
    if conditions := dependency(spec, plan.parents, plan.earlier):
        options |= {"dependency": conditions, "kill-on-invalid-dep": "yes"}
    if plan.submission.hold:
        options["hold"] = ""
    options |= spec.site
    return [f"--{name}" if value == "" else f"--{name}={value}" for name, value in options.items()]
