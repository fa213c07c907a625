"""This module keeps what a person has asked to find in a cluster's history, until a poll looks for it."""

import math
import re
import time

LOOK_BACK = 7 * 86400
"""At most this many seconds of a cluster's history are read unasked."""


class Searches:
    """`Searches` are the ids, and the span of time, for which the next poll is to read the history."""

    def __init__(self) -> None:
        self.is_possible = True
        """This is false once the cluster has said that it keeps no history."""
        self.look_back: float = LOOK_BACK
        """This many seconds are read unasked."""
        self._ids: set[str] = set()
        self._since = math.inf
        self._read_since = math.inf

    def add_id(self, job_id: str) -> bool:
        """Have a job that we lack looked for. Return whether the history may have one with this id."""
        if not (self.is_possible and re.fullmatch("[1-9][0-9]{0,8}", job_id)):
            return False
        self._ids.add(job_id)
        return True

    def add_span(self, since: float) -> bool:
        """Have the jobs that ended since then looked for. Return whether some may not have been read."""
        if not self.is_possible or since >= min(self._read_since, time.time() - self.look_back):
            return False
        self._since = min(since, self._since)
        return True

    def take_ids(self) -> set[str]:
        """Return the ids to look for. They are asked for once, whatever comes of it."""
        ids, self._ids = self._ids, set()
        return ids

    def take_since(self) -> float:
        """Return the time to read back to, or infinity if nobody has asked for one."""
        since, self._since = self._since, math.inf
        return since

    def note_read(self, since: float) -> None:
        """Record that the history has been read back to this time."""
        self._read_since = min(self._read_since, since)
