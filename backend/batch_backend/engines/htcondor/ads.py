"""Reading the ClassAds that condor_q, condor_history and condor_status print as JSON."""

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.rows import Listing, Row, make_why
from batch_backend.engines.cluster.script import request_of
from batch_backend.engines.cluster.tools import unreadable
from batch_backend.engines.htcondor import reasons
from batch_backend.formats.native import default_name
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line

Ad = dict[str, Any]
"""What is undefined is left out, and what is an expression is text."""

REQUEST, INDEX, READY, GATE = "BatchTuiRequest", "BatchTuiIndex", "BatchTuiReady", "BatchTuiGate"
IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
JOB_ATTRIBUTES = ",".join(
    [
        *(REQUEST, INDEX, READY, GATE, "ClusterId", "ProcId", "GlobalJobId", "JobStatus", "QDate"),
        *("JobBatchName", "JobSubmitFile", "Cmd", "Args", "Arguments", "Iwd", "Out", "Err", "UserLog"),
        *("ShouldTransferFiles", "StreamOut", "JobUniverse", "TotalSubmitProcs", "JobMaterializeLimit"),
        *("JobMaterializeMaxIdle", "RequestCpus", "RequestMemory", "RequestGPUs", "MemoryProvisioned"),
        *("JobCurrentStartDate", "EnteredCurrentStatus", "RemoteHost", "LastRemoteHost", "ExitCode"),
        *("ExitBySignal", "ExitSignal", "JobSuccessExitCode", "HoldReason", "HoldReasonCode", "RemoveReason"),
        *("NumJobStarts", "NumShadowStarts", "NumJobReconnects", "NumShadowExceptions", "ResidentSetSize"),
        *("RemoteUserCpu", "RemoteSysCpu", "DAGManJobId", "DAGNodeName"),
    ]
)
_SIZES = ("Cpus", "Memory", "GPUs")
SLOT_ATTRIBUTES = ",".join(["State", "SlotType", *_SIZES, *(f"TotalSlot{it}" for it in _SIZES)])
_BESIDE_THE_SCHEDD = (7, 12)
"""The scheduler and local universes, which take no slot."""


def parse(command: Sequence[str], output: bytes) -> list[Ad]:
    """When nothing matches, nothing is printed."""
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
    return value if isinstance(value := ad.get(name), int | float) else 0


def text(ad: Ad, name: str) -> str:
    return value if isinstance(value := ad.get(name), str) and not value.startswith("/Expr(") else ""


def machine(slot: Ad) -> Machine:
    """A partitionable slot states what it has left. The dynamic slots cut from it are not asked for."""
    slot = {name.lower(): value for name, value in slot.items()}
    free = tuple(number(slot, it.lower()) for it in _SIZES)
    total = tuple(
        number(slot, f"totalslot{it.lower()}") or left for it, left in zip(_SIZES, free, strict=True)
    )
    return Machine(total, free if slot.get("state") == "Unclaimed" else (0, 0, 0))


def is_dagman(ad: Ad) -> bool:
    return text(ad, "Cmd").endswith("condor_dagman")


def _file(ad: Ad, name: str) -> str:
    path = text(ad, name)
    return "" if path in ("", os.devnull) else os.path.join(text(ad, "Iwd"), path)


def _waiting(ad: Ad) -> views.Why:
    return reasons.GATED if ad.get(READY) is False else reasons.UNMATCHED


def row(ad: Ad) -> Row:
    status, index = ad["JobStatus"], ad[INDEX if INDEX in ad else "ProcId"]
    starts, ended = int(number(ad, "NumJobStarts")), number(ad, "EnteredCurrentStatus")
    logs, why, code, signal = (_file(ad, "Out"), _file(ad, "Err")), None, None, None
    if status == COMPLETED:
        signal = int(number(ad, "ExitSignal")) if ad.get("ExitBySignal") else None
        code = 128 + signal if signal else ad.get("ExitCode")
        state = State.SUCCEEDED if code == ad.get("JobSuccessExitCode", 0) else State.FAILED
        state = State.UNKNOWN if code is None else state
    elif status == REMOVED:
        state, why = reasons.removed(one_line(text(ad, "RemoveReason")))
        state = state if ad.get("history") or state == State.SKIPPED else State.CANCELLING
    elif status == HELD:
        said, peak = one_line(text(ad, "HoldReason")), number(ad, "ResidentSetSize") / 1024
        state, why = (
            State.HELD,
            reasons.held(int(number(ad, "HoldReasonCode")), said, ad.get("ExitCode"), logs[1], peak),
        )
    elif status == IDLE:
        state, why = State.PENDING, _waiting(ad)
    else:
        state = State.RUNNING
        why = (
            make_why(Reason.RUNNING, "Suspended by its worker.", "suspended") if status == SUSPENDED else None
        )
    dispatches = int(number(ad, "NumShadowStarts"))
    stays = text(ad, "ShouldTransferFiles") != "NO" and not ad.get("StreamOut") and state == State.RUNNING
    stays = stays and (
        ad.get("ShouldTransferFiles") == "YES" or not os.path.exists(logs[0] or logs[1] or "/")
    )
    return Row(
        wave=str(ad["ClusterId"]),
        tasks=range(index, index + 1),
        state=state,
        why=why,
        runs=max(starts, state in (State.RUNNING, State.SUCCEEDED, State.FAILED)),
        start=number(ad, "JobCurrentStartDate"),
        end=ended if state.finished else None,
        exit_code=code,
        signal=signal,
        host=one_line(text(ad, "RemoteHost") or text(ad, "LastRemoteHost")),
        logs=logs,
        handle=f"{ad['ClusterId']}.{ad['ProcId']}" if state == State.RUNNING else "",
        remote_output=stays and ad.get("JobUniverse") not in _BESIDE_THE_SCHEDD,
        counters=views.Counters(
            dispatches=max(starts, dispatches),
            launches=starts,
            exceptions=int(number(ad, "NumShadowExceptions")),
            reconnects=int(number(ad, "NumJobReconnects")),
        )
        if starts or dispatches
        else None,
        cpu_seconds=number(ad, "RemoteUserCpu") + number(ad, "RemoteSysCpu") if state.finished else None,
        peak_memory_mib=round(number(ad, "ResidentSetSize") / 1024, 1) or None if state.finished else None,
    )


_SHOWS_IN_A_WAIT = ("ClusterId", "JobStatus", READY, "HoldReason", "NumShadowStarts", "NumJobStarts")


def rows(ads: Sequence[Ad]) -> list[Row]:
    """Neighbours that have never left the queue share a row, which spares the work for each."""
    found: list[Row] = []
    last = None
    for ad in ads:
        alike = ad["JobStatus"] in (IDLE, HELD) and not (ad.get("NumShadowStarts") or ad.get("NumJobStarts"))
        sign = list(map(ad.get, _SHOWS_IN_A_WAIT)) if alike else None
        if sign and sign == last and (span := found[-1].tasks).stop == ad.get(INDEX, ad["ProcId"]):
            found[-1] = found[-1]._replace(tasks=range(span.start, span.stop + 1))
        else:
            found.append(row(ad))
        last = sign
    return found


def needs(ad: Ad) -> dict[str, float]:
    if ad.get("JobUniverse") in _BESIDE_THE_SCHEDD:
        return {}
    gpus = next((number(ad, name) for name in ad if name.lower() == "requestgpus"), 0)
    memory = number(ad, "MemoryProvisioned") or number(ad, "RequestMemory")
    return {
        name: it for name, it in ((CPUS, number(ad, "RequestCpus")), (MEMORY, memory), (GPUS, gpus)) if it
    }


def _unborn(ads: Sequence[Ad], producing: set[int]) -> dict[str, Row]:
    live = defaultdict(list)
    for ad in ads:
        if "ProcId" in ad and not ad.get("history"):
            live[ad["ClusterId"]].append(ad)
    found = {}
    for cluster in producing:
        state, why = State.PENDING, reasons.THROTTLED
        if live[cluster] and all(ad["JobStatus"] == HELD for ad in live[cluster]):
            state, why = State.HELD, reasons.BEHIND_HELD
        elif live[cluster] and live[cluster][0].get(READY) is False:
            why = reasons.GATED
        found[str(cluster)] = Row(str(cluster), range(0), state, why)
    return found


def listing(ads: Sequence[Ad]) -> Listing:
    """An ad with no ProcId says that the cluster may still make more jobs."""
    procs = sorted((ad for ad in ads if "ProcId" in ad), key=lambda ad: (ad["ClusterId"], ad["ProcId"]))
    first = (procs or ads)[0]
    file, command = text(first, "JobSubmitFile"), text(first, "Cmd")
    arguments = text(first, "Arguments") or text(first, "Args")
    hint = text(first, "DAGNodeName") or text(first, "JobBatchName")
    native = NativeFile(kind="submit", path=file, summary=f"{shlex.quote(command)} {arguments}".strip())
    spec = JobSpec(
        name=name_from(hint) if hint else default_name(file.strip("-") or command),
        folder=os.path.join("/", text(first, "Iwd")),
        runnables=[Runnable(native=native)],
    )
    idle = next((ad for ad in procs if ad["JobStatus"] == IDLE), None)
    return Listing(
        id=str(first["ClusterId"]),
        request=request_of(text(first, REQUEST)) if text(first, REQUEST) else None,
        spec=spec,
        created=min(number(ad, "QDate") or 1 for ad in procs or ads),
        needs=needs(next((ad for ad in procs if ad["JobStatus"] == RUNNING), idle or first)),
        rows=rows(procs),
        size=0 if INDEX in first else int(number(first, "TotalSubmitProcs")),
        memo={"idle": idle and f"{idle['ClusterId']}.{idle['ProcId']}"},
        unborn=_unborn(ads, {ad["ClusterId"] for ad in ads if "ProcId" not in ad}),
    )
