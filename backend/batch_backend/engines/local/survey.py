"""This module looks at the files that a submission names. It runs in a thread, as they may not answer."""

import os
import shutil
from collections.abc import Callable
from typing import NamedTuple

from batch_backend.engines.local.launch import volumes
from batch_backend.model.errors import BadInput
from batch_backend.model.settings import Settings
from batch_backend.model.slips import is_shell_line, notes_on_shell_syntax
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.text import clip, one_line

_MAX_PROGRAM_SHOWN = 200


class Survey(NamedTuple):
    """A `Survey` is a submission with its volumes and secrets resolved, and what its files show."""

    submission: Submission
    problems: list[str]
    notes: list[str]
    inputs_of: int | None = None
    """This is the job whose inputs it takes, if it is a copy."""


def survey(
    submission: Submission, settings: Settings, *, make_folders: bool, looking_at: Callable[[str], None]
) -> Survey:
    """Check the submission against the file system. `looking_at` is told what each step is about."""
    folder = submission.spec.folder
    looking_at(f"the folder {folder}")
    if not os.path.isdir(folder):
        raise BadInput(f"the folder {one_line(folder)} does not exist; create it, or submit from another")
    looking_at("the folder of a volume, or one on the PATH")
    spec, problems = volumes.resolve(submission, settings)
    if make_folders and not (problems or submission.problems):
        try:
            volumes.make_folders(spec)
        except OSError as error:
            raise BadInput(one_line(f"cannot make {error.filename} for a volume: {error.strerror}")) from None
    looking_at("the job's program, or a folder on the PATH")
    notes = notes_on_shell_syntax(spec)
    program = _missing_program(spec, submission.environment)
    if program and not is_shell_line(spec.runnables[0].command or []):  # that slip has a note of its own
        shown = clip(program, _MAX_PROGRAM_SHOWN)
        notes.append(
            f"{shown} is not there now; if it is still missing at the start, the task exits with 127."
        )
    return Survey(submission=submission.model_copy(update={"spec": spec}), problems=problems, notes=notes)


def _missing_program(spec: JobSpec, environment: dict[str, str]) -> str | None:
    """Return the program that the job starts with, if it cannot be found now."""
    first = spec.runnables[0]
    if not first.command or "{" in first.command[0] or spec.task_folder:
        return None
    program = first.command[0]
    if "/" in program:
        return None if os.path.exists(os.path.join(spec.folder, program)) else program
    search = (environment | spec.variables | first.variables).get("PATH", os.defpath)
    folders = [os.path.join(spec.folder, folder) for folder in search.split(":")]
    return None if shutil.which(program, path=":".join(folders)) else program
