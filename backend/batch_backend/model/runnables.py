"""This module defines the steps of an attempt, and the volumes and secrets that they use."""

import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from batch_backend.model.base import Request
from batch_backend.model.fields import (
    Seconds,
    Text,
    VariableName,
    Variables,
)
from batch_backend.model.htcondor import Description


def image_name(text: str) -> str:
    """Return the text if it can name a container image, and raise `ValueError` if not."""
    if not text or text.startswith("-") or len(text.split()) > 1:
        raise ValueError("name an image, such as docker.io/library/busybox")
    return text


class Container(Request):
    """A `Container` is an image that docker or podman runs.

    It sees the job's stated variables and the `BATCH_` ones, never the submitter's.
    """

    image: Annotated[Text, AfterValidator(image_name)]
    entrypoint: Text | None = None
    arguments: list[Text] = Field(default_factory=list)
    """They replace the image's CMD."""
    options: list[Text] = Field(default_factory=list)
    """Flags of `docker run`."""
    volumes: list[Text] = Field(default_factory=list)
    """Each is `HOST:INSIDE[:ro]`.

    With none, the container has every volume of the job, at that volume's path.
    """
    block_network: bool = False
    in_folder: bool = False
    """Whether the task's folder is mounted at the same path, and the container starts there as the submitter.
    """


class Volume(Request):
    """A `Volume` is remote storage that a task expects at `path`."""

    kind: Literal["gcs", "nfs", "disk"]
    remote: Text
    """`BUCKET/PATH`, `SERVER:/PATH` or a device's name."""
    path: Text
    options: list[Text] = Field(default_factory=list)
    """Options of the mount, such as `ro`."""
    folder: Text | None = None
    """The local folder that is used in its place. The local engine fills this in."""

    @property
    def label(self) -> str:
        """Return the volume's name as messages give it."""
        return f"gs://{self.remote}" if self.kind == "gcs" else self.remote

    @property
    def read_only(self) -> bool:
        return "ro" in re.split(r"[\s,]+", " ".join(self.options))


class Secret(Request):
    """A `Secret` refers to a value that a task gets in a variable, and that the spec never holds."""

    name: Text
    """Its name in Google's Secret Manager."""
    source: Text | None = None
    """The submitter's variable that holds the value here. The local engine fills this in."""


Secrets = dict[VariableName, Secret]


class LocalSbatch(Request):
    """A `LocalSbatch` holds what an sbatch script's directives say about running it on this machine.

    Its needs, limits and array are in the spec.
    """

    variables: Variables
    """The SLURM_ variables that all its attempts share."""
    output: Text | None = None
    """This, `error` and `input` are file name patterns, as sbatch has them."""
    error: Text | None = None
    input: Text | None = None
    append: bool = False


class NativeFile(Request):
    """A `NativeFile` is an sbatch script, a submit file or a DAG that is run as it is."""

    kind: Literal["slurm", "submit", "dag"]
    path: Text
    """The path from the job's folder. It is empty if the cluster does not say."""
    summary: str
    """What to show as the job's command."""
    text: Text | None = None
    """The content, if it did not come from a file."""
    force: bool = False
    """Whether a DAG starts over, ignoring its rescue files."""
    arguments: list[Text] = Field(default_factory=list)
    """The arguments of an sbatch script."""
    local: LocalSbatch | None = None
    """This is set if it is an sbatch script for the local engine. Then `text` is set too."""

    def with_arguments(self, arguments: Sequence[str]) -> Self:
        """Return the same script with these arguments, which its summary shows too."""
        if not arguments:
            return self
        changes = {"arguments": list(arguments), "summary": shlex.join([self.path, *arguments])}
        return self.model_validate(dict(self) | changes)


class Runnable(Request):
    """A `Runnable` is one step of an attempt.

    Exactly one of `command`, `shell`, `script`, `script_path`, `container`, `barrier`, `htcondor` and
    `native` is set, except that `htcondor` may have a `container` beside it.
    """

    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """An argument list, run as it is."""
    shell: Text | None = None
    """A line for `bash -c`."""
    script: Text | None = None
    """A script's text. Its first line may name an interpreter; otherwise `/bin/sh` runs it."""
    script_path: Text | None = None
    """The path of a script."""
    container: Container | None = None
    barrier: str | None = None
    """The step waits until every task of the job has come this far. The text is only a label."""
    htcondor: Description | None = None
    """A submit file. If it names an image, `container` is set too."""
    native: NativeFile | None = None

    name: str | None = None
    variables: Variables = Field(default_factory=dict)
    """Variables for this step, on top of the job's."""
    secrets: Secrets = Field(default_factory=dict)
    ignore_exit_status: bool = False
    """If set, a failure of this step does not fail the task."""
    background: bool = False
    """If set, the next step starts at once."""
    always_run: bool = False
    """If set, the step runs even after an earlier one has failed."""
    timeout: Seconds | None = None
    """The time limit of this step, in seconds."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = (
            self.command,
            self.shell,
            self.script,
            self.script_path,
            self.htcondor or self.container,
            self.barrier,
            self.native,
        )
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("give exactly one of command, shell, script, scriptPath, container and barrier")
        return self

    @property
    def summary(self) -> str:
        """Return what the step runs, as text to show."""
        if file := self.htcondor or self.native:
            return file.summary
        if self.command:
            return shlex.join(self.command)
        if container := self.container:
            entrypoint = [container.entrypoint] if container.entrypoint else []
            return shlex.join([container.image, *entrypoint, *container.arguments])
        if self.barrier is not None:
            return f"barrier {self.barrier}".strip()
        return (self.shell or self.script or self.script_path or "").strip()
