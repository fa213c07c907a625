"""This module runs a program of the system, such as systemctl, only to learn whether that works."""

import shutil
import subprocess

from batch_backend.model.text import clip, one_line

_MAX_COMPLAINT = 200


def failure_of(*command: str, timeout: float = 20) -> str | None:
    """Run a command. Return None if it succeeds, and otherwise a line on why it did not."""
    if not shutil.which(command[0]):
        return f"there is no {command[0]} here"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {timeout:g}s"
    except OSError as error:
        return one_line(str(error))
    if not done.returncode:
        return None
    complaint = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
    return one_line(clip(complaint, _MAX_COMPLAINT)) or f"exit {done.returncode}"
