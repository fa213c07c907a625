"""This module reads the DAG language: nodes, edges, splices and includes.

The commands that are about a single node are in `node_commands`.
"""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor import node_commands, words
from batch_backend.formats.htcondor.node_commands import ALL_NODES, NodeDraft, split_words, whole_number
from batch_backend.formats.htcondor.source import MissingFile, SourceLine, Sources, lines_of, statements
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.base import suggest
from batch_backend.model.limits import MAX_EDGES, MAX_NODES

_KINDS = {
    "JOB": "job",
    "NODE": "job",
    "FINAL": "final",
    "SERVICE": "service",
    "PROVISIONER": "service",
    "SUBDAG": "subdag",
}
_FOR_A_POOL = ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG", "SET_JOB_ATTR", "SAVE_POINT_FILE")
_OTHERS = ("PARENT", "SPLICE", "INCLUDE", "SUBMIT_DESCRIPTION", "MAXJOBS", "CONFIG", "ENV", "REJECT")
_PINS = ("CONNECT", "PIN_IN", "PIN_OUT")
KEYWORDS = (*_KINDS, *_FOR_A_POOL, *_OTHERS, *_PINS, *node_commands.COMMANDS)
_NAMING_NODES = frozenset(("PARENT", *_PINS, *node_commands.COMMANDS))
_COMMON = _NAMING_NODES - {"SCRIPT", *_PINS}


def keyword_of(line: SourceLine) -> str:
    """Return the first word of a statement, in capitals and with `_` for `-`."""
    return line.text.split(None, 1)[0].upper().replace("-", "_")


@lru_cache(maxsize=256)
def _numbers_set_by(keyword: str, arguments: str) -> dict[str, Any]:
    """Return the fields that a command such as RETRY sets. Many nodes have the same."""
    return node_commands.read_command(keyword, f"{keyword} node {arguments}")[1]


@dataclass
class ParsedDag:
    """A `ParsedDag` is what a DAG file says, with its includes and splices read in."""

    nodes: list[NodeDraft] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    """The MAXJOBS of each category."""
    settings: dict[str, str] = field(default_factory=dict)
    """The settings of the CONFIG file."""
    variables: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    """The commands that only DAGMan acts on, by keyword."""
    problems: list[str] = field(default_factory=list)
    edges: int = 0
    """How many dependencies there are so far."""


def parse_dag(text: str, file: str, folder: str, sources: Sources) -> ParsedDag:
    """Read the text of a DAG file. The files that it names are looked for in `folder`."""
    graph = ParsedDag()
    _Scope(graph, sources, "", folder).read(lines_of(text, file), 0)
    return graph


class _Scope:
    """A `_Scope` reads the DAG file, or one splice in it, with its includes.

    Each has its own names for nodes.
    """

    def __init__(self, graph: ParsedDag, sources: Sources, prefix: str, folder: str) -> None:
        self._graph = graph
        self._sources = sources
        self._prefix = prefix
        self._folder = folder
        self._nodes: dict[str, NodeDraft] = {}
        self._splices: dict[str, _Scope] = {}
        self._descriptions: dict[str, dict[str, Any]] = {}
        self._deferred: list[SourceLine] = []
        """A node may be named before it is declared. That command, and all that follow, are applied last."""
        self.roots: list[NodeDraft] = []
        """A splice's nodes that have no parent. They stand for it where it is a child."""
        self.leaves: list[NodeDraft] = []
        """A splice's nodes that have no child. They stand for it where it is a parent."""
        self.pins: dict[tuple[str, int], list[NodeDraft]] = {}

    def read(self, lines: Iterator[SourceLine], depth: int) -> None:
        """Add the nodes of these lines to the graph, and then apply the commands that name them."""
        start = len(self._graph.nodes)
        self._declare(lines, depth)
        for node in self._nodes.values():
            if self._descriptions and "inline" not in node.fields:
                node.fields |= self._descriptions.get(node.fields["file"], {})
            if "inline" in node.fields:
                self._sources.charge(len(node.fields["inline"]) // 16, node.line)
        for line in self._deferred:
            try:
                self._apply_command(keyword_of(line), line)
            except Fault as fault:
                raise line.refusal(fault.explained(line.text)) from None
        if self._prefix:
            inside = self._graph.nodes[start:]
            parents = {parent for node in inside for parent in node.parents}
            self.roots = [node for node in inside if not node.parents]
            self.leaves = [node for node in inside if node.index not in parents]

    def _declare(self, lines: Iterator[SourceLine], depth: int) -> None:
        for line in statements(lines):
            try:
                keyword = keyword_of(line)
                if keyword in _KINDS:
                    self._add_node(keyword, split_words(line.text)[1:], line, lines)
                elif keyword not in _NAMING_NODES:
                    self._read_statement(keyword, line, lines, depth)
                elif self._deferred or keyword not in _COMMON or not self._apply_at_once(keyword, line):
                    self._deferred.append(line)
            except Fault as fault:
                raise line.refusal(fault.explained(line.text)) from None

    def _read_statement(
        self, keyword: str, line: SourceLine, lines: Iterator[SourceLine], depth: int
    ) -> None:
        graph = self._graph
        match keyword, split_words(line.text)[1:]:
            case "SPLICE", [name, file]:
                self._add_splice(name, file, self._folder, line, depth)
            case "SPLICE", [name, file, option, folder] if option.upper() == "DIR":
                self._add_splice(name, file, os.path.join(self._folder, folder), line, depth)
            case "INCLUDE", [file]:
                self._declare(lines_of(self._sources.file(file, self._folder, line, depth), file), depth + 1)
            case "SUBMIT_DESCRIPTION", [name, opening] if opening == "{" or opening.startswith("@="):
                self._descriptions[name] = _read_inline(opening, line, lines)[0]
            case "MAXJOBS", [category, limit]:
                graph.limits[self._full_category(category)] = whole_number(limit, 0)
            case "CONFIG", [file]:
                self._read_config(file, line)
            case "ENV", [action, _, *_] if action.upper() in ("GET", "SET"):
                if action.upper() == "SET":  # all of the submitter's variables are there without a GET
                    graph.variables |= words.environment(line.text.split(None, 2)[2])
            case "REJECT", _:
                graph.problems.append(line.message_at("REJECT marks this file as not to be run"))
            case _, rest if keyword in _FOR_A_POOL:
                graph.kept[keyword] = " ".join(rest)
            case _ if keyword in KEYWORDS:
                raise Fault(f"write this as {_USAGE[keyword]}")
            case _:
                word = line.text.split(None, 1)[0]
                raise Fault(f"{quoted(word)} is no DAG command.{suggest(word[:30], KEYWORDS)}")

    def _apply_at_once(self, keyword: str, line: SourceLine) -> bool:
        """Apply a plainly written command that names only nodes that are known. Return whether it was one.

        Most lines of a large DAG are such, so this way is short, and keeps no line for later.
        """
        if keyword == "PARENT":
            return self._add_plain_edges(line)
        parts = line.text.split(None, 2)
        if len(parts) < 2 or not (node := self._nodes.get(parts[1])) or '"' in parts[1]:
            return False
        if len(parts) < 3 or keyword == "CATEGORY":
            self._apply_node_command(keyword, line)
        elif keyword == "VARS":
            field_name, variables = node_commands.read_variables(parts[2])
            node.fields.setdefault(field_name, {}).update(variables)
        else:
            node.fields |= _numbers_set_by(keyword, parts[2])
        return True

    def _add_plain_edges(self, line: SourceLine) -> bool:
        """Add the dependencies of a PARENT line, unless it has anything but the names of known nodes."""
        before, _, after = line.text.partition(" CHILD ")
        find = self._nodes.__getitem__
        try:
            parents = list(map(find, dict.fromkeys(before.split()[1:])))
            children = list(map(find, dict.fromkeys(after.split())))
        except KeyError:
            return False
        if not parents or not children or '"' in line.text:
            return False
        self._add_edges(parents, children, line)
        return True

    def _apply_command(self, keyword: str, line: SourceLine) -> None:
        if keyword in node_commands.COMMANDS:
            self._apply_node_command(keyword, line)
        else:
            self._apply_edge_command(keyword, line)

    def _read_config(self, file: str, line: SourceLine) -> None:
        try:
            text = self._sources.file(file, self._folder, line)
        except MissingFile as missing:
            self._graph.problems.append(str(missing))
            return
        for setting in statements(lines_of(text, file)):
            name, _, value = setting.text.partition("=")
            self._graph.settings[name.strip().upper()] = value.strip()

    def _new_name(self, name: str) -> str:
        """Check that the name is free and valid, and return it with the prefix of its splice."""
        if earlier := self._nodes.get(name):
            raise Fault(f"the name {quoted(name)} is already taken, on line {earlier.line.number}")
        if name in self._splices or name.upper() in ("PARENT", "CHILD", ALL_NODES):
            raise Fault(f"the name {quoted(name)} is {'taken' if name in self._splices else 'reserved'}")
        if len(name.split()) != 1 or not name.isprintable() or len(name) > 1000:
            raise Fault(f"{quoted(name)} is no name: use up to 1,000 printable characters, and no space")
        return self._prefix + name

    def _add_node(
        self, keyword: str, parts: list[str], line: SourceLine, lines: Iterator[SourceLine]
    ) -> None:
        graph = self._graph
        kind = _KINDS[keyword]
        if keyword == "SUBDAG":
            parts = parts[1:] if parts and parts[0].upper() == "EXTERNAL" else []
        if len(parts) < 2:
            command = "SUBDAG EXTERNAL" if keyword == "SUBDAG" else keyword
            raise Fault(f"write this as {command} NAME FILE [DIR FOLDER]")
        if len(graph.nodes) >= MAX_NODES:
            raise Fault(f"that is more than the limit of {MAX_NODES:,} nodes; split the DAG")
        if kind == "final" and (self._prefix or any(node.fields["kind"] == kind for node in graph.nodes)):
            raise Fault("a DAG has one FINAL node at most, and a splice has none")
        if keyword == "PROVISIONER":
            graph.problems.append(line.message_at("a PROVISIONER node gets machines for a pool; take it out"))
        name, file, *options = parts
        fields: dict[str, Any] = {
            "name": self._new_name(name),
            "file": sys.intern(file),
            "folder": self._folder,
            "kind": kind,
        }
        if kind != "subdag" and (file == "{" or file.startswith("@=")):
            inline, closing_options = _read_inline(file, line, lines)
            fields |= inline
            options += closing_options
        remaining = iter(options)
        for option in remaining:
            if option.upper() in ("NOOP", "DONE"):
                fields[option.lower()] = True
            elif option.upper() == "DIR" and (folder := next(remaining, None)):
                fields["folder"] = os.path.normpath(os.path.join(self._folder, folder))
            else:
                raise Fault(f"{quoted(option)} is none of DIR FOLDER, NOOP and DONE")
        self._nodes[name] = node = NodeDraft(len(graph.nodes), line.place(), fields, {})
        graph.nodes.append(node)

    def _add_splice(self, name: str, file: str, folder: str, line: SourceLine, depth: int) -> None:
        scope = _Scope(self._graph, self._sources, f"{self._new_name(name)}+", os.path.normpath(folder))
        scope.read(lines_of(self._sources.file(file, folder, line, depth), file), depth + 1)
        self._splices[name] = scope

    def _full_category(self, name: str) -> str:
        """Return a category's name in the whole DAG. One that starts with + is shared by all splices."""
        return name if name.startswith("+") else self._prefix + name

    def _node_named(self, name: str) -> NodeDraft:
        if name in self._splices:
            raise Fault(f"{quoted(name)} is a splice; this command takes a node")
        if name not in self._nodes:
            hint = suggest(name[:100], list(self._nodes)[:5000])
            raise Fault(f"there is no node {quoted(name)}.{hint}")
        return self._nodes[name]

    def _apply_node_command(self, keyword: str, line: SourceLine) -> None:
        name, changes = node_commands.read_command(keyword, line.text)
        self._graph.kept |= changes.pop("kept", {})
        if "category" in changes:
            changes["category"] = self._full_category(changes["category"])
        if name.upper() != ALL_NODES:
            self._node_named(name).change(changes)
            return
        self._sources.charge(len(self._nodes) * (1 + len(line.text) // 64), line)
        for node in self._nodes.values():
            if node.fields["kind"] in ("job", "subdag"):
                node.change(changes)

    def _apply_edge_command(self, keyword: str, line: SourceLine) -> None:
        match keyword, split_words(line.text)[1:]:
            case "PARENT", names:
                child_at = next((index for index, name in enumerate(names) if name.upper() == "CHILD"), 0)
                if not 0 < child_at < len(names) - 1:
                    raise Fault("write this as PARENT NAME... CHILD NAME...")
                parents = self._nodes_for(names[:child_at], as_parents=True)
                children = self._nodes_for(names[child_at + 1 :], as_parents=False)
                self._add_edges(parents, children, line)
            case "PIN_IN" | "PIN_OUT", [name, pin]:
                self.pins.setdefault((keyword, whole_number(pin, 1)), []).append(self._node_named(name))
            case "CONNECT", [source, sink] if source in self._splices and sink in self._splices:
                self._connect(self._splices[source], self._splices[sink], line)
            case _:
                raise Fault(f"write this as {_USAGE[keyword]}")

    def _nodes_for(self, names: list[str], *, as_parents: bool) -> list[NodeDraft]:
        """Return the nodes that names of nodes and splices stand for, on one side of a dependency."""
        found: list[NodeDraft] = []
        for name in dict.fromkeys(names):
            if splice := self._splices.get(name):
                found += splice.leaves if as_parents else splice.roots
            else:
                found.append(self._node_named(name))
        return found

    def _connect(self, source: "_Scope", sink: "_Scope", line: SourceLine) -> None:
        pins = {pin for kind, pin in source.pins if kind == "PIN_OUT"}
        if pins != {pin for kind, pin in sink.pins if kind == "PIN_IN"}:
            raise Fault("the PIN_OUT numbers of the first splice are not the PIN_IN numbers of the second")
        for pin in pins:
            self._add_edges(source.pins["PIN_OUT", pin], sink.pins["PIN_IN", pin], line)

    def _add_edges(self, parents: list[NodeDraft], children: list[NodeDraft], line: SourceLine) -> None:
        self._graph.edges += len(parents) * len(children)
        if self._graph.edges > MAX_EDGES:
            raise Fault(
                f"that is more than the limit of {MAX_EDGES:,} dependencies; "
                "put a NOOP node between many parents and many children"
            )
        for node in (*parents, *children):
            if (kind := node.fields["kind"]) in ("final", "service"):
                raise Fault(f"{node.fields['name']} is a {kind.upper()} node, so it has no parent or child")
        place = line.place()
        edges = {parent.index: place for parent in parents}
        for child in children:
            child.parents |= edges


_USAGE = {
    "SPLICE": "SPLICE NAME FILE [DIR FOLDER]",
    "INCLUDE": "INCLUDE FILE",
    "SUBMIT_DESCRIPTION": "SUBMIT-DESCRIPTION NAME {, then its lines, then }",
    "MAXJOBS": "MAXJOBS CATEGORY NUMBER",
    "CONFIG": "CONFIG FILE",
    "ENV": "ENV GET NAME..., or ENV SET NAME=VALUE;...",
    "CONNECT": "CONNECT SPLICE SPLICE",
    "PIN_IN": "PIN_IN NODE NUMBER",
    "PIN_OUT": "PIN_OUT NODE NUMBER",
}


def _read_inline(
    opening: str, start: SourceLine, lines: Iterator[SourceLine]
) -> tuple[dict[str, Any], list[str]]:
    """Read a submit description that is written in the DAG file itself.

    Return the fields that it gives a node, and the words that follow its end.
    """
    end = "}" if opening == "{" else f"@{opening[2:]}"
    found: list[str] = []
    for line in lines:
        if re.match(rf"{re.escape(end)}(\s|$)", line.text):
            fields = {"file": start.file, "inline": "\n".join(found), "inline_line": start.number + 1}
            return fields, split_words(line.text)[1:]
        found.append(line.text)
    raise Fault(f"this description is never closed; end it with a line {quoted(end)}")
