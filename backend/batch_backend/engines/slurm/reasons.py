"""This module puts Slurm's reasons for waiting, and the ways in which a job can end, into plain words."""

import re
from typing import NamedTuple

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.remote.records import TARGET
from batch_backend.model import views
from batch_backend.model.states import Reason

_RELEASE = f"`batch-tui release {TARGET}` lets it go."
_HOLDS = {
    "JobHeldUser": (f"Held by request. {_RELEASE}", "by you"),
    "JobHeldAdmin": ("Held by an administrator, who alone can release it.", "by an administrator"),
    "JobHoldMaxRequeue": (f"Held, as it was requeued too often. {_RELEASE}", "requeued too often"),
}
"""The text and the note for each reason that is a hold."""
_ANEW = "so it will not start; submit it again with"
_AGAIN = "so it will not start; edit it, or submit it again, with"
_WAITS = {
    "Resources": (Reason.QUOTA, "It is next in line, and waits for nodes to come free.", "resources"),
    "Priority": (Reason.QUEUED, "Jobs of higher priority are ahead of it.", "priority"),
    "JobArrayTaskLimit": (Reason.PARALLELISM, "The job runs as many tasks as it may.", "parallelism"),
    "BeginTime": (
        Reason.BACKOFF,
        "It may not start yet: it was requeued, or has a begin time.",
        "begin time",
    ),
    "PartitionTimeLimit": (
        Reason.NEVER_FITS,
        f"Its time limit is over that of {{partitions}}, {_AGAIN} less.",
        "too long",
    ),
    "PartitionNodeLimit": (
        Reason.NEVER_FITS,
        "It wants more nodes than {partitions} allows or has up.",
        "too many nodes",
    ),
    "PartitionConfig": (
        Reason.NEVER_FITS,
        f"It wants more than {{partitions}} has, {_AGAIN} less.",
        "never fits",
    ),
    "BadConstraints": (Reason.NEVER_FITS, f"No node meets its constraints, {_ANEW} others.", "never fits"),
    "InvalidAccount": (Reason.NEVER_FITS, f"Its account is not valid, {_ANEW} another.", "bad account"),
    "InvalidQOS": (Reason.NEVER_FITS, f"Its QOS is not valid, {_ANEW} another.", "bad QOS"),
    "PartitionDown": (Reason.STOCKOUT, "The partition {partitions} is down.", "partition down"),
    "PartitionInactive": (
        Reason.STOCKOUT,
        "The partition {partitions} starts no jobs at present.",
        "partition closed",
    ),
    "Licenses": (Reason.QUEUED, "It waits for a licence.", "licence"),
    "Reservation": (Reason.RESERVED, "It waits for its reservation to begin.", "reservation"),
    "None": (Reason.QUEUED, "Queued; Slurm has not considered it yet.", ""),
}
"""Our reason, the text and the note for each of Slurm's reasons to wait."""
_OF_THE_LAST_RUN = ("NonZeroExitCode", "JobLaunchFailure", "RaisedSignal", "TimeLimit", "OutOfMemory")
"""A job that was requeued may still have one of these as its reason."""
_LIMIT_OWNERS = {
    "Assoc": "your account",
    "QOS": "its quality of service (QOS)",
    "Max": "your account or its QOS",
}
"""Whose limit is in the way, by how Slurm's reason begins."""


class SlurmFailure(NamedTuple):
    """A `SlurmFailure` is a failure of which Slurm knows more than the exit code says."""

    cause: str
    advice: str = ""
    reason: Reason = Reason.FAILED


FAILURES = {
    "TIMEOUT": SlurmFailure("Slurm's time limit", " Retry it with a longer --timeout."),
    "DEADLINE": SlurmFailure("its deadline"),
    "OUT_OF_MEMORY": SlurmFailure(
        "running out of memory", " Retry it with more --memory.", Reason.OUT_OF_MEMORY
    ),
    "NODE_FAIL": SlurmFailure("the failure of its node"),
    "BOOT_FAIL": SlurmFailure("a node that did not boot"),
    "PREEMPTED": SlurmFailure("pre-emption"),
}
NOT_LAUNCHED = SlurmFailure("a failure to launch", " Most often the folder of its log file is missing.")


def unmet_dependency(dependency: str) -> str:
    """Return a clause that names the job, in squeue's Dependency field, that ended wrongly."""
    found = re.search(r"(\d+)[^,:(]*\(failed\)", dependency)
    job = f"job {found[1]}" if found else "a job that it comes after"
    return f"{job} did not end as required"


def why_waiting(reason: str, dependency: str, partitions: str, start: float | None) -> views.Why:
    """Return why a job waits or is held, from these fields of squeue. `start` is Slurm's estimate."""
    if reason in _HOLDS:
        return make_why(Reason.HELD, *_HOLDS[reason])
    if "held" in reason.lower():
        return make_why(Reason.HELD, f"Held: {reason}. {_RELEASE}", "held")
    if reason == "DependencyNeverSatisfied":
        text = f"It will never start, as {unmet_dependency(dependency)}. Cancel it."
        return make_why(Reason.SKIPPED, text, "will never start")
    if reason == "Dependency":
        return make_why(Reason.DEPENDENCY, f"Waits for {dependency}.", "dependency")
    for prefix, owner in _LIMIT_OWNERS.items():
        if reason.startswith(prefix):
            kind = Reason.NEVER_FITS if "PerJob" in reason else Reason.QUEUED
            return make_why(kind, f"A limit of {owner} is in the way: {reason}.", reason)
    if reason.startswith(("ReqNodeNotAvail", "NodeDown", "Nodes required")):
        text = f"The nodes that it needs are down, drained or reserved ({reason})."
        return make_why(Reason.STOCKOUT, text, "nodes unavailable")
    if reason in _WAITS:
        kind, text, note = _WAITS[reason]
        return make_why(kind, text.format(partitions=partitions), note, start)
    if reason in _OF_THE_LAST_RUN:
        return make_why(Reason.QUEUED, "It was requeued, and waits for its turn.", "requeued", start)
    return make_why(Reason.QUEUED, f"Queued; Slurm says {reason}.", "", start)
