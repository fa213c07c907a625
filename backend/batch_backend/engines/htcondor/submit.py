"""A job as the files and the arguments of condor_submit, or of condor_submit_dag."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from importlib.resources import files

from batch_backend.engines.cluster import support
from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, SubmitCommand
from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import is_scripted
from batch_backend.engines.cluster.script import GRACE, HOLD_STATUS, Dialect, uid
from batch_backend.engines.htcondor.ads import GATE, INDEX, READY, REQUEST
from batch_backend.engines.htcondor.reasons import SKIP_MARK
from batch_backend.formats.native import default_name
from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.spec import NativeFile

DIALECT = Dialect(task="$1", wave="$2", hold=":")
_OURS = re.compile(
    r"executable|arguments|output|error|log|initial_?dir|queue|hold|on_exit_\w+|max_(retries|materialize)|(\+|my\.)batchtui\w+",
    re.IGNORECASE,
)


def _plain(name: str) -> str:
    """A name can hold no macro this way, not even one that is expanded when the job is matched."""
    return re.sub(r"[^\w.+-]", "_", name)


def problems(wave: ClusterSubmission, defaults: Mapping[str, str]) -> Iterator[str]:
    spec = wave.submission.spec
    if not (native := spec.native):
        for name in filter(_OURS.fullmatch, {**defaults, **spec.site}):
            yield f"site option {name}: batch-tui could not follow a job that sets it"
        if "$(" in str(wave.folder.path):
            yield f"HTCondor would take part of {wave.folder.path} for a macro; set `folder` to another path"
    elif native.kind == "slurm":
        yield f"{native.summary}: this is a script for Slurm, which HTCondor cannot run"
    elif spec.after:
        yield "after: the file goes on untouched, and HTCondor has dependencies only within a DAG"
    elif native.kind == "dag" and native.text:
        yield "DAGMan needs the DAG as a file, to keep its own files beside it"


def _lines(commands: Mapping[str, object]) -> list[str]:
    return [f"{name} = {value}" for name, value in commands.items() if value is not None]


def _description(wave: ClusterSubmission, defaults: Mapping[str, str]) -> str:
    spec, count = wave.submission.spec, sum(map(len, wave.tasks))
    limited = spec.width < count
    site = {name.lower(): value for name, value in {**defaults, **spec.site}.items()}
    requirements = [
        f"({it})" for it in (site.pop("requirements", None), wave.parents and f"MY.{READY}") if it
    ]
    limits = ", ".join(f"{name}:{amount:g}" for name, amount in support.named_needs(spec).items())
    commands = {
        "executable": "job.sh",
        "arguments": "$(task) $(Cluster)",
        "output": "tasks/$(task).cluster",
        "error": "tasks/$(task).cluster",
        "log": "events",
        "should_transfer_files": "NO",
        "batch_name": _plain(spec.name),
        "priority": spec.priority or None,
        "request_cpus": support.cpus(spec),
        "request_memory": math.ceil(spec.needs.get(MEMORY, 0)) or None,
        "request_gpus": round(spec.needs.get(GPUS, 0)) or None,
        "concurrency_limits": limits or None,
        "job_max_vacate_time": GRACE + 5,
        "on_exit_hold": f"ExitCode =?= {HOLD_STATUS}",
        "max_materialize": spec.width if limited else None,
        # Tasks that are made after the release must not come held.
        "hold": (f"$(Process) < {spec.width}" if limited else "true") if wave.submission.hold else None,
        "requirements": " && ".join(requirements) or None,
        f"+{REQUEST}": f'"{uid(wave.submission.request_id)}"',
        f"+{INDEX}": "$(task)",
        f"+{READY}": "false" if wave.parents else None,
    }
    given = {name: value for name, value in commands.items() if value is not None}
    flagged = {name.lower() for name in spec.site}
    given = site | given | {name: value for name, value in site.items() if name in flagged}
    queue = (
        [f"queue task from tasks-{wave.number}"] if wave.number else ["task = $(Process)", f"queue {count}"]
    )
    return "\n".join([*_lines(given), *queue, ""])


def _gate(wave: ClusterSubmission, site: ClusterAdapter) -> dict[str, str]:
    waits = []
    for when, job in wave.parents:
        words = [when, job.id, str(1 if job.spec.dag else job.spec.task_count), f"ClusterId == {job.id}"]
        if job.request_id is not None and is_scripted(job.spec):
            words[3:] = (
                f'{REQUEST} == "{uid(job.request_id)}"',
                str(JobFolder(site.root, job.request_id).path),
            )
        waits.append(f"    after {shlex.join(words)}")
    variables = {
        name: it for name, it in site.tools.environment.items() if re.fullmatch(r"_?CONDOR_\w+", name)
    }
    variables["PATH"] = f"{os.path.dirname(site.tools.path('condor_q'))}:{os.defpath}"
    settings = {
        "receipt": wave.receipt,
        "interval": f"{site.options.interval:g}",
        "ready": READY,
        "skip_mark": SKIP_MARK,
    }
    lines = [
        "#!/bin/bash",
        *(f"export {name}={shlex.quote(it)}" for name, it in variables.items()),
        *(f"{name}={shlex.quote(it)}" for name, it in settings.items()),
        *("wait_for_all() {", *waits, "}", "\n"),
    ]
    commands = {
        "universe": "scheduler",
        "executable": f"gate-{wave.number}.sh",
        "error": "gate.err",
        "batch_name": f"gate-of-{_plain(wave.submission.spec.name)}",
        f"+{GATE}": f'"{uid(wave.submission.request_id)}"',
    }
    accounting = {
        name: it
        for name, it in (site.options.site | wave.submission.spec.site).items()
        if re.match(r"(?i)account|\+", name)
    }
    return {
        f"gate-{wave.number}.sh": "\n".join(lines) + files(__package__).joinpath("gate.sh").read_text(),
        "gate.sub": "\n".join([*_lines({**accounting, **commands}), "queue\n"]),
    }


def _passed_on(wave: ClusterSubmission, native: NativeFile) -> SubmitCommand:
    """Only our tag is added, and what was asked for by a flag."""
    spec, is_dag = wave.submission.spec, native.kind == "dag"
    added: dict[str, object] = {
        f"+{REQUEST}": f'"{uid(wave.submission.request_id)}"',
        "hold": wave.submission.hold or None,
        **spec.site,
    }
    options = ["-batch-name", _plain(spec.name)] if spec.name != default_name(native.path) else []
    if is_dag:
        options += ["-priority", str(spec.priority)] * bool(spec.priority)
        options += ["-force"] * (native.force or wave.original is not None)
    elif spec.priority:
        added["priority"] = spec.priority
    options += [word for line in _lines(added) for word in ("-append", line)]
    # DAGMan names its files after the path as it is given.
    path = str(wave.folder.path / "job.sub") if native.text else re.sub("^-", "./-", native.path)
    program = ["condor_submit_dag"] if is_dag else ["condor_submit", "-terse"]
    return SubmitCommand(
        [*program, *options, path], spec.folder, {"job.sub": native.text} if native.text else {}
    )


def launch(wave: ClusterSubmission, site: ClusterAdapter) -> SubmitCommand:
    if native := wave.submission.spec.native:
        return _passed_on(wave, native)
    texts = {"job.sub": _description(wave, site.options.site)} | (_gate(wave, site) if wave.parents else {})
    if wave.number:
        texts[f"tasks-{wave.number}"] = "".join(f"{index}\n" for span in wave.tasks for index in span)
    # The gate goes first: a job that had none would wait for ever.
    before = ["condor_submit", "gate.sub"] if wave.parents else None
    return SubmitCommand(["condor_submit", "-terse", "job.sub"], str(wave.folder.path), texts, before)
