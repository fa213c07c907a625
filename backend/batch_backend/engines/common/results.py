"""This module makes the table of a job's results, and reads its metrics, alike for every engine."""

import asyncio
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

from batch_backend.engines.common.log_worker import LogWorkers
from batch_backend.engines.common.outputs import JobOutputs, Run, check_pattern
from batch_backend.engines.common.task_table import Selection, select_tasks
from batch_backend.engines.common.wording import to_datetime
from batch_backend.logs import metrics as scanning
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput
from batch_backend.model.params import TaskParams
from batch_backend.model.plain import JsonObject
from batch_backend.model.queries import TaskQuery
from batch_backend.model.results import MetricPoint, MetricSeries, ResultQuery
from batch_backend.model.states import TASKS_BY_URGENCY
from batch_backend.model.targets import merged, parse_ranges, ranges_of
from batch_backend.model.text import clip, one_line

_TASKS_AT_ONCE = 5000
"""The event loop gets a turn after the attempts of so many tasks have been looked up."""
_MAX_SORTED_BY_PARAMETER = 2_000_000
_LOGS_SAMPLED = 12
_FIGURES: dict[str, Callable[[Run], float | None]] = {
    "exitCode": lambda run: run.exit_code,
    "seconds": lambda run: run.seconds,
    "peakMemoryMib": lambda run: run.peak_memory_mib,
    "cpuEfficiency": lambda run: run.cpu_efficiency,
    "memoryEfficiency": lambda run: run.memory_efficiency,
}
_NO_RUN = Run(task=0, attempt=0, stem="", live=False, exit_code=None, seconds=None, peak_memory_mib=None)


def _by_name(metrics: Iterable[str]) -> dict[str, str]:
    """Return the metrics by name, or raise `BadInput` if one is written wrongly."""
    by_name: dict[str, str] = {}
    for metric in metrics:
        name, equals, pattern = metric.partition("=")
        if not name.strip() or not name.isprintable() or (equals and not pattern):
            raise BadInput(f"'{clip(one_line(metric), 80)}' is no metric; write NAME or NAME=REGEX")
        if by_name.setdefault(name, metric) != metric:
            raise BadInput(f"two metrics are called '{name}'; rename one")
        check_pattern(pattern)
    return by_name


def _natural_key(text: str) -> tuple[int, float, list[str]]:
    """Return a key by which numbers sort as numbers, also within text: `s2` comes before `s10`."""
    try:
        if not math.isnan(number := float(text)):
            return 0, number, []
    except ValueError:
        pass
    parts = re.split("([0-9]+)", text.casefold())
    return 1, 0, [part.zfill(30) if place % 2 else part for place, part in enumerate(parts)]


class _Order:
    """An `_Order` is the tasks of a table, row by row: some that are listed, and then blocks of places."""

    def __init__(
        self, selection: Selection, listed: list[int], spans: Iterable[range], backward: bool = False
    ) -> None:
        self.selection = selection
        self._listed = listed
        self._blocks = [selection.places(span) for span in spans]
        if backward:
            self._blocks = [block[::-1] for block in reversed(self._blocks)]
        self._first_rows = list(accumulate(map(len, self._blocks), initial=len(listed)))
        self.total = self._first_rows[-1]

    def tasks(self, start: int, stop: int) -> list[int]:
        tasks = self._listed[start:stop]
        for number in range(max(0, bisect_right(self._first_rows, start) - 1), len(self._blocks)):
            first_row = self._first_rows[number]
            if first_row >= stop:
                break
            tasks += self.selection.tasks_at(
                self._blocks[number][max(0, start - first_row) : stop - first_row]
            )
        return tasks

    def row_of(self, task: int) -> int | None:
        for place in self.selection.places(range(task, task + 1)):
            for block, first_row in zip(self._blocks, self._first_rows, strict=False):
                if place in block:
                    return first_row + block.index(place)
        return self._listed.index(task) if task in self._listed else None


def _without(spans: Iterable[range], tasks: Sequence[int]) -> Iterable[range]:
    """Yield what is left of the spans without these sorted tasks."""
    for span in spans:
        start = span.start
        for task in tasks[bisect_right(tasks, span.start - 1) : bisect_right(tasks, span.stop - 1)]:
            if start < task:
                yield range(start, task)
            start = task + 1
        if start < span.stop:
            yield range(start, span.stop)


async def _by_parameter(params: TaskParams, name: str, selection: Selection, backward: bool) -> list[int]:
    count = sum(len(selection.places(span.indexes)) for span in selection.spans)
    position, axis = next((place, axis) for place, axis in enumerate(params.axes) if name in axis.names)
    if count > _MAX_SORTED_BY_PARAMETER:
        raise BadInput(f"{count:,} tasks are too many to sort by a parameter; pick fewer with --where")
    stride = params.stride(position)
    values = [] if axis.numbers else list(params.column(name))  # here, as it may be read from the database

    def in_thread() -> list[int]:
        ranks: Sequence[int] = range(axis.count)
        if not axis.numbers:
            rank_of = {value: rank for rank, value in enumerate(sorted(set(values), key=_natural_key))}
            ranks = [rank_of[value] for value in values]
        elif axis.numbers.step < 0:
            ranks = ranks[::-1]
        return sorted(
            selection.tasks(), key=lambda task: ranks[task // stride % axis.count], reverse=backward
        )

    return await asyncio.to_thread(in_thread)


class _Known(NamedTuple):
    """A `_Known` is what has been read of one metric in one job, by the stem of each log."""

    final: dict[str, float | None]
    growing: dict[str, scanning.Bookmarks]


class ResultServer:
    """A `ResultServer` answers one engine's requests for results and metrics, and caches what it read."""

    def __init__(self, workers: LogWorkers) -> None:
        self._workers = workers
        self._known = lru_cache(maxsize=100)(lambda _job, _metric: _Known({}, {}))
        self._series: Callable[[str, str], list[scanning.StreamSeries]] = lru_cache(maxsize=16)(
            lambda _stem, _metric: [scanning.StreamSeries()] * 2
        )
        self._last_order: tuple[object, _Order] | None = None

    def forget(self) -> None:
        """Drop all that has been read, as some logs that seemed complete were not."""
        self._known.cache_clear()
        self._last_order = None

    async def page(self, job: JobOutputs, query: ResultQuery) -> JsonObject:
        """Return a `ResultPage`."""
        metrics = _by_name(query.metrics)
        warnings: list[str] = []
        order = await self._order(job, query, metrics, warnings)
        anchor = None
        if query.anchor and re.fullmatch("[0-9]{1,17}", query.anchor):
            anchor = order.row_of(int(query.anchor))
        offset = query.offset if anchor is None else max(0, anchor - query.lead)
        tasks = order.tasks(offset, offset + query.limit)
        spans = ranges_of(tasks)
        state_of = {
            task: span.state
            for span in job.tasks.spans(set(TASKS_BY_URGENCY), spans)
            for task in span.indexes
        }
        params_of = dict(zip(tasks, _params_of(job.tasks.params, tasks), strict=True))
        runs = await self._runs(job, spans)
        values = await self._values(job, runs, list(metrics.values()), warnings)
        run_of = {run.task: run for run in runs}
        rows = []
        for task in tasks:
            run = run_of.get(task, _NO_RUN)
            rows.append(
                {
                    "index": task,
                    "state": state_of[task],
                    "exitCode": run.exit_code,
                    "params": params_of[task],
                    "seconds": run.seconds,
                    "peakMemoryMib": run.peak_memory_mib,
                    "cpuEfficiency": run.cpu_efficiency,
                    "memoryEfficiency": run.memory_efficiency,
                    "metrics": {name: values[metric].get(run.stem) for name, metric in metrics.items()},
                }
            )
        warnings = list(dict.fromkeys(warnings))
        return {"rows": rows, "offset": offset, "total": order.total, "anchor": anchor, "warnings": warnings}

    async def _order(
        self, job: JobOutputs, query: ResultQuery, metrics: dict[str, str], warnings: list[str]
    ) -> _Order:
        """Return the order of the rows. It stays as it was for whoever reads on from the last row."""
        key = (job.key, query.model_dump(exclude=query.PAGING))
        name = query.sort.removeprefix("-")
        params = job.tasks.params
        by_parameter = name in params.names and name not in metrics and name != "index"
        never_changes = by_parameter and not (query.states or query.problems or query.text)
        if self._last_order and self._last_order[0] == key and (query.lead < 0 or never_changes):
            return self._last_order[1]
        selection = _select(job, query)
        spans = merged(span.indexes for span in selection.spans)
        backward = query.sort.startswith("-")
        if name == "index":
            order = _Order(selection, [], spans, backward)
        elif by_parameter:
            order = _Order(selection, await _by_parameter(params, name, selection, backward), [])
        elif name == "state" and name not in metrics:
            by_state = sorted(
                selection.spans, key=lambda span: TASKS_BY_URGENCY.index(span.state), reverse=backward
            )
            order = _Order(selection, [], (span.indexes for span in by_state))
        elif name in metrics or name in _FIGURES:
            runs = await self._runs(job, spans)
            if selection.matches is not None:
                runs = [run for run in runs if run.task in selection.matches]
            if name in metrics:
                values = await self._values(job, runs, list(metrics.values()), warnings)
                figures = ((run.task, values[metrics[name]].get(run.stem)) for run in runs)
            else:
                figures = ((run.task, _FIGURES[name](run)) for run in runs)
            known = {task: figure for task, figure in figures if figure is not None}
            ranked = sorted(known, key=known.__getitem__, reverse=backward)
            order = _Order(selection, ranked, _without(spans, list(known)))
        else:
            raise _unknown_sort_key(name, [*metrics, *params.names, "index", "state", *_FIGURES])
        self._last_order = (key, order)
        return order

    @staticmethod
    async def _runs(job: JobOutputs, spans: Iterable[range]) -> list[Run]:
        runs: list[Run] = []
        last_turn = 0
        for span in spans:
            for start in range(span.start, min(span.stop, job.ran_below), _TASKS_AT_ONCE):
                runs += job.runs(range(start, min(span.stop, start + _TASKS_AT_ONCE)))
                if len(runs) - last_turn >= _TASKS_AT_ONCE:
                    last_turn = len(runs)
                    await asyncio.sleep(0)
        return runs

    async def _values(
        self, job: JobOutputs, runs: list[Run], metrics: list[str], warnings: list[str]
    ) -> dict[str, dict[str, float | None]]:
        """Return each metric's values by the stem of the log. A log that has ended is read only once."""
        known = {metric: self._known(job.key, metric) for metric in metrics}
        unread = list(
            {run.task: run for read in known.values() for run in runs if run.stem not in read.final}.values()
        )
        if not unread:
            return {metric: read.final for metric, read in known.items()}
        warnings += await job.fetch(unread)
        so_far: dict[str, dict[str, float | None]] = {metric: {} for metric in metrics}
        done = 0
        while batch := unread[done : done + _TASKS_AT_ONCE]:
            bookmarks = {
                run.stem: dict(
                    chain.from_iterable(read.growing.get(run.stem, {}).items() for read in known.values())
                )
                for run in batch
                if run.live
            }
            stems = [run.stem for run in batch]
            rows, bookmarks = await self._workers.call(scanning.last_values, stems, metrics, bookmarks)
            done += len(rows)
            for column, (metric, read) in enumerate(known.items()):
                for stem, row in zip(stems, rows, strict=False):
                    if stem in bookmarks:
                        so_far[metric][stem] = row[column]
                        read.growing[stem] = {
                            key: mark for key, mark in bookmarks[stem].items() if key[1] == metric
                        }
                    else:
                        read.final[stem] = row[column]
                        read.growing.pop(stem, None)
        return {
            metric: read.final | so_far[metric] if so_far[metric] else read.final
            for metric, read in known.items()
        }

    async def names(self, job: JobOutputs) -> list[str]:
        """Return the metrics that a sample of the job's tasks have printed, but for its parameters."""
        step = job.ran_below // _LOGS_SAMPLED + 1
        # Tasks that succeeded or still run say more than those that failed, so a few are looked at for each.
        nearby = (job.runs(range(start, start + min(step, 20))) for start in range(0, job.ran_below, step))
        runs = [min(near, key=lambda run: bool(run.exit_code)) for near in nearby if near]
        if not runs:
            return []
        await job.fetch(runs)
        names = await self._workers.call(scanning.metric_names, [run.stem for run in runs])
        return [name for name in names if name not in job.tasks.params.names]

    async def series(self, job: JobOutputs, task: int, metric: str) -> MetricSeries:
        (name,) = _by_name([metric])
        runs = job.runs(range(task, task + 1))
        if not runs:
            return MetricSeries(name=name, points=[], count=0)
        await job.fetch(runs)
        settled = self._series(runs[0].stem, metric)
        points, count, settled[:] = await self._workers.call(scanning.series, runs[0].stem, metric, settled)
        shown = [MetricPoint(time=to_datetime(point.time), value=point.value) for point in points]
        return MetricSeries(name=name, points=shown, count=count)


def _select(job: JobOutputs, query: ResultQuery) -> Selection:
    ranges = parse_ranges(query.tasks) if query.tasks else None
    if query.tasks and not (ranges and all(ranges)):
        raise BadInput(f"'{clip(one_line(query.tasks), 80)}' names no tasks; write them like 7 or 3-9,12")
    filters = TaskQuery(states=query.states, problems=query.problems, text=query.text, where=query.where)
    return select_tasks(job.tasks, filters, merged(ranges) if ranges else None)


def _params_of(params: TaskParams, tasks: list[int]) -> list[dict[str, str]]:
    """Return `params.of` each task, worked out a column at a time, which is several times quicker."""
    rows: list[dict[str, str]] = [{} for _ in tasks]
    for position, axis in enumerate(params.axes):
        stride = params.stride(position)
        places = [task // stride % axis.count for task in tasks]
        for name in axis.names:
            column = params.column(name)
            values = {place: column[place] for place in sorted(set(places))}
            for row, place in zip(rows, places, strict=True):
                row[name] = values[place]
    return rows


def _unknown_sort_key(name: str, keys: list[str]) -> BadInput:
    shown = clip(one_line(name), 80)
    return BadInput(
        f"cannot sort by '{shown}'.{suggest(shown, keys)} The columns are {', '.join(keys)}; "
        "to sort by a metric, also name it with --metric"
    )
