"""This module finds the parameter values that set a group of failed tasks apart from those that succeeded.

Any few tasks have something in common, so each candidate is put to Fisher's exact test: how likely is it that
a group of this size, drawn at random from these tasks, lies wholly among those with the values? That chance
is multiplied by the number of other values that could have been picked just as well (Bonferroni's rule).
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from batch_backend.engines.common.inputs import EXAMPLES_SHOWN
from batch_backend.engines.common.wording import join_names
from batch_backend.model.params import Matches, TaskParams
from batch_backend.model.text import format_params

_MAX_CHANCE_IF_NONE_SUCCEEDED = 0.1001
"""This just admits the smallest sweep in which a pattern shows: one of two models fails with three seeds."""
_MAX_CHANCE_IF_SOME_SUCCEEDED = 0.001
_MAX_CONDITIONS = 4
_MAX_CANDIDATES = 10
_MAX_NAMES_WEIGHED = 16
_MAX_SPANS_COUNTED = 2000
_SAMPLE = 50
_MAX_VALUE_SHOWN = 60
_MAX_PARAMS_SHOWN = 6


class GroupInputs(NamedTuple):
    """A `GroupInputs` is what the parameters say about a failure group. See `Failure` for the fields."""

    common: dict[str, str]
    distinction: str
    examples: list[dict[str, str]]
    size: int

    @property
    def sentence(self) -> str:
        """Return a sentence, after a space, with what sets the group apart or else who is in it, or ""."""
        if self.distinction:
            return f" {self.distinction[0].upper()}{self.distinction[1:]}."
        if not self.examples or self.size > len(self.examples):
            return ""
        named = join_names([_briefly(example) for example in self.examples])
        return f" {'It has' if self.size == 1 else 'They have'} {named}."


def _briefly(params: Mapping[str, str]) -> str:
    text = format_params(dict(list(params.items())[:_MAX_PARAMS_SHOWN]), _MAX_VALUE_SHOWN)
    return f"{text} …" if len(params) > _MAX_PARAMS_SHOWN else text


class _Spread(NamedTuple):
    """A `_Spread` is how the values of one parameter are shared among the tasks."""

    axis: int
    values: int
    largest_share: float


@lru_cache(maxsize=8)
def _spreads(params: TaskParams) -> dict[str, _Spread]:
    """Return the spread of each parameter that varies."""
    spreads = {}
    for position, axis in enumerate(params.axes):
        for name in axis.names:
            if axis.numbers:
                spreads[name] = _Spread(position, axis.count, 1 / axis.count)
            else:
                counts = Counter(params.column(name))
                spreads[name] = _Spread(position, len(counts), max(counts.values()) / axis.count)
    return {name: spread for name, spread in spreads.items() if spread.values > 1}


def _shared_values(params: TaskParams, tasks: Sequence[int]) -> dict[str, str]:
    """Return the values that all the tasks have. A sample rules most parameters out at little cost."""
    shared = {}
    sample = tasks[:: len(tasks) // _SAMPLE + 1]
    for position, axis in enumerate(params.axes):
        stride = params.stride(position)
        for name in axis.names:
            column = params.column(name)
            value = column[tasks[0] // stride % axis.count]
            if all(column[task // stride % axis.count] == value for task in sample):
                rows = {task // stride % axis.count for task in tasks}
                if all(column[row] == value for row in rows):
                    shared[name] = value
    return shared


def _rival_count(params: TaskParams, conditions: int, failed: int, finished: int) -> int:
    """Return how many choices of up to so many values have tasks enough to hold the whole group."""
    spreads = list(_spreads(params).values())
    most_per_choice_of_names = finished // failed
    sizes = range(1, conditions + 1)
    if len(spreads) > _MAX_NAMES_WEIGHED:
        return most_per_choice_of_names * sum(math.comb(len(spreads), size) for size in sizes)
    rivals = 0
    for chosen in (chosen for size in sizes for chosen in combinations(spreads, size)):
        share_of_axis: dict[int, float] = {}
        for spread in chosen:
            share_of_axis[spread.axis] = min(spread.largest_share, share_of_axis.get(spread.axis, 1))
        if round(params.task_count * math.prod(share_of_axis.values())) >= failed:
            rivals += min(math.prod(spread.values for spread in chosen), most_per_choice_of_names)
    return max(1, rivals)


def _chance(params: TaskParams, conditions: int, failed: int, alike: int, succeeded: int) -> float:
    """Return the chance of so good a fit, where `alike` of the tasks that succeeded have the values too."""

    def log_ways(others: int) -> float:
        return math.lgamma(failed + others + 1) - math.lgamma(others + 1)

    rivals = _rival_count(params, conditions, failed, failed + succeeded)
    return rivals * math.exp(log_ways(alike) - log_ways(succeeded))


def _counts(matches: Matches, spans: Sequence[range]) -> Iterator[int]:
    return (matches.count_below(span.stop) - matches.count_below(span.start) for span in spans)


def _choices(params: TaskParams, shared: dict[str, str]) -> Iterator[tuple[dict[str, str], Matches]]:
    """Yield each choice among the shared values, the smallest first, with the tasks that have them."""
    candidates = [name for name in shared if name in _spreads(params)][:_MAX_CANDIDATES]
    rows = {}
    for name in candidates:
        axis = params.axes[_spreads(params)[name].axis]
        one_axis = TaskParams([axis], {name: params.column(name)})
        rows[name] = set(one_axis.select([f"{name}={shared[name]}"]))
    counts = [axis.count for axis in params.axes]
    for size in range(1, _MAX_CONDITIONS + 1):
        for names in combinations(candidates, size):
            picked: list[Sequence[int]] = []
            for axis in params.axes:
                found = [rows[name] for name in axis.names if name in names]
                picked.append(sorted(set.intersection(*found)) if found else range(axis.count))
            yield {name: shared[name] for name in names}, Matches(counts, picked)


def _distinguish(
    params: TaskParams, failed: Sequence[int], succeeded: Sequence[range]
) -> tuple[dict[str, str], str]:
    """Return the fewest values that set the failed tasks apart, and the words for that, or nothing."""
    shared = _shared_values(params, failed)
    choices = list(_choices(params, shared)) if shared else []
    for values, matches in choices:
        if len(matches) == len(failed) or not any(_counts(matches, succeeded)):
            chance = _chance(params, len(values), len(failed), 0, sum(map(len, succeeded)))
            if chance > _MAX_CHANCE_IF_NONE_SUCCEEDED:
                return {}, ""
            shown = _briefly(values)
            return values, f"all have {shown}; no task with {shown} succeeded"
    # Neighbours share their first parameters, and also whatever went wrong with the machine while they ran.
    if failed[-1] - failed[0] < len(failed):
        return {}, ""
    sample = succeeded[:: len(succeeded) // _MAX_SPANS_COUNTED + 1]
    best: dict[str, str] = {}
    to_beat = _MAX_CHANCE_IF_SOME_SUCCEEDED
    for values, matches in choices:
        alike = sum(_counts(matches, sample))
        chance = _chance(params, len(values), len(failed), alike, sum(map(len, sample)))
        if chance < to_beat:
            best, to_beat = values, chance
    if not best:
        return {}, ""
    return best, f"all have {_briefly(best)}, though some tasks with {_briefly(best)} succeeded"


def group_inputs(params: TaskParams, failed: Sequence[int], succeeded: Sequence[range]) -> GroupInputs:
    """Return what the parameters say about the `failed` tasks. Both they and the others are in order."""
    if not params:
        return GroupInputs({}, "", [], len(failed))
    common, words = _distinguish(params, failed, succeeded) if len(failed) > 1 and succeeded else ({}, "")
    return GroupInputs(common, words, [params.of(task) for task in failed[:EXAMPLES_SHOWN]], len(failed))
