"""This module works out one task of a submit file, which HTCondor calls a proc."""

import math
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from batch_backend.engines.local.launch import containers
from batch_backend.formats.htcondor import words
from batch_backend.formats.htcondor.procs import Cluster, Proc
from batch_backend.formats.htcondor.submit import SCRATCH
from batch_backend.model import inputs
from batch_backend.model.settings import Settings
from batch_backend.runner.protocol import Plan, Step, SubmitFileRun, Transfer
from batch_backend.scheduler.entities import Job
from batch_backend.store.submissions import Captured, Submissions

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "TF_NUM_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "GOMAXPROCS",
    "CUBACORES",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
)
_JOB_VARIABLES = (inputs.JOB_NAME, inputs.JOB_UID, inputs.TASK_COUNT)


class _LoadedJob(NamedTuple):
    """A `_LoadedJob` is what all the procs of one job are worked out from."""

    cluster: Cluster
    captured: Captured


def cluster_of(job: Job) -> int:
    """Return the job's cluster number: that of a node's latest try, or else the job's id."""
    node = job.progress.node
    return node.last_cluster if node and node.last_cluster else job.id


def reading_of(job: Job) -> int:
    """Return a number that changes whenever the job's spec does, for use in the key of a cache."""
    return job.progress.node.readings if job.progress.node else 0


class ProcPlanner:
    """A `ProcPlanner` expands a submit file's macros for one task, for the runner or the event log."""

    def __init__(self, settings: Settings, submissions: Submissions) -> None:
        self._settings = settings
        self._submissions = submissions
        self._loaded = lru_cache(maxsize=16)(self._load)

    def _load(self, job: Job, _reading: int) -> _LoadedJob:
        assert job.spec.submit_file
        captured = self._submissions.captured(job.id)
        cluster = Cluster(job.spec.submit_file.queues, cluster_of(job), job.spec.folder, captured.environment)
        return _LoadedJob(cluster, captured)

    def proc(self, job: Job, index: int) -> Proc:
        """Return the submit file's commands as they are for one task."""
        cluster, captured = self._loaded(job, reading_of(job))
        item = self._submissions.task_input(job.id, index) if captured.has_inputs else None
        return cluster.proc(index, item if isinstance(item, str) else None)

    def plan(self, job: Job, shared: Plan, index: int) -> Plan:
        """Return the job's shared plan, filled in for one task. Raise `Fault` if a value is wrong."""
        proc = self.proc(job, index)
        captured = self._loaded(job, reading_of(job)).captured.environment
        step = shared["steps"][0].copy()
        step["kind"] = "command"
        if proc.flag("noop_job"):
            step["words"] = ["/bin/sh", "-c", ":"]
            step.pop("container", None)
            return {**shared, "steps": [step]}
        scratch = f"{shared['logs']}/scratch/{index}"
        program = proc.executable
        if proc.sends_executable:
            program = f"{scratch}/{os.path.basename(program)}"
        threads = str(max(1, math.ceil(proc.request("cpus") or 1)))
        defaults = {
            "PYTHONUNBUFFERED": "1",
            **dict.fromkeys(_THREAD_COUNT_VARIABLES, threads),
            **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), scratch),
        }
        slot = {
            "BATCH_SYSTEM": "HTCondor",
            "_CONDOR_SCRATCH_DIR": scratch,
            "_CONDOR_JOB_IWD": scratch if proc.in_scratch else proc.folder,
            "_CONDOR_SLOT": "slot1",
        }
        own = proc.read("environment", words.environment)
        stated = {name: value.replace(SCRATCH, scratch) for name, value in own.items()}
        stated |= job.spec.variables | slot
        stated |= {name: shared["environment"][name] for name in _JOB_VARIABLES}
        inherited = words.inherited(proc.text("getenv"), captured)
        if "PWD" in inherited:
            inherited["PWD"] = slot["_CONDOR_JOB_IWD"]
        step["words"] = [program, *(argument.replace(SCRATCH, scratch) for argument in proc.arguments)]
        if proc.image:
            self._put_in_container(step, job, proc, scratch, captured, defaults | stated, inherited)
        launch = SubmitFileRun(
            cluster=cluster_of(job),
            folder=proc.folder,
            scratch=scratch,
            stdin=proc.path("input"),
            stdout=proc.path("output"),
            stderr=proc.path("error"),
            transfer=_transfer(proc) if proc.in_scratch else None,
            checkpoint_exit=job.spec.checkpoint_exit,
        )
        return {**shared, "steps": [step], "environment": defaults | inherited | stated, "launch": launch}

    def _put_in_container(
        self,
        step: Step,
        job: Job,
        proc: Proc,
        scratch: str,
        captured: Mapping[str, str],
        stated: dict[str, str],
        inherited: dict[str, str],
    ) -> None:
        """Change the step so that it runs in the proc's image.

        In the docker universe the program is the image's command. Otherwise it replaces the entry point.
        """
        container = job.spec.runnables[0].container
        program, *arguments = step["words"]
        if not container or not proc.image.startswith("docker://") or proc.image.startswith("docker://-"):
            raise words.Fault("every task of a job runs a docker:// image, or none does")
        entrypoint = None
        if program and (not proc.text("docker_image") or proc.flag("docker_override_entrypoint")):
            entrypoint = program
        elif program:
            arguments.insert(0, program)
        step["kind"] = "container"
        step["words"] = [proc.image.removeprefix("docker://"), *arguments]
        step["container"] = inside = containers.step(
            container.model_copy(update={"entrypoint": entrypoint}),
            job.spec,
            containers.runtime_for_order(self._settings, captured),
            environment=containers.client_environment(captured),
            variables=stated,
            secrets={name: value for name, value in inherited.items() if name not in stated},
            locate=str,
        )
        inside["in_folder"] = False  # it has its scratch folder instead
        inside["flags"] += [f"--volume={scratch}:{scratch}", f"--workdir={scratch}", "--interactive"]


def _transfer(proc: Proc) -> Transfer:
    return Transfer(
        executable=proc.executable if proc.sends_executable else None,
        inputs=proc.inputs,
        outputs=proc.outputs,
        remaps=proc.remaps,
        preserve_paths=proc.flag("preserve_relative_paths"),
        only_on_success=proc.text("when_to_transfer_output").lower() == "on_success",
    )
