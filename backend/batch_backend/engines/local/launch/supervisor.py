"""Keeping a runner connected, and making good whatever happened while there was none."""

import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.launch import containers, orders, processes
from batch_backend.engines.local.machine import boot_id
from batch_backend.home import listen
from batch_backend.model.states import EventType, Level, Outcome
from batch_backend.model.text import one_line
from batch_backend.runner.journal import read_journal
from batch_backend.runner.protocol import Acknowledge, Direct, Hello, Lines, Order, Record, encode
from batch_backend.scheduler import messages
from batch_backend.scheduler.entities import Attempt, AttemptResult
from batch_backend.scheduler.messages import Decisions, Event
from batch_backend.store.database import BALLAST_BYTES, CannotWrite
from batch_backend.store.history import NewEvent

log = logging.getLogger(__name__)

_BALLAST = BALLAST_BYTES * 3 // 4
_LONGEST_HELLO = 2**30


def _event(record: Record) -> Event | None:
    attempt = record["id"]
    match record["type"]:
        case "starting":
            return messages.Began(attempt, record["time"])
        case "spawned":
            return messages.Spawned(attempt, (record["process"][0], record["process"][1]))
        case "resumed":
            return messages.Resumed(attempt)
        case "withdrawn":
            return messages.Withdrawn(attempt)
        case "ended":
            it = record["result"]
            result = AttemptResult(
                *(
                    Outcome(it["outcome"]),
                    it["exit_code"],
                    it["signal"],
                    it["detail"] and one_line(it["detail"]),
                ),
                *(it["seconds"], it["cpu_seconds"], it["peak_memory_mib"], it["log_bytes"]),
            )
            return messages.Ended(attempt, record["time"], result, record.get("successor"))
    return None


def _remark(attempt: Attempt, when: float, text: str, level: Level = Level.INFO) -> NewEvent:
    return NewEvent(
        attempt.job, EventType.OPERATIONAL_INFO, text, text, when, attempt.task, attempt.index, level
    )


class Supervisor:
    def __init__(self, shell: Dispatcher) -> None:
        self._dispatcher, self._context, self._home = shell, shell.context, shell.context.home
        self._applied: int = shell.context.store.state.get_meta("runner_seq", 0)
        self._child: subprocess.Popen[bytes] | None = None
        self._inherited = True
        self.runner_pid: int | None = None
        self.attached = asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                await self._attend(await self._connect())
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
        lock = self._home.runner_lock.acquire()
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

    def _spawn(self, lock: int, connection: socket.socket) -> None:
        """The runner is handed its lock and its socket, so there is no moment at which two could start."""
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

    async def _attend(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=_LONGEST_HELLO)

        def send(order: Order) -> None:
            if not writer.is_closing():
                writer.write(encode(order))

        try:
            if not (greeting := await reader.readline()).endswith(b"\n"):
                raise ConnectionError("it went away without a word")
            hello: Hello = json.loads(greeting)
            await self._deliver(hello["records"])
            await self._reconcile(hello)
            self._dispatcher.send, self.runner_pid = send, hello["pid"]
            for order in self._orders_that_may_be_lost():
                send(order)
            self._dispatcher.tick()
            self.attached.set()
            lines = Lines()
            while True:
                send(Acknowledge(op="ack", seq=self._applied))
                if not (data := await reader.read(2**18)):
                    break
                await self._deliver(json.loads(b"[%b]" % b",".join(lines.feed(data))))
        finally:
            self._dispatcher.send = self.runner_pid = None
            writer.close()

    async def _deliver(self, records: Sequence[Record]) -> None:
        """Apply each record exactly once: the last number is committed along with their effects."""
        if not (fresh := [record for record in records if record["seq"] > self._applied]):
            return
        attempts, remarks = self._context.state.attempts, []
        for record in fresh:
            if record["type"] == "note" and (attempt := attempts.get(record["id"])):
                remarks.append(
                    _remark(attempt, record["time"], one_line(record["note"][1]), Level(record["note"][0]))
                )
            elif record["type"] == "resumed" and (attempt := attempts.get(record["id"])):
                remarks.append(_remark(attempt, record["time"], "exited to checkpoint, and was resumed"))
        await self._commit(list(filter(None, map(_event, fresh))), remarks, runner_seq=fresh[-1]["seq"])
        self._applied = fresh[-1]["seq"]

    async def _commit(self, events: list[Event], remarks: list[NewEvent], **facts: int | str) -> None:
        """However long the disk is full: the runner keeps what it has told us until we acknowledge it."""
        store = self._context.store

        def also(_: Decisions) -> None:
            store.history.add_events(remarks)
            for key, value in facts.items():
                store.state.set_meta(key, value)

        while True:
            try:
                self._dispatcher.decide(events, also, ballast=_BALLAST)
            except CannotWrite:
                await asyncio.sleep(1)
            else:
                return

    async def _reconcile(self, hello: Hello) -> None:
        world, live = self._context.state, set(hello["live"])
        world.last_attempt_id = max(world.last_attempt_id, hello["highest_id"])
        events: list[Event] = [messages.Withdrawn(it) for it in world.attempts if it not in live]
        found = [it for it in world.attempts.values() if it.id in live and it.began and self._inherited]
        events += [messages.Reconnected(attempt.id) for attempt in found]
        if events:
            await self._commit(
                events, self._remarks(found, "a new daemon found {} still running", Level.INFO)
            )
        self._inherited = False

    def _orders_that_may_be_lost(self) -> list[Direct]:
        """The last daemon may have died between committing these and sending them. Repeats do no harm."""
        attempts = sorted(self._context.state.attempts.values(), key=lambda it: it.needs is not None)
        return [
            Direct(op="stop", ids=[it.id for it in attempts if it.stopping]),
            Direct(op="withdraw", ids=[it.id for it in attempts if it.recalled and it.needs is None]),
            Direct(op="promote", ids=[it.id for it in attempts if it.needs is not None and not it.began]),
        ]

    async def _recover(self) -> None:
        """There is no runner. Take what the last one journalled, and settle what it left open (rule 10)."""
        context = self._context
        await self._deliver(read_journal(self._home.journal))
        rebooted = context.store.state.get_meta("runner_boot", None) != boot_id()
        lost = [it for it in context.state.attempts.values() if it.began or rebooted]
        events: list[Event] = [
            messages.Withdrawn(it.id) for it in context.state.attempts.values() if not (it.began or rebooted)
        ]
        if lost and not rebooted:
            self._dispatcher.tick()
            uids = {job: context.store.submissions.captured(job).uid for job in {it.job for it in lost}}
            leaders = [process for attempt in lost for process in attempt.processes]
            await processes.end(
                leaders, {orders.marker(uids[it.job], it) for it in lost}, context.settings.kill_grace
            )
        await self._remove_containers(lost)
        cause = "the machine restarted" if rebooted else "its runner died"
        for attempt in lost:
            # Began changes nothing if it is known to have; if it is in doubt, it counts.
            events.append(messages.Began(attempt.id, attempt.granted))
            events.append(messages.Ended(attempt.id, time.time(), AttemptResult(Outcome.LOST, detail=cause)))
        remarks = self._remarks(lost, f"{{}} was lost: {cause}", Level.WARNING)
        await self._commit(events, [it for it in remarks if it.task < 0])
        self._home.journal.unlink(missing_ok=True)
        await self._commit([], [], runner_seq=0, runner_boot=boot_id())
        self._applied = 0

    async def _remove_containers(self, lost: list[Attempt]) -> None:
        for job in {attempt.job for attempt in lost}:
            if any(step.container for step in self._context.state.jobs[job].spec.runnables):
                captured = self._context.store.submissions.captured(job)
                markers = [orders.marker(captured.uid, it) for it in lost if it.job == job]
                await containers.remove(self._context.settings, captured.environment, markers)

    @staticmethod
    def _remarks(attempts: list[Attempt], pattern: str, level: Level) -> list[NewEvent]:
        """One for each attempt, and one for each job that has any."""
        now, sentence = time.time(), pattern.format("a task").capitalize() + "."
        on_jobs = [
            NewEvent(job, EventType.OPERATIONAL_INFO, sentence, sentence, now, level=level)
            for job in {attempt.job for attempt in attempts}
        ]
        return on_jobs + [_remark(attempt, now, pattern.format("it"), level) for attempt in attempts]
