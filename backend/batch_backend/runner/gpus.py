"""This module reads the load and the memory of GPUs from nvidia-smi, and shares them out among attempts."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from batch_backend.runner.loop import Loop
from batch_backend.runner.queries import Query

_INTERVAL_IN_USE = 2.0
_INTERVAL_UNUSED = 30.0
"""nvidia-smi is slow, and wakes a sleeping card. So it is seldom asked while no task is known to have one."""
_TIMEOUT = 20.0
_NVIDIA_SMI = 'exec nvidia-smi "$1" --format=csv,noheader,nounits'
"""A shell searches PATH, as one of its folders may hang."""


class GpuClaim(NamedTuple):
    """This is what ties an attempt to GPUs: the cards that it was granted, and its processes."""

    granted: list[str]
    pids: Collection[int]


class GpuUse(NamedTuple):
    """This is one attempt's use of GPUs. None means that nvidia-smi does not say."""

    percent: float | None = None
    memory_mib: float | None = None


class _Context(NamedTuple):
    """This is one process's hold on one card."""

    card: str
    memory_mib: float | None


def _number(text: str) -> float | None:
    """Return the figure, or None for words such as `[N/A]`."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _rows(printed: str) -> list[list[str]]:
    """Return the rows that have the three cells which each query asks for."""
    rows = ([cell.strip() for cell in line.split(",")] for line in printed.splitlines())
    return [row for row in rows if len(row) == 3]


class Gpus:
    """`Gpus` hold what nvidia-smi last said. A card is known by its UUID."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._query: Query | None = None
        self._asked = -math.inf
        self._card_named: dict[str, str] = {}
        """A grant names a card by its index or by its UUID."""
        self._load: dict[str, float | None] = {}
        self._contexts: dict[int, list[_Context]] = {}

    def share_out(self, claims: Mapping[int, GpuClaim]) -> dict[int, GpuUse]:
        """Return the use of each attempt that has a card, and ask nvidia-smi again if that is due.

        The load is known only for a whole card, so the attempts on one have equal shares of it.
        """
        uses = self._uses(claims) if self._load else {}
        is_in_use = bool(uses) or any(claim.granted for claim in claims.values())
        interval = _INTERVAL_IN_USE if is_in_use else _INTERVAL_UNUSED
        if claims and not self._query and time.monotonic() - self._asked >= interval:
            self._ask("--query-gpu=index,uuid,utilization.gpu", self._on_cards)
        return uses

    def forget(self) -> None:
        """Drop the figures, as no attempt is left that they could be about."""
        if self._query:
            self._query.cancel()
            self._query = None
        self._load = {}

    def _uses(self, claims: Mapping[int, GpuClaim]) -> dict[int, GpuUse]:
        contexts = {
            attempt: [context for pid in claim.pids for context in self._contexts.get(pid, ())]
            for attempt, claim in claims.items()
        }
        cards = {
            attempt: {context.card for context in contexts[attempt]}
            | {self._card_named[name] for name in claim.granted if name in self._card_named}
            for attempt, claim in claims.items()
        }
        sharers = Counter(card for its_cards in cards.values() for card in its_cards)
        uses = {}
        for attempt, its_cards in cards.items():
            if its_cards:
                loads = [
                    load / sharers[card] for card in its_cards if (load := self._load.get(card)) is not None
                ]
                sizes = [size for _, size in contexts[attempt] if size is not None]
                uses[attempt] = GpuUse(
                    percent=sum(loads) if loads else None, memory_mib=sum(sizes) if sizes else None
                )
        return uses

    def _ask(self, query: str, then: Callable[[str], None]) -> None:
        arguments = ["/bin/sh", "-c", _NVIDIA_SMI, "sh", query]
        self._query = Query(self._loop, arguments, dict(os.environ), _TIMEOUT, then)

    def _on_cards(self, printed: str) -> None:
        rows = _rows(printed)
        self._load = {uuid: _number(load) for _, uuid, load in rows}
        self._card_named = {name: uuid for index, uuid, _ in rows for name in (index, uuid)}
        if rows:
            self._ask("--query-compute-apps=gpu_uuid,pid,used_memory", self._on_contexts)
        else:
            self._on_contexts("")

    def _on_contexts(self, printed: str) -> None:
        self._query = None
        self._asked = time.monotonic()
        self._contexts = {}
        for uuid, pid, memory in _rows(printed):
            if pid.isdecimal():
                self._contexts.setdefault(int(pid), []).append(_Context(uuid, _number(memory)))
