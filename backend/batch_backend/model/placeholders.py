"""This module finds the placeholders in a job's text, such as `{seed}`, `{file.stem}` and `{}`.

Each placeholder has an environment variable, through which a task receives its value. So a job's text is
prepared once, and no value is ever pasted into shell code. Only the standard library is imported.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from batch_backend.model.inputs import ITEM, PARAM_PREFIX, PART_PREFIX

ITEM_NAME = "item"
"""An `--each` line is the parameter of this name. Its placeholder is `{}`."""
PATH_PARTS = ("name", "stem", "suffix", "parent")
AS_INTEGER = "integer"
"""This part is for shell arithmetic. It is empty unless the value is a whole number."""
AS_SHELL_WORD = "quoted"
"""This part is the value in quotes, for the script of an inner shell."""

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


def variable_suffix(name: str) -> str:
    """Return a parameter's name as it stands in the name of a variable."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name).upper()


class Placeholder(NamedTuple):
    """A `Placeholder` stands for a parameter's value, or for a part of it."""

    name: str
    parts: tuple[str, ...] = ()
    """These are applied in order, as in `{file.parent.name}`."""
    is_item: bool = False

    @property
    def written(self) -> str:
        """Return it as a person writes it."""
        parts = [part for part in self.parts if part in PATH_PARTS]
        return "{}" if self.is_item else "{" + ".".join([self.name, *parts]) + "}"

    @property
    def variable(self) -> str:
        """Return the name of the variable that holds its value."""
        if self.parts:
            return f"{PART_PREFIX}{'_'.join(self.parts).upper()}_OF_{variable_suffix(self.name)}"
        return ITEM if self.is_item else PARAM_PREFIX + variable_suffix(self.name)

    def with_part(self, part: str) -> "Placeholder":
        return self._replace(parts=(*self.parts, part))

    def value(self, params: Mapping[str, str]) -> str:
        """Return what it stands for in the task that has these parameters."""
        value = params[self.name]
        for part in self.parts:
            if part == AS_INTEGER:
                value = str(int(value)) if _INTEGER.fullmatch(value) else ""
            elif part == AS_SHELL_WORD:
                value = shlex.quote(value)
            else:
                value = str(getattr(PurePosixPath(value), part))
        return value


Template = tuple[str | Placeholder, ...]
"""A template is one argument or path, as literal text and placeholders in order."""


def fill(template: Template, params: Mapping[str, str]) -> str:
    """Return the template's text for the task that has these parameters."""
    return "".join(piece if isinstance(piece, str) else piece.value(params) for piece in template)


def shell_word(template: Template) -> str:
    """Return the template as one word of shell, in which each placeholder is its variable."""
    quoted = [
        shlex.quote(piece) if isinstance(piece, str) else f'"${{{piece.variable}}}"' for piece in template
    ]
    return "".join(quoted) or "''"


def placeholders_in(templates: Iterable[Template]) -> list[Placeholder]:
    return [piece for template in templates for piece in template if isinstance(piece, Placeholder)]


class Scanner:
    """A `Scanner` splits text into a template, given the names of a job's parameters.

    Only those names are placeholders. Other braces stay as they are, and so does the shell's `${NAME}`.
    `{{NAME}}` is the literal text `{NAME}`.
    """

    def __init__(self, names: Collection[str], *, has_item: bool) -> None:
        longest_first = sorted(names, key=len, reverse=True)
        name = "|".join(map(re.escape, longest_first)) or "(?!)"
        parts = rf"(?:\.(?:{'|'.join(PATH_PARTS)}))*"
        choices = [
            rf"\{{(?P<escaped>\{{(?:{name}){parts}\}})\}}",
            rf"\{{(?P<name>{name})(?P<parts>{parts})\}}",
            r"\$\{(?!\})",
        ]
        if has_item:
            choices.append(r"(?P<item>\{\})")
        self._in_text = re.compile("|".join(choices))
        self._in_shell = re.compile("|".join([r"\\[\\{$]", *choices]))

    def scan(self, text: str, *, is_shell: bool = False) -> Template:
        """Return the text as a template. In shell code, a backslash before a brace keeps it literal."""
        pieces: list[str | Placeholder] = []
        literal = ""
        position = 0
        for match in (self._in_shell if is_shell else self._in_text).finditer(text):
            literal += text[position : match.start()]
            position = match.end()
            if match["name"] is not None:
                placeholder = Placeholder(match["name"], tuple(match["parts"].split(".")[1:]))
            elif match.lastgroup == "item":
                placeholder = Placeholder(ITEM_NAME, is_item=True)
            else:
                literal += match["escaped"] or match[0]
                continue
            pieces += [literal, placeholder]
            literal = ""
        pieces.append(literal + text[position:])
        return tuple(piece for piece in pieces if piece)
