"""Listing, submitting to and acting on an HTCondor pool."""

import asyncio
import getpass
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend.engines.cluster import logs
from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, Selection, SubmitCommand
from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.driver import cluster_driver
from batch_backend.engines.cluster.jobs import MirrorSnapshot, is_scripted
from batch_backend.engines.cluster.operations import by_wave
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.script import uid
from batch_backend.engines.cluster.tools import CommandRefused, Tools
from batch_backend.engines.htcondor import ads, dag_files, reasons, submit
from batch_backend.engines.htcondor.ads import GATE, HELD, IDLE, INDEX, Ad
from batch_backend.engines.htcondor.queue import Queue
from batch_backend.engines.remote.driver import Driver
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import RemoteJob, TaskRange
from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor.workflow import read_dag
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import NativeFile, Submission
from batch_backend.model.states import Action

_AS_JSON = ("-json", "-attributes", ads.JOB_ATTRIBUTES)
_SLOTS = (
    "condor_status",
    "-constraint",
    'SlotType =!= "Dynamic"',
    "-json",
    "-attributes",
    ads.SLOT_ATTRIBUTES,
)
_VERBS = {Action.CANCEL: "condor_rm", Action.HOLD: "condor_hold", Action.RELEASE: "condor_release"}
_LOOK_BACK = 7 * 86400
_MOST_SCANNED = 200_000
_CLAUSES_A_CALL = 500
_ANALYSED_AT_ONCE = 20
_ANALYSE_AFTER, _ANALYSE_EVERY = 2, 40
"""In intervals."""
_TAIL_BYTES = 2**20


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return cluster_driver(HTCondor, name, options, folder)


def _clauses(action: Action, pick: Selection) -> Iterator[str]:
    job = pick.job
    if job.spec.dag and pick.whole:
        if action == Action.RELEASE:
            yield f"DAGManJobId =?= {job.id}"
        elif action == Action.HOLD:
            yield f"DAGManJobId =?= {job.id} && JobStatus == {IDLE}"
        yield f"ClusterId == {job.id}"
        return
    # Holding a running job would evict it.
    only = {Action.HOLD: f" && JobStatus == {IDLE}", Action.RELEASE: f" && JobStatus == {HELD}"}.get(
        action, ""
    )
    if job.spec.dag:
        yield from (f"ClusterId == {it.memo['cluster']}{only}" for _, it in pick.parts)
        return
    index = INDEX if is_scripted(job.spec) else "ProcId"
    for wave, spans in (by_wave(pick.parts) or {job.id: []}).items():
        if pick.whole:  # this reaches what makes more jobs, too
            yield f"ClusterId == {wave}" + (f"{only} && ProcId >= 0" if action == Action.HOLD else "")
        else:
            yield from (
                f"ClusterId == {wave} && ProcId >= 0 && {index} >= {it.start} && {index} < {it.stop}{only}"
                for it in spans
            )
    if pick.whole and action == Action.CANCEL and job.spec.after and job.request_id is not None:
        yield f'{GATE} =?= "{uid(job.request_id)}"'


class HTCondor(ClusterAdapter):
    title, dialect, configuration, fixed_size = "HTCondor", submit.DIALECT, "CONDOR_CONFIG", False

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        super().__init__(options, root)
        self.tools = Tools(options, "_CONDOR_TOOL_DEBUG", {})
        self._queue = Queue(root)
        self._mine = f"Owner == {json.dumps(getpass.getuser())}"
        self._scanned = _MOST_SCANNED
        self._analyses: dict[str, tuple[float, views.Why | None]] = {}
        """By key: when the next one is due, and the last."""
        self._quiet_until = float("-inf")
        self._peeked: dict[str, float] = {}

    async def _ads(self, *command: str) -> list[Ad]:
        return await asyncio.to_thread(ads.parse, command, (await self.tools.output(*command))[0])

    # Reading

    async def list_jobs(self, known: MirrorSnapshot, memo: dict[str, Any]) -> dict[str, RemoteJob]:
        """In the order in which a job passes through, so that none is missed as it moves on."""
        began, factories = time.time(), None
        unfinished = (job for job in known.jobs.values() if not job.state.finished)
        if any(it.memo.get("unseen") for job in unfinished for it in job.tasks if not it.state.finished):
            factories = await self._ads("condor_q", "-factory", "-constraint", self._mine, *_AS_JSON)
        live = await self._ads("condor_q", "-constraint", self._mine, *_AS_JSON)
        history = await self._history(memo, began)
        return await asyncio.to_thread(self._queue.jobs, live, history, factories, known)

    async def _history(self, memo: dict[str, Any], now: float) -> list[Ad]:
        """Newest first, and only back to what has been read."""
        edge = memo.get("looked", now - _LOOK_BACK) - 3600
        since = f"CompletionDate > 0 && CompletionDate < {edge:.0f} && LeaveJobInQueue =?= false"
        since = f"GlobalJobId =?= {json.dumps(memo.get('last', ''))} || ({since})"
        bounds = ("-scanlimit", str(self._scanned), "-since", since)
        try:
            found = await self._ads("condor_history", "-constraint", self._mine, *bounds, *_AS_JSON)
        except CommandRefused:  # a site may keep none
            return []
        except Unreachable:
            self._scanned = max(1000, self._scanned // 4)
            raise
        memo["looked"] = now
        if found:
            memo["last"] = ads.text(found[0], "GlobalJobId")
        return found

    async def read_machines(self) -> list[Machine]:
        return list(map(ads.machine, await self._ads(*_SLOTS)))

    async def analyse(self, jobs: Sequence[RemoteJob]) -> Mapping[str, views.Why]:
        """Dear for a large pool: so one call for several jobs, once they have waited, and seldom."""
        now, interval = time.monotonic(), self.options.interval
        idle = [job for job in jobs if job.memo.get("idle")]
        fresh = (now + _ANALYSE_AFTER * interval, None)
        self._analyses = known = {job.key: self._analyses.get(job.key, fresh) for job in idle}
        if (
            due := [job for job in idle if known[job.key][0] <= now][:_ANALYSED_AT_ONCE]
        ) and now >= self._quiet_until:
            self._quiet_until, found = now + 4 * interval, {}
            with suppress(Unreachable):
                found = reasons.analyses(
                    await self.tools.run("condor_q", "-better-analyze", *(it.memo["idle"] for it in due))
                )
            for job in due:
                known[job.key] = (
                    now + _ANALYSE_EVERY * interval,
                    found.get(job.memo["idle"].partition(".")[0]),
                )
        return {key: why for key, (_, why) in known.items() if why}

    async def peek(self, task: int, tasks: TaskRange, copy: LogCopy) -> None:
        """condor_tail gives the end of a file, so only while that is all of it can it be fitted on."""
        handle, attempt, now = tasks.memo.get("handle"), len(tasks.attempts) - 1, time.monotonic()
        self._peeked = {
            name: when for name, when in self._peeked.items() if now - when < self.options.interval
        }
        if not handle or handle in self._peeked:
            return
        self._peeked[handle] = now
        for stream, options in enumerate([(), ("-no-stdout", "-stderr")]):
            if tasks.memo["logs"][stream] and not copy.cursor.get(full := f"full {attempt}.{stream}"):
                with suppress(Unreachable):  # it hangs for a job that turns out to write in place
                    command = ("condor_tail", "-maxbytes", str(_TAIL_BYTES), *options, handle)
                    data, _ = await self.tools.output(*command, timeout=min(10, self.options.timeout))
                    if len(data) < _TAIL_BYTES:
                        logs.append_whole(copy, task, attempt, stream, data)
                    else:
                        copy.cursor[full] = True
                        logs.note_once(copy, task, attempt, "warning: the rest comes when the job ends")

    # Submitting

    def problems(self, wave: ClusterSubmission) -> Iterator[str]:
        return submit.problems(wave, self.options.site)

    async def forecast(self, wave: ClusterSubmission, forecast: views.DryRun) -> None:
        spec = wave.submission.spec
        if not (native := spec.native):
            return
        if native.kind == "dag":
            await asyncio.to_thread(_review_dag, wave, native, forecast)
            return
        command = self.launch(wave).command
        with tempfile.NamedTemporaryFile(suffix=".sub") as piped:  # from stdin, it would not count the jobs
            piped.write(os.fsencode(native.text or ""))
            piped.flush()
            command = [
                command[0],
                "-dry-run",
                "-",
                *command[2:-1],
                piped.name if native.text else command[-1],
            ]
            output, said = await self.tools.output(*command, folder=spec.folder, environment=wave.environment)
        text = output.decode(errors="replace")
        forecast.task_count = sum(map(int, re.findall(r"(?m)^(\d+) job\(s\) dry-run", text)))
        forecast.problems += (
            [] if forecast.task_count else [f"{native.summary}: no job is queued, so nothing would run"]
        )
        forecast.notes += [f"HTCondor warns: {it.strip()}" for it in said.split("WARNING:")[1:]]
        for name, attribute in ((CPUS, "Cpus"), (MEMORY, "Memory"), (GPUS, "GPUs")):
            if found := re.search(rf"(?im)^Request{attribute}=(\d+)$", text):
                forecast.needs[name] = float(found[1])

    def launch(self, wave: ClusterSubmission) -> SubmitCommand:
        return submit.launch(wave, self)

    def id_in(self, receipt: str) -> str | None:
        found = re.search(r"(?m)^(\d+)\.\d+ - |submitted to cluster (\d+)", receipt)
        return found and (found[1] or found[2])

    def refusal(self, said: str) -> str:
        hint = " To run it again from the start, add --force." if "already exist" in said else ""
        return f"HTCondor refused it: {said.partition(' Some file(s) needed')[0].rstrip('.')}.{hint}"

    # Acting

    async def apply(self, action: Action, picks: Sequence[Selection]) -> None:
        clauses = [f"({clause})" for pick in picks for clause in _clauses(action, pick)]
        batches = (clauses[at : at + _CLAUSES_A_CALL] for at in range(0, len(clauses), _CLAUSES_A_CALL))
        await self.tools.in_batches([(_VERBS[action], "-constraint", " || ".join(it)) for it in batches])

    async def rerun(self, pick: Selection) -> Submission:
        job = pick.job
        if job.parent:
            raise BatchError(
                f"DAGMan reruns a node only with its DAG; retry {job.parent} when that has ended"
            )
        if not (dag := job.spec.dag):
            raise BatchError(
                "HTCondor cannot rerun a job that has left its queue; `batch-tui resubmit` runs its file anew"
            )
        if not (pick.whole and job.state.finished):
            raise BatchError(f"DAGMan reruns all that is left at once; retry {job.id} when it has ended")
        if not dag_files.last_rescue(dag.file, 0, float("inf")).name:
            raise BatchError("it has no rescue file; `batch-tui resubmit` starts it over")
        spec = job.spec.model_copy(update={"dag": None, "task_count": 1})
        return Submission(spec=spec, environment=self.tools.environment)


def _review_dag(wave: ClusterSubmission, native: NativeFile, forecast: views.DryRun) -> None:
    """DAGMan tells of a faulty graph only in its log. It may know better than we, so that is a note."""
    folder, force = wave.submission.spec.folder, native.force or wave.original is not None
    try:
        read = read_dag(
            read_file(Path(folder, native.path)), native.path, folder, {}, force=force, check=False
        )
    except BadInput as error:
        forecast.notes.append(f"DAGMan will probably give up on it: {error}")
        return
    forecast.task_count = read.spec.task_count
    forecast.notes += [it for it in read.notes if it.startswith(("Resuming", "Starting over"))]
    if read.spec.folder != folder:
        forecast.problems.append(
            f"DAGMan looks for the nodes' files in the folder that you submit from; go to {read.spec.folder}"
        )
