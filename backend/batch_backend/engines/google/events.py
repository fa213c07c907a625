"""Google's events and exit codes, in plain words."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from batch_backend.engines.common.wording import exit_words, join_names, short_amount
from batch_backend.engines.remote.records import folded
from batch_backend.formats.google.wire import Json
from batch_backend.model import views
from batch_backend.model.states import EventType, Level, Outcome, Reason
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_number, plural

_AGAIN = "Not the job's fault; a retry usually works"
_CODES = {
    50000: ("Google gives no cause", "The system log may tell"),
    50001: ("Google took back the Spot VM", "Not the job's fault; retry on this code, or use STANDARD VMs"),
    50002: (
        "the VM went silent",
        "A host fault, or the task used up its memory or disk; retry, or give it more",
    ),
    50003: ("the VM was rebooted", "Not the job's fault, unless it reboots the VM; a retry usually works"),
    50004: ("the task hung and could not be stopped", "Look for a process or a mount that blocks"),
    50005: ("time limit", "Raise maxRunDuration, or the runnable's timeout"),
    50006: ("Google recreated the VM", _AGAIN),
}
_SHORTFALL = re.compile(
    r"Quota: (\w+), limit: (\d+(?:\.\d+)?), usage: (\d+(?:\.\d+)?), wanted: (\d+(?:\.\d+)?)"
)
_ERROR = re.compile(r"code - (CODE_\w+)(?:, description - (.*))?", re.DOTALL)
_TRANSITION = re.compile(r"Job state is set from (\w+) to (\w+)")
_VARYING = re.compile(r"next schedule time .*|\d+")
_NO_VM = "VMs not functioning within the time window"
EXIT_CODE = re.compile(r"exit code (\d{1,9})")


def exit_cause(code: int) -> str:
    return f"exit {code} ({_CODES[code][0]})" if code in _CODES else exit_words(Outcome.FAILED, code, None)


def advice(code: int | None) -> str:
    return f" {_CODES[code][1]}." if code in _CODES else ""


def time_of(event: Json) -> datetime:
    return datetime.fromisoformat(event.get("eventTime", "1970-01-01T00:00:00Z"))


def in_order(status: Json) -> list[Json]:
    return sorted(status.get("statusEvents", ()), key=time_of)


def transition(event: Json) -> str | None:
    """The state that a job went to."""
    return found[2] if (found := _TRANSITION.match(event.get("description", ""))) else None


def shown(events: Iterable[Json], *, fold: bool) -> list[views.Event]:
    """Repeats that differ only in their numbers become one, with the latest wording."""
    keyed = []
    for number, event in enumerate(events):
        text = one_line(
            re.sub(r" for job projects/[^ ]*/jobs/[a-z0-9-]+\.", ". ", event.get("description", ""))
        ).strip()
        kind = EventType.__members__.get(event.get("type", ""), EventType.STATUS_CHANGED)
        failed = transition(event) == "FAILED" or event.get("taskExecution", {}).get("exitCode")
        level = Level.ERROR if failed else Level.WARNING if _ERROR.search(text) else Level.INFO
        when = time_of(event)
        view = views.Event(time=when, last_time=when, type=kind, description=text, level=level)
        keyed.append(((kind, _VARYING.sub("", text)) if fold else number, view))
    return folded(keyed)


def shortfalls(events: list[Json]) -> list[views.Shortfall]:
    """Of the last delay for quota, unless the job has been scheduled since."""
    for event in reversed(events):
        if found := _SHORTFALL.findall(event.get("description", "")):
            return [
                views.Shortfall(
                    quota=name, limit=float(limit), usage=float(usage), wanted=float(wanted), holders=[]
                )
                for name, limit, usage, wanted in found
            ]
        if transition(event) in ("SCHEDULED", "RUNNING"):
            break
    return []


def quota_why(short: list[views.Shortfall], quotas: Mapping[str, views.Quota]) -> views.Why:
    parts = []
    for it in short:
        it.holders = quotas[it.quota].holders if it.quota in quotas else []
        held = [f"{holder.job} {holder.name} (about {format_number(holder.amount)})" for holder in it.holders]
        if (rest := it.usage - sum(holder.amount for holder in it.holders)) >= 0.5:
            held.append(f"something that is not a job listed here ({format_number(rest)})")
        limit, usage, wanted = map(format_number, (it.limit, it.usage, it.wanted))
        parts.append(
            f"{it.quota}: limit {limit}, usage {usage}, wanted {wanted}"
            + f"; held by {join_names(held)}" * bool(held)
        )
    if never := next((it for it in short if it.wanted > it.limit), None):
        wanted, limit = format_number(never.wanted), format_number(never.limit)
        wants = f"it wants {wanted} {never.quota}, but the limit is {limit}"
        text = f"Can never fit: {wants}. Ask Google for more quota, or shrink the job."
        note = f"never fits: {short_amount(never.quota, never.wanted)}"
        return views.Why(reason=Reason.NEVER_FITS, text=text, note=note, shortfalls=short)
    first = short[0]
    note = f"short of {short_amount(first.quota, max(0, first.wanted - (first.limit - first.usage)))}"
    return views.Why(
        reason=Reason.QUOTA, text=f"Waits for quota {'. Also '.join(parts)}.", note=note, shortfalls=short
    )


def vm_trouble(events: list[Json]) -> views.Why | None:
    """Why VMs could not be made, the last time that was tried, unless the job has run since."""
    for event in reversed(events):
        text = one_line(event.get("description", ""))
        if transition(event) == "RUNNING":
            break
        if found := _ERROR.search(text):
            detail = clip((found[2] or found[1]).rstrip(". "), 300)
            if "RESOURCE_POOL_EXHAUSTED" in found[1]:
                tries = sum(found[1] in it.get("description", "") for it in events)
                zone = re.search(r"zones/([a-z0-9-]+)", text)
                where = f"{zone[1] if zone else 'the zone'} has no such VM to give"
                where += f" ({plural(tries, 'try', 'tries')})"
                fix = "Allow more zones, or ask for another machine type or GPU"
                return views.Why(reason=Reason.STOCKOUT, text=f"Stock-out: {where}. {fix}.", note="stock-out")
            if "QUOTA_EXCEEDED" in found[1]:
                return views.Why(
                    reason=Reason.QUOTA, text=f"No VM, for lack of quota: {detail}.", note="no quota"
                )
            denied = "PERMISSION_DENIED" in found[1]
            text = f"Google cannot make its VMs{', for lack of a permission' * denied}: {detail}."
            return views.Why(reason=Reason.QUEUED, text=text, note="no permission" if denied else "no vm")
    if any(_NO_VM in it.get("description", "") for it in events[-3:]):
        text = "Its VMs did not report to Batch in time. Check their network, service account and image."
        return views.Why(reason=Reason.QUEUED, text=text, note="vms silent")
    return None


def failure_why(events: list[Json]) -> views.Why:
    """From the job's own events, for when its tasks have not been listed or none of them ran."""
    last = next((it.get("description", "") for it in reversed(events) if transition(it) == "FAILED"), "")
    if (task := re.search(r"task with index (\d+)", last)) and (code := EXIT_CODE.search(last)):
        cause = exit_cause(int(code[1]))
        text = f"Task {task[1]} failed with {cause}.{advice(int(code[1]))}"
        return views.Why(reason=Reason.FAILED, text=text, note=cause)
    if trouble := vm_trouble(events):
        return views.Why(reason=Reason.FAILED, text=f"Failed. {trouble.text}", note=trouble.note)
    said = re.sub(r"^.*?/jobs/[a-z0-9-]+\.", "", last).strip()
    return views.Why(
        reason=Reason.FAILED, text=clip(one_line(said), 500) or "Failed; Google gives no cause.", note=""
    )
