"""This module reads, writes and combines sets of task indexes, such as the `3-9` of `41.3-9`."""

import re
from bisect import bisect_right
from collections.abc import Iterable

_RANGES = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?(,[0-9]{1,18}(-[0-9]{1,18})?)*")


def parse_ranges(text: str) -> list[range] | None:
    """Read `7`, `3-9` or `1,4-6`. Return None for any other text; a backward range comes out empty."""
    if not _RANGES.fullmatch(text):
        return None
    bounds = (part.split("-") for part in text.split(","))
    return [range(int(pair[0]), int(pair[-1]) + 1) for pair in bounds]


def merged(ranges: Iterable[range]) -> list[range]:
    """Return the same indexes in order, in as few ranges as will hold them."""
    result: list[range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if result and span.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


def ranges_of(indexes: Iterable[int]) -> list[range]:
    return merged(range(index, index + 1) for index in indexes)


def select(indexes: Iterable[int], among: list[range]) -> list[int]:
    """Return the indexes that lie in one of the ranges, which are sorted and do not overlap."""
    if not among:
        return []
    starts = [span.start for span in among]
    return [index for index in indexes if index in among[bisect_right(starts, index) - 1]]


def format_ranges(ranges: list[range], most: int | None = None) -> str:
    """Write ranges as `1,4-6`. If there are more than `most`, an ellipsis stands for the others."""
    parts = [str(span.start) if len(span) == 1 else f"{span.start}-{span[-1]}" for span in ranges[:most]]
    if len(parts) < len(ranges):
        parts.append("…")
    return ",".join(parts)
