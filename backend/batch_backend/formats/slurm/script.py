"""This module turns an sbatch script into a submission for the local engine."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from batch_backend.formats import sources
from batch_backend.formats.document import quoted, refusal
from batch_backend.formats.htcondor.source import as_text
from batch_backend.formats.native import default_name
from batch_backend.formats.slurm import values
from batch_backend.model.base import first_problem, suggest
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.runnables import LocalSbatch
from batch_backend.model.sbatch import ARRAY_PARAMETER, directive_lines
from batch_backend.model.spec import JobSpec, NativeFile, Runnable, Submission, name_from
from batch_backend.model.text import clip

T = TypeVar("T")

_HONOURED = """array begin chdir cpus-per-gpu cpus-per-task dependency error export gpus gpus-per-node
gpus-per-task gres hold input job-name licenses mem mem-per-cpu mem-per-gpu nice nodes ntasks ntasks-per-node
open-mode output time wrap""".split()  # noqa: SIM905
_OF_NO_EFFECT = """account acctg-freq batch bb bbf cluster-constraint clusters comment constraint container
contiguous core-spec cores-per-socket cpu-freq deadline delay-boot distribution exclude exclusive export-file
extra-node-info get-user-env gid gpu-bind gpu-freq gpus-per-socket gres-flags hint ignore-pbs
kill-on-invalid-dep mail-type mail-user mcs-label mem-bind mincpus network no-kill no-requeue nodefile
nodelist ntasks-per-core ntasks-per-gpu ntasks-per-socket overcommit oversubscribe parsable partition power
prefer priority profile propagate qos quiet reboot requeue reservation signal sockets-per-node spread-job
switches thread-spec threads-per-core time-min tmp uid use-min-nodes verbose wait wait-all-nodes
wckey""".split()  # noqa: SIM905
_ALIASES = {"tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_SHOWN_AS_VARIABLES = {
    "job-name": "SLURM_JOB_NAME",
    "partition": "SLURM_JOB_PARTITION",
    "account": "SLURM_JOB_ACCOUNT",
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "mem": "SLURM_MEM_PER_NODE",
    "mem-per-cpu": "SLURM_MEM_PER_CPU",
}
"""With each of these options, Slurm sets a variable. Those for CPUs and memory get their values later."""
_SEVERAL_TASKS_BY_SRUN = re.compile(r"^[^#\n]*\bsrun\b(?![^\n]*(?:-n ?|--ntasks[= ])1\b)", re.MULTILINE)
_MAX_NOTES = 20


class _Stated(NamedTuple):
    """This is the last value that the script gives an option, and the line."""

    value: str
    line: int


class _Directives:
    """This holds the options of one script, and collects notes and problems while they are read."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self.stated: dict[str, _Stated] = {}
        self.notes: list[str] = []
        self.problems: list[str] = []
        for directive in directive_lines(text):
            if directive.is_late:
                words = "sbatch ignores a directive after the first command, and so does batch-tui."
                self.notes.append(self.at(directive.line, words))
                continue
            try:
                command = directive.read()
            except ValueError:
                raise refusal(source, "a quote is not closed", directive.line) from None
            if command.rest[:1] in (["hetjob"], ["packjob"]):
                self.problems.append(self.at(directive.line, "a heterogeneous job needs a cluster"))
            elif command.rest:
                message = f"{quoted(command.rest[0])} is no option; write it like --time=30, with no spaces"
                raise refusal(source, message, directive.line)
            for option in command.options:
                name = self._full_name(option.name, directive.line)
                self.stated[name] = _Stated(option.value, directive.line)

    def at(self, line: int, message: str) -> str:
        return str(refusal(self._source, message, line))

    def _full_name(self, name: str, line: int) -> str:
        """Return the option that is meant, as sbatch takes any clear abbreviation. Refuse a likely slip."""
        name = _ALIASES.get(name, name)
        known = [*_HONOURED, *_OF_NO_EFFECT]
        if name in known or len(name) == 1:
            return name
        longer = [option for option in known if option.startswith(name)]
        if len(longer) == 1:
            return longer[0]
        if hint := suggest(name[:100], longer or _HONOURED):
            raise refusal(self._source, f"sbatch has no option {quoted('--' + name)}.{hint}", line)
        return name  # a later Slurm, or a site's plugin, may have it

    def get(self, name: str, read: Callable[[str], T]) -> T | None:
        """Return the option's value, or None if it is not given or cannot be honoured."""
        if name not in self.stated:
            return None
        value, line = self.stated[name]
        try:
            return read(value)
        except values.CannotHonour as error:
            self.problems.append(self.at(line, f"--{name}: {error}"))
            return None
        except ValueError as error:
            raise refusal(self._source, f"--{name}={clip(value, 60)}: {error}", line) from None

    def cannot(self, name: str, why: str) -> None:
        self.problems.append(self.at(self.stated[name].line, f"--{name}: {why}"))


def _task_count(options: _Directives) -> int | None:
    return options.get("ntasks", values.count) or options.get("ntasks-per-node", values.count)


def _needs(options: _Directives) -> dict[str, float]:
    tasks = _task_count(options) or 1
    gpus = (
        options.get("gres", values.gpus_of_gres)
        or options.get("gpus", values.gpus)
        or options.get("gpus-per-node", values.gpus)
        or tasks * (options.get("gpus-per-task", values.gpus) or 0)
    )
    cpus = gpus * (options.get("cpus-per-gpu", values.count) or 0)
    cpus = cpus or tasks * (options.get("cpus-per-task", values.count) or 1)
    memory = (
        options.get("mem", values.mebibytes)
        or cpus * (options.get("mem-per-cpu", values.mebibytes) or 0)
        or gpus * (options.get("mem-per-gpu", values.mebibytes) or 0)
    )
    needs: dict[str, float] = {CPUS: cpus, MEMORY: memory, GPUS: gpus}
    needs |= options.get("licenses", values.licences) or {}
    return {name: amount for name, amount in needs.items() if amount}


def _variables(options: _Directives, folder: str, array: values.Array | None) -> dict[str, str]:
    """Return the SLURM_ variables that are the same for every attempt."""
    variables = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), "0")
    variables |= {"SLURM_NNODES": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_SUBMIT_DIR": folder}
    for name, variable in _SHOWN_AS_VARIABLES.items():
        if name in options.stated:
            variables[variable] = options.stated[name].value
    tasks = _task_count(options)
    variables["SLURM_TASKS_PER_NODE"] = str(tasks or 1)
    if tasks:
        variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = str(tasks)
    if array:
        indexes = array.indexes
        variables |= {
            "SLURM_ARRAY_TASK_COUNT": str(len(indexes)),
            "SLURM_ARRAY_TASK_MIN": str(indexes[0]),
            "SLURM_ARRAY_TASK_MAX": str(indexes[-1]),
            "SLURM_ARRAY_TASK_STEP": str(indexes.step if isinstance(indexes, range) else 1),
        }
    return variables


def _exported(options: _Directives) -> dict[str, str]:
    """Return the variables that `--export` sets."""
    entries = (options.get("export", str) or "ALL").split(",")
    if entries[0].upper() != "ALL":
        words = "--export leaves out your other variables on a cluster, but here the script gets them all."
        options.notes.append(options.at(options.stated["export"].line, words))
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _check_one_machine(options: _Directives, text: str) -> None:
    if (options.get("nodes", values.least_nodes) or 1) > 1:
        options.cannot("nodes", "this is one machine; use --on slurm, or ask for one node")
    elif (_task_count(options) or 1) > 1 and _SEVERAL_TASKS_BY_SRUN.search(text):
        name = "ntasks" if "ntasks" in options.stated else "ntasks-per-node"
        options.cannot(name, "srun runs only one task here; use --on slurm, or give each srun --ntasks=1")
    if "wrap" in options.stated:
        options.cannot("wrap", "it has no place in a script")


def _notes_on_the_file(data: bytes, source: str) -> Iterator[str]:
    if b"\r\n" in data or data.startswith(b"\xef\xbb\xbf"):
        yield f"{source}: it runs here, but sbatch refuses Windows line ends and a byte-order mark."


def read_sbatch_script(data: bytes, source: str, folder: str, arguments: Sequence[str]) -> Submission:
    """Return the submission that runs the script here. Raise `BadInput` for what sbatch would refuse too."""
    text = as_text(data, source)
    if not text.startswith("#!"):
        raise refusal(source, "an sbatch script begins with its interpreter, such as #!/bin/bash", 1)
    options = _Directives(text, source)
    _check_one_machine(options, text)
    array = options.get("array", values.array)
    kept = {f"--{name}": stated.value for name, stated in options.stated.items() if name not in _HONOURED}
    name = options.get("job-name", str)
    fields: dict[str, Any] = {
        "name": name_from(name) if name else default_name(source),
        "folder": os.path.normpath(os.path.join(folder, options.get("chdir", str) or "")),
        "variables": _exported(options),
        "needs": _needs(options),
        "parallelism": array and array.at_a_time,
        "timeout": options.get("time", values.time_limit),
        "after": options.get("dependency", values.dependencies) or [],
        "not_before": options.get("begin", values.begin),
        "priority": -(options.get("nice", values.niceness) or 0),
        "kept": kept,
    }
    try:
        local = LocalSbatch(
            variables=_variables(options, folder, array),
            output=options.get("output", str),
            error=options.get("error", str),
            input=options.get("input", str),
            append=bool(options.get("open-mode", values.appends)),
        )
        script = NativeFile(kind="slurm", path=source, summary=source, text=text, local=local)
        spec = JobSpec(runnables=[Runnable(native=script.with_arguments(arguments))], **fields)
    except ValidationError as error:
        raise refusal(source, first_problem(error)) from None
    notes = [*_notes_on_the_file(data, source), *options.notes[:_MAX_NOTES]]
    if kept:
        notes.append(f"{source}: kept, but of no effect here: {clip(', '.join(kept), 1000)}.")
    submission = Submission(
        spec=spec, hold="hold" in options.stated, notes=notes, problems=list(dict.fromkeys(options.problems))
    )
    if not array:
        return submission
    return sources.with_sources(submission, [sources.values(ARRAY_PARAMETER, array.indexes)])
