"""This module runs the command that tells of a job's end: its `notify`, or the setting `on_finish`."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from batch_backend.home import Home
from batch_backend.model.states import State
from batch_backend.model.views import JobRow

TIME_LIMIT = 60.0
_ENTER_FOLDER = ["/bin/sh", "-c", 'cd "$1" 2>/dev/null; shift; exec "$@"', "sh"]
"""A shell enters the job's folder, if it is still there, as the daemon would hang with one that hangs."""


async def run_finish_command(
    command: str | list[str],
    row: JobRow,
    *,
    uid: str,
    environment: Mapping[str, str],
    umask: int,
    folder: str,
    home: Home,
) -> str | None:
    """Run a shell line or an argument list. Return any fault, in words that follow "the command"."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    seconds = (row.end_time - row.start_time).total_seconds() if row.end_time and row.start_time else 0
    variables = {
        "BATCH_JOB_ID": row.name,
        "BATCH_JOB_NUMBER": row.id,
        "BATCH_JOB_UID": uid,
        "BATCH_JOB_STATE": row.state,
        "BATCH_JOB_WHY": row.why or "",
        "BATCH_JOB_SECONDS": f"{seconds:.0f}",
        "BATCH_TASK_COUNT": str(row.task_count),
        "BATCH_TASKS_SUCCEEDED": str(row.counts.get(State.SUCCEEDED, 0)),
        "BATCH_TASKS_FAILED": str(row.counts.get(State.FAILED, 0)),
    }
    try:
        process = await asyncio.create_subprocess_exec(
            *_ENTER_FOLDER,
            folder,
            *argv,
            env={**environment, **variables},
            cwd=home.path,
            umask=umask,
            start_new_session=True,
        )
    except OSError as error:
        return f"could not be started: {error}"
    try:
        code = await asyncio.wait_for(process.wait(), TIME_LIMIT)
    except TimeoutError:
        return f"was killed after {TIME_LIMIT:.0f}s"
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"exited with {code}; its output is in {home.diagnostics}" if code else None
