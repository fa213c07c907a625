"""This module keeps a set of indexes as its *edges*: the start and the stop of each range, in one list.

That is small to store however large the set is, and quick to change.
"""

from bisect import bisect_left, bisect_right

Edges = list[int]


def contains(edges: Edges, index: int) -> bool:
    return bisect_right(edges, index) % 2 == 1


def size(edges: Edges) -> int:
    return sum(edges[1::2]) - sum(edges[::2])


def add(edges: Edges, span: range) -> None:
    _set(edges, span, is_inside=True)


def remove(edges: Edges, index: int) -> None:
    _set(edges, range(index, index + 1), is_inside=False)


def _set(edges: Edges, span: range, *, is_inside: bool) -> None:
    """Drop the edges within the span, and give it one at each end where it differs from what is there."""
    low = bisect_left(edges, span.start)
    high = bisect_right(edges, span.stop)
    ends = ((span.start, low), (span.stop, high))
    edges[low:high] = [edge for edge, place in ends if (place % 2 == 1) != is_inside]
