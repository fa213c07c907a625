"""This module builds the specs of a DAG's nodes and scripts, and the values that DAGMan passes to them."""

import os
from collections import Counter

from batch_backend.engines.local.context import Context
from batch_backend.model.htcondor import Description
from batch_backend.model.quotas import CPUS
from batch_backend.model.spec import JobSpec, Runnable, name_from
from batch_backend.scheduler.dag import graph, nodes
from batch_backend.scheduler.entities import Job
from batch_backend.scheduler.phases import LIVE, Phase

_MAX_PARENTS_NAMED = 1000


def priority(*parts: int) -> int:
    """Return the sum of these priorities, kept within the range that a spec allows."""
    return max(-(2**31), min(sum(parts), 2**31))


def unread_spec(dag: JobSpec, file: str) -> JobSpec:
    """Return what the specs of the DAG's nodes have in common, for those with this file, until it is read."""
    runnable = Runnable(htcondor=Description(file=file, summary=file))
    return JobSpec(name="node", folder="/", runnables=[runnable], labels=dag.labels)


def macros(context: Context, job: Job) -> dict[str, str]:
    """Return the macros that DAGMan defines for the node's submit file."""
    node = nodes.progress_of(job)
    dag = context.state.jobs[node.dag]
    parents = [int(parent.job) for parent in job.spec.after[:_MAX_PARENTS_NAMED]]
    return {
        "retry": str(node.retry),
        "dag_status": str(graph.status(dag)),
        "failed_count": str(dag.phases.counts[Phase.FAILED]),
        "dagmanjobid": str(dag.id),
        "dag_parent_names": ",".join(context.store.dag_jobs.node_names(parents)),
    }


def script_spec(context: Context, job: Job) -> JobSpec:
    """Return the spec of the job that runs the node's PRE or POST script, whichever is due."""
    rules, node = nodes.node_of(job)
    script = rules.pre if node.stage == "pre" else rules.post
    assert script
    values = _script_macros(context, job)
    program, *arguments = (str(values.get(word.upper(), word)) for word in script.command)
    return JobSpec(
        name=name_from(f"{node.stage.upper()} {rules.name}"),
        folder=rules.folder,
        runnables=[Runnable(command=[os.path.join(rules.folder, program.removeprefix("./")), *arguments])],
        needs={CPUS: 0},  # on a pool it takes no slot
        priority=job.spec.priority,
        retries=0 if script.defer_exit is None else 2**31,
        only_exit=None if script.defer_exit is None else [script.defer_exit],
        retry_delay=0 if script.defer_exit is None else min(max(script.defer_seconds, 1), 86400),
    )


def _script_macros(context: Context, job: Job) -> dict[str, object]:
    """Return the values of the words such as `$RETURN` that a script's arguments may have."""
    rules, node = nodes.node_of(job)
    dag = context.state.jobs[node.dag]
    values: dict[str, object] = {
        "$JOB": rules.name,
        "$NODE": rules.name,
        "$RETRY": node.retry,
        "$MAX_RETRIES": rules.retries,
        "$DAGID": dag.id,
        "$DAG_STATUS": graph.status(dag),
        "$NODE_COUNT": dag.spec.task_count,
        "$QUEUED_COUNT": max(0, dag.phases.count(Phase.READY, Phase.HELD, *LIVE) - 1),
        "$DONE_COUNT": dag.phases.counts[Phase.SUCCEEDED],
        "$FAILED_COUNT": dag.phases.counts[Phase.FAILED],
        "$FUTILE_COUNT": dag.phases.counts[Phase.SKIPPED],
    }
    if node.stage == "pre":
        return values
    count = job.spec.task_count
    exits: Counter[int] = Counter()
    if node.cluster:
        for task, attempt in context.store.history.last_attempts(job.id, range(count)).items():
            if job.phases[task] in (Phase.SUCCEEDED, Phase.FAILED):
                exits[attempt.result.exit_code or 0] += 1
    codes = sorted(exits.items())
    return values | {
        "$RETURN": job.progress.returned or 0,
        "$PRE_SCRIPT_RETURN": -1 if node.pre_returned is None else node.pre_returned,
        "$JOBID": f"{node.cluster}.{count - 1}" if node.cluster else "-1.-1",
        "$CLUSTERID": node.cluster or -1,
        "$JOB_COUNT": count,
        "$JOB_ABORT_COUNT": job.phases.counts[Phase.CANCELLED],
        "$SUCCESS": not job.progress.returned,
        "$EXIT_CODES": ",".join(str(code) for code, _ in codes),
        "$EXIT_CODE_COUNTS": ",".join(f"{code}:{times}" for code, times in codes),
    }
