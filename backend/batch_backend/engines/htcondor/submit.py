"""This module turns a job into the files and the arguments of condor_submit, or of condor_submit_dag."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from batch_backend.engines.cluster import stages, support
from batch_backend.engines.cluster.adapter import ClusterAdapter, ClusterSubmission, SubmitCommand
from batch_backend.engines.cluster.explain import Parent
from batch_backend.engines.cluster.jobs import script_folder
from batch_backend.engines.cluster.script import GRACE, HOLD_STATUS, Dialect, uid
from batch_backend.engines.htcondor.ads import GATE, INDEX, READY, REQUEST
from batch_backend.engines.htcondor.reasons import SKIP_MARK
from batch_backend.formats.native import default_name
from batch_backend.model.quotas import GPUS, MEMORY
from batch_backend.model.spec import NativeFile
from batch_backend.model.states import State

DIALECT = Dialect(task="$1", submit_id="$2", hold=":")
_RESERVED_COMMANDS = re.compile(
    r"executable|arguments|output|error|log|initial_?dir|queue|hold|on_exit_\w+|max_(retries|materialize)"
    r"|(\+|my\.)batchtui\w+",
    re.IGNORECASE,
)
"""A scripted job depends on what we set these to, so no site option may."""


def batch_name(name: str) -> str:
    """Return the name in a form that can hold no macro, not even one that is expanded at the match."""
    return re.sub(r"[^\w.+-]", "_", name)


def _tag(plan: ClusterSubmission) -> str:
    return f'"{uid(plan.submission.request_id)}"'


def problems(plan: ClusterSubmission, defaults: Mapping[str, str]) -> Iterator[str]:
    """Yield each reason for which HTCondor cannot take the job. `defaults` are the engine's site options."""
    spec = plan.spec
    native = spec.native
    if not native:
        for name in {**defaults, **spec.site}:
            if _RESERVED_COMMANDS.fullmatch(name):
                yield f"site option {name}: batch-tui could not follow a job that sets it"
        if "$(" in str(plan.folder.path):
            yield f"HTCondor would take part of {plan.folder.path} for a macro; set `folder` to another path"
    elif native.kind == "slurm":
        yield f"{native.summary}: this is a script for Slurm, which HTCondor cannot run"
    elif spec.after:
        yield "after: the file is passed on untouched, and HTCondor has dependencies only within a DAG"
    elif spec.not_before:
        yield "notBefore: the file is passed on untouched, so set deferral_time in the file"
    elif native.kind == "dag" and native.text:
        yield "DAGMan needs the DAG as a file, to keep its own files beside it"


def _lines(commands: Mapping[str, object]) -> list[str]:
    return [f"{name} = {value}" for name, value in commands.items() if value is not None]


def _has_gate(plan: ClusterSubmission) -> bool:
    return bool(plan.parents or (plan.earlier and plan.earlier.state != State.SUCCEEDED))


def _submit_file(plan: ClusterSubmission, defaults: Mapping[str, str]) -> str:
    """Return the submit file of a scripted job."""
    spec = plan.spec
    count = sum(map(len, plan.allocations))
    is_throttled = spec.width < count
    site = {name.lower(): value for name, value in {**defaults, **spec.site}.items()}
    requirements = []
    if stated := site.pop("requirements", None):
        requirements.append(f"({stated})")
    if _has_gate(plan):
        requirements.append(f"(MY.{READY})")
    if spec.not_before:  # deferral_time would hold a slot until then
        requirements.append(f"(time() >= {math.ceil(spec.not_before.timestamp())})")
    hold = None
    if plan.submission.hold:
        # Tasks that are made after the release must not come held.
        hold = f"$(Process) < {spec.width}" if is_throttled else "true"
    limits = ", ".join(f"{name}:{amount:g}" for name, amount in support.named_needs(spec).items())
    ours = {
        "executable": plan.script,
        "arguments": " ".join(["$(task)", "$(Cluster)", *plan.script_arguments]),
        "output": "tasks/$(task).cluster",
        "error": "tasks/$(task).cluster",
        "log": "events",
        "should_transfer_files": "NO",
        "batch_name": batch_name(spec.name),
        "priority": spec.priority or None,
        "request_cpus": support.cpus(spec),
        "request_memory": math.ceil(spec.needs.get(MEMORY, 0)) or None,
        "request_gpus": round(spec.needs.get(GPUS, 0)) or None,
        "concurrency_limits": limits or None,
        "job_max_vacate_time": GRACE + 5,
        "on_exit_hold": f"ExitCode =?= {HOLD_STATUS}",
        "max_materialize": spec.width if is_throttled else None,
        "hold": hold,
        "requirements": " && ".join(requirements) or None,
        f"+{REQUEST}": _tag(plan),
        f"+{INDEX}": "$(task)",
        f"+{READY}": "false" if _has_gate(plan) else None,
    }
    # Our commands overrule the engine's site options, and the job's own overrule ours.
    of_the_job = {name.lower() for name in spec.site if name.lower() in site}
    commands = site | {
        name: value for name, value in ours.items() if value is not None and name not in of_the_job
    }
    queue = f"queue task from tasks-{plan.number}" if plan.number else f"task = $(Process)\nqueue {count}"
    return "\n".join([*_lines(commands), queue, ""])


def _wait_for(parent: Parent, root: Path) -> str:
    """Return the call of gate.sh's function `after` for one parent."""
    job = parent.job
    task_count = 1 if job.spec.dag else job.spec.task_count
    words = ["after", parent.when, job.id, str(task_count)]
    if folder := script_folder(root, job.request_id, job.spec):
        words += [f'{REQUEST} == "{folder.path.name}"', str(folder.path)]
    else:
        words.append(f"ClusterId == {job.id}")
    return shlex.join(words)


def _last_step(plan: ClusterSubmission, root: Path) -> str:
    """Return the call by which gate.sh lets the job's tasks be matched."""
    earlier = plan.earlier
    folder = script_folder(root, earlier.request_id, earlier.spec) if earlier else None
    if not earlier or not folder:
        return "open_for_all"
    if stages.is_packed(plan.spec, earlier):  # task.sh skips the tasks whose own did not succeed
        return f"{_wait_for(Parent('any', earlier), root)}; open_for_all"
    constraint = f'{REQUEST} == "{folder.path.name}"'
    return shlex.join(
        ["open_for_each", earlier.id, constraint, str(folder.path), stages.earlier_index(plan.spec)]
    )


def _gate_files(plan: ClusterSubmission, adapter: ClusterAdapter) -> dict[str, str]:
    """Return the script and the submit file of the job's gate, by name."""
    tools = adapter.tools
    variables = {
        name: value for name, value in tools.environment.items() if re.fullmatch(r"_?CONDOR_\w+", name)
    }
    variables["PATH"] = f"{os.path.dirname(tools.path('condor_q'))}:{os.defpath}"
    settings = {
        "receipt": plan.receipt,
        "interval": f"{adapter.options.interval:g}",
        "ready": READY,
        "index_attribute": INDEX,
        "skip_mark": SKIP_MARK,
    }
    script = [
        "#!/bin/bash",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        *(f"{name}={shlex.quote(value)}" for name, value in settings.items()),
        "keep_gate() {",
        *(f"    {_wait_for(parent, adapter.root)}" for parent in plan.parents),
        f"    {_last_step(plan, adapter.root)}",
        "}\n",
        files(__package__).joinpath("gate.sh").read_text(),
    ]
    script_name = f"gate-{plan.number}.sh"
    site = adapter.options.site | plan.spec.site
    accounting = {name: value for name, value in site.items() if re.match(r"(?i)account|\+", name)}
    commands = accounting | {
        "universe": "scheduler",
        "executable": script_name,
        "error": "gate.err",
        "batch_name": f"gate-of-{batch_name(plan.spec.name)}",
        f"+{GATE}": _tag(plan),
    }
    return {script_name: "\n".join(script), "gate.sub": "\n".join([*_lines(commands), "queue\n"])}


def native_options(plan: ClusterSubmission, native: NativeFile) -> list[str]:
    """Return the options for submitting a native file: our tag, and what was asked for by a flag."""
    spec = plan.spec
    appended: dict[str, object] = {
        f"+{REQUEST}": _tag(plan),
        "hold": plan.submission.hold or None,
        **spec.site,
    }
    options = []
    if spec.name != default_name(native.path):
        options += ["-batch-name", batch_name(spec.name)]
    if native.kind == "dag":
        if spec.priority:
            options += ["-priority", str(spec.priority)]
        if native.force or plan.original:
            options.append("-force")
    elif spec.priority:
        appended["priority"] = spec.priority
    for line in _lines(appended):
        options += ["-append", line]
    return options


def native_path(native: NativeFile) -> str:
    """Return the file's path as an argument. It stays relative, as DAGMan names its own files after it."""
    return f"./{native.path}" if native.path.startswith("-") else native.path


def submit_command(plan: ClusterSubmission, adapter: ClusterAdapter) -> SubmitCommand:
    if native := plan.spec.native:
        command = ["condor_submit_dag"] if native.kind == "dag" else ["condor_submit", "-terse"]
        command += native_options(plan, native)
        if native.text:
            path = str(plan.folder.path / "job.sub")
            return SubmitCommand([*command, path], plan.spec.folder, files={"job.sub": native.text})
        return SubmitCommand([*command, native_path(native)], plan.spec.folder)
    texts = {"job.sub": _submit_file(plan, adapter.options.site)}
    submit_gate = None
    if _has_gate(plan):
        # The gate goes first: a job that had none would wait for ever.
        texts |= _gate_files(plan, adapter)
        submit_gate = ["condor_submit", "gate.sub"]
    if plan.number:
        texts[f"tasks-{plan.number}"] = "".join(f"{index}\n" for span in plan.allocations for index in span)
    command = ["condor_submit", "-terse", "job.sub"]
    return SubmitCommand(command, str(plan.folder.path), files=texts, before=submit_gate)
