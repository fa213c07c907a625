"""This module reads the values of sbatch's options. Each reader raises a `ValueError` that gives the form."""

import math
import re
import time
from datetime import UTC, datetime
from itertools import chain
from typing import Literal, NamedTuple

from batch_backend.model.limits import MAX_SECONDS, MAX_TASKS
from batch_backend.model.quotas import quota_name
from batch_backend.model.spec import Dependency
from batch_backend.model.targets import merged
from batch_backend.model.times import parse_start_time

_WHEN: dict[str, Literal["success", "any", "failure"]] = {
    "afterok": "success",
    "afterany": "any",
    "afternotok": "failure",
}
_TIMES_OF_DAY = {"midnight": "0:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_UNITS = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_MAX_LISTED = 10**6
"""An array that is not one range is listed index by index, and may have this many."""


class CannotHonour(ValueError):
    """The value is right, but asks for what only a cluster can do."""


class Array(NamedTuple):
    """An `Array` is the value of `--array`."""

    indexes: range | list[int]
    at_a_time: int | None


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise ValueError("give a whole number from 1 up")
    return int(text)


def least_nodes(text: str) -> int:
    return count(text.partition("-")[0])


def array(text: str) -> Array:
    listed, has_limit, limit = text.partition("%")
    spans = []
    for part in listed.removeprefix("[").removesuffix("]").split(","):
        bounds = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        if not bounds or int(bounds[2] or bounds[1]) < int(bounds[1]):
            raise ValueError("write it like 0-15, 1,3,5-7, 0-15:4 or 0-15%4")
        spans.append(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1, int(bounds[3] or 1)))
    if all(span.step == 1 for span in spans):
        spans = merged(spans)
    most = MAX_TASKS if len(spans) == 1 else _MAX_LISTED
    if sum(map(len, spans)) > most:
        raise ValueError(f"that is more than the limit of {most:,} tasks")
    indexes = spans[0] if len(spans) == 1 else sorted(set(chain(*spans)))
    return Array(indexes, count(limit) if has_limit and limit != "0" else None)


def mebibytes(text: str) -> int:
    size = re.fullmatch("([0-9]{1,12})(?:([KMGT])B?)?", text.upper())
    if not size:
        raise ValueError("write it like 500M or 4G")
    return math.ceil(int(size[1]) * 1024.0 ** ("KMGT".index(size[2] or "M") - 1))


def time_limit(text: str) -> int | None:
    """Return the seconds, rounded up to whole minutes as Slurm does, or None for no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    parts = re.fullmatch("(?:([0-9]{1,5})-)?([0-9]{1,8}(?::[0-9]{1,8}){0,2})", text)
    if not parts:
        raise ValueError("write it like 30 (minutes), 2:00:00 or 1-12:00")
    numbers = list(map(int, parts[2].split(":")))
    units = (3600, 60, 1) if parts[1] or len(numbers) == 3 else (60, 1)
    seconds = int(parts[1] or 0) * 86400 + sum(
        number * unit for number, unit in zip(numbers, units, strict=False)
    )
    return min(60 * math.ceil(seconds / 60), int(MAX_SECONDS)) or None


def gpus(text: str) -> int:
    """Read `2` or `a100:2`."""
    number = text.rpartition(":")[2]
    return 0 if number == "0" else count(number)


def gpus_of_gres(text: str) -> int:
    total = 0
    for entry in [] if text.lower() == "none" else text.split(","):
        name, *details = entry.removeprefix("gres:").removeprefix("gres/").split(":")
        if name != "gpu":
            raise CannotHonour(f"of the generic resources, this machine has only gpu, and not {name}")
        total += gpus(details[-1]) if details and details[-1].isdigit() else 1
    return total


def licences(text: str) -> dict[str, float]:
    entries = (entry.partition(":") for entry in text.split(","))
    return {quota_name(name.partition("@")[0]): count(amount or "1") for name, _, amount in entries}


def dependencies(text: str) -> list[Dependency]:
    found = []
    for condition in text.split(","):
        kind, *jobs = ["afterany", condition] if condition.isdigit() else condition.split(":")
        if "?" in text or kind in ("after", "aftercorr", "afterburstbuffer", "singleton"):
            raise CannotHonour("only afterok, afterany and afternotok, joined by commas, work here")
        if kind not in _WHEN or not jobs or not all(job.isdigit() for job in jobs):
            raise ValueError("write it like afterok:41:42, with the ids that `batch-tui jobs` shows")
        found += [Dependency(job=job, when=_WHEN[kind]) for job in jobs]
    return found


def begin(text: str) -> datetime:
    text = text.lower()
    if later := re.fullmatch(r"now(?:\+([0-9]{1,5})(second|minute|hour|day|week|)s?)?", text):
        return datetime.fromtimestamp(time.time() + int(later[1] or 0) * _UNITS[later[2] or ""], UTC)
    try:
        return parse_start_time(_TIMES_OF_DAY.get(text, text))
    except ValueError:
        raise CannotHonour("write it like now+1hour, 22:00 or 2027-01-31T22:00 to run it here") from None


def niceness(text: str) -> int:
    if not re.fullmatch("(-?[0-9]{1,9})?", text):
        raise ValueError("give a whole number")
    return int(text or 100)


def appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError("give append or truncate")
    return text[0].lower() == "a"
