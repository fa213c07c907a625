"""Listing, submitting to and acting on a Slurm cluster."""

import asyncio
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batch_backend.engines.cluster.adapter import (
    ClusterAdapter,
    ClusterSubmission,
    Parents,
    Selection,
    SubmitCommand,
)
from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.driver import cluster_driver
from batch_backend.engines.cluster.explain import estimate_words
from batch_backend.engines.cluster.jobs import JobCache, MirrorSnapshot
from batch_backend.engines.cluster.operations import by_wave
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.cluster.tools import CommandRefused, Tools, unreadable
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm import queue, sbatch
from batch_backend.model import views
from batch_backend.model.errors import BatchError, Unreachable
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, Reason, State
from batch_backend.model.targets import format_ranges
from batch_backend.model.units import format_duration

_NODE_FIELDS = ("NodeList", "Partition", "Time", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed")
_SINFO = ("sinfo", "--Node", "--noheader", f"--Format={queue.format_of(_NODE_FIELDS)}")
_CLEARED = (
    r"S(QUEUE|INFO|CANCEL|ACCT|CONTROL)_\w+|SBATCH_(WAIT|ARRAY_INX|CLUSTERS)"
    r"|SLURM_(CLUSTERS|TIME_FORMAT|ARRAY_\w+)"
)
_FIXED = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_VERBS = {
    Action.CANCEL: ("scancel",),
    Action.HOLD: ("scontrol", "uhold"),
    Action.RELEASE: ("scontrol", "release"),
}
_REMEMBERED = 240
"""Seconds for which squeue can be trusted to list a job that has ended."""
_LOOK_BACK = 7 * 86400
_IDS_A_CALL = 1000
_HINTS = {
    "Invalid job array": "The site's MaxArraySize limits how many tasks a job may have; it is often 1001.",
    "Invalid license": "A --need is asked for as a Slurm licence of that name.",
    "not look like a batch script": "It must begin with #!, after no byte order mark or blank line.",
    "node configuration": "No node has all that one task asks for.",
}


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return cluster_driver(Slurm, name, options, folder)


def _minutes(limit: str) -> float:
    """Of `5:00`, `1:00:00`, `2-00:00:00` or `infinite`."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)):
        return float("inf")
    return int(found[1] or 0) * 1440 + int(found[2] or 0) * 60 + int(found[3])


def _ids(pick: Selection) -> Iterator[str]:
    for wave, spans in by_wave(pick.parts).items():
        yield f"{wave}_[{format_ranges(spans)}]" if pick.job.memo.get("array") else wave


class Slurm(ClusterAdapter):
    title, dialect, configuration, fixed_size = "Slurm", sbatch.DIALECT, "SLURM_CONF", True

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        super().__init__(options, root)
        self.tools = Tools(options, _CLEARED, _FIXED)
        self._ledger = JobCache[list[str]](root)
        self._has_accounts = True
        self._default_partition = ""
        self._time_limits: dict[str, float] = {}

    # Reading

    async def list_jobs(self, known: MirrorSnapshot, memo: dict[str, Any]) -> dict[str, RemoteJob]:
        began, groups = time.time(), queue.groups(await self.tools.run(*queue.SQUEUE))
        found = await asyncio.to_thread(self._jobs, groups, known)
        since = memo.get("looked", began - _LOOK_BACK)
        if self._has_accounts and (began - since > _REMEMBERED or _lost_track(found, known)):
            queue.add_accounted(groups, await self._accounts(since), known.jobs.values())
            found = await asyncio.to_thread(self._jobs, groups, known)
        memo["looked"] = began
        return found

    def _jobs(self, groups: Mapping[str, list[str]], known: MirrorSnapshot) -> dict[str, RemoteJob]:
        found = self._ledger.jobs(groups, queue.listing, known)
        return found | self._ledger.vanished(found, known)

    async def _accounts(self, since: float) -> list[queue.Line]:
        """Jobs that ended unseen. Many sites keep no accounts, and the queue is worth showing without."""
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(max(since, time.time() - _LOOK_BACK)))
        try:
            return list(queue.accounted(await self.tools.run(*queue.SACCT, f"--starttime={start}")))
        except Unreachable as error:
            self._has_accounts = "storage is disabled" not in str(error)
            return []

    async def read_machines(self) -> list[Machine]:
        """A node is listed once for each of its partitions."""
        machines: dict[str, Machine] = {}
        for line in (await self.tools.run(*_SINFO)).split(f"{queue.END}\n")[:-1]:
            try:
                node, partition, limit, cpus, memory, used, gres, gres_used = line.split(queue.GAP)
                _, idle, away, total = map(float, cpus.split("/"))
                size = (total, float(memory), queue.gpus_in(gres))
                free = (idle, size[1] - float(used), size[2] - queue.gpus_in(gres_used))
            except ValueError:
                raise unreadable(_SINFO, line) from None
            if partition.endswith("*"):
                self._default_partition = partition = partition[:-1]
            self._time_limits[partition] = _minutes(limit)
            pools = machines[node].pools if node in machines else frozenset()
            machines[node] = Machine(size, (0, 0, 0) if away else free, pools | {partition})
        return list(machines.values())

    def expected_logs(self, job: RemoteJob, task: int) -> Sequence[str]:
        index = str(task) if job.memo.get("array") else "N/A"
        line = queue.BLANK._replace(arrayjobid=job.id, jobid=job.id, arraytaskid=index)
        return queue.log_paths(line._replace(**job.memo["kept"])) if "kept" in job.memo else ()

    # Submitting

    def pool(self, spec: JobSpec) -> str:
        return (self.options.site | spec.site).get("partition", "")

    def problems(self, wave: ClusterSubmission) -> Iterator[str]:
        yield from sbatch.problems(wave, self.options.site)
        spec = wave.submission.spec
        pool = self.pool(spec) or wave.environment.get("SBATCH_PARTITION", self._default_partition)
        # Slurm would take such a job, and never start it. A QOS may lift the limit.
        wanted = 0 if {"time", "qos"} & {*spec.site, *self.options.site} else sbatch.minutes(spec) or 0
        if wanted > (most := self._time_limits.get(pool, wanted)):
            counted = " for all its attempts" if spec.retries else ""
            yield (
                f"timeout: it needs {format_duration(wanted * 60)}{counted}, and the partition {pool} "
                f"allows {format_duration(most * 60)}"
            )

    async def forecast(self, wave: ClusterSubmission, forecast: views.DryRun) -> None:
        plain = wave._replace(parents=[], submission=wave.submission.model_copy(update={"hold": False}))
        native, folder = wave.submission.spec.native, wave.submission.spec.folder
        script = (
            [os.path.join(folder, native.path)]
            if native and not native.text
            else []
            if native
            else ["--wrap=true"]
        )
        try:
            _, said = await self.tools.output(
                *("sbatch", "--test-only", *sbatch.arguments(plain, self.options.site), *script),
                folder=folder if native else None,
                environment={**wave.environment, **_FIXED},
                stdin=os.fsencode(native.text) if native and native.text else None,
            )
        except CommandRefused as error:
            if not re.search("down, drained or reserved|partition not available", error.said):
                raise
            forecast.why = make_why(
                Reason.STOCKOUT, "The nodes that it needs are down, drained or reserved.", ""
            )
            return
        if (found := re.search(r"to start at (\d+) ", said)) and (start := int(found[1])) > time.time() + 60:
            forecast.why = make_why(
                Reason.QUEUED, f"It would wait its turn.{estimate_words(start)}", "", start
            )
        if native and wave.original and wave.original.request_id is None:
            forecast.notes.append(
                "Options and arguments that were given to sbatch itself are not known, and so not repeated."
            )

    def launch(self, wave: ClusterSubmission) -> SubmitCommand:
        command = ["sbatch", "--parsable", *sbatch.arguments(wave, self.options.site)]
        spec, script = wave.submission.spec, str(wave.folder.path / "job.sh")
        if not (native := spec.native):
            return SubmitCommand([*command, script], str(wave.folder.path))
        if native.text:
            return SubmitCommand([*command, script], spec.folder, {"job.sh": native.text})
        return SubmitCommand([*command, os.path.join(spec.folder, native.path)], spec.folder)

    def id_in(self, receipt: str) -> str | None:
        return found[1] if (found := re.search(r"(?m)^(\d+)(;.*)?$", receipt)) else None

    def refusal(self, said: str) -> str:
        said = re.sub("sbatch: error: |allocation failure: |Batch job submission failed: ", "", said).rstrip(
            "."
        )
        return " ".join(
            [f"Slurm refused it: {said}.", *(hint for sign, hint in _HINTS.items() if sign in said)]
        )

    # Acting

    async def apply(self, action: Action, picks: Sequence[Selection]) -> None:
        ids = [
            it
            for pick in picks
            for it in (self._waves(pick) if action == Action.CANCEL and pick.whole else _ids(pick))
        ]
        await self.tools.in_batches(
            [(*_VERBS[action], *ids[at : at + _IDS_A_CALL]) for at in range(0, len(ids), _IDS_A_CALL)]
        )

    @staticmethod
    def _waves(pick: Selection) -> list[str]:
        return list(by_wave(pick.parts)) or [pick.job.id]

    async def rerun(self, pick: Selection) -> None:
        try:
            await self.tools.run("scontrol", "requeue", *_ids(pick))
        except CommandRefused as error:
            forgotten = pick.job.gone or "Invalid job id" in error.said
            why = "no longer has it" if forgotten else f"will not requeue it ({error.said})"
            raise BatchError(f"Slurm {why}; `batch-tui resubmit` runs it anew") from None

    async def await_anew(self, job: RemoteJob, parents: Parents) -> None:
        for wave in {it.memo["wave"] for it in job.tasks if it.state in (State.PENDING, State.HELD)}:
            await self.tools.run(
                "scontrol", "update", f"JobId={wave}", f"Dependency={sbatch.dependency(parents)}"
            )


def _lost_track(found: Mapping[str, RemoteJob], known: MirrorSnapshot) -> bool:
    def unknown(job: RemoteJob | None) -> int:
        return job.counts.get(State.UNKNOWN, 0) if job else 0

    return any(
        unknown(job) > unknown(old) for key, job in found.items() if job is not (old := known.jobs.get(key))
    )
