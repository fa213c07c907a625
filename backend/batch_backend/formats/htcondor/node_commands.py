"""This module reads the DAG commands that say something about one node, or about ALL_NODES."""

import re
from dataclasses import dataclass
from typing import Any

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor.macros import macro_name
from batch_backend.formats.htcondor.source import SourceLine
from batch_backend.formats.htcondor.words import Fault, unquoted
from batch_backend.model.htcondor import Script

ALL_NODES = "ALL_NODES"
COMMANDS = {
    "RETRY": "RETRY NODE NUMBER [UNLESS-EXIT CODE]",
    "VARS": 'VARS NODE [PREPEND|APPEND] name="value"...',
    "SCRIPT": "SCRIPT [DEFER CODE SECONDS] [DEBUG FILE TYPE] PRE|POST|HOLD NODE PROGRAM [ARGUMENT...]",
    "PRE_SKIP": "PRE_SKIP NODE CODE",
    "ABORT_DAG_ON": "ABORT-DAG-ON NODE CODE [RETURN CODE]",
    "PRIORITY": "PRIORITY NODE NUMBER",
    "CATEGORY": "CATEGORY NODE NAME",
    "DONE": "DONE NODE",
}
"""The usage of each command, by its keyword."""
_MODE = re.compile(r"(APPEND|PREPEND)\s+(?=[\w+])", re.IGNORECASE)
_ESCAPED = re.compile(r'\\(["\\])')
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,10}")
_VARIABLE = re.compile(r'\s*+(\+?[\w.]++)\s*+=\s*+"((?>[^"\\]++|\\.)*+)"')


@dataclass(slots=True)
class NodeDraft:
    """A `NodeDraft` is a node while its DAG is being read."""

    index: int
    """Its index among all the nodes of the DAG."""
    line: SourceLine
    fields: dict[str, Any]
    """What will be the fields of its `Node`. VARS wait under `vars`, `prepend` and `append`."""
    parents: dict[int, SourceLine]
    """The line that declares each dependency, by the index of the parent."""

    def change(self, changes: dict[str, Any]) -> None:
        """Set these fields. A mapping is merged into the one that is there."""
        for name, value in changes.items():
            if isinstance(value, dict):
                self.fields.setdefault(name, {}).update(value)
            else:
                self.fields[name] = value


def split_words(text: str) -> list[str]:
    """Split a line at white space. A word may be wrapped in double quotes."""
    return (
        [unquoted(word) for word in re.findall(r'"[^"]*"(?!\S)|\S+', text)] if '"' in text else text.split()
    )


def whole_number(text: str, low: int = -(2**31), high: int = 2**31) -> int:
    if _WHOLE_NUMBER.fullmatch(text) and low <= int(text) <= high:
        return int(text)
    bounds = ""
    if low >= 0:
        bounds = f", {low} or more" if high == 2**31 else f" from {low} to {high}"
    raise Fault(f"{quoted(text)} should be a whole number{bounds}")


def read_command(keyword: str, text: str) -> tuple[str, dict[str, Any]]:
    """Return the name of the node that the command is about, and the fields that it sets."""
    words = text.split() if keyword in ("SCRIPT", "VARS") else split_words(text)
    match keyword, words[1:]:
        case "RETRY", [name, count]:
            return name, {"retries": whole_number(count, 0), "unless_exit": None}
        case "RETRY", [name, count, option, code] if option.upper().replace("_", "-") == "UNLESS-EXIT":
            return name, {"retries": whole_number(count, 0), "unless_exit": whole_number(code)}
        case "ABORT_DAG_ON", [name, code]:
            return name, {"abort_on": whole_number(code), "abort_return": None}
        case "ABORT_DAG_ON", [name, code, option, status] if option.upper() == "RETURN":
            return name, {"abort_on": whole_number(code), "abort_return": whole_number(status, 0, 255)}
        case "PRE_SKIP", [name, code]:
            return name, {"pre_skip": whole_number(code, 1, 255)}
        case "PRIORITY", [name, priority]:
            return name, {"priority": whole_number(priority)}
        case "CATEGORY", [name, category]:
            return name, {"category": category}
        case "DONE", [name]:
            return name, {"done": True}
        case "VARS", [name, _, *_]:
            return unquoted(name), dict([read_variables(text.split(None, 2)[2])])
        case "SCRIPT", parts if script := _script(parts):
            return script
    raise Fault(f"write this as {COMMANDS[keyword]}")


def read_variables(text: str) -> tuple[str, dict[str, str]]:
    """Read what follows the node's name in VARS. Return the field that the variables wait under, and them."""
    mode = _MODE.match(text)
    position = mode.end() if mode else 0
    found = {}
    while position < len(text):
        if not (pair := _VARIABLE.match(text, position)):
            rest = quoted(text[position:].strip())
            raise Fault(f'{rest} is not name="value"; the quotes are needed, and \\" gives one inside')
        written, value = pair.groups()
        if (name := macro_name(written)).startswith("queue"):
            raise Fault("a variable's name cannot begin with 'queue'")
        found[name] = _ESCAPED.sub(r"\1", value) if "\\" in value else value
        position = pair.end()
    return mode[1].lower() if mode else "vars", found


def _script(parts: list[str]) -> tuple[str, dict[str, Any]] | None:
    """Read the words after SCRIPT. Return None if they do not fit its usage."""
    defer: dict[str, int] = {}
    kept = {}
    for _ in range(2):  # DEFER and DEBUG may come in either order
        if len(parts) > 3 and parts[0].upper() in ("DEFER", "DEBUG"):
            if parts[0].upper() == "DEFER":
                defer = {
                    "defer_exit": whole_number(parts[1], 1, 255),
                    "defer_seconds": whole_number(parts[2], 0),
                }
            else:
                kept["SCRIPT DEBUG"] = parts[1]
            parts = parts[3:]
    if len(parts) < 3 or parts[0].upper() not in ("PRE", "POST", "HOLD"):
        return None
    when, name, program, *arguments = parts
    if when.upper() == "HOLD":
        return unquoted(name), {"kept": {"SCRIPT HOLD": program}}
    script = Script(command=[unquoted(program), *arguments], **defer)
    return unquoted(name), {when.lower(): script, "kept": kept}
