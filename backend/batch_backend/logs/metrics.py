"""This module finds the numbers that tasks print, such as `loss=0.25`. It runs in the log worker.

Every drawing of a progress bar counts as printed, even if the next one covers it.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from batch_backend.logs import bulk
from batch_backend.logs.bulk import ESCAPE
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.marks import Marks
from batch_backend.logs.stream import StreamFile

_SECONDS_PER_CALL = 0.5
_MAX_POINTS = 400
"""A stream's series is thinned to half when it has more points than this."""
_BYTES_SAMPLED = 2**15
_MAX_NAMES = 40

_NUMBER = r"""(?>[-+]?(?:
    (?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)? | [0-9]+(?:\.[0-9]+)? | \.[0-9]+)
    (?:\.?[eE][-+]?[0-9]+)?
  | (?i:nan|inf(?:inity)?|null|none)(?![A-Za-z])
))"""
_SPACE = rf"(?>[ \t]|{ESCAPE})*+"
_AFTER_NAME = rf"""
    (?>{ESCAPE})*+ (?:\\?["'])? {_SPACE} [=:] {_SPACE}
    (?:(?:tensor|[Aa]rray|(?:np|numpy)\.\w+|Decimal)\(\[?)?   # as Python shows the numbers of libraries
    (?:\\?["'])? (?P<number>{_NUMBER})
    (?![.:-][0-9]|[A-Za-z]+[0-9])   # a version, a time, a date or a hash is no number
"""
_VALUE = re.compile(_AFTER_NAME.encode(), re.VERBOSE)
_NAMED_VALUE = re.compile(
    rf"(?<![\w/.@-])(?P<name>[A-Za-z_]\w{{0,40}}+(?>[/.@-]\w{{1,40}}+){{0,4}}+){_AFTER_NAME}".encode(),
    re.VERBOSE,
)
_ANY_NUMBER = re.compile(_NUMBER, re.VERBOSE)
_END_OF_LONGER_NAME = re.compile(rb"[A-Za-z0-9_][/.@-]?\Z")
_END_OF_ESCAPE = re.compile(rf"{ESCAPE}\Z".encode())

_SCORES = re.compile("loss|acc|score|auc|f1|err|mse|mae|reward|precision|recall|ppl|perplexity|bleu")
_COUNTERS = re.compile("(?:global_)?(?:epoch|step|iter|iteration|batch|it)s?|seed|time(?:stamp)?|ts|eta|id")
_NOT_METRICS = re.compile(
    r"(?:[A-Z]\w*)?(?:Error|Exception|Warning)|ERROR|WARNING|INFO|DEBUG|[Ll]ine|errno|pid"
    r"|.*\.(?:py|sh|c|cc|cpp|go|js|rs|java)"
)


def _to_float(text: str) -> float | None:
    """Return the number, or None if it is not finite."""
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


Found = tuple[int, float | None]
"""This is the offset at which a value was printed, and the value."""


class _ByName:
    """This finds the numbers that follow a name."""

    def __init__(self, name: str) -> None:
        self._name = name.encode(errors="replace")

    def backward(self, data: bytes) -> Iterator[Found]:
        """Yield each value in these lines, the last first."""
        start = len(data)
        while (start := data.rfind(self._name, 0, start)) >= 0:
            value = _VALUE.match(data, start + len(self._name))
            if value and (
                not _END_OF_LONGER_NAME.search(data, max(0, start - 2), start)
                or _END_OF_ESCAPE.search(data, max(0, start - 40), start)
            ):
                yield start, _to_float(value["number"].decode())


class _ByPattern:
    """This finds the numbers that a pattern matches, in lines that have lost their colour codes."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)

    def backward(self, data: bytes) -> Iterator[Found]:
        """Yield each value in these lines, the last first."""
        start = len(data) + 1
        for line in reversed(data.replace(b"\r", b"\n").split(b"\n")):
            start -= len(line) + 1
            text = bulk.without_escapes(line).decode(errors="replace")
            if not self._pattern.search(text):
                continue
            for match in reversed(list(self._pattern.finditer(text))):
                # With alternatives, the first group that took part has the number.
                captured = next((group for group in match.groups() if group is not None), match[0])
                if numbers := _ANY_NUMBER.findall(captured):
                    yield start, _to_float(numbers[0] if match.lastindex else numbers[-1])


def _finder(metric: str) -> _ByName | _ByPattern:
    name, equals, pattern = metric.partition("=")
    return _ByPattern(pattern) if equals else _ByName(name)


class Searched(NamedTuple):
    """A `Searched` says how far a large stream has been searched for a metric, and what was found last."""

    offset: int
    found: Found | None


Bookmarks = dict[tuple[int, str], Searched]
"""These let the search of a log that grows go on where it stopped. They are by stream and metric."""


def _last_in_large(stem: str, stream: int, finder: _ByName | _ByPattern, before: Searched) -> Searched:
    offset = before.offset
    with ExitStack() as cleanup:
        for block in bulk.blocks_backward(StreamFile(LogPaths(stem), stream, cleanup), before.offset):
            offset = max(offset, bulk.end_of_whole_lines(block))
            for start, value in finder.backward(block.data):
                return Searched(offset, (block.start + start, value))
    return Searched(offset, before.found)


def _later(stem: str, on_stdout: Found, on_stderr: Found) -> Found:
    with ExitStack() as cleanup:
        marks = Marks(LogPaths(stem), cleanup)
        if marks and marks.position_of(1, on_stderr[0]) > marks.position_of(0, on_stdout[0]):
            return on_stderr
    return on_stdout


def last_values(
    stems: Sequence[str], metrics: Sequence[str], bookmarks: dict[str, Bookmarks]
) -> tuple[list[list[float | None]], dict[str, Bookmarks]]:
    """Return the last value of each metric in each log, for as many of the logs as there is time for.

    `bookmarks` has an entry for each log that may still grow, by stem. It is returned brought up to date.
    """
    deadline = time.monotonic() + _SECONDS_PER_CALL
    finders = {metric: _finder(metric) for metric in metrics}
    logs = bulk.SmallLogs(stems)
    rows = []

    def last_in(stem: str, stream: int, data: bytes | None, metric: str) -> Found | None:
        if data is not None:
            return next(finders[metric].backward(data), None) if data else None
        known = bookmarks.get(stem, {})
        before = known.get((stream, metric), Searched(0, None))
        known[stream, metric] = _last_in_large(stem, stream, finders[metric], before)
        return known[stream, metric].found

    for stem in stems:
        stdout, stderr = logs.read(stem, 0), logs.read(stem, 1)
        row = []
        for metric in metrics:
            on_stdout, on_stderr = last_in(stem, 0, stdout, metric), last_in(stem, 1, stderr, metric)
            found = _later(stem, on_stdout, on_stderr) if on_stdout and on_stderr else on_stdout or on_stderr
            row.append(found[1] if found else None)
        rows.append(row)
        if time.monotonic() > deadline:
            break
    return rows, bookmarks


class Point(NamedTuple):
    """A `Point` is one value of a series. Points sort in the order in which they were printed."""

    position: int
    time: float
    value: float


class StreamSeries(NamedTuple):
    """A `StreamSeries` is the values that one stream has before `offset`, which is the start of a line."""

    offset: int = 0
    printed: int = 0
    every: int = 1
    """Of so many values, one is among the `points`."""
    points: tuple[Point, ...] = ()
    last: Point | None = None

    def extended(self, points: Sequence[Point], offset: int) -> "StreamSeries":
        """Return the series with these later values too."""
        kept = (*self.points, *points[-self.printed % self.every :: self.every])
        every = self.every
        while len(kept) > _MAX_POINTS:
            kept, every = kept[::2], 2 * every
        return StreamSeries(
            offset, self.printed + len(points), every, kept, points[-1] if points else self.last
        )


def series(
    stem: str, metric: str, before: Sequence[StreamSeries]
) -> tuple[list[Point], int, list[StreamSeries]]:
    """Return a metric's points, how many values were printed, and what to pass as `before` next time."""
    finder = _finder(metric)
    paths = LogPaths(stem)
    settled = list(before)
    points: list[Point] = []
    count = 0
    with ExitStack() as cleanup:
        files = [StreamFile(paths, stream, cleanup) for stream in (0, 1)]
        marks = Marks(paths, cleanup)

        def points_in(stream: int, start: int, data: bytes) -> list[Point]:
            found = [(start + at, value) for at, value in finder.backward(data) if value is not None][::-1]
            places = marks.place(stream, [offset for offset, _ in found])
            return [Point(*place, value) for place, (_, value) in zip(places, found, strict=True)]

        for stream, file in enumerate(files if marks else []):
            unended: list[Point] = []
            for block in bulk.blocks_forward(file, settled[stream].offset):
                end = bulk.end_of_whole_lines(block)
                whole = points_in(stream, block.start, block.data[: end - block.start])
                settled[stream] = settled[stream].extended(whole, end)
                unended = points_in(stream, end, block.data[end - block.start :])
            so_far = settled[stream].extended(unended, file.size)
            count += so_far.printed
            points += so_far.points
            if so_far.last and (so_far.printed - 1) % so_far.every:
                points.append(so_far.last)
    return sorted(points, key=lambda point: point.position), count, settled


def metric_names(stems: Sequence[str]) -> list[str]:
    """Return the names that have a number after them near the ends of these logs, the likeliest first."""
    logs_with: Counter[str] = Counter()
    for stem in stems:
        with ExitStack() as cleanup:
            ends = [
                StreamFile(LogPaths(stem), stream, cleanup).last_bytes(_BYTES_SAMPLED) for stream in (0, 1)
            ]
        whole_lines = (end.partition(b"\n")[2] or end if len(end) == _BYTES_SAMPLED else end for end in ends)
        matches = list(_NAMED_VALUE.finditer(bulk.without_escapes(b"\n".join(whole_lines))))
        numeric = (match for match in matches if _to_float(match["number"].decode()) is not None)
        logs_with.update(dict.fromkeys((match["name"].decode() for match in numeric), 1))

    def rank(name: str) -> tuple[bool, bool, int]:
        return bool(_COUNTERS.fullmatch(name.lower())), not _SCORES.search(name.lower()), -logs_with[name]

    return sorted((name for name in logs_with if not _NOT_METRICS.fullmatch(name)), key=rank)[:_MAX_NAMES]
