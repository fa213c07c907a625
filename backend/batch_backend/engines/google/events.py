"""This module puts Google's events and exit codes into plain words."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from batch_backend.engines.common.wording import exit_words, join_names, short_amount
from batch_backend.engines.remote.records import fold_events
from batch_backend.formats.google.wire import Json
from batch_backend.model import views
from batch_backend.model.states import EventType, Level, Outcome, Reason
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_number, plural


class _ReservedCode(NamedTuple):
    """A `_ReservedCode` explains one of the exit codes that Google itself gives a task."""

    cause: str
    advice: str


_CODES = {
    50000: _ReservedCode("Google gives no cause", "The system log may tell"),
    50001: _ReservedCode(
        "Google took back the Spot VM", "Not the job's fault; retry on this code, or use STANDARD VMs"
    ),
    50002: _ReservedCode(
        "the VM went silent", "A host fault, or the task used up its memory or disk; retry, or give it more"
    ),
    50003: _ReservedCode(
        "the VM was rebooted", "Not the job's fault, unless it reboots the VM; a retry usually works"
    ),
    50004: _ReservedCode(
        "the task hung and could not be stopped", "Look for a process or a mount that blocks"
    ),
    50005: _ReservedCode("time limit", "Raise maxRunDuration, or the runnable's timeout"),
    50006: _ReservedCode("Google recreated the VM", "Not the job's fault; a retry usually works"),
}
_SHORTFALL = re.compile(
    r"Quota: (\w+), limit: (\d+(?:\.\d+)?), usage: (\d+(?:\.\d+)?), wanted: (\d+(?:\.\d+)?)"
)
_ERROR = re.compile(r"code - (CODE_\w+)(?:, description - (.*))?", re.DOTALL)
_TRANSITION = re.compile(r"Job state is set from (\w+) to (\w+)")
_VARYING = re.compile(r"next schedule time .*|\d+")
_NO_VM = "VMs not functioning within the time window"
EXIT_CODE = re.compile(r"exit code (\d{1,9})")


def is_reserved(code: int) -> bool:
    """Return whether the exit code is one of Google's own, and not the program's."""
    return code in _CODES


def exit_cause(code: int) -> str:
    if code in _CODES:
        return f"exit {code} ({_CODES[code].cause})"
    return exit_words(Outcome.FAILED, code, None)


def advice(code: int) -> str:
    """Return what to do about this exit code, as a sentence after a space, or nothing."""
    return f" {_CODES[code].advice}." if code in _CODES else ""


def time_of(event: Json) -> datetime:
    return datetime.fromisoformat(event.get("eventTime", "1970-01-01T00:00:00Z"))


def text_of(event: Json) -> str:
    return str(event.get("description", ""))


def in_order(status: Json) -> list[Json]:
    """Return the events in the status of a job or a task, oldest first."""
    return sorted(status.get("statusEvents", ()), key=time_of)


def new_state(event: Json) -> str | None:
    """Return the state that a job went to, if that is what the event tells."""
    found = _TRANSITION.match(text_of(event))
    return found[2] if found else None


def as_views(events: Iterable[Json], *, fold: bool) -> list[views.Event]:
    """Return the events as we show them.

    With `fold`, repeats that differ only in their numbers become one, with the latest wording.
    """
    keyed = []
    for number, event in enumerate(events):
        text = one_line(re.sub(r" for job projects/[^ ]*/jobs/[a-z0-9-]+\.", ". ", text_of(event))).strip()
        kind = EventType.__members__.get(event.get("type", ""), EventType.STATUS_CHANGED)
        if new_state(event) == "FAILED" or event.get("taskExecution", {}).get("exitCode"):
            level = Level.ERROR
        else:
            level = Level.WARNING if _ERROR.search(text) else Level.INFO
        when = time_of(event)
        key = (kind, _VARYING.sub("", text)) if fold else number
        keyed.append((key, views.Event(time=when, last_time=when, type=kind, description=text, level=level)))
    return fold_events(keyed)


def shortfalls(events: list[Json]) -> list[views.Shortfall]:
    """Return the shortfalls of the last delay for quota, unless the job has been scheduled since."""
    for event in reversed(events):
        if found := _SHORTFALL.findall(text_of(event)):
            return [
                views.Shortfall(
                    quota=name, limit=float(limit), usage=float(usage), wanted=float(wanted), holders=[]
                )
                for name, limit, usage, wanted in found
            ]
        if new_state(event) in ("SCHEDULED", "RUNNING"):
            break
    return []


def _shortfall_words(short: views.Shortfall) -> str:
    users = [f"{holder.job} {holder.name} (about {format_number(holder.amount)})" for holder in short.holders]
    rest = short.usage - sum(holder.amount for holder in short.holders)
    if rest >= 0.5:
        users.append(f"something that is not a job listed here ({format_number(rest)})")
    limit, usage, wanted = map(format_number, (short.limit, short.usage, short.wanted))
    text = f"{short.quota}: limit {limit}, usage {usage}, wanted {wanted}"
    return f"{text}; used by {join_names(users)}" if users else text


def quota_why(shorts: list[views.Shortfall], quotas: Mapping[str, views.Quota]) -> views.Why:
    """Return why a job with these shortfalls waits. Each is given its holders from `quotas`."""
    for short in shorts:
        short.holders = quotas[short.quota].holders if short.quota in quotas else []
    if never := next((short for short in shorts if short.wanted > short.limit), None):
        text = (
            f"Can never fit: it wants {format_number(never.wanted)} {never.quota}, but the limit is "
            f"{format_number(never.limit)}. Ask Google for more quota, or shrink the job."
        )
        note = f"never fits: {short_amount(never.quota, never.wanted)}"
        return views.Why(reason=Reason.NEVER_FITS, text=text, note=note, shortfalls=shorts)
    first = shorts[0]
    text = f"Waits for quota {'. Also '.join(map(_shortfall_words, shorts))}."
    note = f"short of {short_amount(first.quota, max(0, first.wanted - (first.limit - first.usage)))}"
    return views.Why(reason=Reason.QUOTA, text=text, note=note, shortfalls=shorts)


def vm_trouble(events: list[Json]) -> views.Why | None:
    """Return why VMs could not be made, the last time that was tried, unless the job has run since."""
    for event in reversed(events):
        if new_state(event) == "RUNNING":
            break
        text = one_line(text_of(event))
        found = _ERROR.search(text)
        if not found:
            continue
        code, description = found.groups()
        detail = clip((description or code).rstrip(". "), 300)
        if "RESOURCE_POOL_EXHAUSTED" in code:
            tries = plural(sum(code in text_of(other) for other in events), "try", "tries")
            zone = re.search(r"zones/([a-z0-9-]+)", text)
            text = (
                f"Stock-out: {zone[1] if zone else 'the zone'} has no such VM to give ({tries}). "
                "Allow more zones, or ask for another machine type or GPU."
            )
            return views.Why(reason=Reason.STOCKOUT, text=text, note="stock-out")
        if "QUOTA_EXCEEDED" in code:
            return views.Why(
                reason=Reason.QUOTA, text=f"No VM, for lack of quota: {detail}.", note="no quota"
            )
        if "PERMISSION_DENIED" in code:
            text = f"Google cannot make its VMs, for lack of a permission: {detail}."
            return views.Why(reason=Reason.QUEUED, text=text, note="no permission")
        return views.Why(reason=Reason.QUEUED, text=f"Google cannot make its VMs: {detail}.", note="no vm")
    if any(_NO_VM in text_of(event) for event in events[-3:]):
        text = "Its VMs did not report to Batch in time. Check their network, service account and image."
        return views.Why(reason=Reason.QUEUED, text=text, note="vms silent")
    return None


def failure_why(events: list[Json]) -> views.Why:
    """Return why a job failed, from its own events. That serves while no task is listed, or if none ran."""
    last = next((text_of(event) for event in reversed(events) if new_state(event) == "FAILED"), "")
    task = re.search(r"task with index (\d+)", last)
    code = EXIT_CODE.search(last)
    if task and code:
        cause = exit_cause(int(code[1]))
        text = f"Task {task[1]} failed with {cause}.{advice(int(code[1]))}"
        return views.Why(reason=Reason.FAILED, text=text, note=cause)
    if trouble := vm_trouble(events):
        return views.Why(reason=Reason.FAILED, text=f"Failed. {trouble.text}", note=trouble.note)
    stated = clip(one_line(re.sub(r"^.*?/jobs/[a-z0-9-]+\.", "", last).strip()), 500)
    return views.Why(reason=Reason.FAILED, text=stated or "Failed; Google gives no cause.", note="")
