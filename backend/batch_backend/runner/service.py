"""This module holds `Runner`, which takes orders, keeps attempts and reports through the journal."""

import os
import signal
import socket
import sys
import time
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from batch_backend.home import Home
from batch_backend.model.text import clip
from batch_backend.runner import processes
from batch_backend.runner.arguments import plan_of
from batch_backend.runner.attempt import RunningAttempt
from batch_backend.runner.barrier import Barriers
from batch_backend.runner.features import FEATURES
from batch_backend.runner.granted import Granted, find_obstacle, held_result, not_started
from batch_backend.runner.journal import Journal
from batch_backend.runner.keeper import Keeper
from batch_backend.runner.launch import Launcher
from batch_backend.runner.link import Link
from batch_backend.runner.loop import Loop, Timer, call_safely
from batch_backend.runner.meter import Meter
from batch_backend.runner.protocol import (
    ControlOp,
    Hello,
    Order,
    OutcomeName,
    Plan,
    Pong,
    Record,
    RecordType,
    Result,
    Start,
)
from batch_backend.runner.submit_file import HoldRequest
from batch_backend.runner.waits import Waits
from batch_backend.runner.workers import Workers

if TYPE_CHECKING:
    from batch_backend.runner.task_files import Preparation, TaskFiles

_REPORT_DELAY = 0.05
_PLENTY_ON_STANDBY = 16
_STARTS_PER_TURN = 16
_MAX_TEXT_LENGTH = 1000
_TIME_TO_CHECK_OUTPUTS = 3.0
_QUIT_DETAIL = "the runner was told to quit, as when the machine shuts down"


class Runner:
    """The runner starts the attempts that the daemon grants, and records what becomes of each.

    An attempt is on standby until it is promoted or a sibling ends, then due, and then running. Before it
    runs, its folder is checked and any outputs are prepared. Everything but that work on files, and the
    reading of /proc for the `Meter`, happens on one thread, in the turns of `Loop`.
    """

    def __init__(self, home: Home, lock: int, listener: socket.socket) -> None:
        self.loop = Loop()
        self.sessions = processes.Sessions()
        self.launcher = Launcher(self.loop)
        self._start_times = processes.StartTimes()
        self._journal = Journal(home.journal)
        self._link = Link(self.loop, listener, self._hello, self._on_order)
        self._keeper = Keeper(self.loop, home, lock, self._link)
        self._claims_folder = home.claims
        self._has_used_files = False
        self._highest_id = 0
        self._standby: dict[int, Granted] = {}
        self._due: dict[int, Granted] = {}
        self._preparing: dict[int, Granted] = {}
        self._running: dict[int, RunningAttempt] = {}
        self._by_session: dict[int, RunningAttempt] = {}
        self._frozen_before_start: set[int] = set()
        self._meter = Meter(self.loop, self._running, self._link.offer)
        self._checks = Workers(self.loop)
        self._waits = Waits(self.loop, self._link.offer, self._note_blocked)
        self._report_timer: Timer | None = None
        self._urgent = False
        """Whether a record is waiting that the daemon should hear of at once."""
        self._quitting = False
        self._signals, self._signal_sink = os.pipe()

    @cached_property
    def _files(self) -> "TaskFiles":
        """Return the `TaskFiles`. It is loaded late, to keep the runner small for jobs that need none."""
        from batch_backend.runner.task_files import TaskFiles

        self._has_used_files = True
        return TaskFiles(self.loop, self._claims_folder)

    @property
    def _has_work(self) -> bool:
        if self._running or self._due or self._preparing:
            return True
        return self._has_used_files and self._files.workers.are_progressing and not self._quitting

    @property
    def _is_wanted(self) -> bool:
        return self._link.connected or self._keeper.expects_a_daemon

    def serve(self) -> None:
        """Run until no daemon is connected or expected, no attempt is left and all records are on disk."""
        processes.adopt_orphans()
        processes.reset_signals()
        os.set_blocking(self._signal_sink, False)
        signal.set_wakeup_fd(self._signal_sink, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCONT, self.loop.on_continued)
        self.loop.watch(self._signals, self._on_signals)
        self._link.accept()
        while True:
            call_safely(self._start_due)
            self._report()
            if not self._has_work and (self._quitting or not self._is_wanted):
                if self._journal.durable() or self._quitting:
                    self._meter.close()
                    return
                self.loop.later(1, lambda: None)  # the disk is full, so try it again in a second
            self.loop.turn()

    # Orders

    def _hello(self) -> Hello:
        live = [*self._running, *self._preparing, *self._due, *self._standby]
        records = list(self._journal.unacknowledged)
        return Hello(
            pid=os.getpid(),
            highest_id=self._highest_id,
            live=live,
            records=records,
            features=sorted(FEATURES),
        )

    def _on_order(self, order: Order) -> None:
        if order["op"] not in FEATURES:
            print(f"the runner skipped an order that it does not know: {order['op']!r}", file=sys.stderr)
        elif order["op"] == "ack":
            self._journal.acknowledge(order["seq"])
        elif order["op"] == "start":
            self._accept(order)
        elif order["op"] == "subscribe":
            self._link.wants_news = True
            self._link.offer(self._meter.latest)
            self._link.offer(self._waits.blocked)
        elif order["op"] == "ping":
            self._link.offer(Pong(type="pong"))
        elif order["op"] == "limit":
            for attempt_id in order["ids"]:
                self._set_time_limit(attempt_id, order["seconds"])
        else:
            self._reap()  # what has already exited keeps its own result
            for attempt_id in order["ids"]:
                self._control(order["op"], attempt_id)

    def _accept(self, order: Start) -> None:
        barriers = Barriers(len(order["grants"])) if order["mode"] == "gang" else None
        queue = self._standby if order["mode"] == "standby" else self._due
        for grant in order["grants"]:
            if grant["id"] > self._highest_id and not self._quitting:
                self._highest_id = grant["id"]
                try:
                    plan = plan_of(order["plan"], grant)
                except Exception as error:
                    plan = order["plan"]
                    grant["refusal"] = not_started(error).reason
                grant.pop("plan", None)
                queue[grant["id"]] = Granted(plan, grant, barriers)

    def _control(self, op: ControlOp, attempt_id: int) -> None:
        if op in ("freeze", "thaw"):
            self._set_frozen(attempt_id, op == "freeze")
        elif op == "promote":
            if granted := self._standby.pop(attempt_id, None):
                self._due[attempt_id] = granted
        elif attempt_id in self._standby:
            self._close_unstarted(self._standby.pop(attempt_id), "withdrawn")
        elif op == "stop" and attempt_id in self._due:
            self._close_unstarted(self._due.pop(attempt_id), "withdrawn")
        elif op == "stop" and attempt_id in self._preparing:
            self._close_unstarted(self._preparing.pop(attempt_id), "withdrawn")
        elif op == "stop" and attempt_id in self._running:
            self._stop(self._running[attempt_id], "CANCELLED")

    def _stop(self, attempt: RunningAttempt, outcome: OutcomeName, detail: str | None = None) -> None:
        """Stop the attempt. If its outputs cannot be checked in good time, it ends without that."""
        attempt.call(partial(attempt.stop, outcome, detail))
        if "creates" in attempt.grant:
            self._give_up_on_outputs(attempt, outcome, has_waited=False)

    def _give_up_on_outputs(self, attempt: RunningAttempt, outcome: OutcomeName, *, has_waited: bool) -> None:
        if has_waited and attempt.result:
            result: Result = {**attempt.result, "outcome": outcome}
            self._close(attempt, result, ["its outputs could not be checked, as they do not answer"])
        elif attempt.id in self._running:
            again = partial(self._give_up_on_outputs, attempt, outcome, has_waited=attempt.finished)
            self.loop.later(_TIME_TO_CHECK_OUTPUTS, again)

    def _unstarted(self, attempt_id: int) -> Granted | None:
        return self._standby.get(attempt_id) or self._due.get(attempt_id) or self._preparing.get(attempt_id)

    def _set_frozen(self, attempt_id: int, frozen: bool) -> None:
        if attempt := self._running.get(attempt_id):
            attempt.call(attempt.freeze if frozen else attempt.thaw)
        elif frozen and self._unstarted(attempt_id):
            self._frozen_before_start.add(attempt_id)
        else:
            self._frozen_before_start.discard(attempt_id)

    def _set_time_limit(self, attempt_id: int, seconds: float | None) -> None:
        if attempt := self._running.get(attempt_id):
            attempt.set_time_limit(seconds)
        elif granted := self._unstarted(attempt_id):
            granted.grant["timeout"] = seconds

    # Starting

    def _start_due(self) -> None:
        """Start a few due attempts, and no more, so that a stop is heard amid a thousand starts."""
        for _ in range(_STARTS_PER_TURN):
            if not self._due:
                return
            oldest = next(iter(self._due))
            granted = self._due.pop(oldest)
            if "creates" in granted.grant or "folder" in granted.grant:
                self._preparing[oldest] = granted
                self.waits(oldest, f"its folder or outputs, under {granted.plan['folder']}")
                self._files.prepare(granted.plan, granted.grant, partial(self._on_prepared, granted))
            else:
                self._check(granted)
        self.loop.later(0, lambda: None)  # more are due, so the next turn must not wait

    def _on_prepared(self, granted: Granted, preparation: "Preparation") -> None:
        plan, grant, _ = granted
        self.waits(grant["id"], None)
        if preparation.verdict == "in use":
            self._record(grant["id"], "awaits", path=preparation.detail)
            return
        del self._preparing[grant["id"]]
        if preparation.verdict == "impossible":
            self._cannot_start(granted, HoldRequest(None, preparation.detail))
        elif preparation.verdict == "outputs exist":
            self._frozen_before_start.discard(grant["id"])
            self._record_end(plan, grant["id"], "needless")
        else:
            if folder := grant.get("folder"):
                plan = {**plan, "folder": folder, "environment": plan["environment"] | {"PWD": folder}}
            self._check(granted._replace(plan=plan))

    def _check(self, granted: Granted) -> None:
        """Start the attempt unless there is an obstacle. A thread looks, where a path could hang."""
        plan, grant, _ = granted
        if self.launcher.is_local(plan["folder"]) and "launch" not in plan:
            self._start(granted, find_obstacle(plan, grant))
            return
        self._preparing[grant["id"]] = granted
        what = "its input files or its folder" if "launch" in plan else "its folder"
        self.waits(grant["id"], f"{what} {plan['folder']}")
        self._checks.run(partial(find_obstacle, plan, grant), partial(self._on_checked, granted))

    def _on_checked(self, granted: Granted, obstacle: HoldRequest | Exception | None) -> None:
        if self._preparing.pop(granted.grant["id"], None):
            self.waits(granted.grant["id"], None)
            if isinstance(obstacle, Exception):
                obstacle = not_started(obstacle)
            self._start(granted, obstacle)

    def _start(self, granted: Granted, obstacle: HoldRequest | None) -> None:
        if obstacle:
            self._cannot_start(granted, obstacle)
            return
        if not self._record(granted.grant["id"], "starting", only_if_written=True):
            self._close_unstarted(granted, "withdrawn")
            return
        try:
            self.launcher.make_room_for(len(self._running) + 1)
            attempt = RunningAttempt(self, granted.plan, granted.grant, granted.barriers)
        except Exception as error:
            self._cannot_start(granted, not_started(error))
            return
        self._running[attempt.id] = attempt
        self._meter.wake()
        if attempt.id in self._frozen_before_start:
            self._frozen_before_start.remove(attempt.id)
            attempt.freeze()
        attempt.call(attempt.begin)

    def _cannot_start(self, granted: Granted, hold: HoldRequest) -> None:
        self._close_unstarted(granted, "ended", result=held_result(hold))

    def _close_unstarted(self, granted: Granted, kind: RecordType, **fields: Any) -> None:
        self._frozen_before_start.discard(granted.grant["id"])
        self.waits(granted.grant["id"], None)
        if self._has_used_files:
            self._files.drop(granted.grant["id"])
        self._record(granted.grant["id"], kind, **fields)
        self._urgent = True
        if granted.barriers:
            granted.barriers.leave(granted.grant["task"])

    # What attempts report

    def spawned(self, attempt: RunningAttempt, pid: int) -> None:
        self._by_session[pid] = attempt
        self._record(attempt.id, "spawned", process=(pid, self._start_times.of_new_child(pid)))

    def resumed(self, attempt: RunningAttempt) -> None:
        self._record(attempt.id, "resumed")

    def note(self, attempt: RunningAttempt, level: str, text: str) -> None:
        self._record(attempt.id, "note", note=(level, text))

    def waits(self, attempt_id: int, what: str | None) -> None:
        if what:
            self._waits.begin(attempt_id, clip(what, _MAX_TEXT_LENGTH))
        else:
            self._waits.end(attempt_id)

    def _note_blocked(self, attempt_id: int, text: str) -> None:
        self._record(attempt_id, "note", note=("warning", text))

    def ended(self, attempt: RunningAttempt, result: Result) -> None:
        self._meter.conclude(attempt, result)
        for session in attempt.sessions:
            if self._by_session.get(session) is attempt:
                del self._by_session[session]
        if "creates" in attempt.grant:
            self.waits(attempt.id, "its outputs to be checked")
            self._files.conclude(attempt.plan, attempt.id, result, partial(self._close, attempt))
        else:
            self._close(attempt, result, [])

    def _close(self, attempt: RunningAttempt, result: Result, warnings: list[str]) -> None:
        if not self._running.pop(attempt.id, None):
            return  # the check of its outputs was given up on
        self.waits(attempt.id, None)
        for text in warnings:
            self.note(attempt, "warning", text)
        if result["outcome"] in ("SUCCEEDED", "FAILED"):
            ended = time.time() - attempt.unseen_seconds
            self._record_end(attempt.plan, attempt.id, "ended", result=result, time=ended)
        else:
            self._record(attempt.id, "ended", result=result)
            self._urgent = True
        if attempt.barriers:
            attempt.barriers.leave(attempt.grant["task"])

    def _record_end(self, plan: Plan, attempt_id: int, kind: RecordType, **fields: Any) -> None:
        """Record that an attempt is over, and start a sibling from standby in its place, if there is one."""
        if successor := self._next_on_standby(plan["job"]):
            self._due[successor] = self._standby.pop(successor)
            fields["successor"] = successor
        else:
            self._urgent = True
        self._record(attempt_id, kind, **fields)

    def _next_on_standby(self, job: int) -> int | None:
        for attempt_id, granted in self._standby.items():
            if granted.plan["job"] == job:
                return attempt_id
        return None

    def _record(
        self, attempt_id: int, kind: RecordType, *, only_if_written: bool = False, **fields: Any
    ) -> bool:
        """Journal a record and queue it for the daemon. Return False if it was dropped for a full disk."""
        record = cast(Record, {"time": time.time(), "id": attempt_id, "type": kind, **fields})
        line = self._journal.append(record, only_if_written=only_if_written)
        if line:
            self._link.queue(line)
        return line is not None

    def _report(self) -> None:
        """Send records at once, unless plenty is on standby: then the daemon commits them in batches."""
        if self._urgent or len(self._standby) < _PLENTY_ON_STANDBY:
            self._urgent = False
            self._link.flush()
        elif self._journal.unacknowledged and not (self._report_timer and self._report_timer.pending):
            self._report_timer = self.loop.later(_REPORT_DELAY, self._link.flush)

    # Signals

    def _on_signals(self) -> None:
        if signal.SIGTERM in os.read(self._signals, 4096):
            self._quit()
        self._reap()

    def _reap(self) -> None:
        unseen_seconds = self.loop.take_stop()
        for child in processes.reap(self._is_leader):
            if child.session and (attempt := self._by_session.get(child.session)):
                attempt.call(partial(attempt.reaped, child, unseen_seconds))

    def _is_leader(self, pid: int) -> bool:
        return pid in self._by_session and self._by_session[pid].leads(pid)

    def _quit(self) -> None:
        self._quitting = True
        unstarted = [*self._standby.values(), *self._due.values(), *self._preparing.values()]
        self._preparing.clear()
        self._standby.clear()
        self._due.clear()
        for granted in unstarted:
            self._close_unstarted(granted, "withdrawn")
        for attempt in list(self._running.values()):
            self._stop(attempt, "LOST", _QUIT_DETAIL)
