"""A job as the arguments of sbatch."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from batch_backend.engines.cluster import support
from batch_backend.engines.cluster.adapter import ClusterSubmission, Parents
from batch_backend.engines.cluster.operations import by_wave
from batch_backend.engines.cluster.script import GRACE, Dialect, uid
from batch_backend.engines.slurm.queue import TAG
from batch_backend.formats.document import read_file
from batch_backend.formats.native import default_name
from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import State
from batch_backend.model.targets import format_ranges, merged

DIALECT = Dialect(
    task="${SLURM_ARRAY_TASK_ID:-0}",
    wave="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
    hold='scontrol requeuehold "$SLURM_JOB_ID" && sleep 60',
)
_CONDITIONS = {"success": "afterok", "any": "afterany", "failure": "afternotok"}
_NEVER = {"wait", "test-only", "clusters", "cluster", "wrap", "quiet"}
_OURS = {"array", "output", "error", "comment", "dependency", "open-mode", "job-name", "chdir"}


def minutes(spec: JobSpec) -> int | None:
    """The script keeps each attempt's limit. Slurm's has room for them all, and for the pauses."""
    if not spec.timeout:
        return None
    pauses = spec.retry_delay * (sum((1, 2, 4)[: spec.retries]) + 8 * max(0, spec.retries - 3))
    return math.ceil((spec.timeout * (spec.retries + 1) + GRACE * spec.retries + pauses) / 60)


def dependency(parents: Parents) -> str:
    conditions = []
    for when, job in parents:
        waves = by_wave([(it.indexes, it) for it in job.tasks if not it.state.finished]) or {job.id: []}
        if when == "failure" and State.FAILED in job.counts:
            when = "any"
        ids = list(waves)
        if when == "success" and job.aliases:  # an earlier wave still counts the failures that were retried
            latest = job.aliases[-1]
            ids = [f"{wave}_{it}" for wave in waves if wave != latest for span in waves[wave] for it in span]
            ids += [latest] * (latest in waves)
        conditions.append(":".join([_CONDITIONS[when], *ids]))
    return ",".join(conditions)


def problems(wave: ClusterSubmission, defaults: Mapping[str, str]) -> Iterator[str]:
    spec = wave.submission.spec
    native = spec.native
    if native and native.kind != "slurm":
        yield f"{native.summary}: this is a file for HTCondor, which Slurm cannot run"
    if spec.priority > 0:
        yield "priority: Slurm lets you lower a job's priority, but not raise it; give 0 or less"
    for name in spec.site if native else {**defaults, **spec.site}:
        if name in _NEVER or (name in _OURS and not native):
            yield f"site option {name}: batch-tui could not follow a job that sets it"
    for name, amount in support.named_needs(spec).items():
        if amount % 1:
            yield f"needs {name}: it is asked for as a Slurm licence, and those are whole"
    for when, job in wave.parents:
        if when == "failure" and len({it.memo["wave"] for it in job.tasks if not it.state.finished}) > 1:
            yield (
                f"after: job {job.id} runs in several parts since a retry, and Slurm cannot wait for one "
                "to fail"
            )
    if not native and "\\" in str(wave.folder.path):
        yield f"Slurm cannot write logs under {wave.folder.path}; set `folder` to a path with no backslash"


def _translated(wave: ClusterSubmission) -> dict[str, object]:
    spec, count = wave.submission.spec, sum(map(len, wave.tasks))
    stem = str(wave.folder.path).replace("%", "%%")
    limit = f"%{spec.width}" if spec.width < count else ""
    return {
        "job-name": spec.name,
        "comment": TAG + uid(wave.submission.request_id),
        "chdir": spec.folder,
        "array": format_ranges(wave.tasks) + limit if spec.task_count > 1 else None,
        "output": f"{stem}/tasks/{'%a' if spec.task_count > 1 else 0}.cluster",
        "open-mode": "append",
        "export": "ALL",
        "requeue": "",
        "cpus-per-task": support.cpus(spec),
        "mem": f"{math.ceil(spec.needs[MEMORY])}M" if spec.needs.get(MEMORY) else None,
        "gres": f"gpu:{spec.needs[GPUS]:.0f}" if spec.needs.get(GPUS) else None,
        "licenses": ",".join(f"{name}:{it:.0f}" for name, it in support.named_needs(spec).items()) or None,
        "time": minutes(spec),
    }


def _passed_on(wave: ClusterSubmission) -> dict[str, object]:
    """Only what was asked for by a flag, and our tag unless the script has a comment of its own."""
    spec, native = wave.submission.spec, wave.submission.spec.native
    assert native
    text = native.text or read_file(Path(spec.folder, native.path)).decode(errors="replace")
    directives = " ".join(re.findall(r"(?m)^#SBATCH(.*)", text))
    options: dict[str, object] = {
        "job-name": None if spec.name == default_name(native.path) else spec.name,
        "comment": None if "--comment" in directives else TAG + uid(wave.submission.request_id),
    }
    if (first := wave.original) and first.memo.get("array") and not re.search(r"\s(-a|--array)", directives):
        options["array"] = format_ranges(merged(it.indexes for it in first.tasks))
    return options


def arguments(wave: ClusterSubmission, defaults: Mapping[str, str]) -> list[str]:
    spec = wave.submission.spec
    options = _passed_on(wave) if spec.native else {**defaults, **_given(_translated(wave))}
    options["nice"] = -spec.priority or options.get("nice")
    if wave.parents:
        options |= {"dependency": dependency(wave.parents), "kill-on-invalid-dep": "yes"}
    if wave.submission.hold:
        options["hold"] = ""
    return [f"--{name}={it}" if it != "" else f"--{name}" for name, it in _given(options | spec.site).items()]


def _given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}
