"""This module parses the values of a submit file: arguments, environments, lists and remaps."""

import fnmatch
import re
from collections.abc import Mapping

from batch_backend.formats.document import quoted

_TRUE_WORDS = ("true", "t", "yes", "y", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "0")


class Fault(Exception):
    """A `Fault` says that a value is wrong. The caller that knows its file and line adds them."""

    command: str | None = None
    """The submit command whose value it is, once that is known."""

    def explained(self, line: str) -> str:
        """Return the message, with a hint if the line seems to end in a comment, which is the commonest
        cause.
        """
        cause = " A # starts a comment only at the start of a line."
        return f"{str(self).removesuffix('.')}.{cause}" if re.search(r"\s#", line) else str(self)


def truth(text: str) -> bool | None:
    """Read a word for true or false. Return None if the text is neither."""
    if text.lower() in _TRUE_WORDS:
        return True
    return False if text.lower() in _FALSE_WORDS else None


def unquoted(text: str) -> str:
    """Return the text without the double quotes around it, if it has them."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def split_quoted(text: str, marks: str = "'") -> list[str]:
    """Split at white space outside quotes. Inside them, a doubled mark stands for itself."""
    group = "|".join(f"{mark}(?>[^{mark}]|{mark}{mark})*+{mark}" for mark in marks)
    words: list[list[str]] = [[]]
    for piece in re.findall(rf"{group}|[^ \t\n{marks}]+|.", text, re.DOTALL):
        if piece in " \t\n":
            words.append([])
        elif piece in marks:
            raise Fault(f"a {piece} is never closed; to pass one on, double it inside quotes")
        else:
            words[-1].append(piece[1:-1].replace(piece[0] * 2, piece[0]) if piece[0] in marks else piece)
    return ["".join(word) for word in words if word]


def _new_syntax(text: str) -> list[str]:
    """Split a value in HTCondor's new syntax, which wraps the whole in double quotes."""
    if not re.fullmatch(r'"(?>[^"]|"")*+"', text):
        raise Fault(
            "a value that starts with a double quote must end with it, and others inside are doubled; "
            "group words with single quotes, as in \"one 'two words'\""
        )
    return split_quoted(text[1:-1].replace('""', '"'))


def arguments(text: str) -> list[str]:
    """Split the value of `arguments`, in the old or the new syntax."""
    if text.startswith('"'):
        return _new_syntax(text)
    if re.search(r'(?<!\\)"', text):
        raise Fault(
            "double quotes do not group words here; put the whole value in double quotes and group with "
            'single ones, as in "one \'two words\'", or write \\" for the mark itself'
        )
    return re.findall(r"[^ \t\n]+", text.replace('\\"', '"'))


def environment(text: str) -> dict[str, str]:
    """Read the value of `environment`, in the old or the new syntax."""
    entries = _new_syntax(text) if text.startswith('"') else [entry.lstrip() for entry in text.split(";")]
    pairs = [entry.partition("=") for entry in entries if entry]
    if not all(name and equals for name, equals, _ in pairs):
        raise Fault("each entry is NAME=VALUE, as in \"A=1 B='two words'\" or A=1;B=2")
    return {name: value for name, _, value in pairs}


def inherited(getenv: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that `getenv` lets a task inherit.

    Its value is true, false, or names with `*` for any text and `!` to leave out.
    """
    if (everything := truth(getenv or "false")) is not None:
        return dict(variables) if everything else {}
    patterns = re.findall(r"[^\s,;]+", unquoted(getenv).upper())
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    if not wanted or "TRUE" in wanted:
        wanted = ["*"]

    def among(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in patterns)

    return {
        name: value for name, value in variables.items() if among(name, wanted) and not among(name, unwanted)
    }


def file_list(text: str) -> list[str]:
    return [name for part in unquoted(text).split(",") if (name := part.strip())]


def remaps(text: str) -> dict[str, str]:
    """Read `transfer_output_remaps`, and return the new name for each output."""
    found = {}
    for entry in filter(str.strip, re.split(r"(?<!\\);", unquoted(text))):
        sides = re.split(r"(?<!\\)=", entry, maxsplit=1)
        pair = [re.sub(r"\\([;=])", r"\1", side).strip() for side in sides]
        if len(pair) != 2 or not all(pair):
            raise Fault(f'{quoted(entry.strip())} is no remap; write "name = new name; other = new name"')
        found[pair[0]] = pair[1]
    return found


def is_url(name: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]{0,30}://", name))
