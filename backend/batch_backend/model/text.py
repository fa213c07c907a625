"""This module makes text that people wrote fit to show, and keeps it from acting on a terminal."""

import re
import shlex
from collections.abc import Mapping

from batch_backend.model.limits import MAX_NAME_LENGTH

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Show control characters, line ends included, as escapes such as `\\n` and `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def inert(text: str) -> str:
    """Escape control characters as `one_line` does, but keep line ends and turn tabs into spaces."""
    return "\n".join(one_line(line.expandtabs(4)) for line in text.split("\n"))


def clip(text: str, length: int) -> str:
    """Shorten the text to at most `length` characters, ending in an ellipsis if anything was cut."""
    return text if len(text) <= length else text[: length - 1] + "…"


def format_params(params: Mapping[str, str], max_value: int = 200) -> str:
    """Return a task's parameters as one line that is safe to show, such as `seed=3 model=cnn`."""
    pairs = []
    for name, value in params.items():
        shown = clip(one_line(value), max_value)
        pairs.append(f"{name}={shlex.quote(shown) if ' ' in shown or not shown else shown}")
    return " ".join(pairs)


def name_from(hint: str) -> str:
    """Make a valid job name out of a program's or a file's name."""
    printable = hint if hint.isprintable() else "".join(filter(str.isprintable, hint))
    name = printable.strip()[: MAX_NAME_LENGTH - 4] or "job"
    return f"job-{name}" if not name[0].isalpha() and re.fullmatch(r"[\d.,-]+", name) else name
