"""This module turns the scheduler's orders into the runner's, by adding what each task needs to run."""

import math
import os
import sys
from functools import lru_cache
from typing import NamedTuple

from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.procs import ProcPlanner, reading_of
from batch_backend.engines.local.inheritance import as_attributes
from batch_backend.engines.local.launch import containers, sbatch, volumes
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model import inputs, task_commands
from batch_backend.model.placeholders import fill, placeholders_in
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.task_commands import TaskCommands
from batch_backend.runner.protocol import (
    DEVICE_ORDER,
    DEVICES,
    MARKER,
    Control,
    Grant,
    Limit,
    Order,
    Plan,
    Start,
    Step,
    Variable,
)
from batch_backend.scheduler.entities import ONE, Attempt, Job
from batch_backend.scheduler.messages import ControlOrder, StartOrder, TimeLimitOrder

_EXPORT_COMMAND = [sys.executable, "-P", "-m", "batch_backend.logs.export"]
_GOOGLE_HOSTS_PATH = "/etc/cloudbatch-taskgroup-hosts"


def marker(uid: str, attempt: Attempt) -> str:
    """Return the value of `MARKER` for this attempt of the job with this uid."""
    return f"{uid}.{attempt.id}"


def _step(number: int, runnable: Runnable) -> Step:
    step = Step(
        label=f"runnable {number} ({runnable.name})" if runnable.name else f"runnable {number}",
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
            step["kind"] = kind
            step["words"] = [text]
    if runnable.barrier is not None:
        step["label"] = f"barrier {runnable.barrier or number}"
    return step


def _add_placeholders(step: Step, rewritten: task_commands.Step) -> None:
    """Make the step take each task's values from the variables of its grant."""
    if rewritten.code is not None:
        step["words"] = [rewritten.code]
    elif rewritten.arguments:
        image = step["words"][:1] if step["kind"] == "container" else []
        templates = [*((word,) for word in image), *rewritten.arguments]
        if placeholders_in(templates):
            step["templates"] = [
                [piece if isinstance(piece, str) else Variable(variable=piece.variable) for piece in template]
                for template in templates
            ]
        else:
            step["words"] = [fill(template, {}) for template in templates]


def _is_input_variable(name: str) -> bool:
    return name == inputs.ITEM or name.startswith((inputs.PARAM_PREFIX, inputs.PART_PREFIX))


class _PlannedJob(NamedTuple):
    """This is a job's plan, with what is needed to write the grant of any of its tasks."""

    plan: Plan
    has_inputs: bool
    commands: TaskCommands | None
    """This is None if its tasks have no parameters, outputs or folders of their own."""
    spec: JobSpec
    """The plan was made from this spec, which an edit replaces."""


class Planner:
    """The planner writes the runner's orders. It keeps the plans of the jobs that started tasks last."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._submissions = context.store.submissions
        self._plan = lru_cache(maxsize=16)(self._make_plan)
        self._submit_files = ProcPlanner(context.settings, self._submissions)

    def translate(self, order: StartOrder | ControlOrder | TimeLimitOrder) -> Order:
        if isinstance(order, ControlOrder):
            return Control(op=order.op, ids=order.attempts)
        if isinstance(order, TimeLimitOrder):
            return Limit(op="limit", ids=order.attempts, seconds=order.seconds)
        planned = self._current_plan(order.job)
        planned.plan["cpus"] = order.job.demand.get(CPUS, 0) / ONE
        grants = [
            self._grant(order.job, planned, attempt, retries_left) for attempt, retries_left in order.attempts
        ]
        return Start(op="start", mode=order.mode, plan=planned.plan, grants=grants)

    def _current_plan(self, job: Job) -> _PlannedJob:
        planned = self._plan(job, reading_of(job))
        if planned.spec is job.spec:
            return planned
        self._plan.cache_clear()
        return self._plan(job, reading_of(job))

    def _make_plan(self, job: Job, _reading: int) -> _PlannedJob:
        """Return the job's plan.

        `_reading` is only part of the cache's key: a DAG's node has a new spec each time its file is read.
        """
        spec = job.spec
        captured = self._submissions.captured(job.id)
        # A job submitted by a task must not take that task's inputs for its own.
        inherited = {
            name: value for name, value in captured.environment.items() if not _is_input_variable(name)
        }
        job_variables = inputs.job_variables(spec.name, captured.uid, spec.task_count)
        stated = spec.variables | job_variables
        plan = Plan(
            job=job.id,
            steps=[_step(number, runnable) for number, runnable in enumerate(spec.runnables)],
            folder=spec.folder,
            umask=captured.umask,
            environment={"PYTHONUNBUFFERED": "1"} | inherited | {"PWD": spec.folder} | stated,
            timeout=spec.timeout,
            checkpoint_exit=spec.checkpoint_exit,
            kill_grace=self._context.settings.kill_grace,
            logs=str(self._context.home.logs(job.id)),
            log_cap=self._context.settings.log_cap,
        )
        if memory := spec.needs.get(MEMORY):
            plan["memory_mib"] = memory
            if spec.enforce_memory or self._context.settings.enforce_memory:
                plan["enforce_memory"] = True
        if process := self._submissions.process_attributes(job.id):
            plan["attributes"] = as_attributes(process)
        if spec.stall_timeout:
            plan["stall_timeout"] = spec.stall_timeout
        if spec.fail_on:
            plan["fail_on"] = spec.fail_on
        if spec.creates and spec.success_exit:
            plan["success_exit"] = spec.success_exit
        self._add_vm_features(plan, spec, inherited, stated)
        commands = None
        has_axes = spec.params or (captured.has_inputs and not spec.submit_file)  # there, items fill macros
        if has_axes or spec.creates or spec.task_folder:
            commands = TaskCommands(spec, self._submissions.task_params(job.id).axes)
            for step, rewritten in zip(plan["steps"], commands.steps, strict=True):
                _add_placeholders(step, rewritten)
        if spec.native:
            sbatch.add_script(plan, spec, spec.native)
        return _PlannedJob(
            plan=plan,
            has_inputs=captured.has_inputs,
            commands=commands,
            spec=spec,
        )

    def _add_vm_features(
        self, plan: Plan, spec: JobSpec, captured: dict[str, str], stated: dict[str, str]
    ) -> None:
        """Add what a job written for Google's VMs expects: volumes, secrets, containers and a hosts file.

        `stated` holds the job's own variables and ours, which are all that a container may see.
        """
        secrets = volumes.secret_values(spec.secrets, captured)
        hosts = f"{plan['logs']}/hosts"
        if spec.hosts_file:
            nodes = math.ceil(spec.task_count / (spec.tasks_per_node or 1))
            plan["files"] = {hosts: "localhost\n" * nodes}
            stated |= {
                inputs.HOSTS_FILE: hosts,
                "BATCH_NODE_COUNT": str(nodes),
                "BATCH_MAIN_NODE_HOSTNAME": "localhost",
            }
        plan["environment"] |= stated | secrets
        plan["wrapper"] = volumes.wrapper(spec)

        def locate(path: str) -> str:
            if spec.hosts_file and path == _GOOGLE_HOSTS_PATH:
                return hosts
            return volumes.local_path(spec, path)

        if spec.logs_path:
            path = os.path.join(spec.folder, locate(spec.logs_path))
            plan["export"] = [*_EXPORT_COMMAND, path, stated[inputs.JOB_UID]]
        for step, runnable in zip(plan["steps"], spec.runnables, strict=True):
            step_secrets = volumes.secret_values(runnable.secrets, captured)
            if container := runnable.container:
                job_secrets = {
                    name: value for name, value in secrets.items() if name not in runnable.variables
                }
                step["kind"] = "container"
                step["words"] = [container.image, *container.arguments]
                step["container"] = containers.step(
                    container,
                    spec,
                    containers.runtime_for_order(self._context.settings, captured),
                    environment=containers.client_environment(captured),
                    variables={"PYTHONUNBUFFERED": "1"} | stated,
                    secrets=job_secrets | step_secrets,
                    locate=locate,
                )
                continue
            step["variables"] = step["variables"] | step_secrets
            if runnable.script_path:
                step["words"] = [locate(runnable.script_path)]

    def _grant(self, job: Job, planned: _PlannedJob, attempt: Attempt, retries_left: int) -> Grant:
        plan = planned.plan
        uid = plan["environment"][inputs.JOB_UID]
        task_input = self._submissions.task_input(job.id, attempt.task) if planned.has_inputs else None
        variables = inputs.input_variables(task_input)
        variables |= inputs.attempt_variables(uid, attempt.task, attempt.index, retries_left)
        variables[MARKER] = marker(uid, attempt)
        if job.spec.hosts_file:
            variables["BATCH_NODE_INDEX"] = str(attempt.task // (job.spec.tasks_per_node or 1))
        if GPUS in job.demand:
            variables[DEVICES] = ",".join(attempt.gpus)
            variables[DEVICE_ORDER] = "PCI_BUS_ID"  # as nvidia-smi numbers them
        grant = Grant(id=attempt.id, task=attempt.task, attempt=attempt.index, variables=variables, item=None)
        if attempt.timeout != plan["timeout"]:
            grant["timeout"] = attempt.timeout
        if attempt.memory_mib and attempt.memory_mib != plan.get("memory_mib"):
            grant["memory_mib"] = attempt.memory_mib
        if commands := planned.commands:
            params = self._submissions.task_params(job.id).of(attempt.task)
            grant["variables"] |= commands.variables(params)
            if job.spec.task_folder:
                grant["folder"] = commands.folder(params)
            if job.spec.creates:
                grant["creates"] = commands.outputs(params)
                grant["force"] = job.is_forced(attempt.task)
        if job.spec.submit_file:
            try:
                grant["plan"] = self._submit_files.plan(job, plan, attempt.task)
            except Fault as fault:
                grant["refusal"] = f"{fault.command or 'its submit file'}: {fault}"
        return grant
