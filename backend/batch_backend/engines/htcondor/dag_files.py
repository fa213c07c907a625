"""This module reads what a DAG's own files tell, and the queue does not.

dagman.out is never read, because its wording changes between releases.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor import rescue
from batch_backend.formats.htcondor.workflow import read_dag
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Node

_POST_EVENT = re.compile(
    rb"(?m)^016 \(0*(\d+)\.[^\n]*\n\s*\(\d\) \w+ termination \((return value|signal) (\d+)\)"
)


class RescueSummary(NamedTuple):
    """A `RescueSummary` has the nodes that a rescue file names as done and as failed."""

    done: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()
    exists: bool = False


def read_nodes(file: str, folder: str) -> list[Node]:
    """Return the nodes of the DAG, whatever its rescue files say. Raise `BadInput` if it is faulty."""
    return read_dag(read_file(Path(folder, file)), file, folder, {}, force=True, check=False).nodes or []


def last_rescue(path: str, since: float = 0, until: float = float("inf")) -> RescueSummary:
    """Return the DAG's newest rescue file that was written in that time."""
    with suppress(OSError, BadInput):
        for file in reversed(rescue.existing_paths(path)):
            if since <= os.path.getmtime(file) < until:
                listed = re.search(r"(?m)^#\s+(.*)<ENDLIST>", Path(file).read_text(errors="replace"))
                failed = listed[1].split(",") if listed else []
                return RescueSummary(frozenset(rescue.read_done(file)), frozenset(failed), exists=True)
    return RescueSummary()


def log_size(path: str) -> int:
    """Return the size of the event log of the DAG's nodes, or 0 if there is none."""
    with suppress(OSError):
        return os.path.getsize(f"{path}.nodes.log")
    return 0


def post_results(path: str, start: int) -> tuple[dict[str, int], int]:
    """Read the nodes' event log from `start`. Return how each POST script ended, and where to read on.

    The results are by the submit id of the try, and a signal is negative.
    """
    with suppress(OSError), open(f"{path}.nodes.log", "rb") as file:
        if start > log_size(path):  # the log was begun anew
            start = 0
        file.seek(start)
        events = file.read().rpartition(b"...\n")[0]
        results = {
            submit_id.decode(): -int(number) if kind == b"signal" else int(number)
            for submit_id, kind, number in _POST_EVENT.findall(events)
        }
        return results, start + len(events)
    return {}, start
