"""Event logs and rescue files: worded in a decision's transaction, and written as soon as it commits."""

import errno
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.procs import ProcPlanner, cluster_of
from batch_backend.formats.htcondor import rescue
from batch_backend.formats.htcondor.eventlog import Entry, Execution, RequestedResources
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.htcondor import Dag
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import EventType, Level, Outcome
from batch_backend.model.text import one_line
from batch_backend.scheduler.entities import Attempt, Job
from batch_backend.scheduler.messages import DagEnded, Decisions, Enqueued, Moved, PostEnded
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent
from batch_backend.store.outbox import PendingWrite

_HOLD_CODES = {"cannot execute": 6, "cannot open": 7, "output": 12, "input": 13, "there is no initialdir": 14}
_BY_USER, _BY_POLICY = 1, 3


class OutputFiles:
    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self._procs = ProcPlanner(context.settings, context.store.submissions)
        self._maybe_written = {number for number, _ in self._store.outbox.pending()}
        """Letters that may be written already, in whole or in part."""
        self.pending = bool(self._maybe_written)

    # Inside the transaction

    def _enqueue(self, writes: list[PendingWrite]) -> None:
        self.pending |= bool(writes)
        self._store.outbox.add(writes)

    def open_dag(self, job: int, dag: Dag) -> None:
        self._enqueue(
            [
                *[PendingWrite(job, "retire", dag.file)] * dag.force,
                PendingWrite(job, "replace", dag.nodes_log),
            ]
        )

    def record(self, decisions: Decisions) -> None:
        logs: dict[str, list[str]] = defaultdict(list)
        owners: dict[str, int] = {}
        attempts: dict[tuple[int, int], Attempt] | None = None
        for notice in decisions.notices:
            job = notice.job
            match notice:
                case DagEnded():
                    self._enqueue([self._rescue(notice)])
                case PostEnded() if job.spec.node and notice.cluster:
                    for path in self._nodes_log(job):
                        entry = Entry(notice.cluster, 0, self._context.state.now)
                        logs[path].append(entry.post_script(job.spec.node.name, notice.returned))
                        owners[path] = job.id
                case Enqueued() | Moved():
                    attempts = attempts or _earliest_attempts(decisions)
                    for index in notice.tasks:
                        if not (text := "".join(self._records(notice, index, attempts.get((job.id, index))))):
                            continue
                        for path in self._logs(job, index):
                            logs[path].append(text)
                            owners[path] = job.id
        self._enqueue([PendingWrite(owners[it], "append", it, "".join(logs[it]), _size(it)) for it in logs])

    def _rescue(self, notice: DagEnded) -> PendingWrite:
        job, names = notice.job, self._store.dag_jobs.node_names
        assert job.spec.dag
        if notice.done is None:
            return PendingWrite(job.id, "retire", job.spec.dag.file)
        path, now = rescue.next_path(job.spec.dag.file), self._context.state.now
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
        said = one_line(f"Rescue file: {path}.")
        self._store.history.add_events([NewEvent(job.id, EventType.OPERATIONAL_INFO, said, said, now)])
        text = rescue.text(job.spec.task_count, names(notice.done), names(notice.failed), when)
        return PendingWrite(job.id, "replace", path, text)

    def _nodes_log(self, job: Job) -> list[str]:
        dag = self._context.state.peek(job.progress.node.dag) if job.progress.node else None
        return [dag.spec.dag.nodes_log] if dag and dag.spec.dag else []

    def _logs(self, job: Job, index: int) -> set[str]:
        paths, description = set(self._nodes_log(job)), job.spec.submit_file
        with suppress(Fault):  # the task is held for it when its turn comes
            if description and description.logged and (own := self._procs.proc(job, index).path("log")):
                paths.add(os.path.normpath(own))
        return paths

    def _records(self, notice: Enqueued | Moved, index: int, attempt: Attempt | None) -> Iterator[str]:
        job = notice.job
        entry = Entry(cluster_of(job), index, self._context.state.now)
        if isinstance(notice, Enqueued) or notice.old not in UNFINISHED:
            yield entry.submitted(job.spec.node.name if job.spec.node else None)
            return
        result = attempt.result if attempt and notice.old in LIVE else None
        if notice.new == Phase.RUNNING:
            yield entry._replace(time=(attempt and attempt.began) or entry.time).executing()
        elif attempt and result and notice.new != Phase.CANCELLING:
            entry = entry._replace(time=attempt.ended or entry.time)
            if notice.new in (Phase.SUCCEEDED, Phase.FAILED):
                yield entry.terminated(self._execution(attempt), _requested(job))
                return
            if attempt.began and (result.outcome != Outcome.HELD or result.exit_code is not None):
                yield entry.evicted(
                    self._execution(attempt), _requested(job), requeued=result.outcome == Outcome.FAILED
                )
        if notice.new == Phase.HELD:
            hold = self._context.state.peek_task(job, index).hold
            reason = (hold.detail or hold.kind) if hold else "via batch-tui hold"
            known = (code for start, code in _HOLD_CODES.items() if reason.startswith(start))
            yield entry.held(reason, next(known, _BY_POLICY if hold else _BY_USER))
        elif notice.new not in UNFINISHED:
            yield entry.aborted("via batch-tui")
        elif notice.old == Phase.HELD:
            yield entry.released()

    def _execution(self, attempt: Attempt) -> Execution:
        it, job = attempt.result, self._context.state.peek(attempt.job)
        assert it
        assert job
        cpu_seconds = it.cpu_seconds or 0
        earlier = self._store.history.attempts(job.id, attempt.task, range(attempt.index))
        before = 0 if job.spec.node else sum(past.result.cpu_seconds or 0 for past in earlier)
        memory = it.peak_memory_mib or 0
        return Execution(
            it.exit_code or 0, it.signal, it.seconds or 0, cpu_seconds, before + cpu_seconds, memory
        )

    # After the commit

    def deliver(self) -> None:
        """On a full disk a write waits for the next call. Any other failure becomes an event of its job."""
        if not self.pending:
            return
        writes, done, complaints, blocked = self._store.outbox.pending(), [], [], set()
        for number, write in writes:
            if write.path in blocked:
                continue
            try:
                _write(write, number in self._maybe_written)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    blocked.add(write.path)
                else:
                    done.append(number)
                text = one_line(f"Cannot write {write.path}: {error.strerror}.")
                kind, now = EventType.OPERATIONAL_INFO, time.time()
                complaints.append(NewEvent(write.job, kind, text, text, now, level=Level.WARNING))
            else:
                done.append(number)
            self._maybe_written.add(number)

        def commit() -> None:
            self._store.outbox.remove(done)
            self._store.history.add_events([it for it in complaints if self._store.catalog.exists(it.job)])

        with suppress(CannotWrite):
            self._store.database.transact(commit, ballast=0)
            self._maybe_written.difference_update(done)
            self.pending = len(done) < len(writes)


def _earliest_attempts(decisions: Decisions) -> dict[tuple[int, int], Attempt]:
    """By job and task. The decision that ends an attempt may also grant the next."""
    latest_first = sorted(decisions.attempts.values(), key=lambda it: -it.id)
    return {(it.job, it.task): it for it in latest_first}


def _requested(job: Job) -> RequestedResources:
    needs = job.spec.needs
    disk_kib = round(job.spec.disk_gb * 1e9 / 1024)
    return RequestedResources(needs.get(CPUS, 1), disk_kib, needs.get(MEMORY, 0), needs.get(GPUS, 0))


def _size(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _set_mode(descriptor: int, write: PendingWrite) -> None:
    """The daemon's own umask keeps everything private."""
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, 0o666 & ~write.umask)


def _write(write: PendingWrite, maybe_written: bool) -> None:
    data = os.fsencode(write.text)
    if write.kind == "retire":
        rescue.retire(write.path)
    elif write.kind == "replace":
        with open(fresh := f"{write.path}.tmp", "wb") as file:
            _set_mode(file.fileno(), write)
            if file.write(data):
                file.flush()
                os.fsync(file.fileno())
        os.replace(fresh, write.path)
    else:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK  # the name may be that of a pipe
        is_new = not os.path.exists(write.path)
        with open(os.open(write.path, flags, 0o666), "ab") as log:
            if is_new:
                _set_mode(log.fileno(), write)
            if maybe_written and (since := _size(write.path) - write.size) > 0:
                written = os.pread(log.fileno(), since, write.size)
                data = b"" if data in written else data.removeprefix(written)
            log.write(data)
