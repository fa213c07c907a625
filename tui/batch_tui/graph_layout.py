"""This module places the jobs of a graph in columns and rows, with lines between them that never cross."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

Parents = Mapping[str, Sequence[str]]
"""A graph is given as the jobs that each job waits for."""

_JUNCTIONS = dict(
    zip(["lr", "lrd", "lru", "lrud", "ld", "lu", "lud", "rd", "ru", "rud", "ud"], "─┬┴┼┐┘┤┌└├│", strict=True)
)
"""These are the box characters, by the arms that they have: left, right, up and down."""


class Spot(NamedTuple):
    """A `Spot` is a job in its column, or in a later column a line on its way from `job` to the job `to`."""

    column: int
    job: str
    to: str = ""


class Bundle(NamedTuple):
    """A `Bundle` is one vertical line between two columns. Each target waits for every source."""

    sources: tuple[Spot, ...]
    targets: tuple[Spot, ...]


class Drawing(NamedTuple):
    """A `Drawing` gives each spot its row, and lists the lines between them."""

    rows: dict[Spot, int]
    bundles: list[Bundle]

    def junctions(self) -> dict[tuple[int, int], str]:
        """Return the three characters that stand between a column and the next, by column and row."""
        junctions = {}
        for sources, targets in self.bundles:
            left = {self.rows[spot] for spot in sources}
            right = {self.rows[spot] for spot in targets}
            first, last = min(left | right), max(left | right)
            for row in range(first, last + 1):
                has_arm = {"l": row in left, "r": row in right, "u": row > first, "d": row < last}
                middle = _JUNCTIONS["".join(arm for arm in "lrud" if has_arm[arm])]
                before = "─" if row in left else " "
                after = "─" if row in right else " "
                junctions[sources[0].column, row] = before + middle + after
        return junctions


def depths(parents: Parents) -> dict[str, int]:
    """Return each job's column, in an order that has every job after those it waits for."""
    depth: dict[str, int] = {}
    for job in TopologicalSorter(parents).static_order():
        depth[job] = max((depth[parent] + 1 for parent in parents[job]), default=0)
    return depth


def _links(parents: Parents) -> dict[Spot, list[Spot]]:
    """Return the spots in the next column that each spot leads to. An edge that others imply is left out."""
    depth = depths(parents)
    ancestors: dict[str, set[str]] = {}
    for job in depth:
        ancestors[job] = set(parents[job]).union(*(ancestors[parent] for parent in parents[job]))
    links: dict[Spot, list[Spot]] = {Spot(depth[job], job): [] for job in parents}
    for job, direct in parents.items():
        for parent in dict.fromkeys(direct):
            if any(parent in ancestors[other] for other in direct):
                continue
            between = [Spot(column, parent, to=job) for column in range(depth[parent] + 1, depth[job])]
            path = [Spot(depth[parent], parent), *between, Spot(depth[job], job)]
            for source, target in pairwise(path):
                links.setdefault(source, []).append(target)
    return links


def lay_out(parents: Parents) -> Drawing | None:
    """Return a drawing of the graph, or None if its lines would cross or merge and so mislead."""
    links = _links(parents)
    sources_by_targets: dict[tuple[Spot, ...], list[Spot]] = defaultdict(list)
    for source, linked in links.items():
        if linked:
            sources_by_targets[tuple(sorted(linked, key=list(links).index))].append(source)
    all_targets = [target for targets in sources_by_targets for target in targets]
    if len(all_targets) != len(set(all_targets)):
        return None  # a spot is in two bundles

    def path_back_from_end(spot: Spot) -> list[Spot]:
        """Return a sort key that puts spots which lead to the same place side by side."""
        return [*path_back_from_end(links[spot][0]), spot] if links[spot] else [spot]

    # Each column's order follows from the one before. `gaps[a][b]` says that a is at least so many rows
    # below b.
    gaps: dict[Spot, dict[Spot, int]] = {spot: {} for spot in links}
    column = sorted((spot for spot in links if spot.column == 0), key=path_back_from_end)
    all_bundles: list[Bundle] = []
    while column:
        bundles = [
            Bundle(tuple(sorted(sources, key=column.index)), targets)
            for targets, sources in sources_by_targets.items()
            if sources[0] in column
        ]
        bundles.sort(key=lambda bundle: column.index(bundle.sources[0]))
        for upper, lower in pairwise(column):
            gaps[lower][upper] = 1
        for bundle in bundles:
            gaps[bundle.targets[0]][bundle.sources[0]] = 0
        for first, second in pairwise(bundles):
            gaps[second.sources[0]] |= {first.sources[-1]: 1, first.targets[-1]: 1}
        column = [target for bundle in bundles for target in bundle.targets]
        all_bundles += bundles

    # Then each spot takes the first row that its gaps allow.
    rows: dict[Spot, int] = {}
    try:
        for spot in TopologicalSorter(gaps).static_order():
            rows[spot] = max((rows[other] + gap for other, gap in gaps[spot].items()), default=0)
    except CycleError:
        return None
    return Drawing(rows, all_bundles)
