"""This module reads a job file, whatever its format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from batch_backend.formats.document import quoted, read_file, refusal
from batch_backend.model.spec import Submission

_SUFFIXES = {
    ".dag": "dag",
    ".sub": "submit",
    ".submit": "submit",
    ".sbatch": "slurm",
    ".slurm": "slurm",
    ".json": "google",
    ".yaml": "google",
    ".yml": "google",
}
_CONTENT_PATTERNS = {
    "dag": re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*+(?:JOB|SPLICE|SUBDAG)[ \t]++[^\s=:]++[ \t]++\S"),
    "submit": re.compile(
        rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*+(?:executable|shell|universe)[ \t]*+=|^queue\b(?!:)"
    ),
}
_SBATCH = re.compile(rb"(?m)^#SBATCH\s")
_BLANK = b"\xef\xbb\xbf \t\r\n"
_GOOGLE = re.compile(rb"(?i)task_?groups[\"']?\s*:")


def read_job_file(
    path: Path, folder: str, *, force: bool = False, on: str = "local", arguments: Sequence[str] = ()
) -> Submission:
    """Read the job at `path`, to be run in `folder`. Raises `BadInput` if it cannot be understood.

    With `force`, a DAG starts over, whatever rescue files it has. `on` is the kind of engine. `arguments` are
    for an sbatch script.
    """
    return read_job(read_file(path), str(path), folder, force=force, on=on, arguments=arguments)


def read_job(
    data: bytes,
    source: str,
    folder: str,
    *,
    force: bool = False,
    on: str = "local",
    arguments: Sequence[str] = (),
) -> Submission:
    """Read a job from bytes, as `read_job_file` does from a path.

    `source` names the file in messages, and names a job that has no name of its own.
    """
    name = PurePath(source)
    kind = _SUFFIXES.get(name.suffix.lower())
    is_script_for_slurm = on == "slurm" and data.lstrip(_BLANK).startswith(b"#!")
    if kind != "google" and (is_script_for_slurm or _SBATCH.search(data)):
        kind = "slurm"
    kind = kind or _format_of(data)
    if arguments and kind != "slurm":
        raise refusal(source, f"only an sbatch script takes arguments, so leave out {quoted(arguments[0])}")
    # Each reader is imported when it is needed, as the command's start is most of a submission's time.
    match kind:
        case "slurm" if on == "local":
            from batch_backend.formats.slurm.script import read_sbatch_script

            return read_sbatch_script(data, source, folder, arguments)
        case "slurm" | "submit" | "dag" if kind == "slurm" or on in ("htcondor", "slurm"):
            from batch_backend.formats.native import read_native_file

            return read_native_file(kind, data, source, folder, force=force, arguments=arguments)
        case "dag":
            from batch_backend.formats.htcondor.workflow import read_dag

            return read_dag(data, source, folder, os.environ, force=force)
        case "submit":
            from batch_backend.formats.htcondor.job import read_submit_file

            return read_submit_file(data, source, folder, os.environ)
    from batch_backend.formats.google.reader import read_google_job

    return read_google_job(data, source, name.stem, folder)


def _format_of(data: bytes) -> str:
    """Tell the format from the content, as submit files go by many names: .cmd, .condor, .jdl, or none."""
    if _GOOGLE.search(data):
        return "google"
    return next((kind for kind, pattern in _CONTENT_PATTERNS.items() if pattern.search(data)), "google")
