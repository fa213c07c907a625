"""Records of the user event log, as HTCondor's own tools read them."""

import math
import time
from typing import NamedTuple

from batch_backend.model.text import one_line

_HOST = "<127.0.0.1:0?alias=batch-tui>"


class Execution(NamedTuple):
    """How an execution ended, and what it used."""

    exit_code: int
    signal: int | None
    seconds: float
    cpu_seconds: float
    total_cpu_seconds: float
    memory_mib: float


class RequestedResources(NamedTuple):
    cpus: float
    disk_kib: float
    memory_mib: float
    gpus: float


class Entry(NamedTuple):
    """Whose event it is, and when. Each method gives one whole record."""

    cluster: int
    proc: int
    time: float

    def _record(self, code: int, title: str, *details: str) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.time))
        head = f"{code:03} ({self.cluster:03}.{self.proc:03}.000) {when} {title}"
        return "\n".join([head, *details, "...\n"])

    def submitted(self, node: str | None) -> str:
        return self._record(0, f"Job submitted from host: {_HOST}", *_node(node))

    def executing(self) -> str:
        return self._record(1, f"Job executing on host: {_HOST}", "\tSlotName: slot1@localhost")

    def evicted(self, run: Execution, requested: RequestedResources, *, requeued: bool) -> str:
        """`requeued` is an execution that ended by itself and is to be retried."""
        how = "(0) Job terminated and was requeued" if requeued else "(0) CPU times"
        details = [f"\t{how}", *_usage("Run", run.cpu_seconds), *_bytes("Run")]
        ending = [*_ending(run.exit_code, run.signal), "\tIt has retries left"] if requeued else []
        return self._record(4, "Job was evicted.", *details, *ending, *_table(run, requested))

    def terminated(self, run: Execution, requested: RequestedResources) -> str:
        return self._record(
            5,
            "Job terminated.",
            *_ending(run.exit_code, run.signal),
            *_usage("Run", run.cpu_seconds),
            *_usage("Total", run.total_cpu_seconds),
            *_bytes("Run"),
            *_bytes("Total"),
            *_table(run, requested),
        )

    def aborted(self, reason: str) -> str:
        return self._record(9, "Job was aborted.", f"\t{one_line(reason)}")

    def held(self, reason: str, code: int) -> str:
        return self._record(12, "Job was held.", f"\t{one_line(reason)}", f"\tCode {code} Subcode 0")

    def released(self) -> str:
        return self._record(13, "Job was released.", "\tvia batch-tui release")

    def post_script(self, node: str, returned: int) -> str:
        ending = _ending(returned, -returned if returned < 0 else None)[0]
        return self._record(16, "POST Script terminated.", ending, *_node(node))


def _node(name: str | None) -> list[str]:
    return [f"    DAG Node: {one_line(name)}"] if name else []


def _ending(exit_code: int, signal: int | None) -> list[str]:
    if signal:
        return [f"\t(0) Abnormal termination (signal {signal})", "\t(0) No core file"]
    return [f"\t(1) Normal termination (return value {exit_code})"]


def _usage(span: str, cpu_seconds: float) -> list[str]:
    days, rest = divmod(round(cpu_seconds), 86400)
    used = f"{days} {time.strftime('%H:%M:%S', time.gmtime(rest))}"
    return [
        f"\t\tUsr {used}, Sys 0 00:00:00  -  {span} Remote Usage",
        f"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage",
    ]


def _bytes(span: str) -> list[str]:
    return [f"\t0  -  {span} Bytes {way} By Job" for way in ("Sent", "Received")]


def _table(run: Execution, requested: RequestedResources) -> list[str]:
    rows = [
        ("Cpus", f"{run.cpu_seconds / run.seconds:.2f}" if run.seconds else "0", requested.cpus),
        ("Disk (KB)", "", requested.disk_kib),
        *([("Gpus", "", requested.gpus)] if requested.gpus else []),
        ("Memory (MB)", str(math.ceil(run.memory_mib)), requested.memory_mib),
    ]
    return [
        "\tPartitionable Resources :    Usage  Request Allocated",
        *(f"\t   {name:<20} : {used:>8} {asked:>8.10g} {asked:>9.10g}" for name, used, asked in rows),
        f"\t   {'TimeExecute (s)':<20} : {round(run.seconds):>8}",
    ]
