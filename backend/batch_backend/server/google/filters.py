"""This module reads the `filter` of a list request: comparisons joined by AND, OR, NOT and brackets.

As at Google, OR binds more tightly than AND.
"""

import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from batch_backend.formats.document import fold, quoted
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_NESTING

T = TypeVar("T")

_MAX_LENGTH = 20_000
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<field>[A-Za-z_][\w.-]*+(?:{_STRING})?) \s* (?P<op><=|>=|!=|[=<>:])
        \s* (?P<value>{_STRING}|[^\s()"']+)
      | (?P<word>(?:AND|OR|NOT)\b|[()-])
    )""",
    re.VERBOSE,
)
_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ":": operator.contains,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class FilterField(NamedTuple):
    """A `FilterField` is something of a row's that a filter can compare."""

    get: Callable[..., Any]
    """This returns the value, given a row and, for a map such as `labels`, a key."""
    read: Callable[[str], object] = str
    """This parses the value in a filter. It raises `ValueError` for one that the field can never have."""


def parse_time(text: str) -> float:
    """Read an ISO 8601 time as a Unix time. One without a zone is in UTC."""
    when = datetime.fromisoformat(text)
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def one_of(names: tuple[str, ...]) -> Callable[[str], str]:
    """Return a parser for an enum with these names."""
    return lambda text: names[names.index(text.upper())]


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[:1] in ("'", '"') else text


class Filter(Generic[T]):
    """A `Filter` is a parsed filter. `matches(row)` says whether a row passes it."""

    def __init__(self, text: str, fields: Mapping[str, FilterField]) -> None:
        """Parse `text`, or raise `BadInput`. In `fields`, the name of a map ends in a dot."""
        self._fields = {fold(name): field for name, field in fields.items()}
        self._names = ", ".join(f"{name}KEY" if name.endswith(".") else name for name in fields)
        text = text.strip()
        if len(text) > _MAX_LENGTH:
            raise BadInput(f"the filter is longer than the limit of {_MAX_LENGTH:,} characters")
        self._tokens = []
        position = 0
        while position < len(text):
            if not (token := _TOKEN.match(text, position)):
                raise BadInput(f'invalid filter at {quoted(text[position:].strip())}; write FIELD="VALUE"')
            self._tokens.append(token)
            position = token.end()
        self._tokens.reverse()  # so that the next one can be popped
        self.matches: Callable[[T], bool] = self._conjunction(0) if text else lambda _: True
        if self._tokens:
            raise BadInput("invalid filter: a bracket is closed that was never opened")

    def _accept(self, *words: str) -> bool:
        if not self._tokens or self._tokens[-1]["word"] not in words:
            return False
        self._tokens.pop()
        return True

    def _conjunction(self, depth: int) -> Callable[[T], bool]:
        parts = [self._disjunction(depth)]
        while self._tokens and self._tokens[-1]["word"] != ")":
            self._accept("AND")
            parts.append(self._disjunction(depth))
        return lambda row: all(part(row) for part in parts)

    def _disjunction(self, depth: int) -> Callable[[T], bool]:
        parts = [self._term(depth)]
        while self._accept("OR"):
            parts.append(self._term(depth))
        return lambda row: any(part(row) for part in parts)

    def _term(self, depth: int) -> Callable[[T], bool]:
        if depth > MAX_NESTING:
            raise BadInput(f"the filter is nested deeper than the limit of {MAX_NESTING}")
        if self._accept("NOT", "-"):
            negated = self._term(depth + 1)
            return lambda row: not negated(row)
        if self._accept("("):
            inner = self._conjunction(depth + 1)
            if not self._accept(")"):
                raise BadInput("invalid filter: a bracket is not closed")
            return inner
        if not self._tokens or self._tokens[-1]["word"]:
            raise BadInput("invalid filter: a comparison is missing")
        return self._comparison(*self._tokens.pop().group("field", "op", "value"))

    def _comparison(self, name: str, op: str, text: str) -> Callable[[T], bool]:
        head, _, key = name.partition(".")
        is_map = fold(f"{head}.") in self._fields
        if is_map and op == ":" and not key:  # labels:KEY is short for labels.KEY:*
            key = text
            text = "*"
        keys = [_unquoted(key)] if is_map and key else []
        if not (field := self._fields.get(fold(f"{head}." if keys else name))):
            raise BadInput(f"invalid filter: there is no field {quoted(name)}; the fields are {self._names}")
        if (op, text) == (":", "*"):
            return lambda row: field.get(row, *keys) is not None
        try:
            wanted = field.read(_unquoted(text))
        except ValueError:
            raise BadInput(f"invalid filter: {quoted(text)} is not a value of {name}") from None
        if op == ":" and field.read is not str:  # only text can contain something
            op = "="

        def matches(row: T) -> bool:
            value = field.get(row, *keys)
            if value is None:
                return op == "!="
            return _COMPARE[op](value, wanted)

        return matches
