"""Numbering the rows of a table of tasks, in which neighbours may share a row."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import State
from batch_backend.model.views import Page, TaskRow

FOLD_ABOVE = 12
"""A job with no more tasks than this is shown in full."""


class Rows:
    def __init__(self, parts: Iterable[tuple[range, State | None]], *, in_order: bool) -> None:
        """A part that comes with a state is folded, along with its neighbours in that state."""
        self._in_order = in_order
        self._spans: list[range] = []
        self._folded: list[bool] = []
        last_state = None
        for span, state in parts:
            if state and state == last_state and self._spans[-1].stop == span.start:
                self._spans[-1] = range(self._spans[-1].start, span.stop)
            else:
                self._spans.append(span)
                self._folded.append(state is not None)
            last_state = state
        sizes = (1 if folded else len(span) for span, folded in zip(self._spans, self._folded, strict=True))
        self._first_rows = [0, *accumulate(sizes)]

    def __len__(self) -> int:
        return self._first_rows[-1]

    def row_of(self, index: int) -> int | None:
        """The row that has the task; or, in index order, the one before where it would be."""
        if self._in_order:
            number = bisect_right(self._spans, index, key=lambda span: span.start) - 1
        else:
            number = next((number for number, span in enumerate(self._spans) if index in span), -1)
        if number < 0:
            return None
        span = self._spans[number]
        return self._first_rows[number] + (0 if self._folded[number] else min(index, span[-1]) - span.start)

    def rows(self, start: int, stop: int) -> Iterator[tuple[range, bool]]:
        """Neighbouring tasks, and whether they share one row or have one each."""
        for number in range(max(0, bisect_right(self._first_rows, start) - 1), len(self._spans)):
            first = self._first_rows[number]
            if first >= stop:
                return
            span = self._spans[number]
            yield (
                (span, True) if self._folded[number] else (span[max(0, start - first) : stop - first], False)
            )

    def page(
        self, query: TaskQuery, groups: list[TaskRow], rows_of: Callable[[range, bool], Iterable[TaskRow]]
    ) -> Page[TaskRow]:
        """`groups` go above the tasks."""
        anchor = next((number for number, row in enumerate(groups) if row.key == query.anchor), None)
        if query.anchor and query.anchor.isascii() and query.anchor.isdigit() and len(query.anchor) < 18:
            found = self.row_of(int(query.anchor))
            anchor = None if found is None else len(groups) + found
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        rows = groups[offset : offset + query.limit]
        start = max(0, offset - len(groups))
        for span, folded in self.rows(start, start + query.limit - len(rows)):
            rows += rows_of(span, folded)
        return Page[TaskRow](rows=rows, offset=offset, total=len(groups) + len(self), anchor=anchor)
