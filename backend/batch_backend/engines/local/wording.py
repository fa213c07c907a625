"""Facts about attempts, holds and shortages, in words."""

from batch_backend.engines.common.wording import exit_words, with_line
from batch_backend.model.states import Outcome
from batch_backend.model.units import MIB, format_duration, format_number, format_size, plural
from batch_backend.scheduler.entities import AttemptResult, Hold, Job, Shortage, Task
from batch_backend.scheduler.messages import QuotaShortfall
from batch_backend.scheduler.outcomes import MAX_LOST_IN_A_ROW


def attempt_summary(result: AttemptResult) -> str:
    words = exit_words(result.outcome, result.exit_code, result.signal)
    if result.seconds is not None and result.outcome != Outcome.HELD:
        words += f" after {format_duration(result.seconds)}"
    return with_line(words, result.detail)


def hold_words(job: Job, task: Task, hold: Hold, ref: str) -> tuple[str, str]:
    """The sentence and the note."""
    release = f"`batch-tui release {ref}`"
    if hold.kind == "cannot-start":
        return f"{hold.detail}. Fix that, then {release}", "cannot start"
    if hold.kind == "no-output":
        return f"{hold.detail}. {release} runs it again", "output missing"
    if hold.kind == "lost-too-often":
        died = f"its runner died in {MAX_LOST_IN_A_ROW} attempts in a row (see daemon.log in the home)"
        return f"{died}. {release} runs it again", "keeps being lost"
    lost = ", and the last run was lost with its runner" if task.lost_in_a_row else ""
    launched = f"it was launched {plural(task.launches, 'time')}, its launch limit is {job.spec.max_launches}"
    return f"{launched}{lost}. If it is safe to run once more, {release}", "launch limit"


def shortage_words(shortage: Shortage) -> tuple[str, str]:
    """The sentence and the note."""
    resource, wanted, available = shortage
    if resource == "memory":
        sizes = format_size(wanted * MIB), format_size(max(0, available) * MIB)
        return "wants {} of memory and {} is available".format(*sizes), "out of memory"
    if resource == "disk":
        return f"wants {wanted:g} GB of disk and {available:.0f} GB is free", "out of disk"
    if resource == "gpu":
        return f"wants {format_number(wanted)} GPU and {format_number(available)} is free", "no gpu"
    room = f"the limit on open files (ulimit -Hn) leaves room for {available:g}"
    return f"wants to start {plural(int(wanted), 'task')} and {room}", "too many open files"


def refusal_words(shortfall: QuotaShortfall) -> str:
    name, wanted = shortfall.quota, format_number(shortfall.wanted)
    return (
        f"wants {wanted} {name} at once, but the limit is {format_number(shortfall.limit)}. "
        f"Raise it with `batch-tui quota set {name} {wanted}`, or shrink the job with --fit"
    )
