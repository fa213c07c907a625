"""This module reads what squeue prints.

It asks for plain fields, because their JSON changes with every release and these fields do not.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batch_backend.engines.cluster.jobs import MirrorSnapshot
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.cluster.rows import Listing, Row, make_why
from batch_backend.engines.cluster.script import request_id_of, uid
from batch_backend.engines.cluster.tools import unreadable
from batch_backend.engines.slurm import reasons
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.sbatch import NO_ARRAY_INDEX, PatternValues, expand_pattern
from batch_backend.model.spec import Dependency, JobSpec, NativeFile, Runnable, name_from
from batch_backend.model.states import TIME_LIMIT_EXIT, Reason, State
from batch_backend.model.targets import merged, ranges_of
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_duration, parse_size

# These end a field and a line. A name or a path may hold any one character, a line feed too.
GAP = "\x1f~\x1f"
END = "\x1e~\x1e"
NO_INDEX = "N/A"
"""This is the `arraytaskid` of a job that is not an array."""
SACCT_DROPS = 128
"""Many releases of sacct take this off an exit code that is as high, so that 137 reads 9."""
_USUAL_HIGH_CODES = {134: "SIGABRT", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}
_TAG_PREFIX = "batch-tui:"


class SqueueLine(NamedTuple):
    """A `SqueueLine` is one line of squeue's output.

    The names are squeue's, which takes any letter case. Some are stored, in the memo's `kept`.
    """

    arrayjobid: str = ""
    comment: str = ""
    jobid: str = ""
    arraytaskid: str = ""
    state: str = ""
    reason: str = ""
    exit_code: str = ""
    submittime: str = ""
    starttime: str = ""
    endtime: str = ""
    restartcnt: str = ""
    partition: str = ""
    dependency: str = ""
    tres_alloc: str = ""
    tres_per_node: str = ""
    numnodes: str = ""
    batchhost: str = ""
    username: str = ""
    workdir: str = ""
    command: str = ""
    stdout: str = ""
    stderr: str = ""
    name: str = ""
    account: str = ""
    qos: str = ""
    timelimit: str = ""
    batchflag: str = ""

    @property
    def in_array(self) -> bool:
        return self.arraytaskid != NO_INDEX


class Account(NamedTuple):
    """An `Account` is what sacct says of tasks that have ended."""

    line: SqueueLine
    submit_line: str = ""
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    steps: tuple[str, ...] = ()

    @property
    def end(self) -> float | None:
        return _time(self.line.endtime)


Entry = str | Account
"""This is a line of squeue, or one of the accounts."""


def format_option(fields: Iterable[str]) -> str:
    """Return the option by which squeue or sinfo prints these fields, uncut, between `GAP` and `END`."""
    return "--Format=" + ",".join(f"{name}:{GAP}" for name in fields).removesuffix(GAP) + END


_SQUEUE_FIELDS = [name.replace("_", "-") if "tres" in name else name for name in SqueueLine._fields]
SQUEUE = ("squeue", "--me", "--all", "--noheader", "--states=all", format_option(_SQUEUE_FIELDS))

_FOLDED = re.compile(rf"(\d+){GAP}(?:[^\x1f]*{GAP}){{2}}\d[^\x1f]*{GAP}PENDING{GAP}[^\x1f]*,[A-Za-z]")
"""This matches the start of a line of an array's waiting tasks, up to a comma between two reasons."""
_UNSET = ("", "N/A", "(null)")
"""One release or another prints each of these for a path that is not set."""
_LAUNCH_FAILURE_SIGNAL = 53
_RUNNING = {"RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"}
_WAITING = {
    "PENDING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
    "EXPEDITING",
}
UNFINISHED = _RUNNING | _WAITING
_ENDS = {"COMPLETED": State.SUCCEEDED, "CANCELLED": State.CANCELLED, "FAILED": State.FAILED}
_CONDITIONS = {"afterok": "success", "aftercorr": "success", "afternotok": "failure"}


def tag(request_id: str) -> str:
    """Return the comment by which we know a job that we submitted."""
    return _TAG_PREFIX + uid(request_id)


def _group_name(job_id: str, comment: str) -> str:
    """Return what a job's lines have in common. A job of ours has another id for each retry, but one tag."""
    return comment if comment.startswith(_TAG_PREFIX) else job_id


def lines_by_job(output: str) -> dict[str, list[str]]:
    """Return squeue's lines, grouped by job. They are not parsed yet, as most will not have changed."""
    lines = output.split(f"{END}\n")
    if not lines[-1].strip():
        lines.pop()
    groups = defaultdict(list)
    for line in lines:
        if line.count(GAP) != len(SqueueLine._fields) - 1:
            raise unreadable(SQUEUE, line)
        job_id, comment, _ = line.split(GAP, 2)
        groups[_group_name(job_id, comment)].append(line)
    return groups


def folded_arrays(groups: Mapping[str, list[str]]) -> list[str]:
    """Return the ids of the arrays that have tasks which wait for different reasons on one line.

    squeue joins those reasons with commas, and tells them apart only with --array.
    """
    found = (_FOLDED.match(text) for texts in groups.values() for text in texts)
    return sorted({match[1] for match in found if match})


def unfolded(groups: Mapping[str, list[str]], output: str) -> dict[str, list[str]]:
    """Return the groups with the lines of squeue --array in place of those of the same arrays."""
    fresh = lines_by_job(output)
    arrays = {text.partition(GAP)[0] for texts in fresh.values() for text in texts}
    kept = {
        name: [text for text in texts if text.partition(GAP)[0] not in arrays]
        for name, texts in groups.items()
    }
    return {name: kept.get(name, []) + fresh.get(name, []) for name in kept | fresh}


def by_job(
    groups: Mapping[str, list[str]], accounts: Sequence[Account], known: MirrorSnapshot
) -> dict[str, list[Entry]]:
    """Return the lines of the queue and of the accounts, by the key of their job or else by its id.

    The accounts have no paths, and often no comment, so those come from our records.
    """
    entries: defaultdict[str, list[Entry]] = defaultdict(list)
    names: dict[str, str] = {}
    for name, texts in groups.items():
        job = known.by_submit_id.get(name)
        if name.startswith(_TAG_PREFIX):
            name = request_id_of(name.removeprefix(_TAG_PREFIX)) or name
        elif job and not job.gone:
            name = job.key
        entries[name] += texts
        if accounts:
            names |= {text.partition(GAP)[0]: name for text in texts}
    for account in accounts:
        line = account.line
        if job := known.owner(line.arrayjobid, _time(line.submittime) or 0):
            kept = {name: value for name, value in job_memo(job).get("kept", {}).items() if value}
            account = account._replace(line=line._replace(**kept))
            name = job.key
        else:
            name = request_id_of(line.comment.removeprefix(_TAG_PREFIX)) or line.arrayjobid
        entries[names.get(line.arrayjobid, name)].append(account)
    return entries


def listed_tasks(groups: Mapping[str, list[str]], submit_id: str) -> list[range]:
    """Return the indexes that squeue lists under this submit id."""
    texts = (text for texts in groups.values() for text in texts if text.startswith(submit_id + GAP))
    return merged(span for text in texts for span in _indexes(_parse(text).arraytaskid))


def _parse(text: str) -> SqueueLine:
    return SqueueLine(*text.split(GAP))


def _indexes(text: str) -> list[range]:
    """Return the indexes in `0,3-5%2`, `1-9:2` and the like."""
    if text == NO_INDEX:
        return [range(1)]
    found: list[range] = []
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text.partition("%")[0]):
        span = range(int(first), int(last or first) + 1, int(step or 1))
        found += ranges_of(span) if step else [span]
    return found


def exit_code_and_signal(text: str) -> tuple[int, int | None]:
    """Return what the field exit_code means. It is `CODE:SIGNAL`, or before Slurm 23.02 a raw wait status."""
    if ":" in text:
        code, signal = map(int, text.split(":"))
    else:
        status = int(text or 0)
        code = status >> 8 & 255
        signal = status & 127
    return (128 + signal, signal) if signal else (code, None)


def _time(text: str) -> float | None:
    return float(text) if text.isdigit() and int(text) else None


def duration_seconds(text: str) -> float | None:
    """Return the seconds in `5:00`, `00:03.5`, `1:00:00` or `2-00:00:00`, and None for other text."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):([\d.]+)", text)
    if not found:
        return None
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _log_patterns(line: SqueueLine) -> tuple[str, str]:
    """Return the patterns for the files of stdout and stderr."""
    if line.batchflag == "0":  # srun and salloc write to the terminal
        return os.devnull, os.devnull
    stdout = "" if line.stdout in _UNSET else line.stdout
    # For an array with no --output, squeue gives the wrong default.
    if not stdout or (line.in_array and stdout == os.path.join(line.workdir, f"slurm-{line.jobid}.out")):
        stdout = "slurm-%A_%a.out" if line.in_array else "slurm-%j.out"
    stderr = stdout if line.stderr in (*_UNSET, line.stdout) else line.stderr
    return stdout, stderr


def log_paths(line: SqueueLine) -> tuple[str, str]:
    """Return the files of stdout and stderr. A stream that is thrown away has an empty path."""
    stdout, stderr = _log_patterns(line)
    return _expanded(stdout, line), _expanded(stderr, line)


def _expanded(pattern: str, line: SqueueLine) -> str:
    """Return the path for a file name pattern of sbatch."""
    values = PatternValues(
        job=line.jobid,
        array_job=line.arrayjobid,
        array_index=line.arraytaskid.partition("%")[0] if line.in_array else NO_ARRAY_INDEX,
        restarts=line.restartcnt or "0",
        host=line.batchhost,
        user=line.username,
        name=line.name,
    )
    path = expand_pattern(pattern, values)
    return "" if path == os.devnull else os.path.join(line.workdir, path)


def _as_waiting(row: Row, line: SqueueLine) -> Row:
    reason = (
        line.reason if line.state in ("PENDING", "REQUEUED", "EXPEDITING") else f"held ({line.state.lower()})"
    )
    why = reasons.why_waiting(
        reason=one_line(reason),
        dependency=one_line(line.dependency),
        partitions=one_line(line.partition),
        start=_time(line.starttime),
    )
    return row._replace(state=State.HELD if why.reason == Reason.HELD else State.PENDING, why=why)


def _as_ended(row: Row, line: SqueueLine) -> Row:
    row = row._replace(end=_time(line.endtime))
    if line.state == "CANCELLED" and line.reason == "DependencyNeverSatisfied":
        text = f"Never run, as {reasons.unmet_dependency(line.dependency)}."
        return row._replace(state=State.SKIPPED, why=make_why(Reason.SKIPPED, text, "dependency"))
    code, signal = exit_code_and_signal(line.exit_code)
    failure = reasons.FAILURES.get(line.state)
    # The reason JobLaunchFailure does not tell, as it is also given for any death by a signal.
    if not failure and signal == _LAUNCH_FAILURE_SIGNAL and line.state not in ("COMPLETED", "CANCELLED"):
        failure = reasons.NOT_LAUNCHED
    if failure:
        exit_code = TIME_LIMIT_EXIT if line.state == "TIMEOUT" else None
        limit = duration_seconds(line.timelimit)
        if line.state == "TIMEOUT" and limit:
            failure = failure._replace(cause=f"{failure.cause} of {format_duration(limit)}")
        return row._replace(
            state=State.FAILED,
            cause=failure.cause,
            reason=failure.reason,
            advice=failure.advice,
            exit_code=exit_code,
        )
    row = row._replace(exit_code=code, signal=signal)
    if line.state in _ENDS:
        return row._replace(state=_ENDS[line.state])
    why = make_why(Reason.UNKNOWN, f"Slurm calls it {one_line(line.state)}.", "")
    return row._replace(state=State.UNKNOWN, why=why)


def _rows(line: SqueueLine) -> list[Row]:
    """Return a row for each run of indexes that the line is about."""
    row = Row(submit_id=line.arrayjobid, tasks=range(0), state=State.RUNNING, runs=int(line.restartcnt or 0))
    if line.state in _WAITING:
        row = _as_waiting(row, line)
    elif line.state == "CONFIGURING":
        row = row._replace(state=State.ASSIGNED)
    elif line.state == "COMPLETING":
        row = row._replace(end=_time(line.endtime))
    elif line.state in ("SUSPENDED", "STOPPED"):
        row = row._replace(why=make_why(Reason.RUNNING, "Suspended by Slurm; it goes on later.", "suspended"))
    elif line.state not in _RUNNING:
        row = _as_ended(row, line)
    start = _time(line.starttime)
    if start and line.state not in _WAITING and line.batchhost not in ("n/a", "", "(null)"):
        row = row._replace(runs=row.runs + 1, start=start, host=one_line(line.batchhost))
    if row.runs:
        row = row._replace(logs=log_paths(line), handle=line.jobid)
    return [row._replace(tasks=span) for span in _indexes(line.arraytaskid)]


def _with_doubt(row: Row) -> Row:
    """Return a row of the accounts with the other exit code that its own may stand for."""
    if row.signal or not 0 < (row.exit_code or 0) < SACCT_DROPS:
        return row
    other = SACCT_DROPS + (row.exit_code or 0)
    advice = row.advice
    if meaning := _USUAL_HIGH_CODES.get(other):
        advice = f" It may have been {other} ({meaning}), which sacct prints as {row.exit_code}."
    return row._replace(other_exit_code=other, advice=advice)


def gpus_in(text: str) -> float:
    """Return the number of GPUs in `gres:gpu:2`, `gpu:a100:4(S:0-1),gpu:t4:1` and the like."""
    gpus = 0
    for resource in re.sub(r"\(.*?\)|gres[/:]", "", text).split(","):
        parts = resource.split(":")
        if parts[0] == "gpu":
            gpus += int(parts[-1]) if parts[-1].isdigit() else 1
    return gpus


def _needs(line: SqueueLine) -> dict[str, float]:
    amounts = dict(re.findall(r"([^,=]+)=([^,]*)", line.tres_alloc))
    nodes = int(line.numnodes) if line.numnodes.isdigit() else 1
    needs = {
        CPUS: float(amounts.get("cpu", 0)),
        MEMORY: parse_size(amounts.get("mem", "0")) / MIB,
        GPUS: float(amounts.get("gres/gpu", 0)) or gpus_in(line.tres_per_node.replace("=", ":")) * nodes,
    }
    return {name: amount for name, amount in needs.items() if amount}


def _native_file(line: SqueueLine) -> NativeFile:
    """Return the script with its arguments. Slurm joins them with spaces, which the path may have too."""
    command = "" if line.command == "(null)" else line.command
    words = command.split(" ")
    paths = (" ".join(words[:count]) for count in range(1, len(words)))
    path = next(filter(os.path.isfile, paths), command)
    arguments = command.removeprefix(path).split(" ")[1:]
    return NativeFile(kind="slurm", path=path, arguments=arguments, summary=command or line.name)


def _spec(line: SqueueLine) -> JobSpec:
    return JobSpec(
        name=name_from(line.name),
        folder=os.path.join("/", line.workdir),
        runnables=[Runnable(native=_native_file(line))],
        after=[
            Dependency.model_validate({"job": job, "when": _CONDITIONS.get(condition, "any")})
            for condition, job in re.findall(r"(after[a-z]*):(\d+)", line.dependency)
        ],
    )


def _facts(line: SqueueLine) -> dict[str, str]:
    facts = {name: getattr(line, name) for name in ("partition", "account", "qos", "timelimit")}
    if line.state == "PENDING" and line.reason.startswith(("Assoc", "QOS", "Max")):
        facts["limited_by"] = "account" if line.reason.startswith("Assoc") else "QOS"
    return {name: one_line(value) for name, value in facts.items() if value not in _UNSET}


def _recency(line: SqueueLine) -> tuple[int, bool, bool, bool, float]:
    """Return a key that is highest for the line that an edit or a retry has most surely reached."""
    is_throttled = "%" in line.arraytaskid
    return (
        int(line.arrayjobid),
        line.state in _WAITING,
        is_throttled,
        line.state in _RUNNING,
        _time(line.endtime) or 0,
    )


def listing(entries: Sequence[Entry]) -> Listing:
    """Return what these entries say of their job. Where both list a task, the accounts give only figures."""
    queued = [_parse(entry) for entry in entries if isinstance(entry, str)]
    accounts = {entry.line.jobid: entry for entry in entries if isinstance(entry, Account)}
    listed = {line.jobid for line in queued}
    lines = [*queued, *(account.line for jobid, account in accounts.items() if jobid not in listed)]
    lines.sort(key=lambda line: int(line.arrayjobid))
    rows = []
    for line in lines:
        account = accounts.get(line.jobid)
        figures: dict[str, Any] = {"may_have_run_more": line.jobid not in listed}
        if account and account.line.starttime == line.starttime:
            figures |= {"cpu_seconds": account.cpu_seconds, "peak_memory_mib": account.peak_memory_mib}
            figures |= {"steps": account.steps, "granted": _needs(line)}
        its_rows = _rows(line) if line.jobid in listed else map(_with_doubt, _rows(line))
        rows += [row._replace(**figures) for row in its_rows]
    first = lines[0]
    latest = max(lines, key=_recency)
    throttle = latest.arraytaskid.partition("%")[2]
    kept = {name: getattr(first, name) for name in ("command", "workdir", "name", "username")}
    kept["stdout"], kept["stderr"] = _log_patterns(first)
    is_tagged = first.comment.startswith(_TAG_PREFIX)
    # Our numbers are for one machine. So a job on several gets a partition that no machine is in.
    partitions = first.partition if first.numnodes in ("", "1") else f"{first.numnodes} nodes"
    return Listing(
        id=first.arrayjobid,
        request_id=request_id_of(first.comment.removeprefix(_TAG_PREFIX)) if is_tagged else None,
        spec=_spec(first._replace(name=latest.name)),
        created=min(_time(line.submittime) or 1 for line in lines),
        needs=_needs(latest),
        throttle=int(throttle) if throttle.isdigit() else None,
        rows=rows,
        partitions=partitions,
        memo={"array": first.in_array, "kept": kept, "facts": _facts(latest)},
    )
