"""This module wraps a native file: an sbatch script, submit file or DAG that goes to a cluster as it is."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Literal

from batch_backend.formats.document import refusal, too_large
from batch_backend.model.limits import MAX_FILE_BYTES
from batch_backend.model.spec import JobSpec, NativeFile, Runnable, Submission, name_from


def default_name(path: str) -> str:
    """Return the name of a job that is named after its file."""
    return name_from(PurePath(path).stem)


def read_native_file(
    kind: Literal["slurm", "submit", "dag"],
    data: bytes,
    source: str,
    folder: str,
    *,
    force: bool,
    arguments: Sequence[str] = (),
) -> Submission:
    """Return a job that has the cluster read the file.

    The text is sent along only if it came from no file.
    """
    if len(data) > MAX_FILE_BYTES:
        raise too_large(source)
    if b"\0" in data:
        raise refusal(source, "this is not UTF-8 text; save the file as UTF-8")
    is_file = source != "stdin" and os.path.isfile(os.path.join(folder, source))
    text = None if is_file else os.fsdecode(data)
    native = NativeFile(kind=kind, path=source, summary=source, text=text, force=force).with_arguments(
        arguments
    )
    return Submission(
        spec=JobSpec(name=default_name(source), folder=folder, runnables=[Runnable(native=native)])
    )
