"""This module reads moments as people type them, and knows the time zone of whoever reads a reply."""

import os
import re
import time
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from datetime import time as time_of_day
from urllib.parse import quote, unquote

from batch_backend.model.units import parse_duration

_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_YEARS = range(1971, 3000)

reader_zone: ContextVar[tzinfo | None] = ContextVar("reader_zone", default=None)
"""This is the time zone of the client whose request is being answered. None is the daemon's own."""


def _occurrences(text: str, now: float) -> list[datetime]:
    """Return when the local clock shows a time of day, from yesterday to tomorrow, or nothing for other text.

    When summer time ends, the clock shows some times twice. One that it skips is taken an hour later.
    """
    match = _CLOCK.fullmatch(text)
    if not match:
        return []
    clock = time_of_day(int(match[1]), int(match[2]), int(match[3] or 0))
    moments = set()
    for days in (-1, 0, 1):
        shown = datetime.combine(date.fromtimestamp(now) + timedelta(days), clock)
        moments |= {shown.timestamp(), max(shown.timestamp(), shown.replace(fold=1).timestamp())}
    return [datetime.fromtimestamp(moment, UTC) for moment in sorted(moments)]


def _iso_time(text: str) -> datetime:
    """Read an ISO date or time. One without a zone is local."""
    moment = datetime.fromisoformat(text.upper())
    if moment.year not in _YEARS:
        raise ValueError
    return moment.astimezone(UTC)


def parse_start_time(text: str, now: float | None = None) -> datetime:
    """Read `22:00` as the next time that the local clock shows it, `+2h` as from now, or an ISO time."""
    now = time.time() if now is None else now
    text = text.strip()
    if occurrences := _occurrences(text, now):
        return next(moment for moment in occurrences if moment.timestamp() > now)
    if text.startswith("+"):
        return datetime.fromtimestamp(now + parse_duration(text[1:]), UTC)
    with suppress(ValueError):
        return _iso_time(text)
    raise ValueError(f"'{text}' is not a time; write it like 22:00, +2h or 2027-01-31T22:00")


def parse_past_time(text: str, now: float | None = None) -> datetime:
    """Read `8:00` as the last time that the local clock showed it, `2h` as so long ago, or an ISO time.

    `today` and `yesterday` stand for the start of those days.
    """
    now = time.time() if now is None else now
    text = text.strip()
    if occurrences := _occurrences(text, now):
        return max(moment for moment in occurrences if moment.timestamp() <= now)
    days_ago = {"today": 0, "yesterday": 1}.get(text.lower())
    if days_ago is not None:
        return _iso_time(str(date.fromtimestamp(now) - timedelta(days_ago)))
    with suppress(ValueError):
        return _iso_time(text)
    with suppress(ValueError):
        return datetime.fromtimestamp(max(0, now - parse_duration(text.removeprefix("-"))), UTC)
    raise ValueError(f"'{text}' is not a time; write it like 2h, 8:00, yesterday or 2027-01-31")


def describe_own_zone() -> str:
    """Return this process's time zone for `zone_from`: its offset in seconds, and then the value of TZ."""
    return f"{time.localtime().tm_gmtoff} {quote(os.fsencode(os.environ.get('TZ', ''))[:100])}".rstrip()


def zone_from(description: str) -> tzinfo | None:
    """Return the zone that another process has described, or None if it is the same as this one's."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    if description == describe_own_zone():
        return None
    offset, _, name = description.partition(" ")
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(unquote(name).removeprefix(":"))
    return timezone(timedelta(seconds=int(offset)))  # TZ may be unset, or hold a rule such as JST-9
