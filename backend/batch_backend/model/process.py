"""This module defines what a task inherits from the submitter's process, besides variables and umask."""

from typing import Annotated

from pydantic import Field

from batch_backend.model.base import Request

_Name = Annotated[str, Field(pattern="^[A-Z0-9_]{1,20}$")]
_Limit = Annotated[int, Field(ge=-1, lt=2**63)]


class ProcessAttributes(Request):
    """`ProcessAttributes` are those of the submitter's shell. `attributes.own_attributes` reads them."""

    limits: Annotated[dict[_Name, tuple[_Limit, _Limit]], Field(max_length=64)]
    """Each is a soft and a hard limit, by its name without `RLIMIT_`. No limit is -1."""
    niceness: Annotated[int, Field(ge=-20, le=20)]
    cpus: Annotated[list[Annotated[int, Field(ge=0, lt=2**16)]], Field(max_length=2**16)]
    ignored_signals: Annotated[list[_Name], Field(max_length=64)]
