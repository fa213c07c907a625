"""This module parses and formats durations, sizes and amounts, as people type and read them."""

import re

from batch_backend.model.limits import MAX_AMOUNT, MAX_SECONDS

MIB = 2**20

_NUMBER = r"(?:\d{1,20}(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|[smhd])\s*")
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b|i)?|(b))?")


def parse_duration(text: str) -> float:
    """Read `90`, `90s`, `5m` or `1h30m` as seconds."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    if not spelled or _DURATION_PART.sub("", spelled):
        raise ValueError(f"'{text}' is not a duration; write it like 90, 90s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(spelled))
    if seconds > MAX_SECONDS:
        raise ValueError(f"'{text}' is longer than the limit of 100 years")
    return seconds


def parse_size(text: str) -> int:
    """Read `512M`, `4G` or `1.5GiB` as bytes. Units are powers of 1024, and a bare number is MiB."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a size; write it like 512M, 4G or 1.5GiB")
    number, prefix, plain_bytes = match.groups()
    power = "bkmgt".index(plain_bytes or prefix or "m")
    return round(float(number) * (1 << (10 * power)))


def parse_amount(name: str, text: str) -> float:
    """Read an amount of a quota. One whose name ends in `_MIB` or `_GB` also takes a size."""
    if re.fullmatch(_NUMBER, text.strip()):
        amount = float(text)
    elif unit := _unit_of(name):
        amount = parse_size(text) / unit
    else:
        raise ValueError(f"'{text}' is not an amount of {name}; write a number, 0 or more")
    if amount > MAX_AMOUNT:
        raise ValueError(f"'{text}' is more than the limit of {MAX_AMOUNT:,.0f}")
    return amount


def _unit_of(name: str) -> int | None:
    """Return how many bytes one unit of the quota is, or None if it is not a size."""
    if name.endswith("_MIB"):
        return MIB
    return 2**30 if name.endswith("_GB") else None


def format_duration(seconds: float) -> str:
    """Write at most two units: `8ms`, `44s`, `6m03s`, `2h22m`, `3d04h`."""
    if 0 < seconds < 0.0995:
        return f"{max(1, round(seconds * 1000))}ms"
    if 0 < seconds < 9.95 and abs(seconds - round(seconds)) >= 0.05:
        return f"{seconds:.1f}s"
    whole = max(0, round(seconds))
    for big, small in (("d", "h"), ("h", "m"), ("m", "s")):
        count, rest = divmod(whole, int(_SECONDS[big]))
        if count:
            part = rest // int(_SECONDS[small])
            return f"{count}{big}{part:02}{small}" if part else f"{count}{big}"
    return f"{whole}s"


def format_size(size: float) -> str:
    """Write bytes as `512B`, `1.5M` or `96G`."""
    for unit in "BKMG":
        if size < 1000:
            return f"{format_number(round(size, 1 if size < 99.95 else 0))}{unit}"
        size /= 1024
    return f"{format_number(round(size, 1))}T"


def format_number(number: float) -> str:
    """Write a number with at most three decimals, and no trailing zeros."""
    return f"{number:.3f}".rstrip("0").rstrip(".")


def format_amount(name: str, amount: float) -> str:
    """Write an amount of a quota for a narrow place: `96G` of memory, `394G` of disk, `2` CPUs."""
    if not amount:
        return "0"
    if name.endswith("_MIB"):
        return format_size(amount * MIB)
    return format_number(round(amount, 2) or amount) + ("G" if name.endswith("_GB") else "")


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """Write a count with its noun: `1 task`, `2,000 tasks`. `nouns` is the plural, if it is irregular."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
