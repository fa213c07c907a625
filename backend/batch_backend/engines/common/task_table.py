"""This module filters, sorts, folds and pages the table of a job's tasks, alike for every engine.

An engine gives its tasks through a `TaskSource`, as spans of neighbours in one state. So a table of a
million tasks costs only as much as their states are mixed.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from batch_backend.engines.common.distinction import GroupInputs
from batch_backend.engines.common.inputs import conditions_containing, meeting_both, read_filter
from batch_backend.engines.common.wording import with_error_line
from batch_backend.model.params import Matches, TaskParams
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import PROBLEMS, TASKS_BY_URGENCY, TIME_LIMIT_EXIT, Reason, State
from batch_backend.model.targets import merged, parse_ranges, ranges_of, select
from batch_backend.model.units import format_duration, plural
from batch_backend.model.views import Failure, Page, TaskRow

_FOLD_ABOVE = 12
"""A job with no more tasks than this is shown in full."""
_FOLD_PARAMS_ABOVE = 200
"""This is the same for a job with parameters, which a folded row would hide."""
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
    params: TaskParams

    def spans(self, states: set[State], among: list[range]) -> Iterable[TaskSpan]:
        """Return the tasks in these states and within these sorted ranges, by rising index."""

    def failure_groups(self, limit: int | None = None) -> list[FailureGroup]:
        """Return the groups, the largest first."""

    def failed_tasks(self, group: int) -> list[int]:
        """Return the indexes of the tasks in a failure group."""

    def inputs_of_group(self, group: int) -> GroupInputs:
        """Return what the parameters say about a failure group."""

    def durations(self) -> Mapping[int, float]:
        """Return the seconds of each task's last attempt, by index. The quickest may be left out."""


def slow_note(seconds: float, successes: int, mean_seconds: float | None) -> str | None:
    """Return a note if a task has run far longer than the mean of several siblings that succeeded."""
    mean_seconds = mean_seconds or 0
    if successes >= 3 and seconds > 3 * mean_seconds + 10:
        return f"slow: others took {format_duration(mean_seconds)}"
    return None


def describe_failure(source: TaskSource, group: FailureGroup) -> Failure:
    """Return a failure group in full, as `describe` shows it."""
    inputs = source.inputs_of_group(group.id)
    return Failure(
        id=group.id,
        exit_code=group.exit_code,
        cause=group.cause,
        line=group.line,
        count=group.size,
        tasks=source.failed_tasks(group.id),
        common=inputs.common,
        distinction=inputs.distinction,
        examples=inputs.examples,
    )


def failure_rows(source: TaskSource, query: TaskQuery) -> list[TaskRow]:
    """Return the rows that go above the tasks of a folded table: one for each failure group."""
    if not query.fold or query.text or query.where or query.failure is not None or source.failed_count < 2:
        return []
    return [
        _failure_row(group, source.inputs_of_group(group.id))
        for group in source.failure_groups(_MAX_FAILURE_ROWS)
    ]


def _failure_row(group: FailureGroup, inputs: GroupInputs) -> TaskRow:
    how = with_error_line(group.cause, group.line)
    return TaskRow(
        index=group.first_task,
        state=State.FAILED,
        reason=Reason.FAILED,
        exit_code=group.exit_code,
        why=f"{plural(group.size, 'task')} failed with {how}.{inputs.sentence}",
        note=group.line if group.line and group.exit_code in _PLAIN_EXIT_CODES else how,
        count=group.size,
        failure=group.id,
        params=inputs.common,
    )


class Selection(NamedTuple):
    """A `Selection` is the tasks that a query picks: those of the spans that are also among the matches.

    The matches of a grid may be scattered one by one, so they are never listed. They are numbered instead,
    and each span holds a range of those numbers, which are called *places*. Without matches, a task's place
    is its index.
    """

    spans: list[TaskSpan]
    matches: Matches | None

    def places(self, tasks: range) -> range:
        """Return the places of the matches among these tasks."""
        if self.matches is None:
            return tasks
        return range(self.matches.count_below(tasks.start), self.matches.count_below(tasks.stop))

    def tasks_at(self, places: range) -> Iterable[int]:
        return places if self.matches is None else map(self.matches.nth, places)

    def tasks(self) -> Iterator[int]:
        for span in self.spans:
            yield from self.tasks_at(self.places(span.indexes))

    def keep(self, tasks: Iterable[int]) -> list[int]:
        """Return those of the tasks that are selected."""
        within = select(tasks, merged(span.indexes for span in self.spans))
        return within if self.matches is None else [task for task in within if task in self.matches]


def select_tasks(
    source: TaskSource, query: TaskQuery, within: list[range] | None = None, flagged: Sequence[int] = ()
) -> Selection:
    """Return the tasks that the query's filters pick, of those `within` some sorted ranges or of all.

    `flagged` has the running tasks that count as problems, in order.
    """
    states = {state.for_task for state in query.states or State}
    if query.problems:
        states &= PROBLEMS | {State.RUNNING} if flagged else PROBLEMS
    among = [EVERY_TASK]
    typed, text = read_filter(source.params, query.text)
    if text := text.strip().lower():
        if ranges := parse_ranges(text):
            among = merged(ranges)
        elif named := {state for state in states if state.lower().startswith(text)}:
            states = named
        else:
            among = _with_text(source, text)
    if query.failure is not None:
        among = ranges_of(select(source.failed_tasks(query.failure), among))
    if within is not None:
        among = overlap(among, within)
    if query.problems and State.RUNNING in states:
        running = source.spans({State.RUNNING}, overlap(ranges_of(flagged), among))
        spans = [*source.spans(states - {State.RUNNING}, among), *running]
        spans.sort(key=lambda span: span.indexes.start)
    else:
        spans = list(source.spans(states, among))
    return Selection(spans, meeting_both(source.params, query.where, typed))


def _with_text(source: TaskSource, text: str) -> list[range]:
    """Return the tasks that have the text in the words of their failure, or in the value of a parameter."""
    found = ranges_of(
        index
        for group in source.failure_groups()
        if text in f"{group.cause} {group.line or ''}".lower()
        for index in source.failed_tasks(group.id)
    )
    for name in source.params.names:
        if conditions := conditions_containing(source.params, name, text):
            found += source.params.select(conditions).ranges()
    return merged(found)


def overlap(first: Iterable[range], second: list[range]) -> list[range]:
    """Return the indexes that are in both. The ranges of each are sorted and apart."""
    shared = []
    for span in first:
        place = bisect_right(second, span.start, key=lambda other: other.stop)
        while place < len(second) and second[place].start < span.stop:
            shared.append(range(max(span.start, second[place].start), min(span.stop, second[place].stop)))
            place += 1
    return shared


def _heaviest_first(spans: list[TaskSpan], use: Mapping[int, float]) -> list[TaskSpan]:
    """Return the running tasks one by one, by falling use, and then the others."""
    running = [index for span in spans if span.state == State.RUNNING for index in span.indexes]
    running.sort(key=lambda index: -use.get(index, -1))
    others = [span for span in spans if span.state != State.RUNNING]
    return [*(TaskSpan(range(index, index + 1), State.RUNNING) for index in running), *others]


class TaskTable:
    """A `TaskTable` knows which tasks go on which row, for one query. The engine fills in the rows.

    It is made of blocks of neighbouring places of a `Selection`.
    A folded block has one row, and any other a row for each task.
    """

    def __init__(
        self,
        source: TaskSource,
        query: TaskQuery,
        *,
        flagged: Sequence[int] = (),
        use: Mapping[int, float] | None = None,
    ) -> None:
        """Lay out the table. `use` has the CPU or the memory of running tasks, if the query sorts by that."""
        self._by_index = query.order == "index"
        self._blocks: list[range] = []
        self._folded: list[bool] = []
        self._selection = selection = select_tasks(source, query, flagged=flagged)
        if query.order == "slowest":
            seconds = source.durations()
            slowest_first = sorted(selection.keep(seconds), key=lambda index: -seconds[index])
            self._blocks = [selection.places(range(index, index + 1)) for index in slowest_first]
            self._folded = [False] * len(self._blocks)
        else:
            spans = selection.spans
            if query.order == "state":
                spans = sorted(spans, key=lambda span: (_URGENCY[span.state], not span.backing_off))
            elif use:
                spans = _heaviest_first(spans, use)
            is_large = source.task_count > (_FOLD_PARAMS_ABOVE if source.params else _FOLD_ABOVE)
            self._add_blocks(spans, fold=query.fold and is_large and selection.matches is None)
        sizes = (
            1 if folded else len(block) for block, folded in zip(self._blocks, self._folded, strict=True)
        )
        self._first_rows = [0, *accumulate(sizes)]
        """This has the first row of each block, and then the number of rows."""

    def _add_blocks(self, spans: list[TaskSpan], *, fold: bool) -> None:
        last_folded_state = None
        for tasks, state, backing_off in spans:
            indexes = self._selection.places(tasks)
            if not indexes:
                continue
            folded = fold and state not in _NEVER_FOLDED and not backing_off
            if folded and state == last_folded_state and self._blocks[-1].stop == indexes.start:
                self._blocks[-1] = range(self._blocks[-1].start, indexes.stop)
            else:
                self._blocks.append(indexes)
                self._folded.append(folded)
            last_folded_state = state if folded else None

    def _row_of(self, index: int) -> int | None:
        """Return the row that has the task or, in index order, the row before where it would be."""
        place = self._selection.places(range(index, index + 1))
        if not place and not self._by_index:
            return None
        index = place.stop - 1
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
                places = block[max(0, start - first_row) : stop - first_row]
                for neighbours in ranges_of(self._selection.tasks_at(places)):
                    rows += make_rows(neighbours, False)
        return Page[TaskRow](
            rows=rows, offset=offset, total=len(groups) + self._first_rows[-1], anchor=anchor
        )
