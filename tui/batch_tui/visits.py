"""This module keeps what the dashboard remembers of an engine between visits, in the state folder."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel, Field, ValidationError


class Visit(BaseModel):
    """A `Visit` says up to when the user was shown what happened, and which failures they looked at."""

    announced_until: AwareDatetime | None = None
    """Every job that ended before this moment has been announced."""
    all_seen_until: AwareDatetime | None = None
    """Every job that failed before this moment has been looked at."""
    seen: dict[str, AwareDatetime] = Field(default_factory=dict)
    """These are the later ones that have, with the time at which each ended. Failing again makes one new."""

    def has_seen(self, job: str, end_time: datetime) -> bool:
        return self.seen.get(job) == end_time or end_time <= (self.all_seen_until or _LONG_AGO)


_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class VisitFile:
    """A `VisitFile` holds the `Visit` of one engine. Losing it costs little, so it raises no errors."""

    def __init__(self, home: Path, engine: str) -> None:
        self._path = home / f"dashboard.{quote(engine, safe='')}.json"

    def read(self) -> Visit:
        try:
            return Visit.model_validate_json(self._path.read_bytes())
        except (OSError, ValidationError):
            return Visit()

    def write(self, visit: Visit) -> None:
        """Replace the file in one step, as another dashboard may be reading it."""
        draft = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            try:
                draft.write_text(visit.model_dump_json())
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)
