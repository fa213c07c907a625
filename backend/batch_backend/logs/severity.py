"""This module judges how severe each line of a stream is, from what it says.

In order, a line may continue an error or a warning above it (`traces`), state its own level (`stated_level`),
or match one of the `rules`. A user's rule overrules them all. An error or a warning with the lines that
continue it is called a *block*.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, compress, count
from typing import NamedTuple

from batch_backend.logs import rules, stated_level, traces
from batch_backend.logs.prefilter import Prefilter, outline, uncoloured
from batch_backend.logs.traces import Trace
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level


class Judged(NamedTuple):
    """A `Judged` is the verdict on one line."""

    level: Level
    continues: bool
    """This is a later line of an error (or warning) that began above, so it is not counted again."""


_INFO = Judged(Level.INFO, False)
_ERROR_CONTINUED = Judged(Level.ERROR, True)
_EXCERPT_HEAD = 600
_EXCERPT_TAIL = 200
_MAX_BLANKS = 2
_MAX_MESSAGE_LINES = 12

_STATED_CUES = frozenset(stated_level.CUES)
_CUES = {
    cue: cue.encode()
    for cues in (stated_level.CUES, *(entry.cues for entry in (*rules.RULES, *traces.TRACES)))
    for cue in cues
}
_PYTHON_HEADER = re.compile(traces.PYTHON_HEADER)
_PYTHON_LAST = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_PYTHON_WARNING = re.compile(r":\d+: \w+Warning: ")
_EXCEPTION = re.compile(r"(?:Error|Exception)(?: \[\w+\])?:")
_R_WARNINGS = re.compile(r"(?:In addition: )?Warning (?:messages?|in .*) ?:$")
_WARNING_BODY = re.compile(r"\d+: |  ")
_ROUTINE_NUMBER = re.compile(rb'"level":[123]0\b')


def excerpt(text: str) -> str:
    """Return the part of a line that is examined. The end is kept, as JSON often has its level there."""
    if len(text) <= _EXCERPT_HEAD + _EXCERPT_TAIL:
        return text
    return f"{text[:_EXCERPT_HEAD]}…{text[-_EXCERPT_TAIL:]}"


@lru_cache(maxsize=2048)
def _cues_in(outlined: bytes) -> frozenset[str]:
    return frozenset(cue for cue, encoded in _CUES.items() if encoded in outlined)


def _cues(text: str) -> frozenset[str]:
    return _cues_in(b"\n%b\n" % outline(text.encode(errors="replace")))


def _first_rule(table: Sequence[rules.Rule], text: str, cues: frozenset[str]) -> rules.Rule | None:
    for rule in table:
        if (not rule.cues or not cues.isdisjoint(rule.cues)) and rule.pattern.search(text):
            return rule
    return None


def rule_for(text: str) -> rules.Rule | None:
    """Return the rule that decides a line which states no level and is not part of a trace."""
    cues = _cues(text)
    if rule := _first_rule(rules.QUOTING + rules.SHAPES, text, cues):
        return rule
    return _first_rule(rules.WORDING, rules.MENTIONS.sub("_", text), cues)


def _trace_opened(text: str, cues: frozenset[str]) -> Trace | None:
    for trace in traces.TRACES:
        if not cues.isdisjoint(trace.cues) and trace.opens.search(text):
            return trace
    return None


class Classifier:
    """A `Classifier` judges the cleaned lines of one stream, which must be fed in order."""

    def __init__(self, user_rules: Sequence[SeverityRule] = ()) -> None:
        self._user_rules = [(re.compile(rule.pattern), rule.level) for rule in user_rules]
        self._trace: Trace | None = None
        self._in_warning = False
        self._frames_due = 0
        """For so many more lines, stack frames belong to the last exception, whose message may be long."""
        self._previous = ""
        """This is the last line that was not blank. Like `_blanks`, it matters only inside a block."""
        self._blanks = 0

    @property
    def in_block(self) -> bool:
        """Return whether the lines so far could affect how the next one is judged."""
        return self._trace is not None or self._in_warning or self._frames_due > 0

    def feed(self, text: str) -> Judged:
        """Judge the stream's next line."""
        text = excerpt(text)
        judged = self._judge(text)
        for pattern, level in self._user_rules:
            if pattern.search(text):
                if level is judged.level:
                    break
                if not judged.continues:
                    self._close_block()
                    self._trace = traces.AFTER_ERROR if level is Level.ERROR else None
                return Judged(level, False)
        return judged

    def _close_block(self) -> None:
        self._trace = None
        self._in_warning = False
        self._frames_due = 0

    def _judge(self, text: str) -> Judged:
        margin = traces.MARGIN.match(text)
        body = (text[margin.end() :] if margin else text).rstrip()
        if not body:
            self._blanks += 1
            self._in_warning = False
            if self._blanks > _MAX_BLANKS:
                self._close_block()
            return _INFO
        cues = _cues(text)
        if self._in_warning and self._extends_warning(body, cues):
            judged = Judged(Level.WARNING, True)
        elif self._trace and (trace := self._extended(self._trace, body, cues)):
            self._trace = trace
            judged = _ERROR_CONTINUED
        else:
            judged = self._begin(text, body, cues)
        self._previous = body
        self._blanks = 0
        return judged

    def _extends_warning(self, body: str, cues: frozenset[str]) -> bool:
        if _R_WARNINGS.match(self._previous):
            return True
        if not _WARNING_BODY.match(body):
            return False
        return not (_trace_opened(body, cues) or stated_level.stated_level(body))

    def _extended(self, trace: Trace, body: str, cues: frozenset[str]) -> Trace | None:
        """Return the kind of trace that is open after this line, or None if it is no part of `trace`."""
        opened = _trace_opened(body, cues)
        if trace is traces.PYTHON:
            if opened is trace and not self._previous.startswith(" "):  # the next of a chain
                return trace
            if self._ends_traceback(body):
                return traces.PYTHON_ENDED
        provisional = trace in (traces.AFTER_ERROR, traces.INTRODUCED, traces.PYTHON_ENDED)
        belongs = trace.resumes if self._blanks else trace.body
        if belongs.match(body):
            return opened if opened and (provisional or _PYTHON_HEADER.match(body)) else trace
        if opened and opened.joins and (provisional or not self._blanks):
            return opened
        announced = self._previous.endswith(":") and (body[0].isspace() or "panicked at" in self._previous)
        return trace if announced and not self._blanks else None

    def _ends_traceback(self, body: str) -> bool:
        if not _PYTHON_LAST.match(body) or self._previous.endswith("-----"):  # a group has no last line
            return False
        # A traceback can be cut short, or be a stack that was printed for information.
        return not body[:4].isupper() or stated_level.stated_level(body) is None

    def _begin(self, text: str, body: str, cues: frozenset[str]) -> Judged:
        """Judge a line that continues no block, and open one if the line may begin one."""
        frames_due = self._frames_due
        self._close_block()
        if _first_rule(rules.QUOTING, body, cues) and not _PYTHON_HEADER.search(body):
            self._frames_due = max(frames_due - 1, 0)
            return _INFO
        stated = stated_level.stated_level(text)
        level = stated.level if stated else None
        if level is Level.INFO or level is Level.DEBUG:
            return Judged(level, False)
        if trace := _trace_opened(body, cues):
            self._trace = trace
            return Judged(Level.ERROR, trace.joins and frames_due > 0)
        if level is None or cues.isdisjoint(_STATED_CUES):
            rule = rule_for(body) if cues else None
            level = rule.level if rule else Level.INFO
        if level is Level.ERROR:
            self._trace = traces.INTRODUCED if body.endswith((":", "{")) else traces.AFTER_ERROR
            self._frames_due = _MAX_MESSAGE_LINES if _EXCEPTION.search(body) else 0
        elif level is Level.WARNING:
            self._in_warning = body.endswith(":") or _PYTHON_WARNING.search(body) is not None
        else:
            self._frames_due = max(frames_due - 1, 0)
        return Judged(level, False)


@cache
def _prefilter() -> Prefilter:
    return Prefilter(_CUES.values())


def candidates(chunk: bytes, user_rules: Sequence[SeverityRule] = ()) -> Iterator[int]:
    """Yield the offsets of the lines in `chunk` that could be, or begin, a warning or an error.

    Outside a block, every other line is sure to be info or debug.
    """
    plain = uncoloured(chunk)
    # Outlines have no digits, so without this every line from pino or bunyan would be a candidate.
    numbers = set(_prefilter().line_numbers(_ROUTINE_NUMBER.sub(b'"level":info', plain)))
    alarms = [rule.pattern for rule in user_rules if rule.level.rank >= Level.WARNING.rank]
    if alarms:
        lines = list(map(excerpt, plain.decode(errors="replace").split("\n")))
        for pattern in alarms:
            numbers.update(compress(count(), map(re.compile(pattern).search, lines)))
    if numbers:
        lengths = list(accumulate(map(len, chunk.split(b"\n")), initial=0))
        for number in sorted(numbers):
            offset = lengths[number] + number  # the lines before it, and a line feed for each
            if offset < len(chunk):
                yield offset
