"""A document is a parsed file that can say where each of its values was written.

This module also has what all readers share: reading a file within the limit, and wording a refusal.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from batch_backend.model.base import dotted
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_FILE_BYTES
from batch_backend.model.text import clip, one_line

Place = Sequence[int | str]
"""The keys and indexes that lead to a value."""

_PASTED = re.compile(r'^(?:(?P<fence>```)|[ \t-]*+(?:[\w"]++ ?[:=])?\xa0)', re.MULTILINE)
"""This matches a Markdown code fence, or a no-break space where a parser expects a plain one."""


class Bare(str):
    """A `Bare` is a scalar that was written without quotes.

    Its field decides whether `007` is a number or text.
    """

    __slots__ = ()


class Fields(dict[str, object]):
    """`Fields` is a mapping that knows the line of each key."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class Entries(list[object]):
    """`Entries` is a list that knows the line of each entry."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: list[int] = []


def is_null(value: object) -> bool:
    """Return whether the value is YAML's null, written without quotes."""
    return isinstance(value, Bare) and value in ("", "~", "null", "Null", "NULL")


def fold(name: str) -> str:
    """Return one spelling for `taskCount`, `task_count` and `task-count`."""
    return name.replace("_", "").replace("-", "").lower()


def quoted(text: str) -> str:
    """Return the text in quotes, and short enough for a message."""
    return f"'{clip(text, 60)}'"


def refusal(source: str, message: str, line: int | None = None) -> BadInput:
    """Return the error to raise for a fault in the file named `source`."""
    return BadInput(one_line(f"{source}, line {line}: {message}" if line else f"{source}: {message}"))


@dataclass(frozen=True)
class Document:
    """A `Document` is the parsed content of a file, with the name that messages give the file."""

    source: str
    data: object
    notes: Sequence[str] = ()
    """What was odd about the file, but did not stop it being read."""

    def locate(self, place: Place) -> tuple[str, int | None]:
        """Return the path of a place as the file spells it, and its line.

        Parts that the file lacks are left out.
        """
        value = self.data
        line = None
        path: list[int | str] = []
        for part in place:
            if isinstance(value, list) and isinstance(part, int):
                line = value.lines[part] if isinstance(value, Entries) else line
                value = value[part]
                path.append(part)
            elif isinstance(value, dict) and isinstance(part, str):
                spellings = (key for key in value if fold(key) == fold(part))
                key = part if part in value else next(spellings, None)
                if key is None:
                    break
                line = value.lines.get(key, line) if isinstance(value, Fields) else line
                value = value[key]
                path.append(clip(key, 60))
        return dotted(path), line

    def refusal(self, place: Place, message: str) -> BadInput:
        """Return the error to raise for a fault at this place."""
        path, line = self.locate(place)
        return refusal(self.source, f"{path}: {message}" if path else message, line)


def read_file(path: Path) -> bytes:
    """Return the file's bytes, but no more than it takes to tell that it is past the limit."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise refusal(str(path), "there is no such file; check the path") from None
    except IsADirectoryError:
        raise refusal(str(path), "this is a folder; name a file") from None
    except OSError as error:
        raise refusal(str(path), f"cannot be read: {error.strerror}") from None


def too_large(source: str, when: str = "", line: int | None = None) -> BadInput:
    """Return the error for a file past the limit. `when` says what was counted besides its own text."""
    limit = f"the limit of {MAX_FILE_BYTES // 2**20} MiB"
    return refusal(source, f"the file is larger than {limit}{when}; move bulky text to other files", line)


def paste_fault(text: str, source: str) -> BadInput | None:
    """Return an error if text that did not parse bears a mark of being copied from a web page.

    Parsers word those faults badly.
    """
    if not (found := _PASTED.search(text)):
        return None
    fix = "remove this Markdown code fence" if found["fence"] else "retype this line's no-break spaces"
    return refusal(source, fix, text.count("\n", 0, found.start()) + 1)


def decode(data: bytes, source: str) -> str:
    """Return the text of a UTF-8 file, and refuse any other file or one that is too large."""
    if len(data) > MAX_FILE_BYTES:
        raise too_large(source)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(source, "this is not UTF-8 text; save the file as UTF-8", line) from None
