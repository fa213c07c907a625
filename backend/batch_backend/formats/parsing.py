"""This module reads YAML and JSON with one parser, as gcloud does.

The result is built from the parser's events. So scalars stay as they were typed, every value has a line, and
a limit is noticed as soon as it is passed.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from batch_backend.formats.document import (
    Bare,
    Document,
    Entries,
    Fields,
    decode,
    is_null,
    paste_fault,
    quoted,
    refusal,
    too_large,
)
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_FILE_BYTES, MAX_NESTING

PLACEHOLDER = re.compile(
    r"\$?\{\{[^{}]{1,60}\}\}|\$\{[^{}]{1,60}\}|\$\(?\w{1,60}\)?|<[\w .-]{1,60}>|%\w{1,60}%|@\w{1,60}@"
)
"""This matches what a template leaves to be filled in: `{{x}}`, `${x}`, `$x`, `<x>`, `%x%` or `@x@`."""

_MAX_NOTES = 20
_START_BYTES = 2**17
_STANDARD_TAG = "tag:yaml.org,2002:"
_COMMENT = r"(?<![:/])//[^\n]*|/\*.*?(?:\*/|\Z)"
_GAP = rf"(?>\s|#[^\n]*|{_COMMENT})*+"
_JSON_START = re.compile(rf'{_GAP}\{{{_GAP}"', re.DOTALL)
_RAW_IN_JSON = r"\x7f-\x9f\u2028\u2029\ufffe\uffff"
"""The characters that a JSON string may hold as they are, but that YAML needs escaped."""
_JSON_PIECE = re.compile(
    rf"""
      (?> [^"'\#/\t]++ | "(?>[^"\\{_RAW_IN_JSON}]++|\\[^u])*+"(?!\s++:) )++   # a run that needs no change
    | (?P<string> "(?>[^"\\]++|\\.)*+"? ) (?P<colon> \s++: )?
    | (?P<gap> \t | {_COMMENT} )
    | '[^'\n]*' | \#[^\n]*
    """,
    re.DOTALL | re.VERBOSE,
)
_JSON_ONLY = re.compile(rf"(?i)\\\\|(\\ud[89ab][\da-f]{{2}}\\ud[c-f][\da-f]{{2}}|[{_RAW_IN_JSON}])")
_TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING}; flatten it"


def unfilled(placeholder: str) -> str:
    """Return the message for a placeholder that was left in the file."""
    return f"{quoted(placeholder)} is an unfilled placeholder; put a value in its place"


def parse_start(data: bytes, source: str) -> Document | None:
    """Return the first few thousand values of a large file, in which a fault can be found at once.

    Return None for a small file, or if its start does not parse. `parse` then says why.
    """
    if _START_BYTES < len(data) <= MAX_FILE_BYTES:
        with suppress(BadInput):
            start = data[:_START_BYTES].decode(errors="ignore").encode()  # without half a character
            return parse(start, source, is_start=True)
    return None


def parse(data: bytes, source: str, *, surrogates: bool = False, is_start: bool = False) -> Document:
    """Read one document as `Fields`, `Entries` and strings.

    `surrogates` admits escapes such as `\\uDCFF`, which only the slower parser reads. With `is_start`,
    the text may break off anywhere.
    """
    text = decode(data, source)
    is_json = bool(_JSON_START.match(text))
    if is_json:
        text = _JSON_PIECE.sub(_as_yaml, text)
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        message = f"holds the control character {found[0]!a}; remove it, or save the file as UTF-8 text"
        raise refusal(source, message, text.count("\n", 0, found.start()) + 1)
    events = yaml.parse(text, yaml.SafeLoader if surrogates else yaml.CSafeLoader)
    if is_start:
        events = _until_it_breaks_off(events)
    try:
        builder = _Builder(events, source, len(data), is_json)
        return Document(source, builder.document(), builder.notes)
    except yaml.MarkedYAMLError as error:
        raise paste_fault(text, source) or refusal(source, *_syntax_fault(error, text, is_json)) from None
    except (ValueError, OverflowError):
        raise refusal(source, "not valid YAML: an escape or a directive is out of range") from None


def _until_it_breaks_off(events: Iterator[Any]) -> Iterator[Any]:
    """Yield the events up to the start of the last scalar, which may be only half there."""
    held: list[Any] = []
    with suppress(yaml.MarkedYAMLError):
        for event in events:
            if isinstance(event, yaml.ScalarEvent):
                yield from held
                held.clear()
            held.append(event)


def _as_yaml(piece: re.Match[str]) -> str:
    """Rewrite what JSON files hold and YAML would not read alike. Line numbers do not change."""
    if piece["gap"]:
        return " " + "\n" * piece["gap"].count("\n")
    if piece["string"]:
        string = _JSON_ONLY.sub(_yaml_escape, piece["string"])
        return f"{string}:{piece['colon'][:-1]}" if piece["colon"] else string
    return piece[0]


def _yaml_escape(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0]
    character = json.loads(f'"{found[1]}"')
    return f"\\U{ord(character):08x}"


def _syntax_fault(error: yaml.MarkedYAMLError, text: str, is_json: bool) -> tuple[str, int]:
    """Return the message for a syntax error, and its line."""
    assert error.problem_mark
    index = error.problem_mark.index
    line = error.problem_mark.line + 1
    for found in PLACEHOLDER.finditer(text, max(0, index - 70), index + 70):
        if found.start() <= index < found.end():
            return unfilled(found[0]), line
    problem = error.problem or ""
    if "nesting depth" in problem:  # The scanner reads ahead, and may meet its own limit first.
        return _TOO_DEEP, line
    if error.context and error.context_mark and error.context_mark.line + 1 < line:
        problem = f"{problem} {error.context} that starts on line {error.context_mark.line + 1}"
    if is_json:
        return f"not valid JSON: {problem}; check the commas, quotes and brackets up to here", line
    if text[index : index + 1] == "\t":
        return "not valid YAML: there is a tab here; indent with spaces", line
    return f"not valid YAML: {problem}; check the indentation, and quote text that holds ': '", line


class _YamlAnchor(NamedTuple):
    """A `_YamlAnchor` is a value that aliases may refer to, with what a copy of it would cost."""

    value: object
    size: int
    """Its length in characters, with the aliases inside it expanded."""
    height: int
    """How many levels of nesting it adds."""


class _Builder:
    """A `_Builder` makes values out of the parser's events.

    An alias shares its anchor's value, and is charged against the limits as if it were a copy.
    """

    def __init__(self, events: Iterator[Any], source: str, size: int, is_json: bool) -> None:
        self.notes: list[str] = []
        self._events = events
        self._source = source
        self._size = size
        self._is_json = is_json
        self._anchors: dict[str, _YamlAnchor] = {}
        self._deepest = 0
        self._last_end_index = 0

    def document(self) -> object:
        """Return the value of the file's only document."""
        root: object = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, 0)
                if is_null(value):
                    continue
                if root is not None:
                    raise self._refusal(event, "a second document starts here; keep one job in a file")
                root = value
        if root is None:
            raise refusal(self._source, "the file is empty; write a job in it")
        return root

    def _value(self, event: Any, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag and not event.tag.startswith(_STANDARD_TAG):
            raise self._refusal(event, f"{quoted(event.tag)} reads as a YAML tag; put the text in quotes")
        if not event.anchor:
            return self._build(event, depth)
        size_before = self._size
        deepest_before = self._deepest
        self._deepest = depth
        value = self._build(event, depth)
        written = self._last_end_index - event.start_mark.index
        from_aliases = self._size - size_before
        self._anchors[event.anchor] = _YamlAnchor(
            value, size=written + from_aliases, height=self._deepest - depth
        )
        self._deepest = max(deepest_before, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> object:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            name = quoted(f"*{event.anchor}")
            raise self._refusal(event, f"{name} names no finished anchor; if it is text, put it in quotes")
        self._check_depth(event, depth + anchor.height)
        self._size += anchor.size
        if self._size > MAX_FILE_BYTES:
            raise too_large(self._source, " once its aliases are expanded", event.start_mark.line + 1)
        return anchor.value

    def _build(self, event: Any, depth: int) -> object:
        self._last_end_index = event.end_mark.index
        if isinstance(event, yaml.ScalarEvent):
            if event.style or event.tag == f"{_STANDARD_TAG}str":
                return event.value
            return Bare("" if self._is_json and event.value == "null" else event.value)
        self._check_depth(event, depth + 1)
        return self._fields(depth + 1) if isinstance(event, yaml.MappingStartEvent) else self._list(depth + 1)

    def _list(self, depth: int) -> Entries:
        entries = Entries()
        for event in self._events_until_end():
            entries.append(self._value(event, depth))
            entries.lines.append(event.start_mark.line + 1)
        return entries

    def _fields(self, depth: int) -> Fields:
        fields = Fields()
        for event in self._events_until_end():
            key = self._value(event, depth)
            if isinstance(key, Fields) and len(key) == 1:
                raise self._refusal(event, unfilled("{{" + next(iter(key)) + "}}"))
            if not isinstance(key, str):
                raise self._refusal(event, "a list or a mapping stands where a field's name is due")
            if key in fields.lines:
                self._on_repeated_key(
                    event, f"{quoted(key)} is given twice, first on line {fields.lines[key]}"
                )
            if not (value_event := next(self._events, None)):
                break  # only the start of the file is being read
            value = self._value(value_event, depth)
            if key == "<<" and isinstance(key, Bare):
                self._merge(event, fields, value)
            else:
                fields[str(key)] = value
                fields.lines[key] = event.start_mark.line + 1
        return fields

    def _on_repeated_key(self, event: Any, message: str) -> None:
        """Refuse a repeated key in YAML, and note one in JSON. gcloud's YAML parser refuses it, but it then
        falls back on a JSON parser, which takes it.
        """
        if not self._is_json:
            raise self._refusal(event, f"{message}; keep one")
        if len(self.notes) < _MAX_NOTES:
            self.notes.append(str(self._refusal(event, f"{message}. As in gcloud, the last counts.")))

    def _merge(self, event: Any, fields: Fields, merged: object) -> None:
        """Apply a `<<` key. Merged keys get no line, which leaves the mapping free to override them."""
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, Fields):
                raise self._refusal(event, "'<<' merges mappings; give it an alias of one")
            for key, value in base.items():
                fields.setdefault(key, value)

    def _events_until_end(self) -> Iterator[Any]:
        for event in self._events:
            self._last_end_index = event.end_mark.index
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _check_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self._refusal(event, _TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _refusal(self, event: Any, message: str) -> Exception:
        return refusal(self._source, message, event.start_mark.line + 1)
