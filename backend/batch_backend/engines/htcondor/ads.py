"""This module reads the ClassAds that condor_q, condor_history and condor_status print as JSON."""

import json
import os
import shlex
from collections.abc import Sequence
from typing import Any

from batch_backend.engines.cluster.capacity import Amounts, Machine
from batch_backend.engines.cluster.rows import Listing, Row
from batch_backend.engines.cluster.script import request_id_of
from batch_backend.engines.cluster.tools import unreadable
from batch_backend.engines.htcondor import reasons
from batch_backend.formats.native import default_name
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line

Ad = dict[str, Any]
"""An `Ad` has a ClassAd's attributes. What is undefined is left out, and an expression is text."""

REQUEST = "BatchTuiRequest"
"""This attribute is our tag on a job that we submitted. It holds the `uid` of the request."""
INDEX = "BatchTuiIndex"
"""This attribute holds the index of a scripted task, which after a retry is not its ProcId."""
READY = "BatchTuiReady"
"""This attribute is false until the job's gate lets it be matched."""
GATE = "BatchTuiGate"
"""This attribute marks a gate (gate.sh). It holds the `uid` of the job that waits."""
PAUSE_SUBCODE = 7801
"""This HoldReasonSubCode marks a waiting task that is held because it was paused."""
FROM_HISTORY = "history"
"""We add this key to the ads that came from condor_history."""

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
"""These are the values of JobStatus."""
JOB_ATTRIBUTES = (
    f"{REQUEST},{INDEX},{READY},{GATE},ClusterId,ProcId,GlobalJobId,JobStatus,QDate,"
    "JobBatchName,JobSubmitFile,Cmd,Args,Arguments,Iwd,Out,Err,UserLog,"
    "ShouldTransferFiles,StreamOut,JobUniverse,TotalSubmitProcs,JobMaterializeLimit,"
    "JobMaterializeMaxIdle,RequestCpus,RequestMemory,RequestGPUs,MemoryProvisioned,"
    "JobCurrentStartDate,EnteredCurrentStatus,RemoteHost,LastRemoteHost,ExitCode,"
    "ExitBySignal,ExitSignal,JobSuccessExitCode,HoldReason,HoldReasonCode,RemoveReason,"
    "NumJobStarts,NumShadowStarts,NumJobReconnects,NumShadowExceptions,ResidentSetSize,"
    "RemoteUserCpu,RemoteSysCpu,DAGManJobId,DAGNodeName,"
    "JobPrio,HoldReasonSubCode,LastSuspensionTime,CumulativeSuspensionTime"
)
SLOT_ATTRIBUTES = "State,SlotType,Cpus,Memory,GPUs,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs"
_SCHEDULER_UNIVERSE = 7
_LOCAL_UNIVERSE = 12
_WAIT_ATTRIBUTES = ("ClusterId", "JobStatus", READY, "HoldReason", "HoldReasonSubCode")
"""These are all that can differ between the rows of two tasks that have never started."""


def parse(command: Sequence[str], output: bytes) -> list[Ad]:
    """Return the ads that the command printed. When nothing matches, it prints nothing at all."""
    try:
        ads = json.loads(os.fsdecode(output).strip() or "[]", strict=False)
    except ValueError:
        ads = None
    if not isinstance(ads, list):
        raise unreadable(command, os.fsdecode(output[:200]))
    for ad in ads:
        ad.pop("ServerTime", None)  # it would make every ad seem new
    return ads


def number(ad: Ad, name: str) -> float:
    """Return the attribute if it is a number, and otherwise 0."""
    value = ad.get(name)
    return value if isinstance(value, int | float) else 0


def text(ad: Ad, name: str) -> str:
    """Return the attribute if it is a string and no expression, and otherwise nothing."""
    value = ad.get(name)
    return value if isinstance(value, str) and not value.startswith("/Expr(") else ""


def request_id(ad: Ad) -> str | None:
    """Return the id of our request, if the job has our tag."""
    return request_id_of(text(ad, REQUEST))


def machine(slot: Ad) -> Machine:
    """Return a slot as a machine.

    A partitionable slot states what it has left. The dynamic slots cut from it are not asked for.
    """
    slot = {name.lower(): value for name, value in slot.items()}
    names = ("cpus", "memory", "gpus")
    left = Amounts(*(number(slot, name) for name in names))
    total = Amounts(*(number(slot, f"totalslot{name}") or number(slot, name) for name in names))
    return Machine(total, free=left if slot.get("state") == "Unclaimed" else Amounts())


def is_dagman(ad: Ad) -> bool:
    return ad.get("JobUniverse") == _SCHEDULER_UNIVERSE and text(ad, "Cmd").endswith("condor_dagman")


def _takes_a_slot(ad: Ad) -> bool:
    return ad.get("JobUniverse") not in (_SCHEDULER_UNIVERSE, _LOCAL_UNIVERSE)


def _handle(ad: Ad) -> str:
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def _task_index(ad: Ad) -> int:
    return int(ad[INDEX if INDEX in ad else "ProcId"])


def _path(ad: Ad, name: str) -> str:
    path = text(ad, name)
    return "" if path in ("", os.devnull) else os.path.join(text(ad, "Iwd"), path)


def _output_is_on_worker(ad: Ad) -> bool:
    """Return whether a running job's stdout and stderr reach us only when it ends."""
    transfer = ad.get("ShouldTransferFiles")
    if transfer == "NO" or ad.get("StreamOut") or not _takes_a_slot(ad):
        return False
    path = _path(ad, "Out") or _path(ad, "Err")
    return transfer == "YES" or (path != "" and not os.path.exists(path))


def _counters(ad: Ad) -> views.Counters | None:
    launches = int(number(ad, "NumJobStarts"))
    dispatches = max(launches, int(number(ad, "NumShadowStarts")))
    if not dispatches:
        return None
    return views.Counters(
        dispatches=dispatches,
        launches=launches,
        exceptions=int(number(ad, "NumShadowExceptions")),
        reconnects=int(number(ad, "NumJobReconnects")),
    )


def _is_paused(ad: Ad) -> bool:
    status = ad["JobStatus"]
    return bool(status == SUSPENDED or (status == HELD and ad.get("HoldReasonSubCode") == PAUSE_SUBCODE))


def row(ad: Ad) -> Row:
    """Return the row of one task."""
    status = ad["JobStatus"]
    peak_mib = number(ad, "ResidentSetSize") / 1024
    why = exit_code = signal = None
    if status == COMPLETED:
        signal = int(number(ad, "ExitSignal")) if ad.get("ExitBySignal") else None
        exit_code = 128 + signal if signal else ad.get("ExitCode")
        if exit_code is None:
            state = State.UNKNOWN
        else:
            state = State.SUCCEEDED if exit_code == ad.get("JobSuccessExitCode", 0) else State.FAILED
    elif status == REMOVED:
        why = reasons.why_removed(one_line(text(ad, "RemoveReason")))
        if why.reason == Reason.SKIPPED:
            state = State.SKIPPED
        else:
            state = State.CANCELLED if ad.get(FROM_HISTORY) else State.CANCELLING
    elif status == HELD and _is_paused(ad):
        state = State.PENDING
        why = reasons.PAUSED
    elif status == HELD:
        state = State.HELD
        why = reasons.why_held(
            int(number(ad, "HoldReasonCode")),
            one_line(text(ad, "HoldReason")),
            subcode=int(number(ad, "HoldReasonSubCode")),
            exit_code=ad.get("ExitCode"),
            stderr=_path(ad, "Err"),
            peak_mib=peak_mib,
        )
    elif status == IDLE:
        state = State.PENDING
        why = reasons.GATED if ad.get(READY) is False else reasons.UNMATCHED
    else:
        state = State.RUNNING
        if status == SUSPENDED:
            why = reasons.PAUSED

    runs = int(number(ad, "NumJobStarts"))
    if state in (State.RUNNING, State.SUCCEEDED, State.FAILED):
        runs = max(runs, 1)
    index = _task_index(ad)
    found = Row(
        submit_id=str(ad["ClusterId"]),
        tasks=range(index, index + 1),
        state=state,
        why=why,
        runs=runs,
        start=number(ad, "JobCurrentStartDate") or None,
        exit_code=exit_code,
        signal=signal,
        host=one_line(text(ad, "RemoteHost") or text(ad, "LastRemoteHost")),
        logs=(_path(ad, "Out"), _path(ad, "Err")),
        counters=_counters(ad),
        # This sum is over all runs, so it tells of the last only if that is the first.
        paused_seconds=number(ad, "CumulativeSuspensionTime") if runs == 1 else 0,
    )
    if state == State.RUNNING:
        return found._replace(
            handle=_handle(ad),
            remote_output=_output_is_on_worker(ad),
            peak_memory_mib=round(peak_mib, 1) or None,
            paused_since=number(ad, "LastSuspensionTime") or None,
        )
    if state.finished:
        return found._replace(
            end=number(ad, "EnteredCurrentStatus") or None,
            cpu_seconds=number(ad, "RemoteUserCpu") + number(ad, "RemoteSysCpu"),
            granted=needs(ad),
            peak_memory_mib=round(peak_mib, 1) or None,
        )
    return found


def _rows(ads: Sequence[Ad]) -> list[Row]:
    """Return the rows. Neighbours that wait alike and have never started share one, which spares work."""
    found: list[Row] = []
    last_wait = None
    for ad in ads:
        wait = None
        if ad["JobStatus"] in (IDLE, HELD) and not (ad.get("NumShadowStarts") or ad.get("NumJobStarts")):
            wait = list(map(ad.get, _WAIT_ATTRIBUTES))
        if wait and wait == last_wait and found[-1].tasks.stop == _task_index(ad):
            span = found[-1].tasks
            found[-1] = found[-1]._replace(tasks=range(span.start, span.stop + 1))
        else:
            found.append(row(ad))
        last_wait = wait
    return found


def needs(ad: Ad) -> dict[str, float]:
    """Return what one task of the job takes of the pool."""
    if not _takes_a_slot(ad):
        return {}
    amounts = {
        CPUS: number(ad, "RequestCpus"),
        MEMORY: number(ad, "MemoryProvisioned") or number(ad, "RequestMemory"),
        GPUS: next((number(ad, name) for name in ad if name.lower() == "requestgpus"), 0),
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _unmade(cluster: int, ads: Sequence[Ad]) -> Row:
    """Return what is true of the tasks that this ClusterId's factory has yet to make."""
    live = [ad for ad in ads if ad["ClusterId"] == cluster and "ProcId" in ad and not ad.get(FROM_HISTORY)]
    if live and all(map(_is_paused, live)):
        return Row(str(cluster), range(0), State.PENDING, why=reasons.PAUSED)
    if live and all(ad["JobStatus"] == HELD for ad in live):
        return Row(str(cluster), range(0), State.HELD, why=reasons.BEHIND_HELD)
    is_gated = live and live[0].get(READY) is False
    return Row(str(cluster), range(0), State.PENDING, why=reasons.GATED if is_gated else reasons.THROTTLED)


def _spec(ad: Ad) -> JobSpec:
    file = text(ad, "JobSubmitFile")  # HTCondor 23.0 and older have none
    if file == "-":
        file = ""
    program = text(ad, "Cmd")
    summary = f"{shlex.quote(program)} {text(ad, 'Arguments') or text(ad, 'Args')}".strip()
    name = text(ad, "DAGNodeName") or text(ad, "JobBatchName")
    return JobSpec(
        name=name_from(name) if name else default_name(file or program),
        folder=os.path.join("/", text(ad, "Iwd")),
        priority=int(number(ad, "JobPrio")),
        runnables=[Runnable(native=NativeFile(kind="submit", path=file, summary=summary))],
    )


def listing(ads: Sequence[Ad]) -> Listing:
    """Return what these ads say of their job. One with no ProcId is a factory, which may make more tasks."""
    procs = sorted((ad for ad in ads if "ProcId" in ad), key=lambda ad: (ad["ClusterId"], ad["ProcId"]))
    factories = {ad["ClusterId"] for ad in ads if "ProcId" not in ad}
    first = procs[0] if procs else ads[0]
    idle = next((ad for ad in procs if ad["JobStatus"] == IDLE), None)
    running = next((ad for ad in procs if ad["JobStatus"] == RUNNING), None)
    return Listing(
        id=str(first["ClusterId"]),
        request_id=request_id(first),
        spec=_spec(idle or running or first),
        throttle=int(number(idle or running or first, "JobMaterializeLimit")) or None,
        created=min(number(ad, "QDate") or 1 for ad in procs or ads),
        needs=needs(running or idle or first),
        rows=_rows(procs),
        size=0 if INDEX in first else int(number(first, "TotalSubmitProcs")),
        memo={"idle": _handle(idle) if idle else None},
        unmade={str(cluster): _unmade(cluster, ads) for cluster in factories},
    )
