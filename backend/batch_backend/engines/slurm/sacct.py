"""This module turns what sacct prints into lines such as squeue would have printed."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from batch_backend.engines.slurm import submit_line
from batch_backend.engines.slurm.queue import (
    GAP,
    NO_INDEX,
    SACCT_DROPS,
    UNFINISHED,
    Account,
    SqueueLine,
    duration_seconds,
    exit_code_and_signal,
)
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, parse_size


class _Record(NamedTuple):
    """A `_Record` is one run of a task, or one step of that. The names are sacct's, in any letter case."""

    jobid: str
    jobidraw: str
    comment: str
    state: str
    reason: str
    exitcode: str
    submit: str
    start: str
    end: str
    partition: str
    account: str
    qos: str
    timelimit: str
    reqtres: str
    nnodes: str
    nodelist: str
    totalcpu: str
    maxrss: str
    user: str
    workdir: str
    jobname: str
    submitline: str

    @property
    def is_placeholder(self) -> bool:
        """Return whether the accounts have heard of the task's end, but not yet of its start.

        For some seconds, a very short task is then listed as a job of its own, and not in its array.
        """
        return self.jobname == "allocation" and not self.workdir


SACCT = (
    "sacct",
    f"--user={os.getuid()}",
    "--duplicates",
    "--noheader",
    "--parsable2",
    f"--delimiter={GAP}",
    f"--format={','.join(_Record._fields)}",
)
ENDED = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO"
"""With this, a span of time picks jobs by their end, and so also those that were never eligible."""
_MAX_STEPS = 20
_RECORD_START = re.compile(rf"\n(?=\d[^\n\x1f]*{GAP}\d[^\n\x1f]*{GAP})")
"""A name or a command may hold a line feed, so a record is known by the two ids that open it."""
_JOB_ID = re.compile(r"(\d+)_\[?([\d,:-]+)(?:%\d+)?\]?")
"""This matches 7_1 and 7_[2-3%1], but not 7, nor 7+0, which is a part of a heterogeneous job."""


def _records(output: str) -> Iterator[_Record]:
    for text in _RECORD_START.split(output.removesuffix("\n")):
        values = text.split(GAP)
        if len(values) == len(_Record._fields):
            yield _Record(*values)


def _files(text: str, folder: str) -> dict[str, str]:
    """Return the fields of squeue that name files, as far as the command that submitted the job tells."""
    if not text:
        return {}
    command = submit_line.recover(text, folder)
    if not command:  # srun and salloc write to the terminal
        return {"batchflag": "0"}
    stated = submit_line.with_directives(command)
    return {
        "command": " ".join(command.rest),
        "stdout": stated.value("output") or "",
        "stderr": stated.value("error") or "",
    }


def _exit_code(record: _Record, steps: Sequence[_Record]) -> str:
    """Return the field exit_code. Of a job that was cancelled, only the script's step has it."""
    script = next((step for step in steps if step.jobid.endswith(".batch")), None)
    if record.exitcode != "0:0" or not script:
        return record.exitcode
    if script.exitcode == "0:0" and script.state == "FAILED":
        return f"{SACCT_DROPS}:0"
    return script.exitcode


def _line(record: _Record, steps: Sequence[_Record]) -> SqueueLine:
    array = _JOB_ID.fullmatch(record.jobid)
    reason = record.reason
    if record.state == "CANCELLED" and reason == "Dependency":  # a person's cancel is "CANCELLED by 0"
        reason = "DependencyNeverSatisfied"
    return SqueueLine(
        arrayjobid=array[1] if array else record.jobidraw,
        arraytaskid=array[2] if array else NO_INDEX,
        jobid=record.jobidraw,
        comment=record.comment,
        state=record.state.partition(" ")[0],
        reason=reason,
        exit_code=_exit_code(record, steps),
        submittime=record.submit,
        starttime=record.start,
        endtime=record.end,
        partition=record.partition,
        account=record.account,
        qos=record.qos,
        timelimit=record.timelimit,
        tres_alloc=record.reqtres,
        numnodes=record.nnodes,
        batchhost="n/a" if record.nodelist.startswith("None") else record.nodelist,
        username=record.user,
        workdir=record.workdir,
        name=record.jobname,
    )


def _measured(account: Account, record: _Record, steps: Sequence[_Record], sample_seconds: float) -> Account:
    """Return the account with its CPU time and peak memory, if the task ran for long enough to be sampled."""
    peaks = [parse_size(step.maxrss) / MIB for step in steps if re.fullmatch(r"[\d.]+[KMGT]", step.maxrss)]
    if not peaks or not (record.start.isdigit() and record.end.isdigit()):
        return account
    was_sampled = int(record.end) - int(record.start) >= sample_seconds
    return account._replace(
        cpu_seconds=duration_seconds(record.totalcpu),
        peak_memory_mib=round(max(peaks), 1) if was_sampled else None,
    )


def _step_words(steps: Sequence[_Record]) -> Iterator[str]:
    """Yield how some of the steps that srun started have ended. Those that failed come first."""
    started = [step for step in steps if step.jobid.rpartition(".")[2].isdigit()]
    for step in sorted(started, key=lambda step: step.state == "COMPLETED")[:_MAX_STEPS]:
        code, _ = exit_code_and_signal(step.exitcode)
        state = step.state.partition(" ")[0].lower()
        yield one_line(f"{step.jobid.rpartition('.')[2]} {step.jobname}: {state}, exit {code}")


def accounts(output: str, sample_seconds: float) -> list[Account]:
    """Return the last run of each task that has ended. This reads the jobs' scripts, and so blocks."""
    runs: defaultdict[str, list[tuple[_Record, list[_Record]]]] = defaultdict(list)
    for record in _records(output):
        task, is_step, _ = record.jobidraw.partition(".")
        if not is_step:
            runs[task].append((record, []))
        elif runs[task]:
            runs[task][-1][1].append(record)
    files = cache(_files)
    found = []
    for its_runs in filter(None, runs.values()):
        record, steps = its_runs[-1]
        line = _line(record, steps)
        if line.state not in UNFINISHED and not record.is_placeholder:
            line = line._replace(
                restartcnt=str(len(its_runs) - 1), **files(record.submitline, record.workdir)
            )
            account = Account(line, record.submitline, steps=tuple(_step_words(steps)))
            found.append(_measured(account, record, steps, sample_seconds))
    return found
