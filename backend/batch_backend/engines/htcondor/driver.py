"""This module holds the adapter that lists, submits to and acts on an HTCondor pool."""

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
from typing import Any, NamedTuple

from batch_backend.engines.cluster import logs
from batch_backend.engines.cluster.adapter import (
    ClusterAdapter,
    ClusterSubmission,
    Rerun,
    Selection,
    SubmitCommand,
)
from batch_backend.engines.cluster.capacity import Machine
from batch_backend.engines.cluster.driver import cluster_driver
from batch_backend.engines.cluster.jobs import MirrorSnapshot
from batch_backend.engines.cluster.memos import PollMemo, job_memo, task_memo
from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.engines.cluster.tools import CommandRefused, Tools
from batch_backend.engines.htcondor import ads, commands, dag_files, reasons, submit
from batch_backend.engines.htcondor.ads import Ad
from batch_backend.engines.htcondor.queue import QueueReader
from batch_backend.engines.remote.driver import ActionTarget, Driver
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import TARGET, RemoteJob, TaskRange
from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor.workflow import read_dag, rescue_notes
from batch_backend.model import views
from batch_backend.model.errors import BadInput, BatchError, Unreachable
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import NativeFile, Submission
from batch_backend.model.states import Action

_DISORDER = 3600
"""The history is taken to be in the order of the jobs' ends, give or take this many seconds."""
_MAX_SCANNED = 200_000
_TAIL_BYTES = 2**20
_MAX_ANALYSED = 20
_ANALYSE_AFTER = 2
"""A job is first analysed when it has waited for this many intervals."""
_ANALYSE_EVERY = 40
"""It is analysed again after this many."""
_ANALYSIS_PAUSE = 4
"""At least this many intervals pass between two calls."""


def create_driver(name: str, options: Mapping[str, Any], folder: Path) -> Driver:
    return cluster_driver(HTCondor, name, options, folder)


class _Analysis(NamedTuple):
    """An `_Analysis` is the last result of the match analysis for one job, and when the next is due."""

    due: float
    why: views.Why | None = None


def _ended_before(when: float) -> str:
    """Return a constraint for an entry of the history after which all others ended before this time."""
    return f"CompletionDate > 0 && CompletionDate < {when - _DISORDER:.0f} && LeaveJobInQueue =?= false"


def _has_unseen_tasks(job: RemoteJob) -> bool:
    if job.state.finished:
        return False
    return any(task_memo(tasks).get("unseen") for tasks in job.tasks if not tasks.state.finished)


class HTCondor(ClusterAdapter):
    """`HTCondor` is the adapter for a pool. It sees only the jobs of the user who runs the daemon."""

    title = "HTCondor"
    dialect = submit.DIALECT
    config_variable = "CONDOR_CONFIG"
    other_addresses = ("_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME", "_CONDOR_COLLECTOR_HOST")
    connection_variables = r"CONDOR_CONFIG|_CONDOR_\w+"
    fixed_size = False
    has_gates = True

    def __init__(self, options: ClusterOptions, root: Path) -> None:
        super().__init__(options, root)
        self.tools = Tools(options, cleared="_CONDOR_TOOL_DEBUG", fixed={})
        self._reader = QueueReader(root)
        self._is_mine = f"Owner == {json.dumps(getpass.getuser())}"
        self._scan_limit = _MAX_SCANNED
        self._analyses: dict[str, _Analysis] = {}
        """By the job's key."""
        self._next_analysis = float("-inf")
        self._tailed: dict[str, float] = {}
        """By the task's handle, when condor_tail was last run for it."""

    async def _query(self, *command: str, constraint: str, attributes: str = ads.JOB_ATTRIBUTES) -> list[Ad]:
        command = (*command, "-constraint", constraint, "-json", "-attributes", attributes)
        output = await self.tools.output(*command)
        return await asyncio.to_thread(ads.parse, command, output.stdout)

    # Reading

    async def list_jobs(self, known: MirrorSnapshot, memo: PollMemo) -> dict[str, RemoteJob]:
        # The queries go in the order in which a task passes through, so that none is missed as it moves on.
        began = time.time()
        factories = None
        if any(map(_has_unseen_tasks, known.jobs.values())):
            factories = await self._query("condor_q", "-factory", constraint=self._is_mine)
        live = await self._query("condor_q", constraint=self._is_mine)
        history = await self._history(memo, began)
        history += await self._search_history(known)
        return await asyncio.to_thread(self._reader.jobs, live, history, factories, known)

    async def _history(self, memo: PollMemo, now: float) -> list[Ad]:
        """Return the history, newest first, and only back to what an earlier poll has read."""
        is_old = _ended_before(memo.get("looked", now - self.searches.look_back))
        stop_at = f"GlobalJobId =?= {json.dumps(memo.get('last', ''))} || ({is_old})"
        command = ["condor_history", "-scanlimit", str(self._scan_limit), "-since", stop_at]
        try:
            found = await self._query(*command, constraint=self._is_mine)
        except CommandRefused:  # a site may keep none
            return []
        except Unreachable:  # perhaps it took too long
            self._scan_limit = max(1000, self._scan_limit // 4)
            raise
        memo["looked"] = now
        if found:
            memo["last"] = ads.text(found[0], "GlobalJobId")
        return found

    async def _search_history(self, known: MirrorSnapshot) -> list[Ad]:
        """Return the ads of the older jobs that a person has asked for, by their ids or by a time."""
        self.alert = None
        command = ["condor_history", "-scanlimit", str(_MAX_SCANNED)]
        found = []
        try:
            if ids := ", ".join(sorted(self.searches.take_ids())):
                is_sought = f"member(ClusterId, {{{ids}}}) || member(DAGManJobId ?: 0, {{{ids}}})"
                found += await self._query(*command, constraint=f"{self._is_mine} && ({is_sought})")
            if (since := self.searches.take_since()) < known.time:
                found += await self._query(*command, "-since", _ended_before(since), constraint=self._is_mine)
                self.searches.note_read(since)
        except CommandRefused:  # a site may keep none
            return []
        except Unreachable as error:  # the queue is still worth showing
            self.alert = f"Older jobs may be missing. {error}"
        have = known.by_submit_id.keys()
        return [ad for ad in found if have.isdisjoint({str(ad["ClusterId"]), str(ad.get("DAGManJobId"))})]

    async def read_machines(self) -> list[Machine]:
        slots = await self._query(
            "condor_status", constraint='SlotType =!= "Dynamic"', attributes=ads.SLOT_ATTRIBUTES
        )
        return list(map(ads.machine, slots))

    async def analyse(self, jobs: Sequence[RemoteJob]) -> Mapping[str, views.Why]:
        # It is costly on a large pool. So one call serves several jobs, once they have waited, and seldom.
        now = time.monotonic()
        interval = self.options.interval
        handles = {job.key: handle for job in jobs if (handle := job_memo(job).get("idle"))}
        first = _Analysis(due=now + _ANALYSE_AFTER * interval)
        self._analyses = {key: self._analyses.get(key, first) for key in handles}
        due = [key for key in handles if self._analyses[key].due <= now][:_MAX_ANALYSED]
        if due and now >= self._next_analysis:
            self._next_analysis = now + _ANALYSIS_PAUSE * interval
            found = {}
            with suppress(Unreachable):
                report = await self.tools.run("condor_q", "-better-analyze", *(handles[key] for key in due))
                found = reasons.analyses(report)
            for key in due:
                cluster = handles[key].partition(".")[0]
                self._analyses[key] = _Analysis(now + _ANALYSE_EVERY * interval, found.get(cluster))
        return {key: analysis.why for key, analysis in self._analyses.items() if analysis.why}

    async def copy_from_worker(self, task: int, tasks: TaskRange, copy: LogCopy) -> None:
        """Copy the output with condor_tail, at most once an interval.

        That gives only the end of a file. So once a stream is longer, the cursor gets the key
        `full ATTEMPT.STREAM`, and the rest waits for the task's end.
        """
        now = time.monotonic()
        memo = task_memo(tasks)
        handle = memo.get("handle")
        self._tailed = {
            name: when for name, when in self._tailed.items() if now - when < self.options.interval
        }
        if not handle or handle in self._tailed:
            return
        self._tailed[handle] = now
        attempt = len(tasks.attempts) - 1
        for stream, options in enumerate([[], ["-no-stdout", "-stderr"]]):
            too_long = f"full {attempt}.{stream}"
            if not memo["logs"][stream] or copy.cursor.get(too_long):
                continue
            command = ["condor_tail", "-maxbytes", str(_TAIL_BYTES), *options, handle]
            with suppress(Unreachable):  # it hangs for a job that turns out to write in place
                output = await self.tools.output(*command, timeout=min(10, self.options.timeout))
                if len(output.stdout) < _TAIL_BYTES:
                    logs.append_whole(copy, task, attempt, stream, output.stdout)
                else:
                    copy.cursor[too_long] = True
                    logs.note_once(copy, task, attempt, "warning: the rest comes when the job ends")

    # Submitting

    def problems(self, plan: ClusterSubmission) -> Iterator[str]:
        return submit.problems(plan, self.options.site)

    async def forecast(self, plan: ClusterSubmission, forecast: views.DryRun) -> None:
        native = plan.spec.native
        if not native:
            return
        if native.kind == "dag":
            await asyncio.to_thread(_forecast_dag, plan, native, forecast)
            return
        with tempfile.NamedTemporaryFile(suffix=".sub") as piped:  # from stdin, it would not count the jobs
            piped.write(os.fsencode(native.text or ""))
            piped.flush()
            path = piped.name if native.text else submit.native_path(native)
            command = ["condor_submit", "-dry-run", "-", *submit.native_options(plan, native), path]
            output = await self.tools.output(*command, folder=plan.spec.folder, environment=plan.environment)
        text = output.stdout.decode(errors="replace")
        forecast.task_count = sum(map(int, re.findall(r"(?m)^(\d+) job\(s\) dry-run", text)))
        if not forecast.task_count:
            forecast.problems.append(f"{native.summary}: no job is queued, so nothing would run")
        for warning in output.stderr.split("WARNING:")[1:]:
            forecast.notes.append(f"HTCondor warns: {warning.strip()}")
        for name, attribute in ((CPUS, "Cpus"), (MEMORY, "Memory"), (GPUS, "GPUs")):
            if found := re.search(rf"(?im)^Request{attribute}=(\d+)$", text):
                forecast.needs[name] = float(found[1])

    def submit_command(self, plan: ClusterSubmission) -> SubmitCommand:
        return submit.submit_command(plan, self)

    def submit_id_in(self, receipt: str) -> str | None:
        found = re.search(r"(?m)^(\d+)\.\d+ - |submitted to cluster (\d+)", receipt)
        if not found:
            return None
        return found[1] or found[2]

    def refusal(self, complaint: str) -> str:
        cause = complaint.partition(" Some file(s) needed")[0].rstrip(".")
        hint = " To run it again from the start, add --force." if "already exist" in complaint else ""
        return f"HTCondor refused it: {cause}.{hint}"

    # Acting

    async def apply(self, action: Action, selections: Sequence[Selection]) -> None:
        await self.tools.run_all(commands.for_action(action, selections))

    def edit_problems(self, job: RemoteJob, edit: Edit) -> Iterator[str]:
        return commands.edit_problems(job, edit)

    async def edit(self, job: RemoteJob, edit: Edit, action: Action) -> str:
        await self.tools.run_all(commands.for_edit(job, edit))
        return commands.edit_caveat(job, edit)

    async def plan_rerun(
        self, selection: Selection, target: ActionTarget, ours: ClusterSubmission | None
    ) -> Rerun:
        """Return the submission that resumes a DAG from its rescue file. Nothing else can be rerun."""
        job = selection.job
        if job.parent:
            raise BatchError(
                f"DAGMan reruns a node only with its DAG; retry {job.parent} when that has ended"
            )
        if not job.spec.dag:
            raise BatchError(
                "HTCondor cannot rerun a job that has left its queue; "
                f"`batch-tui resubmit {TARGET}` runs its file anew"
            )
        if not (selection.whole and job.state.finished):
            raise BatchError(f"DAGMan reruns all that is left at once; retry {job.id} when it has ended")
        if not dag_files.last_rescue(job.spec.dag.file).exists:
            raise BatchError(f"it has no rescue file; `batch-tui resubmit {TARGET}` starts it over")
        spec = job.spec.model_copy(update={"dag": None, "task_count": 1})
        submission = Submission(spec=spec, environment=self.tools.environment)
        return Rerun(caveat="what is left of the DAG runs as a new job", new_job=submission)


def _forecast_dag(plan: ClusterSubmission, native: NativeFile, forecast: views.DryRun) -> None:
    """Add what our own reading of the DAG's file shows, since DAGMan tells of a fault only in its log.

    DAGMan may know better than we do, so a fault is a note and refuses nothing.
    """
    folder = plan.spec.folder
    force = native.force or plan.original is not None
    try:
        content = read_file(Path(folder, native.path))
        dag = read_dag(content, native.path, folder, {}, force=force, check=False)
    except BadInput as error:
        forecast.notes.append(f"DAGMan will probably give up on it: {error}")
        return
    forecast.task_count = dag.spec.task_count
    assert dag.spec.dag
    forecast.notes += rescue_notes(dag.spec.dag.file, dag.nodes or [], force=force)
    if dag.spec.folder != folder:
        forecast.problems.append(
            f"DAGMan looks for the nodes' files in the folder that you submit from; go to {dag.spec.folder}"
        )
