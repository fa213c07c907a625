"""The runner itself: takes orders, keeps attempts, and reports through the journal."""

import os
import signal
import socket
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from batch_backend.runner import processes, submit_file
from batch_backend.runner.attempt import RunningAttempt
from batch_backend.runner.barrier import Barriers
from batch_backend.runner.journal import Journal
from batch_backend.runner.link import Link
from batch_backend.runner.loop import Loop, Timer
from batch_backend.runner.protocol import Grant, Hello, Order, Plan, Record, Result, Start

_REPORT_DELAY = 0.02
_PLENTY_ON_STANDBY = 16
_STARTS_PER_TURN = 16
_SHUT_DOWN = "the runner was told to quit, as when the machine shuts down"


class _Granted(NamedTuple):
    plan: Plan
    grant: Grant
    barriers: Barriers | None


class Runner:
    def __init__(self, journal: Path, listener: socket.socket) -> None:
        self.loop = Loop()
        self.sessions = processes.Sessions()
        self._journal = Journal(journal)
        self._link = Link(self.loop, listener, self._greeting, self._obey)
        self._highest_id = 0
        self._standby: dict[int, _Granted] = {}
        self._due: dict[int, _Granted] = {}
        self._running: dict[int, RunningAttempt] = {}
        self._by_session: dict[int, RunningAttempt] = {}
        self._report_timer: Timer | None = None
        self._urgent = self._quitting = False
        self._signals, self._signal_sink = os.pipe()

    def serve(self) -> None:
        """Return when no daemon is listening and there is nothing left to watch or to tell."""
        processes.adopt_orphans()
        processes.reset_signals()
        os.set_blocking(self._signal_sink, False)
        signal.set_wakeup_fd(self._signal_sink, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self.loop.watch(self._signals, self._on_signals)
        self._link.accept()
        while True:
            self._start_due()
            self._report()
            if not (self._running or self._due) and (self._quitting or not self._link.connected):
                if self._journal.durable() or self._quitting:
                    return
                self.loop.later(1, lambda: None)
            self.loop.turn()

    # Orders

    def _greeting(self) -> Hello:
        live = [*self._running, *self._due, *self._standby]
        records = list(self._journal.unacknowledged)
        return Hello(pid=os.getpid(), highest_id=self._highest_id, live=live, records=records)

    def _obey(self, order: Order) -> None:
        if order["op"] == "ack":
            self._journal.acknowledge(order["seq"])
        elif order["op"] == "start":
            self._accept(order)
        else:
            self._reap()  # what has already exited keeps its own result
            for attempt_id in order["ids"]:
                self._direct(order["op"], attempt_id)

    def _accept(self, order: Start) -> None:
        barriers = Barriers(len(order["grants"])) if order["mode"] == "gang" else None
        waiting_room = self._standby if order["mode"] == "standby" else self._due
        for grant in order["grants"]:
            if grant["id"] > self._highest_id and not self._quitting:
                self._highest_id = grant["id"]
                waiting_room[grant["id"]] = _Granted(grant.pop("plan", order["plan"]), grant, barriers)

    def _direct(self, op: Literal["promote", "withdraw", "stop"], attempt_id: int) -> None:
        if op == "promote":
            if granted := self._standby.pop(attempt_id, None):
                self._due[attempt_id] = granted
        elif (granted := self._standby.pop(attempt_id, None)) or (
            op == "stop" and (granted := self._due.pop(attempt_id, None))
        ):
            self._turn_down(granted, "withdrawn")
        elif op == "stop" and (attempt := self._running.get(attempt_id)):
            attempt.stop("CANCELLED")

    # Starting

    def _start_due(self) -> None:
        """A few at a time, so that a stop is heard in the middle of a thousand starts."""
        for _ in range(_STARTS_PER_TURN):
            if not self._due:
                return
            self._start(self._due.pop(next(iter(self._due))))
        self.loop.later(0, lambda: None)

    def _start(self, granted: _Granted) -> None:
        folder = granted.plan["folder"]
        try:
            os.chdir(folder)
        except OSError as error:
            return self._cannot_start(granted, f"its folder {folder} cannot be entered: {error.strerror}")
        launch = granted.plan.get("launch")
        if obstacle := granted.grant.get("refusal") or (launch and submit_file.obstacle(launch)):
            return self._cannot_start(granted, obstacle)
        if not self._record(granted.grant["id"], "starting", or_not_at_all=True):
            return self._turn_down(granted, "withdrawn")
        try:
            processes.make_room_for(len(self._running) + 1)
            attempt = RunningAttempt(self, *granted)
        except OSError as error:
            return self._cannot_start(granted, f"it could not be started: {error.strerror}")
        self._running[attempt.id] = attempt
        attempt.begin()
        return os.chdir("/")  # keep no folder busy

    def _cannot_start(self, granted: _Granted, detail: str) -> None:
        result = Result(
            outcome="HELD",
            exit_code=None,
            signal=None,
            detail=detail,
            seconds=0,
            cpu_seconds=0,
            peak_memory_mib=0,
            log_bytes=0,
        )
        self._turn_down(granted, "ended", result=result)

    def _turn_down(self, granted: _Granted, kind: str, **fields: Any) -> None:
        self._record(granted.grant["id"], kind, **fields)
        self._urgent = True
        if granted.barriers:
            granted.barriers.leave(granted.grant["task"])

    # What attempts report

    def spawned(self, attempt: RunningAttempt, pid: int) -> None:
        self._by_session[pid] = attempt
        self._record(attempt.id, "spawned", process=(pid, processes.start_time(pid)))

    def resumed(self, attempt: RunningAttempt) -> None:
        self._record(attempt.id, "resumed")

    def note(self, attempt: RunningAttempt, level: str, text: str) -> None:
        self._record(attempt.id, "note", note=(level, text))

    def ended(self, attempt: RunningAttempt, result: Result) -> None:
        del self._running[attempt.id]
        for session in attempt.sessions:
            if self._by_session.get(session) is attempt:
                del self._by_session[session]
        job = attempt.plan["job"]
        heirs = (key for key, granted in self._standby.items() if granted.plan["job"] == job)
        if result["outcome"] in ("SUCCEEDED", "FAILED") and (heir := next(heirs, None)):
            self._due[heir] = self._standby.pop(heir)
            self._record(attempt.id, "ended", result=result, successor=heir)
        else:
            self._record(attempt.id, "ended", result=result)
            self._urgent = True
        if attempt.barriers:
            attempt.barriers.leave(attempt.grant["task"])

    def _record(self, attempt_id: int, kind: str, *, or_not_at_all: bool = False, **fields: Any) -> bool:
        record = cast(Record, {"time": time.time(), "id": attempt_id, "type": kind, **fields})
        line = self._journal.append(record, or_not_at_all=or_not_at_all)
        if line:
            self._link.queue(line)
        return line is not None

    def _report(self) -> None:
        """Send records at once, unless plenty is on standby: then the daemon commits them in batches."""
        if self._urgent or len(self._standby) < _PLENTY_ON_STANDBY:
            self._urgent = False
            self._link.flush()
        elif self._journal.unacknowledged and not (self._report_timer and self._report_timer.callback):
            self._report_timer = self.loop.later(_REPORT_DELAY, self._link.flush)

    # Signals

    def _on_signals(self) -> None:
        if signal.SIGTERM in os.read(self._signals, 4096):
            self._quit()
        self._reap()

    def _reap(self) -> None:
        for child in processes.reap(lambda pid: pid in self._by_session and self._by_session[pid].leads(pid)):
            if child.session and (attempt := self._by_session.get(child.session)):
                attempt.reaped(child)

    def _quit(self) -> None:
        self._quitting = True
        unstarted = [*self._standby.values(), *self._due.values()]
        self._standby, self._due = {}, {}
        for granted in unstarted:
            self._turn_down(granted, "withdrawn")
        for attempt in list(self._running.values()):
            attempt.stop("LOST", _SHUT_DOWN)
