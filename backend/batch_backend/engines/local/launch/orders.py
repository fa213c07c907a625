"""Turning the scheduler's orders into the runner's."""

import math
import os
import sys
from functools import lru_cache

from batch_backend.engines.local.htcondor.procs import ProcPlanner, reading_of
from batch_backend.engines.local.launch import containers, volumes
from batch_backend.formats.htcondor.words import Fault
from batch_backend.home import Home
from batch_backend.model.quotas import GPUS
from batch_backend.model.settings import Settings
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.runner.protocol import MARKER, Direct, Grant, Order, Plan, Start, Step
from batch_backend.scheduler.entities import Attempt, Job
from batch_backend.scheduler.messages import ControlOrder, StartOrder
from batch_backend.store.submissions import Submissions

ITEM = "BATCH_TASK_ITEM"
HOSTS = "BATCH_HOSTS_FILE"
_GOOGLES_HOSTS_FILE = "/etc/cloudbatch-taskgroup-hosts"


def marker(uid: str, attempt: Attempt) -> str:
    return f"{uid}.{attempt.id}"


def _step(number: int, runnable: Runnable) -> Step:
    step = Step(
        label=f"runnable {number}" + (f" ({runnable.name})" if runnable.name else ""),
        kind="command",
        words=runnable.command or [],
        variables=runnable.variables,
        ignore_exit_status=runnable.ignore_exit_status,
        background=runnable.background,
        always_run=runnable.always_run,
        timeout=runnable.timeout,
    )
    for kind in ("shell", "script", "script_path", "barrier"):
        if (text := getattr(runnable, kind)) is not None:
            step["kind"], step["words"] = kind, [text]
    if runnable.barrier is not None:
        step["label"] = f"barrier {runnable.barrier or number}"
    return step


class Planner:
    def __init__(self, home: Home, settings: Settings, submissions: Submissions) -> None:
        self._home, self._settings, self._submissions = home, settings, submissions
        self._plan = lru_cache(maxsize=16)(self._make_plan)
        self._submit_files = ProcPlanner(settings, submissions)

    def translate(self, order: StartOrder | ControlOrder) -> Order:
        if isinstance(order, ControlOrder):
            return Direct(op=order.op, ids=order.attempts)
        plan, has_inputs = self._plan(order.job, reading_of(order.job))
        grants = [self._grant(order.job, plan, has_inputs, *attempt) for attempt in order.attempts]
        return Start(op="start", mode=order.mode, plan=plan, grants=grants)

    def _make_plan(self, job: Job, _reading: int) -> tuple[Plan, bool]:
        spec, captured = job.spec, self._submissions.captured(job.id)
        # A job submitted by a task must not take that task's item for its own.
        inherited = {name: value for name, value in captured.environment.items() if name != ITEM}
        ours = {
            "BATCH_JOB_ID": spec.name,
            "BATCH_JOB_UID": captured.uid,
            "BATCH_TASK_COUNT": str(spec.task_count),
        }
        plan = Plan(
            job=job.id,
            steps=[_step(number, runnable) for number, runnable in enumerate(spec.runnables)],
            folder=spec.folder,
            umask=captured.umask,
            environment={"PYTHONUNBUFFERED": "1"} | inherited | {"PWD": spec.folder} | spec.variables | ours,
            timeout=spec.timeout,
            checkpoint_exit=spec.checkpoint_exit,
            kill_grace=self._settings.kill_grace,
            logs=str(self._home.logs(job.id)),
            log_cap=self._settings.log_cap,
        )
        self._add_stand_ins(plan, spec, inherited, spec.variables | ours)
        return plan, captured.has_inputs

    def _add_stand_ins(
        self, plan: Plan, spec: JobSpec, captured: dict[str, str], stated: dict[str, str]
    ) -> None:
        """What a job written for Google's VMs expects to find. `stated` is all that a container may see."""
        secrets, hosts = volumes.secret_values(spec.secrets, captured), f"{plan['logs']}/hosts"
        if spec.hosts_file:
            nodes = math.ceil(spec.task_count / (spec.tasks_per_node or 1))
            plan["files"] = {hosts: "localhost\n" * nodes}
            stated |= {HOSTS: hosts, "BATCH_NODE_COUNT": str(nodes), "BATCH_MAIN_NODE_HOSTNAME": "localhost"}
        plan["environment"] |= stated | secrets
        plan["wrapper"] = volumes.wrapper(spec)

        def locate(path: str) -> str:
            return (
                hosts if spec.hosts_file and path == _GOOGLES_HOSTS_FILE else volumes.local_path(spec, path)
            )

        if spec.logs_path:
            path = os.path.join(spec.folder, locate(spec.logs_path))
            plan["export"] = [
                sys.executable,
                "-P",
                "-m",
                "batch_backend.logs.export",
                path,
                stated["BATCH_JOB_UID"],
            ]
        for step, runnable in zip(plan["steps"], spec.runnables, strict=True):
            own = volumes.secret_values(runnable.secrets, captured)
            if container := runnable.container:
                step["kind"], step["words"] = "container", [container.image, *container.arguments]
                step["container"] = containers.step(
                    container,
                    spec,
                    containers.runtime(self._settings, captured) or "docker",
                    environment=containers.client_environment(captured),
                    variables={"PYTHONUNBUFFERED": "1"} | stated,
                    secrets={name: it for name, it in secrets.items() if name not in runnable.variables}
                    | own,
                    locate=locate,
                )
                continue
            step["variables"] = step["variables"] | own
            if runnable.script_path:
                step["words"] = [locate(runnable.script_path)]

    def _grant(self, job: Job, plan: Plan, has_inputs: bool, attempt: Attempt, retries_left: int) -> Grant:
        uid = plan["environment"]["BATCH_JOB_UID"]
        given = self._submissions.task_input(job.id, attempt.task) if has_inputs else None
        variables = ({ITEM: given} if isinstance(given, str) else given or {}) | {
            "BATCH_TASK_INDEX": str(attempt.task),
            "BATCH_TASK_UID": f"{uid}-group0-{attempt.task}",
            "BATCH_TASK_RETRY_ATTEMPT": str(attempt.index),
            "BATCH_TASK_RETRIES_LEFT": str(retries_left),
            MARKER: marker(uid, attempt),
        }
        if job.spec.hosts_file:
            variables["BATCH_NODE_INDEX"] = str(attempt.task // (job.spec.tasks_per_node or 1))
        if GPUS in job.demand:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(attempt.gpus)
        item = given if isinstance(given, str) else None
        grant = Grant(id=attempt.id, task=attempt.task, attempt=attempt.index, variables=variables, item=item)
        if job.spec.submit_file:
            grant["item"] = None  # it has gone into macros, and {} means nothing there
            try:
                grant["plan"] = self._submit_files.plan(job, plan, attempt.task)
            except Fault as fault:
                grant["refusal"] = f"{fault.command or 'its submit file'}: {fault}"
        return grant
