"""This module works out what each task of a Google job needs, under the names of Google's quota metrics."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from batch_backend.formats.google.allocation import DISK_METRICS, AllocationPolicy, InstancePolicy
from batch_backend.formats.google.schema import TaskGroup
from batch_backend.model.quotas import CPUS, DISK_QUOTAS, GPUS, MEMORY, is_gpu_quota
from batch_backend.model.units import MIB, parse_amount

_BOOT_IMAGE_GB = 10
_MIN_BOOT_GB = 30
_LOCAL_SSD_GB = 375
_GPU_WITH_OWN_METRIC = re.compile(r"nvidia-(?:tesla-)?((?:k80|p4|p100|v100|t4|a100|a100-80gb)(?:-vws)?)")


def task_needs(group: TaskGroup, allocation: AllocationPolicy | None) -> tuple[dict[str, float], float]:
    """Return a task's amounts by quota, and how many gigabytes of disk it needs in all."""
    compute = group.task_spec.compute_resource
    policy = allocation.instances[0].policy if allocation and allocation.instances else None
    policy = policy or InstancePolicy(accelerators=[], disks=[])
    tasks_per_vm = group.task_count_per_node or 1
    disks = list(_disks(policy, compute.boot_disk_mib * tasks_per_vm))

    gpus: defaultdict[str, int] = defaultdict(int)
    for accelerator in policy.accelerators:
        gpus[GPUS] += accelerator.count
        gpus[_gpu_metric(accelerator.type)] += accelerator.count

    needs = defaultdict(float, {CPUS: compute.cpu_milli / 1000, MEMORY: float(compute.memory_mib)})
    for name, count in gpus.items():
        share = count / tasks_per_vm
        needs[name] = math.ceil(share) if share > 1 else share
    for kind, size in disks:
        if metric := DISK_METRICS[kind]:
            needs[metric] += size / tasks_per_vm

    implied = {name: amount for name, amount in needs.items() if amount}
    stated = {name: parse_amount(name, text) for name, text in group.task_spec.needs.items()}
    return implied | stated, sum(size for _, size in disks) / tasks_per_vm


def is_hardware_quota(quota: str) -> bool:
    """Return whether a need for this quota can come from a job's GPUs and disks."""
    return is_gpu_quota(quota) or quota in DISK_QUOTAS


def _gpu_metric(kind: str) -> str:
    model = _GPU_WITH_OWN_METRIC.fullmatch(kind)
    return f"NVIDIA_{model[1].upper().replace('-', '_')}_GPUS" if model else "GPUS_PER_GPU_FAMILY"


def _disks(policy: InstancePolicy, extra_boot_mib: int) -> Iterator[tuple[str, int]]:
    """Yield the type and gigabytes of each disk that a VM would be given, except a default boot disk."""
    boot_kind = policy.boot_disk.type or "pd-balanced"
    if policy.boot_disk.size_gb:
        yield boot_kind, policy.boot_disk.size_gb
    elif extra_boot_mib:
        yield boot_kind, max(_MIN_BOOT_GB, _BOOT_IMAGE_GB + math.ceil(extra_boot_mib * MIB / 1e9))
    for attached in policy.disks:
        if (disk := attached.new_disk) is None:
            continue
        if disk.type == "local-ssd":
            yield disk.type, max(1, math.ceil(disk.size_gb / _LOCAL_SSD_GB)) * _LOCAL_SSD_GB
        else:
            yield disk.type or "pd-standard", disk.size_gb
