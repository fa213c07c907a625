"""This module looks through an attempt's output, as it comes, for a line that matches `--fail-on`."""

import re
import signal
from collections.abc import Callable

MAX_SEARCH_SECONDS = 2.0
"""A pattern that needs more CPU time than this for one read is given up, as all tasks wait meanwhile."""

_MAX_LINE_BYTES = 2**20
_OVERLAP_BYTES = 2**12
"""A longer line is searched in pieces that overlap by this much."""
_SHOWN_BEFORE_MATCH = 200
_MAX_SHOWN = 500
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_NEEDLESS_START = re.compile(r"\A\.\*\??(?![+*?{])")
"""A leading `.*` changes nothing about which lines match, but makes the search quadratic."""


class _TooSlow(Exception):
    """The search has used up its time."""


def _interrupt(*_: object) -> None:
    raise _TooSlow


class LineWatch:
    """A `LineWatch` searches the lines of both streams, without their colours, until it has called back once.

    A line ends at a newline, at a carriage return, or when the attempt is over.
    """

    def __init__(
        self, pattern: str, on_match: Callable[[str], None], on_too_slow: Callable[[], None]
    ) -> None:
        self._pattern = re.compile(_NEEDLESS_START.sub("", pattern))
        self._on_match = on_match
        self._on_too_slow = on_too_slow
        self._unended = [bytearray(), bytearray()]
        self._is_cut = [False, False]
        """This says, for each stream, whether the start of its unended line has been dropped."""
        self._is_over = False

    def feed(self, stream: int, data: memoryview) -> None:
        """Take the next bytes of a stream."""
        if self._is_over:
            return
        unended = self._unended[stream]
        old_length = len(unended)
        unended += data
        end = max(unended.rfind(b"\n", old_length), unended.rfind(b"\r", old_length)) + 1
        if end:
            self._search(stream, unended[:end], has_ended=True)
            del unended[:end]
        elif len(unended) > _MAX_LINE_BYTES:
            self._search(stream, unended, has_ended=False)
            del unended[:-_OVERLAP_BYTES]

    def close(self) -> None:
        """Search the last line of each stream, if it has no end."""
        for stream, unended in enumerate(self._unended):
            if unended:
                self.feed(stream, memoryview(b"\n"))
        self._is_over = True

    def _search(self, stream: int, data: bytearray, *, has_ended: bool) -> None:
        text = _ESCAPE_SEQUENCE.sub("", data.decode(errors="replace"))
        lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
        signal.signal(signal.SIGVTALRM, _interrupt)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SEARCH_SECONDS)
            # `^` and `$` must not match where a long line was cut.
            match = self._pattern.search(lines[0], 1 if self._is_cut[stream] else 0)
            if match and not has_ended and match.end() == len(lines[0]) and match.start() > _OVERLAP_BYTES:
                match = None
            match = match or next(filter(None, map(self._pattern.search, lines[1:])), None)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except _TooSlow:
            self._is_over = True
            self._on_too_slow()
            return
        self._is_cut[stream] = not has_ended
        if match:
            self._is_over = True
            start = max(0, match.start() - _SHOWN_BEFORE_MATCH) if len(match.string) > _MAX_SHOWN else 0
            self._on_match(match.string[start : start + _MAX_SHOWN].strip())
