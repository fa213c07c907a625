"""This module writes the command lines that run a container, and those that make sure that it is gone.

A container is not our child, and it outlives a docker or podman command that is killed. So each one
carries labels, by which it is found again whatever name its job gives it.
"""

import os
from collections.abc import Iterable

from batch_backend.runner.protocol import DEVICE_ORDER, DEVICES, MARKER, ContainerStep

_LABEL = "batch-tui"
_REMOVE = """runtime=$1; shift
for label; do
    found=$("$runtime" ps --all --quiet --filter "label=$label") || exit
    [ -z "$found" ] || "$runtime" rm --force --volumes $found >/dev/null 2>&1
done"""


def label(marker: str, step: int | None = None) -> str:
    """Return the label of all an attempt's containers, or of those of one step."""
    return f"{_LABEL}.attempt={marker}" if step is None else f"{_LABEL}.step={marker}.{step}"


def arguments(container: ContainerStep, number: int, words: list[str], granted: dict[str, str]) -> list[str]:
    """Return the command that runs step `number` in its container. The task's folder must be the current one.

    `granted` holds the variables of this attempt and step.
    """
    marker = granted[MARKER]
    # Only the granted GPUs are inside, and there they count from 0.
    inside = {name: value for name, value in granted.items() if name not in (MARKER, DEVICES, DEVICE_ORDER)}
    flags = [f"--env={name}={value}" for name, value in (container["variables"] | inside).items()]
    flags += [f"--env={name}" for name in container["secrets"]]  # by name: arguments are public
    flags += _gpu_flags(granted.get(DEVICES, container["gpus"]), container["podman"])
    if container["in_folder"]:
        flags += [f"--volume={os.getcwd()}:{os.getcwd()}", f"--workdir={os.getcwd()}", "--interactive"]
    cleanup = ["--rm", "--stop-timeout=0", f"--label={label(marker)}", f"--label={label(marker, number)}"]
    return [container["runtime"], "run", *cleanup, *flags, *container["flags"], *words]


def _gpu_flags(devices: str, podman: bool) -> list[str]:
    if podman:
        return [f"--device=nvidia.com/gpu={device}" for device in devices.split(",") if device]
    if devices == "all":
        return ["--gpus=all"]
    return [f'--gpus="device={devices}"'] if devices else []


def removal(runtime: str, labels: Iterable[str]) -> list[str]:
    """Return the command that removes every container with one of these labels."""
    return ["/bin/sh", "-c", _REMOVE, "sh", runtime, *labels]
