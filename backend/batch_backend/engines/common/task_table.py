"""This module filters, sorts, folds and pages the table of a job's tasks, alike for every engine.

An engine gives its tasks through a `TaskSource`, as spans of neighbours in one state. So a table of a
million tasks costs only as much as their states are mixed.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple, Protocol

from batch_backend.engines.common.wording import with_error_line
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import PROBLEMS, TASKS_BY_URGENCY, TIME_LIMIT_EXIT, Reason, State
from batch_backend.model.targets import merged, parse_ranges, ranges_of, select
from batch_backend.model.units import format_duration, plural
from batch_backend.model.views import Page, TaskRow

_FOLD_ABOVE = 12
"""A job with no more tasks than this is shown in full."""
_NEVER_FOLDED = {State.ASSIGNED, State.RUNNING, State.CANCELLING, State.FAILED}
_MAX_FAILURE_ROWS = 20
_PLAIN_EXIT_CODES = (1, 126, 127, TIME_LIMIT_EXIT)
"""These add nothing to an error line, so a table cell leaves them out."""
_URGENCY = {state: rank for rank, state in enumerate(TASKS_BY_URGENCY)}

EVERY_TASK = range(2**62)


class TaskSpan(NamedTuple):
    """A `TaskSpan` is neighbouring tasks in one state."""

    indexes: range
    state: State
    backing_off: bool = False
    """Each waits to be retried at a time of its own, so they never share a row."""


class FailureGroup(NamedTuple):
    """A `FailureGroup` sums up the tasks that failed alike, without listing them."""

    id: int
    first_task: int
    size: int
    exit_code: int | None
    cause: str
    line: str | None


class TaskSource(Protocol):
    """A `TaskSource` is what an engine knows of the tasks of one job."""

    task_count: int
    failed_count: int

    def spans(self, states: set[State], among: list[range]) -> Iterable[TaskSpan]:
        """Return the tasks in these states and within these sorted ranges, by rising index."""

    def failure_groups(self, limit: int | None = None) -> list[FailureGroup]:
        """Return the groups, the largest first."""

    def failed_tasks(self, group: int) -> list[int]:
        """Return the indexes of the tasks in a failure group."""

    def durations(self) -> Mapping[int, float]:
        """Return the seconds of each task's last attempt, by index. The quickest may be left out."""


def slow_note(seconds: float, successes: int, mean_seconds: float | None) -> str | None:
    """Return a note if a task has run far longer than the mean of several siblings that succeeded."""
    mean_seconds = mean_seconds or 0
    if successes >= 3 and seconds > 3 * mean_seconds + 10:
        return f"slow: others took {format_duration(mean_seconds)}"
    return None


def failure_rows(source: TaskSource, query: TaskQuery) -> list[TaskRow]:
    """Return the rows that go above the tasks of a folded table: one for each failure group."""
    if not query.fold or query.text or query.failure is not None or source.failed_count < 2:
        return []
    return [_failure_row(group) for group in source.failure_groups(_MAX_FAILURE_ROWS)]


def _failure_row(group: FailureGroup) -> TaskRow:
    how = with_error_line(group.cause, group.line)
    return TaskRow(
        index=group.first_task,
        state=State.FAILED,
        reason=Reason.FAILED,
        exit_code=group.exit_code,
        why=f"{plural(group.size, 'task')} failed with {how}.",
        note=group.line if group.line and group.exit_code in _PLAIN_EXIT_CODES else how,
        count=group.size,
        failure=group.id,
    )


def _filtered(source: TaskSource, query: TaskQuery) -> list[TaskSpan]:
    states = {state.for_task for state in query.states or State}
    if query.problems:
        states &= PROBLEMS
    among = [EVERY_TASK]
    if text := query.text.strip().lower():
        if ranges := parse_ranges(text):
            among = merged(ranges)
        elif named := {state for state in states if state.lower().startswith(text)}:
            states = named
        else:
            among = ranges_of(
                index
                for group in source.failure_groups()
                if text in f"{group.cause} {group.line or ''}".lower()
                for index in source.failed_tasks(group.id)
            )
    if query.failure is not None:
        among = ranges_of(select(source.failed_tasks(query.failure), among))
    return list(source.spans(states, among))


def _slowest_first(source: TaskSource, query: TaskQuery) -> list[int]:
    seconds = source.durations()
    timed = select(seconds, [span.indexes for span in _filtered(source, query)])
    return sorted(timed, key=lambda index: -seconds[index])


class TaskTable:
    """A `TaskTable` knows which tasks go on which row, for one query. The engine fills in the rows.

    It is made of blocks of neighbouring tasks. A folded block has one row, and any other a row for each task.
    """

    def __init__(self, source: TaskSource, query: TaskQuery) -> None:
        self._by_index = query.order == "index"
        self._blocks: list[range] = []
        self._folded: list[bool] = []
        if query.order == "slowest":
            self._blocks = [range(index, index + 1) for index in _slowest_first(source, query)]
            self._folded = [False] * len(self._blocks)
        else:
            spans = _filtered(source, query)
            if query.order == "state":
                spans.sort(key=lambda span: (_URGENCY[span.state], not span.backing_off))
            self._add_blocks(spans, fold=query.fold and source.task_count > _FOLD_ABOVE)
        sizes = (
            1 if folded else len(block) for block, folded in zip(self._blocks, self._folded, strict=True)
        )
        self._first_rows = [0, *accumulate(sizes)]
        """This has the first row of each block, and then the number of rows."""

    def _add_blocks(self, spans: list[TaskSpan], *, fold: bool) -> None:
        last_folded_state = None
        for indexes, state, backing_off in spans:
            folded = fold and state not in _NEVER_FOLDED and not backing_off
            if folded and state == last_folded_state and self._blocks[-1].stop == indexes.start:
                self._blocks[-1] = range(self._blocks[-1].start, indexes.stop)
            else:
                self._blocks.append(indexes)
                self._folded.append(folded)
            last_folded_state = state if folded else None

    def _row_of(self, index: int) -> int | None:
        """Return the row that has the task or, in index order, the row before where it would be."""
        if self._by_index:
            number = bisect_right(self._blocks, index, key=lambda block: block.start) - 1
        else:
            number = next((number for number, block in enumerate(self._blocks) if index in block), -1)
        if number < 0:
            return None
        block, first_row = self._blocks[number], self._first_rows[number]
        return first_row if self._folded[number] else first_row + min(index, block[-1]) - block.start

    def page(
        self, query: TaskQuery, groups: list[TaskRow], make_rows: Callable[[range, bool], Iterable[TaskRow]]
    ) -> Page[TaskRow]:
        """Return a page of the table, with the `failure_rows` in `groups` at the table's top.

        `make_rows` is given neighbouring tasks, and whether they are folded into one row.
        """
        anchor = next((number for number, row in enumerate(groups) if row.key == query.anchor), None)
        if query.anchor and query.anchor.isascii() and query.anchor.isdigit() and len(query.anchor) < 18:
            found = self._row_of(int(query.anchor))
            anchor = None if found is None else len(groups) + found
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        rows = groups[offset : offset + query.limit]
        start = max(0, offset - len(groups))
        stop = start + query.limit - len(rows)
        for number in range(bisect_right(self._first_rows, start) - 1, len(self._blocks)):
            block, first_row = self._blocks[number], self._first_rows[number]
            if max(first_row, start) >= stop:
                break
            if self._folded[number]:
                rows += make_rows(block, True)
            else:
                rows += make_rows(block[max(0, start - first_row) : stop - first_row], False)
        return Page[TaskRow](
            rows=rows, offset=offset, total=len(groups) + self._first_rows[-1], anchor=anchor
        )
