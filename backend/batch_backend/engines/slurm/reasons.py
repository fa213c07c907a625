"""Slurm's reasons and endings, in plain words."""

import re

from batch_backend.engines.cluster.explain import estimate_words
from batch_backend.engines.cluster.rows import make_why
from batch_backend.model import views
from batch_backend.model.states import Reason, State

_RELEASE = "`batch-tui release` lets it go."
_HOLDS = {
    "JobHeldUser": (f"Held by request. {_RELEASE}", "by you"),
    "JobHeldAdmin": ("Held by an administrator, who alone can release it.", "by an administrator"),
    "JobHoldMaxRequeue": (f"Held, as it was requeued too often. {_RELEASE}", "requeued too often"),
}
_AGAIN = "so it will not start; submit it again with"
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
        f"Its time limit is over that of {{pool}}, {_AGAIN} less.",
        "too long",
    ),
    "PartitionNodeLimit": (
        Reason.NEVER_FITS,
        "It wants more nodes than {pool} allows or has up.",
        "too many nodes",
    ),
    "PartitionConfig": (Reason.NEVER_FITS, f"It wants more than {{pool}} has, {_AGAIN} less.", "never fits"),
    "BadConstraints": (Reason.NEVER_FITS, f"No node meets its constraints, {_AGAIN} others.", "never fits"),
    "InvalidAccount": (Reason.NEVER_FITS, f"Its account is not valid, {_AGAIN} another.", "bad account"),
    "InvalidQOS": (Reason.NEVER_FITS, f"Its QOS is not valid, {_AGAIN} another.", "bad QOS"),
    "PartitionDown": (Reason.STOCKOUT, "The partition {pool} is down.", "partition down"),
    "PartitionInactive": (
        Reason.STOCKOUT,
        "The partition {pool} starts no jobs at present.",
        "partition closed",
    ),
    "Licenses": (Reason.QUEUED, "It waits for a licence.", "licence"),
    "Reservation": (Reason.RESERVED, "It waits for its reservation to begin.", "reservation"),
    "None": (Reason.QUEUED, "Queued; Slurm has not considered it yet.", ""),
}
_LIMITED = {"Assoc": "your account", "QOS": "its quality of service (QOS)", "Max": "your account or its QOS"}
ENDINGS = {
    "TIMEOUT": ("Slurm's time limit", " Ask for more time."),
    "DEADLINE": ("its deadline", ""),
    "OUT_OF_MEMORY": ("running out of memory", " Ask for more."),
    "NODE_FAIL": ("the failure of its node", ""),
    "BOOT_FAIL": ("a node that did not boot", ""),
    "PREEMPTED": ("pre-emption", ""),
}
NOT_LAUNCHED = ("a failure to launch", " Most often the folder of its log file is missing.")


def unmet(dependency: str) -> str:
    found = re.search(r"(\d+)[^,:(]*\(failed\)", dependency)
    return f"{f'job {found[1]}' if found else 'a job that it comes after'} did not end as required"


def waiting(reason: str, dependency: str, pool: str, start: float | None) -> tuple[State, views.Why]:
    if reason in _HOLDS or "held" in reason.lower():
        return State.HELD, make_why(Reason.HELD, *_HOLDS.get(reason, (f"Held: {reason}. {_RELEASE}", "held")))
    if reason == "DependencyNeverSatisfied":
        text = f"It will never start, as {unmet(dependency)}. Cancel it."
        return State.PENDING, make_why(Reason.SKIPPED, text, "will never start")
    if reason == "Dependency":
        return State.PENDING, make_why(Reason.DEPENDENCY, f"Waits for {dependency}.", "dependency")
    if owner := next((words for prefix, words in _LIMITED.items() if reason.startswith(prefix)), None):
        kind = Reason.NEVER_FITS if "PerJob" in reason else Reason.QUEUED
        return State.PENDING, make_why(kind, f"A limit of {owner} is in the way: {reason}.", reason)
    if reason.startswith(("ReqNodeNotAvail", "NodeDown", "Nodes required")):
        text = f"The nodes that it needs are down, drained or reserved ({reason})."
        return State.PENDING, make_why(Reason.STOCKOUT, text, "nodes unavailable")
    if reason in _WAITS:
        kind, text, note = _WAITS[reason]
        return State.PENDING, make_why(kind, text.format(pool=pool) + estimate_words(start), note, start)
    # A requeued job may still show how its last run ended.
    return State.PENDING, make_why(
        Reason.QUEUED, f"Queued; Slurm says {reason}.{estimate_words(start)}", "", start
    )
