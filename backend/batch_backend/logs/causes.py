"""This module finds the one line that says why a task failed.

Errors come in bursts: one thing fails, and then whatever depended on it. So the cause is the first error of
the last burst, passing over the `noise`.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from batch_backend.logs import noise
from batch_backend.logs.grouping import generalise
from batch_backend.logs.lazy_pattern import lazy_pattern
from batch_backend.logs.severity import Classifier, excerpt
from batch_backend.logs.traces import EXCEPTION, MARGIN, PYTHON_HEADER
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level

__all__ = ["Candidate", "Strength", "best_candidate", "error_line", "generalise"]

_BURST_LINES = 5
"""Two errors are of one burst if no more than this many ordinary lines, and `_BURST_SECONDS`, part them."""
_BURST_SECONDS = 5
_CLEAN_UP_LINES = 20
"""A weak error gives way to one this far above it, however long ago that was: clean-up can be slow."""

_PYTHON = lazy_pattern(rf'{PYTHON_HEADER}|^\s+File "')
_PYTHON_LAST = lazy_pattern(rf"(?: +\| )?(?!Traceback )[A-Za-z_][\w.<>]*(?:: |:?$)| +{EXCEPTION}: ")
_TEST_DETAIL = lazy_pattern(r" +\w+_test\.go:\d+: ")
_MESSAGE = lazy_pattern(
    rf"Caused by: \S|\s+what\(\): |E +(?:assert |{EXCEPTION}|(?:\w+\.)+[A-Z]\w*: )"
    rf"|Fortran runtime error|SUMMARY: \w+Sanitizer|{_TEST_DETAIL.pattern}"
)
"""This matches lines inside a block that say more than its first. The last of them is the root cause."""
_FRAME = lazy_pattern(r'\s+(?:at |from |File "|\.\.\. \d)|\s*#\d+ |goroutine \d|[\s~^|]*$')
_EXCEPTION = lazy_pattern(rf"(?!Error|\S*(?:CalledProcess|ChildFailed)){EXCEPTION}(?!.*\bexit(?:ed)?\b)")
"""This matches an exception that is more than a report of a child's exit."""
_BAR = lazy_pattern(r".*%\|.*(?:it/s|s/it)[^]]*\](?=\S)")
"""This matches a progress bar that a message was printed straight after."""


class Strength(IntEnum):
    """A `Strength` says how well a line explains a failure."""

    RELAY = 0
    UNMARKED = 1
    """The line has no word of failure, but it is the last thing that the program said."""
    WEAK = 2
    ERROR = 3


class Candidate(NamedTuple):
    """A `Candidate` is the line of one stream that best explains a failure."""

    text: str
    strength: Strength
    lines_after: int = 0
    """This counts the ordinary lines that follow it."""

    @property
    def is_recent(self) -> bool:
        return self.lines_after <= _BURST_LINES


class _Block(NamedTuple):
    """A `_Block` is an error's first line, and those that continue it."""

    start: int
    lines_before: int
    """This counts the ordinary lines above it: those that are not blank, indented or part of an error."""
    lines: list[str]


def _blocks(lines: Sequence[str], user_rules: Sequence[SeverityRule]) -> tuple[list[_Block], list[int]]:
    """Return the errors in the lines, and the indexes of the ordinary lines."""
    classifier = Classifier(user_rules)
    blocks: list[_Block] = []
    ordinary: list[int] = []
    for index, line in enumerate(lines):
        level, continues = classifier.feed(line)
        if level is Level.ERROR:
            if not (continues and blocks):
                blocks.append(_Block(start=index, lines_before=len(ordinary), lines=[]))
            margin = MARGIN.match(line) if continues else None
            blocks[-1].lines.append(excerpt(line[margin.end() :] if margin else line).rstrip())
        elif blocks and blocks[-1].start == index - 1 and _TEST_DETAIL.match(line):
            blocks[-1].lines.append(excerpt(line))
        elif line[:1].strip():
            ordinary.append(index)
    return blocks, ordinary


def _python_message(lines: list[str]) -> str | None:
    """Return the last exception of a chain, short of any that clean-up raised or that only relays."""
    raised: list[str] = []
    for index, line in enumerate(lines):
        if (
            raised
            and line.startswith("During handling")
            and noise.CLEAN_UP.search("".join(lines[index : index + 4]))
        ):
            break
        if index and _PYTHON_LAST.match(line):
            raised.append(line.lstrip(" |"))
    return raised[-1] if raised else None


def _message(lines: list[str]) -> str:
    """Return the line of an error's block that says most."""
    first, *rest = lines
    if any(map(_PYTHON.search, lines)) and (raised := _python_message(lines)):
        return raised
    if rest and first.endswith("file = 'stdin')"):  # Fortran names the file on a line of its own
        return f"{rest[0]} (stdin)"
    if messages := [line for line in lines if _MESSAGE.match(line)]:
        return messages[-1].removeprefix("Caused by: ").removeprefix("E ").strip()
    for line, following in pairwise(lines):
        if "panicked at" in line and line.endswith(":"):
            return following.strip()
    if rest and first.endswith(":") and not _FRAME.match(rest[0]):
        return f"{first.strip()} {rest[0].strip()}"
    return _without_bar(first)


def _without_bar(line: str) -> str:
    bar = _BAR.match(line) if "%|" in line else None
    return line[bar.end() if bar else 0 :].strip()


def _strength(message: str, lines: Sequence[str], block: _Block) -> Strength:
    if not _EXCEPTION.match(message) and (noise.RELAY.search(message) or _FRAME.match(f" {message}")):
        return Strength.RELAY
    if block.lines[0].startswith("Exception ignored") or noise.WEAK.search(message):
        return Strength.WEAK
    if len(block.lines) == 1 and block.lines[0].startswith((" ", "\t")):  # a detail of something else
        return Strength.WEAK
    if block.start and lines[block.start - 1].startswith("Exception ignored"):
        return Strength.WEAK
    return Strength.ERROR


def _last_words(lines: Sequence[str], ordinary: list[int], relays: list[_Block]) -> Candidate | None:
    """Return the last thing that the program said before the closing relays, unless that is routine."""
    lines_before = relays[-1].lines_before if relays else len(ordinary)
    for relay in reversed(relays):
        if lines_before - relay.lines_before > _BURST_LINES:
            break
        lines_before = relay.lines_before
    last_line = next((line for line in reversed(lines) if line.strip()), "")
    if last_line.startswith(" ") and noise.is_routine(
        last_line.strip()
    ):  # a progress display may be indented
        return None
    for index in reversed(ordinary[:lines_before]):
        line = _without_bar(excerpt(lines[index]))
        if not (noise.RELAY.search(line) or noise.EPILOGUE.search(line)):
            return None if noise.is_routine(line) else Candidate(line, Strength.UNMARKED)
    return None


def _is_announced(blocks: list[_Block], position: int) -> bool:
    """Return whether the error is a trace that the program caught, and printed under a line of its own."""
    block = blocks[position]
    above = blocks[position - 1]
    if above.start != block.start - 1 or len(block.lines) == 1:
        return False
    return bool(noise.LOGGED.search(above.lines[0]) or noise.ANNOUNCEMENT.match(above.lines[0]))


def _first_of_last_burst(
    lines: Sequence[str], blocks: list[_Block], ordinary_count: int, time_of: Callable[[int], float]
) -> Candidate | None:
    """Return the strongest error of the last burst, and of equals the first. Relays do not count."""
    best: Candidate | None = None
    later = blocks[-1]
    for position in reversed(range(len(blocks))):
        block = blocks[position]
        has_error = best is not None and best.strength is Strength.ERROR
        if best and later.lines_before - block.lines_before > (
            _BURST_LINES if has_error else _CLEAN_UP_LINES
        ):
            break
        message = _message(block.lines)
        strength = _strength(message, lines, block)
        if strength is Strength.RELAY:
            continue
        is_announced = _is_announced(blocks, position)
        if has_error:
            was_survived = is_announced or noise.LOGGED.search(block.lines[0])
            if was_survived or time_of(later.start) - time_of(block.start) > _BURST_SECONDS:
                break
        if strength is Strength.ERROR or not has_error:
            best = Candidate(message, strength, lines_after=ordinary_count - block.lines_before)
        if is_announced and strength is Strength.ERROR:
            break
        later = block
    return best


def best_candidate(
    lines: Sequence[str],
    user_rules: Sequence[SeverityRule] = (),
    time_of: Callable[[int], float] = lambda _: 0,
) -> Candidate | None:
    """Return the line that best says why a task failed, out of the cleaned last lines of one stream.

    `time_of` returns when the line with an index was printed.
    """
    blocks, ordinary = _blocks(lines, user_rules)
    if not blocks:
        return _last_words(lines, ordinary, [])
    best = _first_of_last_burst(lines, blocks, len(ordinary), time_of)
    if not best:
        return _last_words(lines, ordinary, blocks) or Candidate(_message(blocks[0].lines), Strength.RELAY)
    return best


def error_line(lines: Sequence[str], user_rules: Sequence[SeverityRule] = ()) -> str | None:
    """Return the text of the `best_candidate`, if that is an error."""
    best = best_candidate(lines, user_rules)
    return best.text if best and best.strength is not Strength.UNMARKED else None
