"""This module relates the tasks of a packed job to the allocations that the cluster knows.

Allocation K has the tasks from K times `pack` on, whichever submission it is of, and pack.sh runs those that
the submission wants. So the queue tells only of allocations, and the journals tell the rest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.journal import TaskJournal
from batch_backend.engines.cluster.rows import Row, make_why
from batch_backend.engines.common.task_table import overlap
from batch_backend.model.spec import JobSpec
from batch_backend.model.states import Reason, State
from batch_backend.model.targets import merged

_ITS_TURN = make_why(
    Reason.PARALLELISM, "Its allocation is running, and runs its tasks one after another.", "packed"
)
NOT_REACHED = "the end of its allocation before its turn"
RETRY_ADVICE = " A retry runs it."


def allocations(spec: JobSpec, tasks: Iterable[range]) -> list[range]:
    """Return the indexes by which the cluster knows these tasks: their own, unless the job is packed."""
    size = spec.pack or 1
    return merged(range(span.start // size, span[-1] // size + 1) for span in tasks)


def in_other_allocations(spec: JobSpec, tasks: Iterable[range]) -> list[range]:
    """Return the job's tasks that share an allocation with none of these."""
    size = spec.pack or 1
    taken = allocations(spec, tasks)
    starts = [0, *(span.stop * size for span in taken)]
    stops = [*(span.start * size for span in taken), spec.task_count]
    return [span for span in map(range, starts, stops) if span]


def submission_files(number: int, tasks: Sequence[range], continues: Sequence[str]) -> dict[str, str]:
    """Return, by name, the files that tell pack.sh the tasks of the submission with this number."""
    return {
        f"wanted-{number}": "".join(f"{span.start} {span[-1]}\n" for span in tasks),
        f"continues-{number}": " ".join(continues) + "\n",
    }


def _wanted(folder: JobFolder) -> Mapping[str, list[range]]:
    """Return the tasks of each submission, by its submit id, with which both clusters' receipts begin."""
    wanted = {}
    for number in range(folder.count_receipts()):
        submit_id = folder.read(f"receipt-{number}").replace(".", " ").replace(";", " ").split()[:1]
        lines = map(str.split, folder.read(f"wanted-{number}").splitlines())
        wanted["".join(submit_id)] = [range(int(first), int(last) + 1) for first, last in lines]
    return wanted


def unpacked(rows: Sequence[Row], pack: int, folder: JobFolder) -> Iterator[Row]:
    """Yield the rows of allocations as rows of their tasks, less what is true only of a whole allocation."""
    wanted = _wanted(folder)
    for row in rows:
        covered = range(row.tasks.start * pack, row.tasks.stop * pack)
        for span in overlap([covered], wanted.get(row.submit_id, [])):
            yield row._replace(
                tasks=span, counters=None, cpu_seconds=None, peak_memory_mib=None, paused_seconds=0, steps=()
            )


def task_row(row: Row, journal: TaskJournal | None, *, is_cancelled: bool) -> Row:
    """Return what an allocation's row comes to for one of its tasks, or for several that have no journal."""
    if journal and journal.verdict:
        end = journal.events[-1].time.timestamp() if journal.events else None
        return Row(row.submit_id, row.tasks, journal.verdict, runs=1, end=end, host=row.host)
    was_reached = journal and journal.submit_id == row.submit_id
    if was_reached and not is_cancelled:
        return row
    if was_reached and row.state in (State.RUNNING, State.CANCELLING):
        return row._replace(state=State.CANCELLING)
    unreached = Row(row.submit_id, row.tasks, row.state, why=row.why, end=row.end)
    if is_cancelled:
        return unreached._replace(state=State.CANCELLED)
    if row.state in (State.RUNNING, State.ASSIGNED):
        is_paused = row.why and row.why.reason == Reason.PAUSED
        return unreached._replace(state=State.PENDING, why=row.why if is_paused else _ITS_TURN)
    if row.state == State.FAILED:
        unreached = unreached._replace(cause=NOT_REACHED, advice=RETRY_ADVICE)
    # A shared file system may be slow to show its journal, which is looked for if it may have run.
    return unreached._replace(runs=int(row.state in (State.SUCCEEDED, State.FAILED)))
