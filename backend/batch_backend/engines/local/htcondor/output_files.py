"""This module writes HTCondor's event logs and rescue files."""

import errno
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from batch_backend.engines.common.user_files import Folders, Overdue
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.htcondor.procs import ProcPlanner, cluster_of
from batch_backend.formats.htcondor import rescue
from batch_backend.formats.htcondor.eventlog import EventRecords, Execution, RequestedResources
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.cause_codes import CauseCode
from batch_backend.model.htcondor import Dag
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import Level, Outcome
from batch_backend.scheduler.entities import Attempt, Job
from batch_backend.scheduler.messages import DagEnded, Decisions, Enqueued, Moved, PostEnded
from batch_backend.scheduler.phases import LIVE, UNFINISHED, Phase
from batch_backend.store.database import CannotWrite
from batch_backend.store.history import NewEvent
from batch_backend.store.outbox import PendingWrite

# These are HTCondor's HoldReasonCodes.
_HOLD_CODES: dict[CauseCode | None, int] = {
    "cannot-execute": 6,
    "cannot-open": 7,
    "output-transfer": 12,
    "input-transfer": 13,
    "no-initialdir": 14,
}
_HELD_BY_USER = 1
_HELD_BY_POLICY = 3


class _Delivery(NamedTuple):
    """A `_Delivery` has the ids of the writes that are over with, and an event for each failure."""

    done: list[int]
    warnings: list[NewEvent]


class OutputFiles:
    """This keeps users' event logs and rescue files in step with the scheduler's decisions.

    `record` puts their text in the outbox, inside the decision's transaction, and `deliver` writes it once
    that has committed. So a crash neither loses an event nor repeats one.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._procs = ProcPlanner(context.settings, context.store.submissions)
        self._maybe_written = set(self._store.outbox.pending())
        """These are the ids of the writes that may have been made already, in whole or in part."""
        self.pending = bool(self._maybe_written)
        self._folders = Folders()
        self._late: dict[str, Future[object]] = {}
        """This has the work that each folder with pending writes did not finish in time."""

    # Inside the transaction

    def _enqueue(self, write: PendingWrite) -> None:
        self.pending = True
        self._store.outbox.add(write)

    def open_dag(self, job: int, dag: Dag) -> None:
        """Start a DAG with an empty nodes log. If it is forced, also set aside its rescue files."""
        if dag.force:
            self._enqueue(PendingWrite(job, "retire", dag.file))
        self._enqueue(PendingWrite(job, "replace", dag.nodes_log))

    def record(self, decisions: Decisions) -> None:
        """Put what the decision adds to each file in the outbox."""
        texts: dict[str, list[str]] = defaultdict(list)
        owners: dict[str, int] = {}
        attempts: dict[tuple[int, int], Attempt] | None = None

        def append(job: Job, paths: Iterable[str], text: str) -> None:
            for path in paths:
                texts[path].append(text)
                owners[path] = job.id

        for notice in decisions.notices:
            job = notice.job
            match notice:
                case DagEnded():
                    self._enqueue(self._rescue(notice))
                case PostEnded() if job.spec.node and notice.cluster:
                    entry = EventRecords(notice.cluster, 0, self._context.state.now)
                    append(job, self._nodes_log(job), entry.post_script(job.spec.node.name, notice.returned))
                case Enqueued() | Moved():
                    attempts = attempts or _earliest_attempts(decisions)
                    for index in notice.tasks:
                        if text := "".join(self._records(notice, index, attempts.get((job.id, index)))):
                            append(job, self._logs(job, index), text)
        sizes = self._sizes(owners)
        for path, job_id in owners.items():
            text = "".join(texts[path])
            self._enqueue(PendingWrite(job_id, "append", path, text=text, size=sizes.get(path, 0)))

    def _sizes(self, paths: Iterable[str]) -> dict[str, int]:
        """Return the size of each file, but for those whose folder does not answer."""
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[os.path.dirname(path)].append(path)
        sizes: dict[str, int] = {}
        for folder, its_paths in by_folder.items():
            with suppress(Overdue):
                sizes |= self._folders.call(folder, partial(_sizes, its_paths))
        return sizes

    def _rescue(self, notice: DagEnded) -> PendingWrite:
        """Return the write of the DAG's next rescue file or, if it needs none, one that retires the old."""
        job = notice.job
        assert job.spec.dag
        if notice.done is None:
            return PendingWrite(job.id, "retire", job.spec.dag.file)
        now = self._context.state.now
        done = self._store.dag_jobs.node_names(notice.done)
        failed = self._store.dag_jobs.node_names(notice.failed)
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
        text = rescue.text(job.spec.task_count, done, failed, when)
        dag_file = job.spec.dag.file
        try:
            path = self._folders.call(os.path.dirname(dag_file), partial(rescue.next_path, dag_file))
        except Overdue:
            return PendingWrite(job.id, "rescue", dag_file, text=text)
        self._store.history.add_events([NewEvent.operational(job.id, f"Rescue file: {path}.", now)])
        return PendingWrite(job.id, "replace", path, text=text)

    def _nodes_log(self, job: Job) -> list[str]:
        """Return the path of the nodes log of the job's DAG, or no path if the job is not a node."""
        dag = self._context.state.peek(job.progress.node.dag) if job.progress.node else None
        return [dag.spec.dag.nodes_log] if dag and dag.spec.dag else []

    def _logs(self, job: Job, index: int) -> set[str]:
        """Return the paths of all the event logs that the task appears in."""
        paths = set(self._nodes_log(job))
        description = job.spec.submit_file
        with suppress(Fault):  # the task is held for it when its turn comes
            if description and description.logged and (own := self._procs.proc(job, index).path("log")):
                paths.add(os.path.normpath(own))
        return paths

    def _records(self, notice: Enqueued | Moved, index: int, attempt: Attempt | None) -> Iterator[str]:
        """Yield the event log's records for one task of a notice."""
        job = notice.job
        entry = EventRecords(cluster_of(job), index, self._context.state.now)
        if isinstance(notice, Enqueued) or notice.old not in UNFINISHED:
            yield entry.submitted(job.spec.node.name if job.spec.node else None)
            return
        result = attempt.result if attempt and notice.old in LIVE else None
        if notice.new == Phase.RUNNING:
            if attempt and attempt.began:
                entry = entry._replace(time=attempt.began)
            yield entry.executing()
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
            if hold := self._context.state.peek_task(job, index).hold:
                yield entry.held(hold.detail or hold.kind, _HOLD_CODES.get(hold.code, _HELD_BY_POLICY))
            else:
                yield entry.held("via batch-tui hold", _HELD_BY_USER)
        elif notice.new not in UNFINISHED:
            yield entry.aborted("via batch-tui")
        elif notice.old == Phase.HELD:
            yield entry.released()

    def _execution(self, attempt: Attempt) -> Execution:
        result = attempt.result
        job = self._context.state.peek(attempt.job)
        assert result
        assert job
        cpu_seconds = result.cpu_seconds or 0
        earlier = self._store.history.attempts(job.id, attempt.task, range(attempt.index))
        before = 0 if job.spec.node else sum(past.result.cpu_seconds or 0 for past in earlier)
        return Execution(
            exit_code=result.exit_code or 0,
            signal=result.signal,
            seconds=result.seconds or 0,
            cpu_seconds=cpu_seconds,
            total_cpu_seconds=before + cpu_seconds,
            memory_mib=result.peak_memory_mib or 0,
        )

    # After the commit

    def deliver(self) -> None:
        """Make the writes that are in the outbox.

        Each failure becomes an event of its job. On a full disk the write is also kept for the next call, and
        so are those in a folder that does not answer.
        """
        if not self.pending:
            return
        hanging = [folder for folder, late in self._late.items() if not late.done()]
        writes = self._store.outbox.pending(leaving_out=hanging)
        by_folder: defaultdict[str, dict[int, PendingWrite]] = defaultdict(dict)
        for write_id, write in writes.items():
            by_folder[os.path.dirname(write.path)][write_id] = write
        done: list[int] = []
        warnings: list[NewEvent] = []
        for folder, its_writes in by_folder.items():
            delivery = self._deliver_to(folder, its_writes)
            done += delivery.done
            warnings += delivery.warnings
        if not done and not warnings:
            self.pending = bool(writes or self._late)
            return

        def commit() -> None:
            self._store.outbox.remove(done)
            self._store.history.add_events(
                [event for event in warnings if self._store.catalog.exists(event.job)]
            )

        with suppress(CannotWrite):
            self._store.database.transact(commit, ballast=0)
            self._maybe_written.difference_update(done)
            self.pending = len(done) < len(writes) or bool(self._late)

    def _deliver_to(self, folder: str, writes: dict[int, PendingWrite]) -> _Delivery:
        """Make one folder's writes, or return what became of those that were late."""
        late = self._late.pop(folder, None)
        if late and isinstance(result := late.result(), _Delivery):  # else it was only a look at a file
            return result
        work = partial(_write_all, writes, self._maybe_written & writes.keys())
        self._maybe_written.update(writes)
        try:
            return self._folders.call(folder, work)
        except Overdue as overdue:
            self._late[folder] = overdue.future
        text = (
            f"The folder {folder} does not answer. Its event logs and rescue files are written when it does."
        )
        jobs = {write.job for write in writes.values()}
        now = time.time()
        return _Delivery(
            done=[], warnings=[NewEvent.operational(job, text, now, Level.WARNING) for job in jobs]
        )


def _earliest_attempts(decisions: Decisions) -> dict[tuple[int, int], Attempt]:
    """Return each task's earliest attempt, by job and task. One decision may end it and grant the next."""
    latest_first = sorted(decisions.attempts.values(), key=lambda attempt: -attempt.id)
    return {(attempt.job, attempt.task): attempt for attempt in latest_first}


def _requested(job: Job) -> RequestedResources:
    needs = job.spec.needs
    disk_kib = round(job.spec.disk_gb * 1e9 / 1024)
    return RequestedResources(
        cpus=needs.get(CPUS, 1), disk_kib=disk_kib, memory_mib=needs.get(MEMORY, 0), gpus=needs.get(GPUS, 0)
    )


def _size(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _sizes(paths: list[str]) -> dict[str, int]:
    return {path: _size(path) for path in paths}


def _write_all(writes: dict[int, PendingWrite], maybe_written: set[int]) -> _Delivery:
    delivery = _Delivery(done=[], warnings=[])
    full_paths = set()
    for write_id, write in writes.items():
        if write.path in full_paths:
            continue
        try:
            _write(write, write_id in maybe_written)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                full_paths.add(write.path)
            text = f"Cannot write {write.path}: {error.strerror}."
            delivery.warnings.append(NewEvent.operational(write.job, text, time.time(), Level.WARNING))
        if write.path not in full_paths:
            delivery.done.append(write_id)
    return delivery


def _set_mode(descriptor: int, write: PendingWrite) -> None:
    """Give a new file the mode that its submitter would. The daemon's own umask keeps everything private."""
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, 0o666 & ~write.umask)


def _write(write: PendingWrite, maybe_written: bool) -> None:
    """Make one write. If an append was `maybe_written` before, add only what the file lacks of it."""
    data = os.fsencode(write.text)
    if write.kind == "retire":
        rescue.retire(write.path)
    elif write.kind in ("replace", "rescue"):
        path = rescue.next_path(write.path) if write.kind == "rescue" else write.path
        fresh = f"{path}.tmp"
        with open(fresh, "wb") as file:
            _set_mode(file.fileno(), write)
            if file.write(data):
                file.flush()
                os.fsync(file.fileno())
        os.replace(fresh, path)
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
