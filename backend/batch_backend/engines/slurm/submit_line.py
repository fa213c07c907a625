"""This module recovers a job's options, script and arguments from the command that submitted it.

The accounts keep that command with its words joined by spaces, and with no quotes. It is never given to a
shell. Where a value had a space, no script is found where one should be, and so nothing is recovered.
"""

import os
from contextlib import suppress

from batch_backend.model.sbatch import SbatchCommand, directives, parse

_MAX_SCRIPT_BYTES = 2**20


def recover(submit_line: str, folder: str) -> SbatchCommand | None:
    """Return the command, with the path of its script made absolute. It is None if sbatch was not used.

    `rest` is empty if the job had no script, or if that is not found in `folder`.
    """
    program, *words = submit_line.split(" ")
    if os.path.basename(program) != "sbatch":
        return None
    command = parse(words)
    script = os.path.join(folder, command.rest[0]) if command.rest else ""
    return command._replace(rest=[script, *command.rest[1:]] if os.path.isfile(script) else [])


def with_directives(command: SbatchCommand) -> SbatchCommand:
    """Return the command with the options of its script, as that now is, before its own."""
    with suppress(OSError, IndexError), open(command.rest[0], errors="replace") as file:
        return command._replace(options=directives(file.read(_MAX_SCRIPT_BYTES)).options + command.options)
    return command
