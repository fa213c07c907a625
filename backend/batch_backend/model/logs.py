"""This module defines the requests for a task's output, and the replies.

A line is addressed by its *position*: how many bytes the attempt had printed, on both streams together, when
the line began. So one number means the same place in a split and a merged view.
"""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from batch_backend.model.base import Model, Request
from batch_backend.model.queries import Index
from batch_backend.model.states import Level, Stream
from batch_backend.model.views import AttemptRow

OUTPUT = (Stream.STDOUT, Stream.STDERR)
"""The streams that the task itself writes."""
LineCount = Annotated[int, Field(ge=0, le=10_000)]


class LogLine(Model):
    """A `LogLine` is one line of an attempt's output."""

    time: datetime
    stream: Stream
    level: Level
    text: str
    """The line without any control sequence."""
    styled: str | None = None
    """The line with its colour and weight, if it had any."""
    position: int = 0
    continues: bool = False
    """Whether this is a later line of one error, such as a frame of a traceback."""
    cut: bool = False
    """Whether more of this line follows. A line of megabytes comes in pieces."""


class LogQuery(Request):
    """A `LogQuery` says which attempt, streams and levels of a task's output are wanted."""

    attempt: Index | None = None
    """The attempt's number. If absent, it is the last attempt."""
    streams: list[Stream] = Field(default_factory=lambda: list(OUTPUT))
    level: Level = Level.DEBUG
    """The lowest level wanted."""


class WindowQuery(LogQuery):
    """A `WindowQuery` asks for so many lines `before` and `after` a position."""

    position: Index | None = None
    """If absent, the position is the end of the log."""
    before: LineCount = 0
    after: LineCount = 0
    width: Annotated[int, Field(ge=0)] = 4000
    """How many characters of each line are wanted."""


class LogWindow(Model):
    """A `LogWindow` is the reply to a `WindowQuery`."""

    lines: list[LogLine]
    at_start: bool
    """Whether no wanted line comes before these."""
    at_end: bool
    """Whether no wanted line comes after these, so far."""
    size: int
    """The position of the end of the log."""
    scanning: bool = False
    """Whether time ran out while looking for lines of the level. Asking again gets further."""
    attempt: int | None
    """The number of the attempt shown, or None if the task has had none."""
    attempts: list[AttemptRow]
    """The attempt shown and its nearest neighbours."""
    notes: list[LogLine]
    """The last lines of the attempt's system stream."""
    removed: bool = False
    """Whether the attempt's log files are gone."""


class ReadQuery(LogQuery):
    """A `ReadQuery` asks for the next part of a log, in order to read or follow it to its end."""

    cursor: tuple[Index, Index] | None = None
    """The cursor of the previous reply. If absent, reading starts at the beginning or at `tail`."""
    tail: Index | None = None
    """Start this many lines before the end."""
    wait: bool = False
    """If there is nothing new, wait a little for it."""
    plain: bool = False
    """Reply with `text` in place of `lines`. Nothing is judged or timed, so it is far quicker."""


class RawQuery(Request):
    """A `RawQuery` asks for the exact bytes of one stream, from an offset on. The reply is a `RawChunk`."""

    stream: Literal[Stream.STDOUT, Stream.STDERR] = Stream.STDOUT
    attempt: Index | None = None
    offset: Index = 0
    wait: bool = False
    """If there is nothing new, wait a little for it."""


class RawChunk(Model):
    """A `RawChunk` is the next bytes of one stream."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    offset: int
    """Where the next query should go on from."""
    missing: int = 0
    """How many bytes before these are gone, because the log was over its cap."""
    attempt: int | None
    more: bool
    live: bool


class LogChunk(Model):
    """A `LogChunk` is the reply to a `ReadQuery`."""

    lines: list[LogLine]
    text: str = ""
    """The output, if the query was `plain`."""
    cursor: tuple[int, int]
    """Where the next query should go on from."""
    attempt: int | None
    more: bool
    """Whether there is more to read right now."""
    live: bool
    """Whether the attempt is still running."""
    altered: bool = False
    """Whether these lines had bytes that are not text, which only a `RawQuery` gives as they are."""


class SearchQuery(LogQuery):
    """A `SearchQuery` asks for the nearest line that holds some text or starts an error."""

    position: Index | None = None
    """Search strictly after this position, or before it.

    If absent, search from the beginning, or from the end.
    """
    backward: bool = False
    text: str | None = None
    """If absent, look for the first line of an error."""


class Found(Model):
    """`Found` is the reply to a `SearchQuery`."""

    position: int | None = None
    """The position of the line, or None if none was found."""
    resume: int | None = None
    """If time ran out, the position from which to search again."""


class Tally(Model):
    """A `Tally` counts the lines, errors and warnings of one stream."""

    lines: int = 0
    errors: int = 0
    warnings: int = 0


class LogSummary(Model):
    """A `LogSummary` has a tally for each stream of an attempt."""

    streams: dict[Stream, Tally]
    complete: bool
    """Whether the whole log was counted. If not, asking again counts further."""
