"""This module defines how `serve` passes a Google Batch API request to the daemon, and gets the reply."""

import uuid
from typing import Annotated, Any

from pydantic import Field

from batch_backend.model.base import Model, Request
from batch_backend.model.fields import Text, Variables


class Submitter(Request):
    """A `Submitter` is what a new job takes from the `serve` command.

    `folder` goes into the job's spec, and the other fields are those of `Submission`.
    """

    folder: Text
    environment: Variables
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022
    fit: bool = False
    mounts: dict[Text, Text] = Field(default_factory=dict)
    secret_sources: dict[Text, Text] = Field(default_factory=dict)


class Call(Request):
    """A `Call` is one HTTP request that `serve` has let in."""

    method: str
    path: str
    """The path, without the prefix that holds the secret."""
    query: dict[str, str]
    body: str = ""
    submitter: Submitter | None = None
    """It is sent only with a POST, which may create a job."""
    id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    """It replaces a missing `requestId`, so that the call can be sent again if the daemon dies during it."""


class Reply(Model):
    """A `Reply` is the HTTP status and the JSON body that answer a `Call`."""

    code: int
    body: dict[str, Any]

    @classmethod
    def error(cls, code: int, status: str, message: str) -> "Reply":
        """Return an error in Google's form. `status` is its name for the error, such as NOT_FOUND."""
        return cls(code=code, body={"error": {"code": code, "message": message, "status": status}})
