"""This module writes the command lines that run a container, and those that make sure that it is gone.

A container is not our child, and it outlives a docker or podman command that is killed. So each one
carries labels, by which it is found again whatever name its job gives it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from batch_backend.runner.protocol import DEVICE_ORDER, DEVICES, MARKER, ContainerStep

_LABEL = "batch-tui"
_TRANSPORTS = ("containers-storage", "dir", "docker-archive", "docker-daemon", "oci", "oci-archive")
"""Podman takes these before a colon, for an image that is in no registry."""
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

    `granted` holds the variables of this attempt and step. This may wait for the runtime, so only the step's
    own process calls it.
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
    own_flags = container["flags"]
    if container["in_folder"] and not container["podman"] and _is_rootless(container):
        own_flags = [flag for flag in own_flags if flag != user_flag()]  # there, only root is our user
    image, *image_arguments = words
    if container["podman"] and _lacks_a_registry(image) and not _ask(container, "image", "exists", image)[0]:
        image = f"docker.io/{image}"  # which is what the name means to Docker and to Google
    return [container["runtime"], "run", *cleanup, *flags, *own_flags, image, *image_arguments]


def user_flag() -> str:
    return f"--user={os.getuid()}:{os.getgid()}"


def _lacks_a_registry(image: str) -> bool:
    first, slash, _ = image.partition("/")
    if first.partition(":")[0] in _TRANSPORTS and ":" in first:
        return False
    return not slash or not (first == "localhost" or "." in first or ":" in first)


def _is_rootless(container: ContainerStep) -> bool:
    return "name=rootless" in _ask(container, "info", "--format", "{{.SecurityOptions}}")[1]


def _ask(container: ContainerStep, *words: str) -> tuple[bool, str]:
    """Return whether this command of the runtime's succeeds, and what it prints."""
    import subprocess  # late, as only a step's own process needs it

    command = [container["runtime"], *words]
    with suppress(OSError):
        done = subprocess.run(command, env=container["environment"], capture_output=True, check=False)
        return not done.returncode, done.stdout.decode(errors="replace")
    return False, ""


def _gpu_flags(devices: str, podman: bool) -> list[str]:
    if podman:
        return [f"--device=nvidia.com/gpu={device}" for device in devices.split(",") if device]
    if devices == "all":
        return ["--gpus=all"]
    return [f'--gpus="device={devices}"'] if devices else []


def removal(runtime: str, labels: Iterable[str]) -> list[str]:
    """Return the command that removes every container with one of these labels."""
    return ["/bin/sh", "-c", _REMOVE, "sh", runtime, *labels]
