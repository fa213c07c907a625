"""This module compares what a job's tasks asked for with what they used, and suggests better amounts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.steering import JobChange
from batch_backend.model.units import MIB, format_number, format_size, plural
from batch_backend.model.usage import Suggestion

_ENOUGH_SUCCESSES = 3
_HEADROOM = 1.25
_LEAST_MEMORY_MIB = 64
_MULTIPLES = {2: "twice", 3: "three times", 4: "four times", 5: "five times", 6: "six times"}


class Evidence(NamedTuple):
    """`Evidence` is what is known of a job's needs and use. A peak that was not measured is 0."""

    needs: Mapping[str, float]
    """This is what each of its later attempts would be given."""
    limits: Mapping[str, float]
    """These are the limits of the quotas. Where they are not known, the advice says nothing of a gain."""
    width: int
    """The job itself lets this many tasks run at once."""
    task_count: int
    successes: int
    peak_memory_mib: float
    peak_cpus: float = 0
    """This is the most that any attempt kept busy on average."""

    @property
    def is_enough(self) -> bool:
        """Return whether enough tasks have succeeded to say that the others need no more than they did."""
        return self.successes >= min(_ENOUGH_SUCCESSES, self.task_count)

    def at_once(self, needs: Mapping[str, float]) -> int:
        """Return how many tasks could run at once, with these needs in place of the job's own."""
        fitting = [
            math.floor(self.limits[name] / amount + 1e-6)
            for name, amount in {**self.needs, **needs}.items()
            if amount and name in self.limits
        ]
        return min([self.width, *fitting])


def advise(evidence: Evidence) -> list[Suggestion]:
    """Return the advice on memory and on CPUs, where there is any."""
    return [suggestion for suggestion in (_on_memory(evidence), _on_cpus(evidence)) if suggestion]


def _size(mib: float) -> str:
    return format_size(mib * MIB)


def _rounded_up(mib: float) -> float:
    """Return the next of 64M, 96M, 128M, 192M and so on."""
    power = 2.0 ** math.floor(math.log2(max(mib, _LEAST_MEMORY_MIB)))
    return next(size for size in (power, 1.5 * power, 2 * power) if size >= mib)


def _gain(evidence: Evidence, quota: str, amount: float, words: str) -> str:
    """Return what would come of asking for less. `words` is the amount as it is written."""
    unasked = {} if evidence.needs.get(MEMORY) else {MEMORY: evidence.peak_memory_mib}
    before = evidence.at_once(unasked)
    after = evidence.at_once(unasked | {quota: amount})
    if after <= before or not before:
        return f"{words} would be enough"
    if after % before == 0 and after // before in _MULTIPLES:
        return f"with {words}, {_MULTIPLES[after // before]} as many would run at once"
    return f"with {words}, {after:,} would run at once instead of {before:,}"


def _on_memory(evidence: Evidence) -> Suggestion | None:
    peak = evidence.peak_memory_mib
    asked = evidence.needs.get(MEMORY, 0)
    limit = evidence.limits.get(MEMORY, math.inf)
    if not peak or peak > limit:
        return None
    better = min(_rounded_up(peak * _HEADROOM), limit)
    if asked and peak > asked:
        text = (
            f"Asked {_size(asked)} of memory, used as much as {_size(peak)}; {_size(better)} would cover it."
        )
    elif not asked and peak * evidence.at_once({}) > limit:
        fitting = evidence.at_once({MEMORY: better})
        text = (
            f"Asked for no memory, used as much as {_size(peak)}; "
            f"with {_size(better)}, only the {fitting:,} that fit would run at once."
        )
    elif evidence.is_enough and asked >= 2 * better:
        gain = _gain(evidence, MEMORY, better, _size(better))
        text = f"Asked {_size(asked)} of memory, used at most {_size(peak)}; {gain}."
    else:
        return None
    return Suggestion(text=text, change=JobChange(memory_mib=better))


def _on_cpus(evidence: Evidence) -> Suggestion | None:
    busy = evidence.peak_cpus
    asked = evidence.needs.get(CPUS, 0)
    if not busy or not asked or not evidence.is_enough:
        return None
    better = max(1, math.ceil(busy - 0.1))
    asked_words = "1 CPU" if asked == 1 else f"{format_number(round(asked, 2))} CPUs"
    if asked >= 2 * better:
        gain = _gain(evidence, CPUS, better, plural(better, "CPU"))
        text = f"Asked {asked_words}, kept at most {busy:.1f} busy; {gain}."
    elif busy > 1.5 * max(1, asked) and better <= evidence.limits.get(CPUS, math.inf):
        text = f"Asked {asked_words}, kept as many as {busy:.1f} busy; {better} would cover it."
    else:
        return None
    return Suggestion(text=text, change=JobChange(cpus=better))
