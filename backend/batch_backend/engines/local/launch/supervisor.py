"""This module keeps a runner connected, and settles whatever happened while there was none."""

import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.launch import containers, orders, processes
from batch_backend.engines.local.launch.heartbeat import Heartbeat
from batch_backend.engines.local.machine import boot_id
from batch_backend.home import listen
from batch_backend.model.states import EventType, Level, Outcome
from batch_backend.model.text import one_line
from batch_backend.runner.claims import settle_leftover
from batch_backend.runner.features import FEATURES, features_of, restrict
from batch_backend.runner.journal import read_journal
from batch_backend.runner.processes import read_status, start_time
from batch_backend.runner.protocol import (
    Acknowledge,
    Control,
    Hello,
    Limit,
    LineBuffer,
    News,
    Order,
    Record,
    Result,
    Subscribe,
    encode,
)
from batch_backend.scheduler import messages
from batch_backend.scheduler.entities import Attempt, AttemptResult
from batch_backend.scheduler.messages import Decisions, Event
from batch_backend.store.database import BALLAST_BYTES, CannotWrite
from batch_backend.store.history import NewEvent

log = logging.getLogger(__name__)

_BALLAST = BALLAST_BYTES * 3 // 4
_MAX_HELLO_BYTES = 2**30
_EXIT_TIMEOUT = 5.0
_CLAIM_TIMEOUT = 10.0


def _scheduler_event(record: Record) -> Event | None:
    """Return what the record tells the scheduler. A note, or a type from a newer runner, tells it nothing."""
    attempt = record["id"]
    match record["type"]:
        case "starting":
            return messages.Began(attempt, record["time"])
        case "spawned":
            pid, began = record["process"]
            return messages.Spawned(attempt, (pid, began))
        case "resumed":
            return messages.Resumed(attempt)
        case "withdrawn":
            return messages.Withdrawn(attempt)
        case "awaits":
            return messages.AwaitsOutput(attempt, one_line(record["path"]))
        case "needless":
            return messages.OutputsFound(attempt, record.get("successor"))
        case "ended":
            result = _attempt_result(record["result"])
            return messages.Ended(attempt, record["time"], result, record.get("successor"))
    return None


def _attempt_result(result: Result) -> AttemptResult:
    return AttemptResult(
        outcome=Outcome(result["outcome"]),
        exit_code=result["exit_code"],
        signal=result["signal"],
        detail=one_line(result["detail"]) if result["detail"] else None,
        seconds=result["seconds"],
        cpu_seconds=result["cpu_seconds"],
        peak_memory_mib=result["peak_memory_mib"],
        log_bytes=result["log_bytes"],
        code=result.get("code"),
    )


def _job_note(job: int, when: float, text: str, level: Level = Level.INFO) -> NewEvent:
    """Return an event for the job's history."""
    return NewEvent(job, EventType.OPERATIONAL_INFO, text, text, when, level=level)


def _attempt_note(attempt: Attempt, when: float, text: str, level: Level = Level.INFO) -> NewEvent:
    """Return an event for the attempt's system log."""
    return _job_note(attempt.job, when, text, level)._replace(task=attempt.task, attempt=attempt.index)


def _jobs_of(attempts: list[Attempt]) -> set[int]:
    return {attempt.job for attempt in attempts}


class Supervisor:
    """The supervisor is the daemon's end of the connection to the runner.

    It starts a runner when there is none, passes its records to the dispatcher exactly once, and
    records the attempts of a runner that died as lost. An older runner is kept while it has attempts,
    and is then replaced.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context
        self._home = dispatcher.context.home
        self._applied_seq: int = dispatcher.context.store.state.get_meta("runner_seq", 0)
        """The number of the last journal record whose effects are in the database."""
        self._child: subprocess.Popen[bytes] | None = None
        self._is_first_connection = True
        self.runner_pid: int | None = None
        self.heartbeat = Heartbeat(dispatcher)
        self.attached = asyncio.Event()

    async def run(self) -> None:
        """Stay connected to a runner until this task is cancelled."""
        while True:
            try:
                connection = await self._connect()
                if await self._serve(connection):
                    await self._wait_for_exit()
            except OSError as error:
                log.warning("no connection to the runner: %s", error)
                await asyncio.sleep(0.05)
            except Exception:
                log.exception("the runner's reports could not be applied")
                await asyncio.sleep(1)

    async def reap_child(self) -> None:
        if self._child:
            await asyncio.to_thread(self._child.wait)

    async def _connect(self) -> socket.socket:
        """Connect to the runner that holds the lock. If none does, recover from the last and start one."""
        lock = None if self._last_runner_lives else self._home.runner_lock.acquire()
        connection = socket.socket(socket.AF_UNIX)
        try:
            if lock is None:
                connection.connect(self._home.runner_socket)
            else:
                await self.reap_child()
                await self._recover()
                self._spawn(lock, connection)
        except BaseException:
            connection.close()
            raise
        finally:
            if lock is not None:
                os.close(lock)
        return connection

    @property
    def _last_runner_lives(self) -> bool:
        """Return whether the last runner is still there. A lock that was removed cannot tell."""
        stored = self._context.store.state
        status = read_status(stored.get_meta("runner_pid", 0))
        if not status or status.state == b"Z" or stored.get_meta("runner_boot", None) != boot_id():
            return False
        return bool(status.start_time == stored.get_meta("runner_start_time", None))

    def _spawn(self, lock: int, connection: socket.socket) -> None:
        """Start a runner. It is handed its lock and its socket, so that two can never start."""
        with listen(self._home.runner_socket) as listener:
            connection.connect(self._home.runner_socket)
            descriptors = (lock, listener.fileno())
            command = [
                sys.executable,
                "-m",
                "batch_backend.runner",
                str(self._home.path),
                *map(str, descriptors),
            ]
            self._child = subprocess.Popen(command, pass_fds=descriptors, start_new_session=True)

    async def _serve(self, connection: socket.socket) -> bool:
        """Exchange orders and records with the runner until the connection ends.

        Return True if we ended it, to replace an older runner that has nothing left to do.
        """
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=_MAX_HELLO_BYTES)

        try:
            self.heartbeat.expect_an_answer()
            first_line = await reader.readline()
            self.heartbeat.heard()
            if not first_line.endswith(b"\n"):
                raise ConnectionError("it closed the connection before its hello")
            hello: Hello = json.loads(first_line)
            features = features_of(hello)
            self._context.runner_features = features
            is_outdated = not features.issuperset(FEATURES)

            def send(order: Order) -> None:
                sendable = restrict(order, features) if is_outdated else order
                if sendable is None:
                    log.warning("the older runner was not sent the order %r", order["op"])
                elif not writer.is_closing():
                    writer.write(encode(sendable))

            await self._remember(hello["pid"])
            await self._apply_records(hello["records"])
            await self._reconcile(hello)
            if is_outdated and self._is_idle:
                return True
            self._dispatcher.send = send
            self.runner_pid = hello["pid"]
            for order in [*self._orders_that_may_be_lost(), Subscribe(op="subscribe")]:
                if order["op"] in features:
                    send(order)
            self._dispatcher.tick()
            self.attached.set()
            lines = LineBuffer()
            while not (is_outdated and self._is_idle):
                send(Acknowledge(op="ack", seq=self._applied_seq))
                self.heartbeat.is_listening = True
                data = await reader.read(2**18)
                self.heartbeat.heard()
                if not data:
                    return False
                as_one_array = b"[%b]" % b",".join(lines.feed(data))  # quicker than parsing each line
                await self._receive(json.loads(as_one_array))
            return True
        finally:
            self.heartbeat.heard()
            self._dispatcher.send = None
            self.runner_pid = None
            writer.close()

    @property
    def _is_idle(self) -> bool:
        return not self._context.state.attempts

    async def _remember(self, pid: int) -> None:
        self._context.runner_pid = pid
        stored = self._context.store.state
        began = start_time(pid) or 0
        if (pid, began) != (stored.get_meta("runner_pid", 0), stored.get_meta("runner_start_time", 0)):
            await self._commit([], [], runner_pid=pid, runner_start_time=began)

    async def _wait_for_exit(self) -> None:
        """Wait for a runner that was let go. It exits by itself, as it has no daemon and no attempt."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT):
                while self._home.runner_lock.is_held() or self._last_runner_lives:
                    await asyncio.sleep(0.01)

    async def _receive(self, sent: Sequence[Record | News]) -> None:
        records = []
        for message in sent:
            if message["type"] == "readings":
                self._context.readings.replace(message)
            elif message["type"] == "blocked":
                self._context.readings.blocked = {
                    attempt: one_line(what) for attempt, what in message["attempts"]
                }
                self._dispatcher.feed.publish()
            elif message["type"] != "pong":
                records.append(message)
        await self._apply_records(records)

    async def _apply_records(self, records: Sequence[Record]) -> None:
        """Apply each record exactly once: the last number is committed along with their effects."""
        fresh = [record for record in records if record["seq"] > self._applied_seq]
        if not fresh:
            return
        events: list[Event] = []
        notes: list[NewEvent] = []
        for record in fresh:
            if event := _scheduler_event(record):
                events.append(event)
            if record["type"] == "note" and (attempt := self._context.state.attempts.get(record["id"])):
                level, text = record["note"]
                notes.append(_attempt_note(attempt, record["time"], one_line(text), Level(level)))
            elif record["type"] == "resumed" and (attempt := self._context.state.attempts.get(record["id"])):
                notes.append(_attempt_note(attempt, record["time"], "exited to checkpoint, and was resumed"))
        await self._commit(events, notes, runner_seq=fresh[-1]["seq"])
        self._applied_seq = fresh[-1]["seq"]

    async def _commit(self, events: list[Event], notes: list[NewEvent], **meta: int | str) -> None:
        """Commit the events, the notes and the `meta` keys together, waiting for as long as the disk is full.

        Nothing is lost meanwhile, as the runner keeps its records until we acknowledge them.
        """
        store = self._context.store

        def write_notes_and_meta(_: Decisions) -> None:
            store.history.add_events(notes)
            for key, value in meta.items():
                store.state.set_meta(key, value)

        while True:
            try:
                self._dispatcher.decide(events, write_notes_and_meta, ballast=_BALLAST)
            except CannotWrite:
                await asyncio.sleep(1)
            else:
                return

    async def _reconcile(self, hello: Hello) -> None:
        """Withdraw the attempts that never reached the runner, and count those that outlived a daemon."""
        state = self._context.state
        state.last_attempt_id = max(state.last_attempt_id, hello["highest_id"])
        live = set(hello["live"])
        events: list[Event] = []
        survivors: list[Attempt] = []
        for attempt in state.attempts.values():
            if attempt.id not in live:
                events.append(messages.Withdrawn(attempt.id))
            elif attempt.began and self._is_first_connection:
                survivors.append(attempt)
        events += [messages.Reconnected(attempt.id) for attempt in survivors]
        now = time.time()
        notes = [
            _job_note(job, now, "A new daemon found a task still running.") for job in _jobs_of(survivors)
        ]
        notes += [_attempt_note(attempt, now, "a new daemon found it still running") for attempt in survivors]
        if events:
            await self._commit(events, notes)
        self._is_first_connection = False

    def _orders_that_may_be_lost(self) -> list[Order]:
        """Return the orders that the last daemon may have committed and not sent. Repeats do no harm."""
        attempts = self._context.state.attempts.values()
        on_standby = [attempt for attempt in attempts if attempt.needs is None]
        holders = [attempt for attempt in attempts if attempt.needs is not None]
        by_time_limit: dict[float | None, list[int]] = {}
        for attempt in attempts:
            by_time_limit.setdefault(attempt.timeout, []).append(attempt.id)
        return [
            # Standby attempts are stopped first, or one would start in the place of a holder that ends.
            Control(op="stop", ids=[attempt.id for attempt in on_standby + holders if attempt.stopping]),
            Control(op="withdraw", ids=[attempt.id for attempt in on_standby if attempt.recalled]),
            Control(op="freeze", ids=[attempt.id for attempt in attempts if attempt.is_frozen]),
            Control(op="thaw", ids=[attempt.id for attempt in attempts if not attempt.is_frozen]),
            *(Limit(op="limit", ids=ids, seconds=seconds) for seconds, ids in by_time_limit.items()),
            Control(op="promote", ids=[attempt.id for attempt in holders if not attempt.began]),
        ]

    async def _settle_claims(self) -> None:
        """Set aside what lost attempts wrote. A claim that is left is settled when a task needs its path."""
        for file in list(self._home.claims.glob("*.claim")):
            try:
                await asyncio.wait_for(asyncio.to_thread(settle_leftover, file), _CLAIM_TIMEOUT)
            except TimeoutError:
                log.warning("the outputs of lost attempts are on a file system that does not answer")
                return
            except OSError as error:
                log.warning("the output of a lost attempt could not be set aside: %s", error)

    async def _recover(self) -> None:
        """Apply the journal of a runner that is gone, and record what it left running as lost (rule 10)."""
        await self._apply_records(read_journal(self._home.journal))
        rebooted = self._context.store.state.get_meta("runner_boot", None) != boot_id()
        events: list[Event] = []
        lost: list[Attempt] = []
        for attempt in self._context.state.attempts.values():
            if attempt.began or rebooted:
                lost.append(attempt)
            else:
                events.append(messages.Withdrawn(attempt.id))
        if lost and not rebooted:
            self._dispatcher.tick()
            await self._end_processes(lost)
        await self._remove_containers(lost)
        await self._settle_claims()
        cause = "the machine restarted" if rebooted else "its runner died"
        now = time.time()
        for attempt in lost:
            # Began changes nothing if it is known to have; if it is in doubt, it counts.
            events.append(messages.Began(attempt.id, attempt.granted))
            events.append(messages.Ended(attempt.id, now, AttemptResult(Outcome.LOST, detail=cause)))
        notes = [_job_note(job, now, f"A task was lost: {cause}.", Level.WARNING) for job in _jobs_of(lost)]
        await self._commit(events, notes)
        self._home.journal.unlink(missing_ok=True)
        await self._commit([], [], runner_seq=0, runner_boot=boot_id())
        self._applied_seq = 0

    async def _end_processes(self, lost: list[Attempt]) -> None:
        uids = {job: self._context.store.submissions.captured(job).uid for job in _jobs_of(lost)}
        markers = {orders.marker(uids[attempt.job], attempt) for attempt in lost}
        leaders = [process for attempt in lost for process in attempt.processes]
        await processes.end(leaders, markers, self._context.settings.kill_grace)

    async def _remove_containers(self, lost: list[Attempt]) -> None:
        for job in _jobs_of(lost):
            if any(runnable.container for runnable in self._context.state.jobs[job].spec.runnables):
                captured = self._context.store.submissions.captured(job)
                markers = [orders.marker(captured.uid, attempt) for attempt in lost if attempt.job == job]
                await containers.remove(self._context.settings, captured.environment, markers)
