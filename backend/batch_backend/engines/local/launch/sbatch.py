"""This module plans the attempts of an sbatch script that runs on this machine."""

import json
import math
import os

from batch_backend.formats.native import default_name
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.spec import JobSpec, NativeFile, name_from
from batch_backend.runner.protocol import Plan
from batch_backend.runner.sbatch import PROGRAM, Setup


def _job_name(spec: JobSpec, native: NativeFile, stated: str | None) -> str:
    """Return the name that Slurm would give the job, unless the user has given it another here."""
    if spec.name != (name_from(stated) if stated else default_name(native.path)):
        return spec.name
    return stated or os.path.basename(native.path)


def _sizes(spec: JobSpec, stated: dict[str, str]) -> dict[str, str]:
    """Return the variables that tell CPUs and memory, as the job has them after any `--fit` or edit."""
    cpus = max(1, math.floor(spec.needs.get(CPUS, 1)))
    sizes = {"SLURM_CPUS_ON_NODE": cpus, "SLURM_JOB_CPUS_PER_NODE": cpus}
    memory = int(spec.needs.get(MEMORY, 0))
    if_stated = {
        "SLURM_CPUS_PER_TASK": max(1, cpus // int(stated.get("SLURM_NTASKS", 1))),
        "SLURM_MEM_PER_NODE": memory,
        "SLURM_MEM_PER_CPU": memory // cpus,
    }
    sizes |= {name: size for name, size in if_stated.items() if name in stated}
    return {name: str(size) for name, size in sizes.items()}


def add_script(plan: Plan, spec: JobSpec, native: NativeFile) -> None:
    """Make the plan's one step run the script."""
    run = native.local
    assert run
    variables = run.variables | _sizes(spec, run.variables)
    variables["SLURM_JOB_NAME"] = _job_name(spec, native, run.variables.get("SLURM_JOB_NAME"))
    setup = Setup(
        job=plan["job"],
        script=f"{plan['logs']}/slurm_script",
        arguments=native.arguments,
        variables=variables,
        output=run.output,
        error=run.error,
        input=run.input,
        append=run.append,
    )
    plan["files"] = {setup["script"]: native.text or ""}
    plan["steps"][0]["words"] = [*PROGRAM, json.dumps(setup)]
