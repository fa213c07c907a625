"""This module says what the Google engine keeps in a job's `memo` and in the cursor of a log's copy.

Both are stored as JSON, so a key can never be renamed.
"""

from typing import TypedDict, cast

from batch_backend.engines.remote.records import RemoteJob


class GoogleMemo(TypedDict):
    """A `GoogleMemo` is the memo of a job on Google Batch."""

    name: str
    """Google's id for the job, which is the last part of its path."""
    digest: int
    """A checksum of its status, which shows whether it has changed."""
    listed: int | None
    """The digest that it had when its tasks were listed after its end."""
    stopped: float | None
    """When it was asked to stop."""
    machine: str
    """The machine type that Google chose or the job named, if either is known."""
    tasksPerVm: int
    logs: bool
    """Whether its output goes to Cloud Logging."""


class LogCursor(TypedDict, total=False):
    """A `LogCursor` says how far a log has been read. A pass is one query, read page by page to its end."""

    since: float
    """The time of receipt up to which earlier passes have read."""
    seen: dict[str, float]
    """By `TIME INSERT_ID`, when each entry was received that a pass may meet again."""

    # These are there only during a pass.
    filter: str
    began: float
    token: str
    """The token of the next page."""
    last: list[float | str]
    """The time and the insertId of the last entry that was read."""
    skip: list[float | str]
    """The `last` at which a token expired. No entry up to that one is copied again."""


def google_memo(job: RemoteJob) -> GoogleMemo:
    return cast(GoogleMemo, job.memo)
