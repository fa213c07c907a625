"""This module chooses docker or podman, prepares a container's step, and clears up after a dead runner."""

import asyncio
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from batch_backend.engines.common.user_files import Folders, Overdue
from batch_backend.model.inputs import HOSTS_FILE
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Container, JobSpec, Volume
from batch_backend.runner import containers
from batch_backend.runner.protocol import ContainerStep

log = logging.getLogger(__name__)
_search_paths = Folders()

# Podman first, because where both are found, `docker` is often a script that calls it.
_RUNTIMES = ("podman", "docker")
_REMOVAL_TIMEOUT = 60.0


def client_environment(captured: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for docker or podman: the submitter's, or the daemon's if none was captured."""
    return dict(captured if "PATH" in captured else os.environ)


def runtime(settings: Settings, captured: Mapping[str, str]) -> str | None:
    """Return the path of the container runtime to use, or None if there is none."""
    names = [settings.container_runtime] if settings.container_runtime else _RUNTIMES
    search = client_environment(captured).get("PATH", os.defpath)
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    return None


def runtime_for_order(settings: Settings, captured: Mapping[str, str]) -> str:
    """Return the runtime's path, or only its name if it is gone or a folder of the PATH does not answer."""
    with suppress(Overdue):
        if path := _search_paths.call(captured.get("PATH", ""), partial(runtime, settings, captured)):
            return path
    return settings.container_runtime or "docker"


def problems(settings: Settings, captured: Mapping[str, str]) -> Iterator[str]:
    """Yield the reason why no container can run here, if there is one."""
    if runtime(settings, captured):
        return
    if named := settings.container_runtime:
        yield f"the job runs a container, but the settings' container_runtime, {named}, is not there"
    else:
        yield "the job runs a container, but neither docker nor podman is on the PATH; install one"


def _at_its_own_path(volume: Volume) -> str:
    mount = f"{volume.path}:{volume.path}"
    return f"{mount}:ro" if volume.read_only else mount


def step(
    container: Container,
    spec: JobSpec,
    program: str,
    *,
    environment: dict[str, str],
    variables: dict[str, str],
    secrets: dict[str, str],
    locate: Callable[[str], str],
) -> ContainerStep:
    """Return how the runner is to run the container. `locate` maps a path of the job's VM to this machine."""
    podman = "podman" in os.path.basename(program)

    def volume_flag(text: str) -> str:
        outside, colon, rest = text.partition(":")
        return f"--volume={locate(outside)}{colon}{rest}"

    mounts = container.volumes or [_at_its_own_path(volume) for volume in spec.volumes]
    flags = [volume_flag(mount) for mount in mounts]
    if hosts := variables.get(HOSTS_FILE):
        flags.append(f"--volume={hosts}:{hosts}:ro")
    if container.block_network:
        flags.append("--network=none")
    if container.entrypoint:
        flags.append(f"--entrypoint={container.entrypoint}")
    if container.in_folder and not podman:  # podman's root is the user who runs it
        flags.append(containers.user_flag())
    gpus = ""
    options = iter(container.options)
    for option in options:
        name, equals, value = option.partition("=")
        if name == "--gpus":  # which of this machine's it gets is for the scheduler to say
            gpus = "all" if equals or next(options, "") else ""
        elif name in ("-v", "--volume"):
            flags.append(volume_flag(value if equals else next(options, "")))
        else:
            flags.append(option)
    return ContainerStep(
        runtime=program,
        podman=podman,
        environment=environment | secrets,
        flags=flags,
        variables=variables,
        secrets=list(secrets),
        gpus=gpus,
        in_folder=container.in_folder,
    )


async def remove(settings: Settings, captured: Mapping[str, str], markers: Iterable[str]) -> None:
    """End and remove every container of these attempts."""
    if not (program := runtime(settings, captured)):
        return
    command = containers.removal(program, map(containers.label, markers))
    process = await asyncio.create_subprocess_exec(*command, env=client_environment(captured))
    try:
        await asyncio.wait_for(process.wait(), _REMOVAL_TIMEOUT)
    except TimeoutError:
        log.warning("%s did not remove the containers of a lost attempt in time", program)
        process.kill()
