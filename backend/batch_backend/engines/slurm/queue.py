"""Reading squeue and sacct. Their JSON changes with every release, and these fields do not."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from batch_backend.engines.cluster.rows import Listing, Row, make_why
from batch_backend.engines.cluster.script import request_of, uid
from batch_backend.engines.cluster.tools import unreadable
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm import reasons
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import Dependency, JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import TIME_LIMIT_EXIT, Reason, State
from batch_backend.model.targets import ranges_of
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, parse_size

TAG = "batch-tui:"
# A name or a path may hold any one character, the end of a line too.
GAP, END = "\x1f~\x1f", "\x1e~\x1e"


class Line(NamedTuple):
    """The names are squeue's, in any letter case."""

    arrayjobid: str
    comment: str
    jobid: str
    arraytaskid: str
    state: str
    reason: str
    exit_code: str
    submittime: str
    starttime: str
    endtime: str
    restartcnt: str
    partition: str
    dependency: str
    tres_alloc: str
    tres_per_node: str
    numnodes: str
    batchhost: str
    username: str
    workdir: str
    command: str
    stdout: str
    stderr: str
    name: str


BLANK = Line(*[""] * len(Line._fields))


def format_of(fields: Sequence[str]) -> str:
    return ",".join(f"{name}:{GAP}" for name in fields).removesuffix(GAP) + END


SQUEUE = (
    *("squeue", "--me", "--all", "--noheader", "--states=all"),
    "--Format=" + format_of([it.replace("_", "-") if "tres" in it else it for it in Line._fields]),
)
_ACCOUNTED = "JobID,Comment,JobIDRaw,State,ExitCode,Submit,Start,End,Partition,NodeList,User,WorkDir,JobName"
SACCT = (
    "sacct",
    "--allocations",
    "--noheader",
    "--parsable2",
    f"--delimiter={GAP}",
    f"--format={_ACCOUNTED}",
)

_NO_LAUNCH = 53
_RUNNING = {"RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"}
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_STATES = {"COMPLETED": State.SUCCEEDED, "CANCELLED": State.CANCELLED, "CONFIGURING": State.ASSIGNED}
_CONDITIONS = {"afterok": "success", "aftercorr": "success", "afternotok": "failure"}


def _group_of(job_id: str, comment: str) -> str:
    return comment if comment.startswith(TAG) else job_id


def groups(output: str) -> dict[str, list[str]]:
    """The lines of each job."""
    *lines, rest = output.split(f"{END}\n")
    found = defaultdict(list)
    for line in [*lines, rest] if rest.strip() else lines:
        if line.count(GAP) != len(Line._fields) - 1:
            raise unreadable(SQUEUE, line)
        found[_group_of(*line.split(GAP, 2)[:2])].append(line)
    return found


def accounted(output: str) -> Iterator[Line]:
    """What sacct says of jobs that have ended, as squeue would have said it."""
    for fields in (line.split(GAP) for line in output.split("\n")):
        if len(fields) == 13 and (ids := re.fullmatch(r"(\d+)(?:_\[?([\d,:-]+)(?:%\d+)?\]?)?", fields[0])):
            _, comment, raw, state, code, submit, start, end, partition, nodes, user, folder, name = fields
            if (state := state.partition(" ")[0]) not in _RUNNING | _WAITING:
                line = BLANK._replace(
                    arrayjobid=ids[1],
                    arraytaskid=ids[2] or "N/A",
                    jobid=raw,
                    comment=comment,
                    state=state,
                    exit_code=code,
                    submittime=submit,
                    starttime=start,
                    endtime=end,
                    partition=partition,
                    username=user,
                    workdir=folder,
                    name=name,
                    batchhost="n/a" if nodes.startswith("None") else nodes,
                )
                yield line


def add_accounted(found: dict[str, list[str]], ended: Iterable[Line], known: Iterable[RemoteJob]) -> None:
    """Add what squeue no longer lists. Accounts have no paths, and often no comment, so we supply those."""
    listed = [(name, Line(*text.split(GAP))) for name, texts in found.items() for text in texts]
    names, still_there = {line.arrayjobid: name for name, line in listed}, {line.jobid for _, line in listed}
    jobs = {wave: job for job in known for wave in (job.id, *job.aliases)}
    for line in (it for it in ended if it.jobid not in still_there):
        if job := jobs.get(line.arrayjobid):
            comment = line.comment if job.request_id is None else TAG + uid(job.request_id)
            line = line._replace(comment=comment, **job.memo.get("kept", {}))
        name = names.get(line.arrayjobid) or _group_of(line.arrayjobid, line.comment)
        found.setdefault(name, []).append(GAP.join(line))


def indexes(text: str) -> list[range]:
    """Of `0,3-5%2`, `1-9:2` and the like."""
    if text == "N/A":
        return [range(1)]
    found: list[range] = []
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text.partition("%")[0]):
        span = range(int(first), int(last or first) + 1, int(step or 1))
        found += ranges_of(span) if step else [span]
    return found


def exit_of(text: str) -> tuple[int, int | None]:
    """The code and the signal. Before 23.02 it is a raw wait status."""
    code, colon, signal = text.partition(":")
    number, killer = (int(code), int(signal)) if colon else (int(code or 0) >> 8 & 255, int(code or 0) & 127)
    return (128 + killer, killer) if killer else (number, None)


def _time(text: str) -> float | None:
    return float(text) if text.isdigit() and int(text) else None


def _patterns(line: Line) -> tuple[str, str]:
    """For an array with no --output, squeue gives the wrong default."""
    out, in_array = line.stdout, line.arraytaskid != "N/A"
    if not out or (in_array and out == os.path.join(line.workdir, f"slurm-{line.jobid}.out")):
        out = "slurm-%A_%a.out" if in_array else "slurm-%j.out"
    return out, out if line.stderr in ("", line.stdout) else line.stderr


def log_paths(line: Line) -> tuple[str, str]:
    out, err = _patterns(line)
    return _expanded(out, line), _expanded(err, line)


def _expanded(pattern: str, line: Line) -> str:
    in_array = line.arraytaskid != "N/A"
    index = line.arraytaskid.partition("%")[0] if in_array else "4294967294"
    values = {"A": line.arrayjobid, "a": index, "j": line.jobid, "J": line.jobid, "n": "0", "t": "0"}
    words = {"N": line.batchhost, "u": line.username, "x": line.name, "s": "batch", "%": "%"}

    def expand(found: re.Match[str]) -> str:
        width, letter = min(10, int(found[1] or 0)), found[2]
        return values[letter].zfill(width) if letter in values else words.get(letter, found[0])

    path = pattern.replace("\\", "") if "\\" in pattern else re.sub(r"%(\d{0,3})(.)", expand, pattern)
    return "" if path == os.devnull else os.path.join(line.workdir, path)


def _rows(line: Line) -> Iterator[Row]:
    start, end = _time(line.starttime), _time(line.endtime)
    row = Row(
        line.arrayjobid, range(0), _STATES.get(line.state, State.FAILED), runs=int(line.restartcnt or 0)
    )
    if line.state in _WAITING:
        reason = line.reason if line.state in ("PENDING", "REQUEUED") else f"held ({line.state.lower()})"
        state, why = reasons.waiting(
            one_line(reason), one_line(line.dependency), one_line(line.partition), start
        )
        row = row._replace(state=state, why=why)
    elif line.state == "CANCELLED" and line.reason == "DependencyNeverSatisfied":
        text = f"Never run, as {reasons.unmet(line.dependency)}."
        row = row._replace(state=State.SKIPPED, why=make_why(Reason.SKIPPED, text, "dependency"), end=end)
    elif line.state in _RUNNING:
        row = row._replace(state=State.RUNNING, end=end if line.state == "COMPLETING" else None)
        if line.state in ("SUSPENDED", "STOPPED"):
            row = row._replace(
                why=make_why(Reason.RUNNING, "Suspended by Slurm; it goes on later.", "suspended")
            )
    elif row.state.finished:
        code, signal = (TIME_LIMIT_EXIT, None) if line.state == "TIMEOUT" else exit_of(line.exit_code)
        row = row._replace(end=end, exit_code=code, signal=signal)
        # The reason JobLaunchFailure is also given for any death by a signal.
        ending = reasons.ENDINGS.get(line.state) or (reasons.NOT_LAUNCHED if signal == _NO_LAUNCH else None)
        if row.state == State.FAILED and ending:
            row = row._replace(
                cause=ending[0],
                advice=ending[1],
                exit_code=code if code == TIME_LIMIT_EXIT else None,
                signal=None,
            )
        elif row.state == State.FAILED and line.state != "FAILED":
            row = row._replace(
                state=State.UNKNOWN,
                why=make_why(Reason.UNKNOWN, f"Slurm calls it {one_line(line.state)}.", ""),
            )
    if start and line.state not in _WAITING and line.batchhost not in ("n/a", "", "(null)"):
        row = row._replace(runs=row.runs + 1, start=start, host=one_line(line.batchhost))
    if row.runs:
        row = row._replace(logs=log_paths(line))
    return (row._replace(tasks=span) for span in indexes(line.arraytaskid))


def gpus_in(text: str) -> float:
    """Of `gres:gpu:2`, `gpu:a100:4(S:0-1),gpu:t4:1` and the like."""
    kinds = (
        it.split(":")
        for it in re.sub(r"\(.*?\)", "", text).replace("gres/", "").replace("gres:", "").split(",")
    )
    return sum(int(it[-1]) if it[-1].isdigit() else 1 for it in kinds if it[0] == "gpu")


def _needs(line: Line) -> dict[str, float]:
    amounts = dict(it.partition("=")[::2] for it in line.tres_alloc.split(","))
    nodes = int(line.numnodes) if line.numnodes.isdigit() else 1
    needs = {
        CPUS: float(amounts.get("cpu", 0)),
        MEMORY: parse_size(amounts.get("mem", "0")) / MIB,
        GPUS: float(amounts.get("gres/gpu", 0)) or gpus_in(line.tres_per_node.replace("=", ":")) * nodes,
    }
    return {name: amount for name, amount in needs.items() if amount}


def listing(texts: Sequence[str]) -> Listing:
    lines = sorted((Line(*text.split(GAP)) for text in texts), key=lambda line: int(line.arrayjobid))
    first = lines[0]
    command = "" if first.command == "(null)" else first.command
    after = [
        Dependency.model_validate({"job": job, "when": _CONDITIONS.get(condition, "any")})
        for condition, job in re.findall(r"(after[a-z]*):(\d+)", first.dependency)
    ]
    spec = JobSpec(
        name=name_from(first.name),
        folder=os.path.join("/", first.workdir),
        runnables=[Runnable(native=NativeFile(kind="slurm", path=command, summary=command or first.name))],
        after=after,
    )
    kept = {name: getattr(first, name) for name in ("command", "workdir", "name", "username")}
    kept["stdout"], kept["stderr"] = _patterns(first)
    # The numbers are for one machine, and so say nothing of a job that spreads over several.
    spread = first.numnodes not in ("", "1")
    return Listing(
        id=first.arrayjobid,
        request=request_of(first.comment.removeprefix(TAG)) if first.comment.startswith(TAG) else None,
        spec=spec,
        created=min(_time(line.submittime) or 1 for line in lines),
        needs=_needs(first),
        rows=[row for line in lines for row in _rows(line)],
        pool=f"{first.numnodes} nodes" if spread else first.partition,
        memo={"array": first.arraytaskid != "N/A", "kept": kept},
    )
