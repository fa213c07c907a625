"""This module writes the sbatch command that reruns some tasks of a job which Slurm has forgotten."""

import math
import os
import shlex

from batch_backend.engines.cluster import support
from batch_backend.engines.cluster.adapter import Rerun, Selection, SubmitCommand
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.remote.driver import CommandNeeded
from batch_backend.engines.remote.edits import Edit
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm.queue import tag
from batch_backend.engines.slurm.sbatch import time_limit_minutes
from batch_backend.engines.slurm.submit_line import with_directives
from batch_backend.model.errors import BatchError
from batch_backend.model.sbatch import SbatchCommand, parse
from batch_backend.model.targets import format_ranges, merged
from batch_backend.model.text import clip, one_line

_FOR_THE_FIRST_RUN = {
    "array",
    "begin",
    "chdir",
    "deadline",
    "dependency",
    "hold",
    "parsable",
    "quiet",
    "wait",
    "wrap",
}
"""These options are not repeated."""


def _indexes(selection: Selection) -> str:
    return format_ranges(merged(span for span, _ in selection.parts))


def unrecoverable(submit_line: str) -> CommandNeeded:
    """Return the refusal for a job whose script cannot be told from the command that submitted it."""
    text = (
        "Slurm no longer has it, and no script is found from its command, which it kept without quotes as "
        f"{one_line(clip(submit_line, 300)) or 'nothing'}; give that command with --command"
    )
    return CommandNeeded(text, draft=one_line(submit_line) or "sbatch")


def draft(job: RemoteJob) -> str:
    """Return the command that submitted the job, as far as the queue has told it."""
    native = job.spec.native
    script = [native.path, *native.arguments] if native and native.path else []
    return one_line(shlex.join(["sbatch", *script]))


def supplied(words: list[str], job: RemoteJob) -> SbatchCommand:
    """Return the command that a person has given, with the path of its script made absolute."""
    command = parse(words[1:])
    if os.path.basename(words[0]) != "sbatch" or not (command.rest or command.value("wrap")):
        raise BatchError("--command takes sbatch, its options, and then a script or --wrap")
    if command.value("wrap") and words[-1] != command.options[-1].words[-1]:
        raise BatchError("--command: put --wrap last")
    script = [os.path.join(job.spec.folder, path) for path in command.rest[:1]]
    return command._replace(rest=script + command.rest[1:])


def _changed_options(edit: Edit | None) -> dict[str, object]:
    options: dict[str, object] = {}
    if edit and "timeout" in edit.values:
        options["time"] = time_limit_minutes(edit.spec) or 0
    if edit and "cpus" in edit.values:
        options["cpus-per-task"] = support.cpus(edit.spec)
    if edit and "memory_mib" in edit.values:
        options["mem"] = f"{math.ceil(edit.values['memory_mib'])}M"
    return options


def plan(selection: Selection, command: SbatchCommand, edit: Edit | None, *, is_ours: bool) -> Rerun:
    """Return the rerun of the tasks by the job's own command. This reads its script, and so blocks."""
    job = selection.job
    program = command.rest or [f"--wrap={command.value('wrap')}"]
    if command.rest and not os.path.isfile(command.rest[0]):
        options_given = [word for option in command.options for word in option.words]
        raise CommandNeeded(
            f"there is no script {one_line(command.rest[0])}; give the job's command with --command",
            draft=one_line(shlex.join(["sbatch", *options_given, *command.rest])),
        )
    stated = with_directives(command)
    options = _changed_options(edit)
    dropped = (
        _FOR_THE_FIRST_RUN | options.keys() | ({"mem-per-cpu", "mem-per-gpu"} if "mem" in options else set())
    )
    if job_memo(job).get("array"):
        _, percent, throttle = (stated.value("array") or "").partition("%")
        if throttle and not job.state.finished:
            raise BatchError(
                "its limit on parallelism could not be kept; retry when its other tasks have ended"
            )
        options["array"] = _indexes(selection) + percent + throttle
    if stated.value("comment") in (None, tag(job.key)):
        dropped.add("comment")
    kept = [word for option in command.options if option.name not in dropped for word in option.words]
    shown = [*kept, *(f"--{name}={value}" for name, value in options.items())]
    own = ["--parsable", f"--chdir={job_memo(job).get('kept', {}).get('workdir', job.spec.folder)}"]
    if "comment" in dropped:  # by this, any poll knows the new tasks for this job's
        own.append(f"--comment={tag(job.key)}")
    line = one_line(shlex.join(["sbatch", *shown, *program]))
    caveat = f"it is submitted as {line}, with the script as it now is"
    if not is_ours:
        caveat += " and your present variables, as Slurm does not keep the old ones"
    return Rerun(caveat=caveat, command=SubmitCommand(["sbatch", *own, *shown, *program], job.spec.folder))
