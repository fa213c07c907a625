"""This module maps a cloud job's volumes to local folders, and its secrets to the submitter's variables."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from batch_backend.engines.local.launch import containers
from batch_backend.model.settings import Settings
from batch_backend.model.spec import JobSpec, Secrets, Submission, Volume
from batch_backend.runner import mounts

_MAX_PROBLEMS = 20
_UNSUPPORTED_FIELDS = {
    "encryptedVariables": "only Cloud KMS can decrypt these; use secretVariables, or export the variables",
    "secretVariables": "secrets cannot differ between tasks here; move them to taskSpec.environment",
}


class _Mount(NamedTuple):
    """A mount puts a local folder at a volume's path. `runner.mounts` reads it as a JSON list."""

    path: str
    folder: str
    read_only: bool


def resolve(submission: Submission, settings: Settings) -> tuple[JobSpec, list[str]]:
    """Return the spec with each volume's folder and each secret's variable filled in, and the problems."""
    spec = submission.spec
    has_containers = any(runnable.container for runnable in spec.runnables)
    has_secrets = spec.secrets or any(runnable.secrets for runnable in spec.runnables)
    if not (spec.volumes or spec.kept or has_containers or has_secrets):
        return spec, []
    spec = spec.model_copy(deep=True)
    problems = list(_resolve_volumes(spec, submission.mounts, settings.mounts))
    problems += _resolve_secrets(spec.secrets, submission, settings)
    for runnable in spec.runnables:
        problems += _resolve_secrets(runnable.secrets, submission, settings)
    if has_containers:
        problems += containers.problems(settings, submission.environment)
    for path in spec.kept:
        field = path.rpartition(".")[2]
        if field in _UNSUPPORTED_FIELDS:
            problems.append(f"{path}: {_UNSUPPORTED_FIELDS[field]}")
    problems = list(dict.fromkeys(problems))
    if len(problems) > _MAX_PROBLEMS:
        problems[_MAX_PROBLEMS:] = [f"and {len(problems) - _MAX_PROBLEMS:,} more problems of these kinds"]
    return spec, problems


def _resolve_volumes(spec: JobSpec, given: Mapping[str, str], settings: Mapping[str, str]) -> Iterator[str]:
    """Set each volume's folder, and yield the problems. `--mount` comes first, and the settings last."""
    for volume in spec.volumes:
        found = _find_folder(volume, given)
        if not found and not volume.folder:
            found = _find_folder(volume, settings)
        root, rest = found or (volume.folder, "")
        what = f"the volume {volume.label} at {volume.path}"
        if root is None:
            whole = volume.label if volume.kind != "gcs" else f"gs://{volume.remote.partition('/')[0]}"
            yield f"{what} has no local folder; give --mount {whole}=DIR, or set it under [mounts]"
        elif not (os.path.isabs(root) and os.path.isdir(root)):
            yield f"{what} is mapped to {root}, which is not a folder; create it, or give its full path"
        elif ".." in rest.split("/"):
            yield f"{what} leads out of {root}; take the '..' out of its remotePath"
        else:
            volume.folder = os.path.normpath(os.path.join(root, rest))
            if ":" in volume.folder and any(runnable.container for runnable in spec.runnables):
                yield f"{what} is mapped to {root}, but a container cannot mount a path with a colon in it"
    scripted = any(runnable.container is None and runnable.barrier is None for runnable in spec.runnables)
    if scripted and (needed := _to_mount(spec)) and not _can_mount():
        for path, folder, _ in needed:
            yield f"scripts need {path}, but this system allows no private mounts; `ln -s {folder} {path}`"


def _find_folder(volume: Volume, folders: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the folder of the longest name that covers the volume, and the volume's place within it."""
    known = {
        name.removeprefix("gs://").rstrip("/"): os.path.expanduser(path) for name, path in folders.items()
    }
    if folder := known.get(volume.path.rstrip("/")):
        return folder, ""
    parts = volume.remote.rstrip("/").split("/")
    for length in range(len(parts), 0, -1):
        if folder := known.get("/".join(parts[:length])):
            return folder, "/".join(part for part in parts[length:] if part)
    return None


def _resolve_secrets(secrets: Secrets, submission: Submission, settings: Settings) -> Iterator[str]:
    """Set each secret's variable, and yield the problems. `--secret` comes first, and the settings last."""
    for variable, secret in secrets.items():
        versionless = secret.name.partition("/versions/")[0]
        short = versionless.rpartition("/")[2]
        names = (secret.name, versionless, short)
        given = _first_value(submission.secret_sources, names)
        secret.source = given or secret.source or _first_value(settings.secrets, names) or variable
        if secret.source not in submission.environment:
            yield (
                f"the secret {secret.name} has no value; export {secret.source} before you submit, "
                f"or name another variable with --secret {short}=VARIABLE or under [secrets] in the settings"
            )


def _first_value(mapping: Mapping[str, str], keys: Iterable[str]) -> str | None:
    return next((mapping[key] for key in keys if mapping.get(key)), None)


def make_folders(spec: JobSpec) -> None:
    """Create the volumes' local folders, since a bucket's folder need not exist to be mounted."""
    for volume in spec.volumes:
        os.makedirs(volume.folder or "/", exist_ok=True)


def secret_values(secrets: Secrets, captured: Mapping[str, str]) -> dict[str, str]:
    """Return each secret's value, by the variable in which the task expects it."""
    return {variable: captured.get(secret.source or variable, "") for variable, secret in secrets.items()}


def local_path(spec: JobSpec, path: str) -> str:
    """Return where a path on one of the job's volumes really is. Any other path is unchanged."""
    for volume in sorted(spec.volumes, key=lambda volume: -len(volume.path)):
        if volume.folder and PurePosixPath(path).is_relative_to(volume.path):
            within = PurePosixPath(volume.folder, PurePosixPath(path).relative_to(volume.path))
            return f"{within}/" if path.endswith("/") else str(within)
    return path


def _to_mount(spec: JobSpec) -> list[_Mount]:
    """Return a mount for each volume whose folder is not already at the volume's path."""
    return [
        _Mount(volume.path, volume.folder, volume.read_only)
        for volume in spec.volumes
        if volume.folder and os.path.realpath(volume.path) != os.path.realpath(volume.folder)
    ]


def _mount_command(folders: list[_Mount]) -> list[str]:
    return [sys.executable, "-I", "-S", mounts.__file__, json.dumps(folders)]


def wrapper(spec: JobSpec) -> list[str]:
    """Return the words to put before a command so that it finds the job's volumes.

    This follows no link, as a path may hang. The wrapper itself leaves out a folder that is already in place.
    """
    folders = [
        _Mount(volume.path, volume.folder, volume.read_only)
        for volume in spec.volumes
        if volume.folder and os.path.normpath(volume.path) != os.path.normpath(volume.folder)
    ]
    return _mount_command(folders) if folders else []


@cache
def _can_mount() -> bool:
    trial = [*_mount_command([_Mount("/batch-tui-trial", "/dev", read_only=False)]), "/bin/sh", "-c", ":"]
    return sys.platform == "linux" and not subprocess.run(trial, capture_output=True, check=False).returncode
