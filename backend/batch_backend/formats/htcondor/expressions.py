"""This module evaluates ClassAd expressions over numbers, text and truth values.

`None` is ClassAd's `undefined`.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.limits import MAX_NESTING

Value = bool | int | float | str | None
Lookup = Callable[[str], Value]

_MAX_LENGTH = 10_000
_TOKEN = re.compile(
    r'"(?>[^"\\]|\\.)*+"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[A-Za-z_][\w.]*|=[?!]=|[=!<>]=|&&|\|\||\?:|\S',
    re.ASCII,
)
_OPERATORS_LOOSEST_FIRST = ("?:", "||", "&&", "== != =?= =!= is isnt", "< <= > >=", "+ -", "* / %")
_PRECEDENCE = {
    symbol: level for level, symbols in enumerate(_OPERATORS_LOOSEST_FIRST, 1) for symbol in symbols.split()
}
_CONSTANTS = {"true": True, "false": False, "undefined": None}


def _divide(left: Any, right: Any) -> Any:
    """Divide as C does: the quotient of two whole numbers is rounded toward zero."""
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def as_string(value: Value) -> str:
    """Write a value as ClassAd's `string()` does."""
    if value is None:
        return "undefined"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _substring(text: str, start: int, length: int | None = None) -> str:
    return text[start:][:length]


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": lambda value: int(float(value)),
    "real": float,
    "string": as_string,
    "floor": math.floor,
    "ceiling": math.ceil,
    "round": round,
    "pow": lambda base, power: type(base * power)(math.pow(base, power)),
    "quantize": lambda amount, step: math.ceil(amount / step) * step,
    "min": min,
    "max": max,
    "sum": sum,
    "size": len,
    "member": lambda value, values: value in values,
    "strcat": lambda *parts: "".join(map(as_string, parts)),
    "substr": _substring,
    "toupper": str.upper,
    "tolower": str.lower,
}


def _combine(symbol: str, left: Any, right: Any) -> Any:
    """Apply a binary operator."""
    if symbol in ("=?=", "is", "=!=", "isnt"):
        identical = type(left) is type(right) and left == right
        return identical if symbol in ("=?=", "is") else not identical
    if symbol == "?:":
        return right if left is None else left
    if symbol in ("&&", "||"):
        decisive = symbol == "||"  # one side with this value settles it, even if the other is undefined
        if any(side is not None and bool(side) == decisive for side in (left, right)):
            return decisive
        return None if None in (left, right) else not decisive
    if left is None or right is None:
        return None
    if symbol in COMPARISONS:
        if isinstance(left, str) and isinstance(right, str):
            left, right = left.lower(), right.lower()
        return COMPARISONS[symbol](left, right)
    if not all(isinstance(side, int | float) and abs(side) < 2**63 for side in (left, right)):
        raise ValueError
    return _ARITHMETIC[symbol](left, right)


def _call(name: str, values: list[Any]) -> Any:
    """Apply a function. One that we do not know gives undefined."""
    if name == "ifthenelse":
        test, yes, no = values
        if test is None:
            return None
        return yes if test else no
    if name == "isundefined":
        return values == [None]
    if None in values or name not in _FUNCTIONS:
        return None
    if name in ("min", "max") and isinstance(values[0], list):
        return _FUNCTIONS[name]((value for value in values[0] if value is not None), default=None)
    if not all(isinstance(value, int | float) for value in values) and name in ("pow", "quantize"):
        raise ValueError
    return _FUNCTIONS[name](*values)


class _Parser:
    """A `_Parser` evaluates an expression as it reads it, by recursive descent.

    It raises `ValueError` for bad syntax.
    """

    def __init__(self, text: str, lookup: Lookup) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # a stack, on which "" marks the end
        self._lookup = lookup

    def _accept(self, token: str) -> bool:
        if self._tokens[-1] != token:
            return False
        self._tokens.pop()
        return True

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError

    def evaluate(self) -> Any:
        value = self._conditional(0)
        self._expect("")
        return value

    def _conditional(self, depth: int) -> Any:
        test = self._binary(1, depth)
        if not self._accept("?"):
            return test
        yes = self._conditional(depth + 1)
        self._expect(":")
        return _call("ifthenelse", [test, yes, self._conditional(depth + 1)])

    def _binary(self, level: int, depth: int) -> Any:
        value = self._operand(depth)
        while _PRECEDENCE.get(symbol := self._tokens[-1].lower(), 0) >= level:
            self._tokens.pop()
            value = _combine(symbol, value, self._binary(_PRECEDENCE[symbol] + 1, depth))
        return value

    def _list_until(self, end: str, depth: int) -> list[Any]:
        values: list[Any] = []
        while not self._accept(end):
            if values:
                self._expect(",")
            values.append(self._conditional(depth + 1))
        return values

    def _operand(self, depth: int) -> Any:
        token = self._tokens.pop()
        if depth > MAX_NESTING or not token:
            raise ValueError
        if token in ("!", "-", "+"):
            value = self._operand(depth + 1)
            if value is None:
                return None
            return not value if token == "!" else _combine(token, 0, value)
        if token == "(":
            (value,) = self._list_until(")", depth)
            return value
        if token == "{":
            return self._list_until("}", depth)
        if token[0] == '"' and len(token) > 1:
            return re.sub(r"\\(.)", r"\1", token[1:-1])
        if not re.match("[A-Za-z_]", token):
            return int(token) if token.isdigit() else float(token)
        name = token.lower()
        if self._accept("("):
            return _call(name, self._list_until(")", depth))
        return _CONSTANTS[name] if name in _CONSTANTS else self._lookup(re.sub(r"^(my|target)\.", "", name))


def evaluate(text: str, lookup: Lookup = lambda _: None) -> Value:
    """Return the value of an expression, or raise `Fault`.

    `lookup` is given each attribute's name in lower case.
    """
    try:
        if len(text) <= _MAX_LENGTH and isinstance(value := _Parser(text, lookup).evaluate(), Value):
            return value
    except (ValueError, TypeError, ArithmeticError, IndexError):
        pass
    raise Fault(f"{quoted(text)} cannot be worked out as an expression")


def number(text: str, lookup: Lookup = lambda _: None) -> int | float:
    """Return the value of an expression that must be a number, or raise `Fault`."""
    value = evaluate(text, lookup)
    if not isinstance(value, int | float) or not abs(value) < 2**63:
        raise Fault(f"{quoted(text)} is not a number")
    return value
