"""This module writes the commands that cancel, hold, release, pause, resume and edit HTCondor's jobs."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster import packs, support
from batch_backend.engines.cluster.adapter import Selection, by_submit_id, unfinished
from batch_backend.engines.cluster.memos import task_memo
from batch_backend.engines.cluster.script import uid
from batch_backend.engines.htcondor.ads import GATE, HELD, IDLE, INDEX, PAUSE_SUBCODE, RUNNING, SUSPENDED
from batch_backend.engines.htcondor.submit import batch_name
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.records import TARGET, RemoteJob
from batch_backend.model.states import Action, State

_CLAUSES_PER_CALL = 500
_SITE_COMMANDS = {"cpus": "request_cpus", "memory_mib": "request_memory", "priority": "priority"}
"""A job's own site option of this name overrules each of these settings."""


class _Step(NamedTuple):
    """A `_Step` is one of the programs that an action runs."""

    program: list[str]
    only_if: str = "true"
    """This narrows a constraint to the tasks that the program is for."""
    reaches_factory: bool = False
    """Whether on a whole job it also acts on the factory, which makes the tasks that are not queued yet."""


def _steps(action: Action) -> list[_Step]:
    """Return the steps of an action. Holding a running task would evict it, so only idle ones are held."""
    is_idle = f"JobStatus == {IDLE}"
    is_paused = f"(JobStatus == {HELD} && HoldReasonSubCode =?= {PAUSE_SUBCODE})"
    return {
        Action.CANCEL: [_Step(["condor_rm"], reaches_factory=True)],
        Action.HOLD: [_Step(["condor_hold"], is_idle)],
        Action.RELEASE: [
            _Step(["condor_release"], f"JobStatus == {HELD} && !{is_paused}", reaches_factory=True)
        ],
        Action.PAUSE: [
            _Step(["condor_hold", "-subcode", str(PAUSE_SUBCODE)], is_idle),
            _Step(["condor_suspend"], f"JobStatus == {RUNNING}"),
        ],
        Action.RESUME: [
            _Step(["condor_continue"], f"JobStatus == {SUSPENDED}"),
            _Step(["condor_release"], is_paused),
        ],
    }[action]


def _clauses(action: Action, step: _Step, selection: Selection) -> Iterator[str]:
    """Yield constraints that together match all of the selection to which the step applies."""
    job = selection.job
    only_if = step.only_if
    if job.spec.dag and selection.whole:
        if action != Action.CANCEL:  # DAGMan removes its nodes itself
            yield f"DAGManJobId =?= {job.id} && {only_if}"
        yield f"ClusterId == {job.id}"
    elif job.spec.dag:
        for _, tasks in selection.parts:
            yield f"ClusterId == {task_memo(tasks)['cluster']} && {only_if}"
    elif selection.whole:
        has_pause = any(tasks.is_paused for tasks in job.tasks)
        for cluster in by_submit_id(selection.parts) or [job.id]:
            if step.reaches_factory and not (has_pause and action == Action.RELEASE):
                yield f"ClusterId == {cluster}"
            else:
                yield f"ClusterId == {cluster} && {only_if} && ProcId >= 0"
        if action == Action.CANCEL and (job.spec.after or job.spec.after_each) and job.request_id is not None:
            yield f'{GATE} =?= "{uid(job.request_id)}"'
    else:
        index = "ProcId" if job.spec.native else INDEX
        for cluster, spans in by_submit_id(selection.parts).items():
            for span in packs.allocations(job.spec, spans):
                in_span = f"{index} >= {span.start} && {index} < {span.stop}"
                yield f"ClusterId == {cluster} && ProcId >= 0 && {in_span} && {only_if}"


def for_action(action: Action, selections: Sequence[Selection]) -> list[list[str]]:
    """Return the commands that carry out the action, as few as will do."""
    commands = []
    for step in _steps(action):
        clauses = [f"({clause})" for selection in selections for clause in _clauses(action, step, selection)]
        for start in range(0, len(clauses), _CLAUSES_PER_CALL):
            constraint = " || ".join(clauses[start : start + _CLAUSES_PER_CALL])
            commands.append([*step.program, "-constraint", constraint])
    return commands


def edit_problems(job: RemoteJob, edit: Edit) -> Iterator[str]:
    """Yield each reason for which condor_qedit cannot make the edit."""
    values = edit.values
    if job.parent and "name" in values:
        yield "--name: a DAG's file names its nodes"
    if job.spec.native and "timeout" in values:
        yield f"--timeout: {support.SET_IN_THE_FILE}"
    site = {name.lower() for name in job.spec.site}
    for name, command in _SITE_COMMANDS.items():
        if name in values and command in site and not job.spec.native:
            yield f"it was submitted with --site {command}, which overrules that setting"
    if "parallelism" in values and not job.state.finished and not job.throttle:
        yield (
            "--parallel: HTCondor can change the limit only of a job that was submitted with one; "
            f"`batch-tui hold {TARGET}` keeps tasks from starting"
        )


def for_edit(job: RemoteJob, edit: Edit) -> list[list[str]]:
    """Return the commands that make the edit. Only a bare ClusterId also reaches a job's factory."""
    values = edit.values
    spec = edit.spec
    attributes = {
        "name": f"JobBatchName={json.dumps(batch_name(spec.name), ensure_ascii=False)}",
        "priority": f"JobPrio={spec.priority}",
        "parallelism": f"JobMaterializeLimit={spec.width}",
        "cpus": f"RequestCpus={support.cpus(spec)}",
        "memory_mib": f"RequestMemory={math.ceil(values.get('memory_mib', 0))}",
    }
    edits = [attribute for name, attribute in attributes.items() if name in values]
    return [["condor_qedit", cluster, *edits] for cluster in unfinished(job) if edits]


def edit_caveat(job: RemoteJob, edit: Edit) -> str:
    """Return what the edit falls short in, after a `;`."""
    if "parallelism" not in edit.values or not job.counts.get(State.PENDING):
        return ""
    return "; HTCondor goes by that once a task has ended"
