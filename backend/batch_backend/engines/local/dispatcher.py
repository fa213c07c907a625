"""The one path by which anything changes: decide, commit, and only then act."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from batch_backend.engines.common.feed import Feed
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.output_files import OutputFiles
from batch_backend.engines.local.launch.orders import Planner
from batch_backend.engines.local.machine import Probe
from batch_backend.engines.local.recorder import Recorder
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.model.states import Reason
from batch_backend.model.views import Ending
from batch_backend.runner.protocol import Order
from batch_backend.scheduler.core import Scheduler
from batch_backend.scheduler.messages import Capacity, Decisions, Event, StateChanged
from batch_backend.store.database import BALLAST_BYTES, CannotWrite

ROUTINE_BALLAST = BALLAST_BYTES // 2
"""What may be spent on a full disk by anything but cancel, delete and prune."""

_RECHECK_SECONDS = 1.0
_MAX_SLEEP = 5.0
"""Timers are in wall time but the loop's sleep is not, so it looks up now and then, as after a suspend."""


class Dispatcher:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.feed = Feed()
        self.probe = Probe(context.home.path, context.settings)
        self.send: Callable[[Order], None] | None = None
        """Set while a runner is connected. Without one, nothing is started."""
        self.paperwork = OutputFiles(context)
        self.nodes_waiting = asyncio.Event()
        """Set while a DAG's nodes wait to be prepared."""
        self._planner = Planner(context.home, context.settings, context.store.submissions)
        self._recorder = Recorder(context, LocalExplainer(context))
        self._timer: asyncio.TimerHandle | None = None
        self._load()

    def _load(self) -> None:
        state = self.context.store.state
        self._scheduler = Scheduler(
            state, self.probe.default_limits | state.limits(), time.time(), self._machine()
        )
        self._scheduler.restore(
            state.unfinished_jobs(), state.open_attempts(), state.get_meta("last_attempt", 0)
        )
        self.context.state = self._scheduler.world

    def _machine(self) -> Capacity:
        machine = self.probe.machine()
        return machine if self.send or machine.halt else machine._replace(halt=Reason.RECOVERING)

    def decide(
        self,
        events: Sequence[Event],
        also: Callable[[Decisions], None] | None = None,
        *,
        ballast: int = ROUTINE_BALLAST,
    ) -> Decisions:
        """Apply the events. `also` writes in the same transaction.

        If anything fails, the scheduler is built again from the database, just as after a crash;
        so memory is never ahead of the disk, and the runner has heard of nothing.
        """
        halted = self.context.state.machine.halt
        try:
            decisions = self._scheduler.decide(events, time.time(), self._machine())
            if also or decisions.jobs or decisions.attempts:
                self._commit(decisions, also, ballast)
        except Exception:
            self._load()
            self._sleep(_RECHECK_SECONDS)
            raise
        for order in decisions.orders:
            if self.send:
                self.send(self._planner.translate(order))
        self.paperwork.deliver()  # before anyone is told that a DAG has ended
        if self.context.state.to_prepare:
            self.nodes_waiting.set()
        if events or decisions.jobs or halted != self.context.state.machine.halt:
            self.feed.publish(
                Ending(id=str(notice.job.id), name=notice.job.spec.name, state=notice.new)
                for notice in decisions.notices
                if isinstance(notice, StateChanged) and notice.new.finished and not notice.job.is_part
            )
        wake_at = self._scheduler.wake_at
        if self.context.state.machine.halt == Reason.DISK_FULL or (
            self.paperwork.pending and wake_at is None
        ):
            self._sleep(_RECHECK_SECONDS)
        else:
            self._sleep(None if wake_at is None else min(wake_at - time.time(), _MAX_SLEEP))
        return decisions

    def _commit(self, decisions: Decisions, also: Callable[[Decisions], None] | None, ballast: int) -> None:
        store = self.context.store

        def write() -> None:
            if also:
                also(decisions)
            store.state.save(decisions)
            if decisions.orders:
                store.state.set_meta("last_attempt", self.context.state.last_attempt_id)
            self._recorder.record(decisions)
            self.paperwork.record(decisions)

        store.database.transact(write, ballast=ballast)

    def tick(self) -> None:
        with suppress(CannotWrite):
            self.decide([])

    def _sleep(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.tick)

    def close(self) -> None:
        self._sleep(None)
        self.context.store.database.close()
