"""Rescue files: which nodes of a DAG are done."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from batch_backend.formats.document import quoted, read_file
from batch_backend.formats.htcondor.source import SourceLine, as_text, lines_of, statements

_HIGHEST = 100
"""DAGMan looks no further, and writes over the last."""


def existing(dag_file: str) -> list[str]:
    """Oldest first."""
    return sorted(glob.glob(f"{glob.escape(dag_file)}.rescue[0-9][0-9][0-9]"))


def next_path(dag_file: str) -> str:
    last = max((int(path[-3:]) for path in existing(dag_file)), default=0)
    return f"{dag_file}.rescue{max(last, min(last + 1, _HIGHEST)):03}"


def retire(dag_file: str) -> None:
    for path in existing(dag_file):
        os.replace(path, f"{path}.old")


def read_done(path: str) -> dict[str, SourceLine]:
    """RETRY lines are passed over, as retries start afresh."""
    done, name = {}, os.path.basename(path)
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
    return "".join([*(f"# {it}".rstrip() + "\n" for it in remarks), "\n", *(f"DONE {it}\n" for it in done)])
