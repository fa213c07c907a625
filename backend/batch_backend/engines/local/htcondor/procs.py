"""Working out, for the runner and the event log, what one task of a submit file is."""

import math
import os
from collections.abc import Mapping
from functools import lru_cache

from batch_backend.engines.local.launch import containers
from batch_backend.formats.htcondor import words
from batch_backend.formats.htcondor.procs import Cluster, Proc
from batch_backend.formats.htcondor.submit import SCRATCH
from batch_backend.model.settings import Settings
from batch_backend.runner.protocol import Plan, Step, SubmitFileRun, Transfer
from batch_backend.scheduler.entities import Job
from batch_backend.store.submissions import Submissions

_THREAD_COUNTS = (
    *(
        "OMP_NUM_THREADS",
        "OMP_THREAD_LIMIT",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
    ),
    *("JULIA_NUM_THREADS", "TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "GOMAXPROCS", "CUBACORES"),
    *("PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
)
_OURS = ("BATCH_JOB_ID", "BATCH_JOB_UID", "BATCH_TASK_COUNT")


def cluster_of(job: Job) -> int:
    return (job.progress.node and job.progress.node.last_cluster) or job.id


def reading_of(job: Job) -> int:
    """Changes whenever the job's spec does."""
    return job.progress.node.readings if job.progress.node else 0


class ProcPlanner:
    def __init__(self, settings: Settings, submissions: Submissions) -> None:
        self._settings, self._submissions = settings, submissions
        self._cluster = lru_cache(maxsize=16)(self._make_cluster)

    def _make_cluster(self, job: Job, _reading: int) -> tuple[Cluster, dict[str, str], bool]:
        description, captured = job.spec.submit_file, self._submissions.captured(job.id)
        assert description
        cluster = Cluster(description.queues, cluster_of(job), job.spec.folder, captured.environment)
        return cluster, captured.environment, captured.has_inputs

    def proc(self, job: Job, index: int) -> Proc:
        cluster, _, has_items = self._cluster(job, reading_of(job))
        item = self._submissions.task_input(job.id, index) if has_items else None
        return cluster.proc(index, item if isinstance(item, str) else None)

    def plan(self, job: Job, shared: Plan, index: int) -> Plan:
        """The job's plan, made over for one task. Raises `Fault` if one of its values is wrong."""
        proc, captured = self.proc(job, index), self._cluster(job, reading_of(job))[1]
        step = shared["steps"][0].copy()
        if proc.flag("noop_job"):
            step["kind"], step["words"] = "command", ["/bin/sh", "-c", ":"]
            step.pop("container", None)
            return {**shared, "steps": [step]}
        scratch = f"{shared['logs']}/scratch/{index}"
        program = (
            f"{scratch}/{os.path.basename(proc.executable)}" if proc.sends_executable else proc.executable
        )
        threads = str(max(1, math.ceil(proc.request("cpus") or 1)))
        given = {
            "PYTHONUNBUFFERED": "1",
            **dict.fromkeys(_THREAD_COUNTS, threads),
            **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), scratch),
        }
        place = {
            "BATCH_SYSTEM": "HTCondor",
            "_CONDOR_SCRATCH_DIR": scratch,
            "_CONDOR_JOB_IWD": scratch if proc.in_scratch else proc.folder,
            "_CONDOR_SLOT": "slot1",
        }
        own = proc.read("environment", words.environment)
        stated = {name: it.replace(SCRATCH, scratch) for name, it in own.items()} | job.spec.variables | place
        stated |= {name: shared["environment"][name] for name in _OURS}
        inherited = words.inherited(proc.text("getenv"), captured)
        if "PWD" in inherited:
            inherited["PWD"] = place["_CONDOR_JOB_IWD"]
        step["kind"], step["words"] = (
            "command",
            [program, *(it.replace(SCRATCH, scratch) for it in proc.arguments)],
        )
        if proc.image:
            self._contain(step, job, proc, scratch, captured, given | stated, inherited)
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
        return {**shared, "steps": [step], "environment": given | inherited | stated, "launch": launch}

    def _contain(
        self,
        step: Step,
        job: Job,
        proc: Proc,
        scratch: str,
        captured: Mapping[str, str],
        stated: dict[str, str],
        inherited: dict[str, str],
    ) -> None:
        """In the docker universe the program is the image's command; else it is the entry point."""
        container, (program, *arguments) = job.spec.runnables[0].container, step["words"]
        if not container or not proc.image.startswith("docker://") or proc.image.startswith("docker://-"):
            raise words.Fault("every task of a job runs a docker:// image, or none does")
        replaces = program and (not proc.text("docker_image") or proc.flag("docker_override_entrypoint"))
        command = arguments if replaces or not program else [program, *arguments]
        step["kind"], step["words"] = "container", [proc.image.removeprefix("docker://"), *command]
        step["container"] = inside = containers.step(
            container.model_copy(update={"entrypoint": program if replaces else None}),
            job.spec,
            containers.runtime(self._settings, captured) or "docker",
            environment=containers.client_environment(captured),
            variables=stated,
            secrets={name: it for name, it in inherited.items() if name not in stated},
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
