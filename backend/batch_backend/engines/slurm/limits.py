"""This module reads the limits of a user's accounts and QOS, and says which of them is in a job's way."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster.capacity import MAX_SHOWN
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm.queue import duration_seconds
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.states import Reason, State
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_duration, format_size, plural

JOBS = "JOBS"
SECONDS = "SECONDS"
_RESOURCES = {"cpu": CPUS, "mem": MEMORY, "gres/gpu": GPUS}
_AMOUNT = re.compile(r"(\d+)(?:\((\d+)\))?")
"""This is a limit, and in brackets how much of it is in use. For no limit, Slurm prints N or nothing."""


class Limit(NamedTuple):
    """A `Limit` is one bound that an account or a QOS puts on jobs."""

    kind: str
    """This is "account" or "QOS"."""
    owner: str
    binds: str
    """It applies to the jobs that have this account or QOS. An account also binds those beneath it."""
    resource: str
    amount: float
    usage: float | None
    """This is None if the limit is for each job by itself."""

    @property
    def quota(self) -> str:
        return re.sub(r"[^\w.-]", "_", f"{self.kind}_{self.owner}_{self.resource}").upper()

    def applies_to(self, facts: Mapping[str, str]) -> bool:
        return facts.get(self.kind.lower()) == self.binds


def command(user: str) -> list[str]:
    return ["scontrol", "--oneliner", "show", "assoc_mgr", f"users={user}", "flags=assoc,qos"]


def _fields(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=([^\s{}]*)", text))


def _limits(
    kind: str, owner: str, binds: str, fields: Mapping[str, str], names: Sequence[str]
) -> Iterator[Limit]:
    for name in names:
        text = fields.get(name, "")
        if "TRES" in name:
            stated = (entry.partition("=") for entry in text.split(","))
            amounts = {_RESOURCES[key]: value for key, _, value in stated if key in _RESOURCES}
        else:
            amounts = {SECONDS if "Wall" in name else JOBS: text}
        for resource, value in amounts.items():
            if found := _AMOUNT.fullmatch(value):
                yield Limit(
                    kind=kind,
                    owner=one_line(owner),
                    binds=binds,
                    resource=resource,
                    amount=int(found[1]) * (60 if resource == SECONDS else 1),
                    usage=int(found[2]) if found[2] else None,
                )


def read_limits(output: str, uid: int) -> list[Limit]:
    """Return the limits in the output of `command` that bind this user."""
    limits: list[Limit] = []
    associations = [_fields(line) for line in output.splitlines() if line.startswith("ClusterName=")]
    accounts = {fields["Account"]: fields for fields in associations if not fields["UserName"]}
    for own in (fields for fields in associations if fields["UserName"] and not fields["Partition"]):
        name = account = own["Account"]
        limits += _limits(
            "account", name, name, own, ["MaxWallPJ", "MaxTRESPJ", "MaxJobs", "GrpJobs", "GrpTRES"]
        )
        while above := accounts.get(account):
            limits += _limits("account", account, name, above, ["GrpJobs", "GrpTRES"])
            account = above["ParentAccount"].partition("(")[0]
    for line in (line for line in output.splitlines() if line.startswith("QOS=")):
        shared, _, by_user = line.partition("User Limits=")
        fields = _fields(shared)
        if mine := re.search(rf"(?:\b{uid}|\({uid}\))=\{{(.*?)\}}", by_user):
            fields |= _fields(mine[1])
        name = fields["QOS"].partition("(")[0]
        names = ["MaxWallPJ", "MaxTRESPJ", "MaxJobsPU", "MaxTRESPU", "GrpJobs", "GrpTRES"]
        limits += _limits("QOS", name, name, fields, names)
    return limits


def _words(resource: str, amount: float) -> str:
    if resource == SECONDS:
        return format_duration(amount)
    if resource == MEMORY:
        return f"{format_size(amount * MIB)} of memory"
    return plural(round(amount), {CPUS: "CPU", GPUS: "GPU", JOBS: "running task"}[resource])


def _facts(job: RemoteJob) -> Mapping[str, str]:
    return job_memo(job).get("facts", {})


def _wanted(job: RemoteJob) -> dict[str, float]:
    return job.needs | {JOBS: 1, SECONDS: duration_seconds(_facts(job).get("timelimit", "")) or 0}


def _holders(limit: Limit, jobs: Sequence[RemoteJob]) -> list[views.Holder]:
    return [
        views.Holder(
            job=job.id,
            name=job.spec.name,
            amount=amount * count,
            tasks=count,
            since=job.start_time or job.create_time,
        )
        for job in jobs
        if limit.applies_to(_facts(job))
        and (count := job.counts.get(State.RUNNING))
        and (amount := _wanted(job).get(limit.resource))
    ]


def _waiters(limit: Limit, jobs: Sequence[RemoteJob]) -> list[views.Waiter]:
    """Return the jobs that Slurm keeps waiting for a limit of this kind, and for which this has no room."""
    room = limit.amount - (limit.usage or 0)
    return [
        views.Waiter(
            job=job.id,
            name=job.spec.name,
            wanted=amount,
            short=amount - room,
            never_fits=amount > limit.amount,
        )
        for job in jobs
        if _facts(job).get("limited_by") == limit.kind
        and limit.applies_to(_facts(job))
        and (amount := _wanted(job).get(limit.resource, 0)) > max(0, room)
    ]


def as_quotas(limits: Sequence[Limit], jobs: Sequence[RemoteJob]) -> list[views.Quota]:
    """Return the shared limits of the user's accounts, and of each QOS that one of these jobs has.

    Of several limits with one name, the one that has least room is shown.
    """
    in_use = {_facts(job).get("qos") for job in jobs}
    shown = (limit for limit in limits if limit.kind == "account" or limit.binds in in_use)
    quotas = {}
    for limit in sorted(shown, key=lambda limit: (limit.usage or 0) - limit.amount):
        if limit.usage is not None:
            waiters = _waiters(limit, jobs)
            quotas[limit.quota] = views.Quota(
                name=limit.quota,
                limit=limit.amount,
                usage=limit.usage,
                default=False,
                holders=_holders(limit, jobs),
                waiters=waiters[:MAX_SHOWN],
                more_waiters=len(waiters) > MAX_SHOWN,
            )
    return [quotas[name] for name in sorted(quotas)]


def why_hopeless(wanted: Mapping[str, float], limits: Sequence[Limit]) -> views.Why | None:
    """Return why a task that wants these amounts can never start under these limits, if it cannot."""
    for limit in limits:
        if (amount := wanted.get(limit.resource, 0)) > limit.amount:
            text = (
                f"It asks for {_words(limit.resource, amount)}, and the {limit.kind} {limit.owner} allows "
                f"{_words(limit.resource, limit.amount)}, so it will not start. Ask for less."
            )
            return make_why(Reason.NEVER_FITS, text, f"over {limit.kind} {limit.owner}")
    return None


def why_limited(job: RemoteJob, limits: Sequence[Limit], jobs: Sequence[RemoteJob]) -> views.Why | None:
    """Return the numbers of the limit that Slurm says the job waits for, if we know that limit."""
    facts = _facts(job)
    if "limited_by" not in facts:
        return None
    binding = [limit for limit in limits if limit.kind == facts.get("limited_by") and limit.applies_to(facts)]
    wanted = _wanted(job)
    if why := why_hopeless(wanted, binding):
        return why
    for limit in binding:
        amount = wanted.get(limit.resource, 0)
        if limit.usage is not None and limit.usage + amount > limit.amount:
            text = (
                f"The {limit.kind} {limit.owner} allows {_words(limit.resource, limit.amount)}, and has "
                f"{_words(limit.resource, limit.usage)} now."
            )
            if limit.resource != JOBS:
                text += f" It wants {_words(limit.resource, amount)}."
            why = make_why(Reason.QUOTA, text, f"{limit.kind} {limit.owner}")
            why.shortfalls = [
                views.Shortfall(
                    quota=limit.quota,
                    limit=limit.amount,
                    usage=limit.usage,
                    wanted=amount,
                    holders=_holders(limit, jobs),
                )
            ]
            return why
    return None
