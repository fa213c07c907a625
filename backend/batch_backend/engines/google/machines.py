"""This module estimates what one VM of a job draws on Compute Engine's quotas. Google does not say."""

import re

from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import JobSpec

_POLICY = "allocationPolicy.instances[0].policy"

# Machine families, by the quota that their CPUs count against and the disks that they can boot from
_PLAIN_CPU_QUOTA = {"", "n1", "e2", "custom", "f1", "g1"}
_OWN_CPU_QUOTA = {"n2", "n2d", "t2d", "t2a", "c2", "c2d", "c3", "m1", "m2", "m3"}
_GPU_QUOTA_ALONE = {"a2", "a3", "a4", "g2", "g4"}
_HYPERDISK_ONLY = {"n4", "c4", "c4a", "c4d"}
_NO_STANDARD_DISK = {"c3", "c3d", "h3", "g2", "a3"}

_DEFAULT_CPUS = 2
_DEFAULT_BOOT_GB = 30


def machine_type(spec: JobSpec) -> str:
    """Return the machine type that the job names, or nothing."""
    return str(spec.kept.get(f"{_POLICY}.machineType", ""))


def _cpu_quota(family: str) -> str:
    if family in _PLAIN_CPU_QUOTA:
        return CPUS
    return f"{family.upper()}_CPUS" if family in _OWN_CPU_QUOTA else "CPUS_PER_VM_FAMILY"


def vm_needs(spec: JobSpec, machine: str) -> dict[str, float]:
    """Return what one VM needs, by quota. `machine` is its type, or nothing if that is not known."""
    tasks = spec.tasks_per_node or 1
    family = machine.partition("-")[0]
    result = {name: amount * tasks for name, amount in spec.needs.items() if name not in (CPUS, MEMORY, GPUS)}
    if not any("bootDisk" in path for path in spec.hardware):
        result["SSD_TOTAL_GB"] = result.get("SSD_TOTAL_GB", 0) + _DEFAULT_BOOT_GB
    if built_in := re.fullmatch(r"a2-(high|mega|ultra)gpu-(\d+)g", machine):
        result["NVIDIA_A100_80GB_GPUS" if built_in[1] == "ultra" else "NVIDIA_A100_GPUS"] = int(built_in[2])
    if family not in _GPU_QUOTA_ALONE:
        size = re.search(r"(?:custom|standard|highmem|highcpu|megamem|ultramem)-(\d+)", machine)
        result[_cpu_quota(family)] = int(size[1]) if size else spec.needs.get(CPUS, _DEFAULT_CPUS) * tasks
    interfaces = spec.kept.get("allocationPolicy.network", {}).get("networkInterfaces", [{}])
    if addresses := sum(not interface.get("noExternalIpAddress") for interface in interfaces):
        result["IN_USE_ADDRESSES"] = addresses
    return result | {"INSTANCES": 1}


def is_spot(spec: JobSpec) -> bool:
    return spec.kept.get(f"{_POLICY}.provisioningModel") in ("SPOT", "PREEMPTIBLE")


def disk_problem(spec: JobSpec) -> str | None:
    """Return why the machine cannot boot from its disk, if so. Google would fail the job only later."""
    machine = machine_type(spec)
    disk = spec.hardware.get(f"{_POLICY}.bootDisk", {}).get("type", "")
    family = machine.partition("-")[0]
    if family in _HYPERDISK_ONLY and disk.startswith("pd-"):
        return f"bootDisk.type: a {machine} cannot boot from {disk}; use hyperdisk-balanced"
    if family in _NO_STANDARD_DISK and disk == "pd-standard":
        return f"bootDisk.type: a {machine} cannot boot from {disk}; use pd-balanced"
    return None
