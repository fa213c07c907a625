"""The DAG commands that say something about one node, or about ALL_NODES."""

import re
from dataclasses import dataclass, field
from typing import Any

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor.macros import canonical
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
_VARIABLE = re.compile(r'\s*+(\+?[\w.]++)\s*+=\s*+"((?:[^"\\]|\\.)*+)"')


@dataclass(slots=True)
class Draft:
    """A node while its DAG is being read."""

    place: int
    line: SourceLine
    fields: dict[str, Any]
    parents: dict[int, SourceLine] = field(default_factory=dict)

    def change(self, changes: dict[str, Any]) -> None:
        for name, value in changes.items():
            if isinstance(value, dict):
                self.fields.setdefault(name, {}).update(value)
            else:
                self.fields[name] = value


def split(text: str) -> list[str]:
    return [unquoted(it) for it in re.findall(r'"[^"]*"(?!\S)|\S+', text)] if '"' in text else text.split()


def whole(text: str, low: int = -(2**31), high: int = 2**31) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or not low <= int(text) <= high:
        bounds = "" if low < 0 else f", {low} or more" if high == 2**31 else f" from {low} to {high}"
        raise Fault(f"{quoted(text)} should be a whole number{bounds}")
    return int(text)


def read(keyword: str, text: str) -> tuple[str, dict[str, Any]]:
    """The node's name, and the fields that the command sets."""
    match keyword, text.split()[1:] if keyword in ("SCRIPT", "VARS") else split(text)[1:]:
        case "RETRY", [name, count]:
            return name, {"retries": whole(count, 0), "unless_exit": None}
        case "RETRY", [name, count, option, code] if option.upper().replace("_", "-") == "UNLESS-EXIT":
            return name, {"retries": whole(count, 0), "unless_exit": whole(code)}
        case "ABORT_DAG_ON", [name, code]:
            return name, {"abort_on": whole(code), "abort_return": None}
        case "ABORT_DAG_ON", [name, code, option, status] if option.upper() == "RETURN":
            return name, {"abort_on": whole(code), "abort_return": whole(status, 0, 255)}
        case "PRE_SKIP", [name, code]:
            return name, {"pre_skip": whole(code, 1, 255)}
        case "PRIORITY", [name, priority]:
            return name, {"priority": whole(priority)}
        case "CATEGORY", [name, category]:
            return name, {"category": category}
        case "DONE", [name]:
            return name, {"done": True}
        case "VARS", [name, _, *_]:
            return unquoted(name), _variables(text.split(None, 2)[2])
        case "SCRIPT", parts if script := _script(parts):
            return script
    raise Fault(f"write this as {COMMANDS[keyword]}")


def _variables(text: str) -> dict[str, Any]:
    mode = re.match(r"(APPEND|PREPEND)\s+(?=[\w+])", text, re.IGNORECASE)
    place, found = mode.end() if mode else 0, {}
    while place < len(text):
        if not (pair := _VARIABLE.match(text, place)):
            rest = quoted(text[place:].strip())
            raise Fault(f'{rest} is not name="value"; the quotes are needed, and \\" gives one inside')
        if pair[1].lower().startswith("queue"):
            raise Fault("a variable's name cannot begin with 'queue'")
        found[canonical(pair[1])], place = re.sub(r'\\(["\\])', r"\1", pair[2]), pair.end()
    return {mode[1].lower() if mode else "vars": found}


def _script(parts: list[str]) -> tuple[str, dict[str, Any]] | None:
    defer: dict[str, int] = {}
    kept = {}
    for _ in ("DEFER", "DEBUG"):
        if len(parts) > 3 and parts[0].upper() in ("DEFER", "DEBUG"):
            if parts[0].upper() == "DEFER":
                defer = {"defer_exit": whole(parts[1], 1, 255), "defer_seconds": whole(parts[2], 0)}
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
