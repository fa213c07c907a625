"""Hold reasons, removals and match analysis, in plain words."""

import os
import re
from contextlib import suppress

from batch_backend.engines.cluster.rows import make_why
from batch_backend.engines.cluster.tasks import BY_HAND
from batch_backend.model import views
from batch_backend.model.states import Reason, State
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import MIB, format_size

SKIP_MARK = "batch-tui skips it: "
UNMATCHED = make_why(Reason.QUOTA, "Waits for HTCondor to match it with a slot.", "no slot yet")
THROTTLED = make_why(Reason.PARALLELISM, "The job has as many tasks in the queue as it may.", "parallelism")
BEHIND_HELD = make_why(
    Reason.HELD, "The held tasks take up all the job's places in the queue.", "behind held tasks"
)
GATED = make_why(
    Reason.DEPENDENCY,
    "What it comes after has ended, and its gate, a small job in the queue, is about to act on that. "
    "If the gate was removed, cancel this job and retry it.",
    "dependency",
)
_HOLDS = {
    3: ("the job's own policy says so", "own policy", "Release it if it is safe to run again"),
    6: (
        "its program cannot be executed",
        "cannot execute",
        "Check the path, the execute bit and the #! line",
    ),
    7: ("its output file cannot be opened", "cannot open output", "Make the folder"),
    8: ("its input file cannot be opened", "cannot open input", "Put the file in place"),
    12: (
        "its output could not be brought back",
        "output missing",
        "If it failed before writing that, fix the cause",
    ),
    13: ("its input could not be sent", "input missing", "Put the files in place"),
    14: ("its folder cannot be entered", "no folder", "Check initialdir"),
    26: ("the site's policy says so", "site policy", "Change what the reason names"),
    34: ("it used more memory than it asked for", "out of memory", "Raise RequestMemory with condor_qedit"),
    46: ("it ran over its time limit", "time limit", "Raise AllowedJobDuration with condor_qedit"),
    47: ("it ran over its time limit", "time limit", "Raise AllowedExecuteDuration with condor_qedit"),
}


def _last_line(path: str) -> str:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 1000))
        return one_line(clip(file.read(1000).decode(errors="replace").strip().rpartition("\n")[2], 200))
    return ""


def held(code: int, said: str, exit_code: int | None, stderr: str, peak_mib: float) -> views.Why:
    if code in (1, 15):
        return BY_HAND
    if code == 16:
        return make_why(Reason.HELD, "Held while its input is spooled; that ends by itself.", "spooling")
    cause, note, fix = _HOLDS.get(code, (f"code {code}", f"code {code}", "Fix that"))
    text = f"Held: {cause} ({clip(said, 400).rstrip('.')})."
    if code == 12 and exit_code is not None:
        text += f" It exited with {exit_code}."
    if code == 12 and (line := _last_line(stderr)):
        text += f" Its stderr ends: {line.rstrip('.')}."
    if code == 34 and peak_mib:
        text += f" Its peak was {format_size(peak_mib * MIB)}."
    return make_why(Reason.HELD, f"{text} {fix}{'' if code == 3 else ', then `batch-tui release` it'}.", note)


def removed(said: str) -> tuple[State, views.Why]:
    if found := re.search(rf"{SKIP_MARK}(.*?)( \(by user .*)?$", said):
        return State.SKIPPED, make_why(Reason.SKIPPED, f"Never run, as {found[1]}.", "dependency")
    return State.CANCELLED, make_why(
        Reason.CANCELLED, f"Removed: {clip(said, 400).rstrip('.') or 'no reason given'}.", ""
    )


def analyses(output: str) -> dict[str, views.Why]:
    """By cluster, from `condor_q -better-analyze`. The layout differs by version, so little is assumed."""
    found = {}
    parts = re.split(r"The Requirements expression for job 0*(\d+)\.\d+ is", output)
    for cluster, report in zip(parts[1::2], parts[2::2], strict=True):
        unmet = re.findall(r"(?m)^\[\d+\]\s+0\s+(?!\[\d+\])(\S.*)$", report)
        counts = {words: int(count) for count, words in re.findall(r"(?m)^\s*(\d+) ([a-z].*)$", report)}

        def count(pattern: str, counts: dict[str, int] = counts) -> int:
            return sum(it for words, it in counts.items() if re.search(pattern, words))

        if unmet:
            clause = one_line(clip(" ".join(unmet[0].split()), 200))
            shared = " That is, none shares your file system." if "FileSystemDomain" in clause else ""
            text = f"No slot meets its requirement {clause}, so it waits until one appears.{shared}"
            found[cluster] = make_why(Reason.NEVER_FITS, text, "no slot matches")
        elif willing := count("able to run|would match|serving other|already running"):
            text = f"{willing:,} of the pool's slots could run it; it waits its turn for one."
            found[cluster] = make_why(Reason.QUOTA, text, "its turn")
        elif refusing := count("their own requirements"):
            text = f"The slots that suit it ({refusing:,}) will not take it, by their own policy."
            found[cluster] = make_why(Reason.STOCKOUT, text, "slots refuse it")
        elif count("rejected by your job"):
            text = "Each of its requirements is met by some slot, but no slot meets them all."
            found[cluster] = make_why(Reason.NEVER_FITS, text, "no slot matches")
    return found
