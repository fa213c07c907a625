"""This module defines what `config.toml` may say."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from batch_backend.model.states import Level
from batch_backend.model.units import parse_duration, parse_size


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _check_engine_name(text: str) -> str:
    if text == "local" or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", text):
        raise ValueError("name an engine with up to 32 letters, digits, _ and -, and not 'local'")
    return text


Duration = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value)))]
Size = Annotated[int, BeforeValidator(lambda value: parse_size(str(value)))]


class _Section(BaseModel):
    """A section is one table of the file. Its keys are in snake_case, and an unknown one is refused."""

    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)


class SeverityRule(_Section):
    """A `SeverityRule` gives `level` to lines that match `pattern`, whatever the built-in rules say."""

    pattern: Annotated[str, AfterValidator(_check_pattern)]
    level: Annotated[Level, BeforeValidator(lambda value: str(value).lower())]


class Retention(_Section):
    """`Retention` says which finished jobs are deleted. A value of 0 turns that rule off."""

    max_age: Duration = 90 * 86400
    """In seconds."""
    max_size: Size = 0
    """In bytes, for the logs of all jobs together."""


class Dashboard(_Section):
    """`Dashboard` holds the settings of the dashboard."""

    theme: Literal["dark", "light"] = "dark"
    ascii: bool = False
    """Whether to draw with ASCII characters only."""
    bell: Literal["never", "failures", "endings"] = "never"
    """When the terminal's bell rings: as a job fails, or as any job ends."""
    keys: dict[str, str] = Field(default_factory=dict)
    """Keys by action name, several separated by commas."""


class EngineSettings(_Section):
    """`EngineSettings` is a table `[engines.NAME]`.

    Its other keys are checked by that kind of engine, when it is first used.
    """

    model_config = ConfigDict(extra="allow")

    kind: str | None = None
    """`google`, `htcondor` or `slurm`. If absent, the engine's name."""


EngineName = Annotated[str, AfterValidator(_check_engine_name)]


class Settings(_Section):
    """`Settings` is the whole of `config.toml`. Durations are held in seconds, and sizes in bytes."""

    kill_grace: Duration = 10
    """Seconds between TERM and KILL."""
    log_cap: Annotated[Size, Field(ge=4096)] = 10 * 2**30
    """The most that is kept of one stream of an attempt."""
    min_free_disk: Size = 32 * 2**20
    """With less than this free under the home, nothing new starts."""
    enforce_memory: bool = False
    """Whether every job that asks for memory is treated as if it had `--enforce-memory`."""
    gpus: list[str] | None = None
    """Values for CUDA_VISIBLE_DEVICES. If absent, nvidia-smi is asked."""
    on_finish: str | list[str] | None = None
    """A command to run when a job ends: a line for the shell, or a list of arguments."""
    container_runtime: str | None = None
    """A name or a path. If absent, whichever of docker and podman is on the submitter's PATH."""
    mounts: dict[str, str] = Field(default_factory=dict)
    """The local folder to use for each bucket, NFS export or disk."""
    secrets: dict[str, str] = Field(default_factory=dict)
    """For each secret, the name of the submitter's variable that holds its value."""
    engines: dict[EngineName, EngineSettings] = Field(default_factory=dict)
    retention: Retention = Field(default_factory=Retention)
    severity: list[SeverityRule] = Field(default_factory=list)
    dashboard: Dashboard = Field(default_factory=Dashboard)
