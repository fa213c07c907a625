"""This module keeps a fault that repeats from filling the daemon's log."""

import logging
from collections import OrderedDict
from dataclasses import dataclass

_FIRST_QUIET_SECONDS = 60.0
_MAX_QUIET_SECONDS = 3600.0
_MAX_REMEMBERED = 1000


@dataclass
class _Repeats:
    """This counts the repeats of one message since it was last written."""

    written: float
    quiet_seconds: float = _FIRST_QUIET_SECONDS
    count: int = 0


class FoldRepeats(logging.Filter):
    """This filter lets a message through once, and then ever more seldom, with a count of its repeats."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: OrderedDict[tuple[str, str], _Repeats] = OrderedDict()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        key = (message, repr(record.exc_info[1]) if record.exc_info else "")
        repeats = self._seen.get(key)
        if not repeats:
            self._seen[key] = _Repeats(written=record.created)
            if len(self._seen) > _MAX_REMEMBERED:
                self._seen.popitem(last=False)
            return True
        if 0 <= record.created - repeats.written < repeats.quiet_seconds:
            repeats.count += 1
            return False
        if repeats.count:
            record.msg = f"{message} ({repeats.count:,} more times since it was last written)"
            record.args = None
        quiet_seconds = min(2 * repeats.quiet_seconds, _MAX_QUIET_SECONDS)
        self._seen[key] = _Repeats(written=record.created, quiet_seconds=quiet_seconds)
        return True
