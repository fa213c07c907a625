"""Choosing docker or podman, preparing a container's step, and clearing up after a dead runner."""

import asyncio
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping

from batch_backend.model.settings import Settings
from batch_backend.model.spec import Container, JobSpec
from batch_backend.runner import containers
from batch_backend.runner.protocol import ContainerStep

log = logging.getLogger(__name__)

# Podman first, because where both are found, `docker` is often a script that calls it.
_RUNTIMES = ("podman", "docker")
_PATIENCE = 60.0


def client_environment(captured: Mapping[str, str]) -> dict[str, str]:
    """For the runtime's command. A submit file may have captured nothing; then the daemon's has to do."""
    return dict(captured if "PATH" in captured else os.environ)


def runtime(settings: Settings, captured: Mapping[str, str]) -> str | None:
    names = [settings.container_runtime] if settings.container_runtime else _RUNTIMES
    search = client_environment(captured).get("PATH", os.defpath)
    return next(filter(None, (shutil.which(name, path=search) for name in names)), None)


def problems(settings: Settings, captured: Mapping[str, str]) -> Iterator[str]:
    if runtime(settings, captured):
        return
    if named := settings.container_runtime:
        yield f"the job runs a container, but the settings' container_runtime, {named}, is not there"
    else:
        yield "the job runs a container, but neither docker nor podman is on the PATH; install one"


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
    """`locate` says where a path of the job's VM is on this machine."""
    podman = "podman" in os.path.basename(program)

    def volume(text: str) -> str:
        outside, colon, rest = text.partition(":")
        return f"--volume={locate(outside)}{colon}{rest}"

    own = [f"{it.path}:{it.path}" + ":ro" * it.read_only for it in spec.volumes]
    flags = list(map(volume, container.volumes or own))
    if hosts := variables.get("BATCH_HOSTS_FILE"):
        flags.append(f"--volume={hosts}:{hosts}:ro")
    if container.block_network:
        flags.append("--network=none")
    if container.entrypoint:
        flags.append(f"--entrypoint={container.entrypoint}")
    if container.in_folder and not podman:  # podman's root is the user who runs it
        flags.append(f"--user={os.getuid()}:{os.getgid()}")
    gpus, options = "", iter(container.options)
    for option in options:
        name, equals, value = option.partition("=")
        if name == "--gpus":  # which of this machine's it gets is for the scheduler to say
            gpus = "all" if equals or next(options, "") else ""
        elif name in ("-v", "--volume"):
            flags.append(volume(value if equals else next(options, "")))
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
        await asyncio.wait_for(process.wait(), _PATIENCE)
    except TimeoutError:
        log.warning("%s did not remove the containers of a lost attempt in time", program)
        process.kill()
