"""This module is the one path by which a local job changes: decide, commit, and only then act."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from batch_backend.engines.common import turns
from batch_backend.engines.common.feed import Feed
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.output_files import OutputFiles
from batch_backend.engines.local.launch.orders import Planner
from batch_backend.engines.local.machine import Probe
from batch_backend.engines.local.recorder import Recorder
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.model.quotas import GPUS
from batch_backend.model.settings import Settings
from batch_backend.model.states import Reason
from batch_backend.model.views import Ending
from batch_backend.runner.protocol import Order
from batch_backend.scheduler.core import Scheduler
from batch_backend.scheduler.messages import Capacity, Decisions, Event, LimitChanged, StateChanged
from batch_backend.store.database import BALLAST_BYTES, CannotWrite

ROUTINE_BALLAST = BALLAST_BYTES // 2
"""On a full disk, anything but cancel, delete and prune may use up this much of the ballast."""

_RECHECK_SECONDS = 1.0
_MAX_SLEEP = 5.0
"""Timers are in wall time but the loop's sleep is not, so it checks this often, in case of a suspend."""


class Dispatcher:
    """The `Dispatcher` does the scheduler's I/O.

    It gives the scheduler its events with the time and the machine's capacity, and commits each decision.
    Then it sends the orders to the runner, tells clients, and sets a timer for the next decision.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.feed = Feed()
        self.probe = Probe(context.home.path, context.settings)
        self.send: Callable[[Order], None] | None = None
        """This is set while a runner is connected. Without one, nothing is started."""
        self.output_files = OutputFiles(context)
        self.nodes_waiting = asyncio.Event()
        """This is set while a DAG's nodes wait to be prepared."""
        self._planner = Planner(context)
        self._recorder = Recorder(context, LocalExplainer(context))
        self._timer: asyncio.TimerHandle | None = None
        self._load()

    def _load(self) -> None:
        """Build the scheduler from the database."""
        stored = self.context.store.state
        limits = self.probe.default_limits | stored.limits()
        self._scheduler = Scheduler(stored, limits, time.time(), self._capacity())
        self._scheduler.restore(
            stored.unfinished_jobs(),
            stored.open_attempts(),
            stored.get_meta("last_attempt", 0),
            stored.is_paused(),
        )
        self.context.state = self._scheduler.state

    def configure(self, settings: Settings) -> None:
        """Put new settings in force. Attempts that the runner has keep those that they were given."""
        self.context.settings = settings
        self.probe.configure(settings)
        self._planner = Planner(self.context)
        limit = (self.probe.default_limits | self.context.store.state.limits())[GPUS]
        with suppress(CannotWrite):  # then the scheduler is rebuilt, with this limit
            self.decide([LimitChanged(GPUS, limit)])

    def _capacity(self) -> Capacity:
        capacity = self.probe.capacity()
        return capacity if self.send or capacity.halt else capacity._replace(halt=Reason.RECOVERING)

    def decide(
        self,
        events: Sequence[Event],
        also: Callable[[Decisions], None] | None = None,
        *,
        ballast: int = ROUTINE_BALLAST,
    ) -> Decisions:
        """Apply the events, commit the decisions and act on them. `also` writes in the same transaction.

        If anything fails, the scheduler is built again from the database, just as after a crash;
        so memory is never ahead of the disk, and the runner has heard of nothing.
        """
        halted = self.context.state.machine.halt
        try:
            decisions = self._scheduler.decide(events, time.time(), self._capacity())
            if also or decisions.jobs or decisions.attempts:
                self._commit(decisions, also, ballast)
        except Exception:
            self._load()
            self._tick_after(_RECHECK_SECONDS)
            raise
        for order in decisions.orders:
            if self.send:
                self.send(self._planner.translate(order))
        self.output_files.deliver()  # before anyone is told that a DAG has ended
        if self.context.state.to_prepare:
            self.nodes_waiting.set()
        if events or decisions.jobs or halted != self.context.state.machine.halt:
            self.feed.publish(
                Ending(id=str(notice.job.id), name=notice.job.spec.name, state=notice.new)
                for notice in decisions.notices
                if isinstance(notice, StateChanged) and notice.new.finished and not notice.job.belongs_to_dag
            )
        self._tick_after(self._seconds_until_tick())
        return decisions

    def _seconds_until_tick(self) -> float | None:
        if self.context.state.machine.halt == Reason.DISK_FULL:
            return _RECHECK_SECONDS
        if (wake_at := self._scheduler.wake_at) is not None:
            return min(max(wake_at - time.time(), turns.PAUSE), _MAX_SLEEP)
        return _RECHECK_SECONDS if self.output_files.pending else None

    def _commit(self, decisions: Decisions, also: Callable[[Decisions], None] | None, ballast: int) -> None:
        store = self.context.store

        def write() -> None:
            if also:
                also(decisions)
            store.state.save(decisions)
            if decisions.orders:
                store.state.set_meta("last_attempt", self.context.state.last_attempt_id)
            self._recorder.record(decisions)
            self.output_files.record(decisions)

        store.database.transact(write, ballast=ballast)

    def tick(self) -> None:
        """Decide with no events, as time has passed or the machine's capacity may have changed."""
        with suppress(CannotWrite):
            self.decide([])

    def _tick_after(self, seconds: float | None) -> None:
        """Replace the timer for the next tick. With None there is no tick until an event comes."""
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.tick)

    def close(self) -> None:
        self._tick_after(None)
        self.context.store.database.close()
