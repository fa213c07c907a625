"""This module expands `$(name)`, `$FUNCTION(...)` and `$$(attribute)`."""

import os
import random
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor import expressions
from batch_backend.formats.htcondor.expressions import Value
from batch_backend.formats.htcondor.words import Fault, unquoted
from batch_backend.model.limits import MAX_FILE_BYTES, MAX_NESTING

_PIECE = re.compile(r"(\$\$?[A-Za-z_]{0,20}\(|[()])")
_NAME = re.compile(r"[\w.+/]*")
_FORMAT = re.compile(r"([^%]*%[-+ 0#]{0,5}\d{0,3}(?:\.\d{1,2})?)l{0,2}([diouxXeEfgGs][^%]*)")
_TOO_LARGE = f"macros expand to more than the limit of {MAX_FILE_BYTES // 2**20} MiB"
_TOO_DEEP = f"macros nest deeper than the limit of {MAX_NESTING}"


def macro_name(name: str) -> str:
    """Return the name under which a macro is held: in lower case, and with `my.` for a leading `+`."""
    return f"my.{name[1:].lower()}" if name.startswith("+") else name.lower()


def with_old_value(name: str, value: str, old: str | None) -> str:
    """Replace a macro's references to itself, as in `x = $(x) more`, with its old value."""
    if "$(" not in value:
        return value
    itself = re.compile(rf"(?<!\$)\$\({re.escape(name)}(?::([^()]*))?\)", re.IGNORECASE)
    if len(itself.findall(value)) * len(old or "") > MAX_FILE_BYTES:
        raise Fault(_TOO_LARGE)
    return itself.sub(lambda found: old or found[1] or "", value)


@dataclass
class _Reference:
    """A `_Reference` is a `$HEAD(` whose closing bracket has not been reached."""

    head: str
    pieces: list[str] = field(default_factory=list)
    brackets: int = 0
    """How many plain brackets are open inside it."""


class Macros:
    """`Macros` expands the macros of one task.

    `raw` returns a macro's unexpanded value, or None. With no `environment`, `$ENV()` stays as it was
    written, so that the result can be shown. `seed` decides what the `$RANDOM_` functions give.
    """

    def __init__(
        self, raw: Callable[[str], str | None], environment: Mapping[str, str] | None, folder: str, seed: str
    ) -> None:
        self.raw = raw
        self._environment = environment
        self._folder = folder
        self._seed = seed
        self._expanded: dict[str, str] = {}
        self._attributes: dict[str, Value] = {}
        self._expanding: list[str] = []
        self.work = 0
        """Characters read and written so far."""

    def get(self, name: str) -> str:
        """Return a macro's expanded value, which is empty if it is not defined."""
        if name not in self._expanded:
            text = self.raw(name) or self.raw(_FALLBACK_NAMES.get(name, "")) or ""
            self.work += len(text)
            self._expanded[name] = self._expand_macro(name, text) if "$" in text else text
        return self._expanded[name]

    def _expand_macro(self, name: str, text: str) -> str:
        if name in self._expanding:
            cycle = " -> ".join([*self._expanding[self._expanding.index(name) :], name])
            raise Fault(f"macros are defined by each other: {cycle}")
        if len(self._expanding) > MAX_NESTING:
            raise Fault(_TOO_DEEP)
        self._expanding.append(name)
        try:
            return self.expand(text)
        finally:
            self._expanding.pop()

    def expand(self, text: str) -> str:
        """Return the text with its references expanded, innermost first.

        One that is never closed stays as text.
        """
        stack = [_Reference("")]
        for index, piece in enumerate(_PIECE.split(text)):
            top = stack[-1]
            if index % 2 and piece[0] == "$":  # every second piece is an opening or a bracket
                if len(stack) > MAX_NESTING:
                    raise Fault(_TOO_DEEP)
                stack.append(_Reference(piece[1:-1]))
            elif piece == ")" and len(stack) > 1 and not top.brackets:
                value = self._apply(stack.pop().head, "".join(top.pieces))
                self.work += len(value)
                if self.work > 2 * MAX_FILE_BYTES or len(value) > MAX_FILE_BYTES:
                    raise Fault(_TOO_LARGE)
                stack[-1].pieces.append(value)
            else:
                if piece == "(":
                    top.brackets += 1
                elif piece == ")":
                    top.brackets -= 1
                top.pieces.append(piece)
        unclosed = [f"${reference.head}({''.join(reference.pieces)}" for reference in stack[1:]]
        return "".join(stack[0].pieces + unclosed)

    def attribute(self, name: str) -> Value:
        """Return what a ClassAd name means here: a `+Attr` of the job, or a fact about the job or this
        machine.
        """
        if name not in self._attributes:
            candidates = (f"my.{name}", *_MACROS_BY_ATTRIBUTE.get(name, ()))
            macro = next(filter(self._has, candidates), None)
            self._attributes[name] = None  # one that depends on itself is undefined
            if len(self._attributes) > 2 * MAX_NESTING:
                raise Fault(f"the expressions name more than {2 * MAX_NESTING} attributes")
            if macro in _TEXT_MACROS:
                self._attributes[name] = self.get(macro)
            elif macro:
                self._attributes[name] = self._evaluate(self.get(macro))
        return self._attributes[name]

    def _has(self, macro: str) -> bool:
        return self.raw(macro) is not None if macro in _TEXT_MACROS else bool(self.raw(macro))

    def _evaluate(self, text: str) -> Value:
        if sized := parse_sized(text, 2**20):
            return int(sized)
        return expressions.evaluate(text, self.attribute)

    def _apply(self, head: str, body: str) -> str:
        """Return the value of `$HEAD(BODY)`. What is no reference after all stays as it was written."""
        name, colon, default = body.partition(":")
        if not head and _NAME.fullmatch(name):
            return "$" if name.lower() == "dollar" else self.get(macro_name(name)) or default
        if head == "$":
            return self._match_time_value(body)
        if head.upper() == "ENV" and self._environment is not None:
            return self._environment.get(name, default if colon else "UNDEFINED")
        if re.fullmatch("F[fpduwnxbqa]*", head, re.IGNORECASE):
            return _path_parts(head[1:].lower(), self._argument(body), self._folder)
        try:
            value = self._function(head.upper(), body)
        except (ValueError, TypeError, IndexError, OverflowError):
            raise Fault(f"{quoted(f'${head}({body})')} has the wrong arguments") from None
        return f"${head}({body})" if value is None else value

    def _argument(self, text: str) -> str:
        """Return a function's argument: the value of the macro that it names, or else the text itself."""
        name = macro_name(text.strip())
        return text.strip() if self.raw(name) is None else self.get(name)

    def _number(self, text: str) -> int | float:
        return expressions.number(self._argument(text), self.attribute)

    def _function(self, function: str, body: str) -> str | None:
        """Return the result of a function, or None if there is none of that name."""
        parts = [part.strip() for part in body.split(",")]
        first, *rest = parts
        subject = body
        style = ""  # a printf format, as in $INT(x, %03d)
        if rest and "%" in parts[-1]:
            subject = ",".join(parts[:-1])
            style = parts[-1]
        match function:
            case "INT":
                return _formatted(style or "%d", int(self._number(subject)))
            case "REAL":
                return _formatted(style or "%.16G", float(self._number(subject)))
            case "STRING" | "EVAL":
                text = self._argument(subject)
                try:
                    value = expressions.evaluate(text, self.attribute)
                except Fault:
                    value = None
                return _formatted(style or "%s", text if value is None else expressions.as_string(value))
            case "SUBSTR":
                start, *length = (int(self._number(part)) for part in rest)
                return self._argument(first)[start:][: length[0] if length else None]
            case "CHOICE":
                if (index := int(self._number(first))) < 0:
                    raise IndexError
                return self._choices(rest)[index]
            case "RANDOM_CHOICE":
                return self._random().choice(self._choices(parts))
            case "RANDOM_INTEGER":
                low, high, *step = (int(self._number(part)) for part in parts)
                return str(self._random().randrange(low, high + 1, *step))
            case "BASENAME":
                name = _path_parts("nx", self._argument(first), self._folder)
                return name.removesuffix(rest[0]) if rest else name
            case "DIRNAME":
                return _path_parts("p", self._argument(body), self._folder)
        return None

    def _choices(self, parts: list[str]) -> list[str]:
        return (
            [choice.strip() for choice in self._argument(parts[0]).split(",")] if len(parts) == 1 else parts
        )

    def _random(self) -> random.Random:
        """Return a seeded generator, so that a task's attempts and its event log all see the same values."""
        self.work += 1000
        return random.Random(f"{self._seed} {self._expanding} {self.work}")

    def _match_time_value(self, body: str) -> str:
        """Return the value of `$$(BODY)`, which a pool would fill in from the matched machine."""
        if body.upper() == "DOLLARDOLLAR":
            return "$$"
        name, colon, default = body.partition(":")
        is_expression = body.startswith("[") and body.endswith("]")
        value = expressions.evaluate(body[1:-1] if is_expression else name, self.attribute)
        if value is None and (is_expression or not colon):
            raise NeedsPool(f"{quoted(f'$$({body})')} is filled in by a pool's machine; add a :default")
        return default if value is None else expressions.as_string(value)


class NeedsPool(Fault):
    """`NeedsPool` says that a value is sound, but that only a pool could work it out."""


_FALLBACK_NAMES = {"request_cpus": "requestcpus", "request_memory": "requestmemory"}
_TEXT_MACROS = ("opsys", "arch", "dag_node_name", "dag_parent_names", "default.scratch")
"""The macros whose values, as attributes, are text and not expressions."""
_MACROS_BY_ATTRIBUTE = {
    "dagnodename": ("dag_node_name",),
    "dagparentnodenames": ("dag_parent_names",),
    "dagmanjobid": ("dagmanjobid",),
    "dag_status": ("dag_status",),
    "condorscratchdir": ("default.scratch",),
    "numjobstarts": ("default.starts",),
    "opsys": ("opsys",),
    "arch": ("arch",),
    "clusterid": ("cluster",),
    "procid": ("process",),
    **dict.fromkeys(("cpus", "requestcpus"), ("request_cpus", "requestcpus", "default.cpus")),
    **dict.fromkeys(("memory", "requestmemory"), ("request_memory", "requestmemory")),
    **dict.fromkeys(("gpus", "requestgpus"), ("request_gpus", "requestgpus")),
}
"""The macros that may give each ClassAd attribute its value. The first that is defined does."""


def parse_sized(text: str, unit: int) -> float | None:
    """Read `1.5G` or `2 GB` in units of `unit` bytes. Return None if the text has no such suffix."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([KMGT])B?|B)", text.upper(), re.ASCII)
    if not found:
        return None
    power = "BKMGT".index(found[2] or "B")
    return float(found[1]) * (1 << (10 * power)) / unit


def _formatted(style: str, value: object) -> str:
    if not (found := _FORMAT.fullmatch(style)):
        raise ValueError
    return (found[1] + found[2]) % value


def _path_parts(options: str, path: str, folder: str) -> str:
    """Return the value of `$Fpnx(path)` and its like. Each letter of `options` is a step below."""
    path = unquoted(path)
    if "f" in options:  # the full path
        path = os.path.join(folder, path)
    if "u" in options:  # Unix separators
        path = path.replace("\\", "/")
    elif "w" in options:  # Windows separators
        path = path.replace("/", "\\")
    name_start = path.rfind("/") + 1
    if "w" in options:
        name_start = max(name_start, path.rfind("\\") + 1)
    parent = path[:name_start]
    stem, extension = os.path.splitext(path[name_start:])
    if "d" in options and "p" not in options:  # one level of the parent for each d
        parent = "/".join(parent.split("/")[-1 - options.count("d") :])
    if "b" in options and "n" not in options:  # bare: without the leading dot or the trailing slash
        if "x" in options:
            extension = extension[1:]
        else:
            parent = parent[:-1]
    parts = {"p": parent, "n": stem, "x": extension}
    if chosen := [part for letter, part in parts.items() if letter in options.replace("d", "p")]:
        path = "".join(chosen)
    if "q" in options:  # quoted, with apostrophes for an a
        return f"'{path}'" if "a" in options else f'"{path}"'
    return path
