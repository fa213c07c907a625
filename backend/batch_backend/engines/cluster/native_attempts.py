"""This module works out the attempts of a native job's tasks, which have no journals."""

from batch_backend.engines.cluster.journal import ended, unrecorded
from batch_backend.engines.cluster.memos import TaskMemo, submit_id_of, task_memo
from batch_backend.engines.cluster.rows import OUTCOMES, Row
from batch_backend.engines.common.wording import to_datetime
from batch_backend.engines.remote.records import TaskRange, event
from batch_backend.model import views
from batch_backend.model.quotas import CPUS, MEMORY
from batch_backend.model.states import Outcome


def add_figures(attempt: views.AttemptRow, row: Row) -> None:
    """Give the attempt what the cluster says that it used, and that it was given."""
    attempt.cpu_seconds = row.cpu_seconds
    attempt.peak_memory_mib = row.peak_memory_mib
    attempt.granted_cpus = row.granted.get(CPUS)
    attempt.granted_memory_mib = row.granted.get(MEMORY)


def add_native_attempts(tasks: TaskRange, row: Row, old: TaskRange | None) -> None:
    """Complete the record of a task that has no journal.

    The queue tells of the last attempt alone, so earlier ones stay as we saw them.
    """
    seen = old.attempts if old else []
    earlier = len(seen)  # the attempts under earlier submit ids
    if old and submit_id_of(old) == row.submit_id:
        earlier = task_memo(old).get("base", 0)
        if old.counters and tasks.counters:
            # After a crash of the schedd, its own counts can fall.
            highest = {name: max(count, getattr(old.counters, name)) for name, count in tasks.counters}
            tasks.counters = views.Counters(**highest)
    count = max(earlier + row.runs, len(seen))
    began = seen[-1].start_time if seen else None
    if row.may_have_run_more and began and row.start and row.start > began.timestamp():
        count = max(count, len(seen) + 1)
    if not count:
        return
    tasks.attempts = [
        ended(attempt, Outcome.LOST, None) if attempt.outcome == Outcome.RUNNING else attempt
        for attempt in seen
    ]
    tasks.attempts += map(unrecorded, range(len(seen), count))
    tasks.events = old.events if old else []
    task_memo(tasks).update({"base": earlier, "logs": list(row.logs), "remote": row.remote_output})
    if old:
        _keep_log_paths(task_memo(tasks), old, has_new_attempt=count > len(seen))
    outcome = OUTCOMES.get(row.state)
    if not outcome or not row.runs:
        return
    last = views.AttemptRow(
        index=count - 1,
        outcome=Outcome.RUNNING,
        summary="running",
        signal=row.signal,
        start_time=to_datetime(row.start),
    )
    add_figures(last, row)
    if outcome != Outcome.RUNNING:
        last = ended(last, outcome, to_datetime(row.end), row.exit_code, row.cause)
    tasks.attempts[-1] = last
    if last.start_time and (not tasks.events or tasks.events[-1].time < last.start_time):
        where = f" on {row.host}" if row.host else ""
        tasks.events = [*tasks.events, event(last.start_time, f"Attempt {last.index} started{where}")]


def _keep_log_paths(memo: TaskMemo, old: TaskRange, *, has_new_attempt: bool) -> None:
    """Add to a native task's memo the files of its earlier attempts, where a later one has others."""
    before = task_memo(old)
    earlier = dict(before.get("earlier_logs", {}))
    paths = before.get("logs", [])
    if has_new_attempt and old.attempts and any(paths) and paths != memo["logs"]:
        earlier[str(len(old.attempts) - 1)] = paths
    elif not has_new_attempt and any(paths) and not any(memo["logs"]):
        memo["logs"] = paths
    if earlier:
        memo["earlier_logs"] = earlier
