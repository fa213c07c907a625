"""This module defines what `[engines.NAME]` may say when its kind is `google`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from batch_backend.model.settings import Duration

_ENDPOINT = r"(https://[\w.-]+|http://(127\.0\.0\.1|localhost|\[::1\]))(:\d{1,5})?(/[\w./~-]*)?"


def _endpoint(url: str) -> str:
    if not re.fullmatch(_ENDPOINT, url):
        raise ValueError("should be a URL that starts with https://, or with http:// for this machine alone")
    return url.rstrip("/")


Endpoint = Annotated[str, AfterValidator(_endpoint)]


class GoogleOptions(BaseModel):
    """`GoogleOptions` are the settings of one Google Batch engine."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    project: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.:-]*$")]
    location: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*$")]
    endpoint: Endpoint | None = None
    """A URL to use in place of Google's. It serves for the next two as well, unless they are given."""
    logging_endpoint: Endpoint | None = None
    compute_endpoint: Endpoint | None = None
    credentials: str | None = None
    """`default`, `none` or a file. If absent, `default`, or `none` where there is an endpoint."""
    interval: Annotated[Duration, Field(gt=0)] = 10
    """Seconds between polls."""
    timeout: Annotated[Duration, Field(gt=0)] = 20
    """Seconds that one request may take."""
    stale_after: Annotated[Duration, Field(gt=0)] = 10
    """Seconds for which a reader waits for a poll, before it is given old rows."""
    log_reads_per_minute: Annotated[int, Field(ge=1)] = 50
    """Google allows a project 60 in all."""

    def url(self, service: str) -> str:
        """Return where to reach the service `batch`, `logging` or `compute`."""
        own = {"logging": self.logging_endpoint, "compute": self.compute_endpoint}.get(service)
        return own or self.endpoint or f"https://{service}.googleapis.com"
