"""What stands in on this machine for a cloud job's volumes and secrets, and what has nothing to."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PurePosixPath

from batch_backend.engines.local.launch import containers
from batch_backend.model.settings import Settings
from batch_backend.model.spec import JobSpec, Secrets, Submission, Volume
from batch_backend.runner import mounts

_MOST_PROBLEMS = 20
_IMPOSSIBLE = {
    "encryptedVariables": "only Cloud KMS can decrypt these; use secretVariables, or export the variables",
    "secretVariables": "secrets cannot differ between tasks here; move them to taskSpec.environment",
}


def resolve(submission: Submission, settings: Settings) -> tuple[JobSpec, list[str]]:
    """The spec with each stand-in written into it, and the problems."""
    spec = submission.spec
    if not (
        spec.volumes or spec.secrets or spec.kept or any(it.container or it.secrets for it in spec.runnables)
    ):
        return spec, []
    spec = spec.model_copy(deep=True)
    problems = [*_volumes(spec, submission.mounts, settings.mounts)]
    for secrets in (spec.secrets, *(step.secrets for step in spec.runnables)):
        problems += _secrets(secrets, submission, settings)
    if any(step.container for step in spec.runnables):
        problems += containers.problems(settings, submission.environment)
    problems += [f"{path}: {fix}" for path in spec.kept if (fix := _IMPOSSIBLE.get(path.rpartition(".")[2]))]
    if len(problems := list(dict.fromkeys(problems))) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS:,} more problems of these kinds"]
    return spec, problems


def _volumes(spec: JobSpec, given: Mapping[str, str], settings: Mapping[str, str]) -> Iterator[str]:
    for volume in spec.volumes:
        found = _mapped(volume, given) or (None if volume.folder else _mapped(volume, settings))
        root, rest = found or (volume.folder, "")
        what = f"the volume {volume.label} at {volume.path}"
        if root is None:
            whole = volume.label if volume.kind != "gcs" else f"gs://{volume.remote.partition('/')[0]}"
            yield f"{what} has no local folder; give --mount {whole}=DIR, or set it under [mounts]"
        elif not (os.path.isabs(root) and os.path.isdir(root)):
            yield f"{what} is mapped to {root}, which is no folder; create it, or give its full path"
        elif ".." in rest.split("/"):
            yield f"{what} leads out of {root}; take the '..' out of its remotePath"
        else:
            volume.folder = os.path.normpath(os.path.join(root, rest))
            if ":" in volume.folder and any(step.container for step in spec.runnables):
                yield f"{what} is mapped to {root}, but a container cannot mount a path with a colon in it"
    scripted = any(step.container is None and step.barrier is None for step in spec.runnables)
    if scripted and (needed := _to_mount(spec)) and not _can_mount():
        for path, folder, _ in needed:
            yield f"scripts need {path}, but this system allows no private mounts; `ln -s {folder} {path}`"


def _mapped(volume: Volume, folders: Mapping[str, str]) -> tuple[str, str] | None:
    """The folder of the longest name that covers the volume, and the volume's place within it."""
    known = {name.removeprefix("gs://").rstrip("/"): os.path.expanduser(it) for name, it in folders.items()}
    if folder := known.get(volume.path.rstrip("/")):
        return folder, ""
    parts = volume.remote.rstrip("/").split("/")
    for length in range(len(parts), 0, -1):
        if folder := known.get("/".join(parts[:length])):
            return folder, "/".join(filter(None, parts[length:]))
    return None


def _secrets(secrets: Secrets, submission: Submission, settings: Settings) -> Iterator[str]:
    for variable, secret in secrets.items():
        versionless = secret.name.partition("/versions/")[0]
        names = (secret.name, versionless, short := versionless.rpartition("/")[2])
        given, usual = (
            [it[name] for name in names if name in it] for it in (submission.secret_sources, settings.secrets)
        )
        secret.source = next(filter(None, [*given, secret.source, *usual, variable]))
        if secret.source not in submission.environment:
            yield (
                f"the secret {secret.name} has no value; export {secret.source} before you submit, "
                f"or name another variable with --secret {short}=VARIABLE or under [secrets] in the settings"
            )


def make_folders(spec: JobSpec) -> None:
    """In a bucket, a folder need not exist to be mounted."""
    for volume in spec.volumes:
        os.makedirs(volume.folder or "/", exist_ok=True)


def secret_values(secrets: Secrets, captured: Mapping[str, str]) -> dict[str, str]:
    return {variable: captured.get(secret.source or variable, "") for variable, secret in secrets.items()}


def local_path(spec: JobSpec, path: str) -> str:
    """Where a path on one of the job's volumes really is. Any other path is unchanged."""
    for volume in sorted(spec.volumes, key=lambda volume: -len(volume.path)):
        if volume.folder and PurePosixPath(path).is_relative_to(volume.path):
            within = PurePosixPath(volume.folder, PurePosixPath(path).relative_to(volume.path))
            return str(within) + "/" * path.endswith("/")
    return path


def _to_mount(spec: JobSpec) -> list[tuple[str, str, bool]]:
    mapped = [(it.path, it.folder, it.read_only) for it in spec.volumes if it.folder]
    return [it for it in mapped if os.path.realpath(it[0]) != os.path.realpath(it[1])]


def _mounting(folders: list[tuple[str, str, bool]]) -> list[str]:
    return [sys.executable, "-I", "-S", mounts.__file__, json.dumps(folders)]


def wrapper(spec: JobSpec) -> list[str]:
    """What to put before a command so that it finds the job's volumes."""
    return _mounting(folders) if (folders := _to_mount(spec)) else []


@cache
def _can_mount() -> bool:
    trial = [*_mounting([("/batch-tui-trial", "/dev", False)]), "/bin/sh", "-c", ":"]
    return sys.platform == "linux" and not subprocess.run(trial, capture_output=True, check=False).returncode
