"""This module holds the adapter that lists, submits to and acts on a Slurm cluster."""

import asyncio
import getpass
import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend.engines.cluster.adapter import (
    ClusterAdapter,
    ClusterSubmission,
    Rerun,
    Selection,
    SubmitCommand,
    by_submit_id,
)
from batch_backend.engines.cluster.capacity import Amounts, Machine
from batch_backend.engines.cluster.driver import cluster_driver
from batch_backend.engines.cluster.explain import Parent
from batch_backend.engines.cluster.jobs import JobCache, MirrorSnapshot
from batch_backend.engines.cluster.memos import PollMemo, job_memo
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.cluster.tools import CommandRefused, Tools, unreadable
from batch_backend.engines.remote.driver import ActionTarget, CommandNeeded, Driver
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.records import TARGET, RemoteJob, TaskRange
from batch_backend.engines.slurm import limits, log_files, queue, reruns, sbatch, site, submit_line, updates
from batch_backend.engines.slurm.accounts import AccountReader
from batch_backend.model import views
from batch_backend.model.errors import BatchError
from batch_backend.model.sbatch import SbatchCommand, parse
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Action, Reason
from batch_backend.model.targets import merged
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration

_NODE_FIELDS = ("NodeList", "Partition", "Time", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed")
_SINFO = ("sinfo", "--Node", "--noheader", queue.format_option(_NODE_FIELDS))
_CLEARED_VARIABLES = (
    r"S(QUEUE|INFO|CANCEL|ACCT|CONTROL)_\w+|SBATCH_(WAIT|ARRAY_INX|CLUSTERS)"
    r"|SLURM_(CLUSTERS|TIME_FORMAT|ARRAY_\w+)"
)
_FIXED_VARIABLES = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
"""With these, times are printed in seconds, and lists of indexes are not cut short."""
_IDS_PER_CALL = 1000
_ENDING_NOTICE = re.compile(r"\*\*\* (JOB|STEP) .* CANCELLED AT ")
"""This finds the line that Slurm adds to the output of a task that it stops."""
_SPOOLED_SCRIPT = re.compile(r"^/\S+/slurm_script(?=: )")
"""Slurm runs a copy of the script, so this is how the shell's complaints begin."""
_HINTS = {
    "Invalid job array": "MaxArraySize limits a job's allocations; a larger --pack needs fewer.",
    "Invalid license": "A --need is asked for as a Slurm licence of that name.",
    "not look like a batch script": "It must begin with #!, after no byte order mark or blank line.",
    "node configuration": "No node has all that one task asks for.",
}
"""What to add to a refusal, by the words in sbatch's complaint."""


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return cluster_driver(Slurm, name, options, folder)


def _task_ids(selection: Selection) -> list[str]:
    return updates.task_ids(selection.job, by_submit_id(selection.parts))


class Slurm(ClusterAdapter):
    """`Slurm` is the adapter for a Slurm cluster. It sees only the jobs of the user who runs the daemon."""

    title = "Slurm"
    dialect = sbatch.DIALECT
    config_variable = "SLURM_CONF"
    other_addresses = ("SLURM_CONF_SERVER",)
    connection_variables = "SLURM_(CONF|CONF_SERVER|JWT|SACK_SOCKET)"
    fixed_size = True
    missing_log_advice = f". If it is elsewhere: `batch-tui edit {TARGET} --log PATTERN`"
    impossible = dict.fromkeys(
        (Action.PAUSE, Action.RESUME),
        "Slurm lets only an operator suspend a job; a hold keeps its waiting tasks from starting",
    )

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        super().__init__(options, root)
        self.tools = Tools(options, _CLEARED_VARIABLES, _FIXED_VARIABLES)
        self._cache = JobCache[Sequence[queue.Entry]](root)
        self._accounts = AccountReader(self.tools, options.interval, self.searches)
        self._site: site.SiteConfig | None = None
        self._groups: Mapping[str, list[str]] = {}
        """What squeue printed at the last poll."""
        self._limits: list[limits.Limit] = []
        self._default_partition = ""
        self._time_limits: dict[str, float] = {}
        """In minutes, by partition."""

    # Reading

    async def list_jobs(self, known: MirrorSnapshot, memo: PollMemo) -> dict[str, RemoteJob]:
        groups = self._groups = await self._queue()
        self._site = self._site or site.read_config(await self.tools.run(*site.SHOW_CONFIG))
        found = await asyncio.to_thread(self._jobs, groups, [], known)
        if accounts := await self._accounts.read(found, known, memo, self._site):
            found = await asyncio.to_thread(self._jobs, groups, accounts, known)
        self.alert = self._accounts.alert
        return found

    async def _queue(self) -> dict[str, list[str]]:
        groups = queue.lines_by_job(await self.tools.run(*queue.SQUEUE))
        if arrays := await asyncio.to_thread(queue.folded_arrays, groups):
            with suppress(CommandRefused):  # they have all gone since
                output = await self.tools.run(
                    *queue.SQUEUE, "--array", f"--jobs={','.join(arrays[:_IDS_PER_CALL])}"
                )
                groups = queue.unfolded(groups, output)
        return groups

    def _jobs(
        self, groups: Mapping[str, list[str]], accounts: Sequence[queue.Account], known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        found = self._cache.jobs(queue.by_job(groups, accounts, known), queue.listing, known)
        return found | self._cache.vanished(found, known)

    def job_facts(self, job: RemoteJob) -> dict[str, str]:
        facts = job_memo(job).get("facts", {})
        limit = self.seconds_allowed(job)
        return {
            "Partition": facts.get("partition", ""),
            "Account": facts.get("account", ""),
            "QOS": facts.get("qos", ""),
            "Slurm's limit": format_duration(limit) if limit else "",
        }

    def seconds_allowed(self, job: RemoteJob) -> float | None:
        return queue.duration_seconds(job_memo(job).get("facts", {}).get("timelimit", ""))

    def site_quotas(self, jobs: Sequence[RemoteJob]) -> list[views.Quota]:
        return limits.as_quotas(self._limits, jobs) if self._limits else []

    def why_limited(self, job: RemoteJob, jobs: Sequence[RemoteJob]) -> views.Why | None:
        return limits.why_limited(job, self._limits, jobs) if self._limits else None

    async def read_machines(self) -> list[Machine]:
        if self._site and self._site.enforces_limits:  # their use changes when that of the machines does
            with suppress(CommandRefused):  # a site may keep them private
                output = await self.tools.run(*limits.command(getpass.getuser()))
                self._limits = limits.read_limits(output, os.getuid())
        machines: dict[str, Machine] = {}
        output = await self.tools.run(*_SINFO)
        for line in output.split(f"{queue.END}\n")[:-1]:
            try:
                node, partition, limit, cpu_states, memory, memory_used, gres, gres_used = line.split(
                    queue.GAP
                )
                _, idle_cpus, unavailable_cpus, cpus = map(float, cpu_states.split("/"))
                total = Amounts(cpus=cpus, memory_mib=float(memory), gpus=queue.gpus_in(gres))
                free = Amounts(
                    cpus=idle_cpus,
                    memory_mib=total.memory_mib - float(memory_used),
                    gpus=total.gpus - queue.gpus_in(gres_used),
                )
            except ValueError:
                raise unreadable(_SINFO, line) from None
            if partition.endswith("*"):
                partition = self._default_partition = partition.removesuffix("*")
            self._time_limits[partition] = (queue.duration_seconds(limit) or math.inf) / 60
            # A node is listed once for each of its partitions.
            others = machines[node].partitions if node in machines else frozenset()
            machines[node] = Machine(total, Amounts() if unavailable_cpus else free, others | {partition})
        return list(machines.values())

    def expected_logs(self, job: RemoteJob, task: int) -> Sequence[str]:
        return log_files.expected(job, task)

    def tidied_line(self, job: RemoteJob, tasks: TaskRange, line: str) -> str | None:
        if tasks.cause and _ENDING_NOTICE.search(line):
            return None
        path = job.spec.native.path if job.spec.native else ""
        name = one_line(os.path.basename(path)) or "its script"
        return _SPOOLED_SCRIPT.sub(lambda _: name, line)

    def with_logs_at(self, job: RemoteJob, edit: Edit) -> RemoteJob:
        return log_files.relocated(job, edit.values.get("log"), edit.values.get("error_log"), self._groups)

    # Submitting

    def partitions(self, spec: JobSpec) -> str:
        return (self.options.site | spec.site).get("partition", "")

    def problems(self, plan: ClusterSubmission) -> Iterator[str]:
        yield from sbatch.problems(plan, self.options.site)
        yield from sbatch.other_clusters(plan, self._site.name if self._site else "")
        yield from self._time_problems(plan.spec, self._partition(plan))

    def most_allocations(self) -> int | None:
        return self._site.largest_array if self._site else None

    def _partition(self, plan: ClusterSubmission) -> str:
        return self.partitions(plan.spec) or plan.environment.get("SBATCH_PARTITION", self._default_partition)

    def _arguments(self, plan: ClusterSubmission) -> list[str]:
        return sbatch.arguments(plan, self.options.site, self._time_limits.get(self._partition(plan)))

    def _time_problems(self, spec: JobSpec, partition: str) -> Iterator[str]:
        """Yield a message if the time limit is over the partition's, as Slurm would never start the job."""
        if {"time", "qos"} & {*spec.site, *self.options.site}:  # a QOS may lift the partition's limit
            return
        wanted = sbatch.time_limit_minutes(spec) or 0
        allowed = self._time_limits.get(partition, float("inf"))
        if wanted > allowed:
            counted = " for all its attempts" if spec.retries else ""
            yield (
                f"timeout: it needs {format_duration(wanted * 60)}{counted}, and the partition {partition} "
                f"allows {format_duration(allowed * 60)}"
            )

    async def forecast(self, plan: ClusterSubmission, forecast: views.DryRun) -> None:
        native = plan.spec.native
        at_once = {"hold": False, "spec": plan.spec.model_copy(update={"not_before": None})}
        unhindered = plan._replace(
            parents=[], earlier=None, submission=plan.submission.model_copy(update=at_once)
        )
        command = ["sbatch", "--test-only", *self._arguments(unhindered)]
        stdin = None
        if not native:
            command.append("--wrap=true")
        elif native.text:
            stdin = os.fsencode(native.text)
        else:
            command.append(os.path.join(plan.spec.folder, native.path))
        try:
            output = await self.tools.output(
                *command,
                folder=plan.spec.folder if native else None,
                environment={**plan.environment, **_FIXED_VARIABLES},
                stdin=stdin,
            )
        except CommandRefused as error:
            if not re.search("down, drained or reserved|partition not available", error.complaint):
                raise
            text = "The nodes that it needs are down, drained or reserved."
            forecast.why = make_why(Reason.STOCKOUT, text, "")
            return
        estimate = re.search(r"to start at (\d+) ", output.stderr)
        start = int(estimate[1]) if estimate else 0
        stated = self.options.site | plan.spec.site
        wanted = forecast.needs | {limits.SECONDS: 60 * (sbatch.time_limit_minutes(plan.spec) or 0)}
        of_its_qos = [limit for limit in self._limits if limit.kind == "QOS" and limit.applies_to(stated)]
        if hopeless := limits.why_hopeless(wanted, of_its_qos):
            # It is not refused, as a QOS of the partition's may overrule that one.
            forecast.why = hopeless
            forecast.notes.append(hopeless.text)
        elif start > time.time() + 60:
            forecast.why = make_why(Reason.QUEUED, "It would wait its turn.", "", start)
        if native and plan.original and plan.original.request_id is None:
            forecast.notes.append(
                "Options that were given to sbatch itself are not repeated; `retry --force` repeats them."
            )

    def submit_command(self, plan: ClusterSubmission) -> SubmitCommand:
        command = ["sbatch", "--parsable", *self._arguments(plan)]
        spec = plan.spec
        script = str(plan.folder.path / plan.script)
        if not spec.native:
            return SubmitCommand([*command, script, *plan.script_arguments], str(plan.folder.path))
        arguments = spec.native.arguments
        if spec.native.text:
            return SubmitCommand(
                [*command, script, *arguments], spec.folder, files={"job.sh": spec.native.text}
            )
        return SubmitCommand([*command, os.path.join(spec.folder, spec.native.path), *arguments], spec.folder)

    def submit_id_in(self, receipt: str) -> str | None:
        found = re.search(r"(?m)^(\d+)(;.*)?$", receipt)
        return found[1] if found else None

    def refusal(self, complaint: str) -> str:
        cause = re.sub("sbatch: error: |allocation failure: |Batch job submission failed: ", "", complaint)
        hints = [hint for words, hint in _HINTS.items() if words in cause]
        return " ".join([f"Slurm refused it: {cause.rstrip('.')}.", *hints])

    # Acting

    async def apply(self, action: Action, selections: Sequence[Selection]) -> None:
        command = {
            Action.CANCEL: ["scancel"],
            Action.HOLD: ["scontrol", "uhold"],
            Action.RELEASE: ["scontrol", "release"],
        }[action]
        ids: list[str] = []
        for selection in selections:
            if action == Action.CANCEL and selection.whole:
                ids += by_submit_id(selection.parts) or [selection.job.id]
            else:
                ids += _task_ids(selection)
        commands = [
            [*command, *ids[start : start + _IDS_PER_CALL]] for start in range(0, len(ids), _IDS_PER_CALL)
        ]
        await self.tools.run_all(commands)

    def edit_problems(self, job: RemoteJob, edit: Edit) -> Iterator[str]:
        yield from updates.problems(job, edit)
        if edit.values.keys() & {"timeout", "retries"}:
            yield from self._time_problems(edit.spec, job_memo(job).get("pool") or self._default_partition)

    async def edit(self, job: RemoteJob, edit: Edit, action: Action) -> str:
        longest = self._time_limits.get(job_memo(job).get("pool") or self._default_partition)
        return await updates.apply(self.tools, job, edit, action, longest)

    async def plan_rerun(
        self, selection: Selection, target: ActionTarget, ours: ClusterSubmission | None
    ) -> Rerun:
        job = selection.job
        edit = target.edit
        wanted = by_submit_id(selection.parts)
        is_listed = all(
            merged([*spans, *(listed := queue.listed_tasks(self._groups, submit_id))]) == listed
            for submit_id, spans in wanted.items()
        )
        if is_listed and not target.command and not (edit and "variables" in edit.values):
            return Rerun(caveat="Slurm requeues the tasks, which may write over their logs")
        command: SbatchCommand | None
        if target.command:
            command = reruns.supplied(target.command, job)
        elif words := job_memo(job).get("rerun") or (ours and self.submit_command(ours).command):
            command = parse(words[1:])
        else:
            accounts = await self._accounts.by_id([job.id], self._site or site.SiteConfig())
            if not accounts:
                cause = "requeues it with the variables that it had" if is_listed else "no longer has it"
                raise CommandNeeded(
                    f"Slurm {cause}, and no accounts tell how it was submitted; "
                    f"give that with --command, or run it all anew: `batch-tui resubmit {TARGET}`",
                    draft=reruns.draft(job),
                )
            command = submit_line.recover(accounts[0].submit_line, job.spec.folder)
            if not command or not command.rest:
                raise reruns.unrecoverable(accounts[0].submit_line)
        assert command
        return await asyncio.to_thread(reruns.plan, selection, command, edit, is_ours=ours is not None)

    async def requeue(self, selection: Selection) -> None:
        try:
            await self.tools.run("scontrol", "requeue", *_task_ids(selection))
        except CommandRefused as error:
            forgotten = selection.job.gone or "Invalid job id" in error.complaint
            cause = "no longer has it" if forgotten else f"will not requeue it ({error.complaint})"
            raise BatchError(f"Slurm {cause}; `batch-tui resubmit {TARGET}` runs it anew") from None

    async def renew_dependency(
        self, selection: Selection, parents: Sequence[Parent], earlier: RemoteJob | None
    ) -> None:
        dependency = f"Dependency={sbatch.dependency(selection.job.spec, parents, earlier)}"
        commands = [["scontrol", "update", f"JobId={tasks}", dependency] for tasks in _task_ids(selection)]
        with suppress(CommandRefused):  # some of them have started since the last poll
            await self.tools.run_all(commands)
