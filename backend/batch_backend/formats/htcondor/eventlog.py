"""This module writes the records of a user event log, in the form that HTCondor's own tools read."""

import math
import time
from typing import NamedTuple

from batch_backend.model.text import one_line

_HOST = "<127.0.0.1:0?alias=batch-tui>"


class Execution(NamedTuple):
    """An `Execution` says how one run of a task ended, and what it used."""

    exit_code: int
    signal: int | None
    seconds: float
    cpu_seconds: float
    total_cpu_seconds: float
    """The CPU time of this run and the earlier ones together."""
    memory_mib: float


class RequestedResources(NamedTuple):
    """This holds what a task asked for, in HTCondor's units."""

    cpus: float
    disk_kib: float
    memory_mib: float
    gpus: float


class EventRecords(NamedTuple):
    """This writes the records of one task at one time. Each of its methods returns one whole record."""

    cluster: int
    proc: int
    time: float

    def _record(self, code: int, title: str, *details: str) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.time))
        head = f"{code:03} ({self.cluster:03}.{self.proc:03}.000) {when} {title}"
        return "\n".join([head, *details, "...\n"])

    def submitted(self, node: str | None) -> str:
        return self._record(0, f"Job submitted from host: {_HOST}", *_node_lines(node))

    def executing(self) -> str:
        return self._record(1, f"Job executing on host: {_HOST}", "\tSlotName: slot1@localhost")

    def evicted(self, run: Execution, requested: RequestedResources, *, requeued: bool) -> str:
        """Return the record of a run after which the task waits again.

        `requeued` says that it ended by itself and is to be retried.
        """
        how = "(0) Job terminated and was requeued" if requeued else "(0) CPU times"
        details = [f"\t{how}", *_usage_lines("Run", run.cpu_seconds), *_transfer_lines("Run")]
        ending = [*_ending_lines(run.exit_code, run.signal), "\tIt has retries left"] if requeued else []
        return self._record(4, "Job was evicted.", *details, *ending, *_resource_table(run, requested))

    def terminated(self, run: Execution, requested: RequestedResources) -> str:
        return self._record(
            5,
            "Job terminated.",
            *_ending_lines(run.exit_code, run.signal),
            *_usage_lines("Run", run.cpu_seconds),
            *_usage_lines("Total", run.total_cpu_seconds),
            *_transfer_lines("Run"),
            *_transfer_lines("Total"),
            *_resource_table(run, requested),
        )

    def aborted(self, reason: str) -> str:
        return self._record(9, "Job was aborted.", f"\t{one_line(reason)}")

    def held(self, reason: str, code: int) -> str:
        """Return the record of a hold. `code` is HTCondor's HoldReasonCode."""
        return self._record(12, "Job was held.", f"\t{one_line(reason)}", f"\tCode {code} Subcode 0")

    def released(self) -> str:
        return self._record(13, "Job was released.", "\tvia batch-tui release")

    def post_script(self, node: str, returned: int) -> str:
        """Return the record of a POST script's end. A negative `returned` is a signal."""
        ending = _ending_lines(returned, -returned if returned < 0 else None)[0]
        return self._record(16, "POST Script terminated.", ending, *_node_lines(node))


def _node_lines(name: str | None) -> list[str]:
    return [f"    DAG Node: {one_line(name)}"] if name else []


def _ending_lines(exit_code: int, signal: int | None) -> list[str]:
    if signal:
        return [f"\t(0) Abnormal termination (signal {signal})", "\t(0) No core file"]
    return [f"\t(1) Normal termination (return value {exit_code})"]


def _usage_lines(span: str, cpu_seconds: float) -> list[str]:
    days, rest = divmod(round(cpu_seconds), 86400)
    used = f"{days} {time.strftime('%H:%M:%S', time.gmtime(rest))}"
    return [
        f"\t\tUsr {used}, Sys 0 00:00:00  -  {span} Remote Usage",
        f"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage",
    ]


def _transfer_lines(span: str) -> list[str]:
    return [f"\t0  -  {span} Bytes {way} By Job" for way in ("Sent", "Received")]


def _resource_table(run: Execution, requested: RequestedResources) -> list[str]:
    cpu_usage = f"{run.cpu_seconds / run.seconds:.2f}" if run.seconds else "0"
    rows = [("Cpus", cpu_usage, requested.cpus), ("Disk (KB)", "", requested.disk_kib)]
    if requested.gpus:
        rows.append(("Gpus", "", requested.gpus))
    rows.append(("Memory (MB)", str(math.ceil(run.memory_mib)), requested.memory_mib))
    return [
        "\tPartitionable Resources :    Usage  Request Allocated",
        *(f"\t   {name:<20} : {used:>8} {asked:>8.10g} {asked:>9.10g}" for name, used, asked in rows),
        f"\t   {'TimeExecute (s)':<20} : {round(run.seconds):>8}",
    ]
