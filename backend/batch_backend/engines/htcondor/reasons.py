"""This module puts HTCondor's hold reasons, removals and match analysis into plain words."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.cluster.tasks import HELD_BY_REQUEST
from batch_backend.engines.remote.records import TARGET
from batch_backend.model import views
from batch_backend.model.states import Reason
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import MIB, format_size

SKIP_MARK = "batch-tui skips it: "
"""The reason for a removal begins with this if a gate removed the job."""
UNMATCHED = make_why(Reason.QUOTA, "Waits for HTCondor to match it with a slot.", "no slot yet")
THROTTLED = make_why(Reason.PARALLELISM, "The job has as many tasks in the queue as it may.", "parallelism")
PAUSED = make_why(Reason.PAUSED, f"Paused. `batch-tui resume {TARGET}` lets it go on.", "paused")
"""HTCondor does not say whether a user or a worker's own policy has suspended a task, so both get this."""
BEHIND_HELD = make_why(
    Reason.HELD, "The held tasks take up all the job's places in the queue.", "behind held tasks"
)
GATED = make_why(
    Reason.DEPENDENCY,
    "What it comes after has ended, and its gate, a small job in the queue, is about to act on that. "
    "If the gate was removed, cancel this job and retry it.",
    "dependency",
)

# Values of HoldReasonCode
_BY_USER = 1
_OWN_POLICY = 3
_OUTPUT_MISSING = 12
_SUBMITTED_HELD = 15
_SPOOLING = 16
_OUT_OF_MEMORY = 34
_DISK_SUBCODE = 104
"""From HTCondor 24, this HoldReasonSubCode means that code 34 is about disk."""


class _HoldWords(NamedTuple):
    """`_HoldWords` explain one HoldReasonCode."""

    cause: str
    note: str
    fix: str


_HOLDS = {
    _OWN_POLICY: _HoldWords(
        "the job's own policy says so", "own policy", "Release it if it is safe to run again"
    ),
    6: _HoldWords(
        "its program cannot be executed", "cannot execute", "Check the path, the execute bit and the #! line"
    ),
    7: _HoldWords("its output file cannot be opened", "cannot open output", "Make the folder"),
    8: _HoldWords("its input file cannot be opened", "cannot open input", "Put the file in place"),
    _OUTPUT_MISSING: _HoldWords(
        "its output could not be brought back",
        "output missing",
        "If it failed before writing that, fix the cause",
    ),
    13: _HoldWords("its input could not be sent", "input missing", "Put the files in place"),
    14: _HoldWords("its folder cannot be entered", "no folder", "Check initialdir"),
    26: _HoldWords("the site's policy says so", "site policy", "Change what the reason names"),
    _OUT_OF_MEMORY: _HoldWords(
        "it used more memory than it asked for",
        "out of memory",
        "Edit it to have more --memory",
    ),
    46: _HoldWords("it ran over its time limit", "time limit", "Raise AllowedJobDuration with condor_qedit"),
    47: _HoldWords(
        "it ran over its time limit", "time limit", "Raise AllowedExecuteDuration with condor_qedit"
    ),
}


def _last_line(path: str) -> str:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 1000))
        tail = file.read(1000).decode(errors="replace").strip()
        return one_line(clip(tail.rpartition("\n")[2], 200))
    return ""


def why_held(
    code: int, reason: str, *, subcode: int, exit_code: int | None, stderr: str, peak_mib: float
) -> views.Why:
    """Return why a job with this HoldReasonCode and HoldReason is held. `stderr` is the path of that file."""
    if code in (_BY_USER, _SUBMITTED_HELD):
        return HELD_BY_REQUEST
    if code == _SPOOLING:
        return make_why(Reason.HELD, "Held while its input is spooled; that ends by itself.", "spooling")
    words = _HOLDS.get(code) or _HoldWords(f"code {code}", f"code {code}", "Fix that")
    if code == _OUT_OF_MEMORY and subcode == _DISK_SUBCODE:
        words = _HoldWords(
            "it used more disk than it asked for", "out of disk", "Raise RequestDisk with condor_qedit"
        )
    text = f"Held: {words.cause} ({clip(reason, 400).rstrip('.')})."
    if code == _OUTPUT_MISSING:
        if exit_code is not None:
            text += f" It exited with {exit_code}."
        if line := _last_line(stderr):
            text += f" Its stderr ends: {line.rstrip('.')}."
    elif code == _OUT_OF_MEMORY and subcode != _DISK_SUBCODE and peak_mib:
        text += f" Its peak was {format_size(peak_mib * MIB)}."
    fix = words.fix if code == _OWN_POLICY else f"{words.fix}, then `batch-tui release {TARGET}`"
    return make_why(Reason.HELD, f"{text} {fix}.", words.note)


def why_removed(reason: str) -> views.Why:
    """Return why a job with this RemoveReason was removed: it was skipped by its gate, or cancelled."""
    if found := re.search(rf"{SKIP_MARK}(.*?)( \(by user .*)?$", reason):
        return make_why(Reason.SKIPPED, f"Never run, as {found[1]}.", "dependency")
    return make_why(Reason.CANCELLED, f"Removed: {clip(reason, 400).rstrip('.') or 'no reason given'}.", "")


def analyses(output: str) -> dict[str, views.Why]:
    """Return why each job waits, by its ClusterId, from the output of `condor_q -better-analyze`."""
    parts = re.split(r"The Requirements expression for job 0*(\d+)\.\d+ is", output)
    reports = zip(parts[1::2], parts[2::2], strict=True)
    return {cluster: why for cluster, report in reports if (why := _analysis(report))}


def _analysis(report: str) -> views.Why | None:
    """Return what the report on one job comes to. Its layout differs by version, so little is assumed."""
    slots = {words: int(count) for count, words in re.findall(r"(?m)^\s*(\d+) ([a-z].*)$", report)}

    def slots_that(pattern: str) -> int:
        return sum(count for words, count in slots.items() if re.search(pattern, words))

    if unmet := re.search(r"(?m)^\[\d+\]\s+0\s+(?!\[\d+\])(\S.*)$", report):
        clause = one_line(clip(" ".join(unmet[1].split()), 200))
        text = f"No slot meets its requirement {clause}, so it waits until one appears."
        if "FileSystemDomain" in clause:
            text += " That is, none shares your file system."
        return make_why(Reason.NEVER_FITS, text, "no slot matches")
    if willing := slots_that("able to run|willing to run|would match|serving other|already running"):
        text = f"{willing:,} of the pool's slots could run it; it waits its turn for one."
        return make_why(Reason.QUOTA, text, "its turn")
    if refusing := slots_that("their own requirements"):
        text = f"The slots that suit it ({refusing:,}) will not take it, by their own policy."
        return make_why(Reason.STOCKOUT, text, "slots refuse it")
    if 0 < slots_that("rejected by your job") == sum(slots.values()):
        text = "Each of its requirements is met by some slot, but no slot meets them all."
        return make_why(Reason.NEVER_FITS, text, "no slot matches")
    return None
