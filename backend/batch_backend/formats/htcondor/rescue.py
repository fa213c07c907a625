"""This module reads and writes rescue files, which say which nodes of a DAG are done."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from batch_backend.formats.document import quoted, read_file
from batch_backend.formats.htcondor.source import SourceLine, as_text, lines_of, statements

_MAX_NUMBER = 100
"""DAGMan looks no further, and writes over the last."""


def existing_paths(dag_file: str) -> list[str]:
    """Return the paths of the DAG's rescue files, oldest first."""
    return sorted(glob.glob(f"{glob.escape(dag_file)}.rescue[0-9][0-9][0-9]"))


def next_path(dag_file: str) -> str:
    """Return the path at which to write the DAG's next rescue file."""
    last = max((int(path[-3:]) for path in existing_paths(dag_file)), default=0)
    return f"{dag_file}.rescue{max(last, min(last + 1, _MAX_NUMBER)):03}"


def retire(dag_file: str) -> None:
    """Rename the DAG's rescue files to `.old`, so that its next run starts over."""
    for path in existing_paths(dag_file):
        os.replace(path, f"{path}.old")


def read_done(path: str) -> dict[str, SourceLine]:
    """Return the line of each node that the file marks DONE.

    RETRY lines are ignored, as retries start afresh.
    """
    done = {}
    name = os.path.basename(path)
    for line in statements(lines_of(as_text(read_file(Path(path)), name), name)):
        keyword, *rest = line.text.split()
        if keyword.upper() == "DONE" and len(rest) == 1:
            done[rest[0]] = line
        elif keyword.upper() != "RETRY":
            raise line.refusal(
                f"{quoted(line.text)} is not `DONE NODE`; correct it, or start over with --force"
            )
    return done


def text(total: int, done: Sequence[str], failed: Iterable[str], when: str) -> str:
    """Return the text of a rescue file, for a DAG of `total` nodes."""
    failures = list(failed)
    remarks = [
        f"Rescue DAG file, written by batch-tui at {when}",
        "Rescue DAG version: 2.0.1 (partial)",
        "",
        f"Total number of Nodes: {total}",
        f"Nodes premarked DONE: {len(done)}",
        f"Nodes that failed: {len(failures)}",
        f"  {''.join(f'{name},' for name in failures)}<ENDLIST>",
    ]
    comment = "".join(f"# {remark}".rstrip() + "\n" for remark in remarks)
    return comment + "\n" + "".join(f"DONE {name}\n" for name in done)
