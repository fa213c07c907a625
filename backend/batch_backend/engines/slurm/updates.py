"""This module changes queued jobs with `scontrol update`, as far as Slurm lets an ordinary user.

A user may change what a waiting task asks for, but of a running one may only lower the time limit.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from batch_backend.engines.cluster import packs, support
from batch_backend.engines.cluster.adapter import indexes_in, unfinished
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.cluster.tools import CommandRefused, Tools
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm.sbatch import ONLY_LOWER_PRIORITY, allocation_minutes
from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, State
from batch_backend.model.targets import format_ranges

_SITE_OPTIONS = {"timeout": "time", "cpus": "cpus-per-task", "memory_mib": "mem", "priority": "nice"}
"""A job's own site option of this name overrules each of these settings."""
_TOO_LATE = re.compile(r"No error|Job has already finished|Job is no longer pending execution")
"""scontrol fails if any task of an array has moved on, and says one of these of each group of tasks."""
_TASK_IDS = re.compile(r"[\d_,-]+: |for job [\d_]+")


def task_ids(job: RemoteJob, indexes: Mapping[str, list[range]]) -> list[str]:
    """Return these tasks, which go by submit id, as Slurm's tools name them."""
    if not job_memo(job).get("array", job.spec.task_count > 1):  # the queue may not have listed it yet
        return list(indexes)
    return [
        f"{submit_id}_[{format_ranges(packs.allocations(job.spec, spans))}]"
        for submit_id, spans in indexes.items()
    ]


def problems(job: RemoteJob, edit: Edit) -> Iterator[str]:
    """Yield each reason for which Slurm does not let a user make the edit."""
    values = edit.values
    if edit.to_front:
        yield "--front: Slurm keeps `scontrol top` for operators; lower the --priority of your other jobs"
    if values.get("priority", 0) > 0:
        yield ONLY_LOWER_PRIORITY
    if "priority" in values and job.counts.get(State.HELD):
        yield "priority: Slurm would release the held tasks, as a hold is a priority of 0; release them first"
    for name, option in _SITE_OPTIONS.items():
        if name in values and option in job.spec.site and not job.spec.native:
            yield f"it was submitted with --site {option}, which overrules that setting"
    if not job.spec.native:
        return
    if "parallelism" in values and not job_memo(job).get("array"):
        yield "--parallel: it is not an array"
    kept = job_memo(job).get("kept", {})
    if "name" in values and re.search(r"%\d*x", kept.get("stdout", "") + kept.get("stderr", "")):
        yield "--name: its log files are named after it (%x), so they could no longer be found"
    if "cpus" in values and job_memo(job).get("pool", "").endswith(" nodes"):
        yield "--cpus: it runs on several nodes; use `scontrol update`"


def _for_waiting_tasks(edit: Edit) -> list[str]:
    fields = []
    if "cpus" in edit.values:  # Slurm ignores the first without the others
        cpus = support.cpus(edit.spec)
        fields += [f"CPUsPerTask={cpus}", f"MinCPUsNode={cpus}", f"NumCPUs={cpus}-{cpus}"]
    if "memory_mib" in edit.values:
        fields.append(f"MinMemoryNode={math.ceil(edit.values['memory_mib'])}")
    return fields


def _for_the_job(job: RemoteJob, edit: Edit) -> list[str]:
    values = edit.values
    fields = []
    if "name" in values:
        fields.append(f"Name={values['name']}")
    if "priority" in values:
        fields.append(f"Nice={-values['priority']}")
    if "parallelism" in values and job.spec.task_count > 1:
        fields.append(f"ArrayTaskThrottle={edit.spec.width}")
    return fields


async def _update(tools: Tools, ids: Sequence[str], fields: Sequence[str]) -> None:
    for tasks in ids if fields else ():
        try:
            await tools.run("scontrol", "update", f"JobId={tasks}", *fields)
        except CommandRefused as error:
            if _TASK_IDS.sub("", _TOO_LATE.sub("", error.complaint)).strip():
                raise


async def apply(tools: Tools, job: RemoteJob, edit: Edit, action: Action, longest: float | None) -> str:
    """Do as `ClusterAdapter.edit` says. `longest` is the time limit of the job's partition, in minutes."""
    outside = job.model_copy(update={"tasks": [tasks for tasks in job.tasks if "inside" not in tasks.memo]})
    waiting = task_ids(job, indexes_in(outside, State.PENDING, State.HELD))
    running = task_ids(job, indexes_in(job, State.RUNNING, State.ASSIGNED))
    fields = _for_waiting_tasks(edit)
    if fields and not waiting and job.spec.native:
        raise BatchError("Slurm changes the CPUs and memory only of tasks that wait, and none does")
    before = allocation_minutes(edit.old, longest)
    after = allocation_minutes(edit.spec, longest)
    caveat = ""
    if job.spec.native:
        changes_time = "timeout" in edit.values
    else:
        changes_time = after != before and "time" not in job.spec.site
    if changes_time:
        minutes = after or longest or math.inf
        limit = "TimeLimit=UNLIMITED" if minutes == math.inf else f"TimeLimit={minutes:.0f}"
        fields.append(limit)
        # The script keeps a lower limit itself. Slurm's would also count the attempts that are over.
        if job.spec.native or (before and minutes > before):
            try:
                await _update(tools, running, [limit])
            except CommandRefused:
                reason = "only an administrator can raise the time limit of a running task"
                if action == Action.EDIT and "timeout" in edit.values and not waiting:
                    raise BatchError(f"on Slurm {reason}") from None
                caveat = f"; running tasks keep the limit that Slurm gave them, as {reason}"
    await _update(tools, waiting, fields)
    await _update(tools, list(unfinished(job)), _for_the_job(job, edit))
    return caveat
