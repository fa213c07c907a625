"""This module reads the statements of a submit file: definitions, `include`, `if` and `queue`."""

import os
import platform
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from batch_backend.formats.document import quoted, refusal
from batch_backend.formats.htcondor import expressions
from batch_backend.formats.htcondor.macros import Macros, macro_name, with_old_value
from batch_backend.formats.htcondor.queues import read_queue
from batch_backend.formats.htcondor.source import SourceLine, Sources, lines_of, statements
from batch_backend.formats.htcondor.words import Fault, truth
from batch_backend.model.base import suggest
from batch_backend.model.htcondor import Queue
from batch_backend.model.limits import MAX_ITEMS_BYTES, MAX_NESTING, MAX_TASKS

VERSION = (25, 0, 0)
"""The version of HTCondor that `if version` compares with."""
SCRATCH = "<CondorScratchDir>"
"""This text takes the place of a task's scratch folder until the task starts."""

_DEFINITION = re.compile(r"(\+?[\w.]++)\s*+(@?=)\s*+(.*)", re.DOTALL)
_KEYWORD = re.compile(r"([A-Za-z]*)\s*(.*)", re.DOTALL)
_STATEMENTS = ("queue", "include", "if", "elif", "else", "endif", "error", "warning")
_BUILT_IN = {
    "opsys": platform.system().upper().replace("DARWIN", "MACOS"),
    "arch": platform.machine().replace("x86_64", "X86_64"),
    "islinux": str(int(platform.system() == "Linux")),
    "iswindows": "0",
    "default.cpus": "1",
    "default.starts": "0",
    "default.scratch": SCRATCH,
}
_DATES = {"year": "%Y", "month": "%m", "day": "%d", "submit_time": "%s"}


def built_in(name: str) -> str | None:
    """Return the value of a macro that every submit file has, or None if the name is not one."""
    return _BUILT_IN.get(name)


@dataclass
class ParsedSubmitFile:
    """A `ParsedSubmitFile` is a submit file's queue statements, with what is needed to check them."""

    queues: list[Queue] = field(default_factory=list)
    items: list[str] | None = None
    """A row for each task, if any statement has a list."""
    defined_at: dict[str, SourceLine] = field(default_factory=dict)
    """The line of the last definition of each macro."""
    mentioned: set[str] = field(default_factory=set)
    """Every word that stands inside a macro's brackets or in a condition."""
    notes: list[str] = field(default_factory=list)
    tasks: int = 0


@dataclass
class _Branch:
    """A `_Branch` is an `if` whose `endif` has not been reached."""

    line: SourceLine
    live: bool
    """Whether the lines of the current arm count."""
    settled: bool
    """Whether it is certain that no later arm is taken."""
    had_else: bool = False


def parse_submit(
    lines: Iterator[SourceLine],
    file: str,
    folder: str,
    sources: Sources,
    *,
    before: Mapping[str, str] | None = None,
    after: Mapping[str, str] | None = None,
    implicit_queue: bool = False,
) -> ParsedSubmitFile:
    """Read a submit file.

    A DAG's variables are defined `before` the file's own, or `after` them. With `implicit_queue`, a
    description without a `queue` statement makes one task.
    """
    reader = _Reader(folder, sources, after or {})
    for name, value in (before or {}).items():
        reader.define(name, value)
    reader.predefined = {name: time.strftime(style) for name, style in _DATES.items()} | {"submit_file": file}
    reader.read(lines, 0)
    if not reader.queued and implicit_queue:
        reader.queue("", SourceLine(file, 0, ""), lines)
    if not reader.queued:
        raise refusal(file, "there is no queue statement, so nothing would run; end the file with `queue`")
    parsed = reader.parsed
    if parsed.queues:
        used = {name: value for name, value in reader.predefined.items() if name in parsed.mentioned}
        parsed.queues[0].macros = used | parsed.queues[0].macros
    if late := [parsed.defined_at[name] for name in reader.since_last_queue if name in parsed.defined_at]:
        parsed.notes.append(
            late[0].message_at("this comes after the last queue statement, so it has no effect")
        )
    return parsed


class _Reader:
    """A `_Reader` goes through the statements in order, and keeps the macros that are defined so far."""

    def __init__(self, folder: str, sources: Sources, appended: Mapping[str, str]) -> None:
        self._folder = folder
        self._sources = sources
        self._appended = appended
        self._macros: dict[str, str] = {}
        self._item_bytes = 0
        self.predefined: dict[str, str] = {}
        self.since_last_queue: dict[str, str] = {}
        self.parsed = ParsedSubmitFile()
        self.queued = False

    def define(self, name: str, value: str) -> int:
        """Define a macro, and return by how much its value grew through references to itself."""
        name = macro_name(name)
        self._mention(value)
        self.since_last_queue[name] = self._macros[name] = with_old_value(name, value, self._macros.get(name))
        return len(self._macros[name]) - len(value)

    def _mention(self, text: str) -> None:
        """Note the words that may name a macro in this text, so that none of those is reported as unused."""
        if "$" in text:
            self.parsed.mentioned.update(re.findall(r"[\w.]+", text[text.index("$") :].lower()))

    def _raw(self, name: str) -> str | None:
        return self._macros.get(name, self.predefined.get(name, built_in(name)))

    def _expand(self, text: str, line: SourceLine) -> str:
        self._mention(text)
        macros = Macros(self._raw, self._sources.environment, self._folder, "")
        expanded = macros.expand(text)
        self._sources.charge(macros.work, line)
        return expanded.strip()

    def read(self, lines: Iterator[SourceLine], depth: int) -> None:
        branches: list[_Branch] = []
        for line in statements(lines):
            try:
                self._statement(line, lines, branches, depth)
            except Fault as fault:
                raise line.refusal(fault.explained(line.text)) from None
        if branches and not (self.queued and branches[-1].live):
            raise branches[-1].line.refusal("this `if` has no `endif`")

    def _statement(
        self, line: SourceLine, lines: Iterator[SourceLine], branches: list[_Branch], depth: int
    ) -> None:
        live = not branches or branches[-1].live
        if definition := _DEFINITION.fullmatch(line.text):
            name, sign, value = definition.groups()
            value = _multi_line_value(value, lines) if sign == "@=" else value
            if live:
                self._sources.charge(max(0, self.define(name, value)), line)
                self.parsed.defined_at[macro_name(name)] = line
            return
        word, rest = found.groups() if (found := _KEYWORD.fullmatch(line.text)) else ("", "")
        options, colon, subject = rest.partition(":")
        match word.lower():
            case "if" | "elif" | "else" | "endif":
                self._branch(word.lower(), rest, line, branches)
            case _ if not live:
                pass
            case "queue":
                self.queue(rest, line, lines)
            case "include" if colon:
                self._include(options.lower().split(), self._expand(subject, line), line, depth)
            case "error" if colon:
                raise Fault(self._expand(subject, line))
            case "warning" if colon:
                self.parsed.notes.append(line.message_at(self._expand(subject, line)))
            case "use" if colon:
                raise Fault("`use` names a template in a pool's configuration; write its commands out")
            case _:
                hint = suggest(word[:20], _STATEMENTS) if word.lower() not in _STATEMENTS else ""
                raise Fault(f"{quoted(line.text)} is neither `name = value` nor a statement.{hint}")

    def _branch(self, word: str, condition: str, line: SourceLine, branches: list[_Branch]) -> None:
        if word == "if":
            if len(branches) >= MAX_NESTING:
                raise Fault(f"`if` nests deeper than the limit of {MAX_NESTING}")
            inside_dead_arm = bool(branches) and not branches[-1].live
            branches.append(_Branch(line, live=False, settled=inside_dead_arm))
        elif not branches or (branches[-1].had_else and word != "endif"):
            raise Fault(f"this `{word}` belongs to no open `if`")
        if word == "endif":
            branches.pop()
            return
        if word == "else" and condition.lower().startswith("if "):
            word = "elif"
            condition = condition[3:]
        branch = branches[-1]
        branch.live = not branch.settled and (word == "else" or self._is_true(condition, line))
        branch.settled = branch.settled or branch.live
        branch.had_else = word == "else"

    def _is_true(self, condition: str, line: SourceLine) -> bool:
        text = self._expand(condition, line)
        self._mention(f"${text}")
        bare = text.removeprefix("!").strip()
        if found := re.fullmatch(r"defined(?:\s+(.*))?", bare, re.IGNORECASE):
            name = found[1] or ""
            holds = bool(self._raw(macro_name(name)) if re.fullmatch(r"\+?[A-Za-z_][\w.]*", name) else name)
        elif found := re.fullmatch(r"version\s*([<>]=?|[=!]=)\s*(\d{1,9}(?:\.\d{1,9}){0,2})", bare.lower()):
            wanted = tuple(map(int, found[2].split(".")))
            holds = expressions.COMPARISONS[found[1]](VERSION[: len(wanted)], wanted)
        elif (plain := truth(bare or "false")) is not None:
            holds = plain
        elif isinstance(value := expressions.evaluate(text), int | float):
            return bool(value)
        else:
            raise Fault(
                f"{quoted(condition)} is no condition; write `defined NAME`, or a true or false value"
            )
        return not holds if text.startswith("!") else holds

    def _include(self, options: list[str], subject: str, line: SourceLine, depth: int) -> None:
        if "command" in options or subject.endswith("|"):
            if depth >= MAX_NESTING:
                raise Fault(f"includes nest deeper than the limit of {MAX_NESTING}")
            text = self._sources.output(subject.removesuffix("|"), self._folder, line)
        elif "ifexist" in options and not os.path.exists(os.path.join(self._folder, subject)):
            return
        else:
            text = self._sources.file(subject, self._folder, line, depth)
        self.read(lines_of(text, subject), depth + 1)

    def queue(self, text: str, line: SourceLine, lines: Iterator[SourceLine]) -> None:
        """Read a `queue` statement, and add its tasks."""
        for name, value in self._appended.items():
            self.define(name, value)
        self._appended = {}
        self.queued = True
        parsed = self.parsed
        repeat, variables, rows, indexes = read_queue(
            self._expand(text, line), line, lines, self._folder, self._sources
        )
        tasks = repeat * len(indexes)
        self._item_bytes += repeat * sum(map(len, rows or ()))
        if parsed.tasks + tasks > MAX_TASKS:
            raise Fault(f"that is more than the limit of {MAX_TASKS:,} tasks; split the job")
        if self._item_bytes > MAX_ITEMS_BYTES:
            raise Fault(f"the items come to more than the limit of {MAX_ITEMS_BYTES // 2**20} MiB")
        if count := sum(not row or row.startswith("#") for row in rows or ()):
            message = f"blank and # lines of a list become tasks, as in HTCondor, and this one has {count:,}"
            parsed.notes.append(line.message_at(message))
        if not tasks:
            parsed.notes.append(line.message_at("this queues no job"))
            return
        if rows is not None and parsed.items is None:
            parsed.items = [""] * parsed.tasks
        if parsed.items is not None:
            parsed.items += [row for row in rows or [""] for _ in range(repeat)]
        parsed.queues.append(
            Queue(
                macros=self.since_last_queue,
                tasks=tasks,
                repeat=repeat,
                variables=variables,
                first_row=indexes.start,
                row_step=indexes.step,
            )
        )
        parsed.tasks += tasks
        self.since_last_queue = {}


def _multi_line_value(tag: str, lines: Iterator[SourceLine]) -> str:
    """Return the lines of `name @=TAG`, up to the line `@TAG`."""
    found: list[str] = []
    for line in lines:
        if line.text == f"@{tag}":
            return "\n".join(found)
        found.append(line.text)
    raise Fault(f"this value is never closed; end it with a line {quoted('@' + tag)}")
